//! Resource quotas: the load that a balancer should expect of a bundle. They limit nothing.

use serde::{Deserialize, Serialize};

use crate::{
    broker::{Broker, BrokerError, locks::Scope},
    names::NamespaceName,
};

const QUOTAS: &str = "/loadbalance/resource-quota";

/// Pulsar's `ResourceQuota`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    #[serde(default)]
    msg_rate_in: f64,
    #[serde(default)]
    msg_rate_out: f64,
    #[serde(default)]
    bandwidth_in: f64,
    #[serde(default)]
    bandwidth_out: f64,
    #[serde(default)]
    memory: f64,
    #[serde(default = "is_dynamic_unless_told")]
    dynamic: bool,
}

fn is_dynamic_unless_told() -> bool {
    true
}

/// Pulsar's, until a default is set.
const INITIAL: ResourceQuota = ResourceQuota {
    msg_rate_in: 40.0,
    msg_rate_out: 120.0,
    bandwidth_in: 100_000.0,
    bandwidth_out: 300_000.0,
    memory: 80.0,
    dynamic: true,
};

impl ResourceQuota {
    fn check(&self) -> Result<(), BrokerError> {
        let rates = [self.msg_rate_in, self.msg_rate_out];
        let sizes = [self.bandwidth_in, self.bandwidth_out, self.memory];
        if rates.iter().chain(&sizes).any(|figure| *figure < 0.0) {
            let reason = "the figures of a resource quota cannot be negative";
            return Err(BrokerError::Invalid(reason.to_owned()));
        }
        Ok(())
    }
}

fn default_path() -> String {
    format!("{QUOTAS}/default")
}

impl Broker {
    pub async fn default_resource_quota(&self) -> Result<ResourceQuota, BrokerError> {
        Ok(self.read_record(&default_path()).await?.unwrap_or(INITIAL))
    }

    pub async fn set_default_resource_quota(
        &self,
        quota: ResourceQuota,
    ) -> Result<(), BrokerError> {
        quota.check()?;
        self.detach(|broker| async move { broker.write_record(&default_path(), &quota).await })
            .await
    }

    /// The bundle's own, or else the default.
    pub async fn resource_quota(
        &self,
        namespace: &NamespaceName,
        bundle: &str,
    ) -> Result<ResourceQuota, BrokerError> {
        let path = self.quota_path(namespace, bundle).await?;
        match self.read_record(&path).await? {
            Some(quota) => Ok(quota),
            None => self.default_resource_quota().await,
        }
    }

    pub async fn set_resource_quota(
        &self,
        namespace: NamespaceName,
        bundle: String,
        quota: Option<ResourceQuota>,
    ) -> Result<(), BrokerError> {
        quota.as_ref().map(ResourceQuota::check).transpose()?;
        self.detach(|broker| async move {
            let scope = Scope::Namespace(namespace.clone());
            let _namespace = broker.0.locks.shared(scope).await;
            let path = broker.quota_path(&namespace, &bundle).await?;
            match quota {
                Some(quota) => broker.write_record(&path, &quota).await,
                None => Ok(broker.0.catalog.remove(&path).await?),
            }
        })
        .await
    }

    async fn quota_path(
        &self,
        namespace: &NamespaceName,
        bundle: &str,
    ) -> Result<String, BrokerError> {
        let bundle = self.bundles(namespace).await?.find(bundle)?;
        Ok(format!("{QUOTAS}/{namespace}/{bundle}"))
    }

    /// A step of deleting a namespace. It may be repeated.
    pub(in crate::broker) async fn delete_resource_quotas(
        &self,
        namespace: &NamespaceName,
    ) -> Result<(), BrokerError> {
        let folder = format!("{QUOTAS}/{namespace}");
        for bundle in self.0.catalog.children(&folder).await? {
            self.0.catalog.remove(&format!("{folder}/{bundle}")).await?;
        }
        Ok(())
    }
}
