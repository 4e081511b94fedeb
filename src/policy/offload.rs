//! The value of the offload policy. It may hold credentials, so no message repeats any of it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    PolicyError, Record,
    values::{PolicyValue, require, whole},
};
use crate::{
    cold::{Driver, Keys, Place, Target},
    config::Config,
    managed_ledger::Tiering,
};

pub const THRESHOLD_BYTES: &str = "managedLedgerOffloadThresholdInBytes";
pub const THRESHOLD_SECONDS: &str = "managedLedgerOffloadThresholdInSeconds";
pub const DELETION_LAG: &str = "managedLedgerOffloadDeletionLagInMillis";
const DRIVER: &str = "managedLedgerOffloadDriver";
const BUCKET: &str = "managedLedgerOffloadBucket";
const S3_BUCKET: &str = "s3ManagedLedgerOffloadBucket";
const GCS_BUCKET: &str = "gcsManagedLedgerOffloadBucket";

const PRIORITY: &str = "managedLedgerOffloadedReadPriority";
const REGION: &str = "managedLedgerOffloadRegion";
const ENDPOINT: &str = "managedLedgerOffloadServiceEndpoint";
const S3_REGION: &str = "s3ManagedLedgerOffloadRegion";
const S3_ENDPOINT: &str = "s3ManagedLedgerOffloadServiceEndpoint";
const S3_KEY: &str = "s3ManagedLedgerOffloadCredentialId";
const S3_SECRET: &str = "s3ManagedLedgerOffloadCredentialSecret";
const S3_ROLE: &str = "s3ManagedLedgerOffloadRole";
const GCS_KEY_FILE: &str = "gcsManagedLedgerOffloadServiceAccountKeyFile";
const FOLDER: &str = "fileSystemURI";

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
    PRIORITY,
    REGION,
    ENDPOINT,
    S3_REGION,
    S3_ENDPOINT,
    S3_KEY,
    S3_SECRET,
    S3_ROLE,
    "s3ManagedLedgerOffloadRoleSessionName",
    "gcsManagedLedgerOffloadRegion",
    GCS_KEY_FILE,
    "fileSystemProfilePath",
    FOLDER,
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

/// Java sends an enum by its name, and Pulsar's files by its value.
fn prefers_cold(priority: &str) -> Option<bool> {
    match &*priority.to_ascii_lowercase().replace('_', "-") {
        "tiered-storage-first" => Some(true),
        "bookkeeper-first" => Some(false),
        _ => None,
    }
}

impl Offload {
    /// The broker's own, without its credentials.
    pub fn of_broker(config: &Config) -> Self {
        let own = &config.offload;
        let priority = Some(<&str>::from(own.read_priority)).filter(|_| own.driver.is_some());
        let mut fields = json!({
            THRESHOLD_BYTES: own.newer_threshold_bytes.unwrap_or(own.threshold_bytes),
            THRESHOLD_SECONDS: own.threshold_seconds,
            DELETION_LAG: own.newer_deletion_lag_ms.unwrap_or(own.deletion_lag_ms),
            DRIVER: own.driver.map(<&str>::from),
            PRIORITY: priority.map(|it| it.to_ascii_uppercase().replace('-', "_")),
            BUCKET: own.bucket,
            REGION: own.region,
            ENDPOINT: own.endpoint,
            S3_BUCKET: own.s3_bucket,
            S3_REGION: own.s3_region,
            S3_ENDPOINT: own.s3_endpoint,
            GCS_BUCKET: own.gcs_bucket,
            FOLDER: own.folder_uri,
        });
        (fields.as_object_mut().into_iter()).for_each(|it| it.retain(|_, value| !value.is_null()));
        Self(fields)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str().filter(|it| !it.is_empty())
    }

    /// `levels` come nearest first. A policy without a driver has just thresholds, for the driver of
    /// the level above.
    fn target(levels: &[Self]) -> Result<Option<Target>, PolicyError> {
        let first_of = |names: &[&str]| {
            let mut each = levels
                .iter()
                .flat_map(|it| names.iter().filter_map(|name| it.text(name)));
            each.next().unwrap_or_default().to_owned()
        };
        let name = first_of(&[DRIVER]);
        if name.is_empty() {
            return Ok(None);
        }
        let names = Driver::NAMES.map(|it| it.0).join(", ");
        let unknown = || PolicyError::Invalid(format!("{DRIVER} must be one of {names}"));
        let driver = Driver::parse(&name).ok_or_else(unknown)?;
        let (buckets, regions, endpoints): (&[_], &[_], &[_]) = match driver {
            Driver::S3 | Driver::Aliyun => (
                &[S3_BUCKET, BUCKET],
                &[S3_REGION, REGION],
                &[S3_ENDPOINT, ENDPOINT],
            ),
            Driver::Google => (&[GCS_BUCKET, BUCKET], &[], &[ENDPOINT]),
            Driver::Azure => (&[BUCKET], &[], &[ENDPOINT]),
            Driver::Folder => (&[FOLDER], &[], &[]),
        };
        let mut bucket = first_of(buckets);
        require(
            !bucket.is_empty(),
            &format!("this driver needs {}", buckets[0]),
        )?;
        let is_name = |it: &str| {
            it.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
        };
        if driver == Driver::Folder {
            let path = bucket
                .strip_prefix("file://")
                .filter(|it| it.starts_with('/'));
            let other = || PolicyError::Invalid(format!("{FOLDER} must begin with file:///"));
            let path = percent_encoding::percent_decode_str(path.ok_or_else(other)?);
            bucket = path.decode_utf8_lossy().into_owned();
        } else {
            require(
                is_name(&bucket),
                "a bucket's name has only letters, digits, . _ and -",
            )?;
        }
        // It becomes part of a host's name.
        let region = first_of(regions);
        require(
            is_name(&region),
            "a region's name has only letters, digits, . _ and -",
        )?;
        let endpoint = first_of(endpoints);
        let is_url = endpoint.is_empty() || endpoint.parse::<hyper::Uri>().is_ok();
        require(is_url, "the endpoint is no URL")?;
        let place = Place {
            driver,
            bucket,
            region,
            endpoint,
        };
        let keys = Keys {
            id: first_of(&[S3_KEY]),
            secret: first_of(&[S3_SECRET]),
            file: first_of(&[GCS_KEY_FILE]),
        };
        Ok(Some(Target { place, keys }))
    }

    /// Refuses a policy, or the broker's own settings, that could not be carried out.
    pub fn check(&self, config: &Config) -> Result<(), PolicyError> {
        if self.text(S3_ROLE).is_some() {
            return Err(PolicyError::Unsupported(
                "assuming another AWS role by s3ManagedLedgerOffloadRole",
            ));
        }
        let is_known = self
            .text(PRIORITY)
            .is_none_or(|it| prefers_cold(it).is_some());
        require(
            is_known,
            &format!("{PRIORITY} must be tiered-storage-first or bookkeeper-first"),
        )?;
        Self::target(&[Self(self.0.clone()), Self::of_broker(config)]).map(drop)
    }

    /// `amounts` are the two thresholds and the lag.
    pub(super) fn resolve(levels: &[Self], amounts: [Option<u64>; 3]) -> Tiering {
        let priority = levels
            .iter()
            .find_map(|it| prefers_cold(it.text(PRIORITY)?));
        let [bytes, seconds, lag_ms] = amounts;
        Tiering {
            // One that was taken over may be unusable, which must not keep its topics from loading.
            target: Self::target(levels).ok().flatten().map(Arc::new),
            beyond_bytes: bytes,
            at_age: seconds.map(Duration::from_secs),
            lag: lag_ms.map(Duration::from_millis),
            prefers_cold: priority.unwrap_or(true),
        }
    }
}

/// An endpoint that a region would lead to as well.
fn is_amazons(url: &str) -> bool {
    let region = url
        .strip_prefix("https://s3.")
        .and_then(|it| it.strip_suffix("amazonaws.com"));
    let is_name = |name: &str| {
        name.bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    region.is_some_and(|it| it.is_empty() || it.strip_suffix('.').is_some_and(is_name))
}

/// A field, anywhere in `sent`, that makes the broker use a file or a host of the sender's choice.
pub fn reserved_field(sent: &Value) -> Option<&'static str> {
    let is_set = |name: &&str| {
        sent[name].as_str().is_some_and(|it| {
            !(it.is_empty() || [ENDPOINT, S3_ENDPOINT].contains(name) && is_amazons(it))
        })
    };
    let own = [FOLDER, GCS_KEY_FILE, ENDPOINT, S3_ENDPOINT]
        .into_iter()
        .find(is_set);
    own.or_else(|| sent.as_object()?.values().find_map(reserved_field))
}

pub fn check_offload_settings(config: &Config) -> Result<(), PolicyError> {
    Offload::of_broker(config).check(config)
}

#[cfg(test)]
#[test]
fn only_amazons_own_endpoints_are_for_everyone() {
    let is_reserved = |url| reserved_field(&serde_json::json!({ S3_ENDPOINT: url })).is_some();
    assert!(
        !is_reserved("https://s3.amazonaws.com")
            && !is_reserved("https://s3.eu-west-1.amazonaws.com")
    );
    for url in [
        "https://s3.notamazonaws.com",
        "https://s3.example/.amazonaws.com",
        "http://127.0.0.1",
    ] {
        assert!(is_reserved(url), "{url}");
    }
}
