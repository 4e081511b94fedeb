//! Failover: one active consumer for each topic or partition, and everyone knows who.

use std::time::{Duration, Instant};

use crate::{
    dispatch::{gather, ready},
    support::{proto::base_command::Type, *},
};

const DELAY: &str = "activeConsumerFailoverDelayTimeMillis";

fn next_state(consumer: &mut Consumer) -> bool {
    let frame = consumer.connection.take(Type::ActiveConsumerChange);
    frame.command.active_consumer_change.unwrap().is_active()
}

fn await_state(consumer: &mut Consumer, active: bool) {
    while next_state(consumer) != active {}
}

#[test]
fn the_standby_takes_over_in_order_from_the_first_unacked_message() {
    let broker = Broker::start();
    let mut active = ready(&broker, Subscribe::failover("t", "s").named("z"), 100);
    assert!(next_state(&mut active));
    let mut standby = ready(
        &broker,
        Subscribe::failover("t", "s").named("a").priority(1),
        100,
    );
    assert!(!next_state(&mut standby));

    let ids = broker.producer("t").send_many(8);
    assert!(numbers(&active.receive_exactly(8)).into_iter().eq(0..8));
    standby.expect_nothing();
    active.ack_through(ids[2]);
    active.ack([ids[5]]);
    drop(active);
    assert!(next_state(&mut standby));
    assert_eq!(numbers(&standby.receive_exactly(4)), [3, 4, 6, 7]);
}

#[test]
fn a_better_consumer_takes_over_after_the_delay() {
    let broker = Setup::default().set(DELAY, 300).start();
    let mut old = ready(
        &broker,
        Subscribe::failover("t", "s").named("a").priority(1),
        100,
    );
    assert!(next_state(&mut old));
    let mut producer = broker.producer("t");
    let ids = producer.send_many(3);
    old.receive_many(3);
    old.ack([ids[0]]);

    let joined = Instant::now();
    let mut new = ready(&broker, Subscribe::failover("t", "s").named("b"), 100);
    assert_eq!(new.receive().number(), 1);
    assert!(joined.elapsed() >= Duration::from_millis(295));
    await_state(&mut new, true);
    await_state(&mut old, false);
    producer.send("x");
    assert_eq!(numbers(&new.receive_exactly(2)), [2, 3]);
    old.expect_nothing();
}

#[test]
fn partitions_are_spread_by_consumer_name_whatever_the_order_of_joining() {
    let broker = Setup::default().set(DELAY, 0).start();
    broker
        .put("/admin/v2/persistent/public/default/t/partitions", "4")
        .expect(204);
    for partition in 0..4 {
        let topic = format!("t-partition-{partition}");
        let [mut c, mut a, mut b] = ["c", "a", "b"]
            .map(|name| ready(&broker, Subscribe::failover(&topic, "s").named(name), 10));
        let expected = ["a", "b", "c"][partition % 3];
        wait_until("the active consumer", || {
            broker.stats(&topic)["subscriptions"]["s"]["activeConsumerName"] == expected
        });
        broker.producer(&topic).send_many(3);
        let shares = gather([&mut a, &mut b, &mut c], 3);
        assert_eq!(numbers(&shares[partition % 3]), [0, 1, 2]);

        for (index, consumer) in [a, b, c].iter_mut().enumerate() {
            let mut state = next_state(consumer);
            while consumer.connection.has(Type::ActiveConsumerChange) {
                state = next_state(consumer);
            }
            assert_eq!(state, index == partition % 3);
        }
    }
}

#[test]
fn on_a_plain_topic_the_order_of_joining_does_not_choose_the_active_consumer() {
    let broker = Setup::default().set(DELAY, 0).start();
    let mut producer = broker.producer("t");
    let join = |subscription, name| {
        ready(
            &broker,
            Subscribe::failover("t", subscription).named(name),
            10,
        )
    };
    let [mut a1, mut b1] = ["a", "b"].map(|name| join("one", name));
    let [mut b2, mut a2] = ["b", "a"].map(|name| join("two", name));
    producer.send_many(3);
    let one = gather([&mut a1, &mut b1], 3).map(|share| share.len());
    let two = gather([&mut a2, &mut b2], 3).map(|share| share.len());
    assert!(one.contains(&3));
    assert_eq!(one, two);
}
