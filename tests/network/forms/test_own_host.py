"""Ranks on the box's own host, which reach it over lo."""

import pytest

from boxes import has_no_filters, snapshot, tc_program_ids, tc_programs
from racks import lose_between_boxes, racks_on_a_switch
from testbed import agreed, finished, joined, same_answer
from workers import ROUTINE_DROPS, VARIED

STEP = "f32:sum:200000:2"


def with_local_rank(bed, size, *steps, addr=None, **env):
    """The last rank is on the box."""
    bed.box.box_addr = addr or bed.hosts[0].box_addr
    bed.hosts.insert(size - 1, bed.box)
    try:
        return bed.workers(size, *steps, WEIR_SHM=0, **env)
    finally:
        bed.hosts.remove(bed.box)


def on_lo(bed):
    return tc_programs(bed.box, "lo")


@pytest.mark.long_variants
@pytest.mark.parametrize("mode, ipv6", [
    pytest.param("tc", False, marks=pytest.mark.guest), ("tc", True),
    pytest.param("native", False, marks=pytest.mark.guest_wide), ("native", True),
    ("generic", False), ("generic", True)])
def test_a_rank_on_the_box_gets_the_same_bits(make_bed, mode, ipv6):
    bed = make_bed(ipv6=ipv6).one_armed(3)
    before = snapshot(bed)
    bed.box.sysctl("ipv4/conf/all/rp_filter", 1)
    remote = bed.attach("--mode", mode).serve().add_job(3).allreduce(3, *VARIED)
    assert not on_lo(bed)
    for addr in None, "::1" if ipv6 else "127.0.0.1":
        assert agreed(with_local_rank(bed, 3, *VARIED, addr=addr)) == remote
    packets = bed.ask("status")["packets"]
    assert set(bed.drops()) <= ROUTINE_DROPS and packets["retries"] < packets["results"] / 4
    assert "weir_batch" in on_lo(bed)
    bed.weir("detach", "--all")
    assert snapshot(bed) == before and has_no_filters(bed.box)


def test_lo_does_not_raise_the_payload_or_count_as_traffic(bed):
    bed.one_armed(1).attach().serve().add_job(1)
    workers = joined(with_local_rank(bed, 1, "-"))
    same_answer(workers, STEP)
    assert bed.box.job()["payload"] == 1408
    before, sock = bed.box.packets("passed"), bed.box.udp(7000)
    for _ in range(100):
        sock.sendto(b"other", ("127.0.0.1", 7000))
        assert sock.recv(16) == b"other"
    assert bed.box.packets("passed") - before < 50
    finished(workers)
    bed.weir("detach", *bed.ports)
    assert not on_lo(bed)


def test_results_of_a_split_batch_do_not_flood_a_local_rank(bed):
    """A bridge stands for a NIC, to which such results go one by one."""
    bed.one_armed(1)
    bed.box.ip("link add wire type bridge", "addr flush dev port0", "link set port0 master wire",
               "link set wire up")
    bed.box.add_addr(bed.hosts[0].box_addr, "wire")
    bed.weir("attach", "wire", "--mode", "tc")
    bed.serve().add_job(2)
    bed.box.drop("udp dport 9347 meta length > 3000 numgen inc mod 7 0", "output")
    agreed(with_local_rank(bed, 2, STEP, *VARIED))
    counts = [line.split() for line in bed.box.run("cat", "/proc/net/snmp").stdout.splitlines()
              if line.startswith("Udp:")]
    assert dict(zip(*counts))["RcvbufErrors"] == "0"


@pytest.mark.both_paths
def test_a_rank_on_a_box_of_a_tree(bed):
    """After a loss, the parent's answers to its polls come down to it over lo."""
    racks_on_a_switch(bed, [0], [0, 1]).attach().serve().add_job(2)
    remote = bed.allreduce(2, STEP)
    child = bed.hosts[1] = bed.boxes[1]
    child.box_addr = child.addr
    lose_between_boxes(bed, 5)
    assert bed.allreduce(2, STEP) == remote


def test_an_upgrade_replaces_the_program_on_lo(bed, other_weir):
    bed.one_armed(1).attach().serve().add_job(2)
    workers = joined(with_local_rank(bed, 2, "-"))
    before = tc_program_ids(bed.box, "lo")
    bed.box.run(other_weir, "attach", *bed.ports)
    assert on_lo(bed) == ["weir_batch"] and tc_program_ids(bed.box, "lo") != before
    same_answer(workers, STEP)
