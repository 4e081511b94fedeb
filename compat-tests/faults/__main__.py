"""Runs three nodes, ZooKeeper and the official Java and Python clients in network namespaces of
their own, kills, pauses and partitions them, and gives the history to the simulation's checker."""

import argparse
import os
import random
import shutil
import subprocess
import sys

from runner.commands import CACHE, ROOT, RunnerError, execute, require
from runner.entry import BrokerOptions, add_broker_options, run_and_exit
from runner.languages import Java, Python

from .geo import GeoRun
from .machines import lay_network
from .run import FOLDER, HISTORY, Run, run

CHECKER = "simulation::history::tests::a_recorded_history_keeps_every_promise"


class Options(BrokerOptions):
    faults: int
    clusters: int
    seed: int
    inside: bool


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    add_broker_options(parser, ["geminga"])
    add = parser.add_argument
    add("--faults", type=int, default=200, help="default: 200")
    add("--clusters", type=int, choices=[1, 2, 3], default=1, help="more than 1 replicate")
    add("--seed", type=int, default=random.randrange(10**6), help="chooses the faults")
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args(namespace=Options())


def prepare(options: Options) -> None:
    needed = ("ip", "nft", "unshare", "cargo")
    if missing := [tool for tool in needed if shutil.which(tool) is None]:
        raise RunnerError(f"not on PATH: {', '.join(missing)}")
    if not options.binary.is_file():
        raise RunnerError(f"no program at {options.binary}: run `cargo build`, or pass --binary")
    require([ROOT / "scripts" / "fetch-peers"], ROOT)
    Python().prepare()
    Java().prepare_programs()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()


def main() -> int:
    options = parse_options()
    if options.inside:
        if os.getpid() != 1:
            raise RunnerError("--inside is only for the namespaces that this command makes")
        lay_network()
        binary, chance, clusters = (
            options.binary.resolve(),
            random.Random(options.seed),
            options.clusters,
        )
        run(
            Run(binary, chance) if clusters == 1 else GeoRun(binary, chance, clusters),
            options.faults,
        )
        return 0
    prepare(options)
    print(
        f"--seed {options.seed}; the logs and the history are in {FOLDER.relative_to(CACHE.parent)}"
    )
    # Every process and every rule ends with these namespaces.
    unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    unshare += [] if os.geteuid() == 0 else ["--map-root-user"]
    inside = [*sys.argv[1:], "--inside", f"--seed={options.seed}"]
    status = subprocess.run([*unshare, sys.executable, "-u", "-m", "faults", *inside]).returncode
    check = [
        "cargo",
        "test",
        "--locked",
        "--lib",
        "--",
        "--exact",
        CHECKER,
        "--ignored",
        "--nocapture",
    ]
    variables = {"GEMINGA_TEST_HISTORY": str(HISTORY)}
    if status:
        variables["GEMINGA_TEST_UNFINISHED"] = "true"
    verdict = execute(check, ROOT, variables)
    print(verdict.output[verdict.output.find("running 1 test") :].strip() or verdict.output)
    if status:
        print("FAILED: see the error above. What the history still owes was not checked")
    return status or verdict.status or int("1 passed" not in verdict.output)


run_and_exit(main)
