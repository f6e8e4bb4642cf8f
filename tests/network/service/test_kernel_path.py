"""Firewalls, fragments, path MTUs and PROXY headers: what takes a service's slow path."""

import contextlib
import errno
import random
import select
import socket
import struct
import time

import pytest

from services import Client, Raw, start_memcached
from test_local import CPUS, ON_CPUS
from test_trace import Trace
from testbed import PATIENCE, Testbed, error, wait_until

# A request that gets through at all does so well within this.
SILENCE = 0.3


def chain(rules, hook="input", family="inet", policy="accept"):
    return f"""table {family} wall {{ chain {hook.split()[0]}_rules {{
        type filter hook {hook} priority 0; policy {policy}
        {rules}
    }}; }}"""


# Admits neighbour discovery and the service's port, and lets out nothing else, not even replies.
CLOSED = "\n".join(
    chain(f"icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept\n {rule}", hook,
          policy="drop")
    for hook, rule in [("input", f"ct state established accept; udp dport {Raw.PORT} accept"),
                       ("output", "")])


def ip(bed):
    return "ip6" if bed.family == socket.AF_INET6 else "ip"


def drain(socks):
    for sock in socks:
        while select.select([sock], [], [], 0)[0]:
            with contextlib.suppress(OSError):
                sock.recv(65536)


def arrivals(raw, count=20):
    """How many of that many requests reach a server."""
    for _ in range(count):
        with contextlib.suppress(ConnectionRefusedError):
            raw.send()
    arrived = 0
    with contextlib.suppress(socket.timeout):
        while raw.take(SILENCE):
            arrived += 1
    return arrived


def takes_fast_path(raw):
    before = raw.bed.box.packets("diverted")
    raw.echo()
    raw.echo()
    return raw.bed.box.packets("diverted") < before + 2


def new_socket(raw, host):
    raw.sock = Client(host, Raw.PORT, raw.bed.hosts[1].box_addr).sock


@pytest.fixture(scope="module", params=[False, True], ids=["ipv4", "ipv6"])
def lasting(request):
    with contextlib.closing(Testbed(ipv6=request.param)) as bed:
        server, client, _ = bed.one_armed(3).attach().serve().hosts
        yield Raw(bed, server, client)


@pytest.fixture
def raw(lasting):
    """A service, with a new client's socket, on a box that has no firewall yet."""
    new_socket(lasting, lasting.bed.hosts[1])
    yield lasting
    lasting.bed.box.nft("flush ruleset")
    drain(lasting.queues)


@pytest.mark.guest
@pytest.mark.parametrize("hook", ["input", "prerouting", "ingress device port0"])
def test_nftables_drops_a_client_and_no_other(raw, hook):
    bed, (_, client, other) = raw.bed, raw.bed.hosts
    raw.echo()
    bed.box.nft(chain(f"{ip(bed)} saddr {client.addr} udp dport {Raw.PORT} drop", hook,
                      "netdev" if "ingress" in hook else "inet"))
    assert arrivals(raw) == 0
    new_socket(raw, other)
    raw.echo()


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_iptables_drops_a_client(make_bed, backend):
    bed = make_bed()
    server, client, other = bed.one_armed(3).attach().serve().hosts
    raw = Raw(bed, server, client)
    raw.echo()
    bed.box.run(f"iptables-{backend}", "-A", "INPUT", "-s", client.addr, "-j", "DROP")
    assert arrivals(raw) == 0
    new_socket(raw, other)
    raw.echo()
    # Legacy iptables changes a table with no sign that Weir sees, so its lease must run out.
    bed.box.run(f"iptables-{backend}", "-A", "INPUT", "-s", other.addr, "-j", "DROP")
    wait_until(lambda: arrivals(raw) == 0, "the lease to end")


def test_a_client_earns_a_lease_which_a_new_rule_ends(raw):
    bed = raw.bed
    bed.box.nft(chain("udp dport 9 drop"))
    before, began = bed.box.packets("diverted"), time.monotonic()
    for _ in range(200):
        raw.echo()
    diverted = bed.box.packets("diverted") - before
    assert 1 <= diverted <= 5 + 4 * (time.monotonic() - began)
    raw.echo()
    bed.box.nft(chain(f"udp sport {raw.sock.getsockname()[1]} drop"))
    assert arrivals(raw) == 0


def test_a_lease_is_for_one_port(raw):
    bed, leased = raw.bed, raw.sock
    new_socket(raw, bed.hosts[1])
    barred = raw.sock
    bed.box.nft(chain(f"udp sport {barred.getsockname()[1]} drop"))
    raw.sock = leased
    wait_until(lambda: takes_fast_path(raw), "a lease")
    raw.sock = barred
    assert arrivals(raw) == 0


def test_a_trace_shows_what_took_the_slow_path(raw):
    trace = Trace(raw.bed.box, "--service", "raw")
    raw.echo(body=bytes(3000))
    trace.expect("request", id=raw.sent)
    trace.expect("reply", id=raw.sent)
    assert not trace.stop()


def test_a_rejected_client_is_told(raw):
    raw.bed.box.nft(chain(f"udp dport {Raw.PORT} reject"))
    raw.send()
    with pytest.raises(ConnectionRefusedError):
        raw.sock.recv(99)


def test_nothing_is_diverted_once_the_firewall_has_gone(raw):
    raw.bed.box.nft(chain("udp dport 9 drop"))
    raw.echo()
    raw.bed.box.nft("flush ruleset")
    before = raw.bed.box.packets("diverted")
    new_socket(raw, raw.bed.hosts[2])
    raw.echo()
    assert raw.bed.box.packets("diverted") == before


def test_with_no_controller_a_new_firewall_admits_only_the_fast_list(bed):
    server, client, friend = bed.one_armed(3).attach().hosts
    raw = Raw(bed, server, client)
    raw.echo()
    bed.box.nft(chain(f"ip saddr {client.addr} drop"))
    assert arrivals(raw) == 0
    assert bed.drops() == {"no_controller": 20}
    assert "firewall" in " ".join(bed.ask("status")["notes"])
    bed.weir("service", "set", "raw", "--allow", f"{friend.addr}/32")
    new_socket(raw, friend)
    raw.echo()


def test_a_killed_controller_is_missed_at_once_and_the_next_takes_over(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().serve().hosts)
    bed.box.nft(CLOSED)
    raw.echo()
    bed.box.controller.kill()
    bed.box.controller.wait()
    new_socket(raw, bed.hosts[1])
    assert arrivals(raw, 1) == 0 and bed.drops() == {"no_controller": 1}
    bed.serve()
    raw.echo()


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_local_queues_meet_the_rules_on_the_services_port(make_bed, ipv6):
    bed = make_bed(ipv6=ipv6)
    client, other = bed.one_armed(2).attach().hosts
    raw = Raw(bed, bed.box, client)
    raw.echo(body=bytes(3000))
    bed.box.nft(chain(f"""{ip(bed)} saddr {client.addr} udp dport {Raw.PORT} drop
                          udp dport != {Raw.PORT} drop"""))
    assert arrivals(raw) == 0
    served = set()
    for _ in range(40):
        new_socket(raw, other)
        served.add(raw.echo())
    assert served == {0, 1}
    bed.serve()
    raw.echo(body=random.randbytes(3000))


def test_a_firewalled_worker_cannot_join(bed):
    barred, _ = bed.port_per_host(2).attach().serve().add_job(1).hosts
    bed.box.nft(chain(f"ip saddr {barred.addr} drop"))
    error(bed.worker(0, 1, "i32:sum:9", JOIN_TIMEOUT_MS=500).finish(1)[-1], errno.ETIMEDOUT,
          "no answer")
    assert bed.box.packets("joins") and not bed.box.job()["members"]
    bed.worker(0, 1, "i32:sum:9", host=1).finish()


@pytest.mark.guest
@pytest.mark.parametrize("rules", ["", CLOSED], ids=["open", "closed"])
def test_fragmented_requests_and_replies_arrive(raw, rules):
    raw.bed.box.nft(rules)
    for size in 1400, 1468, 1469, 2000, 3000, 9001, 65000:
        raw.echo(body=random.randbytes(size))
        raw.echo()


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_large_set_is_stored(bed, mode):
    cache = start_memcached(bed, *bed.port_per_host(2).attach("--mode", mode).serve().hosts)
    value = random.randbytes(1500).hex().encode()
    assert cache.ask(b"set k 0 0 3000\r\n" + value + b"\r\n") == b"STORED\r\n"
    assert cache.ask(b"get k\r\n", b"END\r\n") == b"VALUE k 0 3000\r\n" + value + b"\r\nEND\r\n"


def test_a_replys_fragments_may_come_in_any_order_or_never(bed):
    def reply_in_pieces(*order):
        request = raw.send(body=random.randbytes(43))
        index, payload, (_, port) = raw.take()
        datagram = struct.pack("!4H", raw.ports[index], port, 8 + len(payload), 0) + payload
        for piece in order:
            offset = 24 * piece
            sock.sendto(struct.pack("!BBHHHBBH", 0x45, 0, 0, raw.sent, (piece < 2) << 13 |
                                    offset // 8, 64, socket.IPPROTO_UDP, 0) + addresses +
                        datagram[offset:offset + 24], (server.box_addr, 0))
        return request

    server, client = bed.one_armed(2).attach().serve().hosts
    raw = Raw(bed, server, client)
    addresses = socket.inet_aton(server.addr) + socket.inet_aton(server.box_addr)
    with server.entered():
        sock = bed.stack.enter_context(
            socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW))
    reply_in_pieces(0, 2)
    for order in (0, 1, 2), (2, 1, 0), (1, 0, 0, 2):
        assert reply_in_pieces(*order) == raw.sock.recv(99)
    wait_until(lambda: bed.drops() == {"fragment": 1}, "the incomplete reply to be given up")


def start_unbound(bed, server, folder, settings=""):
    """Has a TXT record of 2,000 bytes for big.test, and is the service 'names'."""
    (folder / "unbound.conf").write_text(f"""server:
        interface: {server.addr}
        username: ""
        chroot: ""
        pidfile: ""
        directory: "{folder}"
        use-syslog: no
        max-udp-size: 4096
        edns-buffer-size: 4096
        local-zone: test. static
        local-data: 'big.test. TXT {" ".join(['"' + "x" * 249 + '"'] * 8)}'
        {settings}
    """)
    server.start("unbound", "-d", "-c", folder / "unbound.conf")
    wait_until(lambda: ":53 " in server.run("ss", "-Hlun").stdout, "Unbound")


def ask_for_big(host):
    """Returns the answer's flags and its length."""
    sock = Client(host, 53).sock
    sock.send(struct.pack("!6H", 77, 0, 1, 0, 0, 1) + b"\3big\4test\0\0\x10\0\1" +
              struct.pack("!BHHIH", 0, 41, 4096, 0, 0))
    answer = sock.recv(65536)
    assert answer[:2] == b"\0\x4d"
    return answer[2] << 8 & 0x200 | answer[3] & 0xf, len(answer)


@pytest.mark.parametrize("ipv6", [False, True])
def test_unbound_sees_its_client_by_proxy_and_its_large_answer_arrives(make_bed, ipv6, tmp_path):
    bed, refused = make_bed(ipv6=ipv6), 5
    server, client, stranger = bed.one_armed(3).attach().serve().hosts
    start_unbound(bed, server, tmp_path, f"""proxy-protocol-port: 53
        access-control: {server.box_addr} allow
        access-control: {client.addr} allow""")
    bed.weir("service", "add", "names", "--listen", bed.endpoint(client.box_addr, 53),
             "--protocol", "dns", "--client-address", "proxy")
    bed.weir("backend", "add", "names", bed.endpoint(server.addr, 53))
    flags, length = ask_for_big(client)
    assert flags == 0 and length > 2000
    assert ask_for_big(stranger)[0] == refused


def behind_narrow_hop(bed):
    """A host that a router reaches by a link of 1,420 bytes, though its own MTU is 1,500."""
    router = bed.port_per_host(1).hosts[-1]
    host = bed.new_host(bed.address(99, 1), router.box_addr)
    bed.cable(router, "eth1", host, "eth0")
    router.ip("link set eth1 mtu 1420")
    router.add_addr(bed.address(99, 254), "eth1")
    router.sysctl("ipv4/ip_forward", 1)
    router.sysctl("ipv6/conf/all/forwarding", 1)
    host.add_addr(host.addr, "eth0")
    host.ip(f"route add {host.box_addr} via {bed.address(99, 254)} mtu 1420")
    bed.box.ip(f"route add {host.addr} via {router.addr}")
    return host


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_a_client_behind_a_narrow_hop_gets_a_large_value(make_bed, ipv6):
    def get():
        cache.sock.send(struct.pack("!4H", 1, 0, 1, 0) + b"get k\r\n")
        datagrams = []
        while len(datagrams) < 2 and select.select([cache.sock], [], [], patience)[0]:
            datagrams.append(cache.sock.recv(65536))
        return b"".join(datagram[8:] for datagram in sorted(datagrams))

    bed = make_bed(ipv6=ipv6)
    server = bed.port_per_host(1).hosts[0]
    client = behind_narrow_hop(bed)
    cache = start_memcached(bed.attach().serve(), server, client)
    value = random.randbytes(1000).hex().encode()
    assert cache.ask(b"set k 0 0 2000\r\n" + value + b"\r\n") == b"STORED\r\n"
    patience = SILENCE
    get()
    wait_until(lambda: bed.box.packets("mtu_reports") == 1, "the router's word")
    drain([cache.sock])
    patience = PATIENCE
    assert [get() for _ in range(7)] == [b"VALUE k 0 2000\r\n" + value + b"\r\nEND\r\n"] * 7


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_server_behind_a_narrow_hop_gets_large_requests(make_bed, ipv6):
    bed = make_bed(ipv6=ipv6)
    client = bed.port_per_host(1).hosts[0]
    server = behind_narrow_hop(bed)
    raw = Raw(bed.attach().serve(), server, client)
    wait_until(raw.works, "the router's neighbours")
    raw.send(body=bytes(1440))
    wait_until(lambda: bed.box.packets("mtu_reports") == 1, "the router's word")
    for size in 1440, 1440, 3000:
        raw.echo(body=random.randbytes(size))


@pytest.mark.parametrize("mode", ["native", "generic"])
@pytest.mark.parametrize("ipv6", [False, True])
def test_what_exceeds_its_way_out_is_cut_up(make_bed, ipv6, mode):
    bed = make_bed(ipv6=ipv6)
    server, client = bed.port_per_host(2).attach("--mode", mode).serve().hosts
    raw = Raw(bed, server, client)
    for port, host in ("port0", server), ("port1", client):
        bed.box.ip(f"link set {port} mtu 1300")
        host.ip("link set eth0 mtu 1300")
        raw.echo(body=random.randbytes(1440))
        bed.box.ip(f"link set {port} mtu 1500")
        host.ip("link set eth0 mtu 1500")
    assert not bed.drops()


def reuseport_socket(bed, port):
    with bed.box.entered():
        sock = bed.stack.enter_context(socket.socket(bed.family, socket.SOCK_DGRAM))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    sock.bind((bed.box.addr, port))
    return sock


@pytest.mark.guest_wide
@pytest.mark.parametrize("mode, ipv6, shared, rules", [
    ("native", False, False, ""), ("generic", True, False, chain("udp dport 5000 accept")),
    ("native", True, True, ""), ("generic", False, True, chain("udp dport 5000 accept"))],
    ids=["ports", "ports-firewall", "reuseport", "reuseport-firewall"])
def test_a_write_to_local_queues_waits_for_its_clients_reads(make_bed, mode, ipv6, shared, rules):
    if shared and len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    bed, write = make_bed(ipv6=ipv6), 1
    client, = bed.port_per_host(1).attach("--mode", mode).serve().hosts
    bed.box.addr = client.box_addr
    raw = Raw(bed, bed.box, client, add_backend=False)
    if shared:
        raw.queues = [reuseport_socket(bed, Raw.PORT) for _ in range(2)]
        raw.backend = bed.endpoint(client.box_addr, Raw.PORT) + ON_CPUS
    bed.weir("service", "set", "raw", "--writes", write, "--timeout", "30s")
    bed.weir("backend", "add", "raw", raw.backend)
    bed.box.nft(rules)
    reads = []
    while {index for index, _, _ in reads} != {0, 1}:
        raw.send()
        reads.append(raw.take())
    writes = [raw.send(write, random.randbytes(size)) for size in (9, 3000, 9, 1400, 9)]
    with pytest.raises(socket.timeout):
        raw.take(SILENCE)
    for index, datagram, sender in reads:
        raw.queues[index].sendto(datagram, sender)
    taken = [raw.take() for _ in writes]
    assert [datagram for _, datagram, _ in taken] == writes
    assert {(index, sender[:2]) for index, _, sender in taken} == \
        {(taken[0][0], raw.sock.getsockname()[:2])}
    assert not bed.drops()
