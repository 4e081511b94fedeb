//! The bytes of the three objects: Pulsar's data and index, and our guide to the same blocks.

use std::ops::{Range, RangeInclusive};

use bytes::{Buf, BufMut, Bytes};
use object_store::path::Path;

use super::CopyId;
use crate::protocol::crc32c;

const BLOCK_MAGIC: u32 = 0xFBDB_ABCB;
const INDEX_MAGIC: u32 = 0xDE47_DE47;
const GUIDE_MAGIC: [u8; 4] = *b"GMO\x01";
pub const BLOCK_HEADER: usize = 128;
pub const RECORD_HEADER: usize = 12;
/// A block ends with the entry that takes it over this.
pub const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Object {
    Data,
    Index,
    Guide,
}

impl Object {
    pub const ALL: [Self; 3] = [Self::Guide, Self::Index, Self::Data];

    pub fn path(self, copy: CopyId) -> Path {
        let ending = match self {
            Self::Data => "",
            Self::Index => "-index",
            Self::Guide => "-geminga-index",
        };
        Path::from(format!("{copy}{ending}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub first: i64,
    /// Of its header.
    pub offset: u64,
    /// Only the guide has these: the checksum of all of it, and its publish times.
    pub facts: Option<(u32, RangeInclusive<u64>)>,
}

/// There is a block, and both the first entries and the offsets rise from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub blocks: Vec<Block>,
    pub data_bytes: u64,
}

impl Index {
    pub fn block_of(&self, entry: i64) -> usize {
        self.blocks.partition_point(|it| it.first <= entry).max(1) - 1
    }

    pub fn bytes_of(&self, blocks: Range<usize>) -> Range<u64> {
        let offset = |at: usize| self.blocks.get(at).map_or(self.data_bytes, |it| it.offset);
        offset(blocks.start)..offset(blocks.end)
    }

    fn checked(self) -> Option<Self> {
        let starts = (self.blocks.first()).is_some_and(|it| (it.first, it.offset) == (0, 0));
        let has_room = |at: usize| {
            let bytes = self.bytes_of(at..at + 1);
            let length = bytes.end.checked_sub(bytes.start);
            length.is_some_and(|it| (BLOCK_HEADER as u64..=i32::MAX as u64).contains(&it))
        };
        let rises = self.blocks.is_sorted_by(|a, b| a.first < b.first);
        (starts && rises && (0..self.blocks.len()).all(has_room)).then_some(self)
    }

    pub fn encode(&self, ledger_metadata: &[u8]) -> Bytes {
        let mut out = Vec::new();
        out.put_u32(INDEX_MAGIC);
        out.put_u32((32 + ledger_metadata.len() + 20 * self.blocks.len()) as u32);
        out.put_u64(self.data_bytes);
        out.put_u64(BLOCK_HEADER as u64);
        out.put_u32(self.blocks.len() as u32);
        out.put_u32(ledger_metadata.len() as u32);
        out.put_slice(ledger_metadata);
        for (part, block) in (1..).zip(&self.blocks) {
            out.put_i64(block.first);
            out.put_u32(part);
            out.put_u64(block.offset);
        }
        out.into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut head, rest) = bytes.split_at_checked(32)?;
        let (magic, _length, data_bytes) = (head.get_u32(), head.get_u32(), head.get_u64());
        let (header, count, metadata) = (head.get_u64(), head.get_u32(), head.get_u32());
        let rows = rest.get(metadata as usize..)?.get(..20 * count as usize)?;
        let block = |mut row: &[u8]| {
            let (first, _part, offset) = (row.get_i64(), row.get_u32(), row.get_u64());
            let facts = None;
            Block {
                first,
                offset,
                facts,
            }
        };
        let blocks = rows.chunks_exact(20).map(block).collect();
        let is_known = magic == INDEX_MAGIC && header == BLOCK_HEADER as u64;
        Self { blocks, data_bytes }.checked().filter(|_| is_known)
    }

    pub fn encode_guide(&self) -> Bytes {
        let mut out = GUIDE_MAGIC.to_vec();
        out.put_u64(self.data_bytes);
        for block in &self.blocks {
            let (checksum, times) = block.facts.clone().unwrap_or((0, 0..=u64::MAX));
            out.put_i64(block.first);
            out.put_u64(block.offset);
            out.put_u32(checksum);
            out.put_u64(*times.start());
            out.put_u64(*times.end());
        }
        out.put_u32(crc32c(&out));
        out.into()
    }

    pub fn decode_guide(bytes: &[u8]) -> Option<Self> {
        let (covered, checksum) = bytes.split_last_chunk()?;
        let mut rest = covered.strip_prefix(&GUIDE_MAGIC)?;
        let data_bytes = rest.try_get_u64().ok()?;
        let block = |mut row: &[u8]| Block {
            first: row.get_i64(),
            offset: row.get_u64(),
            facts: Some((row.get_u32(), row.get_u64()..=row.get_u64())),
        };
        let blocks = rest.chunks_exact(36).map(block).collect();
        let is_whole = crc32c(covered) == u32::from_be_bytes(*checksum);
        Self { blocks, data_bytes }.checked().filter(|_| is_whole)
    }
}

/// Fills in the header at the start of a block.
pub fn seal_block(block: &mut [u8], first: i64) {
    let length = block.len() as u64;
    let mut header = &mut block[..BLOCK_HEADER];
    header.put_u32(BLOCK_MAGIC);
    header.put_u64(BLOCK_HEADER as u64);
    header.put_u64(length);
    header.put_i64(first);
}

pub fn put_record(block: &mut Vec<u8>, id: i64, stored: &[u8]) {
    block.put_u32(stored.len() as u32);
    block.put_i64(id);
    block.put_slice(stored);
}

/// The size of the record at the start of `bytes`, with its header, if it is entry `id`.
pub fn record_size(bytes: &[u8], id: i64) -> Option<usize> {
    let mut header = bytes.get(..RECORD_HEADER)?;
    let size = usize::try_from(header.get_i32()).ok()?;
    (header.get_i64() == id).then_some(RECORD_HEADER + size)
}

/// Moves the whole records at the start of `bytes`, from entry `id` on, to `out`.
pub fn take_records(bytes: &mut Bytes, mut id: i64, out: &mut impl Extend<Bytes>) -> i64 {
    while let Some(size) = record_size(bytes, id).filter(|&size| size <= bytes.len()) {
        bytes.advance(RECORD_HEADER);
        out.extend([bytes.split_to(size - RECORD_HEADER)]);
        id += 1;
    }
    id
}
