//! Works out which messages of a topic survive compaction.

use super::BrokerError;
use crate::{
    config::Config,
    managed_ledger::{CompactedWriter, Scan},
};

/// Writes what survives of `entries` to `out`, in order.
pub(super) async fn compact(
    _entries: Scan,
    _out: &mut CompactedWriter,
    _config: &Config,
) -> Result<(), BrokerError> {
    Err(BrokerError::Unsupported("compactions"))
}
