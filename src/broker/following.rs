//! Acts on what other brokers write. Nothing is taken from a report but which node to read again.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell, oneshot},
    time::sleep,
};

use super::{
    Broker, BrokerError,
    catalog::{CLUSTERS, GROUPS, INTENTS, LOCAL_POLICIES, PARTITIONED, TENANTS, TOPIC_POLICIES},
    intent,
    isolation::QUOTAS,
    locks::Scope,
    peers::calls,
    registry::whole_topic,
    settings,
};
use crate::{
    cluster::Joining,
    managed_ledger::LOGS,
    metadata::Change,
    names::{Domain, NamespaceName, TopicName, form_decode},
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// More at once are taken as a change to everything.
const MAX_PENDING: usize = 10_000;

pub(super) type Changes = SelectAll<BoxStream<'static, Change>>;

#[derive(Default)]
pub(super) struct Follower {
    /// Those who wait until all that has been reported is acted on.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    asked: Notify,
    follows_logs: OnceCell<()>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Everything,
    Settings,
    Cluster,
    Migration,
    Tenant,
    Namespace(NamespaceName),
    TopicPolicies(TopicName),
    Intent(TopicName),
    Partitions(TopicName),
    ResourceGroup(String),
    StorageQuota(String),
}

fn namespace(text: &str) -> Option<NamespaceName> {
    let (tenant, rest) = text.split_once('/')?;
    NamespaceName::new(tenant, rest).ok()
}

fn topic(namespace_text: &str, domain: &str, local: &str) -> Option<TopicName> {
    TopicName::in_domain(
        Domain::parse(domain)?,
        namespace(namespace_text)?,
        &form_decode(local)?,
    )
    .ok()
}

/// From `tenant/namespace/domain/topic`.
fn stored_topic(text: &str) -> Option<TopicName> {
    let (rest, local) = text.rsplit_once('/')?;
    let (namespace, domain) = rest.rsplit_once('/')?;
    topic(namespace, domain, local)
}

fn subject(change: &Change) -> Option<Subject> {
    let Change::Node(path) = change else {
        return Some(Subject::Everything);
    };
    let below = |root| path.strip_prefix(root)?.strip_prefix('/');
    Some(if **path == *settings::PATH {
        Subject::Settings
    } else if let Some(name) = below(TENANTS).or(below(LOCAL_POLICIES)) {
        namespace(name).map_or(Subject::Tenant, Subject::Namespace)
    } else if let Some(name) = below(CLUSTERS) {
        match name.split_once('/') {
            None => Subject::Cluster,
            Some((_, "policies")) => Subject::Migration,
            Some(_) => return None,
        }
    } else if let Some(name) = below(PARTITIONED) {
        Subject::Partitions(stored_topic(name)?)
    } else if let Some(name) = below(GROUPS) {
        Subject::ResourceGroup(name.into())
    } else if let Some(name) = below(INTENTS) {
        Subject::Intent(intent::topic_of(name)?)
    } else if let Some(name) = below(QUOTAS) {
        Subject::StorageQuota(name.into())
    } else {
        let (namespace, name) = below(TOPIC_POLICIES)?.split_once('/')?;
        let (domain, local) = name.split_once(':')?;
        Subject::TopicPolicies(topic(&form_decode(namespace)?, domain, local)?)
    })
}

pub(super) async fn watch(joining: Option<&Joining>) -> Result<Changes, BrokerError> {
    let mut all = Changes::new();
    if let Some(Joining { store, .. }) = joining {
        for root in ["/admin", INTENTS, QUOTAS, TOPIC_POLICIES] {
            all.push(Box::pin(stream::unfold(
                store.watch(root).await?,
                async |mut it| Some((it.next().await, it)),
            )));
        }
    }
    Ok(all)
}

impl Broker {
    /// Runs for the life of a broker in a cluster.
    pub(super) async fn follow_changes(self, mut changes: Changes) {
        let (follower, mut pending) = (&self.0.follower, BTreeSet::new());
        while self.is_clustered() {
            tokio::select! {
                Some(change) = changes.next() => pending.extend(subject(&change)),
                () = follower.asked.notified() => {}
                () = sleep(RETRY_PAUSE), if !pending.is_empty() => {}
            }
            let waiting = std::mem::take(&mut *follower.waiting.lock());
            while let Some(Some(change)) = tokio::task::unconstrained(changes.next()).now_or_never()
            {
                pending.extend(subject(&change));
            }
            if pending.len() > MAX_PENDING {
                pending = [Subject::Everything].into();
            }
            for subject in std::mem::take(&mut pending) {
                if let Err(error) = self.act_on(&subject).await {
                    tracing::debug!("another broker's change is not followed yet: {error}");
                    pending.insert(subject);
                }
            }
            drop(waiting);
        }
    }

    async fn act_on(&self, subject: &Subject) -> Result<(), BrokerError> {
        let (catalog, budgets) = (&self.0.catalog, &self.0.context.budgets);
        match subject {
            Subject::Everything => {
                self.reread_settings().await?;
                budgets.reload(catalog).await?;
                self.review_remotes().await?;
                for topic in intent::unfinished(catalog)
                    .await?
                    .into_keys()
                    .chain(self.unsettled())
                {
                    self.reread_intent(&topic).await?;
                }
                self.0.unsettled.notify_one();
                self.0.policies.half_deleted.notify_one();
                self.announce_all();
                for name in
                    BTreeSet::from_iter(self.held_bundles().into_iter().flatten().map(|it| it.0))
                {
                    self.follow_bundles(&name).await?;
                }
            }
            Subject::Settings => self.reread_settings().await?,
            Subject::Cluster => self.review_remotes().await?,
            Subject::Migration => self.retell(|_| true).await,
            Subject::Tenant => self.grants_changed(),
            Subject::Namespace(name) => {
                self.grants_changed();
                self.follow_bundles(name).await?;
                self.retell(|log| log.namespace() == name).await;
                if self
                    .held_bundles()
                    .into_iter()
                    .flatten()
                    .any(|it| it.0 == *name)
                {
                    self.0
                        .policies
                        .change(|agenda| agenda.namespaces.insert(name.clone()));
                }
                // Its deleter may die.
                if self
                    .is_marked(&super::catalog::namespace_path(name))
                    .await?
                    == Some(true)
                {
                    self.0.policies.half_deleted.notify_one();
                }
            }
            Subject::TopicPolicies(topic) => {
                self.retell(|log| whole_topic(log) == *topic).await;
                if let Some(kind) = self.find(topic).await? {
                    self.visit_soon(&kind.logs(topic)?, Duration::ZERO);
                }
            }
            Subject::Intent(topic) => {
                // Its maker may die.
                if self.reread_intent(topic).await?.is_some() {
                    self.0.unsettled.notify_one();
                }
                self.announce(topic);
            }
            Subject::Partitions(topic) => self.announce(topic),
            Subject::ResourceGroup(name) => budgets.groups.refresh(catalog, name).await?,
            Subject::StorageQuota(tenant) => budgets.accounts.refresh(catalog, tenant).await?,
        }
        Ok(())
    }

    /// Has new and deleted logs announced. It brings word of every write to every log and cursor in
    /// the cluster, so it starts only with the first watch on topics.
    pub(super) async fn follow_logs(&self) -> Result<(), BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(());
        };
        let start = async || {
            let (mut logs, broker) = (seat.store.watch(LOGS).await?, self.clone());
            tokio::spawn(async move {
                loop {
                    match tokio::select! { change = logs.next() => change, () = broker.stop_requested() => return }
                    {
                        Change::Unknown => broker.announce_all(),
                        Change::Node(path) => {
                            let log = path.get(LOGS.len() + 1..).and_then(stored_topic);
                            log.iter()
                                .filter(|it| it.as_partition().is_none())
                                .for_each(|it| broker.announce(it));
                        }
                    }
                }
            });
            Ok::<_, BrokerError>(())
        };
        self.0
            .follower
            .follows_logs
            .get_or_try_init(start)
            .await
            .copied()
    }

    /// Returns once the other brokers act on all that has been written. One that cannot be reached
    /// learns of it from its watches.
    pub async fn catch_up_others(&self) {
        for (member, outcome) in self.ask_others(CatchUp {}).await {
            if let Err(error) = outcome {
                tracing::debug!("broker {} may lag for a moment: {error}", member.id);
            }
        }
    }

    async fn catch_up(&self) -> Result<(), BrokerError> {
        let Some(seat) = &self.0.seat else {
            return Ok(());
        };
        self.check_running()?;
        seat.store.sync().await?;
        let (done, followed) = oneshot::channel();
        self.0.follower.waiting.lock().push(done);
        self.0.follower.asked.notify_one();
        tokio::select! {
            _ = followed => Ok(()),
            () = self.stop_requested() => Ok(()),
        }
    }
}

calls! {
    CatchUp "catch-up" {} -> () = |broker| broker.catch_up().await;
    /// Returns once nothing that began before the namespace was marked is still under way.
    Drain "drain" { namespace: NamespaceName } -> () = |broker| {
        if let Some(seat) = &broker.0.seat {
            seat.store.sync().await?;
        }
        broker.0.locks.exclusive(Scope::Namespace(namespace)).await;
        Ok(())
    };
}
