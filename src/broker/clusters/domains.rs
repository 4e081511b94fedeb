//! Failure domains: named sets of a cluster's brokers. A broker is in one at most.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::check_room;
use crate::{
    broker::{Broker, BrokerError, catalog::cluster_path, tenancy::missing},
    names::check_entity_name,
};

const KIND: &str = "failure domain";
const MAX_DOMAINS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct FailureDomain {
    /// Go writes an empty list as `null`.
    brokers: Option<BTreeSet<String>>,
}

pub(super) fn folder(cluster: &str) -> String {
    format!("{}/failureDomain", cluster_path(cluster))
}

pub(super) fn path(cluster: &str, name: &str) -> String {
    format!("{}/{name}", folder(cluster))
}

impl Broker {
    /// The brokers of each domain of this broker's cluster.
    pub(in crate::broker) async fn own_failure_domains(
        &self,
    ) -> Result<Vec<Vec<String>>, BrokerError> {
        let domains = self
            .failure_domains(&self.config().network.cluster_name)
            .await?
            .into_values();
        Ok(domains
            .map(|it| it.brokers.into_iter().flatten().collect())
            .collect())
    }

    /// A cluster that does not exist has none.
    pub async fn failure_domains(
        &self,
        cluster: &str,
    ) -> Result<BTreeMap<String, FailureDomain>, BrokerError> {
        check_entity_name("cluster", cluster)?;
        let mut domains = BTreeMap::new();
        for name in self.0.catalog.children(&folder(cluster)).await? {
            let domain = self.read_record(&path(cluster, &name)).await?;
            domains.extend(domain.map(|domain| (name, domain)));
        }
        Ok(domains)
    }

    pub async fn failure_domain(
        &self,
        cluster: &str,
        name: &str,
    ) -> Result<FailureDomain, BrokerError> {
        self.require_cluster(cluster).await?;
        check_entity_name(KIND, name)?;
        let found = self.read_record(&path(cluster, name)).await?;
        found.ok_or_else(|| missing(KIND, name))
    }

    pub async fn set_failure_domain(
        &self,
        cluster: String,
        name: String,
        mut domain: FailureDomain,
    ) -> Result<(), BrokerError> {
        check_entity_name(KIND, &name)?;
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.require_cluster(&cluster).await?;
            let mut others = broker.failure_domains(&cluster).await?;
            others.remove(&name);
            check_room(
                others.len() + 1,
                MAX_DOMAINS,
                "failure domains in a cluster",
            )?;
            let members = domain.brokers.get_or_insert_default();
            for (other, FailureDomain { brokers }) in others {
                if let Some(both) = brokers.iter().flatten().find(|it| members.contains(*it)) {
                    let reason = format!("broker {both} is in {KIND} {other} already");
                    return Err(BrokerError::AlreadyExists(reason));
                }
            }
            broker.write_record(&path(&cluster, &name), &domain).await
        })
        .await
    }

    pub async fn delete_failure_domain(
        &self,
        cluster: String,
        name: String,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.failure_domain(&cluster, &name).await?;
            Ok(broker.0.catalog.remove(&path(&cluster, &name)).await?)
        })
        .await
    }
}
