//! When a topic is compacted, and what it does with the outcome.

use futures_util::future::abortable;

use super::{
    task::{Awaited, TopicTask},
    upkeep::RETRY_MS,
};
use crate::{
    broker::{BrokerError, compaction, link::Reply},
    clock::{Now, millis},
    names::Position,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum CompactionStatus {
    #[default]
    NotRun,
    Running,
    Succeeded,
    Failed(String),
}

impl TopicTask {
    pub(super) fn compact_if_due(&mut self, now: Now) {
        let Some(threshold) = self
            .policy
            .compaction_threshold
            .filter(|_| self.chores.compacting.is_none())
        else {
            return;
        };
        let horizon = self
            .log
            .compaction()
            .map_or(Position::EARLIEST, |(horizon, _)| horizon);
        if self.log.ledgers().bytes_after(horizon) <= threshold
            || self.log.view(false).first_from(horizon.next()).is_none()
        {
            return;
        }
        if now.ms < self.chores.compaction_retry_ms {
            return self.chores.due_at(self.chores.compaction_retry_ms);
        }
        let _ = self.compact(now);
    }

    pub(super) fn compact(&mut self, began: Now) -> Result<(), BrokerError> {
        if !self.name.is_persistent() {
            return Err(BrokerError::NotAllowed(
                "a non-persistent topic cannot be compacted".to_owned(),
            ));
        }
        if self.chores.compacting.is_some() {
            return Err(BrokerError::AlreadyExists(
                "a compaction is already in progress".to_owned(),
            ));
        }
        let (entries, writer) = (
            self.log.scan(Position::EARLIEST, true),
            self.log.compacted_writer(),
        );
        let (stop, stopped) = abortable(std::future::pending::<()>());
        let config = self.context.config.clone();
        let work = tokio::spawn(async move {
            let mut writer = writer.await?;
            let outcome = tokio::select! {
                outcome = compaction::compact(entries, &mut writer, &config) => outcome,
                _ = stop => Err(BrokerError::unloading()),
            };
            match outcome {
                Ok(removed) => Ok((writer.finish().await?, removed)),
                Err(error) => {
                    writer.discard().await;
                    Err(error)
                }
            }
        });
        (self.chores.compaction, self.chores.compacting) =
            (CompactionStatus::Running, Some(stopped));
        self.after(work, move |task, outcome, now| {
            task.chores.compacting = None;
            // A low threshold must not keep a busy topic rewriting itself without pause.
            let stats = &mut task.activity.compaction;
            stats.last_duration_ms = millis(now.instant - began.instant);
            task.chores.compaction_retry_ms = now.ms + 1000.max(4 * stats.last_duration_ms);
            match outcome.unwrap_or_else(|crash| Err(BrokerError::Storage(crash.to_string()))) {
                Ok((compacted, removed)) => {
                    (stats.last_succeeded_ms, stats.last_removed_messages) = (now.ms, removed);
                    stats.succeeded += 1;
                    task.log.set_compacted(compacted);
                    task.log_changed = true;
                    task.when(Awaited::List(task.log.last_change()), now, |task, _| {
                        if task.chores.compacting.is_none() {
                            task.chores.compaction = CompactionStatus::Succeeded;
                        }
                    });
                }
                Err(error) => {
                    if error != BrokerError::unloading() {
                        tracing::warn!("compaction has failed: {error}");
                    }
                    (stats.last_failed_ms, stats.failed) = (now.ms, stats.failed + 1);
                    task.chores.compaction = CompactionStatus::Failed(error.to_string());
                    task.chores.compaction_retry_ms += RETRY_MS;
                }
            }
        });
        Ok(())
    }

    /// Drops the compacted view, and with it the hold on what is not compacted yet.
    pub(super) fn forget_compaction(&mut self, reply: Reply<()>, now: Now) {
        if self.chores.compacting.is_some() {
            return reply.send(Err(BrokerError::InUse(
                "a compaction is in progress".to_owned(),
            )));
        }
        self.log.clear_compacted();
        (self.log_changed, self.chores.compaction) = (true, CompactionStatus::NotRun);
        self.when(Awaited::List(self.log.last_change()), now, |_, _| {
            reply.send(Ok(()))
        });
    }
}
