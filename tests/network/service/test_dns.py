"""DNS through the real XDP path, to an unmodified NSD that serves a zone of its own."""

import re
import socket
import struct

from services import Client, ports_of
from testbed import PATIENCE, ROOT, wait_until

PORTS = range(5301, 5305)
A, TXT, CAA = 1, 16, 257
TRUNCATED = 0x0200
LONG_RECORDS = 8

ZONE = """\
$ORIGIN weir.test.
$TTL 60
@    SOA  ns admin 1 60 60 60 60
@    NS   ns
@    MX   10 www
@    CAA  0 issue "weir.test"
ns   A    198.18.0.1
www  A    198.18.0.80
www  AAAA fd57::80
""" + "".join(f'long TXT "{str(digit) * 200}"\n' for digit in range(LONG_RECORDS))

CONFIG = """\
server:
    server-count: {count}
{addresses}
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


def query(name, kind, query_id=7):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", query_id, 0, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def header(response):
    """Its id, its flags and how many answers it has."""
    return struct.unpack("!HH2xH", response[:8])


def ask(client, *question):
    sock = Client(client, 53).sock
    sock.send(query(*question))
    return sock.recv(65536)


def start_nsd(bed, server, client, folder):
    """A process for each port, behind the service 'names'."""
    addresses = "\n".join(f'    ip-address: {server.addr}@{port} servers="{number}"'
                          for number, port in enumerate(PORTS, 1))
    (folder / "zone").write_text(ZONE)
    (folder / "nsd.conf").write_text(
        CONFIG.format(count=len(PORTS), addresses=addresses, folder=folder))
    # It forks, and a PID namespace takes its children with it.
    server.start("unshare", "--pid", "--kill-child", "nsd", "-d", "-c", folder / "nsd.conf")
    wait_until(lambda: f":{PORTS[-1]} " in server.run("ss", "-Hltn").stdout, "NSD")
    for port in PORTS:
        sock = Client(server, port, server.addr).sock
        sock.send(query("www.weir.test", A))
        sock.recv(65536)
    bed.weir("service", "add", "names", "--listen", bed.endpoint(client.box_addr, 53),
             "--protocol", "dns")
    bed.weir("backend", "add", "names", ports_of(bed, server, PORTS))


def served(bed):
    return [row["types"] for row in bed.ask("backend", "list")["backends"]]


def test_dnsperf_with_a_pinned_group(bed, tmp_path):
    server, client = bed.one_armed(2).attach().hosts
    start_nsd(bed, server, client, tmp_path)
    bed.weir("group", "add", "names", "mail", "--types", "mx,CAA",
             "--queues", f"{server.addr}:{PORTS[-1]}")
    queries = tmp_path / "queries"
    queries.write_text("www.weir.test A\nwww.weir.test AAAA\nweir.test MX\nweir.test CAA\n")
    # With one query at a time, a server that the machine stalls costs no other its queue.
    report = client.run("dnsperf", "-s", client.box_addr, "-d", queries, "-n", 100, "-c", 4,
                        "-q", 1, "-t", PATIENCE).stdout
    assert re.search(r"Response codes: +NOERROR 400 \(100", report), report

    *others, pinned = served(bed)
    assert pinned == {"MX": 100, "CAA": 100}
    assert [sum(types.get(name, 0) for types in others) for name in ("A", "AAAA")] == [100, 100]
    assert not bed.drops()


def test_ipv6(make_bed, tmp_path):
    bed = make_bed(ipv6=True)
    server, client = bed.port_per_host(2).attach().hosts
    start_nsd(bed, server, client, tmp_path)
    response = ask(client, "www.weir.test", A, 0xbeef)
    assert header(response) == (0xbeef, 0x8400, 1) and bytes([198, 18, 0, 80]) in response


def tcp_rules(service, server, trusted):
    """The manual's."""
    rules = re.search(r"```nft\n(.*?)```", (ROOT / "docs/services/dns.md").read_text(), re.S)[1]
    return (rules.replace("192.0.2.53", service).replace("10.0.0.5", server)
            .replace("10.0.0.0/24", trusted))


def test_a_truncated_answer_is_retried_over_tcp(bed, wiring, tmp_path):
    server, client = wiring(bed, 2).attach().serve().hosts
    start_nsd(bed, server, client, tmp_path)
    assert header(ask(client, "long.weir.test", TXT))[1] & TRUNCATED

    bed.box.sysctl("ipv4/ip_forward", 1)
    bed.box.nft(tcp_rules(client.box_addr, server.addr, client.addr))
    retry = query("long.weir.test", TXT)
    for _ in PORTS:
        with client.entered():
            sock = socket.create_connection((client.box_addr, 53), PATIENCE)
        with sock, sock.makefile("rb") as stream:
            sock.sendall(struct.pack("!H", len(retry)) + retry)
            response = stream.read(*struct.unpack("!H", stream.read(2)))
        assert header(response) == (7, 0x8400, LONG_RECORDS)
    assert header(ask(client, "weir.test", CAA)) == (7, 0x8400, 1)
