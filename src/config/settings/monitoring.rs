//! What the metrics page and the log show.

settings! {
    Monitoring, "Monitoring":

    /// Give each topic its own series. Otherwise they are summed for each namespace.
    "exposeTopicLevelMetricsInPrometheus" topic_level_metrics: bool = "true";
}
