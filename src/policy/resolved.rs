//! The policies in force on one topic.

use std::{collections::BTreeMap, time::Duration};

use super::Record;
use crate::{
    ledger::{Affinity, Quorum},
    managed_ledger::{RetentionLimits, Tiering},
    names::SubscriptionName,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaAction {
    /// Producers wait until there is room.
    Hold,
    /// Producers fail their sends.
    Fail,
    /// The oldest unacknowledged entries are dropped.
    Evict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota<T> {
    pub limit: T,
    pub action: QuotaAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InactiveMode {
    NoSubscriptions,
    SubscriptionsCaughtUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inactivity {
    pub mode: InactiveMode,
    pub after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compatibility {
    AlwaysCompatible,
    AlwaysIncompatible,
    Backward,
    Forward,
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SchemaPolicy {
    pub compatibility: Compatibility,
    /// Clients may register new versions.
    pub auto_update: bool,
    /// A producer without a schema is refused on a topic that has one.
    pub validation_enforced: bool,
}

/// At most this much in each period. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
    pub period: Duration,
    /// For dispatch: the limits count on top of the rate at which the topic is published to.
    pub above_publish_rate: bool,
}

/// Each holds for one topic or partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rates {
    pub publish: Option<Rate>,
    /// Over all subscriptions.
    pub dispatch: Option<Rate>,
    /// For each subscription that has no rate of its own.
    pub subscription_dispatch: Option<Rate>,
    /// `None` for one whose own rate has no limits.
    pub by_subscription: BTreeMap<SubscriptionName, Option<Rate>>,
    /// For each cluster that it is replicated to.
    pub replicator: Option<Rate>,
    /// Its `messages` are the attempts of one consumer to subscribe.
    pub subscribe: Option<Rate>,
    pub resource_group: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Partitions count one each.
    pub topics_in_namespace: Option<u32>,
    pub producers: Option<u32>,
    pub consumers: Option<u32>,
    pub subscriptions: Option<u32>,
    pub consumers_per_subscription: Option<u32>,
    pub unacked_per_consumer: Option<u32>,
    pub unacked_per_subscription: Option<u32>,
    /// Only if it is below the broker's own, which doors see to.
    pub message_bytes: Option<u32>,
    pub delivery_delay: Option<Duration>,
}

/// What a topic becomes when a client is the first to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoTopic {
    Plain,
    Partitioned(u32),
}

/// Which clusters have a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The other clusters that it is replicated to, in order.
    pub remotes: Vec<String>,
    /// This cluster is not one of the topic's, so it serves no clients.
    pub is_foreign: bool,
    /// The cluster's URLs that clients are to be sent to, as Pulsar's `ClusterUrl`.
    pub migration: Option<Record>,
}

/// `None` turns a policy off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPolicy {
    pub retention: RetentionLimits,
    pub message_ttl: Option<Duration>,
    pub subscription_expiry: Option<Duration>,
    pub backlog_bytes: Option<Quota<u64>>,
    pub backlog_age: Option<Quota<Duration>>,
    pub delete_when_inactive: Option<Inactivity>,
    pub deduplication: bool,
    pub delayed_delivery: bool,
    /// Bytes not yet compacted at which compaction starts.
    pub compaction_threshold: Option<u64>,
    pub schema: SchemaPolicy,
    pub rates: Rates,
    pub limits: Limits,
    pub auto_topic: Option<AutoTopic>,
    pub auto_subscription: bool,
    /// The types that consumers may not ask for, as Pulsar spells them.
    pub disabled_subscription_types: Vec<&'static str>,
    pub encryption_required: bool,
    /// For new ledgers. `None` is the broker's own.
    pub quorum: Option<Quorum>,
    pub affinity: Option<std::sync::Arc<Affinity>>,
    /// Longest that deduplication's state goes without a checkpoint while it changes.
    pub deduplication_snapshot_interval: Option<Duration>,
    pub placement: Placement,
    pub tiering: std::sync::Arc<Tiering>,
}

impl TopicPolicy {
    /// Where resolution starts. Every field is then overwritten by its policy.
    pub(super) fn blank() -> Self {
        Self {
            retention: RetentionLimits {
                time: None,
                bytes: None,
            },
            message_ttl: None,
            subscription_expiry: None,
            backlog_bytes: None,
            backlog_age: None,
            delete_when_inactive: None,
            deduplication: false,
            delayed_delivery: false,
            compaction_threshold: None,
            schema: SchemaPolicy {
                compatibility: Compatibility::Full,
                auto_update: false,
                validation_enforced: false,
            },
            rates: Rates::default(),
            limits: Limits::default(),
            auto_topic: Some(AutoTopic::Plain),
            auto_subscription: true,
            disabled_subscription_types: Vec::new(),
            encryption_required: false,
            quorum: None,
            affinity: None,
            deduplication_snapshot_interval: None,
            placement: Placement::default(),
            tiering: Default::default(),
        }
    }

    /// What the settings alone give.
    #[cfg(test)]
    pub fn of_broker(config: &crate::config::Config) -> Self {
        let resolved = super::Layers::default().resolve(config);
        resolved.expect("settings give well-formed policies")
    }
}
