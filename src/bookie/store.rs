//! What the journal, the keeper and readers share. No lock here is held while entries are read
//! from the disk or written to it.

use std::time::{Duration, Instant};

use metrics::{Counter, Histogram, counter, gauge, histogram};
use parking_lot::{Condvar, Mutex};

use super::{
    BookieError,
    cache::{ReadCache, WriteCache},
    catalog::Catalog,
    folder::{FileError, Folder, Handle, SegmentId},
    format::Salt,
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
}

impl Store {
    pub fn delete(&self, ledger: LedgerId, now: Instant) {
        self.catalog.lock().delete(ledger, now);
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

pub struct Meters {
    pub commit_seconds: Histogram,
    pub added_entries: Counter,
    pub journal_bytes: Counter,
    pub compacted_bytes: Counter,
    pub disk_read_bytes: Counter,
    pub damage: Counter,
    pub ledgers: metrics::Gauge,
    pub stored_bytes: metrics::Gauge,
    pub cache_bytes: metrics::Gauge,
    pub writable: metrics::Gauge,
}

impl Meters {
    pub fn new(id: &BookieId) -> Self {
        let labels = &[("bookie", id.to_string())];
        Self {
            commit_seconds: histogram!("geminga_bookie_commit_seconds", labels),
            added_entries: counter!("geminga_bookie_added_entries_total", labels),
            journal_bytes: counter!("geminga_bookie_journal_bytes_total", labels),
            compacted_bytes: counter!("geminga_bookie_compacted_bytes_total", labels),
            disk_read_bytes: counter!("geminga_bookie_disk_read_bytes_total", labels),
            damage: counter!("geminga_bookie_damage_total", labels),
            ledgers: gauge!("geminga_bookie_ledgers", labels),
            stored_bytes: gauge!("geminga_bookie_stored_bytes", labels),
            cache_bytes: gauge!("geminga_bookie_cache_bytes", labels),
            writable: gauge!("geminga_bookie_writable", labels),
        }
    }
}
