//! PRODUCER, SEND and CLOSE_PRODUCER.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    connection::{Connection, Fault, check_description},
    errors,
    peer::Peer,
    roster::{Enrolment, Link, Stage, UNASKED},
};
use crate::{
    broker::{
        BrokerError,
        link::{ClientLink, ProducerLink, SendId},
        topic::{Producer, ProducerSpec, Sends, Topic},
    },
    names::{Position, SubscriptionName, TopicName},
    protocol::{
        BodyError, MessageBody, Summary,
        proto::{
            CommandCloseProducer, CommandProducer, CommandProducerSuccess, CommandSend,
            CommandSendError, CommandSendReceipt, ProducerAccessMode, ServerError, schema,
        },
    },
};

/// What a pending send takes beyond its body, from the frame that brought it to its receipt.
const SEND_OVERHEAD_BYTES: usize = 256;

pub(super) struct ProducerState {
    handle: Producer,
    name: String,
    gathered: Sends,
    gathered_bytes: usize,
}

impl ProducerState {
    fn pass_on(&mut self, peer: &Peer) {
        if !self.gathered.is_empty() {
            let hold = peer.pending.hold(std::mem::take(&mut self.gathered_bytes));
            self.handle
                .publish(std::mem::take(&mut self.gathered), hold);
        }
    }
}

impl Connection {
    pub(super) fn open_producer(&mut self, request: CommandProducer) {
        let request_id = request.request_id;
        let enrolled = check_supported(&request).and_then(|topic| {
            Ok((
                topic,
                self.producers.enrol(request.producer_id, &self.peer)?,
            ))
        });
        let (name, link) = match enrolled {
            Ok((name, Enrolment::New(link))) => (name, link),
            Ok((_, Enrolment::Attached(producer))) => {
                return announce(&self.peer, request_id, Ok(producer.name.clone()));
            }
            Err(error) => return announce(&self.peer, request_id, Err(error)),
        };
        let (broker, subscription) = (
            self.broker.clone(),
            request.initial_subscription_name.clone(),
        );
        let find = async move {
            let topic = broker.topic(&name, true).await?;
            if let Some(subscription) = subscription.filter(|name| !name.is_empty()) {
                topic
                    .ensure_subscription(SubscriptionName::parse(&subscription)?)
                    .await?;
            }
            Ok(topic)
        };
        self.after(find, move |connection, topic| {
            let attached =
                topic.and_then(|topic| connection.attach_producer(&topic, &link, request));
            if let Err(error) = attached {
                link.end(Stage::Over);
                announce(&link.peer, request_id, Err(error));
            }
        });
    }

    fn attach_producer(
        &mut self,
        topic: &Topic,
        link: &Arc<Link>,
        request: CommandProducer,
    ) -> Result<(), BrokerError> {
        let given = request
            .producer_name
            .clone()
            .filter(|name| !name.is_empty());
        let name_is_generated = given.is_none() || !request.user_provided_producer_name();
        let name = given.unwrap_or_else(|| self.broker.unique_producer_name());
        let spec = ProducerSpec {
            client_id: request.producer_id,
            epoch: request.epoch(),
            name_is_generated,
            client: self.client_info(name.clone(), request.metadata),
        };
        let member = self.producers.awaiting(link)?;
        let (settling, announced) = (link.clone(), name.clone());
        let reply = self.peer.reply(move |peer, outcome| {
            announce(
                peer,
                request.request_id,
                settling.settle(outcome).map(|()| announced),
            );
        });
        member.state = Some(ProducerState {
            handle: topic.attach_producer(spec, Arc::new(ToProducer(link.clone())), reply),
            name,
            gathered: Sends::default(),
            gathered_bytes: 0,
        });
        Ok(())
    }

    pub(super) fn close_producer(&mut self, request: &CommandCloseProducer) {
        let request_id = request.request_id;
        match self.producers.remove(request.producer_id) {
            // A topic that has ended has nothing left to wait for, so this cannot fail.
            Some(mut it) => it.handle.close(
                self.peer
                    .reply(move |peer, _| peer.answer(request_id, Ok(()))),
            ),
            None => self.peer.answer(request_id, Ok(())),
        }
    }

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
        let id = SendId {
            sequence: send.sequence_id,
            highest_sequence: send.highest_sequence_id(),
        };
        let first = producer.gathered.is_empty();
        let bytes = body.len() + SEND_OVERHEAD_BYTES;
        let gathered = match MessageBody::verify(body) {
            Ok(body) => {
                let mut summary = Summary::read(body.bytes()).map_err(Fault::Body)?;
                summary.in_transaction |= send.txnid_most_bits.is_some();
                producer.gathered.push(id, &body, &summary)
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
        for id in self.gathering_producers.drain(..) {
            if let Some(producer) = self.producers.get_mut(id).and_then(|it| it.state.as_mut()) {
                producer.pass_on(&self.peer);
            }
        }
    }
}

fn check_supported(request: &CommandProducer) -> Result<TopicName, BrokerError> {
    check_description(request.producer_name(), &request.metadata)?;
    if request.producer_access_mode() != ProducerAccessMode::Shared {
        return Err(BrokerError::Unsupported("exclusive producer access modes"));
    }
    if request
        .schema
        .as_ref()
        .is_some_and(|it| it.r#type() != schema::Type::None)
    {
        return Err(BrokerError::Unsupported("schemas"));
    }
    Ok(TopicName::parse(&request.topic)?)
}

/// Answers PRODUCER with the producer's name, or with why there is none.
fn announce(peer: &Peer, request_id: u64, outcome: Result<String, BrokerError>) {
    match outcome {
        Ok(producer_name) => peer.send(&CommandProducerSuccess {
            request_id,
            producer_name,
            last_sequence_id: Some(-1),
            schema_version: Some(Vec::new()),
            topic_epoch: None,
            producer_ready: Some(true),
        }),
        Err(error) => {
            let mut failure = errors::failure(request_id, &error);
            // On this code alone, clients fail their pending sends and yet keep trying to attach.
            if error == BrokerError::DiskFull {
                failure.set_error(ServerError::ProducerBlockedQuotaExceededException);
            }
            peer.send(&failure);
        }
    }
}

struct ToProducer(Arc<Link>);

impl ClientLink for ToProducer {
    fn probe(&self) -> BoxFuture<'static, bool> {
        self.0.peer.clone().probe().boxed()
    }

    fn detached(&self) {
        if self.0.end(Stage::Dismissed) {
            self.0.peer.send(&CommandCloseProducer {
                producer_id: self.0.id,
                request_id: UNASKED,
                ..Default::default()
            });
        }
    }
}

impl ProducerLink for ToProducer {
    fn confirmed(&self, sends: &[SendId], mut position: Position) {
        self.0.peer.push(|frames| {
            for send in sends {
                frames.reply(&CommandSendReceipt {
                    producer_id: self.0.id,
                    sequence_id: send.sequence,
                    message_id: Some(position.into()),
                    highest_sequence_id: Some(send.highest_sequence),
                });
                position = position.next();
            }
        });
    }

    fn failed(&self, send: SendId, error: &BrokerError) {
        self.0.peer.send(&CommandSendError {
            producer_id: self.0.id,
            sequence_id: send.sequence.max(send.highest_sequence),
            error: errors::code(error).into(),
            message: error.to_string(),
        });
    }
}
