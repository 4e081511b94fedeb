//! An opened copy: finding its entries, and checking the blocks that hold them.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream, stream::BoxStream};
use object_store::{GetOptions, ObjectStoreExt};
use parking_lot::Mutex;

use super::{
    Bucket, ColdError, CopyId,
    format::{BLOCK_BYTES, BLOCK_HEADER, Index, Object, record_size, take_records},
    stores::Parts,
};
use crate::protocol::crc32c;

/// Of one request for blocks. It has to end within a request's time.
const LONGEST_SPAN: u64 = 64 << 20;
/// Of one request within Pulsar's large blocks.
pub const WINDOW_BYTES: usize = 4 << 20;

/// Consecutive entries.
pub type Page = VecDeque<Bytes>;

pub struct Source {
    pub bucket: Arc<Bucket>,
    pub copy: CopyId,
    pub index: Index,
    /// Where entries have been found within Pulsar's large blocks.
    offsets: Mutex<BTreeMap<i64, u64>>,
}

/// The pages of one request, which arrive as they are taken.
pub struct Span<'a> {
    source: &'a Source,
    blocks: Range<usize>,
    /// Earlier entries are left out.
    first: i64,
    body: BoxStream<'a, object_store::Result<Bytes>>,
    rest: Bytes,
}

impl Source {
    pub fn new(bucket: Arc<Bucket>, copy: CopyId, index: Index) -> Self {
        let offsets = Mutex::default();
        Self {
            bucket,
            copy,
            index,
            offsets,
        }
    }

    pub async fn open(bucket: Arc<Bucket>, copy: CopyId) -> Result<Self, ColdError> {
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
        let index = index.ok_or_else(|| damaged(copy, "its index cannot be read"))?;
        Ok(Self::new(bucket, copy, index))
    }

    pub fn has_guide(&self) -> bool {
        self.index
            .blocks
            .iter()
            .take(1)
            .all(|it| it.facts.is_some())
    }

    /// A small page that begins with this entry.
    pub async fn fetch(&self, first: i64) -> Result<Page, ColdError> {
        if !self.has_guide() {
            return self.search(first, BLOCK_BYTES).await;
        }
        let (mut span, mut only) = (self.span(first, first).await?, Page::new());
        while let Some(page) = span.next().await? {
            only = page;
        }
        Ok(only)
    }

    /// From `first` towards `until`. It needs the guide.
    pub async fn span(&self, first: i64, until: i64) -> Result<Span<'_>, ColdError> {
        let (index, objects) = (&self.index, &self.bucket.objects);
        let (start, path) = (index.block_of(first), Object::Data.path(self.copy));
        let limit = index.blocks[start].offset + LONGEST_SPAN;
        let more =
            (start + 1..=index.block_of(until)).filter(|&at| index.blocks[at].offset < limit);
        let blocks = start..start + 1 + more.count();
        let body = match self.bucket.parts {
            // A file would be streamed in tiny pieces.
            Parts::Folder(_) => stream::iter(blocks.clone())
                .then(move |at| {
                    let path = path.clone();
                    async move { objects.get_range(&path, index.bytes_of(at..at + 1)).await }
                })
                .boxed(),
            Parts::Remote(_) | Parts::Blocks => {
                let options = GetOptions::new().with_range(Some(index.bytes_of(blocks.clone())));
                objects.get_opts(&path, options).await?.into_stream()
            }
        };
        Ok(Span {
            source: self,
            rest: Bytes::new(),
            blocks,
            first,
            body,
        })
    }

    /// Without a guide, it walks the entry's block from the nearest place that it knows.
    pub async fn search(&self, first: i64, bytes: usize) -> Result<Page, ColdError> {
        let (at, path) = (self.index.block_of(first), Object::Data.path(self.copy));
        let (block, start) = (self.index.bytes_of(at..at + 1), self.index.blocks[at].first);
        let known =
            (self.offsets.lock().range(start..=first).next_back()).map(|(id, at)| (*id, *at));
        let (mut next, mut offset) = known.unwrap_or((start, block.start + BLOCK_HEADER as u64));
        let mut size = if next == first { bytes } else { WINDOW_BYTES };
        loop {
            let missing = || damaged(self.copy, format!("entry {next} is not at byte {offset}"));
            let range = offset..block.end.min(offset + size as u64);
            if range.is_empty() {
                return Err(missing());
            }
            let mut window = self.bucket.objects.get_range(&path, range.clone()).await?;
            if window.len() as u64 != range.end - range.start {
                return Err(damaged(self.copy, "it is cut short"));
            }
            let needed = record_size(&window, next).filter(|&it| it as u64 <= block.end - offset);
            size = needed.ok_or_else(missing)?.max(WINDOW_BYTES);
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

impl Span<'_> {
    /// The entries of one block, if its checksum is the guide's. `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Page>, ColdError> {
        let Some(at) = self.blocks.next() else {
            // Only a body that is read to its end leaves its connection fit for use.
            self.body.next().await;
            return Ok(None);
        };
        let Source { copy, index, .. } = self.source;
        let (Range { start, end }, block) = (index.bytes_of(at..at + 1), &index.blocks[at]);
        let mut bytes = self.take((end - start) as usize).await?;
        if (block.facts.as_ref()).is_none_or(|(checksum, _)| *checksum != crc32c(&bytes)) {
            let what = format!("bad checksum in the block at byte {start}");
            return Err(damaged(*copy, what));
        }
        bytes.advance(BLOCK_HEADER);
        let (mut page, first) = (Page::new(), self.first.max(block.first));
        if take_records(&mut bytes, block.first, &mut page) <= first {
            return Err(damaged(*copy, format!("entry {first} is missing")));
        }
        page.drain(..(first - block.first) as usize);
        Ok(Some(page))
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, ColdError> {
        let mut gathered = Vec::new();
        while gathered.len() < length {
            if self.rest.is_empty() {
                let short = || damaged(self.source.copy, "it is cut short");
                self.rest = self.body.next().await.ok_or_else(short)??;
            }
            let wanted = length - gathered.len();
            let piece = self.rest.split_to(wanted.min(self.rest.len()));
            if piece.len() == length {
                return Ok(piece);
            }
            gathered.reserve_exact(wanted);
            gathered.extend_from_slice(&piece);
        }
        Ok(gathered.into())
    }
}

fn damaged(copy: CopyId, what: impl std::fmt::Display) -> ColdError {
    ColdError(format!("the object {copy} is damaged: {what}"))
}
