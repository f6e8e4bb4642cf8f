"""Other people's MPI programs, and the current releases of both libraries."""

import re
from pathlib import Path

import pytest

from test_mpi import HERE, Mpi, Run, cluster, on_both, output_of
from test_mpi_programs import build  # noqa: F401
from weir_testbed import ROOT

pytestmark = pytest.mark.long

LONG_SECONDS = 1800
# Two start processes or listen for others, which the testbed's launchers cannot serve. The third
# allocates windows, which fails between hosts that have only TCP, with or without Weir.
NOT_ON_A_TESTBED = "test_spawn", "test_dynproc", "test_win"
# ScaLAPACK's LU factorization: two sizes and a block size, on a square grid and on a row.
LU_INPUT = """'Weir'
'MPI'
'LU.out'
6
2
17 60
17 60
1
4
1
3
1
2
2
2 1
2 4
1.0
T
"""


def by_weir(run):
    return {name for name, carrier in run.summary if carrier == "weir"}


@on_both
def test_mpi4pys_own_suite(bed, mpi):
    source = Path(output_of(HERE / "mpi4py-source").strip())
    run = Run(cluster(bed, hosts=2), "/usr/bin/python3", source / "test/runtests.py", "--verbose",
              "--no-builddir", *(f"--exclude={name}" for name in NOT_ON_A_TESTBED), mpi=mpi,
              WEIR_FALLBACK=0, PYTHONPATH=source / "mpich" if mpi.is_mpich else "")
    run.finish(timeout=LONG_SECONDS)
    counts = [int(count) for count in re.findall(r"Ran (\d+) tests", run.log)]
    assert len(counts) == 2 and min(counts) > 1000 and not run.warnings
    assert by_weir(run) >= {f"MPI_{name}" for name in (
        "Allreduce", "Iallreduce", "Allgather", "Iallgather", "Barrier", "Ibarrier",
        "Reduce_scatter_block", "Ireduce_scatter_block")}


@on_both
def test_scalapack(bed, mpi, tmp_path):
    """Its report has a row for each problem, which ends in times, a speed and a verdict."""
    (tests,) = Path("/usr/lib").glob(f"*/scalapack/{'mpich' if mpi.is_mpich else 'openmpi'}-tests")
    (tmp_path / "LU.dat").write_text(LU_INPUT)
    # With a threshold that nothing meets, it prints each solution's residual.
    (tmp_path / "strict").mkdir()
    (tmp_path / "strict/LU.dat").write_text(LU_INPUT.replace("1.0", "1.0E-30"))
    cluster(bed, hosts=4)

    def solve(folder, **env):
        return Run(bed, "env", "--chdir", folder, tests / "xdlu", mpi=mpi, OPENBLAS_NUM_THREADS=1,
                   **env).finish(timeout=LONG_SECONDS)

    run = solve(tmp_path, WEIR_FALLBACK=0)
    assert re.search(r"\b4 tests completed and passed", run.out) and "MPI_Allreduce" in by_weir(run)
    assert sum(bed.contributions_by_cpu())
    plain, carried = (re.findall(r"^ *\|\|.*", solve(tmp_path / "strict", **env).out, re.M)
                      for env in ({"LD_PRELOAD": ""}, {"WEIR_FALLBACK": 0}))
    assert plain and plain == carried


@pytest.mark.parametrize("name", ["openmpi", "mpich"])
def test_current_releases(bed, build, name):  # noqa: F811
    """conda-forge's, with the libraries as they were built for Debian's."""
    prefix = Path(output_of(ROOT / "scripts/torch-python", name).strip()).parents[1]
    mpi = Mpi(name == "mpich", prefix / "bin/mpiexec")
    program = build("cases", "cc", HERE / "main.c", *set(HERE.glob("*.c")) - {HERE / "main.c"},
                    f"-I{ROOT}/user", f"-I{ROOT}/tests", f"-I{ROOT}/include", f"-I{prefix}/include",
                    f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi", "-lm")
    Run(cluster(bed, hosts=2), program, "threads", "basics", "rounding", "layouts", "requests",
        "other_reductions", "other_collectives", "ways_to_wait", "requests_move_alone",
        "pending_sends", *["large_counts"] * mpi.is_mpich, "finalizer", mpi=mpi,
        WEIR_FALLBACK=0).carried()
