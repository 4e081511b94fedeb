//! How large segments are on this volume, how full it is, and the state that follows from that.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    BookieError, BookieState,
    folder::{FileError, Folder},
};
use crate::config::Config;

/// How long the bookie stays read-only after a write did not fit, whatever the volume reports.
const REFUSAL_HOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Of a journal segment under load.
    pub segment: u64,
    /// Of a journal segment when the bookie is new, idle or read-only.
    pub least_segment: u64,
    /// A commit takes further requests up to this size.
    pub commit: usize,
}

impl Sizes {
    pub fn new(config: &Config, volume_bytes: u64) -> Self {
        let share = 1 << (volume_bytes / 128).clamp(64 << 10, 64 << 20).ilog2();
        let segment = (u64::from(config.bookie.journal_max_size_mb) << 20).min(share);
        Self {
            segment,
            least_segment: segment.min(1 << 20),
            commit: segment.min(4 << 20) as usize,
        }
    }
}

/// One reading of the volume.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub state: BookieState,
    pub used: u64,
    pub free: u64,
    /// Below this much free space the bookie is read-only.
    pub reserve: u64,
}

impl Room {
    /// For ordinary adds. A large one may reach into the reserve, as long as half of it remains.
    pub fn for_adds(self) -> u64 {
        match self.state {
            BookieState::ReadOnly | BookieState::Stopped => 0,
            _ => self.free.saturating_sub(self.reserve / 2),
        }
    }

    /// For adds that may use the reserve. Its last quarter is for fences, compaction and metadata.
    pub fn for_priority(self) -> u64 {
        self.free.saturating_sub(self.reserve / 4)
    }

    pub fn is_short(self) -> bool {
        self.state != BookieState::Writable
    }
}

pub struct Gauge {
    folder: Folder,
    segment_bytes: u64,
    full_share: f64,
    warn_share: f64,
    /// Held while measuring too, so that an older reading never overrules a newer one.
    refused_at: Mutex<Option<Instant>>,
    state: watch::Sender<BookieState>,
    stopped: OnceLock<Arc<str>>,
}

impl Gauge {
    pub fn new(folder: Folder, config: &Config, sizes: Sizes) -> Self {
        Self {
            folder,
            segment_bytes: sizes.segment,
            full_share: config.bookie.disk_usage_threshold,
            warn_share: config.bookie.disk_usage_warn_threshold,
            refused_at: Mutex::new(None),
            state: watch::Sender::new(BookieState::Writable),
            stopped: OnceLock::new(),
        }
    }

    pub fn measure(&self, now: Instant) -> Result<Room, FileError> {
        let refused_at = self.refused_at.lock();
        let space = self.folder.space()?;
        let beyond = |share: f64| (space.total() as f64 * (1.0 - share)) as u64;
        let least_reserve = (16 * self.segment_bytes).min(space.total() / 4);
        let reserve = beyond(self.full_share).max(least_reserve);
        let warn = beyond(self.warn_share).max(reserve + least_reserve / 4);
        // The margin keeps the bookie's own preparing and freeing of segments from flipping it.
        let margin = match *self.state.borrow() {
            BookieState::ReadOnly => least_reserve / 8,
            _ => 0,
        };
        let held = refused_at.is_some_and(|at| now < at + REFUSAL_HOLD);
        let state = match space.free {
            free if held || free < reserve + margin => BookieState::ReadOnly,
            free if free < warn => BookieState::NearlyFull,
            _ => BookieState::Writable,
        };
        let free = space.free;
        if self.enter(state) {
            let (folder, megabytes) = (self.folder.path.display(), free >> 20);
            match state {
                BookieState::ReadOnly => tracing::warn!(
                    "{folder}: the disk is full ({megabytes} MB free), so the bookie is read-only"
                ),
                BookieState::NearlyFull => {
                    tracing::warn!("{folder}: the disk is nearly full ({megabytes} MB free)");
                }
                _ => tracing::info!("{folder}: the disk has room again ({megabytes} MB free)"),
            }
        }
        Ok(Room {
            state,
            used: space.used,
            free,
            reserve,
        })
    }

    /// Says that a write did not fit.
    pub fn refuse(&self, now: Instant) -> Result<Room, FileError> {
        *self.refused_at.lock() = Some(now);
        self.measure(now)
    }

    /// For good. Returns the answer to every request from now on.
    pub fn stop(&self, reason: &str) -> BookieError {
        let reason = self.stopped.get_or_init(|| reason.into());
        self.enter(BookieState::Stopped);
        BookieError::Unavailable(reason.clone())
    }

    pub fn require_running(&self) -> Result<(), BookieError> {
        match self.stopped.get() {
            Some(reason) => Err(BookieError::Unavailable(reason.clone())),
            None => Ok(()),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<BookieState> {
        self.state.subscribe()
    }

    fn enter(&self, new: BookieState) -> bool {
        self.state.send_if_modified(|state| {
            *state != BookieState::Stopped && std::mem::replace(state, new) != new
        })
    }
}
