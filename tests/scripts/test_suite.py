"""How tests/suite and tests/conftest.py count results, and above all skips."""

import os
import shutil
import subprocess

import pytest

from testbed import ROOT

pytestmark = pytest.mark.smoke

CMOCKA = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <cmocka.h>
static void passes(void **state) { }
static void second(void **state) { %s; }
int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(passes), cmocka_unit_test(second) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


@pytest.fixture
def tests(tmp_path):
    """A folder with the real runner, and no tests yet."""
    (tmp_path / "tests").mkdir()
    for name in "suite", "skip-expected", "conftest.py", "pytest.ini":
        shutil.copy(ROOT / "tests" / name, tmp_path / "tests")
    (tmp_path / "tests/network").symlink_to(ROOT / "tests/network")
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    return tmp_path / "tests"


def tally(tests, *words, **env):
    """How many passed, failed and were skipped."""
    done = subprocess.run([tests / "suite", *words], capture_output=True, text=True,
                          env={"PATH": os.environ["PATH"], "WEIR_BUILD": tests.parent, **env})
    counts = tuple(map(int, done.stdout.splitlines()[-1].split()[1::2]))
    assert bool(done.returncode) == bool(counts[1]), done.stdout
    return counts


@pytest.mark.parametrize("line, options, env, counts", [
    ("def test(): pytest.skip('needs a GPU')", "-n 1", {}, (1, 0, 1)),
    ("def test(): pytest.skip('no reason')", "-n 1", {}, (1, 1, 0)),
    ("def test(): pytest.skip('no reason')", "", {}, (1, 1, 0)),
    ("@pytest.mark.skip(reason='no reason')\ndef test(): pass", "", {}, (1, 1, 0)),
    ("@pytest.mark.xfail\ndef test(): assert 0", "", {}, (1, 1, 0)),
    ("pytest.importorskip('no_such_module')", "", {}, (0, 1, 0)),
    ("@pytest.mark.huge\ndef test(): assert 0", "", {}, (1, 0, 0)),
    ("@pytest.mark.huge\ndef test(): assert 0", "", {"WEIR_HUGE": "1"}, (1, 1, 0)),
])
def test_pytest(tests, line, options, env, counts):
    (tests / "test_it.py").write_text(f"import pytest\ndef test_passes(): pass\n{line}\n")
    assert tally(tests, "--", *options.split(), "tests/test_it.py", **env) == counts


@pytest.mark.parametrize("body, expected, counts", [
    ("", "", (2, 0, 0)), ("fail()", "", (1, 1, 0)), ("exit(1)", "", (0, 1, 0)),
    ("skip()", "", (1, 1, 0)), ("skip()", "second", (1, 0, 1))])
def test_cmocka(tests, body, expected, counts):
    (tests / "it_test.c").write_text(CMOCKA % body)
    subprocess.run(["cc", "-o", "it_test", "it_test.c", "-lcmocka"], cwd=tests, check=True)
    if expected:
        (tests / "skip-expected").write_text(f'#!/bin/sh\n[ "$1" = {expected} ]\n')
    assert tally(tests, "tests") == counts


def test_a_reason_counts_only_where_it_is_true():
    def is_expected(cpus):
        return not subprocess.call(["taskset", "-c", ",".join(map(str, cpus)),
                                    ROOT / "tests/skip-expected", "needs two CPUs"])

    cpus = sorted(os.sched_getaffinity(0))
    assert is_expected(cpus[:1]) and is_expected(cpus) == (len(cpus) == 1)
