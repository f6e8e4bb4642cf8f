"""Payloads too large for XDP, which a run gets if all of its packets are added at TC."""

import json

import pytest

from boxes import take_filters_off
from services import Raw
from testbed import COLLECTIVES_TOOL, finished, go_on, joined, same_answer
from traffic import repeating
from workers import ROUTINE_DROPS, VARIED, stripes

JUMBO, XDP_MOST = 8832, 3328
STEP = "f32:sum:400000"
# For any precision, since the ranks do not check these against the default's bound.
HASHED = ["keep:100", "f32:sum:2000", "f32:avg:100003:2", STEP, "keep:5", STEP]


@pytest.fixture
def bed(make_bed):
    return make_bed(mtu=9000)


def run(bed, size, payloads, *steps, **env):
    """The hashes of a run in which the boxes agree on those payloads."""
    workers = joined(bed.workers(size, "read", *steps, **env))
    assert [box.job()["payload"] for box in bed.boxes] == payloads
    return go_on(workers)[1:]


def has_routine_drops(bed):
    # Members within memory leave out the integrity check, until a program asks for it.
    return all(set(box.drops()) <= {*ROUTINE_DROPS, "unchecked"} for box in bed.boxes)


@pytest.mark.smoke
@pytest.mark.guest
def test_every_collective_and_precision_has_the_bits_of_small_payloads(bed):
    def results():
        return finished(bed.workers(3, "every_type_and_op", "digest", tool=COLLECTIVES_TOOL)), [
            run(bed, 3, payloads, *HASHED, WEIR_PRECISION=precision)
            for precision in ("level", "element", "block", "half")]

    bed.port_per_host(3).attach().serve().add_job(3)
    payloads = [JUMBO]
    jumbo = results()
    packets = bed.ask("status")["packets"]
    assert packets["batches"] and packets["retries"] < packets["results"] / 4
    assert set(bed.drops()) <= ROUTINE_DROPS
    bed.weir("attach", "port1", "--mode", "native")
    payloads = [XDP_MOST]
    assert results() == jumbo


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("gro", [False, True])
def test_a_run_keeps_its_payload_while_modes_change(bed, wiring, gro):
    wiring(bed, 2, gro=gro).attach().serve().add_job(3)
    workers = joined(bed.workers(3, "-"))

    def call():
        for step in STEP, "f32:sum:3", "i32:sum:2209":
            same_answer(workers, step)

    with repeating(call):
        Raw(bed, *bed.hosts).echo(body=bytes(8000))
    assert set(bed.modes()) == {"native"}
    with repeating(call):
        bed.weir("service", "del", "raw")
        for mode in "generic", "tc", "native":
            bed.attach("--mode", mode)
    call()
    assert bed.box.job()["payload"] == JUMBO and has_routine_drops(bed)


def test_a_batch_takes_more_packets_if_they_are_not_full(bed):
    bed.port_per_host(1).attach().serve().add_job(1)
    run(bed, 1, [JUMBO], "keep:100", "f32:sum:2000000", WEIR_PRECISION="half")
    packets = bed.ask("status")["packets"]
    assert packets["results"] / packets["batches"] > 65536 / JUMBO


def test_only_such_a_run_gets_memory_for_its_sums_and_finds_it_empty(bed):
    page = bed.pin_dir / "inner/weir_jumbos_0"

    def has_sums():
        dump = bed.box.run("bpftool", "-j", "map", "lookup", "pinned", page, "key", 1, 0, 0, 0)
        return set(json.loads(dump.stdout)["value"]) != {"0x00"}

    bed.port_per_host(1).attach("--mode", "native").serve().add_job(1)
    run(bed, 1, [XDP_MOST], STEP)
    assert not page.exists()
    run(bed.attach("--mode", "tc"), 1, [JUMBO], STEP)
    assert has_sums()
    run(bed, 1, [JUMBO])
    assert not has_sums()


def test_the_controller_puts_back_the_filter_behind_xdp(bed):
    workers = joined(bed.port_per_host(2).attach().serve().add_job(2).workers(2, "-"))
    take_filters_off(bed.attach("--mode", "native").box, "port0")
    same_answer(workers, STEP)


@pytest.mark.parametrize("mode, payload", [("generic", JUMBO), ("native", XDP_MOST)])
def test_what_xdp_passes_to_tc_is_counted_once(bed, mode, payload):
    host, = bed.port_per_host(1).attach("--mode", mode).hosts
    before = bed.ask("status")["packets"]
    for _ in range(20):
        host.connect(9).send(b"foreign")
    assert 20 <= bed.box.packets("passed") - before["passed"] < 40
    run(bed.serve().add_job(1), 1, [payload], STEP)


@pytest.mark.parametrize("mtu, payload", [(1500, 1408), (4000, 3840), (8500, 8320)])
def test_a_path_that_allows_less(bed, mtu, payload):
    bed.one_armed(2).attach().serve().add_job(2)
    wide = run(bed, 2, [JUMBO], STEP)
    # Without this the switch would pass a batch whole, whatever the size of its packets.
    bed.hosts[0].run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    bed.switch.ip(f"link set host0 mtu {mtu}")
    assert run(bed, 2, [payload], STEP) == wide


def test_a_tree_has_the_payload_that_all_its_boxes_take(bed):
    bed.port_per_host(1).new_rack(bed.box, 2)
    hashes = run(bed.attach().serve().add_job(3), 3, [JUMBO] * 2, *VARIED)
    workers = joined(bed.workers(3, "read", *VARIED))
    for box in bed.boxes:
        box.weir("attach", *box.ports, "--mode", "native")
    assert go_on(workers)[1:] == hashes
    for box in bed.boxes:
        box.weir("attach", *box.ports, "--mode", "tc")
        assert run(bed, 3, [XDP_MOST] * 2, *VARIED) == hashes
        box.weir("attach", *box.ports, "--mode", "native")
    assert has_routine_drops(bed)


def test_stripes_in_different_modes(bed):
    bed.one_armed(2, boxes=2).attach().serve().add_job(2)
    env = {"WEIR_ADDR": stripes(bed.boxes), "WEIR_PRECISION": "half"}
    hashes = run(bed, 2, [JUMBO] * 2, *HASHED, **env)
    bed.boxes[1].weir("attach", "port0", "--mode", "native")
    assert run(bed, 2, [JUMBO, XDP_MOST], *HASHED, **env) == hashes


@pytest.mark.parametrize("shm", [0, 1])
def test_floating_lanes_are_right_in_a_jumbo_run(bed, shm):
    """Nine ranks are the fewest whose float16 takes them. The ranks check their results."""
    bed.port_per_host(3).attach().serve().add_job(9)
    finished(bed.workers(9, "every_type_and_op", tool=COLLECTIVES_TOOL, WEIR_SHM=shm))
    assert set(bed.drops()) <= ROUTINE_DROPS
