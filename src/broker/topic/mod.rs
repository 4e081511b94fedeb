//! A loaded topic.
#![allow(unused_variables)]

use std::{collections::BTreeMap, sync::Arc};

use super::{BrokerError, stats::TopicStats};
use crate::{
    clock::Clock,
    config::Config,
    managed_ledger::LogStore,
    names::{Position, SubscriptionName, TopicName},
};

/// What all topics of a broker share.
#[derive(Clone)]
pub struct TopicContext {
    pub config: Arc<Config>,
    pub clock: Arc<dyn Clock>,
    pub logs: LogStore,
}

/// A handle to the task that owns a topic.
#[derive(Clone)]
pub struct Topic {}

impl Topic {
    /// Recovers an existing topic and starts its task. A topic must be loaded once at a time.
    pub async fn load(name: TopicName, context: TopicContext) -> Result<Self, BrokerError> {
        todo!()
    }
    /// Creates a durable subscription whose first entry is the one at or after `start`.
    pub async fn create_subscription(
        &self,
        name: SubscriptionName,
        start: Position,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        todo!()
    }
    /// Without `force`, refuses while consumers are attached.
    pub async fn delete_subscription(
        &self,
        name: SubscriptionName,
        force: bool,
    ) -> Result<(), BrokerError> {
        todo!()
    }
    pub async fn stats(&self) -> Result<TopicStats, BrokerError> {
        todo!()
    }
    /// Rolls over and deletes consumed ledgers now and as they are consumed, until told otherwise.
    /// (A topic loaded while space is tight starts out that way.)
    pub fn set_space_tight(&self, tight: bool) {
        todo!()
    }
    /// Finishes pending writes, stores acknowledgements, detaches all clients and ends the task.
    /// Without `force`, refuses with `InUse` while clients are attached. Succeeds if already closed.
    pub async fn close(&self, force: bool) -> Result<(), BrokerError> {
        todo!()
    }
    /// True once the task has ended, by `close` or after a storage fault. The topic may then be loaded again.
    pub fn is_closed(&self) -> bool {
        todo!()
    }
    /// Deletes the closed ledgers that are consumed and past retention.
    pub async fn trim(&self) -> Result<(), BrokerError> {
        todo!()
    }
}
