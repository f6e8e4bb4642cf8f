"""Going on at another box when the first is lost."""

import errno

import pytest

from racks import racks_on_a_switch
from testbed import (COLLECTIVES_TOOL, agreed, error, errors, finished, go_all, go_on, joined,
                     together, wait_until)
from workers import CATCH_UP, QUORUM, VARIED, ahead, start_quorum

LONG = "f32:sum:300000:0:12"  # out of place and in place in turn
# A packet's kind is at byte 3 of its header, and its slot at byte 26. Slot 1 confirms calls.
CONFIRMING_SLOT = f"@th,{8 * (8 + 26)},8 == 1"
CONFIRMATIONS = f"@th,{8 * (8 + 3)},8 == 64 {CONFIRMING_SLOT}"


@pytest.fixture
def site(sites):
    return sites.one_armed(3, boxes=2).serve()


def standby(bed):
    return {"WEIR_STANDBY": bed.boxes[1].addr}


@pytest.mark.parametrize("fate, places", [
    ("wiped", [0, 1, 2]), ("wiped", [0, 1, 0, 1, 1]), ("dead", [0, 1, 2])])
def test_a_call_in_flight_is_repeated_with_the_same_bits(site, fate, places):
    site.add_job(len(places))
    workers = joined(site.placed(places, "read", LONG, *VARIED, **standby(site)))
    site.hosts[0].run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "8mbit",
                      "burst", "20kb", "limit", "1mb")
    go_all(workers)
    wait_until(lambda: site.box.packets("results") > 50, "part of a result")
    if fate == "dead":
        site.switch.ip("link set box down")
    else:
        site.weir("job", "del", "job")
    site.hosts[0].run("tc", "qdisc", "del", "dev", "eth0", "root")
    results = agreed(workers)
    assert site.boxes[1].job()["calls"] > 12
    assert results[1:] == finished(site.placed(
        places, LONG, *VARIED, WEIR_ADDR=site.boxes[1].addr))[0][1:]


@pytest.mark.long_variants
@pytest.mark.parametrize("fate", ["dead", "wiped", "its rank killed"])
def test_a_tree_moves_when_it_loses_a_racks_box_but_not_a_rank(bed, fate):
    """Rank 2's box is two below the root. The last box is the standby."""
    racks_on_a_switch(bed, parents=[0, 1, None], homes=[0, 1, 2]).attach().serve()
    lost, spare = bed.boxes[2:]
    workers = joined(bed.add_job(3, "--lease", "2s").workers(3, "-", WEIR_STANDBY=spare.addr))
    before = together(workers, "i32:sum:9999")
    if fate == "its rank killed":
        workers.pop().end("kill")
        errors(together(workers, "i32:sum:9999"), errno.ECONNRESET, "rank 2 died")
        return
    if fate == "dead":
        bed.switch.ip(f"link set {lost.name} down")
    else:
        lost.weir("job", "del", "job")
    after = together(workers, "i32:sum:9999")
    assert [list(lines) for lines in zip(before, after)] == \
        [lines[1:] for lines in bed.flat(3, "i32:sum:9999", "i32:sum:9999")]
    assert spare.job()["calls"] == 1


@pytest.mark.threads
def test_a_rank_that_missed_the_confirmation_keeps_its_result(site):
    """It hears no box after the call's own result, and so leaves first. The others follow."""
    steps = ["read", "i32:sum:8", "i32:sum:9"]
    workers = joined(site.add_job(3).workers(3, *steps, **standby(site)))
    site.hosts[2].drop(f"ip saddr {site.box.addr} {CONFIRMING_SLOT}")
    assert len(go_on(workers)) == 3
    assert site.box.job()["calls"] == 1
    assert site.boxes[1].job()["calls"] == 1  # only the second


def confirming(bed, places, *steps):
    """Ranks of which the last has its first call's result, but never hears it confirmed."""
    workers = joined(bed.add_job(len(places)).placed(places, "-", **standby(bed)))
    for step in steps:
        assert together(workers, step) == ["ok 0"] * len(places)
    bed.hosts[places[-1]].drop(f"ip saddr {bed.box.addr} {CONFIRMATIONS}")
    workers[-1].go("i32:sum:8")
    result, = set(together(workers[:-1], "i32:sum:8"))
    assert result.startswith("ok")
    return workers, result


@pytest.mark.threads
@pytest.mark.parametrize("places", [[0, 1, 2], [0, 0, 2]])
def test_ranks_in_calls_on_the_world_and_on_a_subset_all_move(site, places):
    workers, result = confirming(site, places, "subset")
    go_all(workers, "swap\ni32:sum:9")
    site.switch.ip("link set box down")
    assert workers[-1].next() == result
    assert [worker.next() for worker in workers] == ["ok 0"] * 3
    assert len({worker.next() for worker in workers}) == 1
    together(workers, "swap")
    together(workers, "f32:sum:9999")
    assert site.boxes[1].job()["members"] == len(set(places))
    finished(workers)


def test_a_call_that_has_its_result_ends_though_the_others_have_closed(site):
    (gone, last), result = confirming(site, [0, 1])
    gone.finish()
    site.weir("job", "del", "job")
    assert last.next() == result
    last.finish()


@pytest.mark.parametrize("places", [[0, 1], [0, 0, 1]])
def test_ranks_move_between_calls(site, places):
    workers = joined(site.add_job(3).placed(places, "-", **standby(site)))
    site.weir("job", "del", "job")
    wait_until(lambda: site.boxes[1].job()["results"], "the ranks to compare their calls")
    together(workers, "f32:sum:9999")
    finished(workers)


def test_nobody_waits_at_the_standby_for_a_rank_that_closed_earlier(site):
    last, gone = joined(site.add_job(2).workers(2, "-", **standby(site)))
    gone.finish()
    site.box.wait_for_signals(5)
    site.weir("job", "del", "job")
    error(last.do("i32:sum:8"), errno.ECONNRESET, "rank 1 closed")


@pytest.mark.parametrize("fate", ["wiped", "dead"])
def test_a_subset_opens_at_the_standby_if_the_box_is_lost(site, fate):
    workers = joined(site.add_job(2).workers(2, "-", **standby(site)))
    if fate == "dead":
        site.switch.ip("link set box down")
    else:
        site.weir("job", "del", "job")
    for step in "subset", "swap", "f32:sum:9999":
        together(workers, step)
    finished(workers)


def test_a_rank_left_from_an_earlier_run_takes_no_place_at_the_standby(site):
    """As when one that was given up for dead wakes, after its job has been restarted."""
    old, killed = joined(site.add_job(2).workers(2, "-", **standby(site)))
    killed.end("kill")
    site.weir("job", "del", "job")
    site.boxes[1].wait_for_rank(0)
    old.go("i32:sum:8")
    site.box.add_job(2)
    workers = joined(site.workers(2, "-", **standby(site)))
    site.weir("job", "del", "job")
    together(workers, "i32:sum:8")
    finished(workers)


@pytest.mark.smoke
def test_every_collective_and_subsets(site):
    scenes = ["in_flight", "disagreement", "subsets", "digest"]
    site.add_job(4)
    assert finished(site.workers(4, *scenes, tool=COLLECTIVES_TOOL, **standby(site))) == \
        finished(site.workers(4, *scenes, tool=COLLECTIVES_TOOL))
    assert site.boxes[1].job()["calls"] == 0


def test_a_standby_that_refuses_is_named_after_the_cause(site):
    workers = joined(site.add_job(2).workers(2, "read", "i32:sum:8", **standby(site)))
    for box in site.boxes:
        box.weir("job", "del", "job")
    go_all(workers)
    for worker in workers:
        error(worker.finish(1)[-1], errno.ENOENT, "no longer knows", f"{site.boxes[1].addr}:9347")


@pytest.mark.threads
def test_an_abort_ends_the_wait_at_the_standby(site):
    steps = ["read", "abort-in:500", "i32:sum:8"]
    first, absent = joined(site.add_job(2).workers(2, *steps, **standby(site)))
    absent.stop()
    site.weir("job", "del", "job")
    first.go()
    error(first.finish(1)[-1], errno.ECANCELED)


def test_ranks_must_agree_on_having_one(site):
    site.add_job(2)
    workers = [site.worker(0, 2, "i32:sum:8", **standby(site)),
               site.worker(1, 2, "i32:sum:8")]
    error(workers[0].finish(1)[-1], errno.EPROTO, "only some of the ranks")
    error(workers[1].finish(1)[-1], errno.EINVAL, "rank 0 has one, and rank 1 has none")


def test_calls_overlap(site):
    """With every confirmation lost, the calls after the first still open."""
    site.add_job(2)
    site.hosts[1].drop(f"ip saddr {site.box.addr} {CONFIRMATIONS}")
    workers = site.workers(2, "in_flight", tool=COLLECTIVES_TOOL, **standby(site))
    wait_until(lambda: site.box.job()["calls"] > 2, "later calls to open")
    site.weir("job", "del", "job")
    assert agreed(workers) == ["ok"]


def test_a_late_rank_takes_its_backlog_to_the_standby(site):
    *early, late = start_quorum(site, 3, 2, **standby(site))
    before = ahead(early, QUORUM)
    site.weir("job", "del", "job")
    after = ahead(early, QUORUM)
    assert site.boxes[1].job()["calls"] == 1
    assert [ahead([late], CATCH_UP), ahead([late], QUORUM)] == [before, after]
    assert before.contributors == after.contributors == 0b011


def test_the_standby_must_have_a_quorum_too(site):
    site.box.add_job(1, "--quorum", 1)
    site.boxes[1].add_job(1)
    worker, = joined(site.workers(1, "-", **standby(site)))
    site.weir("job", "del", "job")
    error(worker.do("i32:sum:8"), errno.EINVAL, "a quorum at only one")


def test_it_needs_a_slot(site):
    worker = site.add_job(1, "--slots", 2).worker(0, 1, **standby(site))
    error(worker.finish(1)[-1], errno.ENOSPC, "--slots 3")
