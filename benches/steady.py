"""Sends one message at a time with the official Python client, until its input is closed.

Arguments: a service URL and a topic. It prints `sending`, and at last the longest pause in seconds.
A send that fails ends it with an error.
"""

import importlib
import select
import sys
import time

# It is installed only for the clients' tests.
pulsar = importlib.import_module("pulsar")


def main() -> None:
    client = pulsar.Client(sys.argv[1], logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, "log"))
    producer = client.create_producer(sys.argv[2], send_timeout_millis=60_000)
    producer.send(b"first")
    print("sending", flush=True)
    last, longest, is_done = time.monotonic(), 0.0, False
    while not is_done:
        is_done = bool(select.select([sys.stdin], [], [], 0.005)[0])
        producer.send(b"next")
        now = time.monotonic()
        last, longest = now, max(longest, now - last)
    print(longest)
    client.close()


if __name__ == "__main__":
    main()
