use std::future::poll_fn;

use super::*;
use crate::{
    bookie::BookieState,
    clock::Now,
    managed_ledger::testing::{body, new_entry},
};

/// A broker that has just started on topics with one entry each. Only `held` has a subscription.
async fn restarted_with(store: &Arc<Store>, topics: &[&str], config: Config) -> Broker {
    let broker = store.start().await;
    pass(1).await;
    for topic in topics {
        broker.create_topic(name(topic)).await.unwrap();
        if *topic == "held" {
            broker.add_subscription(topic, "s").await.unwrap();
            broker.unload(&name(topic), false).await.unwrap();
        }
        let (mut log, _) = broker.logs().open(&name(topic)).await.unwrap();
        log.append([new_entry(&body("k", None, 0, b"x"))]);
        while !log.is_settled() {
            poll_fn(|cx| log.poll_event(cx, Now::read(&**broker.clock()))).await;
        }
        log.close().await.unwrap();
    }
    broker.shutdown().await.unwrap();
    store.try_start(config, PORTS).await.unwrap()
}

async fn ledgers(broker: &Broker) -> usize {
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
    let config = Config {
        default_retention_time_in_minutes: 10,
        default_retention_size_in_mb: -1,
        ..Config::default()
    };
    let broker = restarted_with(&Store::empty(), &["a"], config).await;
    pass(500).await;
    assert_eq!(ledgers(&broker).await, 1);
    pass(500).await;
    assert_eq!(ledgers(&broker).await, 0);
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
