//! Which bookies get a ledger, and which are read.

settings! {
    Placement, "Placing ledgers":

    /// Keep the copies of an entry in different racks, where bookies have racks.
    "bookkeeperClientRackawarePolicyEnabled" by_rack: bool = "true";
    /// Give bookies with more free disk more ledgers, up to three times the median.
    "bookkeeperDiskWeightBasedPlacementEnabled" by_free_disk: bool = "true";
    /// Seconds between asking the bookies for their free disk.
    "bookkeeperClientGetBookieInfoIntervalSeconds" disk_interval_seconds: u32 = "60", 1..=super::MAX;
    /// A read that has taken so long is also sent to another copy. 0 means never.
    "bookkeeperClientSpeculativeReadTimeoutInMillis" speculate_after_ms: u32 = "500";
}
