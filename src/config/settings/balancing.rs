//! Which broker gets a bundle, and when it moves or splits.

settings! {
    Balancing, "Load balancing":

    /// Whether bundles are moved and split by load.
    live "loadBalancerEnabled" enabled: bool = "true";
}
