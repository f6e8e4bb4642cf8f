"""A quorum counts ranks, also where a host's leader or a box below speaks for several."""

import errno
import itertools

import pytest

from racks import Uplinks, lose_between_boxes, racks_on_a_switch
from testbed import STRAGGLERS_TOOL, error, errors, finished, go_all, together, wait_until
from workers import CATCH_UP, COUNT, F32, I32, MAX, QUORUM, ROUTINE_DROPS, SUM, ahead, parse

# Ranks 0 to 2 share a host, which rank 0 leads. In a tree, rank 3 is in their rack, and ranks 4
# and 5 share a host that is two boxes below the root.
PLACES = [0, 0, 0, 1, 2, 2]
SIZE = len(PLACES)


def one_box(bed):
    bed.one_armed(3)


def tree(bed):
    racks_on_a_switch(bed, parents=[0, 0, 2], homes=[1, 1, 3])


@pytest.fixture(params=[one_box, tree])
def site(request, sites):
    return sites(request.param).serve()


def start(bed, quorum, deadline="1ms", **env):
    bed.box.add_job(SIZE, "--quorum", quorum, "--deadline", deadline)
    for box in bed.boxes[1:]:
        box.add_job(SIZE)
    ranks = []
    for rank, host in enumerate(PLACES):
        ranks.append(bed.worker(rank, SIZE, tool=STRAGGLERS_TOOL, host=host, **env))
        if not rank:
            bed.box.wait_for_rank(0)
    assert [parse(rank.next()).bits for rank in ranks] == [quorum] * SIZE
    return ranks


def without_the_rest(ranks, arrivals, step=QUORUM):
    """Makes a call on those ranks and then on the others, which must get the same."""
    early = ahead([ranks[rank] for rank in arrivals], step)
    assert ahead([rank for number, rank in enumerate(ranks) if number not in arrivals],
                 step) == early
    assert early.contributors == early.partitions == sum(1 << rank for rank in arrivals)


@pytest.mark.both_paths
def test_any_three_ranks_are_a_quorum(site):
    ranks = start(site, 3)
    assert site.box.job()["members"] == (2 if site.boxes[1:] else 3)
    assert all(box.job()["quorum"] == 3 and "threads" in box.job()["without"] for box in site.boxes)
    for arrivals in itertools.combinations(range(SIZE), 3):
        without_the_rest(ranks, arrivals)
    finished(ranks)
    for box in site.boxes:
        assert [row["calls"] for row in box.job()["late"]] == [10] * SIZE
        assert set(box.drops()) <= ROUTINE_DROPS


def test_two_ranks_are_none_though_they_are_all_of_a_host(site):
    ranks = start(site, 3)
    go_all(ranks[4:], QUORUM)
    wait_until(lambda: site.box.job()["bytes"], "their arrival")
    site.box.wait_for_signals(25)
    assert site.box.job()["calls"] == 0
    ranks[1].go(QUORUM)
    assert {parse(ranks[rank].next()).contributors for rank in [1, 4, 5]} == {0b110010}


def test_a_host_sends_one_sum_and_a_late_host_none(sites):
    site = sites(one_box).serve()
    without_the_rest(start(site, 3), [1, 2, 3], f"quorum:{I32}:{SUM}:{COUNT}")
    assert 2 * 4 * COUNT <= site.box.job()["bytes"] < 2 * 4.1 * COUNT


@pytest.mark.both_paths
def test_a_late_rack_sends_no_values_up(bed):
    racks_on_a_switch(bed, parents=[0, 0], homes=[1, 1, 2]).attach().serve()
    ranks, uplinks, count = start(bed, 3), Uplinks(bed), 300_000
    without_the_rest(ranks, [1, 2, 3], f"quorum:{I32}:{SUM}:{count}")
    up, down, late_up, late_down = (total / (4 * count) for total in uplinks.take())
    assert min(up, down, late_down) >= 1 and up < 1.9
    # XDP may ask for a padded packet in which to send a result.
    assert late_up < (0.3 if bed.modes() == ["tc"] * 3 else 1.9)


@pytest.mark.both_paths
def test_with_loss(bed):
    tree(bed)
    ranks = start(bed.attach().serve(), 3)
    lose_between_boxes(bed, 10)
    for host in bed.hosts:
        host.lose(10)
    for arrivals in [0, 1, 2], [1, 3, 4], [3, 4, 5], [2, 0, 5]:
        without_the_rest(ranks, arrivals)
    assert bed.box.job()["retries"]


def test_partitions_count_once_across_hosts_and_racks(site):
    ranks = start(site, 2, "1h")
    held = [0b000111, 0b001110, 0b011100, 0b111000, 0b110001, 0b100011]
    for arrivals in [1, 4], [0, 3], [2, 5]:
        results = {}
        for group in arrivals, set(range(SIZE)) - set(arrivals):
            for rank in group:
                ranks[rank].go(f"coded:{F32}:{SUM}:{COUNT}:6:{held[rank]}")
            results.update((rank, parse(ranks[rank].next())) for rank in group)
        assert len({result.bits for result in results.values()}) == 1
        assert {rank: result.granted for rank, result in results.items() if result.granted} == \
            {rank: held[rank] for rank in arrivals}


def test_other_calls_wait_for_all_and_a_conflict_is_told_to_all(site):
    ranks = start(site, 3)
    ahead(ranks, f"allreduce:{F32}:{MAX}:{COUNT}")
    ranks[0].go(QUORUM)
    go_all(ranks[1:], "barrier")
    errors([rank.next() for rank in ranks], errno.EINVAL, "disagree on the collective")
    without_the_rest(ranks, [0, 3, 5])


def test_a_late_rank_keeps_its_backlog_when_its_leader_has_closed(site):
    ranks = start(site, 3)
    late = ranks.pop(1)
    missed = [ahead(ranks[:3], QUORUM) for _ in range(2)]
    finished(ranks)
    assert [parse(late.do(step)) for step in [QUORUM, CATCH_UP]] == missed
    error(late.do(QUORUM), errno.ECONNRESET, "rank 0 closed")


def test_a_full_backlog_on_a_host_makes_the_others_wait(site):
    ranks = start(site, 3, WEIR_BACKLOG=1)
    early = [ranks[rank] for rank in [1, 3, 4]]
    missed = ahead(early, QUORUM)
    assert ahead([ranks[2], ranks[5]], CATCH_UP) == missed
    go_all(early, QUORUM)
    site.box.wait_for_signals(25)
    assert site.box.job()["calls"] == 1
    assert parse(ranks[0].do(CATCH_UP)) == missed
    assert {parse(rank.next()).contributors for rank in early} == {0b011010}


@pytest.mark.parametrize("gone", [3, 5])
def test_a_dead_rank_is_named_on_a_host_that_has_arrived_in_part(site, gone):
    ranks = start(site, 3)
    ranks[gone].end("kill")
    errors(together(ranks[1:3], QUORUM), errno.ECONNRESET, f"rank {gone} died")
