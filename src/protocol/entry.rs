//! The layout of an entry, on the wire and in a ledger:
//!
//! ```text
//! 0x0e02 | u32 size | BrokerEntryMetadata     the stamp: stored, and sent to clients that ask for it
//! 0x0e01 | u32 CRC32C of all that follows     the body: as the producer sent it
//! u32 size | MessageMetadata | payload
//! ```

use bytes::{BufMut, Bytes};
use prost::Message;

use super::{
    fields::{Field, for_each_field},
    proto::{BrokerEntryMetadata, MessageMetadata},
};
use crate::names::TxnId;

const STAMP_MAGIC: [u8; 2] = [0x0e, 0x02];
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
const CHECKSUM_BYTES: usize = 6;
/// Most messages in one batch. It bounds the permits and the ack bits that one entry can take.
pub const MAX_BATCH_MESSAGES: u64 = 1 << 22;

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("the checksum does not match the message")]
    Checksum,
    #[error("malformed message: {0}")]
    Malformed(&'static str),
}

/// What the broker adds to an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub broker_time_ms: u64,
    /// The index in the topic of the entry's last message.
    pub index: u64,
}

impl Stamp {
    pub fn encode(self, out: &mut Vec<u8>) {
        let metadata = BrokerEntryMetadata {
            broker_timestamp: Some(self.broker_time_ms),
            index: Some(self.index),
        };
        out.put_slice(&STAMP_MAGIC);
        out.put_u32(metadata.encoded_len() as u32);
        metadata.encode_raw(out);
    }

    /// Splits an entry into its stamp, if it has one, and its body.
    pub fn split(entry: &[u8]) -> Result<(Option<Self>, &[u8]), BodyError> {
        let Some(rest) = entry.strip_prefix(&STAMP_MAGIC) else {
            return Ok((None, entry));
        };
        let malformed = BodyError::Malformed("unreadable broker entry metadata");
        let (metadata, body) = split_sized(rest).ok_or(malformed)?;
        let metadata = BrokerEntryMetadata::decode(metadata).map_err(|_| malformed)?;
        let stamp = Self {
            broker_time_ms: metadata.broker_timestamp(),
            index: metadata.index(),
        };
        Ok((Some(stamp), body))
    }
}

/// An entry's place in a message that takes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk<'a> {
    pub uuid: &'a [u8],
    pub is_first: bool,
    pub is_last: bool,
}

/// The fields of `MessageMetadata` that the broker acts on, read in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary<'a> {
    pub producer_name: &'a [u8],
    pub sequence_id: u64,
    pub publish_time_ms: u64,
    /// `None` unless the entry is a batch. A batch may hold a single message.
    pub batch_size: Option<u32>,
    pub partition_key: Option<&'a [u8]>,
    pub partition_key_is_base64: bool,
    pub ordering_key: Option<&'a [u8]>,
    pub deliver_at_ms: Option<i64>,
    pub is_marker: bool,
    pub is_encrypted: bool,
    pub highest_sequence_id: u64,
    pub chunk: Option<Chunk<'a>>,
    pub txn: Option<TxnId>,
    /// Compaction has left out some messages of the batch.
    pub is_thinned: bool,
    /// The cluster in which it was published, if that is another one.
    pub replicated_from: Option<&'a [u8]>,
    /// Its producer has named the clusters that are to get it.
    pub has_cluster_list: bool,
    pub schema_version: Option<&'a [u8]>,
    pub(super) metadata: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Summary<'a> {
    /// Reads a body, with or without a checksum. Does not verify it.
    #[inline]
    pub fn read(body: &'a [u8]) -> Result<Self, BodyError> {
        let checked = split_checksum(body).map_or(body, |(_, checked)| checked);
        let (metadata, payload) =
            split_sized(checked).ok_or(BodyError::Malformed("the metadata overruns the frame"))?;
        let mut summary = Self {
            payload,
            metadata,
            ..Self::default()
        };
        let (mut required, mut batch_size) = (0_u8, None);
        let (mut uuid, mut chunks, mut chunk, mut txn) = (&[][..], 0, 0, (None, None));
        for_each_field(metadata, |number, field| {
            match (number, field) {
                (1, Field::Bytes(name)) => summary.producer_name = name,
                (2, Field::Varint(id)) => summary.sequence_id = id,
                (3, Field::Varint(time)) => summary.publish_time_ms = time,
                (5, Field::Bytes(cluster)) => summary.replicated_from = Some(cluster),
                (6, Field::Bytes(key)) => summary.partition_key = Some(key),
                (7, Field::Bytes(_)) => summary.has_cluster_list = true,
                (11, Field::Varint(size)) => batch_size = Some(size),
                (13, Field::Bytes(_)) => summary.is_encrypted = true,
                (16, Field::Bytes(version)) => summary.schema_version = Some(version),
                (17, Field::Varint(flag)) => summary.partition_key_is_base64 = flag != 0,
                (18, Field::Bytes(key)) => summary.ordering_key = Some(key),
                (19, Field::Varint(time)) => summary.deliver_at_ms = Some(time.cast_signed()),
                (20, Field::Varint(_)) => summary.is_marker = true,
                (22, Field::Varint(least)) => txn.1 = Some(least),
                (23, Field::Varint(most)) => txn.0 = Some(most),
                (24, Field::Varint(id)) => summary.highest_sequence_id = id,
                (26, Field::Bytes(text)) => uuid = text,
                (27, Field::Varint(count)) => chunks = count,
                (29, Field::Varint(index)) => chunk = index,
                (31, Field::Varint(_)) => summary.is_thinned = true,
                _ => return,
            }
            required |= if number <= 3 { 1 << number } else { 0 };
        })
        .map_err(|_| BodyError::Malformed("the metadata is not a protobuf message"))?;
        // Consumers cannot parse an entry without these, and would be sent it for ever.
        if required != 0b1110 {
            return Err(BodyError::Malformed(
                "the metadata lacks producer_name, sequence_id or publish_time",
            ));
        }
        if batch_size.is_some_and(|size| !(1..=MAX_BATCH_MESSAGES).contains(&size)) {
            return Err(BodyError::Malformed(
                "num_messages_in_batch is not from 1 to 4194304",
            ));
        }
        summary.batch_size = batch_size.map(|size| size as u32);
        summary.txn = TxnId::from_bits(txn.0, txn.1);
        summary.chunk = (chunks > 1).then(|| Chunk {
            uuid,
            is_first: chunk == 0,
            is_last: chunk >= chunks - 1,
        });
        Ok(summary)
    }

    /// The indexes in a thinned batch of the messages that compaction has kept.
    pub fn surviving_indexes(&self) -> impl Iterator<Item = u32> + use<> {
        let mut indexes = Vec::new();
        // `read` has found the metadata well-formed.
        let _ = for_each_field(self.metadata, |number, field| {
            if let (31, Field::Varint(index)) = (number, field) {
                indexes.extend(u32::try_from(index));
            }
        });
        indexes.into_iter()
    }
}

/// A body whose checksum is present and right.
#[derive(Clone, Debug)]
pub struct MessageBody(Bytes);

impl MessageBody {
    /// Checks the body of a SEND. One without a checksum gets one, or Go consumers would discard it.
    #[inline]
    pub fn verify(body: Bytes) -> Result<Self, BodyError> {
        match split_checksum(&body) {
            Some((checksum, checked)) if crc32c(checked) == checksum => Ok(Self(body)),
            Some(_) => Err(BodyError::Checksum),
            None => {
                let checksum = crc32c(&body).to_be_bytes();
                Ok(Self(
                    [&CHECKSUM_MAGIC[..], &checksum, &body].concat().into(),
                ))
            }
        }
    }

    /// The same message with a transaction in its metadata. The Go client names it only in the command.
    pub fn in_transaction(&self, txn: TxnId) -> Result<Self, BodyError> {
        let summary = Summary::read(&self.0)?;
        let mut metadata = summary.metadata.to_vec();
        prost::encoding::uint64::encode(22, &txn.number, &mut metadata);
        prost::encoding::uint64::encode(23, &txn.coordinator, &mut metadata);
        let size = (metadata.len() as u32).to_be_bytes();
        Self::verify([&size, &metadata[..], summary.payload].concat().into())
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }
}

/// Appends a body with its checksum to `out`.
pub fn encode_body(metadata: &MessageMetadata, payload: &[u8], out: &mut Vec<u8>) {
    assemble_body(|out| metadata.encode_raw(out), payload, out);
}

#[inline]
pub(super) fn assemble_body(
    write_metadata: impl FnOnce(&mut Vec<u8>),
    payload: &[u8],
    out: &mut Vec<u8>,
) {
    out.put_slice(&CHECKSUM_MAGIC);
    out.put_u32(0);
    let start = out.len();
    out.put_u32(0);
    write_metadata(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    out.put_slice(payload);
    let checksum = crc32c(&out[start..]);
    out[start - 4..start].copy_from_slice(&checksum.to_be_bytes());
}

#[inline]
fn split_checksum(body: &[u8]) -> Option<(u32, &[u8])> {
    let ([magic @ .., a, b, c, d], checked) = body.split_first_chunk::<CHECKSUM_BYTES>()?;
    (*magic == CHECKSUM_MAGIC).then(|| (u32::from_be_bytes([*a, *b, *c, *d]), checked))
}

#[inline]
fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(batch_size: Option<i32>) -> Vec<u8> {
        let metadata = MessageMetadata {
            producer_name: "p".into(),
            sequence_id: 9,
            publish_time: 1234,
            partition_key: Some("k".into()),
            num_messages_in_batch: batch_size,
            ..Default::default()
        };
        let mut body = Vec::new();
        encode_body(&metadata, b"payload", &mut body);
        body
    }

    #[test]
    fn the_checksum_is_castagnoli() {
        assert_eq!(crc32c(b"123456789"), 0xE306_9283);
    }

    #[test]
    fn a_summary_agrees_with_the_encoded_metadata() {
        let batch = body(Some(1));
        let expected = Summary {
            metadata: &batch[CHECKSUM_BYTES + 4..batch.len() - b"payload".len()],
            producer_name: b"p",
            sequence_id: 9,
            publish_time_ms: 1234,
            batch_size: Some(1),
            partition_key: Some(b"k"),
            payload: b"payload",
            ..Default::default()
        };
        assert_eq!(Summary::read(&batch), Ok(expected));
        assert_eq!(Summary::read(&body(None)).unwrap().batch_size, None);
    }

    #[test]
    fn impossible_metadata_is_refused() {
        for body in [body(Some(0)), body(Some(-1)), vec![0; 4], vec![9; 4]] {
            assert!(matches!(Summary::read(&body), Err(BodyError::Malformed(_))));
        }
    }

    #[test]
    fn a_missing_checksum_is_added_and_a_wrong_one_refused() {
        let mut whole = body(None);
        let bare = Bytes::copy_from_slice(&whole[CHECKSUM_BYTES..]);
        assert_eq!(MessageBody::verify(bare).unwrap().bytes(), &whole);
        *whole.last_mut().unwrap() ^= 1;
        let refusal = MessageBody::verify(whole.into()).unwrap_err();
        assert_eq!(refusal, BodyError::Checksum);
    }

    #[test]
    fn a_stamp_splits_off_again() {
        let stamp = Stamp {
            broker_time_ms: 5,
            index: 300,
        };
        let mut entry = Vec::new();
        stamp.encode(&mut entry);
        entry.extend(body(None));
        assert_eq!(Stamp::split(&entry), Ok((Some(stamp), &body(None)[..])));
        assert_eq!(Stamp::split(&body(None)), Ok((None, &body(None)[..])));
    }
}
