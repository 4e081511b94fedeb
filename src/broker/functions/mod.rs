//! What is stored of Pulsar Functions: a record for each, its package in a ledger, and its state.

mod state;

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subtle::ConstantTimeEq;

pub use self::state::StateChange;
use super::{
    Broker, BrokerError, TopicPattern, catalog::FORMAT, peers::topics::Unsubscribe,
    registry::whole_topic,
};
use crate::{
    auth::FUNCTION_TOKEN,
    ledger::{DigestType, LedgerError, LedgerSpec},
    managed_ledger::LogError,
    metadata::{Expect, MetadataError},
    names::{
        EntryId, LedgerId, NamespaceName, SubscriptionName, TopicName, check_entity_name,
        form_decode, form_encode,
    },
};

const FUNCTIONS: &str = "/geminga/functions";
const ROLE: &str = "function:";
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionName {
    pub namespace: NamespaceName,
    pub local: String,
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.local)
    }
}

impl FunctionName {
    pub fn new(namespace: NamespaceName, local: &str) -> Result<Self, BrokerError> {
        check_entity_name("function", local)?;
        Ok(Self {
            namespace,
            local: local.into(),
        })
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (namespace, local) = name.rsplit_once('/')?;
        Self::new(NamespaceName::parse(namespace).ok()?, local).ok()
    }

    fn path(&self) -> String {
        format!("{FUNCTIONS}/{}", form_encode(&self.to_string()))
    }

    fn missing(&self) -> BrokerError {
        BrokerError::NotFound(format!("Function {} doesn't exist", self.local))
    }
}

/// The topics that a function's own role may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub consumes: Vec<TopicName>,
    /// Each with its namespace.
    pub patterns: Vec<(NamespaceName, String)>,
    pub produces: Vec<TopicName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    pub ledger: i64,
    pub pieces: i64,
    /// The name under which it is run.
    pub file: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionRecord {
    format: u32,
    /// Random, and for life. Its state is kept under it.
    pub id: String,
    secret: String,
    /// Rises with each update.
    pub revision: u64,
    /// Pulsar's `FunctionConfig`.
    pub config: Value,
    pub package: Package,
    pub reach: Reach,
    pub stopped: BTreeSet<u32>,
    /// How often each instance has been told to restart.
    pub restarts: BTreeMap<u32, u64>,
    /// It is being deleted.
    pub is_deleted: bool,
}

impl FunctionRecord {
    pub fn token(&self, name: &FunctionName) -> String {
        format!("{FUNCTION_TOKEN}{name}:{}", self.secret)
    }
}

fn storage(error: LedgerError) -> BrokerError {
    LogError::from(error).into()
}

impl Broker {
    /// For the calls of other brokers, which know only the broker.
    pub fn set_worker(&self, worker: Weak<dyn Any + Send + Sync>) {
        self.0.worker.get_or_init(|| worker);
    }

    pub fn worker<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.worker.get()?.upgrade()?.downcast().ok()
    }

    /// With those that are being deleted. It goes on answering while the metadata store is away.
    pub async fn functions(&self) -> Result<BTreeMap<FunctionName, FunctionRecord>, BrokerError> {
        let (catalog, mut all) = (&self.0.catalog, BTreeMap::new());
        let names = catalog.store().children_cached(FUNCTIONS).await?;
        for name in Vec::from_iter(
            names
                .iter()
                .filter_map(|it| FunctionName::parse(&form_decode(it)?)),
        ) {
            all.extend(
                catalog
                    .read_own_cached(&name.path())
                    .await?
                    .map(|it| (name, it.0)),
            );
        }
        Ok(all)
    }

    pub async fn function(&self, name: &FunctionName) -> Result<FunctionRecord, BrokerError> {
        let found = self
            .0
            .catalog
            .read_own_cached::<FunctionRecord>(&name.path())
            .await?;
        found
            .map(|it| it.0)
            .filter(|it| !it.is_deleted)
            .ok_or_else(|| name.missing())
    }

    /// `change` may be called again.
    pub async fn change_function(
        &self,
        name: &FunctionName,
        change: impl Fn(&mut FunctionRecord),
    ) -> Result<FunctionRecord, BrokerError> {
        loop {
            let found = self
                .0
                .catalog
                .read_own::<FunctionRecord>(&name.path())
                .await?;
            let (before, version) = found
                .filter(|it| !it.0.is_deleted)
                .ok_or_else(|| name.missing())?;
            let mut record = before.clone();
            change(&mut record);
            match self
                .0
                .catalog
                .write(&name.path(), &record, Expect::Version(version))
                .await
            {
                Err(MetadataError::Conflict(_)) => {}
                outcome => {
                    self.grants_changed();
                    return Ok(outcome.map(|_| before)?);
                }
            }
        }
    }

    /// Creates a function or, if `updates`, changes one. `upload` is a file's name and content.
    pub async fn put_function(
        &self,
        name: FunctionName,
        (config, reach): (Value, Reach),
        upload: Option<(String, Bytes)>,
        updates: bool,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            broker.check_namespace(&name.namespace).await?;
            let package = match upload {
                Some((file, bytes)) => Some(broker.store_package(file, &bytes).await?),
                None => None,
            };
            let change = |record: &mut FunctionRecord| {
                (record.config, record.reach, record.revision) =
                    (config.clone(), reach.clone(), record.revision + 1);
                record.package = package.clone().unwrap_or(record.package.clone());
            };
            let outcome = match updates {
                true => broker
                    .change_function(&name, change)
                    .await
                    .map(|it| package.as_ref().map(|_| it.package)),
                false => {
                    let random = || uuid::Uuid::new_v4().simple().to_string();
                    let mut record = FunctionRecord {
                        format: FORMAT,
                        id: random(),
                        secret: random(),
                        ..Default::default()
                    };
                    change(&mut record);
                    match broker.0.catalog.create(&name.path(), &record).await {
                        Ok(true) => Ok(None),
                        Ok(false) => Err(BrokerError::AlreadyExists(format!(
                            "Function {} already exists",
                            name.local
                        ))),
                        Err(error) => Err(error.into()),
                    }
                }
            };
            let unused = match &outcome {
                Ok(replaced) => replaced.as_ref(),
                // The write may have been made.
                Err(BrokerError::Metadata(_)) => None,
                Err(_) => package.as_ref(),
            };
            if let Some(unused) = unused {
                let _ = broker
                    .logs()
                    .ledgers()
                    .delete(LedgerId(unused.ledger))
                    .await;
            }
            outcome.map(drop)
        })
        .await
    }

    async fn store_package(&self, file: String, bytes: &[u8]) -> Result<Package, BrokerError> {
        self.storage_open().await?;
        let labels = [("application", "pulsar"), ("component", "function-package")];
        let spec = LedgerSpec {
            quorum: self.0.quorum,
            affinity: None,
            digest: DigestType::Crc32c,
            priority: false,
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        };
        let mut writer = self.logs().ledgers().create(spec).await.map_err(storage)?;
        let id = writer.id();
        let write = async {
            for piece in bytes.chunks(PIECE_BYTES) {
                writer.append(&[[&[], piece]]);
                writer.flush().await?;
            }
            writer.close().await
        };
        let written = write.await;
        if written.is_err() {
            let _ = self.logs().ledgers().delete(id).await;
        }
        Ok(Package {
            ledger: id.0,
            pieces: written.map_err(storage)?.last.next().0,
            file,
        })
    }

    pub async fn package_piece(
        &self,
        package: &Package,
        number: i64,
    ) -> Result<Bytes, BrokerError> {
        let reader = self
            .logs()
            .ledgers()
            .open(LedgerId(package.ledger))
            .await
            .map_err(storage)?;
        Ok(reader
            .read(EntryId(number), EntryId(number), PIECE_BYTES)
            .await
            .map_err(storage)?
            .swap_remove(0))
    }

    /// The last step of deleting a function. It may be repeated.
    pub async fn erase_function(&self, name: &FunctionName) -> Result<(), BrokerError> {
        let found = self
            .0
            .catalog
            .read_own::<FunctionRecord>(&name.path())
            .await?;
        let Some((record, version)) = found.filter(|it| it.0.is_deleted) else {
            return Ok(());
        };
        self.erase_state(&record).await?;
        self.logs()
            .ledgers()
            .delete(LedgerId(record.package.ledger))
            .await
            .map_err(storage)?;
        match self
            .0
            .catalog
            .store()
            .delete(&name.path(), Expect::Version(version))
            .await
        {
            Err(MetadataError::NotFound(_) | MetadataError::Conflict(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// From any broker, unless it has consumers.
    pub async fn unsubscribe(
        &self,
        name: TopicName,
        subscription: SubscriptionName,
    ) -> Result<(), BrokerError> {
        self.ask_owner(&name.clone(), Unsubscribe { name, subscription })
            .await
    }

    /// A step of deleting a namespace. It may be repeated.
    pub(super) async fn delete_functions_of(
        &self,
        namespace: &NamespaceName,
    ) -> Result<(), BrokerError> {
        for (name, record) in self
            .functions()
            .await?
            .into_iter()
            .filter(|it| it.0.namespace == *namespace)
        {
            if !record.is_deleted {
                self.change_function(&name, |it| it.is_deleted = true)
                    .await?;
            }
            self.erase_function(&name).await?;
        }
        Ok(())
    }

    /// The role that a function's token stands for. `token` is without its prefix.
    pub async fn function_role(&self, token: &str) -> Option<String> {
        let (name, secret) = token.rsplit_once(':')?;
        let record = self.function(&FunctionName::parse(name)?).await.ok()?;
        bool::from(record.secret.as_bytes().ct_eq(secret.as_bytes()))
            .then(|| format!("{ROLE}{name}"))
    }

    /// Whether `role` is a function's, and may do so by its configuration. Without a topic, it is
    /// about listing the namespace.
    pub(super) async fn is_within_reach(
        &self,
        role: &str,
        (namespace, topic): (&NamespaceName, Option<&TopicName>),
        (consumes, produces): (bool, bool),
    ) -> Result<bool, BrokerError> {
        let Some(name) = role.strip_prefix(ROLE).and_then(FunctionName::parse) else {
            return Ok(false);
        };
        let reach = match self.function(&name).await {
            Err(BrokerError::NotFound(_)) => return Ok(false),
            found => found?.reach,
        };
        let mut patterns = reach.patterns.iter().filter(|it| it.0 == *namespace);
        let Some(topic) = topic else {
            return Ok(patterns.next().is_some());
        };
        let is_among =
            |named: &[TopicName]| named.contains(topic) || named.contains(&whole_topic(topic));
        let matches = |it: &(_, String)| {
            TopicPattern::new(&it.1, &self.config()).is_ok_and(|it| it.matches(topic))
        };
        Ok(produces && is_among(&reach.produces)
            || consumes && (is_among(&reach.consumes) || patterns.any(matches)))
    }
}
