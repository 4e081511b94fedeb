//! Publishing, dispatch, transactions and compaction.

use super::MAX;

settings! {
    Messaging, "Messaging":

    /// Largest entry, in bytes.
    "maxMessageSize" max_message_size: u32 = "5242880", 1024..=134_217_728;
    /// Memory for sends that are not durable yet. Beyond it, the sockets of producers are paused.
    "maxMessagePublishBufferSizeInMB" max_message_publish_buffer_size_in_mb: u32 = "64", 1..=MAX;
    /// Messages per second that all topics together may be sent. 0 is no limit.
    live "brokerPublisherThrottlingMaxMessageRate" broker_publisher_throttling_max_message_rate: i64 = "0";
    /// Bytes per second that all topics together may be sent. 0 is no limit.
    live "brokerPublisherThrottlingMaxByteRate" broker_publisher_throttling_max_byte_rate: i64 = "0";
    /// Messages per second that all topics together may deliver. 0 is no limit.
    live "dispatchThrottlingRateInMsg" dispatch_throttling_rate_in_msg: i64 = "0";
    /// Bytes per second that all topics together may deliver. 0 is no limit.
    live "dispatchThrottlingRateInByte" dispatch_throttling_rate_in_byte: i64 = "0";
    /// Count a batch as one message towards dispatch rates.
    live "dispatchThrottlingOnBatchMessageEnabled" dispatch_throttling_on_batch_message_enabled: bool = "false";
    /// Apply dispatch rates also to subscriptions that are fewer than 1,000 entries behind.
    live "dispatchThrottlingOnNonBacklogConsumerEnabled" dispatch_throttling_on_non_backlog_consumer_enabled: bool = "true";
    /// Most producers that one host may have on a topic. 0 is no limit.
    "maxSameAddressProducersPerTopic" max_same_address_producers_per_topic: u32 = "0";
    /// Most consumers that one host may have on a topic. 0 is no limit.
    "maxSameAddressConsumersPerTopic" max_same_address_consumers_per_topic: u32 = "0";
    /// Bytes that a tenant with no cap of its own may store. 0 or -1 is no cap.
    live "tenantStorageQuotaDefaultLimitBytes" tenant_storage_quota_default_limit_bytes: i64 = "-1", -1..=i64::MAX;
    /// Remember acknowledgements of single messages within a batch.
    "acknowledgmentAtBatchIndexLevelEnabled" acknowledgment_at_batch_index_level_enabled: bool = "true";
    /// Give clients that ask for it each entry's broker time and message index.
    "exposingBrokerEntryMetadataToClientEnabled" exposing_broker_entry_metadata_to_client_enabled: bool = "false";
    /// Pause before a Failover consumer takes over from one that is still connected.
    "activeConsumerFailoverDelayTimeMillis" active_consumer_failover_delay_time_millis: u32 = "1000";
    /// Share out Key_Shared keys by consistent hashing rather than by splitting ranges.
    "subscriptionKeySharedUseConsistentHashing" subscription_key_shared_use_consistent_hashing: bool = "true";
    /// Points that each consumer has on the hash ring.
    "subscriptionKeySharedConsistentHashingReplicaPoints" subscription_key_shared_consistent_hashing_replica_points: u32 = "100", 1..=1000;
    /// Entries remembered for a busy Key_Shared consumer. Beyond that it rereads the log; no other consumer waits.
    "keySharedLookAheadMsgInReplayThresholdPerConsumer" key_shared_look_ahead_per_consumer: u32 = "2000";
    /// Deduplication forgets a producer name that has not been used for this long.
    "brokerDeduplicationProducerInactivityTimeoutMinutes" broker_deduplication_producer_inactivity_timeout_minutes: u32 = "360", 1..=MAX;
    /// Most producer names that deduplication remembers on one topic. The longest unused go first.
    "brokerDeduplicationMaxNumberOfProducers" broker_deduplication_max_number_of_producers: u32 = "10000", 1..=20_000;
    /// Run the transaction coordinator.
    "transactionCoordinatorEnabled" transaction_coordinator_enabled: bool = "false";
    /// Most open transactions on each coordinator. 0 is 100,000.
    "maxActiveTransactionsPerCoordinator" max_active_transactions_per_coordinator: u32 = "0", 0..=100_000;
    /// Most open transactions of one authenticated role, on all coordinators together. 0 is no limit.
    live "maxActiveTransactionsPerRole" max_active_transactions_per_role: u32 = "10000";
    /// Longest timeout that a transaction may ask for. An open one holds its topics' consumers back.
    live "maxTransactionTimeoutSeconds" max_transaction_timeout_seconds: u32 = "86400", 1..=MAX;
    /// Keep messages without a key when compacting.
    "topicCompactionRetainNullKey" topic_compaction_retain_null_key: bool = "false";
    /// Memory for the keys of all running compactions. A topic with more keys takes several passes.
    "compactionMemorySizeMB" compaction_memory_size_mb: u32 = "64", 1..=MAX;
    /// Longest topic pattern, without its scheme, that the broker matches. Clients filter by longer ones themselves.
    "subscriptionPatternMaxLength" subscription_pattern_max_length: u32 = "50", 0..=10_000;
    /// Serve non-persistent topics.
    "enableNonPersistentTopics" enable_non_persistent_topics: bool = "true";
}
