"""What the command lines of scripts/compat, java-suites and go-suite share."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

from .broker import Broker, Geminga, Pulsar
from .cluster import Cluster
from .commands import CACHE, ROOT, RunnerError

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
BROKERS = ("geminga", "cluster", "pulsar")


class BrokerOptions(argparse.Namespace):
    broker: str
    binary: Path


def add_broker_options(parser: argparse.ArgumentParser, brokers: Sequence[str] = BROKERS) -> None:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target")
    add = parser.add_argument
    add("--broker", choices=brokers, default="geminga", help="default: geminga, a standalone")
    add(
        "--binary",
        type=Path,
        default=os.environ.get("GEMINGA_BINARY") or target / "debug" / "geminga",
        help="default: $GEMINGA_BINARY, else cargo's debug build",
    )


def chosen_broker(
    options: BrokerOptions, folder: Path, bookies: int, settings: Mapping[str, str]
) -> Broker:
    if options.broker == "cluster":
        return Cluster(options.binary, folder, settings)
    if options.broker == "pulsar":
        return Pulsar(folder, bookies, settings)
    return Geminga(options.binary, folder, bookies, settings)


def run_and_exit(main: Callable[[], int]) -> NoReturn:
    for ending in ENDINGS:
        signal.signal(ending, _leave)
    CACHE.mkdir(exist_ok=True)
    try:
        sys.exit(main())
    except RunnerError as error:
        sys.exit(f"error: {error}")


def _leave(number: int, _frame: FrameType | None) -> None:
    """Unwinds, undisturbed by a second signal, so that no broker is left behind."""
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)
