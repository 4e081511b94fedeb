//! The settings in force: those that the broker started with, under those that were set over REST.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{BrokerError, catalog::Catalog};
use crate::config::Config;

pub(super) struct Settings {
    current: RwLock<Arc<Config>>,
}

impl Settings {
    pub async fn load(started_with: Arc<Config>, _catalog: &Catalog) -> Result<Self, BrokerError> {
        Ok(Self {
            current: RwLock::new(started_with),
        })
    }

    pub fn current(&self) -> Arc<Config> {
        self.current.read().clone()
    }
}
