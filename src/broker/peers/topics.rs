//! The calls about one log, which go to its owner.

use std::collections::{BTreeMap, BTreeSet};

use super::calls;
use crate::{
    broker::{
        PropertyChange,
        intent::Action,
        lifecycle::Found,
        serving::Work,
        stats::{StatsOptions, TopicStats},
        topic::{CompactionStatus, SeekTarget},
        visits::Verdict,
    },
    managed_ledger::Snapshot,
    names::{NamespaceName, Position, SubscriptionName, TopicName},
};

calls! {
    // For a caller that owns the topic. These take none of the topic's locks, for a client of the
    // called broker may hold them while it waits for the caller's.

    Step "step" { log: TopicName, action: Action } -> () = |broker| broker.apply(&action, &log).await;
    Unload "unload" { log: TopicName, force: bool } -> () = |broker| broker.unload_here(&log, force).await;
    Survey "survey" { log: TopicName } -> BTreeMap<SubscriptionName, Found> = |broker| broker.survey_here(&log).await;
    Terminate "terminate" { log: TopicName } -> Position = |broker| broker.reach(&log).await?.terminate().await;
    SkipHeld "skip-held" { log: TopicName, subscription: SubscriptionName } -> () =
        |broker| broker.reach(&log).await?.skip(subscription, u64::MAX).await;
    ChangeProperties "change-properties" { log: TopicName, change: PropertyChange } -> () =
        |broker| broker.reach(&log).await?.change_properties(change).await;
    Judge "judge-inactivity" { log: TopicName, closes: bool } -> Verdict = |broker| broker.judge_here(&log, closes).await;

    // For a caller that holds nothing.

    Stats "stats" { log: TopicName, options: StatsOptions } -> TopicStats =
        |broker| Ok(TopicStats { owner: broker.id().into(), ..broker.topic(&log, false).await?.stats_with(options).await? });
    Subscriptions "subscriptions" { log: TopicName } -> BTreeSet<SubscriptionName> =
        |broker| broker.topic(&log, false).await?.subscription_names().await;
    Truncate "truncate" { log: TopicName } -> () = |broker| broker.topic(&log, false).await?.truncate().await;
    Trim "trim" { log: TopicName } -> () = |broker| broker.topic(&log, false).await?.trim_now().await.map(drop);
    Compact "compact" { log: TopicName } -> () = |broker| broker.topic(&log, false).await?.compact().await;
    Compaction "compaction" { log: TopicName } -> CompactionStatus =
        |broker| broker.topic(&log, false).await?.compaction_status().await;
    Look "snapshot" { log: TopicName } -> Snapshot = |broker| broker.topic(&log, false).await?.snapshot().await;
    End "end" { log: TopicName } -> Position = |broker| broker.topic(&log, false).await?.end().await;
    Skip "skip" { log: TopicName, subscription: SubscriptionName } -> () = |broker| broker.clear_backlog(log, subscription).await;
    SetReplicated "set-replicated" { log: TopicName, subscription: SubscriptionName, on: bool } -> () =
        |broker| broker.topic(&log, false).await?.set_replicated(subscription, on).await;
    Reset "reset" { log: TopicName, subscription: SubscriptionName, time_ms: u64 } -> () =
        |broker| broker.topic(&log, false).await?.reset(subscription, SeekTarget::PublishTime(time_ms)).await;
    Expire "expire" { log: TopicName, subscriptions: BTreeSet<SubscriptionName>, time_ms: u64 } -> () =
        |broker| broker.topic(&log, false).await?.expire_until(&subscriptions, time_ms).await;
    /// Loads nothing.
    HasConsumers "has-consumers" { log: TopicName, subscription: SubscriptionName } -> bool = |broker| {
        let Some(topic) = broker.if_loaded(&log) else { return Ok(false) };
        Ok(topic.stats().await.is_ok_and(|it| it.subscriptions.get(&subscription).is_some_and(|it| !it.consumers.is_empty())))
    };
    Unsubscribe "unsubscribe" { name: TopicName, subscription: SubscriptionName } -> () =
        |broker| broker.delete_subscription(name, subscription, false).await;
    /// Another broker has created it.
    Created "created" { log: TopicName } -> () = |broker| {
        broker.note_use(&log);
        Ok(())
    };
    /// To any broker: the namespace's topics that it has loaded.
    Busy "busy" { namespace: NamespaceName } -> Vec<(TopicName, Work)> =
        |broker| Ok(broker.work_of_topics(|log| *log.namespace() == namespace).await);
}
