//! Reads. A server may lag behind its leader, so each is sent behind a `sync`.

use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::Error;

use super::{
    ZooKeeperStore,
    cache::{Cache, Found, Table},
    is_container,
    link::Connection,
};
use crate::metadata::{Claim, MetadataError, Node, Version};

/// Lets the link notice a broken connection before the next try.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The first two parts of a path. One watch there serves every cached read below.
fn watched_root(path: &str) -> &str {
    path.match_indices('/')
        .nth(2)
        .map_or(path, |(end, _)| &path[..end])
}

impl ZooKeeperStore {
    /// Tries again on the next connection, so `attempt` must be safe to repeat.
    pub(super) async fn retried<T, F: Future<Output = Result<T, Error>>>(
        &self,
        path: &str,
        attempt: impl Fn(Connection) -> F,
    ) -> Result<T, MetadataError> {
        loop {
            match attempt(self.link.connection().await?)
                .await
                .map_err(|it| self.failure(path, &it))
            {
                Err(MetadataError::Unavailable(_)) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<Claim>, MetadataError> {
        let real = &self.real(path);
        let attempt = |Connection { client, .. }| async move {
            let (synced, read) = (client.sync(real), client.get_data(real));
            synced.await?;
            match read.await {
                Ok((data, stat)) => Ok((!is_container(&stat)).then(|| Claim {
                    node: Node {
                        data: data.into(),
                        version: Version(stat.version.into()),
                    },
                    is_own: stat.ephemeral_owner == client.session_id().0,
                })),
                Err(Error::NoNode) => Ok(None),
                Err(error) => Err(error),
            }
        };
        self.retried(path, attempt).await
    }

    pub(super) async fn list(&self, path: &str) -> Result<Vec<String>, MetadataError> {
        let real = &self.real(path);
        let attempt = |Connection { client, .. }| async move {
            let (synced, listed) = (client.sync(real), client.list_children(real));
            synced.await?;
            match listed.await {
                Err(Error::NoNode) => Ok(Vec::new()),
                listed => listed,
            }
        };
        let mut names = self.retried(path, attempt).await?;
        names.retain(|name| real != "/" || name != "zookeeper");
        names.sort_unstable();
        Ok(names)
    }

    pub(super) async fn cached<T: Clone>(
        &self,
        path: &str,
        table: impl Fn(&mut Cache) -> &mut Table<T>,
        read: impl Future<Output = Result<T, MetadataError>>,
        size: impl Fn(&T) -> usize,
    ) -> Result<T, MetadataError> {
        let cache = &self.link.common.cache;
        let (old, ticket) = match table(&mut cache.lock()).find(path) {
            Found::Fresh(value) => return Ok(value),
            Found::Stale(Some(old), _) if !self.link.is_up() => return Ok(old),
            Found::Stale(old, ticket) => (old, ticket),
        };
        self.link.watch(watched_root(path)).await;
        match (read.await, old) {
            (Ok(value), _) => {
                table(&mut cache.lock()).fill(path, ticket, value.clone(), size(&value));
                Ok(value)
            }
            (Err(MetadataError::Unavailable(_)), Some(old)) => Ok(old),
            (Err(error), _) => Err(error),
        }
    }

    pub(super) async fn catch_up(&self) -> Result<(), MetadataError> {
        loop {
            self.retried("/", |it| async move { it.client.sync("/").await })
                .await?;
            if self.link.settle().await {
                return Ok(());
            }
        }
    }
}
