"""Sums that go ahead without the late ranks. A rank is late for as long as it is given no step."""

import errno
import itertools

import pytest

from racks import Uplinks, lose_between_boxes, racks_on_a_switch
from testbed import STRAGGLERS_TOOL, error, errors, finished, go_all, together, wait_until
from workers import (AVG, BF16, CATCH_UP, COUNT, F16, F32, F64, I32, I64, I8, MAX, QUORUM,
                     ROUTINE_DROPS, SUM, ahead, outcomes, parse, start_quorum)

BLOCK, ELEMENT, HALF = 1, 2, 3


@pytest.fixture
def site(sites):
    return sites.one_armed(3).serve()


def behind(rank):
    return parse(rank.do("behind")).bits


def plain(bed, size, steps, precision=0):
    """The bits of allreduces in a job without a quorum."""
    bed.box.add_job(size, name="plain")
    ranks = bed.workers(size, tool=STRAGGLERS_TOOL, WEIR_JOB="plain", WEIR_SHM=0)
    assert [parse(rank.next()).bits for rank in ranks] == [0] * size
    outcomes(ranks, f"precision:{precision}")
    return [ahead(ranks, f"allreduce:{step}").bits for step in steps]


def assert_stalled(bed):
    calls = bed.box.job()["calls"]
    bed.box.wait_for_signals(25)
    assert bed.box.job()["calls"] == calls


@pytest.mark.smoke
@pytest.mark.guest
@pytest.mark.both_paths
def test_a_sum_goes_ahead_and_the_late_get_the_same_bits(site):
    ranks = start_quorum(site, 5, 3)
    assert site.box.job()["members"] == 3
    for step, arrivals in [(QUORUM, [0, 1, 2]), (f"quorum:{F32}:{AVG}:{COUNT}", [4, 0, 3]),
                           (f"quorum:{F32}:{AVG}:3", [0, 1, 3]),
                           (f"quorum:{I32}:{SUM}:0", [0, 2, 3])]:
        mask = sum(1 << rank for rank in arrivals)
        early = outcomes([ranks[rank] for rank in arrivals], step)
        late = outcomes([ranks[rank] for rank in range(5) if rank not in arrivals], step)
        assert early == [(early[0].bits, mask, mask, 1 << rank) for rank in arrivals]
        assert late == [(early[0].bits, mask, mask, 0)] * 2
    finished(ranks)
    assert {row["rank"]: row["calls"] for row in site.box.job()["late"]} == {1: 2, 2: 2, 3: 1, 4: 3}
    assert "late" in site.weir("status").stdout


@pytest.mark.parametrize("quorum, deadline", [(3, "1ms"), (1, "1h")])
def test_it_needs_both_the_quorum_and_the_deadline(site, quorum, deadline):
    ranks = start_quorum(site, 3, quorum, deadline)
    go_all(ranks[:2], QUORUM)
    wait_until(lambda: site.box.job()["bytes"], "an arrival")
    site.box.wait_for_signals(25)
    assert site.box.job()["calls"] == 0
    ranks[2].go(QUORUM)
    assert {parse(rank.next())[:2] for rank in ranks} == \
        {(plain(site, 3, [f"{F32}:{SUM}:{COUNT}"])[0], 0b111)}


@pytest.mark.threads
@pytest.mark.both_paths
def test_a_late_rank_catches_up_without_computing(site):
    *early, late = start_quorum(site, 3, 2)
    error(late.do(CATCH_UP), errno.EAGAIN, "not behind")
    missed = [ahead(early, QUORUM) for _ in range(3)] + \
        [ahead(early, f"allreduce:{F32}:{AVG}:{COUNT}")]
    assert (behind(late), behind(early[0])) == (4, 0)
    error(late.do(f"catch-up:{F32}:{SUM}:5"), errno.EINVAL, "count")
    error(late.do(f"catch-up:{I32}:{SUM}:{COUNT}"), errno.EINVAL, "type")
    for left, outcome in zip([3, 2, 1], missed):
        assert (parse(late.do(CATCH_UP)), behind(late)) == (outcome, left)
    assert parse(late.do(f"catch-up:{F32}:{AVG}:{COUNT}")).bits == missed[3].bits
    error(late.do(CATCH_UP), errno.EAGAIN, "not behind")
    assert ahead([early[0], late], QUORUM).contributors == 0b101


def test_a_late_rank_that_makes_another_call_is_told_and_goes_on(site):
    *early, late = start_quorum(site, 3, 2)
    ahead(early, QUORUM)
    second = ahead(early, QUORUM)
    error(late.do(f"quorum:{F32}:{SUM}:7"), errno.EINVAL, "disagree on the count")
    assert parse(late.do(f"allreduce:{F32}:{SUM}:{COUNT}")).bits == second.bits


def test_a_full_backlog_makes_the_others_wait(site):
    *early, late = start_quorum(site, 3, 2, WEIR_BACKLOG=6 * COUNT)
    missed = [ahead(early, QUORUM) for _ in range(2)]
    go_all(early, QUORUM)
    assert_stalled(site)
    assert site.box.job()["calls"] == behind(late) == 2
    assert parse(late.do(CATCH_UP)) == missed[0]
    assert [parse(rank.next()).contributors for rank in early] == [0b011] * 2


@pytest.mark.parametrize("steps", [["barrier"], [f"allreduce:{F32}:{MAX}:{COUNT}"],
                                   ["use-quorum:0", f"allreduce:{F32}:{SUM}:{COUNT}"]])
def test_other_calls_wait_for_all(site, steps):
    *early, late = ranks = start_quorum(site, 3, 2)
    missed = ahead(early, QUORUM)
    for step in steps[:-1]:
        outcomes(ranks, step)
    go_all(early, steps[-1])
    assert_stalled(site)
    assert site.box.job()["calls"] == 1 and parse(late.do(QUORUM)) == missed
    late.go(steps[-1])
    assert len({parse(rank.next()) for rank in ranks}) == 1


@pytest.mark.both_paths
def test_with_loss(sites):
    site = sites.one_armed(4).serve()
    ranks = start_quorum(site, 4, 3)
    for host in site.hosts:
        host.lose(10)
    for late in range(8):
        early = [rank for number, rank in enumerate(ranks) if number != late % 4]
        assert ahead(early, QUORUM) == parse(ranks[late % 4].do(QUORUM))
    assert site.box.job()["retries"]


@pytest.mark.parametrize("fate, code, phrase", [("kill", errno.ECONNRESET, "rank 2 died"),
                                                ("close", errno.ECONNRESET, "rank 2 closed")])
def test_a_rank_that_has_gone_is_not_taken_for_late(site, fate, code, phrase):
    *early, gone = start_quorum(site, 3, 2)
    gone.end(fate)
    errors(together(early, QUORUM), code, phrase)


def test_a_late_rank_keeps_its_backlog_when_the_others_have_closed(site):
    *early, late = start_quorum(site, 3, 2)
    missed = [ahead(early, QUORUM) for _ in range(2)]
    finished(early)
    site.box.wait_for_signals(5)
    assert [parse(late.do(step)) for step in [QUORUM, CATCH_UP]] == missed
    error(late.do(QUORUM), errno.ECONNRESET, "rank 0, rank 1 closed")


def test_a_rank_that_stops_after_its_grant_is_named(site):
    ranks = start_quorum(site, 3, 2, TIMEOUT_MS=1500)
    ranks[1].go(QUORUM)
    wait_until(lambda: site.box.job()["bytes"], "its opening")
    ranks[1].stop()
    line = ranks[0].do(QUORUM)
    error(line, errno.ETIMEDOUT, "waiting for rank 1")
    assert "rank 2" not in line


def coded(ranks, masks, arrivals, step=f"{F32}:{SUM}:{COUNT}"):
    """Makes the call on the arrivals, then on the others, and returns the outcome for all."""
    partitions, results = max(masks).bit_length(), {}
    for group in [arrivals, [rank for rank in range(len(ranks)) if rank not in arrivals]]:
        for rank in group:
            ranks[rank].go(f"coded:{step}:{partitions}:{masks[rank]}")
        results.update((rank, parse(ranks[rank].next())) for rank in group)
    shared, = {result._replace(granted=0) for result in results.values()}
    union = 0
    for rank, result in results.items():
        assert not result.granted & ~(masks[rank] if rank in arrivals else 0)
        assert bool(result.granted) == bool(shared.contributors >> rank & 1)
        union |= masks[rank] if rank in arrivals else 0
    # No carry, so no partition was granted twice.
    assert sum(result.granted for result in results.values()) == shared.partitions == union
    return shared


CYCLIC = [0b000111, 0b001110, 0b011100, 0b111000, 0b110001, 0b100011]
FRACTIONAL = [0b000111] * 3 + [0b111000] * 3


@pytest.mark.parametrize("masks", [CYCLIC, FRACTIONAL])
@pytest.mark.both_paths
def test_any_four_of_six_give_the_exact_gradient(site, masks):
    ranks, choices = start_quorum(site, 6, 4), list(itertools.combinations(range(6), 4))
    step = f"{F32}:{AVG}:3000"
    assert [coded(ranks, masks, arrivals, step).bits for arrivals in choices] == \
        plain(site, 6, [step] * len(choices))


@pytest.mark.parametrize("masks", [CYCLIC, [0b1, 0b11 << 62, 0xff00ff, 0b110, 0xf0f0f0f0, 0b1]])
def test_fewer_give_the_union_of_what_they_hold(site, masks):
    ranks = start_quorum(site, 6, 2)
    for arrivals in itertools.combinations(range(6), 2):
        coded(ranks, masks, arrivals, f"{F32}:{sum(arrivals) % 2}:{10 ** (arrivals[1] - 1)}")


@pytest.mark.smoke
def test_a_covered_sum_does_not_wait_for_the_deadline(site):
    assert coded(start_quorum(site, 6, 2, "1h"), CYCLIC, [1, 4]).contributors == 0b010010


@pytest.mark.parametrize("precision", [BLOCK, ELEMENT, HALF])
def test_coded_sums_of_every_kind_have_the_plain_bits(site, precision):
    steps = [f"{kind}:{op}:{count}" for kind in [I8, I32, I64, F16, BF16, F32, F64]
             for op in [SUM, AVG] for count in [1, 50, 3001]]
    ranks = start_quorum(site, 3, 2)
    outcomes(ranks, f"precision:{precision}")
    bits = [coded(ranks, [0b0111, 0b1110, 0b1001], [number % 3, (number + 1) % 3], step).bits
            for number, step in enumerate(steps)]
    assert dict(zip(steps, bits)) == dict(zip(steps, plain(site, 4, steps, precision)))


@pytest.mark.parametrize("step, phrase", [
    (f"coded:{F32}:{SUM}:9:4:0", "holds no partition"), (f"coded:{F32}:{SUM}:9:65:1", "1 to 64"),
    (f"quorum:{F32}:{MAX}:9", "only a sum or an average")])
def test_a_bad_call_fails_and_the_job_goes_on(site, step, phrase):
    ranks = start_quorum(site, 2, 2)
    errors(together(ranks, step), errno.EINVAL, phrase)
    assert ahead(ranks, QUORUM).contributors == 0b11


def test_a_coded_sum_needs_a_quorum(site):
    rank = site.add_job(1).worker(0, 1, tool=STRAGGLERS_TOOL)
    parse(rank.next())
    error(rank.do(f"coded:{F32}:{SUM}:9:1:1"), errno.EINVAL, "weir job add --quorum")


def test_a_run_smaller_than_the_quorum_waits_for_all_it_has(site):
    ranks = site.add_job(8, "--quorum", 6, "--deadline", "1ms").workers(2, tool=STRAGGLERS_TOOL)
    assert [parse(rank.next()).bits for rank in ranks] == [6] * 2
    assert ahead(ranks, QUORUM).contributors == 0b11


@pytest.mark.parametrize("words, phrase", [
    ("4 --deadline 1ms", "needs --quorum"), ("4 --quorum 3", "--deadline"),
    ("4 --quorum 5 --deadline 1ms", "1 to 4"), ("4 --quorum 0 --deadline 1ms", "1 to 4"),
    ("4 --quorum 3 --deadline soon", "soon"), ("4 --quorum 3 --deadline 2h", "at most 1h"),
    ("65 --quorum 3 --deadline 1ms", "at most 64"),
    ("4 --quorum 4 --key k --parent 198.18.0.1", "both --quorum and --parent")])
def test_bad_flags(site, words, phrase):
    assert phrase in site.refusal("job", "add", "job", "--ranks", *words.split(), status=2)


# A quorum counts ranks, also where a host's leader or a box below speaks for several.
# Ranks 0 to 2 share a host, which rank 0 leads. In a tree, rank 3 is in their rack, and ranks 4
# and 5 share a host that is two boxes below the root.
PLACES = [0, 0, 0, 1, 2, 2]
SIZE = len(PLACES)


def one_box(bed):
    bed.one_armed(3)


def tree(bed):
    racks_on_a_switch(bed, parents=[0, 0, 2], homes=[1, 1, 3])


@pytest.fixture(params=[one_box, tree])
def grouped(request, sites):
    return sites(request.param).serve()


def start_grouped(bed, quorum, deadline="1ms", **env):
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


@pytest.mark.long_variants
@pytest.mark.both_paths
def test_any_three_ranks_are_a_quorum(grouped):
    ranks = start_grouped(grouped, 3)
    assert grouped.box.job()["members"] == (2 if grouped.boxes[1:] else 3)
    assert all(box.job()["quorum"] == 3 and "threads" in box.job()["without"]
               for box in grouped.boxes)
    for arrivals in itertools.combinations(range(SIZE), 3):
        without_the_rest(ranks, arrivals)
    finished(ranks)
    for box in grouped.boxes:
        assert [row["calls"] for row in box.job()["late"]] == [10] * SIZE
        assert set(box.drops()) <= ROUTINE_DROPS


def test_two_ranks_are_none_though_they_are_all_of_a_host(grouped):
    ranks = start_grouped(grouped, 3)
    go_all(ranks[4:], QUORUM)
    wait_until(lambda: grouped.box.job()["bytes"], "their arrival")
    grouped.box.wait_for_signals(25)
    assert grouped.box.job()["calls"] == 0
    ranks[1].go(QUORUM)
    assert {parse(ranks[rank].next()).contributors for rank in [1, 4, 5]} == {0b110010}


def test_a_host_sends_one_sum_and_a_late_host_none(sites):
    grouped = sites(one_box).serve()
    without_the_rest(start_grouped(grouped, 3), [1, 2, 3], f"quorum:{I32}:{SUM}:{COUNT}")
    assert 2 * 4 * COUNT <= grouped.box.job()["bytes"] < 2 * 4.1 * COUNT


@pytest.mark.both_paths
def test_a_late_rack_sends_no_values_up(bed):
    racks_on_a_switch(bed, parents=[0, 0], homes=[1, 1, 2]).attach().serve()
    ranks, uplinks, count = start_grouped(bed, 3), Uplinks(bed), 300_000
    without_the_rest(ranks, [1, 2, 3], f"quorum:{I32}:{SUM}:{count}")
    up, down, late_up, late_down = (total / (4 * count) for total in uplinks.take())
    assert min(up, down, late_down) >= 1 and up < 1.9
    # XDP may ask for a padded packet in which to send a result.
    assert late_up < (0.3 if bed.modes() == ["tc"] * 3 else 1.9)


@pytest.mark.both_paths
def test_hosts_and_racks_with_loss(bed):
    tree(bed)
    ranks = start_grouped(bed.attach().serve(), 3)
    lose_between_boxes(bed, 10)
    for host in bed.hosts:
        host.lose(10)
    for arrivals in [0, 1, 2], [1, 3, 4], [3, 4, 5], [2, 0, 5]:
        without_the_rest(ranks, arrivals)
    assert bed.box.job()["retries"]


def test_partitions_count_once_across_hosts_and_racks(grouped):
    ranks = start_grouped(grouped, 2, "1h")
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


def test_other_calls_wait_for_all_and_a_conflict_is_told_to_all(grouped):
    ranks = start_grouped(grouped, 3)
    ahead(ranks, f"allreduce:{F32}:{MAX}:{COUNT}")
    ranks[0].go(QUORUM)
    go_all(ranks[1:], "barrier")
    errors([rank.next() for rank in ranks], errno.EINVAL, "disagree on the collective")
    without_the_rest(ranks, [0, 3, 5])


def test_a_late_rank_keeps_its_backlog_when_its_leader_has_closed(grouped):
    ranks = start_grouped(grouped, 3)
    late = ranks.pop(1)
    missed = [ahead(ranks[:3], QUORUM) for _ in range(2)]
    finished(ranks)
    assert [parse(late.do(step)) for step in [QUORUM, CATCH_UP]] == missed
    error(late.do(QUORUM), errno.ECONNRESET, "rank 0 closed")


def test_a_full_backlog_on_a_host_makes_the_others_wait(grouped):
    ranks = start_grouped(grouped, 3, WEIR_BACKLOG=1)
    early = [ranks[rank] for rank in [1, 3, 4]]
    missed = ahead(early, QUORUM)
    assert ahead([ranks[2], ranks[5]], CATCH_UP) == missed
    go_all(early, QUORUM)
    grouped.box.wait_for_signals(25)
    assert grouped.box.job()["calls"] == 1
    assert parse(ranks[0].do(CATCH_UP)) == missed
    assert {parse(rank.next()).contributors for rank in early} == {0b011010}


@pytest.mark.parametrize("gone", [3, 5])
def test_a_dead_rank_is_named_on_a_host_that_has_arrived_in_part(grouped, gone):
    ranks = start_grouped(grouped, 3)
    ranks[gone].end("kill")
    # If it happened to lead its host, the error names "the host or box of" that rank.
    errors(together(ranks[1:3], QUORUM), errno.ECONNRESET, f"rank {gone} ", " died")
