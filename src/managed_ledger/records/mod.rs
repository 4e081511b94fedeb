//! State that is kept as a snapshot and deltas in a ledger of its own, and the schedule on which it
//! is made durable. Cursors and a topic's checkpoint are kept this way.
//!
//! One write is under way at a time and carries all that changed before it began. A change is
//! written at once if someone waits for it, and otherwise after `LAZY_DELAY`.

mod storage;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use storage::Storage;
pub(super) use storage::replace;
use tokio::time::Instant;

use super::{LogError, LogStore};
use crate::names::{Position, TopicName};

/// Leaves most of the promised second to the write, which may have to create a ledger first.
const LAZY_DELAY: Duration = Duration::from_millis(200);
/// With an open ledger. Thousands of quiet subscriptions would otherwise write as often as they ack.
const LAZY_DELAY_WHEN_OPEN: Duration = Duration::from_millis(750);
/// Each attempt after the first is on a new ledger, so a lost bookie fails no acknowledgement.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Record {
    /// Kept in the metadata node too, whenever that is written.
    pub position: Position,
    pub bytes: Vec<u8>,
    /// It says nothing but `position`, so a new node can hold it without a ledger.
    pub is_bare: bool,
}

pub trait Recorded {
    fn has_changes(&self) -> bool;

    /// A record of what changed since the last one, or of everything.
    fn take_record(&mut self, snapshot: bool) -> Record;
}

/// Stands for every change made before it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

enum State {
    Idle(Box<Storage>),
    Writing(BoxFuture<'static, (Box<Storage>, Result<bool, LogError>)>),
    Closed,
}

pub struct Records {
    state: State,
    properties: BTreeMap<String, String>,
    /// The number of the latest write that was begun, and of the latest that succeeded.
    begun: SyncPoint,
    durable: SyncPoint,
    begun_position: Position,
    durable_position: Position,
    ledger_end: Option<Position>,
    /// Storage lacks something that the recorded state does not count as a change.
    behind: bool,
    /// Someone waits for the next write.
    urgent: bool,
    due: Option<Instant>,
    failures: u32,
}

impl Records {
    fn new(
        storage: Storage,
        properties: BTreeMap<String, String>,
        stored: Option<Position>,
    ) -> Self {
        let position = stored.unwrap_or(Position::EARLIEST);
        Self {
            ledger_end: storage.end(),
            state: State::Idle(Box::new(storage)),
            properties,
            begun: SyncPoint::default(),
            durable: SyncPoint::default(),
            begun_position: position,
            durable_position: position,
            behind: stored.is_none(),
            urgent: false,
            due: None,
            failures: 0,
        }
    }

    /// They exist in storage, as the topic's child `node`, once the first `sync_point` is reached.
    pub(super) fn create(store: LogStore, topic: TopicName, node: String) -> Self {
        Self::new(Storage::new(store, topic, node), BTreeMap::new(), None)
    }

    /// Gives `apply` each record in order. Returns the node's position too, which counts if there are
    /// no records. `None` if there is no such node.
    pub(super) async fn load(
        store: LogStore,
        topic: TopicName,
        node: String,
        apply: impl FnMut(Bytes) -> Result<(), String>,
    ) -> Result<Option<(Self, Position)>, LogError> {
        let mut storage = Storage::new(store, topic, node);
        let position = storage.load(apply).await?;
        let properties = storage.properties();
        Ok(position.map(|position| (Self::new(storage, properties, Some(position)), position)))
    }

    pub(super) fn set_properties(&mut self, properties: BTreeMap<String, String>) {
        (self.properties, self.behind) = (properties, true);
    }

    pub(super) fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    fn needs_write(&self, state: &impl Recorded) -> bool {
        !matches!(self.state, State::Closed) && (self.behind || state.has_changes())
    }

    /// Asks for everything so far to be written without delay.
    pub fn sync_point(&mut self, state: &impl Recorded) -> SyncPoint {
        if !self.needs_write(state) {
            return self.begun;
        }
        self.urgent = true;
        SyncPoint(self.begun.0 + 1)
    }

    pub fn has_reached(&self, point: SyncPoint) -> bool {
        point <= self.durable
    }

    /// No later than the position that a crash now would bring back.
    pub fn durable_position(&self) -> Position {
        self.durable_position.min(self.begun_position)
    }

    /// The last durable entry of their ledger. `None` while the node alone holds them.
    pub fn ledger_end(&self) -> Option<Position> {
        self.ledger_end
    }

    /// Notes the position that the loaded records came to, which may be past the node's.
    pub fn set_loaded_position(&mut self, position: Position) {
        (self.begun_position, self.durable_position) = (position, position);
    }

    /// When they next need to be polled if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.due.filter(|_| matches!(self.state, State::Idle(_)))
    }

    /// Starts a write if one is due. Ready when a write has succeeded, or has failed `ATTEMPTS`
    /// times; what it carried is then tried again later. Call it until it is pending.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut impl Recorded,
        now: Instant,
    ) -> Poll<Result<(), LogError>> {
        loop {
            if self.needs_write(state) {
                let delay = match &self.state {
                    State::Idle(storage) if !storage.needs_snapshot() => LAZY_DELAY_WHEN_OPEN,
                    _ => LAZY_DELAY,
                };
                let due = *self.due.get_or_insert(now + delay);
                if self.urgent || due <= now {
                    self.begin_write(state);
                }
            }
            let State::Writing(write) = &mut self.state else {
                return Poll::Pending;
            };
            let (mut storage, outcome) = ready!(write.poll_unpin(cx));
            self.ledger_end = storage.end();
            let sits_out = (outcome.as_ref()).is_err_and(|error| storage.sits_out(error, now));
            self.state = State::Idle(storage);
            let error = match outcome {
                Ok(starts_over) => {
                    (self.durable, self.failures) = (self.begun, 0);
                    self.durable_position = self.begun_position;
                    self.behind |= starts_over;
                    self.urgent |= starts_over;
                    return Poll::Ready(Ok(()));
                }
                Err(error) => error,
            };
            self.behind = true;
            if sits_out {
                (self.urgent, self.failures) = (true, ATTEMPTS);
                continue;
            }
            self.failures += 1;
            self.urgent = self.failures < ATTEMPTS && !error.needs_reload();
            if !self.urgent {
                (self.due, self.failures) = (Some(now + RETRY_DELAY), 0);
                return Poll::Ready(Err(error));
            }
        }
    }

    fn begin_write(&mut self, state: &mut impl Recorded) {
        self.state = match std::mem::replace(&mut self.state, State::Closed) {
            State::Idle(mut storage) => {
                if self.behind {
                    storage.start_over(&self.properties);
                }
                storage.follow_quorum();
                let record = state.take_record(storage.needs_snapshot());
                self.begun.0 += 1;
                self.begun_position = record.position;
                (self.behind, self.urgent, self.due) = (false, false, None);
                State::Writing(Box::pin(async move {
                    let outcome = storage.write(record).await;
                    (storage, outcome)
                }))
            }
            busy => busy,
        };
    }

    /// Writes what has changed, and lets go of storage.
    pub async fn close(&mut self, state: &mut impl Recorded) -> Result<(), LogError> {
        let point = self.sync_point(state);
        while !self.has_reached(point) {
            poll_fn(|cx| self.poll_write(cx, state, Instant::now())).await?;
        }
        match self.take_storage().await {
            Some(storage) => storage.close().await,
            None => Ok(()),
        }
    }

    pub async fn delete(&mut self) -> Result<(), LogError> {
        match self.take_storage().await {
            Some(storage) => storage.delete().await,
            None => Ok(()),
        }
    }

    async fn take_storage(&mut self) -> Option<Box<Storage>> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Closed => None,
            State::Idle(storage) => Some(storage),
            State::Writing(write) => Some(write.await.0),
        }
    }
}
