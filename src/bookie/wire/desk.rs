//! What the protocols ask of a bookie beyond adds and reads: the last confirmed entry, waiting for
//! it to advance, and the list of entries.

use std::{sync::Arc, time::Duration};

use bytes::{BufMut, Bytes};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{EntryHeader, Status, unavailable};
use crate::{
    bookie::{Bookie, BookieError, LocalBookie, MasterKey, ReadRequest},
    names::{EntryId, LedgerId},
};

/// Confirmations that writers send apart from entries are hints. More than this are forgotten.
const MAX_CONFIRMATIONS: usize = 100_000;
pub const MAX_CONFIRMATION_BYTES: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(600);
/// Adds from this process ring no bell, so a waiting reader also looks this often.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const LISTING_READ_BYTES: usize = 4 << 20;
/// A ledger with a longer gap, or more runs of entries, is not listed.
const MAX_LISTED: usize = 1 << 20;

pub struct Desk {
    pub bookie: Arc<LocalBookie>,
    confirmations: Mutex<FxHashMap<LedgerId, (i64, Bytes)>>,
    bells: [Notify; 64],
}

impl Desk {
    pub fn new(bookie: Arc<LocalBookie>) -> Self {
        Self {
            bookie,
            confirmations: Mutex::default(),
            bells: [const { Notify::const_new() }; 64],
        }
    }

    pub fn status(&self, ledger: LedgerId, error: &BookieError) -> Status {
        match error {
            BookieError::Absent if self.bookie.key(ledger).is_none() => Status::NoLedger,
            error => error.into(),
        }
    }

    fn bell(&self, ledger: LedgerId) -> &Notify {
        &self.bells[ledger.0 as usize % self.bells.len()]
    }

    pub fn ring(&self, ledger: LedgerId) {
        self.bell(ledger).notify_waiters();
    }

    /// Entry -1 is the last one.
    pub async fn read(
        &self,
        ledger: LedgerId,
        entry: i64,
        fence: Option<MasterKey>,
    ) -> Result<Bytes, BookieError> {
        if entry == EntryId::NONE.0 {
            return Ok(self.bookie.read_last(ledger, fence).await?.1);
        }
        let (first, last) = (EntryId(entry), EntryId(entry));
        let request = ReadRequest {
            ledger,
            first,
            last,
            max_bytes: 0,
            fence,
        };
        Ok(self.bookie.read(request).await?.swap_remove(0).1)
    }

    pub fn confirm(&self, ledger: LedgerId, key: MasterKey, last: i64, body: &[u8]) -> Status {
        if self.bookie.key(ledger).is_some_and(|it| it != key) {
            return Status::Unauthorized;
        }
        let mut all = self.confirmations.lock();
        if all.len() >= MAX_CONFIRMATIONS {
            all.clear();
        }
        if all.get(&ledger).is_none_or(|known| known.0 <= last) {
            all.insert(ledger, (last, Bytes::copy_from_slice(body)));
        }
        self.ring(ledger);
        Status::Ok
    }

    pub fn confirmation(&self, ledger: LedgerId) -> Option<(i64, Bytes)> {
        self.confirmations.lock().get(&ledger).cloned()
    }

    /// The highest entry that `entry` or a confirmation shows to be confirmed.
    pub fn confirmed_by(&self, ledger: LedgerId, entry: &[u8]) -> i64 {
        let carried = EntryHeader::of(entry).map(|it| it.last_confirmed);
        carried
            .max(self.confirmation(ledger).map(|it| it.0))
            .unwrap_or(-1)
    }

    /// The last confirmed entry, once it is above `previous` or the time is up.
    pub async fn wait_past(
        &self,
        ledger: LedgerId,
        previous: i64,
        wait: Duration,
    ) -> Result<i64, BookieError> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        loop {
            let rung = self.bell(ledger).notified();
            let last = match self.read(ledger, -1, None).await {
                Err(BookieError::Absent) => Bytes::new(),
                last => last?,
            };
            let (confirmed, now) = (self.confirmed_by(ledger, &last), Instant::now());
            if confirmed > previous || now >= deadline {
                return Ok(confirmed);
            }
            let _ = timeout_at(deadline.min(now + LOOK_AGAIN), rung).await;
        }
    }

    /// The entries held, in BookKeeper's encoding.
    pub async fn list(&self, ledger: LedgerId) -> Result<Bytes, BookieError> {
        self.bookie.key(ledger).ok_or(BookieError::Absent)?;
        let (mut runs, mut from, mut misses) = (Vec::<(i64, i32)>::new(), Some(0), 0);
        while let Some(first) = from.and_then(|it| self.bookie.next_held(ledger, EntryId(it))) {
            let request = ReadRequest {
                ledger,
                first,
                last: EntryId(i64::MAX),
                max_bytes: LISTING_READ_BYTES,
                fence: None,
            };
            let entries = match self.bookie.read(request).await {
                Err(BookieError::Absent) => Vec::new(),
                entries => entries?,
            };
            misses = if entries.is_empty() { misses + 1 } else { 0 };
            if misses.max(runs.len()) > MAX_LISTED {
                return Err(unavailable(
                    "the ledger's entries are too scattered to list",
                ));
            }
            from = entries.last().map_or(first, |it| it.0).0.checked_add(1);
            for (id, _) in entries {
                match runs.last_mut() {
                    Some((start, length))
                        if id.0 - *start == i64::from(*length) && *length < i32::MAX =>
                    {
                        *length += 1
                    }
                    _ => runs.push((id.0, 1)),
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(encode_runs(&runs))
    }
}

/// Runs of one length at even distances make one group.
fn encode_runs(runs: &[(i64, i32)]) -> Bytes {
    let mut groups: Vec<(i64, i64, i32, i32)> = Vec::new();
    for &(start, length) in runs {
        if let Some((_, last, same, period)) = groups.last_mut()
            && let Ok(distance) = i32::try_from(start - *last)
            && *same == length
            && [0, distance].contains(period)
        {
            (*last, *period) = (start, distance);
        } else {
            groups.push((start, start, length, 0));
        }
    }
    let mut out = vec![0; 64];
    out[4..8].copy_from_slice(&(groups.len() as i32).to_be_bytes());
    for (first, last, length, period) in groups {
        out.put_i64(first);
        out.put_i64(last);
        out.put_i32(length);
        out.put_i32(period);
    }
    out.into()
}
