//! Reading a log beside its topic. A scan has a copy of the ledger list, so the topic carries on
//! meanwhile, and what it confirms later is no part of the scan.

use std::{ops::RangeInclusive, sync::Arc};

use super::{
    Entry, Ledgers, LogError, LogStore, View,
    compacted::Compacted,
    ledgers::Ledger,
    reads::{read_range, read_towards},
};
use crate::names::{EntryId, Position, TopicName};

const ENTRIES_PER_READ: i64 = 8192;

/// Entries of a topic in order. A clone goes on from the same place by itself.
#[derive(Clone)]
pub struct Scan {
    pub(super) topic: TopicName,
    pub(super) store: LogStore,
    pub(super) ledgers: Ledgers,
    pub(super) compacted: Option<Arc<Compacted>>,
    pub(super) from: Position,
}

impl Scan {
    fn view(&self) -> View<'_> {
        View {
            ledgers: &self.ledgers,
            compacted: self.compacted.as_deref(),
        }
    }

    /// The next entries, about a megabyte of them. None at the end.
    pub async fn next(&mut self) -> Result<Vec<Entry>, LogError> {
        let mut entries = self.read(ENTRIES_PER_READ).await?;
        self.from = entries.last().map_or(self.from, |it| it.position().next());
        entries.retain(|entry| self.view().contains(entry.position()));
        Ok(entries)
    }

    /// The next entry alone.
    pub async fn first(self) -> Result<Option<Entry>, LogError> {
        Ok(self.read(1).await?.pop())
    }

    async fn read(&self, count: i64) -> Result<Vec<Entry>, LogError> {
        let view = self.view();
        let Some(first) = view.first_from(self.from) else {
            return Ok(Vec::new());
        };
        match (view.compacted_at(first), self.ledgers.get(first.ledger)) {
            (Some(compacted), _) => compacted.read(compacted.number_of(first), count).await,
            (None, Some(ledger)) => {
                let last = EntryId((first.entry.0 + count).min(ledger.entries) - 1);
                self.read_from(ledger, first.entry..=last, ledger.last().entry)
                    .await
            }
            (None, None) => Ok(Vec::new()),
        }
    }

    /// The ledger may have left the bookies for tiered storage since the scan began.
    pub(super) async fn read_from(
        &self,
        ledger: &Ledger,
        entries: RangeInclusive<EntryId>,
        until: EntryId,
    ) -> Result<Vec<Entry>, LogError> {
        let error = match read_towards(&self.store, ledger, entries.clone(), until).await {
            Err(error) if ledger.cold().is_none() => error,
            outcome => return outcome,
        };
        let stored = self.store.stored(&self.topic).await.ok().flatten();
        let mut listed = stored.iter().flat_map(|it| &it.info.ledgers);
        let now = listed
            .find(|it| it.ledger_id == ledger.id.0)
            .and_then(Ledger::from_info);
        match now.filter(|it| it.cold().is_some()) {
            Some(moved) => Box::pin(read_towards(&self.store, &moved, entries, until)).await,
            None => Err(error),
        }
    }

    /// The first entry published at or after `time_ms`, or else the position just past the last one.
    ///
    /// Within a ledger this is a binary search, as in Pulsar: it takes publish times to rise, and is
    /// off by as much as the clocks of the producers disagree.
    pub async fn first_published_from(self, time_ms: u64) -> Result<Position, LogError> {
        let is_late = |entry: &Entry| entry.publish_time_ms() >= time_ms;
        if let Some(compacted) = &self.compacted
            && let Some(found) =
                bisect(0..compacted.entries, |n| compacted.read(n, 1), is_late).await?
        {
            return Ok(found.position());
        }
        for ledger in self.ledgers.iter().filter(|ledger| ledger.entries > 0) {
            match &ledger.publish_times {
                Some(times) if *times.end() < time_ms => continue,
                Some(times) if *times.start() >= time_ms => return Ok(ledger.position(0)),
                _ => {}
            }
            let read = |n| read_range(&self.store, ledger, EntryId(n), EntryId(n));
            if let Some(found) = bisect(0..ledger.entries, read, is_late).await? {
                return Ok(found.position());
            }
        }
        Ok(self.view().mark_before(Position::LATEST).next())
    }

    /// The first entry from here on that the broker stored after `time_ms`, hidden or not, or else the
    /// position just past the last one.
    pub async fn first_stored_after(
        self,
        time_ms: u64,
    ) -> Result<(Position, Option<u64>), LogError> {
        let is_late = |entry: &Entry| entry.broker_time_ms() > time_ms;
        let mut from = self.from;
        while let Some(first) = self.ledgers.first_from(from)
            && let Some(ledger) = self.ledgers.get(first.ledger)
        {
            from = ledger.last().next();
            if ledger.closed_ms.is_some_and(|closed| closed <= time_ms) {
                continue;
            }
            let read = |n| read_range(&self.store, ledger, EntryId(n), EntryId(n));
            // Usually the very first is young enough.
            for range in [
                first.entry.0..first.entry.0 + 1,
                first.entry.0 + 1..ledger.entries,
            ] {
                if let Some(found) = bisect(range, read, is_late).await? {
                    return Ok((found.position(), Some(found.broker_time_ms())));
                }
            }
        }
        Ok((from, None))
    }
}

/// The first entry of `numbers` that is late, given that all after it are too.
pub(super) async fn bisect<F: Future<Output = Result<Vec<Entry>, LogError>>>(
    mut numbers: std::ops::Range<i64>,
    read: impl Fn(i64) -> F,
    is_late: impl Fn(&Entry) -> bool,
) -> Result<Option<Entry>, LogError> {
    let mut found = None;
    while !numbers.is_empty() {
        let middle = numbers.start.midpoint(numbers.end);
        match read(middle).await?.pop().filter(&is_late) {
            Some(late) => (found, numbers.end) = (Some(late), middle),
            None => numbers.start = middle + 1,
        }
    }
    Ok(found)
}
