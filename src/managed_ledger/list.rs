//! The metadata node that lists a topic's ledgers. It is rewritten whole, by one conditional write at
//! a time. A ledger is in it before its first entry is written, and is deleted only after it has left.

use std::{
    collections::BTreeMap,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use prost::Message;

use super::{
    Ledgers, LogError, LogStore, compacted,
    ledgers::Ledger,
    properties,
    proto::{LedgerInfo, ManagedLedgerInfo, Property},
};
use crate::{
    ledger::{LedgerError, LedgerWriter},
    metadata::{Expect, MetadataError, Node, Version},
    names::{LedgerId, Position, TopicName},
};

type Created = Option<Result<LedgerWriter, LedgerError>>;

struct Stored {
    version: Version,
    created: Created,
    unlisted: Vec<LedgerId>,
    deleting: super::pending::UnderWay,
}

pub(super) struct List {
    pub properties: BTreeMap<String, String>,
    pub terminated: Option<Position>,
    /// The writer of a ledger that is closed in memory only.
    pub retired: Option<LedgerWriter>,
    /// Ledgers that have left the list in memory only.
    pub unlisted: Vec<LedgerId>,
    /// A copy in tiered storage has left it too.
    pub drops_copies: bool,
    /// Counts the changes that someone may wait for, and those of them that are being and are stored.
    pub changes: u64,
    storing_changes: u64,
    pub stored_changes: u64,
    version: Version,
    storing: Option<BoxFuture<'static, Result<Stored, LogError>>>,
    deletions: FuturesUnordered<BoxFuture<'static, ()>>,
}

/// Every ledger that the node keeps alive.
pub(super) fn named_ledgers(info: &ManagedLedgerInfo) -> Vec<i64> {
    let property = info
        .properties
        .iter()
        .find(|it| it.key == compacted::PROPERTY);
    let compacted = property.and_then(|it| compacted::parse_property(&it.value));
    let is_alone = |it: &LedgerInfo| {
        it.offload
            .as_ref()
            .is_some_and(|it| it.is_gone_from_bookies())
    };
    let listed = info
        .ledgers
        .iter()
        .filter(|it| !is_alone(it))
        .map(|each| each.ledger_id);
    listed.chain(compacted.map(|(id, _)| id.0)).collect()
}

async fn close(store: &LogStore, writer: LedgerWriter) -> Result<(), LedgerError> {
    let id = writer.id();
    match writer.close().await {
        // Recovery may keep entries that were never confirmed, but the list says where it ends.
        Err(LedgerError::Metadata(MetadataError::Unavailable(_))) if store.is_clustered() => {
            let recovered = store.patiently(|| store.ledgers().recover(id));
            recovered.await.map(drop)
        }
        closed => closed.map(drop),
    }
}

async fn create_after(
    pause: Duration,
    store: &LogStore,
    topic: &TopicName,
) -> Result<LedgerWriter, LedgerError> {
    if !pause.is_zero() {
        tokio::time::sleep(pause).await;
    }
    store.patiently(|| store.create_ledger(topic, None)).await
}

impl List {
    pub fn empty(version: Version) -> Self {
        Self {
            properties: BTreeMap::new(),
            terminated: None,
            retired: None,
            unlisted: Vec::new(),
            drops_copies: false,
            changes: 0,
            storing_changes: 0,
            stored_changes: 0,
            version,
            storing: None,
            deletions: FuturesUnordered::new(),
        }
    }

    pub fn decode(topic: &TopicName, node: Node) -> Result<(Self, Ledgers), LogError> {
        let damaged = |cause: &str| LogError::damaged(format!("the ledger list of {topic}"), cause);
        let info = ManagedLedgerInfo::decode(node.data).map_err(|e| damaged(&e.to_string()))?;
        let mut ledgers = Ledgers::default();
        for info in &info.ledgers {
            let follows = |ledger: &Ledger| {
                let sound = |last: &Ledger| last.id < ledger.id && last.closed_ms.is_some();
                ledgers.newest().is_none_or(sound)
            };
            let ledger = Ledger::from_info(info).filter(follows);
            ledgers.push(ledger.ok_or_else(|| damaged("it contradicts itself"))?);
        }
        let list = Self {
            properties: Property::to_map(&info.properties),
            terminated: info.terminated.map(Into::into),
            ..Self::empty(node.version)
        };
        Ok((list, ledgers))
    }

    pub fn drop_ledger(&mut self, ledger: &Ledger) {
        self.unlisted.push(ledger.id);
        self.drops_copies |= ledger.copy.is_some();
    }

    pub fn has_changed(&self) -> bool {
        self.retired.is_some() || !self.unlisted.is_empty() || self.changes > self.storing_changes
    }

    pub fn is_storing(&self) -> bool {
        self.storing.is_some()
    }

    pub fn is_settled(&self) -> bool {
        !self.has_changed() && !self.is_storing() && self.deletions.is_empty()
    }

    /// Closes the retired ledger, creates the next one if asked and after that pause, and stores the
    /// list as it is now.
    pub fn begin_storing(
        &mut self,
        store: &LogStore,
        topic: &TopicName,
        ledgers: &Ledgers,
        create: Option<Duration>,
    ) {
        let is_claimed = store.owner().is_some_and(|owner| {
            let earlier = (self.properties).insert(properties::OWNER.into(), owner.to_string());
            earlier == Some(owner.to_string())
        });
        let mut info = ManagedLedgerInfo {
            ledgers: ledgers.iter().map(Ledger::info).collect(),
            terminated: self.terminated.map(Into::into),
            properties: Property::from_map(&self.properties),
        };
        let (store, topic, version) = (store.clone(), topic.clone(), self.version);
        let (retired, unlisted) = (self.retired.take(), std::mem::take(&mut self.unlisted));
        let drops_copies = std::mem::take(&mut self.drops_copies);
        self.storing_changes = self.changes;
        self.storing = Some(Box::pin(async move {
            let pending = store.pending();
            let close = |writer: LedgerWriter| async {
                let _closing = pending.begin(&topic, super::LedgerOp::DataClose, 1);
                close(&store, writer).await
            };
            let (held, closed, created) = tokio::join!(
                OptionFuture::from(is_claimed.then(|| store.check_tenure(&topic))),
                OptionFuture::from(retired.map(close)),
                OptionFuture::from(create.map(|pause| create_after(pause, &store, &topic))),
            );
            if let Some(Err(error)) = held {
                let unused = created.and_then(Result::ok).map(|writer| writer.id());
                store.clone().discard(Vec::from_iter(unused)).await;
                return Err(error.into());
            }
            closed.transpose()?;
            if let Some(Ok(writer)) = &created {
                info.ledgers.push(Ledger::open(writer.id(), None).info());
            }
            let (path, data) = (LogStore::log_path(&topic), info.encode_to_vec().into());
            let version = store
                .write_node(&path, data, Expect::Version(version))
                .await?;
            if drops_copies {
                store.suspect(&topic);
            }
            Ok(Stored {
                version,
                created,
                deleting: pending.begin(&topic, super::LedgerOp::DataDelete, unlisted.len()),
                unlisted,
            })
        }));
    }

    /// Ready when a write has ended, with the ledger that it was asked to create.
    pub fn poll_stored(
        &mut self,
        cx: &mut Context<'_>,
        store: &LogStore,
    ) -> Poll<Result<Created, LogError>> {
        while let Poll::Ready(Some(())) = self.deletions.poll_next_unpin(cx) {}
        let Some(storing) = &mut self.storing else {
            return Poll::Pending;
        };
        let outcome = ready!(storing.poll_unpin(cx));
        self.storing = None;
        let stored = outcome?;
        (self.version, self.stored_changes) = (stored.version, self.storing_changes);
        if !stored.unlisted.is_empty() {
            let (deleted, deleting) = (store.clone().discard(stored.unlisted), stored.deleting);
            self.deletions
                .push(deleted.map(|()| drop(deleting)).boxed());
        }
        Poll::Ready(Ok(stored.created))
    }

    /// Waits for the write and the deletions that are under way.
    pub async fn finish(&mut self, store: &LogStore) -> Result<(), LogError> {
        if self.is_storing() {
            std::future::poll_fn(|cx| self.poll_stored(cx, store)).await?;
        }
        while self.deletions.next().await.is_some() {}
        Ok(())
    }
}
