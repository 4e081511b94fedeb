"""The same work as a function, and as a program: `echo.py URL INPUT OUTPUT`."""

import sys
from functools import partial
from typing import Any

import pulsar


def process(value: Any) -> Any:
    return value


def main(url: str, source: str, output: str) -> None:
    client = pulsar.Client(url)
    shared, earliest = pulsar.ConsumerType.Shared, pulsar.InitialPosition.Earliest
    consumer = client.subscribe(source, "loop", shared, initial_position=earliest)
    producer = client.create_producer(
        output, batching_enabled=True, batching_max_publish_delay_ms=5, block_if_queue_full=True
    )

    def sent(message: Any, result: Any, _: Any) -> None:
        if result == pulsar.Result.Ok:
            consumer.acknowledge(message)

    while True:
        message = consumer.receive()
        producer.send_async(process(message.data()), partial(sent, message))


if __name__ == "__main__":
    main(*sys.argv[1:])
