//! Decides which consumer gets which entry. Dispatchers are synchronous: after any event they are
//! asked to work out afresh what can be sent, from what is in memory.

use tokio::time::Instant;

use super::{
    ConsumerId, ConsumerSpec,
    chunks::Chunks,
    consumer::{Consumer, Consumers},
    held::{Held, Holding},
    key_shared::KeyShared,
    shared::Shared,
    single::Single,
    slots::Slot,
};
use crate::{
    broker::{BrokerError, isolation::Allowance, stats::SubscriptionType},
    config::Config,
    managed_ledger::{Ack, AckSet, BatchBits, Entry, EntrySet, Feed},
    names::{Position, TopicName},
};

/// What the dispatch rates leave for one dispatch.
pub(super) struct Ration {
    pub allowance: Allowance,
    pub counts_batches_once: bool,
    /// A consumer could have taken more.
    pub fell_short: bool,
}

/// What one dispatch works on.
pub(super) struct Round<'a> {
    pub feed: Feed<'a>,
    pub acks: &'a mut AckSet,
    pub held: &'a mut Held,
    /// Delayed entries that have to wait.
    pub not_due: Option<&'a EntrySet>,
    /// The messages that the consumers could take, as a guide for the size of a read.
    pub appetite: i64,
    pub ration: &'a mut Ration,
}

impl<'a> Round<'a> {
    /// The first entry at or after `from` that is due, and neither acknowledged nor held by a consumer.
    #[inline]
    pub fn next_free(&self, mut from: Position) -> Option<Position> {
        loop {
            let next = self.acks.next_unacknowledged(from, self.feed.view())?;
            from = match self.not_due.and_then(|it| it.run_end(next)) {
                Some(end) => end.next(),
                None if self.held.contains(next) => next.next(),
                None => return Some(next),
            };
        }
    }

    /// As `next_free`, and moves `read` past what it passed over, so that this is looked at only once.
    #[inline]
    pub fn advance(&self, read: &mut Position) -> Option<Position> {
        let next = self.next_free(*read);
        *read = next.unwrap_or_else(|| self.feed.view().end().max(*read));
        next
    }

    pub fn is_free(&self, position: Position) -> bool {
        self.feed.view().contains(position)
            && !self.acks.is_acknowledged(position)
            && !self.held.contains(position)
            && !self.not_due.is_some_and(|it| it.contains(position))
    }

    /// At the subscription's limit of unacknowledged messages, only redeliveries go out.
    pub fn may_lend(&self, position: Position) -> bool {
        !self.held.is_full()
            || self
                .acks
                .unfinished(position)
                .is_some_and(|it| it.redeliveries > 0)
    }

    /// `None` while the entry is being read, or has to wait for a dispatch rate.
    #[inline]
    pub fn entry(&mut self, position: Position) -> Option<&'a Entry> {
        if !self.ration.allowance.is_left() {
            self.ration.fell_short = true;
            return None;
        }
        self.feed.entry(position, self.appetite)
    }

    /// Returns the number of messages sent, unless none of the entry's can be.
    #[inline]
    pub fn send(&mut self, entry: &Entry, consumer: &mut Consumer) -> Option<u32> {
        let messages = self.hand_over(entry, consumer)?;
        let cost = match self.ration.counts_batches_once {
            true => 1,
            false => messages,
        };
        self.ration.allowance.spend(cost, entry.body().len());
        Some(messages)
    }

    #[inline]
    fn hand_over(&mut self, entry: &Entry, consumer: &mut Consumer) -> Option<u32> {
        let (position, mut remaining) = (entry.position(), entry.survivors());
        if remaining.is_none() && !self.acks.has_special_entries() {
            return Some(consumer.take(entry, None, 0));
        }
        // What compaction has left out counts as acknowledged, since Go acknowledges only what it sees.
        let thinned = Ack {
            position,
            remaining: remaining.clone(),
        };
        if thinned.remaining.is_some() && self.acks.has_room_for(&thinned) {
            self.acks
                .acknowledge(position, thinned.remaining, self.feed.view());
            if self.acks.is_acknowledged(position) {
                return None;
            }
        }
        let state = self.acks.unfinished(position);
        let redeliveries = state.map_or(0, |it| it.redeliveries);
        if let Some(unacknowledged) = state.and_then(|it| it.remaining.as_ref()) {
            remaining = Some(remaining.map_or_else(
                || unacknowledged.clone(),
                |it| it.intersection(unacknowledged),
            ));
        }
        // A client's ack bits may run past the batch, whose size is known only here.
        let within = |bits: Option<BatchBits>| bits.map(|it| it.within(entry.messages()));
        let remaining = within(remaining);
        if remaining.as_ref().is_some_and(BatchBits::is_empty) {
            self.acks.acknowledge(position, None, self.feed.view());
            return None;
        }
        let free = within(self.acks.unclaimed(position, remaining));
        (!free.as_ref().is_some_and(BatchBits::is_empty))
            .then(|| consumer.take(entry, free, redeliveries))
    }

    /// Sends the entry, and keeps it from every other consumer until it is acknowledged or returned.
    #[inline]
    pub fn lend(
        &mut self,
        entry: &Entry,
        consumer: &mut Consumer,
        slot: Slot,
        chunks: &mut Chunks,
    ) {
        if let Some(messages) = self.send(entry, consumer) {
            self.held.insert(entry.position(), consumer, messages, slot);
            chunks.note_sent(entry, consumer.id);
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
            Self::Shared(shared) => shared.forget(changed),
            Self::KeyShared(keyed) => keyed.reassign(changed, consumers, held),
        }
    }

    /// An entry is no longer held. Unless it was acknowledged, it has to go out again.
    pub fn released(&mut self, position: Position, holding: Holding, acknowledged: bool) {
        match self {
            Self::Shared(shared) if !acknowledged => shared.offer(position),
            Self::KeyShared(keyed) => keyed.released(position, holding.slot, acknowledged),
            Self::Single(_) | Self::Shared(_) => {}
        }
    }

    /// An entry that was passed over, and is not held, can be sent now.
    pub fn offer(&mut self, position: Position) {
        match self {
            Self::Single(single) => single.rewind(),
            Self::Shared(shared) => shared.offer(position),
            Self::KeyShared(keyed) => keyed.offer(position),
        }
    }

    /// Any entry that was passed over may be fit to send now.
    pub fn rescan(&mut self) {
        match self {
            Self::Single(single) => single.rewind(),
            Self::Shared(shared) => shared.rescan(),
            Self::KeyShared(keyed) => keyed.rescan(),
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

    /// The entries after `mark` that have been passed once, and wait to be sent.
    pub fn replay_entries(&self, mark: Position) -> u64 {
        match self {
            Self::Single(_) => 0,
            Self::Shared(shared) => shared.replay_entries(mark),
            Self::KeyShared(keyed) => keyed.replay_entries(mark),
        }
    }

    pub fn key_shared(&self) -> Option<&KeyShared> {
        match self {
            Self::KeyShared(keyed) => Some(keyed),
            Self::Single(_) | Self::Shared(_) => None,
        }
    }
}
