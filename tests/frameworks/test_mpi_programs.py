"""Weir's library in other kinds of program: on a GPU, in Fortran, on the wrong MPI, on none."""

import shutil
import subprocess
import sys

import pytest

from launch import NO_SETTINGS
from test_mpi import HERE, MPICH, OPEN_MPI, Run, cluster, on_both, preload, pytestmark  # noqa: F401
from testbed import PATIENCE

PROGRAMS = HERE / "programs"
COLLECTIVES = {f"MPI_{name}" for name in ("Allreduce", "Reduce", "Reduce_scatter_block",
                                          "Reduce_scatter", "Allgather", "Bcast", "Barrier")}
# As Python loads an extension: its MPI's names are not global.
DLOPEN = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())"


@pytest.fixture
def build(tmp_path):
    def compile_to(name, compiler, source, *words):
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        subprocess.run([compiler, "-D_GNU_SOURCE", "-o", tmp_path / name, PROGRAMS / source,
                        *words], check=True, cwd=tmp_path, timeout=PATIENCE)
        return tmp_path / name

    return compile_to


def sums(build, kind, mpi):
    """The command for sums.c or sums.f90."""
    suffix = ".mpich" if mpi.is_mpich else ""
    if kind == "dlopen":
        return [sys.executable, "-c", DLOPEN,
                build("sums.so", f"mpicc{suffix}", "sums.c", "-shared", "-fPIC")]
    words = {"mpif.h": ["-fallow-argument-mismatch"], "mpi": ["-DMODULE=mpi"],
             "mpi_f08": ["-DMODULE=mpi_f08", "-DHANDLES_ARE_TYPES"]}[kind]
    if not mpi.is_mpich and kind != "mpif.h":
        words.append(f"-DEXTENSION={kind}_ext")
    words.append(f"-DALLREDUCE_INIT={'MPI' if mpi.is_mpich else 'MPIX'}_Allreduce_init")
    return [build(f"sums-{kind}", f"mpifort{suffix}", "sums.f90", "-cpp", "-w", *words)]


def test_gpu_buffers_on_some_ranks_or_all(bed, build):
    """The GPU is a stand-in: see programs/gpu.c."""
    gpu = build("libgpu.so", "mpicc", "gpu.c", "-shared", "-fPIC")
    run = Run(cluster(bed), build("on_gpu", "mpicc", "on_gpu.c", gpu)).finish()
    assert set(run.summary) == {(name, "weir") for name in COLLECTIVES - {"MPI_Barrier"}}


@on_both
def test_ranks_may_differ_in_language_and_in_how_they_load_mpi(bed, build, mpi):
    commands = [subprocess.list2cmdline(sums(build, kind, mpi))
                for kind in ("mpif.h", "mpi", "mpi_f08", "dlopen")]
    run = Run(cluster(bed, hosts=4), "sh", "-c", f'shift "{mpi.rank}"; eval exec "$1"', "sh",
              *commands, mpi=mpi).finish()
    names = COLLECTIVES | {"MPI_Iallreduce", "MPI_Iallgather", "MPI_Allreduce_init"}
    assert run.summary == {(name, "weir"): 4 for name in names}


def preloaded(bed, *command, **env):
    """Runs in a host of its own, where no launcher can reach beyond the testbed."""
    host = bed.one_armed(1).hosts[0]
    process = host.start(*command, ASAN_OPTIONS="detect_leaks=0", **env)
    errors = process.communicate(timeout=PATIENCE)[1]
    return process.returncode, [line for line in errors.splitlines() if line.startswith("weir:")]


@on_both
def test_the_library_for_the_other_mpi_names_the_right_one(bed, mpi):
    other = OPEN_MPI if mpi.is_mpich else MPICH
    status, (line,) = preloaded(bed, mpi.cases, "basics", LD_PRELOAD=preload(other))
    assert status == 1 and line.startswith(f"weir: cannot start: {other.library.name} is for ")
    assert line.endswith(f"in its place, preload {mpi.library.name}")


@pytest.mark.parametrize("fallback", [0, 1])
def test_a_program_that_uses_only_sessions_is_told(bed, build, fallback):
    run = Run(bed.one_armed(1), build("session", "mpicc.mpich", "session.c"), mpi=MPICH,
              WEIR_FALLBACK=fallback, **NO_SETTINGS).finish(succeeds=bool(fallback))
    assert "makes collectives without MPI_Init" in run.log


def python(bed, code, *words):
    return preloaded(bed, sys.executable, "-c", f"import ctypes, sys; {code}", *words,
                     LD_PRELOAD=preload())


def test_a_program_with_no_mpi_is_given_none(bed):
    assert python(bed, "assert 'libmpi.so' not in open('/proc/self/maps').read()") == (0, [])


def test_a_call_with_no_mpi_says_so(bed):
    status, (line,) = python(bed, "ctypes.CDLL(None).MPI_Init(None, None)")
    assert status == 1 and "has loaded no MPI library" in line


def test_a_serial_stand_in_for_mpi_keeps_its_calls(bed, build):
    status, (line,) = python(bed, "ctypes.CDLL(sys.argv[1]); program = ctypes.CDLL(None); "
                             "program.MPI_Init(None, None); sys.exit(program.MPI_Barrier(7))",
                             build("libserial.so", "cc", "serial.c", "-shared", "-fPIC"))
    assert status == 7 and line.endswith("/libserial.so is only a stand-in for MPI")
