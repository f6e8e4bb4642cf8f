"""A service obeys its box's firewall, although XDP runs before it."""

import contextlib
import errno
import random
import socket
import time

import pytest

from services import SILENCE, Raw
from testbed import chain, error, sent_by, wait_until
from tracing import Trace

# Admits neighbour discovery and the service's port, and lets out nothing else, not even replies.
CLOSED = "\n".join(
    chain(f"icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept\n {rule}", hook,
          policy="drop")
    for hook, rule in [("input", f"ct state established accept; udp dport {Raw.PORT} accept"),
                       ("output", "")])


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
    raw.sock = host.connect(Raw.PORT, raw.bed.hosts[1].box_addr)


@pytest.fixture(params=[False, True], ids=["ipv4", "ipv6"])
def raw(request, sites):
    """A service, on a box that has no firewall yet."""
    site = sites.one_armed(3, ipv6=request.param).serve()
    return Raw(site, *site.hosts[:2])


@pytest.mark.guest
@pytest.mark.parametrize("hook", ["input", "prerouting", "ingress device port0"])
def test_nftables_drops_a_client_and_no_other(raw, hook):
    bed, (_, client, other) = raw.bed, raw.bed.hosts
    raw.echo()
    bed.box.drop(f"{sent_by(client)} udp dport {Raw.PORT}", hook)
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
    bed.box.drop("udp dport 9")
    before, began = bed.box.packets("diverted"), time.monotonic()
    for _ in range(200):
        raw.echo()
    diverted = bed.box.packets("diverted") - before
    assert 1 <= diverted <= 5 + 4 * (time.monotonic() - began)
    raw.echo()
    bed.box.drop(f"udp sport {raw.sock.getsockname()[1]}")
    assert arrivals(raw) == 0


def test_a_lease_is_for_one_port(raw):
    bed, leased = raw.bed, raw.sock
    new_socket(raw, bed.hosts[1])
    barred = raw.sock
    bed.box.drop(f"udp sport {barred.getsockname()[1]}")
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
    raw.bed.box.drop("udp dport 9")
    raw.echo()
    raw.bed.box.nft("flush ruleset")
    before = raw.bed.box.packets("diverted")
    new_socket(raw, raw.bed.hosts[2])
    raw.echo()
    assert raw.bed.box.packets("diverted") == before


@pytest.mark.smoke
def test_with_no_controller_a_new_firewall_admits_only_the_fast_list(sites):
    site = sites.one_armed(3)
    server, client, friend = site.hosts
    raw = Raw(site, server, client)
    raw.echo()
    site.box.drop(f"ip saddr {client.addr}")
    assert arrivals(raw) == 0
    assert site.drops() == {"no_controller": 20}
    assert "firewall" in " ".join(site.ask("status")["notes"])
    site.weir("service", "set", "raw", "--allow", f"{friend.addr}/32")
    new_socket(raw, friend)
    raw.echo()


def test_a_killed_controller_is_missed_at_once_and_the_next_takes_over(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().serve().hosts)
    bed.box.nft(CLOSED)
    raw.echo()
    bed.box.kill_controller()
    new_socket(raw, bed.hosts[1])
    assert arrivals(raw, 1) == 0 and bed.drops() == {"no_controller": 1}
    bed.serve()
    raw.echo()


@pytest.mark.guest_wide
@pytest.mark.parametrize("ipv6", [False, True])
def test_local_queues_meet_the_rules_on_the_services_port(sites, ipv6):
    site = sites.one_armed(2, ipv6=ipv6)
    client, other = site.hosts
    raw = Raw(site, site.box, client)
    raw.echo(body=bytes(3000))
    site.box.nft(chain(f"""{sent_by(client)} udp dport {Raw.PORT} drop
                          udp dport != {Raw.PORT} drop"""))
    assert arrivals(raw) == 0
    served = set()
    for _ in range(40):
        new_socket(raw, other)
        served.add(raw.echo())
    assert served == {0, 1}
    site.serve()
    raw.echo(body=random.randbytes(3000))


def test_a_firewalled_worker_cannot_join(sites):
    site = sites.port_per_host(2)
    barred, _ = site.serve().add_job(1).hosts
    site.box.drop(f"ip saddr {barred.addr}")
    error(site.worker(0, 1, "i32:sum:9", JOIN_TIMEOUT_MS=500).finish(1)[-1], errno.ETIMEDOUT,
          "no answer")
    assert site.box.packets("joins") and not site.box.job()["members"]
    site.worker(0, 1, "i32:sum:9", host=1).finish()


@pytest.mark.guest
@pytest.mark.parametrize("rules", ["", CLOSED], ids=["open", "closed"])
def test_fragmented_requests_and_replies_arrive(raw, rules):
    raw.bed.box.nft(rules)
    for size in 1400, 1468, 1469, 2000, 3000, 9001, 65000:
        raw.echo(body=random.randbytes(size))
        raw.echo()
