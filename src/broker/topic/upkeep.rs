//! The policies that act with time or size: TTL, backlog quotas, and subscription expiry.
//! Each works out when it next has something to do, so an idle topic sleeps until then.

use futures_util::future::AbortHandle;
use tokio::time::Instant;

use super::{compacting::CompactionStatus, task::TopicTask};
use crate::{
    broker::{BrokerError, link::Reply, subscription::Subscription},
    clock::{Now, millis},
    managed_ledger::Consumed,
    names::{Position, SubscriptionName},
    policy::{InactiveMode, Inactivity, QuotaAction},
};

/// The age of the backlog is looked at no more often than this.
const AGE_CHECK_INTERVAL_MS: u64 = 250;
pub(super) const RETRY_MS: u64 = 10_000;
/// With clients attached, a backlog may be over its quota for this long and by this much.
/// Pulsar checks only now and then,
/// so applications expect a short burst to get through.
const QUOTA_GRACE_MS: u64 = 1000;
const QUOTA_GRACE_BYTES: u64 = 16 << 20;

/// What the sweeper needs to know about a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upkeep {
    /// The wall-clock time at which retention, TTL, subscription expiry or a quota next has something
    /// to do. A loaded topic sees to that by itself.
    pub due_ms: Option<u64>,
    /// When it last had a client or a publish, as far as it knows. `None` while it has clients.
    pub unused_since_ms: Option<u64>,
    pub subscriptions: usize,
    pub has_backlog: bool,
    /// Retention, compaction, replication or an open transaction still keeps some of its entries.
    pub retains_entries: bool,
    /// Another cluster has yet to get some of them.
    pub owes_replication: bool,
    /// Some of them are due for tiered storage.
    pub owes_offload: bool,
    /// It holds nothing, and has no clients.
    pub is_blank: bool,
}

impl Upkeep {
    pub fn is_inactive(&self, rule: Inactivity) -> bool {
        let unneeded = match rule.mode {
            InactiveMode::NoSubscriptions => self.subscriptions == 0,
            InactiveMode::SubscriptionsCaughtUp => !self.has_backlog,
        };
        unneeded && self.unused_since_ms.is_some() && !self.retains_entries
    }
}

#[derive(Default)]
pub(super) struct Chores {
    /// No unacknowledged entry can reach an age that matters before this time.
    pub ages_quiet_until_ms: u64,
    checking_ages: bool,
    /// The slowest mark at which the backlog was found older than its quota.
    too_old_at: Option<Position>,
    over_quota_since_ms: Option<u64>,
    /// The furthest that a policy has moved a subscription.
    dropped: Option<Position>,
    pub compaction: CompactionStatus,
    pub compacting: Option<AbortHandle>,
    pub compaction_retry_ms: u64,
    /// When any of the above next needs attention.
    due_ms: Option<u64>,
    /// Those who wait for everything that is due to be carried out.
    pub reports: Vec<Reply<Upkeep>>,
    /// The sweeper, which waits for the topic to become inactive.
    pub awaits_inactivity: Option<Reply<()>>,
    pub skips_grace: bool,
    /// When the last client left. `u64::MAX` while there are clients.
    pub used_ms: u64,
}

impl Chores {
    pub fn due_at(&mut self, ms: u64) {
        self.due_ms = Some(self.due_ms.map_or(ms, |due| due.min(ms)));
    }

    pub fn deadline(&self, now: Now) -> Option<Instant> {
        self.due_ms.map(|ms| now.instant_at(ms))
    }

    /// Whether a compaction has yet to end. It is told to.
    pub fn stop_compacting(&self) -> bool {
        self.compacting.as_ref().inspect(|it| it.abort()).is_some()
    }
}

impl TopicTask {
    fn durable(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions
            .values()
            .map(Box::as_ref)
            .filter(|it| it.is_durable())
    }

    /// All but the replicators' cursors.
    pub(super) fn own_subscriptions(
        &self,
    ) -> impl Iterator<Item = (&SubscriptionName, &Subscription)> {
        let all = self.subscriptions.iter().map(|(name, it)| (name, &**it));
        all.filter(|it| !it.0.is_replicator())
    }

    /// What quotas go by. A cluster that is down must neither stop producers here nor lose entries.
    pub(super) fn slowest_mark(&self) -> Option<Position> {
        let durable = self.own_subscriptions().filter(|it| it.1.is_durable());
        durable.map(|it| it.1.mark()).min()
    }

    pub(super) fn backlog_bytes(&self) -> u64 {
        let backlog = self
            .slowest_mark()
            .and_then(|it| self.log.view(false).first_from(it.next()));
        backlog.map_or(0, |first| self.log.ledgers().bytes_after(first.previous()))
    }

    /// Goes by what is stored, so that a crash never finds a cursor behind the first ledger.
    pub(super) fn consumed(&self) -> Consumed {
        let compacts =
            self.policy.compaction_threshold.is_some() || self.chores.compacting.is_some();
        let horizon = self.log.compaction().map(|(horizon, _)| horizon);
        let horizon = horizon.or(compacts.then_some(Position::EARLIEST));
        let readers = self.subscriptions.values().filter(|it| !it.is_durable());
        Consumed {
            slowest: self
                .durable()
                .map(Subscription::stored_mark)
                .chain(horizon)
                .min(),
            released: if self.deleting.is_empty() {
                self.derived.released()
            } else {
                Position::EARLIEST
            },
            reading: readers
                .map(|it| it.needed())
                .min()
                .unwrap_or(Position::LATEST),
            dropped: self.chores.dropped.unwrap_or(Position::EARLIEST),
        }
    }

    pub(super) fn do_chores(&mut self, now: Now) {
        self.chores.due_ms = None;
        if self.has_clients() {
            self.chores.used_ms = u64::MAX;
        } else {
            if self.chores.used_ms == u64::MAX {
                self.chores.used_ms = now.ms;
            }
            self.producers.shrink();
            self.log.shrink();
        }
        if self.name.is_persistent() {
            self.check_ages(now);
            self.enforce_quotas(now);
            self.expire_subscriptions(now);
            self.compact_if_due(now);
            if let Some(ms) = self.offload_if_due(now) {
                self.chores.due_at(ms);
            }
        }
    }

    /// Returns whether any subscription has moved.
    fn drop_until(&mut self, position: Position, expired: bool) -> bool {
        let mut has_moved = false;
        let own = self
            .subscriptions
            .iter_mut()
            .filter(|it| !it.0.is_replicator());
        for (_, subscription) in own.filter(|it| it.1.is_durable()) {
            has_moved |= subscription.drop_until(position, expired, &self.log);
        }
        self.chores.dropped = self.chores.dropped.max(has_moved.then_some(position));
        has_moved
    }

    fn check_ages(&mut self, now: Now) {
        let quota = self
            .policy
            .backlog_age
            .map(|it| (millis(it.limit), it.action == QuotaAction::Evict));
        let evict_ms = quota.filter(|(_, evict)| *evict).map(|(ms, _)| ms);
        let block_ms = quota.filter(|(_, evict)| !evict).map(|(ms, _)| ms);
        let drop_ms = self
            .policy
            .message_ttl
            .map(millis)
            .into_iter()
            .chain(evict_ms)
            .min();
        let slowest = drop_ms.or(block_ms).and_then(|_| self.slowest_mark());
        let first = slowest.and_then(|it| self.log.view(false).first_from(it.next()));
        let (Some(mark), Some(first)) = (slowest, first) else {
            if self.chores.too_old_at.take().is_some() {
                self.chores.ages_quiet_until_ms = 0;
            }
            return;
        };
        if self.chores.checking_ages {
            return;
        }
        let has_moved = self.chores.too_old_at.is_some_and(|at| at != mark);
        if now.ms < self.chores.ages_quiet_until_ms && !has_moved {
            if self.chores.ages_quiet_until_ms < u64::MAX {
                self.chores.due_at(self.chores.ages_quiet_until_ms);
            }
            return;
        }
        self.chores.checking_ages = true;
        // A seek or a new policy during the search sets this back, and so gets a search of its own.
        self.chores.ages_quiet_until_ms = u64::MAX;
        let cutoff_ms = drop_ms.map_or(0, |age| now.ms.saturating_sub(age));
        let (search, policy) = (
            self.log.scan(first, false).first_stored_after(cutoff_ms),
            self.policy.clone(),
        );
        self.after(search, move |task, found, later| {
            task.chores.checking_ages = false;
            let mut quiet_until = later.ms + RETRY_MS;
            match found {
                Err(error) => {
                    tracing::warn!("cannot tell the age of the backlog: {error}");
                    task.chores.too_old_at = task.chores.too_old_at.and(task.slowest_mark());
                }
                Ok(_) if task.policy != policy => {}
                Ok((kept, stored_ms)) => {
                    let has_dropped = task.drop_until(kept.previous(), true);
                    task.activity.evictions.by_age += u64::from(has_dropped && drop_ms == evict_ms);
                    let reaches = |age: u64| stored_ms.unwrap_or(now.ms).saturating_add(age);
                    let blocks_at = block_ms.map(reaches);
                    let too_old = blocks_at.is_some_and(|at| at <= later.ms);
                    task.chores.too_old_at = too_old.then_some(mark);
                    let next = drop_ms
                        .map(reaches)
                        .into_iter()
                        .chain(blocks_at.filter(|_| !too_old));
                    quiet_until = next
                        .min()
                        .unwrap_or(u64::MAX)
                        .max(later.ms + AGE_CHECK_INTERVAL_MS);
                }
            }
            task.chores.ages_quiet_until_ms = task.chores.ages_quiet_until_ms.min(quiet_until);
        });
    }

    /// Refuses while the backlog is over a quota that blocks producers.
    pub(super) fn check_quotas(&self) -> Result<(), BrokerError> {
        let by_size = self
            .policy
            .backlog_bytes
            .filter(|it| self.backlog_bytes() > it.limit);
        let by_age = self
            .policy
            .backlog_age
            .filter(|_| self.chores.too_old_at.is_some());
        let mut actions = by_size
            .map(|it| it.action)
            .into_iter()
            .chain(by_age.map(|it| it.action));
        match actions.find(|&action| action != QuotaAction::Evict) {
            Some(action) => Err(BrokerError::OverQuota {
                hold: action == QuotaAction::Hold,
            }),
            None => Ok(()),
        }
    }

    fn enforce_quotas(&mut self, now: Now) {
        let quota = self.policy.backlog_bytes;
        let excess = quota.map_or(0, |it| self.backlog_bytes().saturating_sub(it.limit));
        let evict = quota.filter(|it| it.action == QuotaAction::Evict && excess > 0);
        let block = !self.producers.is_empty() && self.check_quotas().is_err();
        if evict.is_none() && !block {
            self.chores.over_quota_since_ms = None;
            return;
        }
        let ends = *self.chores.over_quota_since_ms.get_or_insert(now.ms) + QUOTA_GRACE_MS;
        if now.ms < ends && excess <= QUOTA_GRACE_BYTES && (block || self.has_consumers()) {
            return self.chores.due_at(ends);
        }
        self.chores.over_quota_since_ms = None;
        if let Some(quota) = evict {
            // A tenth below the limit, as in Pulsar, so that not every send evicts.
            let mark = self
                .log
                .ledgers()
                .mark_keeping(quota.limit - quota.limit / 10);
            self.activity.evictions.by_size += u64::from(self.drop_until(mark, false));
        }
        if block {
            tracing::info!("the backlog is over its quota, so producers are turned away");
            self.producers.dismiss_all();
        }
    }

    fn expire_subscriptions(&mut self, now: Now) {
        let expiry_ms = self.policy.subscription_expiry.map(millis);
        let mut expired = Vec::new();
        for (name, subscription) in &mut self.subscriptions {
            // A replicated one may be standing by for a consumer that is in another cluster.
            let stays = name.is_replicator() || subscription.is_replicated();
            let idle_since = subscription.track_idleness(expiry_ms.is_some() && !stays, now);
            match idle_since
                .zip(expiry_ms)
                .map(|(since, ms)| since.saturating_add(ms))
            {
                Some(ends) if ends <= now.ms => expired.push(name.clone()),
                Some(ends) => self.chores.due_at(ends),
                None => {}
            }
        }
        for name in expired {
            tracing::info!("subscription {name} has expired");
            self.delete_subscription(name, None, false, Reply::none(), now);
        }
    }

    /// A topic with clients may never be at rest, and sees to everything by itself.
    pub(super) fn report_upkeep(&mut self, skip_grace: bool, reply: Reply<Upkeep>) {
        if self.has_clients() {
            return reply.send(Ok(self.upkeep_report()));
        }
        self.chores.skips_grace |= skip_grace;
        self.chores.reports.push(reply);
    }

    pub(super) fn tell_if_inactive(&mut self) {
        if self.chores.awaits_inactivity.is_some()
            && !self.has_clients()
            && let Some(rule) = self.policy.delete_when_inactive
            && self.upkeep_report().is_inactive(rule)
            && let Some(reply) = self.chores.awaits_inactivity.take()
        {
            reply.send(Ok(()));
        }
    }

    /// Whether everything that trimming goes by is stored. If not, it is asked for without delay.
    pub(super) fn hurry_storage(&mut self) -> bool {
        let checkpoint = self.derived.sync_point(&self.log);
        let unstored = self
            .subscriptions
            .values_mut()
            .map(|it| it.hurry())
            .filter(|stored| !stored)
            .count();
        unstored == 0
            && self.derived.has_reached(checkpoint)
            && self.deleting.is_empty()
            && !self.chores.checking_ages
    }

    pub(super) fn upkeep_report(&self) -> Upkeep {
        let ledgers = self.log.ledgers();
        let is_kept = !self.policy.retention.keep_nothing()
            || self.log.has_ceiling()
            || self.consumed().slowest != self.durable().map(Subscription::stored_mark).min();
        let compacted = self.log.view(true).last_until(Position::LATEST).is_some()
            && self.log.compaction().is_some();
        let mut replicators = self.subscriptions.iter().filter(|it| it.0.is_replicator());
        let owes_replication = replicators.any(|it| it.1.backlog(ledgers) > 0);
        Upkeep {
            owes_replication,
            owes_offload: self.offloading.as_ref().is_some_and(|it| it.is_owed),
            due_ms: self
                .chores
                .due_ms
                .into_iter()
                .chain(self.log.retention_due_ms())
                .min(),
            unused_since_ms: (!self.has_clients())
                .then(|| self.chores.used_ms.max(ledgers.written_ms())),
            subscriptions: self.own_subscriptions().count(),
            has_backlog: self.durable().any(|it| it.backlog(ledgers) > 0),
            retains_entries: compacted || owes_replication || (is_kept && ledgers.last().is_some()),
            is_blank: !self.has_clients() && !compacted && ledgers.last().is_none(),
        }
    }
}
