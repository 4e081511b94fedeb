//! A topic's dealings with other clusters. See `docs/geo-replication.md`.
//!
//! Each remote has a cursor among the subscriptions, so retention and the operator's commands treat
//! it like one. Its only consumer is a replicator, which runs while the topic is in use or behind.

mod migration;
mod mirroring;
mod outlet;
mod snapshots;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

pub(super) use self::snapshots::Snapshots;
use self::{migration::Migration, mirroring::Matching, outlet::Outlet};
use super::{
    producers::Confirmed,
    task::{Phase, TopicTask},
};
use crate::{
    broker::{
        BrokerError,
        link::{ConsumerLink, ReplicatorLink, Reply},
        stats::{ClientInfo, ProducerStats, ReplicatorStats, SubscriptionType},
        subscription::{ConsumerId, ConsumerSpec, KeyPolicy, Subscription},
    },
    clock::Now,
    clock::millis,
    config::StartAt,
    managed_ledger::{ManagedLedger, Pause},
    names::{Position, SubscriptionName},
    protocol::source_cluster,
};

/// How often a replication backlog is searched for entries that have outlived the topic's TTL.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(2);

type Subscriptions = BTreeMap<SubscriptionName, Box<Subscription>>;

#[derive(Default)]
pub(super) struct Geo {
    /// The topic's placement has been acted on.
    is_current: bool,
    replication: Option<Box<Replication>>,
    migration: Option<Box<Migration>>,
}

#[derive(Default)]
struct Replication {
    outlets: BTreeMap<String, Outlet>,
    matching: Matching,
    is_expiring: bool,
    expiry_at: Option<Instant>,
}

impl Geo {
    pub fn note_policy(&mut self) {
        self.is_current = false;
    }

    pub fn deadline(&self) -> Option<Instant> {
        let replication = self.replication.iter().flat_map(|it| {
            let outlets = it.outlets.values().map(Outlet::deadline);
            outlets.chain([it.matching.deadline, it.expiry_at])
        });
        replication
            .chain(self.migration.as_ref().map(|it| it.retry_at))
            .flatten()
            .min()
    }

    /// Moves the cursors that have kept up past entries from other clusters, which never go further.
    pub fn pass_over_copies(
        &self,
        entries: &Confirmed<'_>,
        subscriptions: &mut Subscriptions,
        log: &ManagedLedger,
    ) {
        let replication = self
            .replication
            .iter()
            .filter(|_| !entries.manifest.has_originals);
        for outlet in replication.flat_map(|it| it.outlets.values()) {
            if let Some(cursor) = subscriptions.get_mut(&outlet.cursor)
                && cursor.first_in_backlog(log) == Some(entries.first)
            {
                let mut last = entries.first;
                last.entry.0 += entries.indexes.len() as i64 - 1;
                cursor.drop_until(last, false, log);
            }
        }
    }
}

impl TopicTask {
    /// To be called before the log writes.
    pub fn apply_placement(&mut self, now: Now) {
        if self.geo.is_current || !matches!(self.phase, Phase::Serving) {
            return;
        }
        self.geo.is_current = true;
        let policy = self.policy.clone();
        let remotes = &policy.placement.remotes;
        let is_stale = |it: &&SubscriptionName| {
            it.remote_cluster()
                .is_some_and(|it| !remotes.iter().any(|name| name == it))
        };
        for name in Vec::from_iter(self.subscriptions.keys().filter(is_stale).cloned()) {
            tracing::info!("deleting {name}, whose cluster is no longer one of the topic's");
            self.delete_subscription(name, None, true, Reply::none(), now);
        }
        let mut replication = self.geo.replication.take().unwrap_or_default();
        replication.outlets.retain(|name, _| remotes.contains(name));
        if !replication.outlets.keys().eq(remotes) {
            replication.matching = Matching::default();
        }
        for cluster in remotes {
            let outlet = replication.outlets.entry(cluster.clone());
            let cursor = &outlet.or_insert_with(|| Outlet::new(cluster, now)).cursor;
            if self.name.is_persistent() {
                self.geo.is_current &= self.ensure_cursor(cursor, now);
            }
        }
        self.geo.replication = Some(replication).filter(|_| !remotes.is_empty());
        self.pause_for_cursors();
        self.note_migration();
        if policy.placement.is_foreign {
            self.producers.dismiss_all();
            self.dismiss_consumers(|_, _| true);
        }
    }

    /// False while an earlier one of the name is being deleted.
    fn ensure_cursor(&mut self, name: &SubscriptionName, now: Now) -> bool {
        let start = match self.context.config.replication.start_at {
            StartAt::Earliest => Position::EARLIEST,
            StartAt::Latest => Position::LATEST,
        };
        if !self.subscriptions.contains_key(name)
            && !self.deleting.contains_key(name)
            && let Ok(new) =
                self.new_subscription(name, self.name.is_persistent(), start, BTreeMap::new(), now)
        {
            self.subscriptions.insert(name.clone(), Box::new(new));
        }
        self.subscriptions.contains_key(name)
    }

    /// After a crash a cursor that was not stored would start again at the end, so no entry may be
    /// confirmed before it is. Returns whether the log may now go on.
    fn pause_for_cursors(&mut self) -> bool {
        let is_serving = matches!(self.phase, Phase::Serving);
        let is_missing = |it: &Outlet| {
            self.subscriptions
                .get(&it.cursor)
                .map_or(is_serving, |it| !it.is_settled())
        };
        let must_wait = self.name.is_persistent()
            && self
                .geo
                .replication
                .iter()
                .any(|it| it.outlets.values().any(is_missing));
        self.log.set_paused(Pause::Cursor, must_wait)
    }

    /// Dismisses the clients of each subscription for which `leaves` says so.
    fn dismiss_consumers(&mut self, leaves: impl Fn(&Subscription, &ManagedLedger) -> bool) {
        for (name, subscription) in &mut self.subscriptions {
            if !name.is_replicator() && leaves(subscription, &self.log) {
                subscription
                    .consumers()
                    .for_each(|id| drop(self.consumers.remove(&id)));
                subscription.dismiss_all(None);
            }
        }
    }

    /// To be called after dispatching. Returns whether the topic needs another turn.
    pub fn tend_replication(&mut self, has_new_entries: bool, now: Now) -> bool {
        let is_idle = self.geo.replication.is_none()
            && self.geo.migration.is_none()
            && self.producers.markers.is_empty();
        if is_idle {
            return false;
        }
        let mut again = self.pause_for_cursors();
        if matches!(self.phase, Phase::Serving) {
            again |= self.mirror_subscriptions(now);
            self.tend_outlets(has_new_entries, now);
            self.expire_replication(now);
            self.migrate(now);
        }
        again
    }

    fn tend_outlets(&mut self, has_new_entries: bool, now: Now) {
        let is_in_use = self.producers.local_count() > 0 || self.has_consumers();
        let Some(mut replication) = self.geo.replication.take() else {
            return;
        };
        for (cluster, outlet) in &mut replication.outlets {
            outlet
                .link
                .take_if(|it| !self.consumers.contains_key(&it.0));
            let cursor = self.subscriptions.get(&outlet.cursor);
            cursor.inspect(|it| outlet.send_markers(|last| it.has_sent(last, &self.log)));
            let is_behind = cursor.is_some_and(|it| it.first_in_backlog(&self.log).is_some());
            if outlet.needs_starting(is_in_use || is_behind, has_new_entries, now)
                && let Some((broker, topic)) = self.context.broker.as_ref().zip(self.own_handle())
            {
                let birth = self.log.created_ms().unwrap_or(0);
                let status = outlet.status.clone();
                outlet.start(broker.clone().replicate(
                    self.name.clone(),
                    topic,
                    birth,
                    cluster.clone(),
                    status,
                ));
            }
        }
        self.geo.replication = Some(replication);
    }

    pub fn attach_replicator(
        &mut self,
        cluster: &str,
        id: ConsumerId,
        link: Arc<dyn ReplicatorLink>,
        now: Now,
    ) -> Result<(), BrokerError> {
        let name = SubscriptionName::of_replicator(cluster);
        let is_wanted = self
            .geo
            .replication
            .as_ref()
            .is_some_and(|it| it.outlets.contains_key(cluster));
        if !is_wanted || !self.ensure_cursor(&name, now) {
            return Err(BrokerError::unloading());
        }
        let (Some(cursor), Some(replication)) =
            (self.subscriptions.get_mut(&name), &mut self.geo.replication)
        else {
            return Err(BrokerError::unloading());
        };
        let spec = ConsumerSpec {
            client: ClientInfo::default(),
            kind: SubscriptionType::Exclusive,
            priority: 0,
            keys: KeyPolicy::default(),
            epoch: None,
            read_compacted: false,
        };
        let consumer: Arc<dyn ConsumerLink> = link.clone();
        cursor.attach(
            id,
            &spec,
            &consumer,
            (&self.name, &self.context.config),
            now,
        )?;
        self.consumers.insert(id, name);
        replication
            .outlets
            .entry(cluster.into())
            .and_modify(|it| it.connect(id, link));
        // The request that is out may have been lost with the last connection.
        replication.matching = Matching::default();
        Ok(())
    }

    fn expire_replication(&mut self, now: Now) {
        let Some(replication) = self.geo.replication.as_mut().filter(|it| !it.is_expiring) else {
            return;
        };
        let cursors = replication
            .outlets
            .values()
            .filter_map(|it| self.subscriptions.get(&it.cursor));
        let first = || {
            cursors
                .filter_map(|it| it.first_in_backlog(&self.log))
                .min()
        };
        let Some((ttl, first)) = self
            .policy
            .message_ttl
            .and_then(|ttl| Some((ttl, first()?)))
        else {
            replication.expiry_at = None;
            return;
        };
        if *replication
            .expiry_at
            .get_or_insert(now.instant + EXPIRY_INTERVAL)
            > now.instant
        {
            return;
        }
        (replication.is_expiring, replication.expiry_at) = (true, None);
        let search = self
            .log
            .scan(first, false)
            .first_stored_after(now.ms.saturating_sub(millis(ttl)));
        self.after(search, move |task, found, _| {
            task.geo
                .replication
                .iter_mut()
                .for_each(|it| it.is_expiring = false);
            if let Some((kept, _)) = found.ok().filter(|_| task.policy.message_ttl == Some(ttl)) {
                for (_, cursor) in task
                    .subscriptions
                    .iter_mut()
                    .filter(|it| it.0.is_replicator())
                {
                    cursor.drop_until(kept.previous(), true, &task.log);
                }
            }
        });
    }

    /// Takes the replicators of the topic's other clusters out of `producers`.
    pub fn replication_stats(
        &self,
        producers: &mut Vec<ProducerStats>,
        now: Now,
    ) -> BTreeMap<String, ReplicatorStats> {
        let mut all = BTreeMap::new();
        for (cluster, outlet) in self.geo.replication.iter().flat_map(|it| &it.outlets) {
            let cursor = self.subscriptions.get(&outlet.cursor);
            let cursor = cursor
                .map(|it| it.stats(None, self.log.ledgers(), None, now))
                .unwrap_or_default();
            let inbound = producers
                .extract_if(.., |it| source_cluster(&it.client.name) == Some(cluster))
                .last();
            let status = outlet.status.lock();
            let is_well = status.connection.is_some() && cursor.backlog_entries == 0;
            let stats = ReplicatorStats {
                backlog_entries: cursor.backlog_entries,
                delay: Duration::ZERO,
                sent: status.sent.traffic(now),
                received: inbound.as_ref().map(|it| it.published).unwrap_or_default(),
                expiry_rate: cursor.expiry_rate,
                drop_rate: cursor.drop_rate,
                outbound: status.connection.clone(),
                inbound: inbound.map(|it| (it.client.address, it.client.connected_since_ms)),
                error: status.error.clone().filter(|_| !is_well),
            };
            all.insert(cluster.clone(), stats);
        }
        all
    }
}
