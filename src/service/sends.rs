//! SEND, and the answers to it.

use bytes::Bytes;

use super::{
    connection::{Connection, Fault},
    errors,
    peer::Peer,
    producers::ToProducer,
    roster::Stage,
};
use crate::{
    broker::{
        BrokerError,
        link::{Hold, ProducerLink, SendId},
        topic::{Producer, Sends},
    },
    names::{Position, TxnId},
    protocol::{
        BodyError, Marker, MessageBody, Summary,
        proto::{CommandSend, CommandSendError, CommandSendReceipt},
    },
};

/// What a pending send takes beyond its body, from the frame that brought it to its receipt.
const SEND_OVERHEAD_BYTES: usize = 256;

/// What becomes of a producer's markers. They can move any subscription, so they need the rights of
/// the tenant's admin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Markers {
    /// It is no replicator.
    Refused,
    /// Refusing them would stop its messages too.
    Ignored {
        was_logged: bool,
    },
    Heeded,
}

pub(super) struct Sender {
    pub handle: Producer,
    markers: Markers,
    gathered: Sends,
    gathered_bytes: usize,
}

impl Sender {
    pub fn new(handle: Producer, markers: Markers) -> Self {
        Self {
            handle,
            markers,
            gathered: Sends::default(),
            gathered_bytes: 0,
        }
    }

    #[cold]
    fn pass_on_marker(&mut self, id: SendId, entry: &Summary<'_>, bytes: usize, peer: &Peer) {
        if let Markers::Ignored { was_logged } = &mut self.markers
            && !std::mem::replace(was_logged, true)
        {
            tracing::warn!(
                "subscriptions are not replicated from a cluster whose role is no admin of the tenant"
            );
        }
        self.pass_on(peer);
        let marker = (self.markers == Markers::Heeded).then(|| Marker::read(entry));
        self.handle
            .mark(id, marker.flatten(), peer.pending.hold(bytes));
    }

    fn pass_on(&mut self, peer: &Peer) {
        if !self.gathered.is_empty() {
            let hold = peer.pending.hold(std::mem::take(&mut self.gathered_bytes));
            self.handle
                .publish(std::mem::take(&mut self.gathered), hold);
        }
    }
}

impl Connection {
    #[inline]
    pub(super) fn gather_send(&mut self, send: &CommandSend, body: Bytes) -> Result<(), Fault> {
        let unknown = Fault::UnknownProducer(send.producer_id);
        let Some(member) = self.producers.get_mut(send.producer_id) else {
            return Err(unknown);
        };
        let (Stage::Attached, Some(producer)) = (member.link.stage(), &mut member.state) else {
            // It was on its way when the broker closed the producer. The client will resend it.
            return member.was_dismissed().then_some(()).ok_or(unknown);
        };
        let producer = &mut producer.sender;
        let id = SendId {
            sequence: send.sequence_id,
            highest_sequence: send.highest_sequence_id(),
        };
        let first = producer.gathered.is_empty();
        let bytes = body.len() + SEND_OVERHEAD_BYTES;
        let gathered = match MessageBody::verify(body).and_then(|body| with_transaction(body, send))
        {
            Ok(body) => {
                let summary = Summary::read(body.bytes()).map_err(Fault::Body)?;
                if summary.is_marker && producer.markers != Markers::Refused {
                    producer.pass_on_marker(id, &summary, bytes, &self.peer);
                    return Ok(());
                }
                // Deduplication would take it for that cluster's latest.
                if producer.markers == Markers::Refused && summary.source().is_some() {
                    let reason = "only a replicator may send a copy from another cluster";
                    Err(BrokerError::NotAllowed(reason.into()))
                } else {
                    producer.gathered.push(id, &body, &summary)
                }
            }
            Err(BodyError::Checksum) => Err(BrokerError::Checksum),
            Err(malformed) => return Err(Fault::Body(malformed)),
        };
        match gathered {
            Ok(()) => {
                producer.gathered_bytes += bytes;
                self.gathering_producers
                    .extend(first.then_some(send.producer_id));
            }
            Err(error) => {
                producer.pass_on(&self.peer);
                let hold = self.peer.pending.hold(SEND_OVERHEAD_BYTES);
                producer.handle.refuse(id, error, hold);
            }
        }
        Ok(())
    }

    pub(super) fn pass_on_sends(&mut self) {
        if !self.gathering_consumers.is_empty() {
            self.peer.pending.note_consuming();
        }
        for id in self.gathering_producers.drain(..) {
            if let Some(producer) = self.producers.get_mut(id).and_then(|it| it.state.as_mut()) {
                producer.sender.pass_on(&self.peer);
            }
        }
    }
}

#[inline]
fn with_transaction(body: MessageBody, send: &CommandSend) -> Result<MessageBody, BodyError> {
    let Some(txn) = TxnId::from_bits(send.txnid_most_bits, send.txnid_least_bits) else {
        return Ok(body);
    };
    if Summary::read(body.bytes())?.txn == Some(txn) {
        return Ok(body);
    }
    body.in_transaction(txn)
}

impl ProducerLink for ToProducer {
    fn queued(&self) {
        self.tell_state();
    }

    fn confirmed(&self, sends: &[SendId], mut position: Position) {
        self.link.peer.push(|frames| {
            for send in sends {
                frames.reply(&CommandSendReceipt {
                    producer_id: self.link.id,
                    sequence_id: send.sequence,
                    message_id: Some(position.into()),
                    highest_sequence_id: Some(send.highest_sequence),
                });
                position = position.next();
            }
        });
    }

    fn park(&self, hold: &mut Hold, sends: usize, bytes: u64) -> bool {
        let bytes = bytes as usize + sends * SEND_OVERHEAD_BYTES;
        let parked = self.link.peer.pending.park(bytes);
        parked.map(|parked| *hold = parked).is_some()
    }

    fn is_in_the_way(&self) -> bool {
        self.link.peer.pending.obstructs_consumers()
    }

    fn failed(&self, send: SendId, error: &BrokerError) {
        tracing::warn!("a send of producer {:?} has failed: {error}", self.name());
        self.link.peer.send(&CommandSendError {
            producer_id: self.link.id,
            sequence_id: send.sequence.max(send.highest_sequence),
            error: errors::code(error).into(),
            message: error.to_string(),
        });
    }
}
