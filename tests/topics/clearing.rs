//! Trimming and truncating.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::{
    compact, ledgers, read, script,
    support::{Broker, Id, Outgoing, Setup, Subscribe},
    transactions::{Coordinator, enabled},
};

const KEEP_ALL: &str =
    r#"204 POST @/retention {"retentionTimeInMinutes":-1,"retentionSizeInMB":-1}"#;

#[test]
fn trimming_takes_consumed_ledgers_that_retention_does_not_keep() {
    let broker = Setup::default().entries_per_ledger(2).start();
    script(&broker, KEEP_ALL);
    script(&broker, "204 PUT ~/t/partitions 2");
    let topic = "t-partition-1";
    let mut consumer = broker.consumer(Subscribe::exclusive(topic, "s"));
    // Without a trim it would hold the consumed ledgers for the grace period.
    let _reader = broker.consumer(Subscribe::reader(topic, Id::EARLIEST));
    let ids = broker.producer(topic).send_many(7);
    consumer.ack_through(ids[2]);
    script(&broker, "204 POST ~/t/trim");
    assert_eq!(ledgers(&broker, topic, "entries"), [2, 2, 2, 1]);

    script(&broker, "204 DELETE @/retention");
    consumer.ack_without_receipt([ids[3]]);
    consumer.last_id();
    assert_eq!(ledgers(&broker, topic, "entries"), [2, 2, 2, 1]);
    script(&broker, "204 POST ~/t/trim");
    let stored = read(&broker, "~/t-partition-1/internal-info");
    assert_eq!(stored["ledgers"][0]["ledgerId"], ids[4].ledger);
    assert_eq!(broker.backlog(topic, "s"), 3);
    script(
        &broker,
        "404 POST ~/none/trim\n204 PUT ^/t\n405 POST ^/t/trim",
    );
}

#[test]
fn truncating_drops_everything_under_live_clients_and_for_good() {
    let mut broker = Setup::default().entries_per_ledger(4).start();
    script(&broker, KEEP_ALL);
    script(
        &broker,
        "
        204 POST @/deduplication true
        204 PUT ~/t/partitions 2
        204 PUT ~/t/subscription/idle
        ",
    );
    let topics = ["t-partition-0", "t-partition-1"];
    let mut consumer = broker.consumer(Subscribe::key_shared(topics[0], "live"));
    let mut producers = topics.map(|topic| broker.producer(topic));
    for producer in &mut producers {
        producer.send_all(["a", "b"].map(Outgoing::keyed));
        producer.send_all([5, 5, 5, 5].map(Outgoing::batch));
    }
    consumer.flow(1);
    consumer.receive();
    compact(&broker, topics[1]);
    // This makes the topic hold all that it has not compacted.
    script(&broker, "204 PUT @/compactionThreshold 1000000000");
    script(&broker, "204 DELETE ~/t/truncate");
    for topic in topics {
        assert_eq!(broker.stats(topic)["storageSize"], 0);
        assert_eq!(broker.backlog(topic, "idle"), 0);
    }
    producers[0].next = 100;
    producers[0].send("after");
    consumer.flow(100);
    assert_eq!(consumer.receive_exactly(1)[0].text(), "after");

    broker.crash_and_restart();
    assert_eq!(topics.map(|it| broker.read_all(it).len()), [1, 0]);
    assert_eq!(topics.map(|it| broker.backlog(it, "idle")), [1, 0]);
    assert_eq!(broker.stats(topics[1])["storageSize"], 0);
    script(
        &broker,
        "404 DELETE ~/none/truncate\n204 PUT ^/t\n412 DELETE ^/t/truncate",
    );
}

#[test]
fn truncating_under_load_keeps_every_send_that_follows_it() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    let before = producer.send("x");
    let done = AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = Vec::new();
            while !done.load(Ordering::Relaxed) && sent.len() < 50_000 {
                sent.extend(producer.send_many(50));
            }
            sent.extend(producer.send_many(50));
            sent
        });
        (0..5).for_each(|_| script(&broker, "204 DELETE ~/t/truncate"));
        done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    let last = producer.send("x");
    let mut kept = Vec::from_iter(broker.read_all("t").iter().map(|it| it.id));
    assert_eq!(broker.backlog("t", "s"), kept.len() as u64);
    assert!(kept[0] > before && kept.pop() == Some(last));
    assert!(sent.ends_with(&kept));
}

#[test]
fn truncating_spares_an_open_transaction() {
    let broker = enabled().entries_per_ledger(2).start();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let mut producer = broker.producer("t");
    producer.send_many(2);
    let mut coordinator = Coordinator::of(&broker);
    let txn = coordinator.begin(&["t"]);
    let pending = txn.send(&mut producer, "pending");
    script(&broker, "204 DELETE ~/t/truncate");
    assert_eq!(ledgers(&broker, "t", "ledgerId"), [pending.ledger]);
    coordinator.commit(txn).unwrap();
    consumer.flow(10);
    assert_eq!(consumer.receive_exactly(1)[0].text(), "pending");
}
