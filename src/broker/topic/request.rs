//! What can be asked of a topic's task.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use super::{Sends, task::Sequel};
use crate::{
    broker::{
        BrokerError,
        link::{ConsumerLink, Hold, ProducerLink, Reply, SendId},
        stats::{ClientInfo, SubscriptionStats, TopicStats},
        subscription::{ConsumerId, ConsumerSpec, Feedback},
    },
    managed_ledger::{Ack, Claim},
    names::{Position, SubscriptionName},
    protocol::{Marker, source_cluster},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProducerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    Shared,
    Exclusive,
    WaitForExclusive,
    ExclusiveWithFencing,
}

impl AccessMode {
    /// As Pulsar spells it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Shared => "Shared",
            Self::Exclusive => "Exclusive",
            Self::WaitForExclusive => "WaitForExclusive",
            Self::ExclusiveWithFencing => "ExclusiveWithFencing",
        }
    }
}

/// What a producer is told once it may send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Granted {
    /// The highest sequence id that deduplication knows for its name.
    pub last_sequence: Option<u64>,
    /// The topic's epoch, if it has the topic to itself.
    pub epoch: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct ProducerSpec {
    pub access: AccessMode,
    /// The epoch at which it last had the topic to itself.
    pub topic_epoch: Option<u64>,
    pub client: ClientInfo,
    /// The id that the client gave it on its connection.
    pub client_id: u64,
    /// Counts the client's attempts to attach this producer.
    pub epoch: u64,
    /// The broker made its name up, so no other producer can have it.
    pub name_is_generated: bool,
    /// It says that it encrypts its messages.
    pub encrypts: bool,
}

impl ProducerSpec {
    /// The cluster whose entries it brings, if it is a replicator.
    pub fn source_cluster(&self) -> Option<&str> {
        source_cluster(&self.client.name)
    }
}

/// Says which subscription a consumer joins, and how to create it if it does not exist.
#[derive(Clone, Debug)]
pub struct SubscriptionSpec {
    pub name: SubscriptionName,
    pub durable: bool,
    /// `Position::EARLIEST` or `Position::LATEST`.
    pub initial: Position,
    /// A reader's first entry. It takes the place of `initial` unless it lies past the end.
    pub start: Option<Position>,
    /// Starts at what was published this long ago instead.
    pub rollback: Option<Duration>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug)]
pub enum SeekTarget {
    /// With `remaining`, the other messages of that entry are skipped.
    Entry(Ack),
    PublishTime(u64),
}

/// What a reader needs to tell whether a message is available.
#[derive(Clone, Copy, Debug)]
pub struct LastMessage {
    /// `Position::EARLIEST` if the topic holds nothing.
    pub position: Position,
    /// The index of the last message, if the entry is a batch.
    pub batch_index: Option<u32>,
    pub mark_delete: Position,
}

pub(super) struct AttachProducer {
    pub id: ProducerId,
    pub spec: ProducerSpec,
    pub link: Arc<dyn ProducerLink>,
    /// Dead if the client gave up while the request was waiting.
    pub wanted: Weak<()>,
    /// The producer in its way has been probed.
    pub probed: bool,
    pub reply: Reply<Granted>,
}

pub(super) struct AttachConsumer {
    pub id: ConsumerId,
    pub subscription: SubscriptionSpec,
    pub spec: ConsumerSpec,
    pub link: Arc<dyn ConsumerLink>,
    pub wanted: Weak<()>,
    /// It has been counted towards the subscribe rate.
    pub counted: bool,
    /// The consumers in its way have been probed.
    pub probed: bool,
    /// Whether the metadata store has confirmed in time that the topic is still this broker's.
    pub is_owned: Option<bool>,
    pub reply: Reply<()>,
}

/// Why a subscription is made without a consumer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Request,
    /// On behalf of a client: the policy must allow it, and it is no error if it exists.
    Client,
    /// The topic's other partitions have it, so no policy may keep it from this one.
    Sibling,
}

pub(super) struct CreateSubscription {
    pub name: SubscriptionName,
    pub start: Position,
    pub properties: BTreeMap<String, String>,
    pub origin: Origin,
    pub reply: Reply<()>,
}

pub(super) enum ProducerRequest {
    Publish(Sends, Hold),
    /// Fails a send in its turn, after the receipts of earlier ones.
    Refuse(SendId, Box<BrokerError>, Hold),
    /// `None` is confirmed, and has no effect.
    Mark(SendId, Option<Box<Marker>>, Hold),
    Detach(Reply<()>),
}

pub(super) enum ConsumerRequest {
    Feedback(Vec<Feedback>, Hold),
    /// Answers when the acknowledgements so far are durable.
    Sync(Reply<()>),
    /// Acknowledgements in one transaction.
    Claim(Vec<Claim>, Reply<()>),
    Resume,
    Seek(SeekTarget, Reply<()>),
    LastMessage(Reply<LastMessage>),
    Stats(Reply<SubscriptionStats>),
    Unsubscribe {
        force: bool,
        reply: Reply<()>,
    },
    Detach(Reply<()>),
}

pub(super) enum Request {
    AttachProducer(Box<AttachProducer>),
    AttachConsumer(Box<AttachConsumer>),
    Producer(ProducerId, ProducerRequest),
    Consumer(ConsumerId, ConsumerRequest),
    CreateSubscription(Box<CreateSubscription>),
    Stats(Reply<TopicStats>),
    /// Anything else. A topic that is closing drops it.
    Other(Sequel),
    Close {
        force: bool,
        reply: Reply<()>,
    },
}
