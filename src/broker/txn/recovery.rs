//! Taking up stored transactions: all of them in standalone, and in a cluster those of each
//! coordinator whose partition of the assignment topic this broker serves.
//!
//! Records are written conditionally. A coordinator whose write is refused has a rival, so it drops
//! what it knows of that transaction and reads it again.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    ASSIGNMENT_TOPIC,
    life::Txn,
    record::{self, Record, Status},
};
use crate::{
    broker::{
        Broker, BrokerError, bundles::Bundle, catalog::damaged, lifecycle::for_all, serving::moving,
    },
    metadata::Expect,
    names::{NamespaceName, TopicName, TxnId},
};

/// A former owner that does not know it yet may still begin transactions, which must time out too.
const STRAY_PAUSE: Duration = Duration::from_secs(30);
/// After a failure, and doubled with each further one. Open transactions hold up their topics meanwhile.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// The topic whose owner runs the coordinator.
pub fn seat_of(coordinator: u64) -> Result<TopicName, BrokerError> {
    Ok(
        TopicName::parse(ASSIGNMENT_TOPIC)?
            .partition(coordinator.try_into().unwrap_or(u32::MAX))?,
    )
}

impl Broker {
    pub(super) fn runs_coordinator(&self, coordinator: u64) -> bool {
        !self.is_clustered() || seat_of(coordinator).is_ok_and(|it| self.serves(&it))
    }

    /// Those of its coordinators that are not in memory.
    pub(super) async fn recover_transactions(&self) -> Result<(), BrokerError> {
        let began_ms = self.clock().now_ms();
        let mut ids = Vec::new();
        for child in self.0.catalog.children(record::FOLDER).await? {
            let id = record::id_of(&child)
                .ok_or_else(|| damaged(record::FOLDER, format!("{child} names no transaction")))?;
            ids.extend(
                (self.runs_coordinator(id.coordinator) && self.find_transaction(id).is_err())
                    .then_some(id),
            );
        }
        let found = for_all(ids, |id| self.read_transaction(id)).await;
        let mut found = Vec::from_iter(
            found
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten(),
        );
        found.sort_by_cached_key(|it| it.record().finished_ms);
        found.into_iter().for_each(|it| self.take_up(it));
        self.0.coordinator.table.lock().recovery_ms = (began_ms, self.clock().now_ms());
        Ok(())
    }

    async fn read_transaction(&self, id: TxnId) -> Result<Option<Arc<Txn>>, BrokerError> {
        let path = record::path(id);
        let Some((record, version)) = self.0.catalog.read_own::<Record>(&path).await? else {
            return Ok(None);
        };
        record.topics().map_err(|cause| damaged(&path, cause))?;
        Ok(Some(Txn::new(
            id,
            record,
            Expect::Version(version),
            self.clock().now_ms(),
        )))
    }

    fn take_up(&self, txn: Arc<Txn>) {
        if self.check_transactions_enabled().is_err() {
            txn.decide(false);
        } else if txn.status() == Status::Open && !self.is_clustered() {
            for topic in txn.record().topics().unwrap_or_default() {
                self.0.context.admissions.admit(txn.id, topic);
            }
        }
        let mut table = self.0.coordinator.table.lock();
        if self.runs_coordinator(txn.id.coordinator) && !table.transactions.contains_key(&txn.id) {
            self.adopt(&mut table, txn);
        }
    }

    /// Fails with `Elsewhere` unless its coordinator is here, and has it in memory if it exists.
    pub async fn recall_transaction(&self, id: TxnId) -> Result<(), BrokerError> {
        if !self.is_clustered() || self.find_transaction(id).is_ok() {
            return Ok(());
        }
        self.require_owner(&seat_of(id.coordinator)?).await?;
        if let Some(txn) = self.read_transaction(id).await? {
            self.take_up(txn);
            self.find_transaction(id).map_err(|_| moving())?;
        }
        Ok(())
    }

    pub(in crate::broker) fn coordinators_gained(&self, namespace: &NamespaceName) {
        if seat_of(0).is_ok_and(|it| it.namespace() == namespace) {
            self.0.coordinator.look_again.notify_one();
        }
    }

    pub(in crate::broker) fn coordinators_leaving(
        &self,
        namespace: &NamespaceName,
        bundle: Bundle,
    ) {
        let is_within = |id: u64| {
            seat_of(id).is_ok_and(|it| it.namespace() == namespace && bundle.contains(&it))
        };
        let mut table = self.0.coordinator.table.lock();
        let leaving = Vec::from_iter(
            table
                .coordinators
                .keys()
                .copied()
                .filter(|&it| is_within(it)),
        );
        for txn in Vec::from_iter(
            table
                .transactions
                .values()
                .filter(|it| leaving.contains(&it.id.coordinator))
                .cloned(),
        ) {
            table.abandon(&txn);
        }
    }

    pub(in crate::broker) async fn look_for_stray_transactions(self) {
        let (mut pause, mut retry) = (STRAY_PAUSE, FIRST_RETRY);
        while self.is_clustered() {
            tokio::select! {
                () = self.0.coordinator.look_again.notified() => {}
                () = sleep(pause) => {}
            }
            (pause, retry) = match self.recover_transactions().await {
                Ok(()) => (STRAY_PAUSE, FIRST_RETRY),
                Err(error) => {
                    tracing::warn!("stored transactions cannot be read now: {error}");
                    (retry, STRAY_PAUSE.min(retry * 2))
                }
            };
        }
    }
}
