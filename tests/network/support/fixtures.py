"""What earlier builds have left in tests/fixtures. With WEIR_RECORD=1, tests record them anew."""

import json
import os
import subprocess

from testbed import ROOT, WEIR

FIXTURES = ROOT / "tests/fixtures"
RECORDING = bool(os.environ.get("WEIR_RECORD"))


def current(what):
    """The version of the wire_format or the state_layout that this build makes."""
    return json.loads(subprocess.check_output([WEIR, "--version", "--json"]))[what]


def store(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1) + "\n")


def load(path):
    assert path.exists(), f"a new version needs its {path.name}: run 'make fixtures'"
    return json.loads(path.read_text()) if path.suffix == ".json" else path.read_text()
