//! Restores the copies that ledgers have lost.

use std::sync::Arc;

use super::LedgerClient;
use crate::{bookie::LocalBookie, config::Config, metadata::SharedStore};

pub struct Healer;

impl Healer {
    /// `store` is `None` in standalone. `own` are the bookies of this process.
    pub fn start(
        _config: &Config,
        _client: LedgerClient,
        _store: Option<Arc<dyn SharedStore>>,
        _own: Vec<Arc<LocalBookie>>,
    ) -> Self {
        Self // todo: healing
    }

    pub async fn stop(self) {}
}
