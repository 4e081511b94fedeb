"""Runs one instance of a Python function on the official client.

An input is acknowledged only once everything that was sent for it is confirmed.
"""

from __future__ import annotations

import base64
import json
import logging
import os
import queue
import re
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

try:
    import pulsar
except ImportError:
    why = f"{sys.executable} lacks pulsar-client: install it, or set functionsPythonCommand"
    print(json.dumps({"error": why}))
    sys.exit(1)

from geminga_context import Context, Control
from geminga_loading import Codec, SetupError, codec, load_function, unpack

RETRY_DELAY_MS = 1000
NAME_HELD_SECONDS = 2
COUNTS = ("received", "succeeded", "userExceptions", "systemExceptions", "busyMs")


class Job:
    """An input, and how many things have yet to end before it is settled."""

    __slots__ = ("consumer", "failed", "message", "open")

    def __init__(self, consumer: Any, message: Any) -> None:
        self.consumer, self.message, self.open, self.failed = consumer, message, 1, False


class TopicHandler(logging.Handler):
    def __init__(self, producer: Any) -> None:
        super().__init__()
        self.producer = producer

    def emit(self, record: logging.LogRecord) -> None:
        properties = {"loglevel": record.levelname}
        self.producer.send_async(self.format(record).encode(), None, properties=properties)


def sequence_id(message: Any) -> int:
    """Rises through an input's partition, so that deduplication knows a result that is repeated."""
    place = message.message_id()
    ledger, entry, index = place.ledger_id(), place.entry_id(), max(place.batch_index(), 0)
    if ledger >> 24 or entry >> 26 or index >> 13:
        raise SetupError(f"the id {place} is too large for EFFECTIVELY_ONCE")
    return int(ledger << 39 | entry << 13 | index)


class Runner:
    def __init__(self, control: Control) -> None:
        self.control, self.config = control, control.briefing
        config = self.config
        unpack(Path("code", config["package"]))
        self.process = load_function(config["className"])
        self.guarantee = config["processingGuarantees"]
        self.acks = (
            self.guarantee in ("ATLEAST_ONCE", "EFFECTIVELY_ONCE")
            and config["autoAck"] is not False
        )
        self.output = codec(
            config["outputSerdeClassName"],
            config["outputSchemaType"],
            config["outputTypeClassName"],
        )
        self.client = pulsar.Client(
            config["url"],
            authentication=pulsar.AuthenticationToken(config["token"]) if config["token"] else None,
            tls_trust_certs_file_path=config["trust"],
            logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn),
        )
        self.context = Context(control, self.send, self.ack)
        self.producers: dict[tuple[str, str | None], Any] = {}
        self.used: dict[tuple[str, str | None], float] = {}
        self.lock = threading.Lock()
        self.job: Job | None = None
        self.counts: dict[str, float] = dict.fromkeys(COUNTS, 0)
        self.latest: deque[dict[str, object]] = deque(maxlen=10)
        self.last_ms = 0
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        if config["logTopic"]:
            producer = self.client.create_producer(config["logTopic"], batching_enabled=True)
            self.context.get_logger().addHandler(TopicHandler(producer))
        self.inputs = [self.subscribe(*it) for it in config["inputSpecs"].items()]

    def subscribe(self, topic: str, spec: dict[str, Any]) -> tuple[Any, Codec]:
        config = self.config
        own = codec(spec["serdeClassName"], spec["schemaType"], config["inputTypeClassName"])
        retries, dead_letters = config["maxMessageRetries"], None
        if retries is not None:
            # The client wants at least one.
            dead_letters = pulsar.ConsumerDeadLetterPolicy(
                max(retries, 1), config["deadLetterTopic"]
            )
        consumer = self.client.subscribe(
            re.compile(topic) if spec["regexPattern"] else topic,
            config["subName"],
            consumer_type=getattr(pulsar.ConsumerType, config["subscriptionType"].replace("_", "")),
            consumer_name=f"{config['name']}-{config['instance']}",
            schema=own.schema,
            initial_position=getattr(
                pulsar.InitialPosition, config["subscriptionPosition"] or "Latest"
            ),
            receiver_queue_size=spec["receiverQueueSize"] or 1000,
            unacked_messages_timeout_ms=config["timeoutMs"] and max(config["timeoutMs"], 10_000),
            negative_ack_redelivery_delay_ms=RETRY_DELAY_MS,
            pattern_auto_discovery_period=5,
            dead_letter_policy=dead_letters,
            batch_index_ack_enabled=True,
        )
        return consumer, own

    def ack(self, message_id: Any, topic: str) -> None:
        whole = re.sub(r"-partition-\d+$", "", topic)
        for (name, spec), (consumer, _) in zip(
            self.config["inputSpecs"].items(), self.inputs, strict=True
        ):
            if name in (topic, whole) or (spec["regexPattern"] and re.fullmatch(name, whole)):
                consumer.acknowledge(message_id)

    def send(
        self,
        topic: str,
        encoding: Codec,
        value: Any,
        options: dict[str, Any],
        compression: Any = None,
        callback: Callable[[Any, Any], None] | None = None,
        name: str | None = None,
    ) -> None:
        if (topic, name) not in self.producers:
            self.producers[topic, name] = self.create_producer(
                topic,
                producer_name=name,
                schema=encoding.schema,
                send_timeout_millis=0,
                block_if_queue_full=True,
                compression_type=compression or pulsar.CompressionType.NONE,
                # Deduplication judges a batch as a whole, and one that is made again may differ.
                batching_enabled=name is None,
                batching_type=pulsar.BatchingType.KeyBased,
                batching_max_publish_delay_ms=5,
            )
        if name:
            self.used[topic, name] = time.monotonic()
        job, payload = self.job, encoding.encode(value)

        def sent(result: Any, message_id: Any) -> None:
            if result != pulsar.Result.Ok:
                self.counts["systemExceptions"] += 1
            if callback:
                callback(result, message_id)
            if job:
                self.settle(job, result == pulsar.Result.Ok)

        if job:
            with self.lock:
                job.open += 1
        try:
            self.producers[topic, name].send_async(payload, sent, **options)
        except Exception:
            if job:
                self.settle(job, False)
            raise

    def create_producer(self, topic: str, **options: Any) -> Any:
        while True:
            try:
                return self.client.create_producer(topic, **options)
            except pulsar.ProducerBusy:
                if not options["producer_name"]:
                    raise
                # The instance that had this input before has yet to let go.
                self.release_names()
                time.sleep(0.2)

    def release_names(self) -> None:
        """Another instance needs the name of a producer whose input has moved there."""
        for key, used in list(self.used.items()):
            if time.monotonic() - used > NAME_HELD_SECONDS:
                del self.used[key]
                producer = self.producers.pop(key)
                producer.flush()
                producer.close()

    def settle(self, job: Job, succeeded: bool) -> None:
        if not succeeded and self.guarantee == "EFFECTIVELY_ONCE":
            self.control.fail("an input has failed, and later results must not overtake its own")
        with self.lock:
            job.open -= 1
            job.failed |= not succeeded
            if job.open:
                return
        if job.failed and self.guarantee != "ATMOST_ONCE":
            job.consumer.negative_acknowledge(job.message)
        elif self.acks:
            job.consumer.acknowledge(job.message)

    def send_result(self, message: Any, result: Any) -> None:
        config, topic = self.config, message.topic_name()
        properties = message.properties() if config["forwardSourceMessageProperty"] else {}
        properties["__pfn_input_topic__"] = topic
        properties["__pfn_input_msg_id__"] = base64.b64encode(
            message.message_id().serialize()
        ).decode()
        options, name = (
            {"properties": properties, "partition_key": message.partition_key() or None},
            None,
        )
        if self.guarantee == "EFFECTIVELY_ONCE":
            # A result that is repeated has to reach the same partition.
            options["partition_key"] = options["partition_key"] or topic
            options["sequence_id"], name = sequence_id(message), f"{config['id']}-{topic}"
        self.send(config["output"], self.output, result, options, name=name)

    def handle(self, consumer: Any, encoding: Codec, message: Any) -> None:
        job, counts, began = Job(consumer, message), self.counts, time.time()
        self.job, self.context.message, self.last_ms = job, message, int(began * 1000)
        counts["received"] += 1
        if self.guarantee == "ATMOST_ONCE":
            consumer.acknowledge(message)
        succeeded = False
        try:
            result = self.process(encoding.decode(message), self.context)
            if result is not None and self.config["output"]:
                self.send_result(message, result)
            succeeded = True
        except SetupError:
            raise
        except Exception as error:
            traceback.print_exc()
            self.latest.appendleft(
                {"exceptionString": f"{error!r:.1000}", "timestampMs": self.last_ms}
            )
        counts["succeeded" if succeeded else "userExceptions"] += 1
        counts["busyMs"] += (time.time() - began) * 1000
        self.job = None
        self.settle(job, succeeded)

    def report(self) -> None:
        minute = deque([Counter(self.counts)], maxlen=60)
        while not self.control.stopping.wait(1):
            minute.append(now := Counter(self.counts))
            more = {
                "latest": list(self.latest),
                "lastMs": self.last_ms,
                "metrics": dict(self.context.metrics),
            }
            self.control.say(counts={**now, **more, "lastMinute": now - minute[0]})

    def run(self) -> None:
        self.control.say(ready=True)
        threading.Thread(target=self.report, daemon=True).start()
        turn = threading.Lock()
        ended: queue.Queue[BaseException | None] = queue.Queue()

        def serve(consumer: Any, encoding: Codec) -> None:
            try:
                while not self.control.stopping.is_set():
                    if self.used:
                        with turn:
                            self.release_names()
                    try:
                        message = consumer.receive(200)
                    except pulsar.Timeout:
                        continue
                    with turn:
                        self.handle(consumer, encoding, message)
                ended.put(None)
            except BaseException as error:
                ended.put(error)

        for each in self.inputs:
            threading.Thread(target=serve, args=each, daemon=True).start()
        for _ in self.inputs:
            if error := ended.get():
                raise error
        for producer in self.producers.values():
            producer.flush()
        self.client.close()


def main() -> None:
    control = Control()
    try:
        Runner(control).run()
    except SetupError as error:
        control.fail(str(error))
    except BaseException as error:
        traceback.print_exc()
        control.fail(repr(error))
    os._exit(0)


if __name__ == "__main__":
    main()
