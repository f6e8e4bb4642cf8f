"""Ranks that all share a host, and have no box, job or key."""

import errno
import json
import signal
import subprocess

import pytest

from testbed import (BUILD, COLLECTIVES_TOOL, PATIENCE, WEIR, WORKER, Testbed, Worker, agreed,
                     error, errors, finished, go_all, go_on, joined, refused, together, wait_until)
from workers import FATES, VARIED


@pytest.fixture(scope="module")
def hosts():
    """Two network namespaces. Weir is not attached to their box."""
    with Testbed() as bed:
        yield bed.port_per_host(2).hosts


@pytest.fixture
def start(hosts, request):
    def start_rank(rank, size, *steps, tool=WORKER, host=0, **env):
        env = {"RANK": rank, "WORLD_SIZE": size, "WEIR_LAUNCH": request.node.name,
               "TIMEOUT_MS": PATIENCE * 500, "JOIN_TIMEOUT_MS": PATIENCE * 500, **env}
        process = hosts[host].start(tool, *steps, **env)
        request.addfinalizer(process.kill)
        return Worker(process)

    return start_rank


@pytest.fixture
def launch(start):
    return lambda size, *steps, **env: [start(rank, size, *steps, **env) for rank in range(size)]


def wait_for_memory(worker):
    """A rank that has the memory has found the others that came before it."""
    def threads():
        return subprocess.getoutput(f"cat /proc/{worker.process.pid}/task/*/comm")

    wait_until(lambda: "weir-heartbeat" in threads(), "the rank to take its place")
    return worker


def play(launch, size, *scenes, **env):
    outputs = finished(launch(size, *scenes, tool=COLLECTIVES_TOOL, **env))
    assert all([line[-2:] for line in lines] == ["ok"] * len(scenes) for lines in outputs)


@pytest.mark.parametrize("size", [1, 2])
def test_every_collective_type_and_operation(launch, size):
    play(launch, size, "every_type_and_op")


@pytest.mark.parametrize("scene", [
    "large", "splitting", "overflow", pytest.param("subsets", marks=pytest.mark.smoke), *(
        pytest.param(scene, marks=pytest.mark.threads)
        for scene in ["in_flight", "dependent", "disagreement", "threads", "closing"])])
def test_scene(launch, scene):
    play(launch, 4, scene)


def test_several_threads_share_a_call(launch):
    play(launch, 3, "cut", "cut_in_flight", WEIR_THREADS=3)


def test_rows(launch):
    assert agreed(launch(3, tool=BUILD / "tests/tools/rows_tool")) == ["ok"]


@pytest.mark.guest
@pytest.mark.parametrize("precision", ["level", "element", "block"])
def test_the_bits_are_those_of_a_box(sites, launch, precision):
    site = sites.port_per_host(3).serve().add_job(3)
    steps = [*VARIED, "f32:avg:1300001:2", "keep:20", "f32:sum:400000"]
    assert agreed(launch(3, *steps, WEIR_PRECISION=precision)) == site.allreduce(
        3, *steps, WEIR_PRECISION=precision)


def test_so_are_those_of_every_collective_type_and_operation(sites, launch):
    site = sites.port_per_host(3).serve().add_job(3)
    scenes = "every_type_and_op", "half", "digest"
    here = finished(launch(3, *scenes, tool=COLLECTIVES_TOOL))
    there = finished(site.workers(3, *scenes, tool=COLLECTIVES_TOOL))
    assert [lines[-1] for lines in here] == [lines[-1] for lines in there] != ["0 ok"] * 3


@pytest.mark.parametrize("size, precision", [(70, "default"), (260, "half")])
def test_more_ranks_than_a_box_has_members(launch, size, precision):
    workers = launch(size, "bench", "allreduce", "-b", "16K", "-e", "16K", "-n", 1,
                     "--precision", precision, "--json", tool=WEIR)
    assert [row["wrong"] for row in json.loads("".join(finished(workers)[0]))["sizes"]] == [0]


def test_too_many_ranks_are_refused(start):
    refused([start(0, 1025)], errno.EINVAL, "at most 1024 ranks", "WEIR_ADDR")


@pytest.mark.smoke
@pytest.mark.guest
@pytest.mark.parametrize("culprit", [0, 2], ids=["the first to come", "another"])
@pytest.mark.parametrize("fate, code, phrase", FATES)
def test_a_rank_that_goes_is_named(start, fate, code, phrase, culprit):
    workers = joined([wait_for_memory(start(rank, 3, "-")) for rank in range(3)])
    workers.pop(culprit).end(fate)
    errors(together(workers, "f32:sum:99999"), code, f"rank {culprit} {phrase}")


def test_a_rank_that_is_killed_in_a_call_is_named(launch):
    workers = joined(launch(4, "f32:sum:9", "f32:sum:1000000:0:1000000"))
    assert all(worker.next().startswith("ok") for worker in workers)
    workers.pop(1).process.kill()
    errors([worker.finish(1)[0] for worker in workers], errno.ECONNRESET, "rank 1 died")


def test_a_forked_child_neither_hides_a_death_nor_ends_the_job(launch):
    workers = joined(launch(2, "-"))
    assert together(workers, "fork") == ["ok 0"] * 2
    assert together(workers, "i32:sum:999")[0].startswith("ok")
    workers[1].process.kill()
    error(workers[0].do("i32:sum:999"), errno.ECONNRESET, "rank 1 died")


def test_a_timeout_names_the_missing_rank(start):
    start(2, 3, "read")
    for worker in [start(rank, 3, "f32:sum:9999", "i32:sum:1", "read", TIMEOUT_MS=200)
                   for rank in range(2)]:
        assert worker.next() == "ok 0"
        error(worker.next(), errno.ETIMEDOUT, "no progress for 200 ms", "rank 2")
        error(worker.next(), errno.ETIMEDOUT, "an earlier call failed")


def test_an_abort_ends_a_wait(start):
    idle = start(2, 3, "read", "f32:sum:9999")
    for worker in [start(0, 3, "f32:sum:9999"), start(1, 3, "abort-in:100", "f32:sum:9999")]:
        error(worker.finish(1)[-1], errno.ECANCELED, "rank 1 aborted")
    idle.go()
    error(idle.finish(1)[-1], errno.ECANCELED, "rank 1 aborted")


def test_a_stopped_rank_is_waited_for(launch):
    workers = joined(launch(3, "read", "sleep:1", "f32:sum:99999"))
    workers[1].stop()
    go_all(workers)
    assert [workers[0].next(), workers[0].next()] == ["ok 0"] * 2
    workers[1].process.send_signal(signal.SIGCONT)
    assert len({lines[-1] for lines in finished(workers)}) == 1


def test_the_ranks_can_open_again_at_once(launch):
    agreed(launch(4, *["f32:sum:999", "reopen"] * 20))


@pytest.mark.parametrize("ghost", [0, 1], ids=["the first to come", "another"])
def test_a_rank_killed_while_joining_is_replaced(start, ghost):
    workers = [wait_for_memory(start(rank, 3, "i32:sum:9999")) for rank in range(2)]
    workers.pop(ghost).end("kill")
    agreed(workers + [start(rank, 3, "i32:sum:9999") for rank in (2, ghost)])


@pytest.mark.parametrize("first, second", [
    ({"WEIR_LAUNCH": "one"}, {"WEIR_LAUNCH": "two"}),
    ({"WEIR_LAUNCH": "", "MASTER_PORT": 1}, {"WEIR_LAUNCH": "", "MASTER_PORT": 2}),
    ({}, {"AS_NOBODY": 1}),
], ids=["names", "ports", "users"])
def test_two_launches_never_mix(start, first, second):
    """Ranks that disagreed on the count would fail."""
    early = [wait_for_memory(start(0, 2, "i32:sum:8", **first)),
             wait_for_memory(start(1, 2, "i32:sum:9", **second))]
    agreed([early[0], start(1, 2, "i32:sum:8", **first)])
    agreed([early[1], start(0, 2, "i32:sum:9", **second)])


def test_an_unnamed_launch_may_follow_one_that_runs(launch):
    running = joined(launch(2, "read", "i32:sum:8", WEIR_LAUNCH=""))
    agreed(launch(2, "i32:sum:9", WEIR_LAUNCH=""))
    go_on(running)


def test_two_claims_to_a_rank_fail_all_that_are_joining(start):
    workers = [wait_for_memory(start(rank, 3, WEIR_LAUNCH="")) for rank in range(2)]
    refused([*workers, start(1, 3, WEIR_LAUNCH="")], errno.EBUSY, "two processes claim rank 1")


def test_a_rank_with_another_size_disturbs_no_other(start):
    first = wait_for_memory(start(0, 2, "i32:sum:9"))
    refused([start(1, 3)], errno.EINVAL, "gave size 3, but rank 0 gave size 2")
    agreed([first, start(1, 2, "i32:sum:9")])


def test_ranks_in_two_network_namespaces_give_up_and_say_why(start):
    for rank in range(2):
        refused([start(rank, 2, host=rank, LOCAL_WORLD_SIZE=2, JOIN_TIMEOUT_MS=100)],
                errno.ETIMEDOUT, f"waiting for rank {1 - rank}", "network namespace", "'weir run'")


def test_a_stopped_first_rank_is_not_waited_for_beyond_the_timeout(start):
    wait_for_memory(start(0, 2)).stop()
    refused([start(1, 2, JOIN_TIMEOUT_MS=100)], errno.ETIMEDOUT, "came first does not answer")


@pytest.mark.parametrize("env", [
    {"LOCAL_WORLD_SIZE": 2},
    {"RANK": "", "WORLD_SIZE": "", "OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 4,
     "OMPI_COMM_WORLD_LOCAL_SIZE": 2},
    {"RANK": "", "WORLD_SIZE": "", "SLURM_PROCID": 0, "SLURM_NTASKS": 4, "SLURM_STEP_ID": 0,
     "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_TASKS_PER_NODE": "2(x2)"},
], ids=["torchrun", "mpirun", "srun"])
def test_a_launch_on_several_hosts_is_refused_without_waiting(start, env):
    line, = start(0, 4, JOIN_TIMEOUT_MS=3600_000, **env).finish(1)
    assert line.startswith("error") and "weir run" in line and "WEIR_ADDR" in line


def test_a_low_file_limit_is_named(start):
    refused([start(0, 1, "--fsize=4096", WORKER, tool="prlimit")], errno.EFBIG, "ulimit -f")


@pytest.mark.parametrize("fate", ["kill", "close"])
def test_a_subset_does_not_wait_for_a_rank_that_has_gone(launch, fate):
    workers = joined(launch(4, "-"))
    workers.pop().end(fate)
    errors(together(workers[2:], "subset:2"), errno.ECONNRESET, "rank 3 of the parent")
