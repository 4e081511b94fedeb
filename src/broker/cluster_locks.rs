//! Locks that hold across the brokers of a cluster. Standalone needs none.

use super::{Broker, BrokerError};
use crate::names::{NamespaceName, TopicName};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LockName {
    /// Changes to clusters, tenants and namespaces.
    Tenancy,
    /// A topic as a whole.
    Topic(TopicName),
    /// The right to add to the topics of a namespace that has a limit on them.
    Census(NamespaceName),
}

/// Dropping it gives the lock up.
pub struct ClusterLock;

impl Broker {
    pub(super) async fn cluster_lock(&self, _name: LockName) -> Result<ClusterLock, BrokerError> {
        Ok(ClusterLock) // todo: registry
    }
}

#[derive(Default)]
pub(super) struct ClusterLocks;
