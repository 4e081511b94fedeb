//! A producer that lasts for one request. It attaches and sends as a client's does, so the topic
//! holds it to the same rules.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    broker::{
        Broker, BrokerError,
        link::{ClientLink, ProducerLink, Reply, SendId},
        stats::ClientInfo,
        topic::{AccessMode, Producer, ProducerSpec, Sends},
    },
    names::{Position, TopicName},
    protocol::{MessageBody, Summary, encode_body, proto::MessageMetadata},
};

/// The producer of messages whose request names none.
const DEFAULT_NAME: &str = "RestProducer";
/// For a turn, and again for the receipts. A throttled request must not keep its connection for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// `EARLIEST` for a duplicate.
pub type Outcome = Result<Position, BrokerError>;

/// A send's index and its outcome, or `None` once the topic has let go of the producer.
struct Link(mpsc::UnboundedSender<Option<(u64, Outcome)>>);

impl ClientLink for Link {
    fn probe(&self) -> BoxFuture<'static, bool> {
        std::future::ready(!self.0.is_closed()).boxed()
    }

    fn detached(&self) {
        let _ = self.0.send(None);
    }
}

impl ProducerLink for Link {
    fn queued(&self) {}

    fn confirmed(&self, sends: &[SendId], mut position: Position) {
        for send in sends {
            let _ = self.0.send(Some((send.sequence, Ok(position))));
            position = position.next();
        }
    }

    fn failed(&self, send: SendId, error: &BrokerError) {
        let _ = self.0.send(Some((send.sequence, Err(error.clone()))));
    }
}

/// Deduplication counts by producer name, so requests under one name have to take turns.
pub async fn take_turn(
    topic: &TopicName,
    name: Option<&str>,
) -> Result<OwnedMutexGuard<()>, BrokerError> {
    type Turn = ((TopicName, String), Weak<tokio::sync::Mutex<()>>);
    /// At most one for each connection.
    static TURNS: Mutex<Vec<Turn>> = Mutex::new(Vec::new());

    let whole = topic
        .as_partition()
        .map_or_else(|| topic.clone(), |it| it.0);
    let key = (whole, name.unwrap_or(DEFAULT_NAME).to_owned());
    let turn = {
        let mut turns = TURNS.lock();
        turns.retain(|(_, it)| it.strong_count() > 0);
        let mut same = turns.iter().filter(|(it, _)| *it == key);
        same.find_map(|(_, it)| it.upgrade()).unwrap_or_else(|| {
            let fresh = Arc::default();
            turns.push((key, Arc::downgrade(&fresh)));
            fresh
        })
    };
    let busy = |_| {
        BrokerError::Unavailable("earlier requests of this producer are still being sent".into())
    };
    timeout(LONGEST_WAIT, turn.lock_owned()).await.map_err(busy)
}

pub struct Draft {
    pub metadata: MessageMetadata,
    pub payload: Vec<u8>,
    pub sequence_id: Option<u64>,
}

/// For another broker: the metadata and the payload in Base64, and the sequence id.
pub type DraftText = (String, String, Option<u64>);

impl Draft {
    pub fn to_text(&self) -> DraftText {
        (
            STANDARD.encode(self.metadata.encode_to_vec()),
            STANDARD.encode(&self.payload),
            self.sequence_id,
        )
    }

    pub fn from_text((metadata, payload, sequence_id): &DraftText) -> Result<Self, BrokerError> {
        let decode = || {
            let metadata = MessageMetadata::decode(&STANDARD.decode(metadata).ok()?[..]).ok()?;
            Some(Self {
                metadata,
                payload: STANDARD.decode(payload).ok()?,
                sequence_id: *sequence_id,
            })
        };
        decode().ok_or_else(|| {
            BrokerError::Invalid("a message from another broker is malformed".into())
        })
    }
}

/// Who publishes.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Author {
    pub name: Option<String>,
    pub address: String,
    /// The topic deduplicates, and it is this request's turn.
    pub is_deduplicated: bool,
}

pub struct Sender {
    producer: Producer,
    answers: mpsc::UnboundedReceiver<Option<(u64, Outcome)>>,
    sends: Sends,
    /// For each send, whether its client has asked for it to be deduplicated.
    may_repeat: Vec<bool>,
}

impl Sender {
    /// Attaches to a plain topic or a partition, and sends nothing yet.
    pub async fn prepare(
        broker: &Broker,
        topic: &TopicName,
        author: &Author,
        drafts: Vec<Draft>,
    ) -> Result<Self, BrokerError> {
        let name = author.name.as_deref().unwrap_or(DEFAULT_NAME);
        let spec = ProducerSpec {
            access: AccessMode::Shared,
            topic_epoch: None,
            client: ClientInfo {
                name: match author.is_deduplicated {
                    true => name.to_owned(),
                    false => broker.unique_producer_name(),
                },
                address: author.address.clone(),
                client_version: "REST".into(),
                connected_since_ms: broker.clock().now_ms(),
                ..ClientInfo::default()
            },
            client_id: 0,
            epoch: 0,
            name_is_generated: !author.is_deduplicated,
            encrypts: false,
        };
        let ((link, answers), (reply, granted)) = (mpsc::unbounded_channel(), Reply::channel());
        let producer =
            (broker.topic(topic, false).await?).attach_producer(spec, Arc::new(Link(link)), reply);
        let mut last = granted.await?.last_sequence;
        let (mut sends, mut may_repeat) = (Sends::default(), Vec::new());
        for (index, mut draft) in (0..).zip(drafts) {
            // Callers that give no name share one, and must not pass for each other's duplicates.
            let own =
                (draft.sequence_id).filter(|_| author.name.is_some() || !author.is_deduplicated);
            let sequence_id = own.unwrap_or(last.map_or(0, |it| it.saturating_add(1)));
            last = last.max(Some(sequence_id));
            may_repeat.push(own.is_some() && author.is_deduplicated);
            (draft.metadata.producer_name, draft.metadata.sequence_id) =
                (name.to_owned(), sequence_id);
            let mut body = Vec::new();
            encode_body(&draft.metadata, &draft.payload, &mut body);
            let body = MessageBody::verify(body.into()).expect("the checksum is ours");
            let summary =
                Summary::read(body.bytes()).map_err(|it| BrokerError::Invalid(it.to_string()))?;
            let id = SendId {
                sequence: index,
                highest_sequence: index,
            };
            sends.push(id, &body, &summary)?;
        }
        Ok(Self {
            producer,
            answers,
            sends,
            may_repeat,
        })
    }

    /// Returns once each message is durable or has failed.
    pub async fn send(mut self) -> Vec<Outcome> {
        let lost = "no receipt came, in time or before the topic closed the producer: the message may or may not be stored";
        let mut outcomes = vec![Err(BrokerError::Unavailable(lost.into())); self.may_repeat.len()];
        self.producer.publish(self.sends, Box::new(()));
        let deadline = Instant::now() + LONGEST_WAIT;
        for _ in 0..outcomes.len() {
            let Ok(Some(Some((index, outcome)))) = timeout_at(deadline, self.answers.recv()).await
            else {
                break;
            };
            outcomes[index as usize] = match outcome {
                Ok(Position::EARLIEST) if !self.may_repeat[index as usize] => {
                    Err(BrokerError::Unavailable(
                        "deduplication has taken the message for a repetition: send it again"
                            .into(),
                    ))
                }
                outcome => outcome,
            };
        }
        outcomes
    }
}
