//! GET_SCHEMA and GET_OR_CREATE_SCHEMA. Each fails through its own reply type.

use super::{connection::Connection, errors};
use crate::{
    broker::{BrokerError, schema},
    names::TopicName,
    protocol::proto::{self, schema::Type},
};

/// Early brokers padded a version beyond its eight bytes, and their messages still carry that.
fn version_number(bytes: &[u8]) -> Result<i64, BrokerError> {
    let short = || BrokerError::IncompatibleSchema("a schema version has eight bytes".into());
    Ok(i64::from_be_bytes(*bytes.first_chunk().ok_or_else(short)?))
}

impl Connection {
    pub(super) fn get_schema(&mut self, request: proto::CommandGetSchema) {
        let broker = self.broker.clone();
        let request_id = request.request_id;
        let find = async move {
            let topic = TopicName::parse(&request.topic)?;
            let number = request.schema_version.as_deref().map(version_number);
            broker.schema(&topic, number.transpose()?).await
        };
        self.after(find, move |connection, found| {
            let mut response = proto::CommandGetSchemaResponse {
                request_id,
                ..Default::default()
            };
            match found {
                Ok(version) => {
                    response.schema = Some(version.schema.clone());
                    response.schema_version = Some(version.number.to_be_bytes().to_vec());
                }
                Err(error) => {
                    response.set_error_code(errors::code(&error));
                    response.error_message = Some(error.to_string());
                }
            }
            connection.peer.send(&response);
        });
    }

    pub(super) fn get_or_create_schema(&mut self, request: proto::CommandGetOrCreateSchema) {
        let broker = self.broker.clone();
        let request_id = request.request_id;
        let hold = self.peer.pending.hold(schema::size(&request.schema));
        let admit = async move {
            let _hold = hold;
            let topic = TopicName::parse(&request.topic)?;
            broker.kind(&topic).await?;
            // Java asks with the type NONE before it sends plain bytes.
            let schema = Some(&request.schema).filter(|it| it.r#type != i32::from(Type::None));
            broker.admit_producer_schema(&topic, schema).await
        };
        self.after(admit, move |connection, admitted| {
            let mut response = proto::CommandGetOrCreateSchemaResponse {
                request_id,
                ..Default::default()
            };
            match admitted {
                Ok(version) => response.schema_version = Some(version),
                Err(error) => {
                    response.set_error_code(errors::code(&error));
                    response.error_message = Some(error.to_string());
                }
            }
            connection.peer.send(&response);
        });
    }
}
