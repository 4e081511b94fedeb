import pulsar
import pytest

from support import by_key, expect, gather, keyed, publish, receive, texts


def join(s, name, **options):
    return s.subscribe(consumer_type=pulsar.ConsumerType.KeyShared, consumer_name=name, **options)


def join_sticky(s, name, start, end):
    ranges = [(start, end)]
    policy = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=ranges)
    return join(s, name, key_shared_policy=policy)


def test_key_shared_auto_split(s):
    consumers, sent = [join(s, name) for name in "abc"], keyed("k", 60, range(5))
    publish(s.producer(), sent)
    shares = [by_key(texts(share)) for share in gather(consumers, len(sent))]
    assert all(shares)
    assert sum(map(len, shares)) == 60
    assert shares[0] | shares[1] | shares[2] == by_key(sent)
    s.await_backlog(0)


def test_key_shared_joiner_waits_only_for_moved_keys(s):
    holder, producer = join(s, "a"), s.producer()
    publish(producer, keyed("old", 40, [0]))
    held = expect(holder, keyed("old", 40, [0]))
    joiner = join(s, "b")
    later = keyed("old", 40, [1]) + keyed("new", 40, [0])
    publish(producer, later)

    # The new keys were published last, so they show that the moved keys were passed over.
    at_holder, at_joiner = [], []
    while not set(keyed("new", 40, [0])) <= {*at_holder, *at_joiner}:
        first, second = gather([holder, joiner], 1)
        at_holder += texts(first)
        at_joiner += texts(second)
    assert at_joiner
    assert [text for text in at_joiner if text.startswith("old")] == []

    for message in held:
        holder.acknowledge(message)
    moved = texts(receive(joiner, len(later) - len(at_holder) - len(at_joiner)))
    assert moved
    assert sorted(at_holder + at_joiner + moved) == sorted(later)


def test_key_shared_leaver_hands_over_in_order(s):
    leaver, producer = join(s, "a"), s.producer()
    publish(producer, keyed("k", 10, range(3)))
    expect(leaver, keyed("k", 10, range(3)))
    stayer = join(s, "b", receiver_queue_size=1)
    publish(producer, keyed("k", 10, range(3, 6)))
    leaver.close()
    [share] = gather([stayer], 60)
    assert by_key(texts(share)) == by_key(keyed("k", 10, range(6)))
    s.await_backlog(0)


def test_key_shared_sticky_ranges(s):
    # Murmur3 slots: fig 27435, plum 43995, pear 54653, hello 64071. Both ends are inclusive.
    low, high = join_sticky(s, "low", 0, 43995), join_sticky(s, "high", 54653, 65535)
    with pytest.raises(pulsar.PulsarException, match="ConsumerAssignError"):
        join_sticky(s, "overlap", 43995, 50000)
    producer = s.producer()
    publish(producer, ["fig:0", "pear:0", "plum:0", "hello:0"])
    producer.send(b"ordered", partition_key="fig", ordering_key="hello")
    publish(producer, ["fig:1", "pear:1"])
    expect(low, ["fig:0", "plum:0", "fig:1"])
    expect(high, ["pear:0", "hello:0", "ordered", "pear:1"])
