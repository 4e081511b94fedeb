//! The Prometheus page, under Pulsar's names. `docs/monitoring.md` lists its series.
//!
//! Those of topics are taken from the loaded topics at each scrape, so they vanish with their topic.
//! The rest are kept by the [`recorder`] as the layers report them.

pub(super) mod groups;
pub(super) mod process;
pub(super) mod recorder;
mod replication;
mod sheet;
pub(super) mod streaming;
pub(super) mod survey;
mod topics;
pub(super) mod totals;

use std::sync::Once;

use axum::{extract::State, response::Response};
use futures_util::{StreamExt, stream};

use self::{
    process::Usage,
    sheet::{Labels, Sheet},
    survey::Overview,
};
use super::{extract::Options, permission::Need, table::Routes};
use crate::broker::Broker;

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Call it before anything registers a series. The recorder belongs to the process, so nodes
/// that share a process share its series.
pub fn install_metrics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        recorder::install();
        process::note_start();
    });
}

pub(super) fn add_routes(routes: &mut Routes) {
    routes.at("/metrics").get(Need::Scrape, page);
}

/// `topics=false` is Geminga's own, for those who want only the totals.
async fn page(State(broker): State<Broker>, options: Options) -> Response {
    let parts = stream::once(gather(broker, options.text("topics") != Some("false")))
        .flat_map(|(sheet, recorded)| stream::iter(sheet.into_parts().chain([recorded])));
    streaming::respond(TEXT_FORMAT, parts.boxed())
}

async fn gather(broker: Broker, has_topics: bool) -> (Sheet, String) {
    let config = broker.config();
    let settings = &config.monitoring;
    let cluster = Labels::default().and("cluster", &config.network.cluster_name);
    let mut sheet = Sheet::default();

    let mut loaded = survey::loaded(&broker);
    if settings.bundle_metrics
        && let Err(error) = survey::place_in_bundles(&broker, &mut loaded).await
    {
        tracing::warn!("/metrics lacks some bundles: {error}");
    }
    let by_topic = settings.topic_level_metrics && has_topics;
    let overview = Overview::take(loaded, by_topic, |name, stats, totals| {
        if by_topic {
            topics::add_topic(&mut sheet, &config, &cluster, name, stats, totals);
        }
    })
    .await;
    for (name, totals) in &overview.namespaces {
        let labels = cluster.and("namespace", name);
        (sheet.row(&labels)).put("pulsar_topics_count", totals.topics);
        // Panels add series up, so each figure appears at one level only.
        if !by_topic {
            topics::add_namespace(&mut sheet, &labels, totals);
            if config.replication.metrics_enabled {
                totals.replication.add_to(&mut sheet, &labels);
            }
        }
    }
    topics::add_broker(&mut sheet, &cluster, &overview);

    let usage = Usage::read().await;
    for group in groups::all(&broker, &overview, usage, settings.managed_ledger_metrics) {
        group.add_to(&mut sheet, &cluster);
    }
    process::add(&mut sheet, &cluster, usage);
    let version = cluster.and("version", env!("CARGO_PKG_VERSION"));
    sheet.row(&version).put("pulsar_version_info", 1.0);
    for (tenant, limit, used) in broker.capped_tenants() {
        (sheet.row(&cluster.and("tenant", tenant)))
            .put("geminga_tenant_storage_limit_bytes", limit as f64)
            .put("geminga_tenant_storage_used_bytes", used as f64);
    }
    // It fails only while the broker is stopping.
    for it in broker.coordinator_stats().await.unwrap_or_default() {
        (sheet.row(&cluster.and("coordinator_id", it.id)))
            .put("pulsar_txn_active_count", it.active as f64)
            .put("pulsar_txn_created_total", it.created as f64)
            .put("pulsar_txn_committed_total", it.committed as f64)
            .put("pulsar_txn_aborted_total", it.aborted as f64)
            .put("pulsar_txn_timeout_total", it.timed_out as f64)
            // The Helm chart's dashboard knows the totals by these names.
            .put("pulsar_txn_created_count", it.created as f64)
            .put("pulsar_txn_committed_count", it.committed as f64)
            .put("pulsar_txn_aborted_count", it.aborted as f64)
            .put("pulsar_txn_timeout_count", it.timed_out as f64);
    }
    (sheet, recorder::render(&cluster, groups::host(&broker)))
}
