//! The broker's value of each policy, and how often policies are checked.

use super::{MAX, MAX_INT};
use crate::config::{
    policy_names::{DeleteMode, OverQuota, Strategy},
    value::TopicType,
};

settings! {
    Policies, "Policies":

    /// Create a topic when a client first uses it.
    "allowAutoTopicCreation" allow_auto_topic_creation: bool = "true";
    /// What such a topic is: non-partitioned or partitioned.
    "allowAutoTopicCreationType" allow_auto_topic_creation_type: TopicType = "non-partitioned";
    /// Partitions of an automatically created partitioned topic.
    "defaultNumPartitions" default_num_partitions: u32 = "1", 1..=10_000;
    /// Create a durable subscription when a consumer first uses it.
    "allowAutoSubscriptionCreation" allow_auto_subscription_creation: bool = "true";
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
    "brokerDeleteInactiveTopicsEnabled" delete_inactive_topics_enabled: bool = "true";
    /// Which ones: delete_when_no_subscriptions or delete_when_subscriptions_caught_up.
    "brokerDeleteInactiveTopicsMode" delete_inactive_topics_mode: DeleteMode = "delete_when_no_subscriptions";
    /// How long such a topic must have been unused. Empty means the frequency below.
    "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds" delete_inactive_topics_after_seconds: Option<u32> = "";
    /// Longest that its deletion waits after that.
    "brokerDeleteInactiveTopicsFrequencySeconds" delete_inactive_topics_frequency_seconds: u32 = "60", 1..=MAX;
    /// Delete a partitioned topic too, once all its partitions are inactive.
    "brokerDeleteInactivePartitionedTopicMetadataEnabled" delete_inactive_partitioned_topics: bool = "false";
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
    "isAllowAutoUpdateSchemaEnabled" allow_auto_update_schema: bool = "true";
    /// Refuse a producer without a schema on a topic that has one.
    "isSchemaValidationEnforced" is_schema_validation_enforced: bool = "false";
    /// Another name for the setting above. Either turns it on.
    "schemaValidationEnforced" schema_validation_enforced: bool = "false";
}
