"""One run, inside its namespaces: rounds of overlapping faults, and a recovery after each."""

import json
import math
import random
import signal
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from runner.cluster import zookeeper_command, zookeeper_settings
from runner.commands import CACHE, ROOT, Command, RunnerError, require

from . import ledgers
from .clients import Clients
from .machines import HUB, Machine

FOLDER = CACHE / "faults"
HISTORY = FOLDER / "history.jsonl"
FAULTS_IN_A_ROUND = 5
RECOVERY_SECONDS = 180
# Short times and small ledgers, so that most faults outlast a session and meet a rollover.
SETTINGS = {
    "metadataStoreSessionTimeoutMillis": 2000,
    "metadataStoreOperationTimeoutSeconds": 5,
    "bookkeeperClientTimeoutInSeconds": 3,
    "keepAliveIntervalSeconds": 3,
    "connectionLivenessCheckTimeoutMillis": 1000,
    "lostBookieRecoveryDelay": 3,
    "openLedgerRereplicationGracePeriod": 2000,
    "rwRereplicateBackoffMs": 500,
    "managedLedgerMaxEntriesPerLedger": 100,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "managedLedgerCursorMaxEntriesPerLedger": 200,
    "brokerDeduplicationEnabled": "true",
    "transactionCoordinatorEnabled": "true",
    "diskUsageThreshold": 0.999,
    "diskUsageWarnThreshold": 0.998,
}
WEB = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Remedy = Callable[[], None]


def url_of(nodes: Sequence[Machine], scheme: str = "pulsar", port: int = 6650) -> str:
    return f"{scheme}://" + ",".join(f"{node.address}:{port}" for node in nodes)


class Run:
    """Three nodes of one cluster."""

    # Those that publish outside transactions, as the history names them.
    producers: Sequence[str] = ("batched", "keyed", "python")

    def __init__(self, binary: Path, chance: random.Random) -> None:
        self.binary, self.chance = binary, chance
        self.counts: Counter[str] = Counter()
        self.zookeeper = Machine(50, FOLDER / "zookeeper")
        settings = zookeeper_settings(self.zookeeper.address, 2181)
        (self.zookeeper.folder / "zoo.cfg").write_text(settings, encoding="utf-8")
        self.zookeeper.command = zookeeper_command()
        self.store = f"--set=metadataStoreUrl=zk:{self.zookeeper.address}:2181"
        self.nodes = [Machine(number, FOLDER / f"node-{number}") for number in (1, 2, 3)]
        for node in self.nodes:
            node.command = self.command(node, "broker", self.store)
        self.machines = [self.zookeeper, *self.nodes]
        self.clusters = [list(self.nodes)]

    def command(self, node: Machine, *words: str) -> Command:
        own = {**SETTINGS, "bindAddress": node.address}
        return [self.binary, *words, *(f"--set={k}={v}" for k, v in own.items())]

    def set_up(self) -> None:
        self.wait(self.is_whole, "the nodes to start")

    def wait(self, holds: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + RECOVERY_SECONDS
        while True:
            for machine in self.machines:
                machine.supervise()
            if holds():
                return
            if time.monotonic() > deadline:
                raise RunnerError(f"gave up waiting for {what}")
            time.sleep(0.1)

    def let_pass(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until, "the time")

    def ask(self, node: Machine, path: str) -> bytes | None:
        try:
            with WEB.open(f"http://{node.address}:8080/admin/v2/{path}", timeout=5) as response:
                return bytes(response.read())
        except OSError:
            return None

    def is_whole(self) -> bool:
        return all(self.ask(node, "brokers/ready") is not None for node in self.nodes)

    def backlog(self, stage: str) -> float:
        """Of all that is due by that stage. Infinite while some of it is unknown."""

        def of_topic(topic: str) -> float:
            stats = self.ask(self.nodes[0], f"persistent/public/default/{topic}/stats")
            subscriptions = json.loads(stats or "{}").get("subscriptions", {})
            due = [it for name, it in subscriptions.items() if name != "late" or stage == "last"]
            return sum(it["msgBacklog"] for it in due) if due else math.inf

        return sum(map(of_topic, ("batched", "keyed", "python", "left", "right")))

    def drain(self, stage: str) -> None:
        """A busy machine may take long, so only a backlog that stops shrinking is a failure."""
        least = math.inf

        def has_shrunk() -> bool:
            nonlocal least
            before, least = least, min(least, self.backlog(stage))
            return least < before

        while least:
            self.wait(has_shrunk, f"a backlog of {least} to shrink")
            time.sleep(0.1)

    def strike(self) -> Remedy:
        """Begins a fault, and returns what ends it."""
        self.wait(lambda: any(it.is_running for it in self.machines), "a server to strike")
        machine = self.chance.choice([it for it in [*self.machines, *self.nodes] if it.is_running])
        kinds = {"SIGKILL": 6, "SIGKILL of every node": 1, "SIGSTOP": 6, "partition": 9}
        (kind,) = self.chance.choices(list(kinds), list(kinds.values()))
        self.counts[kind] += 1
        said = f"{time.strftime('%T')} fault {self.counts.total()}: {kind}, {machine.name}"
        if kind == "partition":
            everyone = [HUB, *(it.address for it in self.machines if it is not machine)]
            others = self.chance.sample(everyone, self.chance.randint(1, len(everyone)))
            directions = self.chance.choice([["input", "output"]] * 2 + [["input"], ["output"]])
            print(said, *directions, *others)
            table = f"fault{self.counts.total()}"
            machine.cut(table, others, directions)
            return lambda: machine.mend(table)
        print(said)
        if kind == "SIGSTOP":
            machine.signal(signal.SIGSTOP)
            return lambda: machine.signal(signal.SIGCONT)
        return self.kill([machine] if kind == "SIGKILL" else self.nodes)

    def kill(self, victims: list[Machine]) -> Remedy:
        def hold(is_down: bool) -> None:
            for victim in victims:
                victim.is_held_down = is_down

        hold(True)
        for victim in victims:
            victim.signal(signal.SIGKILL)
        return lambda: hold(False)

    def round(self, faults: int) -> None:
        remedies: list[Remedy] = []
        for _ in range(faults):
            remedies.append(self.strike())
            self.let_pass(self.chance.uniform(0.2, 4))
            # Half of them go on into the next.
            while len(remedies) > self.chance.randint(0, 1):
                remedies.pop(0)()
                self.let_pass(self.chance.uniform(0, 1))
        for remedy in remedies:
            remedy()

    def wait_for_receipts(self) -> None:
        """Until each plain producer has had a new one."""
        seen = HISTORY.stat().st_size

        def have_come() -> bool:
            with HISTORY.open("rb") as history:
                history.seek(seen)
                news = history.read().replace(b" ", b"").decode()
            return all(f'"confirmed","message":["{name}"' in news for name in self.producers)

        self.wait(self.is_whole, "every node to be ready")
        self.wait(have_come, "publishing to go on")

    def record_ledgers(self) -> None:
        export = FOLDER / "metadata.jsonl"
        export.unlink(missing_ok=True)
        require([self.binary, "metadata", "export", export, self.store], ROOT)
        with HISTORY.open("ab", buffering=0) as history:
            for event in ledgers.events(export):
                history.write(f"{json.dumps(event)}\n".encode())

    def finish(self, clients: Clients, stage: str) -> None:
        clients.enter(stage)
        self.wait(lambda: clients.have_finished(stage), f"the receipts of stage {stage}")
        self.drain(stage)
        self.record_ledgers()


def run(own: Run, faults: int) -> None:
    HISTORY.touch()
    own.set_up()
    clients = Clients([url_of(nodes) for nodes in own.clusters], HISTORY)
    own.wait(lambda: clients.have_finished("start"), "the clients to start")
    slowest = 0.0
    while (left := faults - own.counts.total()) > 0:
        own.round(min(left, FAULTS_IN_A_ROUND))
        healed = time.monotonic()
        own.wait_for_receipts()
        slowest = max(slowest, time.monotonic() - healed)
        own.record_ledgers()
    own.finish(clients, "calm")
    # What has been confirmed must outlast the memory of every node.
    own.kill(own.nodes)()
    own.finish(clients, "last")
    print(f"{dict(own.counts)}; publishing was back at most {slowest:.1f} s after a round")
    for node in own.nodes:
        if b"panicked at" in node.log.read_bytes():
            raise RunnerError(f"{node.name} has panicked; see its log")
