import random

import pulsar
import pytest

from support import (
    BATCH_SIZE,
    SUBSCRIPTION,
    WEB_URL,
    by_key,
    connect,
    expect,
    expect_only,
    key_of,
    keyed,
    numbered,
    position,
    publish,
    receive,
    texts,
    tick,
)


def test_pipelined_sends_keep_order(s):
    consumer, producer = s.subscribe(receiver_queue_size=50), s.producer()
    positions = [position(id_) for id_ in publish(producer, numbered(0, 1000))]
    assert positions == sorted(set(positions))
    messages = expect_only(consumer, producer, numbered(0, 1000))
    assert [position(message.message_id()) for message in messages[:-1]] == positions


def test_batching(s):
    # A queue smaller than a batch must not stall.
    consumer, producer = s.subscribe(receiver_queue_size=3), s.batching_producer()
    positions = [position(id_) for id_ in publish(producer, numbered(0, 25))]
    assert [index for _, _, index in positions] == [n % BATCH_SIZE for n in range(25)]
    assert len({(ledger, entry) for ledger, entry, _ in positions}) == 3
    messages = expect_only(consumer, producer, numbered(0, 25))
    assert [position(message.message_id()) for message in messages[:-1]] == positions


def test_every_compression(s):
    consumer = s.subscribe()
    for name in ("LZ4", "ZLib", "ZSTD", "SNAPPY"):
        for create in (s.producer, s.batching_producer):
            sent = [f"{name} {text} " * 200 for text in numbered(0, 15)]
            publish(create(compression_type=getattr(pulsar.CompressionType, name)), sent)
            expect(consumer, sent)
    expect_only(consumer, s.producer(), [])


def test_message_metadata(s):
    consumer = s.subscribe()
    properties = {"colour": "grün", "empty": ""}
    for name, create in (("single", s.producer), ("batched", s.batching_producer)):
        producer = create(producer_name=name)
        before = tick()
        producer.send_async(
            bytes(range(256)),
            None,
            properties=properties,
            partition_key="ключ",
            ordering_key="order",
            event_timestamp=1_600_000_000_123,
        )
        publish(producer, [""])
        after = tick()
        full, bare = receive(consumer, 2)
        assert full.data() == bytes(range(256))
        assert full.properties() == properties
        assert (full.partition_key(), full.ordering_key()) == ("ключ", "order")
        assert full.event_timestamp() == 1_600_000_000_123
        assert before < full.publish_timestamp() < after
        assert (full.producer_name(), full.topic_name()) == (name, s.topic)
        assert (bare.data(), bare.properties(), bare.event_timestamp()) == (b"", {}, 0)


def test_large_message(s):
    consumer, producer = s.subscribe(), s.producer()
    payload = random.Random(1).randbytes(5_200_000)
    producer.send(payload)
    with pytest.raises(pulsar.MessageTooBig):
        producer.send(bytes(5_300_000))
    intact = receive(consumer, 1)[0].data() == payload
    assert intact
    expect_only(consumer, producer, [])


def test_partitions_keep_key_order(s):
    partitions = s.partition(4)
    assert s.client.get_topic_partitions(s.topic) == partitions
    consumer, sent = s.subscribe(), keyed("k", 40, range(5))
    publish(s.producer(), sent)
    messages = receive(consumer, len(sent))
    assert by_key(texts(messages)) == by_key(sent)
    homes = {(key_of(m.data().decode()), m.topic_name()) for m in messages}
    assert len(homes) == 40
    assert {topic for _, topic in homes} == set(partitions)
    assert s.admin("GET", "partitioned-stats")["msgInCounter"] == len(sent)


def test_http_lookup(s):
    partitions = s.partition(2)
    client = connect(WEB_URL)
    try:
        assert client.get_topic_partitions(s.topic) == partitions
        for topic in (s.topic, f"{s.topic}-plain"):
            consumer, sent = client.subscribe(topic, SUBSCRIPTION), keyed("k", 10, range(2))
            publish(client.create_producer(topic), sent)
            assert by_key(texts(receive(consumer, len(sent)))) == by_key(sent)
    finally:
        client.close()
