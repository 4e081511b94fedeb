//! What a bookie in this process tells of the ledgers that it holds.

use super::{Bookie, LocalBookie, MasterKey};
use crate::names::{EntryId, LedgerId};

impl LocalBookie {
    pub fn folder_token(&self) -> u32 {
        self.store.salt.token()
    }

    /// Of those that are here or are remembered as deleted.
    pub fn highest_ledger(&self) -> Option<LedgerId> {
        let catalog = self.store.catalog.lock();
        let deleted = catalog.deleted.0.iter().filter_map(|it| it.max());
        catalog
            .ledgers
            .keys()
            .copied()
            .chain(deleted.map(|it| LedgerId(it as i64)))
            .max()
    }

    /// `None` if nothing of the ledger is here.
    pub fn key(&self, ledger: LedgerId) -> Option<MasterKey> {
        self.store
            .catalog
            .lock()
            .ledgers
            .get(&ledger)
            .map(|it| it.key)
    }

    /// No entry from `from` up to the result is here.
    pub fn next_held(&self, ledger: LedgerId, from: EntryId) -> Option<EntryId> {
        let catalog = self.store.catalog.lock();
        let spans = catalog.ledgers.get(&ledger)?.spans.iter();
        spans
            .filter(|it| it.last >= from)
            .map(|it| it.first.max(from))
            .min()
    }

    /// Another process's word that a ledger is deleted is checked with metadata.
    pub async fn collect_if_deleted(&self, ledger: LedgerId) {
        if self.key(ledger).is_some() {
            for gone in self.census.deleted_among(vec![ledger]).await {
                self.ledger_deleted(gone);
            }
        }
    }
}
