"""Follows the README, whose training examples are typed as they stand."""

import re

from test_jobs import TORCH
from test_services import assert_cache_answers, start_memcached

TRAINED = r"weir: the loss went from (\S+) to (\S+)"


def assert_trained(output):
    first, last = map(float, re.search(TRAINED, output).groups())
    assert last < first - 1 and "all 2 ranks have the same" in output, output


def own_python(reader, name):
    """In place of a Python environment for that host: pip installs offline, into a folder, and the
    checkout's own pyweir is out of reach. With WEIR_FALLBACK at 0, Gloo cannot stand in unseen."""
    folder = reader.folder / f"python-{name}"
    return {"PIP_TARGET": folder, "PYTHONPATH": folder, "PIP_NO_INDEX": 1, "PIP_NO_DEPS": 1,
            "PIP_NO_BUILD_ISOLATION": 0, "PIP_NO_CACHE_DIR": 1, **TORCH}


def test_readme(reader):
    assert_trained(reader.run("client", "--nproc_per_node", **own_python(reader, "client")))

    text = reader.block("weir run")
    ends = [reader.start(host, text.replace("--node_rank 0", f"--node_rank {rank}"),
                         **own_python(reader, host.name))
            for rank, host in enumerate(reader.workers(2))]
    first, _ = [finish() for finish in ends]
    assert_trained(first)
    for host in reader.workers(2):
        assert "eth0" not in host.run("bpftool", "net").stdout

    reader.skip("make demo", "tests/scripts runs the demo")
    start_memcached(reader)
    assert "key" in reader.run("box", "weir attach")
    assert_cache_answers(reader, "10.0.0.1")
