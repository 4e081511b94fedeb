//! Keeps a pool true to the bookies that are registered.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    LedgerClient, Registry,
    pool::Pool,
    registration::{AVAILABLE, Notice, READ_ONLY},
};
use crate::{
    bookie::{BookieState, Connector, DiskUse, Presence},
    config::Config,
    metadata::{MetadataError, SharedStore},
    names::BookieId,
};

/// Has a child for each bookie that is being decommissioned.
pub const LEAVING: &str = "/ledgers/underreplication/geminga/leaving";
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const DISK_QUESTION_TIME: Duration = Duration::from_secs(5);

pub struct BookieReport {
    pub id: BookieId,
    pub state: BookieState,
    pub is_leaving: bool,
    /// Its group and rack.
    pub site: Option<(Arc<str>, Arc<str>)>,
    pub disk: Option<DiskUse>,
}

impl LedgerClient {
    pub async fn bookie_reports(&self) -> Result<Vec<BookieReport>, MetadataError> {
        let report = async |id: BookieId| {
            let member = self.pool.find(&id).ok();
            let disk = async {
                timeout(DISK_QUESTION_TIME, member.as_ref()?.bookie.disk_use())
                    .await
                    .ok()?
                    .ok()
            };
            BookieReport {
                disk: disk.await,
                state: member
                    .as_ref()
                    .map_or(BookieState::Stopped, |it| it.state()),
                is_leaving: member.is_some_and(|it| it.standing.lock().is_leaving),
                site: self.pool.site(&id).map(|it| (it.group, it.rack)),
                id,
            }
        };
        Ok(join_all(self.bookie_ids().await?.into_iter().map(report)).await)
    }
}

struct Roster {
    store: Arc<dyn SharedStore>,
    connector: Arc<dyn Connector>,
    /// Of the bookies in other processes.
    presences: BTreeMap<BookieId, watch::Sender<Presence>>,
}

/// Returns once the pool has those that are registered now. The tasks end with the pool.
pub async fn follow(
    config: &Config,
    store: Arc<dyn SharedStore>,
    pool: &Arc<Pool>,
    connector: Arc<dyn Connector>,
) -> Result<(), MetadataError> {
    let (mut available, mut leaving) = (store.watch(AVAILABLE).await?, store.watch(LEAVING).await?);
    let mut roster = Roster {
        store,
        connector,
        presences: BTreeMap::new(),
    };
    roster.refresh(pool).await?;
    if config.placement.by_free_disk {
        let pause = Duration::from_secs(config.placement.disk_interval_seconds.into());
        tokio::spawn(ask_for_disks(Arc::downgrade(pool), pause));
    }
    let pool = Arc::downgrade(pool);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = available.next() => {}
                _ = leaving.next() => {}
            }
            loop {
                let Some(pool) = pool.upgrade() else { return };
                match roster.refresh(&pool).await {
                    Ok(()) => break,
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        }
    });
    Ok(())
}

impl Roster {
    /// A bookie that moves between the two places is in the one or the other at every moment, so it
    /// is missed only if it moves while they are read. The first is therefore read twice.
    async fn read(&self) -> Result<BTreeMap<BookieId, Notice>, MetadataError> {
        let mut notices = BTreeMap::new();
        let writable = (AVAILABLE, BookieState::Writable);
        for (folder, state) in [writable, (READ_ONLY, BookieState::ReadOnly), writable] {
            let read = async |name: String| {
                let node = self.store.get_cached(&format!("{folder}/{name}")).await?;
                let id = BookieId(name.into());
                Ok::<_, MetadataError>(
                    node.and_then(|it| Notice::parse(&id, &it.data, state))
                        .map(|it| (id, it)),
                )
            };
            let names = self.store.children_cached(folder).await?;
            notices.extend(
                try_join_all(names.into_iter().map(read))
                    .await?
                    .into_iter()
                    .flatten(),
            );
        }
        Ok(notices)
    }

    async fn refresh(&mut self, pool: &Pool) -> Result<(), MetadataError> {
        let (notices, leaving) = (self.read().await?, self.store.children(LEAVING).await?);
        let known = Registry::new(self.store.clone()).bookies().await?;
        for (id, notice) in notices.iter().filter(|it| pool.find(it.0).is_err()) {
            let (sender, presence) = watch::channel(notice.presence.clone());
            self.presences.insert(id.clone(), sender);
            pool.admit(self.connector.connect(id.clone(), presence));
        }
        for member in pool.members() {
            let (id, mut standing) = (member.bookie.id(), member.standing.lock());
            let notice = notices.get(id);
            standing.is_retired = leaving.iter().any(|it| *it == *id.0);
            standing.is_leaving = notice.is_some_and(|it| it.is_leaving) || standing.is_retired;
            standing.away_since = notice
                .is_none()
                .then(|| standing.away_since.unwrap_or_else(Instant::now));
            drop(standing);
            let Some(presence) = self.presences.get(id) else {
                continue;
            };
            presence.send_if_modified(|old| {
                let away = || Presence {
                    state: BookieState::Stopped,
                    ..old.clone()
                };
                let new = notice.map_or_else(away, |it| it.presence.clone());
                std::mem::replace(old, new.clone()) != new
            });
            if notice.is_none() && !known.contains(id) {
                self.presences.remove(id);
                pool.forget(id);
            }
        }
        pool.announce();
        Ok(())
    }
}

async fn ask_for_disks(pool: Weak<Pool>, pause: Duration) {
    while let Some(pool) = pool.upgrade() {
        let (mut changes, members) = (pool.changes(), pool.members());
        drop(pool);
        let running = members
            .into_iter()
            .filter(|it| it.state() != BookieState::Stopped);
        join_all(running.map(async |member| {
            if let Ok(Ok(disk)) = timeout(DISK_QUESTION_TIME, member.bookie.disk_use()).await {
                member.standing.lock().free_bytes = disk.free_bytes;
            }
        }))
        .await;
        let _ = timeout(pause, changes.changed()).await;
    }
}
