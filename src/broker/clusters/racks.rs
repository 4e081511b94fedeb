//! The bookies, and the groups and racks that operators record for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::check_room;
use crate::{
    broker::{Broker, BrokerError, tenancy::missing},
    ledger::RACKS,
};

const MAX_PLACED_BOOKIES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

/// Pulsar's `BookieInfo`.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    rack: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<String>,
}

/// By group, then by bookie.
pub type Racks = BTreeMap<String, BTreeMap<String, Placement>>;

fn take(racks: &mut Racks, bookie: &str) -> Result<Placement, BrokerError> {
    let found = racks.values_mut().find_map(|group| group.remove(bookie));
    racks.retain(|_, group| !group.is_empty());
    found.ok_or_else(|| missing("rack of bookie", bookie))
}

impl Placement {
    fn check(&self, group: &str, bookie: &str) -> Result<(), BrokerError> {
        let (rack, host) = (self.rack.trim_matches('/'), self.hostname.as_deref());
        let names = [group, bookie, &self.rack, host.unwrap_or_default()];
        let reason = if rack.is_empty() || rack.contains('/') {
            "a rack needs a name, with slashes at its ends only".to_owned()
        } else if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            format!("a group, bookie, rack or host name has at most {MAX_NAME_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(BrokerError::Invalid(reason))
    }
}

impl Broker {
    /// Every bookie that has ever joined, as BookKeeper lists them.
    pub async fn bookie_ids(&self) -> Result<Vec<String>, BrokerError> {
        let ids = self.logs().ledgers().bookie_ids().await?;
        Ok(ids.iter().map(ToString::to_string).collect())
    }

    pub async fn racks(&self) -> Result<Racks, BrokerError> {
        Ok(self.read_record(RACKS).await?.unwrap_or_default())
    }

    pub async fn rack(&self, bookie: &str) -> Result<Placement, BrokerError> {
        take(&mut self.racks().await?, bookie)
    }

    /// Moves the bookie to a group and a place in it, or with `None` forgets where it is.
    pub async fn set_rack(
        &self,
        bookie: String,
        place: Option<(String, Placement)>,
    ) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _turn = broker.tenancy_turn().await?;
            let mut racks = broker.racks().await?;
            let earlier = take(&mut racks, &bookie);
            if let Some((group, placement)) = place {
                placement.check(&group, &bookie)?;
                racks.entry(group).or_default().insert(bookie, placement);
                let count = racks.values().map(BTreeMap::len).sum();
                check_room(count, MAX_PLACED_BOOKIES, "bookies with a rack")?;
            } else {
                earlier?;
            }
            broker.write_record(RACKS, &racks).await
        })
        .await
    }
}
