//! The stores that a cluster's settings name.

use std::sync::Arc;

use super::{MetadataError, SharedStore};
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

/// Fails if the settings name no store.
pub async fn connect(_config: &Config) -> Result<Stores, MetadataError> {
    todo!("zk")
}
