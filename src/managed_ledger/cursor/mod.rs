//! A subscription's place in a log, and the schedule on which it is made durable.
//!
//! One write is under way at a time and carries all that changed before it began. A change is
//! written at once if someone waits for it, and otherwise after `LAZY_DELAY`.

mod acks;
mod batch;
mod storage;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    task::{Context, Poll, ready},
    time::Duration,
};

pub use acks::AckSet;
pub use batch::BatchBits;
use futures_util::{FutureExt, future::BoxFuture};
use storage::Storage;
use tokio::time::Instant;

use super::{LogError, LogStore};
use crate::names::{SubscriptionName, TopicName};

/// Leaves most of the promised second to the write, which may have to create a ledger first.
const LAZY_DELAY: Duration = Duration::from_millis(200);
/// Each attempt after the first is on a new ledger, so a lost bookie fails no acknowledgement.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Stands for every change made before it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

enum State {
    /// The cursor of a reader, which lives only in memory.
    Transient,
    Idle(Box<Storage>),
    Writing(BoxFuture<'static, (Box<Storage>, Result<(), LogError>)>),
}

pub struct Cursor {
    pub acks: AckSet,
    properties: BTreeMap<String, String>,
    state: State,
    /// The number of the latest write that was begun, and of the latest that succeeded.
    begun: SyncPoint,
    durable: SyncPoint,
    /// Storage lacks something that `acks` no longer counts as a change.
    behind: bool,
    /// Someone waits for the next write.
    urgent: bool,
    due: Option<Instant>,
    failures: u32,
}

impl Cursor {
    pub fn transient(acks: AckSet, properties: BTreeMap<String, String>) -> Self {
        Self {
            acks,
            properties,
            state: State::Transient,
            begun: SyncPoint::default(),
            durable: SyncPoint::default(),
            behind: false,
            urgent: false,
            due: None,
            failures: 0,
        }
    }

    /// A new durable cursor. It exists in storage once its first `sync_point` is reached.
    pub fn create(
        store: LogStore,
        topic: TopicName,
        name: SubscriptionName,
        acks: AckSet,
        properties: BTreeMap<String, String>,
    ) -> Self {
        Self {
            state: State::Idle(Box::new(Storage::new(store, topic, name, &properties))),
            behind: true,
            ..Self::transient(acks, properties)
        }
    }

    pub(super) async fn load(
        store: LogStore,
        topic: TopicName,
        name: SubscriptionName,
    ) -> Result<Self, LogError> {
        let (storage, acks) = Storage::load(store, topic, name).await?;
        let mut cursor = Self::transient(acks, storage.properties());
        cursor.state = State::Idle(Box::new(storage));
        Ok(cursor)
    }

    pub fn is_durable(&self) -> bool {
        !matches!(self.state, State::Transient)
    }

    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    fn needs_write(&self) -> bool {
        self.is_durable() && (self.behind || self.acks.has_changes())
    }

    /// Asks for everything so far to be written without delay.
    pub fn sync_point(&mut self) -> SyncPoint {
        if !self.needs_write() {
            return self.begun;
        }
        self.urgent = true;
        SyncPoint(self.begun.0 + 1)
    }

    pub fn has_reached(&self, point: SyncPoint) -> bool {
        point <= self.durable
    }

    /// When the cursor next needs to be polled if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.due.filter(|_| matches!(self.state, State::Idle(_)))
    }

    /// Starts a write if one is due. Ready when a write has succeeded, or has failed `ATTEMPTS`
    /// times; what it carried is then tried again later. Call it until it is pending.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<Result<(), LogError>> {
        loop {
            if self.needs_write() {
                let due = *self.due.get_or_insert(now + LAZY_DELAY);
                if self.urgent || due <= now {
                    self.begin_write();
                }
            }
            let write = match &mut self.state {
                State::Writing(write) => write,
                State::Idle(_) => return Poll::Pending,
                State::Transient => {
                    self.acks.forget_changes();
                    return Poll::Pending;
                }
            };
            let (storage, outcome) = ready!(write.poll_unpin(cx));
            self.state = State::Idle(storage);
            let Err(error) = outcome else {
                (self.durable, self.failures) = (self.begun, 0);
                return Poll::Ready(Ok(()));
            };
            self.behind = true;
            self.failures += 1;
            self.urgent = self.failures < ATTEMPTS && !error.needs_reload();
            if !self.urgent {
                (self.due, self.failures) = (Some(now + RETRY_DELAY), 0);
                return Poll::Ready(Err(error));
            }
        }
    }

    fn begin_write(&mut self) {
        self.state = match std::mem::replace(&mut self.state, State::Transient) {
            State::Idle(mut storage) => {
                let record = self.acks.take_record(storage.needs_snapshot());
                self.begun.0 += 1;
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
    pub async fn close(&mut self) -> Result<(), LogError> {
        let point = self.sync_point();
        while !self.has_reached(point) {
            poll_fn(|cx| self.poll_write(cx, Instant::now())).await?;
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
        match std::mem::replace(&mut self.state, State::Transient) {
            State::Transient => None,
            State::Idle(storage) => Some(storage),
            State::Writing(write) => Some(write.await.0),
        }
    }
}
