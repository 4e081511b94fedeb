//! The entries of a topic that are not due yet. All subscriptions share this one index.
//!
//! The newest are in a heap. From there they are sealed into runs, sorted by time and packed at three
//! to six bytes each. A run never changes, so a checkpoint writes it once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};
use roaring::RoaringBitmap;

use crate::{
    managed_ledger::{EntrySet, proto::checkpoint_record::DelayRun},
    names::{LedgerId, Position},
};

const RUN_ENTRIES: usize = 1 << 16;

/// Takes the first entry off a run. `None` at its end, or where it is cut short.
fn pop(run: &mut DelayRun) -> Option<(u64, Position)> {
    run.time = run
        .time
        .saturating_add(decode_varint(&mut run.delays).ok()?);
    let offset = run.delays.try_get_u16().ok()?;
    Some((
        run.time,
        Position::new(run.ledger_id, run.first_entry_id + i64::from(offset)),
    ))
}

fn next_time(run: &DelayRun) -> Option<u64> {
    Some(
        run.time
            .saturating_add(decode_varint(&mut &run.delays[..]).ok()?),
    )
}

#[derive(Default)]
pub(super) struct Delays {
    waiting: EntrySet,
    /// Times, and offsets from `newest_start`.
    newest: BinaryHeap<Reverse<(u64, u16)>>,
    newest_start: Option<Position>,
    /// By the time of the first entry that is left, and then by the order of sealing.
    runs: BTreeMap<(u64, u64), DelayRun>,
    sealed: u64,
    /// Runs below this number are in the checkpoint.
    recorded: u64,
}

impl Delays {
    pub fn waiting(&self) -> &EntrySet {
        &self.waiting
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> u64 {
        let runs = self
            .runs
            .values()
            .map(|it| size_of_val(it) + it.delays.len());
        let times = self.newest.len() * size_of::<(u64, u16)>() + runs.sum::<usize>();
        times as u64 + self.waiting.encoded_bytes()
    }

    /// Positions must rise.
    pub fn add(&mut self, position: Position, due_ms: u64) {
        let offset = |start: Position| {
            u16::try_from(position.entry.0 - start.entry.0)
                .ok()
                .filter(|_| start.ledger == position.ledger)
        };
        let offset = self.newest_start.and_then(offset).unwrap_or_else(|| {
            self.seal();
            self.newest_start = Some(position);
            0
        });
        self.newest.push(Reverse((due_ms, offset)));
        self.waiting.insert(position);
    }

    fn seal(&mut self) {
        let (Some(start), newest) = (self.newest_start.take(), std::mem::take(&mut self.newest))
        else {
            return;
        };
        let sorted = newest.into_sorted_vec();
        let Some(&Reverse((time, _))) = sorted.last() else {
            return;
        };
        let (mut delays, mut previous) = (Vec::new(), time);
        for &Reverse((due, offset)) in sorted.iter().rev() {
            encode_varint(due - std::mem::replace(&mut previous, due), &mut delays);
            delays.put_u16(offset);
        }
        self.keep(DelayRun {
            ledger_id: start.ledger.0,
            first_entry_id: start.entry.0,
            time,
            delays: delays.into_boxed_slice().into(),
        });
    }

    fn keep(&mut self, run: DelayRun) {
        if let Some(time) = next_time(&run) {
            self.runs.insert((time, self.sealed), run);
            self.sealed += 1;
        }
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        let newest = self.newest.peek().map(|Reverse((time, _))| *time);
        let sealed = self.runs.first_key_value().map(|((time, _), _)| *time);
        newest.into_iter().chain(sealed).min()
    }

    /// Takes out an entry whose time has come.
    pub fn pop_due(&mut self, now_ms: u64) -> Option<Position> {
        let position = match (self.newest.peek(), self.newest_start) {
            (Some(&Reverse((time, offset))), Some(start)) if Some(time) == self.next_due_ms() => {
                (time <= now_ms).then(|| self.newest.pop())?;
                Position::new(start.ledger.0, start.entry.0 + i64::from(offset))
            }
            _ => {
                let first = self.runs.first_entry().filter(|it| it.key().0 <= now_ms)?;
                let ((_, number), mut run) = first.remove_entry();
                let (_, position) = pop(&mut run)?;
                self.runs
                    .extend(next_time(&run).map(|time| ((time, number), run)));
                position
            }
        };
        self.waiting.remove(position);
        Some(position)
    }

    /// Forgets the entries of ledgers before `start`, which have been trimmed.
    pub fn forget_before(&mut self, start: Position) {
        if self.waiting.first().is_some_and(|first| first < start) {
            self.waiting.remove_until(start);
            self.runs.retain(|_, run| run.ledger_id >= start.ledger.0);
            if self.newest_start.take_if(|it| *it < start).is_some() {
                self.newest.clear();
            }
        }
    }

    /// What is left of the runs that no checkpoint has yet, or of all.
    pub fn take_runs(&mut self, all: bool) -> Vec<DelayRun> {
        self.seal();
        let from = std::mem::replace(&mut self.recorded, self.sealed);
        let runs = self
            .runs
            .iter()
            .filter(|((_, number), _)| all || *number >= from);
        runs.map(|(_, run)| run.clone()).collect()
    }

    /// Takes in a run from a checkpoint, less the entries that are due by now.
    pub fn restore(&mut self, mut run: DelayRun, now_ms: u64) -> Result<(), String> {
        let first = u32::try_from(run.first_entry_id)
            .ok()
            .filter(|&it| it < u32::MAX / 2);
        let first = first.ok_or("a delayed entry has an impossible id")?;
        while next_time(&run).is_some_and(|time| time <= now_ms) && pop(&mut run).is_some() {}
        let (mut rest, mut bits) = (run.clone(), vec![0_u8; RUN_ENTRIES / 8]);
        while !rest.delays.is_empty() {
            let (_, position) = pop(&mut rest).ok_or("a run of delays is cut short")?;
            let offset = (position.entry.0 - run.first_entry_id) as usize;
            bits[offset / 8] |= 1 << (offset % 8);
        }
        (self.waiting).insert_all(
            LedgerId(run.ledger_id),
            RoaringBitmap::from_lsb0_bytes(first, &bits),
        );
        self.keep(run);
        self.recorded = self.sealed;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn entries_come_due_on_time_also_after_a_restore() {
        let mut rng = crate::fixtures::seeded(1);
        let (mut delays, mut model, mut stored) = (Delays::default(), BTreeSet::new(), Vec::new());
        let (mut position, mut now) = (Position::new(0, 0), 1000);
        for _ in 0..20_000 {
            position = match rng.u32(..500) {
                0 => Position::new(position.ledger.0 + 1, rng.i64(0..9)),
                _ => Position::new(position.ledger.0, position.entry.0 + rng.i64(1..700)),
            };
            let due = now + rng.u64(1..5000);
            delays.add(position, due);
            model.insert((due, position));
            now += rng.u64(..3);
            let later = model.split_off(&(now + 1, Position::EARLIEST));
            let expected = BTreeSet::from_iter(
                std::mem::replace(&mut model, later)
                    .into_iter()
                    .map(|it| it.1),
            );
            assert_eq!(
                BTreeSet::from_iter(std::iter::from_fn(|| delays.pop_due(now))),
                expected
            );
            if rng.u32(..300) == 0 {
                stored.extend(delays.take_runs(false));
                if rng.bool() {
                    delays = Delays::default();
                    stored
                        .iter()
                        .for_each(|run| delays.restore(run.clone(), now).unwrap());
                }
            }
            assert_eq!(delays.next_due_ms(), model.first().map(|it| it.0));
            assert_eq!(
                delays.waiting().count_after(Position::EARLIEST),
                model.len() as u64
            );
        }
    }
}
