//! Takes marked ledgers, one at a time and under a lock, and restores their copies.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Marks, backoff, lost_at,
    marks::{MARKS, lock_path},
    mender::{MendError, Mender},
    sleep_until,
};
use crate::{
    config::Config,
    ledger::LedgerError,
    metadata::{MetadataError, SharedStore},
    names::LedgerId,
};

/// Marks come and go in bursts, and each round lists them all.
const ROUND_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
struct Tries {
    first: Instant,
    next: Instant,
    failures: u32,
}

struct Worker {
    config: Arc<Config>,
    mender: Arc<Mender>,
    marks: Marks,
    store: Arc<dyn SharedStore>,
    started: Instant,
    tries: HashMap<LedgerId, Tries>,
}

pub async fn run(config: Arc<Config>, mender: Arc<Mender>, store: Arc<dyn SharedStore>) {
    let mut bookies = mender.client.pool.changes();
    let mut worker = Worker {
        config,
        mender,
        marks: Marks(store.clone()),
        store: store.clone(),
        started: Instant::now(),
        tries: HashMap::new(),
    };
    loop {
        let round =
            async { Ok::<_, MetadataError>((store.watch(MARKS).await?, worker.round().await?)) };
        let Ok((mut marks, next)) = round.await else {
            sleep(backoff(&worker.config, 0)).await;
            continue;
        };
        tokio::select! {
            _ = marks.next() => {}
            () = sleep_until(next) => {}
            // A spare may have come, and may take a moment to be reached.
            _ = bookies.changed() => for tries in worker.tries.values_mut() {
                (tries.next, tries.failures) = (tries.first, 0);
            },
        }
        sleep(ROUND_PAUSE).await;
    }
}

impl Worker {
    /// Returns when another is due.
    async fn round(&mut self) -> Result<Option<Instant>, MetadataError> {
        let mut marked = self.marks.list().await?;
        metrics::gauge!("auditor_NUM_UNDER_REPLICATED_LEDGERS").set(marked.len() as f64);
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.tries));
        let fresh = Tries {
            first: now,
            next: now,
            failures: 0,
        };
        self.tries.extend(
            marked
                .iter()
                .map(|id| (*id, *earlier.get(id).unwrap_or(&fresh))),
        );
        // So that the workers of several nodes do not queue for the same locks.
        fastrand::shuffle(&mut marked);
        for id in marked {
            let mut tries = self.tries[&id];
            if tries.next > now {
                continue;
            }
            if self.marks.is_disabled().await? {
                return Ok(Some(Instant::now() + backoff(&self.config, 0)));
            }
            let may_fence_at =
                tries.first + Duration::from_millis(self.config.healing.open_grace_ms.into());
            tries.next = match self.store.claim(&lock_path(id), "".into()).await {
                Err(MetadataError::Conflict(_)) => Instant::now() + backoff(&self.config, 0),
                Err(error) => return Err(error),
                Ok(_) => {
                    let outcome = self.restore(id, may_fence_at <= Instant::now()).await;
                    self.store.release(&lock_path(id)).await?;
                    match outcome {
                        Ok(()) | Err(MendError::MayReturn(_)) => {
                            Instant::now() + backoff(&self.config, 0)
                        }
                        Err(MendError::StillOpen) => may_fence_at,
                        Err(error) => {
                            tracing::warn!(ledger = %id, "its lost copies cannot be restored yet: {error}");
                            tries.failures += 1;
                            Instant::now() + backoff(&self.config, tries.failures - 1)
                        }
                    }
                }
            };
            self.tries.insert(id, tries);
        }
        Ok(self.tries.values().map(|it| it.next).min())
    }

    async fn restore(&self, id: LedgerId, may_fence: bool) -> Result<(), MendError> {
        let client = &self.mender.client;
        let Some(mark) = self.marks.read(id).await.map_err(LedgerError::from)? else {
            return Ok(());
        };
        let restored = async {
            let (back, gone): (Vec<_>, Vec<_>) = mark
                .lost
                .iter()
                .cloned()
                .partition(|it| client.pool.is_running(it));
            let stored = client.catalog.read(id).await?;
            // A recovery marks a ledger as soon as a bookie fails it.
            let may_return = |id: &&_| {
                lost_at(&self.config, client, self.started, id).is_none_or(|it| it > Instant::now())
            };
            if let Some(bookie) = gone.iter().find(may_return) {
                return Err(MendError::MayReturn(bookie.clone()));
            }
            self.mender.replace(stored, &gone, may_fence).await?;
            for bookie in back {
                self.mender
                    .complete(&client.catalog.read(id).await?, &bookie)
                    .await?;
            }
            Ok(())
        };
        match restored.await {
            Ok(()) | Err(MendError::Ledger(LedgerError::NoSuchLedger(_))) => {}
            Err(error) => return Err(error),
        }
        Ok(self
            .marks
            .remove(id, &mark)
            .await
            .map_err(LedgerError::from)?)
    }
}
