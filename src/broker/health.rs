//! The health check: an entry goes through the metadata store and the bookies, and comes back.
//! Callers share one probe, so neither a flood of checks nor a stuck disk piles up ledgers.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};

use super::{Broker, BrokerError};
use crate::{
    ledger::{DigestType, LedgerError, LedgerSpec, LedgerWriter},
    managed_ledger::LogError,
};

const PATIENCE: Duration = Duration::from_secs(30);
const QUOTA_PATIENCE: Duration = Duration::from_secs(5);

pub type Probe = Shared<BoxFuture<'static, Result<(), BrokerError>>>;

impl Broker {
    pub async fn check_health(&self) -> Result<(), BrokerError> {
        let probe = (self.0.probe.lock())
            .get_or_insert_with(|| self.start_probe())
            .clone();
        let late = format!("storage gave no answer in {} s", PATIENCE.as_secs());
        let outcome = tokio::time::timeout(PATIENCE, probe).await;
        outcome.unwrap_or(Err(BrokerError::Storage(late)))
    }

    /// Has every loaded topic do what its quotas call for.
    pub async fn check_backlog_quotas(&self) {
        let loaded = self.loaded();
        let checks = join_all(loaded.iter().map(|(_, topic)| topic.upkeep()));
        // A topic acts at once, but answers only when all is stored, which under load may be never.
        let _ = tokio::time::timeout(QUOTA_PATIENCE, checks).await;
    }

    fn start_probe(&self) -> Probe {
        let broker = self.clone();
        let task = tokio::spawn(async move {
            let probe = broker.detach(|broker| async move { broker.probe().await });
            let outcome = probe.await;
            *broker.0.probe.lock() = None;
            outcome
        });
        let outcome = task.map(|joined| joined.unwrap_or_else(|_| Err(super::stopping())));
        outcome.boxed().shared()
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        self.storage_open().await?;
        let ledgers = self.logs().ledgers();
        let spec = LedgerSpec {
            affinity: None,
            quorum: self.0.quorum,
            digest: DigestType::Crc32c,
            priority: false,
            // It claims a log that cannot exist, so after a crash it is deleted as an orphan.
            labels: BTreeMap::from([("pulsar/managed-ledger".into(), b"health-check".into())]),
        };
        let writer = ledgers.create(spec).await.map_err(LogError::from)?;
        let id = writer.id();
        let intact = round_trip(writer).await;
        ledgers.delete(id).await.map_err(LogError::from)?;
        let garbled = || BrokerError::Storage(format!("ledger {id} gave back other bytes"));
        (intact.map_err(LogError::from)?.then_some(())).ok_or_else(garbled)
    }
}

async fn round_trip(mut writer: LedgerWriter) -> Result<bool, LedgerError> {
    let token = uuid::Uuid::new_v4();
    let sent = writer.append(&[[token.as_bytes(), &[]]]);
    let entry = writer.flush().await?.last;
    Ok(writer.reader().read(entry, entry, 1024).await? == sent)
}
