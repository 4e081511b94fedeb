//! What is kept of consumed messages, and for how long.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::*;

fn consume(broker: &Broker, topic: &str, last: Id) {
    let mut consumer = broker.consumer(Subscribe::exclusive(topic, "s"));
    consumer.ack_through(last);
    consumer.close();
}

#[test]
fn idle_topics_give_the_disk_back_when_their_retention_ends() {
    let mut broker = small_segments().start();
    broker.set_shared("retention", retention(1, -1));
    let start = Instant::now();
    for topic in ["unloaded", "loaded"] {
        broker.create_subscription(topic, "s");
        consume(&broker, topic, *broker.fill(topic, 25).last().unwrap());
        if topic == "unloaded" {
            broker.crash_and_restart();
        }
    }
    while start.elapsed() < Duration::from_secs(50) {
        let kept = broker.storage_size("loaded") >= 25 * MIB && broker.mebibytes_on_disk() >= 50;
        assert!(kept || start.elapsed() >= Duration::from_secs(60));
        thread::sleep(Duration::from_secs(1));
    }
    wait_until("disk use to fall", || broker.mebibytes_on_disk() < 15);
    assert!(!broker.is_loaded("unloaded"));
    assert_eq!(
        ["loaded", "unloaded"].map(|it| broker.storage_size(it)),
        [0, 0]
    );
}

#[test]
fn retention_by_size_keeps_the_newest() {
    let broker = small_segments()
        .set("managedLedgerMaxSizePerLedgerMbytes", 2)
        .start();
    broker.set_shared("retention", retention(-1, -1));
    let ids = broker.fill("t", 40);
    assert!(broker.mebibytes_on_disk() >= 40);
    broker.unload("t");
    broker.set_own("t", "retention", retention(-1, 5));
    wait_until("disk use to fall", || broker.mebibytes_on_disk() < 20);
    assert!(!broker.is_loaded("t"));
    let kept = Vec::from_iter(broker.read_all("t").iter().map(|entry| entry.id));
    assert!(
        (20..=28).contains(&kept.len()) && ids.ends_with(&kept),
        "{kept:?}"
    );
}

#[test]
fn a_topic_never_loads_without_its_own_retention() {
    let mut broker = (Setup::default().entries_per_ledger(10))
        .set("retentionCheckIntervalInSeconds", 1)
        .start();
    for topic in ["kept", "dropped"] {
        broker.create_subscription(topic, "s");
    }
    broker.set_own("kept", "retention", retention(-1, -1));
    for topic in ["kept", "dropped"] {
        consume(&broker, topic, broker.producer(topic).send_many(100)[99]);
    }
    for _ in 0..5 {
        broker.crash_and_restart();
        assert_eq!(broker.backlog("kept", "s"), 0);
    }
    wait_until("the other topic to be trimmed", || {
        broker.storage_size("dropped") == 0
    });
    assert_eq!(broker.read_all("kept").len(), 100);

    broker
        .delete(&format!("{TOPICS}/kept/retention"))
        .expect(204);
    wait_until("the namespace's policy to act", || {
        broker.storage_size("kept") == 0
    });
}
