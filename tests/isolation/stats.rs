//! That the figures in a topic's statistics are true.

use super::*;

#[track_caller]
fn expect(shown: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&shown[key], value, "{key} in {shown}");
    }
}

#[track_caller]
fn expect_positive(shown: &Value, keys: &[&str]) {
    for key in keys {
        assert!(shown[key].as_f64() > Some(0.0), "{key} in {shown}");
    }
}

impl Broker {
    fn stats_with(&self, topic: &str, query: &str) -> Value {
        let stats = self.get(&format!("{TOPICS}/{topic}/stats?{query}"));
        stats.expect(200).json()
    }
}

#[test]
fn the_backlog_adds_up_and_default_and_precise_stats_agree() {
    let broker = Broker::start();
    let counts = || {
        let [default, precise] = ["", "getPreciseBacklog=true"].map(|query| {
            let it = &broker.stats_with("t", query)["subscriptions"]["s"];
            json!([
                it["msgBacklog"],
                it["msgDelayed"],
                it["msgBacklogNoDelayed"]
            ])
        });
        assert_eq!(default, precise);
        default
    };
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let message = |n| {
        if n % 5 == 0 {
            delayed(3_600_000)
        } else {
            Outgoing::new("x")
        }
    };
    broker.producer("t").send_all((0..100).map(message));
    assert_eq!(counts(), json!([100, 20, 80]));
    consumer.flow(80);
    let got = consumer.receive_many(80);
    consumer.ack(&got[..30]);
    assert_eq!(counts(), json!([70, 20, 50]));
    consumer.redeliver(&Vec::from_iter(got[30..40].iter().map(|it| it.id)));
    wait_until("a replay", || {
        broker.figure("t", "/subscriptions/s/msgInReplay") == 10
    });
    assert_eq!(counts(), json!([70, 20, 50]));
    let stats = broker.stats("t");
    expect(&stats, json!({ "nonContiguousDeletedMessagesRanges": 8 }));
    expect_positive(
        &stats,
        &[
            "nonContiguousDeletedMessagesRangesSerializedSize",
            "delayedMessageIndexSizeInBytes",
        ],
    );
    broker.unload("t");
    assert_eq!(counts(), json!([70, 20, 50]));
    broker
        .post(&format!("{TOPICS}/t/subscription/s/skip_all"), "")
        .expect(204);
    assert_eq!(counts(), json!([0, 0, 0]));
}

#[test]
fn chunks_are_counted_and_those_left_by_a_skip_block_nothing() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    for index in 0..3 {
        producer.next = 0;
        producer.send(chunk(index, 3, 10));
    }
    producer.send_many(5);
    broker
        .post(&format!("{TOPICS}/t/subscription/s/skip/1"), "")
        .expect(204);
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    consumer.flow(100);
    assert_eq!(numbers(&consumer.receive_exactly(7)), [0, 0, 1, 2, 3, 4, 5]);
    let stats = broker.stats("t");
    assert_eq!(stats["msgChunkPublished"], true);
    for shown in [&stats["publishers"][0], &stats["subscriptions"]["s"]] {
        expect_positive(shown, &["chunkedMessageRate"]);
    }
}

#[test]
fn creation_and_last_publish_times_outlast_a_restart() {
    let mut broker = Broker::start();
    broker.put(&format!("{TOPICS}/t"), "").expect(204);
    let times = |broker: &Broker| {
        ["/topicCreationTimeStamp", "/lastPublishTimeStamp"].map(|it| broker.figure("t", it))
    };
    let [created, never] = times(&broker);
    assert!(created > 0 && never == 0);
    broker.producer("t").send(Outgoing::published_at(5));
    let [_, published] = times(&broker);
    assert!(published >= created);
    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let [same, recovered] = times(&broker);
        assert_eq!(same, created);
        // Recovery finds when the entry was written, which is just before it was confirmed.
        assert!((created..=published).contains(&recovered));
    }
}

#[test]
fn options_choose_what_is_shown_of_topics_and_their_sum() {
    let broker = Broker::start();
    broker
        .put(&format!("{TOPICS}/t/partitions"), "2")
        .expect(204);
    let mut attached = Vec::new();
    for (topic, first_ms) in [("t-partition-0", 7000), ("t-partition-1", 5000)] {
        let [slow, mut quick, mut done] =
            ["slow", "quick", "done"].map(|it| broker.consumer(Subscribe::exclusive(topic, it)));
        let mut producer = broker.producer(topic);
        let ids = producer.send_all([first_ms, first_ms + 1].map(Outgoing::published_at));
        quick.ack_through(ids[0]);
        done.ack_through(ids[1]);
        attached.push((slow, producer));
    }
    let quota = json!({ "limitSize": 12_345, "policy": "producer_exception" });
    broker.set(&format!("{NAMESPACE}/backlogQuota"), quota);
    let sum = |query| {
        let stats = broker.get(&format!("{TOPICS}/t/partitioned-stats?{query}"));
        stats.expect(200).json()
    };
    let earliest = |stats: &Value| {
        ["slow", "quick", "done"]
            .map(|it| stats["subscriptions"][it]["earliestMsgPublishTimeInBacklog"].clone())
    };

    let plain = sum("");
    assert_eq!(earliest(&plain), [0, 0, 0]);
    expect(
        &plain,
        json!({
            "msgInCounter": 4,
            "backlogQuotaLimitSize": 12_345,
            "backlogQuotaLimitTime": -1,
            "oldestBacklogMessageSubscriptionName": "slow",
        }),
    );
    // By the broker's clock, not by the producer's.
    assert!((0..600).contains(&plain["oldestBacklogMessageAgeSeconds"].as_i64().unwrap()));
    wait_until("it to age", || {
        broker.figure("t-partition-0", "/oldestBacklogMessageAgeSeconds") > 0
    });
    expect_positive(&plain["subscriptions"]["slow"], &["backlogSize"]);

    let asked = sum(
        "getEarliestTimeInBacklog=true&subscriptionBacklogSize=false\
        &excludePublishers=true&excludeConsumers=true",
    );
    assert_eq!(earliest(&asked), [5000, 5001, -1]);
    expect(
        &asked,
        json!({ "earliestMsgPublishTimeInBacklogs": 5000, "publishers": [] }),
    );
    expect(
        &asked["subscriptions"]["slow"],
        json!({ "backlogSize": -1, "consumers": [] }),
    );
    let one = broker.stats_with("t-partition-0", "getEarliestTimeInBacklog=true");
    assert_eq!(earliest(&one), [7000, 7001, -1]);

    broker.unset(&format!("{TOPICS}/t/subscription/slow?force=true"));
    assert_eq!(sum("")["oldestBacklogMessageSubscriptionName"], "quick");
}

#[test]
fn a_consumers_doings_and_a_draining_slot_are_shown() {
    let broker = Broker::start();
    let mut first = broker.consumer(Subscribe::key_shared("t", "s").named("first"));
    let subscription = || broker.stats("t")["subscriptions"]["s"].clone();
    expect(
        &subscription(),
        json!({
            "keySharedMode": "AUTO_SPLIT",
            "lastConsumedFlowTimestamp": 0,
            "lastMarkDeleteAdvancedTimestamp": 0,
        }),
    );
    broker.producer("t").send_all(vec![Outgoing::batch(4); 40]);
    first.flow(160);
    let held = first.receive_many(40);
    let _second = broker.consumer(Subscribe::key_shared("t", "s").named("second"));
    let shown = subscription();
    let (consumer, draining) = (&shown["consumers"][0], &shown["drainingHashesCount"]);
    expect(
        consumer,
        json!({ "avgMessagesPerEntry": 4, "drainingHashesCount": draining }),
    );
    expect_positive(
        consumer,
        &[
            "firstConsumedFlowTimestamp",
            "firstMessagesSentTimestamp",
            "drainingHashesUnackedMessages",
        ],
    );
    expect_positive(&consumer["drainingHashes"][0], &["hash", "unackMsgs"]);
    first.ack(&held);
    let shown = subscription();
    expect(
        &shown,
        json!({ "drainingHashesCount": 0, "drainingHashesClearedTotal": draining }),
    );
    expect_positive(
        &shown,
        &[
            "lastConsumedFlowTimestamp",
            "lastMarkDeleteAdvancedTimestamp",
        ],
    );
}

#[test]
fn expiry_compaction_and_drops_are_shown() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    broker
        .producer("t")
        .send_all(["a", "b", "a", "a"].map(Outgoing::keyed));
    broker
        .put(&format!("{TOPICS}/t/compaction"), "")
        .expect(204);
    wait_until("compaction", || {
        broker.figure("t", "/compaction/lastCompactionSucceedTimestamp") > 0
    });
    assert_eq!(
        broker.figure("t", "/compaction/lastCompactionRemovedEventCount"),
        2
    );
    broker.set(&format!("{NAMESPACE}/messageTTL"), json!(1));
    wait_until("expiry", || {
        broker.figure("t", "/subscriptions/s/msgExpired") == 4
    });
    let stats = broker.stats("t");
    expect_positive(
        &stats["subscriptions"]["s"],
        &["msgRateExpired", "lastExpireTimestamp"],
    );
    expect(
        &stats,
        json!({ "oldestBacklogMessageAgeSeconds": -1, "msgDropRate": null }),
    );

    let topic = "non-persistent://public/default/t";
    let [mut ready, _idle] =
        ["ready", "idle"].map(|it| broker.consumer(Subscribe::shared(topic, it)));
    ready.flow(10);
    wait_until("permits", || {
        broker.figure(topic, "/subscriptions/ready/consumers/0/availablePermits") > 0
    });
    broker.producer(topic).send_many(5);
    let stats = broker
        .get("/admin/v2/non-persistent/public/default/t/stats")
        .json();
    expect_positive(&stats["subscriptions"]["idle"], &["msgDropRate"]);
    assert_eq!(stats["subscriptions"]["ready"]["msgDropRate"], 0.0);
}
