//! Counts the memory taken by requests that have been read and are not finished.
//!
//! A connection that has too many stops reading until its own requests finish. They wait only for
//! storage, never for another frame from the client, so a pause always ends.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::Notify;

use crate::broker::link::Hold;

/// What one connection may have pending. Enough to keep a disk busy.
const CONNECTION_LIMIT_BYTES: usize = 16 << 20;

/// The sum over all connections.
pub(super) struct Total {
    bytes: AtomicUsize,
    limit: usize,
}

impl Total {
    pub fn new(limit: usize) -> Self {
        let bytes = AtomicUsize::new(0);
        Self { bytes, limit }
    }
}

pub(super) struct Pending {
    total: Arc<Total>,
    bytes: AtomicUsize,
    released: Notify,
}

struct Charge(Arc<Pending>, usize);

impl Pending {
    pub fn new(total: Arc<Total>) -> Arc<Self> {
        Arc::new(Self {
            total,
            bytes: AtomicUsize::new(0),
            released: Notify::new(),
        })
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Hold {
        self.bytes.fetch_add(bytes, SeqCst);
        self.total.bytes.fetch_add(bytes, SeqCst);
        Box::new(Charge(self.clone(), bytes))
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
