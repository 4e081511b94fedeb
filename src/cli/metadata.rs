//! `geminga metadata`.

use std::{
    fs::{self, File},
    io::{BufReader, BufWriter, Write, stdout},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::{Args, Subcommand};

use super::{Failure, bookies, config::SourceOptions};
use crate::{
    broker::takeover,
    config::Config,
    ledger::{Registry, backup::Trees},
    managed_ledger::LogStore,
    metadata::{self, MetadataStore, SledStore, Stores},
    node,
};

#[derive(Subcommand)]
pub enum Command {
    /// Write all metadata to a new file.
    Export(Transfer),
    /// Fill an empty store from such a file.
    Import(Transfer),
    /// Take over the data of an Apache Pulsar cluster, as the first broker to start on it would.
    Takeover {
        /// Only report what cannot be carried over, and exit with 1 if there is any
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        sources: SourceOptions,
    },
}

#[derive(Args)]
pub struct Transfer {
    file: PathBuf,
    /// Of a standalone that is stopped. Without it, the store is that of metadataStoreUrl
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceOptions,
}

pub fn run(command: Command) -> Result<(), Failure> {
    tokio::runtime::Runtime::new()?.block_on(async {
        match &command {
            Command::Export(options) => transfer(options, false).await,
            Command::Import(options) => transfer(options, true).await,
            Command::Takeover { dry_run, sources } => {
                let config = Arc::new(sources.load()?.config);
                let stores = connect(&config).await?;
                let outcome = take_over(&config, &stores, *dry_run).await;
                stores.close().await;
                outcome
            }
        }
    })
}

async fn connect(config: &Config) -> Result<Stores, Failure> {
    config
        .metadata_store()
        .ok_or("no store is named; set metadataStoreUrl=zk:HOST:PORT")?;
    Ok(metadata::connect(config).await?)
}

async fn transfer(options: &Transfer, imports: bool) -> Result<(), Failure> {
    let config = options.sources.load()?.config;
    let work = async |main: Arc<dyn MetadataStore>, ledgers: Arc<dyn MetadataStore>| {
        let (trees, file) = (
            Trees {
                main: &*main,
                ledgers: &*ledgers,
            },
            &options.file,
        );
        let nodes = match imports {
            true => trees
                .import(&Registry::new(ledgers.clone()), || {
                    File::open(file).map(BufReader::new)
                })
                .await
                .map_err(Into::into),
            false => export(trees, file).await,
        };
        let nodes = nodes.map_err(|why| format!("{}: {why}", file.display()))?;
        Ok(writeln!(
            stdout(),
            "{nodes} nodes {}",
            if imports { "imported" } else { "exported" }
        )?)
    };
    let Some(data_dir) = &options.data_dir else {
        let stores = connect(&config).await?;
        let outcome = work(stores.main.clone(), stores.ledgers.clone()).await;
        stores.close().await;
        return outcome;
    };
    let folder = data_dir.join("metadata");
    if let Some(setting) = config.cluster_setting() {
        return Err(format!("{setting}: give either that or --data-dir").into());
    } else if !imports && !folder.is_dir() {
        return Err(format!("{} holds no standalone's metadata", data_dir.display()).into());
    }
    let (_lock, store) = (node::lock(data_dir)?, Arc::new(SledStore::open(folder)?));
    let outcome = work(store.clone(), store.clone()).await;
    store.close().await;
    outcome
}

/// The file is its owner's alone, since policies may hold credentials.
async fn export(trees: Trees<'_>, path: &Path) -> Result<u64, Failure> {
    let mut out = BufWriter::new(
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?,
    );
    let written = async {
        let nodes = trees.export(&mut out).await?;
        out.into_inner()?.sync_all()?;
        Ok(nodes)
    };
    written.await.inspect_err(|_| drop(fs::remove_file(path)))
}

async fn take_over(config: &Arc<Config>, stores: &Stores, is_dry: bool) -> Result<(), Failure> {
    let (quorum, client) = (
        node::choose_quorum(config, usize::MAX)?,
        bookies::client(config, stores).await?,
    );
    let logs = LogStore::new(config.clone(), quorum, stores.main.clone(), client);
    let report = match is_dry {
        true => takeover::dry_run(config, &stores.main, &logs).await?,
        false => takeover::run(config, &stores.main, &logs).await?,
    };
    let Some(report) = report else {
        return Ok(writeln!(
            stdout(),
            "there is nothing of Pulsar's to take over"
        )?);
    };
    write!(stdout(), "{report}")?;
    if is_dry && report.loss_count > 0 {
        return Err(
            "settle these in Pulsar first, or accept them with takeoverAcceptLosses=true".into(),
        );
    }
    Ok(())
}
