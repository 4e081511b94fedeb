//! The transaction coordinator. A transaction is one record in the metadata store, durable before
//! each reply, and one task that sees it to its end. With no transactions there is no work.
//!
//! A topic is admitted only once the record names it, and no topic learns the outcome before the
//! record holds it. So after any crash, every topic that took part gets the same outcome.

mod life;
mod record;
mod recovery;
mod report;
#[cfg(test)]
mod tests;
mod topics;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Access, Broker, BrokerError, Partitioned, serving::moving};
use crate::{
    auth::Caller,
    metadata::Expect,
    names::{SubscriptionName, TopicName, TxnId},
};
use life::Txn;
use record::{Participant, Record, Status};
pub use recovery::seat_of;
pub use report::CoordinatorStats;
use topics::Admit;
pub(super) use topics::CALLS;

/// Clients count this topic's partitions to learn how many coordinators there are.
pub(super) const ASSIGNMENT_TOPIC: &str =
    "persistent://pulsar/system/transaction_coordinator_assign";
const COORDINATORS: u32 = 16;
/// Unfinished transactions on one coordinator, unless the setting says fewer.
const MAX_ACTIVE: u32 = 100_000;
/// For a client that gives none.
const DEFAULT_TIMEOUT_MS: u64 = 60_000;
/// How long a request to end a transaction waits for topics that cannot carry it out.
const END_WAIT: Duration = Duration::from_secs(30);
/// A transaction's number is the broker's run, followed by this many bits that count within the run.
const COUNT_BITS: u32 = 40;

/// What the broker keeps in memory for the coordinator.
#[derive(Default)]
pub(super) struct CoordinatorState {
    table: Mutex<Table>,
    /// Has the stored transactions read again.
    look_again: Notify,
    bundles_gained: AtomicU64,
    /// `bundles_gained`, as it was when the admissions were last read from the store.
    admissions_learned: tokio::sync::Mutex<u64>,
}

#[derive(Default)]
struct Table {
    transactions: HashMap<TxnId, Arc<Txn>>,
    coordinators: HashMap<u64, Coordinator>,
    /// How many are unfinished, for each role that has any.
    active_by_role: HashMap<String, u32>,
    /// The finished ones that are remembered, oldest first.
    finished: VecDeque<TxnId>,
    begun: u64,
    recovery_ms: (u64, u64),
}

#[derive(Default)]
struct Coordinator {
    unfinished: BTreeSet<u64>,
    totals: CoordinatorStats,
}

fn unknown(id: TxnId) -> BrokerError {
    BrokerError::NoTransaction(format!("transaction {id} not found"))
}

fn not_open(id: TxnId, status: Status) -> BrokerError {
    let fate = if status.commits() {
        "committed"
    } else {
        "aborted, or has timed out"
    };
    BrokerError::TransactionState(format!("transaction {id} is already {fate}"))
}

impl Broker {
    /// Recovers the coordinator. Called once, before any client is served.
    pub(super) async fn start_coordinator(&self) -> Result<(), BrokerError> {
        if self.check_transactions_enabled().is_ok() {
            self.create_assignment_topic().await?;
        }
        self.recover_transactions().await
    }

    async fn create_assignment_topic(&self) -> Result<(), BrokerError> {
        let name = TopicName::parse(ASSIGNMENT_TOPIC)?;
        if self
            .read_partitioned(&name)
            .await
            .is_ok_and(|it| it.is_some())
        {
            return Ok(());
        }
        let topic = Partitioned {
            partitions: COORDINATORS,
            ..Partitioned::default()
        };
        let remedy = match self.create_partitioned(name.clone(), topic).await {
            Ok(()) => return Ok(()),
            Err(BrokerError::AlreadyExists(_)) if self.partitions(&name, false).await? > 0 => {
                return Ok(());
            }
            Err(BrokerError::AlreadyExists(_)) => format!("delete the plain topic {name}"),
            Err(BrokerError::NotFound(_)) => format!("create namespace {}", name.namespace()),
            Err(error) => return Err(error),
        };
        // The remedy needs a running broker.
        tracing::error!("clients cannot find the transaction coordinator: {remedy}, and restart");
        Ok(())
    }

    /// The Go client looks for this text.
    pub fn check_transactions_enabled(&self) -> Result<(), BrokerError> {
        let disabled = || BrokerError::NotAllowed("Transactions are not enabled.".into());
        (self.config().messaging.transaction_coordinator_enabled)
            .then_some(())
            .ok_or_else(disabled)
    }

    pub async fn check_coordinator(&self, coordinator: u64) -> Result<(), BrokerError> {
        self.check_running()?;
        if coordinator < COORDINATORS.into() || coordinator < self.coordinator_count().await?.into()
        {
            return match self.is_clustered() {
                true => self.require_owner(&seat_of(coordinator)?).await,
                false => Ok(()),
            };
        }
        let reason = format!("there is no transaction coordinator {coordinator}");
        Err(BrokerError::NoCoordinator(reason))
    }

    /// Opens a transaction that is aborted unless it is ended within `timeout_ms`.
    pub async fn begin_transaction(
        &self,
        caller: &Caller,
        coordinator: u64,
        timeout_ms: u64,
    ) -> Result<TxnId, BrokerError> {
        self.check_coordinator(coordinator).await?;
        let config = self.config();
        let settings = &config.messaging;
        let limit = match settings.max_active_transactions_per_coordinator {
            0 => MAX_ACTIVE,
            limit => limit,
        };
        let now_ms = self.clock().now_ms();
        let longest_ms = u64::from(settings.max_transaction_timeout_seconds) * 1000;
        if timeout_ms > longest_ms {
            return Err(BrokerError::NotAllowed(format!(
                "a timeout of {timeout_ms} ms is over the {longest_ms} ms that \
                 maxTransactionTimeoutSeconds allows"
            )));
        }
        let timeout_ms = match timeout_ms {
            0 => DEFAULT_TIMEOUT_MS.min(longest_ms),
            asked => asked,
        };
        let txn = {
            let mut table = self.0.coordinator.table.lock();
            if !self.runs_coordinator(coordinator) {
                return Err(moving());
            }
            let most = settings.max_active_transactions_per_role;
            if let Some(role) = caller.role()
                && most > 0
                && table.active_by_role.get(role) >= Some(&most)
            {
                return Err(BrokerError::NotAllowed(format!(
                    "role {role} has {most} open transactions, the most that \
                     maxActiveTransactionsPerRole allows"
                )));
            }
            let own = table.coordinators.entry(coordinator).or_default();
            if own.unfinished.len() >= limit as usize {
                return Err(BrokerError::NotAllowed(format!(
                    "coordinator {coordinator} has {limit} open transactions, the most that \
                     maxActiveTransactionsPerCoordinator allows"
                )));
            }
            own.totals.created += 1;
            table.begun += 1;
            let number = (self.0.run << COUNT_BITS) + table.begun;
            let record = Record::new(caller.role(), now_ms, timeout_ms);
            let txn = Txn::new(
                TxnId {
                    coordinator,
                    number,
                },
                record,
                Expect::Absent,
                now_ms,
            );
            self.adopt(&mut table, txn.clone());
            txn
        };
        if let Err(error) = self.store_transaction(&txn).await {
            txn.decide(false);
            return Err(error);
        }
        Ok(txn.id)
    }

    /// Lets the transaction send to topics, or with a subscription's name, acknowledge there.
    pub async fn add_to_transaction(
        &self,
        caller: &Caller,
        id: TxnId,
        participants: BTreeSet<Participant>,
    ) -> Result<(), BrokerError> {
        let txn = self.owned_transaction(caller, id).await?;
        if participants.len() > record::MAX_PARTICIPANTS {
            return Err(record::too_many());
        }
        let mut topics = Vec::new();
        for (topic, subscription) in &participants {
            let topic = TopicName::parse(topic)?;
            if !topic.is_persistent() {
                return Err(BrokerError::Unsupported(
                    "transactions on non-persistent topics",
                ));
            }
            let subscription = subscription
                .as_deref()
                .map(SubscriptionName::parse)
                .transpose()?;
            let access = match &subscription {
                Some(subscription) => Access::Consume(&topic, subscription),
                None => Access::Produce(&topic),
            };
            self.authorize(caller, access).await?;
            topics.push(topic);
        }
        txn.while_open(|draft| {
            draft.revision += u64::from(draft.record.add(participants)?);
            Ok(())
        })?;
        self.store_transaction(&txn).await?;
        if self.is_clustered() {
            self.ask_owners(topics, |log| Admit { log, id }).await?;
            return txn.while_open(|_| Ok(()));
        }
        // Under the transaction's lock, so that no admission can follow its revocation.
        txn.while_open(|_| {
            let admissions = &self.0.context.admissions;
            topics
                .into_iter()
                .for_each(|topic| admissions.admit(id, topic));
            Ok(())
        })
    }

    /// Returns once every topic has carried out the outcome. A client that missed the reply may ask
    /// again over a new `connection`. Over the one that carried the reply the transaction is gone, as
    /// in Pulsar; the Go client's tests rely on that.
    pub async fn end_transaction(
        &self,
        caller: &Caller,
        id: TxnId,
        commit: bool,
        connection: String,
    ) -> Result<(), BrokerError> {
        let txn = self.owned_transaction(caller, id).await?;
        if txn.told.lock().as_ref() == Some(&connection) {
            return Err(unknown(id));
        }
        self.conclude(&txn, commit).await?;
        *txn.told.lock() = Some(connection);
        Ok(())
    }

    async fn conclude(&self, txn: &Arc<Txn>, commit: bool) -> Result<(), BrokerError> {
        let (id, status) = (txn.id, txn.decide(commit));
        if status.commits() != commit {
            // The refusal tells the outcome, which a crash must not change afterwards.
            self.store_transaction(txn).await?;
            return Err(not_open(id, status));
        }
        let finished = tokio::select! {
            biased;
            () = txn.finished() => true,
            () = self.stop_requested() => return Err(super::stopping()),
            () = txn.abandoned() => return Err(moving()),
            () = tokio::time::sleep(END_WAIT) => false,
        };
        if !finished {
            return Err(BrokerError::Storage(format!(
                "transaction {id} cannot be finished yet, and the broker keeps trying: see its log"
            )));
        }
        Ok(())
    }

    fn find_transaction(&self, id: TxnId) -> Result<Arc<Txn>, BrokerError> {
        let table = self.0.coordinator.table.lock();
        table
            .transactions
            .get(&id)
            .cloned()
            .ok_or_else(|| unknown(id))
    }

    /// Another role's transaction is as good as absent.
    async fn owned_transaction(&self, caller: &Caller, id: TxnId) -> Result<Arc<Txn>, BrokerError> {
        self.check_coordinator(id.coordinator).await?;
        self.recall_transaction(id).await?;
        let txn = self.find_transaction(id)?;
        let allowed = caller.role().is_none_or(|role| txn.belongs_to(role));
        allowed.then_some(txn).ok_or_else(|| unknown(id))
    }
}
