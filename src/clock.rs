//! Wall-clock time, behind an interface so that tests and simulations can supply their own.
//!
//! Intervals and timers use `tokio::time`, which a test can pause.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub trait Clock: Send + Sync {
    /// Milliseconds since the Unix epoch. May jump in either direction.
    fn now_ms(&self) -> u64;
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// One reading of both clocks, handed to code that must not read them itself.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub ms: u64,
}

impl Now {
    pub fn read(clock: &dyn Clock) -> Self {
        Self {
            instant: Instant::now(),
            ms: clock.now_ms(),
        }
    }

    /// When to look again for a wall-clock time to have come. Never far off, as that clock may jump.
    pub fn instant_at(self, ms: u64) -> Instant {
        self.instant + Duration::from_millis(ms.saturating_sub(self.ms)).min(LONGEST_WAIT)
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> u64 {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |elapsed| elapsed.as_millis() as u64)
    }
}

/// Follows tokio's clock, so pausing and advancing that moves both kinds of time together.
#[cfg(test)]
pub struct TestClock(Instant);

#[cfg(test)]
impl TestClock {
    pub fn start() -> Self {
        Self(Instant::now())
    }
}

#[cfg(test)]
impl Clock for TestClock {
    fn now_ms(&self) -> u64 {
        1_700_000_000_000 + self.0.elapsed().as_millis() as u64
    }
}
