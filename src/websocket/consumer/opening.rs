//! From the query of a consumer's or a reader's socket to its subscription.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{Consumer, dead_letters::DeadLetters, part::Part};
use crate::{
    broker::BrokerError,
    names::{Position, SubscriptionName, TopicName},
    protocol::proto::{
        CommandSubscribe,
        command_subscribe::{InitialPosition, SubType},
    },
    websocket::{Alarm, Failure, Query, Route, frames::id_from_text, link::frame},
};

const LARGEST_QUEUE: u32 = 10_000;

impl Consumer {
    pub async fn subscribe(
        route: Arc<Route>,
        topic: TopicName,
        name: SubscriptionName,
        query: &Query,
    ) -> Result<Self, Failure> {
        query.refuse(&["topicsPattern", "topics"])?;
        let kinds = [
            ("Exclusive", SubType::Exclusive),
            ("Shared", SubType::Shared),
            ("Failover", SubType::Failover),
            ("Key_Shared", SubType::KeyShared),
        ];
        let starts = [
            ("Latest", InitialPosition::Latest),
            ("Earliest", InitialPosition::Earliest),
        ];
        let mut command = CommandSubscribe {
            subscription: name.to_string(),
            sub_type: query.choice("subscriptionType", &kinds)?.into(),
            consumer_name: query.text("consumerName").map(Into::into),
            priority_level: query.number("priorityLevel")?,
            initial_position: Some(query.choice("subscriptionInitialPosition", &starts)?.into()),
            durable: Some(query.choice(
                "subscriptionMode",
                &[("Durable", true), ("NonDurable", false)],
            )?),
            ..Default::default()
        };
        if !command.durable() && topic.is_persistent() {
            command.start_message_id = Some(match command.initial_position() {
                InitialPosition::Earliest => Position::EARLIEST.into(),
                InitialPosition::Latest => Position::LATEST.into(),
            });
        }
        let dead_letters = match query.number("maxRedeliverCount")?.filter(|&it| it > 0) {
            Some(most) => {
                let dead = query
                    .text("deadLetterTopic")
                    .map_or_else(|| format!("{topic}-{name}-DLQ"), Into::into);
                Some(DeadLetters::new(
                    route.clone(),
                    TopicName::parse(&dead).map_err(BrokerError::from)?,
                    most,
                ))
            }
            None => None,
        };
        Ok(Self {
            dead_letters,
            asked: query.flag("pullMode")?.then_some(0),
            ack_timeout: Some(query.millis("ackTimeoutMillis", 0)?).filter(|it| !it.is_zero()),
            nack_delay: query.millis("negativeAckRedeliveryDelay", 60_000)?,
            ..Self::open(route, topic, command, query, false).await?
        })
    }

    pub async fn read(route: Arc<Route>, topic: TopicName, query: &Query) -> Result<Self, Failure> {
        let start = match query.text("messageId").unwrap_or("latest") {
            "latest" => Position::LATEST.into(),
            "earliest" => Position::EARLIEST.into(),
            text => id_from_text(text).ok_or_else(|| {
                Failure::new(400, "messageId must be earliest, latest or a message's id")
            })?,
        };
        let is_place = ![Position::EARLIEST, Position::LATEST].contains(&start.position());
        // So that a namespace whose subscriptions must begin with their role takes it.
        let role = route
            .caller
            .role()
            .map_or(String::new(), |it| format!("{it}-"));
        let command = CommandSubscribe {
            subscription: format!("{role}reader-{:012x}", fastrand::u64(..1 << 48)),
            consumer_name: query.text("readerName").map(Into::into),
            durable: Some(false),
            start_message_id: Some(start),
            ..Default::default()
        };
        let reader = Self::open(route, topic, command, query, true).await?;
        if is_place && reader.parts.len() > 1 {
            return Err(Failure::new(
                400,
                "a message's id belongs to one partition: name that",
            ));
        }
        Ok(reader)
    }

    async fn open(
        route: Arc<Route>,
        topic: TopicName,
        mut command: CommandSubscribe,
        query: &Query,
        is_reader: bool,
    ) -> Result<Self, Failure> {
        let discards =
            query.choice("cryptoFailureAction", &[("FAIL", false), ("DISCARD", true)])?;
        let window = query
            .number("receiverQueueSize")?
            .unwrap_or(1000)
            .clamp(1, LARGEST_QUEUE);
        (command.consumer_name).get_or_insert_with(|| format!("{:05x}", fastrand::u32(..1 << 20)));
        command.consumer_epoch = Some(0);
        let is_latest =
            (command.start_message_id.as_ref()).is_some_and(|it| it.position() == Position::LATEST);
        let ends = match is_latest && topic.is_persistent() {
            true => Some(ends(&route, &topic).await?),
            false => None,
        };
        let command = |log: &TopicName| CommandSubscribe {
            topic: log.to_string(),
            start_message_id: match ends.as_ref().map(|it| it.get(log)) {
                // A reader passes over the message that it names.
                Some(Some(end)) if is_reader => Some(end.previous().max(Position::EARLIEST).into()),
                Some(end) => Some(end.copied().unwrap_or(Position::EARLIEST).into()),
                None => command.start_message_id.clone(),
            },
            ..command.clone()
        };
        let links = route.open_all(&topic, |log| frame(&command(log))).await?;
        let permits = window.div_ceil(links.len() as u32);
        let parts = links.into_iter().map(|(link, _)| {
            let command = command(&link.log);
            Part::new(link, command, permits)
        });
        Ok(Self {
            parts: parts.collect(),
            ready: VecDeque::new(),
            ready_bytes: 0,
            answers: VecDeque::new(),
            window: window as usize,
            asked: None,
            ack_timeout: None,
            nack_delay: Duration::ZERO,
            dead_letters: None,
            is_reader,
            discards,
            turn: 0,
            pulse_at: Instant::now(),
            alarm: Alarm::default(),
        })
    }
}

/// Where each log that exists ends now. A socket that asked for the latest again after a move would
/// miss what was published meanwhile.
async fn ends(
    route: &Route,
    topic: &TopicName,
) -> Result<HashMap<TopicName, Position>, BrokerError> {
    let logs = match route.broker.kind(topic).await {
        Err(BrokerError::NotFound(_)) => Vec::new(),
        kind => kind?.logs(topic)?,
    };
    let mut ends = HashMap::new();
    for log in logs {
        let end = route.broker.end_of(&log).await?;
        ends.insert(log, end);
    }
    Ok(ends)
}
