//! Tiered storage. Policies can override all of these but the last two.

use crate::config::value::{OffloadDriver, ReadPriority, Secret};

settings! {
    Offload, "Tiered storage":

    /// Where closed ledgers go: aws-s3, S3, aliyun-oss, google-cloud-storage, azureblob or filesystem.
    "managedLedgerOffloadDriver" driver: Option<OffloadDriver> = "";
    /// Bytes of a topic beyond which its older ledgers are offloaded. 0 is all, and -1 none.
    "managedLedgerOffloadAutoTriggerSizeThresholdBytes" threshold_bytes: i64 = "-1";
    /// The same under its newer name, which counts if it is set.
    "managedLedgerOffloadThresholdInBytes" newer_threshold_bytes: Option<i64> = "";
    /// The age at which a closed ledger is offloaded. -1 is never.
    "managedLedgerOffloadThresholdInSeconds" threshold_seconds: i64 = "-1";
    /// How long an offloaded ledger stays on the bookies. -1 is until it leaves its topic.
    "managedLedgerOffloadDeletionLagMs" deletion_lag_ms: i64 = "14400000";
    /// The same under its newer name, which counts if it is set.
    "managedLedgerOffloadDeletionLagInMillis" newer_deletion_lag_ms: Option<i64> = "";
    /// Which copy is read while there are two: tiered-storage-first or bookkeeper-first. The other stands in.
    "managedLedgerDataReadPriority" read_priority: ReadPriority = "tiered-storage-first";
    /// The bucket, or Azure's container, unless the driver's own setting names one.
    "managedLedgerOffloadBucket" bucket: Option<String> = "";
    /// The same for the region.
    "managedLedgerOffloadRegion" region: Option<String> = "";
    /// The same for the URL of a server other than the provider's.
    "managedLedgerOffloadServiceEndpoint" endpoint: Option<String> = "";
    /// The bucket in S3.
    "s3ManagedLedgerOffloadBucket" s3_bucket: Option<String> = "";
    /// Its region.
    "s3ManagedLedgerOffloadRegion" s3_region: Option<String> = "";
    /// The URL of a server that speaks S3, such as MinIO.
    "s3ManagedLedgerOffloadServiceEndpoint" s3_endpoint: Option<String> = "";
    /// The access key. Without it, the `AWS_` variables or the instance's role count.
    "s3ManagedLedgerOffloadCredentialId" s3_key_id: Option<String> = "";
    /// Its secret.
    "s3ManagedLedgerOffloadCredentialSecret" s3_secret: Option<Secret> = "";
    /// The bucket in Google Cloud Storage.
    "gcsManagedLedgerOffloadBucket" gcs_bucket: Option<String> = "";
    /// A service account's key. Without it, Google's default credentials count.
    "gcsManagedLedgerOffloadServiceAccountKeyFile" gcs_key_file: Option<String> = "";
    /// The folder of the filesystem driver, as in `file:///mnt/cold`.
    "fileSystemURI" folder_uri: Option<String> = "";
    /// Ledgers that a broker uploads at once.
    "managedLedgerOffloadMaxThreads" uploads_at_once: u32 = "2", 1..=64;
    /// How often objects that no topic names are looked for. Trimming and deleting do not wait for it.
    "offloadedObjectsCheckIntervalSeconds" check_interval_seconds: u32 = "3600", 1..=604_800;
}
