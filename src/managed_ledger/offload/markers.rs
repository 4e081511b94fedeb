//! The markers that stand for objects in tiered storage, and deleting what no list names.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ColdCopy;
use crate::{
    cold::{Bucket, CopyId, Keys, Marker, Target, UploadId},
    managed_ledger::{LogError, LogStore},
    metadata::{Expect, MetadataError},
    names::{TopicName, form_decode, form_encode},
};

const ROOT: &str = "/geminga/offloaded";
const FORMAT: u32 = 1;
/// A request of an upload that was cut off may take so long to have its effect.
const STRAGGLING_MS: u64 = 10 * 60_000;

/// Topics that may have objects to delete.
#[derive(Default)]
pub struct Suspects {
    topics: Mutex<BTreeSet<TopicName>>,
    added: Notify,
}

fn folder(topic: &TopicName) -> String {
    format!("{ROOT}/{}", form_encode(&topic.to_string()))
}

fn path(topic: &TopicName, copy: CopyId) -> String {
    format!("{}/{copy}", folder(topic))
}

impl LogStore {
    pub(in crate::managed_ledger) async fn mark(
        &self,
        (topic, copy): (&TopicName, CopyId),
        target: &Target,
        upload: Option<UploadId>,
        quiet_ms: Option<u64>,
    ) -> Result<(), LogError> {
        let (format, target, path) = (FORMAT, target.clone(), path(topic, copy));
        let marker = serde_json::to_vec(&Marker {
            format,
            target,
            upload,
            quiet_ms,
        });
        let marker = marker.map_err(|cause| LogError::damaged(&path, cause))?;
        self.metadata()
            .put(&path, marker.into(), Expect::Any)
            .await?;
        Ok(())
    }

    pub(super) async fn marker(
        &self,
        topic: &TopicName,
        copy: CopyId,
    ) -> Result<Option<Marker>, LogError> {
        let path = path(topic, copy);
        let Some(node) = self.metadata().get_cached(&path).await? else {
            return Ok(None);
        };
        match serde_json::from_slice::<Marker>(&node.data) {
            Ok(marker) if marker.format == FORMAT => Ok(Some(marker)),
            _ => Err(LogError::damaged(
                path,
                format!("it is not in format {FORMAT}"),
            )),
        }
    }

    /// With the keys that the topic has now, or else those that the copy was written with.
    pub(in crate::managed_ledger) async fn bucket_of(
        &self,
        copy: &ColdCopy,
    ) -> Result<Arc<Bucket>, LogError> {
        let (place, tiering) = (copy.place.clone(), self.tiering());
        let current = tiering.as_ref().and_then(|(_, it)| it.target.as_ref());
        let mut keys = current.and_then(|it| it.keys_for(&place)).cloned();
        // Keys for another bucket may not open this one.
        if let Some((topic, _)) = tiering
            .as_ref()
            .filter(|_| current.is_none_or(|it| it.place != place))
        {
            let marked = self.marker(topic, copy.id).await?.map(|it| it.target.keys);
            keys = marked.filter(|it| *it != Keys::default()).or(keys);
        }
        let keys = keys.unwrap_or_default();
        Ok(self.cold().bucket(&Target { place, keys }).await?)
    }

    pub fn suspect(&self, topic: &TopicName) {
        self.suspects().topics.lock().insert(topic.clone());
        self.suspects().added.notify_one();
    }

    /// Waits until there are some. Cancelling it loses nothing.
    pub async fn take_suspects(&self) -> BTreeSet<TopicName> {
        self.suspects().added.notified().await;
        std::mem::take(&mut *self.suspects().topics.lock())
    }

    pub async fn topics_with_objects(&self) -> Result<Vec<TopicName>, LogError> {
        let names = self.metadata().children(ROOT).await?;
        let topic = |name: &String| TopicName::parse(&form_decode(name)?).ok();
        Ok(names.iter().filter_map(topic).collect())
    }

    /// The topic's copies that its list does not name. Any broker may ask, at any time.
    pub async fn unnamed_copies(&self, topic: &TopicName) -> Result<Vec<CopyId>, LogError> {
        let marked = self.metadata().children(&folder(topic)).await?;
        if marked.is_empty() {
            return Ok(Vec::new());
        }
        // After the markers, since each was named before it was written.
        let listed = self.stored(topic).await?.map(|it| it.info.ledgers);
        let halves = listed.iter().flatten().filter_map(|it| it.offload.as_ref());
        let halves = halves.map(|it| (it.uid_high().cast_unsigned(), it.uid_low().cast_unsigned()));
        let named = BTreeSet::from_iter(halves);
        let copies = marked.iter().filter_map(|name| CopyId::parse(name));
        Ok(copies
            .filter(|it| !named.contains(&it.uid.as_u64_pair()))
            .collect())
    }

    /// `current` may have newer keys than the marker. That of an unfinished upload stays for a
    /// while, so that a later call deletes what has reached the store only afterwards.
    pub async fn delete_copy(
        &self,
        (topic, copy): (&TopicName, CopyId),
        current: Option<&Target>,
        now_ms: u64,
    ) -> Result<(), LogError> {
        let Some(marker) = self.marker(topic, copy).await? else {
            return Ok(());
        };
        let Marker {
            target,
            upload,
            quiet_ms,
            ..
        } = marker;
        let remove = async |target: &Target| {
            let bucket = self.cold().bucket(target).await?;
            bucket.abort(copy, upload.as_ref()).await?;
            bucket.delete(copy).await
        };
        if let Err(error) = remove(&target).await {
            let other = current.filter(|it| it.place == target.place && it.keys != target.keys);
            remove(other.ok_or(error)?).await?;
        }
        if quiet_ms.is_none_or(|ms| now_ms < ms) {
            let quiet_ms = quiet_ms.or(Some(now_ms + STRAGGLING_MS));
            return self.mark((topic, copy), &target, upload, quiet_ms).await;
        }
        match self
            .metadata()
            .delete(&path(topic, copy), Expect::Any)
            .await
        {
            Ok(()) | Err(MetadataError::NotFound(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cold::{Driver, Place},
        config::Config,
        ledger::testing::FakeCluster,
        managed_ledger::testing::log_store,
    };

    #[tokio::test]
    async fn an_object_that_lands_after_its_deletion_is_deleted_too() {
        let folder = tempfile::tempdir().unwrap();
        let store = log_store(&FakeCluster::new(1), Config::default());
        let place = Place {
            driver: Driver::Folder,
            bucket: folder.path().to_str().unwrap().into(),
            region: String::new(),
            endpoint: String::new(),
        };
        let (topic, keys) = (TopicName::parse("t").unwrap(), Keys::default());
        let copy = CopyId::parse(&format!("{}-ledger-3", uuid::Uuid::nil())).unwrap();
        let sweep = async |now_ms| {
            for copy in store.unnamed_copies(&topic).await.unwrap() {
                store
                    .delete_copy((&topic, copy), None, now_ms)
                    .await
                    .unwrap();
            }
        };
        let target = Target { place, keys };
        store
            .mark((&topic, copy), &target, None, None)
            .await
            .unwrap();
        sweep(5).await;
        let late = folder.path().join(copy.to_string());
        std::fs::write(&late, "data").unwrap();
        sweep(5 + STRAGGLING_MS).await;
        assert!(!late.exists());
        assert_eq!(store.unnamed_copies(&topic).await.unwrap(), []);
    }
}
