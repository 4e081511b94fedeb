//! How a bookie makes itself known to a cluster.

/// Keeps a bookie's node under `available` true to its state.
pub struct Registration;
