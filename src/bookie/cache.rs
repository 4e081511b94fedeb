//! The write cache and the read cache.
//!
//! Both are keyed by a place on disk, whose bytes never change, so nothing needs invalidating. Both
//! count whole buffers against their budget, and drop the oldest first.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use super::{
    catalog::Listing,
    folder::SegmentId,
    format::{Chunk, align, aligned_buffer},
};
use crate::disk::BLOCK;

const LARGEST_SLAB: usize = (4 << 20) + BLOCK;
/// What the read cache spends on keeping one buffer.
const ITEM_OVERHEAD: usize = 192;

struct Slab {
    size: usize,
    unused: BytesMut,
    commits: Vec<((SegmentId, u64), Bytes)>,
}

/// The latest commits, in the very buffers that they were written from: keeping them costs no copy.
pub struct WriteCache {
    budget: usize,
    slabs: VecDeque<Slab>,
}

impl WriteCache {
    pub fn new(budget: usize) -> Self {
        let slabs = VecDeque::new();
        Self { budget, slabs }
    }

    /// An aligned buffer for the next commit, whose size is a multiple of the block.
    pub fn buffer(&mut self, size: usize) -> BytesMut {
        if size + BLOCK > self.budget {
            return aligned_buffer(size);
        }
        let newest = self.slabs.back();
        if newest.is_none_or(|slab| slab.unused.capacity() < size) {
            self.add_slab((self.budget / 4).min(LARGEST_SLAB).max(size + BLOCK));
        }
        let unused = &mut self.slabs.back_mut().expect("a slab with room").unused;
        let rest = unused.split_off(size);
        std::mem::replace(unused, rest)
    }

    /// Keeps the commit that was encoded into the latest [`Self::buffer`].
    pub fn keep(&mut self, segment: SegmentId, offset: u64, commit: Bytes) {
        if commit.len() + BLOCK <= self.budget
            && let Some(slab) = self.slabs.back_mut()
        {
            slab.commits.push(((segment, offset), commit));
        }
    }

    /// The result pins a slab, so it must be copied and dropped.
    pub fn get(&self, segment: SegmentId, chunk: &Chunk) -> Option<Bytes> {
        let ((found, offset), commit) = self.slabs.iter().rev().find_map(|slab| {
            let commits = &slab.commits;
            commits[..commits.partition_point(|(at, _)| *at <= (segment, chunk.offset))].last()
        })?;
        let start = chunk.offset.checked_sub(*offset)? as usize;
        let end = start + chunk.length as usize;
        (*found == segment && end <= commit.len()).then(|| commit.slice(start..end))
    }

    pub fn bytes(&self) -> usize {
        self.slabs.iter().map(|slab| slab.size).sum()
    }

    pub fn clear(&mut self) {
        self.slabs.clear();
    }

    /// Reuses the oldest slab where it can, since new memory costs a page fault for each block.
    fn add_slab(&mut self, size: usize) {
        let mut reused = None;
        while reused.is_none() && self.bytes() + size > self.budget {
            let mut slab = self.slabs.pop_front().expect("a slab fits the budget");
            slab.commits.clear();
            reused = (slab.size >= size && slab.unused.try_reclaim(slab.size)).then_some(slab);
        }
        let mut slab = reused.unwrap_or_else(|| Slab {
            size,
            unused: BytesMut::with_capacity(size),
            commits: Vec::new(),
        });
        align(&mut slab.unused);
        self.slabs.push_back(slab);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Chunk(SegmentId, u64),
    Listing(SegmentId, Listing),
}

/// Chunks that were read ahead, and pieces of index files. Each is a buffer of its own.
#[derive(Default)]
pub struct ReadCache {
    budget: usize,
    bytes: usize,
    items: FxHashMap<Key, Bytes>,
    order: VecDeque<Key>,
    used: bool,
}

impl ReadCache {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            ..Self::default()
        }
    }

    pub fn get(&mut self, key: Key) -> Option<Bytes> {
        self.used = true;
        self.items.get(&key).cloned()
    }

    pub fn insert(&mut self, key: Key, bytes: Bytes) {
        let cost = bytes.len() + ITEM_OVERHEAD;
        if cost > self.budget / 4 || self.items.contains_key(&key) {
            return;
        }
        self.bytes += cost;
        self.items.insert(key, bytes);
        self.order.push_back(key);
        while self.bytes > self.budget {
            let oldest = self.order.pop_front();
            let oldest = oldest.and_then(|key| self.items.remove(&key));
            self.bytes -= oldest.expect("what is counted is held").len() + ITEM_OVERHEAD;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Frees everything, unless there has been a read since the last call.
    pub fn clear_if_unused(&mut self) {
        if !std::mem::take(&mut self.used) {
            *self = Self::new(self.budget);
        }
    }
}
