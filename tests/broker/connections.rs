//! The handshake, keep-alive, and bad input, which costs only its own connection.

use std::net::Shutdown;

use crate::support::{
    proto::{base_command::Type, *},
    wire::{frame, raw_frame},
    *,
};

/// A producer and a consumer that nothing on another connection may disturb.
struct Bystanders(Producer, Consumer);

impl Bystanders {
    fn new(broker: &Broker) -> Self {
        let mut consumer = broker.consumer(Subscribe::exclusive("bystanders", "s"));
        consumer.flow(10_000);
        Self(broker.producer("bystanders"), consumer)
    }

    fn check(&mut self) {
        let id = self.0.send("undisturbed");
        assert_eq!(self.1.receive().id, id);
    }
}

/// The broker hangs up on `bytes`, and logs the peer with `reason`.
#[track_caller]
fn expect_hang_up(broker: &Broker, mut connection: Connection, bytes: &[u8], reason: &str) {
    let peer = connection.socket().local_addr().unwrap().to_string();
    connection.write(bytes);
    let answers: Vec<_> = connection
        .until_closed()
        .iter()
        .map(wire::Frame::kind)
        .collect();
    assert!(
        answers.iter().all(|&kind| kind == Type::Error),
        "{answers:?}"
    );
    wait_until(&format!("{reason:?} to be logged for {peer}"), || {
        broker
            .log()
            .lines()
            .any(|line| line.contains(&peer) && line.contains(reason))
    });
}

#[test]
fn the_handshake_settles_on_the_lower_version_and_claims_only_what_is_there() {
    let broker = Broker::start();
    for (offered, agreed) in [(15, 15), (20, 20), (21, 21), (99, 21)] {
        let mut connection = Connection::open(broker.address);
        let connected = connection.handshake(offered);
        assert_eq!(connected.protocol_version, Some(agreed));
        assert_eq!(connected.max_message_size, Some(5_242_880));
        assert!(!connected.server_version.is_empty());
        let flags = connected.feature_flags.unwrap();
        assert!(flags.supports_get_partitioned_metadata_without_auto_creation());
        assert!(!flags.supports_scalable_topics() && !flags.supports_tc_metadata_discovery());
        connection.ping();
    }
}

#[test]
fn frames_may_arrive_in_pieces_or_together() {
    let broker = Broker::start();
    let mut connection = Connection::open(broker.address);
    let connect = CommandConnect {
        protocol_version: Some(21),
        proxy_to_broker_url: Some("ignored.invalid:1".into()),
        ..Default::default()
    };
    connection.write(&[frame(connect, &[]), frame(Producer::command("t"), &[])].concat());
    connection.take(Type::Connected);
    connection.take(Type::ProducerSuccess);
    let mut producer = Producer {
        connection,
        name: "p".into(),
        next: 0,
    };
    for byte in producer.frame("in pieces") {
        producer.connection.write(&[byte]);
    }
    producer.receipt(0);
    assert_eq!(broker.read_all("t")[0].text(), "in pieces");
}

#[test]
fn a_malformed_oversized_or_unknown_frame_ends_only_its_connection() {
    let broker = Broker::start();
    let mut bystanders = Bystanders::new(&broker);
    let flow_without_content = BaseCommand {
        r#type: Type::Flow as i32,
        ..Default::default()
    };
    for (bytes, reason) in [
        (vec![0; 4], "malformed"),
        (vec![0, 0, 0, 4, 0, 0, 0, 9], "malformed"),
        (raw_frame(&[0xff; 9], &[]), "malformed"),
        (frame(flow_without_content, &[]), "malformed"),
        (raw_frame(&[8, 120], &[]), "unknown command"),
        ((5_242_880_u32 + 10_241).to_be_bytes().into(), "limit"),
        (vec![0xff; 4], "limit"),
        (b"GET / HTTP/1.1\r\n\r\n".into(), "limit"),
    ] {
        expect_hang_up(&broker, Connection::open(broker.address), &bytes, reason);
        expect_hang_up(&broker, broker.connect(), &bytes, reason);
        bystanders.check();
    }
}

#[test]
fn an_out_of_order_frame_ends_only_its_connection() {
    let broker = Broker::start();
    let mut bystanders = Bystanders::new(&broker);
    // It bears the bystander's producer id, which means nothing on another connection.
    let send = broker.producer("other").frame("stray");
    for early in [
        frame(Producer::command("t"), &[]),
        frame(CommandFlow::default(), &[]),
        send.clone(),
    ] {
        expect_hang_up(&broker, Connection::open(broker.address), &early, "CONNECT");
    }
    for (bytes, reason) in [
        (frame(CommandConnect::default(), &[]), "CONNECT"),
        (send, "SEND"),
        (frame(CommandConnected::default(), &[]), "CONNECTED"),
        (frame(CommandSendReceipt::default(), &[]), "SEND_RECEIPT"),
        (frame(CommandMessage::default(), &[]), "MESSAGE"),
        (frame(CommandSuccess::default(), &[]), "SUCCESS"),
    ] {
        expect_hang_up(&broker, broker.connect(), &bytes, reason);
        bystanders.check();
    }
    broker
        .get("/admin/v2/persistent/public/default/t/stats")
        .expect(404);
}

#[test]
fn random_garbage_disturbs_no_one_else() {
    let mut random = seeded(1);
    let broker = Broker::start();
    let mut bystanders = Bystanders::new(&broker);
    let mut template = broker.producer("garbage");
    let id = template.send(Outgoing::batch(3));
    let subscribe = Subscribe::key_shared("garbage", "s");
    let (send, unchecked_body) = template.prepare(Outgoing::batch(3));
    let valid = [
        frame(send, &unchecked_body),
        template.frame(Outgoing::keyed("k")),
        frame(
            CommandFlow {
                consumer_id: Consumer::ID,
                message_permits: u32::MAX,
            },
            &[],
        ),
        frame(Consumer::ack_command([id.leaving(&[5, -1])]), &[]),
        frame(
            CommandRedeliverUnacknowledgedMessages {
                consumer_id: Consumer::ID,
                message_ids: vec![id.into()],
                consumer_epoch: Some(1),
            },
            &[],
        ),
        frame(
            CommandSeek {
                consumer_id: Consumer::ID,
                message_id: Some(id.leaving(&[6])),
                ..Default::default()
            },
            &[],
        ),
        frame(
            CommandProducer {
                producer_id: 2,
                ..Producer::command("garbage")
            },
            &[],
        ),
    ];
    for round in 0..300 {
        let mut connection = broker.producer("garbage").connection;
        let subscribe = subscribe.0.clone();
        let _ = connection.request(|request_id| CommandSubscribe {
            request_id,
            ..subscribe
        });
        let mut noise = vec![0; random.usize(1..200)];
        random.fill(&mut noise);
        let bytes = match round % 10 {
            0 => noise,
            1 => raw_frame(&noise, &[]),
            _ => {
                let mut bytes = random.choice(&valid).unwrap().clone();
                for &byte in noise.iter().take(random.usize(..3)) {
                    let index = random.usize(8..bytes.len());
                    bytes[index] = byte;
                }
                bytes
            }
        };
        connection.write(&bytes);
        let _ = connection.socket().shutdown(Shutdown::Write);
        connection.until_closed();
        if round % 20 == 0 {
            bystanders.check();
        }
    }
    bystanders.check();
    let last = template.send("still usable");
    // The broker passes on metadata that it has no use for unread, so not all of it decodes.
    let mut reader = broker.consumer(Subscribe::reader("garbage", Id::EARLIEST));
    reader.flow(u32::MAX);
    let is_last = |frame: &wire::Frame| {
        frame
            .command
            .message
            .as_ref()
            .is_some_and(|message| Id::from(&message.message_id) == last)
    };
    assert_eq!(
        Delivery::from(reader.connection.try_take(is_last).unwrap()).text(),
        "still usable"
    );
}

#[test]
fn a_silent_connection_is_pinged_and_then_closed_while_one_that_answers_stays() {
    let broker = Setup::default().set("keepAliveIntervalSeconds", 1).start();
    let mut no_handshake = Connection::open(broker.address);
    let mut silent = broker.consumer(Subscribe::exclusive("t", "s"));
    let mut alive = broker.connect();
    for _ in 0..3 {
        assert_eq!(alive.try_read().unwrap().kind(), Type::Ping);
        alive.send(CommandPong {});
    }
    alive.ping();
    let kinds: Vec<_> = silent
        .connection
        .until_closed()
        .iter()
        .map(wire::Frame::kind)
        .collect();
    assert_eq!(kinds, [Type::Ping]);
    // Go and C++ clients fail on any first frame but CONNECTED.
    assert!(no_handshake.until_closed().is_empty());
    broker.consumer(Subscribe::exclusive("t", "s"));
}

#[test]
fn a_holder_that_does_not_answer_gives_way_to_a_client_that_wants_its_place() {
    let broker = Setup::default()
        .set("connectionLivenessCheckTimeoutMillis", 100)
        .set("keepAliveIntervalSeconds", 0)
        .start();
    let named = CommandProducer {
        producer_name: Some("p".into()),
        ..Producer::command("t")
    };
    let mut dead_producer = broker.try_producer(named.clone()).unwrap();
    let mut dead_consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    dead_consumer.flow(1);
    dead_producer.send("first");

    broker.try_producer(named).unwrap().send("second");
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    consumer.flow(2);
    assert_eq!(
        [(); 2].map(|()| consumer.receive().text().to_owned()),
        ["first", "second"]
    );
    dead_producer.connection.until_closed();
    dead_consumer.connection.until_closed();
}

#[test]
fn connections_beyond_the_limit_are_turned_away_until_one_closes() {
    let broker = Setup::default().set("brokerMaxConnections", 2).start();
    let (mut first, second) = (broker.connect(), broker.connect());
    let admitted = || {
        let mut connection = Connection::open(broker.address);
        let _ = connection.try_write(&frame(CommandConnect::default(), &[]));
        connection
            .try_read()
            .is_ok_and(|frame| frame.kind() == Type::Connected)
    };
    assert!(!admitted());
    first.ping();
    drop(second);
    wait_until("a free place", admitted);
}

#[test]
fn a_consumer_that_never_reads_its_socket_delays_no_one_else() {
    let broker = Setup::default()
        .set("keepAliveIntervalSeconds", 0)
        .set("managedLedgerCacheSizeMB", 2)
        .set("managedLedgerMaxReadsInFlightSizeInMB", 2)
        .set("maxMessagePublishBufferSizeInMB", 2)
        .start();
    let mut deaf = broker.consumer(Subscribe::exclusive("t", "deaf"));
    deaf.flow(10_000);
    let mut live = broker.consumer(Subscribe::exclusive("t", "live"));
    // Far more than the socket's buffers and the broker's budgets hold.
    let ids = broker
        .producer("t")
        .send_all((0..400).map(|_| Outgoing::new(vec![1; 100_000])));
    assert!(numbers(&live.read_through(ids[399])).into_iter().eq(0..400));
    assert!(numbers(&deaf.receive_exactly(400)).into_iter().eq(0..400));
}
