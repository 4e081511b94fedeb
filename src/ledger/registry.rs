//! What ties bookies to a metadata store: its instance id, their cookies, and the census by which
//! they learn which ledgers are gone.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{
    Cookie, backup,
    catalog::{self, ATTEMPTS, Catalog},
    registration::{AVAILABLE, READ_ONLY},
};
use crate::{
    bookie::LedgerCensus,
    metadata::{Expect, MetadataError, MetadataStore},
    names::{BookieId, LedgerId},
};

const INSTANCE_ID: &str = "/ledgers/INSTANCEID";
pub const COOKIES: &str = "/ledgers/cookies";
const LAYOUT: &str = "/ledgers/LAYOUT";
const HIERARCHICAL: &str = "2\norg.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory:1";

#[derive(Clone)]
pub struct Registry {
    store: Arc<dyn MetadataStore>,
}

impl Registry {
    pub fn new(store: Arc<dyn MetadataStore>) -> Self {
        Self { store }
    }

    /// The id that tells this metadata from any other, or `None` if it has none yet.
    pub async fn instance_id(&self) -> Result<Option<String>, MetadataError> {
        let node = self.store.get(INSTANCE_ID).await?;
        Ok(node.map(|node| String::from_utf8_lossy(&node.data).into()))
    }

    /// The instance id, made now if there is none. Refuses ledgers that are laid out another way.
    pub async fn ensure_instance_id(&self) -> Result<String, MetadataError> {
        if self.get_or_create(LAYOUT, HIERARCHICAL.into()).await? != HIERARCHICAL {
            return Err(MetadataError::Refused {
                path: LAYOUT.into(),
                reason: "only BookKeeper's hierarchical layout is supported".into(),
            });
        }
        let fresh = uuid::Uuid::new_v4().to_string();
        let id = self.get_or_create(INSTANCE_ID, fresh.into()).await?;
        Ok(String::from_utf8_lossy(&id).into())
    }

    pub async fn cookie(&self, bookie: &BookieId) -> Result<Option<Cookie>, MetadataError> {
        Ok(self
            .store
            .get(&cookie_path(bookie)?)
            .await?
            .map(|it| Cookie::parse(&it.data)))
    }

    /// Gives the bookie a cookie for this folder, in place of any other.
    pub async fn register(
        &self,
        bookie: &BookieId,
        dir: &Path,
        folder_token: u32,
    ) -> Result<(), MetadataError> {
        let path = cookie_path(bookie)?;
        let cookie = Cookie::text(bookie, dir, &self.ensure_instance_id().await?, folder_token);
        if self.get_or_create(&path, cookie.clone().into()).await? != cookie {
            self.store.put(&path, cookie.into(), Expect::Any).await?;
        }
        Ok(())
    }

    /// Has every bookie check at its next start that it holds no ledger from `below` on.
    pub async fn note_import(&self, below: LedgerId) -> Result<(), MetadataError> {
        for bookie in self.bookies().await? {
            let path = cookie_path(&bookie)?;
            if let Some(node) = self.store.get(&path).await? {
                let noted = [&node.data[..], Cookie::import_note(below).as_bytes()].concat();
                self.store
                    .put(&path, noted.into(), Expect::Version(node.version))
                    .await?;
            }
        }
        Ok(())
    }

    /// Uses up the ledger ids up to and including this one.
    pub async fn skip_past(&self, id: LedgerId) -> Result<(), MetadataError> {
        backup::raise(&*self.store, catalog::COUNTER, id.0.cast_unsigned()).await
    }

    /// Makes the nodes that BookKeeper's own bookies and clients expect to find.
    pub async fn lay_out_cluster(&self) -> Result<String, MetadataError> {
        let instance_id = self.ensure_instance_id().await?;
        for path in [AVAILABLE, READ_ONLY] {
            self.get_or_create(path, Bytes::new()).await?;
        }
        Ok(instance_id)
    }

    /// The bookies that have cookies, sorted.
    pub async fn bookies(&self) -> Result<Vec<BookieId>, MetadataError> {
        let names = self.store.children(COOKIES).await?;
        Ok(names.into_iter().map(|id| BookieId(id.into())).collect())
    }

    /// An id above every ledger so far and below every later one. It uses that id up.
    pub async fn ledger_bound(&self) -> Result<LedgerId, MetadataError> {
        Catalog(self.store.clone()).next_id().await
    }

    /// The census for a bookie whose data belongs to `instance_id`.
    pub fn census(&self, bookie: &BookieId, instance_id: &str) -> Arc<dyn LedgerCensus> {
        Arc::new(Census {
            registry: self.clone(),
            bookie: bookie.clone(),
            instance_id: instance_id.into(),
        })
    }

    async fn get_or_create(&self, path: &str, data: Bytes) -> Result<Bytes, MetadataError> {
        let mut retries = 1..ATTEMPTS;
        loop {
            if let Some(node) = self.store.get(path).await? {
                return Ok(node.data);
            }
            match self.store.put(path, data.clone(), Expect::Absent).await {
                Ok(_) => return Ok(data),
                Err(_) if retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
}

pub(super) fn cookie_path(bookie: &BookieId) -> Result<String, MetadataError> {
    let path = format!("{COOKIES}/{bookie}");
    if bookie.0.contains('/') {
        let reason = "a bookie id cannot contain a slash".into();
        return Err(MetadataError::Refused { path, reason });
    }
    Ok(path)
}

struct Census {
    registry: Registry,
    bookie: BookieId,
    instance_id: String,
}

impl Census {
    async fn check_instance(&self) -> Result<(), MetadataError> {
        if self.registry.instance_id().await?.as_ref() == Some(&self.instance_id) {
            return Ok(());
        }
        Err(MetadataError::Refused {
            path: INSTANCE_ID.into(),
            reason: format!("the bookie's data belongs to instance {}", self.instance_id),
        })
    }

    async fn missing(&self, ledgers: Vec<LedgerId>) -> Result<Vec<LedgerId>, MetadataError> {
        self.check_instance().await?;
        let cookie = self.registry.cookie(&self.bookie).await?;
        if cookie.is_some_and(|it| it.imported_below.is_some()) {
            return Ok(Vec::new());
        }
        let gone = async |id| {
            Ok(self
                .registry
                .store
                .get(&catalog::path(id))
                .await?
                .is_none()
                .then_some(id))
        };
        let missing: Result<Vec<_>, MetadataError> =
            try_join_all(ledgers.into_iter().map(gone)).await;
        let missing = missing?.into_iter().flatten().collect();
        // The store may have been emptied or replaced meanwhile.
        self.check_instance().await?;
        Ok(missing)
    }
}

#[async_trait]
impl LedgerCensus for Census {
    async fn deleted_among(&self, ledgers: Vec<LedgerId>) -> Vec<LedgerId> {
        self.missing(ledgers).await.unwrap_or_else(|error| {
            tracing::warn!("no ledger is collected this time: {error}");
            Vec::new()
        })
    }
}
