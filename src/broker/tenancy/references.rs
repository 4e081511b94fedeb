//! The clusters and resource groups that a policy names.

use serde_json::Value;

use crate::{
    broker::{Broker, BrokerError},
    names::NamespaceName,
    policy::{ALLOWED_CLUSTERS, Policy, REPLICATION, Refers},
};

impl Broker {
    /// For a value that is about to be set in this namespace, which need not exist yet.
    pub(in crate::broker) async fn check_references(
        &self,
        namespace: &NamespaceName,
        policy: &Policy,
        value: &Value,
    ) -> Result<(), BrokerError> {
        match policy.refers {
            Refers::Nothing => Ok(()),
            Refers::Clusters => self.check_clusters(namespace.tenant(), policy, value).await,
            Refers::ResourceGroup => match self
                .resource_group(value.as_str().unwrap_or_default())
                .await
            {
                Err(BrokerError::NotFound(reason)) => Err(BrokerError::Invalid(reason)),
                found => found.map(drop),
            },
        }
    }

    /// Pulsar answers 403 for a cluster that cannot be used.
    async fn check_clusters(
        &self,
        tenant: &str,
        policy: &Policy,
        value: &Value,
    ) -> Result<(), BrokerError> {
        let named = Vec::from_iter(
            value
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        );
        let (known, info) = (self.clusters().await?, self.tenant(tenant).await?);
        for name in &named {
            let fault =
                match [&known, &info.allowed_clusters].map(|it| it.iter().any(|it| it == name)) {
                    [true, true] => continue,
                    [false, _] => "does not exist".to_owned(),
                    [true, false] => format!("is not among the allowedClusters of tenant {tenant}"),
                };
            let reason = format!("{} names cluster {name:?}, which {fault}", policy.key);
            return Err(BrokerError::Forbidden(reason));
        }
        let local = &*self.config().network.cluster_name.clone();
        if policy.key == REPLICATION.key && named != [local] {
            return Err(BrokerError::Unsupported(
                "replication_clusters other than this one",
            ));
        }
        if policy.key == ALLOWED_CLUSTERS.key && !named.contains(&local) {
            let reason = format!(
                "{} must include {local}, which holds the namespace",
                policy.key
            );
            return Err(BrokerError::Invalid(reason));
        }
        Ok(())
    }
}
