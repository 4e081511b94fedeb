//! Answers that were read before, and whether each still holds.

use std::collections::HashMap;

use crate::metadata::{Node, rules::split};

/// For nodes, and for listings again. A cache that outgrows it starts afresh.
const MAX_BYTES: usize = 32 << 20;
const SLOT_BYTES: usize = 96;

pub enum Found<T> {
    Fresh(T),
    /// To be read again and given to `fill` with this ticket. The old answer serves in an outage.
    Stale(Option<T>, u64),
}

struct Slot<T> {
    value: Option<T>,
    is_fresh: bool,
    /// Changes whenever the node does, so that an answer which was on its way is not kept.
    ticket: u64,
    bytes: usize,
}

pub struct Table<T> {
    slots: HashMap<String, Slot<T>>,
    tickets: u64,
    bytes: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            tickets: 0,
            bytes: 0,
        }
    }
}

impl<T: Clone> Table<T> {
    pub fn find(&mut self, path: &str) -> Found<T> {
        match self.slots.get(path) {
            Some(Slot {
                value: Some(value),
                is_fresh: true,
                ..
            }) => return Found::Fresh(value.clone()),
            Some(slot) => return Found::Stale(slot.value.clone(), slot.ticket),
            None => {}
        }
        self.add_bytes(SLOT_BYTES + path.len());
        self.tickets += 1;
        let ticket = self.tickets;
        self.slots.insert(
            path.into(),
            Slot {
                value: None,
                is_fresh: false,
                ticket,
                bytes: 0,
            },
        );
        Found::Stale(None, ticket)
    }

    pub fn fill(&mut self, path: &str, ticket: u64, value: T, bytes: usize) {
        if let Some(slot) = self.slots.get_mut(path).filter(|it| it.ticket == ticket) {
            (slot.value, slot.is_fresh) = (Some(value), true);
            self.bytes -= std::mem::replace(&mut slot.bytes, bytes);
            self.add_bytes(bytes);
        }
    }

    fn add_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            (self.slots, self.bytes) = (HashMap::new(), 0);
        }
    }

    fn doubt(&mut self, path: &str, keeps_value: bool) {
        if let Some(slot) = self.slots.get_mut(path) {
            self.tickets += 1;
            (slot.is_fresh, slot.ticket) = (false, self.tickets);
            slot.value.take_if(|_| !keeps_value);
        }
    }

    fn doubt_all(&mut self) {
        self.tickets += 1;
        for slot in self.slots.values_mut() {
            (slot.is_fresh, slot.ticket) = (false, self.tickets);
        }
    }
}

#[derive(Default)]
pub struct Cache {
    pub nodes: Table<Option<Node>>,
    pub listings: Table<Vec<String>>,
}

impl Cache {
    pub fn changed(&mut self, path: &str, came_or_went: bool) {
        self.nodes.doubt(path, true);
        if came_or_went {
            self.listings.doubt(split(path).0, true);
        }
    }

    /// What this process has overwritten is not shown again, even in an outage.
    pub fn written(&mut self, mut path: &str, came_or_went: bool) {
        self.nodes.doubt(path, false);
        while came_or_went && !path.is_empty() {
            path = split(path).0;
            self.listings.doubt(path, true);
        }
    }

    pub fn doubt_all(&mut self) {
        self.nodes.doubt_all();
        self.listings.doubt_all();
    }
}
