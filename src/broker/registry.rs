//! Which topics exist, and which are loaded. A log is open in one task at most.
//!
//! A partition exists by its topic's count alone. Its log is created when it is first loaded. A
//! non-persistent topic never has a log.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{
    Broker, BrokerError, MAX_PARTITIONS, Partitioned,
    catalog::{self, partitioned_path},
    cluster_locks::{ClusterLock, LockName},
    intent::Intent,
    listing::Channels,
    locks::{self, Scope},
    peers::{
        Call,
        topics::{Stats, Unload},
    },
    serving::moving,
    stats::{StatsOptions, TopicStats},
    topic::{Topic, TopicContext},
    transient::Transient,
};
use crate::{
    ledger::Space,
    names::{NamespaceName, TopicName},
    policy::AutoTopic,
};

/// How many partitions of one topic are worked on at once.
pub(super) const FAN_OUT: usize = 32;
/// How long a client that was told "not partitioned" has to come and create the topic.
const PROMISE_TIME: Duration = Duration::from_secs(3);
const MAX_PROMISES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicKind {
    Plain,
    Partitioned(Partitioned),
    /// One partition of a partitioned topic.
    Partition,
}

impl TopicKind {
    /// The logs behind a name of this kind.
    pub fn logs(&self, name: &TopicName) -> Result<Vec<TopicName>, BrokerError> {
        Ok(name.logs(self.partitions())?)
    }

    pub(super) fn partitions(&self) -> u32 {
        match self {
            Self::Partitioned(topic) => topic.partitions,
            Self::Plain | Self::Partition => 0,
        }
    }
}

pub(super) struct Topics {
    pub loaded: HashMap<TopicName, Topic>,
    /// Every intent that may be in the store.
    pub intents: HashMap<TopicName, Intent>,
    /// Missing topics that a client is about to create as plain ones, and until when. The sender
    /// is dropped when that happens.
    pub promises: HashMap<TopicName, (Instant, watch::Sender<()>)>,
    pub transient: Transient,
    pub watched: Channels,
}

impl Topics {
    pub fn new(intents: HashMap<TopicName, Intent>) -> Self {
        Self {
            loaded: HashMap::new(),
            intents,
            promises: HashMap::new(),
            transient: Transient::default(),
            watched: Channels::default(),
        }
    }

    fn open(&self, name: &TopicName) -> Option<Topic> {
        let topic = self.loaded.get(name);
        topic.filter(|topic| !topic.is_closed()).cloned()
    }

    pub fn is_blocked(&self, name: &TopicName) -> bool {
        let intent = self.intents.get(&whole_topic(name));
        intent.is_some_and(|intent| intent.blocks(name))
    }

    fn promise(&mut self, name: &TopicName) {
        let now = Instant::now();
        self.promises.retain(|_, (until, _)| *until > now);
        if self.promises.len() < MAX_PROMISES {
            let fresh = || (now, watch::Sender::new(()));
            self.promises.entry(name.clone()).or_insert_with(fresh).0 = now + PROMISE_TIME;
        }
    }
}

/// The topic that a partition belongs to, or the name itself.
pub(super) fn whole_topic(name: &TopicName) -> TopicName {
    name.as_partition()
        .map_or_else(|| name.clone(), |(topic, _)| topic)
}

pub(super) fn missing(name: &TopicName) -> BrokerError {
    BrokerError::NotFound(format!("topic {name} not found"))
}

/// The locks on a topic's namespace and on the topic.
pub(super) type Hold<L> = (locks::Shared, L);

impl Broker {
    /// The number of partitions, or 0 for a topic that has none.
    pub async fn partitions(&self, name: &TopicName, may_create: bool) -> Result<u32, BrokerError> {
        let name = name.clone();
        self.detach(|broker| async move {
            {
                let _hold = broker.share(&name).await?;
                if let Some(kind) = broker.find(&name).await? {
                    return Ok(kind.partitions());
                }
                if broker.auto_topic(&name, may_create).await? == AutoTopic::Plain {
                    broker.0.topics.lock().promise(&name);
                    return Ok(0);
                }
            }
            let hold = broker.own(&name).await?;
            if let Some(kind) = broker.find(&name).await? {
                return Ok(kind.partitions());
            }
            // The policy may have changed between the two holds.
            let AutoTopic::Partitioned(partitions) = broker.auto_topic(&name, may_create).await?
            else {
                broker.0.topics.lock().promise(&name);
                return Ok(0);
            };
            let topic = Partitioned {
                partitions,
                ..Partitioned::default()
            };
            broker.store_partitioned(&name, &topic).await?;
            drop(hold);
            Box::pin(broker.spread_partitions(&name)).await?;
            Ok(topic.partitions)
        })
        .await
    }

    /// The loaded topic or partition. A missing one is created as a plain topic, if `may_create`
    /// and its namespace allows it.
    pub async fn topic(&self, name: &TopicName, may_create: bool) -> Result<Topic, BrokerError> {
        self.check_running()?;
        let open = {
            let mut topics = self.0.topics.lock();
            if may_create {
                topics.transient.note_use(name);
            }
            topics.open(name).filter(|_| !topics.is_blocked(name))
        };
        if let Some(topic) = open {
            return Ok(topic);
        }
        if self.is_clustered() {
            self.check_namespace(name.namespace()).await?;
            self.require_owner(name).await?;
        }
        let name = name.clone();
        self.detach(|broker| async move {
            {
                let _hold = broker.share(&name).await?;
                if let Some(kind) = broker.find(&name).await? {
                    return broker.load(&name, &kind).await;
                }
                // A refusal needs no sole hold, which would queue the topic's other clients.
                broker.auto_topic(&name, may_create).await?;
                broker.check_at_home(&name).await?;
            }
            let _hold = broker.own(&name).await?;
            if let Some(kind) = broker.find(&name).await? {
                return broker.load(&name, &kind).await;
            }
            broker.auto_topic(&name, may_create).await?;
            match name.is_persistent() {
                true => broker.store_plain(&name, BTreeMap::new()).await?,
                false => broker.add_transient(&name).await?,
            }
            broker.load(&name, &TopicKind::Plain).await
        })
        .await
    }

    /// The statistics of each partition in order, or of the topic itself. Loads them.
    pub async fn whole_stats(
        &self,
        name: &TopicName,
    ) -> Result<(TopicKind, Vec<(TopicName, TopicStats)>), BrokerError> {
        let (kind, options) = (self.kind(name).await?, StatsOptions::default());
        let each = self
            .ask_owners(kind.logs(name)?, |log| Stats { log, options })
            .await?;
        Ok((kind, each))
    }

    /// Of a plain topic or a partition, wherever it is served. Loads it.
    pub async fn stats_of(
        &self,
        log: &TopicName,
        options: StatsOptions,
    ) -> Result<TopicStats, BrokerError> {
        self.ask_owner(
            log,
            Stats {
                log: log.clone(),
                options,
            },
        )
        .await
    }

    /// Asks each partition in order, or the topic itself, even if one refuses.
    pub(crate) async fn ask_each<C: Call>(
        &self,
        name: &TopicName,
        call: impl Fn(TopicName) -> C + Sync,
    ) -> Result<Vec<(TopicName, C::Reply)>, BrokerError> {
        self.ask_owners(self.kind(name).await?.logs(name)?, call)
            .await
    }

    pub async fn kind(&self, name: &TopicName) -> Result<TopicKind, BrokerError> {
        let name = name.clone();
        self.detach(|broker| async move {
            let _hold = broker.share(&name).await?;
            broker.find(&name).await?.ok_or_else(|| missing(&name))
        })
        .await
    }

    /// The topics that are in memory now, in no order.
    pub fn loaded(&self) -> Vec<(TopicName, Topic)> {
        let mut topics = self.0.topics.lock();
        topics.loaded.retain(|_, topic| !topic.is_closed());
        Vec::from_iter(topics.loaded.clone())
    }

    /// What a missing topic becomes when a client asks for it.
    async fn auto_topic(
        &self,
        name: &TopicName,
        may_create: bool,
    ) -> Result<AutoTopic, BrokerError> {
        self.check_domain(name)?;
        if !may_create || name.as_partition().is_some() {
            return Err(missing(name));
        }
        let policy = self.resolve_policy(name).await?;
        policy.auto_topic.ok_or_else(|| missing(name))
    }

    /// Refuses a persistent topic that neither exists nor would be created for a client.
    pub async fn check_reachable(&self, name: &TopicName) -> Result<(), BrokerError> {
        if name.is_persistent() && self.resolve_policy(name).await?.auto_topic.is_none() {
            self.kind(name).await?;
        }
        Ok(())
    }

    /// Keeps this broker from creating or deleting a name. No unfinished change blocks it on return.
    pub(super) async fn share(&self, name: &TopicName) -> Result<Hold<locks::Shared>, BrokerError> {
        loop {
            let namespace = self.enter(name.namespace()).await?;
            let topic = self.0.locks.shared(Scope::Topic(whole_topic(name))).await;
            self.reread_intent(&whole_topic(name)).await?;
            if !self.0.topics.lock().is_blocked(name) {
                return Ok((namespace, topic));
            }
            drop((namespace, topic));
            self.own(name).await?;
        }
    }

    /// Takes the sole right to change a topic. No unfinished change blocks `name` on return.
    pub(super) async fn own(
        &self,
        name: &TopicName,
    ) -> Result<Hold<(ClusterLock, locks::Exclusive)>, BrokerError> {
        let hold = self.own_unsettled(name).await?;
        if self.0.topics.lock().is_blocked(name)
            && let Err(error) = self.roll_forward(&whole_topic(name)).await
            && self.0.topics.lock().is_blocked(name)
        {
            return Err(error);
        }
        Ok(hold)
    }

    pub(super) async fn own_unsettled(
        &self,
        name: &TopicName,
    ) -> Result<Hold<(ClusterLock, locks::Exclusive)>, BrokerError> {
        let namespace = self.enter(name.namespace()).await?;
        let whole = whole_topic(name);
        let here = self.0.locks.exclusive(Scope::Topic(whole.clone())).await;
        let everywhere = self.cluster_lock(LockName::Topic(&whole)).await?;
        self.reread_intent(&whole).await?;
        Ok((namespace, (everywhere, here)))
    }

    async fn enter(&self, namespace: &NamespaceName) -> Result<locks::Shared, BrokerError> {
        let scope = Scope::Namespace(namespace.clone());
        let held = self.0.locks.shared(scope).await;
        self.check_namespace(namespace).await?;
        Ok(held)
    }

    /// The answer stays true while the caller holds the topic.
    pub(super) async fn find(&self, name: &TopicName) -> Result<Option<TopicKind>, BrokerError> {
        let partitioned = self.read_partitioned(&whole_topic(name)).await?;
        Ok(match (partitioned, name.as_partition()) {
            (Some(topic), None) => Some(TopicKind::Partitioned(topic)),
            (Some(topic), Some((_, index))) => {
                (index < topic.partitions).then_some(TopicKind::Partition)
            }
            (None, _) if name.is_persistent() => {
                self.logs().exists(name).await?.then_some(TopicKind::Plain)
            }
            (None, _) => self
                .non_persistent_exists(name)
                .await?
                .then_some(TopicKind::Plain),
        })
    }

    pub(super) async fn read_partitioned(
        &self,
        name: &TopicName,
    ) -> Result<Option<Partitioned>, BrokerError> {
        let path = partitioned_path(name);
        match self.0.catalog.read::<Partitioned>(&path).await? {
            Some((topic, _)) if !(1..=MAX_PARTITIONS).contains(&topic.partitions) => {
                let cause = format!("it gives {} partitions", topic.partitions);
                Err(catalog::damaged(&path, cause))
            }
            found => Ok(found.map(|(topic, _)| topic)),
        }
    }

    /// The caller holds the topic.
    pub(super) async fn load(
        &self,
        name: &TopicName,
        kind: &TopicKind,
    ) -> Result<Topic, BrokerError> {
        self.load_past(name, kind, false).await
    }

    /// Loads a log for whoever owns its topic, and may be in the middle of changing it.
    pub(super) async fn reach(&self, log: &TopicName) -> Result<Topic, BrokerError> {
        self.load_past(log, &TopicKind::Partition, true).await
    }

    /// Another broker's change is held up by no lock here but the log's. So under that lock the
    /// topic is looked at again: a deletion either shows now, or comes to unload it afterwards.
    async fn check_unchanged(&self, log: &TopicName, is_changing: bool) -> Result<(), BrokerError> {
        let intent = self.reread_intent(&whole_topic(log)).await?;
        if intent.is_some_and(|it| it.deletes_topic() || (it.blocks(log) && !is_changing)) {
            return Err(BrokerError::Unavailable(format!(
                "topic {log} is being changed"
            )));
        }
        self.find(log).await?.map(drop).ok_or_else(|| missing(log))
    }

    async fn load_past(
        &self,
        name: &TopicName,
        kind: &TopicKind,
        is_changing: bool,
    ) -> Result<Topic, BrokerError> {
        if let TopicKind::Partitioned(topic) = kind {
            return Err(BrokerError::NotAllowed(format!(
                "topic {name} has {} partitions, and only those can be opened",
                topic.partitions
            )));
        }
        self.check_domain(name)?;
        let _log = self.0.locks.exclusive(Scope::Log(name.clone())).await;
        if let Some(topic) = self.if_loaded(name) {
            return Ok(topic);
        }
        self.storage_open().await?;
        let _tenure = self.tenure(name)?;
        if self.is_clustered() {
            self.check_unchanged(name, is_changing).await?;
            self.learn_admissions().await?;
        }
        if *kind == TopicKind::Partition {
            self.ensure_log(name).await?;
        }
        let policy = self.topic_policy(name).await?;
        let started = Instant::now();
        let context = TopicContext {
            broker: Some(self.clone()),
            ..self.topic_context()
        };
        let loaded = Topic::load(name.clone(), context, policy).await;
        let failures = metrics::gauge!("pulsar_topic_load_failed_count", "metric" => "pulsar_topic_load_times");
        let topic = loaded.inspect_err(|_| failures.increment(1))?;
        metrics::histogram!("pulsar_topic_load_times")
            .record(started.elapsed().as_secs_f64() * 1e3);
        {
            let mut topics = self.0.topics.lock();
            // The sweeper could not tell this topic of a change during the load.
            topic.set_space_tight(self.space_is_tight());
            topics.loaded.insert(name.clone(), topic.clone());
        }
        if !self.serves(name) {
            self.unload_here(name, true).await?;
            return Err(moving());
        }
        Ok(topic)
    }

    /// The caller holds the partition.
    pub(super) async fn ensure_log(&self, partition: &TopicName) -> Result<(), BrokerError> {
        if partition.is_persistent() && !self.logs().exists(partition).await? {
            self.logs().create_with(partition, BTreeMap::new()).await?;
        }
        Ok(())
    }

    pub(super) fn if_loaded(&self, name: &TopicName) -> Option<Topic> {
        self.0.topics.lock().open(name)
    }

    pub(super) fn space_is_tight(&self) -> bool {
        *self.logs().ledgers().space().borrow() == Space::Tight
    }

    /// The caller owns the topic. Without `force`, refuses while clients are attached.
    pub(super) async fn unload(&self, name: &TopicName, force: bool) -> Result<(), BrokerError> {
        self.ask_owner(
            name,
            Unload {
                log: name.clone(),
                force,
            },
        )
        .await
    }

    pub(super) async fn unload_or_log(&self, log: &TopicName) {
        if let Err(error) = self.unload_here(log, true).await {
            tracing::error!("cannot close {log}: {error}");
        }
    }

    pub(super) async fn unload_here(
        &self,
        name: &TopicName,
        force: bool,
    ) -> Result<(), BrokerError> {
        if let Some(topic) = self.if_loaded(name) {
            match topic.close(force).await {
                Err(error @ BrokerError::InUse(_)) => return Err(error),
                // A damaged topic ends without storing its state, and must still be deletable.
                Err(_) => topic.close(true).await?,
                Ok(()) => {}
            }
        }
        let loaded = &mut self.0.topics.lock().loaded;
        // In a cluster it may have been loaded again meanwhile.
        if loaded.get(name).is_some_and(Topic::is_closed) {
            loaded.remove(name);
        }
        Ok(())
    }
}
