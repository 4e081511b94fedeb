//! Decides which consumer gets which entry. Dispatchers are synchronous: after any event they are
//! asked to work out afresh what can be sent, from what is in memory.

use std::ops::RangeInclusive;

use tokio::time::Instant;

use super::{
    ConsumerId, ConsumerSpec,
    consumer::{Consumer, Consumers},
    held::{Held, Holding},
    key_shared::KeyShared,
    shared::Shared,
    single::Single,
    slots::Slot,
};
use crate::{
    broker::{BrokerError, stats::SubscriptionType},
    config::Config,
    managed_ledger::{AckSet, Entry, Feed},
    names::{Position, TopicName},
};

/// What one dispatch works on.
pub(super) struct Round<'a> {
    pub feed: Feed<'a>,
    pub acks: &'a mut AckSet,
    pub held: &'a mut Held,
    appetite: i64,
}

impl<'a> Round<'a> {
    pub fn new(feed: Feed<'a>, acks: &'a mut AckSet, held: &'a mut Held, appetite: i64) -> Self {
        Self {
            feed,
            acks,
            held,
            appetite,
        }
    }

    /// The first entry at or after `from` that is neither acknowledged nor held by a consumer.
    #[inline]
    pub fn next_free(&self, mut from: Position) -> Option<Position> {
        loop {
            let next = self.acks.next_unacknowledged(from, self.feed.ledgers())?;
            if !self.held.contains(next) {
                return Some(next);
            }
            from = next.next();
        }
    }

    pub fn is_free(&self, position: Position) -> bool {
        self.feed.ledgers().contains(position)
            && !self.acks.is_acknowledged(position)
            && !self.held.contains(position)
    }

    /// `None` while the entry is being read.
    #[inline]
    pub fn entry(&mut self, position: Position) -> Option<&'a Entry> {
        self.feed.entry(position, self.appetite)
    }

    /// Returns the number of messages sent.
    #[inline]
    pub fn send(&mut self, entry: &Entry, consumer: &mut Consumer) -> Option<u32> {
        let Some(state) = self.acks.unfinished(entry.position()) else {
            return Some(consumer.take(entry, None, 0));
        };
        let remaining = state
            .remaining
            .clone()
            .map(|it| it.within(entry.messages()));
        // A client's ack bits may run past the batch, whose size is known only here.
        if remaining.as_ref().is_some_and(|bits| bits.is_empty()) {
            (self.acks).acknowledge(entry.position(), None, self.feed.ledgers());
            return None;
        }
        Some(consumer.take(entry, remaining, state.redeliveries))
    }

    /// Sends the entry, and keeps it from every other consumer until it is acknowledged or returned.
    #[inline]
    pub fn lend(&mut self, entry: &Entry, consumer: &mut Consumer, slot: Slot) {
        if let Some(messages) = self.send(entry, consumer) {
            self.held.insert(entry.position(), consumer, messages, slot);
        }
    }
}

/// Exists while the subscription has consumers.
pub(super) enum Dispatcher {
    Single(Single),
    Shared(Shared),
    KeyShared(KeyShared),
}

impl Dispatcher {
    pub fn new(first: &ConsumerSpec, topic: &TopicName, config: &Config) -> Self {
        match first.kind {
            SubscriptionType::Exclusive => Self::Single(Single::exclusive()),
            SubscriptionType::Failover => Self::Single(Single::failover(topic, config)),
            SubscriptionType::Shared => Self::Shared(Shared::default()),
            SubscriptionType::KeyShared => Self::KeyShared(KeyShared::new(&first.keys, config)),
        }
    }

    /// Whether consumers hold single entries, rather than one consumer everything.
    pub fn shares_entries(&self) -> bool {
        !matches!(self, Self::Single(_))
    }

    pub fn active(&self) -> Option<ConsumerId> {
        match self {
            Self::Single(single) => single.active(),
            Self::Shared(_) | Self::KeyShared(_) => None,
        }
    }

    /// Called before the consumer is listed. Changes nothing if it refuses.
    pub fn admit(&mut self, id: ConsumerId, spec: &ConsumerSpec) -> Result<(), BrokerError> {
        match self {
            Self::Single(single) => single.admit(id, spec),
            Self::Shared(_) => Ok(()),
            Self::KeyShared(keyed) => keyed.admit(id, spec),
        }
    }

    /// Called after a consumer came or went, and after the entries that it held were returned.
    pub fn reassign(
        &mut self,
        changed: ConsumerId,
        consumers: &Consumers,
        held: &Held,
        mark: Position,
        now: Instant,
    ) {
        match self {
            Self::Single(single) => single.elect(changed, consumers, mark, now),
            Self::Shared(_) => {}
            Self::KeyShared(keyed) => keyed.reassign(changed, consumers, held),
        }
    }

    /// An entry is no longer held. Unless it was acknowledged, it has to go out again.
    pub fn released(&mut self, position: Position, holding: Holding, acknowledged: bool) {
        match self {
            Self::Shared(shared) if !acknowledged => shared.replay(position),
            Self::KeyShared(keyed) => keyed.released(position, holding.slot, acknowledged),
            Self::Single(_) | Self::Shared(_) => {}
        }
    }

    pub fn dispatch(&mut self, round: &mut Round<'_>, consumers: &mut Consumers, now: Instant) {
        match self {
            Self::Single(single) => single.dispatch(round, consumers, now),
            Self::Shared(shared) => shared.dispatch(round, consumers),
            Self::KeyShared(keyed) => keyed.dispatch(round, consumers),
        }
    }

    /// No entry before this one is waiting to be sent.
    pub fn needed(&self) -> Position {
        match self {
            Self::Single(single) => single.needed(),
            Self::Shared(shared) => shared.needed(),
            Self::KeyShared(keyed) => keyed.needed(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Single(single) => single.deadline(),
            Self::Shared(_) | Self::KeyShared(_) => None,
        }
    }

    pub fn hash_ranges(&self) -> std::collections::BTreeMap<ConsumerId, Vec<RangeInclusive<Slot>>> {
        match self {
            Self::KeyShared(keyed) => keyed.owners().ranges(),
            Self::Single(_) | Self::Shared(_) => Default::default(),
        }
    }
}
