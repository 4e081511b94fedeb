//! Ledgers in the metadata store, at BookKeeper's hierarchical paths. A write whose reply is lost
//! is settled here, by reading the node again.

use std::sync::Arc;

use super::{LedgerError, metadata::LedgerMetadata};
use crate::{
    metadata::{Expect, MetadataError, MetadataStore, Version},
    names::LedgerId,
};

pub const ROOT: &str = "/ledgers";
pub const COUNTER: &str = "/ledgers/idgen";

/// Offsets for Kafka clients pack a ledger id and a 28-bit entry id into 63 bits.
const ID_LIMIT: u64 = 1 << 35;
/// Tries of one write, whether it fails or loses a race.
pub const ATTEMPTS: usize = 5;

pub fn path(id: LedgerId) -> String {
    if id.0 < i64::from(i32::MAX) {
        let d = format!("{:010}", id.0);
        format!("{ROOT}/{}/{}/L{}", &d[..2], &d[2..6], &d[6..])
    } else {
        let d = format!("{:019}", id.0);
        let folders = [&d[..3], &d[3..7], &d[7..11], &d[11..15]].join("/");
        format!("{ROOT}/{folders}/L{}", &d[15..])
    }
}

/// A ledger's metadata as it was read or written.
#[derive(Clone)]
pub struct Stored {
    pub id: LedgerId,
    pub metadata: Arc<LedgerMetadata>,
    version: Version,
}

impl Stored {
    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.version.0 > other.version.0
    }

    fn new(id: LedgerId, metadata: LedgerMetadata, version: Version) -> Self {
        Self {
            id,
            metadata: Arc::new(metadata),
            version,
        }
    }
}

#[derive(Clone)]
pub struct Catalog(pub Arc<dyn MetadataStore>);

impl Catalog {
    pub async fn next_id(&self) -> Result<LedgerId, MetadataError> {
        let mut retries = 1..ATTEMPTS;
        loop {
            match self.0.next_number(COUNTER).await {
                Ok(number) if number < ID_LIMIT => return Ok(LedgerId(number as i64)),
                Ok(_) => {
                    return Err(MetadataError::Refused {
                        path: COUNTER.into(),
                        reason: format!("all {ID_LIMIT} ledger ids are used"),
                    });
                }
                Err(MetadataError::Unavailable(_)) if retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if the id belongs to another ledger.
    pub async fn create(
        &self,
        id: LedgerId,
        metadata: LedgerMetadata,
    ) -> Result<Option<Stored>, LedgerError> {
        let mut retries = 1..ATTEMPTS;
        loop {
            let error = match (self.0.put(&path(id), metadata.encode(), Expect::Absent)).await {
                Ok(version) => return Ok(Some(Stored::new(id, metadata, version))),
                Err(error) => error,
            };
            match self.read(id).await {
                Ok(found) => {
                    let ours = found.metadata.creator_token == metadata.creator_token;
                    return Ok(ours.then_some(found));
                }
                Err(LedgerError::NoSuchLedger(_)) if retries.next().is_some() => {}
                Err(_) => return Err(error.into()),
            }
        }
    }

    pub async fn read(&self, id: LedgerId) -> Result<Stored, LedgerError> {
        let path = path(id);
        let node = (self.0.get(&path).await?).ok_or(LedgerError::NoSuchLedger(id))?;
        let metadata = LedgerMetadata::decode(&node.data).map_err(|reason| {
            LedgerError::Invalid(format!("metadata node {path} is not a ledger: {reason}"))
        })?;
        Ok(Stored::new(id, metadata, node.version))
    }

    /// Applies `change` to the newest metadata, and writes the result if it differs. `change` may
    /// be shown its own result, and must then leave it alone.
    pub async fn update(
        &self,
        mut stored: Stored,
        change: impl Fn(&mut LedgerMetadata) -> Result<(), LedgerError>,
    ) -> Result<Stored, LedgerError> {
        let id = stored.id;
        let mut failures = Vec::new();
        loop {
            let mut metadata = LedgerMetadata::clone(&stored.metadata);
            change(&mut metadata)?;
            if metadata == *stored.metadata {
                return Ok(stored);
            }
            if failures.len() == ATTEMPTS {
                return Err(LedgerError::Metadata(failures.swap_remove(0)));
            }
            let expect = Expect::Version(stored.version);
            match self.0.put(&path(id), metadata.encode(), expect).await {
                Ok(version) => return Ok(Stored::new(id, metadata, version)),
                Err(error) => failures.push(error),
            }
            stored = self.read(id).await?;
        }
    }

    pub async fn delete(&self, id: LedgerId) -> Result<(), MetadataError> {
        let mut retries = 1..ATTEMPTS;
        loop {
            match self.0.delete(&path(id), Expect::Any).await {
                Ok(()) | Err(MetadataError::NotFound(_)) => return Ok(()),
                Err(MetadataError::Unavailable(_)) if retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Every ledger, in order.
    pub async fn list(&self) -> Result<Vec<LedgerId>, MetadataError> {
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let mut ledgers = Vec::new();
        let mut folders = vec![(ROOT.to_owned(), String::new())];
        while let Some((folder, digits)) = folders.pop() {
            for name in self.0.children(&folder).await? {
                let child = format!("{folder}/{name}");
                if is_number(&name) {
                    folders.push((child, format!("{digits}{name}")));
                } else if let Some(end) = name.strip_prefix('L')
                    && let Ok(id) = format!("{digits}{end}").parse().map(LedgerId)
                    && path(id) == child
                {
                    ledgers.push(id);
                }
            }
        }
        ledgers.sort_unstable();
        Ok(ledgers)
    }
}
