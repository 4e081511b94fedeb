//! Key_Shared: every hash slot has one owner, which gets that slot's entries in order.
//!
//! One scan of the log sorts entries to their owners. Two things keep an entry back, and neither
//! holds up any other consumer or key:
//!
//! - Its owner is busy. The position goes into that consumer's lane. A full lane keeps only the
//!   first position that it turned away, and later rereads the log from there.
//! - Its slot has moved, and the former owner still holds entries of it. The slot drains: its
//!   entries are passed over, and the new owner rereads them once the last held one is released.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ConsumerId, ConsumerSpec, KeyPolicy,
    chunks::Chunks,
    consumer::{Consumer, Consumers},
    dispatcher::Round,
    held::Held,
    slots::{Owners, Slot},
};
use crate::{
    broker::{
        BrokerError,
        stats::{DrainingSlot, KeySharedMode},
    },
    config::Config,
    managed_ledger::EntrySet,
    names::Position,
};

/// What one consumer has yet to get of the entries that the scan has passed.
#[derive(Default)]
struct Lane {
    /// All before `reread`, so the lane as a whole is served in the order of the log.
    waiting: BTreeSet<Position>,
    reread: Option<Position>,
}

impl Lane {
    fn is_clear(&self) -> bool {
        self.waiting.is_empty() && self.reread.is_none()
    }

    fn reread_from(&mut self, position: Position) {
        if self.reread.is_none_or(|from| position < from) {
            self.reread = Some(position);
            self.waiting.split_off(&position);
        }
    }
}

struct Drain {
    /// The former owner, and how many entries of the slot it holds.
    holder: ConsumerId,
    held: usize,
    first_passed: Position,
    passed_over: u64,
}

pub(super) struct KeyShared {
    owners: Owners,
    allow_out_of_order: bool,
    lane_limit: usize,
    /// Where the scan goes on.
    read: Position,
    /// Entries before `read` that it has to look at again.
    offered: EntrySet,
    chunks: Chunks,
    lanes: BTreeMap<ConsumerId, Lane>,
    draining: BTreeMap<Slot, Drain>,
    /// How many slots each consumer has finished draining.
    drained: BTreeMap<ConsumerId, u64>,
}

impl KeyShared {
    pub fn new(policy: &KeyPolicy, config: &Config) -> Self {
        let owners = if policy.sticky.is_some() {
            Owners::Sticky(BTreeMap::new())
        } else if config
            .messaging
            .subscription_key_shared_use_consistent_hashing
        {
            Owners::ring(
                config
                    .messaging
                    .subscription_key_shared_consistent_hashing_replica_points,
            )
        } else {
            Owners::Split(BTreeMap::new())
        };
        Self {
            owners,
            allow_out_of_order: policy.allow_out_of_order,
            lane_limit: config.messaging.key_shared_look_ahead_per_consumer as usize,
            read: Position::EARLIEST,
            offered: EntrySet::default(),
            chunks: Chunks::default(),
            lanes: BTreeMap::new(),
            draining: BTreeMap::new(),
            drained: BTreeMap::new(),
        }
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    pub fn mode(&self) -> KeySharedMode {
        KeySharedMode {
            sticky: self.owners.is_sticky(),
            allow_out_of_order: self.allow_out_of_order,
        }
    }

    /// The slots that a consumer is draining, and how many it has finished.
    pub fn draining(&self, holder: ConsumerId) -> (Vec<DrainingSlot>, u64) {
        let own = self.draining.iter().filter(|(_, it)| it.holder == holder);
        let slots = own.map(|(&slot, drain)| DrainingSlot {
            slot,
            held_entries: drain.held as u64,
            passed_over: drain.passed_over,
        });
        let finished = self.drained.get(&holder);
        (slots.collect(), finished.copied().unwrap_or(0))
    }

    pub fn replay_entries(&self, mark: Position) -> u64 {
        let waiting = |lane: &Lane| lane.waiting.range(mark.next()..).count() as u64;
        self.offered.count_after(mark) + self.lanes.values().map(waiting).sum::<u64>()
    }

    pub fn admit(&mut self, id: ConsumerId, spec: &ConsumerSpec) -> Result<(), BrokerError> {
        if spec.keys.sticky.is_some() != self.owners.is_sticky()
            || spec.keys.allow_out_of_order != self.allow_out_of_order
        {
            let reason = "the connected consumers use a different Key_Shared policy".to_owned();
            return Err(BrokerError::ConsumerConflict(reason));
        }
        let ranges = spec.keys.sticky.as_deref().unwrap_or_default();
        self.owners.add(id, &spec.client.name, ranges)
    }

    /// Derives everything again from who holds what, and starts the scan over.
    pub fn reassign(&mut self, changed: ConsumerId, consumers: &Consumers, held: &Held) {
        if consumers.find(changed).is_none() {
            self.owners.remove(changed);
            self.chunks.forget(changed);
            self.drained.remove(&changed);
        }
        self.rescan();
        self.lanes = consumers
            .iter()
            .map(|it| (it.id, Lane::default()))
            .collect();
        self.draining.clear();
        if self.allow_out_of_order {
            return;
        }
        for (_, holding) in held.iter() {
            if self.owners.owner(holding.slot) != Some(holding.consumer) {
                let drain = self.draining.entry(holding.slot).or_insert(Drain {
                    holder: holding.consumer,
                    held: 0,
                    first_passed: Position::LATEST,
                    passed_over: 0,
                });
                drain.held += 1;
            }
        }
    }

    pub fn rescan(&mut self) {
        (self.read, self.offered) = (Position::EARLIEST, EntrySet::default());
        self.lanes
            .values_mut()
            .for_each(|lane| *lane = Lane::default());
    }

    pub fn offer(&mut self, position: Position) {
        if position < self.read {
            self.offered.insert(position);
        }
    }

    fn next(&mut self, round: &Round<'_>) -> Option<Position> {
        while let Some(first) = self.offered.first() {
            if round.is_free(first) {
                return Some(first);
            }
            self.offered.remove(first);
        }
        round.advance(&mut self.read)
    }

    /// A slot that moved in the middle of a chunked message drains only when its former owner has all
    /// the chunks, and can acknowledge them.
    fn finish_messages(&mut self, round: &mut Round<'_>, consumers: &mut Consumers) {
        self.chunks.unpark(|chunks, position, id| {
            let Some(consumer) = consumers.find_mut(id).filter(|_| round.is_free(position)) else {
                return true;
            };
            let Some(entry) = consumer.can_take().then(|| round.entry(position)).flatten() else {
                return false;
            };
            let slot = self.owners.slot_of(entry);
            if let Some(drain) = self.draining.get_mut(&slot).filter(|it| it.holder == id) {
                round.lend(entry, consumer, slot, chunks);
                drain.held += usize::from(round.held.contains(position));
            }
            true
        });
    }

    pub fn released(&mut self, position: Position, slot: Slot, acknowledged: bool) {
        if acknowledged && self.draining.is_empty() {
            return;
        }
        let owner = self.owners.owner(slot);
        let lane = owner.and_then(|owner| self.lanes.get_mut(&owner));
        if let Some(drain) = self.draining.get_mut(&slot) {
            if !acknowledged {
                drain.first_passed = drain.first_passed.min(position);
            }
            drain.held -= 1;
            if drain.held == 0 {
                if let Some(lane) = lane {
                    lane.reread_from(drain.first_passed);
                }
                *self.drained.entry(drain.holder).or_default() += 1;
                self.draining.remove(&slot);
            }
        } else if let Some(lane) = lane.filter(|_| !acknowledged)
            && position < lane.reread.unwrap_or(self.read).min(self.read)
        {
            lane.waiting.insert(position);
        }
    }

    pub fn dispatch(&mut self, round: &mut Round<'_>, consumers: &mut Consumers) {
        for consumer in consumers.iter_mut() {
            self.catch_up(round, consumer);
        }
        let lanes = consumers.iter().zip(self.lanes.values());
        let mut hungry = lanes
            .filter(|(it, lane)| it.can_take() && lane.is_clear())
            .count();
        while hungry > 0
            && !round.held.is_full()
            && let Some(position) = self.next(round)
            && let Some(entry) = round.entry(position)
        {
            self.offered.remove(position);
            self.read = self.read.max(position.next());
            let slot = self.owners.slot_of(entry);
            // Entries that no sticky range covers wait for the scan that a new consumer starts.
            let Some(owner) = self.owners.owner(slot) else {
                continue;
            };
            if passes_over(&mut self.draining, slot, position) {
                if let Some(receiver) = self.chunks.receiver(entry) {
                    self.chunks.park(position, receiver);
                }
                continue;
            }
            let (consumer, lane) = (consumers.find_mut(owner).zip(self.lanes.get_mut(&owner)))
                .expect("only attached consumers own slots");
            if lane.is_clear() && consumer.can_take() {
                round.lend(entry, consumer, slot, &mut self.chunks);
                hungry -= usize::from(!consumer.can_take());
            } else if lane.reread.is_none() && lane.waiting.len() < self.lane_limit {
                lane.waiting.insert(position);
            } else {
                lane.reread_from(position);
            }
        }
        self.finish_messages(round, consumers);
    }

    /// Sends a consumer what its lane has for it.
    fn catch_up(&mut self, round: &mut Round<'_>, consumer: &mut Consumer) {
        let Some(lane) = self.lanes.get_mut(&consumer.id) else {
            return;
        };
        let may_send = |round: &Round<'_>, consumer: &Consumer, position| {
            consumer.can_take() && round.may_lend(position)
        };
        while let Some(&position) = lane.waiting.first() {
            if round.is_free(position) {
                let allowed = may_send(round, consumer, position);
                let Some(entry) = allowed.then(|| round.entry(position)).flatten() else {
                    return;
                };
                round.lend(
                    entry,
                    consumer,
                    self.owners.slot_of(entry),
                    &mut self.chunks,
                );
            }
            lane.waiting.pop_first();
        }
        while let Some(from) = lane.reread {
            lane.reread = round.next_free(from).filter(|&next| next < self.read);
            let allowed = lane.reread.filter(|&next| may_send(round, consumer, next));
            let Some(entry) = allowed.and_then(|next| round.entry(next)) else {
                return;
            };
            let slot = self.owners.slot_of(entry);
            if self.owners.owner(slot) == Some(consumer.id)
                && !passes_over(&mut self.draining, slot, entry.position())
            {
                round.lend(entry, consumer, slot, &mut self.chunks);
            }
            lane.reread = Some(entry.position().next());
        }
    }

    pub fn needed(&self) -> Position {
        let firsts = |lane: &Lane| [lane.waiting.first().copied(), lane.reread];
        let behind = self.lanes.values().flat_map(firsts).flatten();
        let behind = behind
            .chain(self.offered.first())
            .chain([self.chunks.needed()]);
        behind.fold(self.read, Position::min)
    }
}

/// Whether the slot is draining. If so, notes that the entry was passed over.
fn passes_over(draining: &mut BTreeMap<Slot, Drain>, slot: Slot, position: Position) -> bool {
    let Some(drain) = draining.get_mut(&slot) else {
        return false;
    };
    drain.first_passed = drain.first_passed.min(position);
    drain.passed_over += 1;
    true
}
