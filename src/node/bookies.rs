//! The bookies of this process: how many there are, and whether their data belongs to this metadata.
//!
//! A bookie deletes the ledgers that metadata does not list. So every folder is identified before
//! any is opened, and before fresh metadata is given an identity of its own.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{task::JoinSet, time::sleep};

use super::{Ground, NodeError, admission, berth::Berth, quorum};
use crate::{
    bookie::{Bookie, Identity, Layout, OpenError},
    config::Config,
    host::unblock,
    ledger::{Healer, LedgerClient, Quorum, Registry, backup::check_not_importing},
    names::BookieId,
};

/// Before a bookie that has failed is opened again. The pause doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
pub const MAX_BOOKIES: usize = 32;

fn id_of(number: usize) -> BookieId {
    BookieId(format!("bookie-{number}").into())
}

fn folder_of(ground: &Ground, number: usize) -> PathBuf {
    ground.bookies_dir().join(number.to_string())
}

fn layout_of(config: &Config, ground: &Ground, number: usize) -> Layout {
    Layout::new(ground.disk.clone(), &folder_of(ground, number), config)
}

/// By number, each folder that holds a bookie or cannot be read.
type Found = BTreeMap<usize, Result<Identity, OpenError>>;

pub struct Bookies {
    pub quorum: Quorum,
    config: Arc<Config>,
    ground: Ground,
    instance_id: String,
    berths: Vec<Arc<Berth>>,
}

impl Bookies {
    pub async fn open(
        config: &Arc<Config>,
        ground: &Ground,
        asked: Option<usize>,
    ) -> Result<Arc<Self>, NodeError> {
        let registry = Registry::new(ground.metadata.clone());
        check_not_importing(&*ground.metadata).await?;
        let found = survey(config, ground)?;
        let instance_id = registry.instance_id().await?;
        check_ownership(ground, &found, instance_id.as_deref())?;

        let cookies = registry.bookies().await?;
        let is_known = |number: &usize| cookies.contains(&id_of(*number));
        let highest = (0..MAX_BOOKIES).rfind(|n| is_known(n) || found.contains_key(n));
        let present = highest.map_or(1, |highest| highest + 1);
        // Pulsar's stock broker.conf keeps two copies, so a new directory gets the bookies for them.
        let ensemble = config.ledgers.managed_ledger_default_ensemble_size;
        let ensemble = ensemble.filter(|_| highest.is_none());
        let usual = ensemble.map_or(present, |size| (size as usize).min(MAX_BOOKIES));
        let count = asked.unwrap_or(usual);
        if count < present {
            let asked = count;
            return Err(NodeError::TooFewBookies { asked, present });
        }
        let quorum = quorum::choose(config, count)?;

        let bookies = Arc::new(Self {
            quorum,
            config: config.clone(),
            ground: ground.clone(),
            instance_id: registry.ensure_instance_id().await?,
            berths: (0..count)
                .map(|it| Arc::new(Berth::new(id_of(it))))
                .collect(),
        });
        let outcomes = join_all((0..count).map(|it| bookies.open_one(it))).await;
        let failed = outcomes
            .into_iter()
            .enumerate()
            .filter_map(|(number, it)| Some((number, it.err()?)));
        let mut failures = Vec::from_iter(failed);
        // Only a fault of its own folder leaves a bookie out.
        let is_general =
            |it: &(_, NodeError)| !matches!(it.1, NodeError::Bookie(_) | NodeError::Crashed(_));
        let refusal = match failures.iter().position(is_general) {
            Some(general) => Some(failures.remove(general).1),
            None if count - failures.len() < quorum.write => Some(NodeError::NoQuorum {
                open: count - failures.len(),
                needed: quorum.write,
                cause: Box::new(failures.remove(0).1),
            }),
            None => None,
        };
        if let Some(error) = refusal {
            bookies.close().await;
            return Err(error);
        }
        for (number, error) in failures {
            tracing::error!("going on without bookie {number}, which cannot be opened: {error}");
        }
        if count > 1 && quorum.write == 1 {
            tracing::warn!(
                "{count} bookies keep only one copy of each message; set \
                 managedLedgerDefaultEnsembleSize, WriteQuorum and AckQuorum to 3, 2 and 2 to \
                 survive the loss of one"
            );
        }
        Ok(bookies)
    }

    async fn open_one(&self, number: usize) -> Result<(), NodeError> {
        let registry = Registry::new(self.ground.metadata.clone());
        let place = (self.ground.disk.clone(), folder_of(&self.ground, number));
        let identity = (id_of(number), self.instance_id.clone());
        let (config, count) = (self.config.clone(), self.berths.len());
        let bookie = admission::open(config, &registry, place, identity, count).await?;
        self.berths[number].fill(bookie);
        Ok(())
    }

    pub fn running(&self) -> usize {
        self.berths.iter().filter(|it| it.is_running()).count()
    }

    pub fn handles(&self) -> Vec<Arc<dyn Bookie>> {
        self.berths.iter().map(|it| it.clone() as _).collect()
    }

    /// Scrubs each bookie, and opens it again after its disk has failed. A task ends only when no
    /// write quorum is left, and the process should then end too.
    pub fn tend(self: &Arc<Self>, ledgers: &LedgerClient) -> JoinSet<NodeError> {
        let tend = |number| self.clone().tend_one(number, ledgers.clone());
        (0..self.berths.len()).map(tend).collect()
    }

    async fn tend_one(self: Arc<Self>, number: usize, ledgers: LedgerClient) -> NodeError {
        let berth = &self.berths[number];
        loop {
            if let Ok(bookie) = berth.bookie() {
                let healer =
                    Healer::start(&self.config, ledgers.clone(), None, vec![bookie.clone()]);
                berth.follow(&bookie).await;
                if self.running() < self.quorum.write {
                    return NodeError::BookieStopped(bookie.stopped().await);
                }
                healer.stop().await;
                let _ = unblock(move || bookie.close()).await;
            }
            let mut pause = FIRST_PAUSE;
            while !self.reopen(number, pause).await {
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            tracing::info!("bookie {number} is running again");
        }
    }

    async fn reopen(&self, number: usize, pause: Duration) -> bool {
        sleep(pause).await;
        let layout = layout_of(&self.config, &self.ground, number);
        // Only a start fills an empty folder.
        if !matches!(unblock(move || layout.is_present()).await, Ok(true)) {
            return false;
        }
        let opened = self.open_one(number).await;
        opened
            .inspect_err(|error| tracing::warn!("bookie {number} cannot be opened yet: {error}"))
            .is_ok()
    }

    pub async fn close(&self) {
        let open = self.berths.iter().filter_map(|it| it.bookie().ok());
        join_all(open.map(|bookie| unblock(move || bookie.close()))).await;
    }
}

fn survey(config: &Config, ground: &Ground) -> Result<Found, NodeError> {
    let names = match ground.disk.list(&ground.bookies_dir()) {
        Ok(names) => names,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(cause) => {
            let path = ground.bookies_dir();
            return Err(NodeError::Folder { path, cause });
        }
    };
    let is_elsewhere = !config.bookie.journal_directories.is_empty();
    let numbers = (0..MAX_BOOKIES).filter(|it| is_elsewhere || names.contains(&it.to_string()));
    let identify = |number| {
        let identity = layout_of(config, ground, number).identity();
        Some((number, identity.transpose()?))
    };
    Ok(numbers.filter_map(identify).collect())
}

fn check_ownership(ground: &Ground, found: &Found, ours: Option<&str>) -> Result<(), NodeError> {
    for (&number, identity) in found {
        let (folder, expected) = (folder_of(ground, number), id_of(number));
        return Err(match (identity, ours) {
            (Ok(_), None) => NodeError::NoMetadata(folder),
            (Ok(identity), Some(ours)) if identity.instance_id != ours => {
                NodeError::OtherInstance {
                    folder,
                    theirs: identity.instance_id.clone(),
                    ours: ours.to_owned(),
                }
            }
            (Ok(identity), _) if identity.id != expected => NodeError::OtherBookie {
                folder,
                found: identity.id.clone(),
                expected,
            },
            // One that cannot be identified will not open either.
            _ => continue,
        });
    }
    Ok(())
}
