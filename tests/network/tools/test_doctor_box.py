"""weir doctor on a box: each thing is broken, found, and mended by the command that it prints."""

import json
import os
import platform
from pathlib import Path

import pytest

from boxes import snapshot, take_filters_off
from findings import Doctor, as_nobody
from services import Raw, add_service
from testbed import BUILD, WEIR, joined, wait_until

COUNTER = BUILD / "tests/tools/counter.bpf.o"
DRIVERS_TELL = tuple(map(int, platform.release().split(".")[:2])) >= (6, 3)


def with_a_service(bed):
    """Attaches one more port and adds a service, so that any other interface would need XDP."""
    bed.port_per_host(1).weir("attach", bed.ports[-1])
    bed.weir("service", "add", "one", "--listen", f"{bed.hosts[-1].box_addr}:53",
             "--protocol", "dns")
    return bed


@pytest.mark.smoke
def test_a_sound_box_has_nothing_wrong_and_is_left_as_it_was(bed):
    doctor, before = Doctor(bed.box), snapshot(bed.port_per_host(2))
    assert doctor.troubles() == {"state": "warning"} and snapshot(bed) == before
    assert {one["subject"] for one in doctor.findings() if one["check"] == "mtu"} == {*bed.ports}
    Doctor(bed.box, *bed.ports).cure("state", "warning", "nothing is attached")
    doctor.cure("controller", "warning")
    Raw(bed.add_job(2), *bed.hosts)
    wait_until(lambda: bed.ask("status")["interfaces"][0]["results"] == "merged", "the filters")
    before, findings = snapshot(bed), doctor.findings()
    assert snapshot(bed) == before and {one["status"] for one in findings} == {"ok"}
    assert {one["check"] for one in findings} == {
        "kernel", "privileges", "bpffs", "state", "controller", "build", "link", "attached",
        "other_programs", "mode", "lro", "gro", "mtu", "peer_gro", "vlan_offload", "neighbours",
        "bandwidth", "service", "drops"}
    bed.weir("doctor", "--strict")
    bed.stop_controller()
    doctor.cure("controller", "failure", "no worker can join")


def test_the_text_has_what_the_json_has(bed):
    bed.port_per_host(1, gro=False).box.ip("link set port0 down")
    done, findings = bed.weir("doctor", "port0", status=1), Doctor(bed.box, "port0").findings()
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines == [line for one in findings for line in
                     [f"{one['status']} {one['check']} {one['message']}",
                      *([f"fix: {one['fix']}"] if one["fix"] else [])]]
    assert done.stderr == "weir: this box has 1 failure and 1 warning\n"
    bed.box.ip("link set port0 up")
    bed.weir("doctor")
    assert "0 failures" in bed.refusal("doctor", "--strict")


@pytest.mark.parametrize("status, cause, words", [
    (1, "no interface nowhere", "nowhere"), (1, "not an Ethernet", "lo"),
    (2, "are for a box", "lo --job job"), (2, "are for a box", "--role box --addr here"),
    (2, "box, worker", "--role judge"), (2, "such as 25gbit", "--worker-rate fast"),
    (2, "from 1ms", "--timeout 0s")])
def test_bad_arguments(bed, status, cause, words):
    done = bed.weir("doctor", *words.split(), status=status)
    assert cause in done.stderr and not done.stdout


def test_a_kernel_is_judged_by_its_features_and_not_by_its_version(bed):
    old = "setarch", "--uname-2.6", WEIR
    Doctor(bed.port_per_host(1).box, weir=old).find("kernel", "ok", "Linux 2.6")
    bed.box.run(*old, "attach", "port0")
    bed.weir("detach", "--all")
    lacking = "strace", "-o", "/dev/null", "-e", "bpf", "-e", "inject=bpf:error=EINVAL", WEIR
    missing, env = "lacks BPF programs of type xdp", {"ASAN_OPTIONS": "detect_leaks=0"}
    Doctor(bed.box, weir=lacking, **env).find("kernel", "failure", missing)
    assert missing in bed.box.run(*lacking, "attach", "port0", status=1, **env).stderr


@pytest.fixture
def as_nic(bed, tmp_path):
    """Gives the variables under which weir takes the bed's one port for that NIC."""
    library = tmp_path / "nic.so"
    bed.port_per_host(1).box.run("cc", "-shared", "-fPIC", "-o", library,
                                 Path(__file__).with_name("nic_stand_in.c"), "-lmnl")
    return lambda nic, **more: {"LD_PRELOAD": library, "NIC": nic, **more,
                                "ASAN_OPTIONS": "verify_asan_link_order=0"}


def test_channels_and_the_flow_hash_are_read_from_the_device(bed, as_nic):
    def fixes(nic, **more):
        return {one["check"]: one["fix"]
                for one in Doctor(bed.box, **as_nic(nic, **more)).findings()
                if one["check"] in ("channels", "flow_hash")}

    assert fixes("ena combined 8 ports") == {"channels": "ethtool -L port0 combined 4"}
    assert fixes("gve split 8 ports") == (
        {"channels": "ethtool -L port0 rx 4 tx 4"} if DRIVERS_TELL else {})
    assert fixes("gve split 8 ports", NIC_OLD_KERNEL="1") == {}
    assert "channels" in fixes("ena combined 8 ports", NIC_OLD_KERNEL="1")
    assert fixes("ena combined 4 ports") == fixes("any combined 1 addresses") == {}
    assert fixes("any combined 8 addresses") == {"flow_hash": " && ".join(
        f"ethtool -N port0 rx-flow-hash udp{version} sdfn" for version in (4, 6))}
    notes = bed.box.run(WEIR, "attach", "port0", **as_nic("ena combined 8 addresses")).stderr
    assert "ethtool -L port0 combined 4 && weir attach port0" in notes and "udp4 sdfn" in notes

    # A driver that sends on the queue of the CPU's number needs as many as there are CPUs.
    cpus = os.sysconf("SC_NPROCESSORS_ONLN")
    for channels, faults in (cpus - 1, "few_channels"), (cpus, "none"):
        result = json.loads(bed.box.run(WEIR, "attach", "port0", "--mode", "native", "--json",
                                        **as_nic(f"mlx5_core combined {channels} ports")).stdout)
        assert result["interfaces"][0]["faults"] == faults
        # The stand-in has at most eight.
        assert (f"-L port0 combined {cpus}" in str(result.get("notes"))) == (channels < cpus <= 8)


@pytest.mark.xdp
def test_an_attach_knows_the_drivers_that_cannot_redirect(bed, as_nic):
    def faults(driver, **more):
        result = bed.box.run(WEIR, "attach", "port0", "--mode", "native", "--json",
                             **as_nic(f"{driver} combined 8 ports", **more))
        return json.loads(result.stdout)["interfaces"][0]["faults"]

    for driver in "ixgbevf", "nfp", "nfp_netvf", "nicvf":
        assert faults(driver, NIC_OLD_KERNEL="1") == "no_redirect,no_transmit", driver
    assert faults("mlx4_en", NIC_OLD_KERNEL="1") == "no_transmit"
    assert faults("ixgbe", NIC_OLD_KERNEL="1") == "none"
    # The veth beneath says that it can redirect, as an nfp does.
    assert "no_redirect" in faults("nfp")


@pytest.mark.xdp
def test_an_attach_keeps_an_old_virtio_net_from_dropping_large_frames(bed, as_nic):
    fits = os.sysconf("SC_PAGE_SIZE") - 590
    attach = WEIR, "attach", "port0", "--mode", "native"
    env = as_nic("virtio_net combined 8 ports", NIC_OLD_KERNEL="1")
    bed.box.ip(f"link set port0 mtu {fits + 1}")
    assert "would drop the largest frames" in bed.box.run(*attach, status=1, **env).stderr
    bed.box.ip(f"link set port0 mtu {fits}")
    bed.box.run(*attach, **env)


def test_an_attach_foresees_that_striding_queues_hide_frames(bed, as_nic):
    fits = os.sysconf("SC_PAGE_SIZE") - 598
    for mtu, striding, faults in (fits, "on", "none"), (fits + 1, "on", "hidden"), \
            (fits + 1, "off", "none"):
        bed.box.ip(f"link set port0 mtu {mtu}")
        result = json.loads(bed.box.run(
            WEIR, "attach", "port0", "--json",
            **as_nic("mlx5_core combined 8 ports", NIC_STRIDING=striding)).stdout)
        assert result["interfaces"][0]["faults"] == faults
        assert ("port0 rx_striding_rq off" in str(result.get("notes"))) == (faults == "hidden")


@pytest.mark.xdp
def test_without_root_it_checks_what_it_can(bed):
    bed.port_per_host(1).attach().box.ip("link set port0 mtu 1000")
    doctor = Doctor(bed.box, weir=as_nobody(bed))
    assert doctor.troubles() == {"privileges": "warning", "mtu": "failure"}
    for check in "kernel", "state", "other_programs", "peer_gro":
        assert doctor.find(check, "not-checked")["fix"] == "sudo weir doctor"
    Doctor(bed.box, weir=("unshare", "--map-root-user", WEIR)).find("privileges", "failure")


def test_no_bpffs(bed, tmp_path):
    folder = tmp_path / "it's here"
    doctor = Doctor(bed.port_per_host(1).box, WEIR_PIN_DIR=folder)
    bed.stack.callback(bed.box.run, "umount", folder)
    doctor.cure("bpffs", "failure", "not on a BPF file system")
    doctor.cure("state", "warning", IFACE="port0")
    bed.box.run(WEIR, "detach", "--all", WEIR_PIN_DIR=folder)


def test_a_state_that_is_damaged_unfinished_or_elsewhere(bed):
    def change_config(offset, byte):
        config = bed.pin_dir / "maps/weir_config"
        dump = bed.box.run("bpftool", "-j", "map", "dump", "pinned", config).stdout
        value = json.loads(dump)[0]["value"]
        value[offset] = byte
        bed.box.run("bpftool", "map", "update", "pinned", config, "key", 0, 0, 0, 0,
                    "value", *value)

    doctor = Doctor(bed.port_per_host(1).attach().box)
    (bed.pin_dir / "maps/weir_slots").unlink()
    doctor.cure("state", "failure", "has lost weir_slots", IFACE="port0")
    change_config(36, 1)  # unsettled
    doctor.find("state", "warning", "unfinished")
    doctor.cure("state", "warning", "unfinished")
    change_config(0, 99)
    doctor.find("state", "failure", "layout version 99")
    change_config(0, 2)
    elsewhere = Doctor(bed.hosts[0])
    elsewhere.apply(elsewhere.find("state", "failure", "another network namespace"))
    bed.box.holder.kill()
    bed.box.holder.wait()
    elsewhere.cure("state", "failure", "which is gone")


def test_programs_of_another_build(bed, other_weir):
    bed.port_per_host(1).box.run(other_weir, "attach", "port0")
    Doctor(bed.box).cure("build", "warning", "not this weir's")


def test_interfaces_that_are_down_detached_or_gone(bed):
    doctor = Doctor(bed.port_per_host(4).box)
    bed.weir("attach", *bed.ports[:3], "--mode", "native")
    Doctor(bed.box, "port3").cure("attached", "warning", "not attached to port3")
    bed.box.ip("link set port0 xdp off", "link del port1", "link set port2 down")
    bed.hosts[3].ip("link set eth0 down")
    doctor.cure("attached", "warning", "port1 was attached")
    doctor.cure("attached", "failure", "off port0")
    doctor.cure("link", "failure", "port2 is down")
    doctor.cure("link", "failure", "port3 has no carrier", bed.hosts[3], IFACE="eth0")
    assert doctor.troubles() == {"controller": "warning"}


def test_generic_mode_and_a_lost_filter(bed):
    doctor = Doctor(bed.port_per_host(1).attach("--mode", "generic").box)
    take_filters_off(bed.box, "port0")
    doctor.cure("filter", "failure")
    doctor.cure("mode", "warning", "generic mode")
    doctor.find("mode", "ok", "is in tc mode")


@pytest.mark.guest_wide
def test_a_driver_without_xdp(bed):
    bed.port_per_host(1).box.ip("link add br0 up type bridge", "link set port0 master br0")
    Doctor(bed.box).find("mode", "ok", "port0 would be in tc mode")
    doctor = Doctor(with_a_service(bed).box, "port0")
    if not DRIVERS_TELL:
        doctor.find("mode", "not-checked", "port0")
        return
    doctor.find("mode", "ok", "port0 has native XDP")
    bed.weir("attach", "br0")
    Doctor(bed.box).cure("mode", "warning", "br0 has no XDP", IFACE="port0")


@pytest.mark.xdp
def test_mtus(bed):
    doctor = Doctor(bed.port_per_host(2).attach().box)
    bed.box.ip("link set port0 mtu 1000")
    doctor.cure("mtu", "failure", "too small")
    bed.box.ip("link set port1 mtu 3000")
    assert "has risen" in bed.ask("status")["notes"][0]
    doctor.cure("mtu", "warning", "port0 has MTU 1500 and another interface 3000")
    doctor.cure("mtu", "warning", "has risen")
    assert "mtu" not in doctor.troubles()


@pytest.mark.xdp
def test_gro_at_both_ends_of_a_veth(bed):
    doctor = Doctor(bed.port_per_host(1, gro=False).box)
    assert doctor.troubles() == {"state": "warning"}
    bed.attach().add_job(1)
    finding = doctor.find("peer_gro", "warning", "through TC")
    assert bed.ask("status")["notes"] == [f"{finding['message']}; run '{finding['fix']}'"]
    bed.hosts[0].run("ethtool", "-K", "eth0", "gro", "on")
    doctor.cure("peer_gro", "warning", "still sends through TC")
    bed.hosts[0].run("ethtool", "-K", "eth0", "gro", "off")
    doctor.cure("peer_gro", "failure", "is lost")
    doctor.cure("gro", "warning")
    assert doctor.troubles() == {"controller": "failure"}
    bed.serve().allreduce(1, "i32:sum:999")


def test_a_name_is_quoted_in_a_command(bed):
    bed.box.ip("link add a;b up type veth peer name $c", "link set $c up")
    doctor = Doctor(bed.box, "a;b")
    doctor.cure("state", "warning")
    bed.weir("attach", "a;b", "--mode", "native")
    doctor.cure("peer_gro", "warning")


@pytest.mark.long_variants
@pytest.mark.parametrize("mode", ["xdp", "xdpgeneric"])
def test_another_xdp_program(bed, mode):
    doctor = Doctor(bed.port_per_host(1).box, "port0")
    bed.box.ip(f"link set port0 {mode} obj {COUNTER} sec xdp")
    doctor.find("other_programs", "ok", "Weir gets at TC what it passes")
    with_a_service(bed)
    doctor.cure("other_programs", "failure", "'count_packets' has it to itself")
    other = f"{bed.bpffs}/other"
    bed.box.run(WEIR, "attach", "port0", WEIR_PIN_DIR=other)
    doctor.cure("other_programs", "failure", "a Weir with other state", OTHER_DIR=other)
    bed.attach()


def test_servers_that_cannot_be_reached(bed):
    def add_server(name, addr):
        add_service(bed, name, "weir", f"{client.box_addr}:{next(ports)}", f"{addr}:6000-6003")

    client, server = bed.port_per_host(2).attach().serve().hosts
    doctor, ports = Doctor(bed.box), iter(range(5000, 5009))
    add_server("here", server.addr)
    bed.weir("detach", "port1")
    doctor.cure("neighbours", "failure", "port1, where Weir is not attached")
    bed.box.ip(f"route add unreachable {server.addr}")
    doctor.find("neighbours", "failure", "no route")
    bed.box.ip(f"route del {server.addr}")
    server.ip("link set eth0 arp off")
    bed.box.ip("neigh flush dev port1")
    wait_until(lambda: "neighbours" in doctor.troubles(), "the controller to ask")
    doctor.cure("neighbours", "failure", f"{server.addr} does not answer ARP")
    assert not bed.list("backend")


def test_a_parent_that_does_not_answer(bed):
    parent, = bed.port_per_host(1).attach().hosts
    parent.ip("link set eth0 arp off")
    bed.add_job(2, "--parent", parent.addr).box.ip("neigh flush dev port0")
    doctor = Doctor(bed.box)
    assert doctor.find("neighbours", "not-checked")["fix"] == f"ping -c 1 {parent.addr}"
    assert not bed.box.run("ip", "-4", "neigh").stdout
    bed.box.udp().sendto(b"", (parent.addr, 9))
    mac = json.loads(parent.run("ip", "-j", "link", "show", "eth0").stdout)[0]["address"]
    doctor.cure("neighbours", "failure", "the parent of job job", MAC=mac)


def test_too_little_bandwidth(bed):
    """A veth says that it has 10 Gbit/s."""
    bed.one_armed(4, boxes=2).attach().serve().add_job(4)
    doctor = Doctor(bed.box)
    idle = doctor.find("bandwidth", "warning", "25% of the bandwidth that job job's 4 ranks")
    assert "2.9 times as fast" in idle["message"] and idle["fix"].endswith("BOX3,BOX4")
    Doctor(bed.box, "--worker-rate", "2.5gbit").find("bandwidth", "ok", "has the bandwidth")
    Doctor(bed.box, "--worker-rate", "2.8gbit").find("bandwidth", "ok", "89%")
    Doctor(bed.box, "--worker-rate", "3.6gbit").find("bandwidth", "warning", "69%")

    workers = joined(bed.workers(2, "-"))
    finding = doctor.find("bandwidth", "warning", "50% of the bandwidth that job job's 2 members")
    for worker in workers:
        worker.finish()
    striped = Doctor(bed.hosts[0])
    striped.apply(finding, bed.hosts[0], BOX1=bed.boxes[0].addr, BOX2=bed.boxes[1].addr)
    joined(bed.workers(2, "-", **striped.env))
    assert not doctor.troubles()


@pytest.mark.guest
@pytest.mark.guest_only
def test_what_only_a_guest_can_break(bed):
    doctor = Doctor(with_a_service(bed.port_per_host(2)).box, "port0")
    bed.box.ip("link add link port0 name v10 up type vlan id 10")
    doctor.cure("vlan_offload", "failure", "port0")

    bed.box.ip("link add bond0 type bond")  # which has LRO for as long as it has no members
    Doctor(bed.box, "bond0").cure("lro", "warning")
    bed.box.ip("link set port1 down", "link set port1 master bond0",
               "link add link bond0 name v20 type vlan id 20")
    Doctor(bed.box, "bond0").cure("vlan_offload", "failure", "port1")

    bed.box.run("xdp-loader", "load", "--mode", "skb", "port0", COUNTER)
    bed.weir("attach", "port0")
    doctor.find("other_programs", "ok", "which Weir can share")
    doctor.cure("mode", "warning", "'count_packets' keeps port0 in generic mode")

    bed.box.ip("link add nic mtu 9000 up type dummy")
    bed.add_job(2).weir("attach", "nic")
    doctor = Doctor(bed.box)
    doctor.find("bandwidth", "not-checked", "nic does not say")
    if not DRIVERS_TELL:
        doctor.cure("mtu", "warning", "may be above its driver's limit")
