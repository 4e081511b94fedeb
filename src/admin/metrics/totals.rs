//! The figures of a topic that may be added up over a bundle, a namespace or the broker.

use super::replication::Replication;
use crate::broker::stats::{Distribution, SubscriptionStats, TopicStats};

macro_rules! totals {
    ($($field:ident)*) => {
        #[derive(Default)]
        pub struct Totals {
            $(pub $field: f64,)*
            pub write_latency: Distribution,
            pub entry_sizes: Distribution,
            pub replication: Replication,
        }

        impl Totals {
            pub fn add(&mut self, other: &Self) {
                $(self.$field += other.$field;)*
                add_buckets(&mut self.write_latency, &other.write_latency);
                add_buckets(&mut self.entry_sizes, &other.entry_sizes);
                self.replication.add(&other.replication);
            }
        }
    };
}

totals! {
    topics logs producers subscriptions consumers
    rate_in rate_out throughput_in throughput_out ack_rate
    messages_in bytes_in messages_out bytes_out
    backlog backlog_bytes delayed in_replay delay_index_bytes evictions_by_size evictions_by_age
    offloaded_bytes logical_bytes stored_bytes
    write_rate write_throughput read_rate read_throughput miss_rate miss_throughput
    open_txns committed_txns aborted_txns
}

fn add_buckets(sum: &mut Distribution, more: &Distribution) {
    for (count, more) in sum.buckets.iter_mut().zip(more.buckets) {
        *count += more;
    }
    sum.sum += more.sum;
}

/// Zero where there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Totals {
    pub fn of(topic: &TopicStats) -> Self {
        let subscriptions = || topic.subscriptions.values();
        let sum =
            |read: fn(&SubscriptionStats) -> u64| subscriptions().map(read).sum::<u64>() as f64;
        let (published, delivered) = (&topic.published, &topic.delivered);
        let traffic = Self {
            topics: 1.0,
            producers: topic.producers.len() as f64,
            subscriptions: topic.subscriptions.len() as f64,
            consumers: sum(|it| it.consumers.len() as u64),
            rate_in: published.message_rate,
            rate_out: delivered.message_rate,
            throughput_in: published.byte_rate,
            throughput_out: delivered.byte_rate,
            ack_rate: subscriptions().fold(0.0, |sum, it| sum + it.ack_rate),
            messages_in: published.messages as f64,
            bytes_in: published.bytes as f64,
            messages_out: delivered.messages as f64,
            bytes_out: delivered.bytes as f64,
            replication: Replication::of(topic),
            ..Self::default()
        };
        if !topic.persistent {
            return traffic;
        }
        let writes = topic.writes.as_deref().copied().unwrap_or_default();
        Self {
            logs: 1.0,
            backlog: sum(|it| it.backlog_entries),
            backlog_bytes: topic.backlog_bytes as f64,
            delayed: sum(|it| it.delayed_entries),
            in_replay: sum(|it| it.replay_entries),
            delay_index_bytes: topic.delay_index_bytes as f64,
            evictions_by_size: topic.evictions.by_size as f64,
            evictions_by_age: topic.evictions.by_age as f64,
            offloaded_bytes: topic.offload.bytes as f64,
            logical_bytes: topic.storage_bytes as f64,
            stored_bytes: topic.storage_bytes as f64 * topic.copies as f64,
            write_rate: published.entry_rate,
            write_throughput: published.byte_rate,
            read_rate: delivered.entry_rate,
            read_throughput: delivered.byte_rate,
            miss_rate: topic.cache_miss_rate,
            miss_throughput: topic.cache_miss_throughput,
            open_txns: topic.transactions.open as f64,
            committed_txns: topic.transactions.committed as f64,
            aborted_txns: topic.transactions.aborted as f64,
            write_latency: writes.write_latency,
            entry_sizes: writes.entry_sizes,
            ..traffic
        }
    }
}
