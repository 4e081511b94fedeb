//! What the journal, the keeper and readers share. No lock here is held while entries are read
//! from the disk or written to it.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{
    BookieError,
    cache::{ReadCache, WriteCache},
    catalog::Catalog,
    folder::{FileError, Folder, Handle, SegmentId},
    format::Salt,
    harm::Harm,
    meters::Meters,
    space::{Gauge, Sizes},
};
use crate::names::{BookieId, LedgerId};

/// A journal segment that the manifest lists as open, so that commits may go to it.
pub struct OpenSegment {
    pub id: SegmentId,
    pub file: Handle,
    /// Of the file, whose space is already taken from the volume.
    pub size: u64,
    /// Of the last commit.
    pub end: u64,
}

pub struct Store {
    pub id: BookieId,
    pub folder: Folder,
    pub salt: Salt,
    pub sizes: Sizes,
    pub gauge: Gauge,
    pub catalog: Mutex<Catalog>,
    /// Made ready by the keeper, for the journal to go on to.
    pub spare: Mutex<Option<OpenSegment>>,
    pub write_cache: Mutex<WriteCache>,
    pub read_cache: Mutex<ReadCache>,
    /// Wakes the keeper.
    pub chores: Signal,
    pub meters: Meters,
    pub harm: Harm,
}

impl Store {
    pub fn delete(&self, ledger: LedgerId, now: Instant) {
        let mut catalog = self.catalog.lock();
        let was_held = catalog.ledgers.contains_key(&ledger);
        catalog.delete(ledger, now);
        drop(catalog);
        self.meters.deleted_ledgers.increment(u64::from(was_held));
        self.chores.raise();
    }

    /// Stops the bookie for good. Returns the answer to every request from now on.
    pub fn fail(&self, error: &FileError) -> BookieError {
        if self.gauge.require_running().is_ok() {
            tracing::error!("bookie {} has stopped: {error}", self.id);
        }
        let answer = self.gauge.stop(&error.to_string());
        self.chores.raise();
        answer
    }

    /// Reports stored data that is wrong or missing.
    pub fn report_damage(&self, error: &FileError) {
        self.meters.damage.increment(1);
        self.harm.report(None);
        tracing::error!("{error}");
    }
}

#[derive(Default)]
pub struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_one();
    }

    pub fn wait(&self, longest: Duration) {
        let mut raised = self.raised.lock();
        if !*raised {
            self.changed.wait_for(&mut raised, longest);
        }
        *raised = false;
    }
}
