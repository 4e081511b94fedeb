#!/usr/bin/env python3
"""Measures three nodes at 3/2/2 beside a standalone, and how long a topic pauses when they restart.

All nodes, ZooKeeper and the load share this machine. Exits with 1 if a pause is over its target.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import rig

sys.path.insert(0, str(rig.ROOT / "compat-tests"))
from runner.broker import Broker, Geminga  # noqa: E402
from runner.cluster import SESSION_TIMEOUT_MS, Cluster  # noqa: E402
from runner.commands import CACHE  # noqa: E402
from runner.entry import run_and_exit  # noqa: E402
from runner.languages import Python  # noqa: E402

# What is measured: the load tool's arguments, and the path to a figure in its summary.
LOADS = {
    "Unbatched with a consumer, msg/s": (
        "both --in-flight 1000 --count 500000",
        ("consume", "messages_per_second"),
    ),
    "Batches of 100, bytes/s": (
        "produce --batch 100 --in-flight 20000 --count 500000",
        ("produce", "bytes_per_second"),
    ),
    "One send at a time, median ms": (
        "produce --in-flight 1 --count 2000",
        ("produce", "latency_ms", "p50"),
    ),
}


@contextmanager
def running(make: Callable[[Path], Broker]) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
        broker = make(Path(folder))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def load(binary: Path, broker: Broker) -> Iterator[tuple[str, float]]:
    for number, (name, (arguments, path)) in enumerate(LOADS.items()):
        where = ["--url", broker.service_url, "--topic", f"load-{number}", "--json"]
        figure = json.loads(
            subprocess.check_output(
                [binary, "perf", *arguments.split(), *where], stderr=subprocess.DEVNULL
            )
        )
        for key in path:
            figure = figure[key]
        yield name, figure


def pause(cluster: Cluster, upset: Callable[[], None]) -> float:
    """The longest wait for a receipt, on a topic that starts on node 1."""
    cluster.gather_on(cluster.members[1])
    client = [Python.venv / "bin" / "python", rig.ROOT / "benches" / "steady.py"]
    with subprocess.Popen(
        [*client, cluster.service_url, "steady"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=cluster.log.parent,
    ) as sender:
        assert sender.stdin and sender.stdout
        sender.stdout.readline()
        upset()
        sender.stdin.close()
        return float(sender.stdout.readline())


def pauses(cluster: Cluster) -> Iterator[tuple[str, float]]:
    yield "A rolling restart", pause(cluster, lambda: cluster.upset("SIGTERM"))
    yield "SIGKILL of the owner", pause(cluster, lambda: cluster.members[1].stop(signal.SIGKILL))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="default: builds a release")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    binary = (options.binary or rig.build_release()).resolve()
    Python().prepare()
    sides: dict[str, Callable[[Path], Broker]] = {
        "standalone": lambda folder: Geminga(binary, folder, 1, {}),
        "cluster": lambda folder: Cluster(binary, folder, {}),
    }
    figures: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for number in range(options.rounds):
        for side in sorted(sides, reverse=number % 2 == 1):
            with running(sides[side]) as broker:
                for name, figure in load(binary, broker):
                    figures[name, side].append(figure)
                for name, figure in pauses(broker) if isinstance(broker, Cluster) else ():
                    figures[name, side].append(figure)
    for name in LOADS:
        alone, three = (statistics.median(figures[name, side]) for side in sides)
        print(f"{name}: {three:,.3f} on three nodes, {alone:,.3f} alone, {three / alone:.2f} times")
    targets = {"A rolling restart": 1.0, "SIGKILL of the owner": SESSION_TIMEOUT_MS / 1000 + 2}
    for name, target in targets.items():
        each = figures[name, "cluster"]
        print(f"{name}: median {statistics.median(each):.2f} s, most {max(each):.2f}, of {target}")
    return int(any(max(figures[name, "cluster"]) >= most for name, most in targets.items()))


if __name__ == "__main__":
    run_and_exit(main)
