//! A consumer on a connection of its own. It starts with no permits and does nothing unasked.

use std::io;

use super::{
    Broker, Connection, Id, Refusal, full_name,
    proto::{
        base_command::Type,
        command_ack::AckType,
        command_subscribe::{InitialPosition, SubType},
        *,
    },
    wire,
};

/// A SUBSCRIBE. A new subscription starts at the earliest message.
#[derive(Clone)]
pub struct Subscribe(pub CommandSubscribe);

impl Subscribe {
    pub fn new(topic: &str, subscription: &str, kind: SubType) -> Self {
        Self(CommandSubscribe {
            topic: full_name(topic),
            subscription: subscription.into(),
            sub_type: kind as i32,
            consumer_id: Consumer::ID,
            initial_position: Some(InitialPosition::Earliest as i32),
            ..Default::default()
        })
    }

    pub fn exclusive(topic: &str, subscription: &str) -> Self {
        Self::new(topic, subscription, SubType::Exclusive)
    }

    pub fn shared(topic: &str, subscription: &str) -> Self {
        Self::new(topic, subscription, SubType::Shared)
    }

    pub fn failover(topic: &str, subscription: &str) -> Self {
        Self::new(topic, subscription, SubType::Failover)
    }

    pub fn key_shared(topic: &str, subscription: &str) -> Self {
        Self::new(topic, subscription, SubType::KeyShared)
    }

    pub fn reader(topic: &str, start: Id) -> Self {
        let name = format!("reader-{}", uuid::Uuid::new_v4());
        Self::exclusive(topic, &name).with(|command| {
            command.durable = Some(false);
            command.start_message_id = Some(start.into());
            command.initial_position = None;
        })
    }

    pub fn named(self, name: &str) -> Self {
        self.with(|command| command.consumer_name = Some(name.into()))
    }

    pub fn priority(self, level: i32) -> Self {
        self.with(|command| command.priority_level = Some(level))
    }

    pub fn with(mut self, change: impl FnOnce(&mut CommandSubscribe)) -> Self {
        change(&mut self.0);
        self
    }
}

/// One entry as it arrived, its checksum verified.
#[derive(Debug)]
pub struct Delivery {
    pub id: Id,
    pub command: CommandMessage,
    pub metadata: MessageMetadata,
    pub payload: Vec<u8>,
}

impl Delivery {
    pub fn number(&self) -> u64 {
        self.metadata.sequence_id
    }

    pub fn key(&self) -> &str {
        self.metadata.partition_key()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).unwrap()
    }
}

impl From<wire::Frame> for Delivery {
    fn from(frame: wire::Frame) -> Self {
        let command = frame.command.message.unwrap();
        let (metadata, payload) = wire::open_body(&frame.body);
        Self {
            id: Id::from(&command.message_id),
            command,
            metadata,
            payload,
        }
    }
}

impl From<&Delivery> for MessageIdData {
    fn from(delivery: &Delivery) -> Self {
        delivery.id.into()
    }
}

pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(Delivery::number).collect()
}

pub struct Consumer {
    pub connection: Connection,
}

impl Broker {
    #[track_caller]
    pub fn consumer(&self, subscribe: Subscribe) -> Consumer {
        self.try_consumer(subscribe).unwrap()
    }

    pub fn try_consumer(&self, subscribe: Subscribe) -> Result<Consumer, Refusal> {
        let mut consumer = Consumer {
            connection: self.connect(),
        };
        consumer.subscribe(subscribe)?;
        Ok(consumer)
    }

    /// Creates a durable subscription, which keeps the topic's messages, and leaves it unattended.
    #[track_caller]
    pub fn create_subscription(&self, topic: &str, subscription: &str) {
        self.consumer(Subscribe::exclusive(topic, subscription))
            .close();
    }

    /// Everything that a topic still holds.
    pub fn read_all(&self, topic: &str) -> Vec<Delivery> {
        let mut reader = self.consumer(Subscribe::reader(topic, Id::EARLIEST));
        let last = reader.last_id();
        if last.entry < 0 {
            Vec::new()
        } else {
            reader.read_through(last)
        }
    }
}

impl Consumer {
    pub const ID: u64 = 1;

    pub fn subscribe(&mut self, Subscribe(command): Subscribe) -> Result<(), Refusal> {
        let subscribe = |request_id| CommandSubscribe {
            request_id,
            ..command
        };
        self.connection.request(subscribe).map(drop)
    }

    pub fn flow(&mut self, message_permits: u32) {
        self.connection.send(CommandFlow {
            consumer_id: Self::ID,
            message_permits,
        });
    }

    pub fn try_receive(&mut self) -> io::Result<Delivery> {
        let frame = self
            .connection
            .try_take(|frame| frame.kind() == Type::Message)?;
        Ok(frame.into())
    }

    #[track_caller]
    pub fn receive(&mut self) -> Delivery {
        self.try_receive().expect("an open connection")
    }

    pub fn receive_many(&mut self, count: usize) -> Vec<Delivery> {
        (0..count).map(|_| self.receive()).collect()
    }

    /// Receives `count` entries, and checks that no other follows.
    #[track_caller]
    pub fn receive_exactly(&mut self, count: usize) -> Vec<Delivery> {
        let deliveries = self.receive_many(count);
        self.expect_nothing();
        deliveries
    }

    /// Grants ample permits and receives up to and including the entry `last`.
    pub fn read_through(&mut self, last: Id) -> Vec<Delivery> {
        self.flow(10_000_000);
        let mut deliveries = vec![self.receive()];
        while deliveries[deliveries.len() - 1].id < last {
            deliveries.push(self.receive());
        }
        deliveries
    }

    /// What has arrived by the end of a round trip through the topic.
    pub fn arrived(&mut self) -> Vec<Delivery> {
        self.last_id();
        let mut deliveries = Vec::new();
        while self.connection.has(Type::Message) {
            deliveries.push(self.receive());
        }
        deliveries
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        // Twice, since the first answer may overtake a read that the topic had already begun.
        for _ in 0..2 {
            let extra = numbers(&self.arrived());
            assert!(extra.is_empty(), "unexpected messages {extra:?}");
        }
    }

    pub fn ack_command(ids: impl IntoIterator<Item = impl Into<MessageIdData>>) -> CommandAck {
        CommandAck {
            consumer_id: Self::ID,
            message_id: ids.into_iter().map(Into::into).collect(),
            ..Default::default()
        }
    }

    /// Acknowledges and waits for the receipt.
    #[track_caller]
    pub fn ack(&mut self, ids: impl IntoIterator<Item = impl Into<MessageIdData>>) {
        let response = self.request_ack(Self::ack_command(ids));
        assert_eq!(response.error, None, "{response:?}");
    }

    pub fn ack_without_receipt(&mut self, ids: impl IntoIterator<Item = impl Into<MessageIdData>>) {
        self.connection.send(Self::ack_command(ids));
    }

    #[track_caller]
    pub fn ack_through(&mut self, id: impl Into<MessageIdData>) {
        let response = self.request_cumulative_ack(id);
        assert_eq!(response.error, None, "{response:?}");
    }

    pub fn request_cumulative_ack(&mut self, id: impl Into<MessageIdData>) -> CommandAckResponse {
        self.request_ack(CommandAck {
            ack_type: AckType::Cumulative as i32,
            ..Self::ack_command([id])
        })
    }

    pub fn request_ack(&mut self, ack: CommandAck) -> CommandAckResponse {
        let answer = self.connection.request(|id| CommandAck {
            request_id: Some(id),
            ..ack
        });
        answer.unwrap().ack_response.unwrap()
    }

    /// Asks for these entries again or, given none, for all that are unacknowledged.
    pub fn redeliver(&mut self, ids: &[Id]) {
        self.connection
            .send(CommandRedeliverUnacknowledgedMessages {
                consumer_id: Self::ID,
                message_ids: ids.iter().map(|&id| id.into()).collect(),
                consumer_epoch: None,
            });
    }

    #[track_caller]
    pub fn last_message_id(&mut self) -> CommandGetLastMessageIdResponse {
        let ask = |request_id| CommandGetLastMessageId {
            consumer_id: Self::ID,
            request_id,
        };
        let answer = self.connection.request(ask).unwrap();
        answer.get_last_message_id_response.unwrap()
    }

    #[track_caller]
    pub fn last_id(&mut self) -> Id {
        Id::from(&self.last_message_id().last_message_id)
    }

    pub fn unsubscribe(&mut self, force: bool) -> Result<(), Refusal> {
        let command = |request_id| CommandUnsubscribe {
            consumer_id: Self::ID,
            request_id,
            force: Some(force),
        };
        self.connection.request(command).map(drop)
    }

    #[track_caller]
    pub fn close(&mut self) {
        let close = |request_id| CommandCloseConsumer {
            consumer_id: Self::ID,
            request_id,
            ..Default::default()
        };
        self.connection.request(close).unwrap();
    }
}
