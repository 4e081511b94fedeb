//! The figures that Pulsar shows twice: on the page after `pulsar_`, and in
//! `broker-stats/metrics` after `brk_`.

use std::iter;

use serde_json::{Map, Value, json};

use super::{
    process::Usage,
    sheet::{Labels, Sheet},
    survey::Overview,
    totals::{Totals, ratio},
};
use crate::{
    broker::{
        Broker,
        stats::{Distribution, LATENCY_BOUNDS_MICROS, SIZE_BOUNDS_BYTES},
    },
    names::NamespaceName,
};

/// The seconds that a `Distribution` covers.
const DISTRIBUTION_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Group {
    pub dimensions: Vec<(&'static str, String)>,
    pub values: Vec<(&'static str, f64)>,
    /// Each with its range, as in `0.5_1.0`.
    pub buckets: Vec<(&'static str, String, f64)>,
}

impl Group {
    pub(super) fn add_to(&self, sheet: &mut Sheet, cluster: &Labels) {
        let add = |labels: Labels, (key, value): &(&str, String)| labels.and(key, value);
        let labels = self.dimensions.iter().fold(cluster.clone(), add);
        let mut row = sheet.row(&labels);
        for &(name, value) in &self.values {
            row.put(name, value);
        }
        for (name, range, value) in &self.buckets {
            sheet.row(&labels.and("quantile", range)).put(name, *value);
        }
    }

    pub fn to_json(&self) -> Value {
        let key = |name: &str| name.replacen("pulsar_", "brk_", 1);
        let values = (self.values.iter()).map(|(name, it)| (key(name), json!(it)));
        let buckets = self.buckets.iter();
        let buckets =
            buckets.map(|(name, range, it)| (format!("{}_{range}", key(name)), json!(it)));
        json!({
            "dimensions": Value::from_iter(self.dimensions.iter().cloned()),
            "metrics": Map::from_iter(values.chain(buckets)),
        })
    }

    /// As entries per second. `names` are for the bounded buckets and for the last one.
    fn add_buckets(&mut self, names: [&'static str; 2], bounds: &[f64], counts: &Distribution) {
        let rate = |index: usize| counts.buckets[index] as f64 / DISTRIBUTION_SECONDS;
        let ranges = iter::once(&0.0).chain(bounds).zip(bounds);
        for (index, (from, to)) in ranges.enumerate() {
            (self.buckets).push((names[0], format!("{from:.1}_{to:.1}"), rate(index)));
        }
        self.values.push((names[1], rate(bounds.len())));
    }

    pub fn add_latencies(&mut self, names: [&'static str; 2], totals: &Totals) {
        let bounds_ms = LATENCY_BOUNDS_MICROS.map(|it| it as f64 / 1000.0);
        self.add_buckets(names, &bounds_ms, &totals.write_latency);
    }
}

/// By which Pulsar names a broker in these figures.
pub fn host(broker: &Broker) -> &str {
    broker.id().rsplit_once(':').map_or("", |(host, _)| host)
}

pub fn all<'a>(
    broker: &'a Broker,
    overview: &'a Overview,
    usage: Option<Usage>,
    with_ledgers: bool,
) -> impl Iterator<Item = Group> + 'a {
    let host = host(broker);
    let with_logs = move |(_, totals): &(_, &Totals)| with_ledgers && totals.logs > 0.0;
    let namespaces = overview.namespaces.iter().filter(with_logs);
    iter::once(cache(broker, &overview.broker))
        .chain(usage.map(|usage| load(host, usage)))
        .chain(namespaces.map(|(name, totals)| ledgers(name, totals)))
        .chain((overview.bundles.iter()).map(move |(name, totals)| bundle(host, name, totals)))
}

#[rustfmt::skip]
fn cache(broker: &Broker, it: &Totals) -> Group {
    let cache = broker.logs().cache_stats();
    let entries = cache.inserted_entries.saturating_sub(cache.removed_entries);
    let values = vec![
        ("pulsar_ml_count", it.logs),
        ("pulsar_ml_cache_used_size", cache.bytes as f64),
        ("pulsar_ml_cache_entries", entries as f64),
        ("pulsar_ml_cache_inserted_entries_total", cache.inserted_entries as f64),
        ("pulsar_ml_cache_evicted_entries_total", cache.removed_entries as f64),
        ("pulsar_ml_cache_evictions", cache.evictions as f64),
        ("pulsar_ml_cache_hits_rate", it.read_rate),
        ("pulsar_ml_cache_hits_throughput", it.read_throughput),
        ("pulsar_ml_cache_misses_rate", it.miss_rate),
        ("pulsar_ml_cache_misses_throughput", it.miss_throughput),
    ];
    Group { values, ..Group::default() }
}

fn load(host: &str, usage: Usage) -> Group {
    let memory = 100.0 * ratio(usage.resident_bytes, usage.memory_limit_bytes);
    Group {
        dimensions: vec![("broker", host.into()), ("metric", "loadBalancing".into())],
        values: vec![
            ("pulsar_lb_cpu_usage", usage.cpu_percent / usage.cores),
            ("pulsar_lb_memory_usage", memory),
        ],
        ..Group::default()
    }
}

#[rustfmt::skip]
fn ledgers(namespace: &NamespaceName, it: &Totals) -> Group {
    let mut group = Group {
        // Pulsar takes this from the path of a ledger list, and so with the domain.
        dimensions: vec![("namespace", format!("{namespace}/persistent"))],
        values: vec![
            ("pulsar_ml_AddEntryMessagesRate", it.write_rate),
            ("pulsar_ml_AddEntryBytesRate", it.write_throughput),
            ("pulsar_ml_AddEntrySucceed", it.entry_sizes.buckets.iter().sum::<u64>() as f64),
            ("pulsar_ml_ReadEntriesRate", it.read_rate),
            ("pulsar_ml_ReadEntriesBytesRate", it.read_throughput),
            ("pulsar_ml_ReadEntriesOpsCacheMissesRate", it.miss_rate),
            ("pulsar_ml_NumberOfMessagesInBacklog", it.backlog),
            ("pulsar_ml_StoredMessagesSize", it.stored_bytes),
        ],
        ..Group::default()
    };
    let names = ["pulsar_ml_AddEntryLatencyBuckets", "pulsar_ml_AddEntryLatencyBuckets_OVERFLOW"];
    group.add_latencies(names, it);
    let names = ["pulsar_ml_EntrySizeBuckets", "pulsar_ml_EntrySizeBuckets_OVERFLOW"];
    group.add_buckets(names, &SIZE_BOUNDS_BYTES.map(|bound| bound as f64), &it.entry_sizes);
    group
}

fn bundle(host: &str, name: &str, it: &Totals) -> Group {
    Group {
        dimensions: vec![
            ("broker", host.into()),
            ("bundle", name.into()),
            ("metric", "bundle".into()),
        ],
        values: vec![
            ("pulsar_bundle_topics_count", it.topics),
            ("pulsar_bundle_producer_count", it.producers),
            ("pulsar_bundle_consumer_count", it.consumers),
            ("pulsar_bundle_msg_rate_in", it.rate_in),
            ("pulsar_bundle_msg_rate_out", it.rate_out),
            ("pulsar_bundle_msg_throughput_in", it.throughput_in),
            ("pulsar_bundle_msg_throughput_out", it.throughput_out),
        ],
        ..Group::default()
    }
}
