//! A node of a cluster on ZooKeeper: a broker, a bookie, or both.

mod storage;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::future::OptionFuture;

use self::storage::Storage;
use super::{Node, NodeError, claims, claims::Listeners, quorum};
use crate::{
    admin,
    bookie::{Bookie, wire::Dialer},
    broker::{Broker, takeover},
    clock::{Clock, SystemClock},
    cluster::{Joining, transport::Http},
    config::Config,
    disk::{Disk, RealDisk},
    ledger::{Healer, LedgerClient, Registry, backup::check_not_importing},
    managed_ledger::LogStore,
    metadata::{self, Stores},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Both,
    Broker,
    Bookie,
}

/// What a cluster node runs on. The simulation puts in its own.
pub struct ClusterGround {
    /// `None` for a broker without a bookie.
    pub disk: Option<Arc<dyn Disk>>,
    pub data_dir: PathBuf,
    pub stores: Stores,
    pub clock: Arc<dyn Clock>,
}

pub struct ClusterNode {
    node: Option<Node>,
    storage: Option<Storage>,
    healer: Option<Healer>,
    stores: Stores,
    shutdown_limit_ms: u32,
    /// A broker without a bookie keeps nothing on disk.
    _lock: Option<Vec<File>>,
}

impl ClusterNode {
    pub async fn start(mut config: Config, data_dir: &Path, role: Role) -> Result<Self, NodeError> {
        if role != Role::Bookie && config.metadata_store().is_none() {
            let why = "a broker needs metadataStoreUrl=zk:HOST:PORT; for one process, use geminga standalone";
            return Err(NodeError::Setting(why.into()));
        }
        config.settle_host();
        let lock = (role != Role::Broker).then(|| claims::lock_all(data_dir, &config));
        let lock = lock.transpose()?;
        let listeners = (role != Role::Bookie).then(|| Listeners::bind(&config));
        let listeners = listeners.transpose()?;
        if listeners.is_some() {
            // Before its bookie is registered for good.
            claims::check_files_between_nodes(&config)?;
        }
        admin::install_metrics();
        let ground = ClusterGround {
            disk: (role != Role::Broker).then(|| Arc::new(RealDisk) as _),
            data_dir: data_dir.into(),
            stores: metadata::connect(&config).await?,
            clock: Arc::new(SystemClock),
        };
        let own = Self::start_on(config, listeners, ground).await?;
        Ok(Self { _lock: lock, ..own })
    }

    /// Without `listeners` it runs no broker.
    pub async fn start_on(
        mut config: Config,
        listeners: Option<Listeners>,
        ground: ClusterGround,
    ) -> Result<Self, NodeError> {
        let mut own = Self {
            node: None,
            storage: None,
            healer: None,
            stores: ground.stores,
            shutdown_limit_ms: config.network.broker_shutdown_timeout_ms,
            _lock: None,
        };
        let started = async {
            check_not_importing(&*own.stores.ledgers).await?;
            if let Some(disk) = ground.disk {
                let store = own.stores.ledgers.clone();
                own.storage =
                    Some(Storage::start(&mut config, disk, &ground.data_dir, store).await?);
            }
            own.serve(config, listeners, ground.clock, &ground.data_dir)
                .await
        };
        match started.await {
            Ok(()) => Ok(own),
            Err(error) => {
                let _ = own.shutdown().await;
                Err(error)
            }
        }
    }

    async fn serve(
        &mut self,
        mut config: Config,
        listeners: Option<Listeners>,
        clock: Arc<dyn Clock>,
        data_dir: &Path,
    ) -> Result<(), NodeError> {
        let listeners = listeners.map(|it| (it.settle_ports(&mut config), it));
        let config = Arc::new(config);
        let own = Vec::from_iter(self.storage.iter().map(|it| it.bookie.clone()));
        let handles = own.iter().map(|it| it.clone() as Arc<dyn Bookie>).collect();
        let dialer = Arc::new(Dialer::load(&config)?);
        Registry::new(self.stores.ledgers.clone())
            .lay_out_cluster()
            .await?;
        let ledgers =
            LedgerClient::clustered(&config, &self.stores, handles, dialer, clock.clone());
        let ledgers = ledgers.await?;
        if let Some((ports, listeners)) = listeners {
            let (quorum, store) = (
                quorum::choose(&config, usize::MAX)?,
                self.stores.main.clone(),
            );
            let transport = Arc::new(Http::load(&config)?);
            let logs = LogStore::new(config.clone(), quorum, store.clone(), ledgers.clone());
            let logs = logs.clustered();
            if let Some(report) = takeover::run(&config, &store, &logs).await? {
                tracing::info!("taken over from Pulsar: {}", report.to_string().trim_end());
            }
            let joining = Joining { store, transport };
            let broker = Broker::join(config.clone(), joining, logs, quorum, clock, ports).await?;
            self.node = Some(Node::open_doors(broker, listeners, data_dir));
        }
        let store = Some(self.stores.ledgers.clone());
        self.healer = Some(Healer::start(&config, ledgers, store, own));
        Ok(())
    }

    /// Where it listens, the broker's main ports first.
    pub fn urls(&self) -> Vec<String> {
        let bookie = (self.storage.iter()).map(|it| format!("bookie://{}", it.address));
        self.node
            .iter()
            .flat_map(Node::urls)
            .chain(bookie)
            .collect()
    }

    /// As `Node::end`. A bookie stops when its disk fails a write, and only a replay can tell what it
    /// then holds. So the process ends too, and whatever starts it again brings the bookie back.
    pub async fn end(&mut self) -> Option<NodeError> {
        let broker = OptionFuture::from(self.node.as_mut().map(Node::end));
        let bookie = OptionFuture::from(self.storage.as_ref().map(|it| it.bookie.stopped()));
        tokio::select! {
            Some(ended) = broker => ended,
            Some(cause) = bookie => Some(NodeError::BookieStopped(cause)),
        }
    }

    /// The bookie drains first, so that the topics which are handed over do not choose it again.
    pub async fn shutdown(self) -> Result<(), NodeError> {
        let live = self.node.as_ref().map(|it| it.broker.config());
        let limit_ms = live.map_or(self.shutdown_limit_ms, |it| {
            it.network.broker_shutdown_timeout_ms
        });
        let orderly = async {
            if let Some(healer) = self.healer {
                healer.stop().await;
            }
            if let Some(storage) = &self.storage {
                storage.drain().await;
            }
            let outcome = match self.node {
                Some(node) => node.shutdown().await,
                None => Ok(()),
            };
            if let Some(storage) = self.storage {
                storage.close().await;
            }
            self.stores.close().await;
            outcome
        };
        super::stop_within(limit_ms, orderly).await
    }
}
