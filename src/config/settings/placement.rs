//! Which bookies get a ledger, and how they are known.

settings! {
    Placement, "Placing ledgers":

    /// Port of the bookie. 0 picks a free one. Empty means 3181 in a cluster, and none in standalone.
    "bookiePort" bookie_port: Option<u16> = "";
}
