//! What a log does only in a cluster, where another broker can take it and storage can be away for
//! a moment.
//!
//! Each load draws a number, and writes it into the list and into every cursor's node. That fails
//! the conditional writes of a former owner, and lets a write that got no answer be recognised.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use prost::Message;
use tokio::time::{Instant, Sleep, sleep};

use super::{LogError, LogStore, properties, proto::ManagedLedgerInfo};
use crate::{
    ledger::LedgerError,
    metadata::{Expect, MetadataError, Version},
    names::TopicName,
};

/// How long a topic that is being served waits for the metadata store, and for enough bookies.
const METADATA_PATIENCE: Duration = Duration::from_secs(300);
const BOOKIE_PATIENCE: Duration = Duration::from_secs(30);
/// How long one that is being loaded or closed waits for either.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A full ledger takes more entries if the metadata store has not answered within this time.
pub(super) const ROLLOVER_WAIT: Duration = Duration::from_millis(250);

/// One load of one topic.
pub(super) struct Tenure {
    number: u64,
    is_patient: AtomicBool,
}

impl Tenure {
    pub fn begin() -> Self {
        Self {
            number: fastrand::u64(..),
            is_patient: AtomicBool::new(false),
        }
    }
}

impl LogStore {
    pub fn is_clustered(&self) -> bool {
        self.tenure.is_some()
    }

    /// Whether the topic waits long for storage. It does not until it is told to.
    pub fn set_patient(&self, patient: bool) {
        if let Some(tenure) = &self.tenure {
            tenure.is_patient.store(patient, Ordering::Relaxed);
        }
    }

    pub(super) fn owner(&self) -> Option<u64> {
        self.tenure.as_ref().map(|it| it.number)
    }

    /// How long to pause before trying again what has been failing for `failing`, unless to give up.
    pub(super) fn pause_after(&self, error: &LedgerError, failing: Duration) -> Option<Duration> {
        let patience = match error {
            LedgerError::Metadata(MetadataError::Unavailable(_)) => METADATA_PATIENCE,
            LedgerError::NotEnoughBookies { full: false, .. } => BOOKIE_PATIENCE,
            _ => return None,
        };
        let patience = match self.tenure.as_ref()?.is_patient.load(Ordering::Relaxed) {
            true => patience,
            false => BRIEF_PATIENCE,
        };
        (failing < patience).then(|| (failing / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// Repeats `attempt` while storage is away.
    pub(super) async fn patiently<T, E, F>(&self, attempt: impl Fn() -> F) -> Result<T, E>
    where
        E: Clone + Into<LedgerError>,
        F: Future<Output = Result<T, E>>,
    {
        let (began, mut has_warned) = (Instant::now(), false);
        loop {
            let error = match attempt().await {
                Err(error) => error,
                done => return done,
            };
            let cause = error.clone().into();
            let pause = self.pause_after(&cause, began.elapsed());
            // A client's own timeout may come before the error does.
            if began.elapsed() > BRIEF_PATIENCE && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("waiting for storage: {cause}");
            }
            sleep(pause.ok_or(error)?).await;
        }
    }

    /// A conditional write of data that names this tenure. Of its repeats, one at most is made.
    pub(super) async fn write_node(
        &self,
        path: &str,
        data: Bytes,
        expect: Expect,
    ) -> Result<Version, MetadataError> {
        let put = || self.metadata().put(path, data.clone(), expect);
        match self.patiently(put).await {
            Err(conflict @ MetadataError::Conflict(_)) if self.is_clustered() => {
                let found = self.patiently(|| self.metadata().get(path)).await?;
                let ours = found.filter(|node| node.data == data);
                ours.map(|node| node.version).ok_or(conflict)
            }
            outcome => outcome,
        }
    }

    /// Fails if it is not. False if the metadata store does not answer in time.
    pub fn is_still_owned(
        &self,
        topic: &TopicName,
    ) -> impl Future<Output = Result<bool, LogError>> + use<> {
        let mut clearance = Clearance::ask(self, topic);
        std::future::poll_fn(move |cx| match clearance.poll(cx) {
            Ok(Answer::Awaited) => Poll::Pending,
            answer => Poll::Ready(answer.map(|it| it == Answer::Given)),
        })
    }

    /// Fails if the topic has been loaded again or deleted. A node's version cannot show all of
    /// that, since one that is made anew counts from 0 again.
    pub(super) async fn check_tenure(&self, topic: &TopicName) -> Result<(), MetadataError> {
        let Some(owner) = self.owner() else {
            return Ok(());
        };
        let path = Self::log_path(topic);
        let node = self.patiently(|| self.metadata().get(&path)).await?;
        let info = node.and_then(|it| ManagedLedgerInfo::decode(it.data).ok());
        let mut all = info.iter().flat_map(|it| &it.properties);
        match all.any(|it| it.key == properties::OWNER && it.value == owner.to_string()) {
            true => Ok(()),
            false => Err(MetadataError::Conflict(path)),
        }
    }
}

/// Asks the metadata store whether a full ledger may be left. No entry can be written between
/// leaving one and listing the next, so that must not begin during an outage.
pub(super) struct Clearance {
    /// `None` once it is given.
    answer: Option<BoxFuture<'static, Result<(), MetadataError>>>,
    wait: std::pin::Pin<Box<Sleep>>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Answer {
    Awaited,
    Overdue,
    Given,
}

impl Clearance {
    pub fn ask(store: &LogStore, topic: &TopicName) -> Self {
        let (store, topic) = (store.clone(), topic.clone());
        Self {
            answer: Some(Box::pin(async move { store.check_tenure(&topic).await })),
            wait: Box::pin(sleep(ROLLOVER_WAIT)),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<Answer, LogError> {
        match self.answer.as_mut().map(|it| it.poll_unpin(cx)) {
            Some(Poll::Pending) if self.wait.poll_unpin(cx).is_ready() => Ok(Answer::Overdue),
            Some(Poll::Pending) => Ok(Answer::Awaited),
            Some(Poll::Ready(outcome)) => {
                self.answer = None;
                Ok(outcome.map(|()| Answer::Given)?)
            }
            None => Ok(Answer::Given),
        }
    }
}
