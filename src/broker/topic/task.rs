//! The task that owns a topic. Each turn takes a batch of requests, advances storage, and then lets
//! every subscription send what it can. An idle topic is woken only when a policy has something to do.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    pin::Pin,
    sync::Arc,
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
    Topic, TopicContext,
    derived::Derived,
    geo::Geo,
    offloading::Offloading,
    producers::Producers,
    report::Activity,
    request::{AttachProducer, ProducerRequest, Request},
    throttling::Throttles,
    upkeep::Chores,
};
use crate::{
    broker::{
        BrokerError,
        isolation::Usage,
        link::Reply,
        subscription::{ConsumerId, Subscription},
    },
    clock::Now,
    ledger::Space,
    managed_ledger::{LogError, LogEvent, ManagedLedger, SyncPoint},
    names::{SubscriptionName, TopicName},
    policy::TopicPolicy,
};

/// A turn takes at most this many requests, so that a flood of them cannot put off receipts.
const REQUESTS_PER_TURN: usize = 128;

/// What the task does once something that it has waited for has happened.
pub(super) type Sequel = Box<dyn FnOnce(&mut TopicTask, Now) + Send>;

pub(super) enum Phase {
    Serving,
    /// Takes no new clients or sends, and ends when the log has settled.
    Closing(Vec<Reply<()>>),
    /// Storage is in a state that only recovery can sort out.
    Broken(LogError),
}

/// Something that has to be stored.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    List(u64),
    Checkpoint(SyncPoint),
}

pub(super) struct TopicTask {
    pub name: TopicName,
    pub context: TopicContext,
    pub policy: Arc<TopicPolicy>,
    pub phase: Phase,
    pub log: ManagedLedger,
    /// Every subscription may have something new to send.
    pub log_changed: bool,
    pub derived: Derived,
    /// Boxed, since even a map of one has room for eleven.
    pub subscriptions: BTreeMap<SubscriptionName, Box<Subscription>>,
    /// Where each attached consumer is.
    pub consumers: BTreeMap<ConsumerId, SubscriptionName>,
    /// Subscriptions whose cursor is being deleted, with the requests that want the name again.
    pub deleting: BTreeMap<SubscriptionName, Vec<Request>>,
    pub producers: Producers,
    /// They want the topic to themselves, in this order.
    pub waiting_producers: VecDeque<AttachProducer>,
    pub is_terminating: bool,
    pub chores: Chores,
    pub throttles: Throttles,
    pub geo: Geo,
    pub offloading: Option<Box<Offloading>>,
    pub usage: Option<Usage>,
    pub disk_is_tight: bool,
    pub activity: Activity,
    jobs: FuturesUnordered<BoxFuture<'static, Sequel>>,
    waiters: Vec<(Awaited, Sequel)>,
    /// Something was started that this turn will not poll.
    again: bool,
    timer: Option<Pin<Box<Sleep>>>,
    pub mailbox: mpsc::WeakUnboundedSender<Box<Request>>,
}

impl TopicTask {
    pub async fn load(
        name: TopicName,
        mut context: TopicContext,
        policy: Arc<TopicPolicy>,
        mailbox: mpsc::WeakUnboundedSender<Box<Request>>,
    ) -> Result<Box<Self>, LogError> {
        context.logs = context.logs.for_topic(policy.quorum);
        context.logs.set_affinity(policy.affinity.clone());
        context.logs.set_tiering(&name, &policy.tiering);
        let (mut log, cursors) = context.logs.open(&name, policy.retention).await?;
        let derived = Derived::recover(&name, &context, &mut log, &policy).await?;
        context.logs.set_patient(true);
        let now = Now::read(&*context.clock);
        let disk_is_tight = *context.logs.ledgers().space().borrow() == Space::Tight;
        let mut throttles = Throttles::default();
        throttles.set_policy(&policy, &context);
        let subscribe = |(name, cursor)| (name, Box::new(Subscription::new(cursor, now)));
        let mut chores = Chores::default();
        chores.used_ms = now.ms;
        Ok(Box::new(Self {
            usage: context.budgets.accounts.usage(&name),
            name,
            context,
            policy,
            phase: Phase::Serving,
            log,
            log_changed: false,
            derived,
            subscriptions: cursors.into_iter().map(subscribe).collect(),
            consumers: BTreeMap::new(),
            deleting: BTreeMap::new(),
            producers: Producers::new(now),
            waiting_producers: VecDeque::new(),
            is_terminating: false,
            chores,
            throttles,
            geo: Geo::default(),
            offloading: None,
            disk_is_tight,
            activity: Activity::new(now),
            jobs: FuturesUnordered::new(),
            waiters: Vec::new(),
            again: false,
            timer: None,
            mailbox,
        }))
    }

    pub async fn run(mut self: Box<Self>, mut requests: mpsc::UnboundedReceiver<Box<Request>>) {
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
            match error.is_fenced() {
                true => tracing::warn!("unloading, as another broker has the topic: {error}"),
                false => tracing::error!("unloading after a storage fault: {error}"),
            }
            // In a cluster the producers are only sent away, and resend to the next owner.
            if !self.context.logs.is_clustered() {
                self.producers.fail_pending(&error.clone().into());
            }
        }
        let is_broken = matches!(self.phase, Phase::Broken(_));
        let aborted = self.log.ledgers().hidden().clone();
        let (derived, log) = (&mut self.derived, &mut self.log);
        let entries = async {
            if is_broken {
                log.abandon().await;
                return Ok(());
            }
            log.close().await
        };
        let (cursors, checkpoint, entries) =
            tokio::join!(cursors, derived.close(&aborted), entries);
        let own = checkpoint.and(entries).or_else(|error| match is_broken {
            true => Ok(()),
            false => Err(error.into()),
        });
        cursors.into_iter().chain([own]).collect()
    }

    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        requests: &mut mpsc::UnboundedReceiver<Box<Request>>,
    ) -> Poll<()> {
        let now = Now::read(&*self.context.clock);
        let more_requests = self.take_requests(cx, requests, now);
        while let Poll::Ready(Some(sequel)) = self.jobs.poll_next_unpin(cx) {
            sequel(self, now);
        }
        self.again = more_requests;
        if !matches!(self.phase, Phase::Broken(_))
            && let Err(error) = self.advance(cx, now)
        {
            self.phase = Phase::Broken(error);
        }
        if !matches!(self.phase, Phase::Serving) {
            self.context.logs.set_patient(false);
        }
        let ended = match self.phase {
            Phase::Serving => false,
            Phase::Closing(_) => !self.chores.stop_compacting() && self.log.is_settled(),
            Phase::Broken(_) => !self.chores.stop_compacting(),
        };
        if ended && self.deleting.is_empty() {
            return Poll::Ready(());
        }
        if self.again {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Returns whether more may be waiting.
    fn take_requests(
        &mut self,
        cx: &mut Context<'_>,
        requests: &mut mpsc::UnboundedReceiver<Box<Request>>,
        now: Now,
    ) -> bool {
        for _ in 0..REQUESTS_PER_TURN {
            match requests.poll_recv(cx) {
                Poll::Ready(Some(request)) => self.handle(*request, now),
                Poll::Ready(None) => {
                    self.begin_closing(Reply::none());
                    return false;
                }
                Poll::Pending => return false,
            }
        }
        true
    }

    fn advance(&mut self, cx: &mut Context<'_>, now: Now) -> Result<(), LogError> {
        let serving = matches!(self.phase, Phase::Serving);
        self.apply_placement(now);
        if serving {
            self.release_sends(now);
            self.promote_waiter(now);
        }
        let published = self.producers.published.messages();
        self.advance_log(cx, now)?;
        let fresh = self.producers.published.messages() - published;
        if serving {
            self.do_chores(now);
        }
        // Those who wait for a report do not wait for lazy writes.
        let is_stored = !self.chores.reports.is_empty() && self.hurry_storage();
        self.again |= self.derived.poll(cx, &mut self.log, now)?;
        self.serve_waiters(now);
        self.release_due(now);
        let needed = self.serve_subscriptions(cx, fresh, now)?;
        self.again |= self.tend_replication(fresh > 0, now);
        self.report_storage();
        self.again |= self.log.serve_dispatchers(needed, now);
        if serving {
            self.again |= self.log.trim(self.consumed(), self.chores.skips_grace, now);
            self.tell_if_inactive();
        }
        if !self.chores.reports.is_empty() && !self.again {
            if (is_stored && self.log.is_quiet()) || self.has_clients() {
                let report = self.upkeep_report();
                self.chores.skips_grace = false;
                self.chores
                    .reports
                    .drain(..)
                    .for_each(|it| it.send(Ok(report)));
            } else {
                self.again = !is_stored && self.hurry_storage();
            }
        }
        let delays = self
            .derived
            .state
            .delays
            .next_due_ms()
            .map(|ms| now.instant_at(ms));
        let own = [
            self.log.deadline(now),
            self.chores.deadline(now),
            self.throttles.deadline(),
            self.geo.deadline(),
        ];
        let own = own.map(|it| it.filter(|_| serving));
        let subscriptions = self.subscriptions.values().map(|it| it.deadline());
        let all = subscriptions
            .chain(own)
            .chain([delays, self.derived.deadline()]);
        let deadline = all.flatten().min();
        self.again |= self.set_timer(deadline, cx);
        Ok(())
    }

    fn advance_log(&mut self, cx: &mut Context<'_>, now: Now) -> Result<(), LogError> {
        while let Poll::Ready(event) = self.log.poll_event(cx, now) {
            self.log_changed = true;
            match event {
                LogEvent::Confirmed { first, count } => {
                    let (derived, log) = (&mut self.derived, &mut self.log);
                    self.producers.confirm(first, count, now, |it| {
                        derived.apply(it, log, now);
                        self.geo.pass_over_copies(it, &mut self.subscriptions, log);
                    });
                }
                // The next owner may well be able to store them.
                LogEvent::Rejected(error)
                    if self.context.logs.is_clustered()
                        && matches!(self.phase, Phase::Closing(_)) =>
                {
                    return Err(error);
                }
                LogEvent::Rejected(error) => {
                    tracing::warn!("sends have failed: {error}");
                    self.derived
                        .state
                        .dedup
                        .iter_mut()
                        .for_each(|it| it.forget_unstored());
                    self.producers.fail_pending(&error.into());
                }
                LogEvent::Fetched { bytes } => self.activity.cache_misses.count_one(bytes, now),
                LogEvent::Broken(error) => return Err(error),
            }
        }
        let interval = self.policy.deduplication_snapshot_interval;
        self.derived.time_checkpoint(interval, now.instant);
        if self.derived.is_about_to_checkpoint()
            && let Some(dedup) = &mut self.derived.state.dedup
        {
            let is_attached = |name: &[u8]| {
                str::from_utf8(name).is_ok_and(|it| self.producers.named(it).is_some())
            };
            dedup.prune(&self.context.config, now.ms, is_attached);
        }
        // The last producer may just have been dismissed.
        self.again |= !self.waiting_producers.is_empty()
            && self.producers.local_count() == 0
            && matches!(self.phase, Phase::Serving);
        Ok(())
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
        self.again = true;
    }

    /// For work that is started too late in a turn to be polled in it.
    pub fn poll_again(&mut self) {
        self.again = true;
    }

    /// Runs `sequel` once something is stored, at once if it is already.
    pub fn when(
        &mut self,
        awaited: Awaited,
        now: Now,
        sequel: impl FnOnce(&mut Self, Now) + Send + 'static,
    ) {
        if self.has_stored(awaited) {
            sequel(self, now);
        } else {
            self.waiters.push((awaited, Box::new(sequel)));
        }
    }

    fn has_stored(&self, awaited: Awaited) -> bool {
        match awaited {
            Awaited::List(change) => self.log.has_stored(change),
            Awaited::Checkpoint(point) => self.derived.has_reached(point),
        }
    }

    fn serve_waiters(&mut self, now: Now) {
        for (awaited, sequel) in std::mem::take(&mut self.waiters) {
            if self.has_stored(awaited) {
                sequel(self, now);
            } else {
                self.waiters.push((awaited, sequel));
            }
        }
    }

    pub fn handle(&mut self, request: Request, now: Now) {
        match request {
            Request::Consumer(id, request) => self.handle_consumer(id, request, now),
            Request::Producer(id, request @ ProducerRequest::Detach(_)) => {
                self.handle_producer(id, request, now)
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
            Request::Producer(id, request) => self.handle_producer(id, request, now),
            Request::AttachProducer(attach) => self.attach_producer(attach, now),
            Request::AttachConsumer(attach) => self.attach_consumer(attach, now),
            Request::CreateSubscription(create) => self.create_subscription(create, now),
            Request::Other(action) => action(self, now),
        }
    }

    pub fn set_policy(&mut self, policy: Arc<TopicPolicy>) {
        self.log.set_retention(policy.retention);
        self.context.logs.set_affinity(policy.affinity.clone());
        self.context.logs.set_tiering(&self.name, &policy.tiering);
        self.offloading.iter_mut().for_each(|it| it.note_policy());
        self.log.set_quorum(policy.quorum);
        self.throttles.set_policy(&policy, &self.context);
        // A higher limit may let more go out.
        self.log_changed = true;
        if policy.encryption_required {
            self.dismiss_unencrypted();
        }
        self.derived.set_deduplication(policy.deduplication);
        self.chores.ages_quiet_until_ms = 0;
        if self.policy.delayed_delivery && !policy.delayed_delivery {
            self.subscriptions.values_mut().for_each(|it| it.rescan());
        }
        self.geo.note_policy();
        self.policy = policy;
    }

    pub fn has_clients(&self) -> bool {
        !self.producers.is_empty() || !self.waiting_producers.is_empty() || self.has_consumers()
    }

    pub fn has_consumers(&self) -> bool {
        self.consumers.values().any(|it| !it.is_replicator())
    }

    /// `None` once nobody else can reach the topic.
    pub fn own_handle(&self) -> Option<Topic> {
        self.mailbox.upgrade().map(|mailbox| Topic { mailbox })
    }

    fn begin_closing(&mut self, reply: Reply<()>) {
        match &mut self.phase {
            Phase::Serving => self.phase = Phase::Closing(vec![reply]),
            Phase::Closing(closers) => closers.push(reply),
            Phase::Broken(_) => {}
        }
    }
}

/// However the task ends, its clients are told to attach again.
impl Drop for TopicTask {
    fn drop(&mut self) {
        self.chores.stop_compacting();
        self.producers.abandon();
        self.subscriptions
            .values_mut()
            .for_each(|it| it.dismiss_all(None));
    }
}
