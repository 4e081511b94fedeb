//! Finding a topic and its partitions. Each command fails through its own reply type, or the C++
//! client would not match the failure to its request.

use super::{connection::Connection, errors};
use crate::{
    broker::{Access, BrokerError},
    names::TopicName,
    protocol::proto::{
        self, command_lookup_topic_response, command_partitioned_topic_metadata_response,
    },
};

impl Connection {
    /// The topic's name, if the client may look it up. `forwarded` is what a proxy has added.
    fn discoverable(
        &self,
        topic: &str,
        forwarded: [&str; 2],
    ) -> impl Future<Output = Result<TopicName, BrokerError>> + use<> {
        let (broker, caller) = (self.broker.clone(), self.caller.clone());
        let (direct, name) = (
            self.login.refuse_forwarded(forwarded),
            TopicName::parse(topic),
        );
        async move {
            direct.map_err(|rejection| BrokerError::Forbidden(rejection.to_string()))?;
            let name = name?;
            broker.authorize(&caller, Access::Lookup(&name)).await?;
            Ok(name)
        }
    }

    pub(super) fn lookup(&mut self, request: proto::CommandLookupTopic) {
        use command_lookup_topic_response::LookupType;
        let (broker, request_id) = (self.broker.clone(), request.request_id);
        let forwarded = [request.original_principal(), request.original_auth_data()];
        let name = self.discoverable(&request.topic, forwarded);
        let usual = self.origin.listener.clone();
        let find = async move {
            let asked = request.advertised_listener_name.filter(|it| !it.is_empty());
            let listener = asked.as_deref().or(usual.as_deref());
            broker.lookup(&name.await?, listener).await
        };
        self.after(find, move |connection, found| {
            let mut response = proto::CommandLookupTopicResponse {
                request_id,
                ..Default::default()
            };
            match found {
                Ok(owner) => {
                    response.set_response(LookupType::Connect);
                    let served = |url: String| Some(url).filter(|url| !url.is_empty());
                    response.broker_service_url = served(owner.broker_url);
                    response.broker_service_url_tls = served(owner.broker_url_tls);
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
        let forwarded = [request.original_principal(), request.original_auth_data()];
        let name = self.discoverable(&request.topic, forwarded);
        let count = async move {
            let may_create = request.metadata_auto_creation_enabled();
            broker.partitions(&name.await?, may_create).await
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
