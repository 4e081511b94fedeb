//! A cluster's own store and a configuration store, as one tree.

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::ZooKeeperStore;
use crate::{
    config::{Config, ZooKeeperUrl},
    metadata::{
        Claim, Expect, MetadataError, MetadataStore, Node, Session, SharedStore, Version, Watch,
        shared::is_within,
    },
};

const ADMIN: &str = "/admin";
/// What is under `/admin` and yet each cluster's own.
const LOCAL: [&str; 2] = ["/admin/local-policies", "/admin/configuration"];

pub struct Split {
    local: ZooKeeperStore,
    configuration: ZooKeeperStore,
}

impl Split {
    pub async fn connect(
        config: &Config,
        local: &ZooKeeperUrl,
        configuration: &ZooKeeperUrl,
    ) -> Result<Self, MetadataError> {
        let local = ZooKeeperStore::connect(config, local, "").await?;
        let changes = local.link.common.changes.clone();
        let configuration =
            ZooKeeperStore::reporting_to(changes, config, configuration, "").await?;
        Ok(Self {
            local,
            configuration,
        })
    }

    fn of(&self, path: &str) -> &ZooKeeperStore {
        if is_within(path, ADMIN) && !LOCAL.iter().any(|it| is_within(path, it)) {
            &self.configuration
        } else {
            &self.local
        }
    }
}

fn is_in_both(path: &str) -> bool {
    path == "/" || path == ADMIN
}

#[async_trait]
impl MetadataStore for Split {
    async fn get(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        self.of(path).get(path).await
    }

    async fn children(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        if !is_in_both(path) {
            return self.of(path).children(path).await;
        }
        let mut names = Vec::new();
        for store in [&self.local, &self.configuration] {
            let is_here = |name: &String| {
                let child = format!("{}/{name}", path.trim_end_matches('/'));
                child == ADMIN || std::ptr::eq(self.of(&child), store)
            };
            names.extend(store.children(path).await?.into_iter().filter(is_here));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    async fn get_cached(&self, path: &str) -> Result<Option<Node>, MetadataError> {
        self.of(path).get_cached(path).await
    }

    async fn children_cached(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        if is_in_both(path) {
            return self.children(path).await;
        }
        self.of(path).children_cached(path).await
    }

    async fn put(&self, path: &str, data: Bytes, expect: Expect) -> Result<Version, MetadataError> {
        self.of(path).put(path, data, expect).await
    }

    async fn delete(&self, path: &str, expect: Expect) -> Result<(), MetadataError> {
        self.of(path).delete(path, expect).await
    }

    async fn next_number(&self, path: &str) -> Result<u64, MetadataError> {
        self.of(path).next_number(path).await
    }
}

/// Claims are in the cluster's own store.
#[async_trait]
impl SharedStore for Split {
    fn session(&self) -> watch::Receiver<Session> {
        self.local.session()
    }

    async fn claim(&self, path: &str, data: Bytes) -> Result<u64, MetadataError> {
        self.local.claim(path, data).await
    }

    async fn release(&self, path: &str) -> Result<(), MetadataError> {
        self.local.release(path).await
    }

    async fn holder(&self, path: &str) -> Result<Option<Claim>, MetadataError> {
        self.of(path).holder(path).await
    }

    async fn watch(&self, root: &str) -> Result<Watch, MetadataError> {
        if is_in_both(root) {
            self.configuration.watch(ADMIN).await?;
            return self.local.watch(root).await;
        }
        self.of(root).watch(root).await
    }

    async fn sync(&self) -> Result<(), MetadataError> {
        tokio::try_join!(self.local.sync(), self.configuration.sync()).map(drop)
    }

    async fn close(&self) {
        tokio::join!(self.local.close(), self.configuration.close());
    }
}
