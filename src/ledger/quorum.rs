//! Striping: which slots of an ensemble hold an entry. Entry `e` goes to the slots `(e + i) mod E`
//! for `i` below the write quorum, its write set.

use std::ops::{BitAnd, BitOr};

use super::{LedgerError, Quorum};
use crate::names::EntryId;

pub const MAX_ENSEMBLE: usize = u64::BITS as usize;

/// A set of places in an ensemble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots(u64);

impl Slots {
    pub fn insert(&mut self, slot: usize) {
        self.0 |= 1 << slot;
    }

    pub fn remove(&mut self, slot: usize) {
        self.0 &= !(1 << slot);
    }

    pub fn contains(self, slot: usize) -> bool {
        self.0 & 1 << slot != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Send {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&slot| self.contains(slot))
    }
}

impl BitAnd for Slots {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Slots {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<usize> for Slots {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        Self(slots.into_iter().fold(0, |bits, slot| bits | 1 << slot))
    }
}

impl Quorum {
    pub(super) fn check(self) -> Result<(), LedgerError> {
        let sizes = [1, self.ack, self.write, self.ensemble, MAX_ENSEMBLE];
        if sizes.is_sorted() {
            return Ok(());
        }
        Err(LedgerError::Invalid(format!(
            "ensemble {}, write quorum {} and ack quorum {} must each be at least the next, \
             and from 1 to {MAX_ENSEMBLE}",
            self.ensemble, self.write, self.ack
        )))
    }

    /// The `nth` slot of an entry's write set.
    pub(super) fn slot(self, entry: EntryId, nth: usize) -> usize {
        (entry.0.rem_euclid(self.ensemble as i64) as usize + nth) % self.ensemble
    }

    pub(super) fn write_set(self, entry: EntryId) -> Slots {
        (0..self.write).map(|nth| self.slot(entry, nth)).collect()
    }

    pub(super) fn holds(self, slot: usize, entry: EntryId) -> bool {
        self.write == self.ensemble
            || ((slot as i64 - entry.0).rem_euclid(self.ensemble as i64) as usize) < self.write
    }

    /// The distinct write sets of `count` entries from `first`.
    pub(super) fn write_sets(self, first: EntryId, count: usize) -> impl Iterator<Item = Slots> {
        let distinct = if self.write == self.ensemble {
            1
        } else {
            self.ensemble
        };
        (0..count.min(distinct)).map(move |nth| self.write_set(EntryId(first.0 + nth as i64)))
    }

    /// The slots that hold any of `count` entries from `first`.
    pub(super) fn holders(self, first: EntryId, count: usize) -> Slots {
        (self.write_sets(first, count)).fold(Slots::default(), Slots::bitor)
    }

    /// Whether `slots` include `needed` members of the write set of each of those entries.
    pub(super) fn covers(self, first: EntryId, count: usize, slots: Slots, needed: usize) -> bool {
        (self.write_sets(first, count)).all(|set| (set & slots).len() >= needed)
    }

    /// So many members of a write set leave the others short of an ack quorum.
    pub(super) fn veto(self) -> usize {
        self.write - self.ack + 1
    }
}
