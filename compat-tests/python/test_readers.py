from pulsar import MessageId

from support import eventually, expect, expect_only, numbered, position, publish


def test_reader_from_earliest(s):
    producer = s.producer()
    publish(producer, numbered(0, 10))
    reader = s.reader(MessageId.earliest)
    expect_only(reader, producer, numbered(0, 10))
    reader.close()
    eventually("the reader's subscription to go", lambda: s.admin("GET", "subscriptions") == [])


def test_reader_from_latest(s):
    producer = s.producer()
    publish(producer, numbered(0, 10))
    reader = s.reader(MessageId.latest)
    assert not reader.has_message_available()
    expect_only(reader, producer, [])


def test_reader_from_latest_inclusive(s):
    producer = s.producer()
    publish(producer, numbered(0, 10))
    reader = s.reader(MessageId.latest, start_message_id_inclusive=True)
    assert reader.has_message_available()
    expect_only(reader, producer, ["m9"])


def test_reader_from_id(s):
    producer = s.producer()
    ids = publish(producer, numbered(0, 10))
    expect_only(s.reader(ids[4]), producer, numbered(5, 10))


def test_reader_from_id_inclusive(s):
    producer = s.producer()
    ids = publish(producer, numbered(0, 10))
    expect_only(s.reader(ids[4], start_message_id_inclusive=True), producer, numbered(4, 10))


def test_reader_from_inside_batch(s):
    producer = s.batching_producer()
    ids = publish(producer, numbered(0, 30))
    expect(s.reader(ids[13], start_message_id_inclusive=True), numbered(13, 30))
    expect_only(s.reader(ids[13]), producer, numbered(14, 30))


def test_reader_has_message_available(s):
    reader = s.reader(MessageId.earliest)
    assert not reader.has_message_available()
    for producer in (s.producer(), s.batching_producer()):
        publish(producer, numbered(0, 5))
        for text in numbered(0, 5):
            assert reader.has_message_available()
            expect(reader, [text])
        assert not reader.has_message_available()


def test_last_message_id(s):
    consumer = s.subscribe()
    assert consumer.get_last_message_id().entry_id() == -1
    for producer in (s.producer(), s.batching_producer()):
        ids = publish(producer, numbered(0, 5))
        assert position(consumer.get_last_message_id()) == position(ids[-1])
