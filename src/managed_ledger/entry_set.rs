//! A set of a topic's entries, as a compressed bitmap for each ledger.

use std::{collections::BTreeMap, io};

use roaring::RoaringBitmap;

use super::proto::LedgerEntries;
use crate::names::{LedgerId, Position};

/// Holds only positions of real entries, whose ids fit 32 bits. No bitmap is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EntrySet(BTreeMap<LedgerId, RoaringBitmap>);

fn at(ledger: LedgerId, entry: u32) -> Position {
    Position::new(ledger.0, entry.into())
}

/// How many members of a ledger's bitmap are at or before `mark`.
fn count_until(ledger: LedgerId, bitmap: &RoaringBitmap, mark: Position) -> u64 {
    match ledger.cmp(&mark.ledger) {
        std::cmp::Ordering::Less => bitmap.len(),
        std::cmp::Ordering::Equal if mark.entry.0 >= 0 => {
            bitmap.rank(u32::try_from(mark.entry.0).unwrap_or(u32::MAX))
        }
        _ => 0,
    }
}

impl EntrySet {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, position: Position) {
        let bitmap = self.0.entry(position.ledger).or_default();
        bitmap.insert(position.entry.0 as u32);
    }

    pub fn insert_all(&mut self, ledger: LedgerId, entries: RoaringBitmap) {
        if !entries.is_empty() {
            *self.0.entry(ledger).or_default() |= entries;
        }
    }

    pub fn absorb(&mut self, other: Self) {
        for (ledger, entries) in other.0 {
            self.insert_all(ledger, entries);
        }
    }

    pub fn remove(&mut self, position: Position) {
        if let Some(bitmap) = self.0.get_mut(&position.ledger) {
            bitmap.remove(position.entry.0 as u32);
            if bitmap.is_empty() {
                self.0.remove(&position.ledger);
            }
        }
    }

    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        let bitmap = self.0.get(&position.ledger);
        let entry = u32::try_from(position.entry.0).ok();
        bitmap.zip(entry).is_some_and(|(it, id)| it.contains(id))
    }

    #[inline]
    pub fn first(&self) -> Option<Position> {
        let (&ledger, bitmap) = self.0.first_key_value()?;
        Some(at(ledger, bitmap.min()?))
    }

    pub fn first_from(&self, from: Position) -> Option<Position> {
        self.0.range(from.ledger..).find_map(|(&ledger, bitmap)| {
            let start = if ledger == from.ledger {
                from.entry.0.max(0)
            } else {
                0
            };
            let entry = bitmap.range(u32::try_from(start).ok()?..).next()?;
            Some(at(ledger, entry))
        })
    }

    pub fn last_until(&self, until: Position) -> Option<Position> {
        self.0
            .range(..=until.ledger)
            .rev()
            .find_map(|(&ledger, bitmap)| {
                let index = count_until(ledger, bitmap, until).checked_sub(1)?;
                Some(at(ledger, bitmap.select(index as u32)?))
            })
    }

    /// Members at or before `mark`.
    pub fn count_until(&self, mark: Position) -> u64 {
        let bitmaps = self.0.range(..=mark.ledger);
        bitmaps
            .map(|(&id, bitmap)| count_until(id, bitmap, mark))
            .sum()
    }

    pub fn count_after(&self, mark: Position) -> u64 {
        let bitmaps = self.0.range(mark.ledger..);
        bitmaps
            .map(|(&id, it)| it.len() - count_until(id, it, mark))
            .sum()
    }

    pub fn count_common(&self, other: &Self) -> u64 {
        let common =
            |(id, ours): (_, &RoaringBitmap)| Some(ours.intersection_len(other.0.get(id)?));
        self.0.iter().filter_map(common).sum()
    }

    /// The end of the unbroken run of members that starts at `first`, if that is a member.
    #[inline]
    pub fn run_end(&self, first: Position) -> Option<Position> {
        let start = first.entry.0 as u32;
        let bitmap = self.0.get(&first.ledger).filter(|it| it.contains(start))?;
        // Galloping costs the logarithm of the run's length.
        let (mut end, mut step) = (start, 1_u32);
        while step > 0 {
            match end.checked_add(step) {
                Some(further) if bitmap.contains_range(end..=further) => {
                    (end, step) = (further, step.saturating_mul(2));
                }
                _ => step /= 4,
            }
        }
        while end < u32::MAX && bitmap.contains(end + 1) {
            end += 1;
        }
        Some(at(first.ledger, end))
    }

    /// The first and last member of each unbroken run, in order.
    pub fn each_run(&self) -> impl Iterator<Item = (Position, Position)> {
        self.0.iter().flat_map(|(&ledger, bitmap)| {
            let mut members = bitmap.iter();
            let runs = std::iter::from_fn(move || members.next_range());
            runs.map(move |run| (at(ledger, *run.start()), at(ledger, *run.end())))
        })
    }

    pub fn runs(&self) -> u64 {
        self.each_run().count() as u64
    }

    /// About what `encode` would give.
    pub fn encoded_bytes(&self) -> u64 {
        self.0.values().map(|it| it.serialized_size() as u64).sum()
    }

    #[inline]
    pub fn remove_until(&mut self, mark: Position) {
        while let Some(mut first) = self.0.first_entry().filter(|it| *it.key() <= mark.ledger) {
            if *first.key() == mark.ledger {
                if mark.entry.0 >= 0 {
                    let last = u32::try_from(mark.entry.0).unwrap_or(u32::MAX);
                    first.get_mut().remove_range(..=last);
                }
                if !first.get().is_empty() {
                    return;
                }
            }
            first.remove();
        }
    }

    pub fn encode(&self) -> Vec<LedgerEntries> {
        let encode = |(ledger, bitmap): (&LedgerId, &RoaringBitmap)| {
            let mut bitmap = bitmap.clone();
            bitmap.optimize();
            let mut entries = Vec::with_capacity(bitmap.serialized_size());
            (bitmap.serialize_into(&mut entries)).expect("writing to memory cannot fail");
            LedgerEntries {
                ledger_id: ledger.0,
                entries,
            }
        };
        self.0.iter().map(encode).collect()
    }

    pub fn decode(stored: &[LedgerEntries]) -> io::Result<Self> {
        let mut set = Self::default();
        for each in stored {
            let bitmap = RoaringBitmap::deserialize_from(&each.entries[..])?;
            set.insert_all(LedgerId(each.ledger_id), bitmap);
        }
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut rng = crate::fixtures::seeded(1);
        let (mut set, mut model) = (EntrySet::default(), BTreeSet::new());
        for _ in 0..5000 {
            let member = Position::new(rng.i64(0..4), rng.i64(0..20));
            if rng.bool() {
                set.insert(member);
                model.insert(member);
            } else {
                set.remove(member);
                model.remove(&member);
            }
            let probe = Position::new(
                rng.i64(-1..5),
                [-1, rng.i64(0..21), i64::MAX][rng.usize(..3)],
            );
            assert_eq!(set.first(), model.first().copied());
            assert_eq!(set.first_from(probe), model.range(probe..).next().copied());
            assert_eq!(set.last_until(probe), model.range(..=probe).last().copied());
            let until = model.range(..=probe).count() as u64;
            assert_eq!(set.count_until(probe), until);
            assert_eq!(set.count_after(probe), model.len() as u64 - until);
        }
        let starts = model.iter().filter(|it| !model.contains(&it.previous()));
        let ends = model.iter().filter(|it| !model.contains(&it.next()));
        assert!(set.each_run().eq(starts.copied().zip(ends.copied())));
        assert_eq!(EntrySet::decode(&set.encode()).unwrap(), set);
    }
}
