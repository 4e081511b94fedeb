"""The list of scenarios and its exceptions, and the verdict on a language's results.

A language passes only if it ran exactly the scenarios that it owes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .commands import RunnerError


@dataclass(frozen=True)
class Result:
    """One test, named as its framework names it, less any `test` prefix."""

    name: str
    failure: str | None = None


@dataclass(frozen=True)
class Catalog:
    # Each heading of scenarios.txt to the scenarios under it.
    features: dict[str, list[str]]
    # (scenario, language or broker) to the reason.
    exceptions: dict[tuple[str, str], str]
    # The same for the scenarios that a plain run leaves out.
    slow: dict[tuple[str, str], str]

    @property
    def scenarios(self) -> list[str]:
        return [name for names in self.features.values() for name in names]

    @classmethod
    def load(cls, folder: Path, parties: Collection[str]) -> "Catalog":
        features: dict[str, list[str]] = {}
        section = None
        for line in _lines(folder / "scenarios.txt"):
            if line.startswith("["):
                section = features.setdefault(line.strip("[]"), [])
            elif section is None:
                raise RunnerError(f"scenarios.txt lists {line} under no [feature]")
            else:
                section.append(line)
        scenarios = cls(features, {}, {}).scenarios
        keys = [_key(name) for name in scenarios]
        for name in scenarios:
            if keys.count(_key(name)) > 1:
                raise RunnerError(f"scenarios.txt lists {name} twice")
        exceptions = _reasons(folder / "exceptions.txt", scenarios, parties)
        return cls(features, exceptions, _reasons(folder / "slow.txt", scenarios, parties))

    def select(self, patterns: Sequence[str]) -> list[str]:
        """The scenarios that match any pattern, or all when there is none."""
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in self.scenarios):
                raise RunnerError(f"no scenario matches {pattern}")
        return [n for n in self.scenarios if any(fnmatchcase(n, p) for p in patterns or ["*"])]

    def excuse(self, scenario: str, *parties: str) -> str | None:
        return next(filter(None, (self.exceptions.get((scenario, who)) for who in parties)), None)


def judge(owed: Sequence[str], results: Sequence[Result]) -> list[Result]:
    """One result for each owed scenario, and a failure for each test that is not one."""
    verdicts = []
    for name in owed:
        match [result for result in results if _key(result.name) == _key(name)]:
            case [result]:
                verdicts.append(Result(name, result.failure))
            case []:
                verdicts.append(Result(name, "No test of this name ran."))
            case _:
                verdicts.append(Result(name, "Several tests have this name."))
    keys = {_key(name) for name in owed}
    stray = "This test is not in scenarios.txt, or exceptions.txt says that it cannot exist."
    verdicts += [Result(r.name, r.failure or stray) for r in results if _key(r.name) not in keys]
    return verdicts


def _reasons(
    path: Path, scenarios: Collection[str], parties: Collection[str]
) -> dict[tuple[str, str], str]:
    reasons = {}
    for line in _lines(path):
        match [field.strip() for field in line.split("|")]:
            case [name, who, why] if name in scenarios and who and why:
                for party in who.split():
                    if party not in parties:
                        raise RunnerError(f"{path.name}: {party} is unknown: {line}")
                    reasons[name, party] = why
            case _:
                raise RunnerError(f"{path.name}: not a known `scenario | who | why`: {line}")
    return reasons


def _key(name: str) -> str:
    return name.replace("_", "").lower()


def _lines(path: Path) -> list[str]:
    lines = (line.strip() for line in path.read_text(encoding="utf-8").splitlines())
    return [line for line in lines if line and not line.startswith("#")]
