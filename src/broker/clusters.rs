//! Clusters, and what is recorded about their brokers and bookies.

use super::{
    Broker, BrokerError, Cluster,
    catalog::{CLUSTERS, cluster_path},
    tenancy::{missing, taken},
};
use crate::{
    metadata::{Expect, Version},
    names::check_entity_name,
};

/// The fields of Pulsar's `ClusterData` that an update replaces, by prefix.
const CLUSTER_FIELDS: [&str; 8] = [
    "serviceUrl",
    "brokerServiceUrl",
    "brokerClient",
    "authentication",
    "proxy",
    "peerClusterNames",
    "listenerName",
    "tlsAllowInsecureConnection",
];

impl Broker {
    pub async fn clusters(&self) -> Result<Vec<String>, BrokerError> {
        Ok(self.0.catalog.children(CLUSTERS).await?)
    }

    pub async fn cluster(&self, name: &str) -> Result<Cluster, BrokerError> {
        Ok(self.read_cluster(name).await?.0)
    }

    async fn read_cluster(&self, name: &str) -> Result<(Cluster, Version), BrokerError> {
        check_entity_name("cluster", name)?;
        let found = self.0.catalog.read(&cluster_path(name)).await?;
        found.ok_or_else(|| missing("cluster", name))
    }

    pub async fn create_cluster(&self, name: String, data: Cluster) -> Result<(), BrokerError> {
        check_entity_name("cluster", &name)?;
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            let created = broker.0.catalog.create(&cluster_path(&name), &data).await?;
            created.then_some(()).ok_or_else(|| taken("cluster", name))
        })
        .await
    }

    pub async fn update_cluster(&self, name: String, data: Cluster) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            let (mut stored, version) = broker.read_cluster(&name).await?;
            stored.retain(|key, _| !CLUSTER_FIELDS.iter().any(|known| key.starts_with(known)));
            stored.extend(data);
            let (path, expect) = (cluster_path(&name), Expect::Version(version));
            broker.0.catalog.write(&path, &stored, expect).await?;
            Ok(())
        })
        .await
    }

    /// Only the local cluster can hold namespaces, so any other may go.
    pub async fn delete_cluster(&self, name: String) -> Result<(), BrokerError> {
        if name == self.config().network.cluster_name {
            let reason = format!("cluster {name} is not empty: this broker belongs to it");
            return Err(BrokerError::InUse(reason));
        }
        self.detach(|broker| async move {
            let _turn = broker.0.tenancy.lock().await;
            broker.read_cluster(&name).await?;
            Ok(broker.0.catalog.remove(&cluster_path(&name)).await?)
        })
        .await
    }
}
