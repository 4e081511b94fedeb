//! Quotas and compaction, where they meet attached clients.

use SubscriptionType::{Exclusive, Shared};
use tokio::time::sleep;

use super::*;
use crate::policy::{Quota, QuotaAction};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn eviction_spares_a_burst_that_a_consumer_keeps_up_with() {
    let mut it = Fixture::plain().await;
    it.change_policy(|it| {
        it.backlog_bytes = Some(Quota {
            limit: 100,
            action: QuotaAction::Evict,
        })
    });
    let consumer = it.subscribe(Shared, 50).await.unwrap();
    (0..50).for_each(|_| it.publish(""));
    assert_eq!(consumer.numbers().await, Vec::from_iter(0..50));
    sleep(2 * SECOND).await;
    assert!(it.backlog().await < 5);
}

#[tokio::test(start_paused = true)]
async fn an_age_quota_blocks_each_time_that_it_is_passed() {
    let mut it = Fixture::plain().await;
    it.change_policy(|it| {
        it.backlog_age = Some(Quota {
            limit: SECOND,
            action: QuotaAction::Fail,
        })
    });
    let consumer = it.subscribe(Shared, 50).await.unwrap();
    for _ in 0..2 {
        it.publish("");
        sleep(3 * SECOND).await;
        let refused = it.attach(producer_spec("other", AccessMode::Shared));
        assert_eq!(
            refused.1.await.err(),
            Some(BrokerError::OverQuota { hold: false })
        );
        consumer.ack(&consumer.receive().await[0]);
        quiesce().await;
        let (producer, granted) = it.attach(producer_spec("test", AccessMode::Shared));
        granted.await.unwrap();
        it.producer = producer;
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_compacted_away_can_still_be_acknowledged() {
    let mut it = Fixture::plain().await;
    let subscribe = it.subscribe_with(Exclusive, 9, |_, it| it.read_compacted = true);
    let consumer = subscribe.await.unwrap();
    (0..2).for_each(|_| it.publish("key"));
    let got = consumer.receive().await;
    consumer.ack(&got[1]);
    it.topic.compact().await.unwrap();
    while it.topic.compaction_status().await.unwrap() != CompactionStatus::Succeeded {
        quiesce().await;
    }
    consumer.ack(&got[0]);
    assert_eq!(it.backlog().await, 0);

    let stored = async |it: &Fixture| it.context.logs.ledgers().list().await.unwrap().len();
    sleep(SECOND).await;
    let before = stored(&it).await;
    let compaction = SubscriptionName::parse("__compaction").unwrap();
    it.topic
        .delete_subscription(compaction.clone(), false)
        .await
        .unwrap();
    quiesce().await;
    assert_eq!(stored(&it).await, before - 1);
    let again = it
        .after_crash()
        .await
        .topic
        .delete_subscription(compaction, false)
        .await;
    assert!(matches!(again, Err(BrokerError::NoSubscription(_))));
}
