//! The BookKeeper client.
#![allow(unused_variables)]

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::sync::watch;

use crate::{
    bookie::Bookie,
    clock::Clock,
    metadata::{MetadataError, MetadataStore},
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

#[derive(Clone, Debug)]
pub struct LedgerSpec {
    /// The ensemble shrinks to the bookies that can take the ledger, never below the write quorum.
    pub quorum: Quorum,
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
    #[error("{needed} writable bookies are needed and {available} are available")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Plenty,
    /// Some bookie is nearly full or read-only: consumed ledgers should be deleted at once.
    Tight,
}

#[derive(Clone)]
pub struct LedgerClient {}

impl LedgerClient {
    pub fn new(
        metadata: Arc<dyn MetadataStore>,
        bookies: Vec<Arc<dyn Bookie>>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        todo!()
    }
    pub async fn create(&self, spec: LedgerSpec) -> Result<LedgerWriter, LedgerError> {
        todo!()
    }
    /// Fences and closes the ledger unless it is closed already, and gives its final extent.
    pub async fn recover(&self, id: LedgerId) -> Result<(LedgerReader, Extent), LedgerError> {
        todo!()
    }
    /// Opens a closed ledger.
    pub async fn open(&self, id: LedgerId) -> Result<LedgerReader, LedgerError> {
        todo!()
    }
    /// Succeeds if the ledger is already gone.
    pub async fn delete(&self, id: LedgerId) -> Result<(), LedgerError> {
        todo!()
    }
    pub async fn list(&self) -> Result<Vec<LedgerId>, LedgerError> {
        todo!()
    }
    pub async fn labels(&self, id: LedgerId) -> Result<BTreeMap<String, Vec<u8>>, LedgerError> {
        todo!()
    }
    /// Whether a ledger without priority could be created now. Does no I/O.
    pub fn check_writable(&self, quorum: Quorum) -> Result<(), LedgerError> {
        todo!()
    }
    pub fn space(&self) -> watch::Receiver<Space> {
        todo!()
    }
}

/// The one writer of a ledger. It has no task of its own: its owner polls it.
pub struct LedgerWriter {}

impl LedgerWriter {
    pub fn id(&self) -> LedgerId {
        todo!()
    }
    /// Reads confirmed entries, and follows ensemble changes.
    pub fn reader(&self) -> LedgerReader {
        todo!()
    }
    /// Gives each payload (its two parts, joined) the next entry id, and sends them all as one request
    /// per bookie. Returns the joined payloads: slices of one new buffer that holds just these entries.
    pub fn append(&mut self, payloads: &[[&[u8]; 2]]) -> Vec<Bytes> {
        todo!()
    }
    pub fn confirmed(&self) -> Extent {
        todo!()
    }
    /// Ready when `confirmed` has advanced, or the writer has failed for good. Progress is always
    /// reported before a failure; after one, every call repeats it.
    pub fn poll_confirmed(&mut self, cx: &mut Context<'_>) -> Poll<Result<Extent, LedgerError>> {
        todo!()
    }
    /// Waits until everything appended is confirmed.
    pub async fn flush(&mut self) -> Result<Extent, LedgerError> {
        todo!()
    }
    /// Closes the ledger at `confirmed`, also after a failure. Later entries are no part of it.
    pub async fn close(self) -> Result<Extent, LedgerError> {
        todo!()
    }
}

#[derive(Clone)]
pub struct LedgerReader {}

impl LedgerReader {
    /// Digest-checked payloads of consecutive entries from `first`, at least one, up to `last` and about
    /// `max_bytes`. The caller must know them to be confirmed. They pin about twice their size at most.
    pub async fn read(
        &self,
        first: EntryId,
        last: EntryId,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>, LedgerError> {
        todo!()
    }
}
