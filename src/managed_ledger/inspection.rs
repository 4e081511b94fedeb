//! What the metadata store alone says about a log. Nothing here opens or fences one, so it is safe
//! while the topic is loaded, and works on one whose ledgers are damaged.

use std::collections::BTreeMap;

use prost::Message;

use super::{
    LogError, LogStore, compacted, properties,
    proto::{ManagedCursorInfo, ManagedLedgerInfo, Property},
};
use crate::{
    ledger::LedgerError,
    metadata::Version,
    names::{TopicName, form_encode},
};

/// A log's metadata node.
pub struct StoredLog {
    pub version: Version,
    pub info: ManagedLedgerInfo,
    properties: BTreeMap<String, String>,
}

impl StoredLog {
    pub fn user_properties(&self) -> BTreeMap<String, String> {
        properties::of_user(&self.properties)
    }

    pub fn created_ms(&self) -> Option<u64> {
        properties::number(&self.properties, properties::CREATED)
    }

    pub fn modified_ms(&self) -> Option<u64> {
        properties::number(&self.properties, properties::MODIFIED).or(self.created_ms())
    }
}

impl LogStore {
    async fn decoded<T: Message + Default>(
        &self,
        path: &str,
    ) -> Result<Option<(T, Version)>, LogError> {
        let Some(node) = self.metadata().get(path).await? else {
            return Ok(None);
        };
        let info = T::decode(node.data).map_err(|cause| LogError::damaged(path, cause))?;
        Ok(Some((info, node.version)))
    }

    pub async fn stored(&self, topic: &TopicName) -> Result<Option<StoredLog>, LogError> {
        let path = Self::log_path(topic);
        let found = self.decoded::<ManagedLedgerInfo>(&path).await?;
        Ok(found.map(|(info, version)| StoredLog {
            properties: Property::to_map(&info.properties),
            version,
            info,
        }))
    }

    /// The nodes of the durable subscriptions, by their encoded names.
    pub async fn stored_cursors(
        &self,
        topic: &TopicName,
    ) -> Result<BTreeMap<String, (ManagedCursorInfo, Version)>, LogError> {
        let (folder, mut cursors) = (Self::log_path(topic), BTreeMap::new());
        for name in self.cursor_names(topic).await? {
            let node = form_encode(name.as_str());
            let found = self.decoded(&format!("{folder}/{node}")).await?;
            cursors.extend(found.map(|cursor| (node, cursor)));
        }
        Ok(cursors)
    }

    /// The bytes of a log's entries, the compacted ones included. `None` while it has an open ledger,
    /// whose size only loading the topic tells.
    pub async fn stored_bytes(&self, topic: &TopicName) -> Result<Option<u64>, LogError> {
        let Some(log) = self.stored(topic).await? else {
            return Ok(Some(0));
        };
        let ledgers = &log.info.ledgers;
        if ledgers.last().is_some_and(|it| it.timestamp() == 0) {
            return Ok(None);
        }
        let sizes = ledgers.iter().map(|it| it.size().try_into().unwrap_or(0));
        let mut bytes = sizes.fold(0, u64::saturating_add);
        let property = log.properties.get(compacted::PROPERTY);
        if let Some((id, _)) = property.and_then(|it| compacted::parse_property(it)) {
            match self.ledgers().describe(id).await {
                Ok(ledger) => bytes += ledger.extent().map_or(0, |it| it.bytes),
                // A compaction has just replaced it.
                Err(LedgerError::NoSuchLedger(_)) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Some(bytes))
    }
}
