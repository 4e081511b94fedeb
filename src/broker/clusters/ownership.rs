//! This broker as a member of its cluster: where it is, and what it serves.

use std::collections::BTreeSet;

use super::Assignment;
use crate::broker::{Broker, BrokerError};

impl Broker {
    /// Each bundle that it serves by its full name, and what this broker is to it if an isolation policy covers it.
    pub async fn owned_bundles(&self) -> Result<Vec<(String, Option<Assignment>)>, BrokerError> {
        let mut namespaces = Vec::new();
        for name in self.all_namespaces().await {
            namespaces.push((name.to_string(), name, None));
        }
        for policy in self.own_isolation().await?.into_values() {
            let ours = policy
                .assignment(self.id())
                .min(policy.assignment(self.0.member.host()));
            for pattern in policy.namespace_patterns() {
                for (text, _, assignment) in &mut namespaces {
                    if assignment.is_none() && pattern.is_match(text) {
                        *assignment = Some(ours);
                    }
                }
            }
        }
        let (mut owned, held) = (Vec::new(), self.held_bundles().map(BTreeSet::from_iter));
        for (text, name, assignment) in namespaces {
            let bundles = match self.bundles(&name).await {
                Err(BrokerError::NotFound(_)) => continue,
                bundles => bundles?,
            };
            owned.extend(
                bundles
                    .iter()
                    .filter(|it| {
                        held.as_ref()
                            .is_none_or(|held| held.contains(&(name.clone(), *it)))
                    })
                    .map(|it| (format!("{text}/{it}"), assignment)),
            );
        }
        Ok(owned)
    }
}
