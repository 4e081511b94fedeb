//! What an operator sees of a topic's ledgers and cursors, and does to them.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{
    Topic,
    compacting::CompactionStatus,
    task::{Awaited, TopicTask},
};
pub use crate::broker::subscription::internals::{CursorReport, Wait};
use crate::{
    broker::{BrokerError, PropertyChange, link::Reply, subscription::Subscription},
    clock::Now,
    managed_ledger::{Consumed, LogReport},
    names::{Position, SubscriptionName},
};

#[derive(Clone, Debug)]
pub struct Internals {
    pub log: LogReport,
    /// `Position::EARLIEST` if nothing that is left tells of any entry.
    pub last_confirmed: Position,
    pub properties: BTreeMap<String, String>,
    pub cursors: BTreeMap<SubscriptionName, CursorReport>,
    /// How far compaction has come, if it has run.
    pub compaction: Option<CursorReport>,
}

impl Topic {
    pub async fn internals(&self) -> Result<Internals, BrokerError> {
        self.call(|task, reply, _| reply.send(Ok(task.internals())))
            .await
    }

    /// Answers once the change is durable.
    pub async fn change_properties(&self, change: PropertyChange) -> Result<(), BrokerError> {
        self.call(|task, reply, now| {
            match change.apply(task.log.user_properties()) {
                Ok(changed) => task.log.set_user_properties(changed),
                Err(error) => return reply.send(Err(error)),
            }
            task.reply_when_listed(reply, now);
        })
        .await
    }

    /// Deletes the closed ledgers that are consumed and that retention does not keep, with no grace.
    pub async fn trim_now(&self) -> Result<(), BrokerError> {
        self.call(TopicTask::store_progress).await?;
        self.call(|task, reply, now| {
            task.log.trim(task.consumed(), true, now);
            task.reply_when_listed(reply, now);
        })
        .await
    }

    /// Clears every backlog, and deletes the entries so far and the compacted view, whatever retention
    /// would keep. An open transaction keeps its ledgers and all after them.
    pub async fn truncate(&self) -> Result<(), BrokerError> {
        let begin = |task: &mut TopicTask| {
            task.check_not_compacting(Position::LATEST)?;
            Ok(task.log.roll_over())
        };
        let end = (self.call(move |task, reply, _| reply.send(begin(task)))).await?;
        (self.call(|task, reply, _| task.producers.when_flushed(reply))).await?;
        self.call(move |task, reply, _| {
            for subscription in task.subscriptions.values_mut() {
                subscription.drop_until(end, false, &task.log);
            }
            reply.send(Ok(()));
        })
        .await?;
        // In a turn of its own, by which the checkpoint has taken note of the closed ledger.
        self.call(TopicTask::store_progress).await?;
        (self.call(move |task, reply, now| task.drop_ledgers(end, reply, now))).await
    }
}

impl TopicTask {
    fn internals(&self) -> Internals {
        let log = &self.log;
        let horizon = log.compaction().map(|(horizon, _)| horizon);
        let marks = self.subscriptions.values().map(|it| it.mark());
        let known = marks.chain(horizon).chain(log.terminated());
        let cursors = self.subscriptions.iter();
        let cursors = cursors.map(|(name, it)| (name.clone(), it.cursor_report(log)));
        Internals {
            log: log.report(),
            last_confirmed: (log.ledgers().last().or(known.max())).unwrap_or(Position::EARLIEST),
            properties: log.user_properties(),
            cursors: cursors.collect(),
            compaction: horizon.map(|mark| CursorReport::at(mark, log)),
        }
    }

    fn reply_when_listed(&mut self, reply: Reply<()>, now: Now) {
        let stored = Awaited::List(self.log.last_change_of_ledgers());
        self.when(stored, now, |_, _| reply.send(Ok(())));
    }

    /// Answers once the cursors and the checkpoint are stored as they are now, since ledgers are given
    /// up by what is stored.
    fn store_progress(&mut self, reply: Reply<()>, now: Now) {
        let store = |subscription: &mut Subscription| {
            let (reply, stored) = Reply::channel();
            subscription.reply_when_durable(reply);
            stored
        };
        let cursors = try_join_all(self.subscriptions.values_mut().map(Box::as_mut).map(store));
        let checkpoint = Awaited::Checkpoint(self.derived.sync_point(&self.log));
        self.when(checkpoint, now, |task, _| {
            task.after(cursors, |_, outcome, _| reply.send(outcome.map(drop)));
        });
    }

    /// A compaction that has looked past `end` may hold the only copy of later entries.
    fn check_not_compacting(&self, end: Position) -> Result<(), BrokerError> {
        if self.chores.compaction == CompactionStatus::Running
            || (self.log.compaction()).is_some_and(|(horizon, _)| horizon > end)
        {
            let reason = "a compaction is in the way: truncate the topic once it has ended";
            return Err(BrokerError::InUse(reason.to_owned()));
        }
        Ok(())
    }

    fn drop_ledgers(&mut self, end: Position, reply: Reply<()>, now: Now) {
        if let Err(error) = self.check_not_compacting(end) {
            return reply.send(Err(error));
        }
        // Compaction's hold does not count.
        let durable = self.subscriptions.values().filter(|it| it.is_durable());
        let consumed = Consumed {
            slowest: durable.map(|it| it.stored_mark()).min(),
            ..self.consumed()
        };
        self.log.truncate(end, consumed);
        self.forget_compaction(reply, now);
    }
}
