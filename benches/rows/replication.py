"""Geo-replication between two standalones, directly and over a long link."""

import time

import rig
from peers import Rig
from relay import distant
from rig import BenchError, Broker

from . import Sample, scaled
from .speed import WINDOW

ROUND_TRIP_SECONDS = 0.1
MESSAGES = 1_000_000
PRODUCE = "produce --in-flight 10000"


def replicate(bench: Rig, east: Broker, count: int, load: str) -> tuple[dict[str, float], float]:
    """What the load received, and the rate until the other cluster has confirmed it all."""
    topic, started = east.new_topic(), time.perf_counter()
    east.admin("POST", f"persistent/{topic}/replication", ["standalone", "west"])
    summary = bench.perf(east, f"{load} --topic {topic} --count {count}")
    while (
        east.admin("GET", f"persistent/{topic}/stats")["replication"]["west"]["msgOutCount"] < count
    ):
        if time.perf_counter() > started + rig.LOAD_SECONDS:
            raise BenchError("replication does not catch up")
        time.sleep(0.01)
    return summary["consume"], count / (time.perf_counter() - started)


def two_clusters(bench: Rig, scale: float) -> Sample:
    count = scaled(MESSAGES, scale)
    with (
        bench.geminga() as east,
        rig.scratch(bench.folder) as folder,
        bench.geminga_in(folder, "clusterName=west") as west,
    ):
        alone = bench.perf(east, f"both --topic {east.new_topic()} --count {count} {WINDOW}")
        yield (
            "Geminga: a consumer and no replication, msg/s",
            alone["consume"]["messages_per_second"],
        )
        east.admin("PUT", "clusters/west", {"brokerServiceUrl": west.url})
        east.admin("POST", "tenants/public", {"allowedClusters": ["standalone", "west"]})
        local, rate = replicate(bench, east, count, f"both {WINDOW}")
        yield "Geminga: a consumer beside replication, msg/s", local["messages_per_second"]
        yield "Geminga: replication beside a consumer, msg/s", rate
        yield "Geminga: replication, msg/s", replicate(bench, east, count, PRODUCE)[1]
        # A standalone on loopback has its clients keep to the address that they came by.
        with distant(west.url, ROUND_TRIP_SECONDS) as url:
            east.admin("POST", "clusters/west", {"brokerServiceUrl": url})
            yield (
                "Geminga: replication over 100 ms, msg/s",
                replicate(bench, east, count, PRODUCE)[1],
            )
