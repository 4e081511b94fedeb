//! What a subscription has acknowledged, and how often it asked for entries again.
//!
//! Only entries that exist can be acknowledged, so an id past the end never swallows a later
//! message. There is no limit on the number of holes.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;

use super::BatchBits;
use crate::{
    managed_ledger::{
        Ledgers,
        proto::{CursorRecord, cursor_record},
    },
    names::{LedgerId, Position},
};

/// A set of entries.
#[derive(Clone, Debug, Default, PartialEq)]
struct Bitmaps(BTreeMap<LedgerId, RoaringBitmap>);

impl Bitmaps {
    fn insert(&mut self, position: Position) {
        let bitmap = self.0.entry(position.ledger).or_default();
        bitmap.insert(position.entry.0 as u32);
    }

    fn contains(&self, position: Position) -> bool {
        let bitmap = self.0.get(&position.ledger);
        let entry = u32::try_from(position.entry.0).ok();
        bitmap.zip(entry).is_some_and(|(it, id)| it.contains(id))
    }

    /// The end of the unbroken run of members that starts at `first`, if that is a member.
    #[inline]
    fn run_end(&self, first: Position) -> Option<Position> {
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
        Some(Position::new(first.ledger.0, end.into()))
    }

    fn remove_until(&mut self, mark: Position) {
        while let Some(mut first) = self.0.first_entry().filter(|it| *it.key() <= mark.ledger) {
            if *first.key() == mark.ledger {
                if let Ok(last) = u32::try_from(mark.entry.0) {
                    first.get_mut().remove_range(..=last);
                }
                if !first.get().is_empty() {
                    return;
                }
            }
            first.remove();
        }
    }
}

/// What is known about an entry that is not fully acknowledged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unfinished {
    /// `None` if none of its messages is acknowledged.
    pub remaining: Option<BatchBits>,
    pub redeliveries: u32,
}

/// What the next record must carry.
#[derive(Clone, Debug, Default, PartialEq)]
struct Changes {
    reset: bool,
    acknowledged: Bitmaps,
    unfinished: BTreeSet<Position>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AckSet {
    /// Everything up to and including it is acknowledged, and appears nowhere else here.
    mark: Position,
    acknowledged: Bitmaps,
    unfinished: BTreeMap<Position, Unfinished>,
    /// `None` while nothing has changed since the last record.
    changes: Option<Changes>,
}

impl AckSet {
    /// A set whose first unacknowledged entry is the one at or after `start`, or the next to be
    /// published if there is none.
    pub fn starting_at(start: Position, ledgers: &Ledgers) -> Self {
        let before = ledgers.last_until(start.previous());
        Self::with_mark(before.unwrap_or(Position::EARLIEST))
    }

    pub(super) fn with_mark(mark: Position) -> Self {
        Self {
            mark,
            acknowledged: Bitmaps::default(),
            unfinished: BTreeMap::new(),
            changes: None,
        }
    }

    /// The mark-delete position.
    pub fn mark(&self) -> Position {
        self.mark
    }

    pub fn is_acknowledged(&self, position: Position) -> bool {
        position <= self.mark || self.acknowledged.contains(position)
    }

    /// The first entry at or after `from` that is not fully acknowledged.
    #[inline]
    pub fn next_unacknowledged(&self, from: Position, ledgers: &Ledgers) -> Option<Position> {
        let mut next = ledgers.first_from(from.max(self.mark.next()))?;
        while let Some(end) = self.acknowledged.run_end(next) {
            next = ledgers.first_from(end.next())?;
        }
        Some(next)
    }

    #[inline]
    pub fn unfinished(&self, position: Position) -> Option<&Unfinished> {
        self.unfinished.get(&position)
    }

    /// Entries that are not fully acknowledged.
    pub fn backlog(&self, ledgers: &Ledgers) -> u64 {
        let retained = |(id, _): &(&LedgerId, _)| ledgers.get(**id).is_some();
        let bitmaps = self.acknowledged.0.iter().filter(retained);
        let acknowledged = bitmaps.map(|(_, bitmap)| bitmap.len()).sum();
        ledgers
            .entries_after(self.mark)
            .saturating_sub(acknowledged)
    }

    /// Acknowledges one entry. With `remaining`, only those of its messages whose bits are clear.
    #[inline]
    pub fn acknowledge(
        &mut self,
        position: Position,
        remaining: Option<BatchBits>,
        ledgers: &Ledgers,
    ) {
        if self.is_acknowledged(position) || !ledgers.contains(position) {
            return;
        }
        let changes = self.changes.get_or_insert_default();
        if let Some(remaining) = remaining {
            let known = &mut self.unfinished.entry(position).or_default().remaining;
            let left = match known.take() {
                Some(known) => known.intersection(&remaining),
                None => remaining,
            };
            if !left.is_empty() {
                *known = Some(left);
                changes.unfinished.insert(position);
                return;
            }
        }
        if ledgers.first_from(self.mark.next()) == Some(position) {
            self.advance_mark(position, ledgers);
        } else {
            self.unfinished.remove(&position);
            self.acknowledged.insert(position);
            changes.acknowledged.insert(position);
        }
    }

    /// Acknowledges every entry up to and including `position`.
    pub fn acknowledge_until(&mut self, position: Position, ledgers: &Ledgers) {
        if let Some(last) = ledgers.last_until(position).filter(|&it| it > self.mark) {
            self.advance_mark(last, ledgers);
        }
    }

    #[inline]
    fn advance_mark(&mut self, mut mark: Position, ledgers: &Ledgers) {
        while !self.acknowledged.0.is_empty()
            && let Some(next) = ledgers.first_from(mark.next())
            && let Some(end) = self.acknowledged.run_end(next)
        {
            mark = end;
        }
        self.set_mark(mark);
        self.changes.get_or_insert_default();
    }

    #[inline]
    fn set_mark(&mut self, mark: Position) {
        self.mark = mark;
        self.acknowledged.remove_until(mark);
        while let Some(first) = self.unfinished.first_entry().filter(|it| *it.key() <= mark) {
            first.remove();
        }
    }

    pub fn count_redelivery(&mut self, position: Position) {
        if !self.is_acknowledged(position) {
            let count = &mut self.unfinished.entry(position).or_default().redeliveries;
            *count = count.saturating_add(1);
            let changes = self.changes.get_or_insert_default();
            changes.unfinished.insert(position);
        }
    }

    /// Forgets everything, as `starting_at` would.
    pub fn reset(&mut self, start: Position, ledgers: &Ledgers) {
        *self = Self::starting_at(start, ledgers);
        self.changes.get_or_insert_default().reset = true;
    }

    pub(super) fn has_changes(&self) -> bool {
        self.changes.is_some()
    }

    pub(super) fn forget_changes(&mut self) {
        self.changes = None;
    }

    /// A record of what changed since the last one, or of everything.
    pub(super) fn take_record(&mut self, snapshot: bool) -> CursorRecord {
        let mut changes = self.changes.take().unwrap_or_default();
        let snapshot = snapshot || changes.reset;
        if snapshot {
            changes.acknowledged = self.acknowledged.clone();
            changes.unfinished = self.unfinished.keys().copied().collect();
        }
        changes.acknowledged.remove_until(self.mark);
        let acknowledged = changes.acknowledged.0.into_iter().map(|(id, mut bitmap)| {
            bitmap.optimize();
            let mut entries = Vec::with_capacity(bitmap.serialized_size());
            (bitmap.serialize_into(&mut entries)).expect("writing to memory cannot fail");
            cursor_record::Acknowledged {
                ledger_id: id.0,
                entries,
            }
        });
        let unfinished = changes.unfinished.into_iter().filter_map(|position| {
            let state = self.unfinished.get(&position)?;
            let remaining = state.remaining.as_ref().map(|bits| bits.words().to_vec());
            Some(cursor_record::Unfinished {
                ledger_id: position.ledger.0,
                entry_id: position.entry.0,
                remaining: remaining.unwrap_or_default(),
                redeliveries: Some(state.redeliveries).filter(|&count| count > 0),
            })
        });
        CursorRecord {
            snapshot,
            mark_delete_ledger_id: self.mark.ledger.0,
            mark_delete_entry_id: self.mark.entry.0,
            acknowledged: acknowledged.collect(),
            unfinished: unfinished.collect(),
        }
    }

    pub(super) fn apply(&mut self, record: CursorRecord) -> std::io::Result<()> {
        let mark = Position::new(record.mark_delete_ledger_id, record.mark_delete_entry_id);
        if record.snapshot {
            *self = Self::with_mark(mark);
        }
        for more in record.acknowledged {
            let bitmap = RoaringBitmap::deserialize_from(&more.entries[..])?;
            let at = |entry: u32| Position::new(more.ledger_id, entry.into());
            let span = at(bitmap.min().unwrap_or(0))..=at(bitmap.max().unwrap_or(0));
            let finished =
                |position: &Position, _: &mut _| bitmap.contains(position.entry.0 as u32);
            self.unfinished.extract_if(span, finished).for_each(drop);
            *self
                .acknowledged
                .0
                .entry(LedgerId(more.ledger_id))
                .or_default() |= bitmap;
        }
        for entry in record.unfinished {
            let state = Unfinished {
                redeliveries: entry.redeliveries(),
                remaining: Some(BatchBits::new(entry.remaining)).filter(|bits| !bits.is_empty()),
            };
            let position = Position::new(entry.ledger_id, entry.entry_id);
            self.unfinished.insert(position, state);
        }
        self.set_mark(mark);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::{fixtures::seeded, managed_ledger::testing::ledgers};

    #[test]
    fn ids_past_the_end_swallow_no_later_entry() {
        let mut acks = AckSet::with_mark(Position::EARLIEST);
        let log = ledgers(&[(1, 2)]);
        acks.acknowledge(Position::new(1, 3), None, &log);
        acks.acknowledge_until(Position::LATEST, &log);
        let grown = ledgers(&[(1, 4), (2, 1)]);
        assert_eq!(
            (acks.mark(), acks.backlog(&grown)),
            (Position::new(1, 1), 3)
        );
    }

    #[test]
    fn a_record_costs_the_same_however_many_holes_there_are() {
        let log = ledgers(&[(1, 1_000_000)]);
        let mut acks = AckSet::with_mark(Position::EARLIEST);
        for entry in (1..200_000).step_by(2) {
            acks.acknowledge(Position::new(1, entry), None, &log);
        }
        assert!(acks.take_record(true).encoded_len() > 20_000);
        acks.acknowledge(Position::new(1, 100_000), None, &log);
        assert!(acks.take_record(false).encoded_len() < 64);
    }

    #[test]
    fn agrees_with_a_plain_set_and_with_its_own_records() {
        let mut rng = seeded(1);
        let log = ledgers(&[(2, 40), (5, 1), (6, 200)]);
        let all = Vec::from_iter(std::iter::successors(
            log.first_from(Position::EARLIEST),
            |at| log.first_from(at.next()),
        ));
        let mut acks = AckSet::with_mark(Position::EARLIEST);
        let mut replica = acks.clone();
        // Each unacknowledged entry, with the bits of its two messages.
        let mut model = BTreeMap::from_iter(all.iter().map(|&at| (at, 0b11_u64)));
        for _ in 0..20_000 {
            let at = all[rng.usize(..all.len())];
            match rng.u32(..1000) {
                0 => {
                    acks.reset(at, &log);
                    model = all
                        .iter()
                        .filter(|&&it| it >= at)
                        .map(|&it| (it, 0b11))
                        .collect();
                }
                1..3 => {
                    acks.acknowledge_until(at, &log);
                    model.retain(|&it, _| it > at);
                }
                3..100 => acks.count_redelivery(at),
                100..200 => replica.apply(acks.take_record(rng.u8(..10) == 0)).unwrap(),
                _ => {
                    let left = rng.u64(..3);
                    acks.acknowledge(at, (left > 0).then(|| BatchBits::new([left])), &log);
                    model.entry(at).and_modify(|bits| *bits &= left);
                    model.retain(|_, bits| *bits != 0);
                }
            }
            let expected = model.range(at..).next().map(|(&it, _)| it);
            assert_eq!(acks.next_unacknowledged(at, &log), expected);
            assert_eq!(acks.backlog(&log), model.len() as u64);
            assert_eq!(
                log.first_from(acks.mark().next()),
                model.keys().next().copied()
            );
            if !acks.has_changes() {
                assert_eq!(acks, replica);
            }
        }
    }
}
