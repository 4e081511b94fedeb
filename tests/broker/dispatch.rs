//! Who may subscribe, and who gets how much: permits, priorities and unacked limits.

use crate::support::{
    proto::{base_command::Type, *},
    *,
};

/// What each consumer gets, once they have `total` entries between them and no more follow.
#[track_caller]
pub fn gather<const N: usize>(
    mut consumers: [&mut Consumer; N],
    total: usize,
) -> [Vec<Delivery>; N] {
    let mut shares = [(); N].map(|()| Vec::new());
    let mut poll = || {
        for (consumer, share) in consumers.iter_mut().zip(&mut shares) {
            share.extend(consumer.arrived());
        }
        shares.iter().map(Vec::len).sum::<usize>()
    };
    wait_until(&format!("{total} entries"), || poll() >= total);
    assert_eq!(poll(), total);
    shares
}

/// A consumer whose permits have reached the topic.
pub fn ready(broker: &Broker, subscribe: Subscribe, permits: u32) -> Consumer {
    let mut consumer = broker.consumer(subscribe);
    consumer.flow(permits);
    consumer.last_id();
    consumer
}

#[test]
fn permits_count_messages_and_overdraft_is_one_batch() {
    let broker = Broker::start();
    for (topic, subscribe) in [
        (
            "exclusive",
            Subscribe::exclusive as fn(&str, &str) -> Subscribe,
        ),
        ("failover", Subscribe::failover),
        ("shared", Subscribe::shared),
        ("key-shared", Subscribe::key_shared),
    ] {
        let mut consumer = broker.consumer(subscribe(topic, "s"));
        broker
            .producer(topic)
            .send_all([10; 5].map(Outgoing::batch));
        consumer.expect_nothing();
        consumer.flow(11);
        assert_eq!(numbers(&consumer.receive_exactly(2)), [0, 1], "{topic}");
        consumer.flow(9);
        consumer.expect_nothing();
        consumer.flow(1);
        assert_eq!(numbers(&consumer.receive_exactly(1)), [2], "{topic}");
        consumer.flow(u32::MAX);
        consumer.flow(u32::MAX);
        assert_eq!(numbers(&consumer.receive_exactly(2)), [3, 4], "{topic}");
    }
}

#[test]
fn an_idle_shared_consumer_holds_one_batch_and_starves_no_one() {
    let broker = Broker::start();
    let mut idle = ready(&broker, Subscribe::shared("t", "s"), 5);
    let mut working = ready(&broker, Subscribe::shared("t", "s"), 5);
    broker.producer("t").send_all([50; 20].map(Outgoing::batch));
    let mut work = || {
        let delivery = working.receive();
        working.ack([&delivery]);
        working.flow(50);
        delivery.number()
    };
    let mut done: Vec<_> = (0..19).map(|_| work()).collect();
    let held = idle.receive_exactly(1)[0].number();
    idle.close();
    done.push(work());
    assert_eq!(done[19], held);
    done.sort();
    assert!(done.into_iter().eq(0..20));
    assert_eq!(broker.backlog("t", "s"), 0);
}

#[test]
fn shared_consumers_take_turns_and_a_lower_priority_gets_only_the_overflow() {
    let broker = Broker::start();
    let mut low = ready(&broker, Subscribe::shared("t", "s").priority(1), 100);
    let mut a = ready(&broker, Subscribe::shared("t", "s"), 10);
    let mut b = ready(&broker, Subscribe::shared("t", "s"), 10);
    let mut producer = broker.producer("t");
    let mut counts = [0; 3];
    for _ in 0..10 {
        producer.send("x");
        for (count, share) in counts.iter_mut().zip(gather([&mut a, &mut b, &mut low], 1)) {
            *count += share.len();
        }
    }
    assert_eq!(counts, [5, 5, 0]);
    producer.send_many(15);
    let [a, b, low] = gather([&mut a, &mut b, &mut low], 15);
    assert_eq!((a.len(), b.len()), (5, 5));
    assert_eq!(numbers(&low), [20, 21, 22, 23, 24]);
}

#[test]
fn a_consumer_at_its_unacked_limit_waits_and_keeps_its_permits() {
    let broker = Setup::default()
        .set("maxUnackedMessagesPerConsumer", 10)
        .start();
    let mut shared = ready(&broker, Subscribe::shared("t", "shared"), 10);
    let mut keyed = ready(&broker, Subscribe::key_shared("t", "keyed"), 10);
    let mut exclusive = ready(&broker, Subscribe::exclusive("t", "exclusive"), 100);
    broker.producer("t").send_all([2; 15].map(Outgoing::batch));
    exclusive.receive_exactly(15);
    for consumer in [&mut shared, &mut keyed] {
        let held = consumer.receive_exactly(5);
        consumer.flow(100);
        consumer.expect_nothing();
        consumer.ack(&held);
        assert_eq!(numbers(&consumer.receive_exactly(5)), [5, 6, 7, 8, 9]);
    }
    let mut other = ready(&broker, Subscribe::shared("t", "shared"), 100);
    assert_eq!(numbers(&other.receive_exactly(5)), [10, 11, 12, 13, 14]);
}

#[test]
fn a_subscription_at_its_unacked_limit_sends_only_redeliveries() {
    let broker = Setup::default()
        .set("maxUnackedMessagesPerSubscription", 10)
        .start();
    let mut a = ready(&broker, Subscribe::shared("t", "s"), 6);
    let ids = broker.producer("t").send_many(30);
    a.receive_exactly(6);
    let mut b = ready(&broker, Subscribe::shared("t", "s"), 100);
    assert_eq!(numbers(&b.receive_exactly(4)), [6, 7, 8, 9]);
    a.redeliver(&[ids[2]]);
    assert_eq!(numbers(&b.receive_exactly(1)), [2]);
    b.ack(ids[..10].iter().copied());
    assert!(numbers(&b.receive_exactly(10)).into_iter().eq(10..20));
}

#[test]
fn an_exclusive_subscription_is_busy_until_its_consumer_leaves() {
    let broker = Broker::start();
    let mut first = ready(&broker, Subscribe::exclusive("t", "s"), 10);
    let ids = broker.producer("t").send_many(3);
    first.receive_many(3);
    first.ack([ids[1]]);

    let contend = || broker.try_consumer(Subscribe::exclusive("t", "s"));
    let refusal = first.connection.alive_during(contend).err().unwrap();
    assert_eq!(refusal.code, ServerError::ConsumerBusy);

    drop(first);
    let mut next = contend().unwrap();
    next.flow(10);
    assert_eq!(numbers(&next.receive_exactly(2)), [0, 2]);
}

#[test]
fn the_type_changes_only_while_no_consumer_is_attached() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    let ids = broker.producer("t").send_all(vec![Outgoing::keyed("k"); 5]);
    let types = [
        Subscribe::shared,
        Subscribe::failover,
        Subscribe::key_shared,
        Subscribe::exclusive,
    ]
    .map(|of| of("t", "s"));
    for (round, subscribe) in types.iter().enumerate() {
        let mut consumer = ready(&broker, subscribe.clone(), 10);
        assert!(
            numbers(&consumer.receive_exactly(5 - round))
                .into_iter()
                .eq(round as u64..5)
        );
        let contend = || broker.try_consumer(types[(round + 1) % 4].clone());
        let refusal = consumer.connection.alive_during(contend).err().unwrap();
        assert_eq!(refusal.code, ServerError::ConsumerBusy);
        consumer.ack([ids[round]]);
        consumer.close();
    }
}

#[test]
fn the_initial_position_counts_only_when_a_subscription_is_created() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    let first = producer.send("before");
    let latest = Subscribe::exclusive("t", "s").with(|s| {
        s.initial_position = None;
        s.start_message_id = Some(first.into());
    });
    broker.consumer(latest).close();
    producer.send("after");
    let mut consumer = ready(&broker, Subscribe::exclusive("t", "s"), 10);
    assert_eq!(consumer.receive_exactly(1)[0].text(), "after");
}

#[test]
fn unsubscribing_needs_force_while_others_are_attached() {
    let broker = Broker::start();
    let mut a = ready(&broker, Subscribe::shared("t", "s"), 10);
    let ids = broker.producer("t").send_many(2);
    a.receive_many(2);
    a.ack(ids);
    let mut b = broker.consumer(Subscribe::shared("t", "s"));
    a.unsubscribe(false).unwrap_err();
    broker.producer("t").send("still attached");
    assert_eq!(a.receive().text(), "still attached");

    a.unsubscribe(true).unwrap();
    let close = b
        .connection
        .take(Type::CloseConsumer)
        .command
        .close_consumer
        .unwrap();
    assert_eq!(
        (close.consumer_id, close.request_id as i64),
        (Consumer::ID, -1)
    );
    assert_eq!(broker.stats("t")["subscriptions"], serde_json::json!({}));
    assert_eq!(
        a.unsubscribe(false).unwrap_err().code,
        ServerError::MetadataError
    );

    a.subscribe(Subscribe::exclusive("t", "s")).unwrap();
    a.flow(10);
    a.receive_exactly(3);
}

#[test]
fn many_consumers_and_producers_share_one_connection() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    for consumer_id in 0..5 {
        let subscribe = Subscribe::exclusive("t", &format!("s{consumer_id}")).0;
        let connection = &mut producer.connection;
        connection
            .request(|request_id| CommandSubscribe {
                consumer_id,
                request_id,
                ..subscribe
            })
            .unwrap();
        connection.send(CommandFlow {
            consumer_id,
            message_permits: 20,
        });
    }
    producer.send_many(20);
    let mut received = vec![Vec::new(); 5];
    for _ in 0..100 {
        let delivery = Delivery::from(producer.connection.take(Type::Message));
        received[delivery.command.consumer_id as usize].push(delivery.number());
    }
    assert_eq!(received, vec![Vec::from_iter(0..20); 5]);
}
