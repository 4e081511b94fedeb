import time

import pulsar
from pulsar import MessageId

from support import END, eventually, expect, expect_only, numbered, publish, receive, refused, texts


def oldest(s):
    reader = s.reader(MessageId.earliest)
    found = texts(receive(reader, 1)) if reader.has_message_available() else []
    reader.close()
    return found


def publish_once(s, wanted, topic=None):
    producer = s.producer(topic)
    publish(producer, wanted)
    producer.close()


def fill_consumed_ledgers(s, minutes, megabytes, ledgers):
    s.own_namespace()
    limits = {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes}
    s.policy("POST", "retention", limits)
    s.subscribe().close()
    for ledger in ledgers:
        publish_once(s, ledger)
        # Space is given back a ledger at a time, and an unload ends the ledger.
        s.admin("PUT", "unload")
    consumer = s.subscribe()
    for ledger in ledgers:
        consumer.acknowledge_cumulative(expect(consumer, ledger)[-1])
    s.await_backlog(0)
    consumer.close()
    publish(s.producer(), [END])


def takes_a_minute(start, what, condition):
    time.sleep(45)
    eventually(what, condition)
    assert time.monotonic() - start >= 60


def test_retention(s):
    fill_consumed_ledgers(s, -1, -1, [["m0"], ["m1"]])
    # Longer than the broker's pause between checks.
    time.sleep(1.5)
    assert oldest(s) == ["m0"]
    s.admin("POST", "retention", {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0})
    eventually("m0 to go", lambda: oldest(s) != ["m0"])
    expect(s.subscribe(), [END])


def test_retention_by_size(s):
    fill_consumed_ledgers(s, -1, 1, [[text, "x" * 600_000] for text in numbered(0, 4)])
    # The fewest ledgers that hold a megabyte stay.
    eventually("two ledgers to go", lambda: oldest(s) == ["m2"])
    time.sleep(1.5)
    assert oldest(s) == ["m2"]


def test_retention_by_time(s):
    start = time.monotonic()
    fill_consumed_ledgers(s, 1, -1, [["m0"], ["m1"]])
    takes_a_minute(start, "m0 to go", lambda: oldest(s) != ["m0"])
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
        consumer = s.subscribe()
        publish_once(s, numbered(0, 200))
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


def test_backlog_quota_by_age(s):
    s.own_namespace()
    route = "backlogQuota?backlogQuotaType=message_age"
    error = pulsar.ProducerBlockedQuotaExceededException
    s.subscribe().close()
    publish_once(s, numbered(0, 10))
    # Pulsar takes a backlog's age from its ledger's end.
    s.admin("PUT", "unload")
    s.policy("POST", route, {"limitTime": 1, "policy": "producer_exception"})
    eventually("a refusal", lambda: refused(error, s.producer))
    consumer = s.subscribe()
    consumer.acknowledge_cumulative(expect(consumer, numbered(0, 10))[-1])
    eventually("room", lambda: not refused(error, s.producer))


def test_subscription_expiry(s):
    s.own_namespace()
    s.policy("POST", "subscriptionExpirationTime", 1)
    consumer, start = s.subscribe(), time.monotonic()
    s.subscribe("left").close()
    takes_a_minute(start, "expiry", lambda: "left" not in s.admin("GET", "subscriptions"))
    expect_only(consumer, s.producer(), [])


def test_inactive_topic_deleted(s):
    s.own_namespace()
    kept, idle = s.topic, f"{s.topic}-idle"
    s.subscribe().close()
    for topic in (kept, idle):
        publish_once(s, ["m0"], topic)
    policy = {
        "inactiveTopicDeleteMode": "delete_when_no_subscriptions",
        "maxInactiveDurationSeconds": 1,
        "deleteWhileInactive": True,
    }
    s.policy("POST", "inactiveTopicPolicies", policy)
    eventually("deletion", lambda: s.rest("GET", f"namespaces/{s.namespace}/topics") == [kept])
    expect(s.subscribe(), ["m0"])
    s.topic = idle
    expect_only(s.subscribe(), s.producer(), [])
