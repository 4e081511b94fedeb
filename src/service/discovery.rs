//! Finding a topic and its partitions. Each command fails through its own reply type, or the C++
//! client would not match the failure to its request.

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
}
