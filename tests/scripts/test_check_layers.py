"""scripts/check-layers, on small trees that each have one fault."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / "scripts/check-layers"
RULES = """[layers]
user/top = user/middle user/other/shown.h
user/middle = user/bottom
user/bottom =
user/other =
"""
SOUND = {
    "scripts/layers.ini": RULES,
    "user/top/a.c": '#include "bottom/c.h"\n#include "other/shown.h"\n#include <stdio.h>\n',
    "user/top/a.h": "",
    "user/middle/b.c": '#include "middle/b.h"\n#include "bottom/c.h"\n',
    "user/middle/b.h": "",
    "user/bottom/c.h": "",
    "user/other/shown.h": "",
    "user/other/hidden.h": "",
    "tests/a_test.c": '#include "other/hidden.h"\n',
    **{f"tests/full/{n}.{suffix}": "" for n in range(20) for suffix in "ch"},
}


def check(root, files):
    for name, text in {**SOUND, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([CHECK, root], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, {}) == (0, "")


@pytest.mark.parametrize("files, fault", [
    ({"user/bottom/d.c": '#include "top/a.h"\n'}, "user/bottom may not include user/top/a.h"),
    ({"user/bottom/d.c": '#include "../top/a.h"\n'}, "user/bottom may not include user/top/a.h"),
    ({"user/top/d.c": '#include "other/hidden.h"\n'}, "may not include user/other/hidden.h"),
    ({"user/new/d.c": ""}, "no rule for user/new"),
    ({"user/top/d.h": '#include "top/a.h"\n', "user/top/a.c": '#include "d.h"\n'}, "each other"),
    ({"tests/full/20.py": ""}, "tests/full has 21 modules"),
    ({"scripts/layers.ini": RULES.replace("bottom =", "bottom = user/top")}, "has a cycle"),
])
def test_a_fault_is_named(tmp_path, files, fault):
    status, errors = check(tmp_path, files)
    assert status == 1 and fault in errors and errors.count("\n") == 1
