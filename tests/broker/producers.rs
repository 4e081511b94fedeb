//! Sends, receipts, checksums, and the names and ids of producers.

use crate::support::{
    proto::{base_command::Type, *},
    wire::{frame, with_checksum},
    *,
};

fn named(name: &str, epoch: u64) -> CommandProducer {
    CommandProducer {
        producer_name: Some(name.into()),
        epoch: Some(epoch),
        ..Producer::command("t")
    }
}

#[test]
fn a_new_producer_is_told_all_that_clients_read() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    connection.send(named("p", 0));
    let success = connection
        .take(Type::ProducerSuccess)
        .command
        .producer_success
        .unwrap();
    assert_eq!(success.producer_name, "p");
    assert_eq!(success.last_sequence_id(), -1);
    assert_eq!(success.schema_version, Some(Vec::new()));
    assert!(success.producer_ready());
}

#[test]
fn receipts_come_in_order_and_echo_both_sequence_ids() {
    let broker = Setup::default().bookies(3).entries_per_ledger(64).start();
    let mut producer = broker.producer("t");
    for _ in 0..300 {
        let (mut send, body) = producer.prepare(Outgoing::batch(5));
        send.highest_sequence_id = Some(send.sequence_id + 4);
        producer.next += 4;
        producer
            .connection
            .write(&frame(send, &with_checksum(&body)));
    }
    let mut previous = Id::EARLIEST;
    for first in (0..1500).step_by(5) {
        let receipt = producer.try_outcome().unwrap().unwrap();
        assert_eq!(receipt.producer_id, Producer::ID);
        assert_eq!(
            (receipt.sequence_id, receipt.highest_sequence_id()),
            (first, first + 4)
        );
        let id = Id::from(&receipt.message_id.unwrap());
        assert!(id > previous);
        previous = id;
    }
}

#[test]
fn a_wrong_checksum_fails_that_send_alone_and_in_its_turn() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    let mut frames: Vec<_> = (0..5).map(|_| producer.frame("x")).collect();
    *frames[3].last_mut().unwrap() ^= 1;
    producer.connection.write(&frames.concat());
    for sequence_id in 0..3 {
        producer.receipt(sequence_id);
    }
    let error = producer.try_outcome().unwrap().unwrap_err();
    assert_eq!(
        (error.sequence_id, error.error()),
        (3, ServerError::ChecksumError)
    );
    producer.receipt(4);
    assert_eq!(numbers(&broker.read_all("t")), [0, 1, 2, 4]);
}

#[test]
fn an_entry_arrives_byte_for_byte_with_a_checksum_added_if_it_had_none() {
    let mut broker = Broker::start();
    broker.create_subscription("t", "s");
    let mut producer = broker.producer("t");
    let mut message = Outgoing::new(*b"not really compressed");
    message.metadata.compression = Some(CompressionType::Zstd as i32);
    message.metadata.uncompressed_size = Some(1000);
    let mut bodies = Vec::new();
    for checksum in [true, false] {
        let (send, _) = producer.prepare(message.clone());
        let unknown_field = [0xf8, 0x07, 0x2a];
        let metadata = [
            &prost::Message::encode_to_vec(&message.metadata)[..],
            &unknown_field,
        ]
        .concat();
        let bare = [wire::sized(&metadata), message.payload.clone()].concat();
        bodies.push(with_checksum(&bare));
        let body = if checksum { with_checksum(&bare) } else { bare };
        producer.connection.write(&frame(send, &body));
        producer.receipt(producer.next - 1);
    }
    for from_disk in [false, true] {
        if from_disk {
            broker.restart();
        }
        let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
        consumer.flow(2);
        for body in &bodies {
            assert_eq!(&consumer.connection.take(Type::Message).body, body);
        }
    }
}

#[test]
fn empty_and_largest_messages_pass_whatever_the_memory_budgets() {
    let mut broker = Setup::default()
        .set("maxMessagePublishBufferSizeInMB", 1)
        .set("managedLedgerMaxReadsInFlightSizeInMB", 1)
        .set("managedLedgerCacheSizeMB", 0)
        .start();
    broker.create_subscription("t", "s");
    let payloads = [
        Vec::new(),
        vec![9; 5_242_880 - 200],
        vec![8; 5_242_880 - 200],
    ];
    broker
        .producer("t")
        .send_all(payloads.clone().map(Outgoing::new));
    broker.crash_and_restart();
    assert!(
        broker
            .read_all("t")
            .into_iter()
            .map(|entry| entry.payload)
            .eq(payloads)
    );
}

#[test]
fn a_name_in_use_is_refused_until_its_holder_leaves() {
    let broker = Broker::start();
    let mut holder = broker.try_producer(named("p", 0)).unwrap();
    let contend = || broker.try_producer(named("p", 0));
    let refusal = holder.connection.alive_during(contend).err().unwrap();
    assert_eq!(refusal.code, ServerError::ProducerBusy);
    broker
        .try_producer(CommandProducer {
            topic: full_name("other"),
            ..named("p", 0)
        })
        .unwrap();
    holder.send("undisturbed");
    holder.close();
    drop(contend().unwrap());
    contend().unwrap();
}

#[test]
fn a_producer_that_reconnects_with_a_higher_epoch_replaces_its_old_self() {
    let broker = Broker::start();
    let mut old = broker.producer("t");
    old.send("old");
    let again = |epoch| CommandProducer {
        user_provided_producer_name: Some(false),
        ..named(&old.name, epoch)
    };
    let mut new = broker.try_producer(again(2)).unwrap();
    for stale in [1, 2] {
        let contend = || broker.try_producer(again(stale));
        let refusal = new.connection.alive_during(contend).err().unwrap();
        assert_eq!(refusal.code, ServerError::ProducerBusy);
    }
    // A send that lingered on the old connection must not land among the new ones.
    let _ = old.try_post("stale");
    assert!(!matches!(old.try_outcome(), Ok(Ok(_))));
    drop(old);
    new.send("new");
    let stored = broker.read_all("t");
    assert_eq!(
        stored.iter().map(Delivery::text).collect::<Vec<_>>(),
        ["old", "new"]
    );
    assert_eq!(broker.stats("t")["publishers"].as_array().unwrap().len(), 1);
}

#[test]
fn repeating_an_id_succeeds_without_making_a_second_client() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    let again = |request_id| CommandProducer {
        request_id,
        ..Producer::command("t")
    };
    let answer = producer.connection.request(again).unwrap();
    assert_eq!(
        answer.producer_success.unwrap().producer_name,
        producer.name
    );
    let mut consumer = broker.consumer(Subscribe::exclusive("t", "s"));
    consumer.subscribe(Subscribe::exclusive("t", "s")).unwrap();

    let stats = broker.stats("t");
    assert_eq!(stats["publishers"].as_array().unwrap().len(), 1);
    assert_eq!(
        stats["subscriptions"]["s"]["consumers"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    producer.send("once");
    consumer.flow(5);
    consumer.receive_exactly(1);
    for _ in 0..2 {
        producer.close();
        consumer.close();
    }
}

#[test]
fn closing_a_client_that_is_still_being_created_leaves_nothing_behind() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let frames = [
        frame(
            CommandProducer {
                request_id: 1,
                ..named("p", 0)
            },
            &[],
        ),
        frame(
            CommandSubscribe {
                request_id: 2,
                ..Subscribe::exclusive("t", "s").0
            },
            &[],
        ),
        frame(
            CommandCloseProducer {
                producer_id: Producer::ID,
                request_id: 3,
                ..Default::default()
            },
            &[],
        ),
        frame(
            CommandCloseConsumer {
                consumer_id: Consumer::ID,
                request_id: 4,
                ..Default::default()
            },
            &[],
        ),
    ];
    connection.write(&frames.concat());
    connection.answer(3).unwrap();
    connection.answer(4).unwrap();
    wait_for("the name to be free", || {
        broker.try_producer(named("p", 0)).ok()
    });
    wait_for("the subscription to be free", || {
        broker.try_consumer(Subscribe::exclusive("t", "s")).ok()
    });
    connection.ping();
}

#[test]
fn a_close_is_answered_after_the_pending_sends() {
    let broker = Broker::start();
    let mut producer = broker.producer("t");
    let mut frames: Vec<_> = (0..200).map(|_| producer.frame("x")).collect();
    let close = CommandCloseProducer {
        producer_id: Producer::ID,
        request_id: 9,
        ..Default::default()
    };
    frames.push(frame(close, &[]));
    producer.connection.write(&frames.concat());
    producer.connection.answer(9).unwrap();
    assert_eq!(producer.connection.inbox.len(), 200);
    for sequence_id in 0..200 {
        producer.receipt(sequence_id);
    }
}

#[test]
fn an_initial_subscription_holds_what_is_sent() {
    let broker = Broker::start();
    let command = CommandProducer {
        initial_subscription_name: Some("first".into()),
        ..Producer::command("t")
    };
    broker.try_producer(command).unwrap().send_many(3);
    assert_eq!(broker.backlog("t", "first"), 3);
}
