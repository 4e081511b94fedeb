//! What an operator sees of an open log, and does to it.

use std::collections::BTreeMap;

use super::ManagedLedger;
use crate::{
    ledger::Quorum,
    managed_ledger::{Consumed, ledgers::Ledger, properties},
    names::{LedgerId, Position},
};

#[derive(Clone, Copy, Debug)]
pub struct LedgerSize {
    pub id: LedgerId,
    pub entries: u64,
    pub bytes: u64,
    pub is_offloaded: bool,
    pub is_on_bookies: bool,
}

impl LedgerSize {
    pub fn on_bookies(id: LedgerId, entries: i64, bytes: u64) -> Self {
        Self {
            id,
            entries: entries.cast_unsigned(),
            bytes,
            is_offloaded: false,
            is_on_bookies: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogState {
    /// The newest ledger takes entries.
    Open,
    /// The next entry opens a ledger.
    Closed,
    /// Entries are waiting for a ledger.
    Opening,
    Terminated,
}

#[derive(Clone, Debug)]
pub struct LogReport {
    pub state: LogState,
    /// Oldest first.
    pub ledgers: Vec<LedgerSize>,
    pub compacted: Option<LedgerSize>,
    /// Since the log was opened.
    pub entries_added: u64,
    /// Appended and not confirmed.
    pub entries_pending: usize,
    pub creation_failed_ms: Option<u64>,
}

impl ManagedLedger {
    pub fn report(&self) -> LogReport {
        let state = match &self.appender {
            _ if self.list.terminated.is_some() => LogState::Terminated,
            Some(_) => LogState::Open,
            None if self.queue.is_empty() => LogState::Closed,
            None => LogState::Opening,
        };
        let size = |it: &Ledger| LedgerSize {
            is_offloaded: it.cold().is_some(),
            is_on_bookies: it.is_on_bookies(),
            ..LedgerSize::on_bookies(it.id, it.entries, it.bytes)
        };
        let ledgers = self.ledgers.iter().filter(|_| self.topic.is_persistent());
        let unconfirmed = self.appender.as_ref().map_or(0, |it| it.unconfirmed());
        LogReport {
            state,
            ledgers: Vec::from_iter(ledgers.map(size)),
            compacted: (self.compacted.as_ref())
                .map(|(it, _)| LedgerSize::on_bookies(it.ledger, it.entries, it.bytes)),
            entries_added: self.entries_added,
            entries_pending: self.queue.len() + unconfirmed,
            creation_failed_ms: self.creation_failed_ms,
        }
    }

    /// `None` for a non-persistent topic, and for a log that Pulsar created.
    pub fn created_ms(&self) -> Option<u64> {
        properties::number(&self.list.properties, properties::CREATED)
    }

    /// Whether a read that starts at this entry is under way.
    pub fn is_reading(&self, position: Position) -> bool {
        let compacted = self.compacted.as_ref();
        self.shelf.is_reading(position) || compacted.is_some_and(|(_, it)| it.is_reading(position))
    }

    pub fn user_properties(&self) -> BTreeMap<String, String> {
        properties::of_user(&self.list.properties)
    }

    /// Replaces them all.
    pub fn set_user_properties(&mut self, user: BTreeMap<String, String>) {
        properties::set_user(&mut self.list.properties, user);
        self.list.changes += 1;
    }

    /// Holds for every later entry, and for the later records of the topic's cursors. The log must
    /// have been opened on a store from `LogStore::for_topic`.
    pub fn set_quorum(&mut self, quorum: Option<Quorum>) {
        self.store.set_quorum(quorum);
        self.follow_quorum();
    }

    pub(super) fn follow_quorum(&mut self) {
        if (self.appender.as_ref()).is_some_and(|it| it.quorum() != self.store.quorum()) {
            self.roll_over();
        }
    }

    /// The open ledger takes no more entries, and closes once those that it has are confirmed.
    /// Returns a position after every entry that is written, and before any that will be.
    pub fn roll_over(&mut self) -> Position {
        match &mut self.appender {
            Some(appender) if appender.has_unconfirmed() => appender.cut_short(),
            _ => self.retire_appender(),
        }
        match self.ledgers.newest() {
            Some(newest) => newest.position(i64::MAX),
            None => self.view(true).mark_before(Position::LATEST),
        }
    }

    /// Gives up the consumed ledgers that end by `end`, whatever retention would keep.
    pub fn truncate(&mut self, end: Position, consumed: Consumed) {
        while let Some(oldest) = self.ledgers.oldest()
            && oldest.closed_ms.is_some()
            && oldest.last() <= end
            && consumed.covers(oldest, &self.ledgers)
        {
            let gone = self.ledgers.pop_oldest();
            gone.inspect(|it| self.list.drop_ledger(it));
        }
    }

    /// As `last_change`, and stands for every rollover and trim so far too.
    pub fn last_change_of_ledgers(&mut self) -> u64 {
        self.list.changes += u64::from(self.list.has_changed() || self.list.is_storing());
        self.list.changes
    }
}
