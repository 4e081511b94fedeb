"""Where things are, and how the runner starts other programs: none outlives its time limit."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SUITE = Path(__file__).resolve().parent.parent
ROOT = SUITE.parent
CACHE = ROOT / ".cache"
MAVEN = ("mvn", "--batch-mode", "--quiet", "-Dstyle.color=never")
TIME_LIMIT_SECONDS = 30 * 60

Command = Sequence[str | Path]


class RunnerError(Exception):
    """The run cannot go on, for the reason in the message."""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str


def execute(command: Command, cwd: Path, env: Mapping[str, str] | None = None) -> Finished:
    """Runs a command to its end, with `env` added to the environment."""
    with subprocess.Popen(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = f"{process.communicate()[0]}\nKilled after {TIME_LIMIT_SECONDS} s."
        except BaseException:
            # The whole group, since Maven, Go and Node all run tests in child processes.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        return Finished(process.returncode, output)


def require(command: Command, cwd: Path, env: Mapping[str, str] | None = None) -> str:
    """Runs a command that must succeed, and returns its output."""
    finished = execute(command, cwd, env)
    if finished.status != 0:
        words = " ".join(map(str, command))
        raise RunnerError(f"`{words}` exited with {finished.status}:\n{finished.output}")
    return finished.output
