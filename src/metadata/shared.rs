//! What a store offers when several processes share it: nodes that end with their maker, and word
//! of other writers' changes.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};

use super::{MetadataError, MetadataStore, Node};

/// This process's standing with the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    /// Rises when a session has ended, and with it every claim. The store opens the next by itself.
    pub epoch: u64,
    pub is_connected: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub node: Node,
    /// The present session of this process holds it.
    pub is_own: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The node at this path was created, written or deleted.
    Node(Arc<str>),
    /// Changes may have been missed, so everything must be read again.
    Unknown,
}

/// The changes at and below one path, this process's own among them.
pub struct Watch {
    root: String,
    changes: broadcast::Receiver<Change>,
}

impl Watch {
    pub(super) fn new(root: &str, changes: broadcast::Receiver<Change>) -> Self {
        let root = root.to_owned();
        Self { root, changes }
    }

    /// Cancelling it loses nothing. Once the store is closed it never returns.
    pub async fn next(&mut self) -> Change {
        loop {
            match self.changes.recv().await {
                Ok(Change::Node(path)) if !is_within(&path, &self.root) => {}
                Ok(change) => return change,
                Err(RecvError::Lagged(_)) => return Change::Unknown,
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

pub(super) fn is_within(path: &str, root: &str) -> bool {
    (path.strip_prefix(root)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[async_trait]
pub trait SharedStore: MetadataStore {
    fn session(&self) -> watch::Receiver<Session>;

    /// Makes a node that ends with the session, or writes one that this session has claimed.
    /// `Conflict` if the node is anyone else's. Returns the epoch that holds it.
    async fn claim(&self, path: &str, data: Bytes) -> Result<u64, MetadataError>;

    /// Deletes the node if this session holds it, and otherwise does nothing.
    async fn release(&self, path: &str) -> Result<(), MetadataError>;

    /// As `get`, and tells whose the node is.
    async fn holder(&self, path: &str) -> Result<Option<Claim>, MetadataError>;

    /// Reports every change after the call has returned, for as long as the store is open. A cached
    /// read that follows a report shows the change.
    async fn watch(&self, root: &str) -> Result<Watch, MetadataError>;

    /// Returns once cached reads show every write that anyone had finished before the call.
    async fn sync(&self) -> Result<(), MetadataError>;

    /// Ends the session for good, and its claims at once.
    async fn close(&self);
}
