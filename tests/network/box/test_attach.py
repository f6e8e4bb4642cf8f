"""Attaching and detaching, the pinned state, and the traffic that is not for Weir."""

import json
import socket
import struct

import pytest

from boxes import snapshot
from services import Raw
from testbed import BUILD, PATIENCE, WEIR


@pytest.mark.guest
@pytest.mark.parametrize("mode", ["native", "generic"])
def test_attach_twice_and_detach_without_a_trace(bed, mode):
    before = snapshot(bed.port_per_host(2))
    first = bed.ask("attach", "port0", "port1", "--mode", mode)
    assert bed.ask("attach", "port1", "port0") == first
    assert [row["mode"] for row in bed.ask("status")["interfaces"]] == [mode, mode]
    link = json.loads(bed.box.run("ip", "-j", "link", "show", "port0").stdout)[0]
    assert link["xdp"]["mode"] == {"native": 1, "generic": 2}[mode]
    assert (link["xdp"]["prog"]["id"] == first["interfaces"][0]["prog_id"]) == \
        (first["interfaces"][0]["hook"] == "direct")
    Raw(bed.add_job(2), *bed.hosts).echo()
    bed.weir("detach", "--all")
    assert snapshot(bed) == before
    bed.weir("detach", "--all")


@pytest.mark.guest
def test_one_attach_loads_one_program_which_outlasts_its_first_interface(bed):
    rows = bed.port_per_host(3).ask("attach", *bed.ports)["interfaces"]
    assert len({row["prog_id"] for row in rows}) == 1
    bed.weir("detach", "port0")
    bed.box.ip("link del port0")
    Raw(bed, *bed.hosts[1:]).echo()


@pytest.mark.long
def test_the_most_interfaces(bed):
    """The job's and the service's hosts are behind the last two."""
    spare = [f"{end}{number}" for number in range(127) for end in "ab"]
    bed.box.ip(*(f"link add {a} type veth peer name {b}" for a, b in zip(spare[::2], spare[1::2])))
    bed.box.run("prlimit", "--nofile=1024:", WEIR, "attach", *spare)
    bed.port_per_host(2).attach().serve().add_job(2)
    bed.box.ip("link add more type veth")
    assert "at most 256 interfaces" in bed.refusal("attach", "more")
    assert len(bed.ask("status")["interfaces"]) == 256
    bed.allreduce(2, "f32:sum:9999")
    Raw(bed, *bed.hosts).echo()
    bed.stop_controller()
    bed.weir("detach", "--all")
    assert "xdp" not in bed.box.run("ip", "link").stdout


@pytest.mark.smoke
def test_jobs_outlast_their_interfaces(bed):
    before = snapshot(bed.port_per_host(1))
    bed.attach().add_job(1)
    assert "kept" in bed.weir("detach", "port0").stderr
    bed.attach().serve().allreduce(1, "i32:sum:999")
    bed.weir("job", "del", "job")
    bed.weir("detach", "port0")
    assert snapshot(bed) == before and bed.box.controller.wait(timeout=PATIENCE) == 0


@pytest.mark.xdp
def test_status_says_what_is_really_there(bed):
    bed.port_per_host(3).attach()
    bed.box.ip("link set port0 xdp off", "link del port1", "link set port2 down")
    assert [(row["mode"], row["link"]) for row in bed.ask("status")["interfaces"]] == \
        [("detached", "up"), ("gone", None), ("native", "down")]
    assert [row["mode"] for row in bed.ask("attach", "port0")["interfaces"]] == ["native"] * 2
    elsewhere = bed.hosts[0].run(WEIR, "status", "--json").stdout
    assert json.loads(elsewhere)["interfaces"][0]["mode"] == "other-namespace"
    assert "namespace" in bed.hosts[0].run(WEIR, "detach", "--all", status=1).stderr


def test_state_outlives_its_namespace_only_until_detached(bed):
    bed.port_per_host(1).attach()
    bed.box.holder.kill()
    bed.box.holder.wait()
    bed.hosts[0].run(WEIR, "detach", "--all")
    assert not bed.pin_dir.exists()


@pytest.mark.long_variants
@pytest.mark.parametrize("already", [False, True])
def test_a_failed_attach_changes_nothing(bed, already):
    bed.port_per_host(3)
    bed.box.ip(f"link set port2 xdp obj {BUILD}/tests/tools/counter.bpf.o sec xdp")
    bed.box.ip("link add br0 type bridge")
    if already:
        bed.weir("attach", "port0", "--mode", "native")
    before = snapshot(bed)
    for words, cause in [(["port2", "--mode", "native"], "'count_packets' has it to itself"),
                         (["nowhere"], "no interface nowhere"), (["lo"], "not an Ethernet"),
                         (["br0", "--mode", "native"], "use --mode generic")]:
        assert cause in bed.refusal("attach", "port0", "port1", *words)
        assert snapshot(bed) == before


@pytest.mark.guest_wide
def test_offload_is_refused_without_a_card_and_for_jobs(bed):
    before = snapshot(bed.port_per_host(2))
    assert "nfp driver" in bed.refusal("attach", "port0", "--mode", "offload")
    assert snapshot(bed) == before
    bed.attach().add_job(2).weir("detach", *bed.ports)
    assert "cannot aggregate" in bed.refusal("attach", "port0", "--mode", "offload")


def test_instances_share_a_machine_but_no_interface(bed):
    bed.port_per_host(2).weir("attach", "port0", "--mode", "native")
    other = {"WEIR_PIN_DIR": f"{bed.bpffs}/other"}
    assert "other state" in bed.box.run(WEIR, "attach", "port0", status=1, **other).stderr
    bed.box.run(WEIR, "attach", "port1", **other)
    bed.box.run(WEIR, "detach", "--all", **other)
    assert [row["mode"] for row in bed.ask("status")["interfaces"]] == ["native"]


def test_a_folder_outside_bpffs_is_refused_and_untouched(bed, tmp_path):
    bed.port_per_host(1)
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/weir_notes").write_text("mine")
    for folder in [tmp_path, tmp_path / "new"]:
        refused = bed.box.run(WEIR, "attach", "port0", status=1, WEIR_PIN_DIR=folder)
        assert "mount -t bpf" in refused.stderr
        bed.box.run(WEIR, "detach", "--all", WEIR_PIN_DIR=folder)
    assert [path.name for path in tmp_path.rglob("*")] == ["maps", "weir_notes"]


def test_another_layout_version_is_refused(bed):
    config = bed.port_per_host(1).attach().pin_dir / "maps/weir_config"
    shown = json.loads(bed.box.run("bpftool", "-j", "map", "show", "pinned", config).stdout)
    bed.box.run("bpftool", "map", "update", "pinned", config, "key", 0, 0, 0, 0,
                "value", 99, *[0] * (shown["bytes_value"] - 1))
    for words in [["status"], ["attach", "port0"], ["job", "list"]]:
        assert "layout version 99" in bed.refusal(*words)


@pytest.mark.long_variants
@pytest.mark.parametrize("lost", ["maps/weir_ports", "maps/weir_slots", "progs/weir_finish"])
@pytest.mark.both_paths
def test_damaged_state_can_still_be_detached(bed, lost):
    before = snapshot(bed.port_per_host(1))
    (bed.attach().pin_dir / lost).unlink()
    assert "detach --all" in bed.refusal("status")
    bed.weir("detach", "--all")
    assert snapshot(bed) == before


def test_bpftool_shows_named_fields(bed):
    Raw(bed.one_armed(2).attach().add_job(3), *bed.hosts).echo()

    def show(*words):
        return json.loads(bed.box.run("bpftool", "map", *words).stdout)

    def first(name):
        return show("lookup", "pinned", bed.pin_dir / "maps" / name, "key", 0, 0, 0, 0)["value"]

    for pin in (bed.pin_dir / "maps").iterdir():
        about = show("-j", "show", "pinned", pin)
        assert about["name"] == pin.name and pin.name.startswith("weir_")
        assert about.get("btf_id") or about["type"].endswith(
            ("_of_maps", "sockarray", "sockmap", "ringbuf"))
    assert first("weir_jobs")["name"] == "job" and first("weir_jobs")["max_ranks"] == 3
    assert first("weir_services")["protocol"] == "WEIR_PROTOCOL_RAW"
    assert "arrived" in first("weir_slots")
    tables = show("-j", "lookup", "pinned", bed.pin_dir / "maps/weir_requests", "key", 0, 0, 0, 0)
    table, = struct.unpack("<I", bytes(int(byte, 16) for byte in tables["value"]))
    assert "client_id" in show("dump", "id", table)[0]["value"]["requests"][0]


def test_other_traffic_passes(bed):
    server, client = bed.port_per_host(2).attach().serve().hosts
    Raw(bed, server, client)
    client.run("ping", "-c", 1, "-s", 5000, client.box_addr)
    with bed.box.entered():
        listener = bed.stack.enter_context(socket.create_server(("", Raw.PORT)))
    client.tcp(client.box_addr, Raw.PORT).close()
    assert listener.accept()[1][0] == client.addr

    # Weir's own ports, on the way through to another host.
    bed.box.sysctl("ipv4/ip_forward", 1)
    for host in bed.hosts:
        host.ip(f"route add 198.18.0.0/16 via {host.box_addr}")
    for host, addr, port in [(bed.box, client.box_addr, 5001), (server, server.addr, Raw.PORT),
                             (server, server.addr, 9347)]:
        sock = host.udp(port)
        client.udp().sendto(b"WR" + bytes(4000), (addr, port))
        assert sock.recv(9000) == b"WR" + bytes(4000)
    assert not bed.drops()


def test_the_controller_takes_no_other_port_and_gives_up_its_last(bed):
    server, client = bed.port_per_host(2).attach().serve("--port", 7000).add_job(1).hosts
    worker = bed.worker(0, 1, "read", "i32:sum:9", WEIR_ADDR=f"{server.box_addr}:7000")
    assert worker.next() == "ok 0"
    bed.stop_controller()
    Raw(bed, server, client)
    assert "'raw' already listens" in bed.refusal("serve", "--port", Raw.PORT)

    sock = bed.serve().box.udp(7000)
    client.udp().sendto(b"mine", (client.box_addr, 7000))
    assert sock.recv(9) == b"mine"
    worker.go()
    worker.finish()
