#![allow(unused_variables)]
use super::Topic;
use crate::{broker::BrokerError, managed_ledger::Entry, names::*, policy::TopicPolicy};
use std::{collections::BTreeMap, sync::Arc};

/// What the sweeper needs to know about a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upkeep {
    /// The wall-clock time at which retention, TTL, subscription expiry or a quota next has something
    /// to do. A loaded topic sees to that by itself.
    pub due_ms: Option<u64>,
    /// When it last had a client or a publish, as far as it knows. `None` while it has clients.
    pub unused_since_ms: Option<u64>,
    pub subscriptions: usize,
    pub has_backlog: bool,
    /// Retention, compaction or an open transaction still keeps some of its entries.
    pub retains_entries: bool,
    /// It has never been written to, or holds nothing now, and has no clients.
    pub is_blank: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CompactionStatus {
    NotRun,
    Running,
    Succeeded,
    Failed(String),
}

impl Topic {
    /// Takes effect before any later request.
    pub fn set_policy(&self, policy: Arc<TopicPolicy>) {}
    /// Carries out whatever its policies make due now, consumed ledgers' grace aside, and reports.
    pub async fn upkeep(&self) -> Result<Upkeep, BrokerError> {
        Ok(Upkeep::default())
    }
    /// Takes no more entries, for good. Returns the last one's position.
    pub async fn terminate(&self) -> Result<Position, BrokerError> {
        Err(BrokerError::Unsupported("terminated topics"))
    }
    pub async fn set_subscription_properties(
        &self,
        name: SubscriptionName,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        Err(BrokerError::Unsupported("changes"))
    }
    /// Acknowledges the subscription's first `entries` unacknowledged entries. `u64::MAX` clears its backlog.
    pub async fn skip(&self, name: SubscriptionName, entries: u64) -> Result<(), BrokerError> {
        Err(BrokerError::Unsupported("skips"))
    }
    /// The entry at exactly this position, if it is there.
    pub async fn entry(&self, position: Position) -> Result<Option<Entry>, BrokerError> {
        Err(BrokerError::Unsupported("reads"))
    }
    /// The last entry that can be delivered.
    pub async fn last_entry(&self) -> Result<Option<Entry>, BrokerError> {
        Err(BrokerError::Unsupported("reads"))
    }
    /// Starts a compaction. `AlreadyExists` if one is running.
    pub async fn compact(&self) -> Result<(), BrokerError> {
        Err(BrokerError::Unsupported("compactions"))
    }
    pub async fn compaction_status(&self) -> Result<CompactionStatus, BrokerError> {
        Ok(CompactionStatus::NotRun)
    }
    /// Durably commits or aborts the transaction's sends and acks on this topic. It may be repeated.
    pub async fn end_transaction(&self, txn: TxnId, commit: bool) -> Result<(), BrokerError> {
        Err(BrokerError::Unsupported("transactions"))
    }
}
