//! Shared: each entry goes to one consumer, in turn among the best priority level that can take it.

use std::collections::VecDeque;

use super::{ConsumerId, chunks::Chunks, consumer::Consumers, dispatcher::Round};
use crate::{managed_ledger::EntrySet, names::Position};

/// The most entries that a consumer gets in a row, as in Pulsar. One at a time, each would cost a write
/// to a socket once consumers are many.
const LONGEST_STINT: usize = 20;

pub(super) struct Shared {
    /// Entries from here on have not been looked at.
    read: Position,
    /// Earlier entries that came back or fell due. They go out before new ones.
    replay: EntrySet,
    chunks: Chunks,
    last_served: ConsumerId,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            read: Position::EARLIEST,
            replay: EntrySet::default(),
            chunks: Chunks::default(),
            last_served: ConsumerId(0),
        }
    }
}

impl Shared {
    pub fn offer(&mut self, position: Position) {
        if position < self.read {
            self.replay.insert(position);
        }
    }

    pub fn rescan(&mut self) {
        (self.read, self.replay) = (Position::EARLIEST, EntrySet::default());
    }

    pub fn forget(&mut self, consumer: ConsumerId) {
        for position in self.chunks.forget(consumer) {
            self.offer(position);
        }
    }

    pub fn dispatch(&mut self, round: &mut Round<'_>, consumers: &mut Consumers) {
        self.chunks.unpark(|chunks, position, id| {
            let Some(consumer) = consumers.find_mut(id).filter(|_| round.is_free(position)) else {
                return true;
            };
            let entry = consumer.can_take().then(|| round.entry(position)).flatten();
            entry
                .inspect(|entry| round.lend(entry, consumer, 0, chunks))
                .is_some()
        });
        let (mut turns, mut stint) = (VecDeque::new(), 0);
        while let Some(position) = self.next(round) {
            if turns.is_empty() {
                turns = self.turns(consumers);
            }
            let Some(entry) = turns.front().and_then(|_| round.entry(position)) else {
                return;
            };
            self.replay.remove(position);
            self.read = self.read.max(position.next());
            if let Some(id) = self.chunks.receiver(entry) {
                match consumers
                    .find_mut(id)
                    .filter(|it| it.can_take() && !self.chunks.has_parked_for(id))
                {
                    Some(consumer) => round.lend(entry, consumer, 0, &mut self.chunks),
                    None => self.chunks.park(position, id),
                }
                turns.clear();
            } else if let Some(index) = turns.pop_front() {
                let consumer = &mut consumers[index];
                round.lend(entry, consumer, 0, &mut self.chunks);
                self.last_served = consumer.id;
                if stint == 0 {
                    // A short burst is still spread evenly.
                    stint = (round.feed.ready() / 8).clamp(1, LONGEST_STINT);
                }
                stint -= 1;
                match consumer.can_take() {
                    true if stint > 0 => turns.push_front(index),
                    true => turns.push_back(index),
                    false => stint = 0,
                }
            }
        }
    }

    fn next(&mut self, round: &Round<'_>) -> Option<Position> {
        self.replay.remove_until(round.acks.mark());
        while let Some(first) = self.replay.first() {
            if round.is_free(first) {
                return Some(first).filter(|&it| round.may_lend(it));
            }
            self.replay.remove(first);
        }
        round
            .advance(&mut self.read)
            .filter(|_| !round.held.is_full())
    }

    /// The consumers of the best level that can take an entry, starting after the last one served.
    fn turns(&self, consumers: &Consumers) -> VecDeque<usize> {
        let ready = || (0..consumers.len()).filter(|&index| consumers[index].can_take());
        let best = ready().map(|index| consumers[index].spec.priority).min();
        let mut turns: VecDeque<usize> = ready()
            .filter(|&index| Some(consumers[index].spec.priority) == best)
            .collect();
        turns.rotate_left(turns.partition_point(|&index| consumers[index].id <= self.last_served));
        turns
    }

    pub fn replay_entries(&self, mark: Position) -> u64 {
        self.replay.count_after(mark)
    }

    pub fn needed(&self) -> Position {
        self.replay
            .first()
            .unwrap_or(self.read)
            .min(self.chunks.needed())
    }
}
