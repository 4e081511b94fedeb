"""The list of exceptions, and what a test's run counts as."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from runner.commands import Finished, RunnerError

from .module import function_of

KINDS = ("docker", "skips", "pulsar", "races")


class Verdict(Enum):
    PASSED = "ok"
    FAILED = "FAILED"
    EXCUSED = "n/a"


@dataclass(frozen=True)
class Excuse:
    kind: str
    reason: str


def parse_exceptions(text: str, tests: Collection[str]) -> dict[str, Excuse]:
    excuses = {}
    for line in text.splitlines():
        if not line.strip() or line.startswith("#"):
            continue
        match [field.strip() for field in line.split("|")]:
            case [test, kind, reason] if test in tests and kind in KINDS and reason:
                excuses[test] = Excuse(kind, reason)
            case _:
                raise RunnerError(f"exceptions.txt: not a known `test | kind | reason`: {line}")
    return excuses


@dataclass(frozen=True)
class Outcome:
    test: str
    finished: Finished
    seconds: float
    # Why the broker did not start, did not last or did not stop.
    broker_fault: str | None = None

    def verdict(self, excuse: Excuse | None) -> Verdict:
        """Nothing excuses the broker's own failure, and a test must say that it passed."""
        if self.broker_fault:
            return Verdict.FAILED
        if self._ended_with("PASS"):
            return Verdict.PASSED
        kind = excuse.kind if excuse else None
        if kind in ("pulsar", "races") or (kind == "skips" and self._ended_with("SKIP")):
            return Verdict.EXCUSED
        return Verdict.FAILED

    def _ended_with(self, word: str) -> bool:
        line = f"--- {word}: {function_of(self.test)} ("
        return self.finished.status == 0 and line in self.finished.output

    def summary(self, log: Path) -> str:
        """The start of what went wrong, without the client's logging."""
        noise = re.compile(r"time=|=== |\d{4}/\d\d/\d\d |\s*$")
        lines = [line[:200] for line in self.finished.output.splitlines() if not noise.match(line)]
        first = next((n for n, line in enumerate(lines) if re.search(r"\.go:\d|^panic", line)), 0)
        fault = [self.broker_fault] if self.broker_fault else []
        return "\n".join([*fault, *lines[first : first + 12], f"See {log}"])
