//! What an operator does to all the topics of a bundle. No bundle means the whole namespace.

use std::collections::BTreeSet;

use super::Bundle;
use crate::{
    broker::{Broker, BrokerError, lifecycle::for_all, registry::whole_topic},
    names::{NamespaceName, SubscriptionName, TopicName},
};

/// A topic or subscription may go at any time, and then needs nothing done.
fn unless_gone(outcomes: Vec<Result<(), BrokerError>>) -> Result<(), BrokerError> {
    let is_gone = |it: &Result<_, _>| {
        matches!(
            it,
            Err(BrokerError::NotFound(_) | BrokerError::NoSubscription(_))
        )
    };
    outcomes.into_iter().filter(|it| !is_gone(it)).collect()
}

impl Broker {
    /// Plain topics and single partitions.
    pub async fn bundle_topics(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
    ) -> Result<Vec<TopicName>, BrokerError> {
        let mut logs = self.all_topics(namespace).await?;
        logs.retain(|log| bundle.is_none_or(|it| it.contains(log)));
        Ok(logs)
    }

    pub async fn unload_bundle(
        &self,
        namespace: &NamespaceName,
        bundle: Bundle,
    ) -> Result<(), BrokerError> {
        let loaded = self.loaded().into_iter().map(|(log, _)| log);
        let logs = loaded.filter(|log| log.namespace() == namespace && bundle.contains(log));
        unless_gone(for_all(logs.collect(), |log| self.unload_topic(log)).await)
    }

    /// As in Pulsar, this gives the bundle up and deletes neither its range nor any topic.
    pub async fn release_bundle(
        &self,
        namespace: &NamespaceName,
        bundle: Bundle,
        force: bool,
    ) -> Result<(), BrokerError> {
        let logs = self.bundle_topics(namespace, Some(bundle)).await?;
        if let Some(log) = logs.iter().find(|log| !force && log.is_persistent()) {
            let reason = format!("bundle {bundle} still has topics, such as {log}");
            return Err(BrokerError::NotEmpty(reason));
        }
        self.unload_bundle(namespace, bundle).await
    }

    /// Leaves out system topics, and partitions that were never used.
    async fn used_topics(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
    ) -> Result<Vec<TopicName>, BrokerError> {
        let mut logs = self.bundle_topics(namespace, bundle).await?;
        let stored = BTreeSet::from_iter(self.logs().list(namespace).await?);
        logs.retain(|log| {
            !log.is_system() && (stored.contains(log) || self.if_loaded(log).is_some())
        });
        Ok(logs)
    }

    /// Of one subscription, or of all.
    pub async fn clear_backlogs(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
        only: Option<&SubscriptionName>,
    ) -> Result<(), BrokerError> {
        let mut logs = self.used_topics(namespace, bundle).await?;
        logs.retain(TopicName::is_persistent);
        let clear = |log: TopicName| async move {
            let all = self.topic(&log, false).await?.stats().await?.subscriptions;
            let mut outcomes = Vec::new();
            for (name, stats) in all {
                if only.map_or(stats.durable, |only| *only == name) {
                    outcomes.push(self.clear_backlog(log.clone(), name).await);
                }
            }
            unless_gone(outcomes)
        };
        unless_gone(for_all(logs, clear).await)
    }

    /// Deletes a subscription wherever it is. Refuses while it has consumers anywhere.
    pub async fn unsubscribe_all(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
        subscription: &SubscriptionName,
    ) -> Result<(), BrokerError> {
        let logs = self.used_topics(namespace, bundle).await?;
        for log in &logs {
            if let Some(topic) = self.if_loaded(log)
                && let Ok(stats) = topic.stats().await
                && (stats.subscriptions.get(subscription))
                    .is_some_and(|it| !it.consumers.is_empty())
            {
                let reason = format!("subscription {subscription} has consumers on {log}");
                return Err(BrokerError::InUse(reason));
            }
        }
        // A whole topic loses it from all its partitions or from none.
        let names = match bundle {
            Some(_) => logs,
            None => Vec::from_iter(BTreeSet::from_iter(logs.iter().map(whole_topic))),
        };
        let delete = |name| self.delete_subscription(name, subscription.clone(), false);
        unless_gone(for_all(names, delete).await)
    }
}
