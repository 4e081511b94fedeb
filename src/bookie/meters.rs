//! A bookie's series for the metrics page, under BookKeeper's names where it has them.

use std::{path::Path, time::Duration};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::{BookieState, space::Room};
use crate::names::BookieId;

/// How long something took, under each of its names, and apart by whether it went well.
pub struct Timer([Vec<Histogram>; 2]);

impl Timer {
    fn new(id: &BookieId, names: &[&'static str]) -> Self {
        Self(["false", "true"].map(|success| {
            let series =
                |&name: &&'static str| histogram!(name, "bookie" => id.to_string(), "success" => success);
            names.iter().map(series).collect()
        }))
    }

    pub fn record(&self, success: bool, took: Duration, entries: usize) {
        for series in &self.0[usize::from(success)] {
            series.record_many(took.as_secs_f64() * 1000.0, entries);
        }
    }
}

/// Counts in a gauge until it is dropped, so a request that is given up leaves no trace.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.increment(1);
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

/// An array of two is one figure under two names, both of which dashboards ask for.
pub struct Meters {
    pub adds: Timer,
    pub reads: Timer,
    pub queue_waits: Timer,
    pub syncs: Timer,
    pub queued: Gauge,
    pub adds_in_progress: Gauge,
    pub reads_in_progress: Gauge,
    pub reads_blocked: Gauge,
    pub added_bytes: Counter,
    pub read_bytes: Counter,
    pub journal_bytes: Counter,
    pub compacted_bytes: Counter,
    pub disk_read_bytes: Counter,
    pub cache_hits: [Counter; 2],
    pub cache_misses: [Counter; 2],
    pub damage: Counter,
    pub deleted_ledgers: Counter,
    pub minor_compactions: Counter,
    pub major_compactions: Counter,
    pub freed_by_compaction: Counter,
    pub freed_by_deletion: Counter,
    pub ledgers: [Gauge; 2],
    pub segments: Gauge,
    pub stored_bytes: Gauge,
    pub write_cache_bytes: [Gauge; 2],
    pub read_cache_bytes: [Gauge; 2],
    status: Gauge,
    writable: Gauge,
    disk_percent: Gauge,
    disk_used: Gauge,
    disk_free: Gauge,
    disk_reserve: Gauge,
}

pub fn set_both(gauges: &[Gauge; 2], value: f64) {
    for gauge in gauges {
        gauge.set(value);
    }
}

impl Meters {
    pub fn new(id: &BookieId, folder: &Path) -> Self {
        let labels = &[("bookie", id.to_string())];
        let counter = |name: &'static str| counter!(name, labels);
        let gauge = |name: &'static str| gauge!(name, labels);
        let successes =
            |name: &'static str| counter!(name, "bookie" => id.to_string(), "success" => "true");
        let folder = folder.to_string_lossy();
        let folder = folder.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let adds = [
            "bookkeeper_server_ADD_ENTRY",
            "bookkeeper_server_ADD_ENTRY_REQUEST",
            "bookie_journal_JOURNAL_ADD_ENTRY",
        ];
        let reads = [
            "bookkeeper_server_READ_ENTRY",
            "bookkeeper_server_READ_ENTRY_REQUEST",
        ];
        Self {
            adds: Timer::new(id, &adds),
            reads: Timer::new(id, &reads),
            queue_waits: Timer::new(id, &["bookie_journal_JOURNAL_QUEUE_LATENCY"]),
            syncs: Timer::new(id, &["bookie_journal_JOURNAL_SYNC"]),
            queued: gauge("bookie_journal_JOURNAL_QUEUE_SIZE"),
            adds_in_progress: gauge("bookkeeper_server_ADD_ENTRY_IN_PROGRESS"),
            reads_in_progress: gauge("bookkeeper_server_READ_ENTRY_IN_PROGRESS"),
            reads_blocked: gauge("bookkeeper_server_READ_ENTRY_BLOCKED"),
            added_bytes: counter("bookie_WRITE_BYTES"),
            read_bytes: counter("bookie_READ_BYTES"),
            journal_bytes: counter("bookie_journal_JOURNAL_WRITE_BYTES"),
            compacted_bytes: counter("geminga_bookie_compacted_bytes_total"),
            disk_read_bytes: counter("geminga_bookie_disk_read_bytes_total"),
            cache_hits: [
                counter("bookie_read_cache_hits"),
                successes("bookie_read_cache_hits_count"),
            ],
            cache_misses: [
                counter("bookie_read_cache_misses"),
                successes("bookie_read_cache_misses_count"),
            ],
            damage: counter("geminga_bookie_damage_total"),
            deleted_ledgers: counter("bookie_DELETED_LEDGER_COUNT"),
            minor_compactions: counter("bookie_MINOR_COMPACTION_COUNT"),
            major_compactions: counter("bookie_MAJOR_COMPACTION_COUNT"),
            freed_by_compaction: counter("bookie_RECLAIMED_COMPACTION_SPACE_BYTES"),
            freed_by_deletion: counter("bookie_RECLAIMED_DELETION_SPACE_BYTES"),
            ledgers: ["bookie_ledgers_count", "bookie_storage_ledgers_count"].map(gauge),
            segments: gauge("bookie_ACTIVE_ENTRY_LOG_COUNT"),
            stored_bytes: gauge("bookie_ACTIVE_ENTRY_LOG_SPACE_BYTES"),
            write_cache_bytes: ["bookie_write_cache_size", "bookie_storage_write_cache_size"]
                .map(gauge),
            read_cache_bytes: ["bookie_read_cache_size", "bookie_storage_read_cache_size"]
                .map(gauge),
            status: gauge("bookie_SERVER_STATUS"),
            writable: gauge("bookie_ledger_writable_dirs"),
            disk_percent: gauge!(format!("bookie_ledger_dir_{folder}_usage"), labels),
            disk_used: gauge("geminga_bookie_disk_used_bytes"),
            disk_free: gauge("geminga_bookie_disk_free_bytes"),
            disk_reserve: gauge("geminga_bookie_disk_reserve_bytes"),
        }
    }

    pub fn show_state(&self, state: BookieState) {
        let status = match state {
            BookieState::Writable | BookieState::NearlyFull => 1,
            BookieState::ReadOnly => 0,
            BookieState::Stopped => -1,
        };
        self.status.set(status);
        self.writable.set(status.max(0));
    }

    pub fn show_room(&self, room: Room) {
        let (used, free) = (room.used as f64, room.free as f64);
        self.show_state(room.state);
        self.disk_percent.set(100.0 * used / (used + free));
        self.disk_used.set(used);
        self.disk_free.set(free);
        self.disk_reserve.set(room.reserve as f64);
    }
}
