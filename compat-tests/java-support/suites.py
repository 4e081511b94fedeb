"""Runs the JUnit suites that have a client of their own, each against a fresh broker."""

import argparse
import os
import re
import shutil
import signal
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from runner.catalog import Result
from runner.commands import CACHE, MAVEN, SUITE, RunnerError, execute, require
from runner.control import control
from runner.entry import BrokerOptions, add_broker_options, chosen_broker, run_and_exit
from runner.languages import read_junit

# Each suite, and the settings that its broker needs.
SUITES: dict[str, dict[str, str]] = {
    "kafka": {},
    "old-java": {},
    "admin": {
        "advertisedAddress": "127.0.0.1",
        "transactionCoordinatorEnabled": "true",
        "forceDeleteNamespaceAllowed": "true",
        "forceDeleteTenantAllowed": "true",
    },
    "old-admin": {"advertisedAddress": "127.0.0.1"},
}
TEST = re.compile(r"@(?:Parameterized)?Test\b")


class Options(BrokerOptions):
    suite: list[str]
    test: str | None
    prepare: bool


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="scripts/java-suites", description=__doc__)
    add = parser.add_argument
    add("-s", "--suite", action="append", default=[], choices=SUITES, help="repeatable")
    add("-t", "--test", help="a class or Class#method, as Maven's -Dtest takes it")
    add_broker_options(parser)
    add("--prepare", action="store_true", help="only fetch the clients and build the tests")
    return parser.parse_args(namespace=Options())


def prepare(suite: str) -> None:
    require([*MAVEN, "test-compile"], SUITE / suite)


def run(suite: str, options: Options, folder: Path) -> Iterator[Result]:
    broker = chosen_broker(options, folder, 1, SUITES[suite])
    broker.log = CACHE / f"broker-{suite}.log"
    broker.log.unlink(missing_ok=True)
    command = [*MAVEN, "surefire:test", f"-Dreports={folder}"]
    if options.broker == "pulsar":
        command.append("-DexcludedGroups=unlike-pulsar")
    if options.test:
        command.append(f"-Dtest={options.test}")
    try:
        broker.start()
        with control(broker) as control_url:
            env = {
                "COMPAT_SERVICE_URL": broker.service_url,
                "COMPAT_WEB_URL": broker.web_url,
                "COMPAT_CONTROL_URL": control_url,
            }
            finished = execute(command, SUITE / suite, env)
        results = read_junit(sorted(folder.glob("TEST-*.xml")))
        yield from results
        if not results or (finished.status != 0 and not any(r.failure for r in results)):
            raise RunnerError(f"Maven exited with {finished.status}:\n{finished.output}")
        broker.stop(signal.SIGTERM)
    finally:
        broker.kill()


def results_of(suite: str, options: Options) -> Iterator[Result]:
    try:
        prepare(suite)
        with tempfile.TemporaryDirectory(prefix="broker-", dir=CACHE) as folder:
            yield from run(suite, options, Path(folder))
    except RunnerError as error:
        yield Result("as a whole", str(error))


def main() -> int:
    options = parse_options()
    suites = list(dict.fromkeys(options.suite or SUITES))
    if missing := [tool for tool in ("java", "javac", "mvn") if shutil.which(tool) is None]:
        why = f"not on PATH: {', '.join(missing)}"
        if options.prepare or os.environ.get("CI") == "true":
            raise RunnerError(why)
        files = [file for suite in suites for file in (SUITE / suite).rglob("*Test.java")]
        count = sum(len(TEST.findall(file.read_text(encoding="utf-8"))) for file in files)
        print(f"!!!!!! SKIPPED all {count} tests of {', '.join(suites)}: {why} !!!!!!")
        print(f"0 passed, 0 failed, {count} skipped")
        return 0
    if options.prepare:
        for suite in suites:
            prepare(suite)
        return 0
    passed = failed = 0
    for suite in suites:
        print(f"== {suite}; the broker's log is .cache/broker-{suite}.log")
        for result in results_of(suite, options):
            if result.failure is None:
                passed += 1
                print(f"ok     {suite} {result.name}")
            else:
                failed += 1
                print(f"FAILED {suite} {result.name}\n{textwrap.indent(result.failure, '    ')}")
    print(f"{passed} passed, {failed} failed, 0 skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    run_and_exit(main)
