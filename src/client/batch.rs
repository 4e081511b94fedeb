//! The payload of a batch entry: `u32 size | SingleMessageMetadata | payload`, once for each message.

use std::ops::Range;

use bytes::BufMut;
use prost::Message;

use crate::protocol::proto::SingleMessageMetadata;

/// Messages that are sent as one entry. It can be changed in place and sent again.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    payloads: Vec<Range<usize>>,
}

impl Batch {
    pub fn push(&mut self, payload: &[u8]) {
        let metadata = SingleMessageMetadata {
            payload_size: payload.len() as i32,
            ..Default::default()
        };
        self.bytes.put_u32(metadata.encoded_len() as u32);
        metadata.encode_raw(&mut self.bytes);
        let start = self.bytes.len();
        self.bytes.put_slice(payload);
        self.payloads.push(start..self.bytes.len());
    }

    /// Keeps the first `messages`.
    pub fn truncate(&mut self, messages: usize) {
        self.payloads.truncate(messages);
        let end = self.payloads.last().map_or(0, |last| last.end);
        self.bytes.truncate(end);
    }

    pub fn payload_mut(&mut self, index: usize) -> &mut [u8] {
        &mut self.bytes[self.payloads[index].clone()]
    }

    pub(super) fn messages(&self) -> u32 {
        self.payloads.len() as u32
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Skips the fields of `SingleMessageMetadata` that would be allocated.
#[derive(Message)]
struct PayloadSize {
    #[prost(uint32, tag = "3")]
    bytes: u32,
}

/// Takes the next message's payload off the front of a batch.
pub(super) fn split_payload<'a>(batch: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (size, rest) = batch.split_first_chunk()?;
    let (metadata, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
    let size = PayloadSize::decode(metadata).ok()?;
    let (payload, rest) = rest.split_at_checked(size.bytes as usize)?;
    *batch = rest;
    Some(payload)
}
