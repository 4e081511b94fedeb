//! A subscription's statistics, derived from the same state that dispatch works on.

use super::{ConsumerId, Subscription, consumer::Consumer};
use crate::{
    broker::stats::{ConsumerStats, SubscriptionStats, SubscriptionType},
    clock::Now,
    managed_ledger::{EntrySet, Ledgers},
};

impl Subscription {
    /// Lists every consumer, or `only` one.
    pub fn stats(
        &self,
        only: Option<ConsumerId>,
        ledgers: &Ledgers,
        not_due: Option<&EntrySet>,
        now: Now,
    ) -> SubscriptionStats {
        let group = self.group.as_ref();
        let mut ranges = group
            .map(|it| it.dispatcher.hash_ranges())
            .unwrap_or_default();
        let report = |consumer: &Consumer| ConsumerStats {
            client: consumer.spec.client.clone(),
            permits: consumer.permits,
            delivered: consumer.meters.delivered.traffic(now),
            ack_rate: consumer.meters.acked.traffic(now).message_rate,
            redelivery_rate: consumer.meters.redelivered.traffic(now).message_rate,
            unacked_messages: consumer.unacked,
            blocked_on_unacked: consumer.is_blocked(),
            last_acked_ms: consumer.meters.acked.last_ms(),
            last_delivered_ms: consumer.meters.delivered.last_ms(),
            hash_ranges: ranges.remove(&consumer.id).unwrap_or_default(),
        };
        let consumers = group.iter().flat_map(|it| it.consumers.iter());
        let active = group.and_then(|it| it.consumers.find(it.dispatcher.active()?));
        let delays = !matches!(
            self.last_kind,
            Some(SubscriptionType::Exclusive | SubscriptionType::Failover)
        );
        SubscriptionStats {
            kind: self.last_kind,
            durable: self.is_durable(),
            backlog_entries: self.cursor.acks.backlog(ledgers),
            delayed_entries: not_due
                .filter(|_| delays)
                .map_or(0, |it| self.cursor.acks.backlog_among(it)),
            expired_entries: self.expired,
            backlog_bytes: ledgers.bytes_after(self.mark()),
            delivered: self.meters.delivered.traffic(now),
            ack_rate: self.meters.acked.traffic(now).message_rate,
            redelivery_rate: self.meters.redelivered.traffic(now).message_rate,
            unacked_messages: group.map_or(0, |it| it.held.messages()),
            blocked_on_unacked: group.is_some_and(|it| it.held.is_full()),
            active_consumer: active.map(|it| it.spec.client.name.clone()),
            last_acked_ms: self.meters.acked.last_ms(),
            last_delivered_ms: self.meters.delivered.last_ms(),
            properties: self.cursor.properties().clone(),
            consumers: (consumers.filter(|it| only.is_none_or(|id| id == it.id)))
                .map(report)
                .collect(),
        }
    }
}
