//! Which consumer holds which delivered, unacknowledged entry, on Shared and Key_Shared.

use std::collections::BTreeMap;

use super::{
    ConsumerId,
    consumer::{Consumer, Consumers},
    slots::Slot,
};
use crate::names::Position;

#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    pub consumer: ConsumerId,
    /// Its unacknowledged messages.
    pub messages: u32,
    /// 0 on Shared.
    pub slot: Slot,
    /// The consumer asked for it again, and the new redelivery count is being stored.
    pub returned: bool,
}

/// The one place that changes the consumers' `unacked` counts.
pub(super) struct Held {
    entries: BTreeMap<Position, Holding>,
    messages: u64,
    pub limit: u64,
}

impl Default for Held {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            messages: 0,
            limit: u64::MAX,
        }
    }
}

impl Held {
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Whether the subscription may deliver nothing but redeliveries.
    pub fn is_full(&self) -> bool {
        self.messages >= self.limit
    }

    pub fn contains(&self, position: Position) -> bool {
        self.entries.contains_key(&position)
    }

    pub fn first(&self) -> Option<Position> {
        self.entries.keys().next().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Position, Holding)> {
        self.entries.iter().map(|(&at, &holding)| (at, holding))
    }

    pub fn held_by(&self, consumer: ConsumerId) -> Vec<Position> {
        let own = self.iter().filter(|(_, it)| it.consumer == consumer);
        own.map(|(position, _)| position).collect()
    }

    pub fn insert(&mut self, position: Position, holder: &mut Consumer, messages: u32, slot: Slot) {
        let holding = Holding {
            consumer: holder.id,
            messages,
            slot,
            returned: false,
        };
        self.entries.insert(position, holding);
        self.messages += u64::from(messages);
        holder.unacked += u64::from(messages);
    }

    pub fn remove(&mut self, position: Position, consumers: &mut Consumers) -> Option<Holding> {
        let holding = self.entries.remove(&position)?;
        self.uncount(holding.consumer, holding.messages, consumers);
        Some(holding)
    }

    /// Notes that only `remaining` messages of the entry are unacknowledged. Returns how many fewer.
    pub fn shrink(&mut self, position: Position, remaining: u32, consumers: &mut Consumers) -> u32 {
        let Some(holding) = self.entries.get_mut(&position) else {
            return 0;
        };
        let (consumer, fewer) = (holding.consumer, holding.messages.saturating_sub(remaining));
        holding.messages -= fewer;
        self.uncount(consumer, fewer, consumers);
        fewer
    }

    /// The entry, if `consumer` holds it.
    pub fn of_mut(&mut self, consumer: ConsumerId, position: Position) -> Option<&mut Holding> {
        let holding = self.entries.get_mut(&position);
        holding.filter(|holding| holding.consumer == consumer)
    }

    fn uncount(&mut self, holder: ConsumerId, messages: u32, consumers: &mut Consumers) {
        self.messages -= u64::from(messages);
        if let Some(holder) = consumers.find_mut(holder) {
            holder.unacked -= u64::from(messages);
        }
    }
}
