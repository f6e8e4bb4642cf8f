"""Unchanged MPI programs under a real mpirun, with Weir's library preloaded and a real box."""

import collections
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from launch import NO_SETTINGS, served_hosts
from testbed import BUILD, KEY, PATIENCE, WEIR, Testbed, read_line, wait_until
from weir_testbed.ranks import mpich_launch

HERE = Path(__file__).resolve().parent / "mpi"
CASES = BUILD / "tests/frameworks/mpi/cases"
OPTIONS = {
    "plm_rsh_agent": HERE / "agent",
    "plm_rsh_no_tree_spawn": 1,
    # Shared memory would move a pending send without its sender's help.
    "pml": "ob1",
    "btl": "tcp,self",
    # The hosts are one machine, whose few cores no rank may keep to itself.
    "mpi_yield_when_idle": 1,
    "hwloc_base_binding_policy": "none",
    "rtc": "^hwloc",
    # Open MPI's vector code saturates 8- and 16-bit sums, where its plain code wraps them.
    "op": "^avx",
    # Otherwise a failed job takes seconds to end.
    "odls_base_sigkill_timeout": 0,
}


@dataclass(frozen=True)
class Mpi:
    """An installed MPI, and what was built for it."""
    is_mpich: bool
    launcher: object

    @property
    def library(self):
        return BUILD / ("libweir-mpich.so" if self.is_mpich else "libweir-mpi.so")

    @property
    def cases(self):
        return f"{CASES}-mpich" if self.is_mpich else CASES

    @property
    def rank(self):
        return "$PMI_RANK" if self.is_mpich else "$OMPI_COMM_WORLD_RANK"


OPEN_MPI, MPICH = Mpi(False, "mpirun"), Mpi(True, "mpiexec.mpich")
on_both = pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
pytestmark = pytest.mark.skipif(
    not all(mpi.library.exists() and shutil.which(mpi.launcher) for mpi in (OPEN_MPI, MPICH)),
    reason="needs Open MPI and MPICH")


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def preload(mpi=OPEN_MPI):
    """In a sanitized build, ASan's runtime has to come first."""
    needed = output_of("ldd", mpi.library)
    return ":".join([*re.findall(r"=> (\S*libasan\S*)", needed), str(mpi.library)])


def totals(pattern, text):
    """Calls by collective and carrier, added up over all lines that match."""
    calls = collections.Counter()
    for name, by_weir, by_mpi in re.findall(pattern + r" (MPI_\w+) +(\d+) +(\d+)$", text, re.M):
        calls.update({(name, "weir"): int(by_weir), (name, "mpi"): int(by_mpi)})
    return +calls


class Run:
    """One mpirun. `only` gives one rank variables of its own, as (rank, "NAME=VALUE").

    Unless a test is about the choice, Weir takes all that it can, whichever is faster here.
    """

    def __init__(self, bed, *command, mpi=OPEN_MPI, ranks=None, only=None, **env):
        self.bed, self.ranks = bed, ranks or len(bed.hosts)
        env = {"LD_PRELOAD": preload(mpi), "WEIR_ADDR": bed.hosts[0].box_addr, "WEIR_JOB": "job",
               "WEIR_KEY": KEY, "WEIR_MPI_SUMMARY": 1, "WEIR_MPI_ALL": 1,
               "ASAN_OPTIONS": "detect_leaks=0", **env}
        if mpi.is_mpich:
            words = mpich_launch(bed.hosts, self.ranks, env.pop("LD_PRELOAD"), mpi.launcher)
            words += [f"{name}={value}" for name, value in env.items()]
        else:
            slots = -(-self.ranks // len(bed.hosts))
            words = [mpi.launcher, "--allow-run-as-root", "-n", self.ranks,
                     "--host", ",".join(f"{host.addr}:{slots}" for host in bed.hosts)]
            for name, value in OPTIONS.items():
                words += ["--mca", name, value]
            for name, value in env.items():
                words += ["-x", f"{name}={value}"]
        if only:
            words += ["sh", "-c", f'[ "{mpi.rank}" != "$0" ] || export "$1"; shift; exec "$@"',
                      *only]
        self.process = bed.hosts[0].start(
            *words, *command, TMPDIR=bed.stack.enter_context(tempfile.TemporaryDirectory()),
            MPI_HOSTS=" ".join(f"{host.addr}={host.netns}" for host in bed.hosts))
        bed.stack.callback(self.end)

    def end(self):
        """Unlike a kill, this lets mpirun take its ranks along."""
        self.process.terminate()
        self.process.wait(PATIENCE)

    def paused(self):
        assert read_line(self.process) == "ready"
        return self

    def finish(self, succeeds=True, timeout=PATIENCE):
        out, self.log = self.process.communicate("\n", timeout=timeout)
        self.out = out
        assert (self.process.returncode == 0) == succeeds, out + self.log
        self.expected, self.summary = totals("^expected", out), totals("^weir:", self.log)
        self.errors = re.findall("^error (.*)", out, re.M)
        self.warnings = re.findall("^weir: warning: (.*)", self.log, re.M)
        return self

    def carried(self, warnings=0):
        """Each call went the way that the program said it should, and the box did the work."""
        self.finish()
        assert self.expected and self.summary == self.expected, self.log
        assert len(self.warnings) == warnings, self.log
        by_weir = sum(count for (_, carrier), count in self.summary.items() if carrier == "weir")
        # Ranks on one host reach the box as one, and not at all if a call is just among them.
        least = by_weir if self.ranks <= len(self.bed.hosts) else min(by_weir, 1)
        assert self.errors or sum(self.bed.contributions_by_cpu()) >= least
        return self

    def fell_back(self):
        """MPI had every call. Returns the one warning."""
        self.finish()
        assert self.expected, self.log
        assert self.summary == {(name, "mpi"): count for (name, _), count in self.expected.items()}
        assert len(self.warnings) == 1, self.log
        return self.warnings[0]

    def all_failed(self, pattern, times=1):
        assert len(self.errors) == times * self.ranks, self.errors
        assert all(re.match(f"weir: .*{pattern}", error) for error in self.errors), self.errors


def cluster(bed, hosts=3, ranks=4):
    return bed.one_armed(hosts).attach().serve().add_job(ranks)


@on_both
def test_exports_only_mpi_names(mpi):
    names = output_of("nm", "-D", "--defined-only", "--format=just-symbols", mpi.library).split()
    assert "MPI_Allreduce" in names and all(re.match("P?MPIX?_", name) for name in names)


# The programs' own checks are in mpi/*.c. Each row has the hosts, the cases and Run's options.
CARRIED = {
    "every reduction matches MPI": (3, "reductions rounding", {"WEIR_PRECISION": "block"}),
    "ranks may differ in datatypes, and MPI keeps the rest":
        (3, "layouts other_reductions bad_arguments finalizer", {}),
    "sub-communicators": (2, "communicators inter_communicators", {"ranks": 4}),
    "pending messages move during a collective": (3, "pending_sends", {}),
    "a rank may leave a small call before others come, and all calls are counted":
        (2, "early_returns other_collectives", {}),
    "requests": (3, "requests ways_to_wait requests_move_alone", {"WEIR_FALLBACK": 0}),
    "threads use communicators at once": (3, "threads", {"WEIR_FALLBACK": 0}),
}


@pytest.mark.parametrize("hosts, cases, options", CARRIED.values(), ids=CARRIED)
def test_calls_go_the_expected_way(bed, hosts, cases, options):
    Run(cluster(bed, hosts), CASES, *cases.split(), **options).carried()


def test_mpich(bed):
    Run(cluster(bed, hosts=2), MPICH.cases, "basics", "rounding", "other_reductions", "requests",
        "ways_to_wait", "requests_move_alone", "large_counts", "other_collectives",
        "pending_sends", "finalizer", mpi=MPICH, WEIR_FALLBACK=0).carried()


@pytest.mark.long
@pytest.mark.parametrize("hosts, cases, options", CARRIED.values(), ids=CARRIED)
def test_mpich_in_full(bed, hosts, cases, options):
    """The case of bad arguments expects Open MPI's classes of error."""
    cases = cases.replace("bad_arguments", "").split()
    Run(cluster(bed, hosts), MPICH.cases, *cases, mpi=MPICH, **options).carried()


def test_one_host_needs_no_settings(bed):
    run = Run(bed.one_armed(1), CASES, "basics", "layouts", "communicators", "requests", ranks=4,
              **NO_SETTINGS).finish()
    assert run.expected and run.summary == run.expected and not run.warnings, run.log


def test_what_mpi_keeps_is_said_once_if_weir_must_be_used(bed):
    run = Run(bed.one_armed(1), CASES, "other_reductions", "other_collectives", ranks=2,
              WEIR_FALLBACK=0, WEIR_MPI_ALL=0, WEIR_MPI_SUMMARY=0, **NO_SETTINGS).finish()
    said = re.findall(r"^weir: note: leaving a call of (\w+) to MPI: \w", run.log, re.M)
    # The rest are made only on MPI_COMM_SELF, where there is nothing to carry.
    alone = {"MPI_Allgather", "MPI_Barrier", "MPI_Reduce_scatter_block"}
    assert sorted(said) == sorted({name for name, by in run.expected if by == "mpi"} - alone)


def test_hosts_that_each_have_a_box(bed):
    Run(bed, CASES, "basics", "communicators", ranks=4, **served_hosts(bed)).carried()


def test_hosts_under_weir_run(bed):
    master = bed.one_armed(2).hosts[0].addr
    run = Run(bed, WEIR, "run", "--", CASES, "basics", "communicators", ranks=4, WEIR_ADDR="",
              WEIR_JOB="", MASTER_ADDR=master).finish()
    assert run.expected and run.summary == run.expected and not run.warnings, run.log


def test_several_hosts_with_no_box_fall_back_without_waiting(bed):
    warning = Run(bed.one_armed(2), CASES, "basics", ranks=4, WEIR_JOIN_TIMEOUT="1h",
                  **NO_SETTINGS).fell_back()
    assert "weir run" in warning and "WEIR_ADDR" in warning


def test_a_quorum_leaves_no_rank_out(bed):
    bed.one_armed(3).attach().serve().add_job(3, "--quorum", 1, "--deadline", "1us")
    Run(bed, CASES, "basics", "rounding").carried()


def test_mpi4py(bed):
    pytest.importorskip("numpy")
    pytest.importorskip("mpi4py")
    run = Run(cluster(bed, hosts=2), "/usr/bin/python3", "-m", "mpi4py", HERE / "with_mpi4py.py",
              ranks=4)
    run.carried().all_failed("disagree on the operation")


@pytest.mark.parametrize("setting, cause", [
    ("WEIR_ADDR=", "WEIR_ADDR is not set"),
    ("WEIR_TIMEOUT=soon", "WEIR_TIMEOUT is 'soon'"),
    ("WEIR_KEY=wrong", "the key is wrong"),
])
def test_one_misconfigured_rank_makes_all_fall_back(bed, setting, cause):
    run = Run(cluster(bed, hosts=2), CASES, "basics", only=(1, setting),
              WEIR_JOIN_TIMEOUT="1s" if "KEY" in setting else "1h")
    assert re.search(f"rank 1: .*{cause}", run.fell_back())


@pytest.mark.parametrize("case", ["basics", "mismatch"])
def test_a_rank_without_the_library_ends_the_job(bed, case):
    """In the second, its first call is MPI_Comm_dup, which Open MPI makes of non-blocking ones."""
    run = Run(cluster(bed, hosts=2), CASES, case, only=(1, "LD_PRELOAD="), WEIR_JOIN_TIMEOUT="1s")
    assert "some rank has not preloaded Weir's library" in run.finish(succeeds=False).log


def test_two_mpiruns_never_mix(bed):
    """One's first rank waits at the box for a second that went to the wrong job."""
    Run(cluster(bed, hosts=2), CASES, "basics", only=(1, "WEIR_JOB=other"), WEIR_LAUNCH="same",
        WEIR_JOIN_TIMEOUT="1h")
    wait_until(lambda: bed.box.job()["state"] == "joining", "its first rank")
    Run(bed, CASES, "basics", WEIR_LAUNCH="same").carried()


def test_one_rank_that_cannot_reach_the_box_makes_all_fall_back(bed):
    cluster(bed, hosts=2).hosts[1].ip(f"neigh add {bed.hosts[1].box_addr} dev eth0 "
                                      "lladdr 02:00:00:00:00:01")
    assert "cannot join" in Run(bed, CASES, "basics", WEIR_JOIN_TIMEOUT="500ms").fell_back()


def test_more_ranks_than_the_job_takes_fall_back(bed):
    assert "limit of 2 ranks" in Run(cluster(bed, ranks=2), CASES, "basics").fell_back()


def test_one_rank_can_ask_for_an_error_instead(bed):
    run = Run(cluster(bed, hosts=2), CASES, "basics", only=(1, "WEIR_FALLBACK=0"),
              WEIR_JOB="other").finish(succeeds=False)
    assert len(re.findall("weir: cannot start: .*no such job", run.log)) == 1
    assert not run.expected and not run.warnings


@pytest.mark.parametrize("hinder, cause", [(Testbed.fill_pool, "no room"),
                                           (Testbed.stop_controller, "weir serve")])
def test_communicators_that_cannot_be_opened_fall_back(bed, hinder, cause):
    run = Run(cluster(bed, hosts=2), CASES, "no_more_subsets", WEIR_JOIN_TIMEOUT="2s").paused()
    hinder(bed)
    assert re.search(f"a communicator of 2 ranks.*{cause}", run.carried(warnings=1).warnings[0])


def test_communicators_that_cannot_be_opened_can_fail_instead(bed):
    run = Run(cluster(bed, hosts=2), CASES, "refused_subset", WEIR_FALLBACK=0).paused()
    bed.fill_pool()
    run.carried().all_failed("no room", times=2)


@on_both
def test_a_mismatch_goes_to_the_error_handler(bed, mpi):
    run = Run(cluster(bed), mpi.cases, "mismatch", "mismatch_in_request", mpi=mpi, WEIR_FALLBACK=0)
    run.carried().all_failed("disagree on the count", times=3)


def test_the_default_handler_ends_the_job_with_the_reason(bed):
    run = Run(cluster(bed, hosts=2), CASES, "fatal_mismatch").finish(succeeds=False)
    assert re.search("weir: .*disagree on the count", run.log) and "outlived" not in run.log


def test_a_deleted_job_goes_to_the_error_handler(bed):
    run = Run(cluster(bed, hosts=2), CASES, "lost_job").paused()
    bed.weir("job", "del", "job")
    run.carried().all_failed("deleted", times=2)


def test_a_silent_box_goes_to_the_error_handler_though_there_is_no_timeout(bed):
    bed.one_armed(2).attach().serve().add_job(2, "--lease", "2s")
    run = Run(bed, CASES, "lost_job").paused()
    bed.box.ip(f"link set {bed.ports[0]} down")
    run.carried().all_failed("middlebox does not answer", times=2)


def test_a_timeout_names_the_missing_rank(bed):
    run = Run(cluster(bed, hosts=2), CASES, "late_rank", WEIR_TIMEOUT="500ms").carried()
    assert len(run.errors) == 1 and "rank 1" in run.errors[0]
