//! Finding and copying the survivors among one window of messages. No I/O.

use std::collections::{BTreeSet, VecDeque};

use super::{
    Stored,
    keys::KeyTable,
    walk::{Shape, Verdict, Walk},
};
use crate::broker::BrokerError;

/// A run of message numbers that ends with an entry, and which of them survive.
#[derive(Default)]
pub struct Window {
    start: u64,
    /// An entry is in the window if it starts before this number.
    limit: u64,
    bits: Vec<u64>,
}

impl Window {
    pub fn new(start: u64, messages: u64) -> Self {
        Self {
            start,
            limit: start + messages,
            // With room for the last entry to reach over the limit.
            bits: Vec::with_capacity(messages as usize / 64 + 1024),
        }
    }

    fn keep(&mut self, number: u64) {
        let index = (number - self.start) as usize;
        if index / 64 >= self.bits.len() {
            self.bits.reserve_exact(index / 64 + 1 - self.bits.len());
            self.bits.resize(index / 64 + 1, 0);
        }
        self.bits[index / 64] |= 1 << (index % 64);
    }

    fn keeps(&self, number: u64) -> bool {
        number.checked_sub(self.start).is_some_and(|index| {
            let word = self.bits.get(index as usize / 64);
            word.is_some_and(|word| word >> (index % 64) & 1 == 1)
        })
    }
}

/// One reading from the window's start to the topic's end, for one range of keys.
pub struct Pass {
    walk: Walk,
    window: Window,
    /// The first number after the window, once the walk has come to it.
    end: u64,
    table: KeyTable,
}

impl Pass {
    pub fn new(walk: Walk, window: Window, table: KeyTable) -> Self {
        Self {
            walk,
            window,
            end: u64::MAX,
            table,
        }
    }

    pub fn walk(&self) -> &Walk {
        &self.walk
    }

    pub fn read(mut self, page: VecDeque<impl Stored>) -> Self {
        for entry in page {
            let inside = self.window.start..self.end;
            self.walk.step(&entry, |verdict| match verdict {
                Verdict::Keep(number) if inside.contains(&number) => self.window.keep(number),
                Verdict::Keep(_) => {}
                Verdict::Newest(key, number) => {
                    self.table.set(key, number.filter(|it| inside.contains(it)));
                }
            });
            if self.walk.next_number() >= self.window.limit {
                self.end = self.end.min(self.walk.next_number());
            }
        }
        self
    }

    /// Returns the table for the next pass, if one is needed.
    pub fn finish(mut self) -> (Window, Option<KeyTable>) {
        let inside = self.window.start..self.end;
        let awaited = self.walk.awaited().filter(|it| inside.contains(it));
        for number in self.table.survivors().chain(awaited) {
            self.window.keep(number);
        }
        (self.window, self.table.into_next_range())
    }
}

/// An entry to keep, with its new body if it is a batch that has lost messages.
type Survivor<E> = (E, Option<Vec<u8>>);

/// The one reading that writes. It goes through the windows in turn.
pub struct Copier {
    walk: Walk,
    window: Window,
    /// Surviving chunked messages that began in earlier windows.
    carried: BTreeSet<u64>,
    max_body_bytes: usize,
    copied_messages: u64,
}

impl Copier {
    pub fn new(walk: Walk, max_body_bytes: usize) -> Self {
        Self {
            walk,
            window: Window::default(),
            carried: BTreeSet::new(),
            max_body_bytes,
            copied_messages: 0,
        }
    }

    /// The messages so far that have not survived.
    pub fn left_out(&self) -> u64 {
        self.walk.next_number() - self.copied_messages
    }

    pub fn walk(&self) -> &Walk {
        &self.walk
    }

    pub fn enter(&mut self, window: Window) {
        self.window = window;
    }

    pub fn is_at_window_end(&self) -> bool {
        self.walk.next_number() >= self.window.limit
    }

    pub fn leave(&mut self) {
        self.carried = self
            .walk
            .unfinished()
            .filter(|&it| self.keeps(it))
            .collect();
        self.window = Window::default();
    }

    fn keeps(&self, number: u64) -> bool {
        self.window.keeps(number) || self.carried.contains(&number)
    }

    /// Takes entries from `page` up to the window's end.
    pub fn sift<E: Stored>(
        &mut self,
        page: &mut VecDeque<E>,
    ) -> Result<Vec<Survivor<E>>, BrokerError> {
        let mut survivors = Vec::new();
        while !self.is_at_window_end()
            && let Some(entry) = page.pop_front()
        {
            let next_number = self.walk.next_number();
            let body = match self.walk.step(&entry, |_| {}) {
                Shape::Whole(number) if self.keeps(number) => {
                    // Later chunks have the number of the first.
                    self.copied_messages += u64::from(number == next_number);
                    None
                }
                Shape::Whole(_) | Shape::Dropped => continue,
                Shape::Batch(first, content, batch) => {
                    let present = (0..)
                        .zip(batch.members())
                        .filter(|(_, it)| !it.compacted_out);
                    let kept = present
                        .zip(first..)
                        .filter(|&(_, number)| self.keeps(number));
                    let indexes: Vec<i32> = kept.map(|((index, _), _)| index).collect();
                    if indexes.is_empty() {
                        continue;
                    }
                    self.copied_messages += indexes.len() as u64;
                    let refusal = |cause: &dyn std::fmt::Display| {
                        BrokerError::Storage(format!(
                            "cannot rebuild the batch at {}: {cause}",
                            entry.position()
                        ))
                    };
                    if indexes.len() as u64 == self.walk.next_number() - first {
                        None
                    } else {
                        let limit = self.max_body_bytes.max(entry.body().len());
                        let body = content.thin_out(&batch, &indexes, limit);
                        let body = body.map_err(|cause| refusal(&cause))?;
                        if body.len() > limit {
                            return Err(refusal(&"it would be larger than maxMessageSize"));
                        }
                        Some(body)
                    }
                }
            };
            survivors.push((entry, body));
        }
        Ok(survivors)
    }
}
