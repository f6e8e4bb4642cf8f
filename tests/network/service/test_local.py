"""Per-core queues on the server itself: the box and the server are one host."""

import ctypes
import json
import os
import re
import select
import socket
import struct

import pytest

from boxes import has_no_filters, has_tcx, tc_programs
from dns_mock import A, CAA, ask, header
from servers import run_memcached, run_nsd
from services import (CPUS, ON_CPUS, RAW_FIELDS, SO_DETACH_REUSEPORT_BPF, Client, Local, Raw,
                      add_service, frame, is_unsteered, needs_adjacent_cpus, rpc_request)
from testbed import PATIENCE, WEIR, wait_until

pytestmark = needs_adjacent_cpus


@pytest.fixture
def site(sites):
    return sites.port_per_host(1)


@pytest.mark.long_variants
@pytest.mark.guest_wide
@pytest.mark.parametrize("shared", [False, True], ids=["ports", "reuseport"])
@pytest.mark.parametrize("ipv6, mode", [(False, "native"), (True, "native"), (False, "generic")])
def test_each_type_reaches_its_cpu_and_socket(make_bed, shared, ipv6, mode):
    bed = make_bed(ipv6=ipv6)
    bed.port_per_host(1).attach("--mode", mode)
    # So that the kernel checks what the programs did to the checksum of a reply.
    bed.box.run("ethtool", "-K", bed.ports[0], "tx", "off" if ipv6 else "on")
    raw = Local(bed, shared, wildcard=ipv6).add()
    allowed = os.sched_getaffinity(0)
    try:
        for arrival in CPUS:
            os.sched_setaffinity(0, {arrival})
            assert raw.steers()
    finally:
        os.sched_setaffinity(0, allowed)

    request = raw.send(1)
    _, datagram, sender = raw.take()
    assert datagram == request and sender[:2] == raw.sock.getsockname()[:2]
    assert [(row["queue"], row["requests"], row["reply_packets"], row["outstanding"])
            for row in bed.list("backend")] == [(raw.names[0], 4, 4, 0), (raw.names[1], 5, 4, 1)]
    assert not bed.drops()


def test_a_ports_requests_are_received_on_its_cpu(site):
    raw = Local(site, shared=False).add()
    for kind, cpu in enumerate(CPUS):
        # Linux notes the CPU only for a connected socket.
        raw.queues[kind].connect(raw.sock.getsockname())
        for _ in range(8):
            assert raw.echo(kind) == kind
            assert raw.queues[kind].getsockopt(socket.SOL_SOCKET, socket.SO_INCOMING_CPU) == cpu


def test_a_running_server_loses_nothing_and_is_left_as_it_was(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True)
    bed.weir("service", "del", "raw")
    note = add_service(bed, "raw", "raw", f"{raw.client.box_addr}:{raw.PORT}", None, *RAW_FIELDS)
    assert "until the service has a backend" in note
    hashed = raw.echo()
    for remove in (["backend", "del", "raw", raw.backend], ["detach", "--all"]):
        bed.weir("backend", "add", "raw", raw.backend)
        assert {raw.echo() for _ in range(20)} == {0, 1}
        bed.weir(*remove)
        assert {raw.echo() for _ in range(20)} == {hashed}
        assert has_no_filters(bed.box)
        assert is_unsteered(raw)


@pytest.mark.smoke
def test_a_drained_socket_gets_nothing(site):
    raw = Local(site, shared=True).add()
    site.weir("backend", "drain", "raw", raw.names[1])
    assert {raw.echo(kind) for kind in (0, 1, 0, 1)} == {0}
    site.weir("backend", "add", "raw", raw.names[1])
    assert raw.steers()


def test_a_late_or_restarted_servers_sockets_are_taken_up(site):
    raw = Local(site.serve(), shared=True)
    raw.listen(0)
    assert "nothing listens on" in site.weir("backend", "add", "raw", raw.backend).stderr
    raw.add()
    for _ in range(2):
        raw.listen()
        wait_until(raw.steers, "the controller")


def test_a_port_attached_later_is_watched(bed):
    raw = Local(bed.one_armed(1).attach(), shared=False).add()
    bed.weir("detach", bed.ports[0])
    bed.attach()
    assert raw.steers()


def test_mistakes_change_nothing(sites):
    site = sites.one_armed(2)
    near, far = site.hosts
    raw = Local(site, shared=True)
    here = near.box_addr
    raw.listen(3)
    for backend, status, words in [
        (raw.backend, 1, "2 CPUs need as many SO_REUSEPORT sockets"),
        (f"{here}:6000-6002@0-1", 2, "needs a CPU for each port"),
        (f"{here}:6000@", 2, "is no CPU"),
        (f"{here}:6000@9999", 1, "there is no CPU 9999"),
        (f"{far.addr}:6000@0", 1, "only such a server takes @CPU"),
        ("127.0.0.1:6000", 1, "must use the service's own address"),
    ]:
        assert words in site.refusal("backend", "add", "raw", backend, status=status)
    assert not site.list("backend")

    site.weir("backend", "add", "raw", f"{here}:6000@{CPUS[0]}")
    assert "already is the queue" in site.refusal("backend", "add", "raw", f"{here}:6000@{CPUS[1]}")
    assert "cannot have both" in site.refusal("backend", "add", "raw", f"{far.addr}:6000")
    assert "is a queue" in \
        site.refusal("service", "add", "other", "--listen", f"{here}:6000", "--protocol", "dns")
    assert len(site.list("backend")) == 1


def test_memcached_with_replies_of_several_datagrams(site):
    client, = site.serve().hosts
    here = client.box_addr
    run_memcached(site, site.box, here, [11211, 11212])
    add_service(site, "cache", "memcached", f"{here}:11211", f"{here}:11211-11212{ON_CPUS}")
    cache = Client(client, 11211)
    cache.sock.send(frame(0, b"set quiet 0 0 1 noreply\r\nx\r\n"))
    assert cache.ask(b"set key 0 0 1000\r\n" + b"v" * 1000 + b"\r\n") == b"STORED\r\n"
    for _ in range(20):
        assert cache.ask(b"get" + b" key" * 8 + b"\r\n", b"END\r\n").count(b"v" * 1000) == 8
        assert cache.datagrams > 1
    assert all(row["types"]["get:l"] and not row["outstanding"] for row in site.list("backend"))

    def cost():
        cache.ask(b"get none\r\n")
        return [row["cost_us"] for row in site.list("type")
                if row["type"] == "get:s" and row["cost_us"]]
    wait_until(cost, "a learned cost")


def test_an_unmodified_nsd_with_reuseport(site, tmp_path):
    client, = site.hosts
    here = client.box_addr
    run_nsd(site.box, tmp_path, 2, f"    reuseport: yes\n    ip-address: {here}", 53)
    assert header(ask(client, "www.weir.test", A))[2] == 1
    add_service(site, "names", "dns", f"{here}:53", f"{here}:53{ON_CPUS}")
    site.weir("group", "add", "names", "rare", "--types", "CAA", "--queues", f"{here}:53@{CPUS[1]}")
    assert header(ask(client, "weir.test", CAA)) == (7, 0x8400, 1)

    queries = tmp_path / "queries"
    queries.write_text("www.weir.test A\nweir.test CAA\n")
    report = client.run("dnsperf", "-s", here, "-d", queries, "-n", 100, "-c", 4, "-q", 1,
                        "-t", PATIENCE).stdout
    assert re.search(r"Response codes: +NOERROR 200 \(100", report), report
    assert [(row["types"], row["reply_packets"]) for row in site.list("backend")] == [
        ({"A": 100}, 100), ({"CAA": 101}, 101)]


def test_the_parts_of_a_request_stay_on_one_socket(site):
    raw = Local(site, shared=True, protocol=("weir", "--idempotent", 1))
    site.weir("backend", "add", "raw", raw.backend)
    sockets = []
    for number in range(4):
        parts = [rpc_request(1, number, part=part, parts=3) for part in range(3)]
        for part in parts:
            raw.sock.send(part)
        taken = [raw.take() for _ in parts]
        assert sorted(one[1] for one in taken) == parts and len({one[0] for one in taken}) == 1
        sockets.append(taken[0][0])
    assert set(sockets) == {0, 1} and not select.select(raw.queues, [], [], 0)[0]


def test_deleting_a_ports_first_socket_loses_no_reply_of_the_others(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True)
    # The service moves off the sockets' port, so that replies need the watch.
    bed.weir("service", "del", "raw")
    bed.weir("service", "add", "raw", "--listen", f"{raw.client.box_addr}:5001",
             "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:4")
    raw.sock = raw.client.connect(5001)
    raw.add()
    # This holds open the moment when 'backend del' has cleared the queue, but not yet its keys.
    queues = str(bed.pin_dir / "maps" / "weir_queues")
    size = json.loads(bed.box.run("bpftool", "-j", "map", "show", "pinned", queues).stdout)
    bed.weir("backend", "drain", "raw", raw.names[0])
    bed.box.run("bpftool", "map", "update", "pinned", queues, "key", *[0] * 4,
                "value", *[0] * size["bytes_value"])
    assert raw.echo(1) == 1


@pytest.mark.guest_wide
def test_an_ingress_qdisc_keeps_its_relay_and_only_tcx_can_watch(bed):
    bed.one_armed(2)
    bed.box.run("tc", "qdisc", "add", "dev", bed.ports[0], "ingress")
    bed.attach("--mode", "generic")
    raw = Raw(bed, *bed.hosts)
    raw.echo()
    bed.weir("backend", "del", "raw", raw.backend)
    add = "backend", "add", "raw", f"{bed.hosts[1].box_addr}:6000"
    if has_tcx():
        bed.weir(*add)
        assert tc_programs(bed.box, bed.ports[0], "egress")[0] == "weir_watch"
        return
    assert "clsact" in bed.refusal(*add)
    assert not bed.list("backend") and "notes" not in bed.ask("status")
    assert "weir_watch" not in tc_programs(bed.box, bed.ports[0])


@pytest.mark.parametrize("deleted", ["raw", "second"])
def test_two_services_share_a_server_bound_to_all_addresses(bed, deleted):
    raw = Local(bed.port_per_host(1).attach(), shared=True, wildcard=True).add()
    there = "198.18.99.1"
    bed.box.ip(f"addr add {there}/32 dev {bed.ports[0]}")
    raw.client.ip(f"route add {there} via {raw.client.box_addr}")
    add_service(bed, "second", "raw", f"{there}:{raw.PORT}", f"{there}:{raw.PORT}{ON_CPUS}",
                *RAW_FIELDS)
    for kind, cpu in enumerate(CPUS):
        bed.weir("group", "add", "second", f"g{kind}", "--types", kind,
                 "--queues", f"{there}:{raw.PORT}@{cpu}")
    sock = raw.client.udp(4000)

    def second_steers():
        taken = []
        for number, kind in enumerate((0, 1, 1, 0)):
            sock.sendto(struct.pack("!BI", kind, number), (there, raw.PORT))
            taken.append(raw.take()[0])
        return taken == [0, 1, 1, 0]

    assert raw.steers() and second_steers()
    bed.weir("service", "del", deleted)
    assert second_steers() if deleted == "raw" else raw.steers()
    bed.weir("detach", "--all")
    assert is_unsteered(raw)


def test_detaching_a_gone_namespace_leaves_this_ones_sockets_alone(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True).add()
    other, = raw.client.reuseport("", raw.PORT, 1)
    program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # return 0
    other.setsockopt(socket.SOL_SOCKET, 51,  # SO_ATTACH_REUSEPORT_CBPF
                     struct.pack("HP", 1, ctypes.addressof(program)))
    raw.listen(0)
    bed.box.holder.kill()
    bed.box.holder.wait()
    raw.client.run(WEIR, "detach", "--all")
    other.setsockopt(socket.SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0)  # Fails if it has none.
