import re

import pulsar
import pytest

from support import (
    END,
    SUBSCRIPTION,
    WEB_URL,
    eventually,
    expect,
    expect_only,
    http,
    numbered,
    publish,
    receive,
    refused,
    restart,
    texts,
)


def test_non_persistent_topic(s):
    s.topic = f"non-{s.topic}"
    producer = s.producer()
    publish(producer, ["unheard"])
    consumer = s.subscribe()
    eventually("permits", lambda: s.stats()["consumers"][0]["availablePermits"] > 0)
    for text in numbered(0, 10):
        publish(producer, [text])
        expect(consumer, [text])


def test_terminated_across_sigkill(s):
    s.subscribe().close()
    producer = s.producer()
    last = publish(producer, numbered(0, 5))[-1]
    producer.close()
    assert s.admin("POST", "terminate")["entryId"] == last.entry_id()

    restart("SIGKILL")

    expect(s.subscribe(), numbered(0, 5))
    with pytest.raises(pulsar.TopicTerminated):
        s.producer()


def subscribe_to_pattern(s):
    pattern = re.compile(f"{s.topic}.*")
    return s.client.subscribe(
        pattern, SUBSCRIPTION, initial_position=pulsar.InitialPosition.Earliest
    )


def test_pattern_subscription(s):
    s.own_namespace()
    matching, other = [*s.partition(2), f"{s.topic}-plain"], f"persistent://{s.namespace}/other"
    for index, topic in enumerate([other, *matching]):
        publish(s.producer(topic), [f"m{index}"])
    messages = receive(subscribe_to_pattern(s), 3)
    assert {m.topic_name(): m.data().decode() for m in messages} == dict(
        zip(matching, numbered(1, 4), strict=True)
    )
    s.topic = other
    assert s.admin("GET", "subscriptions") == []


def test_pattern_finds_new_topics(s):
    s.own_namespace()
    publish(s.producer(), ["m0"])
    consumer = subscribe_to_pattern(s)
    expect(consumer, ["m0"])
    s.topic += "-new"
    expect_only(consumer, s.producer(), [])


def test_partitions_added(s):
    s.partition(2)
    consumer, producer, seen = s.subscribe(), s.producer(), set()
    s.admin("POST", "partitions", 4)

    def all_are_used():
        seen.add(expect_only(consumer, producer, [])[0].topic_name())
        return len(seen) == 4

    eventually("messages by way of 4 partitions", all_are_used)


def test_unload_under_load(s):
    consumer, producer = s.subscribe(receiver_queue_size=10), s.producer(send_timeout_millis=0)
    for start in (0, 20, 40):
        publish(producer, numbered(start, start + 20))
        s.admin("PUT", "unload")
    publish(producer, [END])
    # Unacked messages come again.
    seen = []
    while END not in seen:
        seen += texts(receive(consumer, 1))
    assert list(dict.fromkeys(seen)) == [*numbered(0, 60), END]


def test_advertised_listener(s):
    consumer = s.subscribe()
    s.connect(listener_name="relayed")
    # On loopback the client is sent through its service URL, so only a refusal shows.
    expect_only(consumer, s.producer(), [])
    s.connect(listener_name="unknown", operation_timeout_seconds=1)
    assert refused(pulsar.PulsarException, s.producer)


def test_legacy_topic_name(s):
    namespace = f"public/standalone/{s.name}"
    http("PUT", f"{WEB_URL}/admin/namespaces/{namespace}")
    s.topic = f"persistent://{namespace}/topic"
    consumer = s.subscribe()
    publish(s.producer(), ["m0"])
    expect(consumer, ["m0"])
    s.connect(WEB_URL)
    expect_only(consumer, s.producer(), [])
