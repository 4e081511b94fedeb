"""The Go client's module, read in place in Go's cache: its tests, and the files that they need."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from runner.commands import SUITE, Finished, RunnerError, execute, require

NAME = "github.com/apache/pulsar-client-go"
# Each package whose tests call a broker, by the prefix that its tests' names get here.
PACKAGES = {"": "pulsar", "admin.": "pulsaradmin/pkg/admin"}


def function_of(test: str) -> str:
    return test.rpartition(".")[2]


@dataclass(frozen=True)
class Module:
    source: Path
    # Holds the test programs, and a writable mirror of the module: some tests create files.
    workspace: Path

    @classmethod
    def build(cls, workspace: Path) -> "Module":
        """Fetches the version that compat-tests/go pins, and compiles its tests."""
        if shutil.which("go") is None:
            raise RunnerError("not on PATH: go")
        require(["go", "mod", "download", NAME], SUITE / "go")
        listed = require(["go", "list", "-m", "-f={{.Dir}}", NAME], SUITE / "go")
        module = cls(Path(listed.splitlines()[-1]), workspace)
        (workspace / "integration-tests").symlink_to(module.fixtures)
        for prefix, package in PACKAGES.items():
            build = ["go", "test", "-c", "-vet=off", "-o", str(module._program(prefix))]
            require([*build, f"./{package}"], module.source)
            (workspace / package).mkdir(parents=True)
            for entry in (module.source / package).iterdir():
                (workspace / package / entry.name).symlink_to(entry)
        return module

    def _program(self, prefix: str) -> Path:
        return self.workspace / f"{prefix}test"

    @property
    def fixtures(self) -> Path:
        return self.source / "integration-tests"

    @property
    def conf(self) -> Path:
        return self.fixtures / "conf" / "standalone.conf"

    @property
    def admin_token(self) -> str:
        return (self.fixtures / "tokens" / "admin-token").read_text(encoding="utf-8").strip()

    def settings(self) -> dict[str, str]:
        """What stands in for the module's image, which has the fixtures under /pulsar."""
        lines = self.conf.read_text(encoding="utf-8").splitlines()
        paths = [match for line in lines if (match := re.fullmatch(r"(\w+)=(.*/pulsar/.*)", line))]
        moved = {path[1]: path[2].replace("/pulsar/", f"{self.fixtures}/") for path in paths}
        return {**moved, "basicAuthConf": str(self.fixtures / "conf" / ".htpasswd")}

    def tests(self) -> list[str]:
        return [
            prefix + function
            for prefix, package in PACKAGES.items()
            for function in require(
                [self._program(prefix), "-test.list=^Test"], self.workspace / package
            ).split()
        ]

    def run(self, test: str, seconds: int) -> Finished:
        """A process for each test, so that a panic or a hang takes no other test with it."""
        function = function_of(test)
        prefix = test.removesuffix(function)
        flags = ["-test.v", f"-test.run=^{function}$", f"-test.timeout={seconds}s"]
        return execute([self._program(prefix), *flags], self.workspace / PACKAGES[prefix])
