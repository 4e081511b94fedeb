//! The sweeper's visits. They carry out the policies of topics that are not loaded, and delete
//! inactive topics.
//!
//! A topic that is not loaded is opened in private, does what is due, says when more will be, and is
//! closed again. Nothing else happens to it until then, or until its policies change.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Broker, BrokerError, TopicKind,
    intent::Action,
    locks::Scope,
    peers::topics::Judge,
    registry::whole_topic,
    topic::{CompactionStatus, Topic, Upkeep},
};
use crate::{
    clock::Now,
    config::Config,
    names::{NamespaceName, TopicName},
    policy::{InactiveMode, Inactivity, QuotaAction, TopicPolicy},
};

const VISITS_AT_ONCE: usize = 4;
/// Keeps visits out of the way of a start, and of the clients that a topic is loaded for.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// A loaded topic that takes longer to report is busy, and so not inactive.
const REPORT_TIME: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// Any later time is taken as this far off.
const HORIZON: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a visit has found, and leaves for when its locks are given up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    Nothing,
    /// It has just been inactive for long enough.
    Ripe,
    /// It is not loaded, and is behind with compaction, replication or offloading.
    LongWork,
    /// It is loaded, and would be deleted if it were not in use.
    Active,
}

/// What a log's owner says to deleting its topic.
#[derive(PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Verdict {
    Active,
    Inactive,
    /// A partition that has no log.
    Unused,
}

/// What the sweeper waits for from a loaded topic, so that it need not ask again and again.
#[derive(Clone, Copy)]
enum Event {
    End,
    Inactivity,
}

async fn wait_for((log, topic, event): (TopicName, Topic, Event)) -> (TopicName, Event) {
    if matches!(event, Event::End) || topic.inactive().await.is_err() {
        topic.closed().await;
    }
    (log, event)
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// The longest that Pulsar's settings let anything due wait.
fn longest_pause(config: &Config) -> Duration {
    let minutes = (config.policies.message_expiry_check_interval_in_minutes).min(
        config
            .policies
            .subscription_expiry_check_interval_in_minutes,
    );
    (seconds(minutes) * 60)
        .min(seconds(
            config.policies.backlog_quota_check_interval_in_seconds,
        ))
        .min(seconds(config.policies.retention_check_interval_in_seconds))
}

/// Whether only the topic itself can tell when it has something to do.
fn has_timers(policy: &TopicPolicy) -> bool {
    let limits = policy.retention;
    let actions = [
        policy.backlog_age.map(|quota| quota.action),
        policy.backlog_bytes.map(|quota| quota.action),
    ];
    policy.message_ttl.is_some()
        || !policy.placement.remotes.is_empty()
        || policy.subscription_expiry.is_some()
        || policy.compaction_threshold.is_some()
        || policy.tiering.target.is_some()
        || actions.contains(&Some(QuotaAction::Evict))
        || limits.time.is_some_and(|time| !time.is_zero())
        || limits.bytes.is_some_and(|bytes| bytes > 0)
}

/// A report waits until the topic has stored everything, which a busy one may never have, and the
/// caller holds locks. So a topic that is plainly active is not asked, and reads as having clients.
async fn ask_loaded(topic: &Topic, rule: Inactivity) -> Result<Upkeep, BrokerError> {
    let stats = topic.stats().await?;
    let any_counts = rule.mode == InactiveMode::NoSubscriptions;
    let mut subscriptions = stats.subscriptions.values();
    if !stats.producers.is_empty() || subscriptions.any(|it| any_counts || !it.consumers.is_empty())
    {
        return Ok(Upkeep::default());
    }
    let report = timeout(REPORT_TIME, topic.upkeep()).await;
    report.unwrap_or(Ok(Upkeep::default()))
}

/// How much longer a loaded topic must go without clients.
fn time_left(rule: Inactivity, upkeep: &Upkeep, now: Now) -> Duration {
    let unused_ms = upkeep
        .unused_since_ms
        .map_or(0, |since| now.ms.saturating_sub(since));
    rule.after.saturating_sub(Duration::from_millis(unused_ms))
}

impl Broker {
    /// Call it when a topic is created or loaded.
    pub(super) fn note_use(&self, log: &TopicName) {
        if !self.serves(log) {
            return;
        }
        self.0.policies.change(|agenda| {
            let note = agenda.note(log);
            note.resting_since = None;
            note.mark_active();
            agenda.plan(log, Instant::now() + SETTLING_TIME);
        });
    }

    pub(super) fn visit_soon(&self, logs: &[TopicName], delay: Duration) {
        let (now, logs) = (
            Instant::now(),
            Vec::from_iter(logs.iter().filter(|log| self.serves(log))),
        );
        self.0.policies.change(|agenda| {
            logs.iter()
                .for_each(|log| agenda.discover(log, now + delay, now));
        });
    }

    pub(super) async fn run_visits(&self) {
        let state = &self.0.policies;
        // In a cluster they come with their bundles, whose clients are about to follow.
        let (all, delay) = match self.is_clustered() {
            true => (Vec::new(), SETTLING_TIME),
            false => (self.all_namespaces().await, Duration::ZERO),
        };
        for namespace in all {
            self.visit_namespace(&namespace, SETTLING_TIME).await;
        }
        let (mut visits, mut events) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            while let Some(namespace) = { state.agenda().namespaces.pop_first() } {
                self.visit_namespace(&namespace, delay).await;
            }
            let now = Instant::now();
            while visits.len() < VISITS_AT_ONCE
                && let Some(log) = state.agenda().take_due(now)
            {
                visits.push(self.visit(log));
            }
            let next = state.agenda().next_visit();
            let next = next.filter(|_| visits.len() < VISITS_AT_ONCE);
            tokio::select! {
                () = state.changed.notified() => {}
                () = sleep_until(next.unwrap_or(now)), if next.is_some() => {}
                Some(awaited) = visits.next() => events.extend(awaited.into_iter().map(wait_for)),
                Some((log, event)) = events.next() => {
                    let mut agenda = state.agenda();
                    let (note, mut at) = (agenda.note(&log), Instant::now());
                    match event {
                        Event::End => note.watched = false,
                        Event::Inactivity => (note.awaited, at) = (false, at + SETTLING_TIME),
                    }
                    agenda.plan(&log, at);
                }
            }
        }
    }

    async fn visit_namespace(&self, namespace: &NamespaceName, delay: Duration) {
        match self.all_topics(namespace).await {
            Ok(logs) => self.visit_soon(&logs, delay),
            Err(BrokerError::NotFound(_)) => {}
            Err(error) => tracing::warn!("cannot apply the policies of {namespace}: {error}"),
        }
    }

    /// Returns what is to be waited for, and is not yet.
    async fn visit(&self, log: TopicName) -> Vec<(TopicName, Topic, Event)> {
        let name = log.clone();
        let visited = self.detach(|broker| async move {
            let finding = broker.look_after(&name).await?;
            match finding {
                Finding::Nothing | Finding::Active => {}
                Finding::Ripe => broker.delete_if_inactive(&whole_topic(&name)).await?,
                // In private it would keep clients out meanwhile.
                Finding::LongWork => drop(broker.topic(&name, false).await?),
            }
            Ok(finding)
        });
        let visited = visited.await;
        let (loaded, now) = (self.if_loaded(&log), Instant::now());
        let mut agenda = self.0.policies.agenda();
        let note = agenda.note(&log);
        let mut awaited = Vec::new();
        if let Some(topic) = loaded {
            if visited == Ok(Finding::Active) && !std::mem::replace(&mut note.awaited, true) {
                awaited.push((log.clone(), topic.clone(), Event::Inactivity));
            }
            if !std::mem::replace(&mut note.watched, true) {
                awaited.push((log.clone(), topic, Event::End));
            }
        }
        match visited {
            Ok(_) | Err(BrokerError::NotFound(_)) => {}
            Err(error) => {
                if !matches!(error, BrokerError::Unavailable(_)) {
                    tracing::warn!("cannot apply the policies of {log}, to be retried: {error}");
                }
                note.ripe = false;
                let retry = note.paced(now, LONGEST_RETRY, now);
                agenda.plan(&log, retry);
            }
        }
        agenda.tidy(&log);
        awaited
    }

    /// Does what is due and plans the next visit.
    async fn look_after(&self, log: &TopicName) -> Result<Finding, BrokerError> {
        if !self.serves(log) {
            self.0.policies.agenda().note(log).mark_active();
            return Ok(Finding::Nothing);
        }
        let _hold = self.share(log).await?;
        let _log = self.0.locks.exclusive(Scope::Log(log.clone())).await;
        let policy = self.resolve_policy(log).await?;
        let rule = self.inactivity(log, &policy);
        let Some(topic) = self.if_loaded(log) else {
            return self.look_after_resting(log, policy).await;
        };
        // It sees to its other policies by itself.
        let Some(rule) = rule else {
            return Ok(Finding::Nothing);
        };
        let (upkeep, now) = (ask_loaded(&topic, rule).await?, Now::read(&**self.clock()));
        let finding = self.judge(log, rule, &upkeep, time_left(rule, &upkeep, now));
        Ok(if upkeep.is_inactive(rule) {
            finding
        } else {
            Finding::Active
        })
    }

    async fn look_after_resting(
        &self,
        log: &TopicName,
        policy: Arc<TopicPolicy>,
    ) -> Result<Finding, BrokerError> {
        let (state, config, now) = (&self.0.policies, self.config(), Instant::now());
        let rule = self.inactivity(log, &policy);
        let (resting_since, inactive_since) = state.change(|agenda| {
            let note = agenda.note(log);
            if note.resting_since.is_none() {
                // It may have had clients to the last.
                note.mark_active();
            }
            let resting_since = *note.resting_since.get_or_insert(now);
            (resting_since, *note.inactive_since.get_or_insert(now))
        });
        let grace_ends =
            resting_since + seconds(config.policies.retention_check_interval_in_seconds);
        let frequency = seconds(config.policies.delete_inactive_topics_frequency_seconds);
        // With the default settings one load then serves both purposes.
        let ripens = rule.map(|rule| inactive_since + rule.after);
        let first_need = ripens
            .filter(|at| *at + frequency < grace_ends)
            .unwrap_or(grace_ends);
        if !self.has_state(log).await? {
            return Ok(Finding::Nothing);
        }
        if !has_timers(&policy) && now < first_need {
            state.change(|agenda| agenda.plan(log, first_need));
            return Ok(Finding::Nothing);
        }
        let (upkeep, compacting) = self.inspect(log, policy, grace_ends <= now).await?;
        if compacting || upkeep.owes_replication || upkeep.owes_offload {
            return Ok(Finding::LongWork);
        }
        let end = Now::read(&**self.clock());
        state.change(|agenda| {
            if let Some(due_ms) = upkeep.due_ms {
                let wait = Duration::from_millis(due_ms.saturating_sub(end.ms)).min(HORIZON);
                let (note, longest) = (agenda.note(log), longest_pause(&config));
                let at = note.paced(end.instant + wait, longest, end.instant);
                agenda.plan(log, at);
            }
            if now < grace_ends && !upkeep.is_blank {
                agenda.plan(log, grace_ends);
            }
        });
        Ok(rule.map_or(Finding::Nothing, |rule| {
            self.judge(log, rule, &upkeep, Duration::ZERO)
        }))
    }

    /// False if it does not exist, or is a partition that was never used.
    async fn has_state(&self, log: &TopicName) -> Result<bool, BrokerError> {
        if log.is_persistent() {
            return Ok(self.logs().exists(log).await?);
        }
        Ok(matches!(
            self.find(log).await?,
            Some(TopicKind::Plain | TopicKind::Partition)
        ))
    }

    /// Opens a log that is not loaded, and that the caller keeps so. No client ever sees this
    /// instance of the topic, so closing it disturbs none. Also tells whether it began a
    /// compaction, which closing cuts short.
    pub(super) async fn inspect(
        &self,
        log: &TopicName,
        policy: Arc<TopicPolicy>,
        trim: bool,
    ) -> Result<(Upkeep, bool), BrokerError> {
        let _tenure = self.tenure(log)?;
        let topic = Topic::load(log.clone(), self.topic_context(), policy).await?;
        let upkeep = if trim {
            topic.trim().await
        } else {
            topic.upkeep().await
        };
        let compacting = topic
            .compaction_status()
            .await
            .is_ok_and(|it| it != CompactionStatus::NotRun);
        topic.close(true).await?;
        Ok((upkeep?, compacting))
    }

    /// The rule by which this log's topic is deleted, if any. As in Pulsar, a topic outlasts its
    /// last use by its retention time even if it is empty.
    fn inactivity(&self, log: &TopicName, policy: &TopicPolicy) -> Option<Inactivity> {
        let partition = log.as_partition().is_some();
        // Its partitions may be in use in another cluster.
        if log.is_system()
            || (partition && !policy.placement.remotes.is_empty())
            || (partition && !self.config().policies.delete_inactive_partitioned_topics)
        {
            return None;
        }
        let mut rule = policy.delete_when_inactive?;
        if log.is_persistent() {
            rule.after = rule.after.max(policy.retention.time?);
        }
        Some(rule)
    }

    /// The log is not ripe before `at_least` has passed.
    fn judge(
        &self,
        log: &TopicName,
        rule: Inactivity,
        upkeep: &Upkeep,
        at_least: Duration,
    ) -> Finding {
        let now = Instant::now();
        self.0.policies.change(|agenda| {
            let note = agenda.note(log);
            if !upkeep.is_inactive(rule) {
                note.mark_active();
                return Finding::Nothing;
            }
            let ripens = (*note.inactive_since.get_or_insert(now) + rule.after).max(now + at_least);
            let was_ripe = std::mem::replace(&mut note.ripe, ripens <= now);
            if now < ripens {
                agenda.plan(log, ripens);
            }
            match ripens <= now && !was_ripe {
                true => Finding::Ripe,
                false => Finding::Nothing,
            }
        })
    }

    /// Decides afresh while nothing can load the topic or change its policies.
    async fn delete_if_inactive(&self, topic: &TopicName) -> Result<(), BrokerError> {
        let _hold = self.own(topic).await?;
        let Some(kind) = self.find(topic).await? else {
            self.0.policies.agenda().forget(topic);
            return Ok(());
        };
        let (logs, mut used) = (kind.logs(topic)?, Vec::new());
        // A client that holds a loaded topic needs no lock, and may have come and gone since the
        // first round. So the last word is with what each log holds once it is closed.
        for log in &logs {
            match self
                .ask_owner(
                    log,
                    Judge {
                        log: log.clone(),
                        closes: false,
                    },
                )
                .await?
            {
                Verdict::Inactive => used.push(log),
                Verdict::Unused if kind != TopicKind::Plain => {}
                _ => return Ok(()),
            }
        }
        for log in used {
            if self
                .ask_owner(
                    log,
                    Judge {
                        log: log.clone(),
                        closes: true,
                    },
                )
                .await?
                != Verdict::Inactive
            {
                return Ok(());
            }
        }
        self.commit(topic, Action::DeleteUnusedTopic, &logs).await?;
        tracing::info!("deleted {topic}, which was inactive");
        Ok(())
    }

    /// For the broker that owns the topic, on the one that serves the log.
    pub(super) async fn judge_here(
        &self,
        log: &TopicName,
        closes: bool,
    ) -> Result<Verdict, BrokerError> {
        let policy = self.resolve_policy(log).await?;
        let Some(rule) = self.inactivity(log, &policy) else {
            return Ok(Verdict::Active);
        };
        if !self
            .0
            .policies
            .agenda()
            .is_ripe(log, rule.after, Instant::now())
        {
            return Ok(if self.has_state(log).await? {
                Verdict::Active
            } else {
                Verdict::Unused
            });
        }
        let is_inactive = match self.if_loaded(log) {
            _ if closes => {
                let _log = self.0.locks.exclusive(Scope::Log(log.clone())).await;
                match self.unload_here(log, false).await {
                    Ok(()) => (self.inspect(log, policy, false).await?.0).is_inactive(rule),
                    Err(BrokerError::InUse(_)) => false,
                    Err(error) => return Err(error),
                }
            }
            Some(loaded) => {
                let (upkeep, now) = (ask_loaded(&loaded, rule).await?, Now::read(&**self.clock()));
                upkeep.is_inactive(rule) && time_left(rule, &upkeep, now).is_zero()
            }
            None => true,
        };
        if !is_inactive {
            self.note_use(log);
        }
        Ok(if is_inactive {
            Verdict::Inactive
        } else {
            Verdict::Active
        })
    }
}
