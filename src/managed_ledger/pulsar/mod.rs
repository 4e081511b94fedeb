//! Logs as Apache Pulsar leaves them, and rewriting their nodes in Geminga's form. Entries stay where
//! they are.
//!
//! A node that has an owner's number is Geminga's. The list is rewritten last, so work that was cut
//! short can be repeated.

mod cursor;
#[cfg(test)]
mod tests;

#[allow(dead_code, clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/pulsar_storage.rs"));
}

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use prost::Message;

pub use self::cursor::PulsarCursor;
use super::{
    CompactedWriter, Entry, LogError, LogStore, compacted,
    ledgers::Ledger,
    offload::ColdCopy,
    properties,
    proto::{CheckpointRecord, LedgerInfo, ManagedLedgerInfo, OffloadInfo, Place, Property},
    reads::{READ_BYTES, read_stored},
    records,
    store::CHECKPOINT_NODE,
};
use crate::{
    cold::{Driver, Target},
    ledger::{Extent, LedgerError, LedgerReader},
    metadata::{Expect, MetadataError},
    names::{EntryId, LedgerId, Position, TopicName},
    protocol::{decompress, proto::MessageIdData},
};

const COMPRESSED: u16 = 0x4778;
const SHADOW_SOURCE: &str = "PULSAR.SHADOW_SOURCE";

/// A dry run may not even fence a ledger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Nothing,
    Anything,
}

fn decode<T: Message + Default>(path: &str, mut data: Bytes) -> Result<T, LogError> {
    let mut unpack = || -> Result<T, Box<dyn std::error::Error>> {
        if !data.starts_with(&COMPRESSED.to_be_bytes()) {
            return Ok(T::decode(&data[..])?);
        }
        data.advance(2);
        let size = data.try_get_u32()? as usize;
        let (head, packed) = data.split_at_checked(size).ok_or("it is cut short")?;
        let head = proto::Compression::decode(head)?;
        Ok(T::decode(&*decompress(
            head.codec.try_into()?,
            packed,
            head.plain_size.try_into()?,
        )?)?)
    };
    unpack().map_err(|cause| LogError::damaged(path, cause))
}

async fn open_ledger(
    store: &LogStore,
    id: i64,
    touch: Touch,
) -> Result<(LedgerReader, Extent), LogError> {
    Ok(match touch {
        Touch::Nothing => store.ledgers().peek(LedgerId(id)).await?,
        Touch::Anything => store.ledgers().recover(LedgerId(id)).await?,
    })
}

async fn read_each(
    reader: &LedgerReader,
    first: i64,
    last: EntryId,
    mut take: impl AsyncFnMut(i64, Bytes) -> Result<(), LogError>,
) -> Result<(), LogError> {
    let mut next = first;
    while next <= last.0 {
        for payload in reader.read(EntryId(next), last, READ_BYTES).await? {
            take(next, payload).await?;
            next += 1;
        }
    }
    Ok(())
}

pub struct PulsarLog {
    store: LogStore,
    pub topic: TopicName,
    touch: Touch,
    expect: Expect,
    /// Closed, and not empty.
    ledgers: Vec<LedgerInfo>,
    terminated: Option<Place>,
    properties: BTreeMap<String, String>,
    /// Those that are only in tiered storage, in a form that cannot be read.
    pub offloaded_ledgers: usize,
    /// Those that it names, the compacted one too, and that have been deleted.
    pub missing_ledgers: Vec<i64>,
    /// Its ledgers are another topic's, so it is taken as empty.
    pub is_shadow: bool,
    pub cursors: Vec<PulsarCursor>,
}

impl PulsarLog {
    /// `None` if it is Geminga's already.
    pub async fn read(
        store: &LogStore,
        topic: &TopicName,
        touch: Touch,
    ) -> Result<Option<Self>, LogError> {
        let path = LogStore::log_path(topic);
        // Pulsar creates a partition as an empty node, which the store takes for a container.
        let node = store.metadata().get(&path).await?;
        let expect = node
            .as_ref()
            .map_or(Expect::Absent, |it| Expect::Version(it.version));
        let stored: proto::Log = decode(&path, node.map(|it| it.data).unwrap_or_default())?;
        let mut properties =
            BTreeMap::from_iter(stored.properties.into_iter().map(|it| (it.key, it.value)));
        if properties.contains_key(properties::OWNER) {
            return Ok(None);
        }
        let mut log = Self {
            is_shadow: properties.remove(SHADOW_SOURCE).is_some(),
            terminated: stored
                .terminated
                .map(|it| Position::new(it.ledger, it.entry).into()),
            store: store.clone(),
            topic: topic.clone(),
            ledgers: Vec::new(),
            offloaded_ledgers: 0,
            missing_ledgers: Vec::new(),
            cursors: Vec::new(),
            touch,
            expect,
            properties,
        };
        let is_shadow = log.is_shadow;
        for (index, ledger) in stored.ledgers.iter().enumerate().filter(|_| !is_shadow) {
            let offload = (ledger.offload.as_deref()).and_then(|it| OffloadInfo::decode(it).ok());
            // Pulsar's filesystem driver writes Hadoop's files.
            let copy = (offload.as_ref())
                .and_then(|it| ColdCopy::from_info(LedgerId(ledger.id), it))
                .filter(|it| it.place.driver != Driver::Folder);
            let is_alone = offload.is_some_and(|it| it.is_gone_from_bookies());
            if is_alone && !copy.as_ref().is_some_and(ColdCopy::is_alone) {
                log.offloaded_ledgers += 1;
                continue;
            }
            if !is_alone && !log.finds(ledger.id).await? {
                continue;
            }
            let (mut entries, mut size, mut closed_ms) =
                (ledger.entries(), ledger.size(), ledger.closed_ms());
            // The counts of the last one may be stale.
            if !is_alone && (closed_ms == 0 || index + 1 == stored.ledgers.len()) {
                let extent = open_ledger(store, ledger.id, touch).await?.1;
                (entries, size) = (extent.last.next().0, extent.bytes.cast_signed());
                closed_ms = store.ledgers().now_ms().cast_signed();
            }
            let info = LedgerInfo {
                ledger_id: ledger.id,
                entries: Some(entries),
                size: Some(size),
                timestamp: Some(closed_ms),
                offload: copy.map(|it| it.info()),
                properties: Vec::new(),
            };
            log.ledgers.extend((entries > 0).then_some(info));
        }
        for name in store.cursor_names(topic).await? {
            let cursor = PulsarCursor::read(&log, name).await?;
            log.cursors.extend(cursor);
        }
        if let Some((id, _)) = log.compaction() {
            log.finds(id).await?;
        }
        Ok(Some(log))
    }

    async fn finds(&mut self, id: i64) -> Result<bool, LedgerError> {
        match self.store.ledgers().open(LedgerId(id)).await {
            Err(LedgerError::NoSuchLedger(_)) => self.missing_ledgers.push(id),
            outcome => return outcome.map(|_| true),
        }
        Ok(false)
    }

    /// Makes a child node anew, unless another node has taken the topic over meanwhile: this one may
    /// have lost its lock without knowing. Whatever is served later changes the child's version.
    async fn replace(
        &self,
        child: &str,
        position: Position,
        snapshot: Option<&[u8]>,
        properties: &BTreeMap<String, String>,
    ) -> Result<(), LogError> {
        let (store, path) = (&self.store, LogStore::log_path(&self.topic));
        let now = async |path: String| {
            let node = store.metadata().get(&path).await?;
            Ok::<_, LogError>(node.map_or(Expect::Absent, |it| Expect::Version(it.version)))
        };
        let expect = now(format!("{path}/{child}")).await?;
        if now(path.clone()).await? != self.expect {
            return Err(MetadataError::Conflict(path).into());
        }
        records::replace(
            store,
            &self.topic,
            (child, expect),
            position,
            snapshot,
            properties,
        )
        .await
    }

    pub fn entry_count(&self) -> u64 {
        self.ledgers
            .iter()
            .map(|it| it.entries().cast_unsigned())
            .sum()
    }

    pub fn last(&self) -> Position {
        self.ledgers.last().map_or(Position::EARLIEST, |it| {
            Position::new(it.ledger_id, it.entries() - 1)
        })
    }

    /// Gives `take` the stored bytes of each entry after `mark`.
    pub async fn scan_raw(
        &self,
        mark: Position,
        mut take: impl FnMut(Position, Bytes) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        for ledger in self
            .ledgers
            .iter()
            .filter(|it| it.ledger_id >= mark.ledger.0)
        {
            let (id, last) = (ledger.ledger_id, EntryId(ledger.entries() - 1));
            let first = if id == mark.ledger.0 {
                mark.entry.next().0.max(0)
            } else {
                0
            };
            let unsound = || LogError::damaged(format!("ledger {id}"), "its counts are impossible");
            let (ledger, mut next) = (Ledger::from_info(ledger).ok_or_else(unsound)?, first);
            while next <= last.0 {
                for stored in read_stored(&self.store, &ledger, EntryId(next)..=last, last).await? {
                    take(Position::new(id, next), stored)?;
                    next += 1;
                }
            }
        }
        Ok(())
    }

    pub async fn scan(&self, mark: Position, mut take: impl FnMut(Entry)) -> Result<(), LogError> {
        self.scan_raw(mark, |position, stored| {
            Entry::parse(position, stored).map(&mut take)
        })
        .await
    }

    /// Gives `take` what compaction has kept, and returns the last position that it looked at.
    pub async fn scan_compacted(
        &self,
        mut take: impl AsyncFnMut(Entry) -> Result<(), LogError>,
    ) -> Result<Position, LogError> {
        let Some((id, horizon)) = self.compaction() else {
            return Ok(Position::EARLIEST);
        };
        let (reader, extent) = open_ledger(&self.store, id, self.touch).await?;
        let unwrap = |mut stored: Bytes| {
            let size = stored.try_get_u32().ok()? as usize;
            let id = MessageIdData::decode(stored.get(..size)?).ok()?;
            let body = stored.slice_ref(stored.get(size + 4..)?);
            Some((
                Position::new(id.ledger_id.cast_signed(), id.entry_id.cast_signed()),
                body,
            ))
        };
        read_each(&reader, 0, extent.last, async |_, stored| {
            let damaged =
                || LogError::damaged(format!("compacted ledger {id}"), "an entry has no position");
            let (position, body) = unwrap(stored).ok_or_else(damaged)?;
            take(Entry::parse(position, body)?).await
        })
        .await?;
        Ok(horizon)
    }

    fn compaction(&self) -> Option<(i64, Position)> {
        let cursor = self
            .cursors
            .iter()
            .find(|it| it.name.as_str() == cursor::COMPACTION)?;
        let id = *cursor.numbers.get("CompactedTopicLedger")?;
        (!self.missing_ledgers.contains(&id)).then_some((id, cursor.mark))
    }

    /// Pulsar's own cursors go, and their ledgers are later found as orphans.
    pub async fn rewrite(mut self, checkpoint: Option<CheckpointRecord>) -> Result<(), LogError> {
        let (store, topic) = (&self.store, &self.topic);
        let states = self.cursors.iter().filter_map(|it| it.state_ledger);
        for id in Vec::from_iter(states) {
            store.ledgers().adopt(LedgerId(id)).await?;
        }
        let replaced = self.compaction().map(|it| LedgerId(it.0));
        if let Some((_, horizon)) = self.compaction() {
            let mut writer = CompactedWriter::create(store.clone(), topic.clone(), horizon).await?;
            self.scan_compacted(async |entry| writer.push(&entry, None).await)
                .await?;
            self.properties.insert(
                compacted::PROPERTY.into(),
                writer.finish().await?.property(),
            );
        }
        if let Some(record) = checkpoint {
            let bytes = record.encode_to_vec();
            self.replace(CHECKPOINT_NODE, self.last(), Some(&bytes), &BTreeMap::new())
                .await?;
        }
        for cursor in self.cursors.iter().filter(|it| !it.is_internal()) {
            cursor.rewrite(&self).await?;
        }
        let tiering = store.tiering().and_then(|(_, it)| it.target.clone());
        let ledgers = self.ledgers.iter().filter_map(Ledger::from_info);
        for copy in Vec::from_iter(ledgers.filter_map(|it| it.copy)) {
            let keys = tiering.as_ref().and_then(|it| it.keys_for(&copy.place));
            let (place, keys) = (copy.place.clone(), keys.cloned().unwrap_or_default());
            store
                .mark((topic, copy.id), &Target { place, keys }, None, Some(0))
                .await?;
        }
        self.properties.insert(properties::OWNER.into(), "0".into());
        let info = ManagedLedgerInfo {
            ledgers: self.ledgers,
            terminated: self.terminated,
            properties: Property::from_map(&self.properties),
        };
        store
            .metadata()
            .put(
                &LogStore::log_path(topic),
                info.encode_to_vec().into(),
                self.expect,
            )
            .await?;
        store.clone().discard(Vec::from_iter(replaced)).await;
        Ok(())
    }

    /// The step after `rewrite`, which needs them to the last. It may be repeated.
    pub async fn drop_internal_cursors(
        store: &LogStore,
        topic: &TopicName,
    ) -> Result<(), LogError> {
        for name in store
            .cursor_names(topic)
            .await?
            .into_iter()
            .filter(cursor::is_internal)
        {
            store
                .metadata()
                .delete(&cursor::path(topic, &name), Expect::Any)
                .await?;
        }
        Ok(())
    }
}
