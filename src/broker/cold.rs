//! Deleting objects in tiered storage that no topic names, and reading a topic from any broker.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    Broker, BrokerError,
    peers::topics::{End, Look},
};
use crate::{
    managed_ledger::Window,
    names::{Position, TopicName},
};

const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Broker {
    pub(super) async fn delete_unnamed_objects(&self) {
        let interval = Duration::from_secs(self.config().offload.check_interval_seconds.into());
        let (mut all_at, mut retry_at) = (Instant::now(), None);
        let mut failed = BTreeSet::new();
        loop {
            let topics = tokio::select! {
                topics = self.logs().take_suspects() => topics,
                () = sleep_until(retry_at.unwrap_or(all_at)), if retry_at.is_some() => {
                    retry_at = None;
                    std::mem::take(&mut failed)
                }
                () = sleep_until(all_at) => {
                    let found = self.logs().topics_with_objects().await;
                    all_at = Instant::now() + if found.is_ok() { interval } else { RETRY_AFTER };
                    let is_own = |it: &TopicName| self.is_leader() || self.serves(it);
                    found.into_iter().flatten().filter(is_own).collect()
                }
            };
            for topic in topics {
                if let Err(error) = self.delete_unnamed_objects_of(&topic).await {
                    tracing::warn!(
                        "cannot delete offloaded ledgers of {topic}, to be retried: {error}"
                    );
                    retry_at.get_or_insert(Instant::now() + RETRY_AFTER);
                    failed.insert(topic);
                }
            }
        }
    }

    async fn delete_unnamed_objects_of(&self, topic: &TopicName) -> Result<(), BrokerError> {
        let copies = self.logs().unnamed_copies(topic).await?;
        if copies.is_empty() {
            return Ok(());
        }
        let policy = self.resolve_policy(topic).await.ok();
        let current = policy.as_ref().and_then(|it| it.tiering.target.as_deref());
        let mut outcome = Ok(());
        for copy in copies {
            let deletion = self
                .logs()
                .delete_copy((topic, copy), current, self.clock().now_ms());
            outcome = outcome.and(deletion.await);
        }
        Ok(outcome?)
    }

    pub async fn end_of(&self, log: &TopicName) -> Result<Position, BrokerError> {
        self.ask_owner(log, End { log: log.clone() }).await
    }

    /// The committed entries of a log that were published within `times`, through no subscription.
    pub async fn window(
        &self,
        log: &TopicName,
        times: RangeInclusive<u64>,
    ) -> Result<Window, BrokerError> {
        if !log.is_persistent() {
            return Err(BrokerError::NotAllowed(format!(
                "topic {log} stores nothing"
            )));
        }
        let snapshot = self.ask_owner(log, Look { log: log.clone() }).await?;
        let logs = self.logs().for_topic(None);
        logs.set_tiering(log, &self.resolve_policy(log).await?.tiering);
        Ok(Window::open(logs, log.clone(), &snapshot, times)?)
    }
}
