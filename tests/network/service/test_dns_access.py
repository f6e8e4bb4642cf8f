"""A DNS client gets through the box what the server would give it directly, and nothing more."""

import collections
import contextlib
import re

import pytest

from dns_mock import A, query, response, tcp_rules
from servers import ZONE
from services import Echo, add_service
from testbed import wait_until

SECRET = "c2VjcmV0IG9mIHRoZSB0ZXN0cyBvZiBXZWlyLi4uLi4="

# Its access lists are BIND's own. The second stands for the rest of the world's names.
RESOLVER = f"""\
key signer {{ algorithm hmac-sha256; secret "{SECRET}"; }};
options {{ directory "{{folder}}"; pid-file none; session-keyfile none; dnssec-validation no;
          listen-on {{ {{addr}}; }}; listen-on-v6 {{ none; }}; notify no;
          forward only; forwarders {{ 127.0.0.1 port 5353; }}; }};
controls {{ }};
zone "weir.test" {{ type primary; file "zone"; allow-update {{ localnets; }}; }};
"""
WORLD = """\
options { directory "{folder}"; pid-file none; session-keyfile none; recursion no; notify no;
          listen-on port 5353 { 127.0.0.1; }; listen-on-v6 { none; }; };
controls { };
zone "world.test" { type primary; file "world"; };
"""


def wire(bed):
    """The server and a neighbour share a subnet, and two remote hosts are routed to it."""
    bed.one_armed(2).port_per_host(2).box.sysctl("ipv4/ip_forward", 1)
    for host in bed.hosts:
        host.ip(f"route add default via {host.box_addr}")


@pytest.fixture
def site(sites):
    return sites(wire).serve()


def dig(host, addr, *words):
    return host.run("dig", f"@{addr}", "+tries=1", "+time=10", "+notcp", "+ignore", *words,
                    status=None).stdout


def outcome(report):
    """Its status, its flags and its answers."""
    status = re.search(r"status: (\w+)", report)
    assert status and "WARNING: Message" not in report and "(bad)" not in report, report
    return (status[1], re.search(r"flags: ([a-z ]*);", report)[1],
            re.findall(r"^www\S+\s+\d+\s+IN\s+A\s+(\S+)", report, re.M))


@pytest.fixture
def bind(site, tmp_path):
    server, folder = site.hosts[0], tmp_path
    (folder / "zone").write_text(ZONE)
    (folder / "world").write_text(ZONE.replace("weir.test", "world.test"))
    for name, config in [("world.conf", WORLD), ("resolver.conf", RESOLVER)]:
        (folder / name).write_text(
            config.replace("{folder}", str(folder)).replace("{addr}", server.addr))
        server.start("named", "-f", "-n", 1, "-c", folder / name)
    for addr, *words in [("127.0.0.1", "-p5353", "www.world.test"), (server.addr, "www.weir.test")]:
        wait_until(lambda: "NOERROR" in dig(server, addr, *words), "BIND")
    return server


@pytest.fixture
def front(site, bind):
    """Puts the service before BIND, and returns its address."""
    def add(*options):
        add_service(site, "names", "dns", f"{site.box.addr}:53", f"{bind.addr}:53", *options)
        return site.box.addr

    return add


@pytest.mark.parametrize("options", [(), ("--client-address", "source")], ids=["hidden", "source"])
def test_each_client_gets_what_bind_gives_it_directly(site, bind, front, options):
    _, neighbour, remote, _ = site.hosts
    addr = front(*options)
    # A server's replies to its own subnet do not pass the box, so source is for remote clients.
    clients = [remote] if options else [remote, neighbour, remote]
    for host in clients:
        for question in [("www.world.test",), ("www.world.test", "+norec"), ("www.weir.test",),
                         ("none.weir.test",)]:
            report = dig(host, addr, *question)
            assert outcome(report) == outcome(dig(host, bind.addr, *question)), report
        report = dig(host, addr, "www.weir.test", f"-yhmac-sha256:signer:{SECRET}")
        assert outcome(report)[::2] == ("NOERROR", ["198.18.0.80"]) and "verify" not in report
    assert outcome(dig(remote, addr, "www.world.test"))[::2] == ("REFUSED", [])
    assert outcome(dig(remote, addr, "www.weir.test")) == ("NOERROR", "qr aa rd", ["198.18.0.80"])


def test_a_refusal_on_the_slow_path_is_cut_short(site, front):
    addr, request = front(), query("www.weir.test", 252)
    sock = site.hosts[2].connect(53, addr)
    sock.send(request + bytes(3000))
    assert sock.recv(4000) == request[:2] + b"\x80\x05" + request[4:]


def test_allow_names_the_clients_that_may_recurse(site, front):
    _, neighbour, first, second = site.hosts
    addr = front("--allow", f"{first.addr}/32")

    def statuses():
        return [outcome(dig(host, addr, "www.world.test"))[0]
                for host in (neighbour, first, second)]

    assert statuses() == ["REFUSED", "NOERROR", "REFUSED"]
    site.weir("service", "set", "names", "--allow", "none")
    assert statuses() == ["NOERROR", "REFUSED", "REFUSED"]
    assert site.list("service")[0]["trusted"] == "198.18.0.0/24"


def test_updates_notifies_and_transfers_are_for_trusted_clients(site, front):
    _, neighbour, remote, _ = site.hosts
    addr = front()

    def update(host, name):
        script = f"server {addr}\nzone weir.test\nadd {name}.weir.test 60 A 198.18.9.9\nsend\n"
        host.run("nsupdate", text=script, status=None)
        return outcome(dig(host, addr, f"{name}.weir.test"))[0]

    assert (update(remote, "remote"), update(neighbour, "near")) == ("NXDOMAIN", "NOERROR")
    assert outcome(dig(remote, addr, "+opcode=notify", "weir.test", "SOA"))[0] == "REFUSED"
    assert "SOA" in dig(neighbour, addr, "+noall", "+answer", "weir.test", "IXFR=0")
    assert "SOA" not in dig(remote, addr, "+noall", "+answer", "weir.test", "IXFR=0")


def test_the_manuals_rules_for_tcp_open_nothing(site, bind, front):
    _, neighbour, remote, _ = site.hosts
    addr, rules = front(), tcp_rules(site.box.addr, bind.addr, f"{neighbour.addr}/32")
    site.box.nft(re.sub(r"530\d", "53", rules))
    assert [outcome(dig(host, addr, "+tcp", name))[0] for host in (neighbour, remote)
            for name in ("www.weir.test", "www.world.test")] == ["NOERROR"] * 3 + ["REFUSED"]


def test_two_hosts_get_cookies_of_their_own(site, front):
    addr, mine = front(), "0123456789abcdef"

    def cookie(host):
        report = dig(host, addr, f"+cookie={mine}", "www.weir.test")
        return re.search(rf"COOKIE: {mine}(\w{{8}})(\w{{8}})(\w{{16}}) \(good\)", report).groups()

    def differ_within_one_second():
        (_, when, digest), (_, other_when, other_digest) = map(cookie, site.hosts[2:])
        assert digest != other_digest
        return when == other_when

    wait_until(differ_within_one_second, "two cookies of the same time")


def test_ids_and_ports_cannot_be_guessed(sites):
    echo, seen = Echo(sites.port_per_host(2), "dns"), []
    echo.pass_by(query("www.test", A), response, 40 * Echo.BURST, seen.extend)
    ids = [int.from_bytes(datagram[:2], "big") for datagram, _ in seen]
    ports = [sender[1] for _, sender in seen]
    assert len(set(ports)) == 64
    assert len({(after - before) % 65536 for before, after in zip(ids, ids[1:])}) > 1900
    assert sum(before == after for before, after in zip(ports, ports[1:])) < 100
    for bit in range(16):
        assert 850 < sum(number >> bit & 1 for number in ids) < 1150


@pytest.mark.parametrize("protocol", ["dns", "memcached"])
def test_requests_spread_over_sockets_that_share_a_port(sites, protocol):
    site = sites.port_per_host(2)
    server, client = site.hosts
    socks = server.reuseport("", 6000, 4)
    for sock in socks:
        sock.setblocking(False)
    add_service(site, "names", protocol, f"{client.box_addr}:53", f"{server.addr}:6000")
    asker, served = client.connect(53), collections.Counter()

    def take():
        for sock in socks:
            with contextlib.suppress(BlockingIOError):
                served[sock] += bool(sock.recv(2000))
        return served.total()

    for number in range(400):
        asker.send(query("www.test", A) if protocol == "dns" else bytes(8) + b"get k\r\n")
        wait_until(lambda: take() > number, "the request")
    assert len(+served) == 4
