//! Stored policies, and how they reach topics.
//!
//! A change holds its namespace or topic alone, and a load shares both. So a topic either loads with
//! the new value or is told of it before the change returns, and a deleted topic takes none.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    Broker, BrokerError, TopicKind,
    agenda::Agenda,
    catalog::{FORMAT, namespace_path, topic_policies_path},
    lifecycle::for_all,
    locks::Scope,
    registry::{missing, whole_topic},
};
use crate::{
    metadata::{Expect, MetadataError},
    names::{NamespaceName, TopicName},
    policy::{Layers, Policy, PolicyError, Record, TopicPolicy},
};

/// How often a namespace's node is read again when another writer has got in between.
const WRITE_ATTEMPTS: usize = 64;

/// What the broker keeps in memory for policies.
#[derive(Default)]
pub(super) struct PolicyState {
    agenda: Mutex<Agenda>,
    /// Wakes the sweeper.
    pub changed: Notify,
}

impl PolicyState {
    pub fn agenda(&self) -> MutexGuard<'_, Agenda> {
        self.agenda.lock()
    }

    /// For a change that may bring a visit forward.
    pub fn change<T>(&self, change: impl FnOnce(&mut Agenda) -> T) -> T {
        let outcome = change(&mut self.agenda());
        self.changed.notify_one();
        outcome
    }
}

#[derive(Serialize, Deserialize)]
struct TopicRecord {
    format: u32,
    policies: Record,
}

fn unreadable(owner: impl std::fmt::Display, error: PolicyError) -> BrokerError {
    BrokerError::Storage(format!(
        "the stored policies of {owner} cannot be read, and must be set again or removed: {error}"
    ))
}

fn refused(error: PolicyError) -> BrokerError {
    BrokerError::Invalid(error.to_string())
}

impl Broker {
    /// The policies in force on a topic or partition, which need not exist yet. Every load asks, so
    /// this is also how the sweeper learns that a topic is in use.
    pub async fn topic_policy(&self, topic: &TopicName) -> Result<Arc<TopicPolicy>, BrokerError> {
        let policy = self.resolve_policy(topic).await?;
        self.note_use(topic);
        Ok(policy)
    }

    pub(super) async fn resolve_policy(
        &self,
        topic: &TopicName,
    ) -> Result<Arc<TopicPolicy>, BrokerError> {
        let resolved = self.read_layers(topic).await?.resolve(&self.config());
        Ok(Arc::new(resolved.map_err(|it| unreadable(topic, it))?))
    }

    async fn read_layers(&self, topic: &TopicName) -> Result<Layers, BrokerError> {
        let path = topic_policies_path(&whole_topic(topic));
        let stored = self.0.catalog.read_own::<TopicRecord>(&path).await?;
        Ok(Layers {
            namespace: self.policies(topic.namespace()).await?,
            topic: stored.map(|(it, _)| it.policies).unwrap_or_default(),
        })
    }

    /// What the namespace has set or, if `applied`, what holds for it.
    pub async fn get_namespace_policy(
        &self,
        name: &NamespaceName,
        policy: &Policy,
        applied: bool,
    ) -> Result<Option<Value>, BrokerError> {
        let layers = Layers {
            namespace: self.policies(name).await?,
            topic: Record::new(),
        };
        let value = match applied {
            true => layers.applied(policy, &self.config()).map(Some),
            false => policy.get_shared(&layers.namespace),
        };
        value.map_err(|error| unreadable(name, error))
    }

    /// What the topic has set or, if `applied`, what holds for it.
    pub async fn get_topic_policy(
        &self,
        name: &TopicName,
        policy: &Policy,
        applied: bool,
    ) -> Result<Option<Value>, BrokerError> {
        check_whole(name)?;
        self.kind(name).await?;
        let layers = self.read_layers(name).await?;
        let value = match applied {
            true => layers.applied(policy, &self.config()).map(Some),
            false => policy.get(&layers.topic),
        };
        value.map_err(|error| unreadable(name, error))
    }

    /// `value` comes from `Policy::accept`.
    pub async fn set_namespace_policy(
        &self,
        name: NamespaceName,
        policy: &'static Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let scope = Scope::Namespace(name.clone());
            let _namespace = broker.0.locks.exclusive(scope).await;
            let written = broker.write_namespace_policy(&name, policy, value).await;
            // A write that reports a failure may still have been made.
            let loaded = broker.loaded().into_iter().map(|(log, _)| log);
            let logs = loaded.filter(|log| *log.namespace() == name);
            broker.tell_loaded(logs.collect()).await;
            if written.is_ok() {
                broker
                    .0
                    .policies
                    .change(|agenda| agenda.namespaces.insert(name));
            }
            written
        })
        .await
    }

    async fn write_namespace_policy(
        &self,
        name: &NamespaceName,
        policy: &Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        let path = namespace_path(name);
        for _ in 0..WRITE_ATTEMPTS {
            let (namespace, version) = self.read_namespace(name).await?;
            let mut layers = Layers {
                namespace,
                topic: Record::new(),
            };
            policy.set(&mut layers.namespace, value.clone());
            if value.is_some() {
                layers.check_after_setting(policy).map_err(refused)?;
            }
            let expect = Expect::Version(version);
            match self.0.catalog.write(&path, &layers.namespace, expect).await {
                Err(MetadataError::Conflict(_)) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(MetadataError::Conflict(path).into())
    }

    /// `value` comes from `Policy::accept`.
    pub async fn set_topic_policy(
        &self,
        name: TopicName,
        policy: &'static Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        check_whole(&name)?;
        self.detach(|broker| async move {
            let _hold = broker.own(&name).await?;
            let kind = broker.find(&name).await?.ok_or_else(|| missing(&name))?;
            let (logs, sets) = (kind.logs(&name)?, value.is_some());
            let mut layers = broker.read_layers(&name).await?;
            policy.set(&mut layers.topic, value);
            if sets {
                layers.check_after_setting(policy).map_err(refused)?;
            }
            if sets && kind == TopicKind::Plain && !name.is_persistent() {
                // Without a record it would end unseen, and leave its policies to the next of its name.
                match broker.store_non_persistent(&name).await {
                    Ok(()) | Err(BrokerError::Metadata(MetadataError::Conflict(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            let written = broker.write_topic_policies(&name, layers.topic).await;
            broker.visit_soon(&logs, Duration::ZERO);
            broker.tell_loaded(logs).await;
            written
        })
        .await
    }

    /// The caller owns the topic, so there is no other writer.
    async fn write_topic_policies(
        &self,
        name: &TopicName,
        policies: Record,
    ) -> Result<(), BrokerError> {
        let (format, path) = (FORMAT, topic_policies_path(name));
        if policies.is_empty() {
            return Ok(self.0.catalog.remove(&path).await?);
        }
        let record = TopicRecord { format, policies };
        self.0.catalog.write(&path, &record, Expect::Any).await?;
        Ok(())
    }

    /// After the broker's settings have changed.
    pub(super) async fn refresh_policies(&self) -> Result<(), BrokerError> {
        let mut loaded = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (log, _) in self.loaded() {
            loaded.entry(log.namespace().clone()).or_default().push(log);
        }
        for (name, logs) in loaded {
            let _namespace = self.0.locks.exclusive(Scope::Namespace(name)).await;
            self.tell_loaded(logs).await;
        }
        Ok(())
    }

    /// The caller owns these topics or their namespace.
    async fn tell_loaded(&self, logs: Vec<TopicName>) {
        let tell = |log| async move {
            let Some(topic) = self.if_loaded(&log) else {
                return;
            };
            match self.resolve_policy(&log).await {
                Ok(policy) => topic.set_policy(policy),
                // Left running, it could delete what the new policy keeps.
                Err(error) => {
                    tracing::error!("unloading {log}: {error}");
                    if let Err(error) = self.unload(&log, true).await {
                        tracing::error!("cannot close {log}: {error}");
                    }
                }
            }
        };
        for_all(logs, tell).await;
    }

    /// A step of deleting a whole topic. It may be repeated.
    pub(super) async fn delete_policies(&self, topic: &TopicName) -> Result<(), BrokerError> {
        self.0.policies.agenda().forget(topic);
        Ok(self.0.catalog.remove(&topic_policies_path(topic)).await?)
    }
}

fn check_whole(name: &TopicName) -> Result<(), BrokerError> {
    name.as_partition().map_or(Ok(()), |(topic, _)| {
        let reason = format!("{name} is a partition: its policies are those of {topic}");
        Err(BrokerError::Invalid(reason))
    })
}
