//! A remote that is down, full or unwilling, and a source that dies.

use serde_json::json;

use crate::{link::Link, sites::*, support::*};

fn quota(bytes: u64, policy: &str) -> serde_json::Value {
    json!({ "limitSize": bytes, "policy": policy })
}

#[test]
fn a_backlog_is_kept_past_any_quota_and_drains_with_no_client_to_load_its_topic() {
    let [mut east, mut west] = joined([site("east").entries_per_ledger(100), site("west")]);
    west.create_subscription("t", "s");
    west.kill();
    // So far over the quota that there would be no grace.
    let big = || std::iter::repeat_n(Outgoing::new(vec![0; 60_000]), 300);
    let mut producer = east.producer("t");
    for policy in ["producer_exception", "consumer_backlog_eviction"] {
        east.set_policy("backlogQuota", quota(10_000, policy));
        producer.send_all(big());
    }
    let stalled = east.wait_for_trouble("t", "west", "cannot connect");
    assert_eq!(
        (&stalled["replicationBacklog"], &stalled["connected"]),
        (&json!(600), &json!(false))
    );
    wait_until("the delay to show", || {
        east.replicator("t", "west")["replicationDelayInSeconds"] != 0
    });
    east.crash_and_restart();
    west.start_again();
    assert_eq!(
        numbers(&west.listen("t").receive_exactly(600)),
        Vec::from_iter(0..600)
    );
}

#[test]
fn a_remote_over_its_quota_gets_everything_once_it_has_room() {
    let [mut east, west] = pair();
    west.set_policy("backlogQuota", quota(10_000, "producer_exception"));
    west.set_policy("deduplication", json!(true));
    west.create_subscription("t", "s");
    let (mut producer, some) = (east.producer("t"), || {
        std::iter::repeat_n(Outgoing::new(vec![0; 2000]), 10)
    });
    producer.send_all(some());
    east.wait_for_trouble("t", "west", "quota");
    producer.send_all(some());
    // The quota may have closed the door before all of the first ten were in.
    assert!(east.replicator("t", "west")["replicationBacklog"].as_u64() >= Some(10));
    east.crash_and_restart();
    let mut consumer = west.listen("t");
    for number in 0..20 {
        let got = consumer.receive();
        assert_eq!(got.number(), number);
        consumer.ack([&got]);
    }
}

#[test]
fn sends_do_not_wait_for_receipts_and_are_not_stored_twice_without_them() {
    let [mut east, mut west] = pair();
    west.set_policy("deduplication", json!(true));
    let (link, mut consumer, mut producer) = (
        Link::between(&east, &west),
        west.listen("t"),
        east.producer("t"),
    );
    producer.send("x");
    east.wait_until_replicated("t", "west");
    link.lose_answers();
    producer.send_many(9_999);
    consumer.receive_many(10_000);
    assert_eq!(east.replicator("t", "west")["replicationBacklog"], 9_999);
    link.cut();
    producer.send_many(10);
    west.crash_and_restart();
    east.crash_and_restart();
    link.mend();
    east.wait_until_replicated("t", "west");
    assert_eq!(
        numbers(&west.listen("t").receive_exactly(10_010)),
        Vec::from_iter(0..10_010)
    );
    // From the checkpoint this time.
    west.restart();
    east.post(
        &format!("{TOPICS}/t/subscription/pulsar.repl.west/resetcursor"),
        r#""earliest""#,
    )
    .expect(204);
    east.wait_until_replicated("t", "west");
    assert_eq!(west.backlog("t", "s"), 10_010);
}

#[test]
fn a_cluster_that_is_rebuilt_is_not_taken_for_a_repeat() {
    let [east, west] = pair();
    west.set_policy("deduplication", json!(true));
    let mut consumer = west.listen("t");
    east.producer("t").send_many(20);
    consumer.receive_many(20);
    drop(east);
    let east = site("east").start();
    east.meet(&[&east, &west]);
    east.replicate_to(&["east", "west"]);
    east.producer("t").send("anew");
    assert_eq!(consumer.receive().text(), "anew");
}

#[test]
fn an_entry_that_is_refused_holds_up_the_rest_until_an_operator_acts() {
    let [east, west] = joined([site("east"), site("west").set("maxMessageSize", 100_000)]);
    west.set_policy("deduplication", json!(true));
    let (mut consumer, limit) = (west.listen("t"), format!("{TOPICS}/t/maxMessageSize"));
    west.post(&limit, "1000").expect(204);
    east.producer("t")
        .send_all([10, 2000, 10, 200_000, 10].map(|size| Outgoing::new(vec![0; size])));
    east.wait_for_trouble("t", "west", "the topic's limit is 1000");
    assert_eq!(numbers(&consumer.receive_exactly(1)), [0]);
    west.delete(&limit).expect(204);
    east.wait_for_trouble("t", "west", "over the broker's limit of 100000");
    assert_eq!(numbers(&consumer.receive_exactly(2)), [1, 2]);
    east.post(
        &format!("{TOPICS}/t/subscription/pulsar.repl.west/skip/1"),
        "",
    )
    .expect(204);
    assert_eq!(numbers(&consumer.receive_exactly(1)), [4]);
}

#[test]
fn the_ttl_holds_for_a_replication_backlog_and_nothing_else_removes_it() {
    let [east, mut west] = pair();
    west.kill();
    let inactive = json!({ "inactiveTopicDeleteMode": "delete_when_no_subscriptions", "maxInactiveDurationSeconds": 1, "deleteWhileInactive": true });
    east.producer("t").send_many(5);
    east.put(&format!("{TOPICS}/unused"), "").expect(204);
    east.set_policy("inactiveTopicPolicies", inactive);
    wait_until("the unused topic to go", || {
        !east.get(TOPICS).body.contains("unused")
    });
    assert_eq!(east.replicator("t", "west")["replicationBacklog"], 5);
    east.set_policy("messageTTL", json!(1));
    wait_until("the backlog to expire, and its topic to go", || {
        east.get(TOPICS).body == "[]"
    });
}
