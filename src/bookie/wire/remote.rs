//! A bookie in another process, Geminga's or BookKeeper's.
//!
//! After its connection has failed it counts as stopped and refuses at once, until a try in the
//! background gets through.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::{
    sync::{Semaphore, mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use super::{
    frame,
    line::{Job, Line, info_request},
    numbered,
    proto::{Response, request, request::Body, response},
    tls, unavailable, v3,
};
use crate::{
    bookie::{
        AddDone, AddRequest, Bookie, BookieError, BookieState, Connector, DiskUse, MasterKey,
        Presence, ReadRequest,
    },
    config::Config,
    names::{BookieId, EntryId, LedgerId},
    tls::{Client, SetupError},
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A bookie that falls further behind than the publish buffer and this is replaced.
const LAG_BYTES: usize = 256 << 20;
/// Single reads that are sent together to a bookie without the additions, and the most for one range.
const WAVE: usize = 128;
const MAX_SINGLE_READS: i64 = 4096;

type Entries = Vec<(EntryId, Bytes)>;

/// Reaches bookies over TCP.
#[derive(Clone)]
pub struct Dialer {
    pub(super) tls: Option<Client>,
    pub(super) timeout: Duration,
    pub(super) frame_limit: usize,
    budget: usize,
}

impl Dialer {
    pub fn load(config: &Config) -> Result<Self, SetupError> {
        let publish_buffer =
            (config.messaging.max_message_publish_buffer_size_in_mb as usize) << 20;
        Ok(Self {
            tls: tls::client(config)?,
            timeout: Duration::from_secs(config.bookie_wire.timeout_seconds.into()),
            frame_limit: frame::limit(config),
            budget: publish_buffer + LAG_BYTES,
        })
    }
}

impl Connector for Dialer {
    fn connect(&self, id: BookieId, presence: watch::Receiver<Presence>) -> Arc<dyn Bookie> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            id,
            state: watch::Sender::new(presence.borrow().state),
            is_broken: AtomicBool::new(false),
            has_additions: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
        });
        let (dialer, own) = (self.clone(), shared.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = own.follow(presence.clone()) => {}
                () = own.work(&dialer, presence, queue) => {}
            }
        });
        let budget = Arc::new(Semaphore::new(self.budget));
        Arc::new(Remote {
            shared,
            jobs,
            budget,
        })
    }
}

struct Shared {
    id: BookieId,
    state: watch::Sender<BookieState>,
    is_broken: AtomicBool,
    has_additions: AtomicBool,
    has_connected: AtomicBool,
}

impl Shared {
    fn show(&self, presence: &watch::Receiver<Presence>) {
        let state = if self.is_broken.load(Relaxed) {
            BookieState::Stopped
        } else {
            presence.borrow().state
        };
        self.state
            .send_if_modified(|it| std::mem::replace(it, state) != state);
    }

    async fn follow(&self, mut presence: watch::Receiver<Presence>) {
        while presence.changed().await.is_ok() {
            self.show(&presence);
        }
        std::future::pending().await
    }

    fn broken(&self, presence: &watch::Receiver<Presence>, why: &io::Error) -> BookieError {
        if !self.is_broken.swap(true, Relaxed) {
            tracing::warn!("bookie {} cannot be reached: {why}", self.id);
        }
        self.show(presence);
        unavailable(why)
    }

    async fn dial(
        &self,
        dialer: &Dialer,
        presence: &watch::Receiver<Presence>,
    ) -> Result<Line, BookieError> {
        let at = presence.borrow().clone();
        let opened = timeout(
            CONNECT_TIME.min(dialer.timeout),
            Line::open(dialer, &self.id, &at),
        )
        .await;
        let line = opened
            .unwrap_or_else(|it| Err(it.into()))
            .map_err(|it| self.broken(presence, &it))?;
        self.has_additions.store(line.has_additions, Relaxed);
        self.has_connected.store(true, Relaxed);
        self.is_broken.store(false, Relaxed);
        self.show(presence);
        Ok(line)
    }

    /// Ends when the handle is dropped.
    async fn work(
        &self,
        dialer: &Dialer,
        mut presence: watch::Receiver<Presence>,
        mut jobs: mpsc::UnboundedReceiver<Job>,
    ) {
        let mut first = jobs.recv().await;
        if first.is_none() {
            return;
        }
        let mut dialled = self.dial(dialer, &presence).await;
        loop {
            let error = match dialled {
                Ok(line) => {
                    let broken = |why: &_| self.broken(&presence, why);
                    match line
                        .carry(dialer, first.take(), &mut jobs, &presence, broken)
                        .await
                    {
                        Ok(()) => return,
                        Err(error) => error,
                    }
                }
                Err(error) => error,
            };
            first
                .take()
                .into_iter()
                .for_each(|job| job.fail(error.clone()));
            let is_wanted = AtomicBool::new(false);
            let refuse = async {
                while let Some(job) = jobs.recv().await {
                    is_wanted.store(true, Relaxed);
                    job.fail(error.clone());
                }
            };
            let retry = async {
                loop {
                    tokio::select! {
                        Ok(()) = presence.changed() => {}
                        () = sleep(RETRY_PAUSE) => {}
                    }
                    if is_wanted.load(Relaxed) || presence.borrow().state != BookieState::Stopped {
                        return self.dial(dialer, &presence).await;
                    }
                }
            };
            dialled = tokio::select! {
                () = refuse => return,
                dialled = retry => dialled,
            };
        }
    }
}

struct Remote {
    shared: Arc<Shared>,
    /// Adds are bounded by `budget`, and each call has a caller that waits.
    jobs: mpsc::UnboundedSender<Job>,
    budget: Arc<Semaphore>,
}

fn key_bytes(key: MasterKey) -> Bytes {
    Bytes::copy_from_slice(&key.0)
}

fn senseless() -> BookieError {
    unavailable("its reply does not fit the request")
}

impl Remote {
    fn submit(&self, job: Job) {
        if let Err(refused) = self.jobs.send(job) {
            refused.0.fail(unavailable("its client is closed"));
        }
    }

    async fn call(&self, body: Body) -> Result<Response, BookieError> {
        let (reply, answer) = oneshot::channel();
        self.submit(Job::Call(body, Box::new(|it| drop(reply.send(it)))));
        answer
            .await
            .unwrap_or_else(|_| Err(unavailable("its client is closed")))
    }

    async fn read_one(
        &self,
        ledger: LedgerId,
        entry: EntryId,
        fence: Option<MasterKey>,
    ) -> Result<(EntryId, Bytes), BookieError> {
        let request = request::Read {
            ledger: ledger.0,
            entry: entry.0,
            key: fence.map(key_bytes),
            flag: fence.map(|_| v3::FENCE),
            ..Default::default()
        };
        let Some(response::Body::Read(found)) = self.call(Body::Read(request)).await?.body else {
            return Err(senseless());
        };
        let found = numbered(ledger, found.body.into_iter().collect()).and_then(|mut it| it.pop());
        found
            .filter(|it| [it.0, EntryId::NONE].contains(&entry))
            .ok_or_else(senseless)
    }

    /// The first entry tells how many to ask for at once.
    async fn read_singly(&self, request: ReadRequest) -> Result<Entries, BookieError> {
        let ReadRequest {
            ledger,
            first,
            max_bytes,
            ..
        } = request;
        let mut entries = vec![self.read_one(ledger, first, request.fence).await?];
        let mut bytes = entries[0].1.len();
        let mut ids =
            (first.0..=request.last.0.min(first.0.saturating_add(MAX_SINGLE_READS))).skip(1);
        loop {
            let (before, fitting) = (
                entries.len(),
                max_bytes.saturating_sub(bytes) / (bytes / entries.len()),
            );
            let wave = ids.by_ref().take(fitting.min(WAVE));
            for answer in join_all(wave.map(|id| self.read_one(ledger, EntryId(id), None))).await {
                match answer {
                    Ok(entry) if bytes + entry.1.len() <= max_bytes => {
                        bytes += entry.1.len();
                        entries.push(entry);
                    }
                    Err(BookieError::Absent) => {}
                    _ => return Ok(entries),
                }
            }
            if entries.len() == before {
                return Ok(entries);
            }
        }
    }
}

#[async_trait]
impl Bookie for Remote {
    fn id(&self) -> &BookieId {
        &self.shared.id
    }

    fn state(&self) -> watch::Receiver<BookieState> {
        self.shared.state.subscribe()
    }

    fn add(&self, request: AddRequest, done: AddDone) {
        let bytes: usize = request.entries.iter().map(|it| it.1.len()).sum();
        match self
            .budget
            .clone()
            .try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX))
        {
            Ok(share) => self.submit(Job::Add(request, done, share)),
            Err(_) => done(Err(unavailable("too many adds are waiting for it"))),
        }
    }

    async fn read(&self, request: ReadRequest) -> Result<Entries, BookieError> {
        if !self.shared.has_connected.load(Relaxed) {
            self.disk_use().await?;
        }
        if !self.shared.has_additions.load(Relaxed) {
            return self.read_singly(request).await;
        }
        let range = request::ReadRange {
            ledger: request.ledger.0,
            first: request.first.0,
            last: request.last.0,
            max_bytes: request.max_bytes as u64,
            fence_key: request.fence.map(key_bytes),
        };
        let Some(response::Body::Range(found)) = self.call(Body::ReadRange(range)).await?.body
        else {
            return Err(senseless());
        };
        let starts_right = |it: &Entries| it.first().is_some_and(|it| it.0 == request.first);
        numbered(request.ledger, found.entries)
            .filter(starts_right)
            .ok_or_else(senseless)
    }

    async fn read_last(
        &self,
        ledger: LedgerId,
        fence: Option<MasterKey>,
    ) -> Result<(EntryId, Bytes), BookieError> {
        self.read_one(ledger, EntryId::NONE, fence).await
    }

    async fn disk_use(&self) -> Result<DiskUse, BookieError> {
        let Some(response::Body::Info(info)) = self.call(info_request(None)).await?.body else {
            return Err(senseless());
        };
        Ok(DiskUse {
            total_bytes: info.total_bytes().max(0) as u64,
            free_bytes: info.free_bytes().max(0) as u64,
        })
    }

    fn ledger_deleted(&self, ledger: LedgerId) {
        if self.shared.has_additions.load(Relaxed) {
            self.submit(Job::Call(
                Body::Deleted(request::Ledger { ledger: ledger.0 }),
                Box::new(drop),
            ));
        }
    }
}
