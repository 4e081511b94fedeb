//! The first start on Pulsar's data.

settings! {
    Takeover, "Taking over from Pulsar":

    /// Take over even though the dry run lists something that cannot be carried over.
    "takeoverAcceptLosses" accept_losses: bool = "false";
}
