//! Creating, opening and deleting ledgers.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use super::{
    Description, Extent, LedgerError, LedgerReader, LedgerSpec, LedgerWriter, Quorum, Registry,
    Space,
    catalog::Catalog,
    metadata::{LedgerMetadata, Segment, State},
    placement::{AFFINITY_LABEL, RACKS},
    pool::Pool,
    recovery, roster,
};
use crate::{
    bookie::{AddKind, Bookie, Connector},
    clock::Clock,
    config::Config,
    metadata::{MetadataError, MetadataStore, Stores},
    names::{BookieId, EntryId, LedgerId},
};

#[derive(Clone)]
pub struct LedgerClient {
    pub(super) catalog: Catalog,
    pub(super) pool: Arc<Pool>,
    /// Pulsar's tree, which has the racks.
    main: Arc<dyn MetadataStore>,
    clock: Arc<dyn Clock>,
}

impl LedgerClient {
    #[cfg(test)]
    pub fn new(
        metadata: Arc<dyn MetadataStore>,
        bookies: Vec<Arc<dyn Bookie>>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self::standalone(&Config::default(), metadata, bookies, clock)
    }

    pub fn standalone(
        config: &Config,
        metadata: Arc<dyn MetadataStore>,
        bookies: Vec<Arc<dyn Bookie>>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            catalog: Catalog(metadata.clone()),
            pool: Arc::new(Pool::new(config, bookies)),
            main: metadata,
            clock,
        }
    }

    /// A client of every registered bookie. `own` are those of this process.
    pub async fn clustered(
        config: &Config,
        stores: &Stores,
        own: Vec<Arc<dyn Bookie>>,
        connector: Arc<dyn Connector>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, MetadataError> {
        let client = Self {
            main: stores.main.clone(),
            ..Self::standalone(config, stores.ledgers.clone(), own, clock)
        };
        roster::follow(config, stores.ledgers.clone(), &client.pool, connector).await?;
        client.read_sites().await;
        Ok(client)
    }

    /// Racks that cannot be read now are taken to be as they were.
    pub(super) async fn read_sites(&self) {
        if let Ok(node) = self.main.get_cached(RACKS).await {
            self.pool
                .set_sites(node.map(|it| it.data).unwrap_or_default());
        }
    }

    /// Every bookie that has joined and is not decommissioned.
    pub async fn bookie_ids(&self) -> Result<Vec<BookieId>, MetadataError> {
        Registry::new(self.catalog.0.clone()).bookies().await
    }

    pub async fn create(&self, mut spec: LedgerSpec) -> Result<LedgerWriter, LedgerError> {
        let kind = if spec.priority {
            AddKind::Priority
        } else {
            AddKind::Normal
        };
        // Callers retry while the disk is full, which must not cost a write each time.
        self.pool.check(spec.quorum, kind)?;
        if self.pool.members().len() > 1 {
            self.read_sites().await;
        }
        let affinity = spec.affinity.as_deref();
        if let Some(json) = affinity.and_then(|it| serde_json::to_vec(it).ok()) {
            spec.labels.insert(AFFINITY_LABEL.into(), json);
        }
        loop {
            let id = self.catalog.next_id().await?;
            let ensemble = self.pool.place(id, spec.quorum, kind, affinity)?;
            let metadata = LedgerMetadata {
                quorum: Quorum {
                    ensemble: ensemble.len(),
                    ..spec.quorum
                },
                state: State::Open,
                segments: vec![Segment {
                    first: EntryId::FIRST,
                    ensemble,
                }],
                digest: spec.digest,
                password: Vec::new(),
                created_ms: Some(self.clock.now_ms() as i64),
                labels: spec.labels.clone(),
                creator_token: Some(fastrand::i64(0..)),
            };
            if let Some(stored) = self.catalog.create(id, metadata).await? {
                let (catalog, pool) = (self.catalog.clone(), self.pool.clone());
                return Ok(LedgerWriter::new(catalog, pool, stored, kind, spec.quorum));
            }
        }
    }

    /// Fences and closes the ledger unless it is closed already, and gives its final extent.
    pub async fn recover(&self, id: LedgerId) -> Result<(LedgerReader, Extent), LedgerError> {
        let (stored, extent) = recovery::recover(&self.catalog, &self.pool, id).await?;
        Ok((
            LedgerReader::new(&self.catalog, &self.pool, &stored),
            extent,
        ))
    }

    /// As `recover`, but it changes nothing. So an open ledger's end is only the furthest entry that
    /// a running bookie has.
    pub async fn peek(&self, id: LedgerId) -> Result<(LedgerReader, Extent), LedgerError> {
        let stored = self.catalog.read(id).await?;
        let reader = LedgerReader::new(&self.catalog, &self.pool, &stored);
        if let State::Closed(extent) = stored.metadata.state {
            return Ok((reader, extent));
        }
        let segment = stored.metadata.last_segment();
        let mut last = EntryId(segment.first.0 - 1);
        for member in segment
            .ensemble
            .iter()
            .filter_map(|it| self.pool.find(it).ok())
        {
            last = member
                .bookie
                .read_last(id, None)
                .await
                .map_or(last, |it| it.0.max(last));
        }
        let extent = if last == EntryId::NONE {
            Extent::EMPTY
        } else {
            reader.extent_at(last).await?
        };
        Ok((reader, extent))
    }

    /// Opens a closed ledger.
    pub async fn open(&self, id: LedgerId) -> Result<LedgerReader, LedgerError> {
        let stored = self.catalog.read(id).await?;
        Ok(LedgerReader::new(&self.catalog, &self.pool, &stored))
    }

    /// Succeeds if the ledger is already gone.
    pub async fn delete(&self, id: LedgerId) -> Result<(), LedgerError> {
        self.catalog.delete(id).await?;
        self.pool.ledger_deleted(id);
        Ok(())
    }

    /// Every ledger, in order.
    pub async fn list(&self) -> Result<Vec<LedgerId>, LedgerError> {
        Ok(self.catalog.list().await?)
    }

    pub async fn labels(&self, id: LedgerId) -> Result<BTreeMap<String, Vec<u8>>, LedgerError> {
        Ok(self.catalog.read(id).await?.metadata.labels.clone())
    }

    pub async fn describe(&self, id: LedgerId) -> Result<Description, LedgerError> {
        Ok(Description::new(self.catalog.read(id).await?, &self.pool))
    }

    pub fn now_ms(&self) -> u64 {
        self.clock.now_ms()
    }

    /// Whether a ledger without priority could be created now. Does no I/O.
    pub fn check_writable(&self, quorum: Quorum) -> Result<(), LedgerError> {
        self.pool.check(quorum, AddKind::Normal)
    }

    /// Must be called within the runtime.
    pub fn space(&self) -> watch::Receiver<Space> {
        self.pool.space()
    }
}
