//! Where ledgers go, and the clients that reach there.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::GoogleCloudStorageBuilder,
    local::LocalFileSystem,
    multipart::MultipartStore,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::Instant};

use super::{ColdError, CopyId, UploadId, format::Object};
use crate::config::Config;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// For one request, which carries a few megabytes.
const REQUEST_TIME: Duration = Duration::from_secs(60);
/// For so long after a failure, bookies that still have a ledger are asked first.
const SUSPICION: Duration = Duration::from_secs(30);
/// More clients are made afresh.
const MAX_CLIENTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Driver {
    S3,
    Aliyun,
    Google,
    Azure,
    Folder,
}

impl Driver {
    pub const NAMES: [(&str, Self); 6] = [
        ("aws-s3", Self::S3),
        ("S3", Self::S3),
        ("aliyun-oss", Self::Aliyun),
        ("google-cloud-storage", Self::Google),
        ("azureblob", Self::Azure),
        ("filesystem", Self::Folder),
    ];

    pub fn parse(name: &str) -> Option<Self> {
        let mut all = Self::NAMES.into_iter();
        all.find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    }

    pub fn name(self) -> &'static str {
        let found = Self::NAMES.into_iter().find(|it| it.1 == self);
        found.map_or("", |it| it.0)
    }
}

/// An empty region or endpoint is the provider's default.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub driver: Driver,
    /// For a folder, its path.
    pub bucket: String,
    pub region: String,
    pub endpoint: String,
}

/// Empty ones leave the choice to the broker's settings and environment.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub file: String,
}

impl std::fmt::Debug for Keys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(keys)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub place: Place,
    pub keys: Keys,
}

impl Target {
    /// Its keys, if they can be meant for `place` too.
    pub fn keys_for(&self, place: &Place) -> Option<&Keys> {
        let is_alike = (self.place.driver, &self.place.endpoint) == (place.driver, &place.endpoint);
        Some(&self.keys).filter(|it| is_alike && **it != Keys::default())
    }
}

pub struct Bucket {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) parts: Parts,
    failed: Mutex<Option<Instant>>,
}

/// How an object is written piece by piece.
pub(super) enum Parts {
    Remote(Arc<dyn MultipartStore>),
    /// Azure, which drops the blocks of an unfinished upload by itself after a week.
    Blocks,
    Folder(PathBuf),
}

impl Bucket {
    pub fn note_failure(&self) {
        *self.failed.lock() = Some(Instant::now());
    }

    pub fn is_suspect(&self) -> bool {
        self.failed
            .lock()
            .is_some_and(|at| at.elapsed() < SUSPICION)
    }

    /// Removes the pieces of an upload that was cut short, if there are any.
    pub async fn abort(&self, copy: CopyId, upload: Option<&UploadId>) -> Result<(), ColdError> {
        match (&self.parts, upload) {
            (Parts::Remote(store), Some(id)) => {
                gone(store.abort_multipart(&Object::Data.path(copy), id).await)
            }
            (Parts::Remote(_), None) | (Parts::Blocks, _) => Ok(()),
            (Parts::Folder(folder), _) => {
                // The folder's driver stages an object as `name#n`, with the lowest free `n`.
                let staged = Object::ALL.map(|it| folder.join(it.path(copy).as_ref()));
                let remove = move || {
                    for (path, n) in staged.iter().flat_map(|it| (1..=4).map(move |n| (it, n))) {
                        let _ = std::fs::remove_file(format!("{}#{n}", path.display()));
                    }
                };
                (spawn_blocking(remove).await).map_err(|it| ColdError(it.to_string()))
            }
        }
    }

    /// Succeeds if it is gone already.
    pub async fn delete(&self, copy: CopyId) -> Result<(), ColdError> {
        for object in Object::ALL {
            gone(self.objects.delete(&object.path(copy)).await)?;
        }
        Ok(())
    }
}

fn gone(outcome: object_store::Result<()>) -> Result<(), ColdError> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub(super) struct Stores {
    config: Arc<Config>,
    open: Mutex<HashMap<Target, Arc<Bucket>>>,
}

impl Stores {
    pub fn new(config: Arc<Config>) -> Self {
        let open = Mutex::default();
        Self { config, open }
    }

    pub async fn open(&self, target: &Target) -> Result<Arc<Bucket>, ColdError> {
        if let Some(bucket) = self.open.lock().get(target) {
            return Ok(bucket.clone());
        }
        let (wanted, config) = (target.clone(), self.config.clone());
        // It reads certificates, key files and folders.
        let made = spawn_blocking(move || connect(&wanted, &config)).await;
        let (objects, parts) = made.map_err(|it| ColdError(it.to_string()))??;
        let (mut open, failed) = (self.open.lock(), Mutex::default());
        if open.len() >= MAX_CLIENTS {
            open.clear();
        }
        let bucket = Arc::new(Bucket {
            objects,
            parts,
            failed,
        });
        Ok(open.entry(target.clone()).or_insert(bucket).clone())
    }
}

type Client = (Arc<dyn ObjectStore>, Parts);

fn remote(store: impl ObjectStore + MultipartStore) -> Client {
    let store = Arc::new(store);
    (store.clone(), Parts::Remote(store))
}

fn connect(Target { place, keys }: &Target, config: &Config) -> Result<Client, ColdError> {
    let _ = crate::tls::provider().install_default();
    let options = ClientOptions::new()
        .with_allow_http(place.endpoint.starts_with("http://"))
        .with_connect_timeout(CONNECT_TIME)
        .with_timeout(REQUEST_TIME);
    // Callers try again for as long as it takes, and say why meanwhile.
    let retry = RetryConfig {
        max_retries: 2,
        retry_timeout: REQUEST_TIME,
        ..RetryConfig::default()
    };
    let (settings, bucket) = (&config.offload, &place.bucket);
    Ok(match place.driver {
        Driver::S3 | Driver::Aliyun => {
            let builder = s3(place, keys, config)?.with_client_options(options);
            remote(builder.with_retry(retry).build()?)
        }
        Driver::Google => {
            let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
            let own = Some(&keys.file).filter(|it| !it.is_empty());
            if let Some(file) = own.or(settings.gcs_key_file.as_ref()) {
                builder = builder.with_service_account_path(file);
            }
            if !place.endpoint.is_empty() {
                builder = builder.with_base_url(&place.endpoint);
            }
            remote(
                builder
                    .with_client_options(options)
                    .with_retry(retry)
                    .build()?,
            )
        }
        Driver::Azure => {
            let mut builder = MicrosoftAzureBuilder::from_env().with_container_name(bucket);
            if let Ok(account) = std::env::var("AZURE_STORAGE_ACCOUNT") {
                builder = builder.with_config(AzureConfigKey::AccountName, account);
            }
            if !place.endpoint.is_empty() {
                builder = builder.with_endpoint(place.endpoint.clone());
            }
            let builder = builder.with_client_options(options).with_retry(retry);
            (Arc::new(builder.build()?), Parts::Blocks)
        }
        Driver::Folder => {
            let unusable =
                |error| ColdError(format!("the folder {bucket} cannot be used: {error}"));
            std::fs::create_dir_all(bucket).map_err(unusable)?;
            let store = LocalFileSystem::new_with_prefix(bucket)?.with_fsync(true);
            (Arc::new(store), Parts::Folder(bucket.into()))
        }
    })
}

fn s3(place: &Place, keys: &Keys, config: &Config) -> Result<AmazonS3Builder, ColdError> {
    let settings = &config.offload;
    let own = Some((&*keys.id, &*keys.secret)).filter(|it| !it.0.is_empty());
    let broker =
        (settings.s3_key_id.as_deref()).zip(settings.s3_secret.as_ref().map(|it| it.reveal()));
    let mut builder = match own.or(broker) {
        Some((id, secret)) => {
            (AmazonS3Builder::new().with_access_key_id(id)).with_secret_access_key(secret)
        }
        None => AmazonS3Builder::from_env(),
    };
    // Not every server that speaks S3 deletes in bulk.
    builder = (builder.with_bucket_name(&place.bucket)).with_disable_bulk_delete(true);
    if !place.region.is_empty() {
        builder = builder.with_region(&place.region);
    }
    if place.endpoint.is_empty() {
        return Ok(builder);
    }
    let is_amazon = place
        .endpoint
        .trim_end_matches('/')
        .ends_with(".amazonaws.com");
    // Only Amazon knows the role of an instance, so nobody is asked for one.
    if !is_amazon && (builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId)).is_none() {
        return Err(ColdError(
            "there are no credentials: set s3ManagedLedgerOffloadCredentialId and its secret, \
             or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                .into(),
        ));
    }
    let (scheme, host) = (place.endpoint.split_once("://")).unwrap_or(("https", &place.endpoint));
    Ok(match place.driver {
        Driver::Aliyun => builder
            .with_virtual_hosted_style_request(true)
            .with_endpoint(format!("{scheme}://{}.{host}", place.bucket)),
        _ => builder.with_endpoint(format!("{scheme}://{host}")),
    })
}
