"""What needs the dispatcher, netem, VLANs, bonding or netkit, which the guests' kernels have."""

import json
import os
import socket
import struct

import pytest

from boxes import load_other
from services import Raw
from traffic import both_jobs
from workers import ROUTINE_DROPS, VARIED

pytestmark = [pytest.mark.guest, pytest.mark.guest_only]


def other_count(bed):
    dump = bed.box.run("bpftool", "map", "dump", "name", "other_counter").stdout
    maps = json.loads(dump)
    return (maps[-1]["elements"] if "elements" in maps[-1] else maps)[0]["value"]


@pytest.mark.parametrize("weir_first", [True, False])
@pytest.mark.xdp
def test_sharing_an_interface_through_the_dispatcher(bed, weir_first, other_weir):
    bed.one_armed(2)
    # Whichever is loaded first also runs first.
    if weir_first:
        load_other(bed.attach(), 90)
    else:
        load_other(bed, 10)
        bed.attach()
    if weir_first:
        assert "have been replaced" in bed.box.run(other_weir, "attach", "port0").stderr
    interface, = bed.ask("status")["interfaces"]
    assert (interface["hook"], interface["other_programs"]) == ("dispatcher", 1)
    both_jobs(bed)
    added = bed.box.packets("contributions")
    assert (other_count(bed) < added) == weir_first

    bed.weir("detach", "--all")
    listing = bed.box.run("xdp-loader", "status", "port0").stdout
    assert "count_packets" in listing and "weir" not in listing
    before = other_count(bed)
    bed.hosts[0].run("ping", "-c", 3, "-i", 0.01, bed.hosts[0].box_addr)
    assert other_count(bed) >= before + 3


@pytest.mark.both_paths
def test_netem_with_four_cpus_contending(bed):
    assert len(os.sched_getaffinity(0)) >= 4
    steps = ["f32:sum:40000:2", "i32:sum:40000", "f32:avg:5:0:10"]
    bed.one_armed(4)
    # A queue for each CPU, so that they really do meet in the slots.
    for host, device in [(bed.box, "port0"), (bed.switch, "box")]:
        host.run("ethtool", "-L", device, "rx", 4, "tx", 4)
    bed.attach().serve().add_job(4, "--slots", 16)
    clean = bed.allreduce(4, *steps)
    for host in bed.hosts:
        for side, device in [(host, "eth0"), (bed.switch, host.name)]:
            side.run("ethtool", "-K", device, "tx-udp-segmentation", "off")
            side.run("tc", "qdisc", "add", "dev", device, "root", "netem", "delay", "3ms", "2ms",
                     "reorder", "25%", "duplicate", "15%", "loss", "3%")
    assert bed.allreduce(4, *steps, PIN_TO_RANK=1) == clean
    assert bed.drops()["duplicate"]
    assert all(bed.contributions_by_cpu()[:4])


def test_netem_never_crosses_replies(bed):
    server, client = bed.one_armed(2).attach().hosts
    raw = Raw(bed, server, client)
    for host in bed.hosts:
        host.run("tc", "qdisc", "add", "dev", "eth0", "root", "netem", "delay", "3ms", "2ms",
                 "reorder", "25%", "duplicate", "15%")
    waiting = {raw.send(body=b"%d" % i) for i in range(20)}
    asked, echoed = set(waiting), set()
    while len(echoed) < len(asked):
        index, datagram, sender = raw.take()
        raw.queues[index].sendto(datagram, sender)
        echoed.add(datagram[5:])
    while waiting:
        reply = raw.sock.recv(99)
        assert reply in asked
        waiting.discard(reply)


def with_vlans(bed):
    """Two hosts have a VLAN each, and the third has none."""
    bed.one_armed(3)
    for vlan, host in [(10, bed.hosts[0]), (20, bed.hosts[1])]:
        host.addr, host.box_addr = bed.address(vlan, 1), bed.address(vlan, 254)
        for side, device, addr in [(host, "eth0", host.addr), (bed.box, "port0", host.box_addr)]:
            side.ip(f"link add link {device} name v{vlan} up type vlan id {vlan}")
            side.add_addr(addr, f"v{vlan}")
    return bed


def test_tc_sees_vlans_whatever_the_offloads(bed):
    assert "notes" not in with_vlans(bed).ask("attach", "port0") and bed.modes() == ["tc"]
    bed.serve().add_job(3)
    aside = bed.allreduce(3, "f32:sum:100000")
    bed.switch.run("ethtool", "-K", "box", "txvlan", "off")
    assert bed.allreduce(3, "f32:sum:100000") == aside
    packets = bed.ask("status")["packets"]
    assert packets["batches"] and packets["retries"] < packets["results"] / 4


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_vlans_and_untagged_hosts_on_one_port(bed, mode):
    assert "txvlan off" in with_vlans(bed).ask("attach", "port0", "--mode", mode)["notes"][0]
    bed.switch.run("ethtool", "-K", "box", "txvlan", "off")
    assert "notes" not in bed.ask("attach", "port0")

    both_jobs(bed)
    for server, client in [(2, 0), (1, 0)]:
        bed.weir("service", "del", "raw")
        raw = Raw(bed, bed.hosts[server], bed.hosts[client])
        raw.echo()
        raw.echo(body=bytes(3000))


@pytest.mark.parametrize("bond_mode", ["active-backup", "balance-xor xmit_hash_policy layer3+4"])
def test_a_bond(bed, bond_mode):
    bed.new_switch()
    for side in [bed.box, bed.switch]:
        side.ip(f"link add bond0 type bond miimon 100 mode {bond_mode}")
    for number in range(2):
        port = bed.box.plug(bed.switch, f"leg{number}")
        for side, device in [(bed.box, port), (bed.switch, f"leg{number}")]:
            side.ip(f"link set {device} down", f"link set {device} master bond0")
    bed.switch.ip("link set bond0 up master br0")
    bed.box.ip("link set bond0 up")
    bed.box.add_addr(bed.address(0, 254), "bond0")
    for number in range(1, 3):
        host = bed.new_host(bed.address(0, number), bed.address(0, 254))
        bed.plug_switch(host)
        host.add_addr(host.addr, "eth0")

    assert "attach to bond0" in bed.refusal("attach", "port0")
    assert bed.ask("attach", "bond0")["interfaces"][0]["mode"] == "native"
    raw = both_jobs(bed)
    raw.echo(body=bytes(3000))
    bed.box.ip("link set port0 down")
    bed.allreduce(2, "f32:sum:50000")
    raw.echo()


def add_netkit(box, name, mode):
    """Its peer is nk0. Debian's ip cannot set a netkit's mode, so this is its netlink request."""
    def attribute(kind, value):
        return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)

    ifname, linkinfo, info_kind, info_data, netkit_mode = 3, 18, 1, 2, 5
    newlink, create_and_answer = 16, 0x605
    data = attribute(netkit_mode, struct.pack("I", ["l2", "l3"].index(mode)))
    body = bytes(16) + attribute(ifname, name.encode() + b"\0") + \
        attribute(linkinfo, attribute(info_kind, b"netkit\0") + attribute(info_data, data))
    with box.entered(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as sock:
        sock.send(struct.pack("IHHII", 16 + len(body), newlink, create_and_answer, 0, 0) + body)
        assert struct.unpack_from("i", sock.recv(4096), 16) == (0,)


@pytest.mark.parametrize("mode", ["l2", "l3"])
def test_netkit_gets_tc(bed, mode):
    if os.uname().release.startswith("6.1."):
        pytest.skip("needs netkit")
    for net in range(2):
        host, port = bed.new_host(bed.address(net, 1), bed.address(net, 254)), f"port{net}"
        add_netkit(bed.box, port, mode)
        bed.box.ip(f"link set {port} up", f"link set nk0 netns {host.netns} name eth0")
        bed.box.add_addr(host.box_addr, port)
        bed.box.ports.append(port)
        host.ip("link set eth0 up")
        host.add_addr(host.addr, "eth0")
    assert bed.attach().modes() == ["tc", "tc"]
    bed.serve().add_job(2).allreduce(2, *VARIED)
    assert bed.box.packets("batches") and set(bed.drops()) <= ROUTINE_DROPS
