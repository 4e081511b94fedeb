from pulsar import ConsumerType

from support import expect, expect_only, numbered, publish


def test_ack_individual(s):
    consumer, producer = s.subscribe(), s.producer()
    publish(producer, numbered(0, 20))
    for message in expect(consumer, numbered(0, 20))[::2]:
        consumer.acknowledge(message)
    s.await_backlog(10)
    consumer.close()
    expect_only(s.subscribe(), producer, numbered(1, 20, 2))


def test_ack_cumulative(s):
    consumer, producer = s.subscribe(), s.producer()
    publish(producer, numbered(0, 20))
    consumer.acknowledge_cumulative(expect(consumer, numbered(0, 20))[11])
    s.await_backlog(8)
    consumer.close()
    expect_only(s.subscribe(), producer, numbered(12, 20))


def test_ack_batch_index(s):
    # A batch of 100 needs two words of ack set.
    consumer, producer = s.subscribe(batch_index_ack_enabled=True), s.batching_producer(100)
    publish(producer, numbered(0, 101))
    for message in expect(consumer, numbered(0, 101))[::2]:
        consumer.acknowledge(message)
    s.await_backlog(1)
    consumer.close()
    consumer = s.subscribe(batch_index_ack_enabled=True)
    for message in expect_only(consumer, producer, numbered(1, 100, 2)):
        consumer.acknowledge(message)
    s.await_backlog(0)


def test_ack_cumulative_inside_batch(s):
    consumer, producer = s.subscribe(batch_index_ack_enabled=True), s.batching_producer()
    publish(producer, numbered(0, 30))
    consumer.acknowledge_cumulative(expect(consumer, numbered(0, 30))[13])
    s.await_backlog(2)
    consumer.close()
    expect_only(s.subscribe(batch_index_ack_enabled=True), producer, numbered(14, 30))


def test_negative_ack_counts_redeliveries(s):
    consumer = s.subscribe(consumer_type=ConsumerType.Shared, negative_ack_redelivery_delay_ms=100)
    producer = s.producer()
    publish(producer, numbered(0, 3))
    # m2 stays unacked: only the message that was named may come again.
    first, poison, _ = expect(consumer, numbered(0, 3))
    consumer.acknowledge(first)
    counts = [poison.redelivery_count()]
    for _ in range(3):
        consumer.negative_acknowledge(poison)
        [poison] = expect(consumer, ["m1"])
        counts.append(poison.redelivery_count())
    assert counts == [0, 1, 2, 3]
    expect_only(consumer, producer, [])
