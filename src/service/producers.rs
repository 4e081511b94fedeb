//! PRODUCER, SEND and CLOSE_PRODUCER.

use std::sync::{Arc, OnceLock};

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
        Access, BrokerError,
        link::{ClientLink, ProducerLink, Reply, SendId},
        topic::{AccessMode, Granted, Producer, ProducerSpec, Sends, Topic},
    },
    names::{Position, SubscriptionName, TopicName, TxnId},
    protocol::{
        BodyError, MessageBody, Summary,
        proto::{
            CommandCloseProducer, CommandProducer, CommandProducerSuccess, CommandSend,
            CommandSendError, CommandSendReceipt, ProducerAccessMode, ServerError,
        },
    },
};

/// What a pending send takes beyond its body, from the frame that brought it to its receipt.
const SEND_OVERHEAD_BYTES: usize = 256;

struct Success {
    name: String,
    schema_version: Vec<u8>,
    granted: OnceLock<Granted>,
}

impl Success {
    fn command(&self, request_id: u64) -> CommandProducerSuccess {
        let granted = self.granted.get();
        CommandProducerSuccess {
            request_id,
            producer_name: self.name.clone(),
            last_sequence_id: Some(
                granted
                    .and_then(|it| it.last_sequence)
                    .map_or(-1, u64::cast_signed),
            ),
            schema_version: Some(self.schema_version.clone()),
            topic_epoch: granted.and_then(|it| it.epoch),
            producer_ready: Some(granted.is_some()),
        }
    }
}

pub(super) struct ProducerState {
    handle: Producer,
    /// Its name, and once it is attached the rest of what it was told.
    success: Arc<Success>,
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
    pub(super) fn open_producer(&mut self, mut request: CommandProducer) {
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
                return self.peer.send(&producer.success.command(request_id));
            }
            Err(error) => return refuse(&self.peer, request_id, &error),
        };
        let (broker, caller) = (self.broker.clone(), self.caller.clone());
        let (subscription, schema) = (
            request.initial_subscription_name.take(),
            request.schema.take(),
        );
        let find = async move {
            broker.authorize(&caller, Access::Produce(&name)).await?;
            let topic = broker.topic(&name, true).await?;
            let schema_version = broker.admit_producer_schema(&name, schema.as_ref()).await?;
            if let Some(subscription) = subscription.filter(|name| !name.is_empty()) {
                let subscription = SubscriptionName::parse(&subscription)?;
                broker
                    .authorize(&caller, Access::Consume(&name, &subscription))
                    .await?;
                topic.ensure_subscription(subscription).await?;
            }
            Ok((topic, schema_version))
        };
        self.after(find, move |connection, found| {
            let attach =
                |(topic, version)| connection.attach_producer(&topic, version, &link, request);
            if let Err(error) = found.and_then(attach) {
                link.end(Stage::Over);
                refuse(&link.peer, request_id, &error);
            }
        });
    }

    fn attach_producer(
        &mut self,
        topic: &Topic,
        schema_version: Vec<u8>,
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
            access: match request.producer_access_mode() {
                ProducerAccessMode::Shared => AccessMode::Shared,
                ProducerAccessMode::Exclusive => AccessMode::Exclusive,
                ProducerAccessMode::WaitForExclusive => AccessMode::WaitForExclusive,
                ProducerAccessMode::ExclusiveWithFencing => AccessMode::ExclusiveWithFencing,
            },
            topic_epoch: request.topic_epoch,
            client_id: request.producer_id,
            epoch: request.epoch(),
            name_is_generated,
            client: self.client_info(name.clone(), request.metadata),
        };
        let member = self.producers.awaiting(link)?;
        let success = Arc::new(Success {
            name,
            schema_version,
            granted: OnceLock::new(),
        });
        let to_producer = Arc::new(ToProducer {
            link: link.clone(),
            request_id: request.request_id,
            success: success.clone(),
        });
        let answering = to_producer.clone();
        // It counts as no pending request, since it may wait for the topic indefinitely.
        let reply = Reply::new(move |outcome| answering.answer(outcome));
        member.state = Some(ProducerState {
            handle: topic.attach_producer(spec, to_producer, reply),
            success,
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
        let gathered = match MessageBody::verify(body).and_then(|body| with_transaction(body, send))
        {
            Ok(body) => {
                let summary = Summary::read(body.bytes()).map_err(Fault::Body)?;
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

#[inline]
fn with_transaction(body: MessageBody, send: &CommandSend) -> Result<MessageBody, BodyError> {
    let Some((coordinator, number)) = send.txnid_most_bits.zip(send.txnid_least_bits) else {
        return Ok(body);
    };
    let txn = TxnId {
        coordinator,
        number,
    };
    if Summary::read(body.bytes())?.txn == Some(txn) {
        return Ok(body);
    }
    body.in_transaction(txn)
}

fn check_supported(request: &CommandProducer) -> Result<TopicName, BrokerError> {
    check_description(request.producer_name(), &request.metadata)?;
    if request
        .producer_access_mode
        .is_some_and(|it| ProducerAccessMode::try_from(it).is_err())
    {
        return Err(BrokerError::Invalid(
            "unknown producer access mode".to_owned(),
        ));
    }
    Ok(TopicName::parse(&request.topic)?)
}

fn refuse(peer: &Peer, request_id: u64, error: &BrokerError) {
    let mut failure = errors::failure(request_id, error);
    // On this code alone, clients fail their pending sends and yet keep trying to attach.
    if *error == BrokerError::DiskFull {
        failure.set_error(ServerError::ProducerBlockedQuotaExceededException);
    }
    peer.fail(failure);
}

struct ToProducer {
    link: Arc<Link>,
    request_id: u64,
    success: Arc<Success>,
}

impl ToProducer {
    fn answer(&self, outcome: Result<Granted, BrokerError>) {
        let outcome = outcome.map(|granted| {
            self.success.granted.get_or_init(|| granted);
        });
        match self.link.settle(outcome) {
            Ok(()) => self.link.peer.send(&self.success.command(self.request_id)),
            Err(error) => refuse(&self.link.peer, self.request_id, &error),
        }
    }
}

impl ClientLink for ToProducer {
    fn probe(&self) -> BoxFuture<'static, bool> {
        self.link.peer.clone().probe().boxed()
    }

    fn detached(&self) {
        if self.link.end(Stage::Dismissed) {
            self.link.peer.send(&CommandCloseProducer {
                producer_id: self.link.id,
                request_id: UNASKED,
                ..Default::default()
            });
        }
    }
}

impl ProducerLink for ToProducer {
    fn queued(&self) {
        self.link.peer.send(&self.success.command(self.request_id));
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

    fn failed(&self, send: SendId, error: &BrokerError) {
        tracing::warn!(
            "a send of producer {:?} has failed: {error}",
            self.success.name
        );
        self.link.peer.send(&CommandSendError {
            producer_id: self.link.id,
            sequence_id: send.sequence.max(send.highest_sequence),
            error: errors::code(error).into(),
            message: error.to_string(),
        });
    }
}
