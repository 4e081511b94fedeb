//! The broker's value of each policy, and how often policies are checked.

use super::{MAX, MAX_INT};
use crate::config::{
    policy_names::{DeleteMode, OverQuota, SplitAlgorithm, Strategy, SubscriptionKind},
    value::TopicType,
};

/// Of one topic, whatever the settings say.
pub const MAX_PARTITIONS: u32 = 10_000;

settings! {
    Policies, "Policies":

    /// Create a topic when a client first uses it.
    live "allowAutoTopicCreation" allow_auto_topic_creation: bool = "true";
    /// What such a topic is: non-partitioned or partitioned.
    live "allowAutoTopicCreationType" allow_auto_topic_creation_type: TopicType = "non-partitioned";
    /// Partitions of an automatically created partitioned topic.
    live "defaultNumPartitions" default_num_partitions: u32 = "1", 1..=MAX_PARTITIONS;
    /// Create a durable subscription when a consumer first uses it.
    live "allowAutoSubscriptionCreation" allow_auto_subscription_creation: bool = "true";
    /// Unacknowledged messages at which a Shared or Key_Shared consumer gets no more. 0 is no limit.
    "maxUnackedMessagesPerConsumer" max_unacked_messages_per_consumer: u32 = "50000";
    /// The same for all consumers of a subscription together. Redeliveries still go out.
    "maxUnackedMessagesPerSubscription" max_unacked_messages_per_subscription: u32 = "200000";
    /// Keep consumed ledgers this long. -1 is for ever; 0 here or in the size keeps nothing.
    "defaultRetentionTimeInMinutes" default_retention_time_in_minutes: i64 = "0", -1..=i64::from(MAX);
    /// Keep consumed ledgers while a topic is no larger than this. -1 is no limit.
    "defaultRetentionSizeInMB" default_retention_size_in_mb: i64 = "0", -1..=i64::from(MAX);
    /// How long consumed ledgers outlast a restart or a rollover where no retention is set.
    "retentionCheckIntervalInSeconds" retention_check_interval_in_seconds: u32 = "120", 1..=MAX;
    /// Acknowledge a message for every subscription once it is this old. 0 is never.
    "ttlDurationDefaultInSeconds" ttl_duration_default_in_seconds: u32 = "0", 0..=MAX;
    /// Longest that expired messages stay on a topic that is not loaded. A loaded one acts at once.
    "messageExpiryCheckIntervalInMinutes" message_expiry_check_interval_in_minutes: u32 = "5", 1..=MAX;
    /// Delete a subscription that has had no consumer for this long. 0 is never.
    "subscriptionExpirationTimeMinutes" subscription_expiration_time_minutes: u32 = "0", 0..=MAX;
    /// Longest that an expired subscription stays on a topic that is not loaded.
    "subscriptionExpiryCheckIntervalInMinutes" subscription_expiry_check_interval_in_minutes: u32 = "5", 1..=MAX;
    /// Quota on the bytes of a topic's largest backlog. -1 is none.
    "backlogQuotaDefaultLimitBytes" backlog_quota_default_limit_bytes: i64 = "-1";
    /// The same in GiB. If above 0, it takes the place of the limit in bytes.
    "backlogQuotaDefaultLimitGB" backlog_quota_default_limit_gb: f64 = "-1", -1.0..=1e9;
    /// Quota on the age of a topic's oldest unacknowledged message. -1 is none.
    "backlogQuotaDefaultLimitSecond" backlog_quota_default_limit_second: i64 = "-1", -1..=MAX_INT;
    /// What a quota does: producer_request_hold, producer_exception or consumer_backlog_eviction.
    "backlogQuotaDefaultRetentionPolicy" backlog_quota_default_action: OverQuota = "producer_request_hold";
    /// Longest that eviction waits on a topic that is not loaded.
    "backlogQuotaCheckIntervalInSeconds" backlog_quota_check_interval_in_seconds: u32 = "60", 1..=MAX;
    /// Delete topics that are no longer used and retain nothing.
    live "brokerDeleteInactiveTopicsEnabled" delete_inactive_topics_enabled: bool = "true";
    /// Which ones: delete_when_no_subscriptions or delete_when_subscriptions_caught_up.
    live "brokerDeleteInactiveTopicsMode" delete_inactive_topics_mode: DeleteMode = "delete_when_no_subscriptions";
    /// How long such a topic must have been unused. Empty means the frequency below.
    live "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds" delete_inactive_topics_after_seconds: Option<u32> = "";
    /// Pulsar's pause between checks. Geminga deletes a topic when it is due, or up to this much later if it is not loaded.
    live "brokerDeleteInactiveTopicsFrequencySeconds" delete_inactive_topics_frequency_seconds: u32 = "60", 1..=MAX;
    /// Delete a partitioned topic too, once all its partitions are inactive.
    live "brokerDeleteInactivePartitionedTopicMetadataEnabled" delete_inactive_partitioned_topics: bool = "false";
    /// Drop a message that its producer has sent before.
    "brokerDeduplicationEnabled" broker_deduplication_enabled: bool = "false";
    /// Hold messages back until their delivery time, on Shared and Key_Shared subscriptions.
    "delayedDeliveryEnabled" delayed_delivery_enabled: bool = "true";
    /// Reported as the tick of delayed delivery, which itself waits for no tick.
    "delayedDeliveryTickTimeMillis" delayed_delivery_tick_time_millis: u32 = "1000";
    /// Compact a topic once this many of its bytes are not compacted. 0 is never.
    "brokerServiceCompactionThresholdInBytes" compaction_threshold_in_bytes: i64 = "0", 0..=i64::MAX;
    /// Which new schemas a topic takes: FULL, BACKWARD or FORWARD, each also with _TRANSITIVE, ALWAYS_COMPATIBLE or ALWAYS_INCOMPATIBLE.
    "schemaCompatibilityStrategy" schema_compatibility_strategy: Strategy = "FULL";
    /// Let clients register new schema versions.
    live "isAllowAutoUpdateSchemaEnabled" allow_auto_update_schema: bool = "true";
    /// Refuse a producer without a schema on a topic that has one.
    "isSchemaValidationEnforced" is_schema_validation_enforced: bool = "false";
    /// Another name for the setting above. Either turns it on.
    "schemaValidationEnforced" schema_validation_enforced: bool = "false";
    /// Longest that deduplication's state goes without a checkpoint while it changes. 0 is no limit.
    "brokerDeduplicationSnapshotIntervalSeconds" deduplication_snapshot_interval_seconds: i64 = "120", -1..=MAX_INT;
    /// Refuse a message that is to be delivered later than this from now. 0 is no limit.
    "delayedDeliveryMaxDelayInMillis" delayed_delivery_max_delay_in_millis: i64 = "0";
    /// The subscription types that consumers may use.
    live "subscriptionTypesEnabled" subscription_types_enabled: Vec<SubscriptionKind> = "Exclusive,Shared,Failover,Key_Shared";
    /// If false, takes Key_Shared off that list.
    live "subscriptionKeySharedEnable" key_shared_enabled: bool = "true";
    /// Refuse producers and messages that are not encrypted, in every namespace.
    "encryptionRequireOnProducer" encryption_require_on_producer: bool = "false";
    /// Only reported. Acknowledgements have no cap at which dispatch would pause.
    live "dispatcherPauseOnAckStatePersistentEnabled" pause_on_ack_state: bool = "false";

    /// Most tenants. 0 is no limit.
    live "maxTenants" max_tenants: i64 = "0", -1..=MAX_INT;
    /// Most namespaces of one tenant. 0 is no limit.
    live "maxNamespacesPerTenant" max_namespaces_per_tenant: i64 = "0", -1..=MAX_INT;
    /// Most topics in one namespace, where each partition counts. 0 is no limit.
    live "maxTopicsPerNamespace" max_topics_per_namespace: i64 = "0", -1..=MAX_INT;
    /// Most partitions of one topic. 0 or -1 is 10,000.
    live "maxNumPartitionsPerPartitionedTopic" max_partitions: i64 = "0", -1..=MAX_INT;
    /// Most producers on one topic. 0 is no limit.
    "maxProducersPerTopic" max_producers_per_topic: i64 = "0", -1..=MAX_INT;
    /// Most consumers on one topic. 0 is no limit.
    "maxConsumersPerTopic" max_consumers_per_topic: i64 = "0", -1..=MAX_INT;
    /// Most consumers on one subscription. 0 is no limit.
    "maxConsumersPerSubscription" max_consumers_per_subscription: i64 = "0", -1..=MAX_INT;
    /// Most subscriptions on one topic. 0 is no limit.
    "maxSubscriptionsPerTopic" max_subscriptions_per_topic: i64 = "0", -1..=MAX_INT;
    /// Largest ensemble that a persistence policy may ask for.
    "managedLedgerMaxEnsembleSize" max_ensemble_size: u32 = "5", 1..=64;
    /// Largest write quorum that a persistence policy may ask for.
    "managedLedgerMaxWriteQuorum" max_write_quorum: u32 = "5", 1..=64;
    /// Largest ack quorum that a persistence policy may ask for.
    "managedLedgerMaxAckQuorum" max_ack_quorum: u32 = "5", 1..=64;

    /// Messages a second that one topic takes. 0 is no limit.
    live "maxPublishRatePerTopicInMessages" topic_publish_messages: i64 = "0", -1..=MAX_INT;
    /// The same in bytes.
    live "maxPublishRatePerTopicInBytes" topic_publish_bytes: i64 = "0";
    /// Messages a second that one topic delivers, over all its subscriptions. 0 is no limit.
    live "dispatchThrottlingRatePerTopicInMsg" topic_dispatch_messages: i64 = "0", -1..=MAX_INT;
    /// The same in bytes.
    live "dispatchThrottlingRatePerTopicInByte" topic_dispatch_bytes: i64 = "0";
    /// Messages a second that one subscription delivers. 0 is no limit.
    live "dispatchThrottlingRatePerSubscriptionInMsg" subscription_dispatch_messages: i64 = "0", -1..=MAX_INT;
    /// The same in bytes.
    live "dispatchThrottlingRatePerSubscriptionInByte" subscription_dispatch_bytes: i64 = "0";
    /// Messages a second that a topic replicates to one cluster. 0 is no limit.
    live "dispatchThrottlingRatePerReplicatorInMsg" replicator_dispatch_messages: i64 = "0", -1..=MAX_INT;
    /// The same in bytes.
    live "dispatchThrottlingRatePerReplicatorInByte" replicator_dispatch_bytes: i64 = "0";
    /// Count those dispatch rates on top of the topic's publish rate.
    live "dispatchThrottlingRateRelativeToPublishRate" dispatch_relative_to_publish_rate: bool = "false";
    /// Times that one consumer may subscribe to a topic in each period. 0 is no limit.
    live "subscribeThrottlingRatePerConsumer" subscribe_attempts: i64 = "0", -1..=MAX_INT;
    /// That period.
    live "subscribeRatePeriodPerConsumerInSecond" subscribe_period_seconds: u32 = "30", 0..=MAX;

    /// Let a namespace be deleted with all its topics.
    live "forceDeleteNamespaceAllowed" force_delete_namespace_allowed: bool = "false";
    /// Let a tenant be deleted with all its namespaces, if the setting above allows that too.
    live "forceDeleteTenantAllowed" force_delete_tenant_allowed: bool = "false";
    /// Bundles of a new namespace.
    live "defaultNumberOfNamespaceBundles" default_bundles: u32 = "4", 1..=4096;
    /// How a bundle is split unless the request says: range_equally_divide, topic_count_equally_divide, specified_positions_divide or flow_or_qps_equally_divide.
    live "defaultNamespaceBundleSplitAlgorithm" default_split_algorithm: SplitAlgorithm = "range_equally_divide";
    /// Messages a second, in and out, that a split by flow leaves to each bundle.
    live "loadBalancerNamespaceBundleMaxMsgRate" bundle_max_message_rate: u32 = "30000";
    /// The same in MiB.
    live "loadBalancerNamespaceBundleMaxBandwidthMbytes" bundle_max_bandwidth_mb: u32 = "100";
    /// How far above one of those a bundle must be for a split by flow.
    live "flowOrQpsDifferenceThresholdPercentage" bundle_excess_percent: u32 = "10";
}

impl Policies {
    pub fn most_partitions(&self) -> u32 {
        match u32::try_from(self.max_partitions) {
            Ok(0) | Err(_) => MAX_PARTITIONS,
            Ok(limit) => limit.min(MAX_PARTITIONS),
        }
    }
}
