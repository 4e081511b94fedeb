//! Backlog quotas by size and by age, with each of their actions.

use super::{
    proto::{ServerError, base_command::Type},
    *,
};

const BLOCKING: [(&str, ServerError); 2] = [
    (
        "producer_request_hold",
        ServerError::ProducerBlockedQuotaExceededError,
    ),
    (
        "producer_exception",
        ServerError::ProducerBlockedQuotaExceededException,
    ),
];
const BY_AGE: &str = "backlogQuota?backlogQuotaType=message_age";
const EVICT: &str = "consumer_backlog_eviction";

fn refusal(broker: &Broker, topic: &str) -> Option<ServerError> {
    broker
        .try_producer(Producer::command(topic))
        .err()
        .map(|it| it.code)
}

#[test]
fn producers_are_shut_out_until_the_backlog_is_consumed() {
    let mut broker = Broker::start();
    for (action, code) in BLOCKING {
        for (kind, route, quota) in [
            (
                "size",
                "backlogQuota",
                json!({ "limitSize": 10_000, "policy": action }),
            ),
            ("age", BY_AGE, json!({ "limitTime": 1, "policy": action })),
        ] {
            let topic = &format!("{action}-{kind}");
            broker.create_subscription(topic, "s");
            broker.set_own(topic, route, quota);
            let mut producer = broker.producer(topic);
            let id = producer.send(Outgoing::new(vec![0; 20_000]));
            wait_until("the quota to bite", || {
                refusal(&broker, topic) == Some(code)
            });
            producer.connection.take(Type::CloseProducer);

            broker.crash_and_restart();
            wait_until("it to bite again", || refusal(&broker, topic) == Some(code));
            let mut consumer = broker.consumer(Subscribe::exclusive(topic, "s"));
            assert_eq!(consumer.read_through(id)[0].id, id);
            consumer.ack([id]);
            broker.producer(topic).send("room again");
        }
    }
}

#[test]
fn a_quota_holds_as_soon_as_it_is_set_and_no_longer_than_that() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    broker.fill("t", 1);
    for (action, code) in BLOCKING {
        broker.set_shared(
            "backlogQuota",
            json!({ "limitSize": 1000, "policy": action }),
        );
        assert_eq!(refusal(&broker, "t"), Some(code));
        assert_eq!(refusal(&broker, "other"), None);
        broker
            .delete(&format!("{NAMESPACE}/backlogQuota"))
            .expect(204);
        assert_eq!(refusal(&broker, "t"), None);
    }
}

#[test]
fn eviction_by_size_drops_the_oldest_and_never_blocks() {
    let broker = small_segments()
        .set("managedLedgerMaxSizePerLedgerMbytes", 2)
        .start();
    broker.create_subscription("t", "s");
    broker.set_shared(
        "backlogQuota",
        json!({ "limitSize": 4 * MIB, "policy": EVICT }),
    );
    let ids = broker.fill("t", 40);
    wait_until("the backlog to fit", || broker.backlog("t", "s") <= 16);
    wait_until("disk use to fall", || broker.mebibytes_on_disk() < 20);
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let left = Vec::from_iter(consumer.read_through(ids[159]).iter().map(|entry| entry.id));
    assert!(left.len() >= 12 && ids.ends_with(&left), "{left:?}");
}

#[test]
fn eviction_frees_the_disk_under_a_topic_that_nobody_loads() {
    for (route, quota) in [
        ("backlogQuota", json!({ "limitSize": MIB, "policy": EVICT })),
        (BY_AGE, json!({ "limitTime": 3, "policy": EVICT })),
    ] {
        let mut broker = small_segments()
            .set("managedLedgerMaxSizePerLedgerMbytes", 2)
            .start();
        broker.create_subscription("t", "s");
        broker.fill("t", 30);
        broker.crash_and_restart();
        assert!(broker.mebibytes_on_disk() >= 30);
        broker.set_shared(route, quota);
        wait_until("disk use to fall", || broker.mebibytes_on_disk() < 15);
        assert!(!broker.is_loaded("t"));
    }
}

#[test]
fn evictions_are_counted_by_their_quota() {
    for (route, limit, kind) in [
        ("backlogQuota", "limitSize", "size"),
        (BY_AGE, "limitTime", "time"),
    ] {
        let broker = Broker::start();
        broker.create_subscription("t", "s");
        broker.producer("t").send_many(10);
        broker.set_shared(route, json!({ limit: 1, "policy": EVICT }));
        let label = format!("quota_type=\"{kind}\"");
        let is_counted = |line: &str| {
            line.starts_with("pulsar_storage_backlog_quota_exceeded_evictions_total")
                && line.contains(&label)
                && line
                    .rsplit_once("} ")
                    .is_some_and(|it| !it.1.starts_with('0'))
        };
        wait_until("an eviction", || {
            broker.get("/metrics").body.lines().any(is_counted)
        });
    }
}
