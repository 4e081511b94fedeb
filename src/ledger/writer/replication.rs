//! The writer's rules, without I/O: what to send where, what is confirmed, and when a bookie must
//! be replaced. The unit is the batch of one append, which is confirmed whole.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::{
    bookie::BookieError,
    ledger::{Extent, LedgerError, Quorum, entry::Batch, metadata::Segment, quorum::Slots},
    names::{BookieId, EntryId, LedgerId},
};

/// Room for more batches than this is given back when the writer falls idle.
const IDLE_CAPACITY: usize = 8;

pub enum Effect {
    /// Its answer goes to [`Replication::answered`].
    Send {
        to: BookieId,
        batch: EntryId,
        entries: Vec<(EntryId, Bytes)>,
    },
    /// Store a copy of `segment` with spare bookies in as many `failed` slots as possible, then
    /// call [`Replication::ensemble_settled`]. Until then nothing is confirmed.
    Replace { segment: Segment, failed: Slots },
}

enum Phase {
    Writing,
    /// The slots that had failed when the change began.
    Replacing(Slots),
    Failed(LedgerError),
}

struct Pending {
    batch: Batch,
    acked: Slots,
    awaited: Slots,
}

pub struct Replication {
    id: LedgerId,
    quorum: Quorum,
    ensemble: Vec<BookieId>,
    /// Slots whose bookie has failed an add. It is sent nothing more.
    failed: Slots,
    /// Those of them that failed for lack of space.
    full: Slots,
    phase: Phase,
    pending: VecDeque<Pending>,
    appended: Extent,
    confirmed: Extent,
}

impl Replication {
    pub fn new(id: LedgerId, quorum: Quorum, ensemble: Vec<BookieId>) -> Self {
        Self {
            id,
            quorum,
            ensemble,
            failed: Slots::default(),
            full: Slots::default(),
            phase: Phase::Writing,
            pending: VecDeque::new(),
            appended: Extent::EMPTY,
            confirmed: Extent::EMPTY,
        }
    }

    pub fn appended(&self) -> Extent {
        self.appended
    }

    pub fn shrink(&mut self) {
        self.pending.shrink_to_fit();
    }

    pub fn confirmed(&self) -> Extent {
        self.confirmed
    }

    pub fn failure(&self) -> Option<&LedgerError> {
        match &self.phase {
            Phase::Failed(error) => Some(error),
            _ => None,
        }
    }

    pub fn append(&mut self, batch: Batch, out: &mut Vec<Effect>) {
        self.appended = batch.after;
        if batch.count() == 0 || self.failure().is_some() {
            return;
        }
        let holders = self.quorum.holders(batch.first(), batch.count());
        let awaited = holders.without(self.failed);
        out.extend(awaited.iter().map(|slot| self.send(&batch, slot)));
        self.pending.push_back(Pending {
            batch,
            acked: Slots::default(),
            awaited,
        });
        if !self.failed.is_empty() {
            self.settle();
        }
    }

    pub fn answered(
        &mut self,
        bookie: &BookieId,
        batch: EntryId,
        result: Result<(), BookieError>,
        out: &mut Vec<Effect>,
    ) {
        if let Err(BookieError::Fenced | BookieError::WrongKey) = result {
            return self.fail(LedgerError::Fenced(self.id));
        }
        // A bookie that has been replaced no longer counts, and never comes back.
        let Some(slot) = self.ensemble.iter().position(|member| member == bookie) else {
            return;
        };
        if let Ok(index) = (self.pending).binary_search_by_key(&batch, |p| p.batch.first()) {
            let pending = &mut self.pending[index];
            pending.awaited.remove(slot);
            if result.is_ok() {
                pending.acked.insert(slot);
            }
        }
        if let Err(error) = result
            && !self.failed.contains(slot)
        {
            tracing::warn!(ledger = %self.id, %bookie, "an add failed: {error}");
            self.failed.insert(slot);
            if error == BookieError::ReadOnly {
                self.full.insert(slot);
            }
            if let Phase::Writing = self.phase {
                self.replace(out);
            }
        }
        self.settle();
    }

    /// `ensemble` is now stored for the entries after `confirmed`. It may be the same as before.
    pub fn ensemble_settled(&mut self, ensemble: &[BookieId], out: &mut Vec<Effect>) {
        let Phase::Replacing(handled) = self.phase else {
            return;
        };
        self.phase = Phase::Writing;
        let replaced: Slots = (handled.iter())
            .filter(|&slot| self.ensemble[slot] != ensemble[slot])
            .collect();
        self.ensemble = ensemble.into();
        self.failed = self.failed.without(replaced);
        self.full = self.full.without(replaced);

        let mut batches = std::mem::take(&mut self.pending);
        for pending in &mut batches {
            let batch = &pending.batch;
            let owed = self.quorum.holders(batch.first(), batch.count()) & replaced;
            out.extend(owed.iter().map(|slot| self.send(batch, slot)));
            pending.acked = pending.acked.without(replaced);
            pending.awaited = pending.awaited | owed;
        }
        self.pending = batches;

        if !self.failed.without(handled).is_empty() {
            self.replace(out);
        }
        self.settle();
    }

    /// Ends the writer. The first reason stands.
    pub fn fail(&mut self, error: LedgerError) {
        if self.failure().is_none() {
            self.phase = Phase::Failed(error);
            self.pending = VecDeque::new();
        }
    }

    fn send(&self, batch: &Batch, slot: usize) -> Effect {
        Effect::Send {
            to: self.ensemble[slot].clone(),
            batch: batch.first(),
            entries: batch.entries(|entry| self.quorum.holds(slot, entry)),
        }
    }

    fn replace(&mut self, out: &mut Vec<Effect>) {
        self.phase = Phase::Replacing(self.failed);
        out.push(Effect::Replace {
            segment: Segment {
                first: self.confirmed.last.next(),
                ensemble: self.ensemble.clone(),
            },
            failed: self.failed,
        });
    }

    /// Confirms batches in order, and gives up when the next one can no longer reach its quorum.
    fn settle(&mut self) {
        if !matches!(self.phase, Phase::Writing) {
            return;
        }
        while let Some(next) = self.pending.front() {
            let (quorum, batch) = (self.quorum, &next.batch);
            #[cfg(test)]
            let quorum = match crate::host::planted::Bug::ReceiptAfterOneCopy.is_planted() {
                true => Quorum { ack: 1, ..quorum },
                false => quorum,
            };
            let suffice = |slots| quorum.covers(batch.first(), batch.count(), slots, quorum.ack);
            if !suffice(next.acked) {
                if !suffice(next.acked | next.awaited) {
                    self.fail(LedgerError::NotEnoughBookies {
                        needed: quorum.ensemble,
                        available: quorum.ensemble - self.failed.len(),
                        full: !self.full.is_empty(),
                    });
                }
                return;
            }
            self.confirmed = batch.after;
            self.pending.pop_front();
        }
        self.pending.shrink_to(IDLE_CAPACITY);
    }
}
