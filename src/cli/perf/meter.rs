//! Counts messages and their latencies, for the live line and for the summary.

use std::{
    fmt, mem,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use hdrhistogram::Histogram;
use serde::Serialize;

/// Longer latencies are recorded as this.
const MAX_LATENCY_NS: u64 = 24 * 3600 * 1_000_000_000;

/// Nanoseconds since the Unix epoch, so that processes can compare them, but never jumping.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    pub started_ns: u64,
}

impl Stopwatch {
    pub fn start() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            started: Instant::now(),
            started_ns: nanos(since_epoch.unwrap_or_default()),
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.started_ns + nanos(self.started.elapsed())
    }
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

struct Span {
    messages: u64,
    bytes: u64,
    latency_ns: Histogram<u64>,
}

impl Span {
    fn new() -> Self {
        Self {
            messages: 0,
            bytes: 0,
            latency_ns: Histogram::new_with_max(MAX_LATENCY_NS, 3).expect("the bounds are valid"),
        }
    }

    #[inline]
    fn record(&mut self, messages: u64, bytes: u64, latency_ns: Option<u64>) {
        self.messages += messages;
        self.bytes += bytes;
        if let Some(latency_ns) = latency_ns {
            self.latency_ns.saturating_record_n(latency_ns, messages);
        }
    }

    fn rates(&self, span_ns: u64) -> Rates {
        let seconds = span_ns as f64 / 1e9;
        let per_second = |amount: u64| {
            if span_ns == 0 {
                0.0
            } else {
                amount as f64 / seconds
            }
        };
        let at = |quantile| self.latency_ns.value_at_quantile(quantile) as f64 / 1e6;
        Rates {
            seconds,
            messages_per_second: per_second(self.messages),
            bytes_per_second: per_second(self.bytes),
            latency_ms: (!self.latency_ns.is_empty()).then(|| Latency {
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            }),
        }
    }
}

pub struct Meter {
    /// Every message, those of the warm-up included.
    pub messages: u64,
    measured: Span,
    measured_from_ns: u64,
    last_ns: u64,
    recent: Span,
    recent_from_ns: u64,
}

impl Meter {
    pub fn new(started_ns: u64, warm_up: Duration) -> Self {
        Self {
            messages: 0,
            measured: Span::new(),
            measured_from_ns: started_ns + nanos(warm_up),
            last_ns: 0,
            recent: Span::new(),
            recent_from_ns: started_ns,
        }
    }

    /// `due_ns` is `None` for messages that do not say when they were sent.
    #[inline]
    pub fn record(&mut self, messages: u64, bytes: u64, due_ns: Option<u64>, now_ns: u64) {
        let latency_ns = due_ns.map(|due_ns| now_ns.saturating_sub(due_ns));
        self.messages += messages;
        self.recent.record(messages, bytes, latency_ns);
        if now_ns >= self.measured_from_ns {
            self.measured.record(messages, bytes, latency_ns);
            self.last_ns = now_ns;
        }
    }

    /// Since the previous call.
    pub fn take_recent(&mut self, now_ns: u64) -> Rates {
        let from_ns = mem::replace(&mut self.recent_from_ns, now_ns);
        mem::replace(&mut self.recent, Span::new()).rates(now_ns - from_ns)
    }

    /// From the end of the warm-up to the last message.
    pub fn overall(&self) -> Rates {
        let span_ns = self.last_ns.saturating_sub(self.measured_from_ns);
        self.measured.rates(span_ns)
    }
}

#[derive(Serialize)]
pub struct Rates {
    pub seconds: f64,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    pub latency_ms: Option<Latency>,
}

#[derive(Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (messages, megabytes) = (self.messages_per_second, self.bytes_per_second / 1e6);
        write!(f, "{messages:>8.0} msg/s {megabytes:>7.1} MB/s")
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            p50,
            p90,
            p99,
            p999,
            max,
        } = self;
        write!(
            f,
            "p50 {p50:.3}  p90 {p90:.3}  p99 {p99:.3}  p99.9 {p999:.3}  max {max:.3} ms"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_counted_but_not_measured() {
        const SECOND: u64 = 1_000_000_000;
        let mut meter = Meter::new(0, Duration::from_secs(1));
        meter.record(500, 5000, Some(0), SECOND - 1);
        meter.record(99, 990, Some(2 * SECOND - 1_000_000), 2 * SECOND);
        meter.record(1, 10, Some(3 * SECOND - 8_000_000), 3 * SECOND);
        let rates = meter.overall();
        assert_eq!(meter.messages, 600);
        assert_eq!(
            (rates.messages_per_second, rates.bytes_per_second),
            (50.0, 500.0)
        );
        let latency = rates.latency_ms.unwrap();
        assert_eq!((latency.p50.round(), latency.max.round()), (1.0, 8.0));
        assert_eq!(meter.take_recent(3 * SECOND).messages_per_second, 200.0);
        assert_eq!(meter.take_recent(4 * SECOND).messages_per_second, 0.0);
    }
}
