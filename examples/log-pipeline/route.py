"""Drops debug lines, and sends each other line to the topic of its service."""

import json
from typing import Any

from pulsar import Function


class Route(Function):  # type: ignore[misc]
    def process(self, line: str, context: Any) -> None:
        entry = json.loads(line)
        if entry["level"] != "debug":
            context.publish(f"logs-{entry['service']}", line)
