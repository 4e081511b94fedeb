//! The one task that looks after what no client does: unfinished changes, ledgers that a crash
//! left behind, a disk that is filling up, and the `visits` that policies call for. It sleeps when there
//! is none.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{Broker, BrokerError, locks::Scope};
use crate::{
    ledger::Space,
    names::{LedgerId, NamespaceName, TopicName},
};

const ORPHAN_PAUSE: Duration = Duration::from_secs(3600);
const TRIMS_AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Broker {
    pub(super) async fn run_sweeper(self) {
        // A cluster goes by the age of ledgers instead.
        let earlier = if self.is_clustered() {
            Vec::new()
        } else {
            self.list_ledgers().await
        };
        self.0.ledgers_listed.send_replace(true);
        tokio::join!(
            self.delete_orphans(earlier),
            self.delete_orphans_as_leader(),
            self.delete_unnamed_objects(),
            self.finish_intents(),
            self.announce_space(),
            self.trim_when_tight(),
            self.finish_deletions(),
            self.finish_errands(),
            self.run_visits(),
        );
    }

    async fn list_ledgers(&self) -> Vec<LedgerId> {
        self.logs().ledgers().list().await.unwrap_or_else(|error| {
            tracing::warn!("cannot look for ledgers that a crash left behind: {error}");
            Vec::new()
        })
    }

    async fn delete_orphans_as_leader(&self) {
        while self.is_clustered() {
            sleep(ORPHAN_PAUSE).await;
            if self.is_leader() {
                self.delete_orphans(self.list_ledgers().await).await;
            }
        }
    }

    async fn delete_orphans(&self, candidates: Vec<LedgerId>) {
        match self.logs().delete_orphans(candidates).await {
            Ok(0) => {}
            Ok(count) => tracing::info!("deleted {count} ledgers that a crash left behind"),
            Err(error) => tracing::warn!("cannot delete ledgers that a crash left behind: {error}"),
        }
    }

    async fn finish_intents(&self) {
        loop {
            let mut failed = false;
            for topic in self.unsettled() {
                let name = topic.clone();
                let finished = self.detach(|broker| async move {
                    let _hold = broker.own_unsettled(&name).await?;
                    broker.roll_forward(&name).await
                });
                if let Err(error) = finished.await {
                    tracing::warn!("a change to {topic} is unfinished, to be retried: {error}");
                    failed = true;
                }
            }
            if !failed {
                self.0.unsettled.notified().await;
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn announce_space(&self) {
        let mut space = self.logs().ledgers().space();
        loop {
            {
                let topics = self.0.topics.lock();
                let tight = *space.borrow_and_update() == Space::Tight;
                let loaded = topics.loaded.values();
                loaded.for_each(|topic| topic.set_space_tight(tight));
            }
            if space.changed().await.is_err() {
                return;
            }
        }
    }

    async fn trim_when_tight(&self) {
        let mut space = self.logs().ledgers().space();
        while space.wait_for(|now| *now == Space::Tight).await.is_ok() {
            self.trim_unloaded().await;
            if space.changed().await.is_err() {
                return;
            }
        }
    }

    /// What cannot be listed is reported and left out.
    pub async fn all_namespaces(&self) -> Vec<NamespaceName> {
        let warn = |error: &BrokerError| tracing::warn!("cannot list namespaces: {error}");
        let mut all = Vec::new();
        for tenant in self.tenants().await.inspect_err(warn).unwrap_or_default() {
            let namespaces = self.namespaces(&tenant).await;
            all.extend(namespaces.inspect_err(warn).unwrap_or_default());
        }
        all
    }

    async fn trim_unloaded(&self) {
        let warn = |error: &BrokerError| tracing::warn!("cannot list topics to trim: {error}");
        for namespace in self.all_namespaces().await {
            let logs = self.logs().list(&namespace).await.map_err(Into::into);
            stream::iter(logs.inspect_err(warn).unwrap_or_default())
                .for_each_concurrent(TRIMS_AT_ONCE, |name| async move {
                    match self.trim_if_unloaded(name.clone()).await {
                        Ok(()) | Err(BrokerError::NotFound(_)) => {}
                        Err(error) => tracing::warn!("cannot trim {name}: {error}"),
                    }
                })
                .await;
        }
    }

    async fn trim_if_unloaded(&self, name: TopicName) -> Result<(), BrokerError> {
        self.detach(|broker| async move {
            let _hold = broker.share(&name).await?;
            let _log = broker.0.locks.exclusive(Scope::Log(name.clone())).await;
            if broker.serves(&name) && broker.if_loaded(&name).is_none() {
                let policy = broker.resolve_policy(&name).await?;
                broker.inspect(&name, policy, true).await?;
            }
            Ok(())
        })
        .await
    }
}
