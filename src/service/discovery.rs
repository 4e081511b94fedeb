//! Commands that need no producer or consumer: finding and listing topics, and the refusal of
//! features that the broker lacks. Each fails through its own reply type, or the C++ client would
//! not match the failure to its request.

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

impl Connection {
    pub(super) fn lookup(&mut self, request: proto::CommandLookupTopic) {
        use command_lookup_topic_response::LookupType;
        let (broker, request_id) = (self.broker.clone(), request.request_id);
        let find = async move {
            let listener = request
                .advertised_listener_name
                .filter(|name| !name.is_empty());
            broker
                .lookup(&TopicName::parse(&request.topic)?, listener.as_deref())
                .await
        };
        self.after(find, move |connection, found| {
            let mut response = proto::CommandLookupTopicResponse {
                request_id,
                ..Default::default()
            };
            match found {
                Ok(owner) => {
                    response.set_response(LookupType::Connect);
                    response.broker_service_url = Some(owner.broker_url);
                    response.authoritative = Some(true);
                    response.proxy_through_service_url = Some(owner.through_service_url);
                }
                Err(error) => {
                    response.set_response(LookupType::Failed);
                    response.set_error(errors::code(&error));
                    response.message = Some(error.to_string());
                }
            }
            connection.peer.send(&response);
        });
    }

    pub(super) fn partitioned_metadata(&mut self, request: proto::CommandPartitionedTopicMetadata) {
        use command_partitioned_topic_metadata_response::LookupType;
        let (broker, request_id) = (self.broker.clone(), request.request_id);
        let count = async move {
            let may_create = request.metadata_auto_creation_enabled();
            broker
                .partitions(&TopicName::parse(&request.topic)?, may_create)
                .await
        };
        self.after(count, move |connection, counted| {
            let mut response = proto::CommandPartitionedTopicMetadataResponse {
                request_id,
                ..Default::default()
            };
            match counted {
                Ok(partitions) => {
                    response.set_response(LookupType::Success);
                    response.partitions = Some(partitions);
                }
                Err(error) => {
                    response.set_response(LookupType::Failed);
                    response.set_error(errors::code(&error));
                    response.message = Some(error.to_string());
                }
            }
            connection.peer.send(&response);
        });
    }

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

    /// Answers the commands that open a feature which the broker lacks. Any other command here is
    /// one that only a broker sends, or that follows such an opening.
    pub(super) fn refuse(&self, command: &Command) -> Result<(), Fault> {
        let lacking = BrokerError::Unsupported;
        match command {
            Command::GetSchema(request) => self.peer.send(&proto::CommandGetSchemaResponse {
                request_id: request.request_id,
                error_code: Some(ServerError::TopicNotFound.into()),
                error_message: Some("the topic has no schema".to_owned()),
                ..Default::default()
            }),
            Command::GetOrCreateSchema(request) => {
                self.peer.send(&proto::CommandGetOrCreateSchemaResponse {
                    request_id: request.request_id,
                    error_code: Some(ServerError::NotAllowedError.into()),
                    error_message: Some(lacking("schemas").to_string()),
                    schema_version: None,
                });
            }
            Command::NewTxn(proto::CommandNewTxn { request_id, .. })
            | Command::TcClientConnectRequest(proto::CommandTcClientConnectRequest {
                request_id,
                ..
            }) => {
                self.peer.answer(*request_id, Err(lacking("transactions")));
            }
            Command::WatchTopicList(request) => {
                self.peer
                    .answer(request.request_id, Err(lacking("topic list watchers")));
            }
            other => return Err(Fault::Unexpected(other.kind().as_str_name())),
        }
        Ok(())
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
