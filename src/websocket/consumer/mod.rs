//! The consumer and reader endpoints.

mod dead_letters;
mod opening;
mod part;

use std::{
    collections::{BTreeMap, VecDeque},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use self::{
    dead_letters::DeadLetters,
    part::{Open, Part},
};
use super::{
    Alarm, Failure, Session,
    frames::{Request, delivery, id_from_text},
    link::{Event, frame},
};
use crate::names::Position;
use crate::protocol::{
    Command, Frame, PayloadError, Summary,
    proto::{CommandCloseConsumer, CommandMessage, CommandPong, MessageIdData, base_command::Type},
};

/// Unpacked and not yet sent. Beyond it the brokers are no longer read.
const READY_BYTES: usize = 1 << 20;
/// Acknowledgements that wait for their broker. Beyond it the socket is no longer read.
const UNWRITTEN_BYTES: usize = 256 << 10;
const MAX_ANSWERS: usize = 16;
/// While a broker is not read its pings are not seen, so it is sent a sign of life this often.
const PULSE: Duration = Duration::from_secs(1);

pub struct Consumer {
    parts: Vec<Part>,
    /// Each with the index of its part.
    ready: VecDeque<(usize, MessageIdData, String)>,
    ready_bytes: usize,
    answers: VecDeque<String>,
    window: usize,
    /// In pull mode, the messages that the socket has asked for and not got.
    asked: Option<u64>,
    ack_timeout: Option<Duration>,
    nack_delay: Duration,
    dead_letters: Option<DeadLetters>,
    is_reader: bool,
    /// Encrypted entries are acknowledged unseen, rather than left.
    discards: bool,
    turn: usize,
    pulse_at: Instant,
    alarm: Alarm,
}

fn order(id: &MessageIdData) -> (Position, u32) {
    (id.position(), id.batch_index().cast_unsigned())
}

impl Consumer {
    fn reads(&self) -> bool {
        self.ready_bytes < READY_BYTES
            && self.dead_letters.as_ref().is_none_or(DeadLetters::has_room)
    }

    fn receive(&mut self, at: usize, sent: &CommandMessage, body: &[u8]) {
        let (part, position) = (&mut self.parts[at], sent.message_id.position());
        let size = Summary::read(body).ok().and_then(|it| it.batch_size);
        let is_due = |index: u32| {
            sent.ack_set.is_empty()
                || sent
                    .ack_set
                    .get(index as usize / 64)
                    .is_some_and(|word| word >> (index % 64) & 1 == 1)
        };
        let cost = (0..size.unwrap_or(1)).filter(|&it| is_due(it)).count() as u32;
        if sent
            .consumer_epoch
            .is_some_and(|it| it < part.command.consumer_epoch())
        {
            return part.use_permits(cost);
        }
        part.close_entry(position);
        part.expected = Some(position.next());
        let start = part
            .command
            .start_message_id
            .as_ref()
            .filter(|it| self.is_reader && it.position() == position)
            .map(order);
        let mut dead = self
            .dead_letters
            .as_mut()
            .filter(|it| sent.redelivery_count() > it.most_redeliveries);
        let (mut open, mut queued) = (
            Open {
                left: BTreeMap::new(),
                chunks: Vec::new(),
                due: None,
            },
            0,
        );
        let unpacked = part.unpacker.unpack(position, body, |message| {
            let id = MessageIdData {
                partition: Some(part.link.partition()).filter(|&it| it >= 0),
                batch_index: message.batch_index.map(u32::cast_signed),
                batch_size: size.map(u32::cast_signed),
                ..position.into()
            };
            if !is_due(message.batch_index.unwrap_or(0)) || start.is_some_and(|it| order(&id) <= it)
            {
                return;
            }
            open.left.insert(id.batch_index(), false);
            open.chunks = message.chunks.to_vec();
            if let Some(dead) = &mut dead {
                return dead.add(
                    (&part.command.topic, &part.command.subscription),
                    (at, id),
                    &message,
                );
            }
            let text = delivery(&id, &message, sent.redelivery_count());
            (self.ready_bytes, queued) = (self.ready_bytes + text.len(), queued + 1);
            self.ready.push_back((at, id, text));
        });
        match unpacked {
            Ok(()) if open.left.is_empty() => {}
            Ok(()) => drop(part.open.insert(position, open)),
            Err(PayloadError::Encrypted) if self.discards => part.acknowledge(&position.into()),
            Err(why) => tracing::warn!(
                "a WebSocket is not sent {position} of {}: {why}",
                part.link.log
            ),
        }
        part.use_permits(cost.saturating_sub(queued));
    }

    /// Returns how many of the part's messages were waiting.
    fn drop_ready(&mut self, at: usize) -> u32 {
        let before = self.ready.len();
        self.ready.retain(|it| it.0 != at);
        self.ready_bytes = self.ready.iter().map(|it| it.2.len()).sum();
        (before - self.ready.len()) as u32
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Result<(), Failure> {
        let (now, count) = (Instant::now(), self.parts.len());
        self.turn = (self.turn + 1) % count;
        for at in (self.turn..count).chain(0..self.turn) {
            if self.parts[at].ask_again(now) {
                let dropped = self.drop_ready(at);
                self.parts[at].use_permits(dropped);
            }
            while let (reads, part) = (self.reads(), &mut self.parts[at])
                && let Poll::Ready(event) = part.link.poll(context, reads)
            {
                match event {
                    Event::Frame(frame) => match *frame {
                        Frame {
                            command: Command::Message(sent),
                            body,
                        } => self.receive(at, &sent, &body),
                        other => part.has_ended |= other.command.kind() == Type::ReachedEndOfTopic,
                    },
                    Event::Lost => {
                        if !self.is_reader {
                            part.keep_place();
                        }
                        part.forget();
                        part.link.reopen(frame(&part.command));
                        self.drop_ready(at);
                    }
                    Event::Reopened => part.begin(),
                    Event::Ended(failure) => return Err(failure),
                }
            }
        }
        while let Some(Poll::Ready(passed)) = self.dead_letters.as_mut().map(|it| it.poll(context))
        {
            let (at, id) = passed?;
            self.parts[at].acknowledge(&id);
            context.waker().wake_by_ref();
        }
        let is_deaf = !self.reads();
        if is_deaf && self.pulse_at <= now {
            self.pulse_at = now + PULSE;
            self.parts
                .iter_mut()
                .for_each(|it| it.link.queue(&frame(&CommandPong {})));
            context.waker().wake_by_ref();
        }
        let due = self.parts.iter().filter_map(|it| Some(it.due.first()?.0));
        self.alarm
            .watch(due.chain(is_deaf.then_some(self.pulse_at)).min(), context);
        Ok(())
    }

    fn next_delivery(&mut self) -> Option<String> {
        loop {
            let outstanding = || self.parts.iter().map(|it| it.outstanding).sum::<usize>();
            if self
                .asked
                .map_or_else(|| outstanding() >= self.window, |it| it == 0)
            {
                return None;
            }
            let (at, id, text) = self.ready.pop_front()?;
            let (part, position) = (&mut self.parts[at], id.position());
            self.ready_bytes -= text.len();
            part.use_permits(1);
            // Its entry may have been asked for again meanwhile.
            let Some(is_sent) = part
                .open
                .get_mut(&position)
                .and_then(|it| it.left.get_mut(&id.batch_index()))
            else {
                continue;
            };
            part.outstanding += usize::from(!std::mem::replace(is_sent, true));
            self.asked = self.asked.map(|it| it - 1);
            if let Some(timeout) = self.ack_timeout {
                part.plan(position, Instant::now() + timeout);
            }
            if self.is_reader {
                part.command.start_message_id = Some(id);
            }
            return Some(text);
        }
    }

    fn answer_for(&mut self, id: Option<&str>, is_positive: bool) -> Result<(), Failure> {
        let id = id.and_then(id_from_text);
        // A reader's answers only make room, and Pulsar does not look into them.
        if self.is_reader {
            let held = self.parts.iter_mut().find(|it| it.outstanding > 0);
            if let Some(part) = held {
                let sent = |(at, open): (&Position, &Open)| {
                    Some((*at, *open.left.iter().find(|it| *it.1)?.0))
                };
                let (position, index) = part
                    .open
                    .iter()
                    .find_map(sent)
                    .unwrap_or((Position::EARLIEST, -1));
                part.acknowledge(&MessageIdData {
                    batch_index: Some(index),
                    ..position.into()
                });
            }
            return Ok(());
        }
        let at = id.as_ref().and_then(|id| match self.parts.len() {
            1 => Some(0),
            count => usize::try_from(id.partition())
                .ok()
                .filter(|&it| it < count),
        });
        let (id, at) = id
            .zip(at)
            .ok_or_else(|| Failure::new(400, "messageId is no id of this topic"))?;
        if is_positive {
            self.parts[at].acknowledge(&id);
        } else {
            self.parts[at].release(&id);
            self.parts[at].plan(id.position(), Instant::now() + self.nack_delay);
        }
        Ok(())
    }
}

impl Session for Consumer {
    fn has_room(&self) -> bool {
        self.answers.len() < MAX_ANSWERS
            && self
                .parts
                .iter()
                .all(|it| it.link.unwritten() < UNWRITTEN_BYTES)
    }

    fn take(&mut self, text: &str) -> Result<(), Failure> {
        let malformed = |why| {
            Failure::new(
                400,
                format!("the frame is not the JSON that is expected: {why:.80}"),
            )
        };
        let request: Request = serde_json::from_str(text).map_err(malformed)?;
        match (request.kind.as_deref(), &mut self.asked) {
            (Some("permit"), asked) => {
                let more = request
                    .permit_messages
                    .ok_or_else(|| Failure::new(400, "a permit needs permitMessages"))?;
                *asked = asked.map(|it| it.saturating_add(more.into()));
            }
            (Some("isEndOfTopic"), _) => {
                let has_ended = self.ready.is_empty() && self.parts.iter().all(|it| it.has_ended);
                self.answers
                    .push_back(json!({ "endOfTopic": has_ended }).to_string());
            }
            (Some("unsubscribe"), _) => {
                return Err(Failure::new(
                    400,
                    "unsubscribing is not supported here: use the admin API",
                ));
            }
            (kind, _) => self.answer_for(
                request.message_id.as_deref(),
                kind != Some("negativeAcknowledge"),
            )?,
        }
        Ok(())
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
        may_answer: bool,
    ) -> Poll<Result<String, Failure>> {
        let next = |own: &mut Self| {
            may_answer
                .then(|| own.answers.pop_front().or_else(|| own.next_delivery()))
                .flatten()
        };
        if let Some(text) = next(self) {
            return Poll::Ready(Ok(text));
        }
        self.advance(context)?;
        let waiting = self.ready.len();
        let text = next(self);
        if text.is_none() && self.ready.len() < waiting {
            // The permits for those that were dropped have yet to be written.
            context.waker().wake_by_ref();
        }
        text.map_or(Poll::Pending, |text| Poll::Ready(Ok(text)))
    }

    async fn close(self) {
        let request = frame(&CommandCloseConsumer::default());
        join_all(
            self.parts
                .into_iter()
                .map(|it| it.link.close(request.clone())),
        )
        .await;
    }
}
