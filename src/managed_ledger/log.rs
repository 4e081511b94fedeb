//! One open managed ledger: it orders a topic's appends, rollovers and trims.
//!
//! Entries are confirmed in the order in which they were appended. A ledger is in the stored list
//! before its first entry is written, and is deleted only after it has left that list. The list is
//! rewritten by one conditional write at a time.

use std::{
    collections::VecDeque,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use prost::Message;
use tokio::time::Instant;

use super::{
    Entry, Feed, Ledgers, LogError, LogStore, NewEntry,
    appender::Appender,
    cache::Cache,
    ledgers::Ledger,
    proto::{ManagedLedgerInfo, Property},
    reads::Reads,
    retention::Retention,
    search,
};
use crate::{
    clock::Now,
    ledger::{LedgerError, LedgerWriter},
    metadata::{Expect, Node, Version},
    names::{LedgerId, Position, TopicName},
};

/// Pulsar's key for the index of the last message, which outlives the trimming of that message.
const INDEX_KEY: &str = "index";
/// Ledgers in a row that may fail before they confirm anything, before the sends fail instead.
const MAX_BARREN_LEDGERS: u32 = 3;
/// While space is tight, a ledger that is being consumed rolls over at this age.
const TIGHT_ROLLOVER_AGE: Duration = Duration::from_secs(2);
/// An idle log keeps no more queue space than this many entries.
const IDLE_QUEUE_CAPACITY: usize = 16;

#[derive(Debug, PartialEq)]
pub enum LogEvent {
    /// The next `count` appended entries are durable, at consecutive positions.
    Confirmed { first: Position, count: usize },
    /// Every entry that was appended and not confirmed has been dropped. The log is still usable.
    Rejected(LogError),
    /// A read that a dispatcher was waiting for has ended.
    Fetched,
    /// The log must be dropped and opened again. Unconfirmed entries may or may not be stored.
    Broken(LogError),
}

/// The outcome of rewriting the list.
struct Stored {
    version: Version,
    created: Option<Result<LedgerWriter, LedgerError>>,
    unlisted: Vec<LedgerId>,
}

pub struct ManagedLedger {
    topic: TopicName,
    store: LogStore,
    ledgers: Ledgers,
    version: Version,
    /// The index in the topic of the message after the last confirmed one.
    next_index: u64,
    /// Appended, and waiting for a ledger with room.
    queue: VecDeque<NewEntry>,
    appender: Option<Appender>,
    /// The writer of a ledger that is closed in memory only.
    retired: Option<LedgerWriter>,
    /// Ledgers that have left the list in memory only.
    unlisted: Vec<LedgerId>,
    storing: Option<BoxFuture<'static, Result<Stored, LogError>>>,
    deletions: FuturesUnordered<BoxFuture<'static, ()>>,
    barren_ledgers: u32,
    space_is_tight: bool,
    tight_rollover_at: Option<Instant>,
    retention: Retention,
    cache: Cache,
    reads: Reads,
}

impl ManagedLedger {
    /// Recovers the ledger that the last owner left open, which also fences that owner.
    pub(super) async fn open(
        topic: TopicName,
        store: LogStore,
        node: Node,
    ) -> Result<Self, LogError> {
        let damaged = |cause: &str| LogError::damaged(format!("the ledger list of {topic}"), cause);
        let info = ManagedLedgerInfo::decode(node.data).map_err(|e| damaged(&e.to_string()))?;
        let mut ledgers = Ledgers::default();
        for info in &info.ledgers {
            let follows = |ledger: &Ledger| {
                let sound = |last: &Ledger| last.id < ledger.id && last.closed_ms.is_some();
                ledgers.newest().is_none_or(sound)
            };
            let ledger = Ledger::from_info(info).filter(follows);
            ledgers.push(ledger.ok_or_else(|| damaged("it contradicts itself"))?);
        }
        let last_index = info.properties.iter().find(|each| each.key == INDEX_KEY);
        let last_index = last_index.and_then(|each| each.value.parse::<u64>().ok());
        let mut log = Self {
            ledgers,
            version: node.version,
            next_index: last_index.map_or(0, |index| index.saturating_add(1)),
            queue: VecDeque::new(),
            appender: None,
            retired: None,
            unlisted: Vec::new(),
            storing: None,
            deletions: FuturesUnordered::new(),
            barren_ledgers: 0,
            space_is_tight: false,
            tight_rollover_at: None,
            retention: Retention::new(store.config()),
            cache: store.new_cache(),
            reads: Reads::default(),
            topic,
            store,
        };
        log.recover().await?;
        Ok(log)
    }

    async fn recover(&mut self) -> Result<(), LogError> {
        let Some(open) = self.ledgers.newest().filter(|it| it.closed_ms.is_none()) else {
            return Ok(());
        };
        let open = open.clone();
        let (reader, extent) = self.store.ledgers().recover(open.id).await?;
        open.reader.get_or_init(async || reader).await;
        self.ledgers.extend(extent);
        match self.ledgers.close_newest(self.store.clock().now_ms()) {
            Some(empty) => self.unlisted.push(empty),
            None => {
                let last = search::read_one(&self.store, &open, extent.last).await?;
                self.next_index = last.stamp().map_or(self.next_index, |it| it.index + 1);
            }
        }
        self.store_list_now().await
    }

    pub fn ledgers(&self) -> &Ledgers {
        &self.ledgers
    }

    /// Queues entries. The next `poll_event` writes them.
    pub fn append(&mut self, entries: impl IntoIterator<Item = NewEntry>) {
        self.queue.extend(entries);
    }

    /// Whether appends could be confirmed now.
    pub fn check_writable(&self) -> Result<(), LogError> {
        Ok(self.store.ledgers().check_writable(self.store.quorum())?)
    }

    /// Whether every append has been confirmed or rejected, and every trim carried out.
    pub fn is_settled(&self) -> bool {
        self.queue.is_empty()
            && !self
                .appender
                .as_ref()
                .is_some_and(Appender::has_unconfirmed)
            && self.unlisted.is_empty()
            && self.storing.is_none()
            && self.deletions.is_empty()
    }

    /// Drives writes and reads. Call it until it is pending.
    pub fn poll_event(&mut self, cx: &mut Context<'_>, now: Now) -> Poll<LogEvent> {
        loop {
            if let Some(event) = self.poll_storing(cx, now) {
                return Poll::Ready(event);
            }
            if let Some(event) = self.poll_appender(cx, now) {
                return Poll::Ready(event);
            }
            let needs_ledger = self.appender.is_none() && !self.queue.is_empty();
            let changed = self.retired.is_some() || !self.unlisted.is_empty();
            if self.storing.is_some() || !(needs_ledger || changed) {
                break;
            }
            self.storing = Some(self.store_list(needs_ledger).boxed());
        }
        while let Poll::Ready(Some(())) = self.deletions.poll_next_unpin(cx) {}
        self.reads.poll(cx).map(|entries| {
            self.cache.insert(entries, now.instant);
            LogEvent::Fetched
        })
    }

    fn poll_storing(&mut self, cx: &mut Context<'_>, now: Now) -> Option<LogEvent> {
        let Poll::Ready(outcome) = self.storing.as_mut()?.poll_unpin(cx) else {
            return None;
        };
        self.storing = None;
        let stored = match outcome {
            Ok(stored) => stored,
            Err(error) => return Some(LogEvent::Broken(error)),
        };
        self.version = stored.version;
        if !stored.unlisted.is_empty() {
            let deletion = self.store.clone().discard(stored.unlisted);
            self.deletions.push(deletion.boxed());
        }
        match stored.created? {
            Ok(writer) => {
                self.ledgers
                    .push(Ledger::open(writer.id(), Some(writer.reader())));
                let config = self.store.config();
                self.appender = Some(Appender::new(writer, self.next_index, config, now.instant));
                None
            }
            Err(error) => Some(self.reject(error)),
        }
    }

    fn poll_appender(&mut self, cx: &mut Context<'_>, now: Now) -> Option<LogEvent> {
        let appender = self.appender.as_mut()?;
        appender.write(&mut self.queue, now);
        let mut count = 0;
        let progress = appender.poll_confirmed(cx, |run| {
            for entry in &run {
                self.next_index += u64::from(entry.messages());
                self.ledgers.note_publish_time(entry.publish_time_ms());
            }
            count += run.len();
            self.cache.insert(run, now.instant);
        });
        match progress {
            Poll::Ready(Ok(extent)) => {
                let open = self.ledgers.newest()?;
                let first = open.position(open.entries);
                self.ledgers.extend(extent);
                self.barren_ledgers = 0;
                Some(LogEvent::Confirmed { first, count })
            }
            Poll::Ready(Err(error @ LedgerError::NotEnoughBookies { .. })) => {
                tracing::warn!(topic = %self.topic, "leaving the open ledger: {error}");
                self.retire_appender(now.ms);
                self.barren_ledgers += 1;
                (self.barren_ledgers >= MAX_BARREN_LEDGERS).then(|| self.reject(error))
            }
            Poll::Ready(Err(error)) => Some(LogEvent::Broken(error.into())),
            Poll::Pending if appender.has_unconfirmed() => None,
            Poll::Pending => {
                if appender.is_full(now.instant) {
                    self.retention.note_filled(self.ledgers.newest()?.id);
                    self.retire_appender(now.ms);
                }
                self.queue.shrink_to(IDLE_QUEUE_CAPACITY);
                None
            }
        }
    }

    fn retire_appender(&mut self, now_ms: u64) {
        if let Some(appender) = self.appender.take() {
            self.retired = Some(appender.retire(&mut self.queue));
            self.unlisted.extend(self.ledgers.close_newest(now_ms));
        }
    }

    fn reject(&mut self, error: LedgerError) -> LogEvent {
        self.queue.clear();
        self.barren_ledgers = 0;
        LogEvent::Rejected(error.into())
    }

    /// Closes the retired ledger, creates the next one if asked, and stores the list as it is now.
    fn store_list(
        &mut self,
        create: bool,
    ) -> impl Future<Output = Result<Stored, LogError>> + use<> {
        let mut info = ManagedLedgerInfo {
            ledgers: self.ledgers.iter().map(Ledger::info).collect(),
            properties: Vec::from_iter(self.next_index.checked_sub(1).map(|index| Property {
                key: INDEX_KEY.to_owned(),
                value: index.to_string(),
            })),
        };
        let (store, topic, version) = (self.store.clone(), self.topic.clone(), self.version);
        let (retired, unlisted) = (self.retired.take(), std::mem::take(&mut self.unlisted));
        async move {
            let (closed, created) = tokio::join!(
                OptionFuture::from(retired.map(LedgerWriter::close)),
                OptionFuture::from(create.then(|| store.create_ledger(&topic, None))),
            );
            closed.transpose()?;
            if let Some(Ok(writer)) = &created {
                info.ledgers.push(Ledger::open(writer.id(), None).info());
            }
            let (path, data) = (LogStore::log_path(&topic), info.encode_to_vec().into());
            let version = store.metadata().put(&path, data, Expect::Version(version));
            Ok(Stored {
                version: version.await?,
                created,
                unlisted,
            })
        }
    }

    async fn store_list_now(&mut self) -> Result<(), LogError> {
        let stored = self.store_list(false).await?;
        self.version = stored.version;
        self.store.clone().discard(stored.unlisted).await;
        Ok(())
    }

    pub fn feed(&mut self) -> Feed<'_> {
        Feed::new(&self.ledgers, &self.cache, &mut self.reads.misses)
    }

    /// While space is tight, consumed ledgers get no grace and the open one rolls over early.
    pub fn set_space_tight(&mut self, tight: bool) {
        self.space_is_tight = tight;
    }

    /// To be called after dispatching. Reads what dispatchers missed, and evicts what lies before
    /// `needed`. Returns whether `poll_event` has new work.
    pub fn serve_dispatchers(&mut self, needed: Position, now: Now) -> bool {
        self.cache.evict(needed, now.instant);
        (self.reads).start(&self.topic, &self.store, &self.ledgers, &self.cache)
    }

    /// Gives up the ledgers that retention no longer keeps. `slowest` is the lowest mark-delete
    /// position of the durable subscriptions. Returns whether any ledger went or is about to.
    pub fn trim(&mut self, slowest: Option<Position>, hurry: bool, now: Now) -> bool {
        let hurry = hurry || self.space_is_tight;
        let trimmed = self.retention.trim(&mut self.ledgers, slowest, hurry, now);
        self.unlisted.extend(&trimmed);
        self.roll_early(slowest, now.instant) || !trimmed.is_empty()
    }

    /// Space comes back a ledger at a time, so when it is tight the open ledger must close first.
    fn roll_early(&mut self, slowest: Option<Position>, now: Instant) -> bool {
        self.tight_rollover_at = None;
        let (Some(appender), Some(open)) = (&mut self.appender, self.ledgers.newest()) else {
            return false;
        };
        let being_consumed = open.entries > 0 && slowest.is_none_or(|it| it >= open.position(0));
        if !self.space_is_tight || !being_consumed || appender.is_full(now) {
            return false;
        }
        let due = appender.opened() + TIGHT_ROLLOVER_AGE;
        if due > now {
            self.tight_rollover_at = Some(due);
            return false;
        }
        appender.finish(now);
        true
    }

    /// When the log next needs to be polled and trimmed if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        let idle = self.appender.as_ref().filter(|it| !it.has_unconfirmed());
        let deadlines = [
            idle.map(Appender::full_at),
            self.tight_rollover_at,
            self.retention.deadline(),
            self.cache.next_expiry(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn last_entry(&self) -> impl Future<Output = Result<Option<Entry>, LogError>> + use<> {
        let last = self.ledgers.last();
        let ledger = last.and_then(|last| self.ledgers.get(last.ledger)).cloned();
        let store = self.store.clone();
        async move {
            let Some(ledger) = ledger else {
                return Ok(None);
            };
            let entry = search::read_one(&store, &ledger, ledger.last().entry).await?;
            Ok(Some(entry))
        }
    }

    /// Where a seek to `time_ms` leads.
    pub fn first_published_from(
        &self,
        time_ms: u64,
    ) -> impl Future<Output = Result<Position, LogError>> + use<> {
        search::first_published_from(self.store.clone(), self.ledgers.clone(), time_ms)
    }

    /// Waits for a change to the list that is under way, so that it cannot race with the next owner.
    pub async fn abandon(&mut self) {
        OptionFuture::from(self.storing.take()).await;
    }

    /// Closes the open ledger of a settled log, which spares the next owner a recovery.
    pub async fn close(&mut self) -> Result<(), LogError> {
        self.retire_appender(self.store.clock().now_ms());
        if self.retired.is_some() {
            self.store_list_now().await?;
        }
        Ok(())
    }
}
