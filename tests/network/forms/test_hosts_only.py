"""Hosts whose own boxes aggregate, alone and beside other boxes. Here each runs 'weir serve'."""

import errno

import pytest

from testbed import (COLLECTIVES_TOOL, agreed, errors, finished, go_all, joined, refused,
                     same_answer, together, wait_until)
from workers import VARIED

HOSTS = 4
LARGE = "i32:sum:700000"


def wire(bed):
    """The first box has no ranks, and the others are the hosts. One more host has no box."""
    bed.one_armed(1, boxes=1 + HOSTS)
    bed.hosts[:0] = bed.boxes[1:]
    for host in bed.hosts:
        host.box_addr = bed.box.addr


@pytest.fixture
def site(sites):
    return sites(wire).serve()


def hosts_only(bed, **env):
    return {"WEIR_ADDR": "", "MASTER_ADDR": bed.hosts[0].addr, **env}


def with_box(bed, **env):
    return hosts_only(bed, WEIR_ADDR=bed.box.addr, **env)


def added(bed):
    """How many packets each box has added so far, beginning with the one that has no ranks."""
    return [box.packets("contributions") for box in bed.boxes]


def shares(bed, workers, step):
    before = added(bed)
    same_answer(workers, step)
    counts = [now - then for now, then in zip(added(bed), before)]
    return [count / sum(counts) for count in counts]


@pytest.mark.long_variants
@pytest.mark.parametrize("form, places, env", [
    (hosts_only, [0, 1, 2, 3], {}), (hosts_only, [2, 1, 2, 0, 1], {"WEIR_THREADS": 2}),
    (hosts_only, [0, 1, 1], {"WEIR_SHM": 0}), (hosts_only, [1, 1], {}),
    (with_box, [0, 1, 2, 3], {"WEIR_THREADS": 2}), (with_box, [1, 2, 1], {})])
def test_every_box_adds_and_the_bits_are_those_of_one(site, form, places, env):
    steps = [*VARIED, "f32:sum:500000:0:2"]
    before = added(site.add_job(len(places)))
    outputs = finished(site.placed(places, *steps, **form(site, **env)))
    adding = {number for number, count in enumerate(added(site)) if count > before[number] + 100}
    assert outputs == site.flat(len(places), *steps)
    hosts = {1 + place for place in places} if len(set(places)) > 1 else set()
    assert adding == hosts | ({0} if form is with_box else set())


@pytest.mark.parametrize("form, places", [(hosts_only, [0, 1, 2, 3]), (with_box, [0, 0, 1, 2])])
def test_all_collectives_and_subsets(site, form, places):
    scenes = ["in_flight", "disagreement", "subsets", "closing", "digest"]
    assert finished(site.add_job(4).placed(places, *scenes, tool=COLLECTIVES_TOOL,
                                           **form(site))) == \
        site.flat(4, *scenes, tool=COLLECTIVES_TOOL)


def test_a_small_call_is_one_round_at_one_box(site):
    workers = joined(site.add_job(HOSTS).workers(HOSTS, "-", **hosts_only(site)))
    before = added(site)
    same_answer(workers, "f32:sum:16")
    assert [now - then for now, then in zip(added(site), before)] == [0, HOSTS, 0, 0, 0]
    finished(workers)


def test_a_subset_uses_only_its_own_hosts(site):
    workers = joined(site.add_job(HOSTS).workers(HOSTS, "-", **hosts_only(site)))
    assert together(workers[2:], "subset:2") == ["ok 0"] * 2
    assert together(workers[2:], "swap") == ["ok 0"] * 2
    assert [share > 0 for share in shares(site, workers[2:], LARGE)] == [False] * 3 + [True] * 2
    finished(workers)


def test_a_subset_does_not_wait_for_a_rank_that_has_closed(site):
    workers = joined(site.add_job(HOSTS).workers(HOSTS, "-", **hosts_only(site)))
    workers.pop().end("close")
    errors(together(workers[2:], "subset:2"), errno.ECONNRESET, "rank 3 of the whole job")


@pytest.mark.parametrize("form", [hosts_only, with_box])
def test_a_rank_that_dies_is_named(site, form):
    workers = joined(site.add_job(3).workers(3, "-", **form(site)))
    workers.pop().end("kill")
    errors(together(workers, LARGE), errno.ECONNRESET, "rank 2 died")


def test_a_host_without_a_box_is_named_on_every_rank(site):
    first, boxless, last = finished(site.add_job(3).placed([0, HOSTS, 1], **hosts_only(site)), 1)
    errors(boxless, errno.ENETUNREACH, "it has no box", "'weir run'")
    errors(first + last, errno.ENETUNREACH, f"the host {site.hosts[HOSTS].addr} has no box")


def test_a_master_without_a_box_is_named_on_every_rank(site):
    master, other = finished(site.add_job(2).placed([HOSTS, 0], **hosts_only(
        site, MASTER_ADDR=site.hosts[HOSTS].addr, LOCAL_WORLD_SIZE=1, JOIN_TIMEOUT_MS=500)), 1)
    errors(master, errno.ENETUNREACH, "not all ranks are on this host", "'weir run'")
    errors(other, errno.ETIMEDOUT, "the host of MASTER_ADDR has no box", "'weir run'")


def test_keys_that_differ_are_named_on_every_rank(site):
    site.add_job(2)
    odd = site.worker(1, 2, **hosts_only(site, WEIR_KEY="another"))
    refused([odd], errno.EACCES, "the host of MASTER_ADDR has another key")
    refused([site.worker(0, 2, **hosts_only(site))], errno.EACCES,
            f"the host {site.hosts[1].addr} has another key")


def test_no_route_to_the_master(site):
    refused([site.worker(1, 2, **hosts_only(site, MASTER_ADDR=site.address(99, 1)))],
            errno.ENETUNREACH, "no route to MASTER_ADDR")


def test_a_box_that_only_some_hosts_list_is_refused(site):
    site.add_job(2)
    refused([site.worker(0, 2, **hosts_only(site)), site.worker(1, 2, **with_box(site))],
            errno.EINVAL, "rank 0 and rank 1 differ", "WEIR_ADDR")


def test_a_box_that_is_absent_at_the_start_is_an_error(site):
    absent = site.hosts[HOSTS].addr
    lines = finished(site.add_job(2).workers(2, **hosts_only(
        site, WEIR_ADDR=absent, JOIN_TIMEOUT_MS=2000)), 1)
    assert all(line.startswith("error") for line, in lines)
    assert any(f"at the middlebox {absent}" in line and "no answer" in line for line, in lines)


@pytest.mark.parametrize("own_name", [None, "127.0.0.1"])
def test_a_named_box_stays_the_only_one_for_a_rank_on_its_host(site, own_name):
    box = site.hosts[0]
    before = added(site.add_job(2))
    agreed([site.worker(rank, 2, LARGE, host=host, **hosts_only(site, WEIR_ADDR=name))
            for rank, (host, name) in enumerate([(0, own_name or box.addr), (HOSTS, box.addr)])])
    assert [now > then for now, then in zip(added(site), before)] == [False, True] + [False] * 3


def test_ranks_that_are_all_given_one_hosts_box_use_that(site):
    """As under a launcher that passes its own environment on to other hosts."""
    box = site.hosts[0].addr
    assert finished(site.add_job(2).workers(2, LARGE, **hosts_only(
        site, WEIR_HOST_BOX=box, WEIR_FIRST_BOX=box))) == site.flat(2, LARGE)


def test_a_host_that_has_only_the_box_is_told_that_the_others_add(site):
    master = site.add_job(2).hosts[0]
    master.stop_controller()
    master.serve("--port", 29500)
    refused([site.worker(1, 2, host=HOSTS, **with_box(site, MASTER_PORT=29500))],
            errno.ENETUNREACH, f"the host {master.addr} adds a share, as under 'weir run'")


@pytest.mark.long_variants
@pytest.mark.parametrize("fate, places", [("dead", [0, 1, 2]), ("wiped", [0, 1, 0, 2])])
def test_a_lost_boxs_share_moves_to_the_hosts(site, fate, places):
    """The first of these calls is out of place, so the box is lost in the second."""
    steps = ["f32:sum:1000000:0:4", *VARIED]
    workers = joined(site.add_job(len(places)).placed(
        places, "read", *steps, "subset", "swap", LARGE, **with_box(site)))
    site.shape_link(site.box, "20mbit", "1mb", "32kb")
    go_all(workers)
    wait_until(lambda: site.boxes[1].job()["calls"] > 1, "the call in place")
    results = site.box.packets("results")
    wait_until(lambda: site.box.packets("results") > results, "a part of its result")
    if fate == "dead":
        site.switch.ip("link set box down")
    else:
        site.weir("job", "del", "job")
    results = agreed(workers)
    assert results[1:] == finished(site.placed(
        places, *steps, "subset", "swap", LARGE, **hosts_only(site)))[0][1:]


def test_a_box_that_is_lost_between_calls(site):
    workers = joined(site.add_job(3).workers(3, "-", **with_box(site, WEIR_THREADS=2)))
    same_answer(workers, LARGE)
    site.weir("job", "del", "job")
    wait_until(lambda: site.boxes[1].job()["subsets"], "the job to move")
    assert [share > 0 for share in shares(site, workers, LARGE)] == [False] + [True] * 3 + [False]
    finished(workers)


@pytest.mark.long_variants
@pytest.mark.parametrize("slow", ["box", "host"])
def test_a_slow_link_loses_its_share(site, slow):
    number = 0 if slow == "box" else 3
    workers = joined(site.add_job(HOSTS).workers(HOSTS, "-", **with_box(site)))
    site.shape_link(site.boxes[number], "50mbit", "4mb", "32kb")
    first = shares(site, workers, LARGE)[number]
    wait_until(lambda: shares(site, workers, f"{LARGE}:0:2")[number] < first / 3,
               "its share to fall")
    finished(workers)
