//! The coordinator's commands, and sends and acks within a transaction.

use std::io;

use crate::support::{
    proto::{base_command::Type, command_ack::AckType, *},
    *,
};

pub const LONG_MS: u64 = 3_600_000;

pub fn enabled() -> Setup {
    Setup::default().set("transactionCoordinatorEnabled", true)
}

/// Most and least bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Txn(pub u64, pub u64);

pub type Outcome<T = ()> = Result<T, ServerError>;

fn outcome(error: Option<i32>) -> Outcome {
    error.map_or(Ok(()), |code| Err(code.try_into().unwrap()))
}

macro_rules! command {
    ($kind:ident, $field:ident: $type:ident { $($content:tt)* }) => {
        BaseCommand {
            r#type: Type::$kind.into(),
            $field: Some($type { request_id: 7, $($content)*, ..Default::default() }),
            ..Default::default()
        }
    };
}

/// Takes a reply that has to name its request and its transaction.
macro_rules! reply {
    ($self:ident, $txn:expr, $kind:ident, $field:ident) => {{
        let reply = $self.0.take(Type::$kind).command.$field.unwrap();
        let txn = Txn(
            reply.txnid_most_bits.unwrap(),
            reply.txnid_least_bits.unwrap(),
        );
        assert_eq!((reply.request_id, $txn.unwrap_or(txn)), (7, txn));
        outcome(reply.error).map(|()| txn)
    }};
}

pub fn connect_command(tc_id: u64) -> BaseCommand {
    command!(TcClientConnectRequest, tc_client_connect_request: CommandTcClientConnectRequest { tc_id })
}

pub fn new_command(tc_id: u64, timeout_ms: u64) -> BaseCommand {
    command!(NewTxn, new_txn: CommandNewTxn { tc_id: Some(tc_id), txn_ttl_millis: Some(timeout_ms) })
}

pub fn end_command(txn: Txn, txn_action: Option<i32>) -> BaseCommand {
    command!(EndTxn, end_txn: CommandEndTxn { txnid_most_bits: Some(txn.0), txnid_least_bits: Some(txn.1), txn_action })
}

pub struct Coordinator(pub Connection);

impl Coordinator {
    pub fn of(broker: &Broker) -> Self {
        Self(broker.connect())
    }

    pub fn connect(&mut self, tc_id: u64) -> Outcome {
        self.0.send(connect_command(tc_id));
        let reply = self.0.take(Type::TcClientConnectResponse).command;
        outcome(reply.tc_client_connect_response.unwrap().error)
    }

    pub fn try_begin(&mut self, tc_id: u64, timeout_ms: u64) -> Outcome<Txn> {
        self.0.send(new_command(tc_id, timeout_ms));
        reply!(self, None, NewTxnResponse, new_txn_response)
    }

    /// Opens a transaction that may send to `topics`.
    #[track_caller]
    pub fn begin(&mut self, topics: &[&str]) -> Txn {
        let txn = self.try_begin(3, LONG_MS).unwrap();
        topics
            .iter()
            .for_each(|topic| self.add_topic(txn, topic).unwrap());
        txn
    }

    /// Opens a transaction that may acknowledge on subscription `s` of `topic`.
    #[track_caller]
    pub fn begin_acks(&mut self, topic: &str) -> Txn {
        let txn = self.begin(&[]);
        self.add_subscription(txn, topic, "s").unwrap();
        txn
    }

    pub fn add_topic(&mut self, txn: Txn, topic: &str) -> Outcome {
        self.0.send(
            command!(AddPartitionToTxn, add_partition_to_txn: CommandAddPartitionToTxn {
                txnid_most_bits: Some(txn.0),
                txnid_least_bits: Some(txn.1),
                partitions: vec![full_name(topic)]
            }),
        );
        reply!(
            self,
            Some(txn),
            AddPartitionToTxnResponse,
            add_partition_to_txn_response
        )
        .map(drop)
    }

    pub fn add_subscription(&mut self, txn: Txn, topic: &str, name: &str) -> Outcome {
        self.0.send(command!(AddSubscriptionToTxn, add_subscription_to_txn: CommandAddSubscriptionToTxn {
            txnid_most_bits: Some(txn.0),
            txnid_least_bits: Some(txn.1),
            subscription: vec![Subscription { topic: full_name(topic), subscription: name.into() }]
        }));
        reply!(
            self,
            Some(txn),
            AddSubscriptionToTxnResponse,
            add_subscription_to_txn_response
        )
        .map(drop)
    }

    pub fn end_with(&mut self, txn: Txn, action: Option<i32>) -> Outcome {
        self.0.send(end_command(txn, action));
        reply!(self, Some(txn), EndTxnResponse, end_txn_response).map(drop)
    }

    pub fn end(&mut self, txn: Txn, commit: bool) -> Outcome {
        self.end_with(txn, Some(action(commit)))
    }

    pub fn commit(&mut self, txn: Txn) -> Outcome {
        self.end(txn, true)
    }

    pub fn abort(&mut self, txn: Txn) -> Outcome {
        self.end(txn, false)
    }
}

pub fn action(commit: bool) -> i32 {
    if commit {
        TxnAction::Commit
    } else {
        TxnAction::Abort
    }
    .into()
}

impl Txn {
    pub fn try_send(
        self,
        producer: &mut Producer,
        message: impl Into<Outgoing>,
    ) -> io::Result<Outcome<Id>> {
        let mut message = message.into();
        let bits = (Some(self.0), Some(self.1));
        (
            message.metadata.txnid_most_bits,
            message.metadata.txnid_least_bits,
        ) = bits;
        let (mut command, body) = producer.prepare(message);
        (command.txnid_most_bits, command.txnid_least_bits) = bits;
        producer
            .connection
            .try_write(&wire::frame(command, &wire::with_checksum(&body)))?;
        let outcome = producer.try_outcome()?.map_err(|refusal| refusal.error());
        Ok(outcome.map(|receipt| Id::from(&receipt.message_id.unwrap())))
    }

    #[track_caller]
    pub fn send(self, producer: &mut Producer, message: impl Into<Outgoing>) -> Id {
        self.try_send(producer, message).unwrap().unwrap()
    }

    pub fn ack(self, consumer: &mut Consumer, id: impl Into<MessageIdData>) -> Outcome {
        self.ack_as(AckType::Individual, consumer, id)
    }

    pub fn ack_as(
        self,
        kind: AckType,
        consumer: &mut Consumer,
        id: impl Into<MessageIdData>,
    ) -> Outcome {
        let reply = consumer.request_ack(CommandAck {
            ack_type: kind.into(),
            txnid_most_bits: Some(self.0),
            txnid_least_bits: Some(self.1),
            ..Consumer::ack_command([id])
        });
        outcome(reply.error)
    }

    pub fn admin_path(self) -> String {
        format!(
            "/admin/v3/transactions/transactionMetadata/{}/{}",
            self.0, self.1
        )
    }
}

/// A consumer on subscription `s`, with ample permits.
pub fn shared(broker: &Broker, topic: &str) -> Consumer {
    let mut consumer = broker.consumer(Subscribe::shared(topic, "s"));
    consumer.flow(100_000);
    consumer
}

#[track_caller]
pub fn expect(consumer: &mut Consumer, texts: &[&str]) {
    let deliveries = consumer.receive_exactly(texts.len());
    assert_eq!(Vec::from_iter(deliveries.iter().map(Delivery::text)), texts);
}
