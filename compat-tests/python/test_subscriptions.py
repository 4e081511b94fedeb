import pulsar
import pytest
from pulsar import ConsumerType, InitialPosition

from support import (
    SUBSCRIPTION,
    expect,
    expect_only,
    gather,
    numbered,
    publish,
    receive,
    texts,
)


def test_initial_position(s):
    producer = s.producer()
    publish(producer, numbered(0, 5))
    early = s.subscribe("early")
    late = s.subscribe("late", initial_position=InitialPosition.Latest)
    publish(producer, numbered(5, 10))
    expect(early, numbered(0, 10))
    expect(late, numbered(5, 10))
    # The position counts only when the subscription is created.
    late.close()
    expect_only(s.subscribe("late"), producer, numbered(5, 10))


def test_unsubscribe(s):
    consumer, producer = s.subscribe(), s.producer()
    publish(producer, numbered(0, 5))
    assert s.admin("GET", "subscriptions") == [SUBSCRIPTION]
    consumer.unsubscribe()
    assert s.admin("GET", "subscriptions") == []
    expect_only(s.subscribe(initial_position=InitialPosition.Latest), producer, [])


def test_exclusive_refuses_second_consumer(s):
    first, producer = s.subscribe(), s.producer()
    for kind in (ConsumerType.Exclusive, ConsumerType.Shared):
        with pytest.raises(pulsar.ConsumerBusy):
            s.subscribe(consumer_type=kind)
    publish(producer, numbered(0, 5))
    expect(first, numbered(0, 5))
    first.close()
    expect_only(s.subscribe(), producer, numbered(0, 5))


def test_failover_standby_takes_over(s):
    consumers = [s.subscribe(consumer_type=ConsumerType.Failover, consumer_name=n) for n in "ab"]
    producer = s.producer()
    publish(producer, numbered(0, 10))
    shares = gather(consumers, 10, ack=False)
    # Which one is active depends on a hash of the topic's name.
    active = 0 if shares[0] else 1
    assert texts(shares[active]) == numbered(0, 10)
    consumers[active].acknowledge_cumulative(shares[active][4])
    s.await_backlog(5)
    consumers[active].close()
    expect_only(consumers[1 - active], producer, numbered(5, 10))


def test_failover_spreads_partitions(s):
    partitions = s.partition(4)
    b, a = (s.subscribe(consumer_type=ConsumerType.Failover, consumer_name=n) for n in "ba")
    for index, partition in enumerate(partitions):
        publish(s.producer(partition), [f"m{index}"])
    assert sorted(texts(receive(a, 2))) == ["m0", "m2"]
    assert sorted(texts(receive(b, 2))) == ["m1", "m3"]
    a.close()
    assert sorted(texts(receive(b, 2))) == ["m0", "m2"]


def test_shared_spreads_messages(s):
    consumers = [
        s.subscribe(consumer_type=ConsumerType.Shared, receiver_queue_size=10) for _ in range(3)
    ]
    publish(s.producer(), numbered(0, 300))
    shares = [texts(share) for share in gather(consumers, 300)]
    assert sorted(text for share in shares for text in share) == sorted(numbered(0, 300))
    assert min(map(len, shares)) >= 10
    s.await_backlog(0)


def test_shared_redelivers_when_consumer_leaves(s):
    leaver, producer = s.subscribe(consumer_type=ConsumerType.Shared), s.producer()
    publish(producer, numbered(0, 10))
    for message in expect(leaver, numbered(0, 10))[::2]:
        leaver.acknowledge(message)
    s.await_backlog(5)
    stayer = s.subscribe(consumer_type=ConsumerType.Shared)
    leaver.close()
    expect_only(stayer, producer, numbered(1, 10, 2))


def test_shared_idle_consumer_starves_nobody(s):
    idle, worker = (
        s.subscribe(consumer_type=ConsumerType.Shared, receiver_queue_size=5) for _ in range(2)
    )
    producer = s.batching_producer(50)
    publish(producer, numbered(0, 1000))
    # The idle consumer may overdraw its permits by one batch and no more.
    messages = receive(worker, 950)
    idle.close()
    messages += receive(worker, 50)
    assert sorted(texts(messages)) == sorted(numbered(0, 1000))
    expect_only(worker, producer, [])
