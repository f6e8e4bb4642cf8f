"""What can go wrong while a host's ranks find each other: forks, limits, and earlier launches."""

import errno
import re
import resource
from pathlib import Path

import pytest

from testbed import TOOLS, WORKER, agreed, error, errors, finished, go_on, joined, together

STEP = "f32:sum:9999"
LEADER, FOLLOWER = 0, 1


@pytest.fixture
def site(sites):
    return sites.one_armed(2).serve()


@pytest.fixture
def job(site):
    return site.add_job(4)


def gather(job, ranks, size, *steps, **env):
    """Ranks of the first host, which the first of them leads."""
    workers = []
    for rank in ranks:
        workers.append(job.worker(rank, size, *steps, host=0, **env))
        job.box.wait_for_rank(rank)
    return workers


@pytest.mark.parametrize("shm", [0, 1])
def test_no_descriptor_reaches_a_child_whenever_it_is_forked(job, shm):
    children, = job.worker(0, 3, tool=TOOLS / "forks_tool", WEIR_SHM=shm).finish()
    assert int(children) > 0


@pytest.mark.parametrize("culprit, fate", [(LEADER, "kill"), (FOLLOWER, "kill"), (2, "close")])
def test_a_subset_does_not_wait_for_a_rank_that_has_gone(job, culprit, fate):
    workers = joined(gather(job, [0, 1], 3, "-") + [job.worker(2, 3, "-", host=1)])
    workers.pop(culprit).end(fate)
    errors(together(workers, "subset"), errno.ECONNRESET, f"rank {culprit} of the whole job died")


def test_a_subset_opens_without_a_rank_that_has_gone(site):
    """The tool's subset has the first four ranks. The fifth leads a host."""
    site.add_job(5)
    workers = gather(site, [4, 0, 1], 5, "-") + [site.worker(rank, 5, "-", host=1)
                                                 for rank in (2, 3)]
    joined(workers).pop(0).end("kill")
    error(workers[-1].do(STEP), errno.ECONNRESET)
    assert together(workers, "subset") == ["ok 0"] * 4


def test_a_fork_during_the_join_does_not_hide_a_later_death(job):
    leader, = gather(job, [0], 3, "-")
    follower, = gather(job, [1], 3, "-", FORK_IN_OPEN=1)
    assert follower.do("") == "forked"
    workers = joined([leader, follower, job.worker(2, 3, "-", host=1)])
    workers.pop(FOLLOWER).end("kill")
    errors(together(workers, STEP), errno.ECONNRESET, "rank 1 died")


@pytest.mark.parametrize("limit", ["--fsize=102400", *(f"--nofile={n}" for n in range(5, 14))])
def test_ranks_under_tight_limits_succeed(job, limit):
    """Five descriptors are enough without shared memory."""
    workers = []
    for rank in range(4):
        workers.append(job.worker(rank, 4, limit, WORKER, STEP, tool="prlimit", host=0))
        if rank == LEADER:
            job.box.wait_for_rank(rank)
    agreed(workers)


def address_space(pid):
    return int(re.search(r"VmSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.mark.unsanitized  # The sanitizers meet the limits first.
@pytest.mark.parametrize("culprit, limit, room, code, cause", [
    (LEADER, resource.RLIMIT_NOFILE, 7, errno.EMFILE, "Too many open files"),
    (LEADER, resource.RLIMIT_FSIZE, 102400, errno.EFBIG, "ulimit -f"),
    (LEADER, resource.RLIMIT_AS, 0, errno.EAGAIN, "thread weir-heartbeat"),
    (LEADER, resource.RLIMIT_AS, 12 << 20, errno.EAGAIN, "thread weir-reducer"),
    (FOLLOWER, resource.RLIMIT_NOFILE, 3, errno.EMFILE, "Too many open files"),
    (FOLLOWER, resource.RLIMIT_AS, 0, errno.ENOMEM, "cannot map")])
def test_a_shortage_as_the_job_starts_is_named_on_its_host(job, culprit, limit, room, code, cause):
    workers = [job.worker(0, 3, f"--stack={8 << 20}", WORKER, STEP, tool="prlimit", host=0)]
    job.box.wait_for_rank(0)
    workers += gather(job, [1], 3, STEP)
    pid = workers[culprit].process.pid
    room += address_space(pid) if limit == resource.RLIMIT_AS else 0
    resource.prlimit(pid, limit, (room, room))
    workers.append(job.worker(2, 3, STEP, host=1))
    *local, remote = (lines[-1] for lines in finished(workers, 1))
    error(local[culprit], code, cause)
    error(local[1 - culprit], code if culprit == LEADER else errno.ECANCELED,
          f"rank {culprit}", cause)
    assert re.search(f"rank {culprit} .*(aborted|closed) the job", remote), remote


def test_two_launches_never_share_a_leader(job):
    old, = gather(job, [0], 3, STEP, WEIR_LAUNCH="old")
    new = joined(job.placed([0, 0, 0], "-", WEIR_LAUNCH="new"))
    assert job.box.job()["members"] == 1
    assert "memfd:weir" not in Path(f"/proc/{old.process.pid}/maps").read_text()
    together(new, STEP)
    agreed(new)


def test_a_stopped_leader_of_an_unnamed_launch_is_passed_by(job):
    old, = gather(job, [0], 3)
    old.stop()
    new = joined(job.placed([0, 0, 0], "read", STEP))
    assert job.box.job()["members"] < 3  # they still share memory
    go_on(new)


def test_a_stopped_follower_gives_way_to_its_successor(job):
    leader, old = gather(job, [0, 1], 3, STEP)
    old.stop()
    agreed([leader, job.worker(1, 3, STEP, host=0), job.worker(2, 3, STEP, host=1)])


@pytest.mark.parametrize("places", [[0, 1], [0, 0]])
def test_a_timeout_can_be_raised_and_lowered(job, places):
    """The late rank keeps the short one, which must not cut the other's wait short."""
    early, late = joined(job.placed(places, "-", TIMEOUT_MS=300))
    assert early.do("timeout:60000") == "ok 0"
    early.go(STEP)
    late.do("sleep:700")
    late.do("timeout:60000")
    assert late.do(STEP) == early.next()
    error(early.do("timeout:0"), errno.EINVAL, "1 ms or more")
    early.do("timeout:200")
    error(early.do(STEP), errno.ETIMEDOUT, "200 ms", "rank 1")
