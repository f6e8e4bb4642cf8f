"""Several launches under one job name and key, and processes that are left from an earlier one."""

import errno
import signal
import time

import pytest

from testbed import (COLLECTIVES_TOOL, agreed, error, errors, finished, go_all, joined, together,
                     wait_until)
from workers import stripes

# Two launches make the same call on other values, so a sum of some of each would look fine.
STEPS = {"old": "f32:sum:9999:0", "new": "f32:sum:9999:2"}
STEP = STEPS["new"]
UNNAMED = {"WEIR_LAUNCH": ""}
# Where the three ranks of a launch are, and how many stripes they use.
SHAPES = {"flat": ([0, 1, 2], 1), "hosts": ([0, 0, 1], 1), "stripes": ([0, 1, 2], 2),
          "tree": ([0, 3, 4], 1), "rack": ([3, 4, 4], 1)}
SECONDS = 15  # of a failure that must not wait for a timeout, on a machine that is busy


def wire(bed):
    """Hosts 0 to 2 reach two boxes through a switch. Hosts 3 and 4 are in a rack of the first."""
    bed.one_armed(3, boxes=2).new_rack(bed.box, 2)


@pytest.fixture
def site(sites):
    return sites(wire).serve()


@pytest.fixture
def job(site):
    return site.add_job(3)


@pytest.fixture
def sums(site):
    return {name: site.flat(3, step)[0] for name, step in STEPS.items()}


def start(bed, launch, ranks, *steps, shape="flat", **env):
    places, boxes = SHAPES[shape]
    if boxes > 1:
        env["WEIR_ADDR"] = stripes(bed.boxes[:boxes])
    return [bed.worker(rank, 3, *(steps or [STEPS[launch]]), host=places[rank],
                       **{"WEIR_LAUNCH": launch, **env}) for rank in ranks]


def stop_all(workers):
    for worker in workers:
        worker.stop()


def resume_all(workers):
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)


def await_ranks(bed, absent):
    wait_until(lambda: bed.list("job") and bed.box.job()["absent"] == absent, "ranks to join")


def fail_soon(workers, code, *phrases):
    deadline = time.monotonic() + SECONDS
    errors([output[-1] for output in finished(workers, 1)], code, *phrases)
    assert time.monotonic() < deadline


@pytest.mark.parametrize("shape", SHAPES)
def test_a_whole_launch_overtakes_one_that_still_waits(job, sums, shape):
    old = start(job, "old", [0, 1], shape=shape)
    await_ranks(job, [2])
    assert agreed(start(job, "new", [2, 1, 0], shape=shape)) == sums["new"]
    assert agreed(old + start(job, "old", [2], shape=shape)) == sums["old"]


@pytest.mark.parametrize("shape", SHAPES)
def test_launches_at_once_take_turns(job, sums, shape):
    pairs = [[start(job, name, [rank], shape=shape)[0] for name in sorted(STEPS, reverse=rank % 2)]
             for rank in range(3)]
    assert agreed([pairs[0][0], pairs[1][1], pairs[2][0]]) == sums["new"]
    assert agreed([pairs[0][1], pairs[1][0], pairs[2][1]]) == sums["old"]


def test_a_tenants_launches_and_their_subsets(site):
    env = {"WEIR_JOB": "team/job", "tool": COLLECTIVES_TOOL}
    site.add_tenant()
    old = site.worker(3, 4, "subsets", WEIR_LAUNCH="old", **env)
    await_ranks(site, [0, 1, 2])
    new = finished(site.workers(4, "subsets", WEIR_LAUNCH="new", **env))
    assert finished([site.worker(rank, 4, "subsets", WEIR_LAUNCH="old", **env)
                     for rank in range(3)] + [old]) == new


@pytest.mark.smoke
def test_launches_that_wait_are_shown(job):
    start(job, "old", [0])
    await_ranks(job, [1, 2])
    start(job, "new", [1, 2])
    other, = wait_until(lambda: [one for one in job.box.job()["other_launches"]
                                 if one["joined"] == 2], "the second launch")
    shown = job.box.job()
    assert other["size"] == 3 and other["host"] == job.hosts[1].addr
    assert other["launch"] != shown["launch"] and shown["subsets"] == 0
    assert other["launch"] in job.weir("job", "list").stdout
    assert f"launch {other['launch']}, with a rank at " in job.log()
    error(start(job, "old", [1], JOIN_TIMEOUT_MS=1000)[0].finish(1)[0], errno.ETIMEDOUT,
          "for rank 2", "1 other launch", "WEIR_LAUNCH")


@pytest.mark.parametrize("shape", ["flat", "hosts", "tree", "rack"])
def test_a_second_claim_to_a_rank_fails_both_launches(job, sums, shape):
    old = start(job, "old", [0, 1], shape=shape, **UNNAMED)
    await_ranks(job, [2])
    fail_soon(old + start(job, "new", [1], shape=shape, **UNNAMED), errno.EBUSY,
              "two workers have joined as rank 1", "WEIR_LAUNCH")
    assert agreed(start(job, "new", range(3), shape=shape, **UNNAMED)) == sums["new"]


def test_unnamed_ranks_that_make_up_a_job_wait_for_a_second_claim(job):
    """The rank that is left over has been there for long, and its successor comes last."""
    old = start(job, "old", [2], **UNNAMED)
    await_ranks(job, [0, 1])
    time.sleep(1.5)
    new = start(job, "new", [0, 1], **UNNAMED)
    await_ranks(job, [])
    fail_soon(old + new + start(job, "new", [2], **UNNAMED), errno.EBUSY, "joined as rank 2")


def test_a_rank_that_comes_after_its_launch_has_failed_fails_too(job):
    fail_soon(start(job, "old", [0, 0], **UNNAMED), errno.EBUSY, "joined as rank 0")
    fail_soon(start(job, "old", [1], **UNNAMED), errno.EBUSY, "joined as rank 0")


def test_a_stopped_rank_that_was_joining_is_replaced(job, sums):
    old = start(job, "old", [0], **UNNAMED)
    await_ranks(job, [1, 2])
    stop_all(old)
    assert agreed(start(job, "new", range(3), **UNNAMED)) == sums["new"]


def abandon(workers, state):
    if state == "stopped":
        stop_all(workers)
        return
    workers[2].end("kill" if state == "in a call" else state)
    if state == "in a call":
        workers[0].go(STEP)


@pytest.mark.long_variants
@pytest.mark.parametrize("state, shape, env", [
    ("kill", "flat", UNNAMED), ("kill", "tree", {}), ("close", "stripes", {}),
    ("abort", "hosts", {}), ("in a call", "rack", {}), ("stopped", "flat", {})])
def test_what_is_left_of_a_run_gives_way(job, sums, state, shape, env):
    old = joined(start(job, "old", range(3), "-", shape=shape, **env))
    abandon(old, state)
    assert agreed(start(job, "new", range(3), shape=shape, JOIN_TIMEOUT_MS=SECONDS * 1000,
                        **env)) == sums["new"]
    resume_all(old)
    error(old[1].do(STEP), errno.ECONNRESET)


def test_a_quorum_does_not_keep_a_run_that_has_lost_a_rank(site):
    site.box.add_job(3, "--quorum", 2, "--deadline", "1ms")
    joined(start(site, "old", range(3), "-"))[2].end("close")
    joined(start(site, "new", range(3), "-"))


def test_too_many_launches_are_told_of_each_other(job):
    for number in range(8):
        start(job, "old", [0], WEIR_LAUNCH=number + 1)
    wait_until(lambda: len(job.box.job()["other_launches"]) == 7, "eight launches")
    fail_soon(start(job, "new", [0]), errno.ENOSPC, "no room for another launch", "8 other")


def test_a_run_gives_way_where_a_quota_leaves_no_room_for_both(site, sums):
    site.box.weir("tenant", "add", "one", "--ranks", 3, "--key", "k", "--jobs", 1)
    env = {"WEIR_JOB": "one/job", "WEIR_KEY": "k"}
    joined(start(site, "old", range(3), "-", **env))[2].end("close")
    assert agreed(start(site, "new", range(3), **env)) == sums["new"]


def test_a_run_that_can_go_on_keeps_the_job_and_a_newcomer_is_told_so(site, sums):
    """One is idle, one has a stopped rank, and one is in a tree."""
    runs = {}
    for name, shape in [("idle", "flat"), ("stopped", "flat"), ("tree", "rack")]:
        for box in site.boxes if name == "tree" else [site.box]:
            box.add_job(3, name=name)
        runs[name] = joined(start(site, "old", range(3), "-", shape=shape, WEIR_JOB=name)), shape
    stop_all(runs["stopped"][0][1:2])
    new = {name: start(site, "new", range(3), shape=shape, WEIR_JOB=name)
           for name, (_, shape) in runs.items()}
    fail_soon(new.pop("stopped"), errno.EBUSY, f"at {site.hosts[1].addr} has been stopped")
    fail_soon(sum(new.values(), []), errno.EBUSY, "already running, held open by rank 0, rank 1")
    assert "is kept out by a run" in site.log()
    resume_all(runs["stopped"][0])
    for workers, _ in runs.values():
        assert together(workers, STEP) == sums["new"][1:] * 3


def test_a_late_rank_is_told_that_its_launch_gave_up_and_a_retry_runs(site, sums):
    shapes = ["flat", "rack"]
    holders = []
    for shape in shapes:
        site.add_job(3, name=shape)
        holders += joined(start(site, "old", range(3), "-", shape=shape, WEIR_JOB=shape))

    def start_both(*ranks, **env):
        return [worker for shape in shapes
                for worker in start(site, "new", ranks, shape=shape, WEIR_JOB=shape, **env)]

    fail_soon(start_both(0, 1, JOIN_TIMEOUT_MS=2000), errno.EBUSY, "already running")
    finished(holders)
    fail_soon(start_both(2), errno.EBUSY, "rank 0, rank 1 gave up while another run held the job")
    fail_soon(start_both(2, JOIN_TIMEOUT_MS=2000), errno.ETIMEDOUT, "still waiting")
    assert agreed(start_both(0, 1, 2)) == sums["new"]


@pytest.mark.long_variants
@pytest.mark.parametrize("shape", ["flat", "hosts", "stripes", "tree"])
def test_a_run_that_is_suspended_past_its_lease_goes_on(site, sums, shape):
    workers = joined(start(site.add_job(3, "--lease", "2s"), "new", range(3), "-", shape=shape))
    workers.reverse()  # The box hears of rank 2 from itself, and not through a host's leader.
    workers[0].go(STEP)
    stop_all(workers)
    wait_until(lambda: site.box.job()["state"] != "running", "the lease")
    assert site.box.job()["state"] == "suspended"
    # They do not all wake at once, and the first is in a call.
    resume_all(workers[:1])
    wait_until(lambda: site.box.job()["state"] == "running", "the first to wake")
    resume_all(workers[1:])
    assert together(workers[1:], STEP) + [workers[0].next()] == sums["new"][1:] * 3


def test_a_suspension_counts_toward_no_timeout(site, sums):
    """One launch is stopped in its join, and another in a call."""
    site.add_job(3).add_job(3, "--lease", "1s", name="calling")
    calling = joined(start(site, "new", range(3), "-", shape="hosts", WEIR_JOB="calling",
                           TIMEOUT_MS=3000))
    joining = start(site, "new", [0, 1], shape="hosts", JOIN_TIMEOUT_MS=3000)
    await_ranks(site, [2])
    go_all(calling[:2], STEP)
    site.box.wait_for_signals(10)
    stop_all(joining + calling)
    time.sleep(3.5)  # Longer than either timeout.
    resume_all(joining + calling)
    joining += start(site, "new", [2], shape="hosts")
    assert [calling[2].do(STEP), calling[1].next(), calling[0].next()] == sums["new"][1:] * 3
    assert agreed(joining) == sums["new"]


def test_a_rank_that_does_not_wake_is_named(site):
    workers = joined(start(site.add_job(3, "--lease", "1s"), "new", range(3), "-"))
    stop_all(workers)
    site.box.wait_for_log("job job: suspended")
    resume_all(workers[:2])
    errors(together(workers[:2], STEP), errno.ECONNRESET, "rank 2 died or lost its connection")


def test_a_suspended_run_makes_room_for_another(site):
    site.box.weir("tenant", "add", "one", "--ranks", 1, "--key", "k", "--jobs", 1, "--lease", "1s")
    old, = joined([site.worker(0, 1, "-", WEIR_JOB="one/old", WEIR_KEY="k")])
    stop_all([old])
    wait_until(lambda: site.box.job()["state"] == "suspended", "the lease")
    site.allreduce(1, STEP, WEIR_JOB="one/new", WEIR_KEY="k")
    resume_all([old])
    error(old.do(STEP), errno.ECONNRESET, "no longer knows this rank")
