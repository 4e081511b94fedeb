//! A loaded topic. One task owns its log, producers, subscriptions and cursors; the handles here
//! put requests into that task's mailbox, where they keep their order.
//!
//! The mailbox has no limit of its own. Each request carries a `Hold` or a `Reply`, and a door
//! stops reading from a client that has too many of those outstanding.

mod admissions;
mod clients;
mod compacting;
pub mod cursors;
mod dedup;
mod delays;
mod delivering;
mod derived;
mod geo;
pub(super) mod imported;
pub mod internals;
mod limits;
mod offloading;
mod producers;
mod publishing;
mod report;
mod request;
mod sends;
mod subscribing;
mod task;
#[cfg(test)]
mod tests;
mod throttling;
mod upkeep;
mod writes;

use std::{collections::BTreeMap, sync::Arc};

pub use admissions::Admissions;
pub use clients::{Consumer, Producer};
pub use compacting::CompactionStatus;
pub use offloading::OffloadStatus;
pub use request::{AccessMode, Granted, LastMessage, ProducerSpec, SeekTarget, SubscriptionSpec};
use request::{CreateSubscription, Origin, Request};
pub use sends::Sends;
use task::TopicTask;
use tokio::sync::mpsc;
use tracing::Instrument;
pub use upkeep::Upkeep;

use super::{
    Broker, BrokerError, isolation::Budgets, link::Reply, replication::check_not_reserved,
    stats::TopicStats,
};
use crate::{
    clock::{Clock, Now},
    config::Config,
    managed_ledger::{Entry, LogStore},
    names::{Position, SubscriptionName, TopicName, TxnId},
    policy::TopicPolicy,
};

/// What all topics of a broker share.
#[derive(Clone)]
pub struct TopicContext {
    pub config: Arc<Config>,
    pub clock: Arc<dyn Clock>,
    pub logs: LogStore,
    pub admissions: Arc<Admissions>,
    pub budgets: Arc<Budgets>,
    /// For reaching other clusters. `None` for a topic that is opened only to be looked at.
    pub broker: Option<Broker>,
}

#[derive(Clone)]
pub struct Topic {
    /// Of boxes, since an empty channel has room for 32.
    mailbox: mpsc::UnboundedSender<Box<Request>>,
}

impl Topic {
    /// Recovers an existing topic and starts its task. A topic must be loaded once at a time.
    pub async fn load(
        name: TopicName,
        context: TopicContext,
        policy: Arc<TopicPolicy>,
    ) -> Result<Self, BrokerError> {
        let (mailbox, requests) = mpsc::unbounded_channel();
        let span = tracing::error_span!(parent: None, "topic", %name);
        let task = TopicTask::load(name, context, policy, mailbox.downgrade()).await?;
        tokio::spawn(task.run(requests).instrument(span));
        Ok(Self { mailbox })
    }

    /// Creates a durable subscription whose first entry is the one at or after `start`.
    pub async fn create_subscription(
        &self,
        name: SubscriptionName,
        start: Position,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        self.add_subscription(name, start, properties, Origin::Request)
            .await
    }

    /// Creates a producer's initial subscription, at the earliest entry, unless it exists.
    pub async fn ensure_subscription(&self, name: SubscriptionName) -> Result<(), BrokerError> {
        self.add_subscription(name, Position::EARLIEST, BTreeMap::new(), Origin::Client)
            .await
    }

    /// Gives a new partition a subscription of the others, at the earliest entry.
    pub async fn inherit_subscription(
        &self,
        name: SubscriptionName,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        self.add_subscription(name, Position::EARLIEST, properties, Origin::Sibling)
            .await
    }

    async fn add_subscription(
        &self,
        name: SubscriptionName,
        start: Position,
        properties: BTreeMap<String, String>,
        origin: Origin,
    ) -> Result<(), BrokerError> {
        let request = |reply| CreateSubscription {
            name,
            start,
            properties,
            origin,
            reply,
        };
        self.ask(|reply| Request::CreateSubscription(Box::new(request(reply))))
            .await
    }

    /// Without `force`, refuses while consumers are attached.
    pub async fn delete_subscription(
        &self,
        name: SubscriptionName,
        force: bool,
    ) -> Result<(), BrokerError> {
        check_not_reserved(&name)?;
        self.call(move |task, reply, now| task.delete_subscription(name, None, force, reply, now))
            .await
    }

    /// What is known in memory.
    pub async fn stats(&self) -> Result<TopicStats, BrokerError> {
        self.ask(Request::Stats).await
    }

    /// Rolls over and deletes consumed ledgers now and as they are consumed, until told otherwise.
    /// A topic loaded while space is tight starts out that way.
    pub fn set_space_tight(&self, tight: bool) {
        self.send(Request::Other(Box::new(move |task, _| {
            task.disk_is_tight = tight
        })));
    }

    #[cfg(test)]
    pub fn panic(&self) {
        self.send(Request::Other(Box::new(|_, _| {
            panic!("the test asks for it")
        })));
    }

    /// Has it look again at what it shares with other topics.
    pub(super) fn wake(&self) {
        self.send(Request::Other(Box::new(|_, _| {})));
    }

    /// Takes effect before any later request.
    pub fn set_policy(&self, policy: Arc<TopicPolicy>) {
        self.send(Request::Other(Box::new(|task, _| task.set_policy(policy))));
    }

    /// Takes effect before any later request.
    pub fn set_config(&self, config: Arc<Config>) {
        self.send(Request::Other(Box::new(|task, _| {
            (task.context.config, task.log_changed) = (config, true)
        })));
    }

    /// Carries out whatever its policies make due now, and reports.
    pub async fn upkeep(&self) -> Result<Upkeep, BrokerError> {
        self.call(|task, reply, _| task.report_upkeep(false, reply))
            .await
    }

    /// Returns once its policy counts it as inactive. It has one such caller at a time.
    pub async fn inactive(&self) -> Result<(), BrokerError> {
        self.call(|task, reply, _| task.chores.awaits_inactivity = Some(reply))
            .await
    }

    /// As `upkeep`, with no grace for consumed ledgers.
    pub async fn trim(&self) -> Result<Upkeep, BrokerError> {
        self.call(|task, reply, _| task.report_upkeep(true, reply))
            .await
    }

    /// Takes no more entries, for good. Returns the last one's position.
    pub async fn terminate(&self) -> Result<Position, BrokerError> {
        self.call(|task, reply, _| task.terminate(reply)).await
    }

    pub async fn set_subscription_properties(
        &self,
        name: SubscriptionName,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        self.call(move |task, reply, _| {
            task.change_subscription(&name, reply, |it, _| it.set_properties(properties))
        })
        .await
    }

    pub async fn set_replicated(
        &self,
        name: SubscriptionName,
        on: bool,
    ) -> Result<(), BrokerError> {
        check_not_reserved(&name)?;
        self.call(move |task, reply, _| {
            task.change_subscription(&name, reply, |it, _| {
                it.set_replicated(on);
                it.is_led_here = true;
            })
        })
        .await
    }

    /// Acknowledges the subscription's first `entries` unacknowledged entries. `u64::MAX` clears its backlog.
    pub async fn skip(&self, name: SubscriptionName, entries: u64) -> Result<(), BrokerError> {
        self.call(move |task, reply, _| {
            task.change_subscription(&name, reply, |it, log| it.skip(entries, log))
        })
        .await
    }

    /// The last entry that can be delivered.
    pub async fn last_entry(&self) -> Result<Option<Entry>, BrokerError> {
        let scan = self
            .call(|task, reply, _| reply.send(Ok(task.log.scan_last(false))))
            .await?;
        Ok(scan.first().await?)
    }

    /// Starts a compaction. `AlreadyExists` if one is running.
    pub async fn compact(&self) -> Result<(), BrokerError> {
        self.call(|task, reply, now| reply.send(task.compact(now)))
            .await
    }

    pub async fn compaction_status(&self) -> Result<CompactionStatus, BrokerError> {
        self.call(|task, reply, _| reply.send(Ok(task.chores.compaction.clone())))
            .await
    }

    /// Durably commits or aborts the transaction's sends and acks on this topic. It may be repeated.
    pub async fn end_transaction(&self, txn: TxnId, commit: bool) -> Result<(), BrokerError> {
        self.call(move |task, reply, _| task.end_transaction(txn, commit, reply))
            .await
    }

    /// Finishes pending writes, stores acknowledgements, detaches all clients and ends the task.
    /// Without `force`, refuses with `InUse` while clients are attached. Succeeds if already closed.
    pub async fn close(&self, force: bool) -> Result<(), BrokerError> {
        match self.ask(|reply| Request::Close { force, reply }).await {
            Err(BrokerError::Unavailable(_)) => {
                self.closed().await;
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// True once the task has ended, by `close` or after a storage fault. The topic may then be
    /// loaded again.
    pub fn is_closed(&self) -> bool {
        self.mailbox.is_closed()
    }

    /// Returns once `is_closed`.
    pub async fn closed(&self) {
        self.mailbox.closed().await;
    }

    fn send(&self, request: Request) {
        // A request that an ended task cannot take answers for itself as it is dropped.
        let _ = self.mailbox.send(Box::new(request));
    }

    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, BrokerError> {
        let (reply, answered) = Reply::channel();
        self.send(request(reply));
        answered.await
    }

    async fn call<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut TopicTask, Reply<T>, Now) + Send + 'static,
    ) -> Result<T, BrokerError> {
        self.ask(|reply| Request::Other(Box::new(|task, now| action(task, reply, now))))
            .await
    }
}
