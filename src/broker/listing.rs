//! The topics of a namespace, and watches on them.
//!
//! A watch is told only which topic may have changed. It reads that topic again and compares, so
//! no change is reported twice, and one that has fallen behind catches up by listing them all.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::sync::broadcast::{self, error::RecvError};

use super::{
    Broker, BrokerError, TopicKind, TopicPattern,
    catalog::{damaged, partitioned_folder},
    registry::whole_topic,
};
use crate::names::{Domain, NamespaceName, TopicName, form_decode};

/// How many changes a watch may be behind before it lists the namespace afresh.
const BACKLOG: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// One for each namespace that has watches. `None` means that any topic may have changed.
pub(super) type Channels = HashMap<NamespaceName, broadcast::Sender<Option<TopicName>>>;

impl Broker {
    /// The persistent ones of `topics_in`.
    pub async fn topics(&self, namespace: &NamespaceName) -> Result<Vec<TopicName>, BrokerError> {
        self.topics_in(namespace, &[Domain::Persistent]).await
    }

    pub(super) async fn all_topics(
        &self,
        namespace: &NamespaceName,
    ) -> Result<Vec<TopicName>, BrokerError> {
        self.topics_in(namespace, &Domain::ALL).await
    }

    /// Plain topics and single partitions, sorted, with system topics.
    pub async fn topics_in(
        &self,
        namespace: &NamespaceName,
        domains: &[Domain],
    ) -> Result<Vec<TopicName>, BrokerError> {
        self.check_namespace(namespace).await?;
        self.stored_topics(namespace, domains).await
    }

    /// The same, even of a namespace that is being deleted.
    pub(super) async fn stored_topics(
        &self,
        namespace: &NamespaceName,
        domains: &[Domain],
    ) -> Result<Vec<TopicName>, BrokerError> {
        let mut names = BTreeSet::new();
        for &domain in domains {
            let folder = partitioned_folder(namespace, domain);
            for name in self.names_in(&folder, namespace, domain).await? {
                if let Some(topic) = self.read_partitioned(&name).await? {
                    names.extend(TopicKind::Partitioned(topic).logs(&name)?);
                }
            }
            names.extend(match domain {
                Domain::Persistent => self.logs().list(namespace).await?,
                Domain::NonPersistent => self.non_persistent_topics(namespace).await?,
            });
        }
        Ok(self.without_deleted(names))
    }

    pub async fn partitioned_topics(
        &self,
        namespace: &NamespaceName,
        domain: Domain,
    ) -> Result<Vec<TopicName>, BrokerError> {
        self.check_namespace(namespace).await?;
        let folder = partitioned_folder(namespace, domain);
        let names = self.names_in(&folder, namespace, domain).await?;
        Ok(self.without_deleted(BTreeSet::from_iter(names)))
    }

    /// The topics that a folder of the metadata store has a node for.
    pub(super) async fn names_in(
        &self,
        folder: &str,
        namespace: &NamespaceName,
        domain: Domain,
    ) -> Result<Vec<TopicName>, BrokerError> {
        let name = |child: &String| {
            form_decode(child)
                .and_then(|local| TopicName::in_domain(domain, namespace.clone(), &local).ok())
                .ok_or_else(|| damaged(folder, format!("{child} names no topic")))
        };
        let children = self.0.catalog.children(folder).await?;
        children.iter().map(name).collect()
    }

    fn without_deleted(&self, names: BTreeSet<TopicName>) -> Vec<TopicName> {
        let deleted: BTreeSet<_> = {
            let topics = self.0.topics.lock();
            let deletions = topics.intents.iter().filter(|(_, it)| it.deletes_topic());
            deletions.map(|(name, _)| name.clone()).collect()
        };
        let kept = |name: &TopicName| deleted.is_empty() || !deleted.contains(&whole_topic(name));
        names.into_iter().filter(kept).collect()
    }

    /// Call it after a write that may have created or deleted a whole topic or changed its count,
    /// even one that has failed.
    pub(super) fn announce(&self, topic: &TopicName) {
        let topics = self.0.topics.lock();
        if let Some(channel) = topics.watched.get(topic.namespace())
            && topic.is_persistent()
        {
            let _ = channel.send(Some(topic.clone()));
        }
    }

    pub(super) fn announce_all(&self) {
        for channel in self.0.topics.lock().watched.values() {
            let _ = channel.send(None);
        }
    }

    /// Watches the persistent topics that match. Pulsar's watches cover no others.
    pub async fn watch_topics(
        &self,
        namespace: NamespaceName,
        pattern: TopicPattern,
    ) -> Result<TopicWatch, BrokerError> {
        self.follow_logs().await?;
        let changes = (self.0.topics.lock().watched.entry(namespace.clone()))
            .or_insert_with(|| broadcast::Sender::new(BACKLOG))
            .subscribe();
        let mut watch = TopicWatch {
            broker: self.clone(),
            namespace,
            pattern,
            changes,
            topics: BTreeSet::new(),
        };
        watch.topics = watch.list().await?;
        Ok(watch)
    }
}

pub struct TopicWatch {
    broker: Broker,
    namespace: NamespaceName,
    pattern: TopicPattern,
    changes: broadcast::Receiver<Option<TopicName>>,
    topics: BTreeSet<TopicName>,
}

#[derive(Debug)]
pub struct TopicChange {
    pub added: Vec<TopicName>,
    pub removed: Vec<TopicName>,
}

impl TopicWatch {
    pub fn namespace(&self) -> &NamespaceName {
        &self.namespace
    }

    /// Plain topics and single partitions, as of the last change that was returned.
    pub fn topics(&self) -> &BTreeSet<TopicName> {
        &self.topics
    }

    /// Waits until the list differs. A watch whose wait was cancelled must not be used again.
    pub async fn changed(&mut self) -> TopicChange {
        loop {
            let read = match self.changes.recv().await {
                Ok(Some(topic)) if !self.pattern.matches(&topic) => continue,
                Ok(Some(topic)) => self.reread(&topic).await.ok(),
                Ok(None) | Err(RecvError::Lagged(_) | RecvError::Closed) => None,
            };
            let change = match read {
                Some(change) => change,
                None => self.catch_up().await,
            };
            self.topics.extend(change.added.iter().cloned());
            for name in &change.removed {
                self.topics.remove(name);
            }
            if !(change.added.is_empty() && change.removed.is_empty()) {
                return change;
            }
        }
    }

    async fn list(&self) -> Result<BTreeSet<TopicName>, BrokerError> {
        let all = self.broker.topics(&self.namespace).await?.into_iter();
        Ok(all.filter(|name| self.pattern.matches(name)).collect())
    }

    async fn reread(&self, topic: &TopicName) -> Result<TopicChange, BrokerError> {
        // In this order, a deletion that ends meanwhile is seen by one or the other.
        let deleted = self.broker.is_being_deleted(topic);
        let now = match self.broker.find(topic).await? {
            Some(kind) if !deleted => kind.logs(topic)?,
            _ => Vec::new(),
        };
        let alike = self.topics.range(topic..);
        let alike = alike.take_while(|name| name.local().starts_with(topic.local()));
        let before = alike.filter(|name| whole_topic(name) == *topic).cloned();
        Ok(difference(&before.collect(), &BTreeSet::from_iter(now)))
    }

    async fn catch_up(&mut self) -> TopicChange {
        loop {
            self.changes = self.changes.resubscribe();
            match self.list().await {
                Ok(now) => return difference(&self.topics, &now),
                Err(BrokerError::NotFound(_)) => return difference(&self.topics, &BTreeSet::new()),
                Err(error) => tracing::warn!("cannot list {}: {error}", self.namespace),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

fn difference(before: &BTreeSet<TopicName>, now: &BTreeSet<TopicName>) -> TopicChange {
    TopicChange {
        added: now.difference(before).cloned().collect(),
        removed: before.difference(now).cloned().collect(),
    }
}

impl Drop for TopicWatch {
    fn drop(&mut self) {
        let watched = &mut self.broker.0.topics.lock().watched;
        // Left under the lock, so that the last of several that end together sees none remain.
        self.changes = broadcast::channel(1).1;
        if (watched.get(&self.namespace)).is_some_and(|channel| channel.receiver_count() == 0) {
            watched.remove(&self.namespace);
        }
    }
}
