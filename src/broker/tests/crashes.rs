use super::*;
use crate::broker::catalog::INTENTS;

const LOGS: &str = "/managed-ledgers/public/default/persistent";

#[tokio::test(start_paused = true)]
async fn a_first_start_that_crashes_is_completed_by_the_next() {
    let store = Store::empty();
    for store in store.crashes_during(store.start()).await {
        let broker = store.start().await;
        assert_eq!(broker.clusters().await.unwrap(), ["standalone"]);
        for full in [namespace("public/default"), namespace("pulsar/system")] {
            broker.tenant(full.tenant()).await.unwrap();
            broker.policies(&full).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_finished_after_a_crash_at_any_write() {
    for partitions in [0, 3] {
        let store = Store::empty();
        let broker = store.start().await;
        if partitions > 0 {
            broker.add_partitioned("t", partitions).await.unwrap();
        }
        broker.add_subscription("t", "a").await.unwrap();
        broker.add_subscription("t", "b").await.unwrap();
        broker.shutdown().await.unwrap();
        let broker = store.start().await;
        let deletion = broker.delete_topic(name("t"), partitions > 0, false);
        for store in store.crashes_during(deletion).await {
            let eager = Store::over(store.cluster.snapshot()).start().await;
            assert!(eager.listed().await.is_empty());
            eager.add_partitioned("t", 2).await.unwrap();
            assert_eq!(eager.subscription_counts("t").await, [0, 0]);

            store.start().await;
            pass(1).await;
            for folder in [LOGS, INTENTS, "/admin/partitioned-topics"] {
                assert!(store.is_empty(folder).await, "{folder}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_on_all_partitions_or_none_after_a_crash_at_any_write() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 3).await.unwrap();
    let mut outcomes = Vec::new();
    for store in store
        .crashes_during(broker.add_subscription("t", "s"))
        .await
    {
        outcomes.push(store.start().await.subscription_counts("t").await);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [[0, 0, 0], [1, 1, 1]]);

    let subscription = SubscriptionName::parse("s").unwrap();
    let deletion = broker.delete_subscription(name("t"), subscription, false);
    for store in store.crashes_during(deletion).await {
        assert_eq!(store.start().await.subscription_counts("t").await, [0; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_commit_is_carried_out_only_if_it_was_stored() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_subscription("t", "s").await.unwrap();
    store.cluster.metadata.fail_next_write(INTENTS);
    broker
        .delete_topic(name("t"), false, true)
        .await
        .unwrap_err();
    assert_eq!(broker.subscription_counts("t").await, [1]);

    store.cluster.metadata.lose_next_reply(INTENTS);
    broker
        .delete_topic(name("t"), false, true)
        .await
        .unwrap_err();
    assert!(store.is_empty(LOGS).await && store.is_empty(INTENTS).await);
}

#[tokio::test(start_paused = true)]
async fn a_failed_step_is_retried_with_no_further_request() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 3).await.unwrap();
    broker.add_subscription("t", "s").await.unwrap();
    pass(1).await;
    store.cluster.metadata.fail_next_write("/admin/partitioned");
    broker
        .delete_topic(name("t"), true, true)
        .await
        .unwrap_err();
    assert!(broker.listed().await.is_empty());
    assert!(!store.is_empty(INTENTS).await);
    pass(11).await;
    assert!(store.is_empty("/admin/partitioned-topics").await && store.is_empty(INTENTS).await);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_partition_blocks_neither_the_others_nor_deletion() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 3).await.unwrap();
    broker.subscription_counts("t").await;
    let crashes = store.crashes_during(broker.add_subscription("t", "s"));
    let store = crashes.await.remove(0);
    store
        .set(&format!("{LOGS}/t-partition-1"), vec![0xff; 9])
        .await;

    let broker = store.start().await;
    assert_eq!(broker.subscription_counts("t-partition-2").await, [1]);
    let damaged = broker.topic(&name("t-partition-1"), true).await;
    assert!(matches!(damaged, Err(BrokerError::Storage(_))));
    broker.delete_topic(name("t"), true, false).await.unwrap();
    assert!(store.is_empty(LOGS).await && store.is_empty(INTENTS).await);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_cannot_be_stored_is_undone() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 2).await.unwrap();
    let subscription = SubscriptionName::parse("s").unwrap();
    *store.refused.lock() = Some("t-partition-1/s");
    let (start, properties) = (Position::LATEST, Default::default());
    let created = broker.create_subscription(name("t"), subscription, start, properties);
    created.await.unwrap_err();
    assert_eq!(broker.subscription_counts("t").await, [0, 0]);
    assert!(store.is_empty(INTENTS).await);
}

#[tokio::test(start_paused = true)]
async fn an_intent_that_cannot_be_read_stops_the_start_and_is_named() {
    for record in ["{", r#"{"format":2}"#, r#"{"format":1,"action":"new"}"#] {
        let store = Store::empty();
        let path = format!("{INTENTS}/a%2Fb%2Ft");
        store.set(&path, record).await;
        let refusal = store.try_start(Config::default(), PORTS).await;
        assert!(refusal.err().unwrap().to_string().contains(&path));
    }
}

#[tokio::test(start_paused = true)]
async fn health_checks_leave_no_ledger_even_after_a_crash() {
    let store = Store::empty();
    let broker = store.start().await;
    let checks = async {
        let checks = futures_util::future::join_all((0..20).map(|_| broker.check_health()));
        assert_eq!(checks.await, vec![Ok(()); 20]);
    };
    let crashes = store.crashes_during(checks).await;
    assert!(crashes.len() < 10, "the checks share one probe");
    assert_eq!(broker.logs().ledgers().list().await.unwrap(), []);
    for store in crashes {
        let broker = store.start().await;
        pass(1).await;
        assert_eq!(broker.logs().ledgers().list().await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_one_partition_is_finished_after_a_crash_at_any_write() {
    let store = Store::empty();
    let broker = store.start().await;
    broker.add_partitioned("t", 2).await.unwrap();
    broker.add_subscription("t", "a").await.unwrap();
    broker.add_subscription("t", "b").await.unwrap();
    broker.shutdown().await.unwrap();
    let broker = store.start().await;
    let deletion = broker.delete_topic(name("t-partition-1"), false, false);
    for store in store.crashes_during(deletion).await {
        assert_eq!(store.start().await.subscription_counts("t").await, [2, 0]);
        assert!(store.is_empty(INTENTS).await);
    }
}
