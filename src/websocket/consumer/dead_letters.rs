//! Passing on messages that have been delivered too often.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    names::TopicName,
    protocol::{
        Message,
        proto::{KeyValue, MessageIdData, MessageMetadata},
    },
    websocket::{Failure, Outgoing, Publisher, Publishing, Route},
};

/// The index of the message's part, and its id.
type Origin = (usize, MessageIdData);

pub struct DeadLetters {
    pub most_redeliveries: u32,
    /// Not polled until there is a letter.
    opening: BoxFuture<'static, Result<Publisher<Origin>, Failure>>,
    publisher: Option<Publisher<Origin>>,
    waiting: VecDeque<(Outgoing, Origin)>,
}

impl DeadLetters {
    pub fn new(route: Arc<Route>, topic: TopicName, most_redeliveries: u32) -> Self {
        let opening = Publisher::open(route, topic, Publishing::default()).boxed();
        Self {
            most_redeliveries,
            opening,
            publisher: None,
            waiting: VecDeque::new(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add(
        &mut self,
        (topic, subscription): (&str, &str),
        origin: Origin,
        message: &Message<'_>,
    ) {
        let id = &origin.1;
        let place = format!("{}:{}", id.position(), id.partition());
        let place = id
            .batch_index
            .map_or(place.clone(), |index| format!("{place}:{index}"));
        let added = [
            ("REAL_TOPIC", topic),
            ("REAL_SUBSCRIPTION", subscription),
            ("ORIGIN_MESSAGE_ID", &place),
        ];
        let own = message
            .properties()
            .filter(|it| added.iter().all(|added| added.0 != it.0));
        let properties = own.chain(added.map(|it| (it.0.into(), it.1.into())));
        let metadata = MessageMetadata {
            properties: properties
                .map(|(key, value)| KeyValue { key, value })
                .collect(),
            partition_key: message.key.map(|it| String::from_utf8_lossy(it).into()),
            partition_key_b64_encoded: message.key_is_base64.then_some(true),
            event_time: message.event_time_ms,
            ..Default::default()
        };
        self.waiting.push_back((
            Outgoing {
                metadata,
                payload: message.payload.unwrap_or_default().into(),
            },
            origin,
        ));
    }

    /// The next message that may be acknowledged.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Origin, Failure>> {
        let failed = |why: String| {
            Failure::new(
                500,
                format!("the dead-letter topic takes no message: {why}"),
            )
        };
        let publisher = match &mut self.publisher {
            Some(publisher) => publisher,
            None if self.waiting.is_empty() => return Poll::Pending,
            none => none
                .insert(ready!(self.opening.poll_unpin(context)).map_err(|it| failed(it.reason))?),
        };
        while publisher.has_room()
            && let Some((letter, origin)) = self.waiting.pop_front()
        {
            publisher.send(letter, origin);
        }
        let (origin, outcome) = ready!(publisher.poll(context)).map_err(|it| failed(it.reason))?;
        Poll::Ready(outcome.map(|_| origin).map_err(failed))
    }
}
