//! Identifiers of ledgers, entries and bookies. They are signed, as in BookKeeper.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LedgerId(pub i64);

/// Counts from 0 within a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntryId(pub i64);

impl EntryId {
    /// Before the first entry: the last entry of an empty ledger.
    pub const NONE: Self = Self(-1);
    pub const FIRST: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// A place in a topic. Positions order as the log does; there need not be an entry at one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub ledger: LedgerId,
    pub entry: EntryId,
}

impl Position {
    /// Before every entry of every topic.
    pub const EARLIEST: Self = Self::new(-1, -1);
    /// After every entry of every topic.
    pub const LATEST: Self = Self::new(i64::MAX, i64::MAX);

    pub const fn new(ledger: i64, entry: i64) -> Self {
        Self {
            ledger: LedgerId(ledger),
            entry: EntryId(entry),
        }
    }

    /// The following entry id of the same ledger.
    pub fn next(self) -> Self {
        Self::new(self.ledger.0, self.entry.next().0)
    }

    /// The preceding entry id of the same ledger.
    pub fn previous(self) -> Self {
        Self::new(self.ledger.0, self.entry.0.saturating_sub(1))
    }
}

/// On the wire, the most and the least bits of a transaction's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId {
    pub coordinator: u64,
    pub number: u64,
}

impl TxnId {
    #[inline]
    pub fn from_bits(most: Option<u64>, least: Option<u64>) -> Option<Self> {
        Some(Self {
            coordinator: most?,
            number: least?,
        })
    }
}

impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.coordinator, self.number)
    }
}

/// Names a bookie in ledger metadata. It belongs to the bookie's data, not to an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BookieId(pub Arc<str>);

impl fmt::Display for LedgerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.ledger, self.entry)
    }
}

impl fmt::Display for BookieId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
