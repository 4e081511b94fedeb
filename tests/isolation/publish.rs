//! Publish rates.

use std::{
    io::Write,
    net::Shutdown,
    thread,
    time::{Duration, Instant},
};

use super::*;

fn rate(messages: i64, bytes: i64) -> Value {
    json!({ "publishThrottlingRateInMsg": messages, "publishThrottlingRateInByte": bytes })
}

#[test]
fn sends_over_a_rate_wait_until_it_is_lifted() {
    let broker = Broker::start();
    for limit in [rate(1, -1), rate(-1, 10)] {
        for (topic, route) in levels("publishRate", "publishRate") {
            let mut producer = broker.producer(&topic);
            broker.set(&route, limit.clone());
            producer.overdraw();
            let first = broker.expect_held_back(&topic, &mut producer);
            broker.unset(&route);
            producer.expect_receipts_from(first);
        }
    }
}

#[test]
fn the_brokers_own_rate_is_shared_by_all_topics() {
    for key in [
        "brokerPublisherThrottlingMaxMessageRate",
        "brokerPublisherThrottlingMaxByteRate",
    ] {
        let broker = Broker::start();
        let (mut one, mut other) = (broker.producer("one"), broker.producer("other"));
        broker.set_setting(key, 1);
        one.overdraw();
        let first = broker.expect_held_back("other", &mut other);
        broker.set_setting(key, 0);
        other.expect_receipts_from(first);
    }
}

#[test]
fn a_flood_is_stored_whole_in_order_and_no_faster_than_the_rate() {
    let broker = Setup::default()
        .set("brokerDeduplicationEnabled", true)
        .set("maxPublishRatePerTopicInMessages", 500)
        .start();
    broker.create_subscription("t", "s");
    let start = Instant::now();
    broker.producer("t").send_many(1500);
    assert!(start.elapsed() >= Duration::from_millis(1900));
    assert_eq!(numbers(&broker.read_all("t")), Vec::from_iter(0..1500));
}

/// Writes far more than the broker parks, and then `last`. It ends early if the socket is shut down.
fn flood(producer: &mut Producer, last: Vec<u8>) -> thread::JoinHandle<()> {
    let frames = (0..160).map(|_| producer.frame(Outgoing::new(vec![0; 64 << 10])));
    let bytes = Vec::from_iter(frames.chain([last])).concat();
    let mut socket = producer.connection.socket().try_clone().unwrap();
    thread::spawn(move || drop(socket.write_all(&bytes)))
}

#[test]
fn a_paused_flood_keeps_its_connection_and_takes_no_room_from_others() {
    let broker = Setup::default()
        .set("keepAliveIntervalSeconds", 1)
        .set("maxMessagePublishBufferSizeInMB", 1)
        .start();
    let route = format!("{TOPICS}/t/publishRate");
    broker.create_subscription("t", "s");
    broker.set(&route, rate(1, -1));
    let mut producer = broker.producer("t");
    producer.overdraw();
    let writer = flood(&mut producer, Vec::new());
    // A paused connection gets one each second, so this outlasts two rounds of keep-alive.
    for _ in 0..4 {
        while producer.connection.try_read().unwrap().kind() != Type::Pong {}
    }
    let large = Outgoing::new(vec![0; 900_000]);
    broker.producer("other").send_all(vec![large; 4]);
    assert_eq!(broker.backlog("t", "s"), 1);
    broker.unset(&route);
    writer.join().unwrap();
    producer.expect_receipts_from(1);
}

#[test]
fn permits_get_past_a_flood_on_their_connection_and_a_resend_loses_nothing() {
    let broker = Broker::start();
    broker.create_subscription("t", "s");
    broker.create_subscription("in", "s");
    broker.producer("in").send_many(2);
    let route = format!("{TOPICS}/t/publishRate");
    broker.set(&route, rate(1, -1));
    let mut producer = broker.producer("t");
    let Subscribe(subscribe) = Subscribe::exclusive("in", "s");
    let subscribe = |request_id| proto::CommandSubscribe {
        request_id,
        ..subscribe
    };
    producer.connection.request(subscribe).unwrap();
    let flow = proto::CommandFlow {
        consumer_id: Consumer::ID,
        message_permits: 1,
    };
    producer.connection.send(flow);
    producer.connection.take(Type::Message);
    producer.overdraw();

    let writer = flood(&mut producer, wire::frame(flow, &[]));
    producer.connection.take(Type::Message);
    producer.connection.take(Type::CloseProducer);
    writer.join().unwrap();
    broker.unset(&route);
    let again = |request_id| proto::CommandProducer {
        request_id,
        ..Producer::command("t")
    };
    producer.connection.request(again).unwrap();
    producer.next = 1;
    producer.send_many(160);
    assert_eq!(numbers(&broker.read_all("t")), Vec::from_iter(0..161));
}

#[test]
fn a_throttled_client_that_dies_frees_its_producer() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    broker.set(&format!("{TOPICS}/t/publishRate"), rate(1, -1));
    producer.overdraw();
    let writer = flood(&mut producer, Vec::new());
    producer.connection.take(Type::Pong);
    producer
        .connection
        .socket()
        .shutdown(Shutdown::Both)
        .unwrap();
    writer.join().unwrap();
    drop(producer);
    wait_until("it to go", || broker.stats("t")["publishers"] == json!([]));
}
