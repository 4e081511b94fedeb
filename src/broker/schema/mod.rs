//! The schema registry.

use super::{Broker, BrokerError};
use crate::{
    names::TopicName,
    protocol::proto::{Schema, schema::Type},
};

/// What the broker keeps in memory for schemas.
#[derive(Default)]
pub(super) struct SchemaState {}

impl Broker {
    /// Checks or registers a producer's schema. Returns its version as the wire has it, or nothing.
    pub async fn admit_producer_schema(
        &self,
        _topic: &TopicName,
        schema: Option<&Schema>,
    ) -> Result<Vec<u8>, BrokerError> {
        match schema.filter(|it| it.r#type() != Type::None) {
            Some(_) => Err(BrokerError::Unsupported("schemas")),
            None => Ok(Vec::new()),
        }
    }

    /// Checks a consumer's schema, or registers it on an idle topic that has none. The topic is loaded.
    pub async fn admit_consumer_schema(
        &self,
        _topic: &TopicName,
        schema: Option<&Schema>,
    ) -> Result<(), BrokerError> {
        match schema.filter(|it| ![Type::None, Type::AutoConsume].contains(&it.r#type())) {
            Some(_) => Err(BrokerError::Unsupported("schemas")),
            None => Ok(()),
        }
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(super) async fn delete_schemas(&self, _topic: &TopicName) -> Result<(), BrokerError> {
        Ok(())
    }
}
