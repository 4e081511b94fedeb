//! Namespace isolation policies: which brokers a namespace should be on. Standalone serves every
//! namespace whatever they say.

use std::collections::BTreeMap;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::check_room;
use crate::{
    broker::{Broker, BrokerError, catalog::cluster_path, pattern::whole_match, tenancy::missing},
    names::check_entity_name,
};

const MAX_POLICIES: usize = 128;
/// In one policy.
const MAX_PATTERNS: usize = 128;

/// Pulsar's `NamespaceIsolationData`.
#[derive(Serialize, Deserialize)]
pub struct IsolationPolicy {
    pub namespaces: Vec<String>,
    primary: Vec<String>,
    /// Go writes an empty list as `null`.
    secondary: Option<Vec<String>>,
    auto_failover_policy: Failover,
    #[serde(skip_serializing_if = "Option::is_none")]
    unload_scope: Option<UnloadScope>,
}

#[derive(Serialize, Deserialize)]
struct Failover {
    policy_type: String,
    parameters: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum UnloadScope {
    AllMatching,
    Changed,
    None,
}

pub type IsolationPolicies = BTreeMap<String, IsolationPolicy>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Assignment {
    Primary,
    Secondary,
    Shared,
}

/// One at a time, so that a long list takes no more memory than a short one.
fn compiled(patterns: &[String]) -> impl Iterator<Item = Regex> {
    patterns.iter().filter_map(|it| whole_match(it).ok())
}

impl IsolationPolicy {
    /// An error says what is wrong.
    pub fn checked(mut self) -> Result<Self, String> {
        let secondary = &*self.secondary.get_or_insert_default();
        if self.namespaces.is_empty() || self.primary.is_empty() {
            return Err("namespaces and primary cannot be empty".to_owned());
        }
        let patterns = [&self.namespaces, &self.primary, secondary]
            .into_iter()
            .flatten();
        if patterns.clone().count() > MAX_PATTERNS {
            return Err(format!("a policy has at most {MAX_PATTERNS} patterns"));
        }
        for pattern in patterns {
            whole_match(pattern).map_err(|error| format!("a pattern cannot be used: {error}"))?;
        }
        let failover = &self.auto_failover_policy;
        if failover.policy_type != "min_available" {
            return Err("policy_type must be min_available".to_owned());
        }
        for key in ["min_limit", "usage_threshold"] {
            if (failover.parameters.get(key)).is_none_or(|it| it.parse::<i32>().is_err()) {
                return Err(format!("the parameters need {key} as a whole number"));
            }
        }
        Ok(self)
    }

    pub fn assignment(&self, broker: &str) -> Assignment {
        let lists = |patterns| compiled(patterns).any(|it| it.is_match(broker));
        if lists(&self.primary) {
            Assignment::Primary
        } else if lists(self.secondary.as_deref().unwrap_or_default()) {
            Assignment::Secondary
        } else {
            Assignment::Shared
        }
    }

    /// How many primaries must be below which usage, for secondaries to be left alone.
    pub fn failover(&self) -> (usize, f64) {
        let parameters = &self.auto_failover_policy.parameters;
        let number = |key| parameters.get(key).and_then(|it| it.parse::<u32>().ok());
        (
            number("min_limit").unwrap_or(1) as usize,
            number("usage_threshold").unwrap_or(100).into(),
        )
    }

    /// Whether bundles that are on other brokers already are moved.
    pub fn moves_bundles(&self) -> bool {
        !matches!(self.unload_scope, Some(UnloadScope::None))
    }

    pub fn namespace_patterns(&self) -> impl Iterator<Item = Regex> {
        compiled(&self.namespaces)
    }
}

pub(super) fn isolation_path(cluster: &str) -> String {
    format!("{}/namespaceIsolationPolicies", cluster_path(cluster))
}

impl Broker {
    /// Of this broker's cluster.
    pub(in crate::broker) async fn own_isolation(&self) -> Result<IsolationPolicies, BrokerError> {
        let path = isolation_path(&self.config().network.cluster_name);
        Ok(self
            .0
            .catalog
            .read_cached(&path)
            .await?
            .map(|it| it.0)
            .unwrap_or_default())
    }

    /// `None` if the cluster never had one. The caller has checked the cluster.
    pub async fn stored_isolation(
        &self,
        cluster: &str,
    ) -> Result<Option<IsolationPolicies>, BrokerError> {
        self.read_record(&isolation_path(cluster)).await
    }

    pub async fn isolation_policies(
        &self,
        cluster: &str,
    ) -> Result<IsolationPolicies, BrokerError> {
        self.require_cluster(cluster).await?;
        let found = self.stored_isolation(cluster).await?;
        found.ok_or_else(|| missing("namespace isolation policies of cluster", cluster))
    }

    /// `policy` comes from `IsolationPolicy::checked`. `None` deletes, and succeeds if there is none.
    pub async fn set_isolation_policy(
        &self,
        cluster: String,
        name: String,
        policy: Option<IsolationPolicy>,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            broker.require_cluster(&cluster).await?;
            let mut policies = broker.stored_isolation(&cluster).await?.unwrap_or_default();
            policies.remove(&name);
            if let Some(policy) = policy {
                check_entity_name("isolation policy", &name)?;
                policies.insert(name, policy);
                check_room(
                    policies.len(),
                    MAX_POLICIES,
                    "isolation policies in a cluster",
                )?;
            }
            broker
                .write_record(&isolation_path(&cluster), &policies)
                .await
        })
        .await
    }
}
