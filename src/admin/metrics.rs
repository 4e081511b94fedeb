//! The Prometheus page. Series of topics and subscriptions are written at each scrape from the
//! loaded topics, under Pulsar's names, so they vanish with their topic.

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    sync::OnceLock,
    time::Duration,
};

use axum::{extract::State, http::header::CONTENT_TYPE};
use futures_util::future::join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::time::{sleep, timeout};

use super::{permission::Need, table::Routes};
use crate::{
    broker::{
        Broker,
        stats::{SubscriptionStats, TopicStats},
    },
    names::TopicName,
};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A topic that takes longer is left off the page, so that it cannot hide the others.
const TOPIC_TIME: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// A name, after `pulsar_`, and how to read it. Names that end in `_total` are counters.
type Series<T> = (&'static str, fn(&T) -> f64);

const TOPIC_SERIES: &[Series<TopicStats>] = &[
    ("producers_count", |it| it.producers.len() as f64),
    ("subscriptions_count", |it| it.subscriptions.len() as f64),
    ("consumers_count", |it| {
        sum(it, |it| it.consumers.len() as u64)
    }),
    ("rate_in", |it| it.published.message_rate),
    ("rate_out", |it| it.delivered.message_rate),
    ("throughput_in", |it| it.published.byte_rate),
    ("throughput_out", |it| it.delivered.byte_rate),
    ("in_messages_total", |it| it.published.messages as f64),
    ("in_bytes_total", |it| it.published.bytes as f64),
    ("msg_backlog", |it| sum(it, |it| it.backlog_entries)),
    ("storage_size", |it| it.storage_bytes as f64),
    ("storage_backlog_size", |it| it.backlog_bytes as f64),
];

const SUBSCRIPTION_SERIES: &[Series<SubscriptionStats>] = &[
    ("subscription_back_log", |it| it.backlog_entries as f64),
    ("subscription_back_log_no_delayed", |it| {
        it.backlog_entries.saturating_sub(it.delayed_entries) as f64
    }),
    ("subscription_delayed", |it| it.delayed_entries as f64),
    ("subscription_total_msg_expired", |it| {
        it.expired_entries as f64
    }),
    ("subscription_consumers_count", |it| {
        it.consumers.len() as f64
    }),
    ("subscription_unacked_messages", |it| {
        it.unacked_messages as f64
    }),
    ("subscription_blocked_on_unacked_messages", |it| {
        it.blocked_on_unacked.into()
    }),
    ("subscription_msg_rate_out", |it| it.delivered.message_rate),
    ("subscription_msg_throughput_out", |it| {
        it.delivered.byte_rate
    }),
    ("subscription_msg_rate_redeliver", |it| it.redelivery_rate),
    ("subscription_msg_ack_rate", |it| it.ack_rate),
    ("subscription_last_acked_timestamp", |it| {
        it.last_acked_ms as f64
    }),
    ("subscription_last_consumed_timestamp", |it| {
        it.last_delivered_ms as f64
    }),
    ("out_messages_total", |it| it.delivered.messages as f64),
    ("out_bytes_total", |it| it.delivered.bytes as f64),
];

fn sum(topic: &TopicStats, read: fn(&SubscriptionStats) -> u64) -> f64 {
    topic.subscriptions.values().map(read).sum::<u64>() as f64
}

/// The series that the layers record through the `metrics` crate.
#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Call it before anything registers a series. The recorder belongs to the process, so nodes
    /// that share a process share these series.
    pub fn install() -> Self {
        static INSTALLED: OnceLock<Metrics> = OnceLock::new();
        let install = || {
            let recorder = PrometheusBuilder::new().build_recorder();
            let handle = recorder.handle();
            if metrics::set_global_recorder(recorder).is_err() {
                tracing::warn!("another metrics recorder is installed: /metrics lacks its series");
            }
            Self(handle)
        };
        INSTALLED.get_or_init(install).clone()
    }

    pub(super) fn add_routes(self, routes: &mut Routes) {
        let page = |State(broker): State<Broker>| async move {
            let page = broker_series(&broker).await + &self.0.render();
            ([(CONTENT_TYPE, TEXT_FORMAT)], page)
        };
        routes.at("/metrics").get(Need::Scrape, page);
    }

    /// Histograms keep every sample until this or a scrape folds them.
    pub(super) async fn keep_up(self) {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            self.0.run_upkeep();
        }
    }
}

async fn loaded_stats(broker: &Broker) -> BTreeMap<TopicName, TopicStats> {
    let asks = broker.loaded().into_iter().map(|(name, topic)| async move {
        let stats = timeout(TOPIC_TIME, topic.stats()).await.ok()?.ok()?;
        Some((name, stats))
    });
    join_all(asks).await.into_iter().flatten().collect()
}

async fn broker_series(broker: &Broker) -> String {
    let cluster = label("cluster", &broker.config().network.cluster_name);
    let stats = loaded_stats(broker).await;
    let mut namespaces = BTreeMap::<String, f64>::new();
    let (mut topics, mut subscriptions) = (Vec::new(), Vec::new());
    for (name, stats) in &stats {
        let labels = format!("{cluster},{}", label("namespace", name.namespace()));
        *namespaces.entry(labels.clone()).or_default() += 1.0;
        let labels = format!("{labels},{}", label("topic", name));
        for (name, stats) in &stats.subscriptions {
            subscriptions.push((format!("{labels},{}", label("subscription", name)), stats));
        }
        topics.push((labels, stats));
    }

    let mut page = String::new();
    let version = format!("{cluster},{}", label("version", env!("CARGO_PKG_VERSION")));
    family(&mut page, "version_info", [(&version, 1.0)]);
    let cached = broker.logs().cached_bytes() as f64;
    family(&mut page, "ml_cache_used_size", [(&cluster, cached)]);
    let counts = namespaces.iter().map(|(labels, count)| (labels, *count));
    family(&mut page, "topics_count", counts);
    families(&mut page, TOPIC_SERIES, &topics);
    families(&mut page, SUBSCRIPTION_SERIES, &subscriptions);
    page
}

fn families<T>(page: &mut String, series: &[Series<T>], sources: &[(String, &T)]) {
    for (name, read) in series {
        let samples = sources.iter().map(|(labels, it)| (labels, read(it)));
        family(page, name, samples);
    }
}

fn family<'a>(page: &mut String, name: &str, samples: impl IntoIterator<Item = (&'a String, f64)>) {
    let counts = name.ends_with("_total");
    let kind = if counts { "counter" } else { "gauge" };
    let _ = writeln!(page, "# TYPE pulsar_{name} {kind}");
    for (labels, value) in samples {
        let _ = writeln!(page, "pulsar_{name}{{{labels}}} {value}");
    }
}

/// Names hold no line breaks, so these two escapes are all that the format needs.
fn label(key: &str, name: impl Display) -> String {
    let name = name.to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("{key}=\"{name}\"")
}
