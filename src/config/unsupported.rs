//! Pulsar's keys for things that Geminga lacks and that it would be unsafe or wrong to ignore.
//! Left off, as they are in Pulsar's stock files, they are accepted. Turned on, they stop start-up.

pub const PULSAR_PACKAGE: &str = "org.apache.pulsar.";

/// Which values leave the feature off. An empty value always does.
#[derive(Clone, Copy)]
pub enum Off {
    Empty,
    /// As `Empty`, for a value that no message may repeat.
    NoSecret,
    Among(&'static [&'static str]),
    /// Zero or negative.
    NoLimit,
    /// A list of Pulsar's own classes, whose work Geminga does in its own way.
    BuiltIn,
}

pub struct Unsupported {
    pub feature: &'static str,
    pub off: Off,
    pub keys: &'static [&'static str],
}

impl Unsupported {
    pub fn is_off(&self, value: &str) -> bool {
        value.is_empty()
            || match self.off {
                Off::Empty | Off::NoSecret => false,
                Off::Among(offs) => offs.iter().any(|off| value.eq_ignore_ascii_case(off)),
                Off::NoLimit => value.parse().is_ok_and(|limit: f64| limit <= 0.0),
                Off::BuiltIn => (value.split(',').map(str::trim))
                    .all(|class| class.is_empty() || class.starts_with(PULSAR_PACKAGE)),
            }
    }

    pub fn may_be_secret(&self) -> bool {
        matches!(self.off, Off::NoSecret)
    }
}

pub fn find(key: &str) -> Option<&'static Unsupported> {
    UNSUPPORTED.iter().find(|row| row.keys.contains(&key))
}

pub fn keys() -> impl Iterator<Item = &'static str> {
    UNSUPPORTED.iter().flat_map(|row| row.keys).copied()
}

/// Values that Pulsar's stock files have or that only lift a safeguard, and what Geminga does
/// instead. They get a warning rather than a refusal.
pub const OVERRIDDEN: &[(&str, &str, &str)] = &[
    ("journalSyncData", "false", FSYNCED),
    ("journalWriteData", "false", FSYNCED),
    ("managedLedgerMaxReadsInFlightSizeInMB", "0", BOUNDED),
    ("maxMessagePublishBufferSizeInMB", "-1", BOUNDED),
    (
        "topicLevelPoliciesEnabled",
        "false",
        "a topic can always have policies of its own",
    ),
];
const FSYNCED: &str = "every write is fsynced before its receipt";
const BOUNDED: &str = "memory is always bounded, so the default holds";

const FALSE: Off = Off::Among(&["false"]);
const TRUE: Off = Off::Among(&["true"]);

macro_rules! unsupported {
    ($($feature:literal, $off:expr => $($key:literal)+;)*) => {
        pub const UNSUPPORTED: &[Unsupported] =
            &[$(Unsupported { feature: $feature, off: $off, keys: &[$($key),+] },)*];
    };
}

unsupported! {
    "other names for replicators", Off::Among(&["pulsar.repl"]) => "replicatorPrefix";
    "unverified client certificates", FALSE => "tlsAllowInsecureConnection";
    "Java key stores", FALSE => "tlsEnabledWithKeyStore";
    "Java key stores", Off::NoSecret =>
        "tlsKeyStorePassword" "tlsTrustStorePassword";
    "choosing a TLS provider", Off::Among(&["OpenSSL"]) => "tlsProvider";
    "choosing a TLS provider", Off::Among(&["Conscrypt"]) => "webServiceTlsProvider";
    "TLS factory plug-ins", Off::Among(&["org.apache.pulsar.common.util.DefaultPulsarSslFactory"]) =>
        "sslFactoryPlugin";
    "TLS factory plug-ins", Off::NoSecret => "sslFactoryPluginParams";
    "SASL and Kerberos", Off::Among(&[".*pulsar.*"]) => "saslJaasClientAllowedIds";
    "SASL and Kerberos", Off::Among(&["PulsarBroker", "Broker"]) =>
        "saslJaasServerSectionName" "saslJaasBrokerSectionName";
    "SASL and Kerberos", Off::Among(&["/usr/bin/kinit"]) => "kinitCommand";
    "SASL and Kerberos", Off::NoSecret => "saslJaasServerRoleTokenSignerSecretPath";
    "Athenz", Off::Empty => "athenzDomainNames";
    "finding OpenID issuers through Kubernetes", Off::Among(&["DISABLED"]) =>
        "openIDFallbackDiscoveryMode";
    "a prefix on token settings", Off::Empty => "tokenSettingPrefix";
    "requiring HTTP clients to name their method", FALSE => "strictAuthMethod";
    "hiding roles in the log", Off::Among(&["NONE"]) => "authenticationRoleLoggingAnonymizer";
    "other authorization providers, such as that for multi-role tokens",
        Off::Among(&["org.apache.pulsar.broker.authorization.PulsarAuthorizationProvider"]) =>
        "authorizationProvider";
    "grants on topics that do not exist", FALSE => "allowAclChangesOnNonExistentTopics";
    "authenticating to bookies by anything but TLS", Off::NoSecret =>
        "bookkeeperClientAuthenticationPlugin" "bookkeeperClientAuthenticationParameters"
        "bookieAuthProviderFactoryClass" "authorizedRoles" "managedLedgerPassword";
    "refusing clients by their version", FALSE => "clientLibraryVersionCheckEnabled";
    "topic properties as labels of metrics", FALSE => "exposeCustomTopicMetricLabelsEnabled";
    "the HAProxy protocol", FALSE => "haProxyProtocolEnabled" "webServiceHaProxyProtocolEnabled";
    "refusing unknown fields in requests", FALSE => "httpRequestsFailOnUnknownPropertiesEnabled";
    "this limit", Off::NoLimit =>
        "maxUnackedMessagesPerBroker";
    "turning persistent topics off", TRUE => "enablePersistentTopics";
    "stricter rules for names", FALSE => "strictTopicNameEnabled" "strictlyVerifySubscriptionName";
    "leaving backlog quotas unchecked", TRUE => "backlogQuotaCheckEnabled";
    "exempting subscriptions from expiry", Off::Empty => "additionalSystemCursorNames";
    "compaction by anything but the order of publishing",
        Off::Among(&["org.apache.pulsar.compaction.PulsarCompactionServiceFactory"]) =>
        "compactionServiceFactoryClassName";
    "skipping unreadable data", FALSE =>
        "autoSkipNonRecoverableData" "managedLedgerForceRecovery" "schemaLedgerForceRecovery";
    "refusing writes that cannot keep to racks or groups", FALSE =>
        "bookkeeperClientEnforceMinNumRacksPerWriteQuorum" "strictBookieAffinityEnabled";
    "one group of bookies for a whole broker", Off::Empty => "bookkeeperClientIsolationGroups";
    "copying metadata to other clusters", Off::Empty =>
        "metadataSyncEventTopic" "configurationMetadataSyncEventTopic";
    "bookie folders other than journalDirectories", Off::Empty =>
        "journalDirectory" "ledgerDirectories" "indexDirectories";
    "assuming another AWS role for tiered storage", Off::Empty => "s3ManagedLedgerOffloadRole";
    "package management", FALSE => "enablePackagesManagement";
    "Java plug-ins", Off::Empty =>
        "brokerInterceptors" "entryFilterNames" "messagingProtocols" "additionalServlets"
        "brokerEntryPayloadProcessors" "topicFactoryClassName";
    "Java plug-ins", Off::BuiltIn =>
        "brokerEntryMetadataInterceptors" "delayedDeliveryTrackerFactoryClassName"
        "dispatchRateLimiterFactoryClassName" "managedLedgerStorageClassName"
        "pulsarResourcesExtendedClassName" "schemaRegistryCompatibilityCheckers"
        "schemaRegistryStorageClassName" "topicBundleAssignmentStrategy"
        "topicPoliciesServiceClassName" "transactionBufferProviderClassName"
        "transactionMetadataStoreProviderClassName" "transactionPendingAckStoreProviderClassName";
}
