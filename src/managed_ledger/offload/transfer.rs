//! Copying one closed ledger from the bookies to tiered storage.

use std::sync::Arc;

use crate::{
    cold::{CopyId, Target, Upload},
    managed_ledger::{Entry, LogError, LogStore, ledgers::Ledger, reads::READ_BYTES},
    names::{EntryId, TopicName},
};

/// It may begin once the list that names its copy is stored.
pub struct Transfer {
    pub(in crate::managed_ledger) store: LogStore,
    pub(in crate::managed_ledger) topic: TopicName,
    pub(in crate::managed_ledger) ledger: Ledger,
    pub(in crate::managed_ledger) target: Arc<Target>,
    pub copy: CopyId,
}

impl Transfer {
    /// It may be repeated, and cancelled.
    pub async fn run(self) -> Result<(), LogError> {
        let Self {
            store,
            topic,
            ledger,
            target,
            copy,
        } = &self;
        let _turn = store.cold().uploads.acquire().await;
        let bucket = store.cold().bucket(target).await?;
        if let Some(earlier) = store.marker(topic, *copy).await? {
            bucket.abort(*copy, earlier.upload.as_ref()).await?;
        }
        let metadata = store.ledgers().describe(ledger.id).await?.encode();
        let reader = ledger.opened(store.ledgers()).await?;
        store.mark((topic, *copy), target, None, None).await?;
        let mut upload = Upload::begin(bucket, *copy, ledger.bytes).await?;
        if let id @ Some(_) = upload.id() {
            store.mark((topic, *copy), target, id, None).await?;
        }
        let (mut next, last) = (0, ledger.last().entry);
        while next <= last.0 {
            for stored in reader.read(EntryId(next), last, READ_BYTES).await? {
                let entry = Entry::parse(ledger.position(next), stored.clone())?;
                upload.push(&stored, entry.publish_time_ms()).await?;
                next += 1;
            }
        }
        let id = upload.id();
        let outcome = upload.finish(&metadata).await;
        // The ledger may have left its list meanwhile, and the first marker with it.
        let (id, quiet_ms) = if outcome.is_ok() {
            (None, Some(0))
        } else {
            (id, None)
        };
        store.mark((topic, *copy), target, id, quiet_ms).await?;
        if outcome.is_err() {
            store.suspect(topic);
        }
        Ok(outcome?)
    }
}
