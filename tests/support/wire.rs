//! Frames as bytes, written from the protocol's description rather than from the broker's codec.

use std::io::{self, Read};

use crc_fast::{CrcAlgorithm, checksum};
use prost::Message;
use proto::{base_command::Type, *};

#[allow(clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar.proto.rs"));
}

/// An entry's id, signed as clients read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub ledger: i64,
    pub entry: i64,
}

impl Id {
    pub const EARLIEST: Self = Self {
        ledger: -1,
        entry: -1,
    };
    pub const LATEST: Self = Self {
        ledger: i64::MAX,
        entry: i64::MAX,
    };

    /// Names part of a batch. A set bit is a message that stays unacknowledged.
    pub fn leaving(self, ack_set: &[i64]) -> MessageIdData {
        MessageIdData {
            ack_set: ack_set.to_vec(),
            ..self.into()
        }
    }
}

impl From<&MessageIdData> for Id {
    fn from(id: &MessageIdData) -> Self {
        Self {
            ledger: id.ledger_id as i64,
            entry: id.entry_id as i64,
        }
    }
}

impl From<Id> for MessageIdData {
    fn from(id: Id) -> Self {
        Self {
            ledger_id: id.ledger as u64,
            entry_id: id.entry as u64,
            ..Default::default()
        }
    }
}

macro_rules! envelopes {
    ($($command:ident: $kind:ident in $field:ident,)*) => {$(
        impl From<$command> for BaseCommand {
            fn from(command: $command) -> Self {
                Self { r#type: Type::$kind as i32, $field: Some(command), ..Default::default() }
            }
        }
    )*};
}

envelopes! {
    CommandAck: Ack in ack,
    CommandCloseConsumer: CloseConsumer in close_consumer,
    CommandCloseProducer: CloseProducer in close_producer,
    CommandConnect: Connect in connect,
    CommandConnected: Connected in connected,
    CommandFlow: Flow in flow,
    CommandGetLastMessageId: GetLastMessageId in get_last_message_id,
    CommandGetTopicsOfNamespace: GetTopicsOfNamespace in get_topics_of_namespace,
    CommandLookupTopic: Lookup in lookup_topic,
    CommandMessage: Message in message,
    CommandPartitionedTopicMetadata: PartitionedMetadata in partition_metadata,
    CommandPing: Ping in ping,
    CommandPong: Pong in pong,
    CommandProducer: Producer in producer,
    CommandRedeliverUnacknowledgedMessages: RedeliverUnacknowledgedMessages in redeliver_unacknowledged_messages,
    CommandSeek: Seek in seek,
    CommandSend: Send in send,
    CommandSendReceipt: SendReceipt in send_receipt,
    CommandSubscribe: Subscribe in subscribe,
    CommandSuccess: Success in success,
    CommandUnsubscribe: Unsubscribe in unsubscribe,
}

#[derive(Debug)]
pub struct Frame {
    pub command: Box<BaseCommand>,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut size = [0; 4];
        input.read_exact(&mut size)?;
        let size = u32::from_be_bytes(size) as usize;
        assert!(size <= 129 << 20, "the broker sent a frame of {size} bytes");
        let mut frame = vec![0; size];
        input.read_exact(&mut frame)?;
        let (command, body) = split_sized(&frame);
        let command = Box::new(BaseCommand::decode(command).expect("a valid command"));
        Ok(Self {
            command,
            body: body.to_vec(),
        })
    }

    pub fn kind(&self) -> Type {
        self.command.r#type()
    }

    /// The request that this answers.
    pub fn request_id(&self) -> Option<u64> {
        let command = &self.command;
        Some(match self.kind() {
            Type::Success => command.success.as_ref()?.request_id,
            Type::Error => command.error.as_ref()?.request_id,
            Type::ProducerSuccess => command.producer_success.as_ref()?.request_id,
            Type::AckResponse => command.ack_response.as_ref()?.request_id?,
            Type::LookupResponse => command.lookup_topic_response.as_ref()?.request_id,
            Type::PartitionedMetadataResponse => {
                command.partition_metadata_response.as_ref()?.request_id
            }
            Type::GetLastMessageIdResponse => {
                command.get_last_message_id_response.as_ref()?.request_id
            }
            Type::GetTopicsOfNamespaceResponse => {
                command
                    .get_topics_of_namespace_response
                    .as_ref()?
                    .request_id
            }
            _ => return None,
        })
    }
}

pub fn frame(command: impl Into<BaseCommand>, body: &[u8]) -> Vec<u8> {
    raw_frame(&command.into().encode_to_vec(), body)
}

pub fn raw_frame(command: &[u8], body: &[u8]) -> Vec<u8> {
    sized(&[&sized(command), body].concat())
}

/// The body of a SEND, without a checksum.
pub fn bare_body(metadata: &MessageMetadata, payload: &[u8]) -> Vec<u8> {
    [&sized(&metadata.encode_to_vec()), payload].concat()
}

pub fn with_checksum(bare: &[u8]) -> Vec<u8> {
    [&[0x0e, 0x01][..], &crc32c(bare), bare].concat()
}

/// Splits the body of a MESSAGE, whose checksum must be there and be right.
pub fn open_body(body: &[u8]) -> (MessageMetadata, Vec<u8>) {
    assert_eq!(body[..2], [0x0e, 0x01], "a message came without a checksum");
    assert_eq!(body[2..6], crc32c(&body[6..]), "a message came damaged");
    let (metadata, payload) = split_sized(&body[6..]);
    (MessageMetadata::decode(metadata).unwrap(), payload.to_vec())
}

/// Puts the length in front.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

fn split_sized(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (size, rest) = bytes.split_first_chunk().unwrap();
    rest.split_at(u32::from_be_bytes(*size) as usize)
}

fn crc32c(bytes: &[u8]) -> [u8; 4] {
    (checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32).to_be_bytes()
}
