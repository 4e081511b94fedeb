//! Reads entries in order, numbers their messages, and says what each means for compaction. The same
//! entries always give the same numbers. A chunked message has one number, and takes effect with its
//! last chunk.

use std::{collections::BTreeMap, hash::Hash, hash::Hasher};

use rustc_hash::FxHasher;

use super::Stored;
use crate::protocol::{Batch, Content};

/// Chunked messages that are followed at once, and the most bytes that may name one.
const MAX_UNFINISHED: usize = 1024;
const MAX_NAME_BYTES: usize = 1024;
/// A chunked message that has gained no chunk for this long will never be finished.
const ABANDONED_AFTER_MS: u64 = 24 * 60 * 60 * 1000;

pub enum Verdict<'a> {
    /// The message survives, whatever follows.
    Keep(u64),
    /// This is the key's newest message so far. `None` deletes the key and leaves nothing.
    Newest(&'a [u8], Option<u64>),
}

/// How an entry's fate follows from that of the numbered messages.
pub enum Shape<'a> {
    Dropped,
    /// It stays or goes with this message.
    Whole(u64),
    /// Its members that are not compacted out have the numbers from this one on.
    Batch(u64, Box<Content<'a>>, Batch<'a>),
}

#[derive(Clone)]
struct Unfinished {
    number: u64,
    next_chunk: i32,
    last_seen_ms: u64,
}

#[derive(Clone)]
pub struct Walk {
    keep_keyless: bool,
    next_number: u64,
    /// By producer name and uuid.
    unfinished: BTreeMap<(Vec<u8>, Vec<u8>), Unfinished>,
    /// Some chunked message could not be followed, so a chunk with no start may belong to it.
    lost_track: bool,
    /// An entry was kept unread. It may hold any key, so deletions from here on have to stay.
    keep_deletions: bool,
    newest_ms: u64,
    positions: FxHasher,
}

impl Walk {
    pub fn new(keep_keyless: bool) -> Self {
        Self {
            keep_keyless,
            next_number: 0,
            unfinished: BTreeMap::new(),
            lost_track: false,
            keep_deletions: false,
            newest_ms: 0,
            positions: FxHasher::default(),
        }
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Differs, in all likelihood, between walks that read different entries.
    pub fn fingerprint(&self) -> (u64, u64) {
        (self.next_number, self.positions.finish())
    }

    /// The chunked messages that have begun and not ended.
    pub fn unfinished(&self) -> impl Iterator<Item = u64> {
        self.unfinished.values().map(|message| message.number)
    }

    /// Those of them whose other chunks may yet come.
    pub fn awaited(&self) -> impl Iterator<Item = u64> {
        let recent = |it: &&Unfinished| self.newest_ms - it.last_seen_ms < ABANDONED_AFTER_MS;
        self.unfinished.values().filter(recent).map(|it| it.number)
    }

    pub fn step<'a>(
        &mut self,
        entry: &'a impl Stored,
        mut tell: impl FnMut(Verdict<'_>),
    ) -> Shape<'a> {
        entry.position().hash(&mut self.positions);
        self.newest_ms = self.newest_ms.max(entry.broker_time_ms());
        let Ok(content) = Content::read(entry.body()) else {
            return self.unreadable(tell);
        };
        if content.summary.is_marker {
            return Shape::Dropped;
        }
        if content.summary.chunk.is_some() {
            return self.chunk(&content, tell);
        }
        if content.summary.batch_size.is_none() {
            let number = self.draw_number();
            self.judge(number, content.key(), content.is_empty(), tell);
            return Shape::Whole(number);
        }
        let Ok(batch) = content.batch() else {
            return self.unreadable(tell);
        };
        let first = self.next_number;
        for member in batch.members().filter(|member| !member.compacted_out) {
            let number = self.draw_number();
            self.judge(number, member.key, member.is_empty, &mut tell);
        }
        Shape::Batch(first, Box::new(content), batch)
    }

    fn draw_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    fn judge(
        &self,
        number: u64,
        key: Option<&[u8]>,
        is_empty: bool,
        mut tell: impl FnMut(Verdict<'_>),
    ) {
        match key {
            Some(key) => tell(Verdict::Newest(
                key,
                (!is_empty || self.keep_deletions).then_some(number),
            )),
            None if self.keep_keyless => tell(Verdict::Keep(number)),
            None => {}
        }
    }

    fn unreadable(&mut self, mut tell: impl FnMut(Verdict<'_>)) -> Shape<'static> {
        let number = self.draw_number();
        self.keep_deletions = true;
        tell(Verdict::Keep(number));
        Shape::Whole(number)
    }

    fn chunk(&mut self, content: &Content<'_>, tell: impl FnMut(Verdict<'_>)) -> Shape<'static> {
        let metadata = &content.metadata;
        let (Some(uuid), Some(chunk)) = (&metadata.uuid, metadata.chunk_id) else {
            return self.unreadable(tell);
        };
        let name = (content.summary.producer_name.to_vec(), uuid.clone());
        // A first chunk starts the message over, as it does in the clients.
        if chunk == 0 {
            self.unfinished.remove(&name);
            if self.unfinished.len() < MAX_UNFINISHED
                && name.0.len() + name.1.len() <= MAX_NAME_BYTES
            {
                let message = Unfinished {
                    number: self.draw_number(),
                    next_chunk: 0,
                    last_seen_ms: 0,
                };
                self.unfinished.insert(name.clone(), message);
            } else {
                self.lost_track = true;
            }
        }
        match self.unfinished.get_mut(&name) {
            Some(message) if message.next_chunk == chunk => {
                let number = message.number;
                (message.next_chunk, message.last_seen_ms) = (chunk + 1, self.newest_ms);
                if metadata.num_chunks_from_msg == Some(chunk + 1) {
                    self.unfinished.remove(&name);
                    self.judge(number, content.key(), false, tell);
                }
                Shape::Whole(number)
            }
            None if self.lost_track => self.unreadable(tell),
            // Sent twice, or after a gap. No client could use it.
            _ => Shape::Dropped,
        }
    }
}
