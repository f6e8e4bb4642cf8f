"""A communicator's threads, each with a flow for its part of large calls, and its callers'."""

import errno
import re
from pathlib import Path

import pytest

from testbed import (COLLECTIVES_TOOL, TOOLS, agreed, chain, errors, finished, go_all, joined,
                     same_answer, together, wait_until)
from workers import FATES, stripes

STEP = "f32:sum:300001:3:2"  # 1.2 MB, which is four parts; out of place and then in place
HALVED, FIRST_PART = "i32:sum:300000", 36 * 4096


@pytest.fixture
def site(sites):
    return sites.one_armed(3, boxes=2).serve()


def test_every_collective_has_the_bits_of_one_thread(site):
    site.add_job(3)
    one, three = (finished(site.placed([0, 1, 0], "cut", "digest", tool=COLLECTIVES_TOOL,
                                       WEIR_THREADS=threads)) for threads in (1, 3))
    assert one == three


@pytest.mark.parametrize("mode", ["alone", "stripes", "twice", "standby"])
def test_calls_in_flight_and_disagreements(site, mode):
    env = {"stripes": {"WEIR_ADDR": stripes(site.boxes)},
           "twice": {"WEIR_ADDR": stripes([site.box] * 2)},
           "standby": {"WEIR_STANDBY": site.boxes[1].addr}}.get(mode, {})
    assert finished(site.add_job(3).workers(3, "cut_in_flight", tool=COLLECTIVES_TOOL,
                                            WEIR_THREADS=3, **env)) == [["ok"]] * 3


@pytest.mark.smoke
@pytest.mark.both_paths
def test_each_thread_sends_its_share_from_its_own_port(site):
    workers = joined(site.add_job(2).workers(2, "-", WEIR_THREADS=4))
    ports = re.findall(r":(\d+) +\S+:9347", site.hosts[0].run("ss", "-Hun").stdout)
    site.hosts[0].nft(chain("\n".join(f"udp sport {port} counter" for port in ports), "output"))
    same_answer(workers, STEP)
    rules = site.hosts[0].run("nft", "list", "ruleset").stdout
    sent = [int(count) for count in re.findall(r"bytes (\d+)", rules)]
    assert len(sent) == 4 and min(sent) > 2 * 300000
    assert int(workers[0].do("sent").split()[1]) > 4 * 2 * 300000
    names = Path(f"/proc/{workers[0].process.pid}").glob("task/*/comm")
    assert [name.read_text() for name in names].count("weir-progress\n") == 3
    finished(workers)


def test_it_is_one_job_to_an_operator(site):
    site.add_tenant("--jobs", 1)
    for _ in range(2):
        workers = joined(site.workers(2, "-", WEIR_JOB="team/a", WEIR_THREADS=16))
        job, = site.list("job")
        assert [job[key] for key in ("threads", "window", "held", "subsets")] == [8, 127, 1024, 0]
        assert site.list("tenant")[0]["jobs_held"] == 1
        same_answer(workers, "f32:sum:600000")
        assert site.box.job()["calls"] == job["calls"] + 1
        finished(workers)
    wait_until(lambda: not site.ask("status")["slots_held"], "the flows to go")


def test_flows_that_keep_their_slots_leave_a_tenant_room_for_subsets(site):
    workers = joined(site.add_tenant().workers(2, "-", WEIR_JOB="team/a", WEIR_THREADS=8,
                                               WEIR_ADDR=stripes(site.boxes)))
    assert site.box.job()["threads"] == 4
    for step in "subset", "swap", STEP:
        same_answer(workers, step)
    finished(workers)


@pytest.mark.parametrize("places, wishes, words, threads", [
    ([0, 1, 2], [4, 2, 3], [], 2),
    ([0, 0, 0], [4, 3, 2], [], 2),
    ([0, 0, 0], [2, 3, 4], [], 2),
    ([0, 1, 2], [4, "auto", 4], [], 1),  # a veth says that it has 10 Gbit/s
    ([0, 1, 2], [4, 4, 4], ["--slots", 400], 3),
    ([0, 1, 2], [4, 4, 4], ["--quorum", 3], 1),
])
def test_ranks_get_the_fewest_that_all_can_have(site, places, wishes, words, threads):
    site.add_job(3, *words)
    workers = joined([site.worker(rank, 3, "-", host=host, WEIR_THREADS=wish)
                      for rank, (host, wish) in enumerate(zip(places, wishes))])
    assert site.box.job()["threads"] == threads
    assert ("threads" in site.box.job()["without"]) == ("--quorum" in words)
    same_answer(workers, STEP)
    finished(workers)


def test_a_subset_has_threads_and_outlives_its_parent(site):
    workers = joined(site.add_job(2).workers(2, "-", WEIR_THREADS=2))
    for step in "subset", "swap", STEP, "swap", "reopen", "swap", STEP:
        same_answer(workers, step)
    job = site.box.job()
    assert (job["subsets"], job["calls"]) == (1, 4)
    finished(workers)


def test_in_a_tree(bed):
    bed.port_per_host(1).new_rack(bed.box, 2)
    bed.attach().serve().add_job(4)
    workers = joined([bed.worker(rank, 4, "-", host=host, WEIR_THREADS=3 + bool(rank))
                      for rank, host in enumerate([0, 1, 2, 1])])
    answer = same_answer(workers, STEP)
    assert [(box.job()["threads"], box.job()["calls"]) for box in bed.boxes] == [(3, 2)] * 2
    finished(workers)
    assert answer == bed.flat(4, STEP)[0][1]


def test_under_loss_and_with_zeros(site):
    steps = [STEP, "keep:10", STEP]
    wanted = site.add_job(2).allreduce(2, *steps)
    site.hosts[1].lose(5)
    assert site.allreduce(2, *steps, WEIR_THREADS=4) == wanted


def stalled_in_a_part(site, **env):
    """Three ranks in a call of which rank 2 can send the first part, and no other."""
    workers = joined(site.add_job(3).workers(3, "-", WEIR_THREADS=2, **env))
    # A packet's job is at byte 24 of its header, and its kind at byte 3. The first job is 0.
    site.hosts[2].drop(f"ip daddr {site.box.addr} udp dport 9347 @th,{8 * (8 + 3)},8 == 2 "
                       f"@th,{8 * (8 + 24)},16 != 0", "output")
    return workers


def start_stalled_call(site, workers):
    go_all(workers, HALVED)
    wait_until(lambda: site.box.job()["results"] >= FIRST_PART // 352, "the first part to end")


@pytest.mark.parametrize("fate, code, words", [fate for fate in FATES if fate[0] != "close"])
def test_a_rank_that_goes_during_a_later_part_is_named(site, fate, code, words):
    workers = stalled_in_a_part(site)
    if fate == "abort":
        workers[2].do("abort-in:300")
        go_all(workers, HALVED)
    else:
        start_stalled_call(site, workers)
        workers[2].end(fate)
    lines = [worker.next() for worker in workers[:2]]
    errors(lines, code, f"allreduce failed: rank 2 {words}")
    assert not any("subset" in line for line in lines)
    errors(together(workers[:2], "i32:sum:1"), code, "an earlier call failed")


def test_a_new_timeout_reaches_every_thread(site):
    workers = stalled_in_a_part(site)
    together(workers, "timeout:300")
    errors(together(workers, STEP), errno.ETIMEDOUT, "300 ms")


def test_all_flows_move_to_the_standby(site):
    workers = stalled_in_a_part(site, WEIR_STANDBY=site.boxes[1].addr)
    start_stalled_call(site, workers)
    site.weir("job", "del", "job")
    answer, = {worker.next() for worker in workers}
    assert answer.startswith("ok")
    same_answer(workers, STEP)
    job = site.boxes[1].job()
    assert job["subsets"] == 0 and job["bytes"] > 3 * 4 * (300000 - FIRST_PART + 2 * 300000)
    finished(workers)


def test_a_forked_child_leaves_the_flows_alone(site):
    assert agreed(site.add_job(2).workers(2, "fork", STEP, WEIR_THREADS=3))[-1].startswith("ok")


@pytest.mark.threads  # tests/run repeats these under ThreadSanitizer
@pytest.mark.parametrize("ending", ["finish", "abort", "signal", "close"])
@pytest.mark.parametrize("mode", ["alone", "hub", "quorum", "stripes", "standby", "flows"])
def test_calls_are_started_awaited_and_ended_from_other_threads(site, mode, ending):
    first, second = (box.addr for box in site.boxes)
    site.add_job(3, *(["--quorum", 2, "--deadline", "1us"] if mode == "quorum" else []))
    env = {"alone": {"WEIR_SHM": 0}, "stripes": {"WEIR_ADDR": f"{first},{second}"},
           "standby": {"WEIR_STANDBY": second},
           "flows": {"WEIR_THREADS": 2, "WEIR_STANDBY": "" if ending == "abort" else second},
           }.get(mode, {})
    assert site.worker(0, 3, ending, tool=TOOLS / "threads_tool", **env).finish() == ["ok"] * 3
