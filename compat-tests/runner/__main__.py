"""The command line, and the run itself: each language gets a fresh broker."""

import argparse
import os
import signal
import sys
import tempfile
import textwrap
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .broker import Broker, Geminga, Pulsar
from .catalog import Catalog, judge
from .commands import CACHE, ROOT, SUITE, RunnerError
from .control import control
from .languages import LANGUAGES, Language, MissingToolError

LOG_LINES = 200


class Options(argparse.Namespace):
    language: list[str]
    scenario: list[str]
    broker: str
    binary: Path
    bookies: int
    set: list[tuple[str, str]]
    prepare: bool
    serve: bool


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def fail(self, what: str, why: str) -> None:
        self.failed += 1
        print(f"FAILED {what}\n{textwrap.indent(why.rstrip(), '    ')}")


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key, value


def parse_options() -> Options:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target")
    parser = argparse.ArgumentParser(
        prog="scripts/compat", description="Runs the official Pulsar clients against a broker."
    )
    add = parser.add_argument
    add("-l", "--language", action="append", default=[], choices=LANGUAGES, help="repeatable")
    add("-s", "--scenario", action="append", default=[], help="a name or a glob; repeatable")
    add("--broker", choices=("geminga", "pulsar"), default="geminga", help="default: geminga")
    add(
        "--binary",
        type=Path,
        default=os.environ.get("GEMINGA_BINARY") or target / "debug" / "geminga",
        help="default: $GEMINGA_BINARY, else cargo's debug build",
    )
    add("--bookies", type=int, default=1, metavar="N", help="default: 1")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="repeatable")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--prepare", action="store_true", help="only fetch the clients and build the tests")
    mode("--serve", action="store_true", help="only run the broker, until interrupted")
    return parser.parse_args(namespace=Options())


@contextmanager
def running_broker(options: Options, name: str) -> Iterator[tuple[Broker, dict[str, str]]]:
    """Yields a ready broker and the tests' environment. Its log is kept; its data is not."""
    log_path(name).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="broker-", dir=CACHE) as folder:
        arguments = Path(folder), options.bookies, dict(options.set)
        is_pulsar = options.broker == "pulsar"
        broker = Pulsar(*arguments) if is_pulsar else Geminga(options.binary, *arguments)
        try:
            broker.start()
            with control(broker) as control_url:
                env = {
                    "COMPAT_SERVICE_URL": broker.service_url,
                    "COMPAT_WEB_URL": broker.web_url,
                    "COMPAT_CONTROL_URL": control_url,
                }
                yield broker, env
        finally:
            broker.kill()
            if broker.log.exists():
                broker.log.replace(log_path(name))


def log_path(name: str) -> Path:
    return CACHE / f"broker-{name}.log"


def print_log(name: str) -> None:
    if log_path(name).exists():
        print(f"--- The end of the broker's log, {log_path(name)}")
        with log_path(name).open(encoding="utf-8", errors="replace") as log:
            print("".join(deque(log, LOG_LINES)), end="---\n")


def run_scenarios(
    language: Language, owed: Sequence[str], options: Options, tally: Tally, *, filtered: bool
) -> None:
    with (
        running_broker(options, language.name) as (broker, env),
        tempfile.TemporaryDirectory() as scratch,
    ):
        run = language.run(owed if filtered else [], env, Path(scratch))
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
        broker.stop(signal.SIGTERM)


def run_language(language: Language, catalog: Catalog, options: Options, tally: Tally) -> None:
    print(f"== {language.name}")
    chosen = catalog.select(options.scenario)
    owed = []
    for name in chosen:
        if reason := catalog.excuse(name, language.name, options.broker):
            print(f"n/a    {language.name} {name}: {reason}")
        else:
            owed.append(name)
    if not owed:
        return
    failed_before, started = tally.failed, time.monotonic()
    log_path(language.name).unlink(missing_ok=True)
    try:
        language.prepare()
        # A plain run is unfiltered, so that it finds tests that the list lacks.
        filtered = bool(options.scenario) or options.broker == "pulsar"
        run_scenarios(language, owed, options, tally, filtered=filtered)
    except MissingToolError as error:
        if os.environ.get("CI") == "true":
            tally.fail(language.name, f"{error}; under CI=true nothing may be skipped")
        else:
            tally.skipped += len(owed)
            print(f"!!!!!! SKIPPED all {len(owed)} {language.name} scenarios: {error} !!!!!!")
    except RunnerError as error:
        tally.fail(language.name, str(error))
    if tally.failed > failed_before:
        print_log(language.name)
    print(f"== {language.name} took {time.monotonic() - started:.0f} s")


def serve(options: Options) -> None:
    try:
        with running_broker(options, "serve") as (broker, env):
            print(f"# The log is {broker.log}. Ctrl-C stops the broker and deletes its data.")
            print("export", *(f"{key}={value}" for key, value in env.items()))
            signal.pause()
    except RunnerError:
        print_log("serve")
        raise


def main() -> int:
    options = parse_options()
    # Unwind on these too, so that no broker is left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    CACHE.mkdir(exist_ok=True)
    languages = [LANGUAGES[name] for name in dict.fromkeys(options.language or LANGUAGES)]
    if options.serve:
        serve(options)
        return 0
    if options.prepare:
        for language in languages:
            language.prepare()
        return 0
    catalog = Catalog.load(SUITE, [*LANGUAGES, "pulsar"])
    tally = Tally()
    for language in languages:
        run_language(language, catalog, options, tally)
    if tally.passed + tally.failed == 0:
        print("No scenario ran.")
    print(f"{tally.passed} passed, {tally.failed} failed, {tally.skipped} skipped")
    return 0 if tally.passed and not tally.failed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunnerError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
