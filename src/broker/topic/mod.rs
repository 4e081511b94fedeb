//! A loaded topic. One task owns its log, producers, subscriptions and cursors; the handles here
//! put requests into that task's mailbox, where they keep their order.
//!
//! The mailbox has no limit of its own. Each request carries a `Hold` or a `Reply`, and a door
//! stops reading from a client that has too many of those outstanding.

mod admissions;
mod clients;
mod ending;
mod producers;
mod request;
mod seams;
mod subscribing;
mod task;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use admissions::Admissions;
pub use clients::{Consumer, Producer};
use request::{CreateSubscription, Request};
pub use request::{LastMessage, ProducerSpec, SeekTarget, Sends, SubscriptionSpec};
pub use seams::{CompactionStatus, Upkeep};
use task::TopicTask;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::{BrokerError, link::Reply, stats::TopicStats};
use crate::{
    clock::Clock,
    config::Config,
    managed_ledger::LogStore,
    names::{Position, SubscriptionName, TopicName},
    policy::TopicPolicy,
};

/// What all topics of a broker share.
#[derive(Clone)]
pub struct TopicContext {
    pub config: Arc<Config>,
    pub clock: Arc<dyn Clock>,
    pub logs: LogStore,
    pub admissions: Arc<Admissions>,
}

#[derive(Clone)]
pub struct Topic {
    mailbox: mpsc::UnboundedSender<Request>,
}

impl Topic {
    /// Recovers an existing topic and starts its task. A topic must be loaded once at a time.
    pub async fn load(
        name: TopicName,
        context: TopicContext,
        _policy: Arc<TopicPolicy>,
    ) -> Result<Self, BrokerError> {
        let (log, cursors) = context.logs.open(&name).await?;
        let (mailbox, requests) = mpsc::unbounded_channel();
        let span = tracing::error_span!(parent: None, "topic", %name);
        let task = TopicTask::new(name, context, log, cursors, mailbox.downgrade());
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
        let request = |reply| CreateSubscription {
            name,
            start,
            properties,
            automatic: false,
            reply,
        };
        self.ask(|reply| Request::CreateSubscription(Box::new(request(reply))))
            .await
    }

    /// Creates a producer's initial subscription, at the earliest entry, unless it exists.
    pub async fn ensure_subscription(&self, name: SubscriptionName) -> Result<(), BrokerError> {
        let request = |reply| CreateSubscription {
            name,
            start: Position::EARLIEST,
            properties: BTreeMap::new(),
            automatic: true,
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
        self.ask(|reply| Request::DeleteSubscription { name, force, reply })
            .await
    }

    pub async fn stats(&self) -> Result<TopicStats, BrokerError> {
        self.ask(Request::Stats).await
    }

    /// Rolls over and deletes consumed ledgers now and as they are consumed, until told otherwise.
    /// A topic loaded while space is tight starts out that way.
    pub fn set_space_tight(&self, tight: bool) {
        self.send(Request::SetSpaceTight(tight));
    }

    /// Deletes the closed ledgers that are consumed and past retention.
    pub async fn trim(&self) -> Result<(), BrokerError> {
        self.ask(Request::Trim).await
    }

    /// Finishes pending writes, stores acknowledgements, detaches all clients and ends the task.
    /// Without `force`, refuses with `InUse` while clients are attached. Succeeds if already closed.
    pub async fn close(&self, force: bool) -> Result<(), BrokerError> {
        match self.ask(|reply| Request::Close { force, reply }).await {
            Err(BrokerError::Unavailable(_)) => {
                self.mailbox.closed().await;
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

    fn send(&self, request: Request) {
        // A request that an ended task cannot take answers for itself as it is dropped.
        let _ = self.mailbox.send(request);
    }

    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, BrokerError> {
        let (answer, answered) = oneshot::channel();
        self.send(request(Reply::new(|outcome| drop(answer.send(outcome)))));
        answered
            .await
            .unwrap_or_else(|_| Err(BrokerError::unloading()))
    }
}
