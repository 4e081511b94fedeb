//! Entries on their way to consumers: the freshly confirmed tail, and what catch-up reads fetched.
//!
//! The unit is a run of consecutive entries that share a buffer, so evicting one frees what it was
//! charged for. Each topic evicts only its own runs, against a budget that all topics share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::Entry;
use crate::names::Position;

/// What an entry costs beyond its bytes: its `Entry`, and its ledger header in the same buffer.
const ENTRY_OVERHEAD_BYTES: usize = size_of::<Entry>() + 40;

#[derive(Clone, Copy, Debug)]
pub struct CacheStats {
    pub bytes: usize,
    pub inserted_entries: usize,
    pub removed_entries: usize,
    /// Runs that were dropped for want of room.
    pub evictions: usize,
}

pub(super) struct CacheBudget {
    limit: usize,
    lifetime: Duration,
    used: AtomicUsize,
    /// Topics whose cache is not empty.
    holders: AtomicUsize,
    inserted: AtomicUsize,
    removed: AtomicUsize,
    evictions: AtomicUsize,
}

impl CacheBudget {
    pub fn new(limit: usize, lifetime: Duration) -> Self {
        Self {
            limit,
            lifetime,
            used: AtomicUsize::new(0),
            holders: AtomicUsize::new(0),
            inserted: AtomicUsize::new(0),
            removed: AtomicUsize::new(0),
            evictions: AtomicUsize::new(0),
        }
    }

    pub fn stats(&self) -> CacheStats {
        CacheStats {
            bytes: self.used(),
            removed_entries: self.removed.load(Relaxed),
            inserted_entries: self.inserted.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Half of the budget goes to whoever comes first. The other half is for topics within an even
    /// share, so that one slow consumer cannot push the tails of other topics out.
    fn is_exceeded_by(&self, own: usize) -> bool {
        let (used, half) = (self.used(), self.limit / 2);
        used > self.limit || (used > half && own > half / self.holders.load(Relaxed).max(1))
    }
}

struct Run {
    entries: Vec<Entry>,
    bytes: usize,
    /// Its key in `by_age`.
    serial: u64,
    expires: Instant,
}

pub(super) struct Cache {
    budget: Arc<CacheBudget>,
    runs: BTreeMap<Position, Run>,
    by_age: BTreeMap<u64, Position>,
    next_serial: u64,
    bytes: usize,
}

impl Cache {
    pub fn new(budget: Arc<CacheBudget>) -> Self {
        Self {
            budget,
            runs: BTreeMap::new(),
            by_age: BTreeMap::new(),
            next_serial: 0,
            bytes: 0,
        }
    }

    /// The entry at `position` and those after it in the same run. Empty on a miss.
    pub fn run_from(&self, position: Position) -> &[Entry] {
        let Some((_, run)) = self.runs.range(..=position).next_back() else {
            return &[];
        };
        let found = run.entries.binary_search_by_key(&position, Entry::position);
        found.map_or(&[], |index| &run.entries[index..])
    }

    /// The bytes that it can count on keeping, with a margin for their overhead.
    pub fn share(&self) -> usize {
        self.budget.limit / 5 * 2 / self.budget.holders.load(Relaxed).max(1)
    }

    pub fn next_run_start(&self, after: Position) -> Option<Position> {
        self.runs.range(after.next()..).next().map(|(&at, _)| at)
    }

    /// Never refuses: what was just confirmed or read is dispatched before the next eviction.
    pub fn insert(&mut self, entries: Vec<Entry>, now: Instant) {
        let Some(first) = entries.first().map(Entry::position) else {
            return;
        };
        self.remove(first);
        let cost = |entry: &Entry| entry.stored_size() + ENTRY_OVERHEAD_BYTES;
        let run = Run {
            bytes: entries.iter().map(cost).sum(),
            entries,
            serial: self.next_serial,
            expires: now + self.budget.lifetime,
        };
        if self.runs.is_empty() {
            self.budget.holders.fetch_add(1, Relaxed);
        }
        self.next_serial += 1;
        self.bytes += run.bytes;
        self.budget.used.fetch_add(run.bytes, Relaxed);
        self.budget.inserted.fetch_add(run.entries.len(), Relaxed);
        self.by_age.insert(run.serial, first);
        self.runs.insert(first, run);
    }

    /// Drops the runs that end before `needed`, then the oldest while they are stale or too many.
    pub fn evict(&mut self, needed: Position, now: Instant) {
        while let Some((&first, run)) = self.runs.first_key_value()
            && run.entries.last().is_none_or(|e| e.position() < needed)
        {
            self.remove(first);
        }
        while let Some((first, run)) = self.oldest()
            && (run.expires <= now || self.budget.is_exceeded_by(self.bytes))
        {
            if run.expires > now {
                self.budget.evictions.fetch_add(1, Relaxed);
            }
            self.remove(first);
        }
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.oldest().map(|(_, run)| run.expires)
    }

    fn oldest(&self) -> Option<(Position, &Run)> {
        let (_, first) = self.by_age.first_key_value()?;
        Some((*first, &self.runs[first]))
    }

    fn remove(&mut self, first: Position) {
        let Some(run) = self.runs.remove(&first) else {
            return;
        };
        self.by_age.remove(&run.serial);
        self.bytes -= run.bytes;
        self.budget.used.fetch_sub(run.bytes, Relaxed);
        self.budget.removed.fetch_add(run.entries.len(), Relaxed);
        if self.runs.is_empty() {
            self.budget.holders.fetch_sub(1, Relaxed);
            // Emptied maps keep a kilobyte, which every idle topic would pay.
            (self.runs, self.by_age) = Default::default();
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        while let Some((&first, _)) = self.runs.first_key_value() {
            self.remove(first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::testing::entry, *};

    const LIFETIME: Duration = Duration::from_secs(1);

    fn run(first: i64) -> Vec<Entry> {
        let at = |id| entry(Position::new(1, id), "key", None);
        (first..first + 10).map(at).collect()
    }

    fn holds(cache: &Cache, id: i64) -> bool {
        !cache.run_from(Position::new(1, id)).is_empty()
    }

    #[test]
    fn a_run_stays_until_it_is_passed_or_stale() {
        let (now, budget) = (Instant::now(), CacheBudget::new(1 << 20, LIFETIME));
        let mut cache = Cache::new(Arc::new(budget));
        cache.insert(run(0), now);
        cache.insert(run(10), now);
        cache.evict(Position::new(1, 19), now);
        assert!(!holds(&cache, 9) && holds(&cache, 19) && !holds(&cache, 20));
        cache.evict(Position::EARLIEST, now + LIFETIME);
        assert_eq!((cache.budget.used(), cache.next_expiry()), (0, None));
    }

    #[test]
    fn a_stalled_topic_leaves_room_for_the_tails_of_others() {
        let (now, limit) = (Instant::now(), 20_000);
        let budget = Arc::new(CacheBudget::new(limit, LIFETIME));
        let (mut stalled, mut other) = (Cache::new(budget.clone()), Cache::new(budget.clone()));
        for first in (0..1000).step_by(10) {
            stalled.insert(run(first), now);
            stalled.evict(Position::EARLIEST, now);
            assert!(budget.used() <= limit);
        }
        other.insert(run(0), now);
        other.evict(Position::EARLIEST, now);
        assert!(holds(&other, 0));
        drop((stalled, other));
        assert_eq!(budget.used(), 0);
    }
}
