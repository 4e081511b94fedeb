//! How entries get from storage to dispatchers. A dispatcher looks only at memory, through a
//! [`Feed`]; a miss starts a read, whose result goes into the cache for every subscription to use.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::OwnedSemaphorePermit,
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    Entry, Ledgers, LogError, LogStore, View, cache::Cache, compacted::Compacted, ledgers::Ledger,
};
use crate::{
    ledger::LedgerError,
    names::{EntryId, Position},
};

/// The size of one read, and of one permit of the budget for reads in flight.
pub(super) const READ_BYTES: usize = 1 << 20;
const MIN_READ_ENTRIES: i64 = 16;
const MAX_READ_ENTRIES: i64 = 8192;
const LEDGERS_AHEAD: usize = 256;
/// A failed read is never skipped. It is reported, and tried again this much later.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// For tiered storage, while the bookies have the ledger too.
const COLD_PATIENCE: Duration = Duration::from_secs(3);

/// An entry that a dispatcher missed, and how many messages it could have sent.
type Miss = (Position, i64);

/// A dispatcher's access to the log.
pub struct Feed<'a> {
    view: View<'a>,
    live: Half<'a>,
    compacted: Option<Half<'a>>,
    /// The rest of the run that served the last call, which usually serves the next one too.
    run: &'a [Entry],
}

type Half<'a> = (&'a Cache, &'a mut Vec<Miss>);

impl<'a> Feed<'a> {
    pub(super) fn new(
        view: View<'a>,
        live: &'a mut Shelf,
        compacted: Option<&'a mut Shelf>,
    ) -> Self {
        let half = |shelf: &'a mut Shelf| (&shelf.cache, &mut shelf.misses);
        Self {
            view,
            live: half(live),
            compacted: compacted.map(half),
            run: &[],
        }
    }

    #[inline]
    pub fn view(&self) -> View<'a> {
        self.view
    }

    /// How many entries are at hand after the last one given.
    pub fn ready(&self) -> usize {
        self.run.len()
    }

    /// The entry at a position that exists, if it is in memory. If not, about `appetite` messages are
    /// read from there, and the topic dispatches again when they arrive.
    #[inline]
    pub fn entry(&mut self, position: Position, appetite: i64) -> Option<&'a Entry> {
        if self.run.first().map(Entry::position) != Some(position) {
            let (cache, misses) = match &mut self.compacted {
                Some(half) if self.view.compacted_at(position).is_some() => half,
                _ => &mut self.live,
            };
            self.run = cache.run_from(position);
            if self.run.is_empty() {
                misses.push((position, appetite));
            }
        }
        self.run.split_off_first()
    }
}

/// The permit covers the entries until the cache is charged for them.
type Fetched = (Position, Option<(Vec<Entry>, OwnedSemaphorePermit)>);

/// What a shelf is filled from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Live(&'a Ledgers),
    Compacted(&'a Arc<Compacted>),
}

/// A cache, with the reads that fill it.
pub(super) struct Shelf {
    pub cache: Cache,
    misses: Vec<Miss>,
    under_way: BTreeSet<Position>,
    reads: FuturesUnordered<BoxFuture<'static, Fetched>>,
    opening: Option<JoinHandle<()>>,
}

impl Shelf {
    pub fn new(store: &LogStore) -> Self {
        Self {
            cache: store.new_cache(),
            misses: Vec::new(),
            under_way: BTreeSet::new(),
            reads: FuturesUnordered::new(),
            opening: None,
        }
    }

    /// In a cluster, opens the ledgers from `from` on in the background, so that a consumer can go
    /// on through them while the metadata store is down.
    pub fn open_ahead(&mut self, store: &LogStore, ledgers: &Ledgers, from: Position) {
        if !store.is_clustered() || self.opening.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let ahead = ledgers.since(from.ledger).take(LEDGERS_AHEAD);
        let unopened = Vec::from_iter(
            ahead
                .filter(|it| it.is_on_bookies() && !it.reader.initialized())
                .cloned(),
        );
        let client = store.ledgers().clone();
        self.opening = (!unopened.is_empty()).then(|| {
            tokio::spawn(async move {
                for ledger in unopened {
                    // The read that needs it tries again, and reports.
                    if let Err(LedgerError::Metadata(_)) = ledger.opened(&client).await {
                        return;
                    }
                }
            })
        });
    }

    /// Starts a read for each miss that has none. Returns whether any was started.
    pub fn start_reads(&mut self, store: &LogStore, source: Source<'_>) -> bool {
        let before = self.under_way.len();
        if let (Source::Live(ledgers), Some(&(first, _))) = (source, self.misses.last()) {
            self.open_ahead(store, ledgers, first);
        }
        for (first, appetite) in self.misses.drain(..) {
            if self.under_way.contains(&first) {
                continue;
            }
            let count = appetite
                .saturating_mul(2)
                .clamp(MIN_READ_ENTRIES, MAX_READ_ENTRIES);
            let mut live = None;
            let (bytes, entries, read) = match source {
                Source::Live(ledgers) => {
                    let Some(ledger) = ledgers.get(first.ledger).cloned() else {
                        continue;
                    };
                    // What the cache has no room for would be evicted, and read again.
                    let fitting =
                        (self.cache.share() / typical(ledger.bytes, ledger.entries)) as i64;
                    let last = ledger
                        .position(first.entry.0 + count.min(fitting.max(MIN_READ_ENTRIES)) - 1)
                        .min(ledger.last());
                    let cached = self.cache.next_run_start(first);
                    let last = cached.map_or(last, |it| last.min(it.previous()));
                    let (size, store) = ((ledger.bytes, ledger.entries), store.clone());
                    live = Some(ledger.clone());
                    let read =
                        async move { read_range(&store, &ledger, first.entry, last.entry).await };
                    (size.0, size.1, read.boxed())
                }
                Source::Compacted(compacted) => {
                    let it = compacted.clone();
                    let read = async move { it.read(it.number_of(first), count).await };
                    (compacted.bytes, compacted.entries, read.boxed())
                }
            };
            let typical_entry = typical(bytes, entries);
            self.under_way.insert(first);
            self.reads
                .push(fetch(store.clone(), first, live, typical_entry, read).boxed());
        }
        self.under_way.len() > before
    }

    pub fn is_reading(&self, first: Position) -> bool {
        self.under_way.contains(&first)
    }

    /// Ready when a read has ended, well or not, with the bytes that it has brought.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<u64> {
        let Poll::Ready(Some((first, fetched))) = self.reads.poll_next_unpin(cx) else {
            return Poll::Pending;
        };
        self.under_way.remove(&first);
        let Some((entries, _permit)) = fetched else {
            return Poll::Ready(0);
        };
        let bytes: u64 = entries.iter().map(|it| it.stored_size() as u64).sum();
        self.cache.insert(entries, now);
        Poll::Ready(bytes)
    }
}

fn typical(bytes: u64, entries: i64) -> usize {
    (bytes / entries.max(1).cast_unsigned()).max(1) as usize
}

async fn fetch(
    store: LogStore,
    first: Position,
    ledger: Option<Ledger>,
    typical_entry: usize,
    read: BoxFuture<'static, Result<Vec<Entry>, LogError>>,
) -> Fetched {
    let fetched = async {
        // Neither metadata nor tiered storage may keep other topics from reading.
        if let Some(ledger) = ledger {
            if ledger.cold().is_some() {
                return Ok((read.await?, store.reserve_read(typical_entry).await));
            }
            ledger.opened(store.ledgers()).await?;
        }
        let permit = store.reserve_read(typical_entry).await;
        Ok::<_, LogError>((read.await?, permit))
    };
    match fetched.await {
        Ok(fetched) => (first, Some(fetched)),
        Err(error) => {
            tracing::error!("cannot read entry {first}: {error}");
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
    read_towards(store, ledger, first..=last, ledger.last().entry).await
}

/// From whichever tier has them. Nothing beyond `until` is read ahead from tiered storage.
pub(super) async fn read_stored(
    store: &LogStore,
    ledger: &Ledger,
    entries: RangeInclusive<EntryId>,
    until: EntryId,
) -> Result<Vec<Bytes>, LogError> {
    let (first, last) = entries.into_inner();
    let hot = async || {
        let reader = ledger.opened(store.ledgers()).await?;
        Ok::<_, LogError>(reader.read(first, last, READ_BYTES).await?)
    };
    let Some(copy) = ledger.cold() else {
        return hot().await;
    };
    let bucket = store.bucket_of(copy).await;
    let cold = async || {
        let source = (&bucket.clone()?, copy.id);
        Ok::<_, LogError>(
            store
                .cold()
                .read(source, first.0..=last.0, READ_BYTES, until.0)
                .await?,
        )
    };
    if copy.is_alone() {
        return Box::pin(cold()).await;
    }
    let prefers_cold = store.tiering().is_none_or(|(_, it)| it.prefers_cold);
    if let Some(bucket) = bucket
        .as_ref()
        .ok()
        .filter(|it| prefers_cold && !it.is_suspect())
    {
        match timeout(COLD_PATIENCE, Box::pin(cold())).await {
            Ok(Ok(found)) => return Ok(found),
            _ => bucket.note_failure(),
        }
    }
    match hot().await {
        Err(error) => Box::pin(cold()).await.map_err(|_| error),
        found => found,
    }
}

pub(super) async fn read_towards(
    store: &LogStore,
    ledger: &Ledger,
    entries: RangeInclusive<EntryId>,
    until: EntryId,
) -> Result<Vec<Entry>, LogError> {
    let first = *entries.start();
    let payloads = read_stored(store, ledger, entries, until).await?;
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
