//! Pulsar's series for topics and their clients, and for their sums over a namespace or the broker.

use std::{collections::BTreeMap, time::Duration};

use super::{
    sheet::{Labels, Row, Sheet},
    survey::Overview,
    totals::{Totals, ratio},
};
use crate::{
    broker::stats::{
        CompactionStats, ConsumerStats, Distribution, SIZE_BOUNDS_BYTES, SubscriptionStats,
        TopicStats,
    },
    config::Config,
    names::TopicName,
};

/// Pulsar's value for no quota, and for the age of no backlog.
const NONE: f64 = -1.0;
const EVICTIONS: &str = "pulsar_storage_backlog_quota_exceeded_evictions_total";
const BROKER_EVICTIONS: &str = "pulsar_broker_storage_backlog_quota_exceeded_evictions_total";

/// The names of a distribution's count, its sum and its buckets.
macro_rules! bucket_names {
    ($stem:literal: $($end:literal)*) => {
        &[concat!($stem, "count"), concat!($stem, "sum"), $(concat!($stem, $end)),*]
    };
}

const WRITE_LATENCY: &[&str] = bucket_names!("pulsar_storage_write_latency_":
    "le_0_5" "le_1" "le_5" "le_10" "le_20" "le_50" "le_100" "le_200" "le_1000" "overflow");
const ENTRY_SIZES: &[&str] = bucket_names!("pulsar_entry_size_":
    "le_128" "le_512" "le_1_kb" "le_2_kb" "le_4_kb" "le_16_kb" "le_100_kb" "le_1_mb" "le_overflow");

fn put_buckets(row: &mut Row<'_>, names: &[&'static str], values: &Distribution) {
    let whole = [values.buckets.iter().sum(), values.sum];
    for (name, value) in names.iter().zip(whole.into_iter().chain(values.buckets)) {
        row.put(name, value as f64);
    }
}

fn add_evictions(sheet: &mut Sheet, name: &'static str, labels: &Labels, it: &Totals) {
    let of = |kind| labels.and("quota_type", kind);
    sheet.row(&of("size")).put(name, it.evictions_by_size);
    sheet.row(&of("time")).put(name, it.evictions_by_age);
}

/// What a topic and a namespace show alike. Gives the row for what else they have.
fn add_shared<'a>(sheet: &'a mut Sheet, labels: &Labels, it: &Totals) -> Row<'a> {
    add_evictions(sheet, EVICTIONS, labels, it);
    let mut row = sheet.row(labels);
    row.put("pulsar_producers_count", it.producers)
        .put("pulsar_subscriptions_count", it.subscriptions)
        .put("pulsar_consumers_count", it.consumers)
        .put("pulsar_rate_in", it.rate_in)
        .put("pulsar_rate_out", it.rate_out)
        .put("pulsar_throughput_in", it.throughput_in)
        .put("pulsar_throughput_out", it.throughput_out)
        .put("pulsar_in_messages_total", it.messages_in)
        .put("pulsar_in_bytes_total", it.bytes_in)
        .put("pulsar_storage_size", it.stored_bytes)
        .put("pulsar_storage_logical_size", it.logical_bytes)
        .put("pulsar_storage_backlog_size", it.backlog_bytes)
        .put("pulsar_storage_offloaded_size", it.offloaded_bytes)
        .put("pulsar_storage_write_rate", it.write_rate)
        .put("pulsar_storage_read_rate", it.read_rate)
        .put("pulsar_storage_read_cache_misses_rate", it.miss_rate)
        .put(
            "pulsar_delayed_message_index_size_bytes",
            it.delay_index_bytes,
        )
        .put("pulsar_txn_tb_active_total", it.open_txns)
        .put("pulsar_txn_tb_committed_total", it.committed_txns)
        .put("pulsar_txn_tb_aborted_total", it.aborted_txns);
    put_buckets(&mut row, WRITE_LATENCY, &it.write_latency);
    put_buckets(&mut row, ENTRY_SIZES, &it.entry_sizes);
    // Pulsar's dashboards ask for the last bucket by this name.
    let largest = it.entry_sizes.buckets[SIZE_BOUNDS_BYTES.len()];
    row.put("pulsar_entry_size_overflow", largest as f64);
    row
}

pub fn add_namespace(sheet: &mut Sheet, labels: &Labels, it: &Totals) {
    add_shared(sheet, labels, it)
        .put("pulsar_out_messages_total", it.messages_out)
        .put("pulsar_out_bytes_total", it.bytes_out)
        .put("pulsar_consumer_msg_ack_rate", it.ack_rate)
        .put("pulsar_subscription_delayed", it.delayed)
        .put("pulsar_subscription_in_replay", it.in_replay);
    let local = labels.and("remote_cluster", "local");
    sheet.row(&local).put("pulsar_msg_backlog", it.backlog);
}

pub fn add_broker(sheet: &mut Sheet, labels: &Labels, overview: &Overview) {
    let it = &overview.broker;
    add_evictions(sheet, BROKER_EVICTIONS, labels, it);
    (sheet.row(labels))
        .put("pulsar_broker_topics_count", it.topics)
        .put("pulsar_broker_producers_count", it.producers)
        .put("pulsar_broker_subscriptions_count", it.subscriptions)
        .put("pulsar_broker_consumers_count", it.consumers)
        .put("pulsar_broker_rate_in", it.rate_in)
        .put("pulsar_broker_rate_out", it.rate_out)
        .put("pulsar_broker_throughput_in", it.throughput_in)
        .put("pulsar_broker_throughput_out", it.throughput_out)
        .put("pulsar_broker_storage_size", it.stored_bytes)
        .put("pulsar_broker_storage_logical_size", it.logical_bytes)
        .put("pulsar_broker_storage_write_rate", it.write_rate)
        .put("pulsar_broker_storage_read_rate", it.read_rate)
        .put("pulsar_broker_storage_read_cache_misses_rate", it.miss_rate)
        .put("pulsar_broker_msg_backlog", it.backlog)
        .put("geminga_unanswered_topics", overview.unanswered as f64);
    let system = overview.system_bytes_in;
    for (is_system, bytes) in [(false, it.bytes_in - system), (true, system)] {
        let labels = labels.and("system_topic", is_system);
        (sheet.row(&labels)).put("pulsar_broker_in_bytes_total", bytes);
    }
    let labels = labels.and("system_subscription", false);
    (sheet.row(&labels)).put("pulsar_broker_out_bytes_total", it.bytes_out);
}

pub fn add_topic(
    sheet: &mut Sheet,
    config: &Config,
    cluster: &Labels,
    name: &TopicName,
    stats: &TopicStats,
    totals: &Totals,
) {
    let settings = &config.monitoring;
    let labels = cluster.and("namespace", name.namespace());
    let labels = match settings.split_partition_label.then(|| name.as_partition()) {
        None => labels.and("topic", name),
        Some(None) => labels.and("topic", name).and("partition", -1),
        Some(Some((topic, index))) => labels.and("topic", topic).and("partition", index),
    };
    if config.replication.metrics_enabled {
        totals.replication.add_to(sheet, &labels);
    }
    let seconds = |time: Duration| time.as_secs() as f64;
    let size_quota = stats.backlog_quota_bytes.map_or(NONE, |it| it as f64);
    let age_quota = stats.backlog_quota_age.map_or(NONE, seconds);
    let age = stats.oldest_backlog.as_ref().map(|it| seconds(it.age));
    let average_size = ratio(totals.throughput_in, totals.rate_in);
    let mut row = add_shared(sheet, &labels, totals);
    row.put("pulsar_msg_backlog", totals.backlog)
        .put("pulsar_average_msg_size", average_size)
        .put(
            "pulsar_publish_rate_limit_times",
            stats.publish_throttles as f64,
        )
        .put("pulsar_storage_backlog_quota_limit", size_quota)
        .put("pulsar_storage_backlog_quota_limit_time", age_quota);
    // A backlog whose age could not be read in time has no series.
    let is_behind = |it: &SubscriptionStats| it.durable && it.backlog_entries > 0;
    if age.is_some() || !stats.subscriptions.values().any(is_behind) {
        row.put("pulsar_storage_backlog_age_seconds", age.unwrap_or(NONE));
    }
    if stats.compaction != CompactionStats::default() {
        put_compaction(&mut row, &stats.compaction);
    }
    for it in (stats.producers.iter()).filter(|_| settings.producer_level_metrics) {
        let labels = labels.and("producer_name", &it.client.name);
        let (rate, throughput) = (it.published.message_rate, it.published.byte_rate);
        (sheet.row(&labels.and("producer_id", it.client_id.cast_signed())))
            .put("pulsar_producer_msg_rate_in", rate)
            .put("pulsar_producer_msg_throughput_in", throughput)
            .put("pulsar_producer_msg_average_Size", ratio(throughput, rate));
    }
    for (name, it) in &stats.subscriptions {
        let labels = labels.and("subscription", name);
        add_subscription(sheet, &labels, it);
        if settings.consumer_level_metrics {
            add_consumers(sheet, &labels, &it.consumers);
        }
    }
}

#[rustfmt::skip]
fn put_compaction(row: &mut Row<'_>, it: &CompactionStats) {
    row.put("pulsar_compaction_succeed_count", it.succeeded as f64)
        .put("pulsar_compaction_failed_count", it.failed as f64)
        .put("pulsar_compaction_removed_event_count", it.last_removed_messages as f64)
        .put("pulsar_compaction_duration_time_in_mills", it.last_duration_ms as f64)
        .put("pulsar_compaction_compacted_entries_size", it.bytes as f64);
}

#[rustfmt::skip]
fn add_subscription(sheet: &mut Sheet, labels: &Labels, it: &SubscriptionStats) {
    let due = it.backlog_entries.saturating_sub(it.delayed_entries);
    sheet.row(labels)
        .put("pulsar_out_messages_total", it.delivered.messages as f64)
        .put("pulsar_out_bytes_total", it.delivered.bytes as f64)
        .put("pulsar_subscription_back_log", it.backlog_entries as f64)
        .put("pulsar_subscription_back_log_no_delayed", due as f64)
        .put("pulsar_subscription_delayed", it.delayed_entries as f64)
        .put("pulsar_subscription_in_replay", it.replay_entries as f64)
        .put("pulsar_subscription_consumers_count", it.consumers.len() as f64)
        .put("pulsar_subscription_unacked_messages", it.unacked_messages as f64)
        .put("pulsar_subscription_blocked_on_unacked_messages", it.blocked_on_unacked.into())
        .put("pulsar_subscription_msg_rate_out", it.delivered.message_rate)
        .put("pulsar_subscription_msg_throughput_out", it.delivered.byte_rate)
        .put("pulsar_subscription_msg_rate_redeliver", it.redelivery_rate)
        .put("pulsar_subscription_msg_ack_rate", it.ack_rate)
        .put("pulsar_subscription_msg_rate_expired", it.expiry_rate)
        .put("pulsar_subscription_total_msg_expired", it.expired_entries as f64)
        .put("pulsar_subscription_msg_drop_rate", it.drop_rate)
        .put("pulsar_subscription_last_expire_timestamp", it.last_expired_ms as f64)
        .put("pulsar_subscription_last_acked_timestamp", it.last_acked_ms as f64)
        .put("pulsar_subscription_last_consumed_timestamp", it.last_delivered_ms as f64)
        .put("pulsar_subscription_last_consumed_flow_timestamp", it.last_flow_ms as f64)
        .put("pulsar_subscription_last_mark_delete_advanced_timestamp", it.last_mark_advanced_ms as f64);
    for (reason, waits) in [
        ("subscription", it.throttles.subscription),
        ("topic", it.throttles.topic),
        ("resource_group", it.throttles.resource_group),
        ("broker", it.throttles.broker),
    ] {
        sheet.row(&labels.and("reason", reason))
            .put("pulsar_subscription_dispatch_throttled_msg_events", waits.on_messages as f64)
            .put("pulsar_subscription_dispatch_throttled_bytes_events", waits.on_bytes as f64);
    }
}

type ConsumerSeries = (&'static str, fn(&ConsumerStats) -> f64);

/// Pulsar gives the last two the names of the subscription's totals, which doubles their sums.
#[rustfmt::skip]
const CONSUMER_SERIES: [ConsumerSeries; 9] = [
    ("pulsar_consumer_msg_rate_out", |it| it.delivered.message_rate),
    ("pulsar_consumer_msg_throughput_out", |it| it.delivered.byte_rate),
    ("pulsar_consumer_msg_rate_redeliver", |it| it.redelivery_rate),
    ("pulsar_consumer_msg_ack_rate", |it| it.ack_rate),
    ("pulsar_consumer_unacked_messages", |it| it.unacked_messages as f64),
    ("pulsar_consumer_blocked_on_unacked_messages", |it| it.blocked_on_unacked.into()),
    ("pulsar_consumer_available_permits", |it| it.permits as f64),
    ("geminga_consumer_out_messages_total", |it| it.delivered.messages as f64),
    ("geminga_consumer_out_bytes_total", |it| it.delivered.bytes as f64),
];

/// Consumers of several clients may share a name and an id. They are summed, as no two series may
/// have the same labels.
fn add_consumers(sheet: &mut Sheet, labels: &Labels, consumers: &[ConsumerStats]) {
    let mut sums = BTreeMap::<_, [f64; CONSUMER_SERIES.len()]>::new();
    for it in consumers {
        let values = sums.entry((&it.client.name, it.client_id)).or_default();
        for (value, (_, read)) in values.iter_mut().zip(CONSUMER_SERIES) {
            *value += read(it);
        }
    }
    for ((name, id), values) in sums {
        let labels = labels.and("consumer_name", name);
        let mut row = sheet.row(&labels.and("consumer_id", id.cast_signed()));
        for (value, (series, _)) in values.into_iter().zip(CONSUMER_SERIES) {
            row.put(series, value);
        }
    }
}
