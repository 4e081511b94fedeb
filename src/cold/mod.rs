//! Ledgers in object storage, in Pulsar's format. `docs/formats/offloaded.md` has the objects.

mod format;
mod reading;
mod source;
mod stores;
#[cfg(test)]
mod tests;
mod writing;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use uuid::Uuid;

pub use self::{
    stores::{Bucket, Driver, Keys, Place, Target},
    writing::{Upload, UploadId},
};
use crate::{config::Config, names::LedgerId};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ColdError(pub String);

impl From<object_store::Error> for ColdError {
    fn from(error: object_store::Error) -> Self {
        let (mut text, mut cause) = (error.to_string(), std::error::Error::source(&error));
        while let Some(inner) = cause {
            if !text.contains(&inner.to_string()) {
                text = format!("{text}: {inner}");
            }
            cause = inner.source();
        }
        Self(format!("{text:.1000}"))
    }
}

/// Names the objects of one copy of a ledger. It displays as the name of the data object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CopyId {
    pub uid: Uuid,
    pub ledger: LedgerId,
}

impl std::fmt::Display for CopyId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-ledger-{}", self.uid, self.ledger)
    }
}

impl CopyId {
    pub fn parse(name: &str) -> Option<Self> {
        let (uid, ledger) = name.split_once("-ledger-")?;
        Some(Self {
            uid: uid.parse().ok()?,
            ledger: LedgerId(ledger.parse().ok()?),
        })
    }
}

/// What is needed to delete a copy, even after its topic.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub format: u32,
    pub target: Target,
    /// An upload in parts that may be unfinished.
    pub upload: Option<UploadId>,
    /// From this wall-clock time on, no request of the upload can still reach the store.
    #[serde(default)]
    pub quiet_ms: Option<u64>,
}

/// A broker's connections to object stores, and what it has read ahead from them.
pub struct Cold {
    stores: stores::Stores,
    shelf: Arc<reading::Shelf>,
    pub uploads: Semaphore,
}

impl Cold {
    pub fn new(config: &Arc<Config>) -> Self {
        Self {
            uploads: Semaphore::new(config.offload.uploads_at_once as usize),
            stores: stores::Stores::new(config.clone()),
            shelf: Arc::default(),
        }
    }

    pub async fn bucket(&self, target: &Target) -> Result<Arc<Bucket>, ColdError> {
        self.stores.open(target).await
    }
}
