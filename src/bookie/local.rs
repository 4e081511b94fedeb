//! A bookie in this process: a queue, a thread for the journal and a thread for the keeper.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle, ThreadId},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::{
    runtime,
    sync::{Semaphore, oneshot, watch},
    task,
};

use super::{
    AddDone, AddRequest, Bookie, BookieError, BookieState, DiskUse, Identity, LedgerCensus,
    MasterKey, OpenError, ReadRequest,
    folder::Cause,
    journal::{Answer, Journal, Operation},
    keeper::{Keeper, TICK},
    manifest::Owner,
    meters::Counted,
    reader::{self, Entries},
    replay::{self, Parts},
    store::Store,
};
use crate::{
    config::Config,
    disk::Disk,
    names::{BookieId, EntryId, LedgerId},
};

/// The queue takes this much more than the broker's publish buffer, which should fill first.
const QUEUE_MARGIN_BYTES: usize = 256 << 20;
const LARGEST_ADD_BYTES: usize = 1 << 30;
const DISK_READS_AT_ONCE: usize = 8;
const CENSUS_BATCH: usize = 1000;
/// The pause between censuses while the disk is short of space.
const URGENT_CENSUS_PAUSE: Duration = Duration::from_secs(10);
const CLOSED: &str = "it has been shut down";

pub struct BookieOptions<'a> {
    pub disk: Arc<dyn Disk>,
    /// Made if it is missing.
    pub folder: PathBuf,
    pub config: &'a Config,
    pub census: Arc<dyn LedgerCensus>,
    /// Runs the census and reads from disk.
    pub runtime: tokio::runtime::Handle,
    pub id: BookieId,
    /// Names the metadata that the ledgers belong to.
    pub instance_id: String,
    /// Whether metadata knows this bookie from an earlier run. If so, an empty folder was wiped.
    /// Record a new bookie there after it has opened, and before it is given entries.
    pub known_to_metadata: bool,
    /// The `LocalBookie::folder_token` that metadata has. Any other folder has missed entries.
    pub folder_token: Option<u32>,
    /// Above every ledger id given out so far. A loss of unknown extent puts those below in limbo.
    pub next_ledger_id: LedgerId,
    /// The bookies of this process, which share the memory for caches.
    pub bookies_in_process: usize,
}

pub struct LocalBookie {
    pub(super) store: Arc<Store>,
    pub(super) census: Arc<dyn LedgerCensus>,
    queue: Arc<Queue>,
    runtime: runtime::Handle,
    disk_reads: Arc<Semaphore>,
    journal_thread: ThreadId,
    /// Ends after the journal's thread.
    keeper_thread: Mutex<Option<JoinHandle<()>>>,
}

impl LocalBookie {
    /// Blocks while it replays the journal.
    pub fn open(options: BookieOptions<'_>) -> Result<Arc<Self>, OpenError> {
        let Parts {
            store,
            journal,
            keeper,
        } = replay::open(&options, Instant::now())?;
        let publish_buffer = (options
            .config
            .messaging
            .max_message_publish_buffer_size_in_mb as usize)
            << 20;
        let queue = Arc::new(Queue {
            limit: publish_buffer + QUEUE_MARGIN_BYTES,
            waiting: Mutex::default(),
            filled: Condvar::new(),
            length: store.meters.queued.clone(),
        });
        let census = Census {
            source: options.census.clone(),
            runtime: options.runtime.clone(),
            pause: Duration::from_millis(options.config.bookie.gc_wait_time_ms.into()),
            last: None,
        };
        let shift = || Shift {
            store: store.clone(),
            queue: queue.clone(),
            journal: journal.clone(),
        };
        let (first, second) = (shift(), shift());
        let committer = spawn(&store, "journal", move || first.commit())?;
        let journal_thread = committer.thread().id();
        let keeper = spawn(&store, "keeper", move || {
            second.keep(keeper, census, committer)
        })?;
        Ok(Arc::new(Self {
            store,
            queue,
            census: options.census,
            runtime: options.runtime,
            disk_reads: Arc::new(Semaphore::new(DISK_READS_AT_ONCE)),
            journal_thread,
            keeper_thread: Mutex::new(Some(keeper)),
        }))
    }

    /// `None` if the folder is missing or holds no bookie.
    pub fn identity(disk: &dyn Disk, folder: &Path) -> Result<Option<Identity>, OpenError> {
        Ok(Owner::find(disk, folder)?.map(|owner| owner.identity))
    }

    /// As `folder_token`, before the bookie is opened.
    pub fn token_in(disk: &dyn Disk, folder: &Path) -> Result<Option<u32>, OpenError> {
        Ok(Owner::find(disk, folder)?.map(|owner| owner.salt.token()))
    }

    /// Blocks until what is queued is committed and the threads have ended.
    pub fn close(&self) {
        self.queue.close();
        self.store.chores.raise();
        // An add's callback may hold the last reference, and its thread cannot wait for itself.
        if thread::current().id() == self.journal_thread {
            return;
        }
        let mut keeper = self.keeper_thread.lock();
        if let Some(keeper) = keeper.take_if(|it| it.thread().id() != thread::current().id()) {
            // A panic has been reported already, and has stopped the bookie.
            let _ = keeper.join();
        }
    }

    fn submit(&self, operation: Operation, done: AddDone) {
        let (size, reply) = (operation.size(), Reply(Some(done), Instant::now()));
        let entries = operation.entries().len();
        let refuse = |reply: Reply, error| {
            (self.store.meters.adds).record(false, reply.1.elapsed(), entries);
            reply.send(Err(error));
        };
        if let Err(error) = self.store.gauge.require_running() {
            return refuse(reply, error);
        }
        let mut waiting = self.queue.waiting.lock();
        let refusal = match size {
            _ if waiting.closed => CLOSED,
            LARGEST_ADD_BYTES.. => "one add must be smaller than 1 GiB",
            _ if waiting.bytes > self.queue.limit => "too many adds are waiting for its disk",
            _ => {
                waiting.bytes += size;
                waiting.items.push_back((operation, size, reply));
                self.queue.length.set(waiting.items.len() as f64);
                drop(waiting);
                self.queue.filled.notify_one();
                return;
            }
        };
        drop(waiting);
        refuse(reply, BookieError::Unavailable(refusal.into()));
    }

    async fn fence(&self, ledger: LedgerId, key: Option<MasterKey>) -> Answer {
        let Some(key) = key else {
            return self.store.gauge.require_running();
        };
        let (sender, answer) = oneshot::channel();
        let done = Box::new(move |answer| drop(sender.send(answer)));
        self.submit(Operation::Fence(ledger, key), done);
        answer.await.unwrap_or_else(|_| Err(closed()))
    }

    async fn fetch(&self, request: ReadRequest) -> Result<Entries, BookieError> {
        let (start, meters) = (Instant::now(), &self.store.meters);
        let (answer, source) = match reader::read_cached(&self.store, request) {
            Some(answer) => (answer, &meters.cache_hits),
            None => (self.read_disk(request).await, &meters.cache_misses),
        };
        let entries = answer.as_deref().unwrap_or_default();
        (meters.reads).record(answer.is_ok(), start.elapsed(), entries.len().max(1));
        let bytes = entries.iter().map(|(_, bytes)| bytes.len() as u64);
        meters.read_bytes.increment(bytes.sum());
        for counter in source {
            counter.increment(entries.len() as u64);
        }
        answer
    }

    async fn read_disk(&self, request: ReadRequest) -> Result<Entries, BookieError> {
        let blocked = Counted::new(&self.store.meters.reads_blocked);
        let turn = self.disk_reads.clone().acquire_owned().await;
        drop(blocked);
        let store = self.store.clone();
        let read = self.runtime.spawn_blocking(move || {
            let _turn = turn;
            let _counted = Counted::new(&store.meters.reads_in_progress);
            reader::read(&store, request)
        });
        let failed = |error: task::JoinError| BookieError::Unavailable(error.to_string().into());
        read.await.map_err(failed)?
    }
}

impl Drop for LocalBookie {
    fn drop(&mut self) {
        self.close();
    }
}

#[async_trait]
impl Bookie for LocalBookie {
    fn id(&self) -> &BookieId {
        &self.store.id
    }

    fn state(&self) -> watch::Receiver<BookieState> {
        self.store.gauge.subscribe()
    }

    fn add(&self, request: AddRequest, done: AddDone) {
        if request.entries.iter().any(|(id, _)| *id < EntryId::FIRST) {
            return done(Err(BookieError::Unavailable(
                "an entry id is negative".into(),
            )));
        }
        self.submit(Operation::Add(request), done);
    }

    async fn read(&self, request: ReadRequest) -> Result<Vec<(EntryId, Bytes)>, BookieError> {
        self.fence(request.ledger, request.fence).await?;
        self.fetch(request).await
    }

    async fn read_last(
        &self,
        ledger: LedgerId,
        fence: Option<MasterKey>,
    ) -> Result<(EntryId, Bytes), BookieError> {
        self.fence(ledger, fence).await?;
        let request = reader::last_entry(&self.store, ledger);
        Ok(self.fetch(request).await?.swap_remove(0))
    }

    async fn disk_use(&self) -> Result<DiskUse, BookieError> {
        self.store.gauge.require_running()?;
        let store = self.store.clone();
        match self
            .runtime
            .spawn_blocking(move || store.folder.space())
            .await
        {
            Ok(Ok(space)) => Ok(DiskUse {
                total_bytes: space.total(),
                free_bytes: space.free,
            }),
            Ok(Err(error)) => Err(BookieError::Unavailable(error.to_string().into())),
            Err(_) => Err(closed()),
        }
    }

    fn ledger_deleted(&self, ledger: LedgerId) {
        self.store.delete(ledger, Instant::now());
    }
}

fn closed() -> BookieError {
    BookieError::Unavailable(CLOSED.into())
}

fn spawn(
    store: &Store,
    role: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, OpenError> {
    let thread = thread::Builder::new().name(format!("bookie-{role}"));
    thread.spawn(work).map_err(|error| {
        let problem = format_args!("cannot start the bookie's {role} thread: {error}");
        OpenError::new(&store.folder.path, Cause::Other, problem)
    })
}

/// Answers exactly once, even if a thread panics. Knows when it was asked.
struct Reply(Option<AddDone>, Instant);

impl Reply {
    fn send(mut self, answer: Answer) {
        if let Some(done) = self.0.take() {
            done(answer);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done(Err(closed()));
        }
    }
}

#[derive(Default)]
struct Waiting {
    items: VecDeque<(Operation, usize, Reply)>,
    bytes: usize,
    closed: bool,
}

struct Queue {
    limit: usize,
    waiting: Mutex<Waiting>,
    filled: Condvar,
    length: metrics::Gauge,
}

impl Queue {
    fn close(&self) {
        self.waiting.lock().closed = true;
        self.filled.notify_one();
    }

    /// Waits for one operation, then takes those behind it up to `room` bytes. Takes none once
    /// the queue is closed and empty.
    fn take(&self, mut room: usize, batch: &mut Vec<Operation>, replies: &mut Vec<Reply>) {
        let mut waiting = self.waiting.lock();
        while waiting.items.is_empty() && !waiting.closed {
            self.filled.wait(&mut waiting);
        }
        while let Some((operation, size, reply)) = waiting.items.pop_front() {
            if size > room && !batch.is_empty() {
                waiting.items.push_front((operation, size, reply));
                break;
            }
            waiting.bytes -= size;
            room = room.saturating_sub(size);
            batch.push(operation);
            replies.push(reply);
        }
        self.length.set(waiting.items.len() as f64);
    }
}

/// What one of the two threads works with. If the thread panics, dropping this stops the bookie.
struct Shift {
    store: Arc<Store>,
    queue: Arc<Queue>,
    journal: Arc<Mutex<Journal>>,
}

impl Shift {
    fn commit(self) {
        let (mut batch, mut replies) = (Vec::new(), Vec::new());
        loop {
            self.queue
                .take(self.store.sizes.commit, &mut batch, &mut replies);
            if batch.is_empty() {
                return;
            }
            let start = Instant::now();
            self.store.meters.adds_in_progress.set(batch.len() as f64);
            let answers = self.journal.lock().commit(&batch, start);
            self.store.meters.adds_in_progress.set(0);
            let (end, meters) = (Instant::now(), &self.store.meters);
            for ((reply, answer), operation) in replies.drain(..).zip(answers).zip(&batch) {
                let (asked, success, entries) =
                    (reply.1, answer.is_ok(), operation.entries().len());
                reply.send(answer);
                meters.queue_waits.record(success, start - asked, entries);
                meters.adds.record(success, end - asked, entries);
            }
            batch.clear();
        }
    }

    fn keep(self, mut keeper: Keeper, mut census: Census, committer: JoinHandle<()>) {
        let running = || self.store.gauge.require_running().is_ok();
        while running() && !self.queue.waiting.lock().closed {
            let now = Instant::now();
            census.take_if_due(&self.store, now);
            if !keeper.step(&self.journal, now) {
                self.store.chores.wait(TICK);
            }
        }
        self.queue.close();
        if committer.join().is_ok()
            && running()
            && let Err(error) = keeper.close(&self.journal, Instant::now())
        {
            tracing::warn!("{error}; the next start will finish this shutdown");
        }
        self.store.gauge.stop(CLOSED);
        self.store.meters.show_state(BookieState::Stopped);
        self.store.spare.lock().take();
        self.store.write_cache.lock().clear();
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.queue.close();
        if thread::panicking() {
            self.store.gauge.stop("one of its threads panicked");
            self.store.meters.show_state(BookieState::Stopped);
            let unanswered = std::mem::take(&mut self.queue.waiting.lock().items);
            drop(unanswered);
        }
    }
}

/// Finds the deleted ledgers whose hint never came.
struct Census {
    source: Arc<dyn LedgerCensus>,
    runtime: runtime::Handle,
    pause: Duration,
    last: Option<(Instant, task::JoinHandle<()>)>,
}

impl Census {
    fn take_if_due(&mut self, store: &Arc<Store>, now: Instant) {
        let pause = match *store.gauge.subscribe().borrow() {
            BookieState::Writable => self.pause,
            _ => self.pause.min(URGENT_CENSUS_PAUSE),
        };
        if matches!(&self.last, Some((at, task)) if now < *at + pause || !task.is_finished()) {
            return;
        }
        let mut ledgers: Vec<LedgerId> = store.catalog.lock().ledgers.keys().copied().collect();
        ledgers.sort_unstable();
        let (source, store) = (self.source.clone(), store.clone());
        let task = self.runtime.spawn(async move {
            for batch in ledgers.chunks(CENSUS_BATCH) {
                for ledger in source.deleted_among(batch.to_vec()).await {
                    store.delete(ledger, Instant::now());
                }
            }
        });
        self.last = Some((now, task));
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.last {
            task.abort();
        }
    }
}
