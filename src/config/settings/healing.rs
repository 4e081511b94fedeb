//! Finding and restoring lost copies.

settings! {
    Healing, "Healing":

    /// Whether this node restores lost copies.
    "autoRecoveryDaemonEnabled" auto_recovery_enabled: bool = "true";
}
