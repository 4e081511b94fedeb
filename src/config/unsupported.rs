//! Pulsar's keys for things that Geminga lacks and that it would be unsafe or wrong to ignore.
//! Left off, as they are in Pulsar's stock files, they are accepted. Turned on, they stop start-up.

/// Which values leave the feature off. An empty value always does.
#[derive(Clone, Copy)]
pub enum Off {
    Empty,
    Is(&'static str),
    /// Zero or negative.
    NoLimit,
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
                Off::Empty => false,
                Off::Is(off) => value.eq_ignore_ascii_case(off),
                Off::NoLimit => value.parse().is_ok_and(|limit: f64| limit <= 0.0),
            }
    }
}

pub fn find(key: &str) -> Option<&'static Unsupported> {
    UNSUPPORTED.iter().find(|row| row.keys.contains(&key))
}

/// Values that Pulsar's stock `standalone.conf` has, and what Geminga does instead. They get a
/// warning rather than a refusal, since nobody chose them.
pub const OVERRIDDEN: &[(&str, &str, &str)] = &[(
    "journalSyncData",
    "false",
    "every write is fsynced before its receipt",
)];

const FALSE: Off = Off::Is("false");

macro_rules! unsupported {
    ($($feature:literal, $off:expr => $($key:literal)+;)*) => {
        pub const UNSUPPORTED: &[Unsupported] =
            &[$(Unsupported { feature: $feature, off: $off, keys: &[$($key),+] },)*];
    };
}

unsupported! {
    "unverified client certificates", FALSE => "tlsAllowInsecureConnection";
    "Java key stores", FALSE => "tlsEnabledWithKeyStore";
    "a prefix on token settings", Off::Empty => "tokenSettingPrefix";
    "other authorization providers", Off::Is("org.apache.pulsar.broker.authorization.PulsarAuthorizationProvider") =>
        "authorizationProvider";
    "the HAProxy protocol", FALSE => "haProxyProtocolEnabled" "webServiceHaProxyProtocolEnabled";
    "leaving backlog quotas unchecked", Off::Is("true") => "backlogQuotaCheckEnabled";
    "skipping unreadable data", FALSE => "autoSkipNonRecoverableData";
    "an external metadata store", Off::Empty =>
        "metadataStoreUrl" "configurationMetadataStoreUrl" "zookeeperServers"
        "configurationStoreServers" "globalZookeeperServers" "bookkeeperMetadataServiceUri"
        "metadataServiceUri" "zkServers";
    "a bookie port", Off::Empty => "bookiePort";
    "bookie folders outside --data-dir", Off::Empty =>
        "journalDirectory" "journalDirectories" "ledgerDirectories" "indexDirectories";
    "tiered storage", Off::Empty => "managedLedgerOffloadDriver";
    "Pulsar Functions", FALSE => "functionsWorkerEnabled";
    "Java plug-ins", Off::Empty =>
        "brokerInterceptors" "entryFilterNames" "messagingProtocols" "additionalServlets"
        "brokerEntryPayloadProcessors";
}
