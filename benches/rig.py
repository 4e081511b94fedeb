"""What the benchmark stands on: a network namespace, the brokers, the load tool and the disk."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parent.parent
PULSAR_LITE = "0.2.0"
START_SECONDS = 30
LOAD_SECONDS = 600
MIB = 1 << 20


class BenchError(Exception):
    """A measurement could not be made."""


def build_release() -> Path:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE)
    paths = [json.loads(line).get("executable") for line in built.stdout.splitlines()]
    return Path([path for path in paths if path][-1])


def fetch_pulsar_lite() -> Path:
    folder = ROOT / ".cache" / f"pulsar-lite-{PULSAR_LITE}"
    binary = folder / "pulsar_lite" / "bin" / "pulsar-lite"
    if not binary.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        wheel = ["--only-binary=:all:", f"pulsar-lite=={PULSAR_LITE}"]
        subprocess.run([*pip, "--target", str(folder), *wheel], check=True)
    return binary


def network_namespace() -> str:
    return os.readlink("/proc/self/ns/net")


def rerun_in_new_namespace(arguments: Sequence[str]) -> NoReturn:
    """pulsar-lite opens a port on every interface, so it must have none but loopback."""
    unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        raise BenchError(f"`{' '.join(unshare)}` cannot make a network namespace here")
    os.execvp("unshare", [*unshare, sys.executable, *arguments])


def raise_loopback() -> None:
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as folder:
            yield Path(folder)
    finally:
        # One side's dirty pages and freed blocks must not be charged to the next.
        os.sync()


@contextlib.contextmanager
def spawned(command: Sequence[str | Path], cwd: Path) -> Iterator[subprocess.Popen[str]]:
    """Its output is a pipe. It is killed on leaving, and sees no settings of ours."""
    hidden = ("PULSAR_PREFIX_", "GEMINGA_LOG")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def await_line(process: subprocess.Popen[str], pattern: str) -> re.Match[str]:
    assert process.stdout
    watchdog = threading.Timer(START_SECONDS, process.kill)
    watchdog.start()
    line = ""
    try:
        for line in process.stdout:
            if match := re.search(pattern, line):
                return match
    finally:
        watchdog.cancel()
    raise BenchError(f"{process.args!r} did not start: {line.strip()}")


def relay_output(process: subprocess.Popen[str]) -> None:
    assert process.stdout
    threading.Thread(target=sys.stderr.writelines, args=[process.stdout], daemon=True).start()


@dataclass
class Broker:
    pid: int
    url: str
    ready_seconds: float
    web_url: str = ""

    def admin(self, method: str, path: str, body: object = None) -> Any:
        request = urllib.request.Request(
            f"{self.web_url}/admin/v2/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
            method=method,
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=START_SECONDS) as response:
            return json.loads(response.read() or "null")

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str) -> float:
        """VmRSS is what is resident now, and VmHWM the most that ever was."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        match = re.search(rf"{field}:\s*(\d+) kB", status)
        if not match:
            raise BenchError("the broker has died")
        return int(match[1]) * 1024 / 1e6


@dataclass
class Rig:
    binary: Path
    folder: Path
    settings: Sequence[str]
    # Another build to run as the broker. The load tool stays the same.
    other_broker: Path | None = None

    @contextlib.contextmanager
    def geminga(self) -> Iterator[Broker]:
        with scratch(self.folder) as folder, self.geminga_in(folder) as broker:
            yield broker

    @contextlib.contextmanager
    def geminga_in(self, folder: Path) -> Iterator[Broker]:
        """It is killed on leaving, and its data stays."""
        settings = ["brokerServicePort=0", "webServicePort=0", *self.settings]
        binary = self.other_broker or self.binary
        command = [str(binary), *(f"--set={setting}" for setting in settings)]
        started = time.perf_counter()
        with spawned(command, folder) as process:
            urls = await_line(process, r"ready.*?(pulsar://\S+:\d+).*?(http://\S+:\d+)")
            ready_seconds = time.perf_counter() - started
            relay_output(process)
            yield Broker(process.pid, urls[1], ready_seconds, urls[2])

    @contextlib.contextmanager
    def pulsar_lite(self) -> Iterator[Broker]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            host, port = probe.getsockname()
        # At its default level it logs a line for each message, which would slow it down.
        flags = ["--addr", f"{host}:{port}", "--db-path", "db", "--log-level", "error"]
        with scratch(self.folder) as folder:
            started = time.perf_counter()
            with spawned([fetch_pulsar_lite(), *flags], folder) as process:
                relay_output(process)
                while not accepts(host, port):
                    if process.poll() is not None or time.perf_counter() > started + START_SECONDS:
                        raise BenchError("pulsar-lite did not start")
                    time.sleep(0.01)
                yield Broker(process.pid, f"pulsar://{host}:{port}", time.perf_counter() - started)

    def perf_command(self, broker: Broker, arguments: str) -> list[str]:
        return [str(self.binary), "perf", *arguments.split(), "--url", broker.url, "--json"]

    def perf(self, broker: Broker, arguments: str) -> dict[str, Any]:
        """The load tool's summary. A run with a failed or missing message is an error."""
        command = self.perf_command(broker, arguments)
        run = subprocess.run(
            command, capture_output=True, text=True, timeout=LOAD_SECONDS, check=False
        )
        if run.returncode:
            raise BenchError(f"perf {arguments}: {run.stderr.strip().splitlines()[-1:]}")
        summary: dict[str, Any] = json.loads(run.stdout)
        return summary

    def synced_bandwidth(self, mebibytes: int) -> float:
        """Bytes a second into a new file, in 1 MiB writes that are each followed by fdatasync."""
        with scratch(self.folder) as folder:
            return mebibytes * MIB / sum(synced_writes(folder / "file", MIB, mebibytes))

    def synced_write_seconds(self, writes: int) -> tuple[float, float]:
        """The median 4 KiB write with fdatasync: to a new file, then over the same blocks."""
        with scratch(self.folder) as folder:
            appending = statistics.median(synced_writes(folder / "file", 4096, writes))
            return appending, statistics.median(synced_writes(folder / "file", 4096, writes))


def accepts(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def synced_writes(path: Path, size: int, count: int) -> list[float]:
    block, seconds = os.urandom(size), []
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        for _ in range(count):
            started = time.perf_counter()
            if os.write(file, block) != size:
                raise BenchError(f"the disk of {path} is full")
            os.fdatasync(file)
            seconds.append(time.perf_counter() - started)
    finally:
        os.close(file)
    return seconds
