//! The policies in force on one topic.

use std::time::Duration;

use crate::managed_ledger::RetentionLimits;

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
    /// Where resolution starts. Every field is then overwritten by its policy.
    pub(super) const BLANK: Self = Self {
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
    };

    /// What the settings alone give.
    #[cfg(test)]
    pub fn of_broker(config: &crate::config::Config) -> Self {
        let resolved = super::Layers::default().resolve(config);
        resolved.expect("settings give well-formed policies")
    }
}
