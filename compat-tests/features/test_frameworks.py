"""Spring Boot and Flink, with their own Pulsar integrations."""

import subprocess

import pytest
from runner.commands import CACHE, MAVEN, SUITE, require

from support import KEEP_ALL, PATIENCE, at, eventually

pytestmark = pytest.mark.slow


def program(name):
    listing = CACHE / name / "classpath"
    goals = ["compile", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
    require([*MAVEN, *goals], SUITE / name)
    opened = [f"--add-opens=java.base/java.{it}=ALL-UNNAMED" for it in ("util", "lang")]
    path = f"{CACHE / name}/classes:{listing.read_text()}"
    return ["java", "-XX:TieredStopAtLevel=1", *opened, "-cp", path, "geminga.Main"]


def test_spring_boot(start):
    command, site = program("spring"), start()
    urls = [site.process.service_url, site.web]
    printed = subprocess.check_output([*command, *urls], text=True, timeout=PATIENCE).splitlines()
    wanted = [f"{'refused' if it == 13 else 'shipped'} order {it}" for it in range(20)]
    assert sorted(it for it in printed if it.startswith(("shipped", "refused"))) == sorted(wanted)
    assert site.get(f"{at('orders')}/partitions")["partitions"] == 3


def test_flink_is_exactly_once_through_a_failure(start, stack, tmp_path):
    command, site = program("flink"), start(KEEP_ALL | {"transactionCoordinatorEnabled": "true"})
    site.call("PUT", f"{at('in')}/partitions", 2)
    site.call("PUT", at("out"))
    words = [b"w%d" % it for it in range(400)] + [b"trip"] + [b"x%d" % it for it in range(200)]
    site.send("in", words[:200])
    log = stack.enter_context((tmp_path / "flink.log").open("wb"))
    job = stack.enter_context(subprocess.Popen([*command, site.process.service_url], stdout=log))
    stack.callback(job.kill)
    copied = lambda: sorted(it.lower() for it in site.read_all("out"))  # noqa: E731
    eventually(lambda: copied() == sorted(words[:200]), "the first checkpoint")
    site.send("in", words[200:])
    eventually(lambda: set(copied()) == set(words), "the recovery")
    assert copied() == sorted(words) and "tripped" in (tmp_path / "flink.log").read_text()
    stats = lambda: site.get(f"{at('in')}/partitioned-stats")["subscriptions"]["flink"]  # noqa: E731
    eventually(lambda: stats()["msgBacklog"] == 0, "checkpoints to acknowledge")
