//! Topic statistics in Pulsar's JSON.
//!
//! Figures for what Geminga never does, such as filtering entries, are 0.

mod total;

use serde_json::{Map, Value, json};
pub use total::total;

use crate::broker::stats::{
    ClientInfo, ConsumerStats, DrainingSlot, ProducerStats, ReplicatorStats, SubscriptionStats,
    SubscriptionType, TopicStats, Traffic,
};

/// What to show.
#[derive(Clone, Copy)]
pub struct Detail {
    pub publishers: bool,
    pub consumers: bool,
    pub backlog_sizes: bool,
    /// They must have been asked for with `StatsOptions`.
    pub earliest_times: bool,
}

impl Detail {
    /// All that needs no reading.
    pub const FULL: Self = Self {
        publishers: true,
        consumers: true,
        backlog_sizes: true,
        earliest_times: false,
    };
}

/// A JSON object that is filled field by field, which is far less code than `json!` expands to.
#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    /// Pulsar leaves out what is null.
    fn maybe(&mut self, key: &str, value: Option<impl Into<Value>>) -> &mut Self {
        self.0.extend(value.map(|it| (key.to_owned(), it.into())));
        self
    }

    /// Java reads it into 32 bits, and fails on more.
    fn int(&mut self, key: &str, count: u64) -> &mut Self {
        self.set(key, i32::try_from(count).unwrap_or(i32::MAX))
    }

    fn or_minus_one(&mut self, key: &str, value: Option<u64>) -> &mut Self {
        let long = |it| i64::try_from(it).unwrap_or(i64::MAX);
        self.set(key, value.map_or(-1, long))
    }

    fn zeros(&mut self, keys: &[&str]) -> &mut Self {
        keys.iter().fold(self, |fields, key| fields.set(key, 0))
    }

    fn published(&mut self, traffic: &Traffic) -> &mut Self {
        let size = traffic.byte_rate / traffic.message_rate;
        self.set("msgRateIn", traffic.message_rate)
            .set("msgThroughputIn", traffic.byte_rate)
            .set("averageMsgSize", if size.is_finite() { size } else { 0.0 })
    }

    fn delivered(&mut self, traffic: &Traffic) -> &mut Self {
        self.set("msgRateOut", traffic.message_rate)
            .set("msgThroughputOut", traffic.byte_rate)
            .set("msgOutCounter", traffic.messages)
            .set("bytesOutCounter", traffic.bytes)
    }

    fn client(&mut self, client: &ClientInfo) -> &mut Self {
        self.set("connectedSince", date(client.connected_since_ms))
            .set("address", client.address.as_str())
            .set("clientVersion", client.client_version.as_str())
            .set("metadata", json!(client.metadata))
    }

    fn ack_holes(&mut self, holes: u64, bytes: u64) -> &mut Self {
        self.int("nonContiguousDeletedMessagesRanges", holes)
            .int("nonContiguousDeletedMessagesRangesSerializedSize", bytes)
    }

    fn draining(&mut self, consumers: &[ConsumerStats]) -> &mut Self {
        let slots = consumers.iter().flat_map(|it| &it.draining);
        let drained: u64 = consumers.iter().map(|it| it.drained).sum();
        let held = slots.clone().map(|it| it.held_entries).sum();
        self.int("drainingHashesCount", slots.count() as u64)
            .int("drainingHashesUnackedMessages", held)
            .set("drainingHashesClearedTotal", drained)
    }

    fn done(&mut self) -> Value {
        Value::Object(std::mem::take(&mut self.0))
    }
}

fn date(ms: u64) -> Option<String> {
    let time = jiff::Timestamp::from_millisecond(ms.try_into().ok()?);
    time.ok().map(|time| time.to_string())
}

pub fn topic(stats: &TopicStats, owner: &str, detail: Detail) -> Value {
    let publishers = stats.producers.iter().filter(|_| detail.publishers);
    let publishers = publishers.map(|it| publisher(it, stats));
    let subscriptions = stats.subscriptions.iter();
    let subscriptions =
        subscriptions.map(|(name, it)| (name.as_str(), subscription(it, stats, detail)));
    let sum = |of: fn(&SubscriptionStats) -> u64| stats.subscriptions.values().map(of).sum();
    let durable = stats.subscriptions.values().filter(|it| it.durable);
    let earliest = durable
        .filter_map(|it| it.earliest_backlog_publish_ms)
        .min();
    let (oldest, compaction) = (stats.oldest_backlog.as_ref(), &stats.compaction);
    let compaction = Fields::default()
        .set(
            "lastCompactionRemovedEventCount",
            compaction.last_removed_messages,
        )
        .set(
            "lastCompactionSucceedTimestamp",
            compaction.last_succeeded_ms,
        )
        .set("lastCompactionFailedTimestamp", compaction.last_failed_ms)
        .set(
            "lastCompactionDurationTimeInMills",
            compaction.last_duration_ms,
        )
        .done();
    let deduplication = if stats.deduplication {
        "Enabled"
    } else {
        "Disabled"
    };
    Fields::default()
        .published(&stats.published)
        .delivered(&stats.delivered)
        .set("msgInCounter", stats.published.messages)
        .set("bytesInCounter", stats.published.bytes)
        .set("msgChunkPublished", stats.published.chunks > 0)
        .set("storageSize", stats.storage_bytes)
        .set("offloadedStorageSize", stats.offload.bytes)
        .set("lastOffloadLedgerId", stats.offload.last_ledger)
        .set("lastOffloadSuccessTimeStamp", stats.offload.succeeded_ms)
        .set("lastOffloadFailureTimeStamp", stats.offload.failed_ms)
        .set("backlogSize", stats.backlog_bytes)
        .or_minus_one("backlogQuotaLimitSize", stats.backlog_quota_bytes)
        .or_minus_one(
            "backlogQuotaLimitTime",
            stats.backlog_quota_age.map(|it| it.as_secs()),
        )
        .or_minus_one(
            "oldestBacklogMessageAgeSeconds",
            oldest.map(|it| it.age.as_secs()),
        )
        .maybe(
            "oldestBacklogMessageSubscriptionName",
            oldest.map(|it| it.subscription.as_str()),
        )
        .or_minus_one("earliestMsgPublishTimeInBacklogs", earliest.or(Some(0)))
        .set("publishRateLimitedTimes", stats.publish_throttles)
        .set("ongoingTxnCount", stats.transactions.open)
        .set("committedTxnCount", stats.transactions.committed)
        .set("abortedTxnCount", stats.transactions.aborted)
        .ack_holes(sum(|it| it.ack_holes), sum(|it| it.ack_hole_bytes))
        .set("delayedMessageIndexSizeInBytes", stats.delay_index_bytes)
        .set("compaction", compaction)
        .set("topicCreationTimeStamp", stats.created_ms)
        // Java reads the first spelling and Go's source has the second.
        .set("lastPublishTimeStamp", stats.last_publish_ms)
        .set("lastPublishTimestamp", stats.last_publish_ms)
        .set("publishers", Value::from_iter(publishers))
        .set("subscriptions", Value::from_iter(subscriptions))
        .set(
            "replication",
            Value::from_iter(
                stats
                    .replication
                    .iter()
                    .map(|(name, it)| (name, replicator(it, stats))),
            ),
        )
        .set("deduplicationStatus", deduplication)
        .maybe("topicEpoch", stats.producer_epoch.map(u64::cast_signed))
        .set("waitingPublishers", stats.waiting_producers)
        .set("ownerBroker", owner)
        // It counts sends that are dropped on arrival, and here they wait instead.
        .maybe("msgDropRate", (!stats.persistent).then_some(0.0))
        .zeros(&["systemTopicBytesInCounter", "bytesOutInternalCounter"])
        .done()
}

fn replicator(stats: &ReplicatorStats, topic: &TopicStats) -> Value {
    let mut fields = Fields::default();
    for (side, connection) in [("inbound", &stats.inbound), ("outbound", &stats.outbound)] {
        if let Some((address, since_ms)) = connection {
            fields
                .set(&format!("{side}Connection"), address.as_str())
                .set(&format!("{side}ConnectedSince"), date(*since_ms));
        }
    }
    fields
        .set("connected", stats.outbound.is_some())
        .set("replicationBacklog", stats.backlog_entries)
        .set("replicationDelayInSeconds", stats.delay.as_secs())
        .set("msgRateIn", stats.received.message_rate)
        .set("msgThroughputIn", stats.received.byte_rate)
        .set("msgInCount", stats.received.messages)
        .set("bytesInCount", stats.received.bytes)
        .set("msgRateOut", stats.sent.message_rate)
        .set("msgThroughputOut", stats.sent.byte_rate)
        .set("msgOutCount", stats.sent.messages)
        .set("bytesOutCount", stats.sent.bytes)
        .set("msgRateExpired", stats.expiry_rate)
        .maybe(
            "msgDropRate",
            (!topic.persistent).then_some(stats.drop_rate),
        )
        // Geminga's own.
        .maybe("lastError", stats.error.as_deref())
        .done()
}

fn publisher(stats: &ProducerStats, topic: &TopicStats) -> Value {
    Fields::default()
        .client(&stats.client)
        .published(&stats.published)
        .set("producerName", stats.client.name.as_str())
        .set("producerId", stats.client_id.cast_signed())
        .set("accessMode", &*stats.access_mode)
        .set("chunkedMessageRate", stats.published.chunk_rate)
        .set("supportsPartialProducer", false)
        .maybe("msgDropRate", (!topic.persistent).then_some(0.0))
        .done()
}

fn subscription(stats: &SubscriptionStats, topic: &TopicStats, detail: Detail) -> Value {
    let consumers = stats.consumers.iter().filter(|_| detail.consumers);
    let earliest = stats.earliest_backlog_publish_ms;
    let earliest = earliest.or((!detail.earliest_times).then_some(0));
    let due = stats.backlog_entries.saturating_sub(stats.delayed_entries);
    let (keyed, mut fields) = (stats.key_shared, Fields::default());
    let mode = keyed.map(|it| if it.sticky { "STICKY" } else { "AUTO_SPLIT" });
    for (scope, counts) in [
        ("Subscription", stats.throttles.subscription),
        ("Topic", stats.throttles.topic),
        ("ResourceGroup", stats.throttles.resource_group),
        ("Broker", stats.throttles.broker),
    ] {
        for (unit, count) in [("Msg", counts.on_messages), ("Bytes", counts.on_bytes)] {
            fields.set(
                &format!("dispatchThrottled{unit}EventsBy{scope}Limit"),
                count,
            );
        }
    }
    fields
        .set("type", stats.kind.map_or("None", SubscriptionType::name))
        // Java reads the short spellings and Go the long ones.
        .set("durable", stats.durable)
        .set("isDurable", stats.durable)
        .set("replicated", stats.replicated)
        .set("isReplicated", stats.replicated)
        .set("msgBacklog", stats.backlog_entries)
        .set("msgBacklogNoDelayed", due)
        .set("msgDelayed", stats.delayed_entries)
        .set("msgInReplay", stats.replay_entries)
        .or_minus_one(
            "backlogSize",
            detail.backlog_sizes.then_some(stats.backlog_bytes),
        )
        .or_minus_one("earliestMsgPublishTimeInBacklog", earliest)
        .set("totalMsgExpired", stats.expired_entries)
        .set("msgExpired", stats.recently_expired_entries)
        .set("msgRateExpired", stats.expiry_rate)
        .set("lastExpireTimestamp", stats.last_expired_ms)
        .delivered(&stats.delivered)
        .set("chunkedMessageRate", stats.delivered.chunk_rate)
        .set("messageAckRate", stats.ack_rate)
        .set("msgRateRedeliver", stats.redelivery_rate)
        .maybe(
            "msgDropRate",
            (!topic.persistent).then_some(stats.drop_rate),
        )
        .set("unackedMessages", stats.unacked_messages)
        .set("blockedSubscriptionOnUnackedMsgs", stats.blocked_on_unacked)
        .set("lastAckedTimestamp", stats.last_acked_ms)
        .set("lastConsumedTimestamp", stats.last_delivered_ms)
        .set("lastConsumedFlowTimestamp", stats.last_flow_ms)
        .set(
            "lastMarkDeleteAdvancedTimestamp",
            stats.last_mark_advanced_ms,
        )
        .ack_holes(stats.ack_holes, stats.ack_hole_bytes)
        .maybe("activeConsumerName", stats.active_consumer.as_deref())
        .maybe("keySharedMode", mode)
        .set(
            "allowOutOfOrderDelivery",
            keyed.is_some_and(|it| it.allow_out_of_order),
        )
        .set("consumersAfterMarkDeletePosition", Map::new())
        .draining(&stats.consumers)
        .set("subscriptionProperties", json!(stats.properties))
        .set("consumers", Value::from_iter(consumers.map(consumer)))
        .zeros(&[
            "delayedMessageIndexSizeInBytes",
            "filterProcessedMsgCount",
            "filterAcceptedMsgCount",
            "filterRejectedMsgCount",
            "filterRescheduledMsgCount",
        ])
        .done()
}

fn draining_slot(slot: &DrainingSlot) -> Value {
    Fields::default()
        .set("hash", slot.slot)
        .int("unackMsgs", slot.held_entries)
        .int("blockedAttempts", slot.passed_over)
        .done()
}

fn consumer(stats: &ConsumerStats) -> Value {
    let (sent, mut fields) = (&stats.delivered, Fields::default());
    let per_entry = (sent.messages + sent.entries / 2).checked_div(sent.entries);
    if !stats.hash_ranges.is_empty() {
        let ranges = stats.hash_ranges.iter().map(|it| [*it.start(), *it.end()]);
        let spelled = ranges.clone().map(|it| format!("{it:?}"));
        fields
            .set("keyHashRanges", Value::from_iter(spelled))
            .set("keyHashRangeArrays", Value::from_iter(ranges));
    }
    fields
        .client(&stats.client)
        .set("consumerName", stats.client.name.as_str())
        .maybe("appId", stats.role.as_deref())
        .set(
            "availablePermits",
            stats.permits.clamp(i32::MIN.into(), i32::MAX.into()),
        )
        .int("unackedMessages", stats.unacked_messages)
        .int("avgMessagesPerEntry", per_entry.unwrap_or(0))
        .set("blockedConsumerOnUnackedMsgs", stats.blocked_on_unacked)
        .delivered(sent)
        .set("chunkedMessageRate", sent.chunk_rate)
        .set("messageAckRate", stats.ack_rate)
        .set("msgRateRedeliver", stats.redelivery_rate)
        .set("lastAckedTimestamp", stats.last_acked_ms)
        .set("lastAckedTime", date(stats.last_acked_ms))
        .set("lastConsumedTimestamp", stats.last_delivered_ms)
        .set("lastConsumedTime", date(stats.last_delivered_ms))
        .set("firstMessagesSentTimestamp", stats.first_delivered_ms)
        .set("firstConsumedFlowTimestamp", stats.first_flow_ms)
        .set("lastConsumedFlowTimestamp", stats.last_flow_ms)
        .draining(std::slice::from_ref(stats))
        .set(
            "drainingHashes",
            Value::from_iter(stats.draining.iter().map(draining_slot)),
        )
        .done()
}
