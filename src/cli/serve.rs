//! `geminga standalone`, `broker` and `bookie`: the process around a node. Settings, logs, limits and signals.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::{Args, builder::RangedU64ValueParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Failure, config::SourceOptions, logging, signals::StopSignals};
use crate::{
    config::{Config, Declaration, Loaded, grouped},
    node::{ClusterNode, MAX_BOOKIES, NodeError, Role, Standalone},
};

/// Threads for reads from disk. More would cost memory and not make any disk faster.
const MAX_BLOCKING_THREADS: usize = 64;

#[derive(Args)]
pub struct StandaloneOptions {
    /// Bookies in this process; with 3, any one can be lost [default: as many as the data
    /// directory has; for a new one, managedLedgerDefaultEnsembleSize or 1]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=MAX_BOOKIES as u64))]
    bookies: Option<usize>,
    #[command(flatten)]
    common: Options,
}

#[derive(Args)]
pub struct BrokerOptions {
    /// Run no bookie, and keep nothing on disk
    #[arg(long)]
    no_bookie: bool,
    #[command(flatten)]
    common: Options,
}

#[derive(Args)]
#[group(id = "node")]
pub struct Options {
    /// Where messages are kept, and standalone's metadata
    #[arg(long, value_name = "DIR", default_value = "./data")]
    data_dir: PathBuf,
    #[command(flatten)]
    sources: SourceOptions,
}

pub fn settings_help() -> String {
    let describe = |(group, declared): (Option<&str>, &Declaration)| {
        let heading = group.map_or(String::new(), |group| format!("\n\n{group}:"));
        let (key, default, help) = (declared.key, declared.default, declared.help.concat());
        let live = if declared.is_live { " Live." } else { "" };
        format!("{heading}\n  {key}={default}\n         {help}{live}")
    };
    let settings: String = grouped().map(describe).collect();
    format!("Settings, with their defaults. Live ones can also be changed over REST.{settings}")
}

enum Running {
    Alone(Standalone),
    Among(ClusterNode),
}

impl Running {
    fn urls(&self) -> Vec<String> {
        match self {
            Self::Alone(it) => it.node.urls(),
            Self::Among(it) => it.urls(),
        }
    }

    async fn end(&mut self) -> Option<NodeError> {
        match self {
            Self::Alone(it) => it.node.end().await,
            Self::Among(it) => it.end().await,
        }
    }

    async fn shutdown(self) -> Result<(), NodeError> {
        match self {
            Self::Alone(it) => it.shutdown().await,
            Self::Among(it) => it.shutdown().await,
        }
    }
}

pub fn standalone(options: &StandaloneOptions) -> Result<(), Failure> {
    let data_dir = &options.common.data_dir;
    run(&options.common, true, async |config| {
        let started = Standalone::start(config, data_dir, options.bookies).await;
        started.map(Running::Alone)
    })
}

pub fn broker(options: &BrokerOptions) -> Result<(), Failure> {
    let role = if options.no_bookie {
        Role::Broker
    } else {
        Role::Both
    };
    join(&options.common, role)
}

pub fn bookie(options: &Options) -> Result<(), Failure> {
    join(options, Role::Bookie)
}

fn join(options: &Options, role: Role) -> Result<(), Failure> {
    run(options, role != Role::Broker, async |config| {
        let started = ClusterNode::start(config, &options.data_dir, role).await;
        started.map(Running::Among)
    })
}

fn run(
    options: &Options,
    has_data: bool,
    start: impl AsyncFnOnce(Config) -> Result<Running, NodeError>,
) -> Result<(), Failure> {
    let Loaded {
        config, warnings, ..
    } = options.sources.load()?;
    logging::start(&config)?;
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("geminga")
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut signals = StopSignals::catch()?;
        let mut running = start(config).await?;
        // Not sooner, so that a failure to start is the only line.
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let data = has_data.then(|| format!(" with its data in {}", options.data_dir.display()));
        tracing::info!(
            "Geminga {} is ready on {}{}",
            env!("CARGO_PKG_VERSION"),
            running.urls().join(" and "),
            data.unwrap_or_default(),
        );
        if let Ok(words) = std::env::var("GEMINGA_SAY_WHEN_READY") {
            let _ = writeln!(io::stdout(), "{words}");
        }
        let failure = tokio::select! {
            () = signals.next() => None,
            failure = running.end() => failure,
        };
        tracing::info!("shutting down");
        tokio::select! {
            outcome = running.shutdown() => failure.map_or(outcome, Err)?,
            () = signals.next() => return Err("a second signal cut the shutdown short".into()),
        }
        tracing::info!("stopped");
        Ok(())
    });
    // A thread that hangs on a dead disk must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Every client and every segment takes a descriptor, and the usual soft limit is 1024 or 256.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, yet may refuse more than the second of these.
    for wanted in [maximum.unwrap_or(1 << 20), 10_240] {
        let raised = Rlimit {
            current: Some(wanted),
            maximum,
        };
        if current.is_none_or(|current| current >= wanted)
            || setrlimit(Resource::Nofile, raised).is_ok()
        {
            return;
        }
    }
}
