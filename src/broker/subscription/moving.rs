//! Moving a subscription on an operator's word.

use super::{ConsumerId, Subscription};
use crate::{
    clock::Now,
    managed_ledger::{Ack, AckSet, ManagedLedger},
};

/// Consumers are numbered from 1.
const NO_CONSUMER: ConsumerId = ConsumerId(0);

impl Subscription {
    pub fn acks(&self) -> &AckSet {
        &self.cursor.acks
    }

    pub fn has_compacted_view(&self) -> bool {
        self.consumers().any(|id| self.reads_compacted(id))
    }

    /// As a seek that no consumer has asked for.
    pub fn reset(&mut self, target: Ack, log: &ManagedLedger, now: Now) -> Vec<ConsumerId> {
        self.seek(NO_CONSUMER, target, log.view(true), now)
    }

    /// Expires every message before `kept`.
    pub fn expire_before(&mut self, kept: Ack, log: &ManagedLedger) {
        self.drop_until(kept.position.previous(), true, log);
        if kept.remaining.is_some() {
            let (view, acks) = (self.view(log), &mut self.cursor.acks);
            acks.acknowledge(kept.position, kept.remaining, view);
            if let Some(group) = &mut self.group {
                group.note_acknowledged(kept.position, acks);
            }
            self.needs_dispatch = true;
        }
    }
}
