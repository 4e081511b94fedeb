"""The broker under test: one process on loopback that keeps its ports and data across restarts."""

import http.client
import os
import random
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from .commands import CACHE, ROOT, SUITE, Command, RunnerError, require

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 90
# Below the ephemeral range, so that no outgoing connection takes a port during a restart.
# Each of pytest's two workers has every other one.
PORTS = range(20000 + (os.environ.get("PYTEST_XDIST_WORKER") == "gw1"), 32000, 2)
# A port may be handed out long before it is bound.
_handed_out: deque[int] = deque(maxlen=1000)


def free_ports(count: int) -> list[int]:
    found = []
    for port in random.sample(PORTS, 200):
        if port in _handed_out:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        found.append(port)
        if len(found) == count:
            _handed_out.extend(found)
            return found
    raise RunnerError(f"found no free ports from {PORTS.start} to {PORTS.stop}")


class Broker(ABC):
    ready_path = "/admin/v2/brokers/ready"
    clean_exits: tuple[int, ...] = (0,)
    # How often the scenarios that kill the broker again and again do so.
    kills = 8

    def __init__(self, folder: Path, bookies: int, settings: Mapping[str, str]) -> None:
        self.port, self.tls_port, self._web_port, self._bookie_port = free_ports(4)
        self.service_url = f"pulsar://{HOST}:{self.port}"
        self.web_url = f"http://{HOST}:{self._web_port}"
        self.log = folder / "broker.log"
        self._folder = folder
        self._bookies = bookies
        self._settings = {
            **settings,
            "brokerServicePort": str(self.port),
            "webServicePort": str(self._web_port),
        }
        self._headers: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def default(self, settings: Mapping[str, str]) -> None:
        """Adds settings, which those already given override."""
        self._settings = {**settings, **self._settings}

    def administer_with(self, token: str) -> None:
        self._headers = {"Authorization": f"Bearer {token}"}

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RunnerError("the broker is not running")
        return self._process.pid

    def nodes(self) -> list["Broker"]:
        """The processes that serve clients."""
        return [self]

    def upset(self, how: str) -> None:
        """Does something bad to the broker, and returns when it is whole again."""
        if how not in ("SIGTERM", "SIGKILL"):
            raise RunnerError(f"nothing is known as {how}")
        try:
            self.stop(signal.Signals[how])
        finally:
            # Even after a bad stop, so that only the scenario that asked fails.
            self.start()

    @abstractmethod
    def _command(self) -> Command: ...

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command(),
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self._process is not None and (status := self._process.poll()) is not None:
                self._process = None
                raise RunnerError(f"the broker exited with {status} while starting")
            if time.monotonic() > deadline:
                self.kill()
                raise RunnerError(f"the broker was not ready after {START_SECONDS} s")
            time.sleep(0.05)

    def stop(self, how: signal.Signals) -> None:
        """Fails if the broker had died by itself, or does not end cleanly on SIGTERM."""
        if self._process is None:
            raise RunnerError("the broker is not running")
        try:
            if (status := self._process.poll()) is not None:
                raise RunnerError(f"the broker had exited by itself, with {status}")
            self._process.send_signal(how)
            status = self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            raise RunnerError(f"the broker still ran {STOP_SECONDS} s after {how.name}") from None
        finally:
            self.kill()
        if how == signal.SIGTERM and status not in self.clean_exits:
            raise RunnerError(f"the broker exited with {status} on SIGTERM")

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _is_ready(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self._web_port, timeout=10)
        try:
            connection.request("GET", self.ready_path, headers=self._headers)
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()


class Geminga(Broker):
    def __init__(
        self, binary: Path, folder: Path, bookies: int, settings: Mapping[str, str]
    ) -> None:
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            raise RunnerError(f"no program at {binary}: run `cargo build`, or pass --binary")
        super().__init__(folder, bookies, settings)
        self._binary = binary.resolve()

    def _command(self) -> Command:
        command: list[str | Path] = [self._binary, "standalone"]
        command += ["--data-dir", self._folder / "data", "--bookies", str(self._bookies)]
        for key, value in self._settings.items():
            command += ["--set", f"{key}={value}"]
        return command


class Pulsar(Broker):
    """Apache Pulsar standalone, from Maven: the judge of whether a scenario is right."""

    # Pulsar says that it is ready before it has created this namespace.
    ready_path = "/admin/v2/namespaces/public/default/bundles"
    clean_exits = (0, 128 + signal.SIGTERM)
    kills = 2
    base = SUITE / "pulsar" / "standalone.conf"
    java_flags: tuple[str, ...] = (
        "-Xmx768m",
        "-XX:MaxDirectMemorySize=1g",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
    )

    def __init__(self, folder: Path, bookies: int, settings: Mapping[str, str]) -> None:
        super().__init__(folder, bookies, settings)
        require([ROOT / "scripts" / "fetch-peers"], ROOT)
        self._write_settings()

    def default(self, settings: Mapping[str, str]) -> None:
        super().default(settings)
        self._write_settings()

    def administer_with(self, token: str) -> None:
        super().administer_with(token)
        # Pulsar is a client of itself.
        plugin = "org.apache.pulsar.client.impl.auth.AuthenticationToken"
        self._settings["brokerClientAuthenticationPlugin"] = plugin
        self._settings["brokerClientAuthenticationParameters"] = f"token:{token}"
        self._write_settings()

    def _write_settings(self) -> None:
        base = self.base.read_text(encoding="utf-8")
        extra = "".join(f"{key}={value}\n" for key, value in self._settings.items())
        (self._folder / "standalone.conf").write_text(base + extra, encoding="utf-8")

    def _command(self) -> Command:
        opened = ["java.base/java.io", "java.base/java.nio", "java.base/sun.nio.ch"]
        opened += ["java.base/java.util.zip", "java.base/sun.net", "java.management/sun.management"]
        return [
            *("java", *self.java_flags),
            *(f"--add-opens={package}=ALL-UNNAMED" for package in opened),
            "-Djava.net.preferIPv4Stack=true",
            *("-cp", f"{CACHE}/peers/lib/*", "org.apache.pulsar.PulsarStandaloneStarter"),
            *("--config", "standalone.conf", "--num-bookies", str(self._bookies)),
            *("--bookkeeper-port", str(self._bookie_port)),
            *("--no-functions-worker", "--no-stream-storage"),
        ]
