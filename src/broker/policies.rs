//! Stored policies, and how they reach topics.
//!
//! Whoever acts on a topic's policies holds the topic from before reading them. A change is written
//! first, and then takes each topic that is loaded or held. So a topic either loads with the new
//! value or is told of it before the change returns, and a slow topic holds up no other.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    Broker, BrokerError, TopicKind,
    agenda::Agenda,
    catalog::{FORMAT, topic_policies_path},
    lifecycle::for_all,
    locks::Scope,
    registry::{missing, whole_topic},
    replication::stamp,
};
use crate::{
    metadata::Expect,
    names::{NamespaceName, SubscriptionName, TopicName},
    policy::{Layers, Level, Placement, Policy, PolicyError, Record, Refers, TopicPolicy},
};

/// What the broker keeps in memory for policies.
#[derive(Default)]
pub(super) struct PolicyState {
    agenda: Mutex<Agenda>,
    /// Topics that load one after another mostly have the same, and then share it.
    latest: Mutex<Option<Arc<TopicPolicy>>>,
    /// Wakes the sweeper.
    pub changed: Notify,
    /// Wakes the sweeper when a namespace or tenant is left half deleted.
    pub half_deleted: Notify,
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

/// Who has a policy.
#[derive(Clone)]
pub enum PolicyOwner {
    Namespace(NamespaceName),
    /// The level is one of a topic's two. The subscription is for a policy that has one for each.
    Topic(TopicName, Level, Option<SubscriptionName>),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TopicRecord {
    format: u32,
    policies: Record,
    #[serde(default, skip_serializing_if = "Record::is_empty")]
    global: Record,
}

impl TopicRecord {
    /// `None` if the topic has no policies.
    pub fn of(layers: Layers) -> Option<Self> {
        let (format, policies, global) = (FORMAT, layers.topic, layers.global);
        (!policies.is_empty() || !global.is_empty()).then_some(Self {
            format,
            policies,
            global,
        })
    }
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
        let resolved = resolved.map_err(|it| unreadable(topic, it))?;
        let affinity = self.affinity(topic.namespace()).await?.map(Arc::new);
        let placement = match topic.stays_in_its_cluster() {
            true => Placement::default(),
            false => Placement {
                migration: self.migration_target(topic.namespace()).await?,
                ..resolved.placement
            },
        };
        let resolved = TopicPolicy {
            affinity,
            placement,
            ..resolved
        };
        let mut latest = self.0.policies.latest.lock();
        let same = latest.take().filter(|it| **it == resolved);
        Ok(latest
            .insert(same.unwrap_or_else(|| Arc::new(resolved)))
            .clone())
    }

    pub(super) async fn read_layers(&self, topic: &TopicName) -> Result<Layers, BrokerError> {
        let path = topic_policies_path(&whole_topic(topic));
        let stored = self.0.catalog.read_own_cached::<TopicRecord>(&path).await?;
        let stored = stored.map(|(it, _)| it).unwrap_or_default();
        Ok(Layers {
            topic: stored.policies,
            global: stored.global,
            ..Layers::of_namespace(self.policies(topic.namespace()).await?, &self.config())
        })
    }

    /// What the owner has set or, if `applied`, what holds for it. It may be `null`.
    pub async fn get_policy(
        &self,
        owner: &PolicyOwner,
        policy: &Policy,
        applied: bool,
    ) -> Result<Value, BrokerError> {
        let config = self.config();
        let (name, level, layers) = match owner {
            PolicyOwner::Namespace(name) => {
                let layers = Layers::of_namespace(self.policies(name).await?, &config);
                (name.to_string(), Level::Namespace, layers)
            }
            PolicyOwner::Topic(name, level, subscription) => {
                check_whole(name)?;
                self.kind(name).await?;
                let mut layers = self.read_layers(name).await?;
                layers.subscription.clone_from(subscription);
                (name.to_string(), *level, layers)
            }
        };
        let value = match applied {
            true => layers.applied(level, policy, &config, self.0.quorum),
            false => layers.shown(level, policy, &config),
        };
        value.map_err(|error| unreadable(name, error))
    }

    /// `value` comes from `Policy::accept`.
    pub async fn set_policy(
        &self,
        owner: PolicyOwner,
        policy: &'static Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            match owner {
                PolicyOwner::Namespace(name) => broker.set_on_namespace(name, policy, value).await,
                PolicyOwner::Topic(name, level, subscription) => {
                    (broker.set_on_topic(name, level, subscription, policy, value)).await
                }
            }
        })
        .await
    }

    async fn set_on_namespace(
        &self,
        name: NamespaceName,
        policy: &Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        let written = self.write_namespace_policy(&name, policy, value).await;
        match written {
            // The Go admin client compares these words.
            Err(BrokerError::NotFound(_)) => {
                let tenant = self.tenant(name.tenant()).await;
                let kind = tenant.map_or("Tenant", |_| "Namespace");
                return Err(BrokerError::NotFound(format!("{kind} does not exist")));
            }
            // A write that reports a failure may still have been made.
            Ok(()) | Err(BrokerError::Metadata(_)) => {}
            Err(_) => return written,
        }
        self.grants_changed();
        self.tell_topics(Some(&name)).await;
        (self.0.policies).change(|agenda| agenda.namespaces.insert(name));
        written
    }

    async fn write_namespace_policy(
        &self,
        name: &NamespaceName,
        policy: &Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        let _namespace = self.hold_namespace(name).await?;
        let config = self.config();
        // What the value names must still exist when it is written.
        let _turn = match policy.refers {
            Refers::Nothing => None,
            Refers::Clusters | Refers::ResourceGroup => Some(self.tenancy_turn().await?),
        };
        if let Some(value) = &value {
            self.check_references(name, policy, value).await?;
        }
        self.change_namespace(name, &|record| {
            let mut layers = Layers::of_namespace(std::mem::take(record), &config);
            layers.set(Level::Namespace, policy, value.clone());
            if value.is_some() {
                (layers.check_after_setting(Level::Namespace, policy)).map_err(refused)?;
            }
            *record = layers.namespace;
            Ok(())
        })
        .await
        .map(drop)
    }

    async fn set_on_topic(
        &self,
        name: TopicName,
        level: Level,
        subscription: Option<SubscriptionName>,
        policy: &Policy,
        value: Option<Value>,
    ) -> Result<(), BrokerError> {
        if let Some(value) = &value {
            check_whole(&name)?;
            self.kind(&name).await?;
            (self.check_references(name.namespace(), policy, value)).await?;
        }
        let mut others = BTreeSet::new();
        let change = |layers: &mut Layers| {
            let (sets, before) = (value.is_some(), layers.clusters(Level::Topic));
            layers.subscription = subscription;
            layers.set(level, policy, value);
            if sets {
                layers.check_after_setting(level, policy).map_err(refused)?;
            }
            if level == Level::Global {
                // A cluster that the change leaves out has to hear of it too.
                let lists = [
                    before,
                    layers.clusters(Level::Topic),
                    layers.clusters(Level::Namespace),
                ];
                others.extend(
                    lists
                        .into_iter()
                        .flatten()
                        .flatten()
                        .filter(|it| *it != layers.cluster),
                );
                stamp(layers, !others.is_empty(), self.clock().now_ms());
            }
            Ok(true)
        };
        self.change_topic_policies(&name, change).await?;
        self.tell_clusters(&name, others).await
    }

    /// `change` says whether there is anything to write.
    pub(super) async fn change_topic_policies(
        &self,
        name: &TopicName,
        change: impl FnOnce(&mut Layers) -> Result<bool, BrokerError>,
    ) -> Result<(), BrokerError> {
        check_whole(name)?;
        let _hold = self.own(name).await?;
        let kind = self.find(name).await?.ok_or_else(|| missing(name))?;
        let (logs, mut layers) = (kind.logs(name)?, self.read_layers(name).await?);
        if !change(&mut layers)? {
            return Ok(());
        }
        let has_some = !layers.topic.is_empty() || !layers.global.is_empty();
        if has_some && kind == TopicKind::Plain && !name.is_persistent() {
            // Without a record it would end unseen, and leave its policies to the next of its name.
            self.store_non_persistent(name).await?;
        }
        self.store_and_tell(name, layers, logs).await
    }

    /// Unsets both of a topic's sets, even if they cannot be read.
    pub async fn clear_policies(&self, name: TopicName) -> Result<(), BrokerError> {
        check_whole(&name)?;
        self.detach(|broker| async move {
            let _hold = broker.own(&name).await?;
            let kind = broker.find(&name).await?.ok_or_else(|| missing(&name))?;
            let logs = kind.logs(&name)?;
            broker.store_and_tell(&name, Layers::default(), logs).await
        })
        .await
    }

    /// The logs are told even if the write fails, since it may have been carried out.
    async fn store_and_tell(
        &self,
        name: &TopicName,
        layers: Layers,
        logs: Vec<TopicName>,
    ) -> Result<(), BrokerError> {
        let written = self.write_topic_policies(name, layers).await;
        self.visit_soon(&logs, Duration::ZERO);
        self.tell_loaded(name, logs).await;
        written
    }

    /// The caller owns the topic, so there is no other writer.
    async fn write_topic_policies(
        &self,
        name: &TopicName,
        layers: Layers,
    ) -> Result<(), BrokerError> {
        let path = topic_policies_path(name);
        let Some(record) = TopicRecord::of(layers) else {
            return Ok(self.0.catalog.remove(&path).await?);
        };
        self.0.catalog.write(&path, &record, Expect::Any).await?;
        Ok(())
    }

    /// After the broker's settings have changed. Topics that are not loaded get a visit.
    pub(super) async fn refresh_policies(&self) {
        self.tell_topics(None).await;
        let all = self.all_namespaces().await;
        (self.0.policies).change(|agenda| agenda.namespaces.extend(all));
    }

    /// Returns once no topic of the namespace, or of any, goes by what was stored before.
    async fn tell_topics(&self, namespace: Option<&NamespaceName>) {
        if self.is_clustered() {
            return self
                .retell(|log| namespace.is_none_or(|it| it == log.namespace()))
                .await;
        }
        // In this order, a load that ends meanwhile is seen by one or the other.
        let busy = self.0.locks.busy_topics();
        let loaded = self.loaded().into_iter().map(|(log, _)| whole_topic(&log));
        let names = busy.into_iter().chain(loaded);
        let names = names.filter(|name| namespace.is_none_or(|it| it == name.namespace()));
        let tell = |name: TopicName| async move {
            let _topic = self.0.locks.exclusive(Scope::Topic(name.clone())).await;
            let logs = match self.read_partitioned(&name).await {
                Ok(Some(topic)) => TopicKind::Partitioned(topic).logs(&name),
                Ok(None) => Ok(vec![name.clone()]),
                Err(error) => Err(error),
            };
            let logs = logs.unwrap_or_else(|_| {
                let loaded = self.loaded().into_iter().map(|(log, _)| log);
                loaded.filter(|log| whole_topic(log) == name).collect()
            });
            self.tell_loaded(&name, logs).await;
        };
        for_all(Vec::from_iter(BTreeSet::from_iter(names)), tell).await;
    }

    /// The same under each log's lock alone, since a topic's may be waiting for another broker.
    pub(super) async fn retell(&self, wanted: impl Fn(&TopicName) -> bool) {
        // In this order, a load that ends meanwhile is seen by one or the other.
        let logs = self
            .0
            .locks
            .busy_logs()
            .into_iter()
            .chain(self.loaded().into_iter().map(|it| it.0));
        let tell = |log: TopicName| async move {
            let _log = self.0.locks.exclusive(Scope::Log(log.clone())).await;
            self.tell_loaded(&log, vec![log.clone()]).await;
        };
        for_all(
            Vec::from_iter(BTreeSet::from_iter(logs.filter(wanted))),
            tell,
        )
        .await;
    }

    /// The caller owns the topic that has these logs.
    async fn tell_loaded(&self, name: &TopicName, logs: Vec<TopicName>) {
        let policy = self.resolve_policy(name).await;
        for log in logs {
            match (self.if_loaded(&log), &policy) {
                (None, _) => {}
                (Some(topic), Ok(policy)) => topic.set_policy(policy.clone()),
                // Left running, it could delete what the new policy keeps.
                (Some(_), Err(error)) => {
                    tracing::error!("unloading {log}: {error}");
                    self.unload_or_log(&log).await;
                }
            }
        }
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
