//! A bookie in this process.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::{
    AddDone, AddRequest, Bookie, BookieError, BookieState, LedgerCensus, MasterKey, ReadRequest,
};
use crate::{
    config::Config,
    disk::Disk,
    names::{BookieId, EntryId, LedgerId},
};

pub struct BookieOptions<'a> {
    pub disk: Arc<dyn Disk>,
    /// Made if it is missing.
    pub folder: PathBuf,
    pub config: &'a Config,
    pub census: Arc<dyn LedgerCensus>,
    /// Runs the census and reads from disk.
    pub runtime: tokio::runtime::Handle,
    pub id: BookieId,
    /// Names the metadata that the ledgers belong to.
    pub instance_id: String,
    /// Whether metadata knows this bookie from an earlier run. If so, an empty folder was wiped.
    /// Record a new bookie there after it has opened, and before it is given entries.
    pub known_to_metadata: bool,
    /// Above every ledger id given out so far. A loss of unknown extent puts those below in limbo.
    pub next_ledger_id: LedgerId,
    /// The bookies of this process, which share the memory for caches.
    pub bookies_in_process: usize,
}

/// Whose data a folder holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: BookieId,
    pub instance_id: String,
}

/// One line that names the file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct OpenError {
    path: PathBuf,
    problem: String,
}

pub struct LocalBookie {
    id: BookieId,
    state: watch::Sender<BookieState>,
}

impl LocalBookie {
    /// Blocks while it replays the journal.
    pub fn open(options: BookieOptions<'_>) -> Result<Arc<Self>, OpenError> {
        Err(OpenError {
            path: options.folder,
            problem: "this build has no storage engine".to_owned(),
        })
    }

    /// `None` if the folder is missing or holds no bookie.
    pub fn identity(_disk: &dyn Disk, _folder: &Path) -> Result<Option<Identity>, OpenError> {
        Ok(None)
    }

    /// Blocks until what is queued is committed and the threads have ended.
    pub fn close(&self) {}
}

#[async_trait]
impl Bookie for LocalBookie {
    fn id(&self) -> &BookieId {
        &self.id
    }

    fn state(&self) -> watch::Receiver<BookieState> {
        self.state.subscribe()
    }

    fn add(&self, _: AddRequest, done: AddDone) {
        done(Err(BookieError::Unavailable("stopped".into())));
    }

    async fn read(&self, _: ReadRequest) -> Result<Vec<(EntryId, Bytes)>, BookieError> {
        Err(BookieError::Unavailable("stopped".into()))
    }

    async fn read_last(
        &self,
        _: LedgerId,
        _: Option<MasterKey>,
    ) -> Result<(EntryId, Bytes), BookieError> {
        Err(BookieError::Unavailable("stopped".into()))
    }

    fn ledger_deleted(&self, _: LedgerId) {}
}
