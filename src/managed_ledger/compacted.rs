//! The ledger that holds what survived compaction. Its entries keep their positions in the topic, and
//! outlive the ledgers that they came from.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use prost::Message;

use super::{Entry, EntrySet, LogError, LogStore, proto::CompactedIndex, reads::READ_BYTES};
use crate::{
    ledger::{LedgerReader, LedgerWriter},
    names::{EntryId, LedgerId, Position, TopicName},
};

/// Its value is `<ledger id>:<number of entries before the index>`.
pub(super) const PROPERTY: &str = "geminga.compacted.v1";
const POSITION_BYTES: usize = 16;

pub struct Compacted {
    pub(super) ledger: LedgerId,
    reader: LedgerReader,
    /// The last position that compaction looked at.
    pub(super) horizon: Position,
    /// The `n`th of these is entry `n` of the ledger.
    pub(super) positions: EntrySet,
    pub(super) entries: i64,
    pub(super) bytes: u64,
}

pub(super) fn parse_property(value: &str) -> Option<(LedgerId, i64)> {
    let (ledger, entries) = value.split_once(':')?;
    Some((LedgerId(ledger.parse().ok()?), entries.parse().ok()?))
}

impl Compacted {
    pub(super) fn property(&self) -> String {
        format!("{}:{}", self.ledger, self.entries)
    }

    pub(super) async fn open(store: &LogStore, property: &str) -> Result<Self, LogError> {
        let damaged = |cause: &dyn ToString| {
            LogError::damaged(format!("compacted ledger {property}"), cause.to_string())
        };
        let (ledger, entries) = parse_property(property).ok_or_else(|| damaged(&"not an id"))?;
        let (reader, extent) = store.ledgers().recover(ledger).await?;
        let (mut next, mut index) = (EntryId(entries), Vec::new());
        while next <= extent.last {
            for piece in reader.read(next, extent.last, READ_BYTES).await? {
                index.extend_from_slice(&piece);
                next = next.next();
            }
        }
        let index = CompactedIndex::decode(&index[..]).map_err(|e| damaged(&e))?;
        let positions = EntrySet::decode(&index.positions).map_err(|e| damaged(&e))?;
        if positions.count_until(Position::LATEST).cast_signed() != entries {
            return Err(damaged(&"its index does not match its entries"));
        }
        Ok(Self {
            ledger,
            reader,
            horizon: Position::new(index.horizon_ledger_id, index.horizon_entry_id),
            positions,
            entries,
            bytes: extent.bytes,
        })
    }

    /// The number in this ledger of the first entry at or after `position`.
    pub(super) fn number_of(&self, position: Position) -> i64 {
        self.positions
            .count_until(position.previous())
            .cast_signed()
    }

    /// At least entry `first`, and at most `count` entries.
    pub(super) async fn read(&self, first: i64, count: i64) -> Result<Vec<Entry>, LogError> {
        let last = EntryId((first + count).min(self.entries) - 1);
        let parse = |mut stored: Bytes| {
            if stored.len() < POSITION_BYTES {
                let what = format!("compacted ledger {}", self.ledger);
                return Err(LogError::damaged(what, "an entry has no position"));
            }
            Entry::parse(Position::new(stored.get_i64(), stored.get_i64()), stored)
        };
        let payloads = self.reader.read(EntryId(first), last, READ_BYTES).await?;
        payloads.into_iter().map(parse).collect()
    }
}

pub struct CompactedWriter {
    store: LogStore,
    writer: LedgerWriter,
    horizon: Position,
    positions: EntrySet,
    entries: i64,
    /// The head and body of each entry that has yet to be written.
    queue: Vec<(Vec<u8>, Bytes)>,
    queued_bytes: usize,
}

impl CompactedWriter {
    pub(super) async fn create(
        store: LogStore,
        topic: TopicName,
        horizon: Position,
    ) -> Result<Self, LogError> {
        Ok(Self {
            writer: store.create_compacted_ledger(&topic).await?,
            store,
            horizon,
            positions: EntrySet::default(),
            entries: 0,
            queue: Vec::new(),
            queued_bytes: 0,
        })
    }

    /// Keeps `entry` under its own position, with `body` in place of its own if one is given.
    pub async fn push(&mut self, entry: &Entry, body: Option<&[u8]>) -> Result<(), LogError> {
        let position = entry.position();
        let mut head = [position.ledger.0, position.entry.0]
            .map(i64::to_be_bytes)
            .concat();
        entry.stamp().inspect(|stamp| stamp.encode(&mut head));
        // A copy, since a few survivors could pin many whole reads.
        let body = Bytes::copy_from_slice(body.unwrap_or(entry.body()));
        self.queued_bytes += head.len() + body.len();
        self.queue.push((head, body));
        self.positions.insert(position);
        self.entries += 1;
        if self.queued_bytes >= READ_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), LogError> {
        if !self.queue.is_empty() {
            let parts = Vec::from_iter(self.queue.iter().map(|(head, body)| [&head[..], body]));
            self.writer.append(&parts);
        }
        (self.queue, self.queued_bytes) = (Vec::new(), 0);
        self.writer.flush().await?;
        Ok(())
    }

    /// Writes the index and closes the ledger. If that fails, the ledger is deleted.
    pub async fn finish(mut self) -> Result<Arc<Compacted>, LogError> {
        let index = CompactedIndex {
            horizon_ledger_id: self.horizon.ledger.0,
            horizon_entry_id: self.horizon.entry.0,
            positions: self.positions.encode(),
        };
        for piece in index.encode_to_vec().chunks(READ_BYTES) {
            self.queue.push((Vec::new(), Bytes::copy_from_slice(piece)));
        }
        let (ledger, reader) = (self.writer.id(), self.writer.reader());
        let closed = match self.flush().await {
            Ok(()) => self.writer.close().await.map_err(LogError::from),
            Err(error) => Err(error),
        };
        if closed.is_err() {
            self.store.discard(vec![ledger]).await;
        }
        Ok(Arc::new(Compacted {
            ledger,
            reader,
            horizon: self.horizon,
            positions: self.positions,
            entries: self.entries,
            bytes: closed?.bytes,
        }))
    }

    pub async fn discard(self) {
        self.store.discard(vec![self.writer.id()]).await;
    }
}
