//! A transaction is all or nothing, wherever SIGKILL falls.

use std::{thread, time::Duration};

use crate::{
    client::*,
    support::{proto::ServerError::*, *},
};

/// Acknowledges the first message of `in`, and sends to `a` and `b`. `between` runs after each step.
fn work(broker: &mut Broker, timeout_ms: u64, text: &str, between: fn(&mut Broker)) -> Txn {
    let id = broker.producer("in").send(text);
    let txn = Coordinator::of(broker).try_begin(5, timeout_ms).unwrap();
    between(broker);
    let mut coordinator = Coordinator::of(broker);
    coordinator.add_subscription(txn, "in", "s").unwrap();
    coordinator.add_topic(txn, "a").unwrap();
    coordinator.add_topic(txn, "b").unwrap();
    between(broker);
    txn.send(&mut broker.producer("a"), text);
    between(broker);
    txn.send(&mut broker.producer("b"), text);
    let mut consumer = shared(broker, "in");
    assert_eq!(consumer.receive().id, id);
    txn.ack(&mut consumer, id).unwrap();
    consumer.close();
    between(broker);
    txn
}

fn start() -> Broker {
    let broker = enabled().entries_per_ledger(4).start();
    for topic in ["in", "a", "b"] {
        broker.create_subscription(topic, "s");
    }
    broker
}

/// Checks that `text` is in both outputs or else back in the input, and consumes it.
#[track_caller]
fn expect_outcome(broker: &Broker, text: &str, committed: bool) {
    for (topic, holds_it) in [("in", !committed), ("a", committed), ("b", committed)] {
        let mut consumer = shared(broker, topic);
        let deliveries = consumer.receive_exactly(holds_it.into());
        if holds_it {
            assert_eq!(deliveries[0].text(), text);
            consumer.ack(&deliveries);
        }
        consumer.close();
    }
}

#[test]
fn a_transaction_goes_on_after_a_kill_at_every_step() {
    let mut broker = start();
    for commit in [true, false] {
        let txn = work(&mut broker, LONG_MS, "m", Broker::crash_and_restart);
        for topic in ["in", "a", "b"] {
            shared(&broker, topic).expect_nothing();
        }
        Coordinator::of(&broker).end(txn, commit).unwrap();
        broker.crash_and_restart();
        expect_outcome(&broker, "m", commit);
    }
}

#[test]
fn a_kill_during_the_ending_leaves_all_or_nothing() {
    let (mut broker, mut rng) = (start(), seeded(11));
    for round in 0..16 {
        let (text, commit) = (round.to_string(), round % 4 > 0);
        let txn = work(&mut broker, LONG_MS, &text, |_| {});
        let mut connection = broker.connect();
        connection.send(end_command(txn, Some(action(commit))));
        thread::sleep(Duration::from_micros(rng.u64(..1 << round)));
        broker.crash_and_restart();
        // A client that has given up: the abort is refused only if the commit was recorded.
        let aborted = Coordinator::of(&broker).abort(txn);
        assert!(
            aborted.is_ok() || (commit && aborted == Err(InvalidTxnStatus)),
            "{aborted:?}"
        );
        wait_until("the ending", || broker.get(&txn.admin_path()).status == 404);
        expect_outcome(&broker, &text, aborted.is_err());
    }
}

#[test]
fn a_timeout_runs_on_after_a_kill() {
    let mut broker = start();
    let txn = work(&mut broker, 8000, "m", |_| {});
    broker.crash_and_restart();
    wait_until("the timeout", || {
        broker.get(&txn.admin_path()).status == 404
    });
    expect_outcome(&broker, "m", false);
}

#[test]
fn disabling_the_coordinator_aborts_what_it_left_open() {
    let mut broker = start();
    work(&mut broker, LONG_MS, "m", |_| {});
    broker.producer("a").send("held");
    broker.setup.change("transactionCoordinatorEnabled", false);
    broker.crash_and_restart();
    expect(&mut shared(&broker, "a"), &["held"]);
    expect(&mut shared(&broker, "in"), &["m"]);
}

#[test]
fn an_open_transaction_keeps_its_messages_from_trimming() {
    let mut broker = enabled().entries_per_ledger(2).start();
    let txn = Coordinator::of(&broker).begin(&["t"]);
    let mut producer = broker.producer("t");
    let first = txn.send(&mut producer, "first");
    producer.send_many(10);
    broker.crash_and_restart();
    let mut reader = broker.consumer(Subscribe::reader("t", Id::EARLIEST));
    reader.flow(100);
    reader.expect_nothing();
    Coordinator::of(&broker).commit(txn).unwrap();
    assert_eq!(reader.receive_exactly(11)[0].id, first);
}
