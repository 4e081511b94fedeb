#!/usr/bin/env python3
"""Measures Geminga's speed and memory targets: one bookie, fsync on, 1 KiB messages.

Each round measures both sides of every comparison on fresh data, and the table has the medians.
Everything runs in a network namespace of its own. Exits with 1 if a target is missed, and with 2 if
a measurement fails. Needs Linux, unshare and pip.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import rig
from rig import BenchError, Broker, Rig

MESSAGE_BYTES = 1024
# The most that any one measurement sends, which bounds the use of the disk.
BACKLOG_MESSAGES = 4_000_000
# On longer runs pulsar-lite slows down and then stops delivering, with the official clients too.
LITE_MESSAGES = 10_000
# The noisy tenant's connections, and the messages a second that it is allowed over all of them.
FLOODERS = 4
FLOOD_LIMIT = 2000

Sample = Iterator[tuple[str, float]]
Side = Callable[[Rig, float], Sample]


def scaled(amount: int, scale: float) -> int:
    return max(1, round(amount * scale))


def pipelined(bench: Rig, broker: Broker, name: str, messages: int) -> Sample:
    summary = bench.perf(broker, f"both --in-flight 1000 --count {messages}")
    received = summary["consume"]
    yield f"{name} delivered, msg/s", received["messages_per_second"]
    yield f"{name} published meanwhile, msg/s", summary["produce"]["messages_per_second"]
    yield f"{name} repeats per 100 messages", 100 * received["repeats"] / received["messages"]
    yield f"{name} CPU per delivered message, us", 1e6 * broker.cpu_seconds() / received["messages"]


def geminga_pipelined(bench: Rig, scale: float) -> Sample:
    with bench.geminga() as broker:
        yield from pipelined(bench, broker, "Geminga", scaled(2_000_000, scale))


def lite_pipelined(bench: Rig, scale: float) -> Sample:
    with bench.pulsar_lite() as broker:
        yield from pipelined(bench, broker, "pulsar-lite", scaled(LITE_MESSAGES, min(scale, 1)))


def geminga_batched(bench: Rig, scale: float) -> Sample:
    count = scaled(2_000_000, scale)
    with bench.geminga() as broker:
        sent = bench.perf(broker, f"produce --batch 100 --in-flight 20000 --count {count}")
        yield "Geminga batched, MB/s", sent["produce"]["bytes_per_second"] / 1e6
        yield "Geminga CPU per batched message, us", 1e6 * broker.cpu_seconds() / count


def disk_bandwidth(bench: Rig, scale: float) -> Sample:
    yield "Disk synced sequential, MB/s", bench.synced_bandwidth(scaled(1024, scale)) / 1e6


def geminga_single(bench: Rig, scale: float) -> Sample:
    count = scaled(3000, scale)
    with bench.geminga() as broker:
        latency = bench.perf(broker, f"produce --in-flight 1 --count {count}")["produce"]
        yield "Geminga single send p50, ms", latency["latency_ms"]["p50"]
        yield "Geminga single send p99, ms", latency["latency_ms"]["p99"]
        yield "Geminga CPU per single send, us", 1e6 * broker.cpu_seconds() / count


def disk_latency(bench: Rig, scale: float) -> Sample:
    appending, overwriting = bench.synced_write_seconds(scaled(3000, scale))
    yield "Disk 4 KiB append + fdatasync p50, ms", 1e3 * appending
    yield "Disk 4 KiB overwrite + fdatasync p50, ms", 1e3 * overwriting


def startup(bench: Rig, _scale: float) -> Sample:
    with bench.geminga() as broker:
        yield "Time to ready, ms", 1e3 * broker.ready_seconds
        # Long enough for what start-up leaves to the background.
        time.sleep(2)
        yield "Idle resident, MB", broker.megabytes("VmRSS")


def backlog(bench: Rig, scale: float) -> Sample:
    half = scaled(BACKLOG_MESSAGES // 2, scale)
    consume = "consume --subscription-type failover --receiver-queue 1000000"
    with bench.geminga() as broker:
        with rig.spawned(bench.perf_command(broker, consume), bench.folder) as stalled:
            # By its first live line it has granted its permits. From then on it reads nothing.
            rig.await_line(stalled, "received")
            stalled.send_signal(signal.SIGSTOP)
            bench.perf(broker, f"produce --in-flight 100000 --count {half}")
            bench.perf(broker, f"produce --batch 100 --in-flight 500000 --count {half}")
            yield "Peak resident while stalled, MB", broker.megabytes("VmHWM")
        drained = bench.perf(broker, f"{consume} --count {2 * half}")["consume"]
        yield "Backlog, MB", 2 * half * MESSAGE_BYTES / 1e6
        yield "Backlog drained, MB/s", drained["bytes_per_second"] / 1e6
        yield "Peak resident, MB", broker.megabytes("VmHWM")


def large_messages(bench: Rig, scale: float) -> Sample:
    """Each client has a topic and a connection of its own, and no consumer reads."""
    topics = [f"--topic large-{index}" for index in range(scaled(120, scale))]
    with bench.geminga() as broker, contextlib.ExitStack() as running:

        def start(arguments: str) -> subprocess.Popen[str]:
            command = bench.perf_command(broker, arguments)
            return running.enter_context(rig.spawned(command, bench.folder))

        for consumer in [start(f"consume {topic}") for topic in topics]:
            rig.await_line(consumer, "received")
            consumer.send_signal(signal.SIGSTOP)
        producers = [start(f"produce --size 5000000 --count 3 {topic}") for topic in topics]
        if any(producer.wait(rig.LOAD_SECONDS) for producer in producers):
            raise BenchError("a producer of large messages has failed")
        yield "Peak resident with 5 MB messages, MB", broker.megabytes("VmHWM")


def delayed(bench: Rig, scale: float) -> Sample:
    shared = "--subscription-type shared --size 24"

    def probe(broker: Broker, when: str) -> Sample:
        started = time.perf_counter()
        bench.perf(broker, f"both {shared} --count 1")
        yield f"A plain message's round trip {when}, ms", 1e3 * (time.perf_counter() - started)

    with rig.scratch(bench.folder) as folder:
        with bench.geminga_in(folder) as broker:
            bench.perf(broker, f"both {shared} --count 1")
            count = scaled(10_000_000, scale)
            bench.perf(broker, f"produce --size 24 --delay 12h --in-flight 20000 --count {count}")
            yield from probe(broker, "behind the delayed ones")
            peak = broker.megabytes("VmHWM")
        with bench.geminga_in(folder) as broker:
            yield from probe(broker, "after SIGKILL")
            yield "Peak resident with delayed messages, MB", max(peak, broker.megabytes("VmHWM"))


def neighbour(bench: Rig, scale: float) -> Sample:
    """The quiet value is taken before and after the flood, so that drift cancels out."""
    count = 500 + scaled(5000, scale)
    steady = f"produce --topic calm/n/t --rate 1000 --warm-up 500ms --count {count}"
    topics = [f"noisy/n/t{index}" for index in range(FLOODERS)]

    def p99(broker: Broker) -> float:
        return float(bench.perf(broker, steady)["produce"]["latency_ms"]["p99"])

    def noisy_total(broker: Broker, figure: str) -> int:
        return sum(broker.admin("GET", f"persistent/{topic}/stats")[figure] for topic in topics)

    with bench.geminga() as broker:
        clusters = broker.admin("GET", "clusters")
        for tenant in ("calm", "noisy"):
            broker.admin("PUT", f"tenants/{tenant}", {"allowedClusters": clusters})
            broker.admin("PUT", f"namespaces/{tenant}/n")
        broker.admin("PUT", "resourcegroups/noisy", {"publishRateInMsgs": FLOOD_LIMIT})
        broker.admin("POST", "namespaces/noisy/n/resourcegroup/noisy")
        before = p99(broker)
        with contextlib.ExitStack() as running:
            flood = "produce --in-flight 50000 --duration 1h --timeout 1h --topic"
            commands = [bench.perf_command(broker, f"{flood} {topic}") for topic in topics]
            flooders = [running.enter_context(rig.spawned(it, bench.folder)) for it in commands]
            for flooder in flooders:
                rig.await_line(flooder, "msg/s")
            started, stored = time.perf_counter(), noisy_total(broker, "msgInCounter")
            flooded = p99(broker)
            stored = noisy_total(broker, "msgInCounter") - stored
            rate = stored / (time.perf_counter() - started)
            if any(it.poll() is not None for it in flooders) or rate < FLOOD_LIMIT / 2:
                raise BenchError("the flood did not last")
        yield "Neighbour p99 when quiet, ms", (before + p99(broker)) / 2
        yield "Neighbour p99 during a flood, ms", flooded
        yield f"Flood let through at a limit of {FLOOD_LIMIT}, msg/s", rate


ROWS: dict[str, list[Side]] = {
    "pipelined": [geminga_pipelined, lite_pipelined],
    "batched": [geminga_batched, disk_bandwidth],
    "latency": [geminga_single, disk_latency],
    "startup": [startup],
    "backlog": [backlog],
    "large": [large_messages],
    "delayed": [delayed],
    "neighbour": [neighbour],
}
# A peak needs no median, and these rows are the slowest.
SINGLE_ROUND_ROWS = {"backlog", "large", "delayed"}
# The rows that any build can run, and the mark on the figures of an earlier one.
COMPARED_ROWS = {"pipelined", "batched", "latency", "startup", "backlog"}
EARLIER = "Earlier build: "


@dataclass
class Target:
    title: str
    figure: str
    relative_to: str | None
    at_least: float | None = None
    at_most: float | None = None

    def is_met(self, value: float) -> bool:
        return (self.at_least or 0) <= value <= (self.at_most or value)


TARGETS = [
    Target(
        "Unbatched, 1,000 in flight, one consumer / pulsar-lite",
        "Geminga delivered, msg/s",
        "pulsar-lite delivered, msg/s",
        at_least=5,
    ),
    Target(
        "Batches of 100, no consumer / disk bandwidth",
        "Geminga batched, MB/s",
        "Disk synced sequential, MB/s",
        at_least=0.5,
    ),
    Target(
        "One send at a time / 4 KiB write with fdatasync",
        "Geminga single send p50, ms",
        "Disk 4 KiB append + fdatasync p50, ms",
        at_most=2,
    ),
    Target("Time to ready, ms", "Time to ready, ms", None, at_most=200),
    Target("Idle resident, MB", "Idle resident, MB", None, at_most=30),
    Target("Peak resident under a backlog, MB", "Peak resident, MB", None, at_most=512),
    Target(
        "The same with 5 MB messages", "Peak resident with 5 MB messages, MB", None, at_most=512
    ),
    Target(
        "The same with 10 million delayed",
        "Peak resident with delayed messages, MB",
        None,
        at_most=256,
    ),
    Target(
        "p99 publish latency beside a rate-limited flood / when quiet",
        "Neighbour p99 during a flood, ms",
        "Neighbour p99 when quiet, ms",
        at_most=2,
    ),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measure(
    bench: Rig, earlier: Rig | None, rows: list[str], rounds: int, scale: float
) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = defaultdict(list)
    for index in range(rounds):
        for row in rows:
            if row in SINGLE_ROUND_ROWS and index < rounds - 1:
                continue
            runs = [("", side, bench) for side in ROWS[row]]
            if earlier and row in COMPARED_ROWS:
                runs.insert(0, (EARLIER, ROWS[row][0], earlier))
            # The sides take turns to go first.
            for prefix, side, on in runs[:: -1 if index % 2 else 1]:
                for name, value in side(on, scale):
                    figures[prefix + name].append(value)
                    line = f"round {index + 1}/{rounds}: {prefix}{name}: {number(value)}"
                    print(line, file=sys.stderr)
    return figures


def report(figures: dict[str, list[float]]) -> bool:
    """Prints the tables, and returns whether every measured target is met."""
    medians = {name: statistics.median(values) for name, values in figures.items()}
    print("\n| Figure | Median | Lowest | Highest | Rounds |\n|---|--:|--:|--:|--:|")
    for name, values in figures.items():
        cells = " | ".join(map(number, [medians[name], min(values), max(values)]))
        print(f"| {name} | {cells} | {len(values)} |")
    if compared := [name for name in medians if medians.get(EARLIER + name)]:
        print("\n| Figure | This build / the earlier one |\n|---|--:|")
        for name in compared:
            print(f"| {name} | {medians[name] / medians[EARLIER + name]:.2f} |")
    print("\n| Target | Measured | Wanted | Result |\n|---|--:|--:|---|")
    all_met = True
    for target in TARGETS:
        if target.figure not in medians:
            continue
        value = medians[target.figure] / (medians[target.relative_to] if target.relative_to else 1)
        unit = "x" if target.relative_to else ""
        wanted = f">= {target.at_least}" if target.at_least else f"<= {target.at_most}"
        result = "met" if target.is_met(value) else "MISSED"
        print(f"| {target.title} | {number(value)}{unit} | {wanted}{unit} | {result} |")
        all_met &= target.is_met(value)
    return all_met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("binary", nargs="?", type=Path, help="the geminga to measure (default: build a release)")
    add("--row", action="append", choices=ROWS, help="measure only this; repeatable")
    add("--earlier", type=Path, metavar="BINARY", help="another build, to measure in turn with it")
    add("--rounds", type=int, default=5, help="default: 5")
    add("--scale", type=float, default=1.0, help="multiplies every amount of work (default: 1)")
    add("--dir", type=Path, default=rig.ROOT / ".cache", help="a folder on the disk to measure")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for Geminga")
    add("--left-namespace", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.scale <= 100:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 100")
    return options


def main() -> int:
    options = parse_arguments()
    rows = list(dict.fromkeys(options.row or ROWS))
    if options.left_namespace in (None, rig.network_namespace()):
        built = [] if options.binary else [str(rig.build_release())]
        if "pipelined" in rows:
            rig.fetch_pulsar_lite()
        left = f"--left-namespace={rig.network_namespace()}"
        rig.rerun_in_new_namespace([sys.argv[0], *built, *sys.argv[1:], left])
    rig.raise_loopback()
    # Leaving by an exception ends the brokers and removes their data.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _frame: sys.exit(128 + number))

    options.dir.mkdir(parents=True, exist_ok=True)
    needed = 2 * scaled(BACKLOG_MESSAGES, options.scale) * MESSAGE_BYTES
    if shutil.disk_usage(options.dir).free < needed:
        raise BenchError(f"{options.dir} needs {needed / 1e9:.1f} GB free; see --dir and --scale")
    bench = Rig(options.binary.resolve(), options.dir.resolve(), options.set)
    earlier = replace(bench, other_broker=options.earlier.resolve()) if options.earlier else None
    figures = measure(bench, earlier, rows, options.rounds, options.scale)
    machine = f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}"
    settings = " ".join(options.set) or "default settings"
    print(f"{machine}; pulsar-lite {rig.PULSAR_LITE}; scale {options.scale:g}; {settings}")
    return 0 if report(figures) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        print(f"benchmark: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
