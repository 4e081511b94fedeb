//! Topic statistics in Pulsar's JSON, and their sum over partitions.

use std::collections::btree_map::Entry;

use serde_json::{Value, json};

use crate::broker::stats::{
    ClientInfo, ConsumerStats, ProducerStats, SubscriptionStats, SubscriptionType, TopicStats,
    Traffic,
};

/// Which lists of clients to fill.
#[derive(Clone, Copy)]
pub struct Detail {
    pub publishers: bool,
    pub consumers: bool,
}

pub fn topic(stats: &TopicStats, owner: &str, detail: Detail) -> Value {
    let publishers = stats.producers.iter().filter(|_| detail.publishers);
    let subscriptions = stats.subscriptions.iter();
    let subscriptions = subscriptions.map(|(name, it)| (name.as_str(), subscription(it, detail)));
    json!({
        "msgRateIn": stats.published.message_rate,
        "msgThroughputIn": stats.published.byte_rate,
        "msgInCounter": stats.published.messages,
        "bytesInCounter": stats.published.bytes,
        "averageMsgSize": average_size(&stats.published),
        "msgRateOut": stats.delivered.message_rate,
        "msgThroughputOut": stats.delivered.byte_rate,
        "msgOutCounter": stats.delivered.messages,
        "bytesOutCounter": stats.delivered.bytes,
        "storageSize": stats.storage_bytes,
        "backlogSize": stats.backlog_bytes,
        "lastPublishTimestamp": stats.last_publish_ms,
        "publishers": Value::from_iter(publishers.map(publisher)),
        "subscriptions": Value::from_iter(subscriptions),
        "replication": {},
        "deduplicationStatus": if stats.deduplication { "Enabled" } else { "Disabled" },
        "topicEpoch": stats.producer_epoch,
        "waitingPublishers": stats.waiting_producers,
        "ownerBroker": owner,
    })
}

fn average_size(traffic: &Traffic) -> f64 {
    let size = traffic.byte_rate / traffic.message_rate;
    if size.is_finite() { size } else { 0.0 }
}

fn with_client(mut shown: Value, client: &ClientInfo) -> Value {
    let since = i64::try_from(client.connected_since_ms).ok();
    let since = since.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    shown["connectedSince"] = since.map(|time| time.to_string()).into();
    shown["address"] = client.address.as_str().into();
    shown["clientVersion"] = client.client_version.as_str().into();
    shown["metadata"] = json!(client.metadata);
    shown
}

fn publisher(stats: &ProducerStats) -> Value {
    let shown = json!({
        "producerName": stats.client.name,
        "producerId": stats.client_id.cast_signed(),
        "accessMode": stats.access_mode,
        "msgRateIn": stats.published.message_rate,
        "msgThroughputIn": stats.published.byte_rate,
        "averageMsgSize": average_size(&stats.published),
    });
    with_client(shown, &stats.client)
}

fn subscription(stats: &SubscriptionStats, detail: Detail) -> Value {
    let consumers = stats.consumers.iter().filter(|_| detail.consumers);
    let mut shown = json!({
        "type": stats.kind.map_or("None", SubscriptionType::name),
        // Java reads the short spellings and Go the long ones.
        "durable": stats.durable,
        "isDurable": stats.durable,
        "replicated": false,
        "isReplicated": false,
        "msgBacklog": stats.backlog_entries,
        "msgBacklogNoDelayed": stats.backlog_entries.saturating_sub(stats.delayed_entries),
        "msgDelayed": stats.delayed_entries,
        "totalMsgExpired": stats.expired_entries,
        "backlogSize": stats.backlog_bytes,
        "msgRateOut": stats.delivered.message_rate,
        "msgThroughputOut": stats.delivered.byte_rate,
        "msgOutCounter": stats.delivered.messages,
        "bytesOutCounter": stats.delivered.bytes,
        "messageAckRate": stats.ack_rate,
        "msgRateRedeliver": stats.redelivery_rate,
        "unackedMessages": stats.unacked_messages,
        "blockedSubscriptionOnUnackedMsgs": stats.blocked_on_unacked,
        "lastAckedTimestamp": stats.last_acked_ms,
        "lastConsumedTimestamp": stats.last_delivered_ms,
        "subscriptionProperties": stats.properties,
        "consumers": Value::from_iter(consumers.map(consumer)),
    });
    if let Some(name) = &stats.active_consumer {
        shown["activeConsumerName"] = name.as_str().into();
    }
    shown
}

fn consumer(stats: &ConsumerStats) -> Value {
    // Java reads two of these into 32 bits, and fails on more.
    let mut shown = json!({
        "consumerName": stats.client.name,
        "availablePermits": stats.permits.clamp(i32::MIN.into(), i32::MAX.into()),
        "unackedMessages": i32::try_from(stats.unacked_messages).unwrap_or(i32::MAX),
        "blockedConsumerOnUnackedMsgs": stats.blocked_on_unacked,
        "msgRateOut": stats.delivered.message_rate,
        "msgThroughputOut": stats.delivered.byte_rate,
        "msgOutCounter": stats.delivered.messages,
        "bytesOutCounter": stats.delivered.bytes,
        "messageAckRate": stats.ack_rate,
        "msgRateRedeliver": stats.redelivery_rate,
        "lastAckedTimestamp": stats.last_acked_ms,
        "lastConsumedTimestamp": stats.last_delivered_ms,
    });
    if !stats.hash_ranges.is_empty() {
        let ranges = stats.hash_ranges.iter().map(|it| [*it.start(), *it.end()]);
        shown["keyHashRanges"] = ranges.clone().map(|it| format!("{it:?}")).collect();
        shown["keyHashRangeArrays"] = ranges.collect();
    }
    with_client(shown, &stats.client)
}

pub fn total(partitions: impl Iterator<Item = TopicStats>) -> TopicStats {
    let mut sum = TopicStats::default();
    for stats in partitions {
        add_traffic(&mut sum.published, stats.published);
        add_traffic(&mut sum.delivered, stats.delivered);
        sum.storage_bytes += stats.storage_bytes;
        sum.backlog_bytes += stats.backlog_bytes;
        sum.last_publish_ms = sum.last_publish_ms.max(stats.last_publish_ms);
        sum.deduplication |= stats.deduplication;
        sum.producer_epoch = sum.producer_epoch.max(stats.producer_epoch);
        sum.waiting_producers += stats.waiting_producers;
        let add = |sum: &mut ProducerStats, it: ProducerStats| {
            add_traffic(&mut sum.published, it.published);
        };
        add_clients(&mut sum.producers, stats.producers, |it| &it.client, add);
        for (name, stats) in stats.subscriptions {
            match sum.subscriptions.entry(name) {
                Entry::Occupied(mut sum) => add_subscription(sum.get_mut(), stats),
                Entry::Vacant(place) => drop(place.insert(stats)),
            }
        }
    }
    sum
}

fn add_traffic(sum: &mut Traffic, more: Traffic) {
    sum.messages += more.messages;
    sum.bytes += more.bytes;
    sum.message_rate += more.message_rate;
    sum.byte_rate += more.byte_rate;
}

/// A client of a partitioned topic attaches to each partition under one name, and is shown once.
/// Clients that share a name on one partition stay apart.
fn add_clients<T>(
    sum: &mut Vec<T>,
    more: Vec<T>,
    client: fn(&T) -> &ClientInfo,
    add: fn(&mut T, T),
) {
    let mut unmatched = Vec::from_iter(0..sum.len());
    for stats in more {
        let same = |index: &usize| client(&sum[*index]).name == client(&stats).name;
        match unmatched.iter().position(same) {
            Some(found) => add(&mut sum[unmatched.remove(found)], stats),
            None => sum.push(stats),
        }
    }
}

fn add_subscription(sum: &mut SubscriptionStats, more: SubscriptionStats) {
    sum.kind = sum.kind.or(more.kind);
    sum.backlog_entries += more.backlog_entries;
    sum.delayed_entries += more.delayed_entries;
    sum.expired_entries += more.expired_entries;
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
    add_clients(
        &mut sum.consumers,
        more.consumers,
        |it| &it.client,
        add_consumer,
    );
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
    // Each partition shares out its keys on its own.
    sum.hash_ranges.clear();
}
