//! What an operator does to all the topics of a bundle. No bundle means the whole namespace.

use std::collections::BTreeSet;

use super::Bundle;
use crate::{
    broker::{
        Broker, BrokerError,
        lifecycle::for_all,
        peers::topics::{Busy, HasConsumers, Skip, Unsubscribe},
        registry::whole_topic,
    },
    cluster::Member,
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

    /// In a cluster the bundles then go to `to`, or to other brokers that suit.
    pub async fn unload_bundles(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
        to: Option<Member>,
    ) -> Result<(), BrokerError> {
        self.check_namespace(namespace).await?;
        if self.is_clustered() {
            return self.move_bundles(namespace, bundle, to).await;
        }
        let loaded = self.loaded().into_iter().map(|(log, _)| log);
        let logs = loaded
            .filter(|log| log.namespace() == namespace && bundle.is_none_or(|it| it.contains(log)));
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
        self.unload_bundles(namespace, Some(bundle), None).await
    }

    /// Leaves out system topics, and partitions that were never used.
    async fn used_topics(
        &self,
        namespace: &NamespaceName,
        bundle: Option<Bundle>,
    ) -> Result<Vec<TopicName>, BrokerError> {
        let mut logs = self.bundle_topics(namespace, bundle).await?;
        let mut used = BTreeSet::from_iter(self.logs().list(namespace).await?);
        for (_, loaded) in self
            .ask_all(Busy {
                namespace: namespace.clone(),
            })
            .await
        {
            used.extend(loaded?.into_iter().map(|it| it.0));
        }
        logs.retain(|log| !log.is_system() && used.contains(log));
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
            let all = self.stats_of(&log, Default::default()).await?.subscriptions;
            let mut outcomes = Vec::new();
            for (name, stats) in all {
                if only.map_or(stats.durable, |only| *only == name) {
                    outcomes.push(
                        self.ask_owner(
                            &log,
                            Skip {
                                log: log.clone(),
                                subscription: name,
                            },
                        )
                        .await,
                    );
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
            let call = HasConsumers {
                log: log.clone(),
                subscription: subscription.clone(),
            };
            if self.ask_owner(log, call).await? {
                let reason = format!("subscription {subscription} has consumers on {log}");
                return Err(BrokerError::InUse(reason));
            }
        }
        // A whole topic loses it from all its partitions or from none.
        let names = match bundle {
            Some(_) => logs,
            None => Vec::from_iter(BTreeSet::from_iter(logs.iter().map(whole_topic))),
        };
        let delete = |name: TopicName| async move {
            self.ask_owner(
                &name,
                Unsubscribe {
                    name: name.clone(),
                    subscription: subscription.clone(),
                },
            )
            .await
        };
        unless_gone(for_all(names, delete).await)
    }
}
