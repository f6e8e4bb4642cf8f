"""Has spin search every state of each model. Each BUG_ macro in one takes out one guard."""

import re
import subprocess
from pathlib import Path

import pytest

# The macros that give each model its size.
SIZES = {
    "slot": ("RANKS", "QUORUM", "ROUNDS", "EPOCHS"),
    "directions": ("ROUNDS",),
    "quorum": ("QUORUM", "ROUNDS"),
    "stream": ("WINDOW", "SECTIONS"),
    "standby": ("CALLS", "DEPTH", "MOVES"),
}


def search(folder, model, size, *more):
    """Returns what goes wrong, or None after a search that is complete."""
    def run(*command):
        return subprocess.run(command, cwd=folder, check=True, text=True, capture_output=True,
                              timeout=300).stdout

    sizes = [f"-D{name}={value}" for name, value in zip(SIZES[model], size, strict=True)]
    run("spin", *sizes, *more, "-a", Path(__file__).with_name(f"{model}.pml"))
    run("cc", "-DSAFETY", "-w", "-o", "pan", "pan.c")
    report = run("./pan", "-w20")
    if wrong := re.search(r"pan:1: (.*)", report):
        return wrong[1]
    assert "errors: 0" in report and not re.search("too small|not completed", report), report
    print(re.search(r"\d+ states, stored", report)[0])
    return None


@pytest.mark.parametrize("model, size", [
    ("slot", (3, 3, 3, 2)), ("slot", (3, 2, 2, 1)), ("slot", (2, 1, 3, 1)), ("slot", (2, 1, 2, 2)),
    ("directions", (3,)),
    ("quorum", (1, 2)), ("quorum", (2, 3)),
    ("stream", (1, 7)), ("stream", (3, 7)),
    ("standby", (4, 3, 0)), ("standby", (3, 3, 1)),
], ids=str)
def test_no_schedule_spoils_or_loses_a_result(tmp_path, model, size):
    assert search(tmp_path, model, size) is None


@pytest.mark.parametrize("model, bug, size, broken", [
    ("slot", "PARITY", (2, 2, 3, 1), "128"),
    ("slot", "DUPLICATE", (2, 2, 1, 1), "128"),
    ("slot", "EPOCH", (2, 2, 1, 2), "128"),
    ("slot", "STANDBY", (2, 1, 2, 1), ">=seq"),
    ("slot", "FINISHES", (2, 1, 2, 2), "epoch+1"),
    ("directions", "RANK_FOR_SEAT", (1,), "audiences"),
    ("directions", "NAMES_OWN", (1,), "audiences"),
    ("directions", "HEADER_REPLACES", (1,), "(sums"),
    ("directions", "ONLY_SENDERS", (2,), ">=seq"),
    ("directions", "FINISHES", (3,), "<(3*3)"),
    ("quorum", "SPEAKS_EARLY", (1, 2), ">=seq"),
    ("quorum", "COUNTS_AGAIN", (2, 1), ">=2"),
    ("quorum", "BELOW_DECIDES", (1, 1), "result==results"),
    ("quorum", "FINISHES", (2, 3), "<(3*3)"),
    ("stream", "EARLY_VALUES", (3, 2), "stages[entry]==slot_stages"),
    ("stream", "GUESSES_REPAIRS", (2, 3), "==units"),
    ("stream", "EARLY_REUSE", (3, 2), "numbers[entry]==number"),
    ("stream", "SMALL_RING", (1, 7), "busy||"),
    ("stream", "FINISHES", (3, 7), "busy>0"),
    ("standby", "UNCONFIRMED", (2, 2, 1), "has[rank]==2"),
    ("standby", "MOST", (2, 2, 1), "<=has"),
    ("standby", "OWN_COUNT", (2, 2, 1), "first_calls"),
    ("standby", "TELLS_ONCE", (2, 2, 0), "invalid end state"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_planted_bug_is_found(tmp_path, model, bug, size, broken):
    assert broken in search(tmp_path, model, size, f"-DBUG_{bug}")
