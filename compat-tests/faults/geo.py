"""The same run over clusters that replicate to each other: the three nodes, and standalones."""

import json
import math
import random
import urllib.request
from pathlib import Path

from .machines import Machine
from .run import FOLDER, WEB, Remedy, Run, url_of

LINK_CUTS = 0.35


class GeoRun(Run):
    def __init__(self, binary: Path, chance: random.Random, clusters: int) -> None:
        super().__init__(binary, chance)
        for index in range(1, clusters):
            alone = Machine(10 + index, FOLDER / f"standalone-{index}")
            alone.command = self.command(alone, "standalone")
            self.clusters.append([alone])
            self.nodes.append(alone)
            self.machines.append(alone)
        self.names = [f"cluster-{index}" for index in range(clusters)]
        for name, nodes in zip(self.names, self.clusters, strict=True):
            for node in nodes:
                node.command = [*node.command, f"--set=clusterName={name}"]
        self.producers = ["python", *(f"{name}>{name}" for name in self.names)]

    def set_up(self) -> None:
        super().set_up()
        for name, (node, *_) in zip(self.names, self.clusters, strict=True):
            for other, nodes in zip(self.names, self.clusters, strict=True):
                urls = {
                    "brokerServiceUrl": url_of(nodes),
                    "serviceUrl": url_of(nodes, "http", 8080),
                }
                self._send(node, "POST" if other == name else "PUT", f"clusters/{other}", urls)
            self._send(node, "POST", "tenants/public", {"allowedClusters": self.names})
            self._send(node, "POST", "namespaces/public/default/replication", self.names)

    @staticmethod
    def _send(node: Machine, method: str, path: str, body: object) -> None:
        url, headers = (
            f"http://{node.address}:8080/admin/v2/{path}",
            {"Content-Type": "application/json"},
        )
        WEB.open(
            urllib.request.Request(url, json.dumps(body).encode(), headers, method=method),
            timeout=30,
        ).close()

    def strike(self) -> Remedy:
        if self.chance.random() >= LINK_CUTS:
            return super().strike()
        near, far = self.chance.sample(self.clusters, 2)
        self.counts["cut link"] += 1
        table, directions = (
            f"fault{self.counts.total()}",
            self.chance.choice([["input", "output"], ["input"]]),
        )
        print(
            f"fault {self.counts.total()}: cut link, {near[0].name} and {far[0].name}", *directions
        )
        for node in near:
            node.cut(table, [it.address for it in far], directions)

        def mend() -> None:
            for node in near:
                node.mend(table)

        return mend

    def backlog(self, stage: str) -> float:
        """Replication first, since it adds to subscriptions. The roaming one must follow."""
        total = 0.0
        for part, figure in (
            ("replication", "replicationBacklog"),
            ("subscriptions", "msgBacklog"),
        ):
            for node, *_ in self.clusters:
                for topic in ("everywhere", "python"):
                    stats = self.ask(node, f"persistent/public/default/{topic}/stats")
                    if stats is None:
                        return math.inf
                    total += sum(it[figure] for it in json.loads(stats)[part].values())
        return total

    def record_ledgers(self) -> None:
        """None are recorded, since each cluster numbers its own from 0."""
