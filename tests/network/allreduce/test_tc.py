"""Allreduce at TC, where packets come and go in batches, and what may befall those."""

import socket
import struct

import pytest

from relay import ANSWER, join_packet
from testbed import chain, joined, same_answer
from workers import ROUTINE_DROPS, VARIED

STEPS = ["f32:sum:200000:2", "i32:avg:100000"]
UDP_SEGMENT = 103


def expect_batches(bed):
    packets = bed.ask("status")["packets"]
    assert bed.modes() == ["tc"] * len(bed.ports)
    assert packets["batches"] and packets["retries"] < packets["results"] / 4


def as_if_on_a_wire(bed, gro):
    """Packets reach the box one by one and with real checksums, which only GRO verifies."""
    for host in bed.hosts:
        host.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    bed.switch.run("ethtool", "-K", "box", "tx", "off")
    bed.box.run("ethtool", "-K", "port0", "gro", "on" if gro else "off")


@pytest.mark.smoke
@pytest.mark.guest
@pytest.mark.parametrize("ipv6", [False, True])
def test_sums_with_the_interfaces_as_linux_makes_them(make_bed, wiring, ipv6):
    bed = wiring(make_bed(ipv6=ipv6), 4, gro=False).attach().serve().add_job(4)
    bed.allreduce(4, *VARIED)
    expect_batches(bed)
    assert set(bed.drops()) <= ROUTINE_DROPS


def test_bits_are_those_of_xdp(bed):
    at_tc = bed.one_armed(3).attach().serve().add_job(3).allreduce(3, *VARIED)
    assert bed.allreduce(3, *VARIED, IP_OPTIONS=1) == at_tc
    assert bed.attach("--mode", "native").allreduce(3, *VARIED) == at_tc


@pytest.mark.parametrize("way, hook", [("dport", "output"), ("sport", "input")])
def test_whole_batches_are_lost(bed, way, hook):
    clean = bed.port_per_host(3, gro=False).attach().serve().add_job(3).allreduce(3, *STEPS)
    for host in bed.hosts:
        host.drop(f"udp {way} 9347 meta length > 3000 numgen inc mod 5 0 counter", hook)
    assert bed.allreduce(3, *STEPS) == clean
    assert "counter packets 0 " not in bed.hosts[0].run("nft", "list", "ruleset").stdout


@pytest.mark.guest_wide
def test_gro_makes_batches_again_of_what_a_wire_has_split(bed):
    clean = bed.one_armed(2).attach().serve().add_job(2).allreduce(2, *STEPS)
    before = bed.box.packets("batches")
    as_if_on_a_wire(bed, gro=True)
    for host in bed.hosts:
        host.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "on")
    assert bed.allreduce(2, *STEPS) == clean
    assert bed.box.packets("batches") > before


@pytest.mark.guest_wide
@pytest.mark.parametrize("gro", [False, True])
def test_damage_on_a_wire_is_caught(bed, gro):
    clean = bed.one_armed(2).attach().serve().add_job(2).allreduce(2, *STEPS)
    as_if_on_a_wire(bed, gro)
    # The damage must come after the checksum is made.
    bed.hosts[0].run("ethtool", "-K", "eth0", "tx", "off")
    bed.switch.nft(chain("udp dport 9347 udp length > 1000 numgen inc mod 10 0 "
                         "@th,4096,32 set 0x12345678", "ingress device host0"))
    assert bed.allreduce(2, *STEPS) == clean
    assert bed.drops()["bad_check"] > 10


def test_checks_are_sent_again_once_the_path_needs_them(bed):
    workers = joined(bed.one_armed(2).attach().serve().add_job(2).workers(2, "-"))
    same_answer(workers, STEPS[0])
    assert "unchecked" not in bed.drops()
    as_if_on_a_wire(bed, gro=False)
    same_answer(workers, STEPS[0])
    lost = bed.drops()["unchecked"]
    same_answer(workers, STEPS[0])
    assert bed.drops()["unchecked"] == lost


def test_the_controller_answers_each_join_of_a_batch(sites):
    sock = sites.port_per_host(1).serve().add_job(1).hosts[0].connect(9347)
    joins = [join_packet()[:8] + bytes([number]) * 8 + join_packet()[16:] for number in (1, 2, 3)]
    sock.sendmsg(joins, [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", len(joins[0])))])
    answers = [sock.recv(4096) for _ in joins]
    assert [(one[3], one[8:16]) for one in answers] == [(ANSWER, one[8:16]) for one in joins]
