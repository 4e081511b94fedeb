//! A topic as a list of ledgers, with an entry cache and durable cursors.
//!
//! A [`ManagedLedger`] and its [`Cursor`]s have no task of their own. Their topic owns and polls
//! them, so nothing here is locked.

mod appender;
mod cache;
mod compacted;
mod cursor;
mod entry;
mod entry_set;
mod inspection;
mod ledgers;
mod list;
mod log;
mod offload;
mod pending;
mod properties;
pub mod proto;
pub mod pulsar;
mod reads;
mod records;
mod retention;
mod scan;
mod store;
mod tenure;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod view;
mod window;

pub use cache::CacheStats;
pub use compacted::{Compacted, CompactedWriter};
pub use cursor::{Ack, AckSet, BatchBits, Claim, Cursor, REPLICATED};
pub use entry::{Entry, NewEntry};
pub use entry_set::EntrySet;
pub use ledgers::Ledgers;
pub use log::{LedgerSize, LogEvent, LogReport, LogState, ManagedLedger, NextOffload, Pause};
pub use offload::{Tiering, Transfer};
pub use pending::{LedgerOp, PendingOps};
pub use reads::Feed;
pub use records::{Record, Recorded, Records, SyncPoint};
pub use retention::{Consumed, RetentionLimits};
pub use scan::Scan;
pub use store::{LogStore, ROOT as LOGS};
pub use view::View;
pub use window::{Snapshot, Window};

use crate::{cold::ColdError, ledger::LedgerError, metadata::MetadataError, names::TopicName};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("topic {0} does not exist")]
    Missing(TopicName),
    #[error("{what} is damaged: {cause}")]
    Damaged { what: String, cause: String },
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("tiered storage: {0}")]
    Cold(#[from] ColdError),
}

impl LogError {
    pub fn damaged(what: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged {
            what: what.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Someone else has loaded the topic, or deleted it.
    pub fn is_fenced(&self) -> bool {
        matches!(
            self,
            Self::Ledger(LedgerError::Fenced(_)) | Self::Metadata(MetadataError::Conflict(_))
        )
    }

    /// The stored state may differ from the one in memory, so only loading the topic again is safe.
    pub fn needs_reload(&self) -> bool {
        !matches!(self, Self::Ledger(LedgerError::NotEnoughBookies { .. }))
    }
}
