"""The runners clean up once, however they end."""

import signal
import subprocess

import pytest

from weir_testbed import ROOT

COMMON = ROOT / "vm-testbed/lib/common.sh"


def end_with(script, first=":"):
    done = subprocess.run(
        ["env", "--default-signal", "bash", "-c",
         f""". "$0"; at_end '{first}; echo cleaned'; {script}; echo went on""", COMMON],
        capture_output=True, text=True, timeout=60)
    assert done.stdout == "cleaned\n", done.stderr
    return done.returncode


def test_an_exit_keeps_its_status():
    assert end_with("exit 7") == 7


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_stays_the_cause(name):
    assert end_with(f"kill -{name} $$") == -signal.Signals[f"SIG{name}"]


def test_a_second_signal_as_the_cleaning_starts():
    assert end_with("kill -INT $$", "[[ -v sent ]] || { sent=1; kill -TERM $$; }") < 0
