"""Boxes that send their racks' partial sums to a parent."""

import errno

import pytest

from testbed import (COLLECTIVES_TOOL, KEY, agreed, error, errors, finished, joined, refused,
                     together, wait_until)
from racks import Uplinks, lose_between_boxes, racks_on_a_switch
from workers import FATES, ROUTINE_DROPS, VARIED, stripes

STEP = "f32:sum:9999"
SOME = ["f32:sum:3", "f32:avg:40000:2", "i32:sum:30000"]
ROOT, LEFT, RIGHT, DEEP = range(4)


def wire(bed):
    """
    root: host 0 -+- left: hosts 1 and 2
                  +- right: host 3 --- deep: hosts 4 and 5
    """
    bed.port_per_host(1).new_rack(bed.box, 2)
    bed.new_rack(bed.new_rack(bed.box, 1), 2)


@pytest.fixture
def site(sites):
    return sites(wire).serve()


def small_tree(bed):
    """Host 0 is on the root, and hosts 1 and 2 on its child."""
    bed.port_per_host(1).new_rack(bed.box, 2)
    return bed


@pytest.fixture
def tree(site):
    return site.add_job(200)


@pytest.mark.long_variants
@pytest.mark.parametrize("places", [[1, 2, 3], [4, 5], [5, 4, 3, 2, 1, 0], [1, 4, 1, 4, 0, 5, 0]])
@pytest.mark.both_paths
def test_any_placement_gives_the_same_bits(tree, places):
    assert finished(tree.placed(places, *VARIED)) == tree.flat(len(places), *VARIED)
    assert all(set(box.drops()) <= ROUTINE_DROPS for box in tree.boxes)


@pytest.mark.smoke
@pytest.mark.guest
@pytest.mark.both_paths
def test_over_ipv6(make_bed):
    bed = small_tree(make_bed(ipv6=True)).attach().serve().add_job(3)
    assert finished(bed.workers(3, *SOME)) == bed.flat(3, *SOME)
    assert bed.boxes[1].packets("partials")


# The kernel skips generic XDP for a packet that TC has redirected, so weir_batch must take those.
@pytest.mark.long_variants
@pytest.mark.parametrize("modes", ["generic native", "native generic", "tc native", "native tc",
                                   "tc generic", "generic tc", "generic generic"])
def test_boxes_in_different_modes(bed, modes):
    for box, mode in zip(small_tree(bed).boxes, modes.split()):
        box.weir("attach", *box.ports, "--mode", mode)
    assert finished(bed.serve().add_job(3).workers(3, *SOME)) == bed.flat(3, *SOME)
    assert all(set(box.drops()) <= ROUTINE_DROPS for box in bed.boxes)


def test_a_narrow_uplink_sets_the_packet_size(make_bed):
    bed = small_tree(make_bed(mtu=3000))
    bed.box.ip("link set port1 mtu 1280")
    bed.boxes[1].ip("link set port0 mtu 1280")
    workers = joined(bed.attach().serve().add_job(3).workers(3, "-"))
    assert [box.job()["payload"] for box in bed.boxes] == [1152] * 2
    assert set(together(workers, STEP)) == {bed.flat(3, STEP)[0][1]}


@pytest.mark.long_variants
@pytest.mark.both_paths
def test_every_collective_type_and_precision(tree):
    scenes = ["every_type_and_op", "digest"]
    assert finished(tree.placed([4, 1, 5], *scenes, tool=COLLECTIVES_TOOL)) == \
        tree.flat(3, *scenes, tool=COLLECTIVES_TOOL)


@pytest.mark.parametrize("places", [[1, 2, 4, 5], [4, 0, 4, 3]])
def test_scenes(tree, places):
    scenes = ["in_flight", "dependent", "disagreement", "threads", "subsets", "closing"]
    assert agreed(tree.placed(places, *scenes, tool=COLLECTIVES_TOOL)) == ["ok"] * len(scenes)
    wait_until(lambda: not any(box.job()["subsets"] for box in tree.boxes), "the subsets to go")


def test_an_uplink_carries_the_vector_once(tree):
    count = 300_000
    workers = joined(tree.workers(6, "-"))
    together(workers, f"i32:sum:{count}")
    jobs = [box.job() for box in tree.boxes]
    assert [job["members"] for job in jobs] == [job["bytes"] // (4 * count) for job in jobs] == \
        [3, 2, 2, 2]


@pytest.mark.parametrize("narrow", [ROOT, DEEP])
def test_the_box_with_the_fewest_slots_sets_the_window(site, narrow):
    for number, box in enumerate(site.boxes):
        box.add_job(6, "--slots", 5 if number == narrow else 64)
    workers = joined(site.workers(6, "-"))
    assert [box.job()["window"] for box in site.boxes] == [4] * 4
    assert set(together(workers, STEP)) == {site.flat(6, STEP)[0][1]}


def test_sparse_blocks_stay_off_the_uplinks(tree):
    steps = ["keep:5", "f32:sum:300000"]
    assert finished(tree.placed([1, 2, 4], *steps)) == tree.flat(3, *steps, WEIR_SPARSE=0)
    assert tree.box.job()["bytes"] < 2 * 4 * 300000 / 10


def test_130_ranks_in_hosts_or_in_seats(tree):
    steps = ["f32:sum:1", "f32:avg:2000:2", "i32:sum:2000"]
    one_box = agreed(tree.placed([0] * 130, *steps))
    places = [[1, 3, 4, 2, 5][rank % 5] for rank in range(130)]
    assert agreed(tree.placed(places, *steps)) == one_box
    assert agreed(tree.placed(places, *steps, WEIR_SHM=0)) == one_box


def test_a_65th_member_is_refused(tree):
    for rank in range(64):
        tree.worker(rank, 66, host=0, WEIR_SHM=0)
    wait_until(lambda: tree.box.job()["members"] == 64, "all seats to be taken")
    lines = finished([tree.worker(64 + host, 66, host=host, WEIR_SHM=0, JOIN_TIMEOUT_MS=1000)
                      for host in range(2)], 1)
    error(lines[0][0], errno.ENOSPC, "already has 64 hosts or boxes")
    error(lines[1][0], errno.ENOSPC, "at a box above it", "already has 64 hosts or boxes")


def test_stripes_of_trees(bed):
    bed.one_armed(3, boxes=4)
    for root, child in [bed.boxes[:2], bed.boxes[2:]]:
        child.parent, child.parent_addr = root, root.addr
    bed.attach().serve().add_job(3)
    assert finished([bed.worker(rank, 3, *VARIED, WEIR_ADDR=stripes(bed.boxes[rank > 0::2]))
                     for rank in range(3)]) == bed.flat(3, *VARIED)
    assert all(box.job()["bytes"] > 10 ** 6 for box in bed.boxes)


@pytest.mark.long_variants
@pytest.mark.parametrize("where", ["uplinks", "workers"])
@pytest.mark.both_paths
def test_loss_changes_no_bit(bed, where):
    racks_on_a_switch(bed, parents=[0, 1], homes=[0, 1, 2, 2])
    steps = [*SOME, "f32:sum:5:0:100"]
    clean = bed.attach().serve().add_job(4).flat(4, *steps)
    if where == "workers":
        for host in bed.hosts:
            host.lose(10)
    else:
        lose_between_boxes(bed, 10)
    assert finished(bed.workers(4, *steps)) == clean
    assert bed.box.job()["retries"]
    # A reduce to, an allgather and a broadcast from two boxes down. Ranks check their own results.
    for number in 1, 3, 4:
        assert agreed(bed.placed([3, 2, 0], "lone_call", tool=COLLECTIVES_TOOL,
                                 COLLECTIVE=number)) == ["ok"]


@pytest.mark.long_variants
@pytest.mark.both_paths
def test_an_uplink_carries_values_only_the_way_that_they_are_needed(bed):
    racks_on_a_switch(bed, parents=[0, 0], homes=[1, 1, 2, 2]).attach().serve().add_job(4)
    uplinks = Uplinks(bed)
    # Each rank's part is one unit. Rank 0 is the root. Up and down for its rack, then the other.
    needed = {"allreduce": [1, 1, 1, 1], "reduce": [1, 1, 1, 0], "reduce-scatter": [4, 2, 4, 2],
              "allgather": [2, 2, 2, 2], "broadcast": [1, 0, 0, 1]}
    for number, (name, wanted) in enumerate(needed.items()):
        def carried():
            finished(bed.workers(4, "lone_call", tool=COLLECTIVES_TOOL, COLLECTIVE=number))
            return [count / 400_000 for count in uplinks.take()]

        # A repeated packet only adds, so take the least.
        least = [min(counts) for counts in zip(carried(), carried(), carried())]
        # XDP cannot grow a packet, so a rack may send up a padded one for each that it gets.
        padded = bed.modes() != ["tc"] * 3 and name in ["allgather", "broadcast"]
        most = [up_or_down + (wanted[place + 1] if padded and place % 2 == 0 else 0)
                for place, up_or_down in enumerate(wanted)]
        assert all(low <= count < 1.25 * high + 0.4
                   for low, count, high in zip(wanted, least, most)), (name, least)
    assert all(set(box.drops()) <= ROUTINE_DROPS for box in bed.boxes)


@pytest.mark.long_variants
@pytest.mark.parametrize("culprit", [1, 4, 6])
@pytest.mark.parametrize("fate, code, phrase", FATES)
def test_a_rank_that_goes_is_named_in_every_rack(tree, culprit, fate, code, phrase):
    # Rank 1 is all of its rack, and rank 6 shares a host with rank 5, which joins first.
    places = [0, 1, 3, 3, 4, 5, 5]
    workers = [tree.worker(rank, 7, "-", host=places[rank]) for rank in range(6)]
    tree.box.wait_for_rank(5)
    workers = joined(workers + [tree.worker(6, 7, "-", host=5)])
    together(workers, STEP)
    gone = workers.pop(culprit)
    gone.end(fate)
    errors(together(workers, STEP), code, f"rank {culprit} {phrase}")
    finished(workers, 1)
    gone.process.kill()
    agreed(tree.placed(places, STEP))


def test_an_idle_rank_is_named_or_its_rack(tree):
    workers = joined(tree.workers(6, "-", TIMEOUT_MS=1000))
    lines = together(workers[:5], STEP)
    errors(lines[:3], errno.ETIMEDOUT, "waiting for the host or box of rank", "(3 ranks)")
    error(lines[3], errno.ETIMEDOUT, "waiting for the host or box of rank", "(2 ranks)")
    error(lines[4], errno.ETIMEDOUT, "waiting for rank 5")


def test_a_rank_that_does_not_join_is_named_in_every_rack(tree):
    waiting = [tree.worker(rank, 6) for rank in [0, 3, 4]]
    wait_until(lambda: tree.box.job()["absent"] == [1, 2, 5], "the others")
    error(tree.worker(1, 6, JOIN_TIMEOUT_MS=800).finish(1)[0], errno.ETIMEDOUT,
          "for rank 2, rank 5")
    agreed(waiting + [tree.worker(rank, 6) for rank in [1, 2, 5]])


def test_a_rank_killed_while_joining_is_not_counted(tree):
    ghost = tree.worker(0, 2, host=4)
    wait_until(lambda: tree.boxes[DEEP].job()["window"] and tree.box.job()["members"], "its probes")
    ghost.end("kill")
    other = tree.worker(1, 2, STEP, host=1)
    tree.box.wait_for_rank(1)
    agreed([other, tree.worker(0, 2, STEP, host=5)])


def test_a_rank_that_is_in_two_racks_fails_in_both(tree):
    first = tree.worker(0, 2, STEP, host=1)
    tree.box.wait_for_rank(0)
    refused([first, tree.worker(0, 2, host=4)], errno.EBUSY, "two workers have joined as rank 0")


def test_reopening_at_once(tree):
    steps = [STEP, "reopen"] * 5
    assert finished(tree.placed([1, 2, 3, 4, 4], *steps)) == tree.flat(5, *steps)


def test_a_tree_outlasts_its_leases_without_its_controllers(sites):
    site = sites(small_tree)
    workers = joined(site.serve().add_job(3, "--lease", "1s").workers(3, "-"))
    child = site.boxes[1]
    child.stop_controller()
    # The root gets 20 heartbeats a second.
    site.box.wait_for_signals(30)
    assert len(set(together(workers, STEP))) == 1
    site.box.stop_controller()
    assert len(set(together(workers, STEP))) == 1
    agreed(workers)
    site.serve().allreduce(3, STEP)
    assert "died" not in site.log()


def test_a_tree_joins_across_restarts_of_its_controllers(sites):
    site = sites(small_tree)
    first = site.serve().add_job(3).worker(1, 3, STEP)
    site.box.wait_for_rank(1)
    site.stop_controller()
    agreed([first, site.serve().worker(0, 3, STEP), site.worker(2, 3, STEP)])


@pytest.mark.parametrize("deleted, hosts_below", [(ROOT, range(6)), (RIGHT, [3, 4, 5]),
                                                  (DEEP, [4, 5])])
def test_deleting_a_boxs_job_fails_every_call(tree, deleted, hosts_below):
    workers = joined(tree.workers(6, "-"))
    tree.boxes[deleted].weir("job", "del", "job")
    for rank, line in enumerate(together(workers, STEP)):
        error(line, errno.ECONNRESET, "job was deleted" if rank in hosts_below else "died")
    finished(workers, 1)
    tree.boxes[deleted].add_job(6)
    tree.allreduce(6, STEP)


@pytest.mark.parametrize("words, key, code, phrase", [
    (None, KEY, errno.ENOENT, "no such job"), ([2], "guess", errno.EACCES, "key is wrong"),
    ([1], KEY, errno.EINVAL, "limit of 1 ranks")])
def test_a_root_that_refuses_is_heard_two_levels_down(site, words, key, code, phrase):
    if words:
        site.box.add_job(*words, key=key)
    for box in site.boxes[RIGHT:]:
        box.add_job(2)
    refused(site.placed([3, 4]), code, "at a box above it", phrase)


@pytest.mark.parametrize("parent", ["198.18.2.77", "198.18.2.254:9", "198.18.77.1"])
def test_a_parent_that_does_not_answer(site, parent):
    site.boxes[LEFT].weir("job", "add", "job", "--ranks", 1, "--key", KEY, "--parent", parent)
    error(site.worker(0, 1, host=1, JOIN_TIMEOUT_MS=500).finish(1)[0], errno.ETIMEDOUT,
          "at a box above it", "does not answer")


@pytest.mark.parametrize("places", [[1], [0, 1], [4, 3, 0]])
def test_parents_in_a_circle(site, places):
    for box in site.boxes[1:]:
        box.add_job(3)
    site.box.add_job(3, "--parent", site.boxes[LEFT].addr)
    refused(site.placed(places, JOIN_TIMEOUT_MS=3000), errno.ELOOP, "--parent")


@pytest.mark.parametrize("words, status, phrase", [
    ("--parent 198.18.2.1", 2, "needs the key"), ("--key k --parent 198.18.2.1:0", 2, "port"),
    ("--key k --parent 198.18.2.254", 1, "is this host")])
def test_bad_flags(site, words, status, phrase):
    assert phrase in site.refusal("job", "add", "job", "--ranks", 2, *words.split(), status=status)
