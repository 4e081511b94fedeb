//! The requests that create, join, move and delete a topic's subscriptions.

use std::collections::BTreeMap;

use futures_util::{FutureExt, future::join_all};

use super::{
    LastMessage, SeekTarget, SubscriptionSpec,
    request::{AttachConsumer, ConsumerRequest, CreateSubscription, Origin, Request},
    task::{Phase, TopicTask},
};
use crate::{
    broker::{
        BrokerError,
        link::Reply,
        replication::check_not_reserved,
        subscription::{ConsumerId, REPLICATED, Subscription, refusal},
    },
    clock::Now,
    managed_ledger::{Ack, AckSet, Cursor, Entry, ManagedLedger},
    names::{Position, SubscriptionName},
};

/// Most subscriptions, and most consumers, on one topic.
const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_CONSUMERS: usize = 100_000;
/// In Pulsar compaction is a subscription of this name, which operators delete to be rid of it.
const COMPACTION: &str = "__compaction";

impl TopicTask {
    pub(super) fn create_subscription(&mut self, create: Box<CreateSubscription>, now: Now) {
        if let Err(error) = check_not_reserved(&create.name) {
            return create.reply.send(Err(error));
        }
        if let Some(waiting) = self.deleting.get_mut(&create.name) {
            return waiting.push(Request::CreateSubscription(create));
        }
        let CreateSubscription {
            name,
            start,
            properties,
            origin,
            reply,
        } = *create;
        let automatic = origin == Origin::Client;
        match self.subscriptions.get_mut(&name) {
            Some(existing) if automatic && existing.is_durable() => {
                return existing.reply_when_settled(reply);
            }
            Some(_) => {
                let reason = format!("subscription {name} already exists");
                return reply.send(Err(BrokerError::AlreadyExists(reason)));
            }
            None if automatic && !self.policy.auto_subscription => {
                let reason =
                    format!("automatic subscription creation is off, and {name} does not exist");
                return reply.send(Err(BrokerError::NotAllowed(reason)));
            }
            None if !self.name.is_persistent() => {
                let reason =
                    "subscriptions of a non-persistent topic exist only while they have consumers";
                return reply.send(Err(BrokerError::NotAllowed(reason.to_owned())));
            }
            None => {}
        }
        if origin != Origin::Sibling
            && let Err(error) = self.check_room_for_subscription()
        {
            return reply.send(Err(error));
        }
        self.chores.ages_quiet_until_ms = 0;
        match self.new_subscription(&name, true, start, properties, now) {
            Ok(new) => self
                .subscriptions
                .entry(name)
                .or_insert(Box::new(new))
                .reply_when_settled(reply),
            Err(error) => reply.send(Err(error)),
        }
    }

    /// Nothing is stored until the subscription is listed and polled.
    pub(super) fn new_subscription(
        &self,
        name: &SubscriptionName,
        durable: bool,
        start: Position,
        properties: BTreeMap<String, String>,
        now: Now,
    ) -> Result<Subscription, BrokerError> {
        if !name.is_replicator() {
            check_limit(self.subscriptions.len(), MAX_SUBSCRIPTIONS, "subscriptions")?;
        }
        let acks = AckSet::starting_at(start, self.log.view(true));
        let cursor = if durable {
            let (logs, topic) = (self.context.logs.clone(), self.name.clone());
            Cursor::create(logs, topic, name.clone(), acks, properties)
        } else {
            Cursor::transient(acks, properties)
        };
        let mut new = Subscription::new(cursor, now);
        new.is_led_here = true;
        Ok(new)
    }

    pub(super) fn attach_consumer(&mut self, mut attach: Box<AttachConsumer>, now: Now) {
        if attach.wanted.strong_count() == 0 {
            return;
        }
        let allowed = (self.check_placement())
            .and_then(|()| check_not_reserved(&attach.subscription.name))
            .and_then(|()| self.check_subscription_type(&attach));
        if let Err(error) = allowed.and_then(|()| self.check_subscribe_rate(&mut attach, now)) {
            return attach.reply.send(Err(error));
        }
        attach.subscription.durable &= self.name.is_persistent();
        // A new subscription may bring back entries of any age.
        self.chores.ages_quiet_until_ms = 0;
        let name = attach.subscription.name.clone();
        if let Some(waiting) = self.deleting.get_mut(&name) {
            return waiting.push(Request::AttachConsumer(attach));
        }
        if self
            .subscriptions
            .get(&name)
            .is_some_and(|it| it.is_abandoned(now.instant))
        {
            self.subscriptions.remove(&name);
        }
        if !self.subscriptions.contains_key(&name)
            && let Some(rollback) = attach.subscription.rollback.take()
        {
            let since_ms = u128::from(now.ms).saturating_sub(rollback.as_millis()) as u64;
            let search = self
                .log
                .scan(Position::EARLIEST, attach.spec.read_compacted)
                .first_published_from(since_ms);
            return self.after(search, |task, found, now| match found {
                Ok(first) => {
                    (attach.subscription.initial, attach.subscription.start) = (first, None);
                    task.handle(Request::AttachConsumer(attach), now);
                }
                Err(error) => attach.reply.send(Err(error.into())),
            });
        }
        if attach.is_owned.is_none()
            && self.context.logs.is_clustered()
            && attach.subscription.durable
            && self.subscriptions.contains_key(&name)
        {
            return self.attach_if_owned(attach);
        }
        let refusal = match self.join(&attach, now) {
            Ok(subscription) if attach.is_owned == Some(false) => {
                return subscription.reply_when_rewritten(attach.reply);
            }
            Ok(subscription) => return subscription.reply_when_settled(attach.reply),
            Err(refusal) => refusal,
        };
        // The Go client gives up for good on a refusal, so a holder that is dead must not cause one.
        let is_conflict = matches!(
            refusal,
            BrokerError::ConsumerConflict(_) | BrokerError::BadHashRanges(_)
        );
        let Some(subscription) = self
            .subscriptions
            .get(&name)
            .filter(|_| is_conflict && !attach.probed)
        else {
            return attach.reply.send(Err(refusal));
        };
        attach.probed = true;
        let probes = subscription
            .links()
            .map(|(id, link)| link.probe().map(move |alive| (id, alive)));
        self.after(join_all(probes), |task, holders, now| {
            for (dead, _) in holders.into_iter().filter(|(_, alive)| !alive) {
                task.handle_consumer(dead, ConsumerRequest::Detach(Reply::none()), now);
            }
            task.handle(Request::AttachConsumer(attach), now);
        });
    }

    /// A former owner's cursor lacks what has been acknowledged since. While the metadata store is
    /// away, a write to the cursor tells instead, since the next owner fences its ledger.
    fn attach_if_owned(&mut self, mut attach: Box<AttachConsumer>) {
        let check = self.context.logs.is_still_owned(&self.name);
        self.after(check, |task, outcome, now| match outcome {
            Ok(is_owned) => {
                attach.is_owned = Some(is_owned);
                task.handle(Request::AttachConsumer(attach), now);
            }
            Err(error) => task.phase = Phase::Broken(error),
        });
    }

    /// Changes nothing if it refuses.
    fn join(
        &mut self,
        attach: &AttachConsumer,
        now: Now,
    ) -> Result<&mut Subscription, BrokerError> {
        check_limit(self.consumers.len(), MAX_CONSUMERS, "consumers")?;
        self.check_room_for_consumer(attach)?;
        let SubscriptionSpec {
            name,
            durable,
            properties,
            ..
        } = &attach.subscription;
        let setting = (&self.name, &*self.context.config);
        let enter =
            |it: &mut Subscription| it.attach(attach.id, &attach.spec, &attach.link, setting, now);
        match self.subscriptions.get_mut(name) {
            Some(existing) if existing.is_durable() != *durable => {
                return Err(BrokerError::NotAllowed(format!(
                    "a reader and a durable subscription cannot share the name {name}"
                )));
            }
            Some(existing) => {
                enter(existing)?;
                existing.set_replicated(
                    existing.is_replicated() || properties.contains_key(REPLICATED),
                );
            }
            None if *durable && !self.policy.auto_subscription => {
                return Err(no_subscription(name));
            }
            None => {
                self.check_room_for_subscription()?;
                let start = self.start_of(&attach.subscription);
                let mut new =
                    self.new_subscription(name, *durable, start, properties.clone(), now)?;
                enter(&mut new)?;
                self.subscriptions.insert(name.clone(), Box::new(new));
            }
        }
        self.consumers.insert(attach.id, name.clone());
        self.subscriptions
            .get_mut(name)
            .map(Box::as_mut)
            .ok_or_else(|| no_subscription(name))
    }

    fn start_of(&self, spec: &SubscriptionSpec) -> Position {
        let end = self.log.view(true).mark_before(Position::LATEST).next();
        let usable = |start: &Position| *start <= end || *start == Position::LATEST;
        spec.start
            .filter(|_| !spec.durable)
            .filter(usable)
            .unwrap_or(spec.initial)
    }

    /// Answers once the change is durable.
    pub(super) fn change_subscription(
        &mut self,
        name: &SubscriptionName,
        reply: Reply<()>,
        change: impl FnOnce(&mut Subscription, &ManagedLedger),
    ) {
        let Some(subscription) = self.subscriptions.get_mut(name) else {
            return reply.send(Err(no_subscription(name)));
        };
        change(subscription, &self.log);
        subscription.reply_when_durable(reply);
    }

    /// `asker` is the consumer that unsubscribes, if one does.
    pub(super) fn delete_subscription(
        &mut self,
        name: SubscriptionName,
        asker: Option<ConsumerId>,
        force: bool,
        reply: Reply<()>,
        now: Now,
    ) {
        if name.as_str() == COMPACTION
            && !self.subscriptions.contains_key(&name)
            && self.log.compaction().is_some()
        {
            return self.forget_compaction(reply, now);
        }
        let Some(subscription) = self.subscriptions.get(&name) else {
            return reply.send(Err(no_subscription(&name)));
        };
        if !force && subscription.consumers().any(|id| Some(id) != asker) {
            let reason = format!("subscription {name} has active connected consumers");
            return reply.send(Err(BrokerError::InUse(reason)));
        }
        let Some(mut subscription) = self.subscriptions.remove(&name) else {
            return;
        };
        for id in subscription.consumers() {
            self.consumers.remove(&id);
        }
        subscription.dismiss_all(asker);
        self.deleting.insert(name.clone(), Vec::new());
        self.after(subscription.delete(now), move |task, outcome, now| {
            if let Err(error) = &outcome {
                task.phase = Phase::Broken(error.clone());
            }
            reply.send(outcome.map_err(refusal));
            for request in task.deleting.remove(&name).unwrap_or_default() {
                task.handle(request, now);
            }
        });
    }

    pub(super) fn handle_consumer(&mut self, id: ConsumerId, request: ConsumerRequest, now: Now) {
        if let ConsumerRequest::Claim(claims, _) = &request
            && let Some(Err(error)) = claims.first().map(|it| self.check_transaction(it.txn))
        {
            return refuse(request, error);
        }
        let name = self.consumers.get(&id);
        let Some((name, subscription)) =
            name.and_then(|it| Some((it, self.subscriptions.get_mut(it)?)))
        else {
            return refuse(request, BrokerError::NoConsumer);
        };
        let (log, compacted) = (&self.log, subscription.reads_compacted(id));
        match request {
            ConsumerRequest::Feedback(items, _hold) => subscription.feedback(id, items, log, now),
            ConsumerRequest::Sync(reply) => subscription.confirm_acks(id, reply),
            ConsumerRequest::Claim(claims, reply) => subscription.claim(claims, log, reply),
            ConsumerRequest::Resume => subscription.resume(id),
            ConsumerRequest::Stats(reply) => {
                reply.send(Ok(subscription.stats(Some(id), log.ledgers(), None, now)))
            }
            ConsumerRequest::Detach(reply) => {
                subscription.detach(id, now);
                subscription.reply_when_durable(reply);
                self.consumers.remove(&id);
            }
            ConsumerRequest::Unsubscribe { force, reply } => {
                self.delete_subscription(name.clone(), Some(id), force, reply, now);
            }
            ConsumerRequest::Seek(_, reply) if !self.name.is_persistent() => {
                reply.send(Err(BrokerError::NotAllowed(
                    "a non-persistent topic has no past to seek in".to_owned(),
                )));
            }
            ConsumerRequest::Seek(SeekTarget::Entry(target), reply) => {
                self.chores.ages_quiet_until_ms = 0;
                for dismissed in subscription.seek(id, target, log.view(true), now) {
                    self.consumers.remove(&dismissed);
                }
                subscription.reply_when_durable(reply);
            }
            ConsumerRequest::Seek(SeekTarget::PublishTime(time_ms), reply) => {
                let search = log
                    .scan(Position::EARLIEST, compacted)
                    .first_published_from(time_ms);
                self.after(search, move |task, found, now| match found {
                    Ok(position) => {
                        let target = SeekTarget::Entry(Ack {
                            position,
                            remaining: None,
                        });
                        task.handle_consumer(id, ConsumerRequest::Seek(target, reply), now);
                    }
                    Err(error) => reply.send(Err(error.into())),
                });
            }
            ConsumerRequest::LastMessage(reply) => {
                let mark_delete = subscription.mark();
                let report = move |last: Option<Entry>| LastMessage {
                    position: last.as_ref().map_or(Position::EARLIEST, Entry::position),
                    batch_index: last.and_then(|it| {
                        it.survivors()
                            .map(|bits| bits.span())
                            .or(it.batch_size())?
                            .checked_sub(1)
                    }),
                    mark_delete,
                };
                self.after(log.scan_last(compacted).first(), move |_, last, _| {
                    reply.send(last.map(report).map_err(Into::into));
                });
            }
        }
    }
}

fn refuse(request: ConsumerRequest, error: BrokerError) {
    match request {
        ConsumerRequest::Feedback(..) | ConsumerRequest::Resume => {}
        ConsumerRequest::Detach(reply) => reply.send(Ok(())),
        ConsumerRequest::Sync(reply)
        | ConsumerRequest::Claim(_, reply)
        | ConsumerRequest::Seek(_, reply)
        | ConsumerRequest::Unsubscribe { reply, .. } => reply.send(Err(error)),
        ConsumerRequest::LastMessage(reply) => reply.send(Err(error)),
        ConsumerRequest::Stats(reply) => reply.send(Err(error)),
    }
}

pub(super) fn no_subscription(name: &SubscriptionName) -> BrokerError {
    BrokerError::NoSubscription(format!("subscription {name} does not exist"))
}

fn check_limit(count: usize, limit: usize, what: &str) -> Result<(), BrokerError> {
    if count >= limit {
        let reason = format!("the topic has its limit of {limit} {what}");
        return Err(BrokerError::NotAllowed(reason));
    }
    Ok(())
}
