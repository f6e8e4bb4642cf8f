"""Has spin search every state of slot.pml."""

import re
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("slot.pml")


def search(folder, ranks, quorum, rounds, epochs, *more):
    """Returns the assertion that fails, or None after a search that is complete."""
    def run(*command):
        return subprocess.run(command, cwd=folder, check=True, text=True, capture_output=True,
                              timeout=300).stdout

    sizes = [f"-DRANKS={ranks}", f"-DQUORUM={quorum}", f"-DROUNDS={rounds}", f"-DEPOCHS={epochs}"]
    run("spin", *sizes, *more, "-a", MODEL)
    run("cc", "-DSAFETY", "-w", "-o", "pan", "pan.c")
    report = run("./pan", "-w20")
    if violated := re.search(r"assertion violated (.*)", report):
        return violated[1]
    assert "errors: 0" in report and not re.search("too small|not completed", report), report
    print(re.search(r"\d+ states, stored", report)[0])
    return None


@pytest.mark.parametrize("shape", [(3, 3, 3, 2), (3, 2, 2, 1), (2, 1, 3, 1), (2, 1, 2, 2)], ids=str)
def test_no_schedule_spoils_or_loses_a_result(tmp_path, shape):
    assert search(tmp_path, *shape) is None


@pytest.mark.parametrize("bug, shape, broken", [
    ("PARITY", (2, 2, 3, 1), "128"),
    ("DUPLICATE", (2, 2, 1, 1), "128"),
    ("EPOCH", (2, 2, 1, 2), "128"),
    ("STANDBY", (2, 1, 2, 1), ">=seq"),
    ("FINISHES", (2, 1, 2, 2), "epoch+1"),
])
def test_a_planted_bug_is_found(tmp_path, bug, shape, broken):
    assert broken in search(tmp_path, *shape, f"-DBUG_{bug}")
