//! Ranged reads. A reader that goes on where it stopped finds its next pages fetched already.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Range, RangeInclusive},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    Bucket, Cold, ColdError, CopyId,
    format::{BLOCK_BYTES, BLOCK_HEADER, Index, Object, record_size, take_records},
};
use crate::protocol::crc32c;

/// A page starts as one block, and doubles while its reader goes on.
const LARGEST_PAGE: usize = 4 << 20;
const PAGES_AHEAD: usize = 2;
/// Readers that fetch ahead at once. Others fetch what they ask for.
const MAX_TRAILS: usize = 8;
const MAX_FETCHES: usize = 32;
const MAX_INDEXES: usize = 256;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// An opened copy.
struct Source {
    bucket: Arc<Bucket>,
    copy: CopyId,
    index: Index,
    /// Where entries have been found within Pulsar's large blocks.
    offsets: Mutex<BTreeMap<i64, u64>>,
}

/// Consecutive entries, from the one that was asked for.
type Page = VecDeque<Bytes>;

/// What one reader has yet to take.
struct Trail {
    source: Arc<Source>,
    next: i64,
    page: Page,
    page_bytes: usize,
    ahead: VecDeque<JoinHandle<Result<Page, ColdError>>>,
    /// The first entry of the page to ask for next, if that is known.
    planned: Option<i64>,
    used: Instant,
    slot: Option<OwnedSemaphorePermit>,
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.ahead.iter().for_each(JoinHandle::abort);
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

fn damaged(copy: CopyId, what: impl std::fmt::Display) -> ColdError {
    ColdError(format!("the object {copy} is damaged: {what}"))
}

async fn get(bucket: &Bucket, copy: CopyId, range: Range<u64>) -> Result<Bytes, ColdError> {
    let bytes = (bucket
        .objects
        .get_range(&Object::Data.path(copy), range.clone()))
    .await?;
    match bytes.len() as u64 == range.end - range.start {
        true => Ok(bytes),
        false => Err(damaged(copy, "it is cut short")),
    }
}

/// Each of the blocks without its header, checked against the guide.
pub(super) async fn read_blocks(
    bucket: &Bucket,
    copy: CopyId,
    index: &Index,
    blocks: Range<usize>,
) -> Result<Vec<Bytes>, ColdError> {
    let mut bytes = get(bucket, copy, index.bytes_of(blocks.clone())).await?;
    let check = |at: usize| {
        let Range { start, end } = index.bytes_of(at..at + 1);
        let block = bytes.split_to((end - start) as usize);
        match &index.blocks[at].facts {
            Some((checksum, _)) if *checksum == crc32c(&block) => Ok(block.slice(BLOCK_HEADER..)),
            _ => Err(damaged(
                copy,
                format!("bad checksum in the block at byte {start}"),
            )),
        }
    };
    blocks.map(check).collect()
}

impl Source {
    async fn open(bucket: Arc<Bucket>, copy: CopyId) -> Result<Self, ColdError> {
        let whole =
            async |object: Object| bucket.objects.get(&object.path(copy)).await?.bytes().await;
        let guide = match whole(Object::Guide).await {
            Err(object_store::Error::NotFound { .. }) => None,
            found => Index::decode_guide(&found?),
        };
        let index = match guide {
            None => Index::decode(&whole(Object::Index).await?),
            guide => guide,
        };
        Ok(Self {
            index: index.ok_or_else(|| damaged(copy, "its index cannot be read"))?,
            offsets: Mutex::default(),
            bucket,
            copy,
        })
    }

    /// The blocks of a page, if the guide tells.
    fn plan(&self, first: i64, bytes: usize, until: i64) -> Option<Range<usize>> {
        let (start, last) = (self.index.block_of(first), self.index.block_of(until));
        let from = self.index.blocks[start].offset;
        let fits = |at: &usize| self.index.bytes_of(start..at + 1).end - from <= bytes as u64;
        let more = (start + 1..=last).take_while(fits).count();
        (self.index.blocks[start].facts.is_some()).then_some(start..start + 1 + more)
    }

    async fn fetch(&self, first: i64, bytes: usize, until: i64) -> Result<Page, ColdError> {
        let Some(blocks) = self.plan(first, bytes, until) else {
            return self.search(first, bytes).await;
        };
        let start = self.index.blocks[blocks.start].first;
        let (mut page, mut next) = (Page::new(), start);
        for mut block in read_blocks(&self.bucket, self.copy, &self.index, blocks).await? {
            next = take_records(&mut block, next, &mut page);
        }
        if !(start..next).contains(&first) {
            return Err(damaged(self.copy, format!("entry {first} is missing")));
        }
        page.drain(..(first - start) as usize);
        Ok(page)
    }

    /// Without a guide, it walks the entry's block from the nearest place that it knows.
    async fn search(&self, first: i64, bytes: usize) -> Result<Page, ColdError> {
        let at = self.index.block_of(first);
        let (block, start) = (self.index.bytes_of(at..at + 1), self.index.blocks[at].first);
        let known =
            (self.offsets.lock().range(start..=first).next_back()).map(|(id, at)| (*id, *at));
        let (mut next, mut offset) = known.unwrap_or((start, block.start + BLOCK_HEADER as u64));
        let mut size = if next == first { bytes } else { LARGEST_PAGE };
        loop {
            let missing = || damaged(self.copy, format!("entry {next} is not at byte {offset}"));
            let range = offset..block.end.min(offset + size as u64);
            if range.is_empty() {
                return Err(missing());
            }
            let mut window = get(&self.bucket, self.copy, range.clone()).await?;
            let needed = record_size(&window, next).filter(|&it| it as u64 <= block.end - offset);
            size = needed.ok_or_else(missing)?.max(LARGEST_PAGE);
            let (mut page, from) = (Page::new(), next);
            next = take_records(&mut window, next, &mut page);
            offset = range.end - window.remaining() as u64;
            if self.index.block_of(next) == at {
                self.offsets.lock().insert(next, offset);
            }
            if first < next {
                page.drain(..(first - from) as usize);
                return Ok(page);
            }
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
        // Those without a slot hold one small page each.
        let is_plain = |it: &Trail| it.slot.is_none();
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

    fn read_ahead(self: &Arc<Self>, trail: &mut Trail, until: i64) {
        if trail.slot.is_none() {
            trail.slot = self.slots.clone().try_acquire_owned().ok();
        }
        if trail.ahead.is_empty() {
            trail.planned = Some(trail.next + trail.page.len() as i64);
        }
        while trail.slot.is_some()
            && trail.ahead.len() < PAGES_AHEAD
            && let Some(first) = trail.planned.filter(|&it| it <= until)
        {
            trail.page_bytes = (trail.page_bytes * 2).min(LARGEST_PAGE);
            let (source, bytes) = (trail.source.clone(), trail.page_bytes);
            let after = source.plan(first, bytes, until).map(|it| it.end);
            trail.planned = after.and_then(|at| Some(source.index.blocks.get(at)?.first));
            let fetch = async move { source.fetch(first, bytes, until).await };
            trail.ahead.push_back(tokio::spawn(fetch));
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
                page_bytes: BLOCK_BYTES,
                ahead: VecDeque::new(),
                planned: None,
                used: Instant::now(),
                slot: None,
            },
        };
        if trail.page.is_empty() {
            trail.page = match trail.ahead.pop_front() {
                Some(fetch) => fetch.await.map_err(|it| ColdError(it.to_string()))??,
                None => {
                    let _turn = shelf.fetches.acquire().await;
                    trail.source.fetch(first, BLOCK_BYTES, last).await?
                }
            };
        }
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes.max(1)
            && trail.next <= last
            && let Some(entry) = trail.page.pop_front()
        {
            (bytes, trail.next) = (bytes + entry.len(), trail.next + 1);
            taken.push(entry);
        }
        if goes_on {
            shelf.read_ahead(&mut trail, until);
        }
        if trail.next <= until && last > first {
            shelf.park(trail);
        }
        // Slices would pin the whole page.
        let mut copy = Bytes::from(taken.concat());
        Ok(taken.iter().map(|it| copy.split_to(it.len())).collect())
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
