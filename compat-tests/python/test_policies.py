import time

import pulsar
from pulsar import MessageId

from support import END, eventually, expect, expect_only, numbered, publish, receive, refused, texts


def oldest(s):
    reader = s.reader(MessageId.earliest)
    found = texts(receive(reader, 1)) if reader.has_message_available() else []
    reader.close()
    return found


def test_retention(s):
    s.own_namespace()
    s.policy("POST", "retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    for text in numbered(0, 2):
        consumer, producer = s.subscribe(), s.producer()
        publish(producer, [text])
        consumer.acknowledge(expect(consumer, [text])[0])
        s.await_backlog(0)
        consumer.close()
        producer.close()
        # Space is given back a ledger at a time, and an unload ends the ledger.
        s.admin("PUT", "unload")
    publish(s.producer(), [END])
    # Longer than the broker's pause between checks.
    time.sleep(1.5)
    assert oldest(s) == ["m0"]
    s.admin("POST", "retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    eventually("m0 to go", lambda: oldest(s) != ["m0"])
    expect(s.subscribe(), [END])


def test_message_ttl(s):
    s.own_namespace()
    s.subscribe().close()
    producer = s.producer()
    publish(producer, numbered(0, 10))
    time.sleep(1.1)
    s.await_backlog(10)
    s.policy("POST", "messageTTL", 1)
    s.await_backlog(0)
    expect_only(s.subscribe(), producer, [])


def test_backlog_quota_blocks_producers(s):
    s.own_namespace()
    errors = {
        "producer_exception": pulsar.ProducerBlockedQuotaExceededException,
        "producer_request_hold": pulsar.ProducerBlockedQuotaExceededError,
    }
    for policy, error in errors.items():
        s.topic += policy
        consumer, producer = s.subscribe(), s.producer()
        publish(producer, numbered(0, 200))
        producer.close()
        s.admin("POST", "backlogQuota", {"limitSize": 2000, "limitTime": -1, "policy": policy})
        eventually("a refusal", lambda error=error: refused(error, s.producer))
        consumer.acknowledge_cumulative(expect(consumer, numbered(0, 200))[-1])
        eventually("room", lambda error=error: not refused(error, s.producer))
        expect_only(consumer, s.producer(), [])


def test_backlog_quota_evicts(s):
    s.own_namespace()
    s.policy(
        "POST",
        "backlogQuota",
        {"limitSize": 2000, "limitTime": -1, "policy": "consumer_backlog_eviction"},
    )
    s.subscribe().close()
    publish(s.producer(), numbered(0, 200))
    eventually("eviction", lambda: s.stats()["msgBacklog"] < 100)
    consumer = s.subscribe()
    first = int(texts(receive(consumer, 1))[0].removeprefix("m"))
    assert 100 < first < 199
    expect(consumer, numbered(first + 1, 200))
