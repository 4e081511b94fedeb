//! Totals and recent rates, kept without a timer so that an idle topic costs nothing.

use std::time::Duration;

use tokio::time::Instant;

use super::stats::Traffic;
use crate::clock::Now;

const WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    messages: u64,
    bytes: u64,
}

/// Rates are averages over the last one to two windows.
pub(super) struct Meter {
    messages: u64,
    bytes: u64,
    last_ms: u64,
    /// The totals at the start of the previous window and of the current one.
    starts: [Reading; 2],
}

impl Meter {
    pub fn new(now: Now) -> Self {
        let start = Reading {
            at: now.instant,
            messages: 0,
            bytes: 0,
        };
        Self {
            messages: 0,
            bytes: 0,
            last_ms: 0,
            starts: [start; 2],
        }
    }

    pub fn record(&mut self, messages: u64, bytes: u64, now: Now) {
        self.starts = self.starts_at(now.instant);
        self.messages += messages;
        self.bytes += bytes;
        self.last_ms = now.ms;
    }

    /// Wall-clock time of the last `record`, or 0.
    pub fn last_ms(&self) -> u64 {
        self.last_ms
    }

    pub fn traffic(&self, now: Now) -> Traffic {
        let [since, _] = self.starts_at(now.instant);
        let seconds = (now.instant - since.at).as_secs_f64().max(1.0);
        Traffic {
            messages: self.messages,
            bytes: self.bytes,
            message_rate: (self.messages - since.messages) as f64 / seconds,
            byte_rate: (self.bytes - since.bytes) as f64 / seconds,
        }
    }

    fn starts_at(&self, now: Instant) -> [Reading; 2] {
        let current = self.starts[1];
        let totals = |at| Reading {
            at,
            messages: self.messages,
            bytes: self.bytes,
        };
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
        (0..100).for_each(|second| meter.record(10, 50, at(second)));
        let busy = meter.traffic(at(100));
        assert_eq!((busy.message_rate, busy.byte_rate), (10.0, 50.0));
        let quiet = meter.traffic(at(160));
        assert_eq!((quiet.message_rate, quiet.messages), (0.0, 1000));
    }
}
