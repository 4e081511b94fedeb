//! The metrics page, the dashboard and alerts in `conf/`, `broker-stats`, and the log.

mod broker_stats;
mod dashboards;
mod logs;
mod page;
mod prometheus;
mod series;
#[path = "../support/mod.rs"]
mod support;
#[allow(dead_code)]
#[path = "../transactions/client.rs"]
mod transactions;
