//! Readers, seeking, and the last message id.

use crate::{
    dispatch::ready,
    support::{
        proto::{base_command::Type, *},
        *,
    },
};

fn retaining() -> Setup {
    Setup::default()
        .set("defaultRetentionTimeInMinutes", -1)
        .set("defaultRetentionSizeInMB", -1)
        .entries_per_ledger(4)
}

/// Seeks, and checks that CLOSE_CONSUMER comes before SUCCESS, as Java and C++ clients need.
#[track_caller]
fn seek_with(consumer: &mut Consumer, target: CommandSeek) {
    let seek = |request_id| CommandSeek {
        consumer_id: Consumer::ID,
        request_id,
        ..target
    };
    consumer.connection.request(seek).unwrap();
    let close = consumer
        .connection
        .inbox
        .pop_back()
        .and_then(|frame| frame.command.close_consumer);
    let close = close.expect("CLOSE_CONSUMER just before SUCCESS");
    assert_eq!(
        (close.consumer_id, close.request_id as i64),
        (Consumer::ID, -1)
    );
    consumer.connection.inbox.clear();
}

#[track_caller]
pub fn seek(consumer: &mut Consumer, id: impl Into<MessageIdData>) {
    seek_with(
        consumer,
        CommandSeek {
            message_id: Some(id.into()),
            ..Default::default()
        },
    );
}

#[track_caller]
fn seek_time(consumer: &mut Consumer, millis: u64) {
    seek_with(
        consumer,
        CommandSeek {
            message_publish_time: Some(millis),
            ..Default::default()
        },
    );
}

fn resubscribe(consumer: &mut Consumer, subscribe: &Subscribe) {
    consumer.subscribe(subscribe.clone()).unwrap();
    consumer.flow(100);
}

#[track_caller]
fn expect(consumer: &mut Consumer, expected: std::ops::Range<u64>) {
    let expected = Vec::from_iter(expected);
    assert_eq!(numbers(&consumer.receive_exactly(expected.len())), expected);
}

/// What clients work out for `hasMessageAvailable` before they have read anything.
fn has_message_available(consumer: &mut Consumer) -> bool {
    let answer = consumer.last_message_id();
    let last = Id::from(&answer.last_message_id);
    last.entry >= 0 && Id::from(&answer.consumer_mark_delete_position.unwrap()) < last
}

#[test]
fn a_reader_starts_at_the_entry_that_it_names() {
    let broker = retaining().start();
    let mut producer = broker.producer("t");
    let ids = producer.send_many(10);
    let inside_a_batch = Subscribe::reader("t", ids[6])
        .with(|s| s.start_message_id.as_mut().unwrap().batch_index = Some(3));
    let readers = [
        (Subscribe::reader("t", Id::EARLIEST), 0),
        (Subscribe::reader("t", ids[3]), 3),
        (Subscribe::reader("t", ids[4]), 4),
        (
            Subscribe::reader(
                "t",
                Id {
                    entry: -1,
                    ..ids[4]
                },
            ),
            4,
        ),
        (inside_a_batch, 6),
        (Subscribe::reader("t", ids[9]), 9),
        (
            Subscribe::reader(
                "t",
                Id {
                    entry: 1000,
                    ..ids[9]
                },
            ),
            10,
        ),
        (Subscribe::reader("t", Id::LATEST), 10),
    ]
    .map(|(subscribe, first)| (ready(&broker, subscribe, 100), first));
    producer.send("x");
    for (mut reader, first) in readers {
        expect(&mut reader, first..11);
    }
}

#[test]
fn a_reader_may_start_some_seconds_back() {
    let broker = Broker::start();
    broker
        .producer("t")
        .send_all([Outgoing::published_at(1000), Outgoing::new("recent")]);
    let subscribe = Subscribe::reader("t", Id::LATEST)
        .with(|s| s.start_message_rollback_duration_sec = Some(3600));
    expect(&mut ready(&broker, subscribe, 100), 1..2);
}

#[test]
fn a_reader_leaves_no_subscription_and_cannot_share_a_name_with_one() {
    let broker = Broker::start();
    broker.create_subscription("t", "durable");
    let named =
        |name: &str| Subscribe::reader("t", Id::EARLIEST).with(|s| s.subscription = name.into());
    let mut closing = broker.consumer(named("closing"));
    let vanishing = broker.consumer(named("vanishing"));
    for clash in [named("durable"), Subscribe::exclusive("t", "closing")] {
        assert_eq!(
            broker.try_consumer(clash).err().unwrap().code,
            ServerError::NotAllowedError
        );
    }
    closing.close();
    drop(vanishing);
    wait_until("the readers to go", || {
        broker.stats("t")["subscriptions"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["durable"])
    });
}

#[test]
fn a_seek_by_id_delivers_that_entry_next_and_forgets_later_acks() {
    let broker = retaining().start();
    for (topic, subscribe) in [
        ("a", Subscribe::exclusive("a", "s")),
        ("b", Subscribe::failover("b", "s")),
        ("c", Subscribe::shared("c", "s")),
        ("d", Subscribe::key_shared("d", "s")),
    ] {
        let mut consumer = ready(&broker, subscribe.clone(), 100);
        let ids = broker
            .producer(topic)
            .send_all(vec![Outgoing::keyed("k"); 10]);
        consumer.receive_many(10);
        consumer.ack([0, 1, 2, 3, 7].map(|index| ids[index]));
        for (target, first) in [
            (ids[2], 2),
            (ids[8], 8),
            (Id::EARLIEST, 0),
            (Id::LATEST, 10),
            (ids[4], 4),
        ] {
            seek(&mut consumer, target);
            assert_eq!(broker.backlog(topic, "s"), 10 - first);
            resubscribe(&mut consumer, &subscribe);
            expect(&mut consumer, first..10);
        }
    }
}

#[test]
fn a_seek_by_time_finds_the_first_entry_published_at_or_after_it() {
    let mut broker = retaining().start();
    broker
        .producer("t")
        .send_all([10, 20, 30, 40, 40, 40, 50, 60, 70, 80].map(Outgoing::published_at));
    let subscribe = Subscribe::exclusive("t", "s");
    for _ in 0..2 {
        let mut consumer = broker.consumer(subscribe.clone());
        for (millis, first) in [
            (40, 3),
            (41, 6),
            (0, 0),
            (80, 9),
            (81, 10),
            (10, 0),
            (65, 8),
        ] {
            seek_time(&mut consumer, millis);
            resubscribe(&mut consumer, &subscribe);
            expect(&mut consumer, first..10);
        }
        broker.crash_and_restart();
    }
}

#[test]
fn a_seek_into_a_batch_keeps_its_ack_set() {
    let broker = Broker::start();
    let subscribe = Subscribe::exclusive("t", "s");
    let mut consumer = broker.consumer(subscribe.clone());
    let ids = broker.producer("t").send_all([4; 3].map(Outgoing::batch));
    seek(&mut consumer, ids[1].leaving(&[0b1100]));
    resubscribe(&mut consumer, &subscribe);
    let received = consumer.receive_exactly(2);
    assert_eq!(
        (received[0].id, &received[0].command.ack_set[..]),
        (ids[1], &[0b1100][..])
    );
}

#[test]
fn a_seek_past_the_end_swallows_no_later_message() {
    let broker = retaining().start();
    let subscribe = Subscribe::exclusive("t", "s");
    let mut consumer = broker.consumer(subscribe.clone());
    let mut producer = broker.producer("t");
    let mut last = producer.send("x");
    for round in 0..4 {
        match round {
            0 => seek(
                &mut consumer,
                Id {
                    entry: last.entry + 2,
                    ..last
                },
            ),
            1 => seek(
                &mut consumer,
                Id {
                    ledger: last.ledger + 100,
                    entry: 0,
                },
            ),
            2 => seek(&mut consumer, Id::LATEST),
            _ => seek_time(&mut consumer, i64::MAX as u64),
        }
        last = producer.send_many(3)[2];
        resubscribe(&mut consumer, &subscribe);
        expect(&mut consumer, producer.next - 3..producer.next);
    }
}

#[test]
fn a_seek_closes_every_shared_consumer() {
    let broker = Broker::start();
    let subscribe = Subscribe::shared("t", "s");
    let mut other = ready(&broker, subscribe.clone(), 100);
    let mut seeker = broker.consumer(subscribe.clone());
    let ids = broker.producer("t").send_many(5);
    other.receive_many(5);
    seek(&mut seeker, ids[3]);
    other.connection.take(Type::CloseConsumer);
    // Permits start from nothing again.
    other.subscribe(subscribe).unwrap();
    other.expect_nothing();
    other.flow(100);
    expect(&mut other, 3..5);
}

#[test]
fn a_reader_keeps_the_position_of_a_seek_whatever_start_it_names_on_return() {
    let broker = retaining().start();
    let ids = broker
        .producer("t")
        .send_all((0..10).map(|n| Outgoing::published_at(100 + n)));
    let subscribe = Subscribe::reader("t", Id::EARLIEST);
    let mut reader = ready(&broker, subscribe.clone(), 100);
    expect(&mut reader, 0..10);
    seek_time(&mut reader, 107);
    resubscribe(&mut reader, &subscribe);
    expect(&mut reader, 7..10);
    seek(&mut reader, ids[2]);
    resubscribe(
        &mut reader,
        &subscribe.with(|s| s.start_message_id = Some(ids[9].into())),
    );
    expect(&mut reader, 2..10);
}

#[test]
fn a_reader_knows_after_a_restart_whether_a_message_is_available() {
    for restart in [Broker::restart, Broker::crash_and_restart] {
        let mut broker = retaining().start();
        let ids = broker
            .producer("t")
            .send_all((1..=5).map(Outgoing::published_at));
        restart(&mut broker);
        let _idle_producer = broker.producer("t");
        let subscribe = Subscribe::reader("t", Id::EARLIEST);
        let mut reader = broker.consumer(subscribe.clone());
        assert_eq!(reader.last_id(), ids[4]);
        assert!(has_message_available(&mut reader));
        reader.flow(100);
        expect(&mut reader, 0..5);
        for (millis, available) in [(6, false), (5, true)] {
            seek_time(&mut reader, millis);
            reader.subscribe(subscribe.clone()).unwrap();
            assert_eq!(has_message_available(&mut reader), available);
        }
        let mut from_latest = broker.consumer(Subscribe::reader("t", Id::LATEST));
        assert!(!has_message_available(&mut from_latest));
    }
}

#[test]
fn the_last_message_id_names_the_last_message_of_a_batch() {
    let mut broker = Broker::start();
    let last = |consumer: &mut Consumer| {
        let id = consumer.last_message_id().last_message_id;
        (Id::from(&id), id.batch_index(), id.partition())
    };
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    assert_eq!(last(&mut consumer), (Id::EARLIEST, -1, -1));
    let mut producer = broker.producer("t");
    let single = producer.send("x");
    assert_eq!(last(&mut consumer), (single, -1, -1));
    let batch_of_one = producer.send(Outgoing::batch(1));
    assert_eq!(last(&mut consumer), (batch_of_one, 0, -1));
    let batch = producer.send(Outgoing::batch(7));
    assert_eq!(last(&mut consumer), (batch, 6, -1));
    consumer.ack_through(single);

    broker.crash_and_restart();
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    assert_eq!(last(&mut consumer), (batch, 6, -1));
    let mark = consumer
        .last_message_id()
        .consumer_mark_delete_position
        .unwrap();
    assert_eq!(Id::from(&mark), single);
}

#[test]
fn requests_for_an_unknown_consumer_fail_without_ending_the_connection() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let seek = connection.request(|request_id| CommandSeek {
        request_id,
        message_publish_time: Some(1),
        ..Default::default()
    });
    let last = connection.request(|request_id| CommandGetLastMessageId {
        request_id,
        consumer_id: 0,
    });
    for answer in [seek, last] {
        assert_eq!(answer.unwrap_err().code, ServerError::MetadataError);
    }
    connection.ping();
}
