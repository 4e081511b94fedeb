//! The entries of a log as one consumer can see them.

use super::{Ledgers, compacted::Compacted};
use crate::names::Position;

/// Leaves out hidden entries, and ends before the ceiling. With a compacted ledger, it has that
/// ledger's entries up to the horizon and the log's from there on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) ledgers: &'a Ledgers,
    pub(super) compacted: Option<&'a Compacted>,
}

impl<'a> View<'a> {
    pub fn ledgers(self) -> &'a Ledgers {
        self.ledgers
    }

    /// The compacted ledger, if it is what has the entry at `position`.
    #[inline]
    pub(super) fn compacted_at(self, position: Position) -> Option<&'a Compacted> {
        self.compacted.filter(|it| position <= it.horizon)
    }

    /// The first entry at or after `from`.
    #[inline]
    pub fn first_from(self, mut from: Position) -> Option<Position> {
        if let Some(compacted) = self.compacted_at(from) {
            match compacted.positions.first_from(from) {
                None => from = compacted.horizon.next(),
                found => return found,
            }
        }
        let mut next = self.ledgers.first_from(from)?;
        while let Some(end) = self.ledgers.hidden.run_end(next) {
            next = self.ledgers.first_from(end.next())?;
        }
        self.ledgers
            .ceiling
            .is_none_or(|it| next < it)
            .then_some(next)
    }

    #[inline]
    pub fn contains(self, position: Position) -> bool {
        self.first_from(position) == Some(position)
    }

    /// The last entry at or before `until`.
    pub fn last_until(self, until: Position) -> Option<Position> {
        let until = self
            .ledgers
            .ceiling
            .map_or(until, |it| until.min(it.previous()));
        let mut last = self.ledgers.last_until(until);
        while let Some(hidden) = last.filter(|&it| self.ledgers.hidden.contains(it)) {
            last = self.ledgers.last_until(hidden.previous());
        }
        last.filter(|&it| self.compacted_at(it).is_none())
            .or_else(|| self.compacted?.positions.last_until(until))
    }

    /// The position from which entries have yet to become visible.
    pub fn end(self) -> Position {
        self.ledgers
            .ceiling
            .unwrap_or_else(|| self.mark_before(Position::LATEST).next())
    }

    /// The mark-delete position from which the next entry is the one at or after `start`. Unlike the
    /// other answers, it may lie on an entry that cannot be seen.
    pub fn mark_before(self, start: Position) -> Position {
        let compacted = self
            .compacted
            .and_then(|it| it.positions.last_until(start.previous()));
        let before = self.ledgers.last_until(start.previous()).max(compacted);
        before.unwrap_or(Position::EARLIEST)
    }
}
