//! The two workers of a bookie: one commits what is queued, and one does the keeper's chores. Each
//! has a thread. In a simulation they are tasks, which take the same steps.

use std::{
    sync::Arc,
    thread::{self, JoinHandle, ThreadId},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime, task};

use super::{
    BookieOptions, BookieState, LedgerCensus, OpenError,
    folder::Cause,
    journal::{Journal, Operation},
    keeper::{Keeper, TICK},
    queue::{CLOSED, Queue, Reply},
    replay::Parts,
    store::Store,
};
use crate::names::LedgerId;

/// After a commit with so many small adds, the next one waits until this long after its start. Each
/// commit costs the same calls to the kernel, and wakes the same threads, however little it holds.
const CROWD: usize = 8;
const CROWD_BYTES_EACH: usize = 4096;
const CROWD_INTERVAL: Duration = Duration::from_millis(2);
const CENSUS_BATCH: usize = 1000;
/// The pause between censuses while the disk is short of space.
const URGENT_CENSUS_PAUSE: Duration = Duration::from_secs(10);

/// The real time, except in a simulation.
pub fn now() -> Instant {
    #[cfg(test)]
    if crate::host::is_simulated() {
        return tokio::time::Instant::now().into_std();
    }
    Instant::now()
}

pub enum Crew {
    Threads {
        journal: ThreadId,
        /// Ends after the journal's thread.
        keeper: Mutex<Option<JoinHandle<()>>>,
    },
    #[cfg(test)]
    Tasks(Mutex<Option<Box<dyn FnOnce() + Send>>>),
}

impl Crew {
    pub fn start(
        options: &BookieOptions<'_>,
        parts: Parts,
        queue: &Arc<Queue>,
    ) -> Result<Self, OpenError> {
        let shift = || Shift {
            store: parts.store.clone(),
            queue: queue.clone(),
            journal: parts.journal.clone(),
        };
        let mut committer = Committer {
            shift: shift(),
            batch: Vec::new(),
            replies: Vec::new(),
            next_at: None,
        };
        let mut caretaker = Caretaker {
            shift: shift(),
            keeper: parts.keeper,
            census: Census {
                source: options.census.clone(),
                runtime: options.runtime.clone(),
                pause: Duration::from_millis(options.config.bookie.gc_wait_time_ms.into()),
                last: None,
            },
        };
        #[cfg(test)]
        if crate::host::is_simulated() {
            return Ok(Self::simulate(committer, caretaker));
        }
        let committer = spawn(&parts.store, "journal", move || committer.drain())?;
        let journal = committer.thread().id();
        let keeper = spawn(&parts.store, "keeper", move || {
            while let Some(has_more) = caretaker.step() {
                if !has_more {
                    caretaker.shift.store.chores.wait(TICK);
                }
            }
            caretaker.finish(|| committer.join().is_ok());
        })?;
        let keeper = Mutex::new(Some(keeper));
        Ok(Self::Threads { journal, keeper })
    }

    /// Each step comes after a random pause, which stands for the time that the disk takes.
    #[cfg(test)]
    fn simulate(committer: Committer, caretaker: Caretaker) -> Self {
        let pause = |most_ms| tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=most_ms)));
        let queue = committer.shift.queue.clone();
        let both = Arc::new(Mutex::new(Some((committer, caretaker))));
        let (first, second) = (both.clone(), both.clone());
        tokio::spawn(async move {
            loop {
                queue.filled_for_task.notified().await;
                pause(if fastrand::u16(..300) == 0 { 1500 } else { 4 }).await;
                while first.lock().as_mut().is_some_and(|it| it.0.step()) {}
            }
        });
        tokio::spawn(async move {
            let step = || second.lock().as_mut()?.1.step();
            while let Some(has_more) = step() {
                pause(if has_more { 20 } else { 500 }).await;
            }
        });
        Self::Tasks(Mutex::new(Some(Box::new(move || {
            let (mut committer, caretaker) = both.lock().take().expect("it ends once");
            caretaker.finish(|| {
                committer.drain();
                true
            });
        }))))
    }

    /// Blocks until both have ended. The queue must be closed.
    pub fn join(&self) {
        match self {
            // An add's callback may hold the last reference, and its thread cannot wait for itself.
            Self::Threads { journal, .. } if *journal == thread::current().id() => {}
            Self::Threads { keeper, .. } => {
                let mut keeper = keeper.lock();
                if let Some(keeper) =
                    keeper.take_if(|it| it.thread().id() != thread::current().id())
                {
                    // A panic has been reported already, and has stopped the bookie.
                    let _ = keeper.join();
                }
            }
            #[cfg(test)]
            Self::Tasks(finish) => finish.lock().take().into_iter().for_each(|it| it()),
        }
    }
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

/// What one of the two works with. If its thread panics, dropping this stops the bookie.
struct Shift {
    store: Arc<Store>,
    queue: Arc<Queue>,
    journal: Arc<Mutex<Journal>>,
}

impl Drop for Shift {
    fn drop(&mut self) {
        self.queue.close();
        if thread::panicking() {
            self.store.gauge.stop("one of its threads panicked");
            self.store.meters.show_state(BookieState::Stopped);
            self.queue.abandon();
        }
    }
}

struct Committer {
    shift: Shift,
    batch: Vec<Operation>,
    replies: Vec<Reply>,
    /// The earliest start of the next commit.
    next_at: Option<Instant>,
}

impl Committer {
    /// Until the queue is closed and empty.
    fn drain(&mut self) {
        while self.shift.queue.wait() {
            if let Some(at) = self.next_at.take() {
                thread::sleep(at.saturating_duration_since(Instant::now()));
            }
            self.step();
        }
    }

    /// One commit. Returns whether anything was waiting.
    fn step(&mut self) -> bool {
        let Shift {
            store,
            queue,
            journal,
        } = &self.shift;
        let (batch, meters) = (&mut self.batch, &store.meters);
        queue.take(store.sizes.commit, batch, &mut self.replies);
        if batch.is_empty() {
            return false;
        }
        let start = now();
        meters.adds_in_progress.set(batch.len() as f64);
        let answers = journal.lock().commit(batch, start);
        meters.adds_in_progress.set(0);
        let end = now();
        for ((reply, answer), operation) in self.replies.drain(..).zip(answers).zip(&*batch) {
            let (asked, success, entries) =
                (reply.asked, answer.is_ok(), operation.entries().len());
            reply.send(answer);
            meters.queue_waits.record(success, start - asked, entries);
            meters.adds.record(success, end - asked, entries);
        }
        let bytes: usize = batch.iter().map(Operation::size).sum();
        let is_crowded = batch.len() >= CROWD && bytes <= batch.len() * CROWD_BYTES_EACH;
        self.next_at = is_crowded.then(|| start + CROWD_INTERVAL);
        batch.clear();
        true
    }
}

struct Caretaker {
    shift: Shift,
    keeper: Keeper,
    census: Census,
}

impl Caretaker {
    /// Whether more is waiting. `None` once the bookie is to end.
    fn step(&mut self) -> Option<bool> {
        let Shift {
            store,
            queue,
            journal,
        } = &self.shift;
        if store.gauge.require_running().is_err() || queue.is_closed() {
            return None;
        }
        let now = now();
        self.census.take_if_due(store, now);
        Some(self.keeper.step(journal, now))
    }

    /// `committed` waits for the last commit, and tells whether the committer ended well.
    fn finish(mut self, committed: impl FnOnce() -> bool) {
        let Shift {
            store,
            queue,
            journal,
        } = &self.shift;
        queue.close();
        if committed()
            && store.gauge.require_running().is_ok()
            && let Err(error) = self.keeper.close(journal, now())
        {
            tracing::warn!("{error}; the next start will finish this shutdown");
        }
        store.gauge.stop(CLOSED);
        store.meters.show_state(BookieState::Stopped);
        store.spare.lock().take();
        store.write_cache.lock().clear();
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
                    store.delete(ledger, self::now());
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
