use std::future::poll_fn;

use serde_json::json;

use super::*;
use crate::managed_ledger::RetentionLimits;
use crate::{
    bookie::BookieState,
    clock::Now,
    managed_ledger::testing::{body, new_entry},
};

/// A broker that has just started on topics with one entry each. Only `held` has a subscription.
pub async fn restarted_with(store: &Arc<Store>, topics: &[&str], config: Config) -> Broker {
    let broker = store.start().await;
    pass(1).await;
    for topic in topics {
        broker.create_topic(name(topic)).await.unwrap();
        if *topic == "held" {
            broker.add_subscription(topic, "s").await.unwrap();
            broker.unload(&name(topic), false).await.unwrap();
        }
        let (mut log, _) = broker
            .logs()
            .open(
                &name(topic),
                RetentionLimits {
                    time: None,
                    bytes: None,
                },
            )
            .await
            .unwrap();
        log.append([new_entry(&body("k", None, 0, b"x"))]);
        while !log.is_settled() {
            poll_fn(|cx| log.poll_event(cx, Now::read(&**broker.clock()))).await;
        }
        log.close().await.unwrap();
    }
    broker.shutdown().await.unwrap();
    store.try_start(config, PORTS).await.unwrap()
}

pub async fn ledgers(broker: &Broker) -> usize {
    broker.logs().ledgers().list().await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn unused_topics_are_trimmed_when_due_and_not_kept_in_memory() {
    let broker = restarted_with(&Store::empty(), &["a", "b", "held"], Config::default()).await;
    pass(119).await;
    assert_eq!(ledgers(&broker).await, 3);
    pass(2).await;
    assert_eq!(ledgers(&broker).await, 1);
    assert!(broker.loaded().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_unused_topic_is_trimmed_once_its_retention_has_run_out() {
    let config = Config::default().with(|it| {
        it.policies.default_retention_time_in_minutes = 10;
        it.policies.default_retention_size_in_mb = -1;
    });
    let broker = restarted_with(&Store::empty(), &["a"], config).await;
    pass(500).await;
    assert_eq!(ledgers(&broker).await, 1);
    pass(500).await;
    assert_eq!(ledgers(&broker).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_topic_with_nothing_to_come_leaves_the_agenda() {
    let broker = restarted_with(&Store::empty(), &["a", "held"], Config::default()).await;
    pass(10).await;
    assert!(!broker.0.policies.agenda().is_empty());
    pass(120).await;
    assert_eq!(broker.listed().await, ["held"]);
    assert!(broker.0.policies.agenda().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_unloaded_backlog_expires_on_time_by_each_policy() {
    let evict = json!({ "limitTime": 600, "policy": "consumer_backlog_eviction" });
    for (policy, value) in [
        ("message_ttl_in_seconds", json!(600)),
        ("message_age", evict),
    ] {
        for on_topic in [false, true] {
            let broker = restarted_with(&Store::empty(), &["held"], Config::default()).await;
            let data = broker.logs().ledgers().list().await.unwrap();
            let is_stored = async || {
                broker
                    .logs()
                    .ledgers()
                    .list()
                    .await
                    .unwrap()
                    .contains(&data[0])
            };
            pass(200).await;
            match on_topic {
                true => broker.set_own("held", policy, value.clone()).await.unwrap(),
                false => broker.set_shared(policy, value.clone()).await,
            }
            pass(395).await;
            assert!(is_stored().await, "{policy}");
            pass(10).await;
            assert!(broker.loaded().is_empty());
            assert!(!is_stored().await, "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_expires_while_its_topic_is_unloaded() {
    let config = Config::default().with(|it| {
        it.policies.subscription_expiration_time_minutes = 10;
    });
    let broker = restarted_with(&Store::empty(), &["held"], config).await;
    pass(590).await;
    assert_eq!(broker.listed().await, ["held"]);
    pass(200).await;
    assert!(broker.listed().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_loaded_topic_goes_once_it_has_been_inactive_for_long_enough() {
    let broker = Store::empty().start().await;
    broker.add_subscription("t", "s").await.unwrap();
    pass(1000).await;
    assert_eq!(broker.0.policies.agenda().next_visit(), None);
    let subscription = SubscriptionName::parse("s").unwrap();
    (broker
        .delete_subscription(name("t"), subscription, false)
        .await)
        .unwrap();
    pass(59).await;
    assert_eq!(broker.listed().await, ["t"]);
    pass(62).await;
    assert!(broker.listed().await.is_empty() && broker.loaded().is_empty());
    assert!(broker.0.policies.agenda().is_empty());
}

#[tokio::test(start_paused = true)]
async fn retention_keeps_even_an_empty_topic() {
    let broker = Store::empty().start().await;
    for (topic, minutes) in [("ever", -1), ("ten", 10)] {
        broker.topic(&name(topic), true).await.unwrap();
        let retention = json!({ "retentionTimeInMinutes": minutes, "retentionSizeInMB": -1 });
        broker
            .set_own(topic, "retention_policies", retention)
            .await
            .unwrap();
    }
    pass(599).await;
    assert_eq!(broker.listed().await, ["ever", "ten"]);
    pass(62).await;
    assert_eq!(broker.listed().await, ["ever"]);
}

#[tokio::test(start_paused = true)]
async fn a_partitioned_topic_goes_whole_and_only_if_the_setting_says_so() {
    for enabled in [false, true] {
        let config = Config::default().with(|it| {
            it.policies.delete_inactive_partitioned_topics = enabled;
        });
        let broker = Store::empty().try_start(config, PORTS).await.unwrap();
        broker.add_partitioned("t", 3).await.unwrap();
        broker.topic(&name("t-partition-0"), false).await.unwrap();
        broker.unload(&name("t-partition-0"), false).await.unwrap();
        broker.add_subscription("t-partition-1", "s").await.unwrap();
        pass(1000).await;
        assert_eq!(broker.listed().await.len(), 3);
        let (log, subscription) = (name("t-partition-1"), SubscriptionName::parse("s").unwrap());
        broker
            .delete_subscription(log, subscription, false)
            .await
            .unwrap();
        pass(121).await;
        assert_eq!(broker.listed().await.len(), if enabled { 0 } else { 3 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_made_while_a_topic_is_being_judged_saves_it() {
    let (mut saved, mut refused) = (0, 0);
    for turns in 0..300 {
        let broker = Store::empty().start().await;
        let topic = broker.topic(&name("t"), true).await.unwrap();
        // The first visit is after a second, and the topic is ripe a minute later.
        pass(61).await;
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        let subscription = SubscriptionName::parse("s").unwrap();
        let made = topic.ensure_subscription(subscription).await.is_ok();
        pass(1).await;
        assert_eq!(
            broker.listed().await.len(),
            usize::from(made),
            "{turns} turns"
        );
        *(if made { &mut saved } else { &mut refused }) += 1;
        broker.shutdown().await.unwrap();
    }
    assert!(saved > 0 && refused > 0, "{saved} saved, {refused} refused");
}

#[tokio::test(start_paused = true)]
async fn tight_space_trims_loaded_and_unloaded_topics_at_once() {
    let store = Store::empty();
    let broker = restarted_with(&store, &["loaded", "unloaded", "held"], Config::default()).await;
    broker.topic(&name("loaded"), false).await.unwrap();
    pass(1).await;
    assert_eq!(ledgers(&broker).await, 3);
    store.cluster.bookies[0].set_state(BookieState::ReadOnly);
    pass(1).await;
    assert_eq!(ledgers(&broker).await, 1);
    assert_eq!(broker.loaded().len(), 1);
    assert_eq!(broker.check_health().await, Err(BrokerError::DiskFull));
}

#[tokio::test(start_paused = true)]
async fn health_fails_while_the_disk_hangs_and_piles_nothing_up() {
    let store = Store::empty();
    let broker = store.start().await;
    store.cluster.bookies[0].hold_adds();
    for _ in 0..3 {
        broker.check_health().await.unwrap_err();
        assert!(ledgers(&broker).await <= 1);
    }
    store.cluster.bookies[0].release_adds();
    broker.check_health().await.unwrap();
    assert_eq!(ledgers(&broker).await, 0);
}
