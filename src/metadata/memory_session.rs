//! One process's session on a `MemoryStore`, which a test can cut off or end.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::{
    Change, Claim, Expect, MemoryStore, MetadataError, MetadataStore, Node, Session, SharedStore,
    Version, Watch,
};

pub struct MemorySession {
    store: Arc<MemoryStore>,
    state: watch::Sender<Session>,
    claims: Mutex<BTreeSet<String>>,
    changes: broadcast::Sender<Change>,
    /// What cached reads last answered, for an outage.
    nodes: Mutex<HashMap<String, Option<Node>>>,
    listings: Mutex<HashMap<String, Vec<String>>>,
}

impl MemorySession {
    pub(super) fn new(store: Arc<MemoryStore>) -> Self {
        Self {
            store,
            state: watch::Sender::new(Session {
                epoch: 0,
                is_connected: true,
            }),
            claims: Mutex::default(),
            changes: broadcast::Sender::new(4096),
            nodes: Mutex::default(),
            listings: Mutex::default(),
        }
    }

    /// Operations fail and no change is reported, but the claims stay.
    pub fn disconnect(&self) {
        self.state.send_modify(|it| it.is_connected = false);
    }

    pub fn reconnect(&self) {
        self.state.send_modify(|it| it.is_connected = true);
        let _ = self.changes.send(Change::Unknown);
    }

    /// Deletes the claims as the store does when a session times out, and tells the process nothing.
    pub fn lose_claims(&self) {
        for path in std::mem::take(&mut *self.claims.lock()) {
            self.store.remove(&path);
        }
    }

    /// Ends the session, and connects the next.
    pub fn expire(&self) {
        self.lose_claims();
        self.state.send_modify(|it| it.epoch += 1);
        self.reconnect();
    }

    pub(super) fn hear(&self, path: &str, is_deleted: bool) {
        if is_deleted {
            self.claims.lock().remove(path);
        }
        if self.check().is_ok() {
            let _ = self.changes.send(Change::Node(path.into()));
        }
    }

    fn check(&self) -> Result<&MemoryStore, MetadataError> {
        match self.state.borrow().is_connected {
            true => Ok(&self.store),
            false => Err(MetadataError::Unavailable("it cannot be reached".into())),
        }
    }

    fn holds(&self, path: &str) -> bool {
        self.claims.lock().contains(path)
    }
}

fn remember<T: Clone>(
    cache: &Mutex<HashMap<String, T>>,
    path: &str,
    read: Result<T, MetadataError>,
) -> Result<T, MetadataError> {
    let mut cache = cache.lock();
    read.inspect(|value| drop(cache.insert(path.into(), value.clone())))
        .or_else(|error| cache.get(path).cloned().ok_or(error))
}

#[async_trait]
impl MetadataStore for MemorySession {
    async fn get(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        self.check()?.get(path).await
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        self.check()?.children(path).await
    }

    async fn get_cached(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        remember(&self.nodes, path, self.get(path).await)
    }

    async fn children_cached(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        remember(&self.listings, path, self.children(path).await)
    }

    async fn put(&self, path: &str, data: Bytes, expect: Expect) -> Result<Version, MetadataError> {
        self.check()?.put(path, data, expect).await
    }

    async fn delete(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        self.check()?.delete(path, expect).await
    }

    async fn next_number(&self, path: &str) -> Result<u64, MetadataError> {
        self.check()?.next_number(path).await
    }
}

#[async_trait]
impl SharedStore for MemorySession {
    fn session(&self) -> watch::Receiver<Session> {
        self.state.subscribe()
    }

    async fn claim(&self, path: &str, data: Bytes) -> Result<u64, MetadataError> {
        let expect = match self.holds(path) {
            true => Expect::Any,
            false => Expect::Absent,
        };
        self.put(path, data, expect).await?;
        self.claims.lock().insert(path.into());
        Ok(self.state.borrow().epoch)
    }

    async fn release(&self, path: &str) -> Result<(), MetadataError> {
        let store = self.check()?;
        if self.holds(path) {
            store.remove(path);
        }
        Ok(())
    }

    async fn holder(&self, path: &str) -> Result<Option<Claim>, MetadataError> {
        let is_own = self.holds(path);
        Ok(self.get(path).await?.map(|node| Claim { node, is_own }))
    }

    async fn watch(&self, root: &str) -> Result<Watch, MetadataError> {
        Ok(Watch::new(root, self.changes.subscribe()))
    }

    async fn sync(&self) -> Result<(), MetadataError> {
        self.check().map(drop)
    }

    async fn close(&self) {
        self.disconnect();
        self.lose_claims();
    }
}
