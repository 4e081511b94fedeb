//! Ledgers that have a copy in tiered storage.
//!
//! A copy is named in its topic's list first, then by a marker in the metadata store, and only then
//! written. So a marker that the list does not name stands for objects that nobody will ever need.

mod markers;
mod transfer;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use uuid::Uuid;

pub(super) use self::markers::Suspects;
pub use self::transfer::Transfer;
use super::proto::{OffloadInfo, Property, offload_info};
use crate::{
    cold::{CopyId, Driver, Place, Target},
    names::LedgerId,
};

const DRIVER: &str = "managedLedgerOffloadDriver";
const BUCKET: &str = "bucket";
const REGION: &str = "region";
const ENDPOINT: &str = "serviceEndpoint";

/// What a topic's policies say of tiered storage. `None` is never.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tiering {
    pub target: Option<Arc<Target>>,
    pub beyond_bytes: Option<u64>,
    pub at_age: Option<Duration>,
    /// From the upload until the bookies' copy goes.
    pub lag: Option<Duration>,
    pub prefers_cold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Begun,
    /// Since this wall-clock time.
    Complete(u64),
    /// The bookies have given theirs up.
    Alone(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ColdCopy {
    pub id: CopyId,
    pub place: Place,
    pub stage: Stage,
}

impl ColdCopy {
    /// `None` for a driver that is unknown.
    pub fn from_info(ledger: LedgerId, info: &OffloadInfo) -> Option<Self> {
        let driver = info.driver.as_ref()?;
        let mut facts = Property::to_map(&driver.properties);
        let mut fact = |key| facts.remove(key).unwrap_or_default();
        let ms = info.timestamp().cast_unsigned();
        Some(Self {
            id: CopyId {
                uid: Uuid::from_u64_pair(
                    info.uid_high?.cast_unsigned(),
                    info.uid_low?.cast_unsigned(),
                ),
                ledger,
            },
            place: Place {
                driver: Driver::parse(&driver.name)?,
                bucket: fact(BUCKET),
                region: fact(REGION),
                endpoint: fact(ENDPOINT),
            },
            stage: match (info.is_complete(), info.is_gone_from_bookies()) {
                (false, _) => Stage::Begun,
                (true, false) => Stage::Complete(ms),
                (true, true) => Stage::Alone(ms),
            },
        })
    }

    pub fn info(&self) -> OffloadInfo {
        let (place, (high, low)) = (&self.place, self.id.uid.as_u64_pair());
        let facts = [
            (DRIVER, place.driver.name()),
            (BUCKET, &place.bucket),
            (REGION, &place.region),
            (ENDPOINT, &place.endpoint),
        ];
        let facts = facts.into_iter().filter(|it| !it.1.is_empty());
        let facts = BTreeMap::from_iter(facts.map(|(key, value)| (key.into(), value.into())));
        OffloadInfo {
            uid_high: Some(high.cast_signed()),
            uid_low: Some(low.cast_signed()),
            is_complete: Some(self.completed_ms().is_some()),
            is_gone_from_bookies: Some(self.is_alone()),
            timestamp: self.completed_ms().map(u64::cast_signed),
            driver: Some(offload_info::Driver {
                name: place.driver.name().to_owned(),
                properties: Property::from_map(&facts),
            }),
        }
    }

    pub fn completed_ms(&self) -> Option<u64> {
        match self.stage {
            Stage::Begun => None,
            Stage::Complete(ms) | Stage::Alone(ms) => Some(ms),
        }
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.stage, Stage::Alone(_))
    }

    pub fn at(&self, stage: Stage) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            stage,
            ..self.clone()
        }))
    }
}
