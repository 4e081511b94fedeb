"""What the scenarios share. The other languages have helpers of the same names."""

import json
import os
import time
import urllib.error
import urllib.request
import uuid
from concurrent.futures import Future
from pathlib import Path

import pulsar

SERVICE_URL = os.environ.get("COMPAT_SERVICE_URL")
WEB_URL = os.environ.get("COMPAT_WEB_URL")
CONTROL_URL = os.environ.get("COMPAT_CONTROL_URL")
SECURE_SERVICE_URL = os.environ.get("COMPAT_SECURE_SERVICE_URL")
SECURE_WEB_URL = os.environ.get("COMPAT_SECURE_WEB_URL")
SECURE_CONTROL_URL = os.environ.get("COMPAT_SECURE_CONTROL_URL")
SECRETS = Path(os.environ["COMPAT_SECRETS"])

# Only a failing test waits this long. It covers the clients' longest pause between reconnects.
PATIENCE_SECONDS = 90
SUBSCRIPTION = "sub"
BATCH_SIZE = 10
END = "end"


class Scenario:
    """A client and a topic that no other test uses."""

    def __init__(self, name):
        self.name = f"python-{name}-{uuid.uuid4().hex[:8]}"
        self.namespace = "public/default"
        self.topic = f"persistent://{self.namespace}/{self.name}"
        self._secure = name.startswith("secure_")
        self.clients = []
        if not self._secure:
            self.connect()

    def connect(self, url=SERVICE_URL, **options):
        """Goes on with another client."""
        if self._secure:
            options["tls_trust_certs_file_path"] = str(SECRETS / "ca.pem")
            options["tls_validate_hostname"] = True
        self.client = connect(SECURE_SERVICE_URL if self._secure else url, **options)
        self.clients.append(self.client)

    def own_namespace(self):
        """Moves to a topic in a new namespace, whose policies touch no other test."""
        self.namespace = f"public/{self.name}"
        self.topic = f"persistent://{self.namespace}/topic"
        self.rest("PUT", f"namespaces/{self.namespace}", {"replication_clusters": ["standalone"]})

    def policy(self, method, route, body=None):
        self.rest(method, f"namespaces/{self.namespace}/{route}", body)

    def rest(self, method, route, body=None):
        if not self._secure:
            return http(method, f"{WEB_URL}/admin/v2/{route}", body)
        token = (SECRETS / "admin.token").read_text()
        return http(
            method, f"{SECURE_WEB_URL}/admin/v2/{route}", body, Authorization=f"Bearer {token}"
        )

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
        return self.rest(method, f"{self.topic.replace('://', '/')}/{route}", body)

    def stats(self, subscription=SUBSCRIPTION):
        return self.admin("GET", "stats")["subscriptions"][subscription]

    def await_backlog(self, entries, subscription=SUBSCRIPTION):
        eventually(
            f"a backlog of {entries}", lambda: self.stats(subscription)["msgBacklog"] == entries
        )


def connect(url, **options):
    # At Warn the client logs every receive that times out.
    logger = pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
    options.setdefault("operation_timeout_seconds", PATIENCE_SECONDS)
    return pulsar.Client(url, logger=logger, **options)


def http(method, url, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    headers["Content-Type"] = "application/json"
    request = urllib.request.Request(url, data, headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        if error.code == 307:
            return http(method, error.headers["Location"], body, **headers)
        raise AssertionError(f"{method} {url}: {error.code} {error.read()}") from None


def restart(signal, control_url=CONTROL_URL):
    """Ends the broker with SIGTERM or SIGKILL, and returns when it is ready again."""
    http("POST", f"{control_url}/restart/{signal}")


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def refused(error, attempt):
    """Whether opening a producer or consumer fails with the error. Any other error is raised."""
    try:
        attempt().close()
    except error:
        return True
    return False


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
