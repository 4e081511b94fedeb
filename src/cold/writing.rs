//! Uploading a ledger in bounded memory, and reading it back before it counts.

use std::{ops::RangeInclusive, sync::Arc};

use bytes::{Bytes, BytesMut};
use object_store::{
    Attribute, Attributes, MultipartUpload, ObjectStoreExt,
    multipart::{MultipartStore, PartId},
};

use super::{
    Bucket, ColdError, CopyId,
    format::{BLOCK_BYTES, BLOCK_HEADER, Block, Index, Object, put_record, seal_block},
    source::Source,
    stores::Parts,
};
use crate::protocol::crc32c;

pub type UploadId = object_store::MultipartId;

const PART_BYTES: u64 = 8 << 20;
/// S3 takes 10,000, and an object is somewhat larger than its ledger.
const MOST_PARTS: u64 = 5000;

enum Sink {
    /// It fits one part, so it is written at once.
    Whole,
    Remote(Arc<dyn MultipartStore>, UploadId, Vec<PartId>),
    Staged(Box<dyn MultipartUpload>),
}

pub struct Upload {
    bucket: Arc<Bucket>,
    copy: CopyId,
    sink: Sink,
    index: Index,
    /// The first entry of `block`, and the one to follow.
    entries: (i64, i64),
    block: Vec<u8>,
    times: Option<RangeInclusive<u64>>,
    part: BytesMut,
    part_bytes: usize,
}

impl Bucket {
    /// Pulsar reads only objects that carry this.
    fn attributes(&self) -> Attributes {
        let version = Attribute::Metadata("s3managedledgeroffloaderformatversion".into());
        match self.parts {
            Parts::Remote(_) | Parts::Blocks => [(version, "1")].into_iter().collect(),
            Parts::Folder(_) => Attributes::new(),
        }
    }

    async fn put(&self, copy: CopyId, object: Object, bytes: Bytes) -> Result<(), ColdError> {
        let (path, options) = (object.path(copy), self.attributes().into());
        self.objects.put_opts(&path, bytes.into(), options).await?;
        Ok(())
    }
}

impl Upload {
    pub async fn begin(bucket: Arc<Bucket>, copy: CopyId, bytes: u64) -> Result<Self, ColdError> {
        let path = Object::Data.path(copy);
        let sink = match &bucket.parts {
            _ if bytes <= PART_BYTES => Sink::Whole,
            Parts::Remote(store) => {
                let id = store.create_multipart_opts(&path, bucket.attributes().into());
                Sink::Remote(store.clone(), id.await?, Vec::new())
            }
            Parts::Blocks | Parts::Folder(_) => {
                let options = bucket.attributes().into();
                Sink::Staged(bucket.objects.put_multipart_opts(&path, options).await?)
            }
        };
        Ok(Self {
            bucket,
            copy,
            sink,
            index: Index::default(),
            entries: (0, 0),
            block: vec![0; BLOCK_HEADER],
            times: None,
            part: BytesMut::new(),
            part_bytes: PART_BYTES.max(bytes / MOST_PARTS) as usize,
        })
    }

    /// What it takes to abort it after a crash.
    pub fn id(&self) -> Option<UploadId> {
        match &self.sink {
            Sink::Remote(_, id, _) => Some(id.clone()),
            Sink::Whole | Sink::Staged(_) => None,
        }
    }

    /// Takes the ledger's next entry.
    pub async fn push(&mut self, stored: &[u8], publish_ms: u64) -> Result<(), ColdError> {
        put_record(&mut self.block, self.entries.1, stored);
        self.entries.1 += 1;
        let known = self.times.take().unwrap_or(publish_ms..=publish_ms);
        self.times = Some(publish_ms.min(*known.start())..=publish_ms.max(*known.end()));
        if self.block.len() >= BLOCK_BYTES {
            self.end_block();
        }
        // Some stores want all parts but the last to be of one size.
        while self.part.len() > self.part_bytes && !matches!(self.sink, Sink::Whole) {
            let part = self.part.split_to(self.part_bytes).freeze();
            self.send(part).await?;
        }
        Ok(())
    }

    fn end_block(&mut self) {
        let Some(times) = self.times.take() else {
            return;
        };
        let first = std::mem::replace(&mut self.entries.0, self.entries.1);
        seal_block(&mut self.block, first);
        self.index.blocks.push(Block {
            first,
            offset: self.index.data_bytes,
            facts: Some((crc32c(&self.block), times)),
        });
        self.index.data_bytes += self.block.len() as u64;
        self.part.extend_from_slice(&self.block);
        self.block.truncate(BLOCK_HEADER);
    }

    async fn send(&mut self, part: Bytes) -> Result<(), ColdError> {
        match &mut self.sink {
            Sink::Whole => self.bucket.put(self.copy, Object::Data, part).await?,
            Sink::Remote(store, id, sent) => {
                let path = Object::Data.path(self.copy);
                sent.push(store.put_part(&path, id, sent.len(), part.into()).await?);
            }
            Sink::Staged(upload) => upload.put_part(part.into()).await?,
        }
        Ok(())
    }

    /// Returns once every byte has been read back. There must be an entry.
    pub async fn finish(mut self, ledger_metadata: &[u8]) -> Result<(), ColdError> {
        self.end_block();
        while !self.part.is_empty() {
            let size = match self.sink {
                Sink::Whole => self.part.len(),
                _ => self.part.len().min(self.part_bytes),
            };
            let part = self.part.split_to(size).freeze();
            self.send(part).await?;
        }
        let (bucket, copy, index) = (self.bucket, self.copy, self.index);
        match self.sink {
            Sink::Whole => {}
            Sink::Remote(store, id, sent) => {
                (store.complete_multipart(&Object::Data.path(copy), &id, sent)).await?;
            }
            Sink::Staged(mut upload) => drop(upload.complete().await?),
        }
        let indexes = [
            (Object::Index, index.encode(ledger_metadata)),
            (Object::Guide, index.encode_guide()),
        ];
        for (object, bytes) in indexes {
            let path = object.path(copy);
            bucket.put(copy, object, bytes.clone()).await?;
            if bucket.objects.get(&path).await?.bytes().await? != bytes {
                return Err(ColdError(format!("{path} does not read back as written")));
            }
        }
        let (source, mut next) = (Source::new(bucket, copy, index), 0);
        while next < self.entries.1 {
            let (from, mut span) = (next, source.span(next, i64::MAX).await?);
            loop {
                match span.next().await {
                    Ok(Some(page)) => next += page.len() as i64,
                    Err(error) if next == from => return Err(error),
                    // A slow store takes more than one request's time. Damage fails the next span.
                    Ok(None) | Err(_) => break,
                }
            }
        }
        Ok(())
    }
}
