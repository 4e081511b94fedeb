//! Deduplication: the highest sequence id of each producer name.

use std::collections::BTreeMap;

use super::sends::Facts;
use crate::{config::Config, managed_ledger::proto::checkpoint_record};

#[derive(Clone, Copy, Default)]
struct Seen {
    /// Of the entries that were given to the log, and of those that it has confirmed.
    accepted: Option<u64>,
    stored: Option<u64>,
    last_used_ms: u64,
}

#[derive(Default)]
pub(super) struct Dedup(BTreeMap<Box<[u8]>, Seen>);

impl Dedup {
    fn seen(&mut self, name: &[u8], now_ms: u64) -> &mut Seen {
        if !self.0.contains_key(name) {
            self.0.insert(name.into(), Seen::default());
        }
        let seen = self.0.get_mut(name).expect("it was just inserted");
        seen.last_used_ms = now_ms;
        seen
    }

    /// Whether the entry is new. The original of one that is not may still be waiting for the log.
    pub fn accept(&mut self, entry: &Facts<'_>, now_ms: u64) -> bool {
        let seen = self.seen(entry.producer, now_ms);
        let is_new = Some(entry.sequence) > seen.accepted;
        if is_new {
            seen.accepted = seen.accepted.max(entry.uses_up);
        }
        is_new
    }

    pub fn note_stored(&mut self, entry: &Facts<'_>, now_ms: u64) {
        let seen = self.seen(entry.producer, now_ms);
        seen.stored = seen.stored.max(entry.uses_up);
        seen.accepted = seen.accepted.max(seen.stored);
    }

    /// The log has dropped what it had not confirmed, so resends of that are no duplicates.
    pub fn forget_unstored(&mut self) {
        self.0.values_mut().for_each(|it| it.accepted = it.stored);
    }

    pub fn note_detached(&mut self, name: &str, now_ms: u64) {
        if let Some(seen) = self.0.get_mut(name.as_bytes()) {
            seen.last_used_ms = now_ms;
        }
    }

    pub fn last_sequence(&self, name: &str) -> Option<u64> {
        self.0.get(name.as_bytes())?.accepted
    }

    /// Forgets names that have gone unused, and the longest unused beyond the limit.
    pub fn prune(&mut self, config: &Config, now_ms: u64, is_attached: impl Fn(&[u8]) -> bool) {
        let timeout_ms = u64::from(
            config
                .messaging
                .broker_deduplication_producer_inactivity_timeout_minutes,
        ) * 60_000;
        let mut times = Vec::from_iter(self.0.values().map(|it| it.last_used_ms));
        times.sort_unstable();
        let excess = times.len().checked_sub(
            config
                .messaging
                .broker_deduplication_max_number_of_producers as usize
                + 1,
        );
        let oldest = excess
            .map_or(0, |last| times[last] + 1)
            .max(now_ms.saturating_sub(timeout_ms));
        self.0.retain(|name, it| {
            it.last_used_ms >= oldest || it.accepted != it.stored || is_attached(name)
        });
    }

    pub fn encode(&self) -> Vec<checkpoint_record::Producer> {
        let encode = |(name, seen): (&[u8], &Seen)| {
            Some(checkpoint_record::Producer {
                name: name.to_vec(),
                sequence_id: seen.stored?,
            })
        };
        self.0
            .iter()
            .filter_map(|(name, seen)| encode((name, seen)))
            .collect()
    }

    /// Any of them may have been attached to the last, so all count as just used.
    pub fn decode(stored: Vec<checkpoint_record::Producer>, now_ms: u64) -> Self {
        let decode = |each: checkpoint_record::Producer| {
            let seen = Seen {
                accepted: Some(each.sequence_id),
                stored: Some(each.sequence_id),
                last_used_ms: now_ms,
            };
            (each.name.into(), seen)
        };
        Self(stored.into_iter().map(decode).collect())
    }
}
