//! Finding and restoring lost copies.

settings! {
    Healing, "Healing":

    /// Whether this node may be the auditor, and restores the copies of lost bookies.
    "autoRecoveryDaemonEnabled" auto_recovery_enabled: bool = "true";
    /// Seconds for which a bookie may be away before its copies are made again.
    "lostBookieRecoveryDelay" lost_delay_seconds: u32 = "60";
    /// Seconds between checks of every ledger for bookies that are gone. 0 means only when one goes.
    "auditorPeriodicBookieCheckInterval" audit_interval_seconds: u32 = "86400";
    /// Milliseconds for which a ledger's writer may replace a lost bookie itself, before it is fenced.
    "openLedgerRereplicationGracePeriod" open_grace_ms: u32 = "30000";
    /// Milliseconds before a failed repair is tried again. The pause doubles, up to 64 times this.
    "rwRereplicateBackoffMs" backoff_ms: u32 = "5000", 10..=3_600_000;
    /// Bytes a second that a node reads for repairs and scrubbing. 0 or less means no limit.
    "replicationRateByBytes" bytes_per_second: i64 = "33554432";
    /// Seconds between readings of all of a bookie's entries, the first within an hour. 0 means only after damage.
    "bookieScrubIntervalSeconds" scrub_interval_seconds: u32 = "604800";
    /// Start a bookie that has newer ledgers than imported metadata knows, and so give them up.
    "bookieAcceptOlderMetadata" accept_older_metadata: bool = "false";
}
