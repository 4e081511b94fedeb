from pulsar import MessageId

from support import expect, expect_only, numbered, publish, tick

HOUR_MS = 3_600_000


def publish_apart(producer):
    """Publishes m0 to m9, with m5 the first of a later millisecond."""
    publish(producer, numbered(0, 5))
    between = tick()
    publish(producer, numbered(5, 10))
    return between


def test_seek_by_id(s):
    consumer, producer = s.subscribe(start_message_id_inclusive=True), s.producer()
    ids = publish(producer, numbered(0, 10))
    consumer.acknowledge_cumulative(expect(consumer, numbered(0, 10))[-1])
    s.await_backlog(0)
    consumer.seek(ids[3])
    expect(consumer, numbered(3, 10))
    consumer.seek(MessageId.earliest)
    expect(consumer, numbered(0, 2))
    consumer.seek(ids[8])
    expect_only(consumer, producer, numbered(8, 10))


def test_seek_inside_batch(s):
    consumer, producer = s.subscribe(start_message_id_inclusive=True), s.batching_producer()
    publish(producer, numbered(0, 30))
    consumer.seek(expect(consumer, numbered(0, 30))[13].message_id())
    expect_only(consumer, producer, numbered(13, 30))


def test_seek_by_time(s):
    consumer, producer = s.subscribe(), s.producer()
    between = publish_apart(producer)
    messages = expect(consumer, numbered(0, 10))
    consumer.seek(between)
    expect(consumer, numbered(5, 10))
    consumer.seek(between - HOUR_MS)
    expect(consumer, numbered(0, 10))
    consumer.seek(messages[5].publish_timestamp())
    expect_only(consumer, producer, numbered(5, 10))


def test_seek_past_end(s):
    consumer, producer = s.subscribe(), s.producer()
    between = publish_apart(producer)
    expect(consumer, numbered(0, 10))
    consumer.seek(between + HOUR_MS)
    s.await_backlog(0)
    expect_only(consumer, producer, [])


def test_seek_reader_by_id(s):
    producer = s.producer()
    ids = publish(producer, numbered(0, 10))
    reader = s.reader(MessageId.earliest, start_message_id_inclusive=True)
    expect(reader, numbered(0, 10))
    reader.seek(ids[3])
    assert reader.has_message_available()
    expect_only(reader, producer, numbered(3, 10))


def test_seek_reader_by_time(s):
    producer = s.producer()
    between = publish_apart(producer)
    reader = s.reader(MessageId.earliest)
    expect(reader, numbered(0, 10))
    reader.seek(between)
    assert reader.has_message_available()
    expect_only(reader, producer, numbered(5, 10))


def test_seek_reader_past_end(s):
    producer = s.producer()
    between = publish_apart(producer)
    reader = s.reader(MessageId.earliest)
    expect(reader, numbered(0, 10))
    reader.seek(between + HOUR_MS)
    assert not reader.has_message_available()
    expect_only(reader, producer, [])
