"""The command line, and the run itself: each language gets a fresh broker."""

import argparse
import os
import signal
import tempfile
import textwrap
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import credentials, table
from .broker import HOST, Broker
from .catalog import Catalog, judge
from .commands import CACHE, SUITE, RunnerError
from .control import control
from .entry import BrokerOptions, add_broker_options, chosen_broker, run_and_exit
from .issuer import issuer
from .languages import LANGUAGES, PARTIES, Choice, Language, MissingToolError
from .relay import relay

LOG_LINES = 200
SETTINGS = {"transactionCoordinatorEnabled": "true", "retentionCheckIntervalInSeconds": "1"}
# Scenarios with this prefix use a second broker, which has TLS, authentication and authorization.
SECURE = "secure_"
# These run only with --broker cluster.
CLUSTER = "cluster_"


class Options(BrokerOptions):
    language: list[str]
    scenario: list[str]
    bookies: int
    set: list[tuple[str, str]]
    slow: bool
    prepare: bool
    serve: bool
    write_docs: bool


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    slow: int = 0

    def fail(self, what: str, why: str) -> None:
        self.failed += 1
        print(f"FAILED {what}\n{textwrap.indent(why.rstrip(), '    ')}")


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key, value


def parse_options() -> Options:
    parser = argparse.ArgumentParser(
        prog="scripts/compat", description="Runs the official Pulsar clients against a broker."
    )
    add = parser.add_argument
    add("-l", "--language", action="append", default=[], choices=LANGUAGES, help="repeatable")
    add("-s", "--scenario", action="append", default=[], help="a name or a glob; repeatable")
    add_broker_options(parser)
    add("--bookies", type=int, default=1, metavar="N", help="default: 1")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="repeatable")
    add("--slow", action="store_true", help="also run the scenarios of slow.txt")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--prepare", action="store_true", help="only fetch the clients and build the tests")
    mode("--serve", action="store_true", help="only run the brokers, until interrupted")
    mode("--write-docs", action="store_true", help="only refresh docs/compatibility.md")
    return parser.parse_args(namespace=Options())


@contextmanager
def new_broker(options: Options, name: str) -> Iterator[Broker]:
    """Yields a broker that is not started yet. Its log is kept; its data is not."""
    with tempfile.TemporaryDirectory(prefix="broker-", dir=CACHE) as folder:
        broker = chosen_broker(options, Path(folder), options.bookies, dict(options.set))
        try:
            yield broker
        finally:
            broker.kill()
            if broker.log.exists():
                broker.log.replace(log_path(name))


@contextmanager
def running_brokers(
    options: Options, name: str, scenarios: Sequence[str]
) -> Iterator[tuple[list[Broker], dict[str, str]]]:
    """Yields the brokers that the scenarios need, ready, and the tests' environment."""
    with ExitStack() as stack:
        secrets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="secrets-")))
        credentials.generate(secrets)
        env = {"COMPAT_SECRETS": str(secrets)}
        brokers: list[Broker] = []

        def start(broker: Broker, prefix: str) -> None:
            broker.start()
            brokers.append(broker)
            env[f"{prefix}_WEB_URL"] = broker.web_url
            env[f"{prefix}_CONTROL_URL"] = stack.enter_context(control(broker))

        if not all(scenario.startswith(SECURE) for scenario in scenarios):
            broker = stack.enter_context(new_broker(options, name))
            for node in broker.nodes():
                relayed = f"pulsar://{HOST}:{stack.enter_context(relay(node.port))}"
                listeners = f"direct:{node.service_url},relayed:{relayed}"
                node.default({"advertisedListeners": listeners, "internalListenerName": "direct"})
            broker.default(SETTINGS)
            start(broker, "COMPAT")
            env |= {"COMPAT_SERVICE_URL": broker.service_url, "COMPAT_KILLS": str(broker.kills)}
        if any(scenario.startswith(SECURE) for scenario in scenarios):
            env["COMPAT_ISSUER_URL"] = stack.enter_context(issuer(secrets))
            broker = stack.enter_context(new_broker(options, f"{name}-secure"))
            broker.default(credentials.secure_settings(secrets, env["COMPAT_ISSUER_URL"]))
            for node in broker.nodes():
                node.default({"brokerServicePortTls": str(node.tls_port)})
            broker.administer_with((secrets / "admin.token").read_text(encoding="utf-8"))
            start(broker, "COMPAT_SECURE")
            tls_port = broker.nodes()[0].tls_port
            env["COMPAT_SECURE_SERVICE_URL"] = f"pulsar+ssl://localhost:{tls_port}"
        yield brokers, env


def log_path(name: str) -> Path:
    return CACHE / f"broker-{name}.log"


def kept_logs(name: str) -> list[Path]:
    return [path for path in (log_path(name), log_path(f"{name}-secure")) if path.exists()]


def print_logs(name: str) -> None:
    for path in kept_logs(name):
        print(f"--- The end of the broker's log, {path}")
        with path.open(encoding="utf-8", errors="replace") as log:
            print("".join(deque(log, LOG_LINES)), end="---\n")


def run_scenarios(
    language: Language, owed: Sequence[str], choice: Choice, options: Options, tally: Tally
) -> None:
    with (
        running_brokers(options, language.name, owed) as (brokers, env),
        tempfile.TemporaryDirectory() as scratch,
    ):
        run = language.run(choice, env, Path(scratch))
        verdicts = judge(owed, run.results)
        for verdict in verdicts:
            if verdict.failure is None:
                tally.passed += 1
                print(f"ok     {language.name} {verdict.name}")
            else:
                tally.fail(f"{language.name} {verdict.name}", verdict.failure)
        if run.finished.status != 0 and not any(result.failure for result in run.results):
            tally.fail(f"{language.name}: exit status {run.finished.status}", run.finished.output)
        elif len(run.results) < len(owed):
            print(run.finished.output)
        for broker in brokers:
            broker.stop(signal.SIGTERM)


def run_language(language: Language, catalog: Catalog, options: Options, tally: Tally) -> None:
    print(f"== {language.name}")
    chosen = catalog.select(options.scenario)
    owed, slow, left_out = [], [], []
    for name in chosen:
        parties = language.name, options.broker, f"{language.name}-on-{options.broker}"
        if reason := catalog.excuse(name, *parties):
            print(f"n/a    {language.name} {name}: {reason}")
        elif name.startswith(CLUSTER) and options.broker != "cluster":
            left_out.append(name)
        elif (name, language.name) in catalog.slow and not (options.slow or options.scenario):
            print(f"slow   {language.name} {name}: runs with --slow")
            slow.append(name)
        else:
            owed.append(name)
    tally.slow += len(slow)
    if not owed:
        return
    failed_before, started = tally.failed, time.monotonic()
    for path in kept_logs(language.name):
        path.unlink()
    try:
        language.prepare()
        # A plain run is unfiltered, so that it finds tests that the list lacks.
        filtered = bool(options.scenario) or options.broker == "pulsar"
        choice = Choice(owed if filtered else [], slow + left_out)
        run_scenarios(language, owed, choice, options, tally)
    except MissingToolError as error:
        if os.environ.get("CI") == "true":
            tally.fail(language.name, f"{error}; under CI=true nothing may be skipped")
        else:
            tally.skipped += len(owed)
            print(f"!!!!!! SKIPPED all {len(owed)} {language.name} scenarios: {error} !!!!!!")
    except RunnerError as error:
        tally.fail(language.name, str(error))
    if tally.failed > failed_before:
        print_logs(language.name)
    print(f"== {language.name} took {time.monotonic() - started:.0f} s")


def serve(options: Options, scenarios: Sequence[str]) -> None:
    try:
        with running_brokers(options, "serve", scenarios) as (brokers, env):
            for broker in brokers:
                print(f"# A log is {broker.log}. Ctrl-C stops the broker and deletes its data.")
            print("export", *(f"{key}={value}" for key, value in env.items()))
            signal.pause()
    except RunnerError:
        print_logs("serve")
        raise


def main() -> int:
    options = parse_options()
    languages = [LANGUAGES[name] for name in dict.fromkeys(options.language or LANGUAGES)]
    catalog = Catalog.load(SUITE, PARTIES)
    if options.write_docs:
        page = table.refreshed(table.PAGE.read_text(encoding="utf-8"), catalog)
        table.PAGE.write_text(page, encoding="utf-8")
        return 0
    if options.serve:
        serve(options, catalog.select(options.scenario))
        return 0
    if options.prepare:
        for language in languages:
            language.prepare()
        return 0
    tally = Tally()
    for language in languages:
        run_language(language, catalog, options, tally)
    if tally.passed + tally.failed == 0:
        print("No scenario ran.")
    if tally.slow:
        print(f"{tally.slow} slow scenarios were left out.")
    print(f"{tally.passed} passed, {tally.failed} failed, {tally.skipped} skipped")
    return 0 if tally.passed and not tally.failed else 1


if __name__ == "__main__":
    run_and_exit(main)
