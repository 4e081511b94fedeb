//! One open managed ledger: it orders a topic's appends, rollovers and trims. Entries are confirmed in
//! the order in which they were appended.

mod offloading;
mod operating;
mod writing;

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

pub use offloading::NextOffload;
pub use operating::{LedgerSize, LogReport, LogState};
use tokio::time::Instant;
use writing::Trouble;

use super::{
    Compacted, CompactedWriter, Consumed, EntrySet, Feed, Ledgers, LogError, LogStore, NewEntry,
    RetentionLimits, Scan, View,
    appender::Appender,
    compacted,
    ledgers::Ledger,
    list::List,
    properties,
    reads::{Shelf, Source, read_range},
    retention::Retention,
    tenure::Clearance,
};
use crate::{
    clock::Now,
    ledger::LedgerError,
    metadata::{Node, Version},
    names::{LedgerId, Position, TopicName},
};

/// A ledger that rolls over early to give space back does so at this age.
const EARLY_ROLLOVER_AGE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum LogEvent {
    /// The next `count` appended entries are durable, at consecutive positions, and are in the cache.
    Confirmed { first: Position, count: usize },
    /// Every entry that was appended and not confirmed has been dropped. The log is still usable.
    Rejected(LogError),
    /// A read that a dispatcher was waiting for has ended.
    Fetched { bytes: u64 },
    /// The log must be dropped and opened again. Unconfirmed entries may or may not be stored.
    Broken(LogError),
}

/// What has to be stored before any more entries are.
#[derive(Clone, Copy)]
pub enum Pause {
    Checkpoint,
    Cursor,
}

pub struct ManagedLedger {
    topic: TopicName,
    store: LogStore,
    ledgers: Ledgers,
    list: List,
    /// The index in the topic of the message after the last confirmed one.
    next_index: u64,
    /// Entries confirmed since the log was opened.
    entries_added: u64,
    /// When a ledger last could not be created.
    creation_failed_ms: Option<u64>,
    /// Appended, and waiting for a ledger with room.
    queue: VecDeque<NewEntry>,
    /// A bit for each `Pause` in force.
    pauses: u8,
    appender: Option<Appender>,
    clearance: Option<Box<Clearance>>,
    trouble: Trouble,
    early_rollover_at: Option<Instant>,
    retention: Retention,
    shelf: Shelf,
    compacted: Option<(Arc<Compacted>, Box<Shelf>)>,
}

impl ManagedLedger {
    /// The log of a non-persistent topic. It confirms entries at once, and keeps them until the next trim.
    pub(super) fn in_memory(topic: TopicName, store: LogStore, limits: RetentionLimits) -> Self {
        Self {
            ledgers: Ledgers::default(),
            list: List::empty(Version(0)),
            next_index: 0,
            entries_added: 0,
            creation_failed_ms: None,
            queue: VecDeque::new(),
            pauses: 0,
            appender: None,
            clearance: None,
            trouble: Trouble::default(),
            early_rollover_at: None,
            retention: Retention::new(store.config(), limits),
            shelf: Shelf::new(&store),
            compacted: None,
            topic,
            store,
        }
    }

    /// Recovers the ledger that the last owner left open, which also fences that owner. In a cluster
    /// the list is written in any case, which fences one that had no open ledger.
    pub(super) async fn open(
        topic: TopicName,
        store: LogStore,
        node: Node,
        limits: RetentionLimits,
    ) -> Result<Self, LogError> {
        let mut log = Self::in_memory(topic, store, limits);
        (log.list, log.ledgers) = List::decode(&log.topic, node)?;
        let last_index = properties::number(&log.list.properties, properties::INDEX);
        let written_ms = properties::number(&log.list.properties, properties::WRITTEN);
        log.ledgers.written_ms = written_ms.unwrap_or(log.ledgers.written_ms);
        log.next_index = last_index.map_or(0, |index| index.saturating_add(1));
        if let Some(property) = log.property(compacted::PROPERTY) {
            let compacted = Compacted::open(&log.store, property).await?;
            log.compacted = Some((Arc::new(compacted), Box::new(Shelf::new(&log.store))));
        }
        if log.recover().await? || log.store.is_clustered() {
            log.begin_storing(false);
            log.list.finish(&log.store).await?;
        }
        (log.shelf).open_ahead(&log.store, &log.ledgers, Position::EARLIEST);
        Ok(log)
    }

    /// Returns whether there was an open ledger.
    async fn recover(&mut self) -> Result<bool, LogError> {
        let Some(open) = self
            .ledgers
            .newest()
            .filter(|it| it.closed_ms.is_none())
            .cloned()
        else {
            return Ok(false);
        };
        let opening = (self.store.pending()).begin(&self.topic, super::LedgerOp::DataOpen, 1);
        let (reader, extent) = self.store.ledgers().recover(open.id).await?;
        drop(opening);
        open.reader.get_or_init(async || reader).await;
        let mut written_ms = self.ledgers.written_ms;
        if extent.last.0 >= 0 {
            let last = read_range(&self.store, &open, extent.last, extent.last)
                .await?
                .swap_remove(0);
            self.next_index = last.stamp().map_or(self.next_index, |it| it.index + 1);
            written_ms = last.broker_time_ms();
        }
        self.ledgers.extend(extent, written_ms);
        self.list.unlisted.extend(self.ledgers.close_newest());
        Ok(true)
    }

    pub fn ledgers(&self) -> &Ledgers {
        &self.ledgers
    }

    pub fn view(&self, read_compacted: bool) -> View<'_> {
        let compacted = self.compacted.as_ref().filter(|_| read_compacted);
        View {
            ledgers: &self.ledgers,
            compacted: compacted.map(|(it, _)| &**it),
        }
    }

    pub fn feed(&mut self, read_compacted: bool) -> Feed<'_> {
        let compacted = self.compacted.as_mut().filter(|_| read_compacted);
        let (compacted, shelf) = compacted.map(|(it, shelf)| (&**it, &mut **shelf)).unzip();
        let ledgers = &self.ledgers;
        Feed::new(View { ledgers, compacted }, &mut self.shelf, shelf)
    }

    /// The entries that can be seen now, from `from` on.
    pub fn scan(&self, from: Position, read_compacted: bool) -> Scan {
        let compacted = self.compacted.as_ref().filter(|_| read_compacted);
        Scan {
            topic: self.topic.clone(),
            store: self.store.clone(),
            ledgers: self.ledgers.clone(),
            compacted: compacted.map(|(it, _)| it.clone()),
            from,
        }
    }

    /// The last entry that can be seen now.
    pub fn scan_last(&self, read_compacted: bool) -> Scan {
        let last = self.view(read_compacted).last_until(Position::LATEST);
        self.scan(last.unwrap_or(Position::LATEST), read_compacted)
    }

    /// Keeps entries from every consumer, until the log is closed.
    pub fn hide(&mut self, entries: EntrySet) {
        self.ledgers.hidden.absorb(entries);
        self.ledgers.hidden.remove_until(self.ledgers.start());
    }

    /// Keeps the entries from `ceiling` on from every consumer, for now.
    pub fn set_ceiling(&mut self, ceiling: Option<Position>) {
        self.ledgers.ceiling = ceiling;
    }

    pub fn has_ceiling(&self) -> bool {
        self.ledgers.ceiling.is_some()
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.list.properties.get(key).map(String::as_str)
    }

    pub fn set_property(&mut self, key: &str, value: String) {
        self.list.properties.insert(key.to_owned(), value);
        self.list.changes += u64::from(self.topic.is_persistent());
    }

    /// Stands for every property set, and any termination or compaction, so far.
    pub fn last_change(&self) -> u64 {
        self.list.changes
    }

    pub fn has_stored(&self, change: u64) -> bool {
        change <= self.list.stored_changes
    }

    /// The last position, if the topic takes no more entries.
    pub fn terminated(&self) -> Option<Position> {
        self.list.terminated
    }

    /// Nothing may be waiting to be confirmed, nor be appended afterwards.
    pub fn terminate(&mut self) -> Position {
        self.retire_appender();
        self.list.changes += 1;
        let last = self.view(true).mark_before(Position::LATEST);
        *self.list.terminated.get_or_insert(last)
    }

    /// The last position that compaction has looked at, and the size of what it kept.
    pub fn compaction(&self) -> Option<(Position, u64)> {
        self.compacted
            .as_ref()
            .map(|(it, _)| (it.horizon, it.bytes))
    }

    /// A ledger for what survives of the entries that can be seen now.
    pub fn compacted_writer(
        &self,
    ) -> impl Future<Output = Result<CompactedWriter, LogError>> + use<> {
        let end = self.ledgers.ceiling.unwrap_or(Position::LATEST);
        let earlier = self
            .compaction()
            .map_or(Position::EARLIEST, |(horizon, _)| horizon);
        let horizon = self.view(true).mark_before(end).max(earlier);
        CompactedWriter::create(self.store.clone(), self.topic.clone(), horizon)
    }

    pub fn set_compacted(&mut self, compacted: Arc<Compacted>) {
        self.set_property(compacted::PROPERTY, compacted.property());
        let replaced = (self.compacted).replace((compacted, Box::new(Shelf::new(&self.store))));
        self.list.unlisted.extend(replaced.map(|(it, _)| it.ledger));
    }

    pub fn clear_compacted(&mut self) {
        self.list.properties.remove(compacted::PROPERTY);
        self.list.changes += 1;
        self.list
            .unlisted
            .extend(self.compacted.take().map(|(it, _)| it.ledger));
    }

    /// Queues entries. The next `poll_event` writes them, unless writing is paused.
    pub fn append(&mut self, entries: impl IntoIterator<Item = NewEntry>) {
        self.queue.extend(entries);
    }

    /// Gives up spare room, for a topic that has no clients.
    pub fn shrink(&mut self) {
        self.queue.shrink_to_fit();
        self.appender.iter_mut().for_each(Appender::shrink);
    }

    /// Returns whether that has lifted the pause.
    pub fn set_paused(&mut self, reason: Pause, paused: bool) -> bool {
        let (bit, before) = (1 << reason as u8, self.pauses);
        self.pauses = if paused { before | bit } else { before & !bit };
        self.pauses < before
    }

    /// Whether appends could be confirmed now, or in a cluster soon.
    pub fn check_writable(&self) -> Result<(), LogError> {
        if !self.topic.is_persistent() {
            return Ok(());
        }
        let may_pass = |error: &LedgerError| {
            !self.trouble.has_failed_sends
                && self.store.pause_after(error, Duration::ZERO).is_some()
        };
        match self.store.ledgers().check_writable(self.store.quorum()) {
            Err(error) if !may_pass(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Whether every append has been confirmed or rejected, and every other change carried out.
    pub fn is_settled(&self) -> bool {
        self.queue.is_empty()
            && !self
                .appender
                .as_ref()
                .is_some_and(Appender::has_unconfirmed)
            && self.list.is_settled()
    }

    /// Whether every rollover and trim has been carried out, whatever is being appended.
    pub fn is_quiet(&self) -> bool {
        self.list.is_settled()
    }

    /// Drives writes and reads. Call it until it is pending.
    pub fn poll_event(&mut self, cx: &mut Context<'_>, now: Now) -> Poll<LogEvent> {
        if !self.topic.is_persistent() {
            return self
                .confirm_in_memory(now)
                .map_or(Poll::Pending, Poll::Ready);
        }
        loop {
            while let Poll::Ready(outcome) = self.list.poll_stored(cx, &self.store) {
                match outcome {
                    Ok(None) => {}
                    Ok(Some(Ok(writer))) => self.start_appender(writer, now),
                    Ok(Some(Err(error))) => {
                        self.creation_failed_ms = Some(now.ms);
                        return Poll::Ready(self.reject(error));
                    }
                    Err(error) => return Poll::Ready(LogEvent::Broken(error)),
                }
            }
            if let Some(event) = self.poll_appender(cx, now) {
                return Poll::Ready(event);
            }
            let needs_ledger = self.appender.is_none() && !self.queue.is_empty();
            if self.list.is_storing() || !(needs_ledger || self.list.has_changed()) {
                break;
            }
            self.begin_storing(needs_ledger);
        }
        let compacted = self.compacted.as_mut().map(|(_, shelf)| &mut **shelf);
        let mut shelves = [&mut self.shelf].into_iter().chain(compacted);
        let ended = shelves.find_map(|shelf| match shelf.poll_read(cx, now.instant) {
            Poll::Ready(bytes) => Some(LogEvent::Fetched { bytes }),
            Poll::Pending => None,
        });
        ended.map_or(Poll::Pending, Poll::Ready)
    }

    /// Each batch is a ledger of its own, numbered by the messages before it.
    fn confirm_in_memory(&mut self, now: Now) -> Option<LogEvent> {
        let count = Some(self.queue.len()).filter(|&count| count > 0)?;
        let mut ledger = Ledger::open(LedgerId(self.next_index.cast_signed()), None);
        let place = |(entry, id): (NewEntry, i64)| {
            let body = entry.body.clone();
            entry.placed(ledger.position(id), body)
        };
        let entries = std::mem::take(&mut self.queue)
            .into_iter()
            .zip(0..)
            .map(place);
        self.shelf.cache.insert(entries.collect(), now.instant);
        self.next_index += count as u64;
        self.entries_added += count as u64;
        (ledger.entries, ledger.closed_ms) = (count as i64, Some(now.ms));
        let first = ledger.position(0);
        self.ledgers.push(ledger);
        Some(LogEvent::Confirmed { first, count })
    }

    fn begin_storing(&mut self, create: bool) {
        let numbers = [
            (properties::INDEX, self.next_index.checked_sub(1)),
            (
                properties::WRITTEN,
                Some(self.ledgers.written_ms).filter(|&ms| ms > 0),
            ),
            (properties::MODIFIED, Some(self.store.ledgers().now_ms())),
        ];
        let known = |(key, number): (&str, Option<u64>)| Some((key.into(), number?.to_string()));
        (self.list.properties).extend(numbers.into_iter().filter_map(known));
        let create = create.then_some(self.trouble.pause);
        self.list
            .begin_storing(&self.store, &self.topic, &self.ledgers, create);
    }

    pub fn set_retention(&mut self, limits: RetentionLimits) {
        self.retention.limits = limits;
    }

    /// While space is tight, consumed ledgers get no grace and the open one rolls over early.
    pub fn set_space_tight(&mut self, tight: bool) {
        self.retention.space_is_tight = tight;
    }

    /// To be called after dispatching. Reads what dispatchers missed, and evicts what lies before
    /// `needed`. Returns whether `poll_event` has new work.
    pub fn serve_dispatchers(&mut self, needed: Position, now: Now) -> bool {
        if !self.topic.is_persistent() {
            while self.ledgers.pop_oldest().is_some() {}
            self.shelf.cache.evict(Position::LATEST, now.instant);
            return false;
        }
        self.shelf.cache.evict(needed, now.instant);
        let compacted = self.compacted.as_mut().is_some_and(|(compacted, shelf)| {
            shelf.cache.evict(needed, now.instant);
            shelf.start_reads(&self.store, Source::Compacted(compacted))
        });
        self.shelf
            .start_reads(&self.store, Source::Live(&self.ledgers))
            || compacted
    }

    /// Gives up the ledgers that retention no longer keeps. Returns whether any went or is about to.
    pub fn trim(&mut self, consumed: Consumed, hurry: bool, now: Now) -> bool {
        let (trimmed, roll) = self.retention.trim(&mut self.ledgers, consumed, hurry, now);
        trimmed.iter().for_each(|it| self.list.drop_ledger(it));
        self.early_rollover_at = None;
        if let Some(appender) = self
            .appender
            .as_mut()
            .filter(|it| roll && !it.is_due(now.instant))
        {
            let due = appender.opened() + EARLY_ROLLOVER_AGE;
            if due <= now.instant {
                appender.finish(now.instant);
                return true;
            }
            self.early_rollover_at = Some(due);
        }
        !trimmed.is_empty()
    }

    /// The wall-clock time at which retention lets the next ledger go, as of the last trim.
    pub fn retention_due_ms(&self) -> Option<u64> {
        self.retention.due_ms()
    }

    /// When the log next needs to be polled and trimmed if nothing else happens.
    pub fn deadline(&self, now: Now) -> Option<Instant> {
        let is_idle = |it: &&Appender| !it.has_unconfirmed() && self.clearance.is_none();
        let idle = self.appender.as_ref().filter(is_idle);
        let deadlines = [
            idle.map(Appender::full_at),
            self.early_rollover_at,
            self.retention.deadline(now),
            self.shelf.cache.next_expiry(),
            self.compacted
                .as_ref()
                .and_then(|(_, shelf)| shelf.cache.next_expiry()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Waits for a change to the list that is under way, so that it cannot race with the next owner.
    pub async fn abandon(&mut self) {
        let _ = self.list.finish(&self.store).await;
    }

    /// Closes the open ledger of a settled log, which spares the next owner a recovery.
    pub async fn close(&mut self) -> Result<(), LogError> {
        self.retire_appender();
        if self.list.has_changed() {
            self.begin_storing(false);
        }
        self.list.finish(&self.store).await
    }
}
