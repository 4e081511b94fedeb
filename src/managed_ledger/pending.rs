//! The ledgers that each topic is opening, closing, creating and deleting at this moment.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::names::TopicName;

#[derive(Clone, Copy, Debug)]
pub enum LedgerOp {
    DataOpen,
    DataClose,
    DataCreate,
    DataDelete,
    CursorOpen,
    CursorClose,
    CursorCreate,
    CursorDelete,
}

/// Indexed by [`LedgerOp`].
type Counts = [usize; 8];

/// Holds only the topics that have something under way.
#[derive(Clone, Default)]
pub struct PendingOps(Arc<Mutex<HashMap<TopicName, Counts>>>);

/// Counts until it is dropped.
pub(super) struct UnderWay(PendingOps, TopicName, LedgerOp, usize);

impl PendingOps {
    pub fn now(&self) -> HashMap<TopicName, Counts> {
        self.0.lock().clone()
    }

    pub(super) fn begin(&self, topic: &TopicName, op: LedgerOp, ledgers: usize) -> UnderWay {
        self.change(topic, |counts| counts[op as usize] += ledgers);
        UnderWay(self.clone(), topic.clone(), op, ledgers)
    }

    fn change(&self, topic: &TopicName, change: impl FnOnce(&mut Counts)) {
        let mut topics = self.0.lock();
        let counts = topics.entry(topic.clone()).or_default();
        change(counts);
        if *counts == Counts::default() {
            topics.remove(topic);
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let Self(pending, topic, op, ledgers) = self;
        pending.change(topic, |counts| counts[*op as usize] -= *ledgers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_counts_until_it_ends() {
        let (pending, topic) = (PendingOps::default(), TopicName::parse("t").unwrap());
        let deleting = pending.begin(&topic, LedgerOp::DataDelete, 3);
        drop(pending.begin(&topic, LedgerOp::CursorCreate, 1));
        assert_eq!(pending.now()[&topic], [0, 0, 0, 3, 0, 0, 0, 0]);
        drop(deleting);
        assert!(pending.now().is_empty());
    }
}
