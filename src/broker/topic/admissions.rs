//! Which transactions may use which topics now.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::names::{TopicName, TxnId};

/// The coordinator admits a transaction to a topic once it is sure to end it there, and revokes that
/// before it does. So a late send or ack can never leave a transaction open on a topic for ever.
#[derive(Default)]
pub struct Admissions(Mutex<BTreeMap<TxnId, BTreeSet<TopicName>>>);

impl Admissions {
    pub fn admit(&self, txn: TxnId, topic: TopicName) {
        self.0.lock().entry(txn).or_default().insert(topic);
    }

    pub fn revoke(&self, txn: TxnId) {
        self.0.lock().remove(&txn);
    }

    /// For topics that another broker serves, or has served meanwhile.
    pub fn forget_topics(&self, gone: impl Fn(&TopicName) -> bool) {
        self.0.lock().retain(|_, topics| {
            topics.retain(|it| !gone(it));
            !topics.is_empty()
        });
    }

    pub(super) fn admits(&self, txn: TxnId, topic: &TopicName) -> bool {
        self.0.lock().get(&txn).is_some_and(|it| it.contains(topic))
    }
}
