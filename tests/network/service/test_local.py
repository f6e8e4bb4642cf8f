"""Per-core queues on the server itself: the box and the server are one host."""

import ctypes
import json
import os
import re
import select
import socket
import struct

import pytest

from services import Client, Raw, frame
from test_dns import A, CAA, ZONE, ask, header
from testbed import PATIENCE, WEIR, wait_until

CPUS = sorted(os.sched_getaffinity(0))[:2]
ON_CPUS = f"@{CPUS[0]}-{CPUS[-1]}"
pytestmark = pytest.mark.skipif(CPUS != [CPUS[0], CPUS[0] + 1], reason="needs two adjacent CPUs")

NSD = """\
server:
    server-count: 2
    reuseport: yes
    ip-address: {addr}
    rrl-ratelimit: 0
    username: ""
    database: ""
    pidfile: ""
    zonesdir: "{folder}"
    zonelistfile: "{folder}/zone.list"
    xfrdfile: "{folder}/xfrd.state"
    xfrdir: "{folder}"
remote-control:
    control-enable: no
zone:
    name: weir.test
    zonefile: zone
"""


class Local(Raw):
    """The service 'raw' with two queues on the box, where type N belongs to queue N."""

    def __init__(self, bed, shared, wildcard=False):
        self.client = bed.hosts[0]
        super().__init__(bed, bed.box, self.client, queues=2, add_backend=False)
        self.at = "" if wildcard else self.client.box_addr
        self.names = [bed.endpoint(self.client.box_addr, port) + f"@{cpu}"
                      for port, cpu in zip([self.PORT] * 2 if shared else self.ports, CPUS)]
        self.backend = self.names[0].split("@")[0] + ("" if shared else "-6001") + ON_CPUS
        if shared:
            self.listen()

    def listen(self, count=2):
        for sock in self.queues:
            sock.close()
        with self.bed.box.entered():
            self.queues = [socket.socket(self.bed.family, socket.SOCK_DGRAM) for _ in range(count)]
        for sock in self.queues:
            self.bed.stack.callback(sock.close)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sock.bind((self.at, self.PORT))

    def add(self):
        self.bed.weir("backend", "add", "raw", self.backend)
        for kind, name in enumerate(self.names):
            self.bed.weir("group", "add", "raw", f"g{kind}", "--types", kind, "--queues", name)
        return self

    def steers(self):
        return [self.echo(kind) for kind in (0, 1, 1, 0)] == [0, 1, 1, 0]


def backends(bed):
    return bed.ask("backend", "list")["backends"]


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
            for row in backends(bed)] == [(raw.names[0], 4, 4, 0), (raw.names[1], 5, 4, 1)]
    assert not bed.drops()


def test_a_ports_requests_are_received_on_its_cpu(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=False).add()
    for kind, cpu in enumerate(CPUS):
        # Linux notes the CPU only for a connected socket.
        raw.queues[kind].connect(raw.sock.getsockname())
        for _ in range(8):
            assert raw.echo(kind) == kind
            assert raw.queues[kind].getsockopt(socket.SOL_SOCKET, socket.SO_INCOMING_CPU) == cpu


def test_a_running_server_loses_nothing_and_is_left_as_it_was(bed):
    bed.port_per_host(1).attach()
    raw = Local(bed, shared=True)
    bed.weir("service", "del", "raw")
    note = bed.weir("service", "add", "raw", "--listen", f"{raw.client.box_addr}:{raw.PORT}",
                    "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:4").stderr
    assert "until the service has a backend" in note
    hashed = raw.echo()
    for remove in (["backend", "del", "raw", raw.backend], ["detach", "--all"]):
        bed.weir("backend", "add", "raw", raw.backend)
        assert {raw.echo() for _ in range(20)} == {0, 1}
        bed.weir(*remove)
        assert {raw.echo() for _ in range(20)} == {hashed}
        assert "clsact" not in bed.box.run("tc", "qdisc").stdout
        with pytest.raises(FileNotFoundError):
            raw.queues[0].setsockopt(socket.SOL_SOCKET, 68, 0)  # SO_DETACH_REUSEPORT_BPF


def test_a_drained_socket_gets_nothing(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True).add()
    bed.weir("backend", "drain", "raw", raw.names[1])
    assert {raw.echo(kind) for kind in (0, 1, 0, 1)} == {0}
    bed.weir("backend", "add", "raw", raw.names[1])
    assert raw.steers()


def test_a_late_or_restarted_servers_sockets_are_taken_up(bed):
    raw = Local(bed.port_per_host(1).attach().serve(), shared=True)
    raw.listen(0)
    assert "nothing listens on" in bed.weir("backend", "add", "raw", raw.backend).stderr
    raw.add()
    for _ in range(2):
        raw.listen()
        wait_until(raw.steers, "the controller")


def test_a_port_attached_later_is_watched(bed):
    bed.one_armed(1).attach()
    raw = Local(bed, shared=False).add()
    bed.weir("detach", bed.ports[0])
    bed.attach()
    assert raw.steers()


def test_mistakes_change_nothing(bed):
    near, far = bed.one_armed(2).attach().hosts
    raw = Local(bed, shared=True)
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
        assert words in bed.refusal("backend", "add", "raw", backend, status=status)
    assert not backends(bed)

    bed.weir("backend", "add", "raw", f"{here}:6000@{CPUS[0]}")
    assert "already is the queue" in bed.refusal("backend", "add", "raw", f"{here}:6000@{CPUS[1]}")
    assert "cannot have both" in bed.refusal("backend", "add", "raw", f"{far.addr}:6000")
    assert "is a queue" in bed.refusal("service", "add", "other", "--listen", f"{here}:6000",
                                       "--protocol", "dns")
    assert len(backends(bed)) == 1


def test_memcached_with_replies_of_several_datagrams(bed):
    client, = bed.port_per_host(1).attach().serve().hosts
    here = client.box_addr
    bed.box.start("memcached", "-u", "nobody", "-t", 2, "-U", 11211,
                  "-l", f"{here}:11211,{here}:11212")
    wait_until(lambda: ":11212 " in bed.box.run("ss", "-Hlun").stdout, "memcached")
    bed.weir("service", "add", "cache", "--listen", f"{here}:11211", "--protocol", "memcached")
    bed.weir("backend", "add", "cache", f"{here}:11211-11212{ON_CPUS}")
    cache = Client(client, 11211)
    cache.sock.send(frame(0, b"set quiet 0 0 1 noreply\r\nx\r\n"))
    assert cache.ask(b"set key 0 0 1000\r\n" + b"v" * 1000 + b"\r\n") == b"STORED\r\n"
    for _ in range(20):
        assert cache.ask(b"get" + b" key" * 8 + b"\r\n", b"END\r\n").count(b"v" * 1000) == 8
        assert cache.datagrams > 1
    assert all(row["types"]["get:l"] and not row["outstanding"] for row in backends(bed))

    def cost():
        cache.ask(b"get none\r\n")
        return [row["cost_us"] for row in bed.ask("type", "list")["types"]
                if row["type"] == "get:s" and row["cost_us"]]
    wait_until(cost, "a learned cost")


def test_an_unmodified_nsd_with_reuseport(bed, tmp_path):
    client, = bed.port_per_host(1).attach().hosts
    here = client.box_addr
    (tmp_path / "zone").write_text(ZONE)
    (tmp_path / "nsd.conf").write_text(NSD.format(addr=here, folder=tmp_path))
    bed.box.start("unshare", "--pid", "--kill-child", "nsd", "-d", "-c", tmp_path / "nsd.conf")
    wait_until(lambda: ":53 " in bed.box.run("ss", "-Hltn").stdout, "NSD")
    assert header(ask(client, "www.weir.test", A))[2] == 1
    bed.weir("service", "add", "names", "--listen", f"{here}:53", "--protocol", "dns")
    bed.weir("backend", "add", "names", f"{here}:53{ON_CPUS}")
    bed.weir("group", "add", "names", "rare", "--types", "CAA", "--queues", f"{here}:53@{CPUS[1]}")
    assert header(ask(client, "weir.test", CAA)) == (7, 0x8400, 1)

    queries = tmp_path / "queries"
    queries.write_text("www.weir.test A\nweir.test CAA\n")
    report = client.run("dnsperf", "-s", here, "-d", queries, "-n", 100, "-c", 4, "-q", 1,
                        "-t", PATIENCE).stdout
    assert re.search(r"Response codes: +NOERROR 200 \(100", report), report
    assert [(row["types"], row["reply_packets"]) for row in backends(bed)] == [
        ({"A": 100}, 100), ({"CAA": 101}, 101)]


def test_the_parts_of_a_request_stay_on_one_socket(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True)
    bed.weir("service", "del", "raw")
    bed.weir("service", "add", "raw", "--listen", f"{raw.client.box_addr}:{raw.PORT}",
             "--protocol", "weir", "--idempotent", "1")
    bed.weir("backend", "add", "raw", raw.backend)
    sockets = []
    for number in range(4):
        parts = [struct.pack("!4BII4B", 0xe1, 1, 0, part, number, 0, 3, 0, 0, 0)
                 for part in range(3)]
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
    raw.sock = Client(raw.client, 5001).sock
    raw.add()
    # This holds open the moment when 'backend del' has cleared the queue, but not yet its keys.
    queues = str(bed.pin_dir / "maps" / "weir_queues")
    size = json.loads(bed.box.run("bpftool", "-j", "map", "show", "pinned", queues).stdout)
    bed.weir("backend", "drain", "raw", raw.names[0])
    bed.box.run("bpftool", "map", "update", "pinned", queues, "key", *[0] * 4,
                "value", *[0] * size["bytes_value"])
    assert raw.echo(1, timeout=2) == 1


def test_an_ingress_qdisc_keeps_its_relay_and_cannot_watch(bed):
    bed.one_armed(2)
    bed.box.run("tc", "qdisc", "add", "dev", bed.ports[0], "ingress")
    bed.attach("--mode", "generic")
    raw = Raw(bed, *bed.hosts)
    raw.echo()
    bed.weir("backend", "del", "raw", raw.backend)
    assert "clsact" in bed.refusal("backend", "add", "raw", f"{bed.hosts[1].box_addr}:6000")
    assert not backends(bed) and "notes" not in bed.ask("status")
    assert "weir_watch" not in bed.box.run("tc", "filter", "show", "dev", bed.ports[0],
                                           "ingress").stdout


@pytest.mark.parametrize("deleted", ["raw", "second"])
def test_two_services_share_a_server_bound_to_all_addresses(bed, deleted):
    raw = Local(bed.port_per_host(1).attach(), shared=True, wildcard=True).add()
    there = "198.18.99.1"
    bed.box.ip(f"addr add {there}/32 dev {bed.ports[0]}")
    raw.client.ip(f"route add {there} via {raw.client.box_addr}")
    bed.weir("service", "add", "second", "--listen", f"{there}:{raw.PORT}",
             "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:4")
    bed.weir("backend", "add", "second", f"{there}:{raw.PORT}{ON_CPUS}")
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
    with pytest.raises(FileNotFoundError):
        raw.queues[0].setsockopt(socket.SOL_SOCKET, 68, 0)  # SO_DETACH_REUSEPORT_BPF


def test_detaching_a_gone_namespace_leaves_this_ones_sockets_alone(bed):
    raw = Local(bed.port_per_host(1).attach(), shared=True).add()
    with raw.client.entered():
        other = bed.stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    other.bind(("", raw.PORT))
    program = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # return 0
    other.setsockopt(socket.SOL_SOCKET, 51,  # SO_ATTACH_REUSEPORT_CBPF
                     struct.pack("HP", 1, ctypes.addressof(program)))
    raw.listen(0)
    bed.box.holder.kill()
    bed.box.holder.wait()
    raw.client.run(WEIR, "detach", "--all")
    other.setsockopt(socket.SOL_SOCKET, 68, 0)  # SO_DETACH_REUSEPORT_BPF fails if it has none
