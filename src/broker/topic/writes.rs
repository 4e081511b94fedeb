//! The sizes and latencies of the entries that a topic has written in the last minute.

use std::time::Duration;

use metrics::Histogram;
use tokio::time::Instant;

use crate::{
    broker::stats::{Distribution, LATENCY_BOUNDS_MICROS, SIZE_BOUNDS_BYTES, WriteStats},
    managed_ledger::NewEntry,
};

const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Writes {
    /// The broker's: from being read off the socket until the receipt, with any wait for a rate limit.
    publish_latency: Histogram,
    recent: Minutes,
}

#[derive(Clone, Copy)]
struct Minutes {
    /// When the current minute began.
    began: Instant,
    /// The previous minute, and the current one.
    minutes: [WriteStats; 2],
}

#[inline]
fn add(to: &mut Distribution, bounds: &[u64], value: u64, times: u64) {
    to.buckets[bounds.iter().filter(|&&bound| bound < value).count()] += times;
    to.sum += value * times;
}

impl Minutes {
    fn new(now: Instant) -> Self {
        Self {
            began: now,
            minutes: Default::default(),
        }
    }

    fn current(&mut self, now: Instant) -> &mut WriteStats {
        let age = now - self.began;
        if age >= 2 * MINUTE {
            *self = Self::new(now);
        } else if age >= MINUTE {
            self.began += MINUTE;
            self.minutes = [self.minutes[1], WriteStats::default()];
        }
        &mut self.minutes[1]
    }
}

impl Writes {
    pub fn new(now: Instant) -> Self {
        Self {
            publish_latency: metrics::histogram!("pulsar_broker_publish_latency"),
            recent: Minutes::new(now),
        }
    }

    pub fn note_sizes(&mut self, entries: &[NewEntry], now: Instant) {
        let sizes = &mut self.recent.current(now).entry_sizes;
        for entry in entries {
            add(sizes, &SIZE_BOUNDS_BYTES, entry.size() as u64, 1);
        }
    }

    pub fn note_confirmed(&mut self, entries: u64, read: Instant, appended: Instant, now: Instant) {
        let micros = (now - appended).as_micros() as u64;
        let latencies = &mut self.recent.current(now).write_latency;
        add(latencies, &LATENCY_BOUNDS_MICROS, micros, entries);
        let ms = (now - read).as_secs_f64() * 1e3;
        self.publish_latency.record_many(ms, entries as usize);
    }

    /// The part of the previous minute that is within the last 60 s is taken to be typical of it.
    pub fn last_minute(&self, now: Instant) -> WriteStats {
        let mut rolled = self.recent;
        rolled.current(now);
        let share = 1.0 - (now - rolled.began).div_duration_f64(MINUTE);
        let blend = |of: fn(&WriteStats) -> &Distribution| {
            let [old, new] = rolled.minutes.each_ref().map(of);
            let blend = |old: u64, new: u64| (old as f64 * share).round() as u64 + new;
            Distribution {
                buckets: std::array::from_fn(|index| blend(old.buckets[index], new.buckets[index])),
                sum: blend(old.sum, new.sum),
            }
        };
        WriteStats {
            entry_sizes: blend(|it| &it.entry_sizes),
            write_latency: blend(|it| &it.write_latency),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_load_shows_a_minute_of_itself_and_fades() {
        let start = Instant::now();
        let (at, ms) = (|it| start + Duration::from_secs(it), Duration::from_millis);
        let mut writes = Writes::new(start);
        for second in 0..100 {
            writes.note_confirmed(2, at(second), at(second) + ms(6), at(second) + ms(7));
        }
        let busy = writes.last_minute(at(100));
        assert_eq!(busy.write_latency.buckets[..3], [0, 120, 0]);
        assert_eq!(busy.write_latency.sum, 120_000);
        assert_eq!(writes.last_minute(at(180)), WriteStats::default());
    }
}
