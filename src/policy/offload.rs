//! The value of the offload policy. It may hold credentials, so no message repeats any of it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    PolicyError, Record,
    values::{PolicyValue, require, whole},
};

pub const THRESHOLD_BYTES: &str = "managedLedgerOffloadThresholdInBytes";
pub const THRESHOLD_SECONDS: &str = "managedLedgerOffloadThresholdInSeconds";
pub const DELETION_LAG: &str = "managedLedgerOffloadDeletionLagInMillis";
const DRIVER: &str = "managedLedgerOffloadDriver";
const BUCKET: &str = "managedLedgerOffloadBucket";
const S3_BUCKET: &str = "s3ManagedLedgerOffloadBucket";
const GCS_BUCKET: &str = "gcsManagedLedgerOffloadBucket";

/// Each with the field that names its bucket, besides `BUCKET`.
const DRIVERS: [(&str, Option<&str>); 6] = [
    ("S3", Some(S3_BUCKET)),
    ("aws-s3", Some(S3_BUCKET)),
    ("aliyun-oss", Some(S3_BUCKET)),
    ("google-cloud-storage", Some(GCS_BUCKET)),
    ("azureblob", Some(BUCKET)),
    ("filesystem", None),
];

const INTS: [&str; 9] = [
    "managedLedgerOffloadMaxThreads",
    "managedLedgerOffloadReadThreads",
    "managedLedgerOffloadPrefetchRounds",
    "managedLedgerOffloadMaxBlockSizeInBytes",
    "managedLedgerOffloadReadBufferSizeInBytes",
    "s3ManagedLedgerOffloadMaxBlockSizeInBytes",
    "s3ManagedLedgerOffloadReadBufferSizeInBytes",
    "gcsManagedLedgerOffloadMaxBlockSizeInBytes",
    "gcsManagedLedgerOffloadReadBufferSizeInBytes",
];

const TEXTS: [&str; 18] = [
    DRIVER,
    BUCKET,
    S3_BUCKET,
    GCS_BUCKET,
    "offloadersDirectory",
    "managedLedgerOffloadedReadPriority",
    "managedLedgerOffloadRegion",
    "managedLedgerOffloadServiceEndpoint",
    "s3ManagedLedgerOffloadRegion",
    "s3ManagedLedgerOffloadServiceEndpoint",
    "s3ManagedLedgerOffloadCredentialId",
    "s3ManagedLedgerOffloadCredentialSecret",
    "s3ManagedLedgerOffloadRole",
    "s3ManagedLedgerOffloadRoleSessionName",
    "gcsManagedLedgerOffloadRegion",
    "gcsManagedLedgerOffloadServiceAccountKeyFile",
    "fileSystemProfilePath",
    "fileSystemURI",
];

/// Any JSON, since serde's own refusals quote what they refuse.
#[derive(Serialize, Deserialize)]
pub struct Offload(pub Value);

fn malformed(what: &str, expected: &str) -> PolicyError {
    PolicyError::Malformed(format!("{what} must be {expected}"))
}

/// `None` for a field that Pulsar lacks, and so drops.
fn field(name: &str, sent: Value) -> Result<Option<Value>, PolicyError> {
    let (value, expected) = match name {
        THRESHOLD_BYTES | THRESHOLD_SECONDS | DELETION_LAG => (
            whole::<_, i64>(sent).ok().map(Value::from),
            "a whole number",
        ),
        "managedLedgerExtraConfigurations" => {
            let is_text = |map: &Record| map.values().all(Value::is_string);
            (
                sent.as_object().is_some_and(is_text).then_some(sent),
                "a map of strings",
            )
        }
        _ if INTS.contains(&name) => (
            whole::<_, i32>(sent).ok().map(Value::from),
            "a whole number of 32 bits",
        ),
        _ if TEXTS.contains(&name) => (sent.is_string().then_some(sent), "a string"),
        _ => return Ok(None),
    };
    value.map(Some).ok_or_else(|| malformed(name, expected))
}

impl PolicyValue for Offload {
    fn normalize(self) -> Result<Value, PolicyError> {
        let Value::Object(sent) = self.0 else {
            return Err(malformed("it", "an object"));
        };
        let mut kept = Record::new();
        for (name, value) in sent.into_iter().filter(|(_, value)| !value.is_null()) {
            kept.extend(field(&name, value)?.map(|value| (name, value)));
        }
        Ok(json!(kept))
    }
}

impl Offload {
    /// A policy without a driver has just thresholds, for the driver of the level above.
    pub fn check_driver(&self) -> Result<(), PolicyError> {
        let text = |name| self.0[name].as_str().filter(|it| !it.is_empty());
        let Some(driver) = text(DRIVER) else {
            return Ok(());
        };
        let known = DRIVERS.iter().find(|it| it.0.eq_ignore_ascii_case(driver));
        let names = DRIVERS.map(|it| it.0).join(", ");
        require(known.is_some(), &format!("{DRIVER} must be one of {names}"))?;
        known.and_then(|it| it.1).map_or(Ok(()), |bucket| {
            let has_bucket = text(bucket).or(text(BUCKET)).is_some();
            require(has_bucket, &format!("this driver needs {bucket}"))
        })
    }
}
