//! A function's keys and counters. Each change is one conditional write to the metadata store.

use bytes::Bytes;

use super::FunctionRecord;
use crate::{
    broker::{Broker, BrokerError},
    metadata::{Expect, MetadataError},
    names::form_encode,
    protocol::crc32c,
};

const STATE: &str = "/geminga/function-state";
const MAX_KEY_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 64 << 10;
/// Keys are spread over folders, since ZooKeeper lists only so many children.
const FOLDERS: u32 = 256;
const KEYS_PER_FOLDER: usize = 500;
/// Precedes each value, since a store takes an empty node for none.
const VERSION: u8 = 1;

pub enum StateChange {
    Put(Vec<u8>),
    /// A counter is eight bytes, big-endian.
    Add(i64),
    Delete,
}

fn place(record: &FunctionRecord, key: &str) -> Result<(String, String), BrokerError> {
    if key.len() > MAX_KEY_BYTES {
        return Err(BrokerError::Invalid(format!(
            "a key has up to {MAX_KEY_BYTES} bytes"
        )));
    }
    let folder = format!("{STATE}/{}/{}", record.id, crc32c(key.as_bytes()) % FOLDERS);
    Ok((format!("{folder}/k{}", form_encode(key)), folder))
}

impl Broker {
    /// With the number of its version.
    pub async fn state(
        &self,
        record: &FunctionRecord,
        key: &str,
    ) -> Result<Option<(Bytes, i64)>, BrokerError> {
        let node = self.0.catalog.store().get(&place(record, key)?.0).await?;
        Ok(node
            .filter(|it| it.data.first() == Some(&VERSION))
            .map(|it| (it.data.slice(1..), it.version.0)))
    }

    pub async fn change_state(
        &self,
        record: &FunctionRecord,
        key: &str,
        change: &StateChange,
    ) -> Result<(), BrokerError> {
        let ((path, folder), store) = (place(record, key)?, self.0.catalog.store());
        let refuse = |why: String| Err(BrokerError::Invalid(why));
        loop {
            let node = store.get(&path).await?;
            let value = match change {
                StateChange::Delete => return Ok(self.0.catalog.remove(&path).await?),
                StateChange::Put(value) if value.len() > MAX_VALUE_BYTES => {
                    return refuse(format!("a value has up to {MAX_VALUE_BYTES} bytes"));
                }
                StateChange::Put(value) => value.clone(),
                StateChange::Add(amount) => match node
                    .as_ref()
                    .map_or(Some([0; 8]), |it| it.data.get(1..)?.try_into().ok())
                {
                    Some(count) => i64::from_be_bytes(count)
                        .wrapping_add(*amount)
                        .to_be_bytes()
                        .into(),
                    None => return refuse(format!("{key:?} holds no counter")),
                },
            };
            if node.is_none() && store.children(&folder).await?.len() >= KEYS_PER_FOLDER {
                return refuse("a function has room for about 100,000 keys".into());
            }
            let expect = node.map_or(Expect::Absent, |it| Expect::Version(it.version));
            match store
                .put(&path, [&[VERSION], &*value].concat().into(), expect)
                .await
            {
                Err(MetadataError::Conflict(_)) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    pub(super) async fn erase_state(&self, record: &FunctionRecord) -> Result<(), BrokerError> {
        let (catalog, root) = (&self.0.catalog, format!("{STATE}/{}", record.id));
        for folder in catalog.children(&root).await? {
            let keys = catalog.children(&format!("{root}/{folder}")).await?;
            let paths = Vec::from_iter(keys.iter().map(|key| format!("{root}/{folder}/{key}")));
            futures_util::future::try_join_all(paths.iter().map(|it| catalog.remove(it))).await?;
        }
        Ok(())
    }
}
