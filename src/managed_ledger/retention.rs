//! Decides when a topic's ledgers may be deleted. Only ledgers that every durable subscription has
//! consumed are ever candidates. A reader holds one back for a grace period at most.

use std::time::Duration;

use tokio::time::Instant;

use super::{Ledgers, ledgers::Ledger};
use crate::{
    clock::Now,
    config::Config,
    names::{LedgerId, Position},
};

/// A ledger that is smaller than this does not roll over for the sake of retention by size.
const MIN_SIZED_ROLLOVER_BYTES: u64 = 1 << 20;

/// How much of what is consumed a topic keeps. `None` is no limit, and 0 in either keeps nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionLimits {
    pub time: Option<Duration>,
    pub bytes: Option<u64>,
}

impl RetentionLimits {
    pub fn keep_nothing(self) -> bool {
        self.time == Some(Duration::ZERO) || self.bytes == Some(0)
    }
}

/// How far a topic has finished with its log.
#[derive(Clone, Copy, Debug)]
pub struct Consumed {
    /// The lowest mark-delete position of the durable subscriptions, if there are any.
    pub slowest: Option<Position>,
    /// The topic itself still needs the entries after this one.
    pub released: Position,
    /// The first entry that an attached reader has yet to get.
    pub reading: Position,
    /// Entries up to here were dropped by a policy, so no client will come back for them.
    pub dropped: Position,
}

impl Consumed {
    pub(super) fn covers(&self, ledger: &Ledger, ledgers: &Ledgers) -> bool {
        let passed = |mark: Position| {
            let next = ledgers.view().first_from(mark.next());
            mark >= ledger.last() || next.is_none_or(|next| next.ledger > ledger.id)
        };
        ledger.last() <= self.released
            && ledgers.ceiling.is_none_or(|it| it > ledger.last())
            && self.slowest.is_none_or(passed)
    }
}

pub(super) struct Retention {
    pub limits: RetentionLimits,
    /// Consumed ledgers get no grace, and the open one rolls over early.
    pub space_is_tight: bool,
    grace: Duration,
    /// The newest ledger that was closed because it was full.
    filled: Option<LedgerId>,
    /// When consumed ledgers that no subscription has moved past lose their grace.
    grace_ends: Option<Instant>,
    /// The wall-clock time at which the oldest ledger has been kept long enough.
    expires_ms: Option<u64>,
}

impl Retention {
    pub fn new(config: &Config, limits: RetentionLimits) -> Self {
        Self {
            limits,
            space_is_tight: false,
            grace: Duration::from_secs(config.policies.retention_check_interval_in_seconds.into()),
            filled: None,
            grace_ends: None,
            expires_ms: None,
        }
    }

    pub fn note_filled(&mut self, ledger: LedgerId) {
        self.filled = Some(ledger);
    }

    /// Takes the ledgers that may go off the list. Also says whether the open ledger should close, since
    /// space comes back only a ledger at a time.
    ///
    /// Unless `hurry` is set, a ledger that no subscription has moved past, or that a reader is still
    /// in, gets a grace period. Clients written for Pulsar count on that when they seek back or read
    /// just after a restart.
    pub fn trim(
        &mut self,
        ledgers: &mut Ledgers,
        consumed: Consumed,
        hurry: bool,
        now: Now,
    ) -> (Vec<Ledger>, bool) {
        let grace_ends = self.grace_ends.take();
        let hurry = hurry || self.space_is_tight || grace_ends.is_some_and(|at| at <= now.instant);
        self.expires_ms = None;
        let mut trimmed = Vec::new();
        while let Some(oldest) = ledgers.oldest()
            && let Some(closed_ms) = oldest.closed_ms
            && consumed.covers(oldest, ledgers)
        {
            let rest = ledgers.bytes() - oldest.bytes;
            if self.limits.bytes.is_none_or(|limit| rest < limit)
                && !self.has_expired(closed_ms, now)
            {
                break;
            }
            let left_behind = match consumed.slowest {
                Some(mark) => mark.ledger > oldest.id || consumed.dropped >= oldest.last(),
                None => self.filled >= Some(oldest.id),
            };
            if self.limits.keep_nothing()
                && !hurry
                && (!left_behind || consumed.reading <= oldest.last())
            {
                self.grace_ends = Some(grace_ends.unwrap_or(now.instant + self.grace));
                break;
            }
            trimmed.extend(ledgers.pop_oldest());
        }
        (trimmed, self.wants_rollover(ledgers, consumed, now))
    }

    /// If not yet, notes when it will have.
    fn has_expired(&mut self, written_ms: u64, now: Now) -> bool {
        let Some(time) = self.limits.time else {
            return false;
        };
        let expires_ms = written_ms.saturating_add(time.as_millis() as u64);
        let expired = time.is_zero() || expires_ms <= now.ms;
        self.expires_ms = self.expires_ms.or(Some(expires_ms).filter(|_| !expired));
        expired
    }

    fn wants_rollover(&mut self, ledgers: &Ledgers, consumed: Consumed, now: Now) -> bool {
        let open = ledgers
            .newest()
            .filter(|it| it.closed_ms.is_none() && it.entries > 0);
        let Some(open) =
            open.filter(|it| consumed.slowest.is_none_or(|mark| mark >= it.position(0)))
        else {
            return false;
        };
        if self.space_is_tight || self.limits.keep_nothing() {
            return self.space_is_tight || consumed.dropped >= open.last();
        }
        let most = self
            .limits
            .bytes
            .map(|limit| limit.max(MIN_SIZED_ROLLOVER_BYTES));
        most.is_some_and(|most| open.bytes >= most)
            || (consumed.slowest.is_none_or(|mark| mark >= open.last())
                && self.has_expired(ledgers.written_ms, now))
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.expires_ms
    }

    pub fn deadline(&self, now: Now) -> Option<Instant> {
        let expires = self.expires_ms.map(|ms| now.instant_at(ms));
        self.grace_ends.into_iter().chain(expires).min()
    }
}
