//! The sum of a topic's statistics over its partitions.

use std::collections::{BTreeMap, btree_map::Entry};

use crate::broker::stats::{
    ClientInfo, CompactionStats, ConsumerStats, ProducerStats, ReplicatorStats, SubscriptionStats,
    TopicStats, Traffic,
};

/// Where each client is in a sum, by its name and its rank among its namesakes on one partition.
type Places = BTreeMap<(String, usize), usize>;

/// The earlier of two times, where 0 is never.
fn earlier(one: u64, other: u64) -> u64 {
    let known = [one, other].into_iter().filter(|&ms| ms > 0);
    known.min().unwrap_or(0)
}

/// Leaves out what only the metrics page shows.
pub fn total(partitions: impl Iterator<Item = TopicStats>) -> TopicStats {
    let mut sum = TopicStats::default();
    let mut producer_places = Places::new();
    let mut consumer_places = BTreeMap::<_, Places>::new();
    for stats in partitions {
        add_traffic(&mut sum.published, stats.published);
        add_traffic(&mut sum.delivered, stats.delivered);
        sum.persistent = stats.persistent;
        sum.created_ms = earlier(sum.created_ms, stats.created_ms);
        sum.publish_throttles += stats.publish_throttles;
        sum.backlog_quota_bytes = stats.backlog_quota_bytes;
        sum.backlog_quota_age = stats.backlog_quota_age;
        let oldest = sum.oldest_backlog.into_iter().chain(stats.oldest_backlog);
        sum.oldest_backlog = oldest.max_by_key(|it| it.age);
        sum.delay_index_bytes += stats.delay_index_bytes;
        sum.transactions.open += stats.transactions.open;
        sum.transactions.committed += stats.transactions.committed;
        sum.transactions.aborted += stats.transactions.aborted;
        add_compaction(&mut sum.compaction, stats.compaction);
        sum.storage_bytes += stats.storage_bytes;
        sum.offload.bytes += stats.offload.bytes;
        sum.backlog_bytes += stats.backlog_bytes;
        sum.last_publish_ms = sum.last_publish_ms.max(stats.last_publish_ms);
        sum.deduplication |= stats.deduplication;
        sum.producer_epoch = sum.producer_epoch.max(stats.producer_epoch);
        sum.waiting_producers += stats.waiting_producers;
        for (cluster, stats) in stats.replication {
            match sum.replication.entry(cluster) {
                Entry::Occupied(mut found) => add_replicator(found.get_mut(), stats),
                Entry::Vacant(place) => drop(place.insert(stats)),
            }
        }
        let add = |sum: &mut ProducerStats, it: ProducerStats| {
            add_traffic(&mut sum.published, it.published);
        };
        let (all, places) = (&mut sum.producers, &mut producer_places);
        add_clients(all, places, stats.producers, |it| &it.client, add);
        for (name, mut stats) in stats.subscriptions {
            let more = std::mem::take(&mut stats.consumers);
            let places = consumer_places.entry(name.clone()).or_default();
            let all = match sum.subscriptions.entry(name) {
                Entry::Occupied(mut found) => {
                    add_subscription(found.get_mut(), stats);
                    &mut found.into_mut().consumers
                }
                Entry::Vacant(place) => &mut place.insert(stats).consumers,
            };
            add_clients(all, places, more, |it| &it.client, add_consumer);
        }
    }
    sum
}

fn add_traffic(sum: &mut Traffic, more: Traffic) {
    sum.messages += more.messages;
    sum.bytes += more.bytes;
    sum.message_rate += more.message_rate;
    sum.byte_rate += more.byte_rate;
    sum.entries += more.entries;
    sum.chunks += more.chunks;
    sum.entry_rate += more.entry_rate;
    sum.chunk_rate += more.chunk_rate;
}

/// The sum is connected only if every partition is.
fn add_replicator(sum: &mut ReplicatorStats, more: ReplicatorStats) {
    sum.backlog_entries += more.backlog_entries;
    sum.delay = sum.delay.max(more.delay);
    add_traffic(&mut sum.sent, more.sent);
    add_traffic(&mut sum.received, more.received);
    sum.expiry_rate += more.expiry_rate;
    sum.drop_rate += more.drop_rate;
    sum.outbound = sum.outbound.take().and(more.outbound);
    sum.inbound = sum.inbound.take().or(more.inbound);
    sum.error = sum.error.take().or(more.error);
}

fn add_compaction(sum: &mut CompactionStats, more: CompactionStats) {
    sum.last_succeeded_ms = sum.last_succeeded_ms.max(more.last_succeeded_ms);
    sum.last_failed_ms = sum.last_failed_ms.max(more.last_failed_ms);
    sum.last_duration_ms = sum.last_duration_ms.max(more.last_duration_ms);
    sum.last_removed_messages += more.last_removed_messages;
}

/// A client of a partitioned topic attaches to each partition under one name, and is shown once.
/// Clients that share a name on one partition stay apart.
fn add_clients<T>(
    sum: &mut Vec<T>,
    places: &mut Places,
    more: Vec<T>,
    client: fn(&T) -> &ClientInfo,
    add: fn(&mut T, T),
) {
    let mut namesakes = BTreeMap::<String, usize>::new();
    for stats in more {
        let name = client(&stats).name.clone();
        let rank = namesakes.entry(name.clone()).or_default();
        *rank += 1;
        let place = *places.entry((name, *rank)).or_insert(sum.len());
        if place < sum.len() {
            add(&mut sum[place], stats);
        } else {
            sum.push(stats);
        }
    }
}

fn add_subscription(sum: &mut SubscriptionStats, more: SubscriptionStats) {
    sum.kind = sum.kind.or(more.kind);
    sum.replicated |= more.replicated;
    sum.backlog_entries += more.backlog_entries;
    sum.delayed_entries += more.delayed_entries;
    sum.replay_entries += more.replay_entries;
    sum.expired_entries += more.expired_entries;
    sum.recently_expired_entries += more.recently_expired_entries;
    sum.expiry_rate += more.expiry_rate;
    sum.last_expired_ms = sum.last_expired_ms.max(more.last_expired_ms);
    sum.drop_rate += more.drop_rate;
    let earliest = [
        sum.earliest_backlog_publish_ms,
        more.earliest_backlog_publish_ms,
    ];
    sum.earliest_backlog_publish_ms = earliest.into_iter().flatten().min();
    sum.ack_holes += more.ack_holes;
    sum.ack_hole_bytes += more.ack_hole_bytes;
    for (sum, more) in [
        (&mut sum.throttles.subscription, more.throttles.subscription),
        (&mut sum.throttles.topic, more.throttles.topic),
        (
            &mut sum.throttles.resource_group,
            more.throttles.resource_group,
        ),
        (&mut sum.throttles.broker, more.throttles.broker),
    ] {
        sum.on_messages += more.on_messages;
        sum.on_bytes += more.on_bytes;
    }
    sum.key_shared = sum.key_shared.or(more.key_shared);
    sum.last_flow_ms = sum.last_flow_ms.max(more.last_flow_ms);
    sum.last_mark_advanced_ms = sum.last_mark_advanced_ms.max(more.last_mark_advanced_ms);
    sum.backlog_bytes += more.backlog_bytes;
    add_traffic(&mut sum.delivered, more.delivered);
    sum.ack_rate += more.ack_rate;
    sum.redelivery_rate += more.redelivery_rate;
    sum.unacked_messages += more.unacked_messages;
    sum.blocked_on_unacked |= more.blocked_on_unacked;
    sum.active_consumer
        .take_if(|name| Some(&*name) != more.active_consumer.as_ref());
    sum.last_acked_ms = sum.last_acked_ms.max(more.last_acked_ms);
    sum.last_delivered_ms = sum.last_delivered_ms.max(more.last_delivered_ms);
}

fn add_consumer(sum: &mut ConsumerStats, more: ConsumerStats) {
    sum.permits = sum.permits.saturating_add(more.permits);
    add_traffic(&mut sum.delivered, more.delivered);
    sum.ack_rate += more.ack_rate;
    sum.redelivery_rate += more.redelivery_rate;
    sum.unacked_messages += more.unacked_messages;
    sum.blocked_on_unacked |= more.blocked_on_unacked;
    sum.last_acked_ms = sum.last_acked_ms.max(more.last_acked_ms);
    sum.last_delivered_ms = sum.last_delivered_ms.max(more.last_delivered_ms);
    sum.first_flow_ms = earlier(sum.first_flow_ms, more.first_flow_ms);
    sum.last_flow_ms = sum.last_flow_ms.max(more.last_flow_ms);
    sum.first_delivered_ms = earlier(sum.first_delivered_ms, more.first_delivered_ms);
    sum.draining.extend(more.draining);
    sum.drained += more.drained;
    // Each partition shares out its keys on its own.
    sum.hash_ranges.clear();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(names: &[&str]) -> TopicStats {
        let producer = |name: &&str| ProducerStats {
            client: ClientInfo {
                name: (*name).to_owned(),
                ..ClientInfo::default()
            },
            client_id: 0,
            access_mode: "Shared".into(),
            published: Traffic {
                messages: 1,
                ..Traffic::default()
            },
        };
        TopicStats {
            producers: names.iter().map(producer).collect(),
            ..TopicStats::default()
        }
    }

    #[test]
    fn clients_are_joined_across_partitions_but_not_within_one() {
        let partitions = [partition(&["a", "b", "a"]), partition(&["c", "a"])];
        let sum = total(partitions.into_iter());
        let shown = sum.producers.iter();
        let shown =
            Vec::from_iter(shown.map(|it| (it.client.name.as_str(), it.published.messages)));
        assert_eq!(shown, [("a", 2), ("b", 1), ("a", 1), ("c", 1)]);
    }
}
