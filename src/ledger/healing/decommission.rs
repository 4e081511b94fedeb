//! Empties a bookie, running or not, and has the cluster forget it.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::TryStreamExt;

use super::{
    every_ledger,
    mender::{MendError, Mender},
};
use crate::{
    config::Config,
    ledger::{LedgerClient, LedgerError, catalog::Stored, registry::cookie_path, roster::LEAVING},
    metadata::{Expect, MetadataError, SharedStore},
    names::{BookieId, LedgerId},
};

pub struct Decommission {
    mender: Mender,
    store: Arc<dyn SharedStore>,
    bookie: BookieId,
}

impl Decommission {
    pub fn new(
        config: &Config,
        client: LedgerClient,
        store: Arc<dyn SharedStore>,
        bookie: BookieId,
    ) -> Self {
        Self {
            mender: Mender::new(config, client),
            store,
            bookie,
        }
    }

    fn path(&self) -> String {
        format!("{LEAVING}/{}", self.bookie)
    }

    /// The bookie gets no new ledgers from now on.
    pub async fn begin(&self) -> Result<(), MetadataError> {
        self.store
            .put(&self.path(), "1".into(), Expect::Any)
            .await
            .map(drop)
    }

    pub async fn cancel(&self) -> Result<(), MetadataError> {
        match self.store.delete(&self.path(), Expect::Any).await {
            Err(MetadataError::NotFound(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// The ledgers that name the bookie, or may: those whose metadata cannot be decoded.
    pub async fn remaining(&self) -> Result<Vec<LedgerId>, LedgerError> {
        let (mut all, mut found) = (pin!(every_ledger(&self.mender.client).await?), Vec::new());
        while let Some(stored) = all.try_next().await? {
            let names_it = |it: &Stored| {
                (it.metadata.segments.iter()).any(|it| it.ensemble.contains(&self.bookie))
            };
            found.extend(stored.map_or_else(Some, |it| names_it(&it).then_some(it.id)));
        }
        Ok(found)
    }

    /// An open ledger is fenced, which makes its topic go on in a new one.
    pub async fn move_away(&self, id: LedgerId) -> Result<(), MendError> {
        let (catalog, gone) = (
            &self.mender.client.catalog,
            std::slice::from_ref(&self.bookie),
        );
        match async {
            self.mender
                .replace(catalog.read(id).await?, gone, true)
                .await
        }
        .await
        {
            Err(_) if matches!(catalog.read(id).await, Err(LedgerError::NoSuchLedger(_))) => Ok(()),
            outcome => outcome,
        }
    }

    pub fn copied_bytes(&self) -> u64 {
        self.mender.copied_bytes.load(Relaxed)
    }

    /// For when no ledger names the bookie. One that is running stays set aside, with its cookie,
    /// and the result is false.
    pub async fn finish(&self) -> Result<bool, MetadataError> {
        let member = self.mender.client.pool.find(&self.bookie);
        if member.is_ok_and(|it| it.standing.lock().away_since.is_none()) {
            return Ok(false);
        }
        match self
            .store
            .delete(&cookie_path(&self.bookie)?, Expect::Any)
            .await
        {
            Ok(()) | Err(MetadataError::NotFound(_)) => self.cancel().await.map(|()| true),
            Err(error) => Err(error),
        }
    }
}
