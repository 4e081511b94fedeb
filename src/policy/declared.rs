//! Every policy, declared once: its key and type, its routes on namespaces and topics, the broker's
//! value, and what it does to a topic. `Policy` explains the fields.

use serde_json::json;

use super::{
    Policy, PolicyError, Refers, Route, Shape, TopicPolicy, Unset,
    Verb::{Post, Put, Query, Segment, Switch},
    choices::{
        AutoSubscriptionCreation, AutoTopicCreation, Clusters, EntryFilters, MetricLabels,
        Persistence, SubscriptionAuthMode, SubscriptionKinds,
    },
    offload::{DELETION_LAG, Offload, THRESHOLD_BYTES, THRESHOLD_SECONDS},
    rates::{DispatchRate, PublishRate, SubscribeRate},
    values::{
        Amount, AutoUpdateStrategy, BacklogQuota, DelayedDelivery, Flag, InactiveTopics,
        PolicyValue, Retention, Signed, parse, require,
    },
};
use crate::config::{
    Config, TopicType,
    policy_names::{Strategy, SubscriptionKind},
};

macro_rules! or {
    ($default:expr) => {
        $default
    };
    ($default:expr, $given:expr) => {
        $given
    };
}

macro_rules! policies {
    ($($name:ident = $key:literal: $type:ty {
        $(shape: $shape:expr,)?
        $(namespace: $verb:ident $route:literal,)?
        $(topic: $topic_verb:ident $topic_route:literal,)?
        $(removal: $removal:literal,)?
        $(unset: $unset:expr,)?
        $(topic_unset: $topic_unset:literal,)?
        $(reserved: $reserved:literal,)?
        $(refers: $refers:ident,)?
        $(former: $former:literal,)?
        $(fallback: $fallback:ident,)?
        $(merged: $merged:literal,)?
        $(worded: $worded:literal,)?
        $(admit: $admit:expr,)?
        setting: $setting:expr,
        $(enforce: $enforce:expr,)?
    })*) => {
        pub static POLICIES: &[&Policy] = &[$(&$name),*];

        $(pub static $name: Policy = Policy {
            key: $key,
            shape: or!(Shape::Whole $(, $shape)?),
            namespace: or!(None $(, Some(Route($route, $verb)))?),
            topic: or!(None $(, Some(Route($topic_route, $topic_verb)))?),
            removal: or!(None $(, Some($removal))?),
            unset: or!(Unset::Nothing $(, $unset)?),
            topic_unset: or!(None $(, Some($topic_unset))?),
            reserved: or!(false $(, $reserved)?),
            refers: or!(Refers::Nothing $(, Refers::$refers)?),
            former: or!(None $(, Some($former))?),
            fallback: or!(None $(, Some(&$fallback))?),
            merged: or!(false $(, $merged)?),
            worded: or!(None $(, Some($worded))?),
            normalize: |sent| parse::<$type>(sent)?.normalize(),
            admit: or!(|_, _| Ok(()) $(, |value, config| {
                let admit: fn($type, &Config) -> Result<(), PolicyError> = $admit;
                admit(parse(value)?, config)
            })?),
            setting: |config| {
                let setting: fn(&Config) -> $type = $setting;
                json!(setting(config))
            },
            enforce: or!(|_, _| Ok(true) $(, |value, topic| {
                let enforce: fn($type, &mut TopicPolicy) = $enforce;
                let value: $type = parse(value)?;
                let decides = !value.defers();
                enforce(value, topic);
                Ok(decides)
            })?),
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
        topic: Query "subscriptionExpirationTime",
        worded: "Invalid value for subscription expiration time",
        setting: |config| Amount(int(config.policies.subscription_expiration_time_minutes)),
        enforce: |value, topic| topic.subscription_expiry = value.of_seconds(60),
    }
    BACKLOG_SIZE = "backlog_quota_map": BacklogQuota {
        shape: Shape::Entry("destination_storage"),
        namespace: Post "backlogQuota",
        topic: Post "backlogQuota",
        setting: default_quota,
        enforce: |value, topic| topic.backlog_bytes = value.on_size(),
    }
    BACKLOG_AGE = "backlog_quota_map": BacklogQuota {
        shape: Shape::Entry("message_age"),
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
    DEDUPLICATION = "deduplicationEnabled": Flag {
        namespace: Post "deduplication",
        topic: Post "deduplicationEnabled",
        setting: |config| Flag(config.policies.broker_deduplication_enabled),
        enforce: |value, topic| topic.deduplication = value.0,
    }
    DELAYED_DELIVERY = "delayed_delivery_policies": DelayedDelivery {
        namespace: Post "delayedDelivery",
        topic: Post "delayedDelivery",
        reserved: true,
        setting: |config| DelayedDelivery {
            active: config.policies.delayed_delivery_enabled,
            tick_time: config.policies.delayed_delivery_tick_time_millis.into(),
            max_delivery_delay_in_millis: config.policies.delayed_delivery_max_delay_in_millis,
        },
        enforce: |value, topic| {
            topic.delayed_delivery = value.active;
            topic.limits.delivery_delay = value.longest_delay();
        },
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
        fallback: SCHEMA_AUTO_UPDATE_STRATEGY,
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
    }
    SCHEMA_AUTO_UPDATE = "is_allow_auto_update_schema": Flag {
        namespace: Post "isAllowAutoUpdateSchema",
        unset: Unset::Applied,
        setting: |config| Flag(config.policies.allow_auto_update_schema),
        enforce: |value, topic| topic.schema.auto_update = value.0,
    }
    SCHEMA_VALIDATION = "schema_validation_enforced": Flag {
        namespace: Post "schemaValidationEnforced",
        topic: Post "schemaValidationEnforced",
        unset: Unset::Blank("false"),
        topic_unset: "false",
        setting: |config| Flag(config.policies.is_schema_validation_enforced || config.policies.schema_validation_enforced),
        enforce: |value, topic| topic.schema.validation_enforced = value.0,
    }
    DEDUPLICATION_SNAPSHOT = "deduplicationSnapshotIntervalSeconds": Amount<i32> {
        namespace: Post "deduplicationSnapshotInterval",
        topic: Post "deduplicationSnapshotInterval",
        setting: |config| Amount(int(config.policies.deduplication_snapshot_interval_seconds)),
        enforce: |value, topic| topic.deduplication_snapshot_interval = value.of_seconds(1),
    }

    MAX_TOPICS = "max_topics_per_namespace": Amount<i32> {
        namespace: Post "maxTopicsPerNamespace",
        unset: Unset::Shown("0"),
        worded: "maxTopicsPerNamespace must be 0 or more",
        setting: |config| Amount(int(config.policies.max_topics_per_namespace)),
        enforce: |value, topic| topic.limits.topics_in_namespace = value.limit(),
    }
    MAX_PRODUCERS = "max_producers_per_topic": Amount<i32> {
        namespace: Post "maxProducersPerTopic",
        topic: Post "maxProducers",
        setting: |config| Amount(int(config.policies.max_producers_per_topic)),
        enforce: |value, topic| topic.limits.producers = value.limit(),
    }
    MAX_CONSUMERS = "max_consumers_per_topic": Amount<i32> {
        namespace: Post "maxConsumersPerTopic",
        topic: Post "maxConsumers",
        setting: |config| Amount(int(config.policies.max_consumers_per_topic)),
        enforce: |value, topic| topic.limits.consumers = value.limit(),
    }
    MAX_SUBSCRIPTIONS = "max_subscriptions_per_topic": Amount<i32> {
        namespace: Post "maxSubscriptionsPerTopic",
        topic: Post "maxSubscriptionsPerTopic",
        setting: |config| Amount(int(config.policies.max_subscriptions_per_topic)),
        enforce: |value, topic| topic.limits.subscriptions = value.limit(),
    }
    MAX_SUBSCRIPTION_CONSUMERS = "max_consumers_per_subscription": Amount<i32> {
        namespace: Post "maxConsumersPerSubscription",
        topic: Post "maxConsumersPerSubscription",
        setting: |config| Amount(int(config.policies.max_consumers_per_subscription)),
        enforce: |value, topic| topic.limits.consumers_per_subscription = value.limit(),
    }
    MAX_CONSUMER_UNACKED = "max_unacked_messages_per_consumer": Amount<i32> {
        namespace: Post "maxUnackedMessagesPerConsumer",
        topic: Post "maxUnackedMessagesOnConsumer",
        setting: |config| Amount(int(config.policies.max_unacked_messages_per_consumer)),
        enforce: |value, topic| topic.limits.unacked_per_consumer = value.limit(),
    }
    MAX_SUBSCRIPTION_UNACKED = "max_unacked_messages_per_subscription": Amount<i32> {
        namespace: Post "maxUnackedMessagesPerSubscription",
        topic: Post "maxUnackedMessagesOnSubscription",
        setting: |config| Amount(int(config.policies.max_unacked_messages_per_subscription)),
        enforce: |value, topic| topic.limits.unacked_per_subscription = value.limit(),
    }
    MAX_MESSAGE_SIZE = "maxMessageSize": Amount<i32> {
        topic: Post "maxMessageSize",
        admit: |value, config| {
            let most = config.messaging.max_message_size;
            require(value.0 <= int(most), &format!("it cannot be above the broker's, which is {most}"))
        },
        setting: |config| Amount(int(config.messaging.max_message_size)),
        enforce: |value, topic| topic.limits.message_bytes = value.limit(),
    }

    PUBLISH_RATE = "publishMaxMessageRate": PublishRate {
        shape: Shape::ByCluster,
        namespace: Post "publishRate",
        topic: Post "publishRate",
        setting: |config| PublishRate {
            messages: int(config.policies.topic_publish_messages),
            bytes: config.policies.topic_publish_bytes,
        },
        enforce: |value, topic| topic.rates.publish = value.rate(),
    }
    DISPATCH_RATE = "topicDispatchRate": DispatchRate {
        shape: Shape::ByCluster,
        namespace: Post "dispatchRate",
        topic: Post "dispatchRate",
        former: "clusterDispatchRate",
        setting: |it| dispatch(it, it.policies.topic_dispatch_messages, it.policies.topic_dispatch_bytes),
        enforce: |value, topic| topic.rates.dispatch = value.rate(),
    }
    SUBSCRIPTION_RATE = "subscriptionDispatchRate": DispatchRate {
        shape: Shape::ByCluster,
        namespace: Post "subscriptionDispatchRate",
        topic: Post "subscriptionDispatchRate",
        setting: default_subscription_rate,
        enforce: |value, topic| topic.rates.subscription_dispatch = value.rate(),
    }
    // `Layers::resolve` enforces every subscription's.
    ONE_SUBSCRIPTION_RATE = "dispatchRateBySubscription": DispatchRate {
        shape: Shape::BySubscription,
        topic: Post "{subscription}/dispatchRate",
        fallback: SUBSCRIPTION_RATE,
        setting: default_subscription_rate,
    }
    SUBSCRIBE_RATE = "clusterSubscribeRate": SubscribeRate {
        shape: Shape::ByCluster,
        namespace: Post "subscribeRate",
        topic: Post "subscribeRate",
        setting: |config| SubscribeRate {
            attempts: int(config.policies.subscribe_attempts),
            seconds: int(config.policies.subscribe_period_seconds),
        },
        enforce: |value, topic| topic.rates.subscribe = value.rate(),
    }
    RESOURCE_GROUP = "resource_group_name": Option<String> {
        namespace: Segment "resourcegroup",
        refers: ResourceGroup,
        setting: |_| None,
        enforce: |value, topic| topic.rates.resource_group = value,
    }

    AUTO_TOPIC = "autoTopicCreationOverride": AutoTopicCreation {
        namespace: Post "autoTopicCreation",
        admit: |value, config| value.check_count(config),
        setting: |config| AutoTopicCreation::new(
            config.policies.allow_auto_topic_creation,
            (config.policies.allow_auto_topic_creation_type == TopicType::Partitioned)
                .then_some(int(config.policies.default_num_partitions)),
        ),
        enforce: |value, topic| topic.auto_topic = value.outcome(),
    }
    AUTO_SUBSCRIPTION = "autoSubscriptionCreationOverride": AutoSubscriptionCreation {
        namespace: Post "autoSubscriptionCreation",
        topic: Post "autoSubscriptionCreation",
        setting: |config| AutoSubscriptionCreation { allowed: config.policies.allow_auto_subscription_creation },
        enforce: |value, topic| topic.auto_subscription = value.allowed,
    }
    SUBSCRIPTION_TYPES = "subscription_types_enabled": SubscriptionKinds {
        namespace: Post "subscriptionTypesEnabled",
        topic: Post "subscriptionTypesEnabled",
        unset: Unset::Blank("[]"),
        setting: |config| {
            let is_on = |kind: &_| *kind != SubscriptionKind::KeyShared || config.policies.key_shared_enabled;
            SubscriptionKinds(config.policies.subscription_types_enabled.iter().copied().filter(is_on).collect())
        },
        enforce: |value, topic| topic.disabled_subscription_types = value.others(),
    }
    ENCRYPTION = "encryption_required": Flag {
        namespace: Post "encryptionRequired",
        unset: Unset::Blank("false"),
        setting: |config| Flag(config.policies.encryption_require_on_producer),
        enforce: |value, topic| topic.encryption_required = value.0,
    }
    // Authorization reads it from the namespace's record.
    SUBSCRIPTION_AUTH_MODE = "subscription_auth_mode": SubscriptionAuthMode {
        namespace: Post "subscriptionAuthMode",
        unset: Unset::Blank("\"None\""),
        setting: |_| SubscriptionAuthMode::None,
    }
    PERSISTENCE = "persistence": Persistence {
        namespace: Post "persistence",
        topic: Post "persistence",
        admit: |value, config| value.check_sizes(config),
        setting: |_| Persistence::default(),
        enforce: |value, topic| topic.quorum = value.quorum(),
    }
    // Acknowledgements have no cap to pause at.
    PAUSE_ON_ACK_STATE = "dispatcherPauseOnAckStatePersistentEnabled": Flag {
        namespace: Switch "dispatcherPauseOnAckStatePersistent",
        topic: Switch "dispatcherPauseOnAckStatePersistent",
        unset: Unset::Shown("false"),
        topic_unset: "false",
        setting: |config| Flag(config.policies.pause_on_ack_state),
    }

    // `Layers::placement` enforces these two.
    REPLICATION = "replication_clusters": Clusters {
        namespace: Post "replication",
        topic: Post "replication",
        unset: Unset::Never,
        refers: Clusters,
        setting: |config| Clusters([config.network.cluster_name.clone()].into()),
    }
    ALLOWED_CLUSTERS = "allowed_clusters": Clusters {
        namespace: Post "allowedClusters",
        unset: Unset::Blank("[]"),
        refers: Clusters,
        setting: |_| Clusters([].into()),
    }
    REPLICATOR_RATE = "replicatorDispatchRate": DispatchRate {
        shape: Shape::ByCluster,
        namespace: Post "replicatorDispatchRate",
        topic: Post "replicatorDispatchRate",
        setting: |it| dispatch(it, it.policies.replicator_dispatch_messages, it.policies.replicator_dispatch_bytes),
        enforce: |value, topic| topic.rates.replicator = value.rate(),
    }

    // These four are resolved together, in `Layers::tiering`.
    OFFLOAD = "offload_policies": Offload {
        namespace: Post "offloadPolicies",
        topic: Post "offloadPolicies",
        removal: "removeOffloadPolicies",
        merged: true,
        admit: |value, config| value.check(config),
        setting: |config| Offload::of_broker(config),
    }
    OFFLOAD_SIZE = "offload_policies": Signed {
        shape: Shape::Field(THRESHOLD_BYTES),
        namespace: Put "offloadThreshold",
        unset: Unset::Blank("-1"),
        former: "offload_threshold",
        setting: |config| Signed(config.offload.newer_threshold_bytes.unwrap_or(config.offload.threshold_bytes)),
    }
    OFFLOAD_AGE = "offload_policies": Signed {
        shape: Shape::Field(THRESHOLD_SECONDS),
        namespace: Put "offloadThresholdInSeconds",
        unset: Unset::Blank("-1"),
        former: "offload_threshold_in_seconds",
        setting: |config| Signed(config.offload.threshold_seconds),
    }
    OFFLOAD_LAG = "offload_policies": Signed {
        shape: Shape::Field(DELETION_LAG),
        namespace: Put "offloadDeletionLagMs",
        former: "offload_deletion_lag_ms",
        setting: |config| Signed(config.offload.newer_deletion_lag_ms.unwrap_or(config.offload.deletion_lag_ms)),
    }

    // These cannot be set. They read as unset, so that tools which read every policy keep working.
    ENTRY_FILTERS = "entryFilters": EntryFilters {
        namespace: Post "entryFilters",
        topic: Post "entryFilters",
        setting: |_| EntryFilters::default(),
    }
    METRIC_LABELS = "allowed_topic_property_keys_for_metrics": MetricLabels {
        namespace: Post "allowedTopicPropertyKeysForMetrics",
        setting: |_| MetricLabels::default(),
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

fn dispatch(config: &Config, messages: i64, bytes: i64) -> DispatchRate {
    DispatchRate {
        messages: int(messages),
        bytes,
        relative: config.policies.dispatch_relative_to_publish_rate,
        seconds: 1,
    }
}

fn default_subscription_rate(config: &Config) -> DispatchRate {
    let (messages, bytes) = (
        config.policies.subscription_dispatch_messages,
        config.policies.subscription_dispatch_bytes,
    );
    dispatch(config, messages, bytes)
}
