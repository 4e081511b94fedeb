//! A simulated machine: a disk, a wall clock, and a process that is a runtime of its own. A supervisor
//! starts the process again whenever it has ended.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::LocalBoxFuture;
use tokio::{
    runtime::{Builder, Runtime},
    sync::Notify,
    time::{advance, timeout},
};

use super::plan::Kind;
use crate::{
    clock::Clock,
    config::{Config, Sources},
    disk::SimDisk,
    host::Network,
    metadata::{Stores, simulated::Server},
    node::{ClusterGround, ClusterNode, Ground, Listeners, Node, NodeError},
};

const DATA_DIR: &str = "/simulated";
pub const START_MS: u64 = 1_700_000_000_000;

struct WallClock {
    network: Network,
    skew_ms: AtomicI64,
}

impl Clock for WallClock {
    fn now_ms(&self) -> u64 {
        (START_MS + self.network.now_ms()).saturating_add_signed(self.skew_ms.load(Relaxed))
    }
}

struct Process {
    main: LocalBoxFuture<'static, Result<(), NodeError>>,
    runtime: Runtime,
    sigterm: Arc<Notify>,
    /// The time that has passed while it was paused.
    missed_ms: u64,
}

pub struct Machine {
    pub kind: Kind,
    pub address: IpAddr,
    pub disk: SimDisk,
    pub paused_until_ms: u64,
    pub down_until_ms: u64,
    config: Config,
    network: Network,
    clock: Arc<WallClock>,
    process: Option<Process>,
}

pub fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

pub fn bookie_folder(number: usize) -> PathBuf {
    format!("{DATA_DIR}/bookies/{number}").into()
}

impl Machine {
    pub fn new(kind: Kind, address: IpAddr, settings: &[String], network: &Network) -> Self {
        let own = ["bindAddress", "advertisedAddress"].map(|key| format!("{key}={address}"));
        let sources = Sources {
            overrides: &[settings, &own].concat(),
            ..Sources::default()
        };
        Self {
            kind,
            address,
            disk: SimDisk::new(fastrand::u64(..), fastrand::u64(12..40) << 20),
            paused_until_ms: 0,
            down_until_ms: 0,
            config: sources.load().unwrap().config,
            network: network.clone(),
            clock: Arc::new(WallClock {
                network: network.clone(),
                skew_ms: AtomicI64::new(0),
            }),
            process: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some() && self.paused_until_ms <= self.network.now_ms()
    }

    pub fn set_clock_skew(&self, ms: i64) {
        self.clock.skew_ms.store(ms, Relaxed);
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.process.as_ref().expect("it runs").runtime.spawn(task);
    }

    pub fn terminate(&self) {
        self.process.iter().for_each(|it| it.sigterm.notify_one());
    }

    /// Ends the process at once. With the power goes whatever was not synced.
    pub fn crash(&mut self, loses_power: bool, down_ms: u64) {
        self.network.enter(self.address);
        if loses_power {
            self.network.set_power(self.address, false);
        }
        // What is dropped must not tidy up.
        self.disk.cut_power();
        if let Some(Process { main, runtime, .. }) = self.process.take() {
            let _within = runtime.enter();
            drop(main);
        }
        match loses_power {
            true => self.disk.power_loss(),
            false => self.disk.resume(),
        }
        (self.paused_until_ms, self.down_until_ms) = (0, self.network.now_ms() + down_ms);
    }

    /// Lets its process run for that long.
    pub fn run(&mut self, ms: u64, metadata: &Server) {
        self.network.enter(self.address);
        if self.process.is_none() && self.down_until_ms <= self.network.now_ms() {
            self.start(metadata);
        }
        let is_running = self.is_running();
        let Some(process) = &mut self.process else {
            return;
        };
        if !is_running {
            process.missed_ms += ms;
            return;
        }
        let missed_ms = std::mem::take(&mut process.missed_ms);
        let ended = process.runtime.block_on(async {
            if missed_ms > 0 {
                advance(Duration::from_millis(missed_ms)).await;
            }
            timeout(Duration::from_millis(ms), &mut process.main).await
        });
        if !self.disk.has_power() {
            let loses_power = fastrand::bool();
            tracing::warn!(loses_power, "the process ends in a write");
            self.crash(loses_power, fastrand::u64(100..3000));
        } else if let Ok(outcome) = ended {
            tracing::warn!("the process ends: {outcome:?}");
            self.crash(false, fastrand::u64(100..1500));
        }
    }

    pub fn start(&mut self, metadata: &Server) {
        self.network.enter(self.address);
        self.network.set_power(self.address, true);
        let (kind, address, config) = (self.kind, self.address, self.config.clone());
        let (metadata, clock, disk) = (
            metadata.clone(),
            self.clock.clone(),
            Arc::new(self.disk.clone()),
        );
        let sigterm = Arc::new(Notify::new());
        let stop = sigterm.clone();
        let main = async move {
            tracing::info!("the process starts as {kind:?}");
            let listeners = kind
                .has_broker()
                .then(|| Listeners::bind(&config))
                .transpose()?;
            let patience_ms = u64::from(config.metadata.operation_timeout_seconds) * 1000;
            match (kind, listeners) {
                (Kind::Clients, _) => std::future::pending().await,
                (Kind::Standalone(bookies), Some(listeners)) => {
                    let ground = Ground {
                        disk,
                        // Its store is within the process, where no fault of the network reaches.
                        metadata: metadata.connect(metadata.address, 1000, patience_ms),
                        clock,
                        data_dir: DATA_DIR.into(),
                    };
                    let mut node = Node::start(config, listeners, ground, Some(bookies)).await?;
                    let failure = tokio::select! {
                        () = stop.notified() => None,
                        failure = node.end() => failure,
                    };
                    failure.map_or(node.shutdown().await, Err)
                }
                (_, listeners) => {
                    let timeout_ms = config.session_timeout().as_millis() as u64;
                    let connect = || metadata.connect(address, timeout_ms, patience_ms);
                    let ground = ClusterGround {
                        disk: kind.has_bookie().then_some(disk as _),
                        data_dir: DATA_DIR.into(),
                        stores: Stores {
                            main: connect(),
                            ledgers: connect(),
                        },
                        clock,
                    };
                    let mut node = ClusterNode::start_on(config, listeners, ground).await?;
                    let failure = tokio::select! {
                        () = stop.notified() => None,
                        failure = node.end() => failure,
                    };
                    failure.map_or(node.shutdown().await, Err)
                }
            }
        };
        self.process = Some(Process {
            main: Box::pin(main),
            runtime: runtime(),
            sigterm,
            missed_ms: 0,
        });
    }
}
