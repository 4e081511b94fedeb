//! What an entry's body holds: its metadata, its payload, and the messages of a batch.
//!
//! A batch's payload, once decompressed, is `u32 size | SingleMessageMetadata | payload` for each
//! message.

use std::borrow::Cow;

use bytes::BufMut;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, int32, skip_field, uint32},
};

use super::{
    Summary,
    codec::{PayloadError, compress, decompress},
    crc32c,
    fields::{Field, for_each_field},
    proto::{CompressionType, SingleMessageMetadata},
};

const UNCOMPRESSED_SIZE: u32 = 9;
const COMPACTED_BATCH_INDEXES: u32 = 31;
/// A body starts with these two bytes and a checksum, and then the size of its metadata.
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
const METADATA_START: usize = 10;

/// Part of `MessageMetadata`, with bytes for its strings: Go and C++ put any bytes in them.
#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = "4")]
    pub properties: Vec<Property>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub replicated_from: Option<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    pub replicate_to: Vec<Vec<u8>>,
    #[prost(int32, tag = "8")]
    compression: i32,
    #[prost(uint32, optional, tag = "9")]
    pub uncompressed_size: Option<u32>,
    #[prost(uint64, optional, tag = "12")]
    pub event_time: Option<u64>,
    #[prost(bytes = "vec", repeated, tag = "13")]
    pub encryption_keys: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "14")]
    pub encryption_algo: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "15")]
    pub encryption_param: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "16")]
    pub schema_version: Option<Vec<u8>>,
    #[prost(int32, optional, tag = "20")]
    pub marker_type: Option<i32>,
    #[prost(uint64, optional, tag = "22")]
    pub txnid_least_bits: Option<u64>,
    #[prost(uint64, optional, tag = "23")]
    pub txnid_most_bits: Option<u64>,
    #[prost(uint64, optional, tag = "24")]
    pub highest_sequence_id: Option<u64>,
    #[prost(bool, tag = "25")]
    pub null_value: bool,
    #[prost(bytes = "vec", optional, tag = "26")]
    pub uuid: Option<Vec<u8>>,
    #[prost(int32, optional, tag = "27")]
    pub num_chunks_from_msg: Option<i32>,
    #[prost(int32, optional, tag = "28")]
    pub total_chunk_msg_size: Option<i32>,
    #[prost(int32, optional, tag = "29")]
    pub chunk_id: Option<i32>,
    #[prost(bool, tag = "30")]
    pub null_partition_key: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Property {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

/// One message of a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Member<'a> {
    pub key: Option<&'a [u8]>,
    /// Its payload is empty or null.
    pub is_empty: bool,
    /// An earlier compaction left only its place.
    pub compacted_out: bool,
    pub payload: &'a [u8],
    bytes: &'a [u8],
}

impl<'a> Member<'a> {
    /// Its encoded `SingleMessageMetadata`.
    pub(super) fn metadata(&self) -> &'a [u8] {
        &self.bytes[4..self.bytes.len() - self.payload.len()]
    }

    fn split_off(rest: &mut &'a [u8]) -> Option<Self> {
        let (size, after) = rest.split_first_chunk::<4>()?;
        let metadata = after.get(..u32::from_be_bytes(*size) as usize)?;
        let (mut member, mut payload_size, mut null_key) = (Self::default(), None, false);
        for_each_field(metadata, |number, field| match (number, field) {
            (2, Field::Bytes(key)) => member.key = Some(key),
            (3, Field::Varint(size)) => payload_size = u32::try_from(size).ok(),
            (4, Field::Varint(flag)) => member.compacted_out = flag != 0,
            (9, Field::Varint(flag)) => member.is_empty = flag != 0,
            (10, Field::Varint(flag)) => null_key = flag != 0,
            _ => {}
        })
        .ok()?;
        member.key = member.key.filter(|_| !null_key);
        member.is_empty |= payload_size? == 0;
        member.bytes = rest.split_off(..size.len() + metadata.len() + payload_size? as usize)?;
        member.payload = &member.bytes[size.len() + metadata.len()..];
        Some(member)
    }
}

/// A decompressed batch that holds exactly the messages that it claims to.
pub struct Batch<'a>(Cow<'a, [u8]>);

impl Batch<'_> {
    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || Member::split_off(&mut rest))
    }
}

pub struct Content<'a> {
    pub summary: Summary<'a>,
    pub metadata: Metadata,
    encoded_metadata: &'a [u8],
}

impl<'a> Content<'a> {
    pub fn read(body: &'a [u8]) -> Result<Self, PayloadError> {
        let summary = Summary::read(body).map_err(|_| PayloadError::Metadata)?;
        let start = if body.starts_with(&CHECKSUM_MAGIC) {
            METADATA_START
        } else {
            4
        };
        let encoded_metadata =
            (body.get(start..body.len() - summary.payload.len())).ok_or(PayloadError::Metadata)?;
        Ok(Self {
            summary,
            metadata: Metadata::decode(encoded_metadata).map_err(|_| PayloadError::Metadata)?,
            encoded_metadata,
        })
    }

    pub fn is_encrypted(&self) -> bool {
        self.summary.is_encrypted
    }

    pub fn codec(&self) -> Result<CompressionType, PayloadError> {
        let number = self.metadata.compression;
        CompressionType::try_from(number).map_err(|_| PayloadError::UnknownCodec(number))
    }

    /// The partition key of an entry that is no batch.
    pub fn key(&self) -> Option<&'a [u8]> {
        (self.summary.partition_key).filter(|_| !self.metadata.null_partition_key)
    }

    /// Whether an entry that is no batch has an empty or null payload, however that is wrapped.
    pub fn is_empty(&self) -> bool {
        let wrapped = self.metadata.compression != 0 || self.is_encrypted();
        self.metadata.null_value
            || self.summary.payload.is_empty()
            || (wrapped && self.metadata.uncompressed_size == Some(0))
    }

    /// Not for an encrypted entry or a chunk: those were compressed before they were made so.
    pub fn decompressed(&self) -> Result<Cow<'a, [u8]>, PayloadError> {
        let size = self.metadata.uncompressed_size.unwrap_or(0);
        decompress(self.codec()?, self.summary.payload, size as usize)
    }

    pub fn batch(&self) -> Result<Batch<'a>, PayloadError> {
        let size = self.summary.batch_size.filter(|_| !self.is_encrypted());
        let size = size.ok_or(PayloadError::Batch)?;
        let plain = self.decompressed()?;
        let mut rest = &*plain;
        let whole = (0..size).all(|_| Member::split_off(&mut rest).is_some()) && rest.is_empty();
        whole.then_some(Batch(plain)).ok_or(PayloadError::Batch)
    }

    /// A body with only the messages of `batch` at the rising `indexes`. Each of the others leaves
    /// an empty place, so no index moves. The indexes are listed in the metadata, unless that would
    /// take the body over `limit` bytes.
    pub fn thin_out(
        &self,
        batch: &Batch<'_>,
        indexes: &[i32],
        limit: usize,
    ) -> Result<Vec<u8>, PayloadError> {
        let place = SingleMessageMetadata {
            compacted_out: Some(true),
            ..Default::default()
        };
        let place = place.encode_to_vec();
        let (mut plain, mut wanted) = (Vec::new(), indexes.iter().peekable());
        for (index, member) in (0..).zip(batch.members()) {
            if wanted.next_if_eq(&&index).is_some() {
                plain.put_slice(member.bytes);
            } else {
                plain.put_u32(place.len() as u32);
                plain.put_slice(&place);
            }
        }
        let payload = compress(self.codec()?, &plain)?;

        let mut body = vec![0; METADATA_START];
        let mut rest = self.encoded_metadata;
        while !rest.is_empty() {
            let field = rest;
            let (number, kind) = decode_key(&mut rest).map_err(|_| PayloadError::Metadata)?;
            skip_field(kind, number, &mut rest, DecodeContext::default())
                .map_err(|_| PayloadError::Metadata)?;
            if !matches!(number, UNCOMPRESSED_SIZE | COMPACTED_BATCH_INDEXES) {
                body.put_slice(&field[..field.len() - rest.len()]);
            }
        }
        uint32::encode(UNCOMPRESSED_SIZE, &(plain.len() as u32), &mut body);
        let listing = int32::encoded_len_repeated(COMPACTED_BATCH_INDEXES, indexes);
        if body.len() + listing + payload.len() <= limit {
            int32::encode_repeated(COMPACTED_BATCH_INDEXES, indexes, &mut body);
        }
        let metadata_size = (body.len() - METADATA_START) as u32;
        body.put_slice(&payload);
        body[6..METADATA_START].copy_from_slice(&metadata_size.to_be_bytes());
        let checksum = crc32c(&body[6..]);
        body[2..6].copy_from_slice(&checksum.to_be_bytes());
        body[..2].copy_from_slice(&CHECKSUM_MAGIC);
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{MessageBody, encode_body, proto::MessageMetadata};

    fn body(codec: CompressionType, keys: &[&str], claimed: i32) -> Vec<u8> {
        let mut plain = Vec::new();
        for key in keys {
            let single = SingleMessageMetadata {
                partition_key: Some((*key).into()),
                payload_size: 5,
                ..Default::default()
            };
            plain.put_u32(single.encoded_len() as u32);
            single.encode_raw(&mut plain);
            plain.put_slice(b"value");
        }
        let metadata = MessageMetadata {
            compression: Some(codec.into()),
            uncompressed_size: Some(plain.len() as u32),
            num_messages_in_batch: Some(claimed),
            schema_version: Some(vec![7]),
            ..Default::default()
        };
        let mut body = Vec::new();
        encode_body(&metadata, &compress(codec, &plain).unwrap(), &mut body);
        body
    }

    /// The thinned body, its metadata, and the key in each place.
    fn thin(body: &[u8], indexes: &[i32], limit: usize) -> (Vec<u8>, MessageMetadata, String) {
        let content = Content::read(body).unwrap();
        let body = (content.thin_out(&content.batch().unwrap(), indexes, limit)).unwrap();
        assert_eq!(
            MessageBody::verify(body.clone().into()).unwrap().bytes(),
            &body
        );
        let content = Content::read(&body).unwrap();
        let batch = content.batch().unwrap();
        assert!(
            batch
                .members()
                .all(|it| it.compacted_out == it.key.is_none())
        );
        let keys = batch
            .members()
            .map(|it| char::from(it.key.unwrap_or(b"-")[0]))
            .collect();
        let metadata = MessageMetadata::decode(content.encoded_metadata).unwrap();
        (body.clone(), metadata, keys)
    }

    #[test]
    fn thinning_out_keeps_indexes_codec_and_metadata() {
        for codec in (0..5).map(|number| CompressionType::try_from(number).unwrap()) {
            let (once, metadata, keys) = thin(&body(codec, &["a", "b", "c", "d"], 4), &[0, 2], 999);
            assert_eq!(
                (&*keys, &metadata.compacted_batch_indexes),
                ("a-c-", &vec![0, 2])
            );
            assert_eq!(
                (metadata.compression(), metadata.schema_version()),
                (codec, &[7][..])
            );
            let (_, metadata, keys) = thin(&once, &[2], 999);
            assert_eq!(
                (&*keys, metadata.compacted_batch_indexes),
                ("--c-", vec![2])
            );
        }
    }

    #[test]
    fn the_listing_never_takes_a_body_over_the_limit() {
        let whole = body(CompressionType::None, &["a"; 100], 100);
        let (thinned, metadata, _) = thin(&whole, &Vec::from_iter(1..100), whole.len());
        assert!(thinned.len() <= whole.len());
        assert!(metadata.compacted_batch_indexes.is_empty());
    }

    #[test]
    fn a_batch_must_hold_what_it_claims() {
        for claimed in [1, 3, 1 << 22] {
            let body = body(CompressionType::Lz4, &["a", "b"], claimed);
            assert_eq!(
                Content::read(&body).unwrap().batch().err(),
                Some(PayloadError::Batch)
            );
        }
    }
}
