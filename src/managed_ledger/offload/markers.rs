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
    ) -> Result<(), LogError> {
        let (format, target, path) = (FORMAT, target.clone(), path(topic, copy));
        let marker = serde_json::to_vec(&Marker {
            format,
            target,
            upload,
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

    /// `current` may have newer keys than the marker.
    pub async fn delete_copy(
        &self,
        (topic, copy): (&TopicName, CopyId),
        current: Option<&Target>,
    ) -> Result<(), LogError> {
        let Some(Marker { target, upload, .. }) = self.marker(topic, copy).await? else {
            return Ok(());
        };
        let remove = async |target: &Target| {
            let bucket = self.cold().bucket(target).await?;
            bucket.abort(copy, upload.as_ref()).await?;
            bucket.delete(copy).await
        };
        if let Err(error) = remove(&target).await {
            let other = current.filter(|it| it.place == target.place && it.keys != target.keys);
            remove(other.ok_or(error)?).await?;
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
