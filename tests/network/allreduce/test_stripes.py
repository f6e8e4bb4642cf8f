"""A job whose chunks are spread over several boxes."""

import errno

import pytest

from testbed import (COLLECTIVES_TOOL, error, finished, go_on, joined, refused, same_answer,
                     together, wait_until)
from workers import QUORUM, VARIED, ahead, outcomes, start_quorum, stripes


def wire(bed):
    bed.one_armed(3, boxes=3).box.add_addr(bed.address(0, 200), "port0")


@pytest.fixture
def site(sites):
    return sites(wire).serve()


def listing(bed, *numbers):
    return stripes(bed.boxes[number] for number in numbers)


@pytest.mark.parametrize("places", [[0, 1, 2], [0, 1, 0, 1, 2]])
def test_three_boxes_carry_a_third_each_and_give_the_same_bits(site, places):
    steps = [*VARIED, "f32:sum:500000"]
    site.add_job(len(places))
    assert finished(site.placed(places, *steps, WEIR_ADDR=listing(site, 0, 1, 2))) == \
        site.flat(len(places), *steps)
    carried = [box.job()["bytes"] for box in site.boxes]
    assert max(carried) < 1.05 * min(carried)
    assert sum(carried) < 1.05 * 3 * (4 * 100001 + 5 * (100003 + 2 * 150000 + 500000))


@pytest.mark.parametrize("shm", [0, 1])
def test_all_collectives_and_subsets(site, shm):
    scenes = ["in_flight", "disagreement", "subsets", "closing", "digest"]
    assert finished(site.add_job(4).workers(4, *scenes, tool=COLLECTIVES_TOOL, WEIR_SHM=shm,
                                            WEIR_ADDR=listing(site, 2, 0, 1))) == \
        site.flat(4, *scenes, tool=COLLECTIVES_TOOL)


@pytest.mark.smoke
def test_boxes_with_different_mtus(make_bed):
    bed = make_bed(mtu=3000).one_armed(2, boxes=2)
    bed.boxes[1].ip("link set port0 mtu 1280")
    bed.switch.ip("link set box1 mtu 1280")
    bed.attach().serve().add_job(2)
    workers = joined(bed.workers(2, "read", *VARIED, WEIR_ADDR=listing(bed, 0, 1)))
    assert [box.job()["payload"] for box in bed.boxes] == [2816, 1152]
    assert go_on(workers)[1:] == bed.flat(2, *VARIED)[0][1:]


@pytest.mark.parametrize("hosts", [[254, 254], [254, 253, 253, 254], [254, 200]])
def test_a_box_named_again_gets_another_flow(site, hosts):
    addrs = ",".join(site.address(0, host) for host in hosts)
    workers = joined(site.add_job(3).placed([0, 1, 0], "-", WEIR_ADDR=addrs))
    assert site.box.job()["subsets"] == 1
    lines = [*together(workers, "f32:sum:200000"), *together(workers, "reopen")]
    finished(workers)
    assert lines == [site.flat(3, "f32:sum:200000")[0][1]] * 3 + ["ok 0"] * 3


def test_seventy_stripes(site):
    addrs = listing(site, *[0, 1, 2] * 23, 0)
    assert finished(site.add_job(3).placed([0, 1, 0], *VARIED, "f32:sum:1200000",
                                           WEIR_ADDR=addrs)) == \
        site.flat(3, *VARIED, "f32:sum:1200000")


def test_a_slow_box_loses_its_share(site):
    def added():
        return [box.packets("contributions") for box in site.boxes]

    def slow_share():
        before = added()
        same_answer(workers, "i32:sum:500000:0:2")
        counts = [now - then for now, then in zip(added(), before)]
        return counts[1] / sum(counts)

    workers = joined(site.add_job(2).workers(2, "-", WEIR_ADDR=listing(site, 0, 1, 2)))
    site.shape_link(site.boxes[1], "50mbit", "4mb", "32kb")
    wait_until(lambda: slow_share() < 0.1, "its share to fall")
    finished(workers)


@pytest.mark.parametrize("other", [(0, 1), (0, 2, 1), (1, 0, 2)])
def test_ranks_that_list_other_boxes_are_told(site, other):
    site.add_job(2)
    lines = finished([site.worker(rank, 2, WEIR_ADDR=listing(site, *boxes), JOIN_TIMEOUT_MS=800)
                      for rank, boxes in enumerate([(0, 1, 2), other])], 1)
    for line, in lines:
        assert line.startswith("error") and "as many boxes, in the same order" in line, line


def test_a_box_without_the_job_is_named(site):
    site.box.add_job(2)
    refused(site.workers(2, WEIR_ADDR=listing(site, 0, 1)), errno.ENOENT, "no such job",
            f"at the middlebox {site.boxes[1].addr}")


@pytest.mark.parametrize("number", [0, 2])
def test_deleting_one_boxs_job_fails_the_call_and_frees_the_others(site, number):
    workers = joined(site.add_job(4).workers(4, "-", WEIR_ADDR=listing(site, 0, 1, 2)))
    site.boxes[number].weir("job", "del", "job")
    for line in together(workers, "f32:sum:99999"):
        error(line, errno.ECONNRESET, "job was deleted",
              f"at the middlebox {site.boxes[number].addr}")
    finished(workers, 1)
    wait_until(lambda: site.boxes[1].job()["state"] == "idle", "the run to end")


@pytest.mark.parametrize("boxes", [(0, 1, 2), (0, 0)])
def test_with_a_quorum(site, boxes):
    ranks = start_quorum(site, 4, 3, WEIR_ADDR=listing(site, *boxes))
    first = ahead(ranks[:3], QUORUM)
    assert outcomes(ranks[3:], QUORUM)[0].bits == first.bits and first.contributors == 0b0111
    assert all(site.boxes[number].job()["results"] for number in boxes)


def test_only_the_first_boxs_quorum_counts(site):
    site.box.add_job(2)
    site.boxes[1].add_job(2, "--quorum", 2)
    assert finished(site.placed([0, 0], *VARIED, WEIR_ADDR=listing(site, 0, 1))) == \
        site.flat(2, *VARIED)


def test_the_job_list_says_what_does_not_combine(site):
    site.add_job(2)
    site.box.add_job(2, "--quorum", 2, name="quorum")
    site.box.add_job(2, "--parent", site.boxes[1].addr, name="child")
    site.box.add_job(65, name="large")
    wanted = {"job": [], "quorum": ["threads"], "child": ["movable-slots"], "large": ["quorum"]}
    assert {job["name"]: job["without"] for job in site.list("job")} == wanted
    workers = joined(site.workers(2, "-", WEIR_ADDR=stripes(site.boxes[:2])))
    assert site.list("job")[0]["without"] == ["movable-slots"]
    assert "movable-slots" in site.weir("job", "list").stdout
    finished(workers)
