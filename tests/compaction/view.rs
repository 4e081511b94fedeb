//! What a consumer with `read_compacted` is given.

use crate::{messages::*, support::*};

#[test]
fn deletions_remove_their_keys_and_nothing_else_under_every_codec() {
    let broker = Broker::start();
    for codec in CODECS {
        let topic = codec.as_str_name();
        let messages = [
            single("b=0"),
            batch(&["a=1", "b=", "c=1", "=keyless"]),
            single("d=1"),
            single("d="),
        ];
        let ids = broker
            .producer(topic)
            .send_all(messages.map(|it| compressed(codec, it)));
        assert_eq!(
            broker.get(&path(topic, "compaction")).json()["status"],
            "NOT_RUN"
        );
        compact(&broker, topic);
        let expected = [(ids[1], 0, "a=1".to_owned()), (ids[1], 2, "c=1".to_owned())];
        assert_eq!(view_with_ids(&broker, topic), expected);
    }
}

#[test]
fn the_log_follows_the_view_and_is_folded_in_by_the_next_compaction() {
    let broker = Broker::start();
    broker.create_subscription("t", "plain");
    let mut producer = broker.producer("t");
    producer.send_all([batch(&["a=1", "b=1", "c=1"]), single("a=2")]);
    compact(&broker, "t");
    producer.send_all([single("c="), single("a=3")]);
    assert_eq!(view(&broker, "t"), ["b=1", "c=1", "a=2", "c=", "a=3"]);
    for _ in 0..2 {
        compact(&broker, "t");
        assert_eq!(view(&broker, "t"), ["b=1", "a=3"]);
    }
    assert_eq!(broker.read_all("t").iter().flat_map(unpack).count(), 6);
}

#[test]
fn a_topic_whose_keys_are_all_deleted_reads_as_empty() {
    let mut broker = Broker::start();
    broker.create_subscription("t", "plain");
    compact(&broker, "t");
    broker.producer("t").send_all([single("a=1"), single("a=")]);
    compact(&broker, "t");
    assert_eq!(view(&broker, "t"), [""; 0]);
    broker.crash_and_restart();
    assert_eq!(view(&broker, "t"), [""; 0]);
    broker.producer("t").send(single("b=1"));
    assert_eq!(view(&broker, "t"), ["b=1"]);
}

#[test]
fn keyless_messages_stay_if_the_setting_says_so() {
    let broker = Setup::default()
        .set("topicCompactionRetainNullKey", true)
        .start();
    broker
        .producer("t")
        .send_all([single("=1"), batch(&["a=1", "=2"]), single("a=2")]);
    compact(&broker, "t");
    assert_eq!(view(&broker, "t"), ["=1", "=2", "a=2"]);
}

#[test]
fn a_durable_subscription_resumes_in_the_view_and_drains_its_backlog() {
    let mut broker = Broker::start();
    let subscribe = compacted(Subscribe::exclusive("t", "s"));
    broker.consumer(subscribe.clone()).close();
    let messages = ["a=1", "b=1", "c=1", "a=2", "d=1", "d="];
    let ids = broker.producer("t").send_all(messages.map(single));
    compact(&broker, "t");
    for expected in [ids[1], ids[2], ids[3]] {
        let mut consumer = broker.consumer(subscribe.clone());
        consumer.flow(1);
        assert_eq!(consumer.receive().id, expected);
        consumer.ack([expected]);
        broker.restart();
    }
    let mut consumer = broker.consumer(subscribe);
    consumer.flow(1);
    consumer.expect_nothing();
    // What compaction dropped leaves the backlog with the next message after it.
    let id = broker.producer("t").send(single("e=1"));
    assert_eq!(consumer.receive().id, id);
    consumer.ack([id]);
    assert_eq!(broker.backlog("t", "s"), 0);
}

#[test]
fn acknowledging_the_survivors_of_a_batch_acknowledges_the_batch() {
    let broker = Broker::start();
    let mut consumer = broker.consumer(compacted(Subscribe::exclusive("t", "s")));
    let id = broker.producer("t").send(batch(&["a=1", "a=2", "b=1"]));
    compact(&broker, "t");
    consumer.flow(10);
    assert_eq!(consumer.receive().command.ack_set, [0b110]);
    // The Go client clears only the bits of the messages that it gave out.
    consumer.ack([id.leaving(&[0b001])]);
    assert_eq!(broker.backlog("t", "s"), 0);
}

#[test]
fn a_batch_whose_key_is_not_text_is_thinned_and_delivered() {
    let broker = Broker::start();
    let (mut producer, mut message) = (broker.producer("t"), batch(&["~~~=1", "b=1", "b=2"]));
    // Go and C++ take any bytes for a key, and give a batch that of its first message.
    message.metadata.partition_key = Some("~~~".into());
    let (command, mut body) = producer.prepare(message);
    while let Some(at) = body.windows(3).position(|it| it == b"~~~") {
        body[at + 2] = 0xff;
    }
    producer
        .connection
        .write(&wire::frame(command, &wire::with_checksum(&body)));
    let id = producer.receipt(0);
    let last = producer.send(single("c=1"));
    compact(&broker, "t");
    let mut reader = broker.consumer(compacted(Subscribe::reader("t", Id::EARLIEST)));
    reader.flow(10);
    let frame = reader.connection.take(proto::base_command::Type::Message);
    let first = frame.command.message.unwrap();
    assert_eq!(
        (Id::from(&first.message_id), first.ack_set),
        (id, vec![0b101])
    );
    assert_eq!(reader.receive().id, last);
}

#[test]
fn only_the_chunks_of_the_newest_message_are_delivered() {
    let broker = Broker::start();
    let chunk = |uuid: &str, id| {
        let mut chunk = single("a=part");
        let metadata = &mut chunk.metadata;
        (metadata.uuid, metadata.chunk_id) = (Some(uuid.into()), Some(id));
        metadata.num_chunks_from_msg = Some(2);
        chunk
    };
    let mut producer = broker.producer("t");
    let mut ids = producer.send_all([chunk("old", 0), chunk("old", 1), chunk("new", 0)]);
    compact(&broker, "t");
    ids.push(producer.send(chunk("new", 1)));
    compact(&broker, "t");
    assert_eq!(
        Vec::from_iter(view_with_ids(&broker, "t").iter().map(|it| it.0)),
        ids[2..]
    );
}

#[test]
fn a_partitioned_topic_is_compacted_as_a_whole() {
    let broker = Broker::start();
    broker.put(&path("t", "compaction"), "").expect(404);
    broker.put(&path("t", "partitions"), "3").expect(204);
    let written = ["t-partition-0", "t-partition-2"];
    for partition in written {
        broker
            .producer(partition)
            .send_all([single("a=1"), single("a=2")]);
    }
    compact(&broker, "t");
    for partition in written {
        assert_eq!(view(&broker, partition), ["a=2"]);
    }
}

#[test]
fn more_keys_than_fit_in_memory_are_compacted_exactly() {
    let broker = Setup::default().set("compactionMemorySizeMB", 1).start();
    let round = |value: u32, step| {
        Vec::from_iter(
            (0..6000)
                .step_by(step)
                .map(|key| format!("{key:0200}={value}")),
        )
    };
    let (first, second) = (round(1, 1), round(2, 2));
    broker
        .producer("t")
        .send_all(first.chunks(100).chain(second.chunks(100)).map(batch));
    compact(&broker, "t");
    let expected = first.into_iter().skip(1).step_by(2).chain(second);
    assert!(view(&broker, "t").into_iter().eq(expected));
}
