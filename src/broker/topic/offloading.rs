//! Moving a topic's closed ledgers to tiered storage, one at a time, whatever becomes of the store.

use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;

use super::{
    Topic,
    task::{Awaited, TopicTask},
};
use crate::{
    broker::{BrokerError, stats::OffloadStats},
    clock::Now,
    managed_ledger::{NextOffload, Snapshot, Transfer},
    names::{LedgerId, Position},
};

const FIRST_RETRY_MS: u64 = 1000;
const LONGEST_RETRY_MS: u64 = 60_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OffloadStatus {
    #[default]
    NotRun,
    Running,
    /// With the first entry that is not offloaded.
    Succeeded(Position),
    /// It is being tried again.
    Failed(String),
}

#[derive(Default)]
pub(super) struct Offloading {
    status: OffloadStatus,
    /// The log's shape when it was last looked at. `None` to look again.
    seen: Option<Option<(LedgerId, bool)>>,
    due_ms: Option<u64>,
    is_busy: bool,
    upload: Option<AbortHandle>,
    failed_ms: u64,
    pause_ms: u64,
    /// A ledger is due, which a topic that is opened in private leaves alone.
    pub is_owed: bool,
}

impl Drop for Offloading {
    fn drop(&mut self) {
        self.upload.iter().for_each(AbortHandle::abort);
    }
}

impl Offloading {
    /// A new policy may mend what has failed.
    pub fn note_policy(&mut self) {
        (self.seen, self.pause_ms) = (None, 0);
    }
}

impl TopicTask {
    /// Returns when it next has something to do.
    pub(super) fn offload_if_due(&mut self, now: Now) -> Option<u64> {
        let tiering = &self.policy.tiering;
        let is_used = self.offloading.is_some() || tiering.target.is_some();
        if !is_used && self.log.ledgers().lacks_copies() {
            return None;
        }
        let (own, shape) = (self.offloading.get_or_insert_default(), self.log.shape());
        if own.seen.replace(shape) == Some(shape) && own.due_ms.is_none_or(|ms| now.ms < ms) {
            return own.due_ms;
        }
        let release_ms = self.log.release_offloaded(tiering, now.ms);
        let retry_ms = own.failed_ms + own.pause_ms;
        let (mut due_ms, mut transfer) = (None, None);
        match self.log.next_offload(tiering, now.ms) {
            _ if own.is_busy => {}
            NextOffload::Now(_) if self.context.broker.is_none() => own.is_owed = true,
            NextOffload::Now(_) if now.ms < retry_ms => due_ms = Some(retry_ms),
            NextOffload::Now(id) => {
                transfer = (tiering.target.as_ref()).and_then(|it| self.log.begin_offload(id, it));
            }
            idle => {
                if let NextOffload::Later(ms) = idle {
                    due_ms = Some(ms);
                }
                if own.status != OffloadStatus::NotRun {
                    own.status = OffloadStatus::Succeeded(self.log.first_unoffloaded());
                }
            }
        }
        own.due_ms = due_ms.into_iter().chain(release_ms).min();
        let due_ms = own.due_ms;
        if let Some(transfer) = transfer {
            own.is_busy = true;
            if !matches!(own.status, OffloadStatus::Failed(_)) {
                own.status = OffloadStatus::Running;
            }
            self.when(Awaited::List(self.log.last_change()), now, |task, _| {
                task.upload(transfer)
            });
        }
        // The log has to store what has changed.
        self.poll_again();
        due_ms
    }

    pub(super) fn offload_stats(&self) -> OffloadStats {
        let Some(own) = &self.offloading else {
            return OffloadStats::default();
        };
        let (bytes, last) = self.log.offloaded();
        let (LedgerId(last_ledger), succeeded_ms) = last.unwrap_or((LedgerId(0), 0));
        OffloadStats {
            bytes,
            last_ledger,
            succeeded_ms,
            failed_ms: own.failed_ms,
        }
    }

    fn upload(&mut self, transfer: Transfer) {
        let (copy, work) = (transfer.copy, tokio::spawn(transfer.run()));
        self.offloading.get_or_insert_default().upload = Some(work.abort_handle());
        self.after(work, move |task, outcome, now| {
            let own = task.offloading.get_or_insert_default();
            let failure = match outcome {
                Ok(outcome) => outcome.err().map(|it| it.to_string()),
                Err(crash) => Some(crash.to_string()),
            };
            if let Some(cause) = failure {
                tracing::warn!(
                    "cannot offload ledger {}, to be retried: {cause}",
                    copy.ledger
                );
                own.pause_ms = (own.pause_ms * 2).clamp(FIRST_RETRY_MS, LONGEST_RETRY_MS);
                (own.status, own.failed_ms) = (OffloadStatus::Failed(cause), now.ms);
                (own.is_busy, own.seen) = (false, None);
                return;
            }
            (own.status, own.pause_ms) = (OffloadStatus::Running, 0);
            task.log.complete_offload(copy, now.ms);
            task.when(Awaited::List(task.log.last_change()), now, |task, _| {
                let own = task.offloading.get_or_insert_default();
                (own.is_busy, own.seen) = (false, None);
                task.poll_again();
            });
        });
    }
}

impl Topic {
    /// Asks for the closed ledgers before `end` to be offloaded. `AlreadyExists` if some are being.
    pub async fn offload(&self, end: LedgerId) -> Result<(), BrokerError> {
        self.call(move |task, reply, now| {
            if task.policy.tiering.target.is_none() {
                let reason =
                    "no usable managedLedgerOffloadDriver is set, on the broker or by a policy";
                return reply.send(Err(BrokerError::Invalid(reason.to_owned())));
            }
            let own = task.offloading.get_or_insert_default();
            if own.status == OffloadStatus::Running {
                let reason = "an offload is already in progress".to_owned();
                return reply.send(Err(BrokerError::AlreadyExists(reason)));
            }
            own.status = OffloadStatus::Running;
            own.note_policy();
            task.log.request_offload(end);
            task.when(Awaited::List(task.log.last_change()), now, |_, _| {
                reply.send(Ok(()))
            });
        })
        .await
    }

    pub async fn offload_status(&self) -> Result<OffloadStatus, BrokerError> {
        let status = |task: &TopicTask| task.offloading.as_ref().map(|it| it.status.clone());
        (self.call(move |task, reply, _| reply.send(Ok(status(task).unwrap_or_default())))).await
    }

    /// The position just past the last entry that can be seen.
    pub async fn end(&self) -> Result<Position, BrokerError> {
        (self.call(|task, reply, _| reply.send(Ok(task.log.view(false).end())))).await
    }

    /// What can be seen of it now, for reading on any broker.
    pub async fn snapshot(&self) -> Result<Snapshot, BrokerError> {
        let scan =
            self.call(|task, reply, _| reply.send(Ok(task.log.scan(Position::EARLIEST, false))));
        Ok(scan.await?.snapshot())
    }
}
