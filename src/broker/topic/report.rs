//! A topic's statistics.

use std::{collections::BTreeMap, time::Duration};

use super::{Topic, request::Request, task::TopicTask};
use crate::{
    broker::{
        BrokerError,
        meter::Meter,
        stats::{CompactionStats, Evictions, OldestBacklog, StatsOptions, TopicStats},
    },
    clock::Now,
    managed_ledger::Scan,
    names::{Position, SubscriptionName},
};

/// What a topic keeps only in order to report it.
pub(super) struct Activity {
    loaded_ms: u64,
    pub delivered: Meter,
    pub cache_misses: Meter,
    pub evictions: Evictions,
    pub compaction: CompactionStats,
    /// The entry that was last read as the oldest of the backlog, and when the broker stored it.
    oldest: Option<(Position, u64)>,
}

impl Activity {
    pub fn new(now: Now) -> Self {
        Self {
            loaded_ms: now.ms,
            delivered: Meter::new(now),
            cache_misses: Meter::new(now),
            evictions: Evictions::default(),
            compaction: CompactionStats::default(),
            oldest: None,
        }
    }
}

/// The first entry of some backlogs.
struct Head {
    scan: Scan,
    /// Those whose earliest publish time it gives, and the replicators whose delay.
    subscriptions: Vec<SubscriptionName>,
    /// The slowest subscription, if this is its entry.
    oldest_of: Option<SubscriptionName>,
}

fn oldest_backlog(subscription: SubscriptionName, stored_ms: u64, now: Now) -> OldestBacklog {
    let age = Duration::from_millis(now.ms.saturating_sub(stored_ms));
    OldestBacklog { subscription, age }
}

impl Topic {
    /// An entry that cannot be read leaves its figures unknown, since a damaged topic needs its
    /// statistics most.
    pub async fn stats_with(&self, options: StatsOptions) -> Result<TopicStats, BrokerError> {
        let (mut stats, heads, now) = self
            .call(move |task, reply, now| {
                let stats = task.stats(now);
                let backlog_age = options.backlog_age && stats.oldest_backlog.is_none();
                let heads = task.heads(backlog_age, options);
                reply.send(Ok((stats, heads, now)));
            })
            .await?;
        for (position, head) in heads {
            let entry = match head.scan.first().await {
                Ok(Some(entry)) => entry,
                Ok(None) => continue,
                Err(error) => {
                    tracing::debug!("cannot tell the age of entry {position}: {error}");
                    continue;
                }
            };
            for name in &head.subscriptions {
                if let Some(stats) = stats.subscriptions.get_mut(name) {
                    stats.earliest_backlog_publish_ms = Some(entry.publish_time_ms());
                }
                if let Some(stats) = name
                    .remote_cluster()
                    .and_then(|it| stats.replication.get_mut(it))
                {
                    stats.delay =
                        Duration::from_millis(now.ms.saturating_sub(entry.broker_time_ms()));
                }
            }
            if let Some(name) = head.oldest_of {
                let stored_ms = entry.broker_time_ms();
                stats.oldest_backlog = Some(oldest_backlog(name, stored_ms, now));
                self.send(Request::Other(Box::new(move |task, _| {
                    task.activity.oldest = Some((position, stored_ms));
                })));
            }
        }
        Ok(stats)
    }
}

impl TopicTask {
    fn slowest(&self) -> Option<(Position, &SubscriptionName)> {
        let durable = self.own_subscriptions().filter(|(_, it)| it.is_durable());
        let firsts = durable.filter_map(|(name, it)| Some((it.first_in_backlog(&self.log)?, name)));
        firsts.min()
    }

    fn heads(&self, of_slowest: bool, options: StatsOptions) -> BTreeMap<Position, Head> {
        let mut heads = BTreeMap::new();
        let head = |&first: &Position| Head {
            scan: self.log.scan(first, false),
            subscriptions: Vec::new(),
            oldest_of: None,
        };
        if let Some((first, name)) = of_slowest.then(|| self.slowest()).flatten() {
            heads.entry(first).or_insert_with_key(head).oldest_of = Some(name.clone());
        }
        let is_wanted = |name: &SubscriptionName| match name.is_replicator() {
            true => options.backlog_age,
            false => options.earliest_times,
        };
        for (name, subscription) in self.subscriptions.iter().filter(|it| is_wanted(it.0)) {
            if let Some(first) = subscription.first_in_backlog(&self.log) {
                let head = heads.entry(first).or_insert_with_key(head);
                head.subscriptions.push(name.clone());
            }
        }
        heads
    }

    fn compacted_bytes(&self) -> u64 {
        self.log.compaction().map_or(0, |(_, bytes)| bytes)
    }

    pub(super) fn storage_bytes(&self) -> u64 {
        self.log.ledgers().bytes() + self.compacted_bytes()
    }

    pub(super) fn stats(&self, now: Now) -> TopicStats {
        let (ledgers, delays) = (self.log.ledgers(), &self.derived.state.delays);
        let (activity, persistent) = (&self.activity, self.name.is_persistent());
        let not_due = Some(delays.waiting()).filter(|_| self.policy.delayed_delivery);
        let subscriptions = (self.own_subscriptions())
            .map(|(name, it)| (name.clone(), it.stats(None, ledgers, not_due, now)));
        let oldest = activity.oldest.and_then(|(read, stored_ms)| {
            let (_, name) = self.slowest().filter(|(first, _)| *first == read)?;
            Some(oldest_backlog(name.clone(), stored_ms, now))
        });
        let writes = self.producers.writes.as_ref();
        let mut producers = self.producers.stats(now);
        TopicStats {
            replication: self.replication_stats(&mut producers, now),
            owner: String::new(),
            persistent,
            created_ms: match persistent {
                true => self.log.created_ms().unwrap_or(0),
                false => activity.loaded_ms,
            },
            published: self.producers.published.traffic(now),
            delivered: activity.delivered.traffic(now),
            cache_miss_rate: activity.cache_misses.traffic(now).message_rate,
            cache_miss_throughput: activity.cache_misses.traffic(now).byte_rate,
            writes: writes.map(|it| Box::new(it.last_minute(now.instant))),
            publish_throttles: self.throttles.publish_waits,
            storage_bytes: self.storage_bytes(),
            offload: self.offload_stats(),
            copies: (self.policy.quorum)
                .unwrap_or(self.context.logs.quorum())
                .write as u64,
            backlog_bytes: self.backlog_bytes(),
            backlog_quota_bytes: self.policy.backlog_bytes.map(|it| it.limit),
            backlog_quota_age: self.policy.backlog_age.map(|it| it.limit),
            evictions: activity.evictions,
            oldest_backlog: oldest,
            delay_index_bytes: delays.bytes(),
            transactions: self.derived.transactions(),
            compaction: CompactionStats {
                bytes: self.compacted_bytes(),
                ..activity.compaction
            },
            last_publish_ms: ledgers.written_ms().max(self.producers.published.last_ms()),
            producers,
            deduplication: self.policy.deduplication,
            producer_epoch: self.producer_epoch(),
            waiting_producers: self.waiting_producers.len(),
            subscriptions: subscriptions.collect(),
        }
    }
}
