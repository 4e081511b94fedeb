//! What a bookie knows to be wrong with its data, for whoever can repair it from other copies.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{LocalBookie, catalog::Limbo};
use crate::names::LedgerId;

/// Damage to further ledgers waits for the next read of them, or the next scrub.
const MAX_NOTED: usize = 4096;

#[derive(Default)]
pub struct Harm {
    damaged: Mutex<BTreeSet<LedgerId>>,
    found: Notify,
}

impl Harm {
    pub fn report(&self, ledger: Option<LedgerId>) {
        let mut damaged = self.damaged.lock();
        let has_room = damaged.len() < MAX_NOTED;
        damaged.extend(ledger.filter(|_| has_room));
        self.found.notify_one();
    }
}

/// The ledgers that were in limbo at one moment.
pub struct Doubts {
    limbo: Limbo,
    /// Differs once there are further ones.
    pub count: u64,
}

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.limbo.0.is_empty()
    }

    pub fn contains(&self, ledger: LedgerId) -> bool {
        self.limbo.contains(ledger)
    }
}

impl LocalBookie {
    /// Resolves if harm has been found since the last call.
    pub async fn harm_found(&self) {
        self.store.harm.found.notified().await;
    }

    /// The ledgers in which reads have met damage since the last call.
    pub fn take_damaged(&self) -> BTreeSet<LedgerId> {
        std::mem::take(&mut self.store.harm.damaged.lock())
    }

    pub fn doubts(&self) -> Doubts {
        let catalog = self.store.catalog.lock();
        Doubts {
            limbo: catalog.limbo.clone(),
            count: catalog.doubts,
        }
    }

    /// Ends the limbo of all but `unrepaired`, unless more has been lost since `doubts`.
    pub fn lift(&self, doubts: &Doubts, unrepaired: &BTreeSet<LedgerId>) {
        let mut catalog = self.store.catalog.lock();
        if catalog.doubts == doubts.count && !doubts.is_empty() {
            catalog.limbo = Limbo::default();
            for ledger in unrepaired.iter().filter(|&&it| doubts.contains(it)) {
                catalog.limbo.add(ledger.0..=ledger.0);
            }
            catalog.unsaved = true;
            self.store.chores.raise();
        }
    }
}
