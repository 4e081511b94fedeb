//! A transaction's part on the broker that serves one of its topics.
//!
//! In a cluster that broker admits a transaction only from its record, read under the lock that its
//! ending there takes too. The record is decided before any ending, so no admission follows one.
//! A former owner may have nothing to write, and so meet no fence: an ending asks the store who owns.

use std::sync::atomic::Ordering::SeqCst;

use super::record::{self, Record, Status};
use crate::{
    broker::{Broker, BrokerError, lifecycle::for_all, locks::Scope, peers::calls},
    names::{TopicName, TxnId},
};

impl Broker {
    async fn admit_from_record(&self, id: TxnId) -> Result<(), BrokerError> {
        let path = record::path(id);
        let _turn = self.0.locks.exclusive(Scope::Node(path.clone())).await;
        let stored = self.0.catalog.read_own::<Record>(&path).await?;
        let open = stored.into_iter().filter(|it| it.0.status == Status::Open);
        for topic in open
            .flat_map(|it| it.0.topics().unwrap_or_default())
            .filter(|it| self.serves(it))
        {
            self.0.context.admissions.admit(id, topic);
        }
        Ok(())
    }

    /// A bundle is coming, whose topics may be in open transactions.
    pub(in crate::broker) fn doubt_admissions(&self) {
        self.0.coordinator.bundles_gained.fetch_add(1, SeqCst);
    }

    /// Comes before a topic is loaded.
    pub(in crate::broker) async fn learn_admissions(&self) -> Result<(), BrokerError> {
        let state = &self.0.coordinator;
        let needed = state.bundles_gained.load(SeqCst);
        let mut learned = state.admissions_learned.lock().await;
        if *learned < needed && self.check_transactions_enabled().is_ok() {
            let (gained, names) = (
                state.bundles_gained.load(SeqCst),
                self.0.catalog.children(record::FOLDER).await?,
            );
            let ids = names.iter().filter_map(|it| record::id_of(it)).collect();
            for_all(ids, |id| self.admit_from_record(id))
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
            *learned = gained;
        }
        Ok(())
    }

    async fn end_here(&self, name: &TopicName, id: TxnId, commit: bool) -> Result<(), BrokerError> {
        self.confirm_claim(name).await?;
        let topic = self.topic(name, false).await;
        if self.is_clustered() {
            let _turn = self.0.locks.exclusive(Scope::Node(record::path(id))).await;
            self.0.context.admissions.revoke(id);
        }
        match topic {
            Ok(topic) => topic.end_transaction(id, commit).await,
            Err(BrokerError::NotFound(_)) => Ok(()),
            // The name of a partitioned topic has no log of its own.
            Err(BrokerError::NotAllowed(_)) if self.partitions(name, false).await? > 0 => Ok(()),
            Err(error) => Err(error),
        }
    }
}

calls! {
    Admit "admit-transaction" { log: TopicName, id: TxnId } -> () = |broker| {
        let _tenure = broker.tenure(&log)?;
        broker.admit_from_record(id).await
    };
    End "end-transaction" { log: TopicName, id: TxnId, commit: bool } -> () = |broker| broker.end_here(&log, id, commit).await;
}
