//! Publishing, dispatch, transactions and compaction.

use super::MAX;

settings! {
    Messaging, "Messaging":

    /// Largest entry, in bytes.
    "maxMessageSize" max_message_size: u32 = "5242880", 1024..=134_217_728;
    /// Memory for sends that are not durable yet. Beyond it, the sockets of producers are paused.
    "maxMessagePublishBufferSizeInMB" max_message_publish_buffer_size_in_mb: u32 = "64", 1..=MAX;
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
    /// Keep messages without a key when compacting.
    "topicCompactionRetainNullKey" topic_compaction_retain_null_key: bool = "false";
    /// Memory for the keys of all running compactions. A topic with more keys takes several passes.
    "compactionMemorySizeMB" compaction_memory_size_mb: u32 = "64", 1..=MAX;
    /// Longest topic pattern, without its scheme, that the broker matches. Clients filter by longer ones themselves.
    "subscriptionPatternMaxLength" subscription_pattern_max_length: u32 = "50", 0..=10_000;
    /// Serve non-persistent topics.
    "enableNonPersistentTopics" enable_non_persistent_topics: bool = "true";
}
