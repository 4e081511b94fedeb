//! Decides when the oldest ledger of a topic may be deleted. Only closed ledgers that every durable
//! subscription has consumed are ever candidates; readers hold nothing back, as in Pulsar.

use std::time::Duration;

use tokio::time::Instant;

use super::Ledgers;
use crate::{
    clock::Now,
    config::Config,
    names::{LedgerId, Position},
};

/// How much of what is consumed a topic keeps. `None` is no limit, and 0 in either keeps nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionLimits {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

pub(super) struct Retention {
    /// `None` is for ever.
    time_ms: Option<u64>,
    bytes: Option<u64>,
    grace: Duration,
    /// The newest ledger that was closed because it was full.
    filled: Option<LedgerId>,
    /// When consumed ledgers that no subscription has moved past lose their grace.
    grace_ends: Option<Instant>,
    /// When the oldest ledger has been kept long enough.
    expires: Option<Instant>,
}

impl Retention {
    pub fn new(config: &Config) -> Self {
        let scaled = |value: i64, unit| u64::try_from(value).ok().map(|value| value * unit);
        Self {
            time_ms: scaled(config.default_retention_time_in_minutes, 60_000),
            bytes: scaled(config.default_retention_size_in_mb, 1 << 20),
            grace: Duration::from_secs(config.retention_check_interval_in_seconds.into()),
            filled: None,
            grace_ends: None,
            expires: None,
        }
    }

    pub fn note_filled(&mut self, ledger: LedgerId) {
        self.filled = Some(ledger);
    }

    /// Whether a consumed ledger would go as soon as it is closed.
    pub fn keeps_nothing(&self) -> bool {
        self.time_ms == Some(0) || self.bytes == Some(0)
    }

    /// Takes the ledgers that may go off the list. `slowest` is the lowest mark-delete position of
    /// the durable subscriptions, if there are any.
    ///
    /// Unless `hurry` is set, a ledger that no subscription has moved past gets a grace period. Clients
    /// written for Pulsar count on that when they seek back or read just after a restart.
    pub fn trim(
        &mut self,
        ledgers: &mut Ledgers,
        slowest: Option<Position>,
        hurry: bool,
        now: Now,
    ) -> Vec<LedgerId> {
        let grace_ends = self.grace_ends.take();
        let hurry = hurry || grace_ends.is_some_and(|at| at <= now.instant);
        self.expires = None;
        let mut trimmed = Vec::new();
        while let Some(oldest) = ledgers.oldest()
            && let Some(closed_ms) = oldest.closed_ms
            && slowest.is_none_or(|mark| mark >= oldest.last())
        {
            let left_ms = self
                .time_ms
                .map(|keep| keep.saturating_sub(now.ms.saturating_sub(closed_ms)));
            let rest = ledgers.bytes() - oldest.bytes;
            if left_ms != Some(0) && self.bytes.is_none_or(|limit| rest < limit) {
                self.expires = left_ms.map(|ms| now.instant + Duration::from_millis(ms));
                break;
            }
            let left_behind = match slowest {
                Some(mark) => mark.ledger > oldest.id,
                None => self.filled >= Some(oldest.id),
            };
            if self.keeps_nothing() && !hurry && !left_behind {
                self.grace_ends = Some(grace_ends.unwrap_or(now.instant + self.grace));
                break;
            }
            trimmed.extend(ledgers.pop_oldest().map(|ledger| ledger.id));
        }
        trimmed
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.grace_ends.or(self.expires)
    }
}
