//! Rewrites what is live in some sealed segments into one entry log, sorted by ledger.
//!
//! It works a commit at a time, so the keeper's other duties go on. Nothing changes for readers or
//! after a crash until the whole log is durable. Records are copied unchanged, so damage stays damage.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    MasterKey,
    catalog::{Catalog, Chunks, Extent, IndexState, Segment},
    folder::{Cause, FileError, FileKind, Handle, SegmentId},
    format::{Chunk, Commit, Place, Row, aligned_buffer, read_records},
    index,
    space::{Room, Sizes},
    store::Store,
};
use crate::{
    config::Config,
    disk::{Access, BLOCK},
    names::LedgerId,
};

const COMMIT_BYTES: usize = 1 << 20;
const COMMIT_CHUNKS: usize = 4096;
const MOST_INPUTS: usize = 32;
/// The waits let the other ledgers of a segment be deleted too, which saves copying them.
const MINOR_WAIT: Duration = Duration::from_secs(5);
const MAJOR_WAIT: Duration = Duration::from_secs(60);
/// A journal segment of this age is backlog, and is sorted if its chunks are small.
const OLD: Duration = Duration::from_secs(3600);
const SMALL_CHUNK_BYTES: u64 = 16 << 10;
/// The live share below which a segment is rewritten at once when the disk is short of space.
const URGENT_THRESHOLD: f64 = 0.9;
/// The same just after that, so that the next writes do not find the disk full again.
const RELIEF_THRESHOLD: f64 = 0.75;
/// This many small segments are merged.
const MANY_SMALL: usize = 16;

pub struct Policy {
    minor: f64,
    major: f64,
    /// Space has been short, and there has been something to rewrite ever since.
    relieving: bool,
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        Self {
            minor: config.bookie.minor_compaction_threshold,
            major: config.bookie.major_compaction_threshold,
            relieving: false,
        }
    }

    /// The segments to rewrite now, if any: the sparsest, as many as the disk has room for.
    pub fn choose(
        &mut self,
        catalog: &Catalog,
        sizes: Sizes,
        room: Room,
        now: Instant,
    ) -> Vec<SegmentId> {
        let movable = || {
            catalog.segments.iter().filter(|(_, held)| {
                held.extent.sealed && !held.unreadable && held.index != IndexState::Damaged
            })
        };
        let small = |held: &Segment| {
            held.extent.end <= sizes.segment / 32 && now >= held.changed + MINOR_WAIT
        };
        let merge =
            !room.is_short() && movable().filter(|(_, held)| small(held)).count() >= MANY_SMALL;
        let due =
            movable().filter(|(_, held)| (merge && small(held)) || self.is_due(held, room, now));
        let mut due: Vec<(&SegmentId, &Segment)> = due.collect();
        due.sort_by(|(_, a), (_, b)| live_share(a).total_cmp(&live_share(b)));
        // Other bookies on the volume may be compacting too.
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        for (id, held) in due {
            let total = bytes + rewritten_size(held);
            let limit = match chosen.is_empty() {
                true => room.free / 2,
                false => (room.free / 4).min(4 * sizes.segment),
            };
            if total <= limit && chosen.len() < MOST_INPUTS {
                chosen.push(*id);
                bytes = total;
            }
        }
        self.relieving = room.is_short() || (self.relieving && !chosen.is_empty());
        chosen
    }

    pub fn is_minor(&self, segment: &Segment) -> bool {
        live_share(segment) < self.minor
    }

    fn is_due(&self, segment: &Segment, room: Room, now: Instant) -> bool {
        let (share, still) = (live_share(segment), now - segment.changed);
        if room.is_short() {
            return share < URGENT_THRESHOLD;
        }
        let scattered = segment.extent.kind == FileKind::Journal
            && segment.live_bytes < segment.live_chunks * SMALL_CHUNK_BYTES;
        share < self.minor / 4.0
            || (share < RELIEF_THRESHOLD && self.relieving)
            || (share < self.minor && still >= MINOR_WAIT)
            || (share < self.major && still >= MAJOR_WAIT)
            || (scattered && still >= OLD)
    }
}

/// An overestimate, so that a fresh entry log is never due again.
fn rewritten_size(segment: &Segment) -> u64 {
    segment.live_bytes + segment.live_bytes / 16 + 2 * BLOCK as u64
}

fn live_share(segment: &Segment) -> f64 {
    rewritten_size(segment) as f64 / segment.extent.end.max(1) as f64
}

pub struct Compaction {
    pub output: SegmentId,
    pub inputs: BTreeMap<SegmentId, Handle>,
    file: Handle,
    end: u64,
    /// Still to copy, the next one last.
    ledgers: Vec<LedgerId>,
    /// Still to copy of the current ledger, the next one last.
    chunks: Vec<(Chunk, SegmentId)>,
    current: (LedgerId, MasterKey),
    next: Commit,
    written: Vec<(u64, Commit)>,
}

impl Compaction {
    pub fn start(
        store: &Store,
        chosen: &[SegmentId],
        output: SegmentId,
    ) -> Result<Self, FileError> {
        let (mut inputs, mut ledgers) = (BTreeMap::new(), Vec::new());
        for id in chosen {
            let mut catalog = store.catalog.lock();
            let segment = catalog.segment(*id);
            ledgers.extend_from_slice(&segment.ledgers);
            let name = segment.extent.kind.name(*id);
            drop(catalog);
            let file = store.folder.open(&name, Access::Read);
            inputs.insert(
                *id,
                file.inspect_err(|error| give_up_on(store, *id, error))?,
            );
        }
        ledgers.sort_unstable_by(|a, b| b.cmp(a));
        ledgers.dedup();
        let name = FileKind::EntryLog.name(output);
        store.folder.open(&name, Access::Create)?;
        Ok(Self {
            output,
            inputs,
            file: store.folder.open(&name, Access::Direct)?,
            end: 0,
            ledgers,
            chunks: Vec::new(),
            current: (LedgerId(-1), MasterKey([0; 20])),
            next: Commit::default(),
            written: Vec::new(),
        })
    }

    /// Writes one commit. Returns whether there is more to copy.
    pub fn step(&mut self, store: &Store) -> Result<bool, FileError> {
        let (mut body, mut last_is_whole) = (Vec::new(), false);
        for _ in 0..COMMIT_CHUNKS {
            if body.len() >= COMMIT_BYTES {
                break;
            }
            let Some((chunk, segment)) = self.chunks.pop() else {
                match self.ledgers.pop() {
                    Some(ledger) => self.begin_ledger(store, ledger)?,
                    None => break,
                }
                continue;
            };
            let (ledger, key) = self.current;
            let length = chunk.length as usize;
            let bytes = self.inputs[&segment].read(chunk.offset, length);
            let mut bytes = bytes.inspect_err(|error| give_up_on(store, segment, error))?;
            let whole = read_records(store.salt.seed(ledger), &chunk, &bytes, |_, _| {});
            if !whole {
                let problem = format!(
                    "the chunk at byte {} of ledger {ledger} is damaged",
                    chunk.offset
                );
                store.report_damage(&self.inputs[&segment].error(Cause::Damaged, problem));
                bytes.resize(length, 0);
            }
            body.extend_from_slice(&bytes);
            // A damaged chunk stays apart, since a bad length hides the records behind it.
            let row = Row::new(ledger, key, [chunk.first, chunk.last], length);
            let last = self.next.rows.last_mut().filter(|_| whole && last_is_whole);
            if !last.is_some_and(|last| last.absorb(&row)) {
                self.next.rows.push(row);
            }
            last_is_whole = whole;
        }
        if !self.next.rows.is_empty() {
            self.write(store, &body)?;
        }
        Ok(!self.chunks.is_empty() || !self.ledgers.is_empty())
    }

    /// Makes the log durable and puts it in the catalog. The inputs may then be taken out.
    pub fn finish(&self, store: &Store, now: Instant) -> Result<(), FileError> {
        self.file.sync()?;
        store.folder.sync()?;
        let extent = Extent::open(FileKind::EntryLog);
        store.catalog.lock().add_segment(self.output, extent, now);
        for (offset, commit) in &self.written {
            store
                .catalog
                .lock()
                .record(self.output, *offset, commit, now);
        }
        store.catalog.lock().seal(self.output);
        Ok(())
    }

    fn begin_ledger(&mut self, store: &Store, id: LedgerId) -> Result<(), FileError> {
        let catalog = store.catalog.lock();
        let Some(ledger) = catalog.ledgers.get(&id) else {
            return Ok(());
        };
        self.current = (id, ledger.key);
        let mut spans = ledger.spans.iter().collect::<Vec<_>>();
        spans.retain(|span| self.inputs.contains_key(&span.segment));
        let spans: Vec<_> = spans.into_iter().cloned().collect();
        drop(catalog);
        if spans.iter().any(|span| span.fence) {
            self.next.rows.push(Row::fence(id, self.current.1));
        }
        for span in spans {
            let chunks = match span.chunks {
                Chunks::Held(chunks) => chunks,
                Chunks::Listed(listing) => {
                    index::chunks(&index::read_listing(store, span.segment, listing)?).collect()
                }
            };
            let chunks = chunks.into_iter().map(|chunk| (chunk, span.segment));
            self.chunks.extend(chunks);
        }
        self.chunks.sort_unstable_by(|a, b| b.cmp(a));
        Ok(())
    }

    fn write(&mut self, store: &Store, body: &[u8]) -> Result<(), FileError> {
        let place = Place {
            salt: store.salt,
            segment: self.output,
            offset: self.end,
        };
        let mut buffer = aligned_buffer(self.next.size());
        let chunks = |out: &mut bytes::BytesMut| out.extend_from_slice(body);
        self.next.encode(place, &mut buffer, chunks);
        self.file.write(self.end, &buffer)?;
        store.meters.compacted_bytes.increment(buffer.len() as u64);
        let next = self.next.successor();
        let commit = std::mem::replace(&mut self.next, next);
        self.written.push((self.end, commit));
        self.end += buffer.len() as u64;
        Ok(())
    }
}

/// An unreadable segment stays where it is until its ledgers are deleted, or the next start.
fn give_up_on(store: &Store, id: SegmentId, error: &FileError) {
    if matches!(error.cause, Cause::Missing | Cause::Damaged) {
        store.meters.damage.increment(1);
        store.catalog.lock().segment(id).unreadable = true;
    }
}
