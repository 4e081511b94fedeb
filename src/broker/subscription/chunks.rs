//! Keeps the chunks of one message at one consumer, which could not put it together otherwise. A chunk
//! whose beginning no consumer has is passed on like any entry, so leftovers never block.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConsumerId, slots::hash};
use crate::{managed_ledger::Entry, names::Position};

/// Most messages that are under way at once. A producer that dies leaves one unfinished for good.
const MAX_OPEN_MESSAGES: usize = 10_000;

#[derive(Default)]
pub(super) struct Chunks {
    /// By a hash of the message's uuid. If two collide, they merely go to the same consumer.
    receivers: BTreeMap<u32, ConsumerId>,
    /// Chunks that wait for the consumer that has the earlier ones.
    parked: BTreeMap<Position, ConsumerId>,
}

impl Chunks {
    /// The consumer that has earlier chunks of this entry's message.
    #[inline]
    pub fn receiver(&self, entry: &Entry) -> Option<ConsumerId> {
        let chunk = entry.is_chunk().then(|| entry.summary().chunk)??;
        self.receivers
            .get(&hash(chunk.uuid))
            .copied()
            .filter(|_| !chunk.is_first)
    }

    #[inline]
    pub fn note_sent(&mut self, entry: &Entry, consumer: ConsumerId) {
        let Some(chunk) = entry.is_chunk().then(|| entry.summary().chunk).flatten() else {
            return;
        };
        if chunk.is_last {
            self.receivers.remove(&hash(chunk.uuid));
        } else if chunk.is_first {
            if self.receivers.len() >= MAX_OPEN_MESSAGES {
                self.receivers.pop_first();
            }
            self.receivers.insert(hash(chunk.uuid), consumer);
        }
    }

    pub fn park(&mut self, position: Position, consumer: ConsumerId) {
        self.parked.insert(position, consumer);
    }

    /// Offers each consumer its parked chunks in order, until `send` says that one has to stay.
    pub fn unpark(&mut self, mut send: impl FnMut(&mut Self, Position, ConsumerId) -> bool) {
        let mut busy = BTreeSet::new();
        for (position, consumer) in std::mem::take(&mut self.parked) {
            if busy.contains(&consumer) || !send(self, position, consumer) {
                busy.insert(consumer);
                self.parked.insert(position, consumer);
            }
        }
    }

    pub fn has_parked_for(&self, consumer: ConsumerId) -> bool {
        self.parked.values().any(|&it| it == consumer)
    }

    /// Returns the chunks that were parked for the consumer.
    pub fn forget(&mut self, consumer: ConsumerId) -> Vec<Position> {
        self.receivers.retain(|_, it| *it != consumer);
        let parked = self.parked.extract_if(.., |_, it| *it == consumer);
        parked.map(|(position, _)| position).collect()
    }

    pub fn needed(&self) -> Position {
        self.parked
            .keys()
            .next()
            .copied()
            .unwrap_or(Position::LATEST)
    }
}
