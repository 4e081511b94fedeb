//! The first start on metadata that Apache Pulsar has written. See `docs/takeover.md`.
//!
//! Everything is looked at before anything is written. Every step can be repeated, and the setup
//! record, which ends the takeover, comes after the last.

pub(super) mod avro;
mod events;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use bytes::Buf;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use serde_json::json;

use super::{
    BrokerError, Policies,
    catalog::{self, Catalog, FORMAT, SETUP},
    schema::schema_path,
    topic::imported::Imported,
};
use crate::{
    cluster::{BROKERS, Notice},
    config::Config,
    managed_ledger::{
        LOGS, LogError, LogStore,
        pulsar::{
            PulsarLog, Touch,
            proto::{TransactionStep, TransactionSteps},
        },
    },
    metadata::{Expect, MetadataError, SharedStore},
    names::{NamespaceName, Position, TopicName, TxnId},
    policy::Layers,
};

/// Written when all is done, for a takeover that no broker has made.
const DONE: &str = "/geminga/takeover";
const LOCK: &str = "/geminga/locks/takeover";
const LOCK_PAUSE: Duration = Duration::from_millis(250);
const TOPICS_AT_ONCE: usize = 16;
const MAX_LISTED: usize = 1000;
const EVENTS: &str = "__change_events";
const COORDINATOR_LOG: &str = "__transaction_log_";
const BATCH_OF_STEPS: [u8; 4] = [0x0e, 0x01, 0, 1];
const OPEN: i32 = 0;
const COMMITTING: i32 = 1;
const COMMITTED: i32 = 2;
const ABORTED: i32 = 4;

#[derive(Default)]
pub struct Report {
    topics: usize,
    entries: u64,
    subscriptions: usize,
    topic_policies: usize,
    /// The first of what cannot be carried over.
    losses: Vec<String>,
    pub loss_count: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            topics,
            entries,
            subscriptions,
            topic_policies,
            ..
        } = self;
        writeln!(
            f,
            "{topics} topics and partitions with {entries} entries, {subscriptions} subscriptions, and the policies of {topic_policies} topics"
        )?;
        self.losses
            .iter()
            .try_for_each(|it| writeln!(f, "not carried over: {it}"))?;
        match self.loss_count - self.losses.len() {
            0 => Ok(()),
            more => writeln!(f, "and {more} more"),
        }
    }
}

struct Takeover<'a> {
    config: &'a Config,
    catalog: Catalog,
    logs: &'a LogStore,
    touch: Touch,
    report: Mutex<Report>,
}

/// Topics in which Pulsar keeps its own state. They go when that has been carried over.
fn is_pulsars_own(topic: &TopicName) -> bool {
    let whole = super::registry::whole_topic(topic);
    let local = whole.local();
    local == EVENTS
        || local.starts_with("__transaction_buffer_snapshot")
        || local.ends_with("__transaction_pending_ack")
        || (topic.namespace().tenant() == "pulsar"
            && (local.starts_with(COORDINATOR_LOG)
                || local.starts_with("loadbalancer-")
                || local == "healthcheck"))
}

/// Refuses while a broker of Pulsar's runs, and tells whether its data has yet to be taken over.
async fn is_due(store: &Arc<dyn SharedStore>) -> Result<bool, BrokerError> {
    for id in store.children(BROKERS).await? {
        if store
            .get(&format!("{BROKERS}/{id}"))
            .await?
            .is_some_and(|it| Notice::parse(&it.data).is_none())
        {
            return Err(BrokerError::InUse(format!(
                "broker {id} is not Geminga: stop Pulsar's brokers, and wait for their sessions to end"
            )));
        }
    }
    // In this order, since a new cluster has its setup record before its first topic.
    Ok(!store.children(LOGS).await?.is_empty()
        && store.get(SETUP).await?.is_none()
        && store.get(DONE).await?.is_none())
}

/// Writes nothing, and may run beside Pulsar. `None` if there is nothing to take over.
pub async fn dry_run(
    config: &Config,
    store: &Arc<dyn SharedStore>,
    logs: &LogStore,
) -> Result<Option<Report>, BrokerError> {
    match is_due(store).await {
        Ok(false) => Ok(None),
        Ok(true) | Err(BrokerError::InUse(_)) => {
            pass(config, store, logs, Touch::Nothing).await.map(Some)
        }
        Err(error) => Err(error),
    }
}

/// `None` if there was nothing to take over. Of several that start together, one does the work.
pub async fn run(
    config: &Config,
    store: &Arc<dyn SharedStore>,
    logs: &LogStore,
) -> Result<Option<Report>, BrokerError> {
    while is_due(store).await? {
        match store.claim(LOCK, "".into()).await {
            Err(MetadataError::Conflict(_)) => tokio::time::sleep(LOCK_PAUSE).await,
            claimed => {
                claimed?;
                let outcome = run_alone(config, store, logs).await;
                store.release(LOCK).await?;
                return outcome;
            }
        }
    }
    Ok(None)
}

async fn run_alone(
    config: &Config,
    store: &Arc<dyn SharedStore>,
    logs: &LogStore,
) -> Result<Option<Report>, BrokerError> {
    let Some(found) = dry_run(config, store, logs).await? else {
        return Ok(None);
    };
    if let Some(first) = found
        .losses
        .first()
        .filter(|_| !config.takeover.accept_losses)
    {
        return Err(BrokerError::NotAllowed(format!(
            "{} things of Pulsar's cannot be carried over, such as: {first}; see geminga metadata takeover --dry-run, and takeoverAcceptLosses",
            found.loss_count
        )));
    }
    let report = pass(config, store, logs, Touch::Anything).await?;
    Catalog::new(store.clone())
        .write(DONE, &json!({ "format": FORMAT }), Expect::Any)
        .await?;
    Ok(Some(report))
}

async fn pass(
    config: &Config,
    store: &Arc<dyn SharedStore>,
    logs: &LogStore,
    touch: Touch,
) -> Result<Report, BrokerError> {
    let own = Takeover {
        config,
        catalog: Catalog::new(store.clone()),
        logs,
        touch,
        report: Mutex::default(),
    };
    own.check_cluster_name().await?;
    let (theirs, users): (Vec<_>, Vec<_>) = own
        .find_topics()
        .await?
        .into_iter()
        .partition(is_pulsars_own);
    let mut commits = BTreeMap::new();
    for topic in &theirs {
        let is_wanted = [EVENTS, COORDINATOR_LOG]
            .iter()
            .any(|it| topic.local().starts_with(it));
        if is_wanted && let Some(log) = PulsarLog::read(logs, topic, touch).await? {
            match topic.local().starts_with(EVENTS) {
                true => own.carry_topic_policies(&log).await?,
                false => own.read_coordinator(&log, &mut commits).await?,
            }
        }
    }
    let has_transactions = theirs
        .iter()
        .any(|it| it.local().starts_with(COORDINATOR_LOG));
    let carried = stream::iter(&users).map(|it| own.carry_topic(it, has_transactions, &commits));
    carried
        .buffer_unordered(TOPICS_AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect::<Result<(), _>>()?;
    for topic in theirs.iter().filter(|_| touch == Touch::Anything) {
        own.delete(topic).await?;
    }
    Ok(own.report.into_inner())
}

impl Takeover<'_> {
    fn lose(&self, what: String) {
        let mut report = self.report.lock();
        report.loss_count += 1;
        if report.losses.len() < MAX_LISTED {
            report.losses.push(what);
        }
    }

    async fn check_cluster_name(&self) -> Result<(), BrokerError> {
        let (name, known) = (
            &self.config.network.cluster_name,
            self.catalog.children(catalog::CLUSTERS).await?,
        );
        if known.is_empty() || known.contains(name) {
            return Ok(());
        }
        Err(BrokerError::Invalid(format!(
            "clusterName is {name}, and Pulsar's clusters are {}",
            known.join(", ")
        )))
    }

    /// A namespace has two parts, or three if it is of the older form.
    async fn find_topics(&self) -> Result<Vec<TopicName>, BrokerError> {
        let (mut folders, mut topics) = (self.catalog.children(LOGS).await?, Vec::new());
        while let Some(folder) = folders.pop() {
            for child in self.catalog.children(&format!("{LOGS}/{folder}")).await? {
                match NamespaceName::parse(&folder)
                    .ok()
                    .filter(|_| child == "persistent")
                {
                    Some(namespace) => {
                        self.check_policies(&namespace).await?;
                        topics.extend(self.logs.list(&namespace).await?);
                    }
                    None if folder.matches('/').count() < 2 => {
                        folders.push(format!("{folder}/{child}"))
                    }
                    None => self.lose(format!(
                        "the topics under {LOGS}/{folder}/{child} have names that are not supported"
                    )),
                }
            }
        }
        Ok(topics)
    }

    async fn check_policies(&self, namespace: &NamespaceName) -> Result<(), BrokerError> {
        if let Some((policies, _)) = self
            .catalog
            .read::<Policies>(&catalog::namespace_path(namespace))
            .await?
            && let Err(error) = Layers::of_namespace(policies, self.config).resolve(self.config)
        {
            self.lose(format!(
                "the topics of {namespace} will not load until this policy is removed: {error}"
            ));
        }
        Ok(())
    }

    /// Notes for each unfinished transaction whether it was being committed.
    async fn read_coordinator(
        &self,
        log: &PulsarLog,
        commits: &mut BTreeMap<TxnId, bool>,
    ) -> Result<(), LogError> {
        let mut statuses = BTreeMap::new();
        log.scan_raw(Position::EARLIEST, |position, mut stored| {
            let steps = if stored.starts_with(&BATCH_OF_STEPS) {
                stored.advance(BATCH_OF_STEPS.len());
                TransactionSteps::decode(stored).map(|it| it.steps)
            } else {
                TransactionStep::decode(stored).map(|it| vec![it])
            };
            for step in steps.map_err(|cause| {
                LogError::damaged(format!("entry {position} of {}", log.topic), cause)
            })? {
                let id = TxnId {
                    coordinator: step.coordinator(),
                    number: step.number(),
                };
                match step.new_status {
                    Some(COMMITTED | ABORTED) => drop(statuses.remove(&id)),
                    Some(status) => drop(statuses.insert(id, status)),
                    None => drop(statuses.entry(id).or_insert(OPEN)),
                }
            }
            Ok(())
        })
        .await?;
        for (id, status) in statuses {
            commits.insert(id, status == COMMITTING);
            match status {
                OPEN => self.lose(format!("transaction {id} is open, and will be aborted")),
                COMMITTING => self.lose(format!("transaction {id} is half committed: its messages will show, and those that it acknowledged may come again")),
                _ => {}
            }
        }
        Ok(())
    }

    async fn carry_topic(
        &self,
        topic: &TopicName,
        has_transactions: bool,
        commits: &BTreeMap<TxnId, bool>,
    ) -> Result<(), BrokerError> {
        let unreadable =
            |error| BrokerError::Storage(format!("{topic} cannot be taken over: {error}"));
        // Its namespace may have the keys to ledgers that are only in tiered storage.
        let (logs, path) = (
            self.logs.for_topic(None),
            catalog::namespace_path(topic.namespace()),
        );
        if let Some((policies, _)) = self.catalog.read::<Policies>(&path).await?
            && let Ok(policy) = Layers::of_namespace(policies, self.config).resolve(self.config)
        {
            logs.set_tiering(topic, &policy.tiering);
        }
        if let Some(log) = PulsarLog::read(&logs, topic, self.touch)
            .await
            .map_err(unreadable)?
        {
            self.describe(&log);
            self.rewrite(log, has_transactions, commits)
                .await
                .map_err(unreadable)?;
        }
        if self.touch == Touch::Anything {
            PulsarLog::drop_internal_cursors(self.logs, topic).await?;
        }
        Ok(())
    }

    fn describe(&self, log: &PulsarLog) {
        let topic = &log.topic;
        if log.offloaded_ledgers > 0 {
            self.lose(format!(
                "{topic}: {} ledgers are only in Hadoop's files or another unknown form, and will leave the topic",
                log.offloaded_ledgers
            ));
        }
        for id in &log.missing_ledgers {
            self.lose(format!(
                "{topic}: ledger {id} has been deleted, and will leave the topic"
            ));
        }
        if log.is_shadow {
            self.lose(format!(
                "{topic} is a shadow topic, and will be an empty one"
            ));
        }
        for cursor in &log.cursors {
            if cursor.has_lost_state {
                self.lose(format!(
                    "{topic}: the ledger of {} is gone, so some messages will come again",
                    cursor.name
                ));
            }
        }
        let mut report = self.report.lock();
        (report.topics, report.entries) = (report.topics + 1, report.entries + log.entry_count());
        report.subscriptions += log
            .cursors
            .iter()
            .filter(|it| !it.is_internal() && !it.name.is_replicator())
            .count();
    }

    /// Reads every backlog for delays, and all of a topic that may hold markers. A dry run reads the
    /// same, so that what cannot be read is found before anything is written.
    async fn rewrite(
        &self,
        log: PulsarLog,
        has_transactions: bool,
        commits: &BTreeMap<TxnId, bool>,
    ) -> Result<(), LogError> {
        let is_replicated = log
            .cursors
            .iter()
            .any(|it| it.name.is_replicator() || it.is_replicated());
        let marks = log.cursors.iter().map(|it| it.mark);
        let start = if has_transactions || is_replicated {
            Position::EARLIEST
        } else {
            marks.min().unwrap_or(Position::LATEST)
        };
        let sequences = log
            .cursors
            .iter()
            .find(|it| it.is_deduplication())
            .map(|it| &it.numbers);
        let mut imported = Imported::new(self.logs.ledgers().now_ms(), sequences);
        log.scan(start, |entry| imported.note(&entry)).await?;
        let checkpoint = imported.finish(log.last(), |id| commits.get(&id) == Some(&true));
        match self.touch {
            Touch::Nothing => log.scan_compacted(async |_| Ok(())).await.map(drop),
            Touch::Anything => log.rewrite(checkpoint).await,
        }
    }

    async fn delete(&self, topic: &TopicName) -> Result<(), BrokerError> {
        // An empty node is not seen to exist until it has been written.
        if !self.logs.exists(topic).await? {
            self.logs.create_with(topic, BTreeMap::new()).await?;
        }
        self.logs.delete(topic).await?;
        let whole = super::registry::whole_topic(topic);
        // Other clusters of Pulsar's may go by a configuration store.
        if self.config.configuration_store().is_none() {
            self.catalog
                .remove(&catalog::partitioned_path(&whole))
                .await?;
        }
        Ok(self.catalog.remove(&schema_path(&whole)).await?)
    }
}
