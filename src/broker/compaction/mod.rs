//! Works out which messages of a topic survive compaction, in bounded memory.
//!
//! Messages are numbered in order and taken a window at a time. For a window, each pass reads on to
//! the end of the topic and settles the keys of one range of hashes, as many as fit the table. That
//! fills a bitmap of survivors, and a last pass writes them. Most topics are one window and one
//! range. See `docs/compaction.md`.

mod keys;
#[cfg(test)]
mod tests;
mod walk;
mod window;

use std::collections::VecDeque;

use tokio::{sync::Semaphore, task::spawn_blocking};

use super::BrokerError;
use crate::{
    config::Config,
    managed_ledger::{CompactedWriter, Entry, Scan},
    names::Position,
    protocol::FRAME_OVERHEAD_BYTES,
};
use keys::KeyTable;
use walk::Walk;
use window::{Copier, Pass, Window};

/// Compactions that run at once, each with its share of the memory. Others wait their turn.
const LANES: usize = 2;
static FREE_LANES: Semaphore = Semaphore::const_new(LANES);
/// The key table addresses its memory with 32 bits.
const MAX_LANE_BYTES: usize = 1 << 30;
/// The part of a frame's overhead that is left for the command and the stamp.
const COMMAND_BYTES: usize = 2 << 10;

/// Writes what survives of `entries` to `out`, in order. Returns how many messages it left out.
pub(super) async fn compact(
    entries: Scan,
    out: &mut CompactedWriter,
    config: &Config,
) -> Result<u64, BrokerError> {
    let _lane = FREE_LANES.acquire().await;
    let lane_bytes = ((config.messaging.compaction_memory_size_mb as usize) << 20) / LANES;
    let lane_bytes = lane_bytes.min(MAX_LANE_BYTES);
    let bitmap_bytes = lane_bytes / 8;
    let plan = Plan {
        table_bytes: lane_bytes - bitmap_bytes,
        window_messages: bitmap_bytes as u64 * 8,
        body_bytes: config.messaging.max_message_size as usize + FRAME_OVERHEAD_BYTES
            - COMMAND_BYTES,
        keep_keyless: config.messaging.topic_compaction_retain_null_key,
    };
    run(entries, out, plan).await
}

#[derive(Clone, Copy)]
struct Plan {
    table_bytes: usize,
    window_messages: u64,
    /// The largest body that clients can be sent.
    body_bytes: usize,
    keep_keyless: bool,
}

trait Stored: Clone + Send + Sync + 'static {
    fn position(&self) -> Position;
    fn broker_time_ms(&self) -> u64;
    fn body(&self) -> &[u8];
}

/// A clone yields the same entries again.
trait Source<E>: Clone {
    /// Empty at the end.
    async fn next_page(&mut self) -> Result<Vec<E>, BrokerError>;
}

trait Sink<E> {
    async fn keep(&mut self, entry: &E, body: Option<&[u8]>) -> Result<(), BrokerError>;
}

impl Stored for Entry {
    fn position(&self) -> Position {
        self.position()
    }

    fn broker_time_ms(&self) -> u64 {
        self.broker_time_ms()
    }

    fn body(&self) -> &[u8] {
        self.body()
    }
}

impl Source<Entry> for Scan {
    async fn next_page(&mut self) -> Result<Vec<Entry>, BrokerError> {
        Ok(self.next().await?)
    }
}

impl Sink<Entry> for CompactedWriter {
    async fn keep(&mut self, entry: &Entry, body: Option<&[u8]>) -> Result<(), BrokerError> {
        Ok(self.push(entry, body).await?)
    }
}

/// A place in a source, which may be within a page.
#[derive(Clone)]
struct Place<S, E> {
    source: S,
    unread: VecDeque<E>,
}

impl<S: Source<E>, E> Place<S, E> {
    async fn take_page(&mut self) -> Result<Option<VecDeque<E>>, BrokerError> {
        if self.unread.is_empty() {
            self.unread = self.source.next_page().await?.into();
        }
        Ok(Some(std::mem::take(&mut self.unread)).filter(|page| !page.is_empty()))
    }
}

async fn run<E: Stored>(
    source: impl Source<E>,
    out: &mut impl Sink<E>,
    plan: Plan,
) -> Result<u64, BrokerError> {
    let unread = VecDeque::new();
    let mut place = Place { source, unread };
    let mut copier = Copier::new(Walk::new(plan.keep_keyless), plan.body_bytes);
    // Survivors are known by number, so every reading has to see the same entries.
    let mut first_reading = None;
    let mut check = |walk: &Walk| {
        let same = *first_reading.get_or_insert(walk.fingerprint()) == walk.fingerprint();
        let changed = || {
            BrokerError::Storage("the topic's entries changed while it was being compacted".into())
        };
        same.then_some(()).ok_or_else(changed)
    };
    while let Some(page) = place.take_page().await? {
        place.unread = page;
        let mut window = Window::new(copier.walk().next_number(), plan.window_messages);
        let mut next_table = Some(KeyTable::new(plan.table_bytes));
        while let Some(table) = next_table {
            let (mut pass, mut ahead) = (
                Pass::new(copier.walk().clone(), window, table),
                place.clone(),
            );
            while let Some(page) = ahead.take_page().await? {
                pass = compute(move || pass.read(page)).await?;
            }
            check(pass.walk())?;
            (window, next_table) = compute(move || pass.finish()).await?;
        }
        copier.enter(window);
        while !copier.is_at_window_end()
            && let Some(mut page) = place.take_page().await?
        {
            let survivors;
            (survivors, copier, place.unread) =
                compute(move || (copier.sift(&mut page), copier, page)).await?;
            for (entry, body) in survivors? {
                out.keep(&entry, body.as_deref()).await?;
            }
        }
        copier.leave();
    }
    check(copier.walk())?;
    Ok(copier.left_out())
}

/// Decompressing and hashing would hold up the topics that share a worker thread.
async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, BrokerError> {
    let aborted = |error| BrokerError::Unavailable(format!("the compaction was aborted: {error}"));
    spawn_blocking(work).await.map_err(aborted)
}
