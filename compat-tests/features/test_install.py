"""`cargo install` gives a binary that needs nothing from the checkout."""

import shutil
import subprocess
import tarfile

import pytest
from runner.commands import ROOT

import conftest
import test_functions
from support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("source", ["git", "package"])
def test_an_installed_binary_has_its_console_and_runners(start, tmp_path, monkeypatch, source):
    if source == "git":
        head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        origin = ["--git", ROOT.as_uri(), "--rev", head, "geminga"]
    else:
        pack = ["cargo", "package", "--locked", "--no-verify", "--allow-dirty"]
        subprocess.check_call([*pack, "--target-dir", tmp_path], cwd=ROOT)
        with tarfile.open(next(tmp_path.glob("package/*.crate"))) as crate:
            crate.extractall(tmp_path / "source")
        origin = ["--path", next((tmp_path / "source").iterdir())]
    # Unoptimised, and with the dependencies that are built already.
    quick = ["--debug", "--target-dir", ROOT / ".cache/install"]
    subprocess.check_call(["cargo", "install", "--locked", "--root", tmp_path, *quick, *origin])
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    monkeypatch.setattr(conftest, "BINARY", tmp_path / "bin/geminga")
    site = start(test_functions.ON)
    assert "signIn" in site.http("GET", "console/app.js")[1]
    status, reason = site.http("POST", "geminga/v1/sql", {"query": "SELECT 1"})
    assert status == 501 and "--features sql" in reason
    for runtime, code in test_functions.SHOUTS.items():
        test_functions.deploy(site, *code, runtime, output=runtime)
        site.send("in", ["a"], **test_functions.TEXT)
        eventually(lambda: site.read_all(runtime) == [b"A1"])  # noqa: B023
        site.call("DELETE", test_functions.F)
        eventually(lambda: not test_functions.consumers(site))
