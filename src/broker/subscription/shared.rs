//! Shared: each entry goes to one consumer, in turn among the best priority level that can take it.

use std::collections::{BTreeSet, VecDeque};

use super::{ConsumerId, consumer::Consumers, dispatcher::Round};
use crate::names::Position;

pub(super) struct Shared {
    /// Entries from here on have not been sent.
    read: Position,
    /// Entries that were held and came back. They go out before new ones.
    replay: BTreeSet<Position>,
    last_served: ConsumerId,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            read: Position::EARLIEST,
            replay: BTreeSet::new(),
            last_served: ConsumerId(0),
        }
    }
}

impl Shared {
    pub fn replay(&mut self, position: Position) {
        self.replay.insert(position);
    }

    pub fn dispatch(&mut self, round: &mut Round<'_>, consumers: &mut Consumers) {
        let mut turns = VecDeque::new();
        while let Some(position) = self.next(round) {
            if turns.is_empty() {
                turns = self.turns(consumers);
            }
            let Some(index) = turns.pop_front() else {
                return;
            };
            let Some(entry) = round.entry(position) else {
                return;
            };
            if self.replay.pop_first().is_none() {
                self.read = position.next();
            }
            let consumer = &mut consumers[index];
            round.lend(entry, consumer, 0);
            self.last_served = consumer.id;
            if consumer.can_take() {
                turns.push_back(index);
            }
        }
    }

    fn next(&mut self, round: &Round<'_>) -> Option<Position> {
        while let Some(&first) = self.replay.first() {
            if round.is_free(first) {
                return Some(first);
            }
            self.replay.pop_first();
        }
        round.next_free(self.read).filter(|_| !round.held.is_full())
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

    pub fn needed(&self) -> Position {
        self.replay.first().copied().unwrap_or(self.read)
    }
}
