//! What a caller may do.

use super::{Broker, BrokerError};
use crate::{
    auth::Caller,
    names::{NamespaceName, SubscriptionName, TopicName},
};

#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// Finding a topic, its partitions or its schema.
    Lookup(&'a TopicName),
    Produce(&'a TopicName),
    Consume(&'a TopicName, &'a SubscriptionName),
    ListTopics(&'a NamespaceName),
}

impl Broker {
    pub async fn authorize(
        &self,
        _caller: &Caller,
        _access: Access<'_>,
    ) -> Result<(), BrokerError> {
        Ok(())
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(super) async fn delete_grants(&self, _topic: &TopicName) -> Result<(), BrokerError> {
        Ok(())
    }
}
