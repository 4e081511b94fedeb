//! Tenants and namespaces. Each change but a deletion is one metadata write.

mod deletion;
mod local;
mod references;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::local::{BookieAffinity, LocalPolicies};
pub use super::policies::PolicyOwner;
use super::{
    Broker, BrokerError, Policies, Tenant,
    bundles::Bundles,
    catalog::{self, TENANTS, namespace_path, tenant_path},
    locks::{self, Scope},
};
use crate::{
    metadata::{Expect, MetadataError, Version},
    names::{NamespaceName, check_entity_name},
    policy::{Layers, POLICIES, REPLICATION},
};

/// How often a namespace's node is read again when another writer has got in between.
const WRITE_ATTEMPTS: usize = 64;
/// True in the node of a namespace or tenant whose deletion has begun.
const DELETED: &str = "deleted";
const PROPERTIES: &str = "properties";

type Properties = BTreeMap<String, String>;
type Change<'a> = &'a (dyn Fn(&mut Policies) -> Result<(), BrokerError> + Sync);

/// What can be chosen for a new namespace. Empty fields take their defaults.
#[derive(Clone, Debug, Default)]
pub struct NamespaceSpec {
    pub bundles: u64,
    /// Overrides `bundles`.
    pub boundaries: Vec<u32>,
    pub properties: Properties,
    /// Declared policies, already checked but for what they name.
    pub policies: Policies,
}

impl NamespaceSpec {
    pub(super) fn into_policies(
        self,
        cluster: &str,
        default_bundles: u32,
    ) -> Result<Policies, BrokerError> {
        let bundles = match (self.boundaries.is_empty(), self.bundles) {
            (true, 0) => Bundles::even(default_bundles.into()),
            (true, count) => Bundles::even(count),
            (false, _) => Bundles::cut_at(self.boundaries),
        };
        let (mut policies, local) = (self.policies, json!([cluster]));
        policies.entry(REPLICATION.key).or_insert(local);
        policies.insert("bundles".into(), json!(bundles?));
        policies.insert(PROPERTIES.into(), json!(self.properties));
        Ok(policies)
    }
}

fn check_room(count: usize, limit: i64, setting: &str) -> Result<(), BrokerError> {
    if limit > 0 && count as i64 >= limit {
        let reason = format!("there is no room for another: {setting} is {limit}");
        return Err(BrokerError::Invalid(reason));
    }
    Ok(())
}

fn properties(name: &NamespaceName, record: &Policies) -> Result<Properties, BrokerError> {
    let stored = Option::deserialize(record.get(PROPERTIES).unwrap_or(&Value::Null));
    let stored = stored.map_err(|error| catalog::damaged(&namespace_path(name), error))?;
    Ok(stored.unwrap_or_default())
}

pub(super) fn missing(kind: &str, name: impl std::fmt::Display) -> BrokerError {
    BrokerError::NotFound(format!("{kind} {name} not found"))
}

pub(super) fn taken(kind: &str, name: impl std::fmt::Display) -> BrokerError {
    BrokerError::AlreadyExists(format!("{kind} {name} already exists"))
}

impl Broker {
    pub async fn tenants(&self) -> Result<Vec<String>, BrokerError> {
        Ok(self.0.catalog.children(TENANTS).await?)
    }

    pub async fn tenant(&self, name: &str) -> Result<Tenant, BrokerError> {
        check_entity_name("tenant", name)?;
        let found = self.0.catalog.read_cached(&tenant_path(name)).await?;
        Ok(found.ok_or_else(|| missing("tenant", name))?.0)
    }

    async fn read_tenant(&self, name: &str) -> Result<(Tenant, Version), BrokerError> {
        check_entity_name("tenant", name)?;
        let found = self.0.catalog.read(&tenant_path(name)).await?;
        found.ok_or_else(|| missing("tenant", name))
    }

    async fn check_allowed_clusters(&self, tenant: &Tenant) -> Result<(), BrokerError> {
        let known = self.clusters().await?;
        let allowed = &tenant.allowed_clusters;
        let reason = match allowed.iter().find(|name| !known.contains(name)) {
            Some(name) => format!("allowedClusters names {name:?}, which does not exist"),
            None if allowed.is_empty() => "allowedClusters cannot be empty".into(),
            None => return Ok(()),
        };
        Err(BrokerError::Invalid(reason))
    }

    pub async fn create_tenant(&self, name: String, info: Tenant) -> Result<(), BrokerError> {
        check_entity_name("tenant", &name)?;
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.check_allowed_clusters(&info).await?;
            let limit = broker.config().policies.max_tenants;
            if limit > 0 && !broker.0.catalog.exists(&tenant_path(&name)).await? {
                check_room(broker.tenants().await?.len(), limit, "maxTenants")?;
            }
            let created = broker.0.catalog.create(&tenant_path(&name), &info).await?;
            created.then_some(()).ok_or_else(|| taken("tenant", name))
        })
        .await
    }

    pub async fn update_tenant(&self, name: String, info: Tenant) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            let (mut stored, version) = broker.read_tenant(&name).await?;
            broker.check_allowed_clusters(&info).await?;
            let is_barred = |cluster: &str| !info.allowed_clusters.iter().any(|it| it == cluster);
            if let Some((_, cluster)) = broker.namespace_in(&name, is_barred).await? {
                let reason = format!("tenant {name} still has namespaces in cluster {cluster}");
                return Err(BrokerError::NotEmpty(reason));
            }
            stored.admin_roles = info.admin_roles;
            stored.allowed_clusters = info.allowed_clusters;
            let (path, expect) = (tenant_path(&name), Expect::Version(version));
            let written = broker.0.catalog.write(&path, &stored, expect).await;
            broker.grants_changed();
            Ok(written.map(drop)?)
        })
        .await
    }

    pub async fn namespaces(&self, tenant: &str) -> Result<Vec<NamespaceName>, BrokerError> {
        check_entity_name("tenant", tenant)?;
        let path = tenant_path(tenant);
        if !self.0.catalog.exists(&path).await? {
            return Err(missing("tenant", tenant));
        }
        let children = self.namespaces_below(&path).await?;
        let names = children.iter().map(|name| NamespaceName::new(tenant, name));
        let names: Result<_, _> = names.collect();
        names.map_err(|error| catalog::damaged(&path, error))
    }

    pub async fn policies(&self, name: &NamespaceName) -> Result<Policies, BrokerError> {
        let found = self.0.catalog.read_cached(&namespace_path(name)).await?;
        Ok(found.ok_or_else(|| missing("namespace", name))?.0)
    }

    pub(super) async fn read_namespace(
        &self,
        name: &NamespaceName,
    ) -> Result<(Policies, Version), BrokerError> {
        let found = self.0.catalog.read(&namespace_path(name)).await?;
        found.ok_or_else(|| missing("namespace", name))
    }

    /// Everything that is set on a namespace, as Pulsar shows it.
    pub async fn shown_policies(&self, name: &NamespaceName) -> Result<Policies, BrokerError> {
        let (config, local) = (self.config(), self.local_policies(name).await?);
        let layers = Layers::of_namespace(self.policies(name).await?, &config);
        let mut shown = layers.shown_whole(&config);
        shown.insert("bundles".into(), json!(local.bundles));
        shown.insert("migrated".into(), local.migrated.into());
        let grants =
            json!({ "namespace_auth": {}, "destination_auth": {}, "subscription_auth_roles": {} });
        for (key, unset) in [
            ("auth_policies", grants),
            ("latency_stats_sample_rate", json!({})),
            (PROPERTIES, json!({})),
            (DELETED, false.into()),
        ] {
            shown.entry(key).or_insert(unset);
        }
        Ok(shown)
    }

    /// One that is being deleted counts as gone, so nothing new gets into it.
    pub async fn check_namespace(&self, name: &NamespaceName) -> Result<(), BrokerError> {
        match self.is_marked(&namespace_path(name)).await? {
            Some(false) => Ok(()),
            Some(true) | None => Err(missing("namespace", name)),
        }
    }

    /// Asks the store, where a cache that is behind must not decide.
    pub(super) async fn namespace_is_gone(
        &self,
        name: &NamespaceName,
    ) -> Result<bool, BrokerError> {
        Ok(!self.0.catalog.exists(&namespace_path(name)).await?)
    }

    /// Keeps a namespace from being deleted.
    pub(super) async fn hold_namespace(
        &self,
        name: &NamespaceName,
    ) -> Result<locks::Shared, BrokerError> {
        let held = self.0.locks.shared(Scope::Namespace(name.clone())).await;
        self.check_namespace(name).await?;
        Ok(held)
    }

    /// Returns the record as it was before. The caller holds the namespace.
    pub(super) async fn change_namespace(
        &self,
        name: &NamespaceName,
        change: Change<'_>,
    ) -> Result<Policies, BrokerError> {
        let path = namespace_path(name);
        for _ in 0..WRITE_ATTEMPTS {
            let (before, version) = self.read_namespace(name).await?;
            let (mut record, expect) = (before.clone(), Expect::Version(version));
            change(&mut record)?;
            match self.0.catalog.write(&path, &record, expect).await {
                Err(MetadataError::Conflict(_)) => {}
                outcome => return Ok(outcome.map(|_| before)?),
            }
        }
        Err(MetadataError::Conflict(path).into())
    }

    pub async fn namespace_properties(
        &self,
        name: &NamespaceName,
    ) -> Result<Properties, BrokerError> {
        properties(name, &self.policies(name).await?)
    }

    /// Returns them as they were before.
    pub async fn change_namespace_properties(
        &self,
        name: NamespaceName,
        change: Box<dyn Fn(&mut Properties) + Send + Sync>,
    ) -> Result<Properties, BrokerError> {
        self.detach(|broker| async move {
            let _namespace = broker.hold_namespace(&name).await?;
            let change = |record: &mut Policies| {
                let mut all = properties(&name, record)?;
                change(&mut all);
                record.insert(PROPERTIES.into(), json!(all));
                Ok(())
            };
            properties(&name, &broker.change_namespace(&name, &change).await?)
        })
        .await
    }

    pub async fn create_namespace(
        &self,
        name: NamespaceName,
        spec: NamespaceSpec,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            let (tenant, config) = (name.tenant(), broker.config());
            let (info, local) = (broker.tenant(tenant).await?, &config.network.cluster_name);
            if info.other.get(DELETED) == Some(&Value::Bool(true)) {
                return Err(missing("tenant", tenant));
            }
            if !info.allowed_clusters.contains(local)
                && !spec.policies.contains_key(REPLICATION.key)
            {
                let reason = format!("the allowedClusters of tenant {tenant} lack {local}");
                return Err(BrokerError::Invalid(reason));
            }
            broker.check_name_form(&name).await?;
            let policies = spec.into_policies(local, config.policies.default_bundles)?;
            let path = namespace_path(&name);
            for policy in POLICIES {
                if let Some(value) = policies.get(policy.key) {
                    broker.check_references(&name, policy, value).await?;
                }
            }
            let limit = config.policies.max_namespaces_per_tenant;
            if limit > 0 && !broker.0.catalog.exists(&path).await? {
                let count = broker.namespaces(tenant).await?.len();
                check_room(count, limit, "maxNamespacesPerTenant")?;
            }
            let created = broker.0.catalog.create(&path, &policies).await?;
            created
                .then_some(())
                .ok_or_else(|| taken("namespace", name))
        })
        .await
    }
}
