//! Namespaces named `tenant/cluster/namespace`. As in Pulsar, their metadata lies where that of a
//! namespace `tenant/cluster` would, so a tenant has one or the other and never both.

use super::{
    Broker, BrokerError,
    catalog::{namespace_path, tenant_path},
};
use crate::names::NamespaceName;

/// Stands for a cluster in the name of a namespace that is tied to none.
const GLOBAL: &str = "global";

impl Broker {
    /// The names of a tenant's namespaces, without the tenant.
    pub(super) async fn namespaces_below(&self, tenant: &str) -> Result<Vec<String>, BrokerError> {
        let (catalog, mut names) = (&self.0.catalog, Vec::new());
        for child in catalog.children(tenant).await? {
            let path = format!("{tenant}/{child}");
            let legacy = catalog.children(&path).await?;
            names.extend(legacy.iter().map(|local| format!("{child}/{local}")));
            if legacy.is_empty() && catalog.exists(&path).await? {
                names.push(child);
            }
        }
        Ok(names)
    }

    /// Whether a new namespace may have this name. The caller holds the tenancy lock.
    pub(super) async fn check_name_form(&self, name: &NamespaceName) -> Result<(), BrokerError> {
        let (catalog, local) = (&self.0.catalog, &self.config().network.cluster_name);
        let rival = match name.cluster() {
            None => {
                let legacy = catalog.children(&namespace_path(name)).await?;
                legacy.first().map(|child| format!("{name}/{child}"))
            }
            Some(cluster) if cluster == local || cluster == GLOBAL => {
                let path = format!("{}/{cluster}", tenant_path(name.tenant()));
                let exists = catalog.exists(&path).await?;
                exists.then(|| format!("{}/{cluster}", name.tenant()))
            }
            Some(cluster) => {
                return Err(BrokerError::Invalid(format!(
                    "namespace {name} names cluster {cluster}, which is neither {local} nor {GLOBAL}"
                )));
            }
        };
        rival.map_or(Ok(()), |rival| {
            let reason = format!("namespace {name} cannot exist beside namespace {rival}");
            Err(BrokerError::Invalid(reason))
        })
    }
}
