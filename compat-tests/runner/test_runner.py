"""The runner must never report a pass for a scenario that did not run and pass."""

import tempfile
import unittest
from pathlib import Path

from . import table
from .catalog import Catalog, Result, judge
from .commands import SUITE, RunnerError
from .languages import PARTIES, read_junit


def failed(owed, results):
    return [verdict.name for verdict in judge(owed, results) if verdict.failure]


class RunnerTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def catalog(self, scenarios, exceptions):
        (self.folder / "scenarios.txt").write_text("[Feature]\n" + scenarios)
        (self.folder / "exceptions.txt").write_text(exceptions)
        (self.folder / "slow.txt").write_text("")
        return Catalog.load(self.folder, ["go", "node"])

    def test_each_languages_spelling_matches(self):
        for spelling in ("seek_by_id", "SeekById", "seekById"):
            self.assertEqual(judge(["seek_by_id"], [Result(spelling)]), [Result("seek_by_id")])

    def test_missing_repeated_failed_and_unlisted_tests_fail(self):
        results = [Result("a"), Result("c"), Result("c"), Result("d", "boom"), Result("e")]
        self.assertEqual(failed(["a", "b", "c", "d"], results), ["b", "c", "d", "e"])

    def test_only_a_clean_junit_case_passes(self):
        whole, torn = self.folder / "whole.xml", self.folder / "torn.xml"
        whole.write_text(
            '<testsuite><testcase name="test_a"/><testcase name="b"><skipped/></testcase>'
            '<testcase name="c"><failure/></testcase><testcase name="d"><error/></testcase>'
            "</testsuite>"
        )
        torn.write_text('<testsuite><testcase name="e"/>')
        self.assertEqual(failed(list("abcde"), read_junit([whole, torn])), list("bcde"))

    def test_an_exception_excuses_only_its_language(self):
        catalog = self.catalog("a\nb\n", "a | node | No API.\n")
        self.assertEqual(catalog.excuse("a", "node"), "No API.")
        self.assertIsNone(catalog.excuse("a", "go"))
        self.assertIsNone(catalog.excuse("b", "node"))

    def test_an_exception_needs_known_names_and_a_reason(self):
        for line in ("z | node | Why.", "a | perl | Why.", "a | node |", "a | node"):
            with self.subTest(line), self.assertRaises(RunnerError):
                self.catalog("a\n", line)

    def test_the_table_counts_only_scenarios_that_a_client_runs(self):
        catalog = self.catalog("a\nb\n", "a | go node | No API.\nb | node | No API.\n")
        page = table.refreshed(table.START + table.END, catalog)
        self.assertIn("| Feature | Yes | 1 of 2 | n/a | Yes |", page)
        self.assertIn("| `a` | Go, Node | No API. |", page)

    def test_the_compatibility_page_is_not_stale(self):
        page = table.PAGE.read_text()
        fresh = table.refreshed(page, Catalog.load(SUITE, PARTIES))
        self.assertEqual(page, fresh, "run scripts/compat --write-docs")

    def test_a_pattern_must_match_something(self):
        catalog = self.catalog("seek_a\nack\nseek_b\n", "")
        self.assertEqual(catalog.select(["seek_*"]), ["seek_a", "seek_b"])
        with self.assertRaises(RunnerError):
            catalog.select(["ack", "typo"])
