//! Deleting namespaces and tenants. One write marks the node, after which nothing new gets in.
//! Steps that can be repeated then empty it, after a crash too, and the node goes last.

use std::time::Duration;

use serde::Deserialize;

use super::{DELETED, missing};
use crate::{
    broker::{
        Broker, BrokerError, Policies, TopicKind,
        catalog::{local_policies_path, namespace_path, partitioned_folder, tenant_path},
        cluster_locks::{ClusterLock, LockName},
        following::Drain,
        intent::Action,
        lifecycle::for_all,
        locks::{Exclusive, Scope},
    },
    metadata::Expect,
    names::{Domain, NamespaceName, TopicName},
};

/// Beside the mark, until every broker has confirmed that it adds nothing more.
const ONLY_IF_EMPTY: &str = "gemingaDeleteOnlyIfEmpty";
const RETRY_AFTER: Duration = Duration::from_secs(10);

fn check_allowed(is_on: bool, what: &str, setting: &str) -> Result<(), BrokerError> {
    let reason =
        || format!("forced deletion of a {what} is not allowed: empty it, or set {setting}");
    is_on
        .then_some(())
        .ok_or_else(|| BrokerError::NotAllowed(reason()))
}

fn not_empty(name: &NamespaceName, topic: &TopicName) -> BrokerError {
    BrokerError::NotEmpty(format!(
        "namespace {name} still has topics, such as {topic}"
    ))
}

impl Broker {
    /// `None` if there is no such node. A damaged one is not marked.
    pub(in crate::broker) async fn is_marked(
        &self,
        path: &str,
    ) -> Result<Option<bool>, BrokerError> {
        #[derive(Deserialize)]
        struct Mark {
            #[serde(default)]
            deleted: bool,
        }
        let node = self.0.catalog.store().get_cached(path).await?;
        Ok(node.map(|it| serde_json::from_slice(&it.data).is_ok_and(|it: Mark| it.deleted)))
    }

    /// What is lost of a node that cannot be read would go in any case.
    async fn mark(&self, path: &str, only_if_empty: bool) -> Result<(), BrokerError> {
        let record = self.0.catalog.read::<Policies>(path).await.ok().flatten();
        let mut record = record.map(|(it, _)| it).unwrap_or_default();
        record.insert(DELETED.into(), true.into());
        if only_if_empty {
            record.insert(ONLY_IF_EMPTY.into(), true.into());
        }
        self.0.catalog.write(path, &record, Expect::Any).await?;
        Ok(())
    }

    fn check_namespace_forcible(&self) -> Result<(), BrokerError> {
        let is_on = self.config().policies.force_delete_namespace_allowed;
        check_allowed(is_on, "namespace", "forceDeleteNamespaceAllowed")
    }

    pub async fn delete_namespace(&self, name: NamespaceName) -> Result<(), BrokerError> {
        self.detach(|broker| async move { broker.end_namespace(&name, false).await })
            .await
    }

    /// With all its topics, whose clients are disconnected.
    pub async fn force_delete_namespace(&self, name: NamespaceName) -> Result<(), BrokerError> {
        self.check_namespace_forcible()?;
        self.detach(|broker| async move { broker.end_namespace(&name, true).await })
            .await
    }

    async fn end_namespace(&self, name: &NamespaceName, force: bool) -> Result<(), BrokerError> {
        // Checked first too, so that a refusal does not hold up the namespace's topics.
        self.check_deletable(name, force).await?;
        let _namespace = self.own_namespace(name).await?;
        self.check_deletable(name, force).await?;
        self.noting_failure(self.remove_namespace(name, !force).await)
    }

    async fn own_namespace(
        &self,
        name: &NamespaceName,
    ) -> Result<(ClusterLock, Exclusive), BrokerError> {
        let everywhere = self.cluster_lock(LockName::Namespace(name)).await?;
        Ok((
            everywhere,
            self.0.locks.exclusive(Scope::Namespace(name.clone())).await,
        ))
    }

    /// Waits until no other broker adds to a marked namespace. If one has got a topic in, and the
    /// deletion was not forced, the mark is taken back.
    async fn confirm_mark(&self, name: &NamespaceName, is_forced: bool) -> Result<(), BrokerError> {
        for (_, drained) in self
            .ask_others(Drain {
                namespace: name.clone(),
            })
            .await
        {
            drained?;
        }
        if !self
            .read_namespace(name)
            .await?
            .0
            .contains_key(ONLY_IF_EMPTY)
        {
            return Ok(());
        }
        let newcomer = if is_forced {
            None
        } else {
            self.stored_topics(name, &Domain::ALL).await?.pop()
        };
        self.change_namespace(name, &|record| {
            record.remove(ONLY_IF_EMPTY);
            record.insert(DELETED.into(), newcomer.is_none().into());
            Ok(())
        })
        .await?;
        newcomer.map_or(Ok(()), |topic| Err(not_empty(name, &topic)))
    }

    /// With a shared configuration store, the namespace would go from under another cluster's topics.
    async fn check_unshared(&self, name: &NamespaceName) -> Result<(), BrokerError> {
        let config = self.config();
        if config.configuration_store().is_none() {
            return Ok(());
        }
        let other = self
            .clusters_of(name)
            .await?
            .into_iter()
            .find(|it| *it != config.network.cluster_name);
        other.map_or(Ok(()), |other| {
            Err(BrokerError::InUse(format!(
                "namespace {name} is still in cluster {other}"
            )))
        })
    }

    async fn check_deletable(&self, name: &NamespaceName, force: bool) -> Result<(), BrokerError> {
        let is_marked = self.is_marked(&namespace_path(name)).await?;
        if is_marked.ok_or_else(|| missing("namespace", name))? {
            return Ok(());
        }
        self.check_unshared(name).await?;
        if force {
            return Ok(());
        }
        self.all_topics(name)
            .await?
            .first()
            .map_or(Ok(()), |topic| Err(not_empty(name, topic)))
    }

    /// The caller has the namespace to itself.
    async fn remove_namespace(
        &self,
        name: &NamespaceName,
        only_if_empty: bool,
    ) -> Result<(), BrokerError> {
        let (catalog, path) = (&self.0.catalog, namespace_path(name));
        let is_tentative =
            only_if_empty && self.is_clustered() && self.is_marked(&path).await? != Some(true);
        let marked = self.mark(&path, is_tentative).await;
        if self.is_clustered() {
            marked.clone()?;
            self.confirm_mark(name, !only_if_empty).await?;
        }
        // Even if the mark is in doubt: a loaded topic would go on confirming messages.
        let loaded = self.loaded().into_iter().map(|(log, _)| log);
        let loaded = Vec::from_iter(loaded.filter(|log| log.namespace() == name));
        let unloaded = for_all(
            loaded,
            |log| async move { self.unload_here(&log, true).await },
        )
        .await;
        unloaded
            .into_iter()
            .chain([marked])
            .collect::<Result<(), _>>()?;
        for domain in Domain::ALL {
            let folder = partitioned_folder(name, domain);
            self.remove_topics(self.names_in(&folder, name, domain).await?)
                .await?;
        }
        self.remove_topics(self.logs().list(name).await?).await?;
        self.remove_topics(self.non_persistent_topics(name).await?)
            .await?;
        for topic in self.unsettled().iter().filter(|it| it.namespace() == name) {
            self.roll_forward(topic).await?;
        }
        self.delete_functions_of(name).await?;
        self.delete_namespace_schemas(name).await?;
        self.delete_resource_quotas(name).await?;
        catalog.remove(&local_policies_path(name)).await?;
        let _turn = self.tenancy_turn().await?;
        let removed = catalog.remove(&path).await;
        // A watcher would otherwise be told of the topics of the next namespace of this name.
        self.grants_changed();
        Ok(removed?)
    }

    async fn remove_topics(&self, names: Vec<TopicName>) -> Result<(), BrokerError> {
        let remove = |name: TopicName| async move {
            let kind = self.read_partitioned(&name).await?;
            let logs = kind
                .map_or(TopicKind::Plain, TopicKind::Partitioned)
                .logs(&name)?;
            self.commit(&name, Action::DeleteTopic, &logs).await
        };
        for_all(names, remove).await.into_iter().collect()
    }

    pub async fn delete_tenant(&self, name: String) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.remove_tenant(&name).await
        })
        .await
    }

    /// With all its namespaces and their topics.
    pub async fn force_delete_tenant(&self, name: String) -> Result<(), BrokerError> {
        let is_on = self.config().policies.force_delete_tenant_allowed;
        check_allowed(is_on, "tenant", "forceDeleteTenantAllowed")?;
        self.detach(|broker| async move {
            let turn = broker.tenancy_turn().await?;
            for namespace in broker.namespaces(&name).await? {
                broker.check_namespace_forcible()?;
                broker.check_unshared(&namespace).await?;
            }
            broker.noting_failure(broker.mark(&tenant_path(&name), false).await)?;
            drop(turn);
            broker.noting_failure(broker.empty_tenant(&name).await)
        })
        .await
    }

    async fn empty_tenant(&self, name: &str) -> Result<(), BrokerError> {
        for namespace in self.namespaces(name).await? {
            let _namespace = self.own_namespace(&namespace).await?;
            // Another deletion may have ended meanwhile, and the name been taken again.
            if self.is_marked(&tenant_path(name)).await? != Some(true) {
                return Ok(());
            }
            if self.0.catalog.exists(&namespace_path(&namespace)).await? {
                self.remove_namespace(&namespace, false).await?;
            }
        }
        let _turn = self.tenancy_turn().await?;
        if self.is_marked(&tenant_path(name)).await? != Some(true) {
            return Ok(());
        }
        self.remove_tenant(name).await
    }

    /// The caller holds the tenancy.
    async fn remove_tenant(&self, name: &str) -> Result<(), BrokerError> {
        if let Some(namespace) = self.namespaces(name).await?.first() {
            let reason = format!("tenant {name} still has namespaces, such as {namespace}");
            return Err(BrokerError::NotEmpty(reason));
        }
        let removed = self.0.catalog.remove(&tenant_path(name)).await;
        self.grants_changed();
        removed?;
        self.forget_storage_quota(name).await
    }

    fn noting_failure(&self, outcome: Result<(), BrokerError>) -> Result<(), BrokerError> {
        outcome.inspect_err(|_| self.0.policies.half_deleted.notify_one())
    }

    /// The sweeper's part: what a crash or a failed step has left half deleted.
    pub(in crate::broker) async fn finish_deletions(&self) {
        loop {
            let finished = self.detach(|broker| async move { broker.resume_deletions().await });
            match finished.await {
                Ok(()) => self.0.policies.half_deleted.notified().await,
                Err(error) => tracing::warn!("a deletion is unfinished, to be retried: {error}"),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn resume_deletions(&self) -> Result<(), BrokerError> {
        let mut outcome = Ok(());
        for name in self.all_namespaces().await {
            let path = namespace_path(&name);
            if self.is_marked(&path).await? == Some(true) {
                let _namespace = self.own_namespace(&name).await?;
                if self.is_marked(&path).await? == Some(true) {
                    outcome = self.remove_namespace(&name, true).await.and(outcome);
                }
            }
        }
        for name in self.tenants().await? {
            if self.is_marked(&tenant_path(&name)).await? == Some(true) {
                outcome = self.empty_tenant(&name).await.and(outcome);
            }
        }
        outcome
    }
}
