//! Where a cluster keeps its metadata.

use crate::config::ZooKeeperUrl;

settings! {
    Metadata, "Metadata store":

    /// The ZooKeeper of a cluster, as zk:HOST:PORT,HOST:PORT/CHROOT.
    "metadataStoreUrl" url: Option<ZooKeeperUrl> = "";
    /// The older name of metadataStoreUrl.
    "zookeeperServers" older_url: Option<ZooKeeperUrl> = "";
    /// Another ZooKeeper for clusters, tenants, namespaces and partitioned topics.
    "configurationMetadataStoreUrl" configuration_url: Option<ZooKeeperUrl> = "";
    /// The older name of configurationMetadataStoreUrl.
    "configurationStoreServers" older_configuration_url: Option<ZooKeeperUrl> = "";
    /// The oldest name of configurationMetadataStoreUrl.
    "globalZookeeperServers" oldest_configuration_url: Option<ZooKeeperUrl> = "";
    /// Another place for ledgers and bookies, as zk+hierarchical://HOST:PORT/ledgers.
    "bookkeeperMetadataServiceUri" ledgers_url: Option<ZooKeeperUrl> = "";
    /// A bookie's name for bookkeeperMetadataServiceUri.
    "metadataServiceUri" bookie_url: Option<ZooKeeperUrl> = "";
    /// The ZooKeeper of ledgers and bookies, if neither of those two is given.
    "zkServers" older_bookie_url: Option<ZooKeeperUrl> = "";
    /// Their path there, or under metadataStoreUrl.
    "zkLedgersRootPath" ledgers_root: String = "/ledgers";
    /// How long a node may be silent before the others take its work. ZooKeeper may narrow it.
    "metadataStoreSessionTimeoutMillis" session_timeout_ms: u32 = "30000", 100..=3_600_000;
    /// The older name of metadataStoreSessionTimeoutMillis, which counts if it is above 0.
    "zooKeeperSessionTimeoutMillis" older_session_timeout_ms: i64 = "-1", -1..=3_600_000;
    /// How long a read or write waits for ZooKeeper, and a node at its start.
    "metadataStoreOperationTimeoutSeconds" operation_timeout_seconds: u32 = "30", 1..=3600;
    /// Send the writes that are waiting as one request. None is delayed for that.
    "metadataStoreBatchingEnabled" batching_enabled: bool = "true";
    /// Most writes in one request.
    "metadataStoreBatchingMaxOperations" batch_operations: u32 = "1000", 1..=100_000;
    /// Size at which such a request is full.
    "metadataStoreBatchingMaxSizeKb" batch_kb: u32 = "128", 1..=1_048_576;
    /// ZooKeeper's jute.maxbuffer. It hangs up on a larger request, so none is sent.
    "metadataStoreMaxRequestBytes" max_request_bytes: u32 = "1048575", 65_536..=1_073_741_824;
}
