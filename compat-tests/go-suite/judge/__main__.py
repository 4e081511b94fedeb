"""The command line, and the run: each test gets a network and a broker of its own, or all share."""

import argparse
import multiprocessing
import re
import shutil
import signal
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from runner.broker import Broker
from runner.commands import CACHE, SUITE, Finished, RunnerError
from runner.entry import BrokerOptions, add_broker_options, run_and_exit

from .brokers import SuiteGeminga, SuitePulsar, set_up
from .isolation import enter_private_network
from .module import Module
from .verdicts import Outcome, Verdict, parse_exceptions


class Options(BrokerOptions):
    run: re.Pattern[str]
    shards: int
    one_broker: bool
    timeout: int
    logs: Path


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> Options:
    parser = argparse.ArgumentParser(
        prog="scripts/go-suite", description="Runs the Go client's own tests against a broker."
    )
    add = parser.add_argument
    add("-run", "--run", type=pattern, default="", metavar="REGEX", help="only these tests")
    add_broker_options(parser, ("geminga", "pulsar"))
    add("--shards", type=positive, default=8, metavar="N", help="tests at once; default: 8")
    add("--one-broker", action="store_true", help="in order, on one broker; always so for Pulsar")
    add("--timeout", type=positive, default=300, metavar="SECONDS", help="per test; default: 300")
    add("--logs", type=Path, default=CACHE / "go-suite", help="default: .cache/go-suite")
    return parser.parse_args(namespace=Options())


def run_together(
    module: Module, options: Options, tests: Sequence[str], log_name: str
) -> Iterator[Outcome]:
    """Runs tests in turn against one fresh broker. The last one answers for how it stops."""
    folder = Path(tempfile.mkdtemp(dir=module.workspace))
    broker: Broker
    if options.broker == "pulsar":
        broker = SuitePulsar(folder, module)
    else:
        broker = SuiteGeminga(options.binary, folder, module)
    broker.log = options.logs.resolve() / f"{log_name}.broker.log"
    broker.log.unlink(missing_ok=True)
    enter_private_network()
    try:
        try:
            broker.start()
            set_up(module)
        except RunnerError as error:
            ending = broker.log.read_text(encoding="utf-8", errors="replace")[-2000:]
            raise RunnerError(f"{error}\nThe end of {broker.log}:\n{ending}") from None
        for test in tests:
            started = time.monotonic()
            finished = module.run(test, options.timeout)
            seconds = time.monotonic() - started
            yield Outcome(test, finished, seconds, stop(broker) if test == tests[-1] else None)
    finally:
        broker.kill()
        shutil.rmtree(folder)


def stop(broker: Broker) -> str | None:
    try:
        broker.stop(signal.SIGTERM)
    except RunnerError as error:
        return str(error)
    # A task's panic leaves the process running.
    return "the broker panicked" if b" panicked at " in broker.log.read_bytes() else None


def run_alone(module: Module, options: Options, test: str) -> Outcome:
    try:
        (outcome,) = run_together(module, options, [test], test)
    except RunnerError as error:
        return Outcome(test, Finished(1, ""), 0, str(error))
    return outcome


def run_all(
    module: Module, options: Options, tests: Sequence[str]
) -> Generator[Outcome, None, None]:
    if options.one_broker or options.broker == "pulsar":
        yield from run_together(module, options, tests, "all")
        return
    # With no tests, this shows once rather than for each test that the broker cannot be set up.
    list(run_together(module, options, [], "set-up"))
    with multiprocessing.get_context("fork").Pool(min(options.shards, len(tests))) as pool:
        yield from pool.imap_unordered(partial(run_alone, module, options), tests)
        # Leaving the block sends SIGTERM, which an idle worker can miss and then wait for ever.
        pool.close()
        pool.join()


def judge(module: Module, options: Options) -> int:
    tests = module.tests()
    listed = (SUITE / "go-suite" / "exceptions.txt").read_text(encoding="utf-8")
    excuses = parse_exceptions(listed, tests)
    tally: Counter[Verdict] = Counter()
    chosen = []
    for test in filter(options.run.search, tests):
        if test in excuses and excuses[test].kind == "docker":
            tally[Verdict.EXCUSED] += 1
            print(f"n/a    {test}: {excuses[test].reason}")
        else:
            chosen.append(test)
    if not chosen:
        raise RunnerError(f"no test that can run matches {options.run.pattern}")
    failed = []
    with closing(run_all(module, options, chosen)) as outcomes:
        for outcome in outcomes:
            test = outcome.test
            log = options.logs / f"{test}.log"
            log.write_text(outcome.finished.output, encoding="utf-8")
            verdict = outcome.verdict(excuses.get(test))
            tally[verdict] += 1
            note = f": {excuses[test].reason}" if verdict is Verdict.EXCUSED else ""
            print(f"{verdict.value:6} {test} ({outcome.seconds:.0f} s){note}")
            if verdict is Verdict.FAILED:
                failed.append(test)
                print(textwrap.indent(outcome.summary(log), "    "))
    if failed:
        print(f"To run the failures again, one at a time: --shards 1 -run '^({'|'.join(failed)})$'")
    print(f"{tally[Verdict.PASSED]} passed, {len(failed)} failed, {tally[Verdict.EXCUSED]} excused")
    return 1 if failed else 0


def main() -> int:
    options = parse_options()
    options.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="go-suite-", dir=CACHE) as workspace:
        return judge(Module.build(Path(workspace)), options)


if __name__ == "__main__":
    run_and_exit(main)
