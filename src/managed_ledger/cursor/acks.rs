//! What a subscription has acknowledged, and how often it asked for entries again.
//!
//! Only entries that exist can be acknowledged, so an id past the end never swallows a later
//! message. There is no limit on the number of holes.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use super::{BatchBits, Claim, claims::Claims};
use crate::{
    managed_ledger::{
        EntrySet, Ledgers, Record, Recorded, View,
        proto::{CursorRecord, cursor_record},
    },
    names::{Position, TxnId},
};

/// About 300,000 batches that are partly acknowledged at the same time.
const MAX_PARTIAL_BYTES: usize = 32 << 20;

/// One acknowledged entry, or with `remaining` part of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Ack {
    pub position: Position,
    pub remaining: Option<BatchBits>,
}

/// What is known about an entry that is not fully acknowledged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unfinished {
    /// `None` if none of its messages is acknowledged.
    pub remaining: Option<BatchBits>,
    pub redeliveries: u32,
}

impl Unfinished {
    fn partial_bytes(&self) -> usize {
        self.remaining
            .as_ref()
            .map_or(0, |bits| 96 + size_of_val(bits.words()))
    }
}

/// What the next record must carry.
#[derive(Clone, Debug, Default, PartialEq)]
struct Changes {
    reset: bool,
    acknowledged: EntrySet,
    unfinished: BTreeSet<Position>,
    claims: Vec<Claim>,
    ended: Vec<TxnId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AckSet {
    /// Everything up to and including it is acknowledged, and appears nowhere else here.
    mark: Position,
    acknowledged: EntrySet,
    unfinished: BTreeMap<Position, Unfinished>,
    /// The memory that partly acknowledged batches take.
    partial_bytes: usize,
    claims: Claims,
    idle_since_ms: Option<u64>,
    /// `None` while nothing has changed since the last record.
    changes: Option<Changes>,
}

impl AckSet {
    /// A set whose first unacknowledged entry is the one at or after `start`, or the next to be
    /// published if there is none.
    pub fn starting_at(start: Position, view: View<'_>) -> Self {
        Self::with_mark(view.mark_before(start))
    }

    pub(super) fn with_mark(mark: Position) -> Self {
        Self {
            mark,
            acknowledged: EntrySet::default(),
            unfinished: BTreeMap::new(),
            partial_bytes: 0,
            claims: Claims::default(),
            idle_since_ms: None,
            changes: None,
        }
    }

    /// The mark-delete position.
    pub fn mark(&self) -> Position {
        self.mark
    }

    /// The entries after the mark that are acknowledged.
    pub fn acknowledged(&self) -> &EntrySet {
        &self.acknowledged
    }

    pub fn is_acknowledged(&self, position: Position) -> bool {
        position <= self.mark || self.acknowledged.contains(position)
    }

    /// The first entry at or after `from` that is not fully acknowledged.
    #[inline]
    pub fn next_unacknowledged(&self, from: Position, view: View<'_>) -> Option<Position> {
        let mut next = view.first_from(from.max(self.mark.next()))?;
        while let Some(end) = self.acknowledged.run_end(next) {
            next = view.first_from(end.next())?;
        }
        Some(next)
    }

    #[inline]
    pub fn unfinished(&self, position: Position) -> Option<&Unfinished> {
        self.unfinished.get(&position)
    }

    /// Entries that are not fully acknowledged.
    pub fn backlog(&self, ledgers: &Ledgers) -> u64 {
        let mark = self.mark.max(ledgers.start());
        let gone = self.acknowledged.count_after(mark) + ledgers.hidden.count_after(mark);
        ledgers.entries_after(mark).saturating_sub(gone)
    }

    /// How many of `entries` are not fully acknowledged.
    pub fn backlog_among(&self, entries: &EntrySet) -> u64 {
        entries.count_after(self.mark) - entries.count_common(&self.acknowledged)
    }

    /// Acknowledges one entry. With `remaining`, only those of its messages whose bits are clear.
    #[inline]
    pub fn acknowledge(
        &mut self,
        position: Position,
        remaining: Option<BatchBits>,
        view: View<'_>,
    ) {
        // A consumer may hold an entry that compaction has since taken out of its view.
        let exists = || view.contains(position) || view.ledgers().view().contains(position);
        if self.is_acknowledged(position) || !exists() {
            return;
        }
        if let Some(remaining) = remaining {
            let mut state = self.set_unfinished(position, None).unwrap_or_default();
            let left = match state.remaining {
                Some(known) => known.intersection(&remaining),
                None => remaining,
            };
            if !left.is_empty() {
                state.remaining = Some(left);
                self.set_unfinished(position, Some(state));
                self.changes
                    .get_or_insert_default()
                    .unfinished
                    .insert(position);
                return;
            }
        }
        let first = self.next_unacknowledged(self.mark.next(), view);
        if first.is_none_or(|first| first >= position) {
            self.advance_mark(position, view);
        } else {
            self.set_unfinished(position, None);
            self.acknowledged.insert(position);
            self.changes
                .get_or_insert_default()
                .acknowledged
                .insert(position);
        }
    }

    fn set_unfinished(
        &mut self,
        position: Position,
        state: Option<Unfinished>,
    ) -> Option<Unfinished> {
        self.partial_bytes += state.as_ref().map_or(0, Unfinished::partial_bytes);
        let earlier = match state {
            Some(state) => self.unfinished.insert(position, state),
            None => self.unfinished.remove(&position),
        };
        earlier.inspect(|it| self.partial_bytes -= it.partial_bytes())
    }

    /// False if this would be one more partly acknowledged batch than there is memory for.
    pub fn has_room_for(&self, ack: &Ack) -> bool {
        self.partial_bytes < MAX_PARTIAL_BYTES
            || ack.remaining.as_ref().is_none_or(BatchBits::is_empty)
            || self
                .unfinished(ack.position)
                .is_some_and(|it| it.remaining.is_some())
    }

    /// Acknowledges every entry up to and including `position`.
    pub fn acknowledge_until(&mut self, position: Position, view: View<'_>) {
        if let Some(last) = view.last_until(position).filter(|&it| it > self.mark) {
            self.advance_mark(last, view);
        }
    }

    #[inline]
    fn advance_mark(&mut self, mut mark: Position, view: View<'_>) {
        while !self.acknowledged.is_empty()
            && let Some(next) = view.first_from(mark.next())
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
            self.partial_bytes -= first.remove().partial_bytes();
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

    /// Starts again, as `starting_at` would. Open transactions keep their claims.
    pub fn reset(&mut self, start: Position, view: View<'_>) {
        let claims = std::mem::take(&mut self.claims);
        *self = Self {
            claims,
            ..Self::starting_at(start, view)
        };
        self.changes.get_or_insert_default().reset = true;
    }

    /// Whether any entry is partly acknowledged, redelivered or claimed.
    #[inline]
    pub fn has_special_entries(&self) -> bool {
        !self.unfinished.is_empty() || !self.claims.is_empty()
    }

    /// Narrows `free`, the messages of an entry that could be delivered, to those that no open
    /// transaction has claimed. `None` is all of them.
    pub fn unclaimed(&self, position: Position, free: Option<BatchBits>) -> Option<BatchBits> {
        self.claims.unclaimed(position, free)
    }

    /// What open transactions have acknowledged.
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter()
    }

    /// Makes all of the claims, or none and says why.
    pub fn claim(&mut self, mut claims: Vec<Claim>, view: View<'_>) -> Result<(), String> {
        for claim in &mut claims {
            self.claims.check_room(claim)?;
            let Ack {
                position,
                remaining,
            } = &mut claim.ack;
            remaining.take_if(|bits| bits.is_empty());
            let known = self
                .unfinished(*position)
                .and_then(|it| it.remaining.as_ref());
            let adds_nothing = known
                .zip(remaining.as_ref())
                .is_some_and(|(known, left)| known.intersection(left) == *known);
            if self.is_acknowledged(*position) || adds_nothing {
                return Err(format!("message {position} is acknowledged already"));
            }
            if !view.contains(*position) {
                return Err(format!("message {position} does not exist"));
            }
            if let Some(rival) = self.claims.rival(claim) {
                let position = claim.ack.position;
                return Err(format!(
                    "message {position} is acknowledged in transaction {rival}"
                ));
            }
        }
        claims.iter().for_each(|it| self.claims.insert(it.clone()));
        self.changes.get_or_insert_default().claims.extend(claims);
        Ok(())
    }

    /// Takes a transaction's claims out, for the caller to acknowledge or to deliver again.
    pub fn end_transaction(&mut self, txn: TxnId) -> Vec<Claim> {
        let claims = self.claims.remove(txn);
        if !claims.is_empty() {
            self.changes.get_or_insert_default().ended.push(txn);
        }
        claims
    }

    /// When the subscription's last consumer left, if that is being kept track of.
    pub fn idle_since_ms(&self) -> Option<u64> {
        self.idle_since_ms
    }

    pub fn set_idle_since(&mut self, ms: Option<u64>) {
        if std::mem::replace(&mut self.idle_since_ms, ms) != ms {
            self.changes.get_or_insert_default();
        }
    }

    pub fn count_as_changed(&mut self) {
        self.changes.get_or_insert_default();
    }

    pub(super) fn forget_changes(&mut self) {
        self.changes = None;
    }

    fn take_changes(&mut self, snapshot: bool) -> CursorRecord {
        let mut changes = self.changes.take().unwrap_or_default();
        let snapshot = snapshot || changes.reset;
        if snapshot {
            changes = Changes {
                acknowledged: self.acknowledged.clone(),
                unfinished: self.unfinished.keys().copied().collect(),
                claims: self.claims.iter().cloned().collect(),
                ..Changes::default()
            };
        }
        changes.acknowledged.remove_until(self.mark);
        changes
            .claims
            .retain(|claim| !changes.ended.contains(&claim.txn));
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
            acknowledged: changes.acknowledged.encode(),
            unfinished: unfinished.collect(),
            claims: changes.claims.iter().map(Claim::encode).collect(),
            ended: changes.ended.into_iter().map(Into::into).collect(),
            idle_since: self.idle_since_ms,
        }
    }

    pub(super) fn apply(&mut self, record: CursorRecord) -> std::io::Result<()> {
        let mark = Position::new(record.mark_delete_ledger_id, record.mark_delete_entry_id);
        if record.snapshot {
            *self = Self::with_mark(mark);
        }
        let more = EntrySet::decode(&record.acknowledged)?;
        if let Some((first, last)) = more.first().zip(more.last_until(Position::LATEST)) {
            let finished = |position: &Position, _: &mut _| more.contains(*position);
            for (_, state) in self.unfinished.extract_if(first..=last, finished) {
                self.partial_bytes -= state.partial_bytes();
            }
        }
        self.acknowledged.absorb(more);
        for entry in record.unfinished {
            let state = Unfinished {
                redeliveries: entry.redeliveries(),
                remaining: BatchBits::stored(entry.remaining),
            };
            let position = Position::new(entry.ledger_id, entry.entry_id);
            self.set_unfinished(position, Some(state));
        }
        for txn in record.ended {
            self.claims.remove(txn.into());
        }
        for claim in record.claims {
            self.claims.insert(Claim::decode(claim));
        }
        self.idle_since_ms = record.idle_since;
        self.set_mark(mark);
        Ok(())
    }
}

impl Recorded for AckSet {
    fn has_changes(&self) -> bool {
        self.changes.is_some()
    }

    fn take_record(&mut self, snapshot: bool) -> Record {
        Record {
            position: self.mark,
            bytes: self.take_changes(snapshot).encode_to_vec(),
            is_bare: self.acknowledged.is_empty()
                && !self.has_special_entries()
                && self.idle_since_ms.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::seeded, managed_ledger::testing::ledgers};

    #[test]
    fn ids_past_the_end_swallow_no_later_entry() {
        let mut acks = AckSet::with_mark(Position::EARLIEST);
        let log = ledgers(&[(1, 2)]);
        acks.acknowledge(Position::new(1, 3), None, log.view());
        acks.acknowledge_until(Position::LATEST, log.view());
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
            acks.acknowledge(Position::new(1, entry), None, log.view());
        }
        assert!(acks.take_changes(true).encoded_len() > 20_000);
        acks.acknowledge(Position::new(1, 100_000), None, log.view());
        assert!(acks.take_changes(false).encoded_len() < 64);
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
                    acks.reset(at, log.view());
                    model = all
                        .iter()
                        .filter(|&&it| it >= at)
                        .map(|&it| (it, 0b11))
                        .collect();
                }
                1..3 => {
                    acks.acknowledge_until(at, log.view());
                    model.retain(|&it, _| it > at);
                }
                3..100 => acks.count_redelivery(at),
                100..200 => replica.apply(acks.take_changes(rng.u8(..10) == 0)).unwrap(),
                _ => {
                    let left = rng.u64(..3);
                    acks.acknowledge(at, (left > 0).then(|| BatchBits::new([left])), log.view());
                    model.entry(at).and_modify(|bits| *bits &= left);
                    model.retain(|_, bits| *bits != 0);
                }
            }
            let expected = model.range(at..).next().map(|(&it, _)| it);
            assert_eq!(acks.next_unacknowledged(at, log.view()), expected);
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
