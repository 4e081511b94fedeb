//! What an operator sees of a subscription's cursor.

use super::Subscription;
use crate::{
    managed_ledger::{EntrySet, ManagedLedger, Records},
    names::Position,
};

#[derive(Clone, Debug)]
pub struct CursorReport {
    pub durable: bool,
    pub mark: Position,
    /// The next entry to be sent, or where it will be.
    pub read: Position,
    /// Beyond the mark.
    pub acknowledged: EntrySet,
    pub backlog: u64,
    /// The entries between the mark and `read`.
    pub entries_passed: u64,
    /// The last entry of the cursor's own ledger.
    pub ledger_end: Option<Position>,
    pub has_consumers: bool,
    pub wait: Option<Wait>,
}

/// What keeps a subscription from a consumer that has permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    NewEntry,
    Storage,
    /// Storage, for an entry that was delivered before.
    Redelivery,
}

impl CursorReport {
    /// For a place in the log that has nothing but a mark.
    pub(in crate::broker) fn at(mark: Position, log: &ManagedLedger) -> Self {
        let ledgers = log.ledgers();
        Self {
            durable: true,
            mark,
            read: ledgers.first_from(mark.next()).unwrap_or(mark.next()),
            acknowledged: EntrySet::default(),
            backlog: ledgers.entries_after(mark),
            entries_passed: 0,
            ledger_end: None,
            has_consumers: false,
            wait: None,
        }
    }
}

impl Subscription {
    pub fn cursor_report(&self, log: &ManagedLedger) -> CursorReport {
        let (acks, ledgers, mark) = (&self.cursor.acks, log.ledgers(), self.mark());
        let from = self.group.as_ref().map_or(mark.next(), |_| self.needed());
        let next = acks.next_unacknowledged(from, self.view(log));
        let read = next.unwrap_or(self.view(log).end().max(mark.next()));
        let has_permits = (self.group.as_ref()).is_some_and(|it| it.consumers.appetite() > 0);
        let was_sent = |at| acks.unfinished(at).is_some_and(|it| it.redeliveries > 0);
        let wait = match next {
            None => Some(Wait::NewEntry),
            Some(at) if !log.is_reading(at) => None,
            Some(at) if was_sent(at) => Some(Wait::Redelivery),
            Some(_) => Some(Wait::Storage),
        };
        let unread = ledgers.entries_after(read.previous());
        CursorReport {
            durable: self.is_durable(),
            mark,
            read,
            acknowledged: acks.acknowledged().clone(),
            backlog: self.backlog(ledgers),
            entries_passed: ledgers.entries_after(mark).saturating_sub(unread),
            ledger_end: self.cursor.records().and_then(Records::ledger_end),
            has_consumers: self.group.is_some(),
            wait: wait.filter(|_| has_permits),
        }
    }
}
