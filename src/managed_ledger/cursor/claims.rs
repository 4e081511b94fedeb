//! Acknowledgements made in transactions that are still open. What they claim is not delivered again,
//! and no other transaction may claim it.

use std::collections::BTreeMap;

use super::{Ack, BatchBits};
use crate::{
    managed_ledger::proto::cursor_record,
    names::{Position, TxnId},
};

const MAX_ENTRIES: usize = 200_000;
/// Claims on batches with more words of bits than this reach the limit sooner.
const MIN_CLAIM_WORDS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub txn: TxnId,
    pub ack: Ack,
    /// Covers every earlier entry too.
    pub cumulative: bool,
    /// The size of the batch, if the client gave it, or 0.
    pub batch_size: u32,
}

impl Claim {
    fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.ack.position, other.ack.position);
        match (&self.ack.remaining, &other.ack.remaining) {
            _ if self.cumulative && other.cumulative => true,
            _ if ours != theirs => (if ours > theirs { self } else { other }).cumulative,
            (Some(a), Some(b)) => a.shares_a_clear_bit(b, self.batch_size.max(other.batch_size)),
            _ => true,
        }
    }

    fn covers(&self, later: &Self) -> bool {
        let (ours, theirs) = (self.ack.position, later.ack.position);
        match (&self.ack.remaining, &later.ack.remaining) {
            _ if ours != theirs => self.cumulative && ours > theirs,
            (None, _) => true,
            (Some(left), then) => then
                .as_ref()
                .is_some_and(|it| left.intersection(it) == *left),
        }
    }

    pub(super) fn encode(&self) -> cursor_record::Claim {
        let remaining = self
            .ack
            .remaining
            .as_ref()
            .map(|bits| bits.words().to_vec());
        cursor_record::Claim {
            txn: self.txn.into(),
            ledger_id: self.ack.position.ledger.0,
            entry_id: self.ack.position.entry.0,
            remaining: remaining.unwrap_or_default(),
            cumulative: self.cumulative,
            batch_size: self.batch_size,
        }
    }

    pub(super) fn decode(stored: cursor_record::Claim) -> Self {
        Self {
            txn: stored.txn.into(),
            ack: Ack {
                position: Position::new(stored.ledger_id, stored.entry_id),
                remaining: BatchBits::stored(stored.remaining),
            },
            cumulative: stored.cumulative,
            batch_size: stored.batch_size,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claims {
    single: BTreeMap<Position, Vec<Claim>>,
    /// Two would overlap, so there is one at most.
    cumulative: Option<Claim>,
}

impl Claims {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.single.is_empty() && self.cumulative.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Claim> {
        self.single.values().flatten().chain(&self.cumulative)
    }

    pub fn check_room(&self, claim: &Claim) -> Result<(), String> {
        let words = claim
            .ack
            .remaining
            .as_ref()
            .map_or(0, |bits| bits.words().len());
        if self.single.len() * words.max(MIN_CLAIM_WORDS) >= MAX_ENTRIES * MIN_CLAIM_WORDS {
            return Err(format!(
                "open transactions may acknowledge {MAX_ENTRIES} entries of a subscription"
            ));
        }
        Ok(())
    }

    /// Another transaction that has claimed some of the same messages, or its own if that has claimed
    /// them all. A client that gets a message again after a reconnect must not process it twice.
    pub fn rival(&self, claim: &Claim) -> Option<TxnId> {
        let last = claim.ack.position;
        let first = if claim.cumulative {
            Position::EARLIEST.min(last)
        } else {
            last
        };
        let near = self
            .single
            .range(first..=last)
            .flat_map(|(_, claims)| claims);
        let conflicts = |it: &&Claim| {
            if it.txn == claim.txn {
                it.covers(claim)
            } else {
                it.overlaps(claim)
            }
        };
        near.chain(&self.cumulative)
            .find(conflicts)
            .map(|it| it.txn)
    }

    /// It must have no rival. A transaction keeps one claim on an entry, and its furthest cumulative one.
    pub fn insert(&mut self, claim: Claim) {
        let position = claim.ack.position;
        let earlier = if claim.cumulative {
            self.cumulative.take_if(|it| it.ack.position < position);
            match &mut self.cumulative {
                Some(earlier) => earlier,
                none => return *none = Some(claim),
            }
        } else {
            let claims = self.single.entry(position).or_default();
            match claims.iter().position(|it| it.txn == claim.txn) {
                Some(index) => &mut claims[index],
                None => return claims.push(claim),
            }
        };
        if earlier.ack.position == position {
            let both = earlier.ack.remaining.take().zip(claim.ack.remaining);
            let left = both.map(|(ours, theirs)| ours.intersection(&theirs));
            earlier.ack.remaining = left.filter(|bits| !bits.is_empty());
        }
    }

    pub fn remove(&mut self, txn: TxnId) -> Vec<Claim> {
        let mut removed = Vec::from_iter(self.cumulative.take_if(|it| it.txn == txn));
        self.single.retain(|_, claims| {
            removed.extend(claims.extract_if(.., |it| it.txn == txn));
            !claims.is_empty()
        });
        removed
    }

    /// Narrows `free`, the messages of an entry that could be delivered, to those that are not claimed.
    /// `None` is all of them.
    pub fn unclaimed(&self, position: Position, mut free: Option<BatchBits>) -> Option<BatchBits> {
        let cumulative = self
            .cumulative
            .iter()
            .filter(|it| it.ack.position >= position);
        for claim in self
            .single
            .get(&position)
            .into_iter()
            .flatten()
            .chain(cumulative)
        {
            let left = claim
                .ack
                .remaining
                .as_ref()
                .filter(|_| claim.ack.position == position);
            free = Some(match (left, free) {
                (None, _) => BatchBits::default(),
                (Some(left), None) => left.clone(),
                (Some(left), Some(free)) => left.intersection(&free),
            });
        }
        free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(number: u64, entry: i64, remaining: Option<u64>, cumulative: bool) -> Claim {
        let (position, remaining) = (
            Position::new(1, entry),
            remaining.map(|it| BatchBits::new([it])),
        );
        Claim {
            txn: TxnId {
                coordinator: 0,
                number,
            },
            ack: Ack {
                position,
                remaining,
            },
            cumulative,
            batch_size: 3,
        }
    }

    #[test]
    fn no_message_is_claimed_twice_even_by_one_transaction() {
        let mut claims = Claims::default();
        claims.insert(claim(1, 2, None, true));
        claims.insert(claim(1, 5, None, false));
        claims.insert(claim(1, 7, Some(0b110), false));
        for txn in [1, 2] {
            for (entry, remaining) in [(1, None), (5, None), (5, Some(0b110)), (7, Some(0b110))] {
                assert!(claims.rival(&claim(txn, entry, remaining, false)).is_some());
            }
            for (entry, remaining) in [(4, None), (7, Some(0b011))] {
                assert_eq!(claims.rival(&claim(txn, entry, remaining, false)), None);
            }
        }
        assert_eq!(claims.rival(&claim(1, 3, None, true)), None);
        assert!(claims.rival(&claim(2, 3, None, true)).is_some());
    }
}
