//! What a topic reports about itself. The admin API and the metrics page give these Pulsar's names.

use std::{collections::BTreeMap, ops::RangeInclusive};

use crate::names::SubscriptionName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Totals since the topic was loaded or the client attached, and recent rates per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    pub message_rate: f64,
    pub byte_rate: f64,
}

/// Who a producer or consumer is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientInfo {
    pub name: String,
    pub address: String,
    pub client_version: String,
    pub connected_since_ms: u64,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct TopicStats {
    pub published: Traffic,
    pub delivered: Traffic,
    pub storage_bytes: u64,
    /// Stored bytes from the slowest durable subscription on. Estimated within a ledger.
    pub backlog_bytes: u64,
    /// Broker time of the last publish since the topic was loaded, or 0.
    pub last_publish_ms: u64,
    pub producers: Vec<ProducerStats>,
    pub deduplication: bool,
    /// Counts the grants of exclusive access.
    pub producer_epoch: Option<u64>,
    pub waiting_producers: usize,
    pub subscriptions: BTreeMap<SubscriptionName, SubscriptionStats>,
}

#[derive(Clone, Debug)]
pub struct ProducerStats {
    pub client: ClientInfo,
    /// The id that the client gave it on its connection.
    pub client_id: u64,
    /// As Pulsar spells it.
    pub access_mode: &'static str,
    pub published: Traffic,
}

#[derive(Clone, Debug)]
pub struct SubscriptionStats {
    /// `None` until a consumer has attached.
    pub kind: Option<SubscriptionType>,
    pub durable: bool,
    /// Unacknowledged entries. A batch counts once, as in Pulsar.
    pub backlog_entries: u64,
    /// Those of them that are not due yet.
    pub delayed_entries: u64,
    /// Entries that TTL has dropped since the topic was loaded.
    pub expired_entries: u64,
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

#[derive(Clone, Debug)]
pub struct ConsumerStats {
    pub client: ClientInfo,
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
