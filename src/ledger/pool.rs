//! The bookies that a client knows, and what it knows of each.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Affinity, LedgerError, Quorum, Space,
    metadata::LedgerMetadata,
    placement::{self, Candidate, Site, Sites, Tier},
};
use crate::{
    bookie::{
        AddDone, AddKind, AddRequest, Bookie, BookieError, BookieState, MasterKey, ReadRequest,
    },
    config::Config,
    names::{BookieId, EntryId, LedgerId},
};

/// Reads keep away so long from a bookie that was slow.
const SLOW_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// It is shutting down, or is being decommissioned.
    pub is_leaving: bool,
    /// It is being decommissioned, so it does not even make up a quorum.
    pub is_retired: bool,
    /// Since when it has had no registration.
    pub away_since: Option<Instant>,
    pub free_bytes: u64,
    slow_until: Option<Instant>,
}

pub struct Member {
    pub bookie: Arc<dyn Bookie>,
    state: watch::Receiver<BookieState>,
    pub standing: Mutex<Standing>,
}

type Members = BTreeMap<BookieId, Arc<Member>>;

/// A bookie that metadata names but the pool lacks answers everything with `Unavailable`.
pub struct Pool {
    members: watch::Sender<Members>,
    /// With the text that they were read from.
    sites: Mutex<(Bytes, Arc<Sites>)>,
    by_rack: bool,
    pub speculate_after: Option<Duration>,
    space: OnceLock<watch::Receiver<Space>>,
}

impl Pool {
    pub fn new(config: &Config, bookies: Vec<Arc<dyn Bookie>>) -> Self {
        let millis = Some(config.placement.speculate_after_ms).filter(|&it| it > 0);
        let pool = Self {
            members: watch::Sender::default(),
            sites: Mutex::default(),
            by_rack: config.placement.by_rack,
            speculate_after: millis.map(|it| Duration::from_millis(it.into())),
            space: OnceLock::new(),
        };
        for bookie in bookies {
            pool.admit(bookie);
        }
        pool
    }

    pub fn admit(&self, bookie: Arc<dyn Bookie>) {
        let member = Member {
            state: bookie.state(),
            bookie,
            standing: Mutex::default(),
        };
        self.members
            .send_modify(|all| drop(all.insert(member.bookie.id().clone(), Arc::new(member))));
    }

    pub fn forget(&self, id: &BookieId) {
        self.members.send_modify(|all| drop(all.remove(id)));
    }

    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.borrow().values().cloned().collect()
    }

    /// Reports a change of members, and every call of `announce`.
    pub fn changes(&self) -> watch::Receiver<Members> {
        self.members.subscribe()
    }

    pub fn announce(&self) {
        self.members.send_modify(|_| {});
    }

    pub fn find(&self, id: &BookieId) -> Result<Arc<Member>, BookieError> {
        let found = self.members.borrow().get(id).cloned();
        found.ok_or_else(|| BookieError::Unavailable("it is not running".into()))
    }

    pub fn is_running(&self, id: &BookieId) -> bool {
        (self.find(id)).is_ok_and(|it| it.state() != BookieState::Stopped)
    }

    /// Whether a read would likely be answered at once.
    pub fn is_prompt(&self, id: &BookieId) -> bool {
        self.find(id).is_ok_and(|it| {
            it.state() != BookieState::Stopped
                && it
                    .standing
                    .lock()
                    .slow_until
                    .is_none_or(|it| it < Instant::now())
        })
    }

    pub fn note_slow(&self, id: &BookieId) {
        if let Ok(member) = self.find(id) {
            member.standing.lock().slow_until = Some(Instant::now() + SLOW_FOR);
        }
    }

    pub fn add(&self, id: &BookieId, request: AddRequest, done: AddDone) {
        match self.find(id) {
            Ok(member) => member.bookie.add(request, done),
            Err(error) => done(Err(error)),
        }
    }

    /// As `add`, and waits.
    pub async fn store(&self, id: &BookieId, request: AddRequest) -> Result<(), BookieError> {
        let (done, result) = tokio::sync::oneshot::channel();
        self.add(id, request, Box::new(|result| drop(done.send(result))));
        result
            .await
            .unwrap_or_else(|_| Err(BookieError::Unavailable("it dropped the request".into())))
    }

    pub async fn read(
        &self,
        id: &BookieId,
        request: ReadRequest,
    ) -> Result<Vec<(EntryId, Bytes)>, BookieError> {
        self.find(id)?.bookie.read(request).await
    }

    pub async fn fence(
        &self,
        id: &BookieId,
        ledger: LedgerId,
        key: MasterKey,
    ) -> Result<(EntryId, Bytes), BookieError> {
        self.find(id)?.bookie.read_last(ledger, Some(key)).await
    }

    pub fn ledger_deleted(&self, ledger: LedgerId) {
        for member in self.members() {
            member.bookie.ledger_deleted(ledger);
        }
    }

    /// Takes the node at `placement::RACKS`. One that cannot be read changes nothing.
    pub fn set_sites(&self, json: Bytes) {
        let mut sites = self.sites.lock();
        if sites.0 != json {
            match Sites::parse(if json.is_empty() { b"{}" } else { &json }) {
                Ok(parsed) => sites.1 = Arc::new(parsed),
                Err(error) => tracing::error!("the racks of bookies cannot be read: {error}"),
            }
            sites.0 = json;
        }
    }

    pub fn site(&self, id: &BookieId) -> Option<Site> {
        self.sites.lock().1.of(id).cloned()
    }

    fn rack(&self, id: &BookieId) -> Option<Arc<str>> {
        self.site(id).filter(|_| self.by_rack).map(|it| it.rack)
    }

    /// The bookies that take adds of this kind, the best first.
    pub fn candidates(
        &self,
        ledger: LedgerId,
        kind: AddKind,
        affinity: Option<&Affinity>,
    ) -> Vec<Candidate> {
        let candidate = |member: Arc<Member>| {
            let (id, standing) = (member.bookie.id().clone(), *member.standing.lock());
            let tier =
                affinity.map_or(Some(Tier::Primary), |it| it.tier(self.site(&id).as_ref()))?;
            Some(Candidate {
                tier: if standing.is_leaving {
                    Tier::Leaving
                } else {
                    tier
                },
                rank: member.rank(kind).filter(|_| !standing.is_retired)?,
                rack: self.rack(&id),
                free_bytes: standing.free_bytes,
                id,
            })
        };
        let mut candidates = Vec::from_iter(self.members().into_iter().filter_map(candidate));
        placement::order(&mut candidates, ledger);
        candidates
    }

    /// Those that could stand in for a bookie of this ledger. One that is leaving would soon need
    /// a spare itself.
    pub fn spares(
        &self,
        ledger: LedgerId,
        metadata: &LedgerMetadata,
        kind: AddKind,
    ) -> Vec<Candidate> {
        let mut spares = self.candidates(ledger, kind, Affinity::of(&metadata.labels).as_ref());
        spares.retain(|it| it.tier != Tier::Leaving);
        spares
    }

    /// Takes the spare that suits `slot` best.
    pub fn take_spare(
        &self,
        spares: &mut Vec<Candidate>,
        quorum: Quorum,
        ensemble: &[BookieId],
        slot: usize,
    ) -> Option<BookieId> {
        spares.retain(|it| !ensemble.contains(&it.id));
        let near =
            Vec::from_iter(placement::neighbours(quorum, slot).map(|it| self.rack(&ensemble[it])));
        placement::take_beside(spares, &near).map(|it| it.id)
    }

    /// Whether enough bookies take adds of this kind.
    pub fn check(&self, quorum: Quorum, kind: AddKind) -> Result<(), LedgerError> {
        quorum.check()?;
        let available = self.count(kind);
        if available < quorum.write {
            return Err(LedgerError::NotEnoughBookies {
                needed: quorum.write,
                available,
                full: self.count(AddKind::Priority) >= quorum.write,
            });
        }
        Ok(())
    }

    /// An ensemble for a new ledger, shrunk to the bookies that can take it.
    pub fn place(
        &self,
        ledger: LedgerId,
        quorum: Quorum,
        kind: AddKind,
        affinity: Option<&Affinity>,
    ) -> Result<Vec<BookieId>, LedgerError> {
        let candidates = self.candidates(ledger, kind, affinity);
        if candidates.len() < quorum.write {
            return Err(LedgerError::NotEnoughBookies {
                needed: quorum.write,
                available: candidates.len(),
                full: self.candidates(ledger, AddKind::Priority, affinity).len() >= quorum.write,
            });
        }
        Ok(placement::ensemble(&candidates, quorum))
    }

    fn count(&self, kind: AddKind) -> usize {
        self.members
            .borrow()
            .values()
            .filter_map(|it| it.rank(kind))
            .count()
    }

    /// The first call starts a task, which ends with the pool.
    pub fn space(&self) -> watch::Receiver<Space> {
        let receiver = self.space.get_or_init(|| {
            let mut members = self.changes();
            let (sender, receiver) = watch::channel(space_of(&mut states_of(&mut members)));
            tokio::spawn(follow_space(members, sender));
            receiver
        });
        let mut receiver = receiver.clone();
        receiver.mark_unchanged();
        receiver
    }
}

impl Member {
    pub fn state(&self) -> BookieState {
        *self.state.borrow()
    }

    /// Lower is better. `None` if the bookie would refuse.
    fn rank(&self, kind: AddKind) -> Option<u8> {
        match self.state() {
            BookieState::Writable => Some(0),
            BookieState::NearlyFull => Some(1),
            BookieState::ReadOnly if kind != AddKind::Normal => Some(2),
            BookieState::ReadOnly | BookieState::Stopped => None,
        }
    }
}

fn states_of(members: &mut watch::Receiver<Members>) -> Vec<watch::Receiver<BookieState>> {
    members
        .borrow_and_update()
        .values()
        .map(|it| it.state.clone())
        .collect()
}

fn space_of(states: &mut [watch::Receiver<BookieState>]) -> Space {
    let mut space = Space::Plenty;
    for state in states {
        if let BookieState::NearlyFull | BookieState::ReadOnly = *state.borrow_and_update() {
            space = Space::Tight;
        }
    }
    space
}

async fn follow_space(mut members: watch::Receiver<Members>, space: watch::Sender<Space>) {
    loop {
        let mut states = states_of(&mut members);
        let now = space_of(&mut states);
        space.send_if_modified(|space| std::mem::replace(space, now) != now);
        states.retain(|it| it.has_changed().is_ok());
        let has_states = !states.is_empty();
        let changed = async {
            future::select_all(states.iter_mut().map(|it| Box::pin(it.changed())))
                .await
                .1
        };
        tokio::select! {
            _ = changed, if has_states => {}
            changed = members.changed() => if changed.is_err() {
                return space.closed().await;
            },
        }
    }
}
