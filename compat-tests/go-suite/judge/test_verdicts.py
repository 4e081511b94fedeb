import unittest

from runner.commands import Finished, RunnerError

from .verdicts import Excuse, Outcome, Verdict, parse_exceptions


def verdict(status, output, kind=None, broker_fault=None):
    outcome = Outcome("TestA", Finished(status, output), 0, broker_fault)
    return outcome.verdict(kind and Excuse(kind, "why"))


class Verdicts(unittest.TestCase):
    def test_a_pass_needs_the_tests_own_word_and_a_clean_exit(self):
        self.assertEqual(verdict(0, "--- PASS: TestA (1s)"), Verdict.PASSED)
        self.assertEqual(verdict(2, "--- PASS: TestA (1s)\npanic: late"), Verdict.FAILED)
        self.assertEqual(verdict(0, "--- PASS: TestAB (1s)"), Verdict.FAILED)
        self.assertEqual(verdict(0, "no tests to run\nPASS"), Verdict.FAILED)

    def test_a_test_of_another_package_goes_by_its_functions_name(self):
        outcome = Outcome("admin.TestA", Finished(0, "--- PASS: TestA (1s)"), 0)
        self.assertEqual(outcome.verdict(None), Verdict.PASSED)

    def test_only_a_listed_test_may_skip_and_it_may_not_fail(self):
        self.assertEqual(verdict(0, "--- SKIP: TestA (0s)"), Verdict.FAILED)
        self.assertEqual(verdict(0, "--- SKIP: TestA (0s)", "skips"), Verdict.EXCUSED)
        self.assertEqual(verdict(1, "--- FAIL: TestA (0s)", "skips"), Verdict.FAILED)

    def test_nothing_excuses_a_broker_that_died(self):
        self.assertEqual(verdict(1, "--- FAIL: TestA (0s)", "pulsar"), Verdict.EXCUSED)
        self.assertEqual(verdict(1, "--- FAIL: TestA (0s)", "races"), Verdict.EXCUSED)
        self.assertEqual(verdict(1, "--- FAIL: TestA (0s)", "pulsar", "died"), Verdict.FAILED)
        self.assertEqual(verdict(0, "--- PASS: TestA (0s)", None, "died"), Verdict.FAILED)

    def test_an_exception_needs_a_real_test_a_known_kind_and_a_reason(self):
        parsed = parse_exceptions("# note\n\nTestA | docker | why", ["TestA"])
        self.assertEqual(parsed, {"TestA": Excuse("docker", "why")})
        for line in ("TestB | docker | why", "TestA | ours | why", "TestA | docker |"):
            with self.assertRaises(RunnerError):
                parse_exceptions(line, ["TestA"])
