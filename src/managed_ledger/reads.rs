//! How entries get from storage to dispatchers. A dispatcher looks only at memory, through a
//! [`Feed`]; a miss starts a read, whose result goes into the cache for every subscription to use.

use std::{
    collections::BTreeSet,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::OwnedSemaphorePermit;

use super::{Entry, Ledgers, LogError, LogStore, cache::Cache, ledgers::Ledger};
use crate::names::{EntryId, Position, TopicName};

/// The size of one read, and of one permit of the budget for reads in flight.
pub(super) const READ_BYTES: usize = 1 << 20;
const MIN_READ_ENTRIES: i64 = 64;
const MAX_READ_ENTRIES: i64 = 8192;
/// A failed read is never skipped. It is reported, and tried again this much later.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// An entry that a dispatcher missed, and how many messages it could have sent.
pub(super) type Miss = (Position, i64);

/// A dispatcher's view of the log.
pub struct Feed<'a> {
    ledgers: &'a Ledgers,
    cache: &'a Cache,
    misses: &'a mut Vec<Miss>,
    /// The rest of the run that served the last call, which usually serves the next one too.
    run: &'a [Entry],
}

impl<'a> Feed<'a> {
    pub(super) fn new(ledgers: &'a Ledgers, cache: &'a Cache, misses: &'a mut Vec<Miss>) -> Self {
        Self {
            ledgers,
            cache,
            misses,
            run: &[],
        }
    }

    pub fn ledgers(&self) -> &'a Ledgers {
        self.ledgers
    }

    /// The entry at a position that exists, if it is in memory. If not, about `appetite` messages are
    /// read from there, and the topic dispatches again when they arrive.
    #[inline]
    pub fn entry(&mut self, position: Position, appetite: i64) -> Option<&'a Entry> {
        if self.run.first().map(Entry::position) != Some(position) {
            self.run = self.cache.run_from(position);
        }
        let entry = self.run.split_off_first();
        if entry.is_none() {
            self.misses.push((position, appetite));
        }
        entry
    }
}

/// The permit covers the entries until the cache is charged for them.
type Fetched = (Position, Option<(Vec<Entry>, OwnedSemaphorePermit)>);

#[derive(Default)]
pub(super) struct Reads {
    pub misses: Vec<Miss>,
    under_way: BTreeSet<Position>,
    futures: FuturesUnordered<BoxFuture<'static, Fetched>>,
}

impl Reads {
    /// Starts a read for each miss that has none. Returns whether any was started.
    pub fn start(
        &mut self,
        topic: &TopicName,
        store: &LogStore,
        ledgers: &Ledgers,
        cache: &Cache,
    ) -> bool {
        let before = self.under_way.len();
        for (first, appetite) in self.misses.drain(..) {
            let Some(ledger) = ledgers.get(first.ledger) else {
                continue;
            };
            if !self.under_way.insert(first) {
                continue;
            }
            let count = appetite
                .saturating_mul(2)
                .clamp(MIN_READ_ENTRIES, MAX_READ_ENTRIES);
            let mut last = ledger
                .position(first.entry.0 + count - 1)
                .min(ledger.last());
            if let Some(cached) = cache.next_run_start(first) {
                last = last.min(cached.previous());
            }
            let read = fetch(topic.clone(), store.clone(), ledger.clone(), first, last);
            self.futures.push(Box::pin(read));
        }
        self.under_way.len() > before
    }

    /// Ready when a read has ended, with its entries unless it failed.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Entry>> {
        match self.futures.poll_next_unpin(cx) {
            Poll::Ready(Some((first, fetched))) => {
                self.under_way.remove(&first);
                Poll::Ready(fetched.map(|(entries, _)| entries).unwrap_or_default())
            }
            _ => Poll::Pending,
        }
    }
}

async fn fetch(
    topic: TopicName,
    store: LogStore,
    ledger: Ledger,
    first: Position,
    last: Position,
) -> Fetched {
    let typical_entry = (ledger.bytes / ledger.entries.cast_unsigned()) as usize;
    let permit = store.reserve_read(typical_entry).await;
    match read_range(&store, &ledger, first.entry, last.entry).await {
        Ok(entries) => (first, Some((entries, permit))),
        Err(error) => {
            drop(permit);
            tracing::error!(%topic, "cannot read entry {first}: {error}");
            tokio::time::sleep(RETRY_DELAY).await;
            (first, None)
        }
    }
}

/// At least entry `first`, and at most `READ_BYTES` beyond it.
pub(super) async fn read_range(
    store: &LogStore,
    ledger: &Ledger,
    first: EntryId,
    last: EntryId,
) -> Result<Vec<Entry>, LogError> {
    let open = || store.ledgers().open(ledger.id);
    let reader = ledger.reader.get_or_try_init(open).await?;
    let payloads = reader.read(first, last, READ_BYTES).await?;
    let mut entries = Vec::with_capacity(payloads.len());
    for (id, stored) in (first.0..).zip(payloads) {
        match Entry::parse(ledger.position(id), stored) {
            Ok(entry) => entries.push(entry),
            Err(error) if entries.is_empty() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(entries)
}
