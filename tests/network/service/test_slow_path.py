"""Fragments, path MTUs, PROXY headers and held writes: what takes a service's slow path."""

import random
import select
import socket
import struct

import pytest

from servers import run_unbound, start_memcached
from services import CPUS, ON_CPUS, SILENCE, Raw, add_service, discard_input
from testbed import PATIENCE, chain, wait_until


@pytest.mark.parametrize("mode", [pytest.param("native", marks=pytest.mark.smoke), "generic"])
def test_a_large_set_is_stored(sites, mode):
    site = sites.port_per_host(2, mode=mode)
    cache = start_memcached(site, *site.serve().hosts)
    value = random.randbytes(1500).hex().encode()
    assert cache.ask(b"set k 0 0 3000\r\n" + value + b"\r\n") == b"STORED\r\n"
    assert cache.ask(b"get k\r\n", b"END\r\n") == b"VALUE k 0 3000\r\n" + value + b"\r\nEND\r\n"


def test_a_replys_fragments_may_come_in_any_order_or_never(sites):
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

    site = sites.one_armed(2)
    server, client = site.serve().hosts
    raw = Raw(site, server, client)
    addresses = socket.inet_aton(server.addr) + socket.inet_aton(server.box_addr)
    sock = server.socket(socket.SOCK_RAW, socket.IPPROTO_RAW)
    reply_in_pieces(0, 2)
    for order in (0, 1, 2), (2, 1, 0), (1, 0, 0, 2):
        assert reply_in_pieces(*order) == raw.sock.recv(99)
    wait_until(lambda: site.drops() == {"fragment": 1}, "the incomplete reply to be given up")


def ask_for_big(host):
    """Returns the answer's flags and its length."""
    sock = host.connect(53)
    sock.send(struct.pack("!6H", 77, 0, 1, 0, 0, 1) + b"\3big\4test\0\0\x10\0\1" +
              struct.pack("!BHHIH", 0, 41, 4096, 0, 0))
    answer = sock.recv(65536)
    assert answer[:2] == b"\0\x4d"
    return answer[2] << 8 & 0x200 | answer[3] & 0xf, len(answer)


@pytest.mark.parametrize("ipv6", [False, True])
def test_unbound_sees_its_client_by_proxy_and_its_large_answer_arrives(make_bed, ipv6, tmp_path):
    bed, refusal_code = make_bed(ipv6=ipv6), 5
    server, client, stranger = bed.one_armed(3).attach().serve().hosts
    run_unbound(server, 53, tmp_path, f"""proxy-protocol-port: 53
        max-udp-size: 4096
        edns-buffer-size: 4096
        local-zone: test. static
        local-data: 'big.test. TXT {" ".join(['"' + "x" * 249 + '"'] * 8)}'
        access-control: {server.box_addr} allow
        access-control: {client.addr} allow""")
    add_service(bed, "names", "dns", bed.endpoint(client.box_addr, 53),
                bed.endpoint(server.addr, 53), "--client-address", "proxy")
    flags, length = ask_for_big(client)
    assert flags == 0 and length > 2000
    assert ask_for_big(stranger)[0] == refusal_code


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
    discard_input([cache.sock])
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


@pytest.mark.long_variants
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


@pytest.mark.long_variants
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
        raw.queues = bed.box.reuseport(client.box_addr, Raw.PORT)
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
    for read in reads:
        raw.reply(read)
    taken = [raw.take() for _ in writes]
    assert [datagram for _, datagram, _ in taken] == writes
    assert {(index, sender[:2]) for index, _, sender in taken} == \
        {(taken[0][0], raw.sock.getsockname()[:2])}
    assert not bed.drops()
