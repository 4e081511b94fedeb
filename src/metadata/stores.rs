//! The stores that a cluster's settings name.

use std::sync::Arc;

use super::{
    MetadataError, SharedStore,
    zookeeper::{Split, ZooKeeperStore},
};
use crate::config::Config;

pub struct Stores {
    /// Pulsar's tree. Paths that belong in a separate configuration store lead there.
    pub main: Arc<dyn SharedStore>,
    /// BookKeeper's tree, at `/ledgers` wherever it really is.
    pub ledgers: Arc<dyn SharedStore>,
}

impl Stores {
    pub async fn close(&self) {
        tokio::join!(self.main.close(), self.ledgers.close());
    }
}

/// Fails if the settings name no store. A bookie needs only BookKeeper's tree, so that is then
/// taken for both.
pub async fn connect(config: &Config) -> Result<Stores, MetadataError> {
    let url = config.ledger_store().ok_or_else(|| {
        MetadataError::Unavailable("none is named; set metadataStoreUrl=zk:HOST:PORT".into())
    })?;
    let ledgers = Arc::new(ZooKeeperStore::connect(config, &url, "/ledgers").await?);
    let main: Arc<dyn SharedStore> = match (config.metadata_store(), config.configuration_store()) {
        (None, _) => ledgers.clone(),
        (Some(url), None) => Arc::new(ZooKeeperStore::connect(config, url, "").await?),
        (Some(url), Some(other)) => Arc::new(Split::connect(config, url, other).await?),
    };
    Ok(Stores { main, ledgers })
}
