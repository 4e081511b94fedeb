//! Joins the layers into a running broker, and owns the order in which they start and stop.
//!
//! Start-up claims the data directory and the ports before it reads any data, then opens the
//! stores, and serves only once the bookies have replayed. Shutdown runs the other way: each layer
//! finishes while those below it still work.

mod admission;
mod berth;
mod bookies;
mod claims;
mod cluster;
mod error;
mod quorum;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use self::bookies::Bookies;
#[cfg(test)]
pub use self::cluster::ClusterGround;
pub use self::{
    bookies::MAX_BOOKIES,
    claims::{Listeners, check_files, lock},
    cluster::{ClusterNode, Role},
    error::NodeError,
    quorum::choose as choose_quorum,
};
use crate::{
    admin,
    broker::Broker,
    clock::{Clock, SystemClock},
    config::{Config, Scheme},
    disk::{Disk, RealDisk},
    functions::Worker,
    ledger::LedgerClient,
    managed_ledger::LogStore,
    metadata::{MetadataStore, SledStore},
    service,
};

/// What a node runs on. Tests put in a disk that loses power.
#[derive(Clone)]
pub struct Ground {
    pub disk: Arc<dyn Disk>,
    pub metadata: Arc<dyn MetadataStore>,
    pub clock: Arc<dyn Clock>,
    pub data_dir: PathBuf,
}

impl Ground {
    /// Holds a numbered folder for each bookie.
    fn bookies_dir(&self) -> PathBuf {
        self.data_dir.join("bookies")
    }
}

/// A node on a data directory, which it keeps to itself.
pub struct Standalone {
    pub node: Node,
    metadata: Arc<SledStore>,
    _lock: Vec<File>,
}

impl Standalone {
    /// `bookies` is `None` for as many as the directory has.
    pub async fn start(
        config: Config,
        data_dir: &Path,
        bookies: Option<usize>,
    ) -> Result<Self, NodeError> {
        if let Some(setting) = config.cluster_setting() {
            return Err(NodeError::Setting(format!(
                "{setting}: standalone keeps its metadata and bookies to itself; use geminga broker"
            )));
        }
        let lock = claims::lock_all(data_dir, &config)?;
        let listeners = Listeners::bind(&config)?;
        let folder = data_dir.join("metadata");
        let metadata = Arc::new(spawn_blocking(|| SledStore::open(folder)).await??);
        let ground = Ground {
            disk: Arc::new(RealDisk),
            metadata: metadata.clone(),
            clock: Arc::new(SystemClock),
            data_dir: data_dir.into(),
        };
        match Node::start(config, listeners, ground, bookies).await {
            Ok(node) => Ok(Self {
                node,
                metadata,
                _lock: lock,
            }),
            Err(error) => {
                metadata.close().await;
                Err(error)
            }
        }
    }

    /// `Ok` means that every acknowledgement that the broker has taken is stored.
    pub async fn shutdown(self) -> Result<(), NodeError> {
        let limit_ms = self.node.broker.config().network.broker_shutdown_timeout_ms;
        let orderly = async {
            let outcome = self.node.shutdown().await;
            self.metadata.close().await;
            outcome
        };
        stop_within(limit_ms, orderly).await
    }
}

async fn stop_within(
    limit_ms: u32,
    orderly: impl Future<Output = Result<(), NodeError>>,
) -> Result<(), NodeError> {
    let outcome = timeout(Duration::from_millis(limit_ms.into()), orderly).await;
    outcome.unwrap_or(Err(NodeError::ShutdownTimeout(limit_ms)))
}

pub struct Node {
    bound: Vec<(Scheme, SocketAddr)>,
    broker: Broker,
    worker: Option<Arc<Worker>>,
    /// Standalone's. A cluster node keeps its bookie beside it.
    bookies: Option<Arc<Bookies>>,
    tending: JoinSet<NodeError>,
    doors: JoinSet<()>,
    close_doors: watch::Sender<()>,
}

impl Node {
    pub async fn start(
        mut config: Config,
        listeners: Listeners,
        ground: Ground,
        bookies: Option<usize>,
    ) -> Result<Self, NodeError> {
        let ports = listeners.settle_ports(&mut config);
        let config = Arc::new(config);
        admin::install_metrics();
        let bookies = Bookies::open(&config, &ground, bookies).await?;
        let Ground {
            metadata,
            clock,
            data_dir,
            ..
        } = ground;
        let quorum = bookies.quorum;
        let ledgers =
            LedgerClient::standalone(&config, metadata.clone(), bookies.handles(), clock.clone());
        let logs = LogStore::new(config.clone(), quorum, metadata.clone(), ledgers.clone());
        let broker = match Broker::start(config.clone(), metadata, logs, quorum, clock, ports).await
        {
            Ok(broker) => broker,
            Err(error) => {
                bookies.close().await;
                return Err(error.into());
            }
        };
        Ok(Self {
            tending: bookies.tend(&ledgers),
            bookies: Some(bookies),
            ..Self::open_doors(broker, listeners, &data_dir)
        })
    }

    fn open_doors(broker: Broker, mut listeners: Listeners, data_dir: &Path) -> Self {
        let side_door = listeners.broker.side_door();
        let worker = Worker::start(&broker, &listeners.authenticator, data_dir);
        let close_doors = watch::Sender::new(());
        let closing = || {
            let mut signal = close_doors.subscribe();
            async move { signal.changed().await.unwrap_or_default() }
        };
        let mut doors = JoinSet::new();
        doors.spawn(service::serve(
            listeners.broker,
            listeners.authenticator.clone(),
            broker.clone(),
            closing(),
        ));
        doors.spawn(admin::serve(
            (listeners.web, side_door),
            listeners.authenticator,
            broker.clone(),
            closing(),
        ));
        Self {
            bound: listeners.bound,
            worker,
            broker,
            bookies: None,
            tending: JoinSet::new(),
            doors,
            close_doors,
        }
    }

    /// Where it listens, the main ports first.
    pub fn urls(&self) -> Vec<String> {
        let url = |(scheme, address): &(Scheme, _)| format!("{}://{address}", scheme.as_str());
        self.bound.iter().map(url).collect()
    }

    /// Resolves when an operator asks for a shutdown over REST. If a port is no longer served, or
    /// nothing can be stored any more, it gives an error, so that the process ends rather than lingers.
    pub async fn end(&mut self) -> Option<NodeError> {
        tokio::select! {
            Some(failure) = self.tending.join_next() => Some(failure.unwrap_or_else(NodeError::from)),
            () = self.broker.asked_to_stop() => None,
            ended = self.doors.join_next() => Some(match ended {
                Some(Err(crash)) => crash.into(),
                _ => NodeError::DoorClosed,
            }),
        }
    }

    pub async fn shutdown(mut self) -> Result<(), NodeError> {
        if let Some(worker) = &self.worker {
            worker.stop().await;
        }
        // The doors stay open meanwhile, so that the last receipts reach their producers.
        let outcome = self.broker.shutdown().await;
        self.close_doors.send_replace(());
        while self.doors.join_next().await.is_some() {}
        self.tending.shutdown().await;
        if let Some(bookies) = self.bookies {
            bookies.close().await;
        }
        outcome.map_err(NodeError::Unsaved)
    }
}
