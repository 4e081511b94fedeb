//! The writer's driver: it performs the effects of [`Replication`] and brings back the answers.

mod replication;

use std::{
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::replication::{Effect, Replication};
use super::{
    Extent, LedgerError, LedgerReader, Quorum,
    catalog::{Catalog, Stored},
    entry,
    metadata::{LedgerMetadata, Segment, State},
    pool::Pool,
    quorum::Slots,
};
use crate::{
    bookie::{AddKind, AddRequest, BookieError, MasterKey},
    names::{BookieId, EntryId, LedgerId},
};

/// Where the bookies' threads leave their answers.
#[derive(Default)]
struct Inbox {
    answers: Vec<(BookieId, EntryId, Result<(), BookieError>)>,
    waker: Option<Waker>,
}

/// The one writer of a ledger. It has no task of its own: its owner polls it. The owner also bounds
/// the bytes that are appended and not yet confirmed.
pub struct LedgerWriter {
    catalog: Catalog,
    pool: Arc<Pool>,
    stored: Stored,
    reader: LedgerReader,
    key: MasterKey,
    kind: AddKind,
    wanted: Quorum,
    replication: Replication,
    inbox: Arc<Mutex<Inbox>>,
    /// The write of a new ensemble. The mutex is never locked: it only makes the writer `Sync`.
    change: Mutex<Option<BoxFuture<'static, Result<Stored, LedgerError>>>>,
    /// Bookies that have failed this ledger are not tried again, which bounds its segments.
    shunned: Vec<BookieId>,
    reported: Extent,
}

impl LedgerWriter {
    pub(super) fn new(
        catalog: Catalog,
        pool: Arc<Pool>,
        stored: Stored,
        kind: AddKind,
        wanted: Quorum,
    ) -> Self {
        let metadata = &stored.metadata;
        let ensemble = metadata.last_segment().ensemble.clone();
        Self {
            reader: LedgerReader::new(&catalog, &pool, &stored),
            key: entry::master_key(&metadata.password),
            replication: Replication::new(stored.id, metadata.quorum, ensemble),
            inbox: Arc::default(),
            change: Mutex::new(None),
            shunned: Vec::new(),
            reported: Extent::EMPTY,
            catalog,
            pool,
            stored,
            kind,
            wanted,
        }
    }

    pub fn id(&self) -> LedgerId {
        self.stored.id
    }

    /// The quorum that was asked for, before any shrinking of the ensemble.
    pub fn wanted(&self) -> Quorum {
        self.wanted
    }

    /// Reads confirmed entries, and follows ensemble changes.
    pub fn reader(&self) -> LedgerReader {
        self.reader.clone()
    }

    /// Gives each payload (its two parts, joined) the next entry id, and sends them all as one request
    /// per bookie. Returns the joined payloads: slices of one new buffer that holds just these entries.
    /// The entries of one call are confirmed together.
    pub fn append(&mut self, payloads: &[[&[u8]; 2]]) -> Vec<Bytes> {
        let (before, confirmed) = (self.replication.appended(), self.confirmed().last);
        let batch = self.reader.codec().encode(before, confirmed, payloads);
        let joined = batch.payloads();
        let mut effects = Vec::new();
        self.replication.append(batch, &mut effects);
        self.perform(effects);
        if self.replication.failure().is_some() {
            // No bookie may be left to answer, and so to wake the owner.
            let waker = self.inbox.lock().waker.take();
            waker.into_iter().for_each(Waker::wake);
        }
        joined
    }

    /// Gives up spare room.
    pub fn shrink(&mut self) {
        self.replication.shrink();
    }

    pub fn confirmed(&self) -> Extent {
        self.replication.confirmed()
    }

    /// Ready when `confirmed` has advanced, or the writer has failed for good. Progress is always
    /// reported before a failure; after one, every call repeats it.
    pub fn poll_confirmed(&mut self, cx: &mut Context<'_>) -> Poll<Result<Extent, LedgerError>> {
        self.drive(cx);
        if self.reported == self.confirmed() {
            return self.poll_failure();
        }
        self.reported = self.confirmed();
        Poll::Ready(Ok(self.reported))
    }

    /// Waits until everything appended is confirmed. If it fails or is dropped, `poll_confirmed`
    /// still reports the progress that was made.
    pub async fn flush(&mut self) -> Result<Extent, LedgerError> {
        poll_fn(|cx| {
            self.drive(cx);
            if self.confirmed() != self.replication.appended() {
                return self.poll_failure();
            }
            self.reported = self.confirmed();
            Poll::Ready(Ok(self.reported))
        })
        .await
    }

    /// Closes the ledger at `confirmed`, also after a failure. Later entries are no part of it.
    /// `Fenced` means that a recovery decides the end instead.
    pub async fn close(self) -> Result<Extent, LedgerError> {
        let (id, extent) = (self.id(), self.confirmed());
        let close = move |metadata: &mut LedgerMetadata| {
            if ![State::Open, State::Closed(extent)].contains(&metadata.state) {
                return Err(LedgerError::Fenced(id));
            }
            metadata.state = State::Closed(extent);
            Ok(())
        };
        // An ensemble change under way may land or not: it concerns only later entries.
        drop(self.change);
        self.reader
            .follow(&self.catalog.update(self.stored, close).await?);
        Ok(extent)
    }

    fn poll_failure(&self) -> Poll<Result<Extent, LedgerError>> {
        (self.replication.failure()).map_or(Poll::Pending, |error| Poll::Ready(Err(error.clone())))
    }

    /// Takes in everything that has happened, and arranges to be woken for what has not.
    fn drive(&mut self, cx: &mut Context<'_>) {
        let answers = {
            let mut inbox = self.inbox.lock();
            match &mut inbox.waker {
                Some(waker) => waker.clone_from(cx.waker()),
                none => *none = Some(cx.waker().clone()),
            }
            mem::take(&mut inbox.answers)
        };
        for (bookie, batch, result) in answers {
            let mut effects = Vec::new();
            (self.replication).answered(&bookie, batch, result, &mut effects);
            self.perform(effects);
        }
        while let Some(change) = self.change.get_mut()
            && let Poll::Ready(result) = change.as_mut().poll(cx)
        {
            *self.change.get_mut() = None;
            match result {
                Ok(stored) => {
                    self.reader.follow(&stored);
                    self.stored = stored;
                    self.settle_ensemble();
                }
                // The new ensemble may be stored or not, so neither one can confirm anything.
                Err(error) => self.replication.fail(error),
            }
        }
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send { to, batch, entries } => self.send(to, batch, entries),
                Effect::Replace { segment, failed } => self.replace(segment, failed),
            }
        }
    }

    fn send(&self, to: BookieId, batch: EntryId, entries: Vec<(EntryId, Bytes)>) {
        let request = AddRequest {
            ledger: self.id(),
            key: self.key,
            kind: self.kind,
            entries,
        };
        let (inbox, bookie) = (self.inbox.clone(), to.clone());
        let done = move |result| {
            let waker = {
                let mut inbox = inbox.lock();
                inbox.answers.push((bookie, batch, result));
                inbox.waker.take()
            };
            waker.into_iter().for_each(Waker::wake);
        };
        self.pool.add(&to, request, Box::new(done));
    }

    fn replace(&mut self, mut segment: Segment, failed: Slots) {
        let id = self.id();
        let metadata = &self.stored.metadata;
        let mut spares = self.pool.spares(id, metadata, self.kind);
        spares.retain(|it| !segment.ensemble.contains(&it.id) && !self.shunned.contains(&it.id));
        if spares.is_empty() {
            return self.settle_ensemble();
        }
        for slot in failed.iter() {
            let spare = self
                .pool
                .take_spare(&mut spares, metadata.quorum, &segment.ensemble, slot);
            let Some(spare) = spare else { break };
            let bookie = &mut segment.ensemble[slot];
            tracing::info!(ledger = %id, from = %segment.first, "{spare} replaces bookie {bookie}");
            self.shunned.push(mem::replace(bookie, spare));
        }
        let change = move |metadata: &mut LedgerMetadata| {
            if metadata.state != State::Open {
                return Err(LedgerError::Fenced(id));
            }
            metadata.push_segment(segment.clone());
            Ok(())
        };
        let (catalog, stored) = (self.catalog.clone(), self.stored.clone());
        *self.change.get_mut() = Some(Box::pin(
            async move { catalog.update(stored, change).await },
        ));
    }

    fn settle_ensemble(&mut self) {
        let mut effects = Vec::new();
        let ensemble = &self.stored.metadata.last_segment().ensemble;
        self.replication.ensemble_settled(ensemble, &mut effects);
        self.perform(effects);
    }
}
