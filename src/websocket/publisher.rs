//! A producer on all partitions of a topic: routing, batching, compression, and sending again.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::BufMut;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::Instant;

use super::{
    Alarm, Failure, Route,
    link::{Event, Link, frame},
};
use crate::{
    names::TopicName,
    protocol::{Command, compress, encode_body, encode_frame_with, proto::*},
};

const BATCH_BYTES: usize = 128 << 10;
/// Unconfirmed, for one socket.
const PENDING_BYTES: usize = 8 << 20;

pub struct Publishing {
    pub name: Option<String>,
    pub last_sequence: Option<i64>,
    /// Zero is none.
    pub timeout: Duration,
    /// The most messages, and the longest wait.
    pub batching: Option<(usize, Duration)>,
    pub most_pending: usize,
    pub keeps_to_one_partition: bool,
    pub hashes_by_murmur: bool,
    pub compression: CompressionType,
}

impl Default for Publishing {
    fn default() -> Self {
        Self {
            name: None,
            last_sequence: None,
            timeout: Duration::from_secs(30),
            batching: None,
            most_pending: 1000,
            keeps_to_one_partition: false,
            hashes_by_murmur: false,
            compression: CompressionType::None,
        }
    }
}

/// The publisher fills in the rest of its metadata.
#[derive(Default)]
pub struct Outgoing {
    pub metadata: MessageMetadata,
    pub payload: Vec<u8>,
}

struct Sent<T> {
    sequence: u64,
    frame: Vec<u8>,
    tokens: Vec<T>,
    is_batch: bool,
    at: Instant,
}

struct Part<T> {
    link: Link,
    command: CommandProducer,
    next_sequence: u64,
    /// The batch that is being filled, and since when.
    batch: Option<(Vec<u8>, Vec<T>, Instant)>,
    pending: VecDeque<Sent<T>>,
}

pub type Outcome = Result<MessageIdData, String>;

/// `T` comes back with each message's outcome.
pub struct Publisher<T> {
    route: Arc<Route>,
    settings: Publishing,
    parts: Vec<Part<T>>,
    turn: usize,
    done: VecDeque<(T, Outcome)>,
    /// Messages and bytes that are not confirmed.
    pending: (usize, usize),
    alarm: Alarm,
}

impl<T> Publisher<T> {
    pub async fn open(
        route: Arc<Route>,
        topic: TopicName,
        settings: Publishing,
    ) -> Result<Self, Failure> {
        let command = |log: &TopicName| CommandProducer {
            topic: log.to_string(),
            producer_name: settings.name.clone(),
            user_provided_producer_name: Some(settings.name.is_some()),
            ..Default::default()
        };
        let part = |(link, answer): (Link, Command)| {
            let Command::ProducerSuccess(granted) = answer else {
                return None;
            };
            let last = settings.last_sequence.unwrap_or(granted.last_sequence_id());
            Some(Part {
                command: CommandProducer {
                    producer_name: Some(granted.producer_name),
                    ..command(&link.log)
                },
                next_sequence: u64::try_from(last).map_or(0, |it| it + 1),
                batch: None,
                pending: VecDeque::new(),
                link,
            })
        };
        let links = route.open_all(&topic, |log| frame(&command(log))).await?;
        let parts: Option<Vec<_>> = links.into_iter().map(part).collect();
        let parts =
            parts.ok_or_else(|| Failure::new(500, "the broker's answer is not a producer's"))?;
        Ok(Self {
            turn: fastrand::usize(..parts.len()),
            done: VecDeque::new(),
            pending: (0, 0),
            alarm: Alarm::default(),
            route,
            settings,
            parts,
        })
    }

    pub fn has_room(&self) -> bool {
        self.pending.0 + self.done.len() < self.settings.most_pending
            && self.pending.1 < PENDING_BYTES
    }

    fn choose(&mut self, key: Option<&str>) -> usize {
        let count = self.parts.len();
        let Some(key) = key else {
            // A batch is filled before the next partition gets its turn.
            let stays =
                self.settings.keeps_to_one_partition || self.parts[self.turn].batch.is_some();
            self.turn = (self.turn + usize::from(!stays)) % count;
            return self.turn;
        };
        let hash = match self.settings.hashes_by_murmur {
            true => murmur3::murmur3_32(&mut key.as_bytes(), 0).unwrap_or(0),
            false => key.encode_utf16().fold(0_u32, |sum, it| {
                sum.wrapping_mul(31).wrapping_add(it.into())
            }),
        };
        (hash & i32::MAX as u32) as usize % count
    }

    pub fn send(&mut self, Outgoing { metadata, payload }: Outgoing, token: T) {
        let (at, now) = (
            self.choose(metadata.partition_key.as_deref()),
            Instant::now(),
        );
        self.pending.0 += 1;
        let is_ordinary = metadata.deliver_at_time.is_none()
            && metadata.replicate_to.is_empty()
            && payload.len() < BATCH_BYTES;
        let Some((most, _)) = self.settings.batching.filter(|_| is_ordinary) else {
            self.end_batch(at);
            return self.dispatch(at, metadata, &payload, vec![token]);
        };
        let part = &mut self.parts[at];
        let (bytes, tokens, _) = part.batch.get_or_insert((Vec::new(), Vec::new(), now));
        let single = SingleMessageMetadata {
            properties: metadata.properties,
            partition_key: metadata.partition_key,
            event_time: metadata.event_time,
            payload_size: payload.len() as i32,
            sequence_id: Some(part.next_sequence + tokens.len() as u64),
            ..Default::default()
        };
        bytes.put_u32(single.encoded_len() as u32);
        single.encode_raw(bytes);
        bytes.extend(payload);
        tokens.push(token);
        if tokens.len() >= most || bytes.len() >= BATCH_BYTES {
            self.end_batch(at);
        }
    }

    fn end_batch(&mut self, at: usize) {
        if let Some((bytes, tokens, _)) = self.parts[at].batch.take() {
            let metadata = MessageMetadata {
                num_messages_in_batch: Some(tokens.len() as i32),
                ..Default::default()
            };
            self.dispatch(at, metadata, &bytes, tokens);
        }
    }

    fn dispatch(
        &mut self,
        at: usize,
        mut metadata: MessageMetadata,
        payload: &[u8],
        tokens: Vec<T>,
    ) {
        let (part, codec, broker) = (
            &mut self.parts[at],
            self.settings.compression,
            &self.route.broker,
        );
        let (sequence, is_batch) = (part.next_sequence, metadata.num_messages_in_batch.is_some());
        part.next_sequence += tokens.len() as u64;
        (metadata.sequence_id, metadata.publish_time) = (sequence, broker.clock().now_ms());
        metadata.highest_sequence_id = is_batch.then_some(part.next_sequence - 1);
        metadata.producer_name = part.command.producer_name().to_owned();
        metadata.uncompressed_size = Some(payload.len() as u32);
        metadata.compression = (codec != CompressionType::None).then_some(codec.into());
        let send = CommandSend {
            sequence_id: sequence,
            num_messages: metadata.num_messages_in_batch,
            highest_sequence_id: metadata.highest_sequence_id,
            ..Default::default()
        };
        let mut sent = Sent {
            sequence,
            frame: Vec::new(),
            tokens,
            is_batch,
            at: Instant::now(),
        };
        let limit = broker.config().messaging.max_message_size as usize;
        match compress(codec, payload) {
            Ok(packed) if packed.len() + metadata.encoded_len() <= limit => {
                encode_frame_with(&send, &mut sent.frame, |out| {
                    encode_body(&metadata, &packed, out)
                });
                part.link.queue(&sent.frame);
                self.pending.1 += sent.frame.len();
                part.pending.push_back(sent);
            }
            Ok(_) => self.settle(
                sent,
                Err(format!(
                    "the message is over maxMessageSize, which is {limit}"
                )),
            ),
            Err(error) => self.settle(sent, Err(error.to_string())),
        }
    }

    fn settle(&mut self, sent: Sent<T>, outcome: Outcome) {
        self.pending = (
            self.pending.0 - sent.tokens.len(),
            self.pending.1 - sent.frame.len(),
        );
        let size = sent.is_batch.then_some(sent.tokens.len() as i32);
        for (index, token) in (0..).zip(sent.tokens) {
            let own = |id| MessageIdData {
                batch_index: size.map(|_| index),
                batch_size: size,
                ..id
            };
            self.done.push_back((token, outcome.clone().map(own)));
        }
    }

    /// Fails what is unconfirmed, and all behind it, so that order holds.
    fn fail_pending(&mut self, at: usize, why: &str) {
        for sent in std::mem::take(&mut self.parts[at].pending) {
            self.settle(sent, Err(why.to_owned()));
        }
    }

    fn reopen(&mut self, at: usize) {
        let Part { link, command, .. } = &mut self.parts[at];
        command.epoch = Some(command.epoch() + 1);
        link.reopen(frame(command));
    }

    /// Returns when it next needs attention.
    fn advance(
        &mut self,
        at: usize,
        context: &mut Context<'_>,
    ) -> Result<Option<Instant>, Failure> {
        let (now, wait, timeout) = (
            Instant::now(),
            self.settings.batching.unwrap_or_default().1,
            self.settings.timeout,
        );
        let batch_due = |own: &Self| own.parts[at].batch.as_ref().map(|it| it.2 + wait);
        let late = |own: &Self| {
            own.parts[at]
                .pending
                .front()
                .filter(|_| !timeout.is_zero())
                .map(|it| it.at + timeout)
        };
        if batch_due(self).is_some_and(|it| it <= now) {
            self.end_batch(at);
        }
        if late(self).is_some_and(|it| it <= now) {
            self.fail_pending(at, "the message was not confirmed within sendTimeoutMillis");
            self.reopen(at);
        }
        while let Poll::Ready(event) = self.parts[at].link.poll(context, true) {
            let part = &mut self.parts[at];
            let (sequence, outcome) = match event {
                Event::Frame(frame) => match frame.command {
                    Command::SendReceipt(it) => {
                        let partition = Some(part.link.partition()).filter(|&it| it >= 0);
                        (
                            it.sequence_id,
                            Ok(MessageIdData {
                                partition,
                                ..it.message_id.unwrap_or_default()
                            }),
                        )
                    }
                    Command::SendError(it) => (it.sequence_id, Err(it.message)),
                    _ => continue,
                },
                Event::Lost => {
                    self.reopen(at);
                    continue;
                }
                Event::Reopened => {
                    part.pending
                        .iter()
                        .for_each(|it| part.link.queue(&it.frame));
                    continue;
                }
                Event::Ended(failure) => {
                    self.end_batch(at);
                    self.fail_pending(at, &failure.reason);
                    return Err(failure);
                }
            };
            // A receipt names a batch's first message, and an error its last.
            let is_meant = |it: &mut Sent<T>| {
                (it.sequence..it.sequence + it.tokens.len() as u64).contains(&sequence)
            };
            if let Some(sent) = part.pending.pop_front_if(is_meant) {
                self.settle(sent, outcome);
            }
        }
        Ok(batch_due(self).into_iter().chain(late(self)).min())
    }

    /// The next outcome. It fails only once there is none left.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(T, Outcome), Failure>> {
        if self.done.is_empty() {
            let each = (0..self.parts.len()).map(|at| self.advance(at, context));
            match each.collect::<Result<Vec<_>, _>>() {
                Ok(due) => self.alarm.watch(due.into_iter().flatten().min(), context),
                Err(failure) if self.done.is_empty() => return Poll::Ready(Err(failure)),
                Err(_) => {}
            }
        }
        self.done
            .pop_front()
            .map_or(Poll::Pending, |it| Poll::Ready(Ok(it)))
    }

    /// What it was given is still sent.
    pub async fn close(mut self) {
        (0..self.parts.len()).for_each(|at| self.end_batch(at));
        let request = frame(&CommandCloseProducer::default());
        join_all(
            self.parts
                .into_iter()
                .map(|it| it.link.close(request.clone())),
        )
        .await;
    }
}
