"""DNS through the real XDP path, to an unmodified NSD that serves a zone of its own."""

import re
import struct

import pytest

from dns_mock import A, CAA, TXT, ask, header, query, tcp_rules
from servers import LONG_RECORDS, NSD_PORTS, start_nsd
from testbed import PATIENCE

TRUNCATED = 0x0200


def served(bed):
    return [row["types"] for row in bed.list("backend")]


@pytest.mark.smoke
def test_dnsperf_with_a_pinned_group(sites, tmp_path):
    site = sites.one_armed(2)
    server, client = site.hosts
    start_nsd(site, server, client, tmp_path)
    site.weir("group", "add", "names", "mail", "--types", "mx,CAA", "--queues",
              f"{server.addr}:{NSD_PORTS[-1]}")
    queries = tmp_path / "queries"
    queries.write_text("www.weir.test A\nwww.weir.test AAAA\nweir.test MX\nweir.test CAA\n")
    # With one query at a time, a server that the machine stalls costs no other its queue.
    report = client.run("dnsperf", "-s", client.box_addr, "-d", queries, "-n", 100, "-c", 4,
                        "-q", 1, "-t", PATIENCE).stdout
    assert re.search(r"Response codes: +NOERROR 400 \(100", report), report

    *others, pinned = served(site)
    assert pinned == {"MX": 100, "CAA": 100}
    assert [sum(types.get(name, 0) for types in others) for name in ("A", "AAAA")] == [100, 100]
    assert not site.drops()


def test_ipv6(sites, tmp_path):
    site = sites.port_per_host(2, ipv6=True)
    server, client = site.hosts
    start_nsd(site, server, client, tmp_path)
    response = ask(client, "www.weir.test", A, 0xbeef)
    assert header(response) == (0xbeef, 0x8400, 1) and bytes([198, 18, 0, 80]) in response


def test_a_truncated_answer_is_retried_over_tcp(bed, wiring, tmp_path):
    server, client = wiring(bed, 2).attach().serve().hosts
    start_nsd(bed, server, client, tmp_path)
    assert header(ask(client, "long.weir.test", TXT))[1] & TRUNCATED

    bed.box.sysctl("ipv4/ip_forward", 1)
    bed.box.nft(tcp_rules(client.box_addr, server.addr, client.addr))
    retry = query("long.weir.test", TXT)
    for _ in NSD_PORTS:
        with client.tcp(client.box_addr, 53) as sock, sock.makefile("rb") as stream:
            sock.sendall(struct.pack("!H", len(retry)) + retry)
            response = stream.read(*struct.unpack("!H", stream.read(2)))
        assert header(response) == (7, 0x8400, LONG_RECORDS)
    assert header(ask(client, "weir.test", CAA)) == (7, 0x8400, 1)
