//! Entries as the messages that an application sees: decompressed, out of their batches, and with
//! their chunks joined.

use std::collections::VecDeque;

use super::{
    Content, PayloadError, Summary,
    codec::MAX_UNCOMPRESSED_BYTES,
    decompress,
    fields::{Field, for_each_field, next_field},
};
use crate::names::Position;

/// Chunked messages that are joined at once. The oldest makes way.
const MAX_PARTIAL: usize = 32;

pub struct Message<'a> {
    pub entry: &'a Summary<'a>,
    /// Where its earlier chunks are.
    pub chunks: &'a [Position],
    pub batch_index: Option<u32>,
    pub sequence_id: u64,
    pub event_time_ms: Option<u64>,
    pub key: Option<&'a [u8]>,
    pub key_is_base64: bool,
    /// `None` is a null.
    pub payload: Option<&'a [u8]>,
    /// Encoded metadata, and the number of its field for properties.
    properties: (&'a [u8], u64),
}

impl<'a> Message<'a> {
    pub fn properties(&self) -> impl Iterator<Item = (String, String)> + use<'a> {
        let (mut rest, wanted) = self.properties;
        let fields = std::iter::from_fn(move || next_field(&mut rest).ok());
        fields.filter_map(move |(number, field)| {
            let (Field::Bytes(pair), true) = (field, number == wanted) else {
                return None;
            };
            let mut found = (String::new(), String::new());
            let take = |number, field| match (number, field) {
                (1, Field::Bytes(key)) => found.0 = String::from_utf8_lossy(key).into(),
                (2, Field::Bytes(value)) => found.1 = String::from_utf8_lossy(value).into(),
                _ => {}
            };
            for_each_field(pair, take).ok().map(|()| found)
        })
    }

    pub fn schema_version(&self) -> Option<i64> {
        Some(i64::from_be_bytes(
            self.entry.schema_version?.try_into().ok()?,
        ))
    }
}

struct Partial {
    uuid: Vec<u8>,
    chunks: Vec<Position>,
    bytes: Vec<u8>,
}

/// Is given the entries of one log, in order.
#[derive(Default)]
pub struct Unpacker {
    partial: VecDeque<Partial>,
    /// The newest of those that there was no room for.
    dropped: VecDeque<Vec<u8>>,
}

impl Unpacker {
    pub fn unpack(
        &mut self,
        position: Position,
        body: &[u8],
        mut each: impl FnMut(Message<'_>),
    ) -> Result<(), PayloadError> {
        let content = Content::read(body)?;
        let (entry, metadata) = (&content.summary, &content.metadata);
        if entry.is_encrypted {
            return Err(PayloadError::Encrypted);
        }
        let whole = |chunks, payload| Message {
            entry,
            chunks,
            batch_index: None,
            sequence_id: entry.sequence_id,
            event_time_ms: metadata.event_time.filter(|&it| it > 0),
            key: content.key(),
            key_is_base64: entry.partition_key_is_base64,
            payload: Some(payload).filter(|_| !metadata.null_value),
            properties: (entry.metadata, 4),
        };
        if metadata.num_chunks_from_msg() > 1 {
            if let Some(joined) = self.join(position, &content)? {
                let size = metadata.uncompressed_size() as usize;
                let plain = decompress(content.codec()?, &joined.bytes, size)?;
                each(Message {
                    payload: Some(&plain),
                    chunks: &joined.chunks,
                    ..whole(&[], &[])
                });
            }
            return Ok(());
        }
        if entry.batch_size.is_none() {
            let plain = content.decompressed()?;
            let message = whole(&[], &[]);
            each(Message {
                payload: message.payload.map(|_| &*plain),
                ..message
            });
            return Ok(());
        }
        let batch = content.batch()?;
        for (index, member) in (0..).zip(batch.members()).filter(|it| !it.1.compacted_out) {
            let mut message = Message {
                batch_index: Some(index),
                sequence_id: entry.sequence_id.wrapping_add(index.into()),
                event_time_ms: None,
                key: member.key,
                key_is_base64: false,
                payload: Some(member.payload),
                properties: (member.metadata(), 1),
                ..whole(&[], &[])
            };
            let take = |number, field| match (number, field) {
                (5, Field::Varint(ms @ 1..)) => message.event_time_ms = Some(ms),
                (6, Field::Varint(flag)) => message.key_is_base64 = flag != 0,
                (8, Field::Varint(id)) => message.sequence_id = id,
                (9, Field::Varint(1..)) => message.payload = None,
                _ => {}
            };
            for_each_field(member.metadata(), take).map_err(|_| PayloadError::Batch)?;
            each(message);
        }
        Ok(())
    }

    /// A chunk that repeats, or whose predecessors are gone, is passed over, as clients do.
    fn join(
        &mut self,
        position: Position,
        content: &Content<'_>,
    ) -> Result<Option<Partial>, PayloadError> {
        let (metadata, payload) = (&content.metadata, content.summary.payload);
        let (uuid, number) = (metadata.uuid(), metadata.chunk_id());
        if number == 0 {
            self.partial.retain(|it| it.uuid != uuid);
            let (uuid, chunks, bytes) = (uuid.to_vec(), Vec::new(), Vec::new());
            self.partial.push_back(Partial {
                uuid,
                chunks,
                bytes,
            });
        }
        let follows = |it: &Partial| it.uuid == uuid && it.chunks.len() as i32 == number;
        let Some(mut own) =
            (self.partial.iter().position(follows)).and_then(|at| self.partial.remove(at))
        else {
            let lost = self.dropped.iter().position(|it| it == uuid);
            return match lost.and_then(|at| self.dropped.remove(at)) {
                Some(_) => Err(PayloadError::Interleaved),
                None => Ok(None),
            };
        };
        if own.bytes.len() + payload.len() > MAX_UNCOMPRESSED_BYTES {
            return Err(PayloadError::TooLarge(own.bytes.len() + payload.len()));
        }
        own.bytes.extend_from_slice(payload);
        if number + 1 == metadata.num_chunks_from_msg() {
            return Ok(Some(own));
        }
        own.chunks.push(position);
        self.partial.push_back(own);
        while self.partial.len() > MAX_PARTIAL || self.held_bytes() > MAX_UNCOMPRESSED_BYTES {
            self.dropped
                .extend(self.partial.pop_front().map(|it| it.uuid));
            self.dropped
                .drain(..self.dropped.len().saturating_sub(MAX_PARTIAL * MAX_PARTIAL));
        }
        Ok(None)
    }

    /// The earliest chunk of the messages that are not whole yet.
    pub fn first_held(&self) -> Option<Position> {
        self.partial.iter().flat_map(|it| &it.chunks).copied().min()
    }

    fn held_bytes(&self) -> usize {
        self.partial.iter().map(|it| it.bytes.len()).sum()
    }
}
