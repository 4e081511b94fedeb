//! How many topics a namespace may have, and how many partitions a topic.

use std::collections::BTreeSet;

use crate::{
    broker::{
        Broker, BrokerError,
        cluster_locks::{ClusterLock, LockName},
        locks::{Exclusive, Scope},
    },
    config::MAX_PARTITIONS,
    names::TopicName,
};

impl Broker {
    pub fn check_partition_count(&self, name: &TopicName, count: u32) -> Result<(), BrokerError> {
        let (most, cause) = match self.config().policies.most_partitions() {
            most if most < MAX_PARTITIONS && !name.is_system() => {
                (most, ", by maxNumPartitionsPerPartitionedTopic")
            }
            _ => (MAX_PARTITIONS, ""),
        };
        if !(1..=most).contains(&count) {
            let limit = format!("a topic has from 1 to {most} partitions{cause}");
            return Err(BrokerError::Invalid(limit));
        }
        Ok(())
    }

    /// Refuses if `more` topics or partitions would take the namespace past its limit. The room is
    /// the caller's for as long as it keeps the result. The caller owns `name`.
    pub(in crate::broker) async fn make_room(
        &self,
        name: &TopicName,
        more: u32,
    ) -> Result<Option<(ClusterLock, Exclusive)>, BrokerError> {
        if name.is_system() {
            return Ok(None);
        }
        let Some(limit) = self.resolve_policy(name).await?.limits.topics_in_namespace else {
            return Ok(None);
        };
        let (namespace, domain) = (name.namespace(), name.domain());
        let scope = Scope::Census(namespace.clone());
        let here = self.0.locks.exclusive(scope).await;
        let census = (self.cluster_lock(LockName::Census(namespace)).await?, here);
        // Read first, so that partitions that are added meanwhile are seen by one or the other.
        let mut topics = BTreeSet::from_iter(self.partitions_to_come());
        topics.retain(|it| it.namespace() == namespace && it.domain() == domain);
        topics.extend(self.topics_in(namespace, &[domain]).await?);
        let count = topics.iter().filter(|it| !it.is_system()).count();
        if count + more as usize > limit as usize {
            return Err(BrokerError::Invalid(format!(
                "maxTopicsPerNamespace allows {namespace} {limit} topics and partitions: \
                 it has {count}, and {name} would add {more}"
            )));
        }
        Ok(Some(census))
    }
}
