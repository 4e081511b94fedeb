//! Tenants and namespaces. Each change is one metadata write, and nothing is deleted
//! while it has children.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Broker, BrokerError, Policies, Tenant,
    catalog::{self, TENANTS, namespace_path, tenant_path},
    locks::Scope,
};
use crate::{
    metadata::{Expect, Version},
    names::{NamespaceName, check_entity_name},
};

const DEFAULT_BUNDLES: u64 = 4;
const MAX_BUNDLES: u64 = 4096;

/// What can be chosen for a new namespace. Empty fields take their defaults.
#[derive(Clone, Debug, Default)]
pub struct NamespaceSpec {
    pub clusters: Vec<String>,
    pub bundles: u64,
    /// Overrides `bundles`.
    pub boundaries: Vec<u32>,
    pub properties: BTreeMap<String, String>,
    /// Declared policies, already checked.
    pub policies: Policies,
}

impl NamespaceSpec {
    pub(super) fn into_policies(self, cluster: &str) -> Result<Policies, BrokerError> {
        if self.clusters.iter().any(|other| other != cluster) {
            return Err(BrokerError::Unsupported(
                "replication_clusters other than this one",
            ));
        }
        let mut boundaries = self.boundaries;
        if self.bundles.max(boundaries.len().saturating_sub(1) as u64) > MAX_BUNDLES {
            let limit = format!("a namespace has at most {MAX_BUNDLES} bundles");
            return Err(BrokerError::Invalid(limit));
        }
        if boundaries.is_empty() {
            let count = match self.bundles {
                0 => DEFAULT_BUNDLES,
                count => count,
            };
            boundaries.extend((0..count).map(|index| (index * ((1 << 32) / count)) as u32));
        }
        boundaries.extend([0, u32::MAX]);
        boundaries.sort_unstable();
        boundaries.dedup();
        let spelled: Vec<_> = boundaries.iter().map(|at| format!("{at:#010x}")).collect();
        let bundles = json!({ "boundaries": spelled, "numBundles": spelled.len() - 1 });
        let mut policies = self.policies;
        policies.extend([
            ("replication_clusters".into(), json!([cluster])),
            ("bundles".into(), bundles),
            ("properties".into(), json!(self.properties)),
        ]);
        Ok(policies)
    }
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
        Ok(self.read_tenant(name).await?.0)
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
            let _turn = broker.0.tenancy.lock().await;
            broker.check_allowed_clusters(&info).await?;
            let created = broker.0.catalog.create(&tenant_path(&name), &info).await?;
            created.then_some(()).ok_or_else(|| taken("tenant", name))
        })
        .await
    }

    pub async fn update_tenant(&self, name: String, info: Tenant) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            let (mut stored, version) = broker.read_tenant(&name).await?;
            broker.check_allowed_clusters(&info).await?;
            let local = &broker.config().network.cluster_name;
            if !info.allowed_clusters.contains(local) && !broker.namespaces(&name).await?.is_empty()
            {
                let reason = format!("tenant {name} still has namespaces in cluster {local}");
                return Err(BrokerError::NotEmpty(reason));
            }
            stored.admin_roles = info.admin_roles;
            stored.allowed_clusters = info.allowed_clusters;
            let (path, expect) = (tenant_path(&name), Expect::Version(version));
            broker.0.catalog.write(&path, &stored, expect).await?;
            Ok(())
        })
        .await
    }

    pub async fn delete_tenant(&self, name: String) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            if let Some(namespace) = broker.namespaces(&name).await?.first() {
                let reason = format!("tenant {name} still has namespaces, such as {namespace}");
                return Err(BrokerError::NotEmpty(reason));
            }
            Ok(broker.0.catalog.remove(&tenant_path(&name)).await?)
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
        Ok(self.read_namespace(name).await?.0)
    }

    pub(super) async fn read_namespace(
        &self,
        name: &NamespaceName,
    ) -> Result<(Policies, Version), BrokerError> {
        let found = self.0.catalog.read(&namespace_path(name)).await?;
        found.ok_or_else(|| missing("namespace", name))
    }

    pub async fn check_namespace(&self, name: &NamespaceName) -> Result<(), BrokerError> {
        let exists = self.0.catalog.exists(&namespace_path(name)).await?;

        exists
            .then_some(())
            .ok_or_else(|| missing("namespace", name))
    }

    pub async fn create_namespace(
        &self,
        name: NamespaceName,
        spec: NamespaceSpec,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            let (tenant, local) = (name.tenant(), &broker.config().network.cluster_name);
            if !broker
                .tenant(tenant)
                .await?
                .allowed_clusters
                .contains(local)
            {
                let reason = format!("the allowedClusters of tenant {tenant} lack {local}");
                return Err(BrokerError::Invalid(reason));
            }
            broker.check_name_form(&name).await?;
            let (path, policies) = (namespace_path(&name), spec.into_policies(local)?);
            let created = broker.0.catalog.create(&path, &policies).await?;
            created
                .then_some(())
                .ok_or_else(|| taken("namespace", name))
        })
        .await
    }

    pub async fn delete_namespace(&self, name: NamespaceName) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            // Checked first too, so that a refusal does not hold up the namespace's topics.
            broker.check_no_topics(&name).await?;
            let scope = Scope::Namespace(name.clone());
            let _namespace = broker.0.locks.exclusive(scope).await;
            broker.check_no_topics(&name).await?;
            for topic in broker.unsettled() {
                if *topic.namespace() == name {
                    broker.roll_forward(&topic).await?;
                }
            }
            broker.delete_namespace_schemas(&name).await?;
            let _turn = broker.0.tenancy.lock().await;
            Ok(broker.0.catalog.remove(&namespace_path(&name)).await?)
        })
        .await
    }

    async fn check_no_topics(&self, name: &NamespaceName) -> Result<(), BrokerError> {
        match self.all_topics(name).await?.first() {
            Some(topic) => Err(BrokerError::NotEmpty(format!(
                "namespace {name} still has topics, such as {topic}"
            ))),
            None => Ok(()),
        }
    }
}
