"""A box that is detached or falls silent during a run, where there is no standby."""

import errno

import pytest

from testbed import PATIENCE, error, errors, finished, go_all, joined, together

STEP = "f32:sum:99999"
PLACES = [0, 0, 1]


def running(bed, *words):
    bed.port_per_host(2).attach().serve().add_job(len(PLACES), *words)
    workers = joined(bed.placed(PLACES, "-"))
    together(workers, STEP)
    return workers


def test_a_box_that_is_silent_for_a_lease_is_lost(bed):
    workers = running(bed, "--lease", "1s")
    bed.box.drop("")
    bed.weir("detach", *bed.ports)
    errors(together(workers, STEP), errno.ETIMEDOUT, "middlebox does not answer",
           "lease of 1000 ms")


def test_a_controller_says_that_its_box_is_detached_long_before_the_lease(bed):
    """Of the two runs, one has the box as its own, and one as the root of its tree."""
    bed.port_per_host(2).new_rack(bed.box, 1)
    bed.attach().serve().add_job(3).add_job(3, name="tree")
    workers = joined(bed.placed(PLACES, "-") + bed.placed([2, 2, 2], "-", WEIR_JOB="tree"))
    bed.weir("detach", *bed.ports)
    errors(together(workers, STEP), errno.ECONNRESET, "Weir was detached")


@pytest.mark.parametrize("ipv6, attached_again", [(True, False), (False, True)])
def test_a_box_whose_host_refuses_packets_is_lost_before_the_lease(make_bed, ipv6, attached_again):
    bed = make_bed(ipv6=ipv6)
    workers = running(bed)
    bed.weir("detach", "--all")
    bed.box.controller.wait(PATIENCE)
    if attached_again:
        bed.attach()
    errors(together(workers, STEP), errno.ECONNRESET, "Weir was detached")


@pytest.mark.parametrize("served", [True, False])
def test_a_run_goes_on_when_the_box_is_attached_again_in_generic_mode(bed, served):
    """Then nothing splits the workers' segmented sends any more."""
    workers = running(bed)
    if not served:
        bed.stop_controller()
    bed.weir("detach", *bed.ports)
    go_all(workers, STEP)
    bed.attach("--mode", "generic")
    assert len({worker.next() for worker in workers}) == 1
    assert len(set(together(workers, STEP))) == 1
    finished(workers)


def test_a_path_that_no_longer_takes_full_packets_is_given_up_after_a_lease(bed):
    workers = running(bed, "--lease", "1s")
    bed.hosts[1].drop("meta length > 1000", "output")
    go_all(workers, STEP)
    line = workers[2].next()
    error(line, errno.ETIMEDOUT, "has the path's MTU shrunk?")
    assert "30000 ms" not in line
