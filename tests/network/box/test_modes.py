"""Which of XDP and TC an interface gets, and changing between them."""

import re
from pathlib import Path

import pytest

from boxes import (HUMBLE_WEIR, expect_all_replaced, has_tcx, picture, programs_in_use, snapshot,
                   take_filters_off, tc_programs)
from configs import HEAD, JOB, SERVICE, Conf
from findings import Doctor
from kills import find_steps, kill_at, sample
from metrics import HTTP, Scrape, get
from services import Raw
from testbed import BUILD, WEIR, agreed, joined, same_answer
from traffic import both_jobs, repeating

ADD = "service add one --listen 198.18.1.254:53 --protocol dns".split()
DELETE = "service del one".split()
STEP = "f32:sum:40000"


def hooked(bed):
    """The programs that the kernel has on the box's interfaces."""
    return re.findall(r"prog/xdp", bed.box.run("ip", "link").stdout) + \
        [name for port in bed.ports for name in tc_programs(bed.box, port)]


def loaded(bed, *command):
    """Which of the two programs for interfaces the command loads."""
    calls = bed.box.run("strace", "-e", "bpf", *command, ASAN_OPTIONS="detect_leaks=0").stderr
    return re.findall(r'BPF_PROG_LOAD.*prog_name="(weir_xdp|weir_batch)".* = \d', calls)


def running(bed):
    """An action that makes one more call of a job with a rank on each host."""
    size = len(bed.hosts)
    workers = joined(bed.add_job(size).workers(size, "-"))
    return lambda: same_answer(workers, STEP)


@pytest.mark.smoke
@pytest.mark.guest
def test_a_veth_gets_tc_and_nothing_else(bed):
    before = snapshot(bed.port_per_host(2, gro=False))
    assert loaded(bed, WEIR, "attach", "port0", "port1", "port0") == ["weir_batch"]
    assert loaded(bed, WEIR, "attach", "port0") == []
    bed.serve("--http", HTTP).add_job(2).allreduce(2, STEP)
    status = bed.ask("status")
    assert [(row["mode"], row["forced"], row["hook"], row["results"])
            for row in status["interfaces"]] == [("tc", False, "filter", "batched")] * 2
    assert "notes" not in status and hooked(bed) == ["weir_batch"] * 2
    assert {labels["mode"] for labels, _ in Scrape(bed.box).rows("interface_info")} == {"tc"}
    assert not Doctor(bed.box).troubles() and get(bed.box, "/ready")[0] == 200
    bed.weir("detach", "--all")
    assert snapshot(bed) == before


@pytest.mark.guest_wide
def test_a_driver_without_xdp_gets_tc_or_else_generic_mode(bed):
    bed.port_per_host(1).box.ip("link add br0 up type bridge")
    assert "notes" not in bed.ask("attach", "br0") and bed.modes() == ["tc"]
    note, = bed.ask(*ADD)["notes"]
    assert "br0 is in generic mode" in note and "driver refuses" in note
    assert bed.modes() == ["generic"]
    bed.weir(*DELETE)
    assert bed.modes() == ["tc"]


def test_a_forced_mode_stays_until_auto_is_asked_for(bed):
    def shown():
        return re.findall(r"mode = (\w+)", bed.weir("showconf").stdout)

    bed.port_per_host(2)
    assert loaded(bed, WEIR, "attach", "port0", "--mode", "native") == ["weir_xdp", "weir_batch"]
    bed.weir("attach", "port1", "--mode", "tc")
    bed.attach()
    assert bed.modes() == shown() == ["native", "tc"]
    assert all(row["forced"] for row in bed.ask("status")["interfaces"])

    before = snapshot(bed)
    assert "'weir attach port1 --mode auto'" in bed.refusal(*ADD)
    assert snapshot(bed) == before
    bed.weir("attach", "port1", "--mode", "auto")
    bed.weir(*ADD)
    assert (bed.modes(), shown()) == (["native"] * 2, ["native", "auto"])
    before = snapshot(bed)
    assert "services need XDP" in bed.refusal("attach", "port1", "--mode", "tc")
    assert snapshot(bed) == before
    bed.weir(*DELETE)
    assert bed.modes() == ["native", "tc"]
    assert "already there in tc mode" in bed.refusal("attach", "port1", "--mode", "offload")
    bed.attach("--mode", "auto")
    assert (hooked(bed), shown()) == (["weir_batch"] * 2, ["auto"] * 2)


@pytest.mark.long_variants
@pytest.mark.parametrize("mode", ["native", "generic"])
@pytest.mark.parametrize("gro", [False, True])
def test_a_job_spans_interfaces_of_both_kinds(bed, mode, gro):
    bed.port_per_host(2, gro=gro).weir("attach", "port0", "--mode", mode)
    bed.weir("attach", "port1")
    assert bed.modes() == [mode, "tc"]
    both_jobs(bed)


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("gro", [False, True])
def test_calls_go_on_while_services_come_and_go(bed, wiring, gro):
    call = running(wiring(bed, 2, gro=gro).attach().serve())
    with repeating(call):
        Raw(bed, *bed.hosts).echo()
        assert set(bed.modes()) == {"native"} and "weir_batch" not in hooked(bed)
        assert loaded(bed, WEIR, "service", "add", "one", "--protocol", "dns",
                      "--listen", f"{bed.hosts[0].box_addr}:53") == []
        bed.weir("service", "del", "raw")
        assert set(bed.modes()) == {"native"}
        bed.weir(*DELETE)
        assert hooked(bed) == ["weir_batch"] * len(bed.ports)
    call()


@pytest.mark.long
def test_a_tree_goes_on_while_its_boxes_change(bed):
    bed.port_per_host(1).new_rack(bed.box, 2)
    with repeating(running(bed.attach().serve())):
        for mode in "native", "tc", "generic", "tc":
            for box in bed.boxes:
                box.weir("attach", *box.ports, "--mode", mode)
    assert bed.modes() == ["tc"] * 2


def test_a_file_changes_the_mode_with_its_services(bed, tmp_path):
    conf = Conf(bed.port_per_host(2), tmp_path / "weir.ini")
    assert loaded(bed, WEIR, "apply", conf.write(HEAD + SERVICE)) == \
        ["weir_xdp", "weir_batch", "weir_xdp"]
    bed.serve("--config", conf.write(HEAD))
    assert bed.modes() == ["tc"] * 2
    with repeating(running(bed)):
        conf.reload(HEAD + JOB + SERVICE, "applied")
        assert bed.modes() == ["native"] * 2
        assert "line 4: services need XDP" in conf.refusal(HEAD + "mode = tc\n" + JOB + SERVICE)
        conf.apply(HEAD + "mode = tc\n" + JOB)
        assert bed.modes() == ["tc"] * 2
        assert conf.apply(HEAD + JOB) == []
        assert "services need XDP" in conf.refusal(HEAD + JOB + SERVICE, "--dry-run")
        conf.apply(HEAD + "mode = auto\n" + JOB + SERVICE)
        assert bed.modes() == ["native"] * 2


def test_a_change_that_fails_is_undone(bed):
    bed.port_per_host(2).box.ip("link add br0 type bridge")
    bed.box.ip(f"link set port1 xdp obj {BUILD}/tests/tools/counter.bpf.o sec xdp")
    call = running(bed.attach().serve())
    before = picture(bed)
    assert "'count_packets' has it to itself" in bed.refusal(*ADD)
    assert "use --mode generic" in bed.refusal("attach", "port0", "br0", "--mode", "native")
    assert picture(bed) == before and bed.modes() == ["tc"] * 2
    call()


@pytest.mark.guest_wide
def test_where_clsact_is_taken_auto_takes_tcx_or_else_xdp(bed):
    bed.port_per_host(1).box.run("tc", "-batch", "-", text=(
        "qdisc add dev port0 clsact\n"
        "filter add dev port0 ingress pref 1 protocol arp bpf bytecode '1,6 0 0 0'\n"))
    if has_tcx():
        assert bed.attach().modes() == ["tc"]
        return
    assert "cannot put the TC program" in bed.refusal("attach", "port0", "--mode", "tc")
    assert "port0 has XDP" in bed.weir("attach", "port0").stderr and bed.modes() == ["native"]


def test_changing_takes_the_privileges_to_attach(bed):
    box = bed.port_per_host(1).attach().box
    assert "CAP_SYS_ADMIN" in box.run(*HUMBLE_WEIR, *ADD, status=1).stderr
    bed.weir(*ADD)
    box.run(*HUMBLE_WEIR, *DELETE)
    Doctor(box).cure("mode", "warning", "tc is faster")
    assert bed.modes() == ["tc"]


def test_a_program_that_is_lost_or_another_instances(bed):
    doctor = Doctor(bed.port_per_host(1).attach().box)
    take_filters_off(bed.box, "port0")
    assert bed.modes() == ["detached"]
    doctor.cure("attached", "failure")
    other = {"WEIR_PIN_DIR": f"{bed.bpffs}/other"}
    refusal = bed.box.run(WEIR, "attach", "port0", status=1, **other).stderr
    assert "other state" in refusal and bed.modes() == ["tc"]
    bed.box.run(*re.search("run '(.*?)'", refusal)[1].split())
    bed.box.run(WEIR, "attach", "port0", **other)
    assert bed.modes() == ["detached"]


def test_an_upgrade_replaces_the_program_under_a_job(bed, tmp_path):
    """The other build differs only in weir_batch."""
    built, other = Path(WEIR).read_bytes(), tmp_path / "weir"
    other.write_bytes(built.replace(b"return handle_batch(skb", b"return HANDLE_BATCH(skb"))
    other.chmod(0o755)
    with repeating(running(bed.port_per_host(2).attach("--mode", "tc").serve())):
        before = programs_in_use(bed)
        assert "not this weir's" in bed.box.run(other, "status").stderr
        assert loaded(bed, other, "attach", "port1") == ["weir_batch"]
        expect_all_replaced(bed, before)
    assert bed.weir("showconf").stdout.count("mode = tc") == 2
    assert hooked(bed) == ["weir_batch"] * 2


@pytest.mark.long_variants
@pytest.mark.parametrize("there, back", [
    (ADD, DELETE), (DELETE, ADD),
    ("attach port0 port1 --mode generic".split(), "attach port0 port1 --mode auto".split())],
    ids=["to_xdp", "to_tc", "forcing"])
def test_a_job_goes_on_after_a_kill_that_nothing_has_repaired(bed, there, back):
    bed.port_per_host(2, gro=False).attach().serve().add_job(2)
    workers = joined(bed.workers(2, "-"))
    bed.stop_controller()
    if there is DELETE:
        bed.weir(*ADD)
    before = picture(bed)
    steps = find_steps(bed, [WEIR, *there])
    after = picture(bed)
    bed.weir(*back)
    # The steps that change an interface. Those that change only maps are in test_kills.py.
    for step in sample([step for step in steps if re.search("sendto|LINK|OBJ_PIN", step[2])], 3):
        assert kill_at(bed, [WEIR, *there], step)
        same_answer(workers, STEP)
        now = picture(bed)
        assert now in (before, after), step
        if now == after:
            bed.weir(*back)
    agreed(workers)
