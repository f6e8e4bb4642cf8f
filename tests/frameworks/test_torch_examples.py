"""The examples, under the real torchrun."""

import json

import pytest

from launch import ENV, PYTHON
from testbed import PATIENCE, ROOT

EXAMPLES = ROOT / "user/python/examples"


def torchrun(bed, report, example, *words, nodes, per_node):
    """Debian's torchrun fails on its own defaults for --redirects and --tee."""
    agents = []
    for node in range(nodes):
        host, env = bed.worker_env(node, nodes, **ENV)
        agents.append(host.start(
            PYTHON, "-m", "torch.distributed.run", "--nnodes", nodes, "--node_rank", node,
            "--nproc_per_node", per_node, "--master_addr", bed.hosts[0].addr,
            "--redirects", 1, "--tee", 1, "--log_dir", report.with_suffix(".logs"),
            EXAMPLES / example, "--report", report, *words, **env))
    try:
        for agent in agents:
            out, err = agent.communicate(timeout=3 * PATIENCE)
            assert agent.returncode == 0, out + err
    finally:
        # Killed, torchrun would leave its workers behind.
        for agent in agents:
            agent.terminate()
            agent.wait(PATIENCE)
    results = json.loads(report.read_text())
    assert results["digests"] == results["digests"][:1] * nodes * per_node
    return results


def test_fashion_mnist(box, tmp_path):
    before = sum(box.contributions_by_cpu())
    results = torchrun(box, tmp_path / "report", "fashion_mnist.py", "--steps", 30, nodes=2,
                       per_node=2)
    assert results["accuracy"] > 45 and 900_000 < results["parameters"] < 1_100_000
    # Each of the two hosts sends the gradients once, less their zero blocks.
    assert sum(box.contributions_by_cpu()) - before > 30 * 4 * results["parameters"] / 1500


def test_the_transformer_follows_gloo(box, tmp_path):
    ours, theirs = (torchrun(box, tmp_path / backend, "transformer.py", "--steps", 40, "--backend",
                             backend, nodes=1, per_node=2)["losses"]
                    for backend in ("weir", "gloo"))
    assert ours[-1] < 0.6 * ours[0]
    assert ours == pytest.approx(theirs, abs=2e-3)


@pytest.mark.long
def test_stragglers(quorum_box, tmp_path):
    results = torchrun(quorum_box, tmp_path / "report", "stragglers.py", "--steps", 30, "--step-ms",
                       10, "--goal", 60, nodes=2, per_node=2)
    assert results["steps_to_goal"] and results["coverage"] == 100
