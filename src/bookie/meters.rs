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

pub struct Meters {
    pub adds: Timer,
    pub reads: Timer,
    pub queue_waits: Timer,
    pub syncs: Timer,
    pub queued: Gauge,
    pub added_bytes: Counter,
    pub read_bytes: Counter,
    pub journal_bytes: Counter,
    pub compacted_bytes: Counter,
    pub disk_read_bytes: Counter,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub damage: Counter,
    pub ledgers: Gauge,
    pub segments: Gauge,
    pub stored_bytes: Gauge,
    pub write_cache_bytes: Gauge,
    pub read_cache_bytes: Gauge,
    status: Gauge,
    writable: Gauge,
    disk_percent: Gauge,
    disk_used: Gauge,
    disk_free: Gauge,
    disk_reserve: Gauge,
}

impl Meters {
    pub fn new(id: &BookieId, folder: &Path) -> Self {
        let labels = &[("bookie", id.to_string())];
        let counter = |name: &'static str| counter!(name, labels);
        let gauge = |name: &'static str| gauge!(name, labels);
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
            added_bytes: counter("bookie_WRITE_BYTES"),
            read_bytes: counter("bookie_READ_BYTES"),
            journal_bytes: counter("bookie_journal_JOURNAL_WRITE_BYTES"),
            compacted_bytes: counter("geminga_bookie_compacted_bytes_total"),
            disk_read_bytes: counter("geminga_bookie_disk_read_bytes_total"),
            cache_hits: counter("bookie_read_cache_hits"),
            cache_misses: counter("bookie_read_cache_misses"),
            damage: counter("geminga_bookie_damage_total"),
            ledgers: gauge("bookie_ledgers_count"),
            segments: gauge("bookie_ACTIVE_ENTRY_LOG_COUNT"),
            stored_bytes: gauge("bookie_ACTIVE_ENTRY_LOG_SPACE_BYTES"),
            write_cache_bytes: gauge("bookie_write_cache_size"),
            read_cache_bytes: gauge("bookie_read_cache_size"),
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
