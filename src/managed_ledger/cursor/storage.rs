//! Where a durable cursor is kept: a metadata node that names a ledger of records.
//!
//! The ledger starts with a snapshot, and the node names it only once that is durable. A record is
//! cut into entries of bounded size and counts only when its last piece is there.

use std::collections::BTreeMap;

use prost::Message;

use super::AckSet;
use crate::{
    ledger::LedgerWriter,
    managed_ledger::{
        LogError, LogStore,
        proto::{CursorRecord, ManagedCursorInfo, Property},
        reads::READ_BYTES,
    },
    metadata::{Expect, MetadataError, Version},
    names::{EntryId, LedgerId, Position, SubscriptionName, TopicName},
};

const MAGIC: [u8; 2] = *b"GC";
const FORMAT_VERSION: u8 = 1;
const LAST_PIECE: [u8; 4] = [MAGIC[0], MAGIC[1], FORMAT_VERSION, 0];
const INNER_PIECE: [u8; 4] = [MAGIC[0], MAGIC[1], FORMAT_VERSION, 1];
const PIECE_BYTES: usize = 1 << 20;
/// A ledger is replaced once its deltas outweigh both this and its snapshot. That bounds the time
/// to load it, and spreads the cost of a snapshot over at least as many bytes of deltas.
const MIN_DELTA_BYTES: u64 = 4 << 20;
const NO_LEDGER: i64 = -1;

pub(super) struct Storage {
    store: LogStore,
    topic: TopicName,
    name: SubscriptionName,
    info: ManagedCursorInfo,
    /// `None` until the node exists.
    version: Option<Version>,
    /// `None` after loading and after a failure: the next record then starts a new ledger.
    writer: Option<LedgerWriter>,
    snapshot_bytes: u64,
}

impl Storage {
    /// The first `write` creates the node.
    pub fn new(
        store: LogStore,
        topic: TopicName,
        name: SubscriptionName,
        properties: &BTreeMap<String, String>,
    ) -> Self {
        let property = |(key, value): (&String, &String)| Property {
            key: key.clone(),
            value: value.clone(),
        };
        Self {
            store,
            topic,
            name,
            info: ManagedCursorInfo {
                cursor_ledger_id: NO_LEDGER,
                properties: properties.iter().map(property).collect(),
                ..ManagedCursorInfo::default()
            },
            version: None,
            writer: None,
            snapshot_bytes: 0,
        }
    }

    pub async fn load(
        store: LogStore,
        topic: TopicName,
        name: SubscriptionName,
    ) -> Result<(Self, AckSet), LogError> {
        let mut storage = Self::new(store, topic, name, &BTreeMap::new());
        let path = storage.path();
        let node = storage.store.metadata().get(&path).await?;
        let node = node.ok_or(MetadataError::NotFound(path))?;
        storage.version = Some(node.version);
        storage.info = ManagedCursorInfo::decode(node.data).map_err(|e| storage.damaged(e))?;
        let info = &storage.info;
        let mark = Position::new(info.mark_delete_ledger_id(), info.mark_delete_entry_id());
        let mut acks = AckSet::with_mark(mark);
        if let Some(ledger) = storage.ledger() {
            storage.replay(ledger, &mut acks).await?;
        }
        Ok((storage, acks))
    }

    async fn replay(&self, ledger: LedgerId, acks: &mut AckSet) -> Result<(), LogError> {
        let (reader, extent) = self.store.ledgers().recover(ledger).await?;
        let (mut next, mut record, mut records) = (EntryId::FIRST, Vec::new(), 0);
        while next <= extent.last {
            for entry in reader.read(next, extent.last, READ_BYTES).await? {
                let (header, piece) = entry
                    .split_first_chunk()
                    .filter(|(header, _)| [LAST_PIECE, INNER_PIECE].contains(header))
                    .ok_or_else(|| {
                        self.damaged(format!(
                            "entry {ledger}:{next} is not in cursor format {FORMAT_VERSION}"
                        ))
                    })?;
                next = next.next();
                record.extend_from_slice(piece);
                if *header == LAST_PIECE {
                    let whole = CursorRecord::decode(&record[..]).map_err(|e| self.damaged(e))?;
                    acks.apply(whole).map_err(|e| self.damaged(e))?;
                    record.clear();
                    records += 1;
                }
            }
        }
        match records {
            0 => Err(self.damaged(format!("ledger {ledger} has lost its snapshot"))),
            _ => Ok(()),
        }
    }

    pub fn properties(&self) -> BTreeMap<String, String> {
        let pair = |each: &Property| (each.key.clone(), each.value.clone());
        self.info.properties.iter().map(pair).collect()
    }

    /// Whether the next record starts a new ledger, and so has to be a snapshot.
    pub fn needs_snapshot(&self) -> bool {
        self.writer.as_ref().is_none_or(|writer| {
            let extent = writer.confirmed();
            let most = self
                .store
                .config()
                .managed_ledger_cursor_max_entries_per_ledger;
            extent.last.next().0 >= most.into()
                || extent.bytes - self.snapshot_bytes > self.snapshot_bytes.max(MIN_DELTA_BYTES)
        })
    }

    pub async fn write(&mut self, record: CursorRecord) -> Result<(), LogError> {
        if !self.needs_snapshot()
            && let Some(mut writer) = self.writer.take()
        {
            append(&mut writer, &record).await?;
            self.writer = Some(writer);
            return Ok(());
        }
        self.writer = None;
        // Most new subscriptions are just a position, which the node holds without a ledger.
        if self.version.is_none() && record.acknowledged.is_empty() && record.unfinished.is_empty()
        {
            return self.point_to(NO_LEDGER, &record).await;
        }
        let mut writer = (self.store)
            .create_ledger(&self.topic, Some(&self.name))
            .await?;
        if let Err(error) = append(&mut writer, &record).await {
            self.store.clone().discard(vec![writer.id()]).await;
            return Err(error);
        }
        let replaced = self.ledger();
        self.point_to(writer.id().0, &record).await?;
        self.snapshot_bytes = writer.confirmed().bytes;
        self.writer = Some(writer);
        self.store.clone().discard(Vec::from_iter(replaced)).await;
        Ok(())
    }

    async fn point_to(&mut self, ledger: i64, record: &CursorRecord) -> Result<(), LogError> {
        let info = ManagedCursorInfo {
            cursor_ledger_id: ledger,
            mark_delete_ledger_id: Some(record.mark_delete_ledger_id),
            mark_delete_entry_id: Some(record.mark_delete_entry_id),
            properties: self.info.properties.clone(),
        };
        let (path, data) = (self.path(), info.encode_to_vec().into());
        let expect = self.version.map_or(Expect::Absent, Expect::Version);
        self.version = Some(self.store.metadata().put(&path, data, expect).await?);
        self.info = info;
        Ok(())
    }

    /// Closes the ledger, which spares the next owner a recovery.
    pub async fn close(self) -> Result<(), LogError> {
        if let Some(writer) = self.writer {
            writer.close().await?;
        }
        Ok(())
    }

    pub async fn delete(self) -> Result<(), LogError> {
        let path = self.path();
        match self.store.metadata().delete(&path, Expect::Any).await {
            Ok(()) | Err(MetadataError::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let ledger = Vec::from_iter(self.ledger());
        self.store.discard(ledger).await;
        Ok(())
    }

    fn ledger(&self) -> Option<LedgerId> {
        Some(LedgerId(self.info.cursor_ledger_id)).filter(|id| id.0 != NO_LEDGER)
    }

    fn path(&self) -> String {
        LogStore::cursor_path(&self.topic, &self.name)
    }

    fn damaged(&self, cause: impl ToString) -> LogError {
        let what = format!("the cursor of subscription {} on {}", self.name, self.topic);
        LogError::damaged(what, cause)
    }
}

async fn append(writer: &mut LedgerWriter, record: &CursorRecord) -> Result<(), LogError> {
    let bytes = record.encode_to_vec();
    let mut pieces = bytes.chunks(PIECE_BYTES).peekable();
    while let Some(piece) = pieces.next() {
        let header = pieces.peek().map_or(&LAST_PIECE, |_| &INNER_PIECE);
        writer.append(&[[header, piece]]);
    }
    writer.flush().await?;
    Ok(())
}
