"""The Python client's part in scripts/faults: a batching producer and two Failover consumers.
Given several clusters, it publishes in the first and consumes in the last."""

import contextlib
import itertools
import json
import os
import random
import sys
import threading
import time
import zlib

import pulsar

TOPIC = "python"
MOST_PENDING = 500
clients = [
    pulsar.Client(url, operation_timeout_seconds=10, connection_timeout_ms=2000)
    for url in sys.argv[1].split()
]
history = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND)
names = itertools.count()


def record(event: str, **fields: object) -> None:
    os.write(history, (json.dumps({"event": event, **fields}) + "\n").encode())


def place(at: pulsar.MessageId) -> list[int] | None:
    return [at.ledger_id(), at.entry_id(), max(at.batch_index(), 0)] if at.entry_id() >= 0 else None


def subscribe() -> pulsar.Consumer:
    return clients[-1].subscribe(TOPIC, "failover", consumer_type=pulsar.ConsumerType.Failover)


def consume() -> None:
    while True:
        name = f"{TOPIC}#{next(names)}"
        record("attaching", consumer=name, topic=TOPIC, subscription="failover")
        with contextlib.suppress(pulsar.PulsarException), contextlib.closing(subscribe()) as own:
            until = time.monotonic() + random.uniform(2, 20)
            while time.monotonic() < until:
                with contextlib.suppress(pulsar.Timeout):
                    got = own.receive(200)
                    message = [TOPIC, int(got.properties()["number"])]
                    at, digest = place(got.message_id()), zlib.crc32(got.data())
                    record("received", consumer=name, message=message, place=at, digest=digest)
                    record("acking", consumer=name, place=at, cumulative=False)
                    own.acknowledge(got)
        time.sleep(0.1)


class Producer:
    def __init__(self) -> None:
        self.sent = self.confirmed = 0
        self.inner = clients[0].create_producer(
            TOPIC,
            producer_name=TOPIC,
            send_timeout_millis=0,
            batching_enabled=True,
            # Or else it counts anew when it reconnects before its first receipt.
            initial_sequence_id=0,
        )

    def send(self) -> None:
        message, payload = [TOPIC, self.sent], random.randbytes(random.randrange(1, 2000))
        record("sent", topic=TOPIC, message=message, key="", digest=zlib.crc32(payload))

        def answered(result: pulsar.Result, at: pulsar.MessageId) -> None:
            if result == pulsar.Result.Ok:
                record("confirmed", message=message, place=place(at) if len(clients) == 1 else None)
                self.confirmed += 1

        self.inner.send_async(payload, answered, properties={"number": str(self.sent)})
        self.sent += 1

    def send_until(self, calm: threading.Event) -> None:
        while not calm.wait(0.05):
            for _ in range(
                random.randint(1, 5) if self.sent < self.confirmed + MOST_PENDING else 0
            ):
                self.send()


def main() -> None:
    subscribe().close()
    record("deduplicating", topic=TOPIC)
    record("subscribed", topic=TOPIC, subscription="failover", order="producer")
    producer, calm = Producer(), threading.Event()
    sender = threading.Thread(target=producer.send_until, args=[calm])
    for thread in (sender, *(threading.Thread(target=consume, daemon=True) for _ in range(2))):
        thread.start()
    print("finished start", flush=True)
    for stage in sys.stdin:
        calm.set()
        sender.join()
        producer.send()
        while producer.confirmed < producer.sent:
            time.sleep(0.05)
        print("finished", stage, flush=True)


main()
