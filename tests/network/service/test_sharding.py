"""Requests through the real XDP path, to an unmodified memcached and to raw servers."""

import struct
import threading

import pylibmc
import pytest

from servers import start_memcached
from services import Client, Raw, binary, frame
from testbed import PATIENCE, WEIR, agreed, wait_until
from workers import ROUTINE_DROPS


def served(bed):
    return {row["queue"].rsplit(":", 1)[1]: row["types"] for row in bed.list("backend")}


@pytest.fixture
def site(sites):
    return sites.one_armed(2)


@pytest.fixture
def cache(site):
    return start_memcached(site, *site.hosts)


@pytest.fixture
def raw(site):
    return Raw(site, *site.hosts, queues=4)


@pytest.mark.guest
def test_types_reach_their_groups(sites, wiring):
    site = sites(wiring, 2)
    server, client = site.hosts
    cache = start_memcached(site, server, client)
    site.weir("group", "add", "cache", "cheap", "--types", "get:s", "--queues",
              f"{server.addr}:11211-11212")
    site.weir("group", "add", "cache", "costly", "--types", "get:l,get:xl", "--queues",
              f"{server.addr}:11214")
    keys = [b"key%d" % i for i in range(100)]
    for key in keys:
        assert cache.ask(b"set %s 0 0 5\r\nvalue\r\n" % key) == b"STORED\r\n"
    for key in keys:
        assert cache.ask(b"get %s\r\n" % key) == b"VALUE %s 0 5\r\nvalue\r\nEND\r\n" % key
    assert cache.ask(b"get %s\r\n" % b" ".join(keys), b"END\r\n").count(b"value") == 100

    types = served(site)
    assert types["11213"] == {"set:s": 100} and types["11214"] == {"get:xl": 1}
    # Each CPU takes its own turns.
    assert abs(types["11211"].pop("get:s") - 50) <= 4 and set(types["11212"]) == {"get:s"}
    assert not types["11211"] and not site.drops()


@pytest.mark.smoke
def test_binary_protocol(site, cache):
    stored = cache.ask(binary(0x01, b"k", struct.pack("!II", 0, 0), b"bytes"), b"")
    assert stored[:2] == b"\x81\x01" and stored[6:8] == b"\0\0"
    assert cache.ask(binary(0x00, b"k"), b"bytes")[:2] == b"\x81\x00"
    assert cache.ask(binary(0x0d, b"none") * 9 + binary(0x0c, b"k"), b"bytes")[1] == 0x0c
    assert sorted(name for types in served(site).values() for name in types) == \
        ["get:l", "get:s", "set:s"]


def test_two_clients_with_one_request_id(site, cache):
    site.weir("backend", "drain", "cache", f"{site.hosts[0].addr}:11212-11214")
    clients = [cache, Client(site.hosts[1], 11211), Client(site.hosts[0], 11211)]
    for number in range(len(clients)):
        cache.ask(b"set k%d 0 0 1\r\n%d\r\n" % (number, number))
    for _ in range(100):
        for number, client in enumerate(clients):
            client.next_id = 7
            client.sock.send(frame(7, b"get k%d\r\n" % number))
        for number, client in enumerate(clients):
            assert client.reply(b"END\r\n") == b"VALUE k%d 0 1\r\n%d\r\nEND\r\n" % (number, number)


def test_a_reply_of_many_datagrams(site, cache):
    value = bytes(range(256)) * 120
    with site.hosts[1].entered():
        assert pylibmc.Client([f"{site.hosts[0].addr}:11211"]).set("big", value)
    assert value in cache.ask(b"get big\r\n", b"END\r\n") and cache.datagrams > 20


def test_requests_without_replies_never_fill_the_table(site, cache):
    site.weir("backend", "drain", "cache", f"{site.hosts[0].addr}:11212-11214")
    cache.ask(b"set n 0 0 1\r\n0\r\n")
    for done in range(100, 10001, 100):
        for _ in range(100):
            cache.sock.send(frame(0, b"incr n 1 noreply\r\n"))
        assert b"\r\n%d\r\n" % done in cache.ask(b"get n\r\n").replace(b" \r", b"\r")
    assert site.list("backend")[0]["outstanding"] == 0 and not site.drops()


@pytest.mark.parametrize("use_binary", [False, True])
def test_an_unmodified_client_library(site, cache, use_binary):
    with site.hosts[1].entered():
        library = pylibmc.Client([f"udp:{site.hosts[1].box_addr}:11211"], binary=use_binary)
        library.set("greeting", b"from libmemcached")
        library.disconnect_all()
    wait_until(lambda: b"from libmemcached" in cache.ask(b"get greeting\r\n", b"END\r\n"), "it")


def test_a_second_memcached_needs_a_replicated_service(site, cache):
    server, other = site.hosts
    assert "--replicated" in site.refusal("backend", "add", "cache", f"{other.addr}:11211")
    site.weir("backend", "add", "cache", f"{server.addr}:11214-11215")
    site.weir("service", "add", "twins", "--listen", f"{server.box_addr}:11311", "--protocol",
              "memcached", "--replicated")
    for host in site.hosts:
        site.weir("backend", "add", "twins", f"{host.addr}:11211")
    # Nothing listens at the second, so it cannot be flushed, and stays stale.
    assert [row["queues_in_use"] for row in site.list("service")] == [5, 1]
    # One queue serves two services, and its replies are told apart.
    site.weir("backend", "drain", "twins", f"{other.addr}:11211")
    assert Client(other, 11311).ask(b"version\r\n").startswith(b"VERSION")


@pytest.mark.guest_wide
def test_servers_see_the_box_and_its_ids(site, raw):
    requests = [raw.send(body=b"%d" % i) for i in range(12)]
    taken = [raw.take() for _ in requests]
    assert {sender[0] for _, _, sender in taken} == {site.hosts[0].box_addr}
    for request in reversed(taken):
        raw.reply(request)
    assert sorted(raw.sock.recv(99) for _ in requests) == requests


@pytest.mark.smoke
def test_policies_and_groups_change_live(site, raw):
    assert {raw.echo(kind=9) for _ in range(16)} == {0, 1, 2, 3}
    site.weir("group", "add", "raw", "nine", "--types", "9", "--queues",
              f"{site.hosts[0].addr}:6003")
    assert {raw.echo(kind=9) for _ in range(16)} == {3}
    assert {raw.echo(kind=200) for _ in range(16)} == {0, 1, 2}
    site.weir("service", "set", "raw", "--policy", "hash")
    assert len({raw.echo(kind=kind) for kind in range(16)}) == 1
    site.weir("service", "set", "raw", "--policy", "auto")
    site.weir("group", "del", "raw", "nine")
    assert {raw.echo(kind=9) for _ in range(16)} == {0, 1, 2, 3}


def test_deleting_a_queue_waits_for_its_replies(site, raw):
    request = raw.send()
    index, datagram, sender = raw.take()
    queue = site.endpoint(site.hosts[0].addr, raw.ports[index])
    deleting = site.box.start(WEIR, "backend", "del", "raw", queue)
    wait_until(lambda: index not in {raw.echo() for _ in range(16)}, "the drain")
    raw.queues[index].sendto(datagram, sender)
    assert raw.sock.recv(99) == request
    assert deleting.wait(timeout=PATIENCE) == 0 and len(served(site)) == 3


def test_drops_have_names(site, raw):
    raw.sock.send(b"abc")
    site.weir("backend", "drain", "raw", raw.backend)
    raw.send()
    site.weir("backend", "add", "raw", raw.backend)
    raw.send()
    index, datagram, sender = raw.take()
    raw.queues[index].sendto(datagram[:1] + b"\xff\xff\xff\xff", sender)
    raw.queues[index].sendto(b"x", sender)
    expected = {"short_request": 1, "no_queue": 1, "unknown_reply": 1, "short_reply": 1}
    wait_until(lambda: site.drops() == expected, expected)


@pytest.mark.guest_wide
def test_both_jobs_under_load_on_one_interface(sites):
    site = sites.one_armed(3)
    server, client, _ = site.serve().add_job(4).hosts
    cache = start_memcached(site, server, client)
    cache.ask(b"set k 0 0 2\r\nhi\r\n")
    workers = site.workers(4, "f32:sum:400000:1:6")
    waiter = threading.Thread(target=lambda: [worker.process.wait() for worker in workers])
    waiter.start()
    answered = lost = 0
    while waiter.is_alive() or answered < 100:
        # A full ring may drop one, as on any link. A fresh socket then ignores a late reply.
        cache.sock.settimeout(PATIENCE / 60)
        try:
            assert cache.ask(b"get k\r\n") == b"VALUE k 0 2\r\nhi\r\nEND\r\n"
            answered += 1
        except TimeoutError:
            cache, lost = Client(client, 11211), lost + 1
            assert lost < 20
    agreed(workers)
    assert lost <= answered / 20 and set(site.drops()) <= ROUTINE_DROPS
