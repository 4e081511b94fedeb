"""What the scenarios share. The other languages have helpers of the same names."""

import json
import os
import time
import urllib.error
import urllib.request
import uuid
from concurrent.futures import Future

import pulsar

SERVICE_URL = os.environ["COMPAT_SERVICE_URL"]
WEB_URL = os.environ["COMPAT_WEB_URL"]
CONTROL_URL = os.environ["COMPAT_CONTROL_URL"]

# Only a failing test waits this long. It covers the clients' longest pause between reconnects.
PATIENCE_SECONDS = 90
SUBSCRIPTION = "sub"
BATCH_SIZE = 10
END = "end"


class Scenario:
    """A client and a topic that no other test uses."""

    def __init__(self, name):
        self._path = f"public/default/python-{name}-{uuid.uuid4().hex[:8]}"
        self.topic = f"persistent://{self._path}"
        self.client = connect(SERVICE_URL)

    def producer(self, topic=None, **options):
        """Sends each message as its own entry."""
        return self.client.create_producer(topic or self.topic, **options)

    def batching_producer(self, size=BATCH_SIZE, **options):
        """Ends a batch only when it is full or flushed."""
        return self.producer(
            batching_enabled=True,
            batching_max_messages=size,
            batching_max_publish_delay_ms=3_600_000,
            **options,
        )

    def subscribe(self, subscription=SUBSCRIPTION, **options):
        options.setdefault("initial_position", pulsar.InitialPosition.Earliest)
        return self.client.subscribe(self.topic, subscription, **options)

    def reader(self, start, **options):
        return self.client.create_reader(self.topic, start, **options)

    def partition(self, count):
        """Creates the topic with partitions, and returns their names."""
        self.admin("PUT", "partitions", count)
        return [f"{self.topic}-partition-{index}" for index in range(count)]

    def admin(self, method, route, body=None):
        return http(method, f"{WEB_URL}/admin/v2/persistent/{self._path}/{route}", body)

    def await_backlog(self, entries):
        def reached():
            stats = self.admin("GET", "stats")
            return stats["subscriptions"][SUBSCRIPTION]["msgBacklog"] == entries

        eventually(f"a backlog of {entries}", reached)


def connect(url):
    # At Warn the client logs every receive that times out.
    logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    return pulsar.Client(url, operation_timeout_seconds=PATIENCE_SECONDS, logger=logger)


def http(method, url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{method} {url}: {error.code} {error.read()}") from None


def restart(signal):
    """Ends the broker with SIGTERM or SIGKILL, and returns when it is ready again."""
    http("POST", f"{CONTROL_URL}/restart/{signal}")


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def tick():
    """Returns a time in milliseconds after every earlier publish and before every later one."""
    time.sleep(0.002)
    now = time.time_ns() // 1_000_000
    time.sleep(0.002)
    return now


def numbered(start, stop, step=1):
    return [f"m{number}" for number in range(start, stop, step)]


def keyed(prefix, keys, rounds):
    """Texts of the form key:round, each round covering every key."""
    return [f"{prefix}{key}:{turn}" for turn in rounds for key in range(keys)]


def key_of(text):
    return text.partition(":")[0]


def by_key(texts):
    groups = {}
    for text in texts:
        groups.setdefault(key_of(text), []).append(text)
    return groups


def publish(producer, texts):
    """Sends all at once and returns the confirmed ids. A text with a colon is sent with its key."""
    receipts = [Future() for _ in texts]
    for text, receipt in zip(texts, receipts, strict=True):

        def confirm(result, message_id, receipt=receipt):
            # The id that a callback is given does not outlive the call.
            receipt.set_result((result, message_id.serialize()))

        key = key_of(text) if ":" in text else None
        producer.send_async(text.encode(), confirm, partition_key=key)
    producer.flush()
    outcomes = [receipt.result(PATIENCE_SECONDS) for receipt in receipts]
    assert {result for result, _ in outcomes} == {pulsar.Result.Ok}
    return [pulsar.MessageId.deserialize(data) for _, data in outcomes]


def receive(source, count):
    """The next messages of a consumer or reader, not acked."""
    take = source.read_next if isinstance(source, pulsar.Reader) else source.receive
    return [take(PATIENCE_SECONDS * 1000) for _ in range(count)]


def texts(messages):
    return [message.data().decode() for message in messages]


def expect(source, wanted):
    """Asserts what comes next, and returns those messages."""
    messages = []
    for text in wanted:
        messages += receive(source, 1)
        assert texts(messages[-1:]) == [text], f"after {texts(messages[-11:-1])}"
    return messages


def expect_only(source, producer, wanted):
    """Asserts what comes next, and that a message published afterwards follows directly."""
    messages = expect(source, wanted)
    publish(producer, [END])
    return messages + expect(source, [END])


def gather(consumers, count, ack=True):
    """Reads in turns until `count` messages or more have come. Returns each consumer's share."""
    shares = [[] for _ in consumers]

    def read_round():
        for consumer, share in zip(consumers, shares, strict=True):
            for _ in range(BATCH_SIZE):
                try:
                    share.append(consumer.receive(5))
                except pulsar.Timeout:
                    break
                if ack:
                    consumer.acknowledge(share[-1])
        return sum(map(len, shares)) >= count

    eventually(f"{count} messages", read_round)
    return shares


def position(message_id):
    return message_id.ledger_id(), message_id.entry_id(), message_id.batch_index()
