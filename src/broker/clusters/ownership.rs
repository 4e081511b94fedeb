//! This broker as a member of its cluster: where it is, and what it serves.

use super::Assignment;
use crate::broker::{Broker, BrokerError};

impl Broker {
    /// Those of the admin API, the plain one first.
    pub fn web_urls(&self) -> impl Iterator<Item = &str> {
        let own = &self.0.address;
        let urls = [own.http_url.as_str(), own.http_url_tls.as_str()];
        urls.into_iter().filter(|url| !url.is_empty())
    }

    /// Every bundle by its full name, and what this broker is to it if an isolation policy covers it.
    pub async fn owned_bundles(&self) -> Result<Vec<(String, Option<Assignment>)>, BrokerError> {
        let mut namespaces = Vec::new();
        for name in self.all_namespaces().await {
            namespaces.push((name.to_string(), name, None));
        }
        let host = self.id().rsplit_once(':').map_or("", |(host, _)| host);
        let config = self.config();
        let policies = self.stored_isolation(&config.network.cluster_name).await?;
        for policy in policies.unwrap_or_default().into_values() {
            let ours = policy.assignment(host);
            for pattern in policy.namespace_patterns() {
                for (text, _, assignment) in &mut namespaces {
                    if assignment.is_none() && pattern.is_match(text) {
                        *assignment = Some(ours);
                    }
                }
            }
        }
        let mut owned = Vec::new();
        for (text, name, assignment) in namespaces {
            let bundles = match self.bundles(&name).await {
                Err(BrokerError::NotFound(_)) => continue,
                bundles => bundles?,
            };
            owned.extend(
                bundles
                    .iter()
                    .map(|it| (format!("{text}/{it}"), assignment)),
            );
        }
        Ok(owned)
    }
}
