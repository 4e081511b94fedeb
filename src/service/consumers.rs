//! SUBSCRIBE, and every command that an attached consumer sends.

use std::{sync::Arc, time::Duration};

use super::{
    connection::{Connection, check_description},
    deliveries::{self, ToConsumer},
    errors,
    peer::Peer,
    permission::Right,
    roster::{Enrolment, Link, Stage},
};
use crate::{
    broker::{
        BrokerError,
        link::Reply,
        schema,
        stats::{SubscriptionStats, SubscriptionType},
        subscription::{ConsumerSpec, Feedback, KeyPolicy, REPLICATED},
        topic::{Consumer, LastMessage, SeekTarget, SubscriptionSpec, Topic},
    },
    managed_ledger::{Ack, BatchBits, Claim},
    names::{Position, SubscriptionName, TopicName, TxnId},
    protocol::proto::{
        self, CommandAck, CommandSubscribe, KeySharedMode, MessageIdData, ServerError,
        command_ack::AckType,
        command_subscribe::{InitialPosition, SubType},
    },
};

/// The protocol version that brought ACTIVE_CONSUMER_CHANGE.
const ACTIVE_CHANGE_VERSION: i32 = 12;
/// These close their connection on REACHED_END_OF_TOPIC. Python and Node wrap the second.
const CLIENTS_WITHOUT_END_OF_TOPIC: [&str; 2] = ["Pulsar Go", "Pulsar-CPP"];

pub(super) struct ConsumerState {
    handle: Consumer,
    /// The index of the partition that it reads, or -1.
    partition: i32,
    gathered: Vec<Feedback>,
    gathered_bytes: usize,
}

impl ConsumerState {
    fn pass_on(&mut self, peer: &Peer) {
        if !self.gathered.is_empty() {
            let hold = peer.pending.hold(std::mem::take(&mut self.gathered_bytes));
            self.handle
                .feedback(std::mem::take(&mut self.gathered), hold);
        }
    }
}

impl Connection {
    pub(super) fn subscribe(&mut self, mut request: CommandSubscribe) {
        let request_id = request.request_id;
        let most = self.broker.config().network.max_consumer_metadata_size;
        let enrolled = check_supported(&request, most).and_then(|names| {
            let right = Right::Consume(names.0.clone(), names.1.clone());
            Ok((
                names,
                self.consumers
                    .enrol(request.consumer_id, &self.peer, right)?,
            ))
        });
        let (names, link) = match enrolled {
            Ok((names, Enrolment::New(link))) => (names, link),
            Ok((_, Enrolment::Attached(_))) => return self.peer.answer(request_id, Ok(())),
            Err(error) => return self.peer.answer(request_id, Err(error)),
        };
        let (broker, name) = (self.broker.clone(), names.0.clone());
        let (may_create, schema) = (request.force_topic_creation(), request.schema.take());
        let hold = schema
            .as_ref()
            .map(|it| self.peer.pending.hold(schema::size(it)));
        let find = async move {
            let _hold = hold;
            let topic = broker.topic(&name, may_create).await?;
            broker.admit_consumer_schema(&name, schema.as_ref()).await?;
            Ok(topic)
        };
        self.after(find, move |connection, topic| {
            let attach = |topic| connection.attach_consumer(&topic, names, &link, request);
            if let Err(error) = topic.and_then(attach) {
                link.end(Stage::Over);
                link.peer.answer(request_id, Err(error));
            }
        });
    }

    fn attach_consumer(
        &mut self,
        topic: &Topic,
        (topic_name, name): (TopicName, SubscriptionName),
        link: &Arc<Link>,
        mut request: CommandSubscribe,
    ) -> Result<(), BrokerError> {
        let properties = std::mem::take(&mut request.subscription_properties);
        let is_replicated = request.replicate_subscription_state() && request.durable();
        let rollback = Duration::from_secs(request.start_message_rollback_duration_sec());
        let subscription = SubscriptionSpec {
            name,
            durable: request.durable(),
            initial: match request.initial_position() {
                InitialPosition::Earliest => Position::EARLIEST,
                InitialPosition::Latest => Position::LATEST,
            },
            start: request
                .start_message_id
                .as_ref()
                .map(MessageIdData::position),
            rollback: Some(rollback).filter(|it| !it.is_zero()),
            properties: properties
                .into_iter()
                .map(|it| (it.key, it.value))
                .chain(is_replicated.then(|| (REPLICATED.into(), String::new())))
                .collect(),
        };
        let spec = ConsumerSpec {
            kind: match request.sub_type() {
                SubType::Exclusive => SubscriptionType::Exclusive,
                SubType::Shared => SubscriptionType::Shared,
                SubType::Failover => SubscriptionType::Failover,
                SubType::KeyShared => SubscriptionType::KeyShared,
            },
            priority: request.priority_level(),
            keys: request
                .key_shared_meta
                .as_ref()
                .map(key_policy)
                .unwrap_or_default(),
            epoch: request.consumer_epoch,
            read_compacted: request.read_compacted(),
            client: self.client_info(request.consumer_name.unwrap_or_default(), request.metadata),
        };
        let partition = topic_name
            .as_partition()
            .map_or(-1, |(_, index)| index.cast_signed());
        let to_consumer = Arc::new(ToConsumer {
            link: link.clone(),
            role: self.caller.role().map(Into::into),
            partition,
            wants_stamps: self.handshake.wants_stamps,
            knows_end_of_topic: !CLIENTS_WITHOUT_END_OF_TOPIC
                .iter()
                .any(|it| spec.client.client_version.contains(it)),
            knows_active_change: self.handshake.protocol_version >= ACTIVE_CHANGE_VERSION,
        });
        let member = self.consumers.awaiting(link)?;
        let link = link.clone();
        let reply =
            (self.peer).reply(move |peer, it| peer.answer(request.request_id, link.settle(it)));
        member.state = Some(ConsumerState {
            handle: topic.attach_consumer(subscription, spec, to_consumer, reply),
            partition,
            gathered: Vec::new(),
            gathered_bytes: 0,
        });
        Ok(())
    }

    pub(super) fn close_consumer(&mut self, request: &proto::CommandCloseConsumer) {
        let request_id = request.request_id;
        match self.consumers.remove(request.consumer_id) {
            Some(mut consumer) => consumer.handle.close(self.peer.reply(move |peer, outcome| {
                let ended = matches!(outcome, Err(BrokerError::Unavailable(_)));
                peer.answer(request_id, if ended { Ok(()) } else { outcome });
            })),
            None => self.peer.answer(request_id, Ok(())),
        }
    }

    fn consumer(&mut self, id: u64) -> Option<&mut ConsumerState> {
        self.consumers.get_mut(id)?.state.as_mut()
    }

    /// Hands `reply` to the consumer, or fails it if there is none.
    fn ask<T>(&mut self, id: u64, reply: Reply<T>, ask: impl FnOnce(&Consumer, Reply<T>)) {
        match self.consumer(id) {
            Some(consumer) => ask(&consumer.handle, reply),
            None => reply.send(Err(BrokerError::NoConsumer)),
        }
    }

    /// Feedback for an unknown consumer is ignored: it may have been on its way when that was closed.
    #[inline]
    fn gather(&mut self, id: u64, item: Feedback, extra_bytes: usize) {
        if let Some(consumer) = self.consumers.get_mut(id).and_then(|it| it.state.as_mut()) {
            self.gathering_consumers
                .extend(consumer.gathered.is_empty().then_some(id));
            consumer.gathered.push(item);
            consumer.gathered_bytes += size_of::<Feedback>() + extra_bytes;
        }
    }

    pub(super) fn pass_on_feedback(&mut self) {
        for id in self.gathering_consumers.drain(..) {
            if let Some(consumer) = self.consumers.get_mut(id).and_then(|it| it.state.as_mut()) {
                consumer.pass_on(&self.peer);
            }
        }
    }

    pub(super) fn gather_flow(&mut self, flow: proto::CommandFlow) {
        self.gather(flow.consumer_id, Feedback::Flow(flow.message_permits), 0);
    }

    pub(super) fn gather_redeliver(
        &mut self,
        request: &proto::CommandRedeliverUnacknowledgedMessages,
    ) {
        let positions = Vec::from_iter(request.message_ids.iter().map(MessageIdData::position));
        let (bytes, epoch) = (size_of_val(&positions[..]), request.consumer_epoch);
        self.gather(
            request.consumer_id,
            Feedback::Redeliver { positions, epoch },
            bytes,
        );
    }

    #[inline]
    pub(super) fn gather_ack(&mut self, ack: CommandAck) {
        let (consumer_id, cumulative) = (ack.consumer_id, ack.ack_type() == AckType::Cumulative);
        if ack.validation_error.is_some()
            && let Some(id) = ack.message_id.first()
        {
            let cause = ack.validation_error().as_str_name();
            tracing::warn!(
                "consumer {consumer_id} discards entry {}: {cause}",
                id.position()
            );
        }
        let txn = TxnId::from_bits(ack.txnid_most_bits, ack.txnid_least_bits);
        let is_valid = !cumulative || ack.message_id.len() == 1;
        // The topic would drop the ack, and might have the consumer by the time it is asked to confirm.
        let is_early = ack.request_id.is_some()
            && (self.consumers.get_mut(consumer_id))
                .is_some_and(|it| it.link.stage() == Stage::Attaching);
        if is_valid && txn.is_none() {
            let feedback = if cumulative {
                Feedback::AckUntil
            } else {
                Feedback::Ack
            };
            for id in &ack.message_id {
                self.gather(
                    consumer_id,
                    feedback(part_of(id)),
                    size_of_val(&id.ack_set[..]),
                );
            }
            if ack.request_id.is_none() {
                return;
            }
        }
        let reply =
            self.peer.reply(
                move |peer, outcome: Result<(), _>| match (ack.request_id, outcome) {
                    (None, Ok(())) => {}
                    (None, Err(error)) => tracing::warn!("ignoring an ack: {error}"),
                    (request_id, outcome) => peer.send(&proto::CommandAckResponse {
                        consumer_id,
                        request_id,
                        txnid_most_bits: txn.map(|it| it.coordinator),
                        txnid_least_bits: txn.map(|it| it.number),
                        error: outcome.as_ref().err().map(|it| errors::code(it).into()),
                        message: outcome.err().map(|it| it.to_string()),
                    }),
                },
            );
        self.pass_on_feedback();
        match txn {
            _ if !is_valid => reply.send(Err(BrokerError::Invalid(
                "a cumulative ack takes one message id".to_owned(),
            ))),
            None if is_early => reply.send(Err(BrokerError::NoConsumer)),
            None => self.ask(consumer_id, reply, Consumer::sync),
            Some(txn) => {
                let claim = |id: &MessageIdData| Claim {
                    txn,
                    ack: part_of(id),
                    cumulative,
                    batch_size: id.batch_size().max(0).cast_unsigned(),
                };
                let claims = ack.message_id.iter().map(claim).collect();
                self.ask(consumer_id, reply, |it, reply| it.claim(claims, reply));
            }
        }
    }

    pub(super) fn unsubscribe(&mut self, request: proto::CommandUnsubscribe) {
        let link = self
            .consumers
            .get_mut(request.consumer_id)
            .map(|it| it.link.clone());
        let reply = self.peer.reply(move |peer, outcome| {
            match (&outcome, link) {
                (Ok(()), Some(link)) => drop(link.end(Stage::Over)),
                (Err(BrokerError::InUse(_) | BrokerError::NoConsumer), _) | (_, None) => {}
                (Err(_), Some(link)) => deliveries::dismiss(&link),
            }
            peer.answer(request.request_id, outcome);
        });
        self.ask(request.consumer_id, reply, |it, reply| {
            it.unsubscribe(request.force(), reply)
        });
    }

    pub(super) fn seek(&mut self, request: proto::CommandSeek) {
        let reply = self.peer.plain_reply(request.request_id);
        let target = match (&request.message_id, request.message_publish_time) {
            (Some(id), _) => {
                let mut first = part_of(id);
                first.remaining.take_if(|bits| bits.is_empty());
                SeekTarget::Entry(first)
            }
            // Clients send a time before 1970 as a negative number.
            (None, Some(time)) => {
                SeekTarget::PublishTime(time.cast_signed().max(0).cast_unsigned())
            }
            (None, None) => {
                let reason = "a seek takes a message id or a publish time".to_owned();
                return reply.send(Err(BrokerError::Invalid(reason)));
            }
        };
        self.ask(request.consumer_id, reply, |it, reply| {
            it.seek(target, reply)
        });
    }

    pub(super) fn last_message_id(&mut self, request: proto::CommandGetLastMessageId) {
        let partition = self.consumer(request.consumer_id).map(|it| it.partition);
        let reply = self
            .peer
            .reply(move |peer, outcome: Result<LastMessage, _>| match outcome {
                Ok(last) => peer.send(&proto::CommandGetLastMessageIdResponse {
                    request_id: request.request_id,
                    last_message_id: MessageIdData {
                        partition,
                        batch_index: Some(last.batch_index.map_or(-1, u32::cast_signed)),
                        ..last.position.into()
                    },
                    consumer_mark_delete_position: Some(last.mark_delete.into()),
                }),
                Err(error) => peer.answer(request.request_id, Err(error)),
            });
        self.ask(request.consumer_id, reply, Consumer::last_message);
    }

    pub(super) fn consumer_stats(&mut self, request: proto::CommandConsumerStats) {
        let reply = self.peer.reply(move |peer, outcome| {
            peer.send(&proto::CommandConsumerStatsResponse {
                request_id: request.request_id,
                ..stats_response(outcome)
            });
        });
        self.ask(request.consumer_id, reply, Consumer::stats);
    }
}

fn check_supported(
    request: &CommandSubscribe,
    max_metadata: u32,
) -> Result<(TopicName, SubscriptionName), BrokerError> {
    let texts = request.metadata.iter().flat_map(|it| [&it.key, &it.value]);
    if texts.map(|it| it.chars().count()).sum::<usize>() > max_metadata as usize {
        return Err(BrokerError::NotAllowed(format!(
            "a consumer's properties have at most {max_metadata} characters, by maxConsumerMetadataSize"
        )));
    }
    let properties = request
        .metadata
        .iter()
        .chain(&request.subscription_properties);
    check_description(request.consumer_name(), properties)?;
    let kind = SubType::try_from(request.sub_type).map_err(|_| {
        BrokerError::Invalid(format!("unknown subscription type {}", request.sub_type))
    })?;
    if request.read_compacted() && matches!(kind, SubType::Shared | SubType::KeyShared) {
        let reason = "readCompacted is only for Exclusive and Failover subscriptions".to_owned();
        return Err(BrokerError::NotAllowed(reason));
    }
    Ok((
        TopicName::parse(&request.topic)?,
        SubscriptionName::parse(&request.subscription)?,
    ))
}

fn key_policy(meta: &proto::KeySharedMeta) -> KeyPolicy {
    let ranges = || {
        meta.hash_ranges
            .iter()
            .map(|it| it.start..=it.end)
            .collect()
    };
    KeyPolicy {
        sticky: (meta.key_shared_mode() == KeySharedMode::Sticky).then(ranges),
        allow_out_of_order: meta.allow_out_of_order_delivery(),
    }
}

/// Without an `ack_set` an id stands for its whole entry, whatever its batch index.
#[inline]
fn part_of(id: &MessageIdData) -> Ack {
    let remaining = (!id.ack_set.is_empty()).then(|| {
        let bits = BatchBits::new(id.ack_set.iter().map(|word| word.cast_unsigned()));
        match id.batch_size() {
            size @ 1.. => bits.within(size.cast_unsigned()),
            _ => bits,
        }
    });
    Ack {
        position: id.position(),
        remaining,
    }
}

fn stats_response(
    outcome: Result<SubscriptionStats, BrokerError>,
) -> proto::CommandConsumerStatsResponse {
    let own =
        outcome.and_then(|mut it| Ok((it.consumers.pop().ok_or(BrokerError::NoConsumer)?, it)));
    let mut response = proto::CommandConsumerStatsResponse::default();
    let (consumer, subscription) = match own {
        Ok(stats) => stats,
        Err(error) => {
            response.set_error_code(match error {
                BrokerError::NoConsumer => ServerError::ConsumerNotFound,
                _ => errors::code(&error),
            });
            response.error_message = Some(error.to_string());
            return response;
        }
    };
    let since = jiff::Timestamp::from_millisecond(consumer.client.connected_since_ms.cast_signed());
    proto::CommandConsumerStatsResponse {
        msg_rate_out: Some(consumer.delivered.message_rate),
        msg_throughput_out: Some(consumer.delivered.byte_rate),
        msg_rate_redeliver: Some(consumer.redelivery_rate),
        consumer_name: Some(consumer.client.name),
        available_permits: Some(consumer.permits.max(0).cast_unsigned()),
        unacked_messages: Some(consumer.unacked_messages),
        blocked_consumer_on_unacked_msgs: Some(consumer.blocked_on_unacked),
        address: Some(consumer.client.address),
        connected_since: since.ok().map(|time| time.to_string()),
        r#type: subscription.kind.map(|kind| kind.name().to_owned()),
        msg_rate_expired: Some(subscription.expiry_rate),
        msg_backlog: Some(subscription.backlog_entries),
        message_ack_rate: Some(consumer.ack_rate),
        ..response
    }
}
