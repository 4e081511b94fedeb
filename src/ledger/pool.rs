//! The bookies that a client knows, and the choice among them. Choices depend only on the ledger id
//! and the bookies' states.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::{self, Either};
use tokio::sync::watch;

use super::{LedgerError, Quorum, Space};
use crate::{
    bookie::{
        AddDone, AddKind, AddRequest, Bookie, BookieError, BookieState, MasterKey, ReadRequest,
    },
    names::{BookieId, EntryId, LedgerId},
};

struct Member {
    bookie: Arc<dyn Bookie>,
    state: watch::Receiver<BookieState>,
}

/// A bookie that metadata names but the pool lacks answers everything with `Unavailable`.
pub struct Pool {
    members: Vec<Member>,
    space: OnceLock<watch::Receiver<Space>>,
}

impl Pool {
    pub fn new(mut bookies: Vec<Arc<dyn Bookie>>) -> Self {
        bookies.sort_by(|a, b| a.id().cmp(b.id()));
        bookies.dedup_by(|a, b| a.id() == b.id());
        let members = bookies.into_iter().map(|bookie| Member {
            state: bookie.state(),
            bookie,
        });
        Self {
            members: members.collect(),
            space: OnceLock::new(),
        }
    }

    fn find(&self, id: &BookieId) -> Result<&Member, BookieError> {
        let found = self.members.binary_search_by(|m| m.bookie.id().cmp(id));
        found
            .map(|index| &self.members[index])
            .map_err(|_| BookieError::Unavailable("it is not running".into()))
    }

    pub fn is_running(&self, id: &BookieId) -> bool {
        (self.find(id)).is_ok_and(|member| *member.state.borrow() != BookieState::Stopped)
    }

    pub fn add(&self, id: &BookieId, request: AddRequest, done: AddDone) {
        match self.find(id) {
            Ok(member) => member.bookie.add(request, done),
            Err(error) => done(Err(error)),
        }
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
        for member in &self.members {
            member.bookie.ledger_deleted(ledger);
        }
    }

    /// The bookies that take adds of this kind: those with most room first, and among equals in an
    /// order that turns with the ledger id.
    pub fn candidates(&self, ledger: LedgerId, kind: AddKind) -> Vec<BookieId> {
        let mut ranked: Vec<(u8, &BookieId)> = (self.members.iter())
            .filter_map(|member| Some((member.rank(kind)?, member.bookie.id())))
            .collect();
        ranked.sort_unstable();
        for equals in ranked.chunk_by_mut(|a, b| a.0 == b.0) {
            // Fibonacci hashing: ids that come in a pattern, say every other one, still spread.
            let spread = (ledger.0 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            equals.rotate_left(((spread * equals.len() as u64) >> 32) as usize);
        }
        ranked.into_iter().map(|(_, id)| id.clone()).collect()
    }

    /// Whether enough bookies take adds of this kind.
    pub fn check(&self, quorum: Quorum, kind: AddKind) -> Result<(), LedgerError> {
        quorum.check()?;
        let available = self.count(kind);
        if available < quorum.write {
            return Err(self.shortage(quorum, available));
        }
        Ok(())
    }

    /// An ensemble for a new ledger, shrunk to the bookies that can take it.
    pub fn place(
        &self,
        ledger: LedgerId,
        quorum: Quorum,
        kind: AddKind,
    ) -> Result<Vec<BookieId>, LedgerError> {
        let mut ensemble = self.candidates(ledger, kind);
        if ensemble.len() < quorum.write {
            return Err(self.shortage(quorum, ensemble.len()));
        }
        ensemble.truncate(quorum.ensemble);
        Ok(ensemble)
    }

    fn count(&self, kind: AddKind) -> usize {
        self.members.iter().filter_map(|m| m.rank(kind)).count()
    }

    fn shortage(&self, quorum: Quorum, available: usize) -> LedgerError {
        LedgerError::NotEnoughBookies {
            needed: quorum.write,
            available,
            full: self.count(AddKind::Priority) >= quorum.write,
        }
    }

    /// The first call starts a task, which ends with the pool and the last receiver.
    pub fn space(&self) -> watch::Receiver<Space> {
        let receiver = self.space.get_or_init(|| {
            let mut states: Vec<_> = self.members.iter().map(|m| m.state.clone()).collect();
            let (sender, receiver) = watch::channel(space_of(&mut states));
            tokio::spawn(follow_space(states, sender));
            receiver
        });
        let mut receiver = receiver.clone();
        receiver.mark_unchanged();
        receiver
    }
}

impl Member {
    /// Lower is better. `None` if the bookie would refuse.
    fn rank(&self, kind: AddKind) -> Option<u8> {
        match *self.state.borrow() {
            BookieState::Writable => Some(0),
            BookieState::NearlyFull => Some(1),
            BookieState::ReadOnly if kind != AddKind::Normal => Some(2),
            BookieState::ReadOnly | BookieState::Stopped => None,
        }
    }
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

async fn follow_space(mut states: Vec<watch::Receiver<BookieState>>, space: watch::Sender<Space>) {
    while !states.is_empty() {
        let changes = future::select_all(states.iter_mut().map(|s| Box::pin(s.changed())));
        let gone = match future::select(changes, Box::pin(space.closed())).await {
            Either::Left(((changed, index, _), _)) => changed.err().map(|_| index),
            Either::Right(_) => return,
        };
        if let Some(index) = gone {
            states.swap_remove(index);
        }
        let now = space_of(&mut states);
        space.send_if_modified(|space| std::mem::replace(space, now) != now);
    }
    space.closed().await;
}
