//! Which plain non-persistent topics exist. One that was asked for has a record in the metadata
//! store. One that was created by its first client is known in memory only, and goes when unused.
//! In a cluster its owner also shows it by a node that ends with the session.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::sleep};

use super::{Broker, BrokerError, catalog::FORMAT, lifecycle::for_all};
use crate::{
    metadata::Expect,
    names::{Domain, NamespaceName, TopicName},
};

const RECORDS: &str = "/geminga/topics";
const SIGNS: &str = "/geminga/transient-topics";
/// A topic goes when two checks in a row, and the time between them, have seen no client.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The topics that were created by a client.
#[derive(Default)]
pub(super) struct Transient {
    /// True for one that has had no client since the last check.
    unused: HashMap<TopicName, bool>,
    added: Arc<Notify>,
}

impl Transient {
    pub fn note_use(&mut self, name: &TopicName) {
        if let Some(unused) = self.unused.get_mut(name) {
            *unused = false;
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<String, String>,
}

fn record_path(name: &TopicName) -> String {
    format!("{RECORDS}/{}", name.storage_name())
}

fn sign_path(name: &TopicName) -> String {
    format!("{SIGNS}/{}", name.storage_name())
}

impl Broker {
    /// Deleting and listing need no such check, so what an earlier run made can be cleared away.
    pub(super) fn check_domain(&self, name: &TopicName) -> Result<(), BrokerError> {
        if name.is_persistent() || self.config().messaging.enable_non_persistent_topics {
            return Ok(());
        }
        let reason = format!("topic {name} is refused: enableNonPersistentTopics is off");
        Err(BrokerError::NotAllowed(reason))
    }

    /// The caller owns the name and has found it free.
    pub(super) async fn add_transient(&self, name: &TopicName) -> Result<(), BrokerError> {
        let _room = self.make_room(name, 1).await?;
        if let Some(seat) = &self.0.seat {
            seat.store
                .claim(&sign_path(name), self.id().to_owned().into())
                .await?;
        }
        let mut topics = self.0.topics.lock();
        topics.promises.remove(name);
        topics.transient.unused.insert(name.clone(), false);
        topics.transient.added.notify_one();
        Ok(())
    }

    /// Ends those that are `gone`. A sign that stays is taken for a topic until the session ends.
    pub(super) async fn forget_transient(&self, gone: impl Fn(&TopicName) -> bool) {
        let names = Vec::from_iter(
            self.0
                .topics
                .lock()
                .transient
                .unused
                .extract_if(|name, _| gone(name))
                .map(|it| it.0),
        );
        if let Some(seat) = &self.0.seat {
            for_all(names, |name| async move {
                seat.store.release(&sign_path(&name)).await
            })
            .await;
        }
    }

    /// Gives a plain non-persistent topic a record, unless it has one. Without that it would end
    /// unseen, and leave what is attached to it to the next of its name. The caller holds the topic.
    pub(super) async fn store_non_persistent(&self, name: &TopicName) -> Result<(), BrokerError> {
        let (format, properties) = (FORMAT, BTreeMap::new());
        let record = Record { format, properties };
        self.0.catalog.create(&record_path(name), &record).await?;
        Ok(())
    }

    /// The caller owns the topic.
    pub(super) async fn write_non_persistent(
        &self,
        name: &TopicName,
        properties: BTreeMap<String, String>,
    ) -> Result<(), BrokerError> {
        let (format, path) = (FORMAT, record_path(name));
        let record = Record { format, properties };
        self.0.catalog.write(&path, &record, Expect::Any).await?;
        Ok(())
    }

    pub(super) async fn non_persistent_properties(
        &self,
        name: &TopicName,
    ) -> Result<BTreeMap<String, String>, BrokerError> {
        let record = self
            .0
            .catalog
            .read_own::<Record>(&record_path(name))
            .await?;
        Ok(record.map(|(it, _)| it.properties).unwrap_or_default())
    }

    pub(super) async fn delete_non_persistent(&self, name: &TopicName) -> Result<(), BrokerError> {
        self.forget_transient(|it| it == name).await;
        Ok(self.0.catalog.remove(&record_path(name)).await?)
    }

    pub(super) async fn non_persistent_exists(
        &self,
        name: &TopicName,
    ) -> Result<bool, BrokerError> {
        if self.0.topics.lock().transient.unused.contains_key(name) {
            return Ok(true);
        }
        let path = record_path(name);
        let record = self.0.catalog.read_own::<Record>(&path).await?;
        Ok(record.is_some()
            || (self.is_clustered() && self.0.catalog.exists(&sign_path(name)).await?))
    }

    pub(super) async fn non_persistent_topics(
        &self,
        namespace: &NamespaceName,
    ) -> Result<Vec<TopicName>, BrokerError> {
        let domain = Domain::NonPersistent;
        let folder = format!("{RECORDS}/{namespace}/{}", domain.as_str());
        let mut names = self.names_in(&folder, namespace, domain).await?;
        if self.is_clustered() {
            let signs = format!("{SIGNS}/{namespace}/{}", domain.as_str());
            names.extend(self.names_in(&signs, namespace, domain).await?);
            names.sort();
            names.dedup();
            return Ok(names);
        }
        let topics = self.0.topics.lock();
        let transient = topics.transient.unused.keys();
        names.extend(transient.filter(|it| it.namespace() == namespace).cloned());
        Ok(names)
    }

    /// Runs for ever, and sleeps while there is no such topic.
    pub(super) async fn drop_unused(self) {
        let added = self.0.topics.lock().transient.added.clone();
        loop {
            while self.0.topics.lock().transient.unused.is_empty() {
                added.notified().await;
            }
            sleep(CHECK_INTERVAL).await;
            let names = Vec::from_iter(self.0.topics.lock().transient.unused.keys().cloned());
            let check = |name| self.detach(|broker| broker.drop_if_unused(name));
            for outcome in for_all(names, check).await {
                if let Err(error) = outcome {
                    tracing::warn!("cannot drop an unused non-persistent topic: {error}");
                }
            }
        }
    }

    async fn drop_if_unused(self, name: TopicName) -> Result<(), BrokerError> {
        let _hold = self.own_unsettled(&name).await?;
        let mut in_use = false;
        if let Some(topic) = self.if_loaded(&name) {
            let stats = topic.stats().await?;
            let mut subscriptions = stats.subscriptions.values();
            in_use =
                !stats.producers.is_empty() || subscriptions.any(|it| !it.consumers.is_empty());
        }
        let was_unused = (self.0.topics.lock().transient.unused.get_mut(&name))
            .is_some_and(|unused| std::mem::replace(unused, !in_use));
        if in_use || !was_unused {
            return Ok(());
        }
        match self.unload_here(&name, false).await {
            Err(BrokerError::InUse(_)) => {
                self.0.topics.lock().transient.note_use(&name);
                return Ok(());
            }
            outcome => outcome?,
        }
        self.forget_transient(|it| *it == name).await;
        // It may have been given a record meanwhile, and then stays.
        if self.non_persistent_exists(&name).await? {
            return Ok(());
        }
        self.delete_schemas(&name, true).await
    }
}
