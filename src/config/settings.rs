//! Every setting, declared once: key, type, default, allowed range and help.

use std::net::IpAddr;

use super::listeners::{Host, Listener};
use super::policy_names::{DeleteMode, OverQuota, Strategy};
use super::value::{Digest, Provider, Secret, TopicType, Value};

pub struct Declaration {
    pub key: &'static str,
    pub default: &'static str,
    pub help: &'static [&'static str],
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $key:literal $field:ident: $type:ty = $default:literal $(, $range:expr)?;)*) => {
        #[derive(Clone, Debug)]
        pub struct Config { $($(#[doc = $help])+ pub $field: $type,)* }

        pub const DECLARATIONS: &[Declaration] =
            &[$(Declaration { key: $key, default: $default, help: &[$($help),+] },)*];

        impl Default for Config {
            fn default() -> Self {
                Self { $($field: Value::parse($default).expect("declared defaults parse"),)* }
            }
        }

        impl Config {
            /// `None` for an unknown key. An error says what the value should have been.
            pub(super) fn set(&mut self, key: &str, text: &str) -> Option<Result<(), String>> {
                Some(match key {
                    $($key => <$type>::parse(text).and_then(|value| {
                        $(if !$range.contains(&value) {
                            return Err(format!("from {} to {}", $range.start(), $range.end()));
                        })?
                        self.$field = value;
                        Ok(())
                    }),)*
                    _ => return None,
                })
            }
        }
    };
}

const MAX_INT: i64 = i32::MAX as i64;
const MAX: u32 = i32::MAX as u32;

settings! {
    /// Port of the binary protocol. 0 picks a free one. Empty beside a TLS port closes it.
    "brokerServicePort" broker_service_port: Option<u16> = "6650";
    /// Port of the admin API, HTTP lookup and metrics. 0 picks a free one. Empty beside a TLS port closes it.
    "webServicePort" web_service_port: Option<u16> = "8080";
    /// Address to listen on. 0.0.0.0 opens the broker to other machines.
    "bindAddress" bind_address: IpAddr = "127.0.0.1";
    /// Host name that lookups give to clients. Empty means localhost.
    "advertisedAddress" advertised_address: Option<String> = "";
    /// Addresses that lookups give by listener name, as a list of name:scheme://host:port.
    "advertisedListeners" advertised_listeners: Vec<Listener<Host>> = "";
    /// The listener for lookups that name none. Empty means the first.
    "internalListenerName" internal_listener_name: Option<String> = "";
    /// More ports, as a list of name:scheme://ip:port. Lookups through one default to its listener.
    "bindAddresses" bind_addresses: Vec<Listener<IpAddr>> = "";
    /// Name of this cluster.
    "clusterName" cluster_name: String = "standalone";
    /// A connection that is silent this long is pinged, and closed after as long again. 0 turns this off.
    "keepAliveIntervalSeconds" keep_alive_interval_seconds: u32 = "30";
    /// How long a client has to answer a ping when another one wants its producer name or Exclusive subscription.
    "connectionLivenessCheckTimeoutMillis" connection_liveness_check_timeout_millis: u32 = "5000", 1..=MAX;
    /// Most connections to the binary protocol port. 0 leaves only the limit on open files.
    "brokerMaxConnections" broker_max_connections: u32 = "0";
    /// How long a shutdown may wait for writes and acknowledgements to become durable.
    "brokerShutdownTimeoutMs" broker_shutdown_timeout_ms: u32 = "60000", 1..=MAX;
    /// Largest entry, in bytes.
    "maxMessageSize" max_message_size: u32 = "5242880", 1024..=134_217_728;
    /// Memory for sends that are not durable yet. Beyond it, the sockets of producers are paused.
    "maxMessagePublishBufferSizeInMB" max_message_publish_buffer_size_in_mb: u32 = "64", 1..=MAX;

    /// Port of the binary protocol over TLS. 0 picks a free one.
    "brokerServicePortTls" broker_service_port_tls: Option<u16> = "";
    /// Port of the admin API over TLS. 0 picks a free one.
    "webServicePortTls" web_service_port_tls: Option<u16> = "";
    /// Refuse to start without a TLS port.
    "tlsEnabled" tls_enabled: bool = "false";
    /// The broker's certificate, followed by any intermediate ones, as PEM.
    "tlsCertificateFilePath" tls_certificate_file_path: Option<String> = "";
    /// The unencrypted private key of that certificate, as PEM.
    "tlsKeyFilePath" tls_key_file_path: Option<String> = "";
    /// The authorities whose client certificates are trusted, as PEM.
    "tlsTrustCertsFilePath" tls_trust_certs_file_path: Option<String> = "";
    /// TLS ports take no client without a trusted certificate.
    "tlsRequireTrustedClientCertOnConnect" tls_require_trusted_client_cert_on_connect: bool = "false";
    /// TLS versions allowed for the binary protocol. Empty means TLSv1.3,TLSv1.2.
    "tlsProtocols" tls_protocols: Vec<String> = "";
    /// Cipher suites allowed for the binary protocol, by their standard names. Empty means all that Geminga has.
    "tlsCiphers" tls_ciphers: Vec<String> = "";
    /// TLS versions allowed for HTTPS.
    "webServiceTlsProtocols" web_service_tls_protocols: Vec<String> = "";
    /// Cipher suites allowed for HTTPS.
    "webServiceTlsCiphers" web_service_tls_ciphers: Vec<String> = "";

    /// Every client must have a role.
    "authenticationEnabled" authentication_enabled: bool = "false";
    /// Full names of Pulsar's classes AuthenticationProviderTls, AuthenticationProviderToken and AuthenticationProviderBasic.
    "authenticationProviders" authentication_providers: Vec<Provider> = "";
    /// The role of clients without credentials. Empty refuses them.
    "anonymousUserRole" anonymous_user_role: Option<String> = "";
    /// How often a connection's credentials are checked for expiry, and how long it has to renew them.
    "authenticationRefreshCheckSeconds" authentication_refresh_check_seconds: u32 = "60", 1..=MAX;
    /// The metrics page needs credentials too.
    "authenticateMetricsEndpoint" authenticate_metrics_endpoint: bool = "false";
    /// The secret that tokens are signed with: a file: or data: URL, a path, or base64.
    "tokenSecretKey" token_secret_key: Option<Secret> = "";
    /// The public key that verifies tokens if there is no secret, spelled the same ways.
    "tokenPublicKey" token_public_key: Option<String> = "";
    /// The algorithm of that key: RS256, RS384, RS512, PS256, PS384, PS512, ES256 or ES384.
    "tokenPublicAlg" token_public_alg: String = "RS256";
    /// The claim that holds a token's role.
    "tokenAuthClaim" token_auth_claim: String = "sub";
    /// The claim that holds a token's audience. Empty means aud.
    "tokenAudienceClaim" token_audience_claim: Option<String> = "";
    /// The audience that tokens must have. Empty takes any.
    "tokenAudience" token_audience: Option<String> = "";
    /// How far a token may be outside its time of validity.
    "tokenAllowedClockSkewSeconds" token_allowed_clock_skew_seconds: u32 = "0";
    /// The htpasswd list for basic authentication: a file: or data: URL, a path, or base64.
    "basicAuthConf" basic_auth_conf: Option<Secret> = "";
    /// A role may do only what it is granted.
    "authorizationEnabled" authorization_enabled: bool = "false";
    /// Roles that may do anything.
    "superUserRoles" super_user_roles: Vec<String> = "";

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

    /// Bookies that a ledger is striped over. Empty means 3, or all bookies if there are fewer.
    "managedLedgerDefaultEnsembleSize" managed_ledger_default_ensemble_size: Option<u32> = "";
    /// Copies of each entry. Empty means 2, or 1 on an ensemble of one.
    "managedLedgerDefaultWriteQuorum" managed_ledger_default_write_quorum: Option<u32> = "";
    /// Copies that must be fsynced before a receipt. Empty means 2, or 1 if there is one copy.
    "managedLedgerDefaultAckQuorum" managed_ledger_default_ack_quorum: Option<u32> = "";
    /// Checksum of entries in new ledgers: CRC32C, CRC32, MAC or DUMMY.
    "managedLedgerDigestType" managed_ledger_digest_type: Digest = "CRC32C";
    /// A ledger rolls over at this many entries, once it has reached the minimum age.
    "managedLedgerMaxEntriesPerLedger" managed_ledger_max_entries_per_ledger: u32 = "50000", 1..=MAX;
    /// A ledger rolls over at this size, whatever its age.
    "managedLedgerMaxSizePerLedgerMbytes" managed_ledger_max_size_per_ledger_mbytes: u32 = "2048", 1..=MAX;
    /// Minimum age for a rollover by entries.
    "managedLedgerMinLedgerRolloverTimeMinutes" managed_ledger_min_ledger_rollover_time_minutes: u32 = "10";
    /// A ledger rolls over at this age, on an idle topic too.
    "managedLedgerMaxLedgerRolloverTimeMinutes" managed_ledger_max_ledger_rollover_time_minutes: u32 = "240", 1..=MAX;
    /// A cursor's ledger is replaced by a fresh snapshot at this many entries.
    "managedLedgerCursorMaxEntriesPerLedger" managed_ledger_cursor_max_entries_per_ledger: u32 = "50000", 1..=MAX;
    /// Memory for entries on their way to consumers, over all topics.
    "managedLedgerCacheSizeMB" managed_ledger_cache_size_mb: u32 = "96";
    /// How long an entry stays in that cache.
    "managedLedgerCacheEvictionTimeThresholdMillis" managed_ledger_cache_eviction_time_threshold_millis: u32 = "1000", 1..=MAX;
    /// Memory for reads from bookies that are under way.
    "managedLedgerMaxReadsInFlightSizeInMB" managed_ledger_max_reads_in_flight_size_in_mb: u32 = "32", 1..=65_536;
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

    /// Share of a disk in use at which its bookie turns read-only.
    "diskUsageThreshold" disk_usage_threshold: f64 = "0.95", 0.001..=0.999;
    /// Share of a disk in use at which consumed ledgers are deleted at once.
    "diskUsageWarnThreshold" disk_usage_warn_threshold: f64 = "0.90", 0.001..=0.999;
    /// Size at which a journal segment is sealed. It is never above 64, and is less on a small disk.
    "journalMaxSizeMB" journal_max_size_mb: u32 = "64", 1..=MAX;
    /// Memory for the latest writes, over all bookies of the process. Empty means 16.
    "dbStorage_writeCacheMaxSizeMb" write_cache_mb: Option<u32> = "";
    /// Memory for what was read ahead, over all bookies of the process. Empty means 32.
    "dbStorage_readAheadCacheMaxSizeMb" read_cache_mb: Option<u32> = "";
    /// A segment with less than this share of live data is rewritten within seconds. 0 turns this off.
    "minorCompactionThreshold" minor_compaction_threshold: f64 = "0.2", -1.0..=1.0;
    /// A segment with less than this share of live data is rewritten after a minute. 0 turns this off.
    "majorCompactionThreshold" major_compaction_threshold: f64 = "0.5", -1.0..=1.0;
    /// Milliseconds between a bookie's searches for deleted ledgers that it was not told about.
    "gcWaitTime" gc_wait_time_ms: u32 = "900000", 1..=MAX;
}
