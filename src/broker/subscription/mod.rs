//! A subscription: a cursor, the consumers that share it, and whoever waits for it to be durable.

mod acknowledging;
mod chunks;
mod consumer;
mod dispatcher;
mod group;
mod held;
pub(super) mod internals;
mod key_shared;
pub(super) mod moving;
mod replicated;
mod report;
mod sending;
mod shared;
mod single;
mod slots;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use consumer::Meters;
pub use consumer::{ConsumerId, ConsumerSpec, Feedback, KeyPolicy};
use group::Group;
use report::History;
pub(super) use sending::Turn;
use tokio::time::Instant;

use super::{
    BrokerError,
    isolation::{Bucket, Pacer},
    link::{ConsumerLink, Reply},
    stats::{ClientInfo, SubscriptionType},
};
pub use crate::managed_ledger::REPLICATED;
use crate::{
    clock::Now,
    config::Config,
    managed_ledger::{Ack, Cursor, Ledgers, LogError, ManagedLedger, SyncPoint, View},
    names::{Position, TopicName},
};

/// How long a reader's cursor waits for the reconnect that follows a seek. Clients' longest back-off.
const SEEK_LINGER: Duration = Duration::from_secs(60);

/// A client whose topic another broker has taken is told to try again.
pub(super) fn refusal(error: LogError) -> BrokerError {
    match error.is_fenced() {
        true => BrokerError::unloading(),
        false => error.into(),
    }
}

/// Something to do once the cursor is durable.
enum Waiter {
    Reply(Reply<()>),
    /// So a redelivery count that a client has seen never goes down, even after a crash.
    Redeliver(ConsumerId, Vec<Position>),
}

pub(super) struct Subscription {
    cursor: Cursor,
    group: Option<Group>,
    last_kind: Option<SubscriptionType>,
    waiters: VecDeque<(SyncPoint, Waiter)>,
    /// The cursor's creation or its last seek. No consumer is told that it is attached before this.
    settled_at: SyncPoint,
    lingers_until: Option<Instant>,
    needs_dispatch: bool,
    /// It was last used in this cluster, which therefore tells the others how far it has come.
    pub is_led_here: bool,
    meters: Meters,
    /// Entries that were dropped for their age.
    expired: u64,
    history: History,
    /// For its own dispatch rate.
    bucket: Bucket,
    pacer: Pacer,
}

impl Subscription {
    pub fn new(mut cursor: Cursor, now: Now) -> Self {
        Self {
            settled_at: cursor.sync_point(),
            history: History::new(cursor.acks.mark(), now),
            cursor,
            group: None,
            last_kind: None,
            waiters: VecDeque::new(),
            lingers_until: None,
            needs_dispatch: false,
            is_led_here: false,
            meters: Meters::new(now),
            expired: 0,
            bucket: Bucket::default(),
            pacer: Pacer::default(),
        }
    }

    pub fn is_durable(&self) -> bool {
        self.cursor.is_durable()
    }

    pub fn mark(&self) -> Position {
        self.cursor.acks.mark()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        (self.group.iter()).flat_map(|group| group.consumers.iter().map(|each| each.id))
    }

    pub fn links(&self) -> impl Iterator<Item = (ConsumerId, &dyn ConsumerLink)> {
        (self.group.iter()).flat_map(|group| group.consumers.iter().map(|it| (it.id, &*it.link)))
    }

    pub fn clients(&self) -> impl Iterator<Item = &ClientInfo> {
        (self.group.iter()).flat_map(|group| group.consumers.iter().map(|it| &it.spec.client))
    }

    pub fn stored_mark(&self) -> Position {
        self.cursor.stored_mark()
    }

    pub fn backlog(&self, ledgers: &Ledgers) -> u64 {
        self.cursor.acks.backlog(ledgers)
    }

    pub fn reads_compacted(&self, id: ConsumerId) -> bool {
        let consumer = self.group.as_ref().and_then(|it| it.consumers.find(id));
        consumer.is_some_and(|it| it.spec.read_compacted)
    }

    fn view<'a>(&self, log: &'a ManagedLedger) -> View<'a> {
        log.view(self.group.as_ref().is_some_and(Group::reads_compacted))
    }

    pub fn set_properties(&mut self, mut properties: BTreeMap<String, String>) {
        properties.extend(
            self.is_replicated()
                .then(|| (REPLICATED.into(), String::new())),
        );
        self.cursor.set_properties(properties);
    }

    /// Returns since when a durable subscription has had no consumer, while that is `wanted`.
    pub fn track_idleness(&mut self, wanted: bool, now: Now) -> Option<u64> {
        let is_idle = wanted && self.group.is_none() && self.is_durable();
        let since = is_idle.then(|| self.cursor.acks.idle_since_ms().unwrap_or(now.ms));
        self.cursor.acks.set_idle_since(since);
        since
    }

    /// Whether the cursor is stored. If not, it is written without delay.
    pub fn hurry(&mut self) -> bool {
        let point = self.cursor.sync_point();
        self.cursor.has_reached(point)
    }

    /// Delayed entries have fallen due.
    pub fn offer_due(&mut self, positions: &[Position]) {
        if let Some(group) = self
            .group
            .as_mut()
            .filter(|it| it.dispatcher.shares_entries())
        {
            positions.iter().for_each(|&it| group.dispatcher.offer(it));
            self.needs_dispatch = true;
        }
    }

    /// Delayed entries need wait no longer.
    pub fn rescan(&mut self) {
        if let Some(group) = self
            .group
            .as_mut()
            .filter(|it| it.dispatcher.shares_entries())
        {
            group.dispatcher.rescan();
            self.needs_dispatch = true;
        }
    }

    /// Whether it is a reader's subscription that no reader will come back to.
    pub fn is_abandoned(&self, now: Instant) -> bool {
        !self.is_durable() && self.group.is_none() && self.lingers_until.is_none_or(|it| it <= now)
    }

    /// Changes nothing if it refuses.
    pub fn attach(
        &mut self,
        id: ConsumerId,
        spec: &ConsumerSpec,
        link: &Arc<dyn ConsumerLink>,
        (topic, config): (&TopicName, &Config),
        now: Now,
    ) -> Result<(), BrokerError> {
        let group = (self.group).get_or_insert_with(|| Group::new(spec, topic, config));
        let attached = group.attach(id, spec, link, &self.cursor.acks, now);
        self.group.take_if(|group| group.consumers.is_empty());
        attached?;
        (self.last_kind, self.lingers_until) = (Some(spec.kind), None);
        self.is_led_here = true;
        self.needs_dispatch = true;
        Ok(())
    }

    /// Returns the consumer's link, in case the client has to be told.
    pub fn detach(&mut self, id: ConsumerId, now: Now) -> Option<Arc<dyn ConsumerLink>> {
        let consumer = self.group.as_mut()?.detach(id, &self.cursor.acks, now);
        self.group.take_if(|group| group.consumers.is_empty());
        self.needs_dispatch = true;
        consumer.map(|consumer| consumer.link)
    }

    /// Detaches every consumer, and tells all but `asker`.
    pub fn dismiss_all(&mut self, asker: Option<ConsumerId>) {
        for consumer in self.group.take().iter().flat_map(|it| it.consumers.iter()) {
            if Some(consumer.id) != asker {
                consumer.link.detached();
            }
        }
    }

    /// The consumer's connection has room again.
    pub fn resume(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.group.as_mut().and_then(|it| it.consumers.find_mut(id)) {
            consumer.awaits_room = false;
            self.needs_dispatch = true;
        }
    }

    /// Answers once everything acknowledged so far is durable.
    pub fn reply_when_durable(&mut self, reply: Reply<()>) {
        let point = self.cursor.sync_point();
        self.waiters.push_back((point, Waiter::Reply(reply)));
    }

    /// As `reply_when_durable`, after a write that is made even if nothing has changed.
    pub fn reply_when_rewritten(&mut self, reply: Reply<()>) {
        self.cursor.acks.count_as_changed();
        self.reply_when_durable(reply);
    }

    /// Whether it exists durably, as of its last seek.
    pub fn is_settled(&self) -> bool {
        self.cursor.has_reached(self.settled_at)
    }

    /// Answers once the subscription exists durably, and after any seek has been answered: Java and
    /// C++ clients drop what they receive before the answer to a seek.
    pub fn reply_when_settled(&mut self, reply: Reply<()>) {
        if self.is_settled() {
            reply.send(Ok(()));
        } else {
            self.reply_when_durable(reply);
        }
    }

    /// Makes `target` the next entry. The consumers that have prefetched entries are dismissed, as is
    /// `asker`; they are returned.
    pub fn seek(
        &mut self,
        asker: ConsumerId,
        target: Ack,
        view: View<'_>,
        now: Now,
    ) -> Vec<ConsumerId> {
        let active = self.group.as_ref().and_then(|it| it.dispatcher.active());
        let affected = |id: &ConsumerId| active.is_none_or(|active| [active, asker].contains(id));
        let dismissed = Vec::from_iter(self.consumers().filter(affected));
        if dismissed.len() == self.consumers().count() {
            self.dismiss_all(None);
        }
        for &id in &dismissed {
            self.detach(id, now).inspect(|link| link.detached());
        }
        self.group.iter_mut().for_each(|it| it.dispatcher.rescan());
        self.cursor.acks.reset(target.position, view);
        if target.remaining.is_some() {
            (self.cursor.acks).acknowledge(target.position, target.remaining, view);
        }
        self.settled_at = self.cursor.sync_point();
        self.lingers_until = Some(now.instant + SEEK_LINGER).filter(|_| !self.is_durable());
        dismissed
    }

    /// Stores the cursor when that is due, and serves those who waited for it. An error means that
    /// the topic has to be loaded again.
    pub fn poll_cursor(&mut self, cx: &mut Context<'_>, now: Now) -> Result<(), LogError> {
        self.history.observe(self.mark(), self.expired, now);
        while let Poll::Ready(outcome) = self.cursor.poll_write(cx, now.instant) {
            match outcome {
                Err(error) if error.is_fenced() => {
                    self.serve_waiters(Some(&BrokerError::unloading()), now);
                    return Err(error);
                }
                Err(error) if error.needs_reload() => return Err(error),
                Err(error) => {
                    tracing::warn!("cannot store acknowledgements: {error}");
                    self.serve_waiters(Some(&error.into()), now);
                }
                Ok(()) => self.serve_waiters(None, now),
            }
        }
        self.serve_waiters(None, now);
        if self.group.is_none() {
            self.waiters.shrink_to_fit();
        }
        Ok(())
    }

    /// Serves those whose wait is over. A failure ends the wait for all of them.
    fn serve_waiters(&mut self, failure: Option<&BrokerError>, now: Now) {
        let over =
            |(point, _): &mut (SyncPoint, _)| failure.is_some() || self.cursor.has_reached(*point);
        while let Some((_, waiter)) = self.waiters.pop_front_if(over) {
            match (waiter, &mut self.group) {
                (Waiter::Reply(reply), _) => reply.send(failure.cloned().map_or(Ok(()), Err)),
                (Waiter::Redeliver(id, positions), Some(group)) => {
                    let messages = group.redeliver(id, positions);
                    self.meters.redelivered.count(messages, now);
                    if let Some(consumer) = group.consumers.find_mut(id) {
                        consumer.meters.redelivered.count(messages, now);
                    }
                    self.needs_dispatch = true;
                }
                (Waiter::Redeliver(..), None) => {}
            }
        }
    }

    /// No entry before this one is worth keeping in memory for it.
    pub fn needed(&self) -> Position {
        let waiting = |group: &Group| group.dispatcher.needed().max(self.mark().next());
        self.group.as_ref().map_or(Position::LATEST, waiting)
    }

    /// When it next needs attention if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        let dispatch = match &self.group {
            Some(_) => self.dispatch_deadline(),
            None => self.lingers_until,
        };
        dispatch.into_iter().chain(self.cursor.deadline()).min()
    }

    /// Stores what has changed, and answers those who waited for that.
    pub async fn close(&mut self, now: Now) -> Result<(), BrokerError> {
        let outcome = self.cursor.close().await.map_err(refusal);
        self.serve_waiters(outcome.as_ref().err(), now);
        outcome
    }

    pub async fn delete(mut self, now: Now) -> Result<(), LogError> {
        self.cursor.delete().await?;
        // No acknowledgement can be undone any more.
        self.waiters
            .iter_mut()
            .for_each(|(point, _)| *point = SyncPoint::default());
        self.serve_waiters(None, now);
        Ok(())
    }
}
