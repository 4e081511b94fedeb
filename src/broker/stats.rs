//! What a topic reports about itself. The admin API and the metrics page give these Pulsar's names.
//!
//! Counts run from when the topic was loaded or the client attached. Times are by the broker's wall
//! clock, in milliseconds, with 0 for never.

use std::{borrow::Cow, collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use crate::names::SubscriptionName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubscriptionType {
    Exclusive,
    Shared,
    Failover,
    KeyShared,
}

impl SubscriptionType {
    /// As Pulsar spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "Exclusive",
            Self::Shared => "Shared",
            Self::Failover => "Failover",
            Self::KeyShared => "Key_Shared",
        }
    }
}

/// What to look up for a report, beyond what is in memory. The default is nothing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StatsOptions {
    /// For `TopicStats::oldest_backlog`. One read, and none while that entry stays the oldest.
    pub backlog_age: bool,
    /// For each `earliest_backlog_publish_ms`. One read for each subscription with a backlog.
    pub earliest_times: bool,
}

/// Totals, and recent rates per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    /// A batch counts once.
    pub entries: u64,
    /// Entries that are a part of a chunked message.
    pub chunks: u64,
    pub message_rate: f64,
    pub byte_rate: f64,
    pub entry_rate: f64,
    pub chunk_rate: f64,
}

/// The upper bounds of Pulsar's buckets. Each bound belongs to its bucket.
pub const LATENCY_BOUNDS_MICROS: [u64; 9] = [
    500, 1_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 1_000_000,
];
pub const SIZE_BOUNDS_BYTES: [u64; 8] = [128, 512, 1024, 2048, 4096, 16_384, 102_400, 1 << 20];

/// The entries of the last minute, by bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Distribution {
    /// Not cumulative. The one after the last bound is for all that are larger.
    pub buckets: [u64; 10],
    /// In the unit of the bounds.
    pub sum: u64,
}

/// How a topic's entries were written in the last minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WriteStats {
    pub entry_sizes: Distribution,
    /// From being handed to the log until being durable.
    pub write_latency: Distribution,
}

/// How often dispatch had to wait for one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Throttled {
    pub on_messages: u64,
    pub on_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DispatchThrottles {
    pub subscription: Throttled,
    pub topic: Throttled,
    pub resource_group: Throttled,
    pub broker: Throttled,
}

/// Transactions that have sent to the topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TransactionCounts {
    pub open: u64,
    pub committed: u64,
    pub aborted: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactionStats {
    pub succeeded: u64,
    pub failed: u64,
    pub last_succeeded_ms: u64,
    pub last_failed_ms: u64,
    pub last_duration_ms: u64,
    pub last_removed_messages: u64,
    /// The size of the compacted view.
    pub bytes: u64,
}

/// How often a backlog quota has dropped entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evictions {
    pub by_size: u64,
    pub by_age: u64,
}

/// The first unacknowledged entry of the slowest durable subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldestBacklog {
    pub subscription: SubscriptionName,
    /// Since the broker stored it.
    pub age: Duration,
}

/// Who a producer or consumer is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientInfo {
    pub name: String,
    pub address: String,
    pub client_version: String,
    pub connected_since_ms: u64,
    pub metadata: BTreeMap<String, String>,
}

impl ClientInfo {
    /// Its address without the port.
    pub fn host(&self) -> &str {
        let address = self.address.as_str();
        address.rsplit_once(':').map_or(address, |(host, _)| host)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicStats {
    /// The id of the broker that serves it. Empty as the topic itself reports.
    pub owner: String,
    pub persistent: bool,
    pub created_ms: u64,
    /// On a persistent topic its `entry_rate` is the rate of writes to storage.
    pub published: Traffic,
    /// On a persistent topic its `entry_rate` is the rate of reads, cached or not.
    pub delivered: Traffic,
    /// Reads per second that dispatch had to make from bookies.
    pub cache_miss_rate: f64,
    /// Bytes per second that those reads brought.
    pub cache_miss_throughput: f64,
    /// `None` until the first publish.
    pub writes: Option<Box<WriteStats>>,
    /// How often publishing had to wait for a rate limit.
    pub publish_throttles: u64,
    /// Of one copy.
    pub storage_bytes: u64,
    #[serde(default)]
    pub offload: OffloadStats,
    /// The write quorum of new ledgers.
    pub copies: u64,
    /// Stored bytes from the slowest durable subscription on. Estimated within a ledger.
    pub backlog_bytes: u64,
    pub backlog_quota_bytes: Option<u64>,
    pub backlog_quota_age: Option<Duration>,
    pub evictions: Evictions,
    /// See `StatsOptions`.
    pub oldest_backlog: Option<OldestBacklog>,
    /// The memory of the index of delays, which all subscriptions share.
    pub delay_index_bytes: u64,
    pub transactions: TransactionCounts,
    pub compaction: CompactionStats,
    /// It outlasts a reload.
    pub last_publish_ms: u64,
    pub producers: Vec<ProducerStats>,
    pub deduplication: bool,
    /// Counts the grants of exclusive access.
    pub producer_epoch: Option<u64>,
    pub waiting_producers: usize,
    pub subscriptions: BTreeMap<SubscriptionName, SubscriptionStats>,
    /// By the name of the other cluster.
    pub replication: BTreeMap<String, ReplicatorStats>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicatorStats {
    /// Entries that the other cluster has not confirmed.
    pub backlog_entries: u64,
    /// Since the first of them was stored. It needs `StatsOptions::backlog_age`.
    pub delay: Duration,
    /// What the other cluster has confirmed.
    pub sent: Traffic,
    pub received: Traffic,
    pub expiry_rate: f64,
    pub drop_rate: f64,
    /// The other end's address, and since when it is connected.
    pub outbound: Option<(String, u64)>,
    pub inbound: Option<(String, u64)>,
    /// Why entries do not get there.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProducerStats {
    pub client: ClientInfo,
    /// The id that the client gave it on its connection.
    pub client_id: u64,
    /// As Pulsar spells it.
    pub access_mode: Cow<'static, str>,
    pub published: Traffic,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionStats {
    /// `None` until a consumer has attached.
    pub kind: Option<SubscriptionType>,
    pub durable: bool,
    pub replicated: bool,
    /// Unacknowledged entries. A batch counts once, as in Pulsar.
    pub backlog_entries: u64,
    /// Those of them that are not due yet.
    pub delayed_entries: u64,
    /// Entries that came back, fell due or were passed over, and wait to be sent.
    pub replay_entries: u64,
    /// Entries that were dropped for their age.
    pub expired_entries: u64,
    /// Those of them that `expiry_rate` covers.
    pub recently_expired_entries: u64,
    pub expiry_rate: f64,
    pub last_expired_ms: u64,
    /// Messages per second of a non-persistent topic that no consumer could take.
    pub drop_rate: f64,
    /// By the producer's clock. See `StatsOptions`.
    pub earliest_backlog_publish_ms: Option<u64>,
    /// Runs of acknowledged entries that lie beyond an unacknowledged one, and their stored size.
    pub ack_holes: u64,
    pub ack_hole_bytes: u64,
    pub throttles: DispatchThrottles,
    /// `None` unless Key_Shared consumers are attached.
    pub key_shared: Option<KeySharedMode>,
    pub last_flow_ms: u64,
    pub last_mark_advanced_ms: u64,
    pub backlog_bytes: u64,
    pub delivered: Traffic,
    pub ack_rate: f64,
    pub redelivery_rate: f64,
    /// Delivered and unacknowledged, on Shared and Key_Shared.
    pub unacked_messages: u64,
    pub blocked_on_unacked: bool,
    pub active_consumer: Option<String>,
    pub last_acked_ms: u64,
    pub last_delivered_ms: u64,
    pub properties: BTreeMap<String, String>,
    pub consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySharedMode {
    pub sticky: bool,
    pub allow_out_of_order: bool,
}

/// A slot that has moved to another consumer, which gets nothing of it while this one holds some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainingSlot {
    pub slot: u16,
    pub held_entries: u64,
    /// How often one of its entries was passed over.
    pub passed_over: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStats {
    pub client: ClientInfo,
    /// The id that the client gave it on its connection.
    pub client_id: u64,
    pub role: Option<String>,
    pub first_flow_ms: u64,
    pub last_flow_ms: u64,
    pub first_delivered_ms: u64,
    pub draining: Vec<DrainingSlot>,
    /// Slots that it has finished draining.
    pub drained: u64,
    pub permits: i64,
    pub delivered: Traffic,
    pub ack_rate: f64,
    pub redelivery_rate: f64,
    pub unacked_messages: u64,
    pub blocked_on_unacked: bool,
    pub last_acked_ms: u64,
    pub last_delivered_ms: u64,
    /// The slots that it owns, on Key_Shared.
    pub hash_ranges: Vec<RangeInclusive<u16>>,
}

/// Times are 0 if there has been none.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct OffloadStats {
    pub bytes: u64,
    pub last_ledger: i64,
    pub succeeded_ms: u64,
    pub failed_ms: u64,
}
