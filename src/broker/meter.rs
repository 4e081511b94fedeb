//! Totals and recent rates, kept without a timer so that an idle topic costs nothing.

use std::time::Duration;

use tokio::time::Instant;

use super::stats::Traffic;
use crate::clock::Now;

const WINDOW: Duration = Duration::from_secs(30);

/// What has passed, in each of the units that are counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub messages: u64,
    pub bytes: u64,
    pub entries: u64,
    pub chunks: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    total: Amount,
}

#[derive(Clone, Copy)]
struct Counts {
    total: Amount,
    first_ms: u64,
    last_ms: u64,
    /// The totals at the start of the previous window and of the current one.
    starts: [Reading; 2],
}

/// Rates are averages over the last one to two windows.
pub(super) struct Meter {
    since: Instant,
    /// Most meters of most topics never count anything.
    counts: Option<Box<Counts>>,
}

impl Meter {
    pub fn new(now: Now) -> Self {
        Self {
            since: now.instant,
            counts: None,
        }
    }

    pub fn record(&mut self, amount: Amount, now: Now) {
        let (at, total) = (self.since, Amount::default());
        let counts = self.counts.get_or_insert_with(|| {
            Box::new(Counts {
                total,
                first_ms: now.ms,
                last_ms: 0,
                starts: [Reading { at, total }; 2],
            })
        });
        counts.starts = counts.starts_at(now.instant);
        counts.total.messages += amount.messages;
        counts.total.bytes += amount.bytes;
        counts.total.entries += amount.entries;
        counts.total.chunks += amount.chunks;
        counts.last_ms = now.ms;
    }

    /// For a meter that counts one thing as its messages, and the size of each.
    pub fn count_one(&mut self, bytes: u64, now: Now) {
        let (messages, none) = (1, Amount::default());
        self.record(
            Amount {
                messages,
                bytes,
                ..none
            },
            now,
        );
    }

    /// For a meter that counts one thing, as its messages. None is no event.
    pub fn count(&mut self, messages: u64, now: Now) {
        if messages > 0 {
            let none = Amount::default();
            self.record(Amount { messages, ..none }, now);
        }
    }

    pub fn messages(&self) -> u64 {
        self.counts.as_ref().map_or(0, |it| it.total.messages)
    }

    /// Wall-clock time of the first `record`, or 0.
    pub fn first_ms(&self) -> u64 {
        self.counts.as_ref().map_or(0, |it| it.first_ms)
    }

    /// Wall-clock time of the last `record`, or 0.
    pub fn last_ms(&self) -> u64 {
        self.counts.as_ref().map_or(0, |it| it.last_ms)
    }

    /// The messages that the rate covers.
    pub fn recent_messages(&self, now: Now) -> u64 {
        let since = |it: &Counts| it.starts_at(now.instant)[0].total.messages;
        self.messages() - self.counts.as_deref().map_or(0, since)
    }

    pub fn traffic(&self, now: Now) -> Traffic {
        let Some(counts) = &self.counts else {
            return Traffic::default();
        };
        let ([since, _], total) = (counts.starts_at(now.instant), counts.total);
        let seconds = (now.instant - since.at).as_secs_f64().max(1.0);
        let rate = |of: fn(Amount) -> u64| (of(total) - of(since.total)) as f64 / seconds;
        Traffic {
            messages: total.messages,
            bytes: total.bytes,
            entries: total.entries,
            chunks: total.chunks,
            message_rate: rate(|it| it.messages),
            byte_rate: rate(|it| it.bytes),
            entry_rate: rate(|it| it.entries),
            chunk_rate: rate(|it| it.chunks),
        }
    }
}

impl Counts {
    fn starts_at(&self, now: Instant) -> [Reading; 2] {
        let (current, total) = (self.starts[1], self.total);
        let totals = |at| Reading { at, total };
        match now - current.at {
            age if age < WINDOW => self.starts,
            age if age < 2 * WINDOW => [current, totals(current.at + WINDOW)],
            _ => [totals(now); 2],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_reported_and_fades_when_traffic_stops() {
        let start = Instant::now();
        let at = |seconds| Now {
            instant: start + Duration::from_secs(seconds),
            ms: seconds * 1000,
        };
        let mut meter = Meter::new(at(0));
        let amount = Amount {
            messages: 10,
            bytes: 50,
            ..Amount::default()
        };
        (0..100).for_each(|second| meter.record(amount, at(second)));
        let busy = meter.traffic(at(100));
        assert_eq!((busy.message_rate, busy.byte_rate), (10.0, 50.0));
        let quiet = meter.traffic(at(160));
        assert_eq!((quiet.message_rate, quiet.messages), (0.0, 1000));
    }
}
