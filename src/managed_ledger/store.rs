//! All managed ledgers of a broker: where their metadata lives, and the budgets that they share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Cursor, LogError, ManagedLedger, Records, RetentionLimits, Tiering,
    cache::{Cache, CacheBudget},
    list,
    offload::Suspects,
    properties,
    proto::{ManagedCursorInfo, ManagedLedgerInfo, Property},
    reads::READ_BYTES,
    tenure::Tenure,
};
use crate::{
    cold::Cold,
    config::{Config, Digest},
    ledger::{Affinity, DigestType, LedgerClient, LedgerError, LedgerSpec, LedgerWriter, Quorum},
    metadata::{Expect, MetadataError, MetadataStore},
    names::{LedgerId, NamespaceName, Position, SubscriptionName, TopicName, form_decode},
};

pub const ROOT: &str = "/managed-ledgers";
/// Pulsar's labels for the owner of a ledger. Their values are the parts of the owner's path.
const LOG_LABEL: &str = "pulsar/managed-ledger";
const CURSOR_LABEL: &str = "pulsar/cursor";
/// The child of a topic's node that has its checkpoint. No subscription's encoded name has a tilde.
pub(super) const CHECKPOINT_NODE: &str = "~checkpoint";
/// Cursors that are recovered, or ledgers that are deleted, at the same time.
const CONCURRENCY: usize = 16;
/// A former owner can still change a node between its being read and being claimed.
pub(super) const CLAIM_ATTEMPTS: usize = 5;
/// In a cluster, a ledger that nothing names may be about to be named, until it is this old.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
const COMPACTED_ORPHAN_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const COMPACTED: &str = "compacted-ledger";

struct Shared {
    config: Arc<Config>,
    quorum: Quorum,
    metadata: Arc<dyn MetadataStore>,
    ledgers: LedgerClient,
    cache: Arc<CacheBudget>,
    reads: Arc<Semaphore>,
    pending: super::PendingOps,
    cold: Cold,
    suspects: Suspects,
}

/// What one topic's policies change. Its log, cursors and checkpoint share it.
struct Choices {
    /// For new ledgers, as is `affinity`.
    quorum: Quorum,
    affinity: Option<Arc<Affinity>>,
    tiering: Option<(TopicName, Arc<Tiering>)>,
}

impl Choices {
    fn of(quorum: Quorum) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            quorum,
            affinity: None,
            tiering: None,
        }))
    }
}

#[derive(Clone)]
pub struct LogStore {
    shared: Arc<Shared>,
    choices: Arc<Mutex<Choices>>,
    /// Only in a cluster.
    pub(super) tenure: Option<Arc<Tenure>>,
}

impl LogStore {
    pub fn new(
        config: Arc<Config>,
        quorum: Quorum,
        metadata: Arc<dyn MetadataStore>,
        ledgers: LedgerClient,
    ) -> Self {
        let cache = CacheBudget::new(
            (config.ledgers.managed_ledger_cache_size_mb as usize) << 20,
            Duration::from_millis(
                config
                    .ledgers
                    .managed_ledger_cache_eviction_time_threshold_millis
                    .into(),
            ),
        );
        let reads =
            Semaphore::new(config.ledgers.managed_ledger_max_reads_in_flight_size_in_mb as usize);
        let shared = Arc::new(Shared {
            cold: Cold::new(&config),
            suspects: Suspects::default(),
            config,
            quorum,
            metadata,
            ledgers,
            cache: Arc::new(cache),
            reads: Arc::new(reads),
            pending: Default::default(),
        });
        Self {
            shared,
            choices: Choices::of(quorum),
            tenure: None,
        }
    }

    /// The same store for a broker that shares its metadata with others: loading fences a former
    /// owner, and topics sit out short outages of the metadata store and of bookies.
    pub fn clustered(self) -> Self {
        let tenure = Some(Arc::new(Tenure::begin()));
        Self { tenure, ..self }
    }

    /// The same store, with a quorum that one topic may change. `None` is the broker's own.
    pub fn for_topic(&self, quorum: Option<Quorum>) -> Self {
        Self {
            shared: self.shared.clone(),
            choices: Choices::of(quorum.unwrap_or(self.shared.quorum)),
            tenure: self.is_clustered().then(|| Arc::new(Tenure::begin())),
        }
    }

    /// For the later ledgers of a store from `for_topic`.
    pub fn set_affinity(&self, affinity: Option<Arc<Affinity>>) {
        self.choices.lock().affinity = affinity;
    }

    /// For a store from `for_topic`.
    pub fn set_tiering(&self, topic: &TopicName, tiering: &Arc<Tiering>) {
        self.choices.lock().tiering = Some((topic.clone(), tiering.clone()));
    }

    pub(super) fn tiering(&self) -> Option<(TopicName, Arc<Tiering>)> {
        self.choices.lock().tiering.clone()
    }

    pub(super) fn cold(&self) -> &Cold {
        &self.shared.cold
    }

    pub(super) fn suspects(&self) -> &Suspects {
        &self.shared.suspects
    }

    pub fn ledgers(&self) -> &LedgerClient {
        &self.shared.ledgers
    }

    pub fn pending(&self) -> &super::PendingOps {
        &self.shared.pending
    }

    pub fn cache_stats(&self) -> super::CacheStats {
        self.shared.cache.stats()
    }

    #[cfg(test)]
    pub async fn create(&self, topic: &TopicName) -> Result<bool, LogError> {
        self.create_with(topic, BTreeMap::new()).await
    }

    /// Creates an empty log with one metadata write. False if it exists already.
    pub async fn create_with(
        &self,
        topic: &TopicName,
        user_properties: BTreeMap<String, String>,
    ) -> Result<bool, LogError> {
        let now_ms = self.ledgers().now_ms().to_string();
        let mut all = BTreeMap::from([(properties::CREATED.to_owned(), now_ms)]);
        properties::set_user(&mut all, user_properties);
        let info = ManagedLedgerInfo {
            properties: Property::from_map(&all),
            ..ManagedLedgerInfo::default()
        };
        let (path, data) = (Self::log_path(topic), info.encode_to_vec().into());
        match self.metadata().put(&path, data, Expect::Absent).await {
            Ok(_) => Ok(true),
            Err(MetadataError::Conflict(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn exists(&self, topic: &TopicName) -> Result<bool, LogError> {
        Ok(self.metadata().get(&Self::log_path(topic)).await?.is_some())
    }

    pub async fn list(&self, namespace: &NamespaceName) -> Result<Vec<TopicName>, LogError> {
        let path = format!("{ROOT}/{namespace}/persistent");
        let topic = |local: &str| TopicName::new(namespace.clone(), local).ok();
        self.decoded_children(&path, topic).await
    }

    /// Recovers a log and its durable cursors.
    pub async fn open(
        &self,
        topic: &TopicName,
        retention: RetentionLimits,
    ) -> Result<(ManagedLedger, Vec<(SubscriptionName, Cursor)>), LogError> {
        if !topic.is_persistent() {
            let log = ManagedLedger::in_memory(topic.clone(), self.clone(), retention);
            return Ok((log, Vec::new()));
        }
        let log = self.open_log(topic, retention).await?;
        // Only now, since a former owner could add a cursor until the list was claimed.
        let names = self.cursor_names(topic);
        let load = async |name: SubscriptionName| {
            let cursor = Cursor::load(self.clone(), topic.clone(), name.clone()).await?;
            Ok::<_, LogError>((name, cursor))
        };
        let loads = Vec::from_iter(names.await?.into_iter().map(&load));
        let cursors = stream::iter(loads).buffered(CONCURRENCY).try_collect();
        Ok((log, cursors.await?))
    }

    async fn open_log(
        &self,
        topic: &TopicName,
        retention: RetentionLimits,
    ) -> Result<ManagedLedger, LogError> {
        let path = Self::log_path(topic);
        let read = || async {
            let node = self.metadata().get(&path).await?;
            node.ok_or_else(|| LogError::Missing(topic.clone()))
        };
        let (mut node, mut retries) = (read().await?, 1..CLAIM_ATTEMPTS);
        loop {
            let version = node.version;
            let error =
                match ManagedLedger::open(topic.clone(), self.clone(), node, retention).await {
                    Err(error) if self.is_clustered() && retries.next().is_some() => error,
                    outcome => return outcome,
                };
            node = read().await?;
            if node.version == version {
                return Err(error);
            }
        }
    }

    pub(super) async fn cursor_names(
        &self,
        topic: &TopicName,
    ) -> Result<Vec<SubscriptionName>, LogError> {
        let parse = |name: &str| SubscriptionName::parse(name).ok();
        self.decoded_children(&Self::log_path(topic), parse).await
    }

    /// A topic's checkpoint, if it has one. See `Records::load`.
    pub async fn load_checkpoint(
        &self,
        topic: &TopicName,
        apply: impl FnMut(Bytes) -> Result<(), String>,
    ) -> Result<Option<(Records, Position)>, LogError> {
        Records::load(
            self.clone(),
            topic.clone(),
            CHECKPOINT_NODE.to_owned(),
            apply,
        )
        .await
    }

    pub fn create_checkpoint(&self, topic: &TopicName) -> Records {
        Records::create(self.clone(), topic.clone(), CHECKPOINT_NODE.to_owned())
    }

    /// Deletes a log that is not open, with its cursors and ledgers, even a damaged one. Succeeds if
    /// it is gone already. After a crash part-way, call it again.
    pub async fn delete(&self, topic: &TopicName) -> Result<(), LogError> {
        let path = Self::log_path(topic);
        let cursors = self.metadata().children(&path).await?;
        let cursors = cursors.iter().map(|name| (format!("{path}/{name}"), true));
        let mut ledgers = Vec::new();
        for (path, is_cursor) in Vec::from_iter(cursors.chain([(path.clone(), false)])) {
            // The ledgers of an unreadable node are found later, as orphans.
            match self.ledgers_named_by(&path, is_cursor).await {
                Ok(named) => ledgers.extend(named),
                Err(LogError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
            match self.metadata().delete(&path, Expect::Any).await {
                Ok(()) | Err(MetadataError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.suspect(topic);
        self.clone().discard(ledgers).await;
        Ok(())
    }

    /// Deletes those of `candidates` that a crash left without a log or cursor. They must all have been
    /// listed before this process opened any log. In a cluster any may be given, and young ones stay.
    pub async fn delete_orphans(&self, candidates: Vec<LedgerId>) -> Result<usize, LogError> {
        let mut by_owner = BTreeMap::<(String, bool), Vec<LedgerId>>::new();
        for id in candidates {
            let labels = match self.ledgers().own_labels(id).await {
                Err(LedgerError::NoSuchLedger(_) | LedgerError::Invalid(_)) => continue,
                labels => labels?,
            };
            let label = |key| labels.get(key).map(|value| String::from_utf8_lossy(value));
            let owner = match (label(LOG_LABEL), label(CURSOR_LABEL)) {
                (Some(log), Some(cursor)) => (format!("{ROOT}/{log}/{cursor}"), true),
                (Some(log), None) => (format!("{ROOT}/{log}"), false),
                (None, _) => continue,
            };
            let age = match label("component").as_deref() {
                Some(COMPACTED) => COMPACTED_ORPHAN_AGE,
                _ => ORPHAN_AGE,
            };
            if !self.is_clustered() || self.is_older(id, age).await? {
                by_owner.entry(owner).or_default().push(id);
            }
        }
        let mut orphans = Vec::new();
        for ((path, is_cursor), ids) in by_owner {
            match self.ledgers_named_by(&path, is_cursor).await {
                Ok(named) => orphans.extend(ids.into_iter().filter(|id| !named.contains(id))),
                Err(LogError::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let count = orphans.len();
        self.clone().discard(orphans).await;
        Ok(count)
    }

    async fn is_older(&self, id: LedgerId, age: Duration) -> Result<bool, LedgerError> {
        let created_ms = match self.ledgers().describe(id).await {
            Err(LedgerError::NoSuchLedger(_)) => None,
            found => found?.created_ms(),
        };
        let lived = |ms| Duration::from_millis(self.ledgers().now_ms().saturating_sub(ms));
        Ok(created_ms.is_some_and(|ms| lived(ms) >= age))
    }

    async fn ledgers_named_by(
        &self,
        path: &str,
        is_cursor: bool,
    ) -> Result<BTreeSet<LedgerId>, LogError> {
        let Some(node) = self.metadata().get(path).await? else {
            return Ok(BTreeSet::new());
        };
        let ids = if is_cursor {
            ManagedCursorInfo::decode(node.data).map(|info| vec![info.cursor_ledger_id])
        } else {
            ManagedLedgerInfo::decode(node.data).map(|info| list::named_ledgers(&info))
        };
        let ids = ids.map_err(|cause| LogError::damaged(path, cause))?;
        Ok(ids
            .into_iter()
            .filter(|&id| id >= 0)
            .map(LedgerId)
            .collect())
    }

    async fn decoded_children<T>(
        &self,
        path: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, LogError> {
        let decode = |child: &String| {
            let name = form_decode(child).and_then(|name| parse(&name));
            name.ok_or_else(|| LogError::damaged(path, format!("{child:?} is not a valid name")))
        };
        let children = self.metadata().children(path).await?;
        let names = children.iter().filter(|&it| it != CHECKPOINT_NODE);
        names.map(decode).collect()
    }

    pub(super) fn log_path(topic: &TopicName) -> String {
        format!("{ROOT}/{}", topic.storage_name())
    }

    pub(super) fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn quorum(&self) -> Quorum {
        self.choices.lock().quorum
    }

    pub(super) fn set_quorum(&self, quorum: Option<Quorum>) {
        self.choices.lock().quorum = quorum.unwrap_or(self.shared.quorum);
    }

    pub(super) fn metadata(&self) -> &dyn MetadataStore {
        &*self.shared.metadata
    }

    pub(super) fn new_cache(&self) -> Cache {
        Cache::new(self.shared.cache.clone())
    }

    /// Waits for room for one read from a ledger whose entries are about this large.
    pub(super) async fn reserve_read(&self, entry_bytes: usize) -> OwnedSemaphorePermit {
        let all = self
            .config()
            .ledgers
            .managed_ledger_max_reads_in_flight_size_in_mb;
        let permits = (entry_bytes.div_ceil(READ_BYTES) as u32).clamp(1, all);
        let permit = self.shared.reads.clone().acquire_many_owned(permits).await;
        permit.expect("the semaphore is never closed")
    }

    /// Creates a ledger for a topic's entries, or for one of its cursors.
    pub(super) async fn create_ledger(
        &self,
        topic: &TopicName,
        cursor: Option<&str>,
    ) -> Result<LedgerWriter, LedgerError> {
        self.create_labelled(topic, "managed-ledger", cursor).await
    }

    pub(super) async fn create_compacted_ledger(
        &self,
        topic: &TopicName,
    ) -> Result<LedgerWriter, LedgerError> {
        self.create_labelled(topic, COMPACTED, None).await
    }

    async fn create_labelled(
        &self,
        topic: &TopicName,
        component: &str,
        cursor: Option<&str>,
    ) -> Result<LedgerWriter, LedgerError> {
        let labels = [
            ("application", "pulsar".to_owned()),
            ("component", component.to_owned()),
            (LOG_LABEL, topic.storage_name()),
        ];
        let labels = labels
            .into_iter()
            .chain(cursor.map(|name| (CURSOR_LABEL, name.to_owned())))
            .map(|(key, value)| (key.to_owned(), value.into_bytes()));
        let affinity = self.choices.lock().affinity.clone();
        let spec = LedgerSpec {
            affinity,
            quorum: self.quorum(),
            digest: match self.config().ledgers.managed_ledger_digest_type {
                Digest::Crc32 => DigestType::Crc32,
                Digest::Mac => DigestType::Mac,
                Digest::Crc32c => DigestType::Crc32c,
                Digest::Dummy => DigestType::Dummy,
            },
            priority: cursor.is_some(),
            labels: labels.collect(),
        };
        let op = cursor.map_or(super::LedgerOp::DataCreate, |_| {
            super::LedgerOp::CursorCreate
        });
        let _creating = self.pending().begin(topic, op, 1);
        self.ledgers().create(spec).await
    }

    /// Deletes ledgers that nothing names any more. One that stays is an orphan at the next start.
    pub(super) async fn discard(self, ledgers: Vec<LedgerId>) {
        let store = &self;
        let delete = |id| async move {
            if let Err(error) = store.patiently(|| store.ledgers().delete(id)).await {
                tracing::warn!("ledger {id} stays until the next start: {error}");
            }
        };
        let deletions = stream::iter(ledgers).for_each_concurrent(CONCURRENCY, delete);
        deletions.await;
    }
}
