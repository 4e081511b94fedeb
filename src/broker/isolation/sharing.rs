//! Limits that the brokers of a cluster keep together. Once a second, each broker that has a use for
//! one asks the others what they use, so a limit can be overshot for that long.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::broker::{Broker, BrokerError, peers::calls};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// By tenant, of those that have a cap.
    stored: BTreeMap<String, u64>,
    /// By resource group: whether it has lately published, and dispatched.
    active: BTreeMap<String, [bool; 2]>,
}

impl Broker {
    pub(in crate::broker) async fn share_budgets(self) {
        while self.is_clustered() {
            sleep(PAUSE).await;
            if !self.groups().active().is_empty() || self.has_capped_tenants() {
                self.exchange_shares().await;
            }
        }
    }

    /// While a broker does not answer, no tenant is taken to store less than before.
    pub(super) async fn exchange_shares(&self) {
        let replies = self.ask_others(Shares {}).await;
        let shares = Vec::from_iter(replies.iter().filter_map(|it| it.1.as_ref().ok()));
        self.groups().divide(|name, way| {
            shares
                .iter()
                .filter(|it| it.active.get(name).is_some_and(|it| it[way]))
                .count()
        });
        let stored = |tenant: &str| shares.iter().filter_map(|it| it.stored.get(tenant)).sum();
        self.note_stored_elsewhere(stored, shares.len() == replies.len());
    }

    async fn own_share(&self) -> Result<Share, BrokerError> {
        Ok(Share {
            stored: self.stored_by_capped_tenants().await?,
            active: self.groups().active(),
        })
    }
}

calls! {
    Shares "shares" {} -> Share = |broker| broker.own_share().await;
    Stored "stored" { tenant: String } -> u64 = |broker| broker.count_afresh(&tenant).await;
}
