#!/usr/bin/env python3
"""Adds to the lists of functions that the linker puts side by side.

startup.txt has those that a broker runs as it starts and idles, and probe.txt those that a health
check runs besides.

Usage: link/record.py target/release/geminga. It needs valgrind, which does not see the functions
that the lists have moved. So to start afresh, empty the lists and build first.
"""

import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

IDLE_SECONDS = 3
# What differs between builds: the hash that ends a name, and those of crates within one.
HASHES = re.compile(r"17h[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]{9,11}(?=_)")
# What a compiler adds to the name of a function's specialized copy.
COPY_SUFFIX = re.compile(r"(\.(llvm|part|isra|constprop))?\.\d+.*")


def trace(binary: str, folder: Path, probed: bool) -> str:
    """Gives callgrind's record of one run."""
    record = folder / "calls"
    command = ["valgrind", "--quiet", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]
    command += ["--separate-recs=1", f"--callgrind-out-file={record}", binary]
    command += ["--data-dir", str(folder / "data")]
    command += ["--set", "brokerServicePort=0", "--set", "webServicePort=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as broker:
        try:
            urls = (re.search(r"ready.*(http://\S+)", line) for line in broker.stderr or [])
            url = next(filter(None, urls))[1]
            if probed:
                urllib.request.urlopen(f"{url}/admin/v2/brokers/health", timeout=60).close()
            time.sleep(IDLE_SECONDS)
        finally:
            # It has no handler for this signal, so its shutdown is not recorded.
            broker.send_signal(signal.SIGUSR1)
            broker.communicate()
    return record.read_text(encoding="utf-8")


def patterns(record: str, binary: str) -> set[str]:
    """Gives the names of the binary's own functions, with a star for each hash."""
    names, is_ours = set(), False
    for line in record.splitlines():
        if line.startswith("ob="):
            is_ours = Path(line[3:]).name == Path(binary).name
        elif is_ours and (found := re.fullmatch(r"fn=([A-Za-z_][\w$.]*)", line)):
            names.add(HASHES.sub("*", COPY_SUFFIX.sub("", found[1])))
    return {name.removesuffix("*") for name in names}


def main(binary: str) -> None:
    listed: set[str] = set()
    for file, probed in (("startup.txt", False), ("probe.txt", True)):
        with tempfile.TemporaryDirectory() as folder:
            names = patterns(trace(binary, Path(folder), probed), binary)
        listing = Path(__file__).with_name(file)
        names = names.union(listing.read_text(encoding="utf-8").split()) - listed
        listing.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
        listed |= names


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
