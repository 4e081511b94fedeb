//! The task that owns a topic. Each turn takes a batch of requests, advances storage, and then lets
//! every subscription send what it can. An idle topic has no timer and is never woken.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::{
    sync::mpsc,
    time::{Instant, Sleep},
};

use super::{
    TopicContext,
    producers::Producers,
    request::{AttachProducer, ConsumerRequest, ProducerRequest, Request},
};
use crate::{
    broker::{
        BrokerError,
        link::Reply,
        meter::Meter,
        stats::TopicStats,
        subscription::{ConsumerId, Subscription},
    },
    clock::Now,
    ledger::Space,
    managed_ledger::{Cursor, LogError, LogEvent, ManagedLedger},
    names::{Position, SubscriptionName, TopicName},
};

/// A turn takes at most this many requests, so that a flood of them cannot put off receipts.
const REQUESTS_PER_TURN: usize = 128;

/// What the task does with the result of work that it has waited for.
pub(super) type Sequel = Box<dyn FnOnce(&mut TopicTask, Now) + Send>;

pub(super) enum Phase {
    Serving,
    /// Takes no new clients or sends, and ends when the log has settled.
    Closing(Vec<Reply<()>>),
    /// Storage is in a state that only recovery can sort out.
    Broken(LogError),
}

pub(super) struct TopicTask {
    pub name: TopicName,
    pub context: TopicContext,
    pub phase: Phase,
    pub log: ManagedLedger,
    pub subscriptions: BTreeMap<SubscriptionName, Subscription>,
    /// Where each attached consumer is.
    pub consumers: BTreeMap<ConsumerId, SubscriptionName>,
    /// Subscriptions whose cursor is being deleted, with the requests that want the name again.
    pub deleting: BTreeMap<SubscriptionName, Vec<Request>>,
    producers: Producers,
    jobs: FuturesUnordered<BoxFuture<'static, Sequel>>,
    /// Those who wait for a trim to be carried out.
    trims: Vec<Reply<()>>,
    timer: Option<Pin<Box<Sleep>>>,
    mailbox: mpsc::WeakUnboundedSender<Request>,
    delivered: Meter,
}

impl TopicTask {
    pub fn new(
        name: TopicName,
        context: TopicContext,
        mut log: ManagedLedger,
        cursors: Vec<(SubscriptionName, Cursor)>,
        mailbox: mpsc::WeakUnboundedSender<Request>,
    ) -> Box<Self> {
        let now = Now::read(&*context.clock);
        log.set_space_tight(*context.logs.ledgers().space().borrow() == Space::Tight);
        let subscribe = |(name, cursor)| (name, Subscription::new(cursor, now));
        Box::new(Self {
            name,
            context,
            phase: Phase::Serving,
            log,
            subscriptions: cursors.into_iter().map(subscribe).collect(),
            consumers: BTreeMap::new(),
            deleting: BTreeMap::new(),
            producers: Producers::new(now),
            jobs: FuturesUnordered::new(),
            trims: Vec::new(),
            timer: None,
            mailbox,
            delivered: Meter::new(now),
        })
    }

    pub async fn run(mut self: Box<Self>, mut requests: mpsc::UnboundedReceiver<Request>) {
        poll_fn(|cx| self.turn(cx, &mut requests)).await;
        let outcome = Box::pin(self.store_state()).await;
        // From here on the topic counts as closed, so clients that come back load it again.
        drop(requests);
        let phase = std::mem::replace(&mut self.phase, Phase::Serving);
        drop(self);
        if let Phase::Closing(closers) = phase {
            closers.into_iter().for_each(|it| it.send(outcome.clone()));
        }
    }

    async fn store_state(&mut self) -> Result<(), BrokerError> {
        let now = Now::read(&*self.context.clock);
        let cursors = join_all(self.subscriptions.values_mut().map(|it| it.close(now)));
        if let Phase::Broken(error) = &self.phase {
            tracing::error!("unloading after a storage fault: {error}");
            self.producers.fail_pending(&error.clone().into());
            tokio::join!(cursors, self.log.abandon());
            return Ok(());
        }
        let (cursors, log) = tokio::join!(cursors, self.log.close());
        cursors
            .into_iter()
            .chain([log.map_err(Into::into)])
            .collect()
    }

    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        requests: &mut mpsc::UnboundedReceiver<Request>,
    ) -> Poll<()> {
        let now = Now::read(&*self.context.clock);
        let mut again = self.take_requests(cx, requests, now);
        while let Poll::Ready(Some(sequel)) = self.jobs.poll_next_unpin(cx) {
            sequel(self, now);
        }
        if !matches!(self.phase, Phase::Broken(_)) {
            match self.advance(cx, now) {
                Ok(more) => again |= more,
                Err(error) => self.phase = Phase::Broken(error),
            }
        }
        let settled = self.log.is_settled();
        if settled {
            self.trims.drain(..).for_each(|reply| reply.send(Ok(())));
        }
        let ended = match self.phase {
            Phase::Serving => false,
            Phase::Closing(_) => settled,
            Phase::Broken(_) => true,
        };
        if ended && self.deleting.is_empty() {
            return Poll::Ready(());
        }
        if again {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Returns whether more may be waiting.
    fn take_requests(
        &mut self,
        cx: &mut Context<'_>,
        requests: &mut mpsc::UnboundedReceiver<Request>,
        now: Now,
    ) -> bool {
        for _ in 0..REQUESTS_PER_TURN {
            match requests.poll_recv(cx) {
                Poll::Ready(Some(request)) => self.handle(request, now),
                Poll::Ready(None) => {
                    self.begin_closing(Reply::none());
                    return false;
                }
                Poll::Pending => return false,
            }
        }
        true
    }

    /// Returns whether it started something that has yet to be polled.
    fn advance(&mut self, cx: &mut Context<'_>, now: Now) -> Result<bool, LogError> {
        let mut log_changed = false;
        while let Poll::Ready(event) = self.log.poll_event(cx, now) {
            log_changed = true;
            match event {
                LogEvent::Confirmed { first, count } => self.producers.confirm(first, count, now),
                LogEvent::Rejected(error) => {
                    tracing::warn!("sends have failed: {error}");
                    self.producers.fail_pending(&error.into());
                }
                LogEvent::Fetched => {}
                LogEvent::Broken(error) => return Err(error),
            }
        }
        let resume = |id| -> Box<dyn FnOnce() + Send> {
            let mailbox = self.mailbox.clone();
            let request = Request::Consumer(id, ConsumerRequest::Resume);
            Box::new(move || drop(mailbox.upgrade().map(|it| it.send(request))))
        };
        self.subscriptions
            .retain(|_, it| !it.is_abandoned(now.instant));
        let mut needed = Position::LATEST;
        for subscription in self.subscriptions.values_mut() {
            subscription.poll_cursor(cx, now)?;
            subscription.dispatch(
                self.log.feed(),
                log_changed,
                &mut self.delivered,
                resume,
                now,
            );
            needed = needed.min(subscription.needed());
        }
        let reading = self.log.serve_dispatchers(needed, now);
        let serving = matches!(self.phase, Phase::Serving);
        let trimming = serving && self.log.trim(self.slowest_mark(), false, now);
        let subscriptions = self
            .subscriptions
            .values()
            .filter_map(Subscription::deadline);
        let deadline = subscriptions
            .chain(self.log.deadline().filter(|_| serving))
            .min();
        Ok(self.set_timer(deadline, cx) || reading || trimming)
    }

    /// Returns whether the deadline has come already.
    fn set_timer(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) -> bool {
        // Moving a timer is costly, so one that is early is left to wake the task once for nothing.
        let serves =
            |timer: &Sleep| !timer.is_elapsed() && deadline.is_none_or(|it| timer.deadline() <= it);
        if !self.timer.as_deref().is_some_and(serves) {
            self.timer = deadline.map(|at| Box::pin(tokio::time::sleep_until(at)));
        }
        self.timer
            .as_mut()
            .is_some_and(|it| it.poll_unpin(cx).is_ready())
    }

    /// Runs `work` beside the topic's other business, and then `sequel` with its result.
    pub fn after<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        sequel: impl FnOnce(&mut Self, T, Now) + Send + 'static,
    ) {
        let bind = |result| -> Sequel { Box::new(|task, now| sequel(task, result, now)) };
        self.jobs.push(work.map(bind).boxed());
    }

    pub fn handle(&mut self, request: Request, now: Now) {
        match request {
            Request::Consumer(id, request) => self.handle_consumer(id, request, now),
            Request::Producer(id, request @ ProducerRequest::Detach(_)) => {
                self.producers.handle(id, request, &mut self.log);
            }
            Request::Stats(reply) => reply.send(Ok(self.stats(now))),
            Request::Close {
                force: false,
                reply,
            } if self.has_clients() => {
                let reason = format!("topic {} has producers or consumers attached", self.name);
                reply.send(Err(BrokerError::InUse(reason)));
            }
            Request::Close { reply, .. } => self.begin_closing(reply),
            // Dropped sends are resent by their producers, which are about to be dismissed.
            _ if !matches!(self.phase, Phase::Serving) => {}
            Request::Producer(id, request) => self.producers.handle(id, request, &mut self.log),
            Request::AttachProducer(attach) => self.attach_producer(attach, now),
            Request::AttachConsumer(attach) => self.attach_consumer(attach, now),
            Request::CreateSubscription(create) => self.create_subscription(create, now),
            Request::DeleteSubscription { name, force, reply } => {
                self.delete_subscription(name, None, force, reply, now);
            }
            Request::SetSpaceTight(tight) => self.log.set_space_tight(tight),
            Request::Trim(reply) => {
                self.log.trim(self.slowest_mark(), true, now);
                self.trims.push(reply);
            }
        }
    }

    fn has_clients(&self) -> bool {
        !self.producers.is_empty() || !self.consumers.is_empty()
    }

    fn begin_closing(&mut self, reply: Reply<()>) {
        match &mut self.phase {
            Phase::Serving => self.phase = Phase::Closing(vec![reply]),
            Phase::Closing(closers) => closers.push(reply),
            Phase::Broken(_) => {}
        }
    }

    fn attach_producer(&mut self, mut attach: Box<AttachProducer>, now: Now) {
        if attach.wanted.strong_count() == 0 {
            return;
        }
        if let Err(error) = self.log.check_writable() {
            return attach.reply.send(Err(error.into()));
        }
        let name = &attach.spec.client.name;
        if let Some((holder_id, holder)) = self.producers.named(name) {
            if attach.spec.name_is_generated && attach.spec.epoch > holder.spec.epoch {
                self.producers.dismiss(holder_id);
            } else if attach.probed {
                let reason = format!("Producer with name '{name}' is already connected to topic");
                return attach
                    .reply
                    .send(Err(BrokerError::ProducerConflict(reason)));
            } else {
                attach.probed = true;
                return self.after(holder.link.probe(), move |task, alive, now| {
                    if !alive {
                        task.producers.dismiss(holder_id);
                    }
                    task.handle(Request::AttachProducer(attach), now);
                });
            }
        }
        let AttachProducer {
            id,
            spec,
            link,
            reply,
            ..
        } = *attach;
        reply.send(self.producers.attach(id, spec, link, now));
    }

    fn slowest_mark(&self) -> Option<Position> {
        let durable = self.subscriptions.values().filter(|it| it.is_durable());
        durable.map(Subscription::mark).min()
    }

    fn stats(&self, now: Now) -> TopicStats {
        let ledgers = self.log.ledgers();
        let report = |(name, it): (&SubscriptionName, &Subscription)| {
            (name.clone(), it.stats(None, ledgers, now))
        };
        TopicStats {
            published: self.producers.published.traffic(now),
            delivered: self.delivered.traffic(now),
            storage_bytes: ledgers.bytes(),
            backlog_bytes: self.slowest_mark().map_or(0, |it| ledgers.bytes_after(it)),
            last_publish_ms: self.producers.published.last_ms(),
            producers: self.producers.stats(now),
            deduplication: false,
            producer_epoch: None,
            waiting_producers: 0,
            subscriptions: self.subscriptions.iter().map(report).collect(),
        }
    }
}

/// However the task ends, its clients are told to attach again.
impl Drop for TopicTask {
    fn drop(&mut self) {
        self.producers.dismiss_all();
        self.subscriptions
            .values_mut()
            .for_each(|it| it.dismiss_all(None));
    }
}
