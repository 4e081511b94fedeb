//! Writes entries to a topic's open ledger, and says when that ledger is full.

use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;

use super::{Entry, NewEntry, ledgers::MAX_ENTRIES_PER_LEDGER};
use crate::{
    clock::Now,
    config::Config,
    ledger::{Extent, LedgerError, LedgerWriter, Quorum},
    names::Position,
    protocol::Stamp,
};

/// Entries that are appended together share a buffer. This bounds what one of them can pin.
const RUN_BYTES: usize = 1 << 20;

pub(super) struct Appender {
    writer: LedgerWriter,
    opened: Instant,
    /// `max_entries` counts from this moment on.
    mature: Instant,
    expires: Instant,
    /// It ends for another reason than being full.
    is_cut_short: bool,
    /// It takes entries although it is due to end.
    in_overtime: bool,
    max_entries: i64,
    max_bytes: u64,
    entries: i64,
    bytes: u64,
    next_index: u64,
    /// Runs of entries that the writer has, and has not confirmed.
    unconfirmed: VecDeque<Vec<Entry>>,
}

impl Appender {
    /// `next_index` is the index in the topic of the next message.
    pub fn new(writer: LedgerWriter, next_index: u64, config: &Config, now: Instant) -> Self {
        let after = |minutes: u32| now + Duration::from_secs(u64::from(minutes) * 60);
        Self {
            writer,
            opened: now,
            mature: after(
                config
                    .ledgers
                    .managed_ledger_min_ledger_rollover_time_minutes,
            ),
            expires: after(
                config
                    .ledgers
                    .managed_ledger_max_ledger_rollover_time_minutes,
            ),
            is_cut_short: false,
            in_overtime: false,
            max_entries: i64::from(config.ledgers.managed_ledger_max_entries_per_ledger),
            max_bytes: u64::from(config.ledgers.managed_ledger_max_size_per_ledger_mbytes) << 20,
            entries: 0,
            bytes: 0,
            next_index,
            unconfirmed: VecDeque::new(),
        }
    }

    /// Takes no more entries from now on.
    pub fn finish(&mut self, now: Instant) {
        self.expires = self.expires.min(now);
    }

    /// As `finish`, for a ledger that is not to count as filled.
    pub fn cut_short(&mut self) {
        (self.expires, self.is_cut_short, self.in_overtime) = (self.opened, true, false);
    }

    pub fn set_overtime(&mut self, overtime: bool) {
        self.in_overtime = overtime;
    }

    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn quorum(&self) -> Quorum {
        self.writer.wanted()
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed.iter().map(Vec::len).sum()
    }

    pub fn opened(&self) -> Instant {
        self.opened
    }

    pub fn is_full(&self, now: Instant) -> bool {
        match self.in_overtime {
            true => self.entries >= MAX_ENTRIES_PER_LEDGER,
            false => self.is_due(now),
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.expires || self.bytes >= self.max_bytes || self.entries >= self.entry_limit(now)
    }

    fn entry_limit(&self, now: Instant) -> i64 {
        if now >= self.mature {
            self.max_entries.min(MAX_ENTRIES_PER_LEDGER)
        } else {
            MAX_ENTRIES_PER_LEDGER
        }
    }

    /// When it becomes full with no further entry.
    pub fn full_at(&self) -> Instant {
        if self.entries >= self.max_entries {
            self.mature.min(self.expires)
        } else {
            self.expires
        }
    }

    pub fn shrink(&mut self) {
        self.unconfirmed.shrink_to_fit();
        self.writer.shrink();
    }

    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Stamps and sends as many of the queued entries as the ledger has room for.
    pub fn write(&mut self, queue: &mut VecDeque<NewEntry>, now: Now) {
        while !queue.is_empty() && !self.is_full(now.instant) {
            let (limit, room) = match self.in_overtime {
                true => (MAX_ENTRIES_PER_LEDGER, RUN_BYTES),
                false => (
                    self.entry_limit(now.instant),
                    RUN_BYTES.min((self.max_bytes - self.bytes) as usize),
                ),
            };
            let most = (limit - self.entries) as usize;
            let mut stamps = Vec::with_capacity(24 * queue.len().min(most));
            let (mut stamp_ends, mut body_bytes) = (Vec::with_capacity(queue.len().min(most)), 0);
            for entry in queue.iter().take(most) {
                self.next_index += u64::from(entry.messages());
                let stamp = Stamp {
                    broker_time_ms: now.ms,
                    index: self.next_index - 1,
                };
                stamp.encode(&mut stamps);
                stamp_ends.push(stamps.len());
                body_bytes += entry.size();
                if stamps.len() + body_bytes >= room {
                    break;
                }
            }
            let mut start = 0;
            let parts = Vec::from_iter(stamp_ends.iter().zip(&*queue).map(|(&end, entry)| {
                let stamp = &stamps[std::mem::replace(&mut start, end)..end];
                [stamp, &entry.body[..]]
            }));
            let stored = self.writer.append(&parts);
            let ledger = self.writer.id().0;
            let run = Vec::from_iter(
                (queue.drain(..stored.len()).zip(stored).zip(self.entries..))
                    .map(|((entry, stored), id)| entry.placed(Position::new(ledger, id), stored)),
            );
            self.entries += run.len() as i64;
            self.bytes += (stamps.len() + body_bytes) as u64;
            self.unconfirmed.push_back(run);
        }
    }

    /// Ready when more entries are confirmed. They are passed to `confirmed`, a run at a time.
    pub fn poll_confirmed(
        &mut self,
        cx: &mut Context<'_>,
        mut confirmed: impl FnMut(Vec<Entry>),
    ) -> Poll<Result<Extent, LedgerError>> {
        let extent = ready!(self.writer.poll_confirmed(cx))?;
        while let Some(mut run) = self.unconfirmed.pop_front() {
            let count = run.partition_point(|entry| entry.position().entry <= extent.last);
            if count == run.len() {
                confirmed(run);
                continue;
            }
            if count > 0 {
                confirmed(run.drain(..count).collect());
            }
            self.unconfirmed.push_front(run);
            break;
        }
        Poll::Ready(Ok(extent))
    }

    /// Puts what was not confirmed back at the front of `queue`, and gives up the writer.
    pub fn retire(self, queue: &mut VecDeque<NewEntry>) -> LedgerWriter {
        for entry in self.unconfirmed.into_iter().flatten().rev() {
            queue.push_front(entry.unplaced());
        }
        self.writer
    }
}
