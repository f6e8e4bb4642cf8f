"""libweir-mpi.so in other kinds of program: on a GPU, in Fortran, on MPICH, with no MPI."""

import shutil
import subprocess
import sys

import pytest

from test_mpi import HERE, Run, cluster, preload, pytestmark  # noqa: F401
from testbed import PATIENCE

PROGRAMS = HERE / "programs"
COLLECTIVES = {f"MPI_{name}" for name in ("Allreduce", "Reduce", "Reduce_scatter_block",
                                          "Reduce_scatter", "Allgather", "Bcast", "Barrier")}
# As Python loads an extension: its MPI's names are not global.
DLOPEN = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())"
ONLY_OPEN_MPI = "libweir-mpi.so works only with Open MPI, and this program uses /"


@pytest.fixture
def build(tmp_path):
    def compile_to(name, compiler, source, *words):
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        subprocess.run([compiler, "-D_GNU_SOURCE", "-o", tmp_path / name, PROGRAMS / source,
                        *words], check=True, cwd=tmp_path, timeout=PATIENCE)
        return tmp_path / name

    return compile_to


def sums(build, kind, suffix=""):
    """The command for sums.c or sums.f90. The suffix picks the MPI, as Debian names its tools."""
    if kind == "c":
        return [build(kind, f"mpicc{suffix}", "sums.c")]
    if kind == "dlopen":
        return [sys.executable, "-c", DLOPEN,
                build("sums.so", f"mpicc{suffix}", "sums.c", "-shared", "-fPIC")]
    return [build(kind, f"mpifort{suffix}", "sums.f90", "-cpp", f"-DMODULE={kind}", "-w")]


def test_gpu_buffers_on_some_ranks_or_all(bed, build):
    """The GPU is a stand-in: see programs/gpu.c."""
    gpu = build("libgpu.so", "mpicc", "gpu.c", "-shared", "-fPIC")
    run = Run(cluster(bed), build("on_gpu", "mpicc", "on_gpu.c", gpu)).finish()
    assert set(run.summary) == {(name, "weir") for name in COLLECTIVES - {"MPI_Barrier"}}


def test_ranks_may_differ_in_language_and_in_how_they_load_mpi(bed, build):
    commands = [subprocess.list2cmdline(sums(build, kind))
                for kind in ("c", "mpi", "mpi_f08", "dlopen")]
    run = Run(cluster(bed, hosts=4), "sh", "-c", 'shift "$OMPI_COMM_WORLD_RANK"; eval exec "$1"',
              "sh", *commands).finish()
    assert run.summary == {(name, "weir"): 4 for name in COLLECTIVES}


def preloaded(bed, *command, **env):
    """Runs in a host of its own, where no launcher can reach beyond the testbed."""
    host = bed.one_armed(1).hosts[0]
    process = host.start(*command, ASAN_OPTIONS="detect_leaks=0", **env)
    errors = process.communicate(timeout=PATIENCE)[1]
    return process.returncode, [line for line in errors.splitlines() if line.startswith("weir:")]


def on_mpich(bed, command, **env):
    return preloaded(bed, "mpiexec.mpich", "-n", 3, "-genv", "LD_PRELOAD", preload(), *command,
                     UCX_TLS="self,sm", **env)


@pytest.mark.parametrize("kind", ["c", "mpi", "mpi_f08", "dlopen"])
def test_mpich_keeps_every_call(bed, build, kind):
    status, (line,) = on_mpich(bed, sums(build, kind, ".mpich"))
    assert status == 0 and "libmpich" in line
    assert line.startswith(f"weir: warning: leaving all collectives to MPI: {ONLY_OPEN_MPI}")


def test_mpich_can_be_an_error_instead(bed, build):
    status, lines = on_mpich(bed, sums(build, "c", ".mpich"), WEIR_FALLBACK=0)
    assert status and lines[0].startswith(f"weir: cannot start: {ONLY_OPEN_MPI}")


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
    assert status == 7 and line.endswith("/libserial.so")
