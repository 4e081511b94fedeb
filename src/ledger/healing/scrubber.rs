//! Checks that a bookie of this process holds, intact, every entry that metadata says it does, and
//! fills in the rest from other copies. It runs after a loss, after damage, and now and then.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::{
    Marks, backoff, every_ledger, interval,
    mender::{MendError, Mender},
    sleep_until,
};
use crate::{
    bookie::{Bookie, BookieError, Doubts, LocalBookie},
    config::Config,
    ledger::{LedgerError, catalog::Stored, entry, metadata::State},
    names::LedgerId,
};

/// So that a node which restarts often is still scrubbed.
const FIRST_SCRUB: Duration = Duration::from_secs(3600);

struct Scrubber {
    mender: Arc<Mender>,
    bookie: Arc<LocalBookie>,
    /// To be tried again.
    unrepaired: BTreeSet<LedgerId>,
    /// Their only copy was here, or their metadata cannot be decoded, so they stay in limbo.
    hopeless: BTreeSet<LedgerId>,
}

/// `is_alone` means that no worker takes the marks of under-replicated ledgers.
pub async fn run(
    config: Arc<Config>,
    mender: Arc<Mender>,
    bookie: Arc<LocalBookie>,
    is_alone: bool,
) {
    let period = interval(config.healing.scrub_interval_seconds);
    let mut due = period.map(|it| Instant::now() + it.min(FIRST_SCRUB));
    let mut bookies = mender.client.pool.changes();
    let mut own = Scrubber {
        mender,
        bookie,
        unrepaired: BTreeSet::new(),
        hopeless: BTreeSet::new(),
    };
    if is_alone && let Err(error) = own.scrub_marked().await {
        tracing::warn!("marked ledgers are left to the next scrub: {error}");
    }
    let (mut seen_doubts, mut failures) = (None, 0);
    loop {
        let (doubts, is_due) = (
            own.bookie.doubts(),
            due.is_some_and(|it| it <= Instant::now()),
        );
        let has_new_doubts = !doubts.is_empty() && seen_doubts != Some(doubts.count);
        own.unrepaired.extend(own.bookie.take_damaged());
        let outcome = match is_due || has_new_doubts {
            true => own.scrub_all(&doubts, is_due).await,
            false => own.scrub_unrepaired(&doubts).await,
        };
        match &outcome {
            Ok(()) => {
                seen_doubts = Some(doubts.count);
                own.bookie.lift(&doubts, &(&own.unrepaired | &own.hopeless));
                due = if is_due {
                    period.map(|it| Instant::now() + it)
                } else {
                    due
                };
            }
            Err(error) => tracing::warn!(
                "the scrub of bookie {} is put off: {error}",
                own.bookie.id()
            ),
        }
        if outcome.is_ok() && own.unrepaired.is_empty() {
            failures = 0;
            tokio::select! {
                () = own.bookie.harm_found() => {}
                () = sleep_until(due) => {}
            }
        } else {
            // Its own reads meet the damage again, so that is no reason to hurry. Another bookie is.
            let waited = tokio::time::timeout(backoff(&config, failures), bookies.changed()).await;
            // One that has just come may take a moment to be reached, so the pauses start over.
            failures = if waited.is_ok() { 0 } else { failures + 1 };
        }
    }
}

impl Scrubber {
    async fn scrub_all(&mut self, doubts: &Doubts, is_whole: bool) -> Result<(), LedgerError> {
        let mut ledgers = pin!(every_ledger(&self.mender.client).await?);
        self.hopeless
            .retain(|&it| !is_whole && !doubts.contains(it));
        while let Some(stored) = ledgers.try_next().await? {
            let stored = match stored {
                Ok(stored) => stored,
                Err(id) => {
                    self.hopeless.insert(id);
                    continue;
                }
            };
            if is_whole || doubts.contains(stored.id) || self.unrepaired.contains(&stored.id) {
                self.scrub(stored.id, doubts).await;
            }
        }
        Ok(())
    }

    /// Those that were recovered while this bookie was not running.
    async fn scrub_marked(&mut self) -> Result<(), LedgerError> {
        let (marks, doubts) = (
            Marks(self.mender.client.catalog.0.clone()),
            self.bookie.doubts(),
        );
        for id in marks.list().await? {
            let own = self.bookie.id();
            if let Some(mark) = marks.read(id).await?.filter(|it| it.lost.contains(own)) {
                self.scrub(id, &doubts).await;
                if mark.lost.len() == 1 && !self.unrepaired.contains(&id) {
                    marks.remove(id, &mark).await?;
                }
            }
        }
        Ok(())
    }

    async fn scrub_unrepaired(&mut self, doubts: &Doubts) -> Result<(), LedgerError> {
        for id in &self.unrepaired - &self.hopeless {
            self.scrub(id, doubts).await;
        }
        self.unrepaired.retain(|it| !self.hopeless.contains(it));
        Ok(())
    }

    async fn scrub(&mut self, id: LedgerId, doubts: &Doubts) {
        let (catalog, own) = (&self.mender.client.catalog, self.bookie.id());
        // Read again, since a whole scrub takes long.
        let stored = catalog.read(id).await;
        let is_only_copy = stored
            .as_ref()
            .is_ok_and(|it| it.metadata.quorum.write == 1);
        // An open ledger's last segment cannot be checked until it is closed.
        let is_too_early = self.unrepaired.contains(&id)
            && !doubts.contains(id)
            && stored
                .as_ref()
                .is_ok_and(|it| it.metadata.state == State::Open);
        let outcome = async { self.repair(stored?, doubts).await }.await;
        self.unrepaired.extend(self.bookie.take_damaged());
        if !is_too_early {
            self.unrepaired.remove(&id);
        }
        match outcome {
            Ok(false) => {}
            Ok(true) => {
                tracing::info!(ledger = %id, "bookie {own} has its copies again");
                metrics::counter!("geminga_healing_scrub_repairs_total").increment(1);
            }
            Err(_) if matches!(catalog.read(id).await, Err(LedgerError::NoSuchLedger(_))) => {}
            Err(error) if is_only_copy => {
                tracing::error!(ledger = %id, "bookie {own} had the only copy: {error}");
                self.hopeless.insert(id);
            }
            Err(error) => {
                tracing::warn!(ledger = %id, "bookie {own} cannot be repaired yet: {error}");
                self.unrepaired.insert(id);
            }
        }
    }

    async fn repair(&self, mut stored: Stored, doubts: &Doubts) -> Result<bool, MendError> {
        let own = self.bookie.id();
        if !stored
            .metadata
            .segments
            .iter()
            .any(|it| it.ensemble.contains(own))
        {
            return Ok(false);
        }
        if doubts.contains(stored.id) {
            // The fence may be lost too, and the limbo has stood in for it.
            stored = self.mender.close(&stored).await?;
            let key = entry::master_key(&stored.metadata.password);
            if let Err(error @ (BookieError::Unavailable(_) | BookieError::WrongKey)) =
                self.bookie.read_last(stored.id, Some(key)).await
            {
                return Err(MendError::Refused(own.clone(), error));
            }
        }
        self.mender.complete(&stored, own).await
    }
}
