//! What a log has written and read in the last minute. It needs no timer, and takes memory only
//! once the log has been used.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Entry;

const WINDOW: Duration = Duration::from_secs(60);
/// An idle log keeps no more room than this for the times of its appends.
const IDLE_CAPACITY: usize = 4;

/// Counts of values up to each of some bounds, and last of those above them all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Buckets {
    pub counts: [f64; 10],
    pub sum: f64,
}

impl Buckets {
    fn record(&mut self, bounds: &[u64], value: u64, times: usize) {
        self.counts[bounds.partition_point(|&bound| bound < value)] += times as f64;
        self.sum += value as f64 * times as f64;
    }

    fn add(&mut self, other: &Self, weight: f64) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more * weight;
        }
        self.sum += other.sum * weight;
    }
}

/// What dispatchers have taken from the cache, and what had to be read into it first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reads {
    pub served: u64,
    pub served_bytes: u64,
    pub fetched: u64,
    pub fetched_bytes: u64,
}

impl Reads {
    #[inline]
    pub fn serve(&mut self, entry: &Entry) {
        self.served += 1;
        self.served_bytes += entry.stored_size() as u64;
    }

    pub fn fetch(&mut self, entries: &[Entry]) {
        self.fetched += entries.len() as u64;
        self.fetched_bytes += entries.iter().map(Entry::stored_size).sum::<usize>() as u64;
    }
}

/// Entries and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Volume {
    pub entries: f64,
    pub bytes: f64,
}

impl Volume {
    fn add(&mut self, entries: f64, bytes: f64) {
        self.entries += entries;
        self.bytes += bytes;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Microseconds from an entry's append to its confirmation.
    pub latency: Buckets,
    /// The same, from when its ledger took it.
    pub ledger_latency: Buckets,
    pub sizes: Buckets,
    pub written: Volume,
    pub rejected: f64,
    pub served: Volume,
    pub fetched: Volume,
}

impl Tally {
    /// Pulsar's bounds, which are part of the names of its series.
    pub const LATENCY_BOUNDS_US: [u64; 9] = [
        500, 1_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 1_000_000,
    ];
    pub const SIZE_BOUNDS: [u64; 8] = [128, 512, 1024, 2048, 4096, 16_384, 102_400, 1_048_576];

    pub fn add(&mut self, other: &Self, weight: f64) {
        self.latency.add(&other.latency, weight);
        self.ledger_latency.add(&other.ledger_latency, weight);
        self.sizes.add(&other.sizes, weight);
        self.rejected += other.rejected * weight;
        for (sum, more) in [
            (&mut self.written, other.written),
            (&mut self.served, other.served),
            (&mut self.fetched, other.fetched),
        ] {
            sum.add(more.entries * weight, more.bytes * weight);
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub last_minute: Tally,
    pub per_second: Tally,
    /// Entries that are appended and not yet confirmed.
    pub pending: usize,
    /// Of each entry that the log writes.
    pub copies: usize,
}

/// Since when some consecutive entries have been waiting.
#[derive(Default)]
struct Waits(VecDeque<(usize, Instant)>);

impl Waits {
    /// Ends the wait of the oldest `count`, and tells how long how many of them took.
    fn end(&mut self, mut count: usize, now: Instant, mut took: impl FnMut(u64, usize)) {
        while count > 0
            && let Some((waiting, since)) = self.0.front_mut()
        {
            let ended = count.min(*waiting);
            took((now - *since).as_micros() as u64, ended);
            count -= ended;
            *waiting -= ended;
            if *waiting == 0 {
                self.0.pop_front();
            }
        }
        if self.0.is_empty() {
            self.0.shrink_to(IDLE_CAPACITY);
        }
    }
}

struct Windows {
    first_use: Instant,
    /// Of `current`.
    start: Instant,
    previous: Tally,
    current: Tally,
    appended: Waits,
    sent: Waits,
    publish_latency_ms: metrics::Histogram,
}

impl Windows {
    fn advance(&mut self, now: Instant) {
        let age = now - self.start;
        if age >= 2 * WINDOW {
            (self.start, self.previous, self.current) = (now, Tally::default(), Tally::default());
        } else if age >= WINDOW {
            self.start += WINDOW;
            self.previous = std::mem::take(&mut self.current);
        }
    }
}

#[derive(Default)]
pub(super) struct ActivityMeter(Option<Box<Windows>>);

impl ActivityMeter {
    fn at(&mut self, now: Instant) -> &mut Windows {
        let windows = self.0.get_or_insert_with(|| {
            Box::new(Windows {
                first_use: now,
                start: now,
                previous: Tally::default(),
                current: Tally::default(),
                appended: Waits::default(),
                sent: Waits::default(),
                publish_latency_ms: metrics::histogram!("pulsar_broker_publish_latency"),
            })
        });
        windows.advance(now);
        windows
    }

    pub fn appended(&mut self, count: usize, now: Instant) {
        if count > 0 {
            self.at(now).appended.0.push_back((count, now));
        }
    }

    /// The open ledger has taken the next `count` entries.
    pub fn sent(&mut self, count: usize, now: Instant) {
        if count > 0 {
            self.at(now).sent.0.push_back((count, now));
        }
    }

    /// The open ledger has given back all that it had not confirmed.
    pub fn unsent(&mut self) {
        if let Some(windows) = &mut self.0 {
            windows.sent.0.clear();
        }
    }

    pub fn confirmed(&mut self, run: &[Entry], now: Instant) {
        let windows = self.at(now);
        let (tally, bounds) = (&mut windows.current, &Tally::LATENCY_BOUNDS_US);
        windows.appended.end(run.len(), now, |micros, count| {
            tally.latency.record(bounds, micros, count);
            (windows.publish_latency_ms).record_many(micros as f64 / 1000.0, count);
        });
        windows.sent.end(run.len(), now, |micros, count| {
            tally.ledger_latency.record(bounds, micros, count);
        });
        for size in run.iter().map(Entry::stored_size) {
            tally.sizes.record(&Tally::SIZE_BOUNDS, size as u64, 1);
            tally.written.add(1.0, size as f64);
        }
    }

    /// Every entry that was waiting has been dropped.
    pub fn rejected(&mut self, now: Instant) {
        let windows = self.at(now);
        let rejected = &mut windows.current.rejected;
        (windows.appended).end(usize::MAX, now, |_, count| *rejected += count as f64);
    }

    /// Takes over what a shelf has counted.
    pub fn read(&mut self, reads: &mut Reads, now: Instant) {
        let reads = std::mem::take(reads);
        if reads != Reads::default() {
            let tally = &mut self.at(now).current;
            (tally.served).add(reads.served as f64, reads.served_bytes as f64);
            (tally.fetched).add(reads.fetched as f64, reads.fetched_bytes as f64);
        }
    }

    /// The older window counts for the share of it that lies within the last minute.
    pub fn report(&mut self, copies: usize, now: Instant) -> Activity {
        let mut activity = Activity {
            copies,
            ..Activity::default()
        };
        if let Some(windows) = &mut self.0 {
            windows.advance(now);
            let share = 1.0 - (now - windows.start).div_duration_f64(WINDOW);
            activity.last_minute = windows.current;
            activity.last_minute.add(&windows.previous, share);
            let span = (now - windows.first_use).clamp(Duration::from_secs(1), WINDOW);
            (activity.per_second).add(&activity.last_minute, span.as_secs_f64().recip());
            activity.pending = windows.appended.0.iter().map(|(count, _)| count).sum();
        }
        activity
    }
}

#[cfg(test)]
mod tests {
    use super::{super::testing::entry, *};
    use crate::names::Position;

    fn run(count: i64) -> Vec<Entry> {
        Vec::from_iter((0..count).map(|id| entry(Position::new(1, id), "key", None)))
    }

    #[test]
    fn each_entry_is_timed_from_its_own_append() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut meter = ActivityMeter::default();
        meter.appended(2, at(0));
        meter.appended(4, at(25));
        meter.sent(6, at(29));
        meter.confirmed(&run(3), at(30));
        assert_eq!(meter.report(1, at(30)).pending, 3);
        meter.rejected(at(40));
        let tally = meter.report(1, at(40)).last_minute;
        let counts = [0.0, 0.0, 1.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 0.0];
        assert_eq!(tally.latency.counts, counts);
        assert_eq!((tally.ledger_latency.counts[1], tally.rejected), (3.0, 3.0));
    }

    #[test]
    fn a_steady_rate_fills_the_minute_and_fades_when_writing_stops() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut meter = ActivityMeter::default();
        (0..90).for_each(|second| meter.confirmed(&run(2), at(second)));
        let busy = meter.report(1, at(90));
        assert_eq!(busy.last_minute.written.entries, 120.0);
        assert_eq!(busy.per_second.written.entries, 2.0);
        assert_eq!(meter.report(1, at(180)).last_minute, Tally::default());
    }
}
