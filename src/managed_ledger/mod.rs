//! A topic as a list of ledgers.
#![allow(unused_variables)]

use std::sync::Arc;

use crate::{
    clock::Clock,
    config::Config,
    ledger::{LedgerClient, LedgerError, Quorum},
    metadata::{MetadataError, MetadataStore},
    names::{LedgerId, NamespaceName, SubscriptionName, TopicName},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("topic {0} does not exist")]
    Missing(TopicName),
    #[error("{what} is damaged: {cause}")]
    Damaged { what: String, cause: String },
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

/// All managed ledgers of a broker: their metadata, and the memory budgets that they share.
#[derive(Clone)]
pub struct LogStore {}

impl LogStore {
    pub fn new(
        config: Arc<Config>,
        quorum: Quorum,
        metadata: Arc<dyn MetadataStore>,
        ledgers: LedgerClient,
        clock: Arc<dyn Clock>,
    ) -> Self {
        todo!()
    }
    pub fn ledgers(&self) -> &LedgerClient {
        todo!()
    }
    /// Creates an empty log with one metadata write. False if it exists already.
    pub async fn create(&self, topic: &TopicName) -> Result<bool, LogError> {
        todo!()
    }
    pub async fn exists(&self, topic: &TopicName) -> Result<bool, LogError> {
        todo!()
    }
    pub async fn list(&self, namespace: &NamespaceName) -> Result<Vec<TopicName>, LogError> {
        todo!()
    }
    /// Deletes a log that is not open, with its cursors and ledgers, even a damaged one. Succeeds if
    /// it is gone already. After a crash part-way, call it again.
    pub async fn delete(&self, topic: &TopicName) -> Result<(), LogError> {
        todo!()
    }
    /// Deletes those of `candidates` that a crash left without a log or cursor. They must all have been
    /// listed before this process opened any log.
    pub async fn delete_orphans(&self, candidates: Vec<LedgerId>) -> Result<usize, LogError> {
        todo!()
    }
    /// Bytes held by the entry cache.
    pub fn cached_bytes(&self) -> usize {
        todo!()
    }
}
