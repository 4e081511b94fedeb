//! How bookies are served and reached.

settings! {
    BookieWire, "Bookie protocol":

    /// Seconds after which a request to a bookie has failed.
    "bookkeeperClientTimeoutInSeconds" timeout_seconds: u32 = "30";
}
