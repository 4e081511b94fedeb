//! A producer on a connection of its own. It numbers its entries through their sequence ids.

use std::{
    io,
    time::{SystemTime, UNIX_EPOCH},
};

use prost::Message;

use super::{
    Broker, Connection, Id, Refusal, full_name,
    proto::{base_command::Type, *},
    wire,
};

/// One entry to send.
#[derive(Clone)]
pub struct Outgoing {
    pub metadata: MessageMetadata,
    pub payload: Vec<u8>,
}

impl Outgoing {
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Self {
            metadata: MessageMetadata {
                publish_time: now.as_millis() as u64,
                ..Default::default()
            },
            payload: payload.into(),
        }
    }

    pub fn batch(size: i32) -> Self {
        let single = SingleMessageMetadata {
            payload_size: 1,
            ..Default::default()
        };
        let one = [wire::sized(&single.encode_to_vec()), vec![b'x']].concat();
        let mut batch = Self::new(one.repeat(size as usize));
        batch.metadata.num_messages_in_batch = Some(size);
        batch
    }

    pub fn keyed(key: &str) -> Self {
        let mut message = Self::new("x");
        message.metadata.partition_key = Some(key.into());
        message
    }

    pub fn published_at(millis: u64) -> Self {
        let mut message = Self::new("x");
        message.metadata.publish_time = millis;
        message
    }
}

impl From<&str> for Outgoing {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

pub struct Producer {
    pub connection: Connection,
    pub name: String,
    /// The sequence id of the next entry.
    pub next: u64,
}

impl Broker {
    #[track_caller]
    pub fn producer(&self, topic: &str) -> Producer {
        self.try_producer(Producer::command(topic)).unwrap()
    }

    pub fn try_producer(&self, command: CommandProducer) -> Result<Producer, Refusal> {
        let mut connection = self.connect();
        let answer = connection.request(|request_id| CommandProducer {
            request_id,
            ..command
        })?;
        let name = answer.producer_success.unwrap().producer_name;
        Ok(Producer {
            connection,
            name,
            next: 0,
        })
    }
}

impl Producer {
    pub const ID: u64 = 1;

    pub fn command(topic: &str) -> CommandProducer {
        CommandProducer {
            topic: full_name(topic),
            producer_id: Self::ID,
            ..Default::default()
        }
    }

    /// The command and the body, without a checksum, of the next entry.
    pub fn prepare(&mut self, message: impl Into<Outgoing>) -> (CommandSend, Vec<u8>) {
        let Outgoing {
            mut metadata,
            payload,
        } = message.into();
        metadata.producer_name.clone_from(&self.name);
        metadata.sequence_id = self.next;
        self.next += 1;
        let command = CommandSend {
            producer_id: Self::ID,
            sequence_id: metadata.sequence_id,
            num_messages: metadata.num_messages_in_batch,
            ..Default::default()
        };
        (command, wire::bare_body(&metadata, &payload))
    }

    pub fn frame(&mut self, message: impl Into<Outgoing>) -> Vec<u8> {
        let (command, body) = self.prepare(message);
        wire::frame(command, &wire::with_checksum(&body))
    }

    /// Sends without waiting for the receipt.
    pub fn try_post(&mut self, message: impl Into<Outgoing>) -> io::Result<()> {
        let frame = self.frame(message);
        self.connection.try_write(&frame)
    }

    /// The answer to the oldest send. An `io::Error` also stands for the broker's CLOSE_PRODUCER.
    pub fn try_outcome(&mut self) -> io::Result<Result<CommandSendReceipt, CommandSendError>> {
        let frame = self.connection.try_take(|frame| {
            matches!(
                frame.kind(),
                Type::SendReceipt | Type::SendError | Type::CloseProducer
            )
        })?;
        match (frame.command.send_receipt, frame.command.send_error) {
            (Some(receipt), _) => Ok(Ok(receipt)),
            (_, Some(error)) => Ok(Err(error)),
            _ => Err(io::Error::other("the broker closed the producer")),
        }
    }

    #[track_caller]
    pub fn receipt(&mut self, sequence_id: u64) -> Id {
        let receipt = self.try_outcome().unwrap().unwrap();
        assert_eq!(receipt.sequence_id, sequence_id, "receipts come in order");
        Id::from(&receipt.message_id.unwrap())
    }

    #[track_caller]
    pub fn send(&mut self, message: impl Into<Outgoing>) -> Id {
        self.send_all([message])[0]
    }

    /// Sends with up to 500 entries in flight, and waits for every receipt.
    #[track_caller]
    pub fn send_all(&mut self, messages: impl IntoIterator<Item = impl Into<Outgoing>>) -> Vec<Id> {
        let mut unconfirmed = self.next;
        let mut ids = Vec::new();
        for message in messages {
            self.try_post(message).unwrap();
            if self.next - unconfirmed == 500 {
                ids.push(self.receipt(unconfirmed));
                unconfirmed += 1;
            }
        }
        for sequence_id in unconfirmed..self.next {
            ids.push(self.receipt(sequence_id));
        }
        ids
    }

    /// Sends `count` small entries.
    #[track_caller]
    pub fn send_many(&mut self, count: usize) -> Vec<Id> {
        self.send_all(std::iter::repeat_n("x", count))
    }

    #[track_caller]
    pub fn close(&mut self) {
        let close = |request_id| CommandCloseProducer {
            producer_id: Self::ID,
            request_id,
            ..Default::default()
        };
        self.connection.request(close).unwrap();
    }
}
