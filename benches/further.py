#!/usr/bin/env python3
"""Measures cold reads, SQL, WebSockets and function runners, each beside a plain way of its own.

It needs what `scripts/features --prepare` fetches, and for `sql` a binary with that feature.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rig
from relay import distant
from rig import ROOT, Bench, BenchError, Broker

CACHE, PARTS = ROOT / ".cache", ROOT / "benches/features"
PYTHON, JARS = CACHE / "features/bin/python", f"{CACHE}/peers/lib/*"
KEEP = ["defaultRetentionTimeInMinutes=-1", "defaultRetentionSizeInMB=-1"]
KEY = "for-the-benchmark"
ROUNDS = 3
# A round trip in seconds, and bytes a second.
FAR = (0.02, 125e6)


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + rig.LOAD_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(0.02)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def s3(*words: str) -> subprocess.CompletedProcess[str]:
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{KEY}"]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    command = ["curl", "--silent", "--fail", "--noproxy", "*", *signed, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@contextlib.contextmanager
def with_minio(bench: Bench, is_far: bool = False) -> Iterator[tuple[Broker, str, int]]:
    """A broker that offloads each 1,000 entries at once, its bucket's URL, and MinIO's pid."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=KEY)
    os.environ.update(MINIO_UPDATE="off", MINIO_BROWSER="off")
    own = {"Bucket": "cold", "Region": "us-east-1"}
    own |= {"CredentialId": KEY, "CredentialSecret": KEY}
    settings = [f"s3ManagedLedgerOffload{key}={value}" for key, value in own.items()]
    settings += ["managedLedgerOffloadDriver=aws-s3", "managedLedgerOffloadThresholdInBytes=0"]
    settings += ["managedLedgerOffloadDeletionLagMs=0", "managedLedgerMaxEntriesPerLedger=1000"]
    command: list[str | Path] = [CACHE / "servers/bin/minio", "server", "--quiet", "s3"]
    command += ["--address", address, "--console-address", "127.0.0.1:0"]
    near = f"http://{address}"
    with rig.scratch(bench.folder) as folder, rig.spawned(command, folder) as minio:
        wait_until("MinIO", lambda: not s3("-X", "PUT", f"{near}/cold").returncode)
        with distant(near, *FAR) if is_far else contextlib.nullcontext(near) as url:
            settings.append(f"s3ManagedLedgerOffloadServiceEndpoint={url}")
            with bench.geminga_in(folder, *KEEP, *settings) as broker:
                yield broker, f"{url}/cold", minio.pid


def fill_cold(bench: Bench, broker: Broker, load: str) -> tuple[str, list[Any]]:
    topic = broker.new_topic()
    bench.perf(broker, f"produce --topic {topic} --in-flight 10000 {load}")

    def ledgers() -> list[Any]:
        found = broker.admin("GET", f"persistent/{topic}/internalStats")["ledgers"]
        return [it for it in found if it["entries"]]

    wait_until("offloading", lambda: all(it.get("bookkeeperDeleted") for it in ledgers()[:-1]))
    broker.wait_until_quiet()
    return topic, ledgers()


def cold(bench: Bench) -> Iterator[str]:
    yield f"Cold read on loopback: {cold_read(bench, is_far=False)}"
    yield f"Cold read over a link: {cold_read(bench, is_far=True)}"


def cold_read(bench: Bench, is_far: bool) -> str:
    messages = 1_000_000
    with with_minio(bench, is_far) as (broker, bucket, _):
        topic, _ = fill_cold(bench, broker, f"--count {messages} --batch 100")
        objects = re.findall(r"<Key>([^<]*\d)</Key>.*?<Size>(\d+)<", s3(bucket).stdout)
        megabytes = sum(int(size) for _, size in objects) / 1e6
        fetch = [word for name, _ in objects for word in ("-o", os.devnull, f"{bucket}/{name}")]
        plain, ours = [], []
        for number in range(ROUNDS):
            plain.append(megabytes / seconds(lambda: s3(*fetch).check_returncode()))
            load = f"consume --topic {topic} --count {messages} --subscription s{number}"
            taken = seconds(bench.perf, broker, f"{load} --receiver-queue 10000")
            ours.append(messages * 1024 / 1e6 / taken)
    read, download = statistics.median(ours), statistics.median(plain)
    return f"{read:.0f} MB/s; curl {download:.0f}; ratio {read / download:.2f}"


def sql(bench: Bench) -> Iterator[str]:
    messages = 10_000_000
    with with_minio(bench) as (broker, _, minio):
        topic, ledgers = fill_cold(bench, broker, f"--count {messages} --size 100 --batch 100")
        table = '"{}"."{}"'.format(*topic.rsplit("/", 1))

        def ask(query: str) -> Any:
            lines = broker.request("POST", "/geminga/v1/sql", {"query": query}).splitlines()
            return [json.loads(it) for it in lines if not it.startswith(b'{"progress')][1:]

        def published(ledger: Any) -> str:
            path = f"/geminga/v1/messages/{topic}?from={ledger['ledgerId']}:500&entries=1"
            ms = json.loads(broker.request("GET", path))["messages"][0]["publishTime"]
            return f"to_timestamp_millis({ms})"

        def sent() -> int:
            return int(Path(f"/proc/{minio}/io").read_text().split("wchar:")[1].split()[0])

        low, high = map(published, ledgers[len(ledgers) // 2 :][:2])
        span = f"__publish_time__ >= {low} AND __publish_time__ < {high}"
        before = sent()
        found, end = ask(f"SELECT count(__value__) FROM {table} WHERE {span}")
        share = (sent() - before) / end["done"]["bytesStored"]
        yield f"A query for {found['rows'][0][0] / messages:.2%} reads {share:.2%} of the bytes"
        started = time.perf_counter()
        if ask(f"SELECT count(__value__) FROM {table}")[0]["rows"] != [[messages]]:
            raise BenchError("the scan has miscounted")
        scan = messages / (time.perf_counter() - started)
        load = f"consume --topic {topic} --count {messages} --receiver-queue 10000"
        read = messages / seconds(bench.perf, broker, load)
    yield f"Full scan: {scan:,.0f} msg/s; a reader {read:,.0f}; ratio {scan / read:.2f}"


def sockets(bench: Bench) -> Iterator[str]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with bench.geminga() as broker:
        idle, before = broker.megabytes("VmRSS"), broker.cpu_seconds()
        script: list[str | Path] = ["node", PARTS / "sockets.mjs", broker.web_url]
        seen = json.loads(subprocess.check_output(script, timeout=rig.LOAD_SECONDS))
        cpu = (broker.cpu_seconds() - before) / seen["received"] * 1e6
        each = (broker.megabytes("VmHWM") - idle) * 1000 / seen["sockets"]
        before = broker.cpu_seconds()
        load = f"both --topic {broker.new_topic(100)} --rate 5000 --count {seen['received']}"
        bench.perf(broker, f"{load} --size 100")
        binary = (broker.cpu_seconds() - before) / seen["received"] * 1e6
    yield f"WebSocket: {seen}; {each:.0f} KB a socket"
    yield f"CPU for a message: {cpu:.0f} µs; binary protocol {binary:.0f}; ratio {cpu / binary:.1f}"


def copying_rate(broker: Broker, output: str, messages: int) -> float:
    """Of the last three quarters, so that starting and warming up do not count."""

    def stored() -> int:
        return int(broker.admin("GET", f"persistent/{output}/stats")["msgInCounter"])

    wait_until("the first quarter", lambda: stored() >= messages / 4)
    left = messages - stored()
    return left / seconds(wait_until, "the rest", lambda: stored() >= messages)


def functions(bench: Bench) -> Iterator[str]:
    on = ["functionsWorkerEnabled=true", f"functionsPythonCommand={PYTHON}"]
    on.append(f"functionsJavaClassPath={JARS}")
    with rig.scratch(bench.folder) as folder, bench.geminga_in(folder, *KEEP, *on) as broker:
        classes = folder / "classes"
        compiler: list[str | Path] = ["javac", "-proc:none", "-cp", JARS, "-d", classes]
        subprocess.check_call([*compiler, PARTS / "Echo.java"])
        subprocess.check_call(["jar", "-cf", f"{folder}/echo.jar", "-C", str(classes), "."])
        languages: list[tuple[str, int, Path, str, list[str | Path]]] = [
            ("PYTHON", 100_000, PARTS / "echo.py", "echo", [PYTHON, PARTS / "echo.py"]),
            (
                "JAVA",
                600_000,
                folder / "echo.jar",
                "Echo",
                ["java", "-cp", f"{classes}:{JARS}", "Echo"],
            ),
        ]
        for runtime, messages, file, name, loop in languages:
            source, outputs = broker.new_topic(), [broker.new_topic(), broker.new_topic()]
            bench.perf(
                broker, f"produce --topic {source} --count {messages} --size 100 --batch 100"
            )
            with rig.spawned([*loop, broker.url, source, outputs[0]], folder):
                plain = copying_rate(broker, outputs[0], messages)
            config = {"runtime": runtime, "className": name, "inputs": [source]}
            config |= {"output": outputs[1], "subscriptionPosition": "Earliest"}
            path = f"/admin/v3/functions/public/default/{name}"
            parts = ["-F", f"data=@{file}", "-F", f"functionConfig={json.dumps(config)}"]
            subprocess.check_call(["curl", "-sf", "--noproxy", "*", broker.web_url + path, *parts])
            ours = copying_rate(broker, outputs[1], messages)
            broker.request("DELETE", path)
            yield f"{runtime}: {ours:,.0f} msg/s; a loop {plain:,.0f}; ratio {ours / plain:.2f}"


def main() -> None:
    rows = {it.__name__: it for it in (cold, sql, sockets, functions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the geminga to measure")
    parser.add_argument("--row", action="append", choices=rows, help="only this; repeatable")
    options = parser.parse_args()
    for name in options.row or rows:
        for line in rows[name](Bench(options.binary.resolve(), CACHE, [])):
            print(line, flush=True)


if __name__ == "__main__":
    main()
