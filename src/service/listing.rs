//! Topic lists, for subscriptions by pattern.

use super::{
    connection::{Connection, Fault},
    errors,
};
use crate::{
    broker::{Broker, BrokerError},
    names::{NamespaceName, TopicName},
    protocol::{
        Command, crc32c,
        proto::{
            self, ServerError, command_get_topics_of_namespace::Mode,
            command_lookup_topic_response, command_partitioned_topic_metadata_response,
        },
    },
};

pub(super) const SUPPORTS_WATCHERS: bool = false;

/// The topic list watchers of one connection.
#[derive(Default)]
pub(super) struct Watchers {}

impl Connection {
    /// The list is not filtered by the request's pattern, and says so. Clients then filter it.
    pub(super) fn list_topics(&mut self, request: proto::CommandGetTopicsOfNamespace) {
        let (request_id, known_hash) = (request.request_id, request.topics_hash.clone());
        self.after(
            topics_of(self.broker.clone(), request),
            move |connection, listed| {
                let topics = match listed {
                    Ok(topics) => topics,
                    Err(error) => return connection.peer.answer(request_id, Err(error)),
                };
                let hash = format!("{:08x}", crc32c(topics.join(",").as_bytes()).swap_bytes());
                let changed = known_hash.as_ref() != Some(&hash);
                connection
                    .peer
                    .send(&proto::CommandGetTopicsOfNamespaceResponse {
                        request_id,
                        topics: if changed { topics } else { Vec::new() },
                        filtered: Some(false),
                        topics_hash: Some(hash),
                        changed: Some(changed),
                    });
            },
        );
    }

    pub(super) fn watch_topics(&mut self, request: proto::CommandWatchTopicList) {
        self.peer.answer(
            request.request_id,
            Err(BrokerError::Unsupported("topic list watchers")),
        );
    }

    pub(super) fn close_watcher(&mut self, request: proto::CommandWatchTopicListClose) {
        self.peer.answer(request.request_id, Ok(()));
    }
}

/// Full names, sorted.
async fn topics_of(
    broker: Broker,
    request: proto::CommandGetTopicsOfNamespace,
) -> Result<Vec<String>, BrokerError> {
    let topics = broker
        .topics(&NamespaceName::parse(&request.namespace)?)
        .await?;
    let wanted = topics
        .iter()
        .filter(|_| request.mode() != Mode::NonPersistent);
    Ok(wanted.map(TopicName::to_string).collect())
}
