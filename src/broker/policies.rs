//! Stored policies, and how they reach topics.

use std::sync::Arc;

use super::{Broker, BrokerError};
use crate::{names::TopicName, policy::TopicPolicy};

/// What the broker keeps in memory for policies.
#[derive(Default)]
pub(super) struct PolicyState {}

impl Broker {
    /// The policies in force on a topic or partition, which need not exist yet.
    pub async fn topic_policy(&self, _topic: &TopicName) -> Result<Arc<TopicPolicy>, BrokerError> {
        Ok(Arc::new(TopicPolicy::of_broker(self.config())))
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(super) async fn delete_policies(&self, _topic: &TopicName) -> Result<(), BrokerError> {
        Ok(())
    }
}
