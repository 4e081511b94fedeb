//! The bytes of a segment: commits, each a table of rows followed by the rows' chunks of records.
//!
//! A commit is valid only at the place that it was written for, and only with the folder's secret
//! salt. So neither what a recycled file held before nor a payload can pass for one.

use std::ops::Range;

use bytes::{Buf, BufMut, BytesMut};

use super::{MasterKey, folder::SegmentId};
use crate::{
    disk::BLOCK,
    names::{EntryId, LedgerId},
    protocol::crc32c,
};

const MAGIC: [u8; 4] = *b"GMC\x01";
pub const HEADER_BYTES: usize = 48;
const ROW_BYTES: usize = 48;
/// What a row costs at most: itself, and its ledger's id in the next commit.
pub const ROW_COST: usize = ROW_BYTES + 8;
pub const RECORD_OVERHEAD: usize = 16;
/// A chunk is read as a whole. Only one that holds a single entry is larger than this.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Random, and fixed for the life of a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

impl Salt {
    /// Tells folders apart, without giving the salt away.
    pub fn token(self) -> u32 {
        let digest = ring::digest::digest(&ring::digest::SHA256, &self.0.to_be_bytes());
        digest
            .as_ref()
            .first_chunk()
            .map_or(0, |it| u32::from_be_bytes(*it))
    }

    /// Ties the checksums of records to their folder and ledger, but not to a place, so that
    /// compaction can copy them unchanged, damage included.
    pub fn seed(self, ledger: LedgerId) -> u32 {
        ((self.0 ^ ledger.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
    }
}

/// Records of one ledger that lie side by side, with rising ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    pub first: EntryId,
    pub last: EntryId,
    pub offset: u64,
    pub length: u32,
}

/// A chunk, or a fence if the chunk is empty.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub ledger: LedgerId,
    pub key: MasterKey,
    pub chunk: Chunk,
}

impl Row {
    /// The offset is filled in when the commit is encoded.
    pub fn new(ledger: LedgerId, key: MasterKey, ids: [EntryId; 2], length: usize) -> Self {
        let chunk = Chunk {
            first: ids[0],
            last: ids[1],
            offset: 0,
            length: length as u32,
        };
        Self { ledger, key, chunk }
    }

    pub fn fence(ledger: LedgerId, key: MasterKey) -> Self {
        Self::new(ledger, key, [EntryId::NONE; 2], 0)
    }

    pub fn is_fence(&self) -> bool {
        self.chunk.length == 0
    }

    /// Takes in the records of `next`, which follow these directly, if they may share a chunk.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let fits = self.ledger == next.ledger
            && !self.is_fence()
            && self.chunk.last < next.chunk.first
            && self.chunk.length as usize + next.chunk.length as usize <= CHUNK_BYTES;
        if fits {
            self.chunk.last = next.chunk.last;
            self.chunk.length += next.chunk.length;
        }
        fits
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub salt: Salt,
    pub segment: SegmentId,
    pub offset: u64,
}

#[derive(Default)]
pub struct Commit {
    /// Counts through the whole journal, or through one entry log.
    pub number: u64,
    pub rows: Vec<Row>,
    /// The ledgers of the commit before, so that its loss hurts only them.
    pub previous: Vec<LedgerId>,
}

impl Commit {
    /// On disk, with its padding.
    pub fn size(&self) -> usize {
        let chunks: usize = self.rows.iter().map(|row| row.chunk.length as usize).sum();
        (self.table_end() + chunks).next_multiple_of(BLOCK)
    }

    /// An empty commit to follow this one, whose rows are sorted by ledger.
    pub fn successor(&self) -> Self {
        let mut previous: Vec<LedgerId> = self.rows.iter().map(|row| row.ledger).collect();
        previous.dedup();
        Self {
            number: self.number + 1,
            rows: Vec::new(),
            previous,
        }
    }

    /// Fills the empty `out`. `chunks` appends the records of all rows.
    pub fn encode(&mut self, place: Place, out: &mut BytesMut, chunks: impl FnOnce(&mut BytesMut)) {
        out.put_slice(&MAGIC);
        out.put_u32(0);
        for field in [place.salt.0, place.segment.0, place.offset, self.number] {
            out.put_u64(field);
        }
        out.put_u32(self.rows.len() as u32);
        out.put_u32(self.previous.len() as u32);
        for row in &self.rows {
            out.put_i64(row.ledger.0);
            out.put_slice(&row.key.0);
            out.put_u32(row.chunk.length);
            out.put_i64(row.chunk.first.0);
            out.put_i64(row.chunk.last.0);
        }
        for ledger in &self.previous {
            out.put_i64(ledger.0);
        }
        seal(out);
        chunks(out);
        assert_eq!(place.offset + out.len() as u64, self.place_chunks(place));
        out.resize(out.len().next_multiple_of(BLOCK), 0);
    }

    /// How many bytes [`Self::decode`] needs, if `header` can start a commit at this place.
    pub fn probe(place: Place, header: &[u8]) -> Option<usize> {
        let mut fields = header.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        fields.advance(4);
        let found = [fields.get_u64(), fields.get_u64(), fields.get_u64()];
        fields.advance(8);
        let (rows, previous) = (fields.get_u32() as usize, fields.get_u32() as usize);
        (found == [place.salt.0, place.segment.0, place.offset])
            .then(|| HEADER_BYTES + rows * ROW_BYTES + previous * 8)
    }

    pub fn decode(place: Place, table: &[u8]) -> Option<Self> {
        let mut fields = unseal(MAGIC, table.get(..Self::probe(place, table)?)?)?;
        fields.advance(24);
        let (number, rows, previous) = (fields.get_u64(), fields.get_u32(), fields.get_u32());
        let mut commit = Self {
            number,
            ..Self::default()
        };
        for _ in 0..rows {
            let (ledger, mut key) = (LedgerId(fields.get_i64()), MasterKey([0; 20]));
            fields.copy_to_slice(&mut key.0);
            let length = fields.get_u32() as usize;
            let ids = [EntryId(fields.get_i64()), EntryId(fields.get_i64())];
            commit.rows.push(Row::new(ledger, key, ids, length));
        }
        commit.previous = (0..previous).map(|_| LedgerId(fields.get_i64())).collect();
        commit.place_chunks(place);
        Some(commit)
    }

    fn table_end(&self) -> usize {
        HEADER_BYTES + self.rows.len() * ROW_BYTES + self.previous.len() * 8
    }

    /// Returns where the last chunk ends.
    fn place_chunks(&mut self, place: Place) -> u64 {
        let mut offset = place.offset + self.table_end() as u64;
        for row in &mut self.rows {
            row.chunk.offset = offset;
            offset += u64::from(row.chunk.length);
        }
        offset
    }
}

/// Every structure starts with four bytes of magic and version, then a checksum of all else.
/// This fills in the checksum.
pub fn seal(bytes: &mut [u8]) {
    let checksum = crc32c(&bytes[..4]) ^ crc32c(&bytes[8..]);
    bytes[4..8].copy_from_slice(&checksum.to_be_bytes());
}

/// What follows the checksum, if it and the magic are right.
pub fn unseal(magic: [u8; 4], bytes: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = bytes.strip_prefix(&magic)?.split_first_chunk()?;
    (u32::from_be_bytes(*checksum) == crc32c(&magic) ^ crc32c(rest)).then_some(rest)
}

pub fn put_record(out: &mut BytesMut, seed: u32, id: EntryId, payload: &[u8]) {
    let start = out.len();
    let mut header = [0; RECORD_OVERHEAD];
    header[4..8].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    header[8..].copy_from_slice(&id.0.to_be_bytes());
    out.extend_from_slice(&header);
    out.extend_from_slice(payload);
    let checksum = crc32c(&out[start + 4..]) ^ seed;
    out[start..start + 4].copy_from_slice(&checksum.to_be_bytes());
}

/// Gives `each` the id and payload of every intact record, and says whether the chunk is whole.
pub fn read_records(
    seed: u32,
    chunk: &Chunk,
    bytes: &[u8],
    mut each: impl FnMut(EntryId, Range<usize>),
) -> bool {
    let (mut at, mut whole, mut last) = (0, true, EntryId::NONE);
    while let Some(mut header) = bytes.get(at..at + RECORD_OVERHEAD) {
        let (checksum, length) = (header.get_u32(), header.get_u32() as usize);
        let id = EntryId(header.get_i64());
        let payload = at + RECORD_OVERHEAD..at + RECORD_OVERHEAD + length;
        let Some(covered) = bytes.get(at + 4..payload.end) else {
            break;
        };
        let expected = id > last && (chunk.first..=chunk.last).contains(&id);
        if expected && crc32c(covered) ^ seed == checksum {
            whole &= at > 0 || id == chunk.first;
            last = id;
            each(id, payload.clone());
        } else {
            whole = false;
        }
        at = payload.end;
    }
    whole && last == chunk.last && at == chunk.length as usize
}

/// An empty buffer that starts on a block boundary and has room for `size` bytes.
pub fn aligned_buffer(size: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(size + BLOCK);
    align(&mut buffer);
    buffer
}

/// Gives up less than a block of an empty buffer's room, so that it starts on a block boundary.
pub fn align(buffer: &mut BytesMut) {
    let address = buffer.as_ptr().addr();
    buffer.resize(address.next_multiple_of(BLOCK) - address, 0);
    buffer.advance(buffer.len());
}
