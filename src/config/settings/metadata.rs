//! Where a cluster keeps its metadata.

settings! {
    Metadata, "Metadata store":

    /// The ZooKeeper of a cluster, as zk:HOST:PORT,HOST:PORT/CHROOT.
    "metadataStoreUrl" url: Option<String> = "";
}
