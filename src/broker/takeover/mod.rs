//! The first start on metadata that Apache Pulsar has written.

use super::BrokerError;
use crate::{config::Config, managed_ledger::LogStore, metadata::SharedStore};

/// Does nothing unless the metadata is Pulsar's and has not been taken over yet.
pub async fn run(
    _config: &Config,
    _store: &std::sync::Arc<dyn SharedStore>,
    _logs: &LogStore,
) -> Result<(), BrokerError> {
    Ok(()) // todo: takeover
}
