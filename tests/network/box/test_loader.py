"""The weir command: attaching, pinned state, and what it says when it cannot do something."""

import json
import re
import socket
import struct

import pytest

from services import Raw
from testbed import BUILD, PATIENCE, WEIR, WORKER, wait_until


def snapshot(bed):
    """All that a command could have changed."""
    pins = bed.box.run("find", bed.bpffs, "-mindepth", 1, "-not", "-name", "*.debug").stdout
    links = re.sub(r"(?m)^\s+link/.*", "", bed.box.run("ip", "link").stdout)
    links = re.sub(r"<[A-Z_,-]*>|state \w+", "", links)
    status = json.loads(bed.weir("status", "--json", status=None).stdout)
    status.pop("packets", None)
    return sorted(pins.split()), links, bed.box.run("tc", "qdisc").stdout, status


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


def test_jobs_outlast_their_interfaces(bed):
    before = snapshot(bed.port_per_host(1))
    bed.attach().add_job(1)
    assert "kept" in bed.weir("detach", "port0").stderr
    bed.attach().serve().allreduce(1, "i32:sum:999")
    bed.weir("job", "del", "job")
    bed.weir("detach", "port0")
    assert snapshot(bed) == before and bed.box.controller.wait(timeout=PATIENCE) == 0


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


@pytest.mark.parametrize("already", [False, True])
def test_a_failed_attach_changes_nothing(bed, already):
    bed.port_per_host(3)
    bed.box.ip(f"link set port2 xdp obj {BUILD}/tests/tools/counter.bpf.o sec xdp")
    bed.box.ip("link add br0 type bridge")
    if already:
        bed.weir("attach", "port0")
    before = snapshot(bed)
    for words, cause in [(["port2"], "'count_packets' has it to itself"),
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


def test_auto_falls_back_to_generic_and_says_why(bed):
    bed.box.ip("link add br0 type bridge")
    result = bed.ask("attach", "br0")
    assert result["interfaces"][0]["mode"] == "generic" and "driver refuses" in result["notes"][0]


def test_instances_share_a_machine_but_no_interface(bed):
    bed.port_per_host(2).weir("attach", "port0")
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


@pytest.mark.parametrize("lost", ["maps/weir_ports", "maps/weir_slots", "progs/weir_finish"])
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
    with client.entered():
        socket.create_connection((client.box_addr, Raw.PORT), PATIENCE).close()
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


def test_notes_say_what_is_amiss(bed):
    server, client = bed.port_per_host(2).attach().hosts
    Raw(bed, server, client)
    bed.box.udp(53)
    assert "uses that UDP port" in bed.ask("service", "add", "clash", "--protocol", "memcached",
                                           "--listen", f"{client.box_addr}:53")["notes"][0]
    client.run("ethtool", "-K", "eth0", "gro", "off")
    assert "port1 has GRO off" in bed.ask("status")["notes"][0]
    bed.weir("detach", "port0")
    assert bed.ask("backend", "list")["backends"][0]["state"] == "unreachable"


BAD_COMMANDS = [
    (2, "no command", ""),
    (2, "unknown command 'job frob'", "job frob"),
    (2, "unknown option --frob", "status --frob"),
    (2, "unknown option --rank. Did you mean '--ranks'", "job add j --rank 2"),
    (2, "unknown option --rank. Did you mean '--ranks'", "job add j --rank=2"),
    (2, "unknown option --al. Did you mean '--all'", "detach --al"),
    (2, "--all=1 takes no value", "detach --all=1"),
    (2, "unexpected argument", "status now"),
    (2, "either interfaces or --all", "detach"),
    (2, "auto, native, generic, offload", "attach port0 --mode fast"),
    (1, "already there in native mode", "attach port0 --mode generic"),
    (1, "not attached to lo", "detach port0 lo"),
    (1, "already running", "serve"),
    (2, "--ranks is required", "job add new"),
    (2, "from 1 to 65535", "job add new --ranks 65536"),
    (2, "from 1 to 65535", "job add new --ranks=-1"),
    (2, "from 2 to 4096", "job add new --ranks 2 --slots 4097"),
    (2, "needs a value", "job add new --key k --ranks"),
    (2, "cannot name a job", "job add a/b --ranks 2"),
    (2, "only one of", "job add new --ranks 2 --key k --key-file /dev/null"),
    (2, "such as 20ms", "job add new --ranks 2 --lease 5"),
    (1, "is empty", "job add new --ranks 2 --key-file /dev/null"),
    (1, "No such file", "job add new --ranks 2 --key-file /nonexistent"),
    (1, "already exists", "job add job --ranks 2"),
    (1, "no job 'new'", "job del new"),
    (2, "HOST:PORT", "service add new --listen 198.18.1.254 --protocol memcached"),
    (2, "never sees", "service add new --listen 127.0.0.1:5 --protocol memcached"),
    (2, "no IPv4 address", "service add new --listen 198.18.1:5 --protocol memcached"),
    (1, "not an address of this host", "service add new --listen 0.0.0.0:5 --protocol memcached"),
    (1, "not an address of this", "service add new --listen 198.18.1.9:5 --protocol memcached"),
    (1, "'raw' already listens", "service add new --listen 198.18.2.254:5000 --protocol memcached"),
    (1, "aggregation port", "service add new --listen 198.18.2.254:9347 --protocol memcached"),
    (1, "already exists", "service add raw --listen 198.18.2.254:5 --protocol memcached"),
    (2, "--type-at is required", "service add new --listen 198.18.1.254:5 --protocol raw"),
    (2, "LEN from 1 to 8",
     "service add new --listen 198.18.1.254:5 --protocol raw --type-at 0:9 --id-at 9:2"),
    (2, "overlap",
     "service add new --listen 198.18.1.254:5 --protocol raw --type-at 0:2 --id-at 1:2"),
    (1, "no service 'new'", "backend add new 198.18.1.1:1"),
    (2, "starts with the lower", "backend add raw 198.18.1.1:9-8"),
    (1, "only 1022 are free", "backend add raw 198.18.1.1:1-2000"),
    (1, "no route", "backend add raw 198.19.0.1:1"),
    (1, "cannot have both", "backend add raw 198.18.1.254:1"),
    (1, "both servers and receive queues", "backend add raw rx:0-3"),
    (1, "IP version", "backend add raw [fd57::1]:1"),
    (1, "198.18.1.1:6002 is no queue", "backend del raw 198.18.1.1:6000-6002"),
    (2, "numbers up to 255", "group add raw g --types 1,256 --queues 198.18.1.1:6000"),
    (1, "is no queue", "group add raw g --types 1 --queues 198.18.1.1:7"),
    (2, "sizes start at 4", "bench allreduce -b 2M -e 1M"),
]


def test_bad_commands_say_why_and_change_nothing(bed):
    Raw(bed.port_per_host(2).attach().serve().add_job(2), *bed.hosts)
    wait_until(lambda: bed.ask("status")["interfaces"][0]["results"] == "merged", "the controller")
    before = snapshot(bed)
    for status, cause, line in BAD_COMMANDS:
        text = bed.weir(*line.split(), status=status)
        assert text.stderr.startswith("weir: ") and cause in text.stderr and not text.stdout, line
        assert cause in json.loads(bed.weir("--json", *line.split(), status=status).stdout)["error"]
    assert snapshot(bed) == before


def test_every_command_has_help_and_prints_text_and_json(bed):
    Raw(bed.port_per_host(2).attach().add_job(2), *bed.hosts).echo()
    commands = re.findall(r"(?m)^  ([a-z]+(?: [a-z]+)?)\b", bed.weir("--help").stdout)
    assert len(commands) >= 19
    for command in commands:
        assert bed.weir(*command.split(), "--help").stdout.startswith(f"Usage: weir {command}")
    for words, mention in [("status", "port1"), ("job list", "idle"), ("service list", "1:4"),
                           ("backend list", "active"), ("group list raw", "default"),
                           ("--version", "0.1")]:
        assert mention in bed.weir(*words.split()).stdout
        assert mention in json.dumps(bed.ask(*words.split()))


def test_commands_at_once_keep_the_state_whole(bed):
    bed.port_per_host(4)
    for batch in [[("attach", port) for port in bed.ports],
                  [("job", "add", f"j{i}", "--ranks", 2) for i in range(8)]]:
        running = [bed.box.start(WEIR, *words) for words in batch]
        assert [process.wait(timeout=PATIENCE) for process in running] == [0] * len(batch)
    status = bed.ask("status")
    assert len(status["interfaces"]) == 4 and len(status["jobs"]) == 8


@pytest.mark.parametrize("library", ["libweir.so", "libweir.a"])
def test_the_library_shows_only_its_api(bed, library):
    flags = ["-D"] if library.endswith(".so") else []
    names = bed.box.run("nm", *flags, "-g", "--defined-only", "-j", BUILD / library).stdout.split()
    assert "weir_allreduce" in " ".join(names)
    assert [name for name in names if not name.lower().startswith(("weir_", "libweir"))] == []
    assert "bpf" not in bed.box.run("ldd", BUILD / "libweir.so", WORKER).stdout
