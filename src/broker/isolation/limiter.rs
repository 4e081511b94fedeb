//! Token buckets, and the turns of those who wait for them.
//!
//! A bucket holds one period's worth and refills steadily. An entry is never split, so it may leave a
//! bucket in debt, which later entries wait out. Whoever finds a bucket empty is given a turn after
//! those of the others, and may send at that turn whatever the level. So no one starves, and over
//! time the rate is exact. Nothing here has a timer.

use std::{sync::OnceLock, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{broker::stats::Traffic, policy::Rate};

/// The shortest wait, and the least that a turn is worth.
const TURN: Duration = Duration::from_millis(5);
/// A limit that others share may be raised with no word to those who wait, so they look this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// Keeps the sums of instants in range, whatever the rate and the debt.
const LONGEST_WAIT_SECONDS: f64 = 1e9;

/// Whose limit it is.
#[derive(Clone, Copy)]
pub enum Scope {
    Subscription,
    Topic,
    Group,
    Broker,
}

const SCOPES: usize = 4;

/// Messages, then bytes.
type Both<T> = [T; 2];

/// A rate as settings and resource groups give it, where 0 or less is no limit.
pub fn per_second(messages: i64, bytes: i64) -> Option<Rate> {
    let limit = |it: i64| u64::try_from(it).ok().filter(|&it| it > 0);
    (messages > 0 || bytes > 0).then(|| Rate {
        messages: limit(messages),
        bytes: limit(bytes),
        period: Duration::from_secs(1),
        above_publish_rate: false,
    })
}

/// It is told its rate at each use, and takes no memory before the first.
#[derive(Default)]
pub struct Bucket(OnceLock<Box<Mutex<Level>>>);

struct Level {
    rate: Rate,
    /// Infinite where there is no limit.
    tokens: Both<f64>,
    at: Instant,
    next_turn: Instant,
}

#[derive(Clone, Copy)]
pub struct Limit<'a> {
    bucket: &'a Bucket,
    rate: Rate,
    /// Infinite where there is no limit.
    capacity: Both<f64>,
    per_second: Both<f64>,
}

impl Bucket {
    /// `published` is asked only for a rate that counts on top of it.
    pub fn limit(&self, rate: Rate, published: impl FnOnce() -> Traffic) -> Limit<'_> {
        let seconds = rate.period.max(TURN).as_secs_f64();
        let above = rate.above_publish_rate.then(published).unwrap_or_default();
        let capacity = [
            (rate.messages, above.message_rate),
            (rate.bytes, above.byte_rate),
        ]
        .map(|(own, above)| own.map_or(f64::INFINITY, |it| it.max(1) as f64 + above * seconds));
        Limit {
            bucket: self,
            rate,
            capacity,
            per_second: capacity.map(|it| it / seconds),
        }
    }
}

impl<'a> Limit<'a> {
    fn level(&self, now: Instant) -> MutexGuard<'a, Level> {
        let full = || Level {
            rate: self.rate,
            tokens: self.capacity,
            at: now,
            next_turn: now,
        };
        let shared = self.bucket.0.get_or_init(|| Box::new(Mutex::new(full())));
        let mut level = shared.lock();
        if level.rate != self.rate {
            (level.rate, level.next_turn) = (self.rate, now);
            level.tokens = level.tokens.map(|it| it.max(0.0));
        }
        let seconds = now.saturating_duration_since(level.at).as_secs_f64();
        level.at = level.at.max(now);
        for (unit, tokens) in level.tokens.iter_mut().enumerate() {
            *tokens = match self.capacity[unit] {
                f64::INFINITY => f64::INFINITY,
                capacity => capacity.min(whole_if_close(*tokens + seconds * self.per_second[unit])),
            };
        }
        level
    }

    /// Takes one message's token, if there is one.
    pub fn take_one(&self, now: Instant) -> bool {
        let [messages, _] = &mut self.level(now).tokens;
        let has_one = *messages >= 1.0;
        *messages -= f64::from(has_one);
        has_one
    }

    /// Whether the bucket is as good as one that was never used.
    pub fn is_full(&self, now: Instant) -> bool {
        self.level(now).tokens == self.capacity
    }

    /// With half of its tokens unused, the turns that it has given out have no point.
    fn has_plenty(&self, now: Instant) -> bool {
        let mut level = self.level(now);
        let plenty = |unit: usize| level.tokens[unit] >= (self.capacity[unit] / 2.0).max(1.0);
        let has_plenty = plenty(0) && plenty(1);
        if has_plenty {
            level.next_turn = now;
        }
        has_plenty
    }

    fn give_turn(&self, level: &mut Level, now: Instant) -> Instant {
        let time_for = |tokens: f64, unit: usize| {
            let seconds = tokens.max(0.0) / self.per_second[unit];
            Duration::from_secs_f64(seconds.min(LONGEST_WAIT_SECONDS))
        };
        let [messages, bytes] = [0, 1].map(|unit| time_for(1.0 - level.tokens[unit], unit));
        let turn = (now + messages.max(bytes).max(TURN)).max(level.next_turn);
        level.next_turn = turn + time_for(1.0, 0).max(TURN);
        turn
    }
}

/// Ten refills of a tenth fall just short of one token, which would cost a sender its turn.
fn whole_if_close(tokens: f64) -> f64 {
    if tokens.ceil() - tokens < 1e-9 {
        tokens.ceil()
    } else {
        tokens
    }
}

/// The limits that hold for one sender.
#[derive(Clone, Copy, Default)]
pub struct Limits<'a>([Option<Limit<'a>>; SCOPES]);

impl<'a> Limits<'a> {
    #[inline]
    pub fn add(
        &mut self,
        scope: Scope,
        bucket: &'a Bucket,
        rate: Option<Rate>,
        published: impl FnOnce() -> Traffic,
    ) {
        if let Some(rate) = rate {
            self.0[scope as usize] = Some(bucket.limit(rate, published));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }
}

/// What may be sent in one go. The last entry may overdraw it.
pub struct Allowance {
    granted: Both<u64>,
    spent: Both<u64>,
}

impl Allowance {
    #[inline]
    pub fn is_left(&self) -> bool {
        self.spent[0] < self.granted[0] && self.spent[1] < self.granted[1]
    }

    #[inline]
    pub fn spend(&mut self, messages: u32, bytes: usize) {
        self.spent[0] += u64::from(messages);
        self.spent[1] += bytes as u64;
    }

    pub fn messages(&self) -> u64 {
        self.granted[0]
    }
}

/// For each scope, whether it has run out of messages and of bytes.
#[derive(Clone, Copy, Default)]
pub struct Shortage([Both<bool>; SCOPES]);

impl Shortage {
    pub fn of(&self, scope: Scope) -> Both<bool> {
        self.0[scope as usize]
    }
}

#[derive(Clone, Copy)]
struct Wait {
    turn: Instant,
    look_at: Instant,
    shortage: Shortage,
}

/// One sender's place in the queues of its limits.
#[derive(Clone, Copy, Default)]
pub struct Pacer(Option<Wait>);

impl Pacer {
    /// To be followed by `settle`.
    pub fn allowance(&mut self, limits: &Limits<'_>, now: Instant) -> Allowance {
        let (mut granted, spent) = ([u64::MAX; 2], [0; 2]);
        let has_turn = self.0.is_some_and(|it| it.turn <= now);
        if let Some(wait) = self.0.as_mut().filter(|_| !has_turn) {
            let is_short = |(limit, short): (&Option<Limit<'_>>, Both<bool>)| {
                short.contains(&true) && limit.is_some_and(|it| !it.has_plenty(now))
            };
            if limits.0.iter().zip(wait.shortage.0).any(is_short) {
                if wait.look_at <= now {
                    wait.look_at = now + LOOK_AGAIN;
                }
                let granted = [0; 2];
                return Allowance { granted, spent };
            }
        }
        self.0 = None;
        for limit in limits.0.iter().flatten() {
            let tokens = limit.level(now).tokens;
            for (unit, granted) in granted.iter_mut().enumerate() {
                let worth = (limit.per_second[unit] * TURN.as_secs_f64()).max(1.0);
                let least = if has_turn { worth } else { 0.0 };
                *granted = (*granted).min(tokens[unit].max(least) as u64);
            }
        }
        Allowance { granted, spent }
    }

    /// Pays for what was sent. With `wants_more` it queues for a turn, and says why if it had none yet.
    pub fn settle(
        &mut self,
        limits: &Limits<'_>,
        allowance: &Allowance,
        wants_more: bool,
        now: Instant,
    ) -> Option<Shortage> {
        if self.0.is_some() {
            return None;
        }
        let (mut turn, mut shortage) = (now + TURN, Shortage::default());
        for (limit, short) in limits.0.iter().zip(&mut shortage.0) {
            let Some(limit) = limit else { continue };
            let mut level = limit.level(now);
            level.tokens = [0, 1].map(|unit| level.tokens[unit] - allowance.spent[unit] as f64);
            *short = level.tokens.map(|it| it < 1.0);
            if wants_more && short.contains(&true) {
                turn = turn.max(limit.give_turn(&mut level, now));
            }
        }
        self.0 = wants_more.then(|| Wait {
            turn,
            look_at: now + LOOK_AGAIN,
            shortage,
        });
        wants_more.then_some(shortage)
    }

    /// When to ask for an allowance again.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.map(|it| it.turn.min(it.look_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Senders that always want more, each with entries of its own number of messages.
    fn race(rate: impl Fn(Duration) -> Option<Rate>, batches: &[u32], seconds: u64) -> Vec<u64> {
        let (bucket, start) = (Bucket::default(), Instant::now());
        let mut senders = Vec::from_iter(batches.iter().map(|&it| (it, Pacer::default(), 0)));
        loop {
            let due = |pacer: &Pacer| pacer.deadline().unwrap_or(start);
            let (batch, pacer, sent) = senders.iter_mut().min_by_key(|it| due(&it.1)).unwrap();
            let now = due(pacer);
            if now - start > Duration::from_secs(seconds) {
                return senders.iter().map(|it| it.2).collect();
            }
            let mut limits = Limits::default();
            limits.add(Scope::Group, &bucket, rate(now - start), Traffic::default);
            let mut allowance = pacer.allowance(&limits, now);
            while allowance.is_left() {
                allowance.spend(*batch, *batch as usize * 10);
                *sent += u64::from(*batch);
            }
            pacer.settle(&limits, &allowance, true, now);
        }
    }

    #[test]
    fn senders_share_a_rate_evenly_and_keep_to_it() {
        for (messages, bytes, batch) in [(10, 0, 1), (100, 0, 100), (0, 100_000, 7), (3, 5, 1)] {
            let sent = race(|_| per_second(messages, bytes), &[batch; 4], 200);
            let rates = [messages as f64, bytes as f64 / 10.0];
            let rate = rates.into_iter().filter(|&it| it > 0.0).fold(1e9, f64::min);
            let total = sent.iter().sum::<u64>() as f64;
            let slack = 5.0 * f64::from(batch) + rate / 10.0;
            assert!((total - 201.0 * rate).abs() <= slack, "{sent:?} at {rate}");
            assert!(sent.iter().all(|&it| it as f64 > total / 5.0), "{sent:?}");
        }
    }

    #[test]
    fn a_raised_rate_ends_a_long_wait() {
        let rate = |age: Duration| per_second(if age.as_secs() < 5 { 1 } else { 10_000 }, 0);
        let sent = race(rate, &[1000], 10);
        assert!((40_000..=65_000).contains(&sent[0]), "{sent:?}");
    }
}
