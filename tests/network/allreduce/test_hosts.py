"""Ranks that share a host: they add up in its memory, and are one member of the job."""

import errno
import signal
from pathlib import Path

import pytest

from testbed import (COLLECTIVES_TOOL, agreed, error, errors, finished, go_all, go_on, joined,
                     refused, same_answer, together, wait_until)
from workers import FATES, VARIED

STEP = "f32:sum:9999"
# Ranks 0 to 2 share a host, 3 and 4 another, and 5 is alone.
PLACES = [0, 0, 0, 1, 1, 2]
LEADER, FOLLOWER = 0, 1


@pytest.fixture
def site(sites):
    return sites.one_armed(3).serve()


def start_led(bed, **env):
    """Ranks in PLACES that read their steps, and whose hosts are led by their lowest."""
    workers = {}
    for rank in [0, 3, 1, 2, 4, 5]:
        workers[rank] = bed.worker(rank, len(PLACES), "-", host=PLACES[rank], **env)
        if rank in (0, 3):
            bed.box.wait_for_rank(rank)
    return joined([workers[rank] for rank in sorted(workers)])


@pytest.fixture
def job(site):
    return site.add_job(len(PLACES))


@pytest.mark.parametrize("places", [
    pytest.param([0, 0, 1, 2, 1], marks=[pytest.mark.guest, pytest.mark.smoke]),
    [0, 0, 0], [2, 1, 0, 0, 1, 2, 0]])
def test_any_placement_gives_the_same_bits(site, places):
    workers = joined(site.add_job(8).placed(places, "read", *VARIED))
    assert site.box.job()["members"] == len(set(places))
    assert go_on(workers)[1:] == site.flat(len(places), *VARIED)[0][1:]


def test_every_collective_type_and_precision(job):
    scenes = ["every_type_and_op", "digest"]
    assert finished(job.placed([0, 1, 0], *scenes, tool=COLLECTIVES_TOOL)) == \
        job.flat(3, *scenes, tool=COLLECTIVES_TOOL)


@pytest.mark.parametrize("places", [[0, 0, 0, 0], [0, 1, 1, 0], [1, 0, 1, 2]])
@pytest.mark.threads
def test_scenes(job, places):
    scenes = ["overflow", "in_flight", "dependent", "disagreement", "threads", "subsets", "closing"]
    assert agreed(job.placed(places, *scenes, tool=COLLECTIVES_TOOL)) == ["ok"] * len(scenes)


@pytest.mark.parametrize("shm, members", [(1, 3), (0, 6)])
def test_a_vector_crosses_the_network_once_for_each_member(job, shm, members):
    count = 200_000
    workers = joined(job.placed(PLACES, "-", WEIR_SHM=shm))
    together(workers, f"i32:sum:{count}")
    seen = job.box.job()
    assert seen["members"] == seen["bytes"] // (4 * count) == members
    assert sum(line != "ok 0" for line in together(workers, "sent")) == members


def test_more_ranks_than_a_box_has_seats_or_a_leader_has_followers(site):
    steps = ["f32:sum:3", "f32:avg:3000:2", "i32:sum:3000"]
    site.add_job(70)
    assert agreed(site.placed([0] * 67 + [1] * 3, *steps)) == site.allreduce(70, *steps)


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER, 5])
@pytest.mark.parametrize("fate, code, phrase", FATES)
def test_a_rank_that_goes_is_named_and_the_job_opens_again(job, culprit, fate, code, phrase):
    workers = start_led(job)
    together(workers, STEP)
    gone = workers.pop(culprit)
    gone.end(fate)
    for line in together(workers, STEP):
        # Of a leader that was killed, the box knows only that its host's member has died.
        whole_host = (culprit, fate) == (LEADER, "kill") and "of rank 0 (3 ranks) died" in line
        error(line, code, "died" if whole_host else f"rank {culprit} {phrase}")
    finished(workers, 1)
    gone.process.kill()
    agreed(job.placed(PLACES, STEP))


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_rank_that_leaves_after_its_last_call_fails_nobody(job, culprit):
    workers = start_led(job)
    go_all(workers, "f32:sum:300000")
    assert workers.pop(culprit).finish() == agreed(workers)


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_stopped_rank_is_waited_for(job, culprit):
    workers = start_led(job)
    workers[culprit].stop()
    go_all(workers, STEP)
    job.box.wait_for_signals(12)
    workers[culprit].process.send_signal(signal.SIGCONT)
    agreed(workers)


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_stopped_rank_is_named_at_the_timeout(job, culprit):
    workers = start_led(job, TIMEOUT_MS=1000)
    workers.pop(culprit).stop()
    lines = together(workers, STEP)
    errors(lines[:2], errno.ETIMEDOUT, f"waiting for rank {culprit}")
    errors(lines[2:], errno.ETIMEDOUT, "waiting for the host or box of rank 0 (3 ranks)")


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_stopped_rank_is_named_after_a_lease_and_a_busy_one_is_not(site, culprit):
    workers = start_led(site.add_job(len(PLACES), "--lease", "1s"))
    workers[culprit].go("sleep:1500")
    lines = together(workers, STEP)
    assert len({workers[culprit].next(), *lines} - {"ok 0"}) == 1 and lines[5].startswith("ok")
    workers.pop(culprit).stop()
    errors(together(workers, STEP), errno.ECONNRESET, f"rank {culprit} ",
           "died or lost its connection")


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER, 5])
def test_one_ranks_bad_call_fails_on_all_and_they_go_on(job, culprit):
    workers = start_led(job)
    for step, own, others in [("f32:bad:9999", "not an operation", f"rank {culprit} made"),
                              ("f32:sum:3", f"rank {culprit} asked", f"rank {culprit} asked"),
                              ("f32:avg:9999", f"rank {culprit} asked", f"rank {culprit} asked")]:
        for rank, worker in enumerate(workers):
            worker.go(step if rank == culprit else STEP)
        for rank, worker in enumerate(workers):
            error(worker.next(), errno.EINVAL, own if rank == culprit else others)
    same_answer(workers, STEP)


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_forked_child_neither_hides_a_death_nor_ends_the_job(job, culprit):
    workers = start_led(job)
    assert together(workers, "fork") == ["ok 0"] * len(PLACES)
    assert all(line.startswith("ok") for line in together(workers, STEP))
    workers.pop(culprit).process.kill()
    errors(together(workers, STEP), errno.ECONNRESET, f"rank {culprit} ", "died")


@pytest.mark.parametrize("culprit", [LEADER, FOLLOWER])
def test_a_rank_killed_while_joining_can_be_replaced(job, culprit):
    workers = []
    for rank in range(3):
        workers.append(job.worker(rank, 4, STEP, host=0))
        job.box.wait_for_rank(rank)
    workers.pop(culprit).end("kill")
    agreed(workers + [job.worker(culprit, 4, STEP, host=0), job.worker(3, 4, STEP, host=1)])


@pytest.mark.parametrize("env, code, phrase", [
    ({"WEIR_KEY": "guess"}, errno.EACCES, "key is wrong"),
    ({"JOIN_TIMEOUT_MS": 1000}, errno.ETIMEDOUT, "rank 3")])
def test_a_failed_join_says_why_on_every_rank(job, env, code, phrase):
    refused([job.worker(rank, 4, host=0, **env) for rank in range(3)], code, phrase)


def test_reopening_leaks_nothing(job):
    def held():
        """In all, since any rank may come to lead."""
        folders = [Path("/proc", str(worker.process.pid)) for worker in workers]
        return [sum(len(list(folder.glob("fd/*"))) for folder in folders),
                sum(len(list(folder.glob("task/*"))) for folder in folders),
                sum((folder / "maps").read_text().count("memfd:weir") for folder in folders)]

    workers = joined(job.placed(PLACES, "-"))
    before = held()
    for _ in range(5):
        assert together(workers, "reopen") == ["ok 0"] * len(PLACES)
        assert len(set(together(workers, STEP))) == 1
    wait_until(lambda: held() == before, "what was held at first")
    assert job.box.job()["members"] == 3
    agreed(workers)
