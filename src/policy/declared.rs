//! Every policy, declared once: its key and type, its routes on namespaces and topics, the broker's
//! value, and what it does to a topic.

use serde_json::json;

use super::{
    Policy, Route, TopicPolicy, Unset,
    Verb::{Post, Put, Query},
    values::{
        Amount, AutoUpdateStrategy, BacklogQuota, DelayedDelivery, InactiveTopics, PolicyValue,
        Retention, parse,
    },
};
use crate::config::{Config, policy_names::Strategy};

macro_rules! or {
    ($default:expr) => {
        $default
    };
    ($default:expr, $given:expr) => {
        $given
    };
}

macro_rules! policies {
    ($($name:ident = $key:literal $([$entry:literal])?: $type:ty {
        namespace: $verb:ident $route:literal,
        $(topic: $topic_verb:ident $topic_route:literal,)?
        $(unset: $unset:expr,)?
        $(older: $older:ident,)?
        setting: $setting:expr,
        enforce: $enforce:expr,
    })*) => {
        pub static POLICIES: &[&Policy] = &[$(&$name),*];

        $(pub(super) static $name: Policy = Policy {
            key: $key,
            entry: or!(None $(, Some($entry))?),
            namespace: Route($route, $verb),
            topic: or!(None $(, Some(Route($topic_route, $topic_verb)))?),
            unset: or!(Unset::Nothing $(, $unset)?),
            older: or!(None $(, Some(&$older))?),
            normalize: |sent| parse::<$type>(sent)?.normalize(),
            setting: |config| {
                let setting: fn(&Config) -> $type = $setting;
                json!(setting(config))
            },
            enforce: |value, topic| {
                let enforce: fn($type, &mut TopicPolicy) = $enforce;
                enforce(parse(value)?, topic);
                Ok(())
            },
        };)*
    };
}

policies! {
    RETENTION = "retention_policies": Retention {
        namespace: Post "retention",
        topic: Post "retention",
        setting: |config| Retention {
            minutes: int(config.policies.default_retention_time_in_minutes),
            megabytes: config.policies.default_retention_size_in_mb,
        },
        enforce: |value, topic| topic.retention = value.limits(),
    }
    MESSAGE_TTL = "message_ttl_in_seconds": Amount<i32> {
        namespace: Post "messageTTL",
        topic: Query "messageTTL",
        setting: |config| Amount(int(config.policies.ttl_duration_default_in_seconds)),
        enforce: |value, topic| topic.message_ttl = value.of_seconds(1),
    }
    SUBSCRIPTION_EXPIRY = "subscription_expiration_time_minutes": Amount<i32> {
        namespace: Post "subscriptionExpirationTime",
        topic: Post "subscriptionExpirationTime",
        setting: |config| Amount(int(config.policies.subscription_expiration_time_minutes)),
        enforce: |value, topic| topic.subscription_expiry = value.of_seconds(60),
    }
    BACKLOG_SIZE = "backlog_quota_map"["destination_storage"]: BacklogQuota {
        namespace: Post "backlogQuota",
        topic: Post "backlogQuota",
        setting: default_quota,
        enforce: |value, topic| topic.backlog_bytes = value.on_size(),
    }
    BACKLOG_AGE = "backlog_quota_map"["message_age"]: BacklogQuota {
        namespace: Post "backlogQuota",
        topic: Post "backlogQuota",
        setting: default_quota,
        enforce: |value, topic| topic.backlog_age = value.on_age(),
    }
    INACTIVE_TOPICS = "inactive_topic_policies": InactiveTopics {
        namespace: Post "inactiveTopicPolicies",
        topic: Post "inactiveTopicPolicies",
        setting: |config| InactiveTopics {
            mode: Some(config.policies.delete_inactive_topics_mode),
            seconds: int((config.policies.delete_inactive_topics_after_seconds)
                .unwrap_or(config.policies.delete_inactive_topics_frequency_seconds)),
            enabled: config.policies.delete_inactive_topics_enabled,
        },
        enforce: |value, topic| topic.delete_when_inactive = value.inactivity(),
    }
    DEDUPLICATION = "deduplicationEnabled": bool {
        namespace: Post "deduplication",
        topic: Post "deduplicationEnabled",
        setting: |config| config.policies.broker_deduplication_enabled,
        enforce: |value, topic| topic.deduplication = value,
    }
    DELAYED_DELIVERY = "delayed_delivery_policies": DelayedDelivery {
        namespace: Post "delayedDelivery",
        topic: Post "delayedDelivery",
        setting: |config| DelayedDelivery {
            active: config.policies.delayed_delivery_enabled,
            tick_time: config.policies.delayed_delivery_tick_time_millis.into(),
            max_delivery_delay_in_millis: 0,
        },
        enforce: |value, topic| topic.delayed_delivery = value.active,
    }
    COMPACTION_THRESHOLD = "compaction_threshold": Amount<i64> {
        namespace: Put "compactionThreshold",
        topic: Post "compactionThreshold",
        setting: |config| Amount(config.policies.compaction_threshold_in_bytes),
        enforce: |value, topic| topic.compaction_threshold = value.count(),
    }
    SCHEMA_STRATEGY = "schema_compatibility_strategy": Strategy {
        namespace: Put "schemaCompatibilityStrategy",
        topic: Put "schemaCompatibilityStrategy",
        unset: Unset::Blank("\"UNDEFINED\""),
        older: SCHEMA_AUTO_UPDATE_STRATEGY,
        setting: |config| match config.policies.schema_compatibility_strategy {
            Strategy::Undefined => Strategy::Full,
            strategy => strategy,
        },
        enforce: |value, topic| topic.schema.compatibility = value.into(),
    }
    // It acts through the policy above.
    SCHEMA_AUTO_UPDATE_STRATEGY = "schema_auto_update_compatibility_strategy": Option<AutoUpdateStrategy> {
        namespace: Put "schemaAutoUpdateCompatibilityStrategy",
        setting: |_| None,
        enforce: |_, _| {},
    }
    SCHEMA_AUTO_UPDATE = "is_allow_auto_update_schema": bool {
        namespace: Post "isAllowAutoUpdateSchema",
        unset: Unset::Applied,
        setting: |config| config.policies.allow_auto_update_schema,
        enforce: |value, topic| topic.schema.auto_update = value,
    }
    SCHEMA_VALIDATION = "schema_validation_enforced": bool {
        namespace: Post "schemaValidationEnforced",
        topic: Post "schemaValidationEnforced",
        unset: Unset::Blank("false"),
        setting: |config| config.policies.is_schema_validation_enforced || config.policies.schema_validation_enforced,
        enforce: |value, topic| topic.schema.validation_enforced = value,
    }
}

/// Java's `int`, which the admin clients expect.
fn int(setting: impl Into<i64>) -> i32 {
    setting.into().try_into().unwrap_or(i32::MAX)
}

fn default_quota(config: &Config) -> BacklogQuota {
    let bytes = match config.policies.backlog_quota_default_limit_gb {
        gigabytes if gigabytes > 0.0 => (gigabytes * f64::from(1 << 30)) as i64,
        _ => config.policies.backlog_quota_default_limit_bytes,
    };
    let seconds = int(config.policies.backlog_quota_default_limit_second);
    BacklogQuota::new(bytes, seconds, config.policies.backlog_quota_default_action)
}
