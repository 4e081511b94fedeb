//! Which broker serves which bundle.

settings! {
    Balancing, "Load balancing":

    /// Whether the leader moves and splits bundles by itself. Unowned ones are placed in any case.
    live "loadBalancerEnabled" enabled: bool = "true";
    /// Milliseconds between the leader's questions for each broker's load.
    live "loadBalancerReportUpdateMinIntervalMillis" report_interval_ms: u32 = "5000", 50..=3_600_000;
    /// Gigabits a second that count as a full broker. Empty means that only CPU counts.
    live "loadBalancerOverrideBrokerNicSpeedGbps" nic_gbps: Option<f64> = "";
    /// Weight of CPU in a broker's usage.
    live "loadBalancerCPUResourceWeight" cpu_weight: f64 = "1.0", 0.0..=100.0;
    /// A broker above this usage gets a bundle only if all are.
    live "loadBalancerBrokerOverloadedThresholdPercentage" overloaded_percent: u32 = "85";
    /// Move bundles from the busiest broker to the idlest.
    live "loadBalancerSheddingEnabled" shedding_enabled: bool = "true";
    /// Minutes between comparisons of the two. May have a fraction.
    live "loadBalancerSheddingIntervalMinutes" shedding_interval_minutes: f64 = "1", 0.001..=100_000.0;
    /// Minutes for which a bundle that was shed stays where it is.
    live "loadBalancerSheddingGracePeriodMinutes" shedding_grace_minutes: f64 = "30", 0.0..=100_000.0;
    /// Points of usage between the two that call for a move.
    live "loadBalancerAvgShedderLowThreshold" low_gap: u32 = "15";
    /// Comparisons in a row that must find that gap.
    live "loadBalancerAvgShedderHitCountLowThreshold" low_gap_hits: u32 = "8";
    /// A wider gap.
    live "loadBalancerAvgShedderHighThreshold" high_gap: u32 = "40";
    /// Comparisons in a row that must find the wider gap.
    live "loadBalancerAvgShedderHitCountHighThreshold" high_gap_hits: u32 = "2";
    /// Split a bundle that is over its limit of topics, clients, messages or bytes.
    live "loadBalancerAutoBundleSplitEnabled" auto_split: bool = "true";
    /// Place the parts afresh after that.
    live "loadBalancerAutoUnloadSplitBundlesEnabled" unload_after_split: bool = "true";
    /// A bundle's limit of loaded topics.
    live "loadBalancerNamespaceBundleMaxTopics" bundle_max_topics: u32 = "1000";
    /// A bundle's limit of producers and consumers. 0 or less means none.
    live "loadBalancerNamespaceBundleMaxSessions" bundle_max_clients: i64 = "1000";
    /// A namespace with so many bundles is not split further by the leader.
    live "loadBalancerNamespaceMaximumBundles" max_bundles: u32 = "128";
}
