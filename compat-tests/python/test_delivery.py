import time

import pulsar
from pulsar import ConsumerType

from support import eventually, expect, expect_only, numbered, publish, receive, restart, texts

HOUR_MS = 3_600_000


def now():
    return time.time_ns() // 1_000_000


def send_at(producer, due):
    for text, at in due.items():
        producer.send(text.encode(), partition_key=text, deliver_at=at)


def expect_when_due(consumer, due):
    waiting = dict(due)
    while waiting:
        (text,) = texts(receive(consumer, 1))
        assert now() >= waiting.pop(text), f"{text} came early"


def test_delayed_never_early(s):
    for kind in (ConsumerType.Shared, ConsumerType.KeyShared):
        s.topic += kind.name
        consumer, producer = s.subscribe(consumer_type=kind), s.producer()
        due = {"later": now() + 700, "sooner": now() + 400, "past": now() - 1000}
        send_at(producer, {"distant": now() + HOUR_MS, **due})
        expect_when_due(consumer, due)
        expect_only(consumer, producer, [])


def test_delayed_across_sigkill(s):
    consumer, producer = s.subscribe(consumer_type=ConsumerType.Shared), s.producer()
    due = {"soon": now() + 2000, "past": now() - 1000}
    send_at(producer, {"distant": now() + HOUR_MS, **due})
    consumer.close()
    producer.close()

    restart("SIGKILL")

    consumer = s.subscribe(consumer_type=ConsumerType.Shared)
    expect_when_due(consumer, due)
    expect_only(consumer, s.producer(), [])


def test_dead_letter_topic(s):
    dead = f"{s.topic}-dead"
    consumer = s.subscribe(
        consumer_type=ConsumerType.Shared,
        negative_ack_redelivery_delay_ms=100,
        dead_letter_policy=pulsar.ConsumerDeadLetterPolicy(2, dead, "audit"),
    )
    producer = s.producer()
    publish(producer, ["poison"])
    for count in range(3):
        (message,) = expect(consumer, ["poison"])
        assert message.redelivery_count() == count
        consumer.negative_acknowledge(message)
    s.await_backlog(0)
    expect_only(consumer, producer, [])
    # Only a subscription that was there before the letter can get it from the latest position.
    audit = s.client.subscribe(dead, "audit", initial_position=pulsar.InitialPosition.Latest)
    assert expect(audit, ["poison"])[0].properties()["REAL_TOPIC"] == s.topic


def test_consumer_stats(s):
    consumer = s.subscribe(
        consumer_type=ConsumerType.Shared, consumer_name="worker", properties={"team": "a"}
    )
    publish(s.producer(), numbered(0, 10))
    for message in expect(consumer, numbered(0, 10))[:4]:
        consumer.acknowledge(message)
    eventually("6 unacked", lambda: s.stats()["consumers"][0]["unackedMessages"] == 6)
    (stats,) = s.stats()["consumers"]
    assert (stats["consumerName"], stats["metadata"], stats["msgOutCounter"]) == (
        "worker",
        {"team": "a"},
        10,
    )
