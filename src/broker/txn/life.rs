//! One transaction in memory, and the task that times it out, carries its outcome to its topics,
//! and at last forgets it. The task outlives the request that decided the outcome.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    Table, not_open,
    record::{self, Record, Status},
    topics::End,
};
use crate::{
    broker::{Broker, BrokerError, lifecycle::for_all, serving::moving},
    metadata::{Expect, MetadataError},
    names::{TopicName, TxnId},
};

/// How long, and for how many transactions, an outcome is remembered for clients that ask again.
pub const REMEMBER_FOR: Duration = Duration::from_secs(300);
pub const MAX_REMEMBERED: usize = 4096;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// The record as it should be. The store may be behind it.
pub struct Draft {
    pub record: Record,
    pub revision: u64,
    timed_out: bool,
}

struct Stored {
    revision: u64,
    /// `None` after a write that may or may not have been made.
    expect: Option<Expect>,
}

pub struct Txn {
    pub id: TxnId,
    /// The connection that was last told the outcome.
    pub told: Mutex<Option<String>>,
    loaded: Instant,
    /// What was left of its timeout then.
    time_left: Duration,
    draft: watch::Sender<Draft>,
    /// Held during a write. Changes that queue behind it share the next one.
    stored: tokio::sync::Mutex<Stored>,
    crowded_out: Notify,
    /// Another broker, or another instance of it, has taken over.
    is_abandoned: watch::Sender<bool>,
}

impl Txn {
    /// `expect` says whether the store has the record.
    pub fn new(id: TxnId, record: Record, expect: Expect, now_ms: u64) -> Arc<Self> {
        let used_ms = now_ms.saturating_sub(record.opened_ms);
        Arc::new(Self {
            id,
            told: Mutex::default(),
            loaded: Instant::now(),
            time_left: Duration::from_millis(record.timeout_ms.saturating_sub(used_ms)),
            draft: watch::Sender::new(Draft {
                record,
                revision: 1,
                timed_out: false,
            }),
            stored: tokio::sync::Mutex::new(Stored {
                revision: u64::from(expect != Expect::Absent),
                expect: Some(expect),
            }),
            crowded_out: Notify::new(),
            is_abandoned: watch::Sender::new(false),
        })
    }

    pub fn record(&self) -> Record {
        self.draft.borrow().record.clone()
    }

    pub fn belongs_to(&self, role: &str) -> bool {
        self.draft.borrow().record.owner.as_deref() == Some(role)
    }

    pub fn timeout_ms(&self) -> u64 {
        self.draft.borrow().record.timeout_ms
    }

    fn owner(&self) -> Option<String> {
        self.draft.borrow().record.owner.clone()
    }

    pub fn status(&self) -> Status {
        self.draft.borrow().record.status
    }

    /// Runs `change` under the lock, if the transaction is open.
    pub fn while_open(
        &self,
        change: impl FnOnce(&mut Draft) -> Result<(), BrokerError>,
    ) -> Result<(), BrokerError> {
        let mut outcome = Ok(());
        self.draft.send_if_modified(|draft| {
            outcome = match draft.record.status {
                Status::Open => change(draft),
                status => Err(not_open(self.id, status)),
            };
            draft.record.status != Status::Open
        });
        outcome
    }

    /// The first decision stands, and one that comes too late is an abort.
    pub fn decide(&self, commit: bool) -> Status {
        let _already_decided = self.while_open(|draft| {
            draft.timed_out = self.loaded.elapsed() >= self.time_left;
            draft.record.status = if commit && !draft.timed_out {
                Status::Committing
            } else {
                Status::Aborting
            };
            draft.revision += 1;
            Ok(())
        });
        self.status()
    }

    async fn until(&self, reached: fn(Status) -> bool) {
        let mut draft = self.draft.subscribe();
        let _ = draft.wait_for(|draft| reached(draft.record.status)).await;
    }

    pub async fn finished(&self) {
        self.until(Status::is_finished).await;
    }

    pub async fn abandoned(&self) {
        let _ = self.is_abandoned.subscribe().wait_for(|it| *it).await;
    }
}

impl Table {
    fn note_unfinished(&mut self, txn: &Txn) {
        let own = self.coordinators.entry(txn.id.coordinator).or_default();
        own.unfinished.insert(txn.id.number);
        if let Some(role) = txn.owner() {
            *self.active_by_role.entry(role).or_default() += 1;
        }
    }

    /// False if it was not counted as unfinished.
    fn strike(&mut self, txn: &Txn) -> bool {
        let own = self.coordinators.entry(txn.id.coordinator).or_default();
        let was_counted = own.unfinished.remove(&txn.id.number);
        if was_counted
            && let Some(role) = txn.owner()
            && let Some(count) = self.active_by_role.remove(&role).filter(|&it| it > 1)
        {
            self.active_by_role.insert(role, count - 1);
        }
        was_counted
    }

    /// Ends its task and forgets it, and leaves its record as it is.
    pub(super) fn abandon(&mut self, txn: &Txn) {
        if !txn.is_abandoned.send_replace(true) {
            self.strike(txn);
            self.transactions.remove(&txn.id);
        }
    }

    fn note_finished(&mut self, txn: &Txn, commit: bool) {
        if *txn.is_abandoned.borrow() || !self.strike(txn) {
            return;
        }
        let own = self.coordinators.entry(txn.id.coordinator).or_default();
        own.totals.committed += u64::from(commit);
        own.totals.aborted += u64::from(!commit);
        own.totals.timed_out += u64::from(txn.draft.borrow().timed_out);
        self.remember(txn.id);
    }

    fn remember(&mut self, id: TxnId) {
        self.finished.push_back(id);
        if self.finished.len() > MAX_REMEMBERED
            && let Some(oldest) = self.finished.pop_front()
            && let Some(txn) = self.transactions.get(&oldest)
        {
            txn.crowded_out.notify_one();
        }
    }
}

impl Broker {
    /// Enters a transaction in the table and starts its task.
    pub(super) fn adopt(&self, table: &mut Table, txn: Arc<Txn>) {
        table.transactions.insert(txn.id, txn.clone());
        let totals = &mut table
            .coordinators
            .entry(txn.id.coordinator)
            .or_default()
            .totals;
        totals.last_number = totals.last_number.max(txn.id.number);
        if txn.status().is_finished() {
            table.remember(txn.id);
        } else {
            table.note_unfinished(&txn);
        }
        let broker = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = broker.stop_requested() => {}
                () = txn.abandoned() => {}
                () = broker.see_through(&txn) => {}
            }
        });
    }

    /// Shutdown sets `stopping`, and then wakes whoever watches `ledgers_listed`.
    pub(in crate::broker) async fn stop_requested(&self) {
        let mut woken = self.0.ledgers_listed.subscribe();
        let _ = woken
            .wait_for(|_| self.0.stopping.load(Ordering::SeqCst))
            .await;
    }

    async fn see_through(&self, txn: &Arc<Txn>) {
        if !txn.status().is_finished() {
            let _ = timeout(txn.time_left, txn.until(|status| status != Status::Open)).await;
            // Boxed, so that the task of a transaction that only waits is small.
            Box::pin(self.carry_out(txn)).await;
        }
        let _ = timeout(REMEMBER_FOR, txn.crowded_out.notified()).await;
        Box::pin(self.forget(txn.id)).await;
    }

    async fn carry_out(&self, txn: &Arc<Txn>) {
        let (id, commit) = (txn.id, txn.decide(false).commits());
        persevere(id, || self.store_transaction(txn)).await;
        self.0.context.admissions.revoke(id);
        let topics = txn
            .record()
            .topics()
            .expect("names are checked on their way in");
        // Every topic gets a try before any is waited for, so that a damaged one holds up no other.
        let first_try = |name| async move {
            self.end_on_topic(&name, id, commit)
                .await
                .is_err()
                .then_some(name)
        };
        let left = for_all(Vec::from_iter(topics), first_try).await;
        let retries = left
            .iter()
            .flatten()
            .map(|name| persevere(id, move || self.end_on_topic(name, id, commit)));
        futures_util::future::join_all(Vec::from_iter(retries)).await;
        self.0.coordinator.table.lock().note_finished(txn, commit);
        txn.draft.send_modify(|draft| {
            draft.record.finish(self.clock().now_ms());
            draft.revision += 1;
        });
        // Nobody waits for this. It only spares the next start from telling the topics again.
        persevere(id, || self.store_transaction(txn)).await;
    }

    async fn end_on_topic(
        &self,
        name: &TopicName,
        id: TxnId,
        commit: bool,
    ) -> Result<(), BrokerError> {
        let outcome = self
            .ask_owner(
                name,
                End {
                    log: name.clone(),
                    id,
                    commit,
                },
            )
            .await;
        // Such a topic has no owner to ask.
        if matches!(outcome, Err(BrokerError::NotFound(_)))
            && self.namespace_is_gone(name.namespace()).await?
        {
            return Ok(());
        }
        outcome.map_err(|error| BrokerError::Storage(format!("on topic {name}: {error}")))
    }

    async fn forget(&self, id: TxnId) {
        let remove =
            |broker: Self| async move { Ok(broker.0.catalog.remove(&record::path(id)).await?) };
        persevere(id, || self.detach(remove)).await;
        let mut table = self.0.coordinator.table.lock();
        table.transactions.remove(&id);
        while let Some(oldest) = table.finished.front()
            && !table.transactions.contains_key(oldest)
        {
            table.finished.pop_front();
        }
    }

    /// Returns once the store has every change that was made before the call.
    pub(super) async fn store_transaction(&self, txn: &Arc<Txn>) -> Result<(), BrokerError> {
        let (txn, needed) = (txn.clone(), txn.draft.borrow().revision);
        self.detach(|broker| async move {
            let mut stored = txn.stored.lock().await;
            if *txn.is_abandoned.borrow() {
                return Err(moving());
            }
            if stored.revision >= needed {
                return Ok(());
            }
            let (catalog, path) = (&broker.0.catalog, record::path(txn.id));
            let expect = match stored.expect {
                Some(expect) => expect,
                None => {
                    let found = catalog.read_own::<Record>(&path).await?;
                    found.map_or(Expect::Absent, |(_, version)| Expect::Version(version))
                }
            };
            let (record, revision) = {
                let draft = txn.draft.borrow();
                (draft.record.clone(), draft.revision)
            };
            let written = catalog.write(&path, &record, expect).await;
            if broker.is_clustered()
                && matches!(
                    written,
                    Err(MetadataError::Unavailable(_) | MetadataError::Conflict(_))
                )
            {
                broker.0.coordinator.table.lock().abandon(&txn);
                broker.0.coordinator.look_again.notify_one();
                return Err(moving());
            }
            if matches!(written, Err(MetadataError::Unavailable(_))) {
                stored.expect = None;
            }
            let expect = Some(Expect::Version(written?));
            *stored = Stored { revision, expect };
            Ok(())
        })
        .await
    }
}

/// Repeats a step until it works. A decided transaction cannot be given up.
async fn persevere<F: Future<Output = Result<(), BrokerError>>>(id: TxnId, step: impl Fn() -> F) {
    let (mut pause, mut reported) = (FIRST_RETRY, None);
    while let Err(error) = step().await {
        // The first failure may be no more than an unload or the shutdown.
        if pause > FIRST_RETRY && reported.as_ref() != Some(&error) {
            tracing::warn!("transaction {id} is unfinished, to be retried: {error}");
            reported = Some(error);
        }
        sleep(pause).await;
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
}
