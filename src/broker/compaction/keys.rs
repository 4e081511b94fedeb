//! The newest message of each key whose hash is in a range. The range narrows whenever the table is
//! full, so memory is fixed. Keys are compared whole: equal hashes never merge them.

use std::hash::{BuildHasher, RandomState};

/// A record is the key's length, its value and the key.
const HEADER_BYTES: usize = 12;
const VACANT: u32 = u32::MAX;
/// The value of a key that has no survivor.
const NOBODY: u64 = u64::MAX;
const MIN_SLOTS: usize = 16;

pub struct KeyTable {
    /// Random, so that nobody can choose keys that fall into one range.
    hasher: RandomState,
    lowest_hash: u64,
    highest_hash: u64,
    records: Vec<u8>,
    max_record_bytes: usize,
    /// Offsets of records, placed by linear probing. At most three quarters are taken.
    slots: Vec<u32>,
    max_slots: usize,
    keys: usize,
}

/// The key and value of the record at `offset`.
fn record(records: &[u8], offset: usize) -> Option<(&[u8], u64)> {
    let (length, rest) = records.get(offset..)?.split_first_chunk()?;
    let (value, rest) = rest.split_first_chunk()?;
    Some((
        &rest[..u32::from_ne_bytes(*length) as usize],
        u64::from_ne_bytes(*value),
    ))
}

impl KeyTable {
    /// Only a single key that is larger than `bytes` makes it take more.
    pub fn new(bytes: usize) -> Self {
        let max_slots = (bytes / 5 / size_of::<u32>()).max(MIN_SLOTS);
        let max_record_bytes = bytes - bytes / 5;
        Self {
            hasher: RandomState::new(),
            lowest_hash: 0,
            highest_hash: u64::MAX,
            // Reserved once, since growing would need both sizes. Untouched pages cost nothing.
            records: Vec::with_capacity(max_record_bytes),
            max_record_bytes,
            slots: {
                let mut slots = Vec::with_capacity(max_slots);
                slots.resize(MIN_SLOTS, VACANT);
                slots
            },
            max_slots,
            keys: 0,
        }
    }

    /// Notes the key's newest message so far: the number of one to keep, or `None`.
    pub fn set(&mut self, key: &[u8], survivor: Option<u64>) {
        let (hash, value) = (
            self.hasher.hash_one(key),
            survivor.unwrap_or(NOBODY).to_ne_bytes(),
        );
        while (self.lowest_hash..=self.highest_hash).contains(&hash) {
            let slot = self.slot_of(hash, key);
            if self.slots[slot] != VACANT {
                let offset = self.slots[slot] as usize;
                return self.records[offset + 4..offset + HEADER_BYTES].copy_from_slice(&value);
            }
            if survivor.is_none() {
                return;
            }
            let crowded = (self.keys + 1) * 4 > self.slots.len() * 3;
            let full = self.records.len() + HEADER_BYTES + key.len() > self.max_record_bytes;
            if crowded && self.slots.len() < self.max_slots {
                self.rebuild((self.slots.len() * 2).min(self.max_slots));
            } else if crowded || (full && self.keys > 0 && self.lowest_hash < self.highest_hash) {
                self.highest_hash -= (self.highest_hash - self.lowest_hash).div_ceil(4);
                self.rebuild(self.slots.len());
            } else {
                self.slots[slot] = self.records.len() as u32;
                self.records.extend((key.len() as u32).to_ne_bytes());
                self.records.extend(value);
                self.records.extend(key);
                self.keys += 1;
                return;
            }
        }
    }

    pub fn survivors(&self) -> impl Iterator<Item = u64> {
        let records = self.slots.iter().filter(|&&offset| offset != VACANT);
        let records = records.filter_map(|&offset| record(&self.records, offset as usize));
        records
            .map(|(_, value)| value)
            .filter(|&value| value != NOBODY)
    }

    /// The table for the hashes that follow, if any are left.
    pub fn into_next_range(mut self) -> Option<Self> {
        // A little wider than the last, which was narrowed to fit and may have been unlucky.
        let width = self.highest_hash - self.lowest_hash;
        self.lowest_hash = self.highest_hash.checked_add(1)?;
        self.highest_hash = (self.lowest_hash.saturating_add(width)).saturating_add(width / 3 + 1);
        self.records.clear();
        self.rebuild(self.slots.len());
        Some(self)
    }

    /// The slot that holds `key`, or the vacant one where it belongs.
    fn slot_of(&self, hash: u64, key: &[u8]) -> usize {
        let mut slot = hash as usize % self.slots.len();
        while self.slots[slot] != VACANT
            && record(&self.records, self.slots[slot] as usize).is_some_and(|(it, _)| it != key)
        {
            slot = (slot + 1) % self.slots.len();
        }
        slot
    }

    /// Drops the keys that are out of range or have no survivor, in place.
    fn rebuild(&mut self, slots: usize) {
        self.slots.clear();
        self.slots.resize(slots, VACANT);
        self.keys = 0;
        let (mut from, mut to) = (0, 0);
        while let Some((key, value)) = record(&self.records, from) {
            let (hash, size) = (self.hasher.hash_one(key), HEADER_BYTES + key.len());
            if hash <= self.highest_hash && value != NOBODY {
                let slot = self.slot_of(hash, key);
                self.slots[slot] = to as u32;
                self.records.copy_within(from..from + size, to);
                to += size;
                self.keys += 1;
            }
            from += size;
        }
        self.records.truncate(to);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_settled_in_one_range_and_memory_never_grows() {
        let (mut next, mut found, mut ranges) = (Some(KeyTable::new(16 << 10)), Vec::new(), 0);
        while let Some(mut table) = next {
            for number in 0..10_000_u64 {
                table.set((number % 5000).to_string().as_bytes(), Some(number));
            }
            assert!(table.records.capacity() + 4 * table.slots.capacity() <= 16 << 10);
            found.extend(table.survivors());
            (next, ranges) = (table.into_next_range(), ranges + 1);
        }
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(5000..10_000));
        assert!((5..20).contains(&ranges), "{ranges} ranges");
    }
}
