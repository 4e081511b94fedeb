//! The policies in force on one topic.

use std::time::Duration;

use crate::{config::Config, managed_ledger::RetentionLimits};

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
}

impl TopicPolicy {
    /// What the settings alone give.
    pub fn of_broker(config: &Config) -> Self {
        let scaled = |value: i64, unit| u64::try_from(value).ok().map(|value| value * unit);
        Self {
            retention: RetentionLimits {
                time: scaled(config.default_retention_time_in_minutes, 60).map(Duration::from_secs),
                bytes: scaled(config.default_retention_size_in_mb, 1 << 20),
            },
            message_ttl: None,
            subscription_expiry: None,
            backlog_bytes: None,
            backlog_age: None,
            delete_when_inactive: None,
            deduplication: false,
            delayed_delivery: true,
            compaction_threshold: None,
            schema: SchemaPolicy {
                compatibility: Compatibility::Full,
                auto_update: true,
                validation_enforced: false,
            },
        }
    }
}
