//! `geminga bookies`. It works on ZooKeeper and the bookies directly, and needs no broker.

use std::{
    io::{Write, stdout},
    sync::Arc,
    time::{Duration, Instant},
};

use clap::Subcommand;

use super::{Failure, config::SourceOptions};
use crate::{
    bookie::{BookieState, wire::Dialer},
    clock::SystemClock,
    config::Config,
    ledger::{Decommission, LedgerClient, Marks},
    metadata::{self, Stores},
    names::BookieId,
};

const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// Rounds in a row that may move nothing.
const MAX_IDLE_ROUNDS: usize = 3;

#[derive(Subcommand)]
pub enum Command {
    /// List the bookies, with their state, rack and free disk.
    List(SourceOptions),
    /// List the ledgers that wait to have lost copies restored.
    UnderReplicated(SourceOptions),
    /// Move every copy off a bookie, running or not. Safe to stop and to run again.
    Decommission {
        /// As `list` shows it
        bookie: String,
        /// Let the bookie take new ledgers again
        #[arg(long)]
        cancel: bool,
        #[command(flatten)]
        sources: SourceOptions,
    },
}

pub fn run(command: Command) -> Result<(), Failure> {
    let (Command::List(sources)
    | Command::UnderReplicated(sources)
    | Command::Decommission { sources, .. }) = &command;
    let config = sources.load()?.config;
    tokio::runtime::Runtime::new()?.block_on(async {
        let stores = metadata::connect(&config).await?;
        let outcome = perform(&command, &config, &stores).await;
        stores.close().await;
        outcome
    })
}

pub async fn client(config: &Config, stores: &Stores) -> Result<LedgerClient, Failure> {
    let dialer = Arc::new(Dialer::load(config)?);
    Ok(LedgerClient::clustered(config, stores, Vec::new(), dialer, Arc::new(SystemClock)).await?)
}

async fn perform(command: &Command, config: &Config, stores: &Stores) -> Result<(), Failure> {
    let client = client(config, stores).await?;
    match command {
        Command::List(_) => list(&client).await,
        Command::UnderReplicated(_) => {
            let marks = Marks(stores.ledgers.clone());
            for id in marks.list().await? {
                if let Some(mark) = marks.read(id).await? {
                    let lost =
                        Vec::from_iter(mark.lost.iter().map(|it| it.0.escape_debug().to_string()));
                    writeln!(stdout(), "{id}\t{}", lost.join(","))?;
                }
            }
            Ok(())
        }
        Command::Decommission { bookie, cancel, .. } => {
            let id = BookieId((**bookie).into());
            if !client.bookie_ids().await?.contains(&id) {
                return Err(
                    format!("there is no bookie {bookie:?}; see geminga bookies list").into(),
                );
            }
            let work = Decommission::new(config, client, stores.ledgers.clone(), id);
            if *cancel {
                Ok(work.cancel().await?)
            } else {
                decommission(&work, bookie).await
            }
        }
    }
}

async fn list(client: &LedgerClient) -> Result<(), Failure> {
    writeln!(stdout(), "BOOKIE\tSTATE\tGROUP\tRACK\tFREE_MIB")?;
    for report in client.bookie_reports().await? {
        let state = match report.state {
            BookieState::Stopped => "down",
            _ if report.is_leaving => "leaving",
            BookieState::Writable => "writable",
            BookieState::NearlyFull => "nearly-full",
            BookieState::ReadOnly => "read-only",
        };
        let (group, rack) = report.site.unwrap_or(("-".into(), "-".into()));
        let [id, group, rack] = [&report.id.0, &group, &rack].map(|it| it.escape_debug());
        let free = report
            .disk
            .map_or("-".into(), |it| (it.free_bytes >> 20).to_string());
        writeln!(stdout(), "{id}\t{state}\t{group}\t{rack}\t{free}")?;
    }
    Ok(())
}

async fn decommission(work: &Decommission, bookie: &str) -> Result<(), Failure> {
    work.begin().await?;
    let (mut moved, mut idle_rounds, mut shown) = (0, 0, Instant::now());
    let show = |moved, total| {
        writeln!(
            stdout(),
            "{moved} of {total} ledgers moved, {} MiB copied",
            work.copied_bytes() >> 20
        )
    };
    loop {
        // Lets every broker hear of it, so that no ledger which names the bookie is still to come.
        tokio::time::sleep(PROGRESS_PAUSE).await;
        let remaining = work.remaining().await?;
        let (before, total) = (moved, moved + remaining.len());
        show(moved, total)?;
        let mut failure = None;
        for &id in &remaining {
            match work.move_away(id).await {
                Ok(()) => moved += 1,
                Err(error) => failure = Some(format!("ledger {id}: {error}")),
            }
            if shown.elapsed() >= PROGRESS_PAUSE {
                shown = Instant::now();
                show(moved, total)?;
            }
        }
        idle_rounds = if moved == before { idle_rounds + 1 } else { 0 };
        match failure {
            None if remaining.is_empty() => break,
            Some(why) if idle_rounds == MAX_IDLE_ROUNDS => {
                let left = remaining.len();
                return Err(format!("{left} ledgers cannot be moved, such as {why}; run this again, or with --cancel").into());
            }
            _ => {}
        }
    }
    let state = match work.finish().await? {
        true => "is decommissioned",
        false => {
            "holds nothing and takes nothing; stop it, and run this again to drop it from the list"
        }
    };
    Ok(writeln!(stdout(), "bookie {bookie} {state}")?)
}
