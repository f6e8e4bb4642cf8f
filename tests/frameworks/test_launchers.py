"""The real torchrun and mpirun name their launches, to workers that have nothing else to go by."""

import shutil

import pytest

from launch import PYTHON
from testbed import PATIENCE, WORKER, wait_until

# Rank 1 starts once a file exists. Ranks that disagreed on the count would fail.
SCRIPT = '''rank=${RANK:-$OMPI_COMM_WORLD_RANK}
until [ "$rank" = 0 ] || [ -e "$1" ]; do sleep 0.05; done
exec "$2" "i32:sum:$3"'''


def torchrun():
    """Debian's fails on its own defaults for --redirects and --tee."""
    return [PYTHON, "-m", "torch.distributed.run", "--nproc_per_node", 2,
            "--monitor_interval", 0.1, "--redirects", 1, "--tee", 1, "--no_python"]


def mpirun():
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]


@pytest.mark.parametrize("command", [torchrun, mpirun])
def test_a_launch_overtakes_one_whose_rank_is_late(box, tmp_path, command):
    def start(host, gate, count):
        host, env = box.worker_env(0, 2, host=host, WEIR_LAUNCH="", TMPDIR=tmp_path)
        del env["RANK"], env["WORLD_SIZE"]
        return host.start(*command(), "sh", "-c", SCRIPT, "sh", gate, WORKER, count, **env)

    def succeeds(launcher):
        out, err = launcher.communicate(timeout=PATIENCE)
        assert launcher.returncode == 0 and out.count("ok ") == 4, out + err

    gate = tmp_path / "gate"
    late = start(0, gate, 8)
    try:
        wait_until(lambda: box.box.job()["absent"] == [1], "rank 0 of the first launch")
        succeeds(start(1, tmp_path, 9))
    finally:
        gate.touch()
    succeeds(late)
