//! The BookKeeper client: it stripes a ledger's entries over bookies, and fences and recovers the
//! ledgers of a former writer. `docs/formats/metadata.md` describes what it stores.
//!
//! An entry is confirmed once it, and every entry before it, is fsynced on its ack quorum. A
//! confirmed entry is part of the ledger whoever closes it, and a closed ledger never changes.

pub mod backup;
mod catalog;
mod client;
mod cookie;
mod description;
mod entry;
mod healing;
mod metadata;
mod placement;
mod pool;
mod quorum;
mod reader;
mod recovery;
mod registration;
mod registry;
mod roster;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod writer;

use std::{collections::BTreeMap, sync::Arc};

pub use client::LedgerClient;
pub use cookie::Cookie;
pub use description::Description;
pub use healing::{Decommission, Healer, Marks};
pub use placement::RACKS;
pub use reader::LedgerReader;
pub use registration::Registration;
pub use registry::Registry;

pub use writer::LedgerWriter;

use crate::{
    metadata::MetadataError,
    names::{EntryId, LedgerId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub ensemble: usize,
    pub write: usize,
    pub ack: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DigestType {
    Crc32,
    Mac,
    Crc32c,
    Dummy,
}

/// The groups of bookies that a namespace keeps to. The secondary ones fill in when the others are short.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Affinity {
    pub primary: Vec<String>,
    pub secondary: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct LedgerSpec {
    /// The ensemble shrinks to the bookies that can take the ledger, never below the write quorum.
    pub quorum: Quorum,
    pub affinity: Option<Arc<Affinity>>,
    pub digest: DigestType,
    /// Its adds may use the disk reserve, so read-only bookies can take the ledger.
    pub priority: bool,
    /// BookKeeper's custom metadata.
    pub labels: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error("ledger {0} does not exist")]
    NoSuchLedger(LedgerId),
    /// Someone else has begun to recover the ledger.
    #[error("ledger {0} is fenced")]
    Fenced(LedgerId),
    /// `full` says that disk space is what is lacking.
    #[error("the write quorum needs {needed} writable bookies, and there are {available}")]
    NotEnoughBookies {
        needed: usize,
        available: usize,
        full: bool,
    },
    /// No replica gave the entry, or recovery could not decide on it. `cause` has each one's answer.
    #[error("entry {entry} of ledger {ledger} cannot be read: {cause}")]
    Unreadable {
        ledger: LedgerId,
        entry: EntryId,
        cause: String,
    },
    /// Quorum sizes that contradict each other, or ledger metadata that cannot be decoded.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

/// How much of a ledger is confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// `EntryId::NONE` if nothing is.
    pub last: EntryId,
    /// Payload bytes up to and including `last`.
    pub bytes: u64,
}

impl Extent {
    pub const EMPTY: Self = Self {
        last: EntryId::NONE,
        bytes: 0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Plenty,
    /// Some bookie is nearly full or read-only: consumed ledgers should be deleted at once.
    Tight,
}
