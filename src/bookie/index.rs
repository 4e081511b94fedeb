//! The index file of a sealed segment: for each ledger its key, its fence and its chunks.
//!
//! An index says nothing that a scan of its segment would not, so a bad one is only rebuilt.

use bytes::{Buf, BufMut, Bytes};

use super::{
    MasterKey,
    catalog::{Catalog, Chunks, IndexState, Listing, Span},
    folder::{Cause, FileError, FileKind, Folder, SegmentId},
    format::{Chunk, Row, Salt, seal, unseal},
    store::Store,
};
use crate::{
    disk::Access,
    names::{EntryId, LedgerId},
    protocol::crc32c,
};

const MAGIC: [u8; 4] = *b"GMX\x01";
const CHUNK_BYTES: usize = 28;
/// Ledgers handled per turn at the catalog's lock, which commits wait for.
const LEDGERS_PER_TURN: usize = 512;

/// An index that is not on disk yet. It leaves out deleted ledgers.
pub struct Draft {
    id: SegmentId,
    bytes: Vec<u8>,
    listings: Vec<(LedgerId, Listing)>,
}

pub fn draft(store: &Store, id: SegmentId) -> Draft {
    let ledgers = store.catalog.lock().segment(id).ledgers.clone();
    let mut out = MAGIC.to_vec();
    out.put_u32(0);
    out.put_u64(store.salt.0);
    out.put_u64(id.0);
    let mut listings = Vec::new();
    for turn in ledgers.chunks(LEDGERS_PER_TURN) {
        let catalog = store.catalog.lock();
        for ledger_id in turn {
            let ledger = catalog.ledgers.get(ledger_id);
            let Some((ledger, span)) = ledger.and_then(|held| Some((held, held.span(id)?))) else {
                continue;
            };
            let Chunks::Held(chunks) = &span.chunks else {
                unreachable!("a segment without an index has its chunks in memory");
            };
            out.put_i64(ledger_id.0);
            out.put_slice(&ledger.key.0);
            out.put_u8(span.fence.into());
            out.put_u32(chunks.len() as u32);
            let start = out.len();
            for chunk in chunks {
                out.put_i64(chunk.first.0);
                out.put_i64(chunk.last.0);
                out.put_u64(chunk.offset);
                out.put_u32(chunk.length);
            }
            listings.push((*ledger_id, listing(start, &out[start..])));
        }
    }
    seal(&mut out);
    Draft {
        id,
        bytes: out,
        listings,
    }
}

/// Writes the index, then drops the segment's chunks from memory.
pub fn write(store: &Store, draft: Draft) -> Result<(), FileError> {
    let Draft {
        id,
        bytes,
        listings,
    } = draft;
    let file = store
        .folder
        .open(&FileKind::Index.name(id), Access::Create)?;
    file.write(0, &bytes)?;
    file.sync()?;
    store.folder.sync()?;
    for turn in listings.chunks(LEDGERS_PER_TURN) {
        let mut catalog = store.catalog.lock();
        for (ledger, listing) in turn {
            catalog.list(*ledger, id, *listing);
        }
    }
    store.catalog.lock().segment(id).index = IndexState::Written;
    Ok(())
}

/// Gives the catalog the segment's spans: all of them or, on an error, none.
pub fn load(
    folder: &Folder,
    salt: Salt,
    id: SegmentId,
    catalog: &mut Catalog,
) -> Result<(), FileError> {
    let file = folder.open(&FileKind::Index.name(id), Access::Read)?;
    let spans = decode(salt, id, &file.read_all()?);
    for (ledger, key, span) in spans.ok_or_else(|| file.error(Cause::Damaged, "bad checksum"))? {
        catalog.attach(ledger, key, span);
    }
    catalog.segment(id).index = IndexState::Written;
    Ok(())
}

/// The bytes of a listing, for [`chunks`]. If they are bad, the keeper is told to rebuild the file.
pub fn read_listing(store: &Store, id: SegmentId, listing: Listing) -> Result<Bytes, FileError> {
    let file = store.folder.open(&FileKind::Index.name(id), Access::Read);
    let result = file.and_then(|file| {
        let bytes = file.read(listing.offset, listing.count as usize * CHUNK_BYTES)?;
        match crc32c(&bytes) == listing.checksum {
            true => Ok(Bytes::from(bytes)),
            false => Err(file.error(Cause::Damaged, "bad checksum; the index will be rebuilt")),
        }
    });
    if matches!(&result, Err(error) if error.cause != Cause::Other)
        && let Some(segment) = store.catalog.lock().segments.get_mut(&id)
        && segment.index == IndexState::Written
    {
        segment.index = IndexState::Damaged;
        store.chores.raise();
    }
    result
}

pub fn chunks(listed: &[u8]) -> impl Iterator<Item = Chunk> {
    listed.chunks_exact(CHUNK_BYTES).map(|mut fields| Chunk {
        first: EntryId(fields.get_i64()),
        last: EntryId(fields.get_i64()),
        offset: fields.get_u64(),
        length: fields.get_u32(),
    })
}

fn listing(offset: usize, listed: &[u8]) -> Listing {
    Listing {
        offset: offset as u64,
        count: (listed.len() / CHUNK_BYTES) as u32,
        checksum: crc32c(listed),
    }
}

fn decode(salt: Salt, id: SegmentId, bytes: &[u8]) -> Option<Vec<(LedgerId, MasterKey, Span)>> {
    let mut rest = unseal(MAGIC, bytes)?;
    if [rest.try_get_u64().ok()?, rest.try_get_u64().ok()?] != [salt.0, id.0] {
        return None;
    }
    let mut spans = Vec::new();
    while !rest.is_empty() {
        let (ledger, mut key) = (LedgerId(rest.try_get_i64().ok()?), MasterKey([0; 20]));
        rest.try_copy_to_slice(&mut key.0).ok()?;
        let mut span = Span::empty(id);
        if rest.try_get_u8().ok()? != 0 {
            span.cover(&Row::fence(ledger, key).chunk);
        }
        let length = rest.try_get_u32().ok()? as usize * CHUNK_BYTES;
        let offset = bytes.len() - rest.len();
        let listed = rest.split_off(..length)?;
        for chunk in chunks(listed) {
            span.cover(&chunk);
        }
        span.chunks = Chunks::Listed(listing(offset, listed));
        spans.push((ledger, key, span));
    }
    Some(spans)
}
