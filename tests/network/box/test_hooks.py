"""Sharing the TC hooks with another tool whose program gives a final verdict, as Cilium's does."""

import os
import socket
import struct
from pathlib import Path

import pytest

import maps
from boxes import TCX, has_tcx, snapshot, tc_programs
from findings import Doctor
from services import Local, needs_two_cpus
from testbed import BUILD, WEIR, agreed, joined, read_line, same_answer, wait_until

FIRST = 1 << 3  # BPF_F_BEFORE
CALLS = 30
STEP = f"f32:sum:4000:{CALLS}"


class OtherTool:
    def __init__(self, bed):
        self.box, self.pins = bed.box, Path(bed.bpffs, "other")
        self.program = self.pins / "program"
        self.pins.mkdir()
        self.box.run("bpftool", "prog", "load", BUILD / "tests/tools/verdict.bpf.o", self.program,
                     "pinmaps", self.pins)

    def go_first(self, port, sides=TCX):
        for side in sides:
            if has_tcx():
                self.go_first_on_tcx(port, side)
            else:
                self.box.run("tc", "-batch", "-", text=(
                    f"qdisc replace dev {port} clsact\n"
                    f"filter add dev {port} {side} pref 1 bpf da pinned {self.program}\n"))

    def go_first_on_tcx(self, port, side):
        fd = maps.checked(maps.libbpf.bpf_obj_get(bytes(self.program)))
        with self.box.entered():
            ifindex = socket.if_nametoindex(port)
            maps.libbpf.bpf_prog_detach2(fd, ifindex, TCX[side])
            maps.checked(maps.libbpf.bpf_prog_attach(fd, ifindex, TCX[side], FIRST))
        os.close(fd)

    def accepted(self):
        with maps.pinned(self.pins / "accepted") as one:
            return struct.unpack("Q", one.get(maps.index(0)))[0]


@pytest.mark.guest_wide
def test_a_job_runs_ahead_of_it_and_stays_there(bed):
    other = OtherTool(bed.port_per_host(2))
    for port in bed.ports:
        other.go_first(port, ["ingress"])
    before = snapshot(bed)
    workers = joined(bed.attach().serve().add_job(2).workers(2, "-"))
    accepted = other.accepted()
    assert accepted, "what is not Weir's, such as a join, goes on to the other program"
    same_answer(workers, STEP)
    assert other.accepted() - accepted < CALLS, "what Weir has added goes no further"
    assert tc_programs(bed.box, "port0")[0] == "weir_batch"

    other.go_first("port0", ["ingress"])
    same_answer(workers, STEP)
    bed.box.wait_for_log("port0: moved weir_batch ahead of another tool's TC program")
    agreed(workers)
    bed.stop_controller()
    bed.weir("detach", "--all")
    assert not has_tcx() or snapshot(bed) == before


@pytest.mark.guest_wide
@needs_two_cpus
def test_a_local_service_gets_its_replies_and_the_doctor_names_the_program(bed):
    other = OtherTool(bed.port_per_host(1))
    other.go_first("port0")
    local = Local(bed.attach(), shared=False).add()
    assert local.steers() and other.accepted() >= 8 and bed.box.packets("replies") == 4

    other.go_first("port0", ["egress"])
    assert not local.works()
    Doctor(bed.box).cure("filter_order", "warning", "'accept_all'" if has_tcx() else "port0")
    assert local.works()


def test_boxes_on_one_interface_go_ahead_of_it_but_not_of_each_other(bed):
    other = OtherTool(bed.port_per_host(1))
    box = bed.attach().serve().box
    launch = box.start(WEIR, "run", "--", "sh", "-c", "echo up; read _; true", RANK=0, WORLD_SIZE=2,
                       MASTER_ADDR=bed.hosts[0].box_addr, MASTER_PORT=1234, WEIR_KEY="key")
    assert read_line(launch) == "up"
    for _ in range(2):
        other.go_first("port0", ["ingress"])
        wait_until(lambda: tc_programs(box, "port0")[:2] == ["weir_batch"] * 2, "both to move")
    wait_until(lambda: box.log().count("moved") >= 2, "the log")
    assert box.log().count("moved") == 2 and "filter_order" not in Doctor(box).troubles()
