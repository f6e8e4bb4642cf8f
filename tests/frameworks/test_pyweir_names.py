"""What pyweir has promised to keep."""

import json
import os
import re
import subprocess

import pytest

from launch import ENV, PYTHON, RANKS
from testbed import ROOT


@pytest.mark.oldest_torch
def test_public_names_and_arguments_are_as_recorded():
    found = subprocess.check_output([PYTHON, RANKS / "surface.py"], env={**os.environ, **ENV},
                                    text=True)
    assert found.splitlines() == (ROOT / "tests/fixtures/pyweir.txt").read_text().splitlines()


def test_enums_are_those_of_the_header():
    show = ("import json; from pyweir import handle; "
            "print(json.dumps([handle._TYPES, handle._OPS, handle._PRECISIONS]))")
    types, ops, precisions = json.loads(
        subprocess.check_output([PYTHON, "-c", show], env={**os.environ, **ENV}))
    header = (ROOT / "include/weir/weir.h").read_text()

    def enum(name):
        body = re.search(rf"enum weir_{name} {{(.*?)}};", header, re.S)[1]
        return {word.lower(): int(value) for word, value in re.findall(r"(\w+) = (\d+)", body)}

    # int8 is I8, uint8 is U8, and bfloat16 is BF16.
    assert enum("type") == {"weir_" + re.sub("(?<=u)int|nt|loat", "", name): value
                            for name, value in types.items()}
    assert enum("op") == {f"weir_{name}": value for name, value in ops.items()}
    assert enum("precision") == {f"weir_precision_{name}": n for name, n in precisions.items()}
