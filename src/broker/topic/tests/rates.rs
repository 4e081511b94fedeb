//! What depends on time, exactly: rates, and the checkpoints of deduplication.

use tokio::time::sleep;

use super::*;
use crate::policy::Rate;

const SECOND: Duration = Duration::from_secs(1);

fn rate(messages: u64, period: Duration) -> Option<Rate> {
    Some(Rate {
        messages: Some(messages),
        bytes: None,
        period,
        above_publish_rate: false,
    })
}

#[tokio::test(start_paused = true)]
async fn producers_share_a_publish_rate_and_each_keeps_its_order() {
    let mut it = Fixture::plain().await;
    it.change_policy(|it| it.rates.publish = rate(100, SECOND));
    (0..1000).for_each(|_| it.publish(""));
    let other = Arc::new(Recorder::default());
    let spec = producer_spec("other", AccessMode::Shared);
    let second = it.topic.attach_producer(spec, other.clone(), Reply::none());
    let _first = std::mem::replace(&mut it.producer, second);
    (0..1000).for_each(|_| it.publish(""));
    sleep(4 * SECOND + Duration::from_millis(5)).await;
    let confirmed = |link: &Recorder| link.answers.lock().len();
    assert!((299..=301).contains(&confirmed(&it.receipts)));
    assert!((199..=201).contains(&confirmed(&other)));

    let (reply, closed) = reply();
    it.producer.close(reply);
    closed.await.unwrap().unwrap();
    assert_eq!(*other.answers.lock(), Vec::from_iter((1000..2000).map(Ok)));
    assert_eq!(
        *it.receipts.answers.lock(),
        Vec::from_iter((0..1000).map(Ok))
    );
}

#[tokio::test(start_paused = true)]
async fn a_dispatch_rate_refills_over_its_period() {
    use SubscriptionType::*;
    for kind in [Exclusive, Failover, Shared, KeyShared] {
        let mut it = Fixture::plain().await;
        it.change_policy(|it| it.rates.subscription_dispatch = rate(20, 10 * SECOND));
        let consumer = it.subscribe(kind, 1000).await.unwrap();
        (0..100).for_each(|_| it.publish(""));
        assert_eq!(consumer.numbers().await, Vec::from_iter(0..20));
        sleep(10 * SECOND + SECOND / 4).await;
        assert_eq!(consumer.numbers().await, Vec::from_iter(20..40));
    }
}

#[tokio::test(start_paused = true)]
async fn a_relative_dispatch_rate_keeps_up_with_publishing() {
    for (above_publish_rate, expected) in [(false, 100..=105), (true, 950..=1000)] {
        let mut it = Fixture::plain().await;
        let relative = |rate| Rate {
            above_publish_rate,
            ..rate
        };
        it.change_policy(|it| it.rates.dispatch = rate(1, SECOND).map(relative));
        let consumer = it.subscribe(SubscriptionType::Shared, 9999).await.unwrap();
        for _ in 0..1000 {
            it.publish("");
            sleep(SECOND / 10).await;
        }
        let delivered = consumer.receive().await.len();
        assert!(expected.contains(&delivered), "{delivered}");
    }
}

#[tokio::test(start_paused = true)]
async fn deduplication_is_checkpointed_within_its_interval() {
    let mut it = Fixture::plain().await;
    it.change_policy(|it| (it.deduplication, it.deduplication_snapshot_interval) = (true, None));
    let checkpoint = async |it: &Fixture| {
        let ask = it
            .topic
            .call(|task, reply, _| reply.send(Ok(task.derived.released())));
        ask.await.unwrap().entry.0
    };
    (0..5).for_each(|_| it.publish(""));
    sleep(300 * SECOND).await;
    assert_eq!(checkpoint(&it).await, -1);
    it.change_policy(|it| it.deduplication_snapshot_interval = Some(30 * SECOND));
    sleep(29 * SECOND).await;
    assert_eq!(checkpoint(&it).await, -1);
    sleep(2 * SECOND).await;
    assert_eq!(checkpoint(&it).await, 4);
}
