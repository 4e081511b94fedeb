//! How the open ledger begins, confirms entries and ends, and what happens when it fails.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

use super::{LogEvent, ManagedLedger};
use crate::{
    clock::Now,
    ledger::{LedgerError, LedgerWriter},
    managed_ledger::{
        LogError,
        appender::Appender,
        ledgers::Ledger,
        tenure::{Answer, Clearance},
    },
    metadata::MetadataError,
};

/// Ledgers in a row that may fail before they confirm anything, before the sends fail instead.
const MAX_BARREN_LEDGERS: u32 = 3;
/// Before the last of them. A bookie that has failed can refuse adds before its state says so.
const LAST_TRY_PAUSE: Duration = Duration::from_millis(250);
/// An idle log keeps no more queue space than this many entries.
const IDLE_QUEUE_CAPACITY: usize = 16;

/// What has gone wrong since an entry was last confirmed.
#[derive(Default)]
pub(super) struct Trouble {
    barren_ledgers: u32,
    since: Option<Instant>,
    /// Before the next ledger is created.
    pub pause: Duration,
    pub has_failed_sends: bool,
}

impl ManagedLedger {
    pub(super) fn start_appender(&mut self, writer: LedgerWriter, now: Now) {
        self.ledgers
            .push(Ledger::open(writer.id(), Some(writer.reader())));
        let config = self.store.config();
        self.appender = Some(Appender::new(writer, self.next_index, config, now.instant));
        // The quorum may have changed while the ledger was being created.
        self.follow_quorum();
    }

    /// Whether the open ledger may be left once it is full. If not for a while, it takes more.
    fn poll_clearance(&mut self, cx: &mut Context<'_>, now: Now) -> Result<bool, LogError> {
        let asks = |it: &&mut Appender| {
            self.store.is_clustered() && it.is_due(now.instant) && !it.is_cut_short()
        };
        let Some(appender) = self.appender.as_mut().filter(asks) else {
            return Ok(true);
        };
        let ask = || Box::new(Clearance::ask(&self.store, &self.topic));
        let answer = self.clearance.get_or_insert_with(ask).poll(cx)?;
        appender.set_overtime(answer == Answer::Overdue);
        if answer == Answer::Overdue && self.pauses == 0 {
            appender.write(&mut self.queue, now);
        }
        Ok(answer == Answer::Given)
    }

    pub(super) fn poll_appender(&mut self, cx: &mut Context<'_>, now: Now) -> Option<LogEvent> {
        if self.pauses == 0 {
            self.appender.as_mut()?.write(&mut self.queue, now);
        }
        let may_leave = match self.poll_clearance(cx, now) {
            Ok(may_leave) => may_leave,
            Err(error) => return Some(LogEvent::Broken(error)),
        };
        let appender = self.appender.as_mut()?;
        let mut count = 0;
        let progress = appender.poll_confirmed(cx, |run| {
            for entry in &run {
                self.next_index += u64::from(entry.messages());
                self.ledgers.note_publish_time(entry.publish_time_ms());
            }
            count += run.len();
            self.shelf.cache.insert(run, now.instant);
        });
        match progress {
            Poll::Ready(Ok(extent)) => {
                let open = self.ledgers.newest()?;
                let first = open.position(open.entries);
                self.ledgers.extend(extent, now.ms);
                self.entries_added += count as u64;
                self.trouble = Trouble::default();
                Some(LogEvent::Confirmed { first, count })
            }
            Poll::Ready(Err(error @ LedgerError::NotEnoughBookies { .. })) => {
                self.leave_failed(error, now)
            }
            // A bookie has failed, and its replacement could not be recorded.
            Poll::Ready(Err(error @ LedgerError::Metadata(MetadataError::Unavailable(_))))
                if self.store.is_clustered() =>
            {
                self.leave_failed(error, now)
            }
            Poll::Ready(Err(error)) => Some(LogEvent::Broken(error.into())),
            Poll::Pending if appender.has_unconfirmed() => None,
            Poll::Pending => {
                if may_leave && appender.is_full(now.instant) {
                    if !appender.is_cut_short() {
                        self.retention.note_filled(self.ledgers.newest()?.id);
                    }
                    self.retire_appender();
                }
                self.queue.shrink_to(IDLE_QUEUE_CAPACITY);
                None
            }
        }
    }

    fn leave_failed(&mut self, error: LedgerError, now: Now) -> Option<LogEvent> {
        tracing::warn!("leaving the open ledger: {error}");
        self.retire_appender();
        self.trouble.barren_ledgers += 1;
        let failing = now.instant - *self.trouble.since.get_or_insert(now.instant);
        if self.trouble.barren_ledgers < MAX_BARREN_LEDGERS {
            if self.trouble.barren_ledgers + 1 == MAX_BARREN_LEDGERS {
                self.trouble.pause = LAST_TRY_PAUSE;
            }
            return None;
        }
        let Some(pause) = self.store.pause_after(&error, failing) else {
            return Some(self.reject(error));
        };
        self.trouble.pause = pause;
        None
    }

    pub(super) fn retire_appender(&mut self) {
        if let Some(appender) = self.appender.take() {
            self.clearance = None;
            self.list.retired = Some(appender.retire(&mut self.queue));
            self.list.unlisted.extend(self.ledgers.close_newest());
        }
    }

    pub(super) fn reject(&mut self, error: LedgerError) -> LogEvent {
        self.queue.clear();
        // Until the ledger's end is listed, a recovery may keep what is refused here.
        self.last_change_of_ledgers();
        self.trouble = Trouble {
            has_failed_sends: true,
            ..Trouble::default()
        };
        LogEvent::Rejected(error.into())
    }
}
