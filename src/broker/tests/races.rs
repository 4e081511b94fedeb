use std::collections::BTreeSet;

use futures_util::{FutureExt, future::join_all};
use tokio::join;

use super::*;
use crate::config::TopicType;

async fn late<T>(store: &Store, request: impl Future<Output = T>) -> T {
    let turns = store.rng.lock().u32(0..16);
    for _ in 0..turns {
        store.dawdle().await;
    }
    request.await
}

async fn late_if<T>(is_late: bool, store: &Store, request: impl Future<Output = T>) -> T {
    if is_late {
        return late(store, late(store, request)).await;
    }
    request.await
}

/// What a client does to open a topic. Gives the number of partitions that it saw.
async fn open_as_client(broker: &Broker, topic: &TopicName) -> Result<u32, BrokerError> {
    let partitions = broker.partitions(topic, true).await?;
    if partitions == 0 {
        broker.topic(topic, true).await?;
    }
    for index in 0..partitions {
        broker.topic(&topic.partition(index)?, true).await?;
    }
    Ok(partitions)
}

#[tokio::test(start_paused = true)]
async fn one_kind_wins_each_name_and_clients_see_the_winner() {
    for (kind, winners) in [
        (TopicType::NonPartitioned, vec![0, 4]),
        (TopicType::Partitioned, vec![0, 1, 4]),
    ] {
        let store = &Store::empty();
        let config = Config::default().with(|it| {
            it.policies.allow_auto_topic_creation_type = kind;
        });
        let broker = &store.try_start(config, PORTS).await.unwrap();
        let race = |index| async move {
            let text = format!("t{index}");
            let topic = name(&text);
            // Each of the three takes its turn at a head start.
            let (plain, partitioned, seen) = join!(
                late_if(index % 3 != 0, store, broker.create_topic(topic.clone())),
                late_if(index % 3 != 1, store, broker.add_partitioned(&text, 4)),
                late_if(index % 3 != 2, store, open_as_client(broker, &topic)),
            );
            let winner = broker.partitions(&topic, false).await.unwrap();
            assert_eq!(seen, Ok(winner));
            assert_eq!(broker.logs().exists(&topic).await.unwrap(), winner == 0);
            assert_eq!(partitioned.is_ok(), winner == 4);
            assert!(plain.is_err() || winner == 0);
            for lost in [plain, partitioned].into_iter().filter_map(Result::err) {
                assert!(matches!(lost, BrokerError::AlreadyExists(_)), "{lost}");
            }
            winner
        };
        let seen = BTreeSet::from_iter(join_all((0..50).map(race)).await);
        assert_eq!(Vec::from_iter(seen), winners);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_only_asks_creates_nothing_and_reserves_nothing() {
    let broker = Store::empty().start().await;
    assert_eq!(broker.partitions(&name("t"), true).await, Ok(0));
    assert!(broker.listed().await.is_empty());
    broker.add_partitioned("t", 2).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_under_a_parent_that_is_deleted() {
    let store = &Store::empty();
    let broker = store.start().await;
    let mut outcomes = BTreeSet::new();
    for index in 0..50 {
        let (tenant, full) = (format!("a{index}"), format!("a{index}/n"));
        broker.add_tenant(&tenant).await.unwrap();
        let (created, deleted) = join!(
            late(store, broker.add_namespace(&full)),
            late(store, broker.delete_tenant(tenant)),
        );
        assert_ne!(created.is_ok(), deleted.is_ok());
        outcomes.insert(("namespace", created.is_ok()));

        let full = format!("public/n{index}");
        broker.add_namespace(&full).await.unwrap();
        let topic = name(&format!("{full}/t"));
        let (created, deleted) = join!(
            late(store, broker.topic(&topic, true)),
            late(store, broker.delete_namespace(namespace(&full))),
        );
        assert_ne!(created.is_ok(), deleted.is_ok());
        assert_eq!(broker.logs().exists(&topic).await.unwrap(), created.is_ok());
        outcomes.insert(("topic", created.is_ok()));
    }
    assert_eq!(outcomes.len(), 4, "each side wins some: {outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_loads_during_a_deletion_does_not_outlive_it() {
    let store = &Store::empty();
    let broker = store.start().await;
    let partition = name("t-partition-1");
    for _ in 0..50 {
        broker.add_partitioned("t", 2).await.unwrap();
        let (loaded, deleted) = join!(
            late(store, broker.topic(&partition, true)),
            late(store, broker.delete_topic(name("t"), true, true)),
        );
        deleted.unwrap();
        assert!(loaded.ok().is_none_or(|topic| topic.is_closed()));
        assert!(store.is_empty("/managed-ledgers").await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_is_loaded_once_even_if_callers_give_up() {
    let broker = Store::empty().start().await;
    let topic = name("t");
    assert!(broker.topic(&topic, true).now_or_never().is_none());
    let loads = join_all((0..10).map(|_| broker.topic(&topic, true))).await;
    let handles: Vec<_> = loads.into_iter().map(Result::unwrap).collect();
    handles[0].close(false).await.unwrap();
    assert!(handles.iter().all(|handle| handle.is_closed()));
    assert!(!broker.topic(&topic, false).await.unwrap().is_closed());
}

#[tokio::test(start_paused = true)]
async fn shutdown_closes_topics_that_were_still_loading_and_refuses_more() {
    let store = &Store::empty();
    let broker = &store.start().await;
    let early = broker.topic(&name("early"), true).await.unwrap();
    let load = |index| async move { broker.topic(&name(&format!("t{index}")), true).await };
    let stop = async {
        while broker.loaded().len() < 3 {
            tokio::task::yield_now().await;
        }
        broker.shutdown().await.unwrap();
    };
    let (loads, ()) = join!(join_all((0..50).map(load)), stop);
    assert!(early.is_closed());
    assert!(loads.iter().flatten().all(|topic| topic.is_closed()));
    assert!(matches!(load(0).await, Err(BrokerError::Unavailable(_))));
}
