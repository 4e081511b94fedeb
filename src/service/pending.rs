//! Counts the memory taken by requests that have been read and are not finished.
//!
//! A connection that has too many stops reading until its own requests finish. They wait only for
//! storage, never for another frame from the client, so a pause always ends.
//!
//! Every connection may have something pending, however full the budget is. So that this stays
//! small, a large frame waits for room before it is read.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::broker::link::Hold;

/// What one connection may have pending. Enough to keep a disk busy.
const CONNECTION_LIMIT_BYTES: usize = 16 << 20;

/// The sum over all connections.
pub(super) struct Total {
    bytes: AtomicUsize,
    limit: usize,
    /// Kibibytes of large frames, from before they are read until they are finished.
    large_frames: Arc<Semaphore>,
}

impl Total {
    pub fn new(limit: usize) -> Self {
        let bytes = AtomicUsize::new(0);
        let large_frames = Arc::new(Semaphore::new(limit.div_ceil(1024)));
        Self {
            bytes,
            limit,
            large_frames,
        }
    }
}

pub(super) struct Pending {
    total: Arc<Total>,
    bytes: AtomicUsize,
    released: Notify,
    /// The room for the large frame that is being read. Its request takes it over.
    admission: Mutex<Option<OwnedSemaphorePermit>>,
}

struct Charge(Arc<Pending>, usize);

impl Pending {
    pub fn new(total: Arc<Total>) -> Arc<Self> {
        Arc::new(Self {
            total,
            bytes: AtomicUsize::new(0),
            released: Notify::new(),
            admission: Mutex::new(None),
        })
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Hold {
        self.bytes.fetch_add(bytes, SeqCst);
        self.total.bytes.fetch_add(bytes, SeqCst);
        Box::new((Charge(self.clone(), bytes), self.admission.lock().take()))
    }

    pub async fn admit_large_frame(&self, bytes: usize) {
        let wanted = bytes.min(self.total.limit).div_ceil(1024) as u32;
        let permit = self
            .total
            .large_frames
            .clone()
            .acquire_many_owned(wanted)
            .await;
        *self.admission.lock() = permit.ok();
    }

    /// Gives back the room of a large frame that led to no request.
    pub fn end_large_frame(&self) {
        self.admission.lock().take();
    }

    pub fn must_pause(&self) -> bool {
        let own = self.bytes.load(SeqCst);
        own > CONNECTION_LIMIT_BYTES
            || (own > 0 && self.total.bytes.load(SeqCst) > self.total.limit)
    }

    pub async fn resumed(&self) {
        while self.must_pause() {
            self.released.notified().await;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Self(pending, bytes) = self;
        pending.total.bytes.fetch_sub(*bytes, SeqCst);
        pending.bytes.fetch_sub(*bytes, SeqCst);
        pending.released.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_large_frame_waits_until_earlier_ones_are_finished() {
        let total = Arc::new(Total::new(8 << 20));
        let (first, second) = (Pending::new(total.clone()), Pending::new(total));
        assert!(first.admit_large_frame(5 << 20).now_or_never().is_some());
        let request = first.hold(5 << 20);
        first.end_large_frame();
        let mut admitted = Box::pin(second.admit_large_frame(20 << 20));
        assert!((&mut admitted).now_or_never().is_none());
        drop(request);
        assert!(admitted.now_or_never().is_some());
    }

    #[test]
    fn a_full_budget_pauses_only_connections_with_requests_of_their_own() {
        let total = Arc::new(Total::new(100));
        let (flooding, quiet) = (Pending::new(total.clone()), Pending::new(total));
        let _flood = flooding.hold(101);
        assert!(flooding.must_pause() && !quiet.must_pause());
        let own = quiet.hold(1);
        let mut resumed = Box::pin(quiet.resumed());
        assert!((&mut resumed).now_or_never().is_none());
        drop(own);
        assert!(resumed.now_or_never().is_some());
    }
}
