//! Ranged reads. A reader that goes on where it stopped finds its next pages fetched already.

use std::{
    collections::VecDeque,
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::AbortHandle,
    time::{Instant, sleep},
};

use super::{
    Bucket, Cold, ColdError, CopyId,
    format::BLOCK_BYTES,
    source::{Page, Source, WINDOW_BYTES},
};

const AHEAD_BYTES: usize = 4 << 20;
/// Readers that fetch ahead at once. Others fetch what they ask for.
const MAX_TRAILS: usize = 8;
const MAX_FETCHES: usize = 32;
const MAX_INDEXES: usize = 256;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// What one reader has yet to take.
struct Trail {
    source: Arc<Source>,
    next: i64,
    page: Page,
    ahead: Option<Ahead>,
    used: Instant,
}

/// The pages after a trail's own. They end at a failure, which the reader's own fetch then meets
/// and reports, unless it was just a request that a slow reader has outlasted.
struct Ahead {
    pages: mpsc::UnboundedReceiver<(Page, Option<OwnedSemaphorePermit>)>,
    task: AbortHandle,
    _slot: OwnedSemaphorePermit,
}

impl Ahead {
    fn start(
        source: Arc<Source>,
        entries: RangeInclusive<i64>,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let ((out, pages), room) = (mpsc::unbounded_channel(), Semaphore::new(AHEAD_BYTES));
        let ((mut next, until), room) = (entries.into_inner(), Arc::new(room));
        let pass = move |page: Page| {
            let (room, out) = (room.clone(), out.clone());
            async move {
                let (bytes, count) = (page.iter().map(Bytes::len).sum::<usize>(), page.len());
                let permit = room.acquire_many_owned(bytes.min(AHEAD_BYTES) as u32).await;
                let _ = out.send((page, permit.ok()));
                count as i64
            }
        };
        let task = tokio::spawn(async move {
            while next <= until {
                if !source.has_guide() {
                    next += pass(source.search(next, WINDOW_BYTES).await?).await;
                    continue;
                }
                let mut span = source.span(next, until).await?;
                while let Some(page) = span.next().await? {
                    next += pass(page).await;
                }
            }
            Ok::<_, ColdError>(())
        });
        Self {
            pages,
            task: task.abort_handle(),
            _slot: slot,
        }
    }
}

impl Drop for Ahead {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Trail {
    async fn page_ahead(&mut self) -> Option<Page> {
        let page = self.ahead.as_mut()?.pages.recv().await;
        if page.is_none() {
            self.ahead = None;
        }
        page.map(|it| it.0)
    }
}

pub(super) struct Shelf {
    /// The least recently used come first, here and in `trails`.
    sources: Mutex<VecDeque<Arc<Source>>>,
    trails: Mutex<VecDeque<Trail>>,
    slots: Arc<Semaphore>,
    fetches: Semaphore,
}

impl Default for Shelf {
    fn default() -> Self {
        Self {
            sources: Mutex::default(),
            trails: Mutex::default(),
            slots: Arc::new(Semaphore::new(MAX_TRAILS)),
            fetches: Semaphore::new(MAX_FETCHES),
        }
    }
}

impl Shelf {
    async fn source(&self, bucket: &Arc<Bucket>, copy: CopyId) -> Result<Arc<Source>, ColdError> {
        let is_it = |it: &Arc<Source>| it.copy == copy && Arc::ptr_eq(&it.bucket, bucket);
        let known = {
            let mut sources = self.sources.lock();
            let at = sources.iter().rposition(is_it);
            at.and_then(|at| sources.remove(at))
        };
        let source = match known {
            Some(source) => source,
            None => Arc::new(Source::open(bucket.clone(), copy).await?),
        };
        let mut sources = self.sources.lock();
        if sources.len() >= MAX_INDEXES {
            sources.pop_front();
        }
        sources.push_back(source.clone());
        Ok(source)
    }

    fn resume(&self, copy: CopyId, next: i64) -> Option<Trail> {
        let mut trails = self.trails.lock();
        let at = (trails.iter()).position(|it| (it.source.copy, it.next) == (copy, next));
        trails.remove(at?)
    }

    fn park(self: &Arc<Self>, mut trail: Trail) {
        let mut trails = self.trails.lock();
        // Those that do not read ahead hold one small page each.
        let is_plain = |it: &Trail| it.ahead.is_none();
        if trails.len() >= 16 * MAX_TRAILS
            && let Some(oldest) = trails.iter().position(is_plain)
        {
            trails.remove(oldest);
        }
        let is_first = trails.is_empty();
        trail.used = Instant::now();
        trails.push_back(trail);
        if is_first && Arc::weak_count(self) == 0 {
            tokio::spawn(Self::expire(Arc::downgrade(self)));
        }
    }

    /// The one weak reference shows that this is running.
    async fn expire(own: std::sync::Weak<Self>) {
        loop {
            sleep(IDLE_TIME).await;
            let Some(shelf) = own.upgrade() else { return };
            let mut trails = shelf.trails.lock();
            trails.retain(|it| it.used.elapsed() < IDLE_TIME);
            if trails.is_empty() {
                return drop(own);
            }
        }
    }

    fn read_ahead(&self, trail: &mut Trail, until: i64) {
        let first = trail.next + trail.page.len() as i64;
        if trail.ahead.is_none()
            && first <= until
            && let Ok(slot) = self.slots.clone().try_acquire_owned()
        {
            trail.ahead = Some(Ahead::start(trail.source.clone(), first..=until, slot));
        }
    }
}

impl Cold {
    /// At least the first of `entries`, and about `max_bytes`. Its reader may go on up to `until`.
    pub async fn read(
        &self,
        (bucket, copy): (&Arc<Bucket>, CopyId),
        entries: RangeInclusive<i64>,
        max_bytes: usize,
        until: i64,
    ) -> Result<Vec<Bytes>, ColdError> {
        let (shelf, (first, last)) = (&self.shelf, entries.into_inner());
        let resumed = shelf.resume(copy, first);
        let goes_on = resumed.is_some();
        let mut trail = match resumed {
            Some(trail) => trail,
            None => Trail {
                source: shelf.source(bucket, copy).await?,
                next: first,
                page: Page::new(),
                ahead: None,
                used: Instant::now(),
            },
        };
        if trail.page.is_empty() {
            trail.page = match trail.page_ahead().await {
                Some(page) => page,
                None => {
                    let _turn = shelf.fetches.acquire().await;
                    trail.source.fetch(first).await?
                }
            };
        }
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes.max(1) && trail.next <= last {
            if let Some(entry) = trail.page.pop_front() {
                (bytes, trail.next) = (bytes + entry.len(), trail.next + 1);
                taken.push(entry);
            } else if let Some(page) = trail.page_ahead().await {
                trail.page = page;
            } else {
                break;
            }
        }
        // Slices pin their pages, so those of much less than a page are copied.
        if bytes < BLOCK_BYTES || !trail.source.has_guide() {
            let mut copy = Bytes::from(taken.concat());
            taken
                .iter_mut()
                .for_each(|it| *it = copy.split_to(it.len()));
        }
        if goes_on {
            shelf.read_ahead(&mut trail, until);
        }
        if trail.next <= until && last > first {
            shelf.park(trail);
        }
        Ok(taken)
    }

    /// The runs of entries that may have been published within `times`. The last one is open.
    pub async fn entries_within(
        &self,
        (bucket, copy): (&Arc<Bucket>, CopyId),
        times: &RangeInclusive<u64>,
    ) -> Result<Vec<Range<i64>>, ColdError> {
        let (source, mut runs) = (
            self.shelf.source(bucket, copy).await?,
            Vec::<Range<i64>>::new(),
        );
        let blocks = &source.index.blocks;
        for (at, block) in blocks.iter().enumerate() {
            let meets = |(_, own): &(u32, RangeInclusive<u64>)| {
                own.start() <= times.end() && times.start() <= own.end()
            };
            let end = blocks.get(at + 1).map_or(i64::MAX, |next| next.first);
            match runs.last_mut() {
                _ if !block.facts.as_ref().is_none_or(meets) => {}
                Some(run) if run.end == block.first => run.end = end,
                _ => runs.push(block.first..end),
            }
        }
        Ok(runs)
    }
}
