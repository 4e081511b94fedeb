//! Which ledger goes to tiered storage next, and when the bookies give theirs up.

use std::sync::Arc;

use super::ManagedLedger;
use crate::{
    clock::millis,
    cold::{CopyId, Target},
    managed_ledger::{
        Tiering, Transfer,
        ledgers::Ledger,
        offload::{ColdCopy, Stage},
        properties,
    },
    names::{LedgerId, Position},
};

pub enum NextOffload {
    Nothing,
    /// At this wall-clock time.
    Later(u64),
    Now(LedgerId),
}

fn is_waiting(ledger: &Ledger) -> bool {
    ledger.closed_ms.is_some() && ledger.cold().is_none()
}

impl ManagedLedger {
    /// Changes whenever a ledger closes or opens.
    pub fn shape(&self) -> Option<(LedgerId, bool)> {
        self.ledgers
            .newest()
            .map(|it| (it.id, it.closed_ms.is_some()))
    }

    /// Asks for the ledgers that are closed now, and before `end`. It outlasts a restart.
    pub fn request_offload(&mut self, end: LedgerId) {
        let closed = self.ledgers.last_closed().map_or(0, |it| it.ledger.0 + 1);
        let end = end.0.min(closed).max(self.requested_offload());
        self.set_property(properties::OFFLOAD_BEFORE, end.to_string());
    }

    fn requested_offload(&self) -> i64 {
        properties::number(&self.list.properties, properties::OFFLOAD_BEFORE)
            .map_or(0, u64::cast_signed)
    }

    /// The first entry that has no complete copy, or the position just past the last one.
    pub fn first_unoffloaded(&self) -> Position {
        let first = self.ledgers.iter().find(|it| it.cold().is_none());
        first.map_or_else(|| self.view(false).end(), |it| it.position(0))
    }

    pub fn next_offload(&self, tiering: &Tiering, now_ms: u64) -> NextOffload {
        let mut from_here = self.ledgers.bytes();
        let oldest = self.ledgers.iter().find(|it| {
            from_here -= if is_waiting(it) { 0 } else { it.bytes };
            is_waiting(it)
        });
        let Some(oldest) = oldest.filter(|_| tiering.target.is_some()) else {
            return NextOffload::Nothing;
        };
        let ripening = oldest.closed_ms.zip(tiering.at_age);
        let due_ms = ripening.map(|(closed_ms, age)| closed_ms.saturating_add(millis(age)));
        let is_due = oldest.copy.is_some()
            || oldest.id.0 < self.requested_offload()
            || tiering.beyond_bytes.is_some_and(|most| from_here > most)
            || due_ms.is_some_and(|ms| ms <= now_ms);
        match is_due {
            true => NextOffload::Now(oldest.id),
            false => due_ms.map_or(NextOffload::Nothing, NextOffload::Later),
        }
    }

    /// Names a copy in the list, unless one that was begun can be gone on with.
    pub fn begin_offload(&mut self, id: LedgerId, target: &Arc<Target>) -> Option<Transfer> {
        let ledger = self.ledgers.get_mut(id)?;
        let copy = match ledger.copy.as_ref().filter(|it| it.place == target.place) {
            Some(begun) => begun.id,
            None => {
                let id = CopyId {
                    uid: uuid::Uuid::new_v4(),
                    ledger: id,
                };
                let (place, stage) = (target.place.clone(), Stage::Begun);
                let replaced = ledger.copy.replace(Arc::new(ColdCopy { id, place, stage }));
                self.list.drops_copies |= replaced.is_some();
                self.list.changes += 1;
                id
            }
        };
        Some(Transfer {
            store: self.store.clone(),
            topic: self.topic.clone(),
            ledger: ledger.clone(),
            target: target.clone(),
            copy,
        })
    }

    pub fn complete_offload(&mut self, id: CopyId, now_ms: u64) {
        let copy = self.ledgers.get_mut(id.ledger).map(|it| &mut it.copy);
        match copy {
            Some(copy) => *copy = copy.as_ref().and_then(|it| it.at(Stage::Complete(now_ms))),
            None => self.list.drops_copies = true,
        }
        self.list.changes += 1;
    }

    /// Gives up the bookies' copies whose lag has passed. Returns when the next one's will have.
    pub fn release_offloaded(&mut self, tiering: &Tiering, now_ms: u64) -> Option<u64> {
        let lag_ms = millis(tiering.lag?);
        let mut next = None;
        for ledger in self.ledgers.iter_mut() {
            let Some(copy) = &ledger.copy else { continue };
            let Stage::Complete(ms) = copy.stage else {
                continue;
            };
            match ms.saturating_add(lag_ms) {
                due if due <= now_ms => {
                    (ledger.copy, ledger.reader) = (copy.at(Stage::Alone(ms)), Arc::default());
                    self.list.unlisted.push(ledger.id);
                }
                due => next = Some(due.min(next.unwrap_or(due))),
            }
        }
        next
    }

    /// The bytes that have a complete copy, and the newest such ledger with when it got it.
    pub fn offloaded(&self) -> (u64, Option<(LedgerId, u64)>) {
        let each = self
            .ledgers
            .iter()
            .filter_map(|it| Some((it, it.cold()?.completed_ms()?)));
        each.fold((0, None), |(bytes, _), (it, ms)| {
            (bytes + it.bytes, Some((it.id, ms)))
        })
    }
}
