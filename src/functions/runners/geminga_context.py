"""What a function sees of its surroundings, and the line to the broker that runs it."""

from __future__ import annotations

import base64
import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

from geminga_loading import codec


class Control:
    """Lines of JSON on what were standard input and output. What the function prints is logged."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.briefing: dict[str, Any] = json.loads(self._in.readline())
        self.stopping = threading.Event()
        self._answers: queue.Queue[dict[str, Any]] = queue.Queue()
        self._writing, self._asking = threading.Lock(), threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for said in map(json.loads, self._in):
            if "stop" in said:
                self.stopping.set()
            else:
                self._answers.put(said)

    def say(self, **said: object) -> None:
        with self._writing:
            print(json.dumps(said), file=self._out, flush=True)

    def fail(self, why: str) -> None:
        print(why, file=sys.stderr)
        self.say(error=why)
        os._exit(1)

    def state(self, key: str, **change: object) -> bytes | None:
        with self._asking:
            self.say(state={"key": str(key), **change})
            answer = self._answers.get()
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return None if answer.get("value") is None else base64.b64decode(answer["value"])


class Context:
    """The methods of `pulsar.Context`. The runner sets `message` before each call."""

    def __init__(
        self, control: Control, send: Callable[..., None], ack: Callable[[Any, str], None]
    ) -> None:
        self._control, self._config, self._send = control, control.briefing, send
        self.ack = ack
        self.message: Any = None
        self.metrics: dict[str, float] = {}
        self._codecs: dict[str | None, Any] = {}

    def get_message_id(self) -> Any:
        return self.message.message_id()

    def get_message_key(self) -> Any:
        return self.message.partition_key()

    get_partition_key = get_message_key

    def get_ordering_key(self) -> Any:
        return self.message.ordering_key()

    def get_message_eventtime(self) -> Any:
        return self.message.event_timestamp()

    def get_message_properties(self) -> Any:
        return self.message.properties()

    def get_current_message_topic_name(self) -> Any:
        return self.message.topic_name()

    def get_function_tenant(self) -> Any:
        return self._config["tenant"]

    def get_function_namespace(self) -> Any:
        return self._config["namespace"]

    def get_function_name(self) -> Any:
        return self._config["name"]

    def get_function_id(self) -> Any:
        return self._config["id"]

    def get_instance_id(self) -> Any:
        return self._config["instance"]

    def get_function_version(self) -> Any:
        return self._config["version"]

    def get_logger(self) -> logging.Logger:
        return logging.getLogger("function")

    def get_user_config_value(self, key: str) -> Any:
        return self._config["userConfig"].get(key)

    def get_user_config_map(self) -> Any:
        return self._config["userConfig"]

    def get_secret(self, secret_name: str) -> Any:
        return self._config["secrets"].get(secret_name)

    def get_input_topics(self) -> list[str]:
        return list(self._config["inputSpecs"])

    def get_output_topic(self) -> Any:
        return self._config["output"]

    def get_output_serde_class_name(self) -> Any:
        return self._config["outputSerdeClassName"]

    def record_metric(self, metric_name: str, metric_value: float) -> None:
        if metric_name in self.metrics or len(self.metrics) < 100:
            self.metrics[metric_name] = float(metric_value)

    def publish(
        self,
        topic_name: str,
        message: Any,
        serde_class_name: str | None = None,
        properties: dict[str, str] | None = None,
        compression_type: Any = None,
        callback: Callable[[Any, Any], None] | None = None,
        message_conf: dict[str, Any] | None = None,
    ) -> None:
        if serde_class_name not in self._codecs:
            self._codecs[serde_class_name] = codec(serde_class_name)
        options = {"properties": properties, **(message_conf or {})}
        self._send(
            topic_name, self._codecs[serde_class_name], message, options, compression_type, callback
        )

    def incr_counter(self, key: str, amount: int) -> None:
        self._control.state(key, add=int(amount))

    def get_counter(self, key: str) -> int:
        return int.from_bytes(self._control.state(key) or b"", "big", signed=True)

    def del_counter(self, key: str) -> None:
        self._control.state(key, delete=True)

    def put_state(self, key: str, value: str | bytes) -> None:
        data = value.encode() if isinstance(value, str) else value
        self._control.state(key, put=base64.b64encode(data).decode())

    def get_state(self, key: str) -> str | bytes | None:
        value = self._control.state(key)
        try:
            return None if value is None else value.decode()
        except UnicodeDecodeError:
            return value
