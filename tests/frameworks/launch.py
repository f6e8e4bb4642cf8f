"""Runs functions of ranks/*.py on a testbed's hosts, in the Python that WEIR_TORCH_PYTHON names."""

import ast
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ranks.common import SKIPPED
from testbed import BUILD, PATIENCE, ROOT, Testbed

PYTHON = os.environ.get("WEIR_TORCH_PYTHON") or sys.executable
RANKS = Path(__file__).with_name("ranks")
ENV = {"PYTHONPATH": str(ROOT / "user/python"), "PYTHONDONTWRITEBYTECODE": "1",
       "WEIR_BUILD": str(BUILD), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "eth0",
       "WEIR_FALLBACK": "0", "WEIR_JOIN_TIMEOUT": f"{PATIENCE // 2}s"}
NO_SETTINGS = {"WEIR_ADDR": "", "WEIR_JOB": "", "WEIR_KEY": ""}


def checks(module):
    """The names of a module's check_* functions, found without importing it."""
    tree = ast.parse((RANKS / f"{module.replace('.', '/')}.py").read_text())
    return [f"{module}.{node.name}" for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")]


def ready(bed, hosts=4, *words):
    return bed.one_armed(hosts).attach().serve().add_job(4, *words)


def served_hosts(bed):
    """Two hosts, each with an administrator's box. Returns all that their ranks need to be told."""
    bed.one_armed(0, boxes=2).attach().serve().add_job(4)
    for box in bed.boxes:
        box.box_addr = box.addr
        bed.hosts.append(box)
    return {"WEIR_ADDR": "", "MASTER_ADDR": bed.box.addr, "GLOO_SOCKET_IFNAME": bed.box.ports[0]}


class Launcher:
    def __init__(self):
        self.scratch = tempfile.TemporaryDirectory()
        env = {key: value for key, value in os.environ.items() if key[:5] != "WEIR_"}
        self.server = subprocess.Popen(
            ["unshare", "--net", PYTHON, RANKS / "server.py", self.scratch.name],
            env={**env, **ENV}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self.server.kill()
        self.server.communicate()
        self.scratch.cleanup()

    def run(self, bed, name, size=3, *, only={}, statuses={}, seconds=PATIENCE, **env):
        """Returns each rank's output. only has variables for single ranks."""
        ranks = []
        for rank in range(size):
            host, variables = bed.worker_env(rank, size, **{**env, **only.get(rank, {})})
            ranks.append({"netns": host.netns, "env": {k: str(v) for k, v in variables.items()}})
        module, function = name.rsplit(".", 1)
        print(json.dumps({"module": module, "function": function, "ranks": ranks,
                          "seconds": seconds}), file=self.server.stdin, flush=True)
        ends = json.loads(self.server.stdout.readline())
        if all(status == SKIPPED for status, _ in ends):
            pytest.skip(ends[0][1].splitlines()[-1])
        if any(status != statuses.get(rank, 0) for rank, (status, _) in enumerate(ends)):
            pytest.fail("\n".join(f"rank {rank} ended with {status}:\n{output}"
                                  for rank, (status, output) in enumerate(ends)), pytrace=False)
        return [output for _, output in ends]


@pytest.fixture(scope="module")
def launcher():
    with contextlib.closing(Launcher()) as one:
        yield one


@pytest.fixture(scope="module")
def quorum_box():
    """As box, but a sum may go ahead with three of the four ranks."""
    with Testbed() as bed:
        yield ready(bed, 4, "--quorum", 3, "--deadline", "1ms")


@pytest.fixture(scope="module")
def box():
    """One testbed for many jobs in a row, each of which must therefore leave it clean."""
    with Testbed() as bed:
        yield ready(bed)
