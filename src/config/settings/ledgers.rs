//! Replication, rollover and caching of the ledgers that hold topics.

use super::MAX;
use crate::config::value::Digest;

settings! {
    Ledgers, "Ledgers":

    /// Bookies that a ledger is striped over. Empty means 3, or all bookies if there are fewer.
    "managedLedgerDefaultEnsembleSize" managed_ledger_default_ensemble_size: Option<u32> = "";
    /// Copies of each entry. Empty means 2, or 1 on an ensemble of one.
    "managedLedgerDefaultWriteQuorum" managed_ledger_default_write_quorum: Option<u32> = "";
    /// Copies that must be fsynced before a receipt. Empty means 2, or 1 if there is one copy.
    "managedLedgerDefaultAckQuorum" managed_ledger_default_ack_quorum: Option<u32> = "";
    /// Checksum of entries in new ledgers: CRC32C, CRC32, MAC or DUMMY.
    "managedLedgerDigestType" managed_ledger_digest_type: Digest = "CRC32C";
    /// A ledger rolls over at this many entries, once it has reached the minimum age.
    "managedLedgerMaxEntriesPerLedger" managed_ledger_max_entries_per_ledger: u32 = "50000", 1..=MAX;
    /// A ledger rolls over at this size, whatever its age.
    "managedLedgerMaxSizePerLedgerMbytes" managed_ledger_max_size_per_ledger_mbytes: u32 = "2048", 1..=MAX;
    /// Minimum age for a rollover by entries.
    "managedLedgerMinLedgerRolloverTimeMinutes" managed_ledger_min_ledger_rollover_time_minutes: u32 = "10";
    /// A ledger rolls over at this age, on an idle topic too.
    "managedLedgerMaxLedgerRolloverTimeMinutes" managed_ledger_max_ledger_rollover_time_minutes: u32 = "240", 1..=MAX;
    /// A cursor's ledger is replaced by a fresh snapshot at this many entries.
    "managedLedgerCursorMaxEntriesPerLedger" managed_ledger_cursor_max_entries_per_ledger: u32 = "50000", 1..=MAX;
    /// Memory for entries on their way to consumers, over all topics.
    "managedLedgerCacheSizeMB" managed_ledger_cache_size_mb: u32 = "96";
    /// How long an entry stays in that cache.
    "managedLedgerCacheEvictionTimeThresholdMillis" managed_ledger_cache_eviction_time_threshold_millis: u32 = "1000", 1..=MAX;
    /// Memory for reads from bookies that are under way.
    "managedLedgerMaxReadsInFlightSizeInMB" managed_ledger_max_reads_in_flight_size_in_mb: u32 = "32", 1..=65_536;
    /// Most entries that one analyzeBacklog request reads.
    "subscriptionBacklogScanMaxEntries" backlog_scan_max_entries: u32 = "10000", 1..=1_000_000;
    /// An analyzeBacklog request stops after this long.
    "subscriptionBacklogScanMaxTimeMs" backlog_scan_max_time_ms: u32 = "120000";
}
