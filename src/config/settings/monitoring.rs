//! What the metrics page and the log show.

settings! {
    Monitoring, "Monitoring":

    /// Give each topic and subscription its own series. Otherwise they are summed for each namespace.
    "exposeTopicLevelMetricsInPrometheus" topic_level_metrics: bool = "true";
    /// Give each consumer its own series, if topics have theirs.
    "exposeConsumerLevelMetricsInPrometheus" consumer_level_metrics: bool = "false";
    /// Give each producer its own series, if topics have theirs.
    "exposeProducerLevelMetricsInPrometheus" producer_level_metrics: bool = "false";
    /// Show the `pulsar_ml_` series of each namespace.
    "exposeManagedLedgerMetricsInPrometheus" managed_ledger_metrics: bool = "true";
    /// Show the `pulsar_bundle_` series of each bundle that has a loaded topic.
    live "exposeBundlesMetricsInPrometheus" bundle_metrics: bool = "false";
    /// Put a partition's number in the label `partition`, rather than at the end of `topic`.
    "splitTopicAndPartitionLabelInPrometheus" split_partition_label: bool = "false";
    /// List each topic's producers in `broker-stats/topics`.
    "exposePublisherStats" publisher_stats: bool = "true";
    /// Write each line of the log as a JSON object. `GEMINGA_LOG_FORMAT`, `text` or `json`, overrides it.
    "logAsJson" log_as_json: bool = "false";
}
