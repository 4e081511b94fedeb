//! Keeps the series that the layers report through the `metrics` crate. Its histograms all take
//! milliseconds.
//!
//! The crate's own exporter keeps every sample until a timer folds it, and takes a batch's entries
//! one by one. Here a batch is one addition, memory is bounded, and nothing runs between scrapes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit, counter,
    gauge, histogram,
};
use parking_lot::Mutex;

use super::sheet::{Labels, write_sample, write_type};

/// As Pulsar and BookKeeper spell them.
const QUANTILES: [f64; 8] = [0.0, 0.5, 0.75, 0.95, 0.99, 0.999, 0.9999, 1.0];
/// Quantiles cover at least this long.
const WINDOW: Duration = Duration::from_secs(30);
/// The one series that Pulsar shows in buckets rather than quantiles, and its bounds.
const BUCKETED: &str = "pulsar_metadata_store_ops_latency_ms";
const BOUNDS_MS: [u64; 10] = [1, 3, 5, 10, 20, 50, 100, 200, 500, 1000];
/// Longer times count as this, which bounds the size of a histogram.
const LONGEST_MICROS: u64 = 3600 * 1_000_000;

pub const CONNECTION_SERIES: [&str; 5] = [
    "pulsar_active_connections",
    "pulsar_connection_created_total_count",
    "pulsar_connection_closed_total_count",
    "pulsar_connection_create_success_count",
    "pulsar_connection_create_fail_count",
];

static COUNTERS: Family<AtomicU64> = Mutex::new(BTreeMap::new());
/// Each holds the bits of an `f64`.
static GAUGES: Family<AtomicU64> = Mutex::new(BTreeMap::new());
static TIMES: Family<Times> = Mutex::new(BTreeMap::new());

type Family<T> = Mutex<BTreeMap<Key, Arc<T>>>;
type Micros = hdrhistogram::Histogram<u64>;

struct Recorder;

pub(super) fn install() {
    if metrics::set_global_recorder(Recorder).is_err() {
        tracing::warn!("another metrics recorder is installed: /metrics lacks its series");
    }
    // A rate cannot see the first event of a series that did not exist before it.
    for name in CONNECTION_SERIES {
        gauge!(name, "metric" => "broker_connection").set(0);
    }
    gauge!("pulsar_topic_load_failed_count", "metric" => "pulsar_topic_load_times").set(0);
    counter!("pulsar_broker_lookup_answers_total").increment(0);
    counter!("pulsar_broker_lookup_failures_total").increment(0);
    let _ = histogram!("pulsar_broker_publish_latency");
}

fn find<T: Default>(family: &Family<T>, key: &Key) -> Arc<T> {
    let mut family = family.lock();
    let known = family.get(key).cloned();
    known.unwrap_or_else(|| family.entry(key.clone()).or_default().clone())
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(find::<AtomicU64>(&COUNTERS, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(find::<AtomicU64>(&GAUGES, key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(find::<Times>(&TIMES, key))
    }
}

#[derive(Default)]
struct Times(Mutex<Windows>);

struct Windows {
    count: u64,
    sum_ms: f64,
    previous: Micros,
    current: Micros,
    /// Of `current`.
    start: Instant,
}

impl Default for Windows {
    fn default() -> Self {
        let empty = Micros::new(2).expect("two digits are a valid precision");
        Self {
            count: 0,
            sum_ms: 0.0,
            previous: empty.clone(),
            current: empty,
            start: Instant::now(),
        }
    }
}

impl HistogramFn for Times {
    fn record(&self, ms: f64) {
        self.record_many(ms, 1);
    }

    fn record_many(&self, ms: f64, count: usize) {
        if count == 0 {
            return;
        }
        let (micros, count) = (((ms * 1000.0) as u64).min(LONGEST_MICROS), count as u64);
        let mut windows = self.0.lock();
        windows.count += count;
        windows.sum_ms += ms * count as f64;
        // It grows to fit any value, so this cannot fail.
        let _ = windows.current.record_n(micros, count);
    }
}

impl Windows {
    fn recent(&mut self, now: Instant) -> Micros {
        if now >= self.start + WINDOW {
            std::mem::swap(&mut self.previous, &mut self.current);
            self.current.reset();
            self.start = now;
        }
        let mut recent = self.previous.clone();
        let _ = recent.add(&self.current);
        recent
    }
}

impl Times {
    fn write(&self, text: &mut String, name: &str, labels: &Labels) {
        let mut windows = self.0.lock();
        let (count, sum_ms) = (windows.count as f64, windows.sum_ms);
        let times = match name {
            BUCKETED => windows.current.clone(),
            _ => windows.recent(Instant::now()),
        };
        drop(windows);
        if name == BUCKETED {
            let below = |ms: u64| (format!("{ms}.0"), times.count_between(0, ms * 1000) as f64);
            for (bound, count) in (BOUNDS_MS.map(below).into_iter()).chain([("+Inf".into(), count)])
            {
                let labels = labels.and("le", bound);
                write_sample(text, format_args!("{name}_bucket"), &labels, count);
            }
        } else {
            for quantile in QUANTILES {
                let ms = times.value_at_quantile(quantile) as f64 / 1000.0;
                let labels = labels.and("quantile", format_args!("{quantile:?}"));
                write_sample(
                    text,
                    name,
                    &labels,
                    if times.is_empty() { f64::NAN } else { ms },
                );
            }
        }
        write_sample(text, format_args!("{name}_count"), labels, count);
        write_sample(text, format_args!("{name}_sum"), labels, sum_ms);
    }
}

/// The value of the gauge of this name, which has one set of labels.
pub fn gauge_value(name: &str) -> f64 {
    let gauges = GAUGES.lock();
    let found = gauges.iter().find(|(key, _)| key.name() == name);
    found.map_or(0.0, |(_, bits)| f64::from_bits(bits.load(Relaxed)))
}

pub(super) fn render(cluster: &Labels, host: &str) -> String {
    let mut text = String::new();
    let mut last_name = String::new();
    let mut begin = |text: &mut String, key: &Key, kind| {
        if last_name != key.name() {
            last_name = key.name().to_owned();
            write_type(text, key.name(), kind);
        }
        key.labels()
            .fold(cluster.clone(), |labels, it| match it.key() {
                // Pulsar names the broker in the series that have this label, and in no others.
                "metric" => labels.and("broker", host).and("metric", it.value()),
                key => labels.and(key, it.value()),
            })
    };
    for (key, count) in snapshot(&COUNTERS) {
        let labels = begin(&mut text, &key, "counter");
        write_sample(&mut text, key.name(), &labels, count.load(Relaxed) as f64);
    }
    for (key, bits) in snapshot(&GAUGES) {
        let labels = begin(&mut text, &key, "gauge");
        let value = f64::from_bits(bits.load(Relaxed));
        write_sample(&mut text, key.name(), &labels, value);
    }
    for (key, times) in snapshot(&TIMES) {
        let is_bucketed = key.name() == BUCKETED;
        let labels = begin(
            &mut text,
            &key,
            if is_bucketed { "histogram" } else { "summary" },
        );
        times.write(&mut text, key.name(), &labels);
    }
    text
}

/// So that nobody who looks a series up waits for a page to be written.
fn snapshot<T>(family: &Family<T>) -> Vec<(Key, Arc<T>)> {
    Vec::from_iter(family.lock().clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_weigh_each_entry_of_a_batch_and_forget_old_windows() {
        let times = Times::default();
        times.record_many(2.0, 990);
        times.record_many(500.0, 10);
        let mut windows = times.0.lock();
        let start = windows.start;
        let recent = windows.recent(start + WINDOW);
        assert!(recent.equivalent(recent.value_at_quantile(0.95), 2_000));
        assert!(recent.equivalent(recent.value_at_quantile(0.999), 500_000));
        assert!(windows.recent(start + 2 * WINDOW).is_empty());
        assert_eq!((windows.count, windows.sum_ms), (1000, 6980.0));
    }
}
