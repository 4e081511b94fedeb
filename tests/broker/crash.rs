//! What the broker confirmed outlives SIGKILL.

use std::{thread, time::Duration};

use crate::{
    load::{Consumed, Publisher, audit, unacked},
    support::*,
};

fn survives_twenty_kills(bookies: u32) {
    let mut random = seeded(bookies.into());
    let mut broker = Setup::default()
        .bookies(bookies)
        .entries_per_ledger(150)
        .set("managedLedgerCursorMaxEntriesPerLedger", 10)
        .start();
    broker.create_subscription("t", "keep");
    let mut published = Vec::new();
    let mut consumed = Consumed::default();
    let mut stored = Vec::new();
    for round in 1..=20 {
        let consumer = consumed.resume(&broker, "t", "work", random.fork());
        let publishers = [(); 2].map(|()| Publisher::start(&broker, "t"));
        // Some kills land on the first writes, while ledgers are still being created.
        publishers[0].await_receipts(random.usize(..300).saturating_sub(50));
        thread::sleep(Duration::from_micros(random.u64(..5000)));
        broker.kill();
        published.extend(publishers.map(Publisher::finish));
        consumed = consumer.join().unwrap();
        broker.start_again();

        if random.u8(..3) == 0 {
            let mut connection = broker.connect();
            connection.send(Producer::command("t"));
            thread::sleep(Duration::from_micros(random.u64(..10_000)));
            // This one lands on the topic's recovery.
            broker.crash_and_restart();
        }
        if round % 5 == 0 {
            let now = audit(&broker, "t", &published);
            assert!(now.starts_with(&stored), "history changed");
            stored = now;
        }
    }
    let ledgers = stored.chunk_by(|a, b| a.ledger == b.ledger);
    assert!(
        ledgers.filter(|ledger| ledger.len() == 150).count() > 5,
        "too few rollovers"
    );
    consumed.audit(&broker, "t", "work", &stored);
}

#[test]
fn confirmed_sends_and_acks_survive_twenty_kills_on_one_bookie() {
    survives_twenty_kills(1);
}

#[test]
fn confirmed_sends_and_acks_survive_twenty_kills_on_three_bookies() {
    survives_twenty_kills(3);
}

#[test]
fn acks_without_a_receipt_are_kept_after_a_second() {
    let mut broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let ids = broker.producer("t").send_many(100);
    consumer.read_through(ids[99]);
    for &id in ids.iter().filter(|&&id| id != ids[40]) {
        consumer.ack_without_receipt([id]);
    }
    wait_until("the backlog to fall", || broker.backlog("t", "s") == 1);
    // The promised second, and half a second for a busy machine. Only time can show this promise.
    thread::sleep(Duration::from_millis(1500));
    broker.crash_and_restart();
    assert_eq!(numbers(&unacked(&broker, "t", "s")), [40]);
}

#[test]
fn fifteen_thousand_ack_holes_survive() {
    let mut broker = Setup::default().entries_per_ledger(7001).start();
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let ids = broker.producer("t").send_many(30_000);
    consumer.read_through(ids[29_999]);
    for chunk in ids.chunks(1000) {
        consumer.ack(chunk.iter().copied().step_by(2));
    }
    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        assert_eq!(broker.backlog("t", "s"), 15_000);
        let left = numbers(&unacked(&broker, "t", "s"));
        assert!(
            left.iter().copied().eq((1..30_000).step_by(2)),
            "{} returned",
            left.len()
        );
    }
}

#[test]
fn batch_index_acks_survive() {
    let mut broker = Broker::start();
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    let ids = broker
        .producer("t")
        .send_all([4, 70, 4].map(Outgoing::batch));
    consumer.read_through(ids[2]);
    consumer.ack([
        ids[0].leaving(&[0b1010]),
        ids[1].leaving(&[i64::MIN, 0b10_0001]),
    ]);
    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let left = unacked(&broker, "t", "s");
        let sets: Vec<_> = left
            .into_iter()
            .map(|entry| entry.command.ack_set)
            .collect();
        assert_eq!(sets, [vec![0b1010], vec![i64::MIN, 0b10_0001], vec![]]);
    }
}

#[test]
fn redelivery_counts_never_go_down() {
    let mut broker = Broker::start();
    broker.create_subscription("t", "s");
    let id = broker.producer("t").send("poison");
    let mut count = 0;
    for crash in [false, true, false] {
        let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
        consumer.flow(10);
        assert_eq!(consumer.receive().command.redelivery_count(), count);
        for _ in 0..2 {
            consumer.redeliver(&[id]);
            count += 1;
            assert_eq!(consumer.receive().command.redelivery_count(), count);
        }
        if crash {
            broker.crash_and_restart();
        } else {
            broker.restart();
        }
    }
    let mut consumer = broker.consumer(Subscribe::shared("t", "s"));
    consumer.flow(1);
    assert_eq!(consumer.receive().command.redelivery_count(), 6);
}

#[test]
fn a_new_subscription_a_seek_and_an_unsubscribe_survive() {
    let mut broker = Broker::start();
    let mut rewound = broker.consumer(Subscribe::exclusive("t", "rewound"));
    let mut removed = broker.consumer(Subscribe::exclusive("t", "removed"));
    let ids = broker.producer("t").send_many(5);
    rewound.read_through(ids[4]);
    rewound.ack_through(ids[4]);
    crate::readers::seek(&mut rewound, ids[2]);
    removed.unsubscribe(false).unwrap();
    let _late =
        broker.consumer(Subscribe::exclusive("t", "late").with(|s| s.initial_position = None));
    broker.crash_and_restart();

    let stats = broker.stats("t");
    let names: Vec<_> = stats["subscriptions"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["late", "rewound"]);
    assert_eq!(broker.backlog("t", "late"), 0);
    assert_eq!(numbers(&unacked(&broker, "t", "rewound")), [2, 3, 4]);
}
