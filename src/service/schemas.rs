//! GET_SCHEMA and GET_OR_CREATE_SCHEMA.

use super::connection::Connection;
use crate::protocol::proto::{self, ServerError};

impl Connection {
    pub(super) fn get_schema(&mut self, request: proto::CommandGetSchema) {
        self.peer.send(&proto::CommandGetSchemaResponse {
            request_id: request.request_id,
            error_code: Some(ServerError::TopicNotFound.into()),
            error_message: Some("the topic has no schema".to_owned()),
            ..Default::default()
        });
    }

    pub(super) fn get_or_create_schema(&mut self, request: proto::CommandGetOrCreateSchema) {
        self.peer.send(&proto::CommandGetOrCreateSchemaResponse {
            request_id: request.request_id,
            error_code: Some(ServerError::NotAllowedError.into()),
            error_message: Some("schemas are not supported".to_owned()),
            schema_version: None,
        });
    }
}
