//! Messaging rules, and the registry of clusters, tenants, namespaces and topics.
//!
//! Every change runs to its end in a task of its own, so a caller that goes away leaves nothing
//! half done.

pub mod access;
mod address;
mod agenda;
mod bootstrap;
pub mod bundles;
mod catalog;
mod cluster_locks;
pub mod clusters;
mod cold;
mod compaction;
pub mod cursors;
mod error;
mod following;
pub mod functions;
mod health;
mod intent;
pub mod isolation;
mod legacy;
mod lifecycle;
pub mod link;
mod listing;
mod locks;
mod meter;
mod operations;
mod pattern;
pub mod peers;
mod policies;
mod registry;
mod replication;
pub mod schema;
pub mod serving;
pub mod settings;
pub mod stats;
pub mod subscription;
mod sweeper;
pub mod takeover;
mod tenancy;
#[cfg(test)]
mod tests;
pub mod topic;
mod transient;
mod txn;
mod visits;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, RwLock, watch},
    task::AbortHandle,
};

pub use access::{Access, Action, Authorizer, Grants, TopicGrant, take_grants};
pub use address::{Lookup, Ports};
pub use catalog::{Cluster, Partitioned, Policies, Tenant};
pub use error::BrokerError;
pub use lifecycle::MAX_PARTITIONS;
pub use listing::TopicWatch;
pub use operations::PropertyChange;
pub use pattern::TopicPattern;
pub use registry::TopicKind;
pub use tenancy::{BookieAffinity, LocalPolicies, NamespaceSpec, PolicyOwner};
pub use txn::{CoordinatorStats, seat_of as coordinator_seat};

use crate::{
    clock::Clock,
    cluster::{Joining, Member},
    config::Config,
    ledger::Quorum,
    managed_ledger::LogStore,
    metadata::MetadataStore,
};
use catalog::Catalog;
use topic::TopicContext;

#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    context: TopicContext,
    /// `None` in standalone.
    seat: Option<serving::Seat>,
    follower: following::Follower,
    settings: settings::Settings,
    access: access::AccessState,
    quorum: Quorum,
    catalog: Catalog,
    member: Member,
    locks: locks::Locks,
    policies: policies::PolicyState,
    remotes: replication::Remotes,
    schemas: schema::SchemaState,
    coordinator: txn::CoordinatorState,
    /// Orders changes to clusters, tenants and namespaces. Topics never take it.
    tenancy: tokio::sync::Mutex<()>,
    topics: Mutex<registry::Topics>,
    probe: Mutex<Option<health::Probe>>,
    /// True once the ledgers of earlier runs are listed. Until then no ledger may be created.
    ledgers_listed: watch::Sender<bool>,
    chores: OnceLock<Vec<AbortHandle>>,
    /// Wakes the sweeper when a change could not be finished.
    unsettled: Notify,
    stopping: AtomicBool,
    /// Shared by the changes under way, so that shutdown can wait for them.
    changes: Arc<RwLock<()>>,
    /// Counts the starts on this metadata.
    run: u64,
    producers_named: AtomicU64,
    worker: OnceLock<std::sync::Weak<dyn std::any::Any + Send + Sync>>,
}

impl Broker {
    /// `quorum` is the one that `logs` writes with.
    pub async fn start(
        config: Arc<Config>,
        metadata: Arc<dyn MetadataStore>,
        logs: LogStore,
        quorum: Quorum,
        clock: Arc<dyn Clock>,
        ports: Ports,
    ) -> Result<Self, BrokerError> {
        Self::start_on(config, metadata, None, logs, quorum, clock, ports).await
    }

    /// Starts as one of a cluster's brokers.
    pub async fn join(
        config: Arc<Config>,
        joining: Joining,
        logs: LogStore,
        quorum: Quorum,
        clock: Arc<dyn Clock>,
        ports: Ports,
    ) -> Result<Self, BrokerError> {
        let metadata = joining.store.clone();
        Self::start_on(config, metadata, Some(joining), logs, quorum, clock, ports).await
    }

    async fn start_on(
        config: Arc<Config>,
        metadata: Arc<dyn MetadataStore>,
        joining: Option<Joining>,
        logs: LogStore,
        quorum: Quorum,
        clock: Arc<dyn Clock>,
        ports: Ports,
    ) -> Result<Self, BrokerError> {
        crate::policy::check_offload_settings(&config)
            .map_err(|it| BrokerError::Invalid(format!("managedLedgerOffloadDriver: {it}")))?;
        let member = address::advertised(&config, ports);
        let catalog = Catalog::new(metadata);
        let prepared = bootstrap::prepare(
            &catalog,
            &config.network.cluster_name,
            &member.urls,
            joining.is_some(),
        );
        let (prepared, run) = join(prepared, catalog.next_run()).await;
        prepared?;
        // From before anything is read, so that no change falls in between.
        let changes = following::watch(joining.as_ref()).await?;
        let topics = registry::Topics::new(intent::unfinished(&catalog).await?);
        let settings = settings::Settings::load(config, &catalog).await?;
        let seat = match joining {
            Some(joining) => {
                Some(serving::Seat::take(&settings.current(), joining, member.clone()).await?)
            }
            None => None,
        };
        let broker = Self(Arc::new(Shared {
            context: TopicContext {
                config: settings.current(),
                clock,
                logs,
                admissions: Arc::default(),
                budgets: Arc::new(isolation::Budgets::load(&catalog).await?),
                broker: None,
            },
            seat,
            follower: Default::default(),
            settings,
            access: Default::default(),
            quorum,
            catalog,
            member,
            locks: locks::Locks::default(),
            policies: Default::default(),
            remotes: Default::default(),
            schemas: Default::default(),
            coordinator: Default::default(),
            tenancy: tokio::sync::Mutex::default(),
            topics: Mutex::new(topics),
            probe: Mutex::default(),
            ledgers_listed: watch::Sender::new(false),
            chores: OnceLock::new(),
            unsettled: Notify::new(),
            stopping: AtomicBool::new(false),
            changes: Arc::default(),
            run: run?,
            worker: OnceLock::new(),
            producers_named: AtomicU64::new(0),
        }));
        let chores = [
            tokio::spawn(broker.clone().keep_seat()),
            tokio::spawn(broker.clone().follow_changes(changes)),
            tokio::spawn(broker.clone().run_sweeper()),
            tokio::spawn(broker.clone().drop_unused()),
            tokio::spawn(broker.clone().watch_tenant_storage()),
            tokio::spawn(broker.clone().share_budgets()),
            tokio::spawn(broker.clone().look_for_stray_transactions()),
        ];
        (broker.0.chores).get_or_init(|| chores.iter().map(|it| it.abort_handle()).collect());
        broker.start_coordinator().await?;
        Ok(broker)
    }

    /// Hands its bundles over, refuses new loads and changes, waits for those under way, and closes every topic. An error
    /// means that some topic could not store its state.
    pub async fn shutdown(&self) -> Result<(), BrokerError> {
        self.leave_cluster().await;
        self.0.stopping.store(true, Ordering::SeqCst);
        self.0
            .chores
            .get()
            .into_iter()
            .flatten()
            .for_each(AbortHandle::abort);
        self.0.ledgers_listed.send_replace(true);
        // A stuck change must not keep the other topics from storing their acknowledgements. The
        // second round is for the loads that were under way.
        let (first, _no_changes) = join(self.close_all(), self.0.changes.write()).await;
        first.and(self.close_all().await)
    }

    async fn close_all(&self) -> Result<(), BrokerError> {
        let closes = self.loaded().into_iter().map(|(name, topic)| async move {
            let closed = topic.close(true).await;
            closed.inspect_err(|error| tracing::error!("cannot close {name}: {error}"))
        });
        join_all(closes).await.into_iter().collect()
    }

    /// The settings as they are now. Some change while the broker runs.
    pub fn config(&self) -> Arc<Config> {
        self.0.settings.current()
    }

    /// For a topic that is loaded now.
    fn topic_context(&self) -> TopicContext {
        TopicContext {
            config: self.config(),
            ..self.0.context.clone()
        }
    }

    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.0.context.clock
    }

    pub fn logs(&self) -> &LogStore {
        &self.0.context.logs
    }

    /// Never the same twice, across restarts too.
    pub fn unique_producer_name(&self) -> String {
        let count = self.0.producers_named.fetch_add(1, Ordering::Relaxed);
        format!(
            "{}-{}-{count}",
            self.config().network.cluster_name,
            self.0.run
        )
    }

    pub fn check_running(&self) -> Result<(), BrokerError> {
        if self.0.stopping.load(Ordering::SeqCst) {
            return Err(stopping());
        }
        Ok(())
    }

    /// Waits until ledgers may be opened and created.
    async fn storage_open(&self) -> Result<(), BrokerError> {
        let mut listed = self.0.ledgers_listed.subscribe();
        let _ = listed.wait_for(|listed| *listed).await;
        self.check_running()
    }

    /// Runs a change to its end, whatever becomes of the caller.
    async fn detach<T, F>(&self, change: impl FnOnce(Self) -> F) -> Result<T, BrokerError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, BrokerError>> + Send + 'static,
    {
        let under_way = self.0.changes.clone().try_read_owned();
        let under_way = under_way.map_err(|_| stopping())?;
        self.check_running()?;
        let change = change(self.clone());
        let task = tokio::spawn(async move {
            let _under_way = under_way;
            change.await
        });
        let aborted = |error| BrokerError::Unavailable(format!("the request was aborted: {error}"));
        task.await.map_err(aborted)?
    }
}

fn stopping() -> BrokerError {
    BrokerError::Unavailable("the broker is shutting down".into())
}
