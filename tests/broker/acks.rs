//! Acknowledgements and redelivery.

use crate::{
    dispatch::ready,
    load::unacked,
    support::{proto::*, *},
};

fn counts(deliveries: &[Delivery]) -> Vec<(u64, u32)> {
    let count = |delivery: &Delivery| (delivery.number(), delivery.command.redelivery_count());
    deliveries.iter().map(count).collect()
}

#[test]
fn cumulative_and_individual_acks_combine_across_ledgers() {
    let broker = Setup::default().entries_per_ledger(3).start();
    let mut consumer = ready(&broker, Subscribe::exclusive("t", "s"), 100);
    let ids = broker.producer("t").send_many(10);
    consumer.receive_many(10);
    consumer.ack([ids[8], ids[2], ids[5], ids[8]]);
    consumer.ack_through(ids[4]);
    // A late, smaller cumulative ack takes nothing back.
    consumer.ack_through(ids[1]);
    assert_eq!(broker.backlog("t", "s"), 3);
    consumer.redeliver(&[]);
    assert_eq!(numbers(&consumer.receive_exactly(3)), [6, 7, 9]);
}

#[test]
fn a_cumulative_ack_does_nothing_on_shared_and_key_shared() {
    let broker = Broker::start();
    for (topic, subscribe) in [
        ("a", Subscribe::shared("a", "s")),
        ("b", Subscribe::key_shared("b", "s")),
    ] {
        let mut consumer = ready(&broker, subscribe, 10);
        let ids = broker.producer(topic).send_many(3);
        consumer.receive_many(3);
        consumer.request_cumulative_ack(ids[2]);
        consumer.close();
        assert_eq!(numbers(&unacked(&broker, topic, "s")), [0, 1, 2]);
    }
}

#[test]
fn an_ack_is_answered_only_if_it_has_a_request_id_and_zero_is_one() {
    let broker = Broker::start();
    let mut consumer = ready(&broker, Subscribe::shared("t", "s"), 10);
    let ids = broker.producer("t").send_many(2);
    consumer.receive_many(2);
    consumer.connection.send(CommandAck {
        consumer_id: 99,
        ..Consumer::ack_command([ids[0]])
    });
    consumer.connection.send(CommandFlow {
        consumer_id: 99,
        message_permits: 1,
    });
    consumer.connection.send(CommandAck {
        request_id: Some(0),
        ..Consumer::ack_command([ids[1]])
    });
    let response = consumer.connection.answer(0).unwrap().ack_response.unwrap();
    assert_eq!((response.consumer_id, response.error), (Consumer::ID, None));
    assert_eq!(broker.backlog("t", "s"), 1);

    consumer.ack_without_receipt([ids[0]]);
    consumer.ack([ids[1]]);
    assert_eq!(broker.backlog("t", "s"), 0);
    assert!(consumer.connection.inbox.is_empty());
}

#[test]
fn batch_index_acks_add_up_and_only_the_remainder_costs_permits() {
    let broker = Broker::start();
    for (topic, subscribe) in [
        ("a", Subscribe::shared("a", "s")),
        ("b", Subscribe::exclusive("b", "s")),
    ] {
        let mut consumer = ready(&broker, subscribe, 15);
        let ids = broker.producer(topic).send_all([5; 3].map(Outgoing::batch));
        assert!(
            consumer
                .receive_many(3)
                .iter()
                .all(|entry| entry.command.ack_set.is_empty())
        );
        consumer.ack([ids[0].leaving(&[0b11100])]);
        consumer.ack([ids[0].leaving(&[0b01111])]);
        consumer.redeliver(&[]);
        // Two permits pay for the remainder, so the third lets the next batch through.
        consumer.flow(3);
        let again = consumer.receive_exactly(2);
        assert_eq!(numbers(&again), [0, 1]);
        assert_eq!(again[0].command.ack_set, [0b01100]);

        consumer.ack([ids[0].leaving(&[0b10011])]);
        assert_eq!(broker.backlog(topic, "s"), 2);
        consumer.ack([MessageIdData {
            batch_index: Some(1),
            ..ids[1].into()
        }]);
        consumer.close();
        assert_eq!(numbers(&unacked(&broker, topic, "s")), [2]);
    }
}

#[test]
fn a_cumulative_ack_within_a_batch_covers_earlier_entries_and_part_of_this_one() {
    let broker = Broker::start();
    let mut consumer = ready(&broker, Subscribe::exclusive("t", "s"), 100);
    let ids = broker.producer("t").send_all([4; 3].map(Outgoing::batch));
    consumer.receive_many(3);
    consumer.ack_through(ids[1].leaving(&[0b1100]));
    consumer.close();
    let left = unacked(&broker, "t", "s");
    assert_eq!(numbers(&left), [1, 2]);
    assert_eq!(left[0].command.ack_set, [0b1100]);
}

#[test]
fn with_batch_index_acks_off_a_partly_acked_batch_returns_whole() {
    let broker = Setup::default()
        .set("acknowledgmentAtBatchIndexLevelEnabled", false)
        .start();
    let mut consumer = ready(&broker, Subscribe::shared("t", "s"), 100);
    let id = broker.producer("t").send(Outgoing::batch(4));
    consumer.receive();
    consumer.ack([id.leaving(&[0b1000])]);
    consumer.redeliver(&[id]);
    assert!(consumer.receive().command.ack_set.is_empty());
}

#[test]
fn acks_past_the_end_swallow_no_later_message() {
    let mut broker = Setup::default().entries_per_ledger(4).start();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    let mut producer = broker.producer("t");
    let last = producer.send("x");
    consumer.ack([last]);
    let mut future = vec![
        Id { entry: 1, ..last },
        Id { entry: 3, ..last },
        Id {
            entry: 1 << 40,
            ..last
        },
        Id::LATEST,
    ];
    future.extend((1..5).map(|ahead| Id {
        ledger: last.ledger + ahead,
        entry: 0,
    }));
    for id in future {
        consumer.request_ack(Consumer::ack_command([id]));
        consumer.request_ack(Consumer::ack_command([id.leaving(&[2])]));
        consumer.request_cumulative_ack(id);
    }
    producer.send_many(10);
    consumer.flow(100);
    assert!(numbers(&consumer.receive_exactly(10)).into_iter().eq(1..11));
    broker.crash_and_restart();
    let left = unacked(&broker, "t", "s");
    assert!(numbers(&left).into_iter().eq(1..11));
    assert!(left.iter().all(|entry| entry.command.ack_set.is_empty()));
}

#[test]
fn a_negative_ack_raises_the_redelivery_count_but_a_disconnect_does_not() {
    let broker = Broker::start();
    for (topic, subscribe) in [
        ("a", Subscribe::shared("a", "s")),
        ("b", Subscribe::key_shared("b", "s")),
    ] {
        let mut consumer = ready(&broker, subscribe.clone(), 100);
        let ids = broker
            .producer(topic)
            .send_all(vec![Outgoing::keyed("k"); 3]);
        assert_eq!(
            counts(&consumer.receive_exactly(3)),
            [(0, 0), (1, 0), (2, 0)]
        );
        consumer.ack([ids[0]]);
        consumer.redeliver(&[ids[0], ids[2], ids[2], Id::LATEST]);
        assert_eq!(counts(&consumer.receive_exactly(1)), [(2, 1)]);
        consumer.redeliver(&[]);
        assert_eq!(counts(&consumer.receive_exactly(2)), [(1, 1), (2, 2)]);
        drop(consumer);
        let mut next = ready(&broker, subscribe, 100);
        assert_eq!(counts(&next.receive_exactly(2)), [(1, 1), (2, 2)]);
    }
}

#[test]
fn another_consumer_may_ack_what_one_holds() {
    let broker = Setup::default()
        .set("maxUnackedMessagesPerConsumer", 2)
        .start();
    let mut holder = ready(&broker, Subscribe::shared("t", "s"), 100);
    let mut other = broker.consumer(Subscribe::shared("t", "s"));
    broker.producer("t").send_many(4);
    other.ack(&holder.receive_exactly(2));
    assert_eq!(numbers(&holder.receive_exactly(2)), [2, 3]);
    holder.close();
    other.flow(100);
    assert_eq!(numbers(&other.receive_exactly(2)), [2, 3]);
}

#[test]
fn messages_carry_the_consumer_epoch_in_force_if_the_client_gave_one() {
    let broker = Broker::start();
    let mut plain = ready(&broker, Subscribe::exclusive("t", "plain"), 100);
    let with_epoch = Subscribe::exclusive("t", "s").with(|s| s.consumer_epoch = Some(3));
    let mut consumer = ready(&broker, with_epoch, 100);
    let ids = broker.producer("t").send_many(2);
    let epochs = |consumer: &mut Consumer| {
        let deliveries = consumer.receive_exactly(2);
        assert_eq!(numbers(&deliveries), [0, 1]);
        [0, 1].map(|index| deliveries[index].command.consumer_epoch)
    };
    assert_eq!(epochs(&mut plain), [None; 2]);
    assert_eq!(epochs(&mut consumer), [Some(3); 2]);
    // On Exclusive, naming one message still brings back all, to keep the order.
    consumer
        .connection
        .send(CommandRedeliverUnacknowledgedMessages {
            consumer_id: Consumer::ID,
            message_ids: vec![ids[1].into()],
            consumer_epoch: Some(4),
        });
    assert_eq!(epochs(&mut consumer), [Some(4); 2]);
}
