"""A replicated memcached answers as one memcached does, and its replicas hold the same."""

import concurrent.futures
import re
import select
import struct
import time

import pytest

from replicas import PORT, Cache, Replicated, Server
from services import SILENCE, binary
from testbed import sent_by, wait_until


@pytest.fixture
def site(sites):
    return sites.port_per_host(3).serve()


@pytest.fixture
def cache(site):
    return Replicated(site, *map(Server, site.hosts[1:]))


@pytest.mark.parametrize("ipv6", [False, True])
def test_every_get_finds_what_was_stored(sites, ipv6):
    site = sites.port_per_host(3, ipv6=ipv6).serve()
    cache = Replicated(site, *map(Server, site.hosts[1:]))
    cache.set(b"k", b"value")
    assert cache.reads(b"k", 200) == {b"value"}
    assert cache.held(b"k") == [b"value"] * 2 and cache.roles() == ["first", "copy"]
    assert all(row["types"].get("get:s") for row in site.list("backend"))
    assert cache.ask(b"delete k\r\n") == b"DELETED\r\n" and cache.reads(b"k") == {None}
    site.stop_controller()


# TOKEN stands for k's present cas token. Each script starts with no keys, and uses k, n and "a b".
TEXT = [
    b"get k\r\n", b"replace k 0 0 1\r\na\r\n", b"append k 0 0 1\r\na\r\n", b"incr n 1\r\n",
    b"cas k 0 0 1 5\r\na\r\n", b"touch k 100\r\n", b"delete k\r\n", b"gat 100 k\r\n",
    b"add k 7 0 1\r\na\r\n", b"add k 8 0 1\r\nb\r\n", b"replace k 9 5000 2\r\ncd\r\n",
    b"append k 0 0 1\r\ne\r\nprepend k 0 0 1 noreply\r\nf\r\nget k\r\n", b"incr k 1\r\n",
    b"set n 4294967295 0 2 noreply\r\n10\r\nincr n 95\r\ndecr n 100 noreply\r\ndecr n 1\r\n",
    b"gets k absent n\r\n", b"gets k absent\r\n", b"cas k 1 0 1 TOKEN\r\ng\r\n",
    b"cas k 1 0 1 1\r\nh\r\n", b"cas k 1 0 1 0\r\nh\r\n", b"cas k 2 0 1 TOKEN noreply\r\ni\r\n",
    b"touch k 7000\r\n", b"touch n 9000 noreply\r\n", b"gat 3000 k n\r\n", b"gats 0 absent k\r\n",
    b"set k 0 2100000000 0\r\n\r\n", b"set k 0 -1 1\r\nj\r\n", b"  set  k 0 0 1\nk\r\n",
    b"get n\r\ndelete n 0 noreply\r\nget n\r\nversion\r\n", b"set k 0 0 8\r\ndelete k\r\n",
    b"flush_all\r\n", b"set k 0 0 1\r\nl\r\nflush_all noreply\r\nset n 0 0 1\r\n1\r\n",
]
MALFORMED = [
    b"set k 0 0 1\r\na\r\nset n 0 0 1\r\n1\r\n", b"set k x 0 8\r\ndelete n\r\n", b"set k 0 0\r\n",
    b"set k 0 0 -1\r\n", b"set k 0 0 1\r\nabc\r\n", b"set k x 0 1 noreply\r\n", b"incr n x\r\n",
    b"incr n\r\n", b"set " + b"k" * 251 + b" 0 0 1\r\na\r\n", b"gets\r\n", b"gat x k\r\n",
    b"delete k 5\r\n", b"delete k noreply noreply\r\n", b"touch k x\r\n", b"touch k\r\n",
    b"flush_all x\r\n", b"nonsense\r\n\r\n\x80\r\n", b"set k\0 0 0 1\r\na\r\n",
    b"ms k\r\n", b"ms k x\r\n", b"ms k 1 Tx\r\na\r\n", b"ms k 1 MX q\r\na\r\n", b"mg k c !\r\n",
    b"ms k 1 q q\r\na\r\n", b"ms k 1 Cx\r\na\r\n", b"ms k 1 E5\r\na\r\n", b"ma n MX\r\n",
]
META = [
    b"mg k v c\r\n", b"mg k v c q\r\n", b"ms k 1 MR k Oab\r\na\r\n", b"ms k 1 MA\r\na\r\n",
    b"ma n\r\n", b"md k\r\n", b"md k q\r\n", b"ms k 1 C5\r\na\r\n", b"ms k 1 F3 T5000 c k\r\na\r\n",
    b"ms k 1 ME q\r\nb\r\n", b"ms k 1 MP q\r\nc\r\nmg k s v c f k\r\n", b"ms k 1 MR I\r\nd\r\n",
    b"ms k 1 CTOKEN c\r\ne\r\n", b"ms k 1 C1\r\nf\r\n", b"ms k 1 MA CTOKEN\r\ng\r\n",
    b"ma n N0 J40 v\r\n", b"ma n D2 v c T7000\r\n", b"ma n MD q\r\n", b"ma n C1\r\n",
    b"mg k T9000 v\r\n", b"ms YSBi 1 b\r\nh\r\nmg YSBi b v k c\r\n", b"md YSBi b q\r\n",
    b"md k C1\r\n", b"md k CTOKEN\r\n",
]


def with_token(request, token):
    return request[:16] + token + request[24:]


def stored(opcode, key, value, flags=0, expiry=0):
    return binary(opcode, key, struct.pack("!II", flags, expiry), value)


def counted(opcode, delta, expiry=0):
    return binary(opcode, b"n", struct.pack("!QQI", delta, 40, expiry))


BINARY = [
    binary(0x00, b"k"), binary(0x09, b"k"), stored(0x03, b"k", b"a"),
    binary(0x0e, b"k", value=b"a"),
    binary(0x04, b"k"), counted(0x05, 1, 0xffffffff), stored(0x01, b"k", b"a", 3, 5000),
    stored(0x02, b"k", b"b"), stored(0x12, b"k", b"b"), stored(0x13, b"k", b"c", 4),
    stored(0x11, b"a b", b"d") + binary(0x0d, b"a b") + binary(0x0d, b"n") + binary(0x0c, b"k"),
    binary(0x19, b"k", value=b"e") + binary(0x0f, b"k", value=b"f"), counted(0x05, 1),
    counted(0x15, 7) + counted(0x06, 2), with_token(stored(0x01, b"k", b"g"), b"__TOKEN_"),
    with_token(stored(0x01, b"k", b"h"), struct.pack("!Q", 1)),
    binary(0x1c, b"k", struct.pack("!I", 7000)), binary(0x1e, b"n", struct.pack("!I", 9000)),
    with_token(binary(0x04, b"k"), b"__TOKEN_"), binary(0x14, b"a b"), binary(0x0b), binary(0x7f),
    binary(0x08), stored(0x11, b"k", b"i") + binary(0x18),
]


def say(cache, request):
    """The reply, with each cas token but 0 as a 1."""
    if b"TOKEN" in request:
        token = cache.token(b"k")
        request = request.replace(b"__TOKEN_", struct.pack("!Q", int(token)))
        request = request.replace(b"TOKEN", token)
    reply, answers = cache.talk(request), []
    while reply[:1] == b"\x81":
        end = 24 + struct.unpack("!I", reply[8:12])[0]
        answers.append((reply[:16], any(reply[16:24]), reply[24:end]))
        reply = reply[end:]
    return answers or re.sub(rb"(VALUE \S+ \d+ \d+ | c)[1-9]\d*", rb"\g<1>1", reply)


def contents(server):
    """With each time to live apart, since a second may pass."""
    items = server.talk(b"mg k v f t\r\nmg n v f t\r\nmg YSBi b v f t\r\n")
    return re.sub(rb" t\d+", b"", items), [int(time) for time in re.findall(rb" t(\d+)", items)]


@pytest.mark.parametrize("script", [TEXT, MALFORMED, META, BINARY],
                         ids=["text", "malformed", "meta", "binary"])
def test_answers_and_contents_are_those_of_one_server(site, cache, script):
    direct = Server(site.hosts[0])
    for request in script:
        assert say(cache, request) == say(direct, request), request
        items, times = contents(direct)
        for server in cache.servers:
            assert contents(server) == (items, pytest.approx(times, abs=30)), request
    assert cache.roles() == ["first", "copy"]


def test_one_client_wins_the_right_to_renew_an_item(cache):
    assert cache.talk(b"mg k N30\r\n") == b"HD W\r\n"
    assert cache.talk(b"mg k N30\r\n") == b"HD Z\r\n"
    cache.set(b"k", b"old")
    assert cache.talk(b"md k I\r\n") == b"HD\r\n"
    assert cache.servers[1].get(b"k") is None
    assert cache.talk(b"mg k N30 v\r\n") == b"VA 3 X W\r\nold\r\n"
    assert cache.talk(b"mg k N30 v\r\n") == b"VA 3 Z X\r\nold\r\n"


@pytest.mark.smoke
def test_values_of_several_datagrams(cache):
    value = bytes(range(256)) * 150
    cache.set(b"k", value)
    assert cache.held(b"k") == [value] * 2
    assert value in cache.ask(b"gets k\r\n", b"END\r\n") and cache.datagrams > 20
    # No request can carry this one, so only the first replica keeps it.
    assert cache.store(b"append", b"k", value) == b"STORED\r\n"
    assert cache.held(b"k") == [value * 2, None] and cache.roles() == ["first", "copy"]


def test_a_pipeline_arrives_whole_and_in_order(cache):
    cache.set(b"log", b"")
    for number in range(1000):
        cache.send(b"set k%d 0 0 1 noreply\r\na\r\n" % (number // 2) if number % 2 == 0 else
                   b"delete k%d noreply\r\n" % (number // 2))
        cache.send(b"append log 0 0 1 noreply\r\n%d\r\n" % (number % 10))
    assert cache.get(b"log") == b"0123456789" * 100
    keys = b"get %b\r\n" % b" ".join(b"k%d" % number for number in range(500))
    assert [server.talk(keys) for server in cache.servers] == [b"END\r\n"] * 2
    assert cache.held(b"log") == [b"0123456789" * 100] * 2


def test_racing_clients_write_in_one_order(site, cache):
    def race(name, client):
        for _ in range(10):
            assert client.store(b"append", b"log", b"%c" % name) == b"STORED\r\n"
        while True:
            *_, token, count, _ = client.ask(b"gets n\r\n", b"END\r\n").split()
            if client.store(b"cas", b"n", b"%d" % (int(count) + 1), token) == b"STORED\r\n":
                return

    names = range(ord("a"), ord("z") + 1)
    cache.set(b"log", b"")
    cache.set(b"n", b"0")
    with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(race, names, [Cache(site.hosts[0], PORT) for _ in names]))
    log, copy = cache.held(b"log")
    assert log == copy and sorted(log) == sorted(list(names) * 10)
    assert cache.held(b"n") == [b"26"] * 2


@pytest.mark.parametrize("request_, replies, left", [
    (b"add k 0 0 1\r\n2\r\n", [b"STORED", b"NOT_STORED"], [b"2", b"1"]),
    (b"replace k 0 0 1\r\n2\r\n", [b"NOT_STORED", b"STORED"], [None, b"2"]),
    (b"append k 0 0 1\r\n2\r\n", [b"NOT_STORED", b"STORED"], [None, b"12"]),
    (b"incr k 1\r\n", [b"NOT_FOUND", b"2"], [None, b"2"]),
    (b"touch k 0\r\n", [b"NOT_FOUND", b"TOUCHED"], [None, b"1"]),
], ids=["add", "replace", "append", "incr", "touch"])
def test_a_write_ends_a_disagreement(cache, request_, replies, left):
    for evicting, reply, value in zip(cache.servers, replies, left):
        cache.set(b"k", b"1")
        evicting.talk(b"delete k\r\n")
        assert cache.ask(request_) == reply + b"\r\n"
        assert cache.held(b"k") == [value] * 2


def test_a_delayed_flush_brings_nothing_back(site):
    first, used = map(Server, site.hosts[1:])
    used.set(b"k", b"old")
    cache = Replicated(site, first, used).wait_for("first", "copy")
    assert cache.ask(b"flush_all 1000\r\n") == b"OK\r\n"
    assert cache.held(b"k") == [None] * 2
    cache.set(b"k", b"new")
    start = time.monotonic()
    assert cache.ask(b"flush_all 1\r\n") == b"OK\r\n"
    wait_until(lambda: cache.held(b"k") == [None] * 2, "the flush")
    assert time.monotonic() - start >= 1


def test_servers_without_tokens(site):
    cache = Replicated(site, *(Server(host, "-C") for host in site.hosts[1:]))
    # Such a server's flush covers the rest of its second.
    wait_until(lambda: cache.set(b"n", b"1") or cache.held(b"n") == [b"1"] * 2, "the next second")
    cache.set(b"n", b"2")
    assert cache.ask(b"incr n 1\r\n") == b"3\r\n" and cache.held(b"n") == [b"3"] * 2


def test_a_cut_command_swallows_nothing(site, cache):
    before = site.drops().get("short_request", 0)
    cache.send(b"set k 0 0 1 noreply\r\na\r\nset n 0 0 100\r\nshort\r\n")
    cache.set(b"n", b"1")
    assert cache.held(b"k") + cache.held(b"n") == [b"a", b"a", b"1", b"1"]
    assert site.drops()["short_request"] == before + 1


def test_a_dozen_replicas(site):
    cache = Replicated(site, *(Server(site.hosts[1], port=port) for port in range(12001, 12013)))
    cache.wait_for("first", *["copy"] * 11).set(b"k", b"value")
    assert cache.held(b"k") == [b"value"] * 12


@pytest.mark.guest_wide
@pytest.mark.parametrize("mode, ipv6", [("native", False), ("generic", True)])
def test_replicas_on_the_box_are_behind_its_firewall(sites, mode, ipv6):
    site = sites.one_armed(2, ipv6=ipv6, mode=mode).serve()
    cache = Replicated(site, *(Server(site.box, port=port) for port in (PORT, PORT + 1)))
    cache.wait_for("first", "copy").set(b"k", b"open")
    assert cache.held(b"k") == [b"open"] * 2

    stranger = Cache(site.hosts[1], PORT)
    site.box.drop(f"{sent_by(site.hosts[1])} udp dport {PORT}")
    for value in (b"short", b"long" * 2000):
        cache.set(b"k", value)
        stranger.send(b"set k 0 0 %d\r\n%b\r\n" % (len(value), value.upper()))
        assert not select.select([stranger.sock], [], [], SILENCE)[0]
        assert cache.held(b"k") == [value] * 2 and cache.reads(b"k", 10) == {value}


def test_two_boxes_write_in_one_order(sites):
    def race(name, client):
        for _ in range(50):
            client.set(b"k", name)
        for _ in range(10):
            while True:
                *_, token, count, _ = client.ask(b"gets n\r\n", b"END\r\n").split()
                cas = b"cas n 0 0 2 %b\r\n%02d\r\n" % (token, int(count) + 1)
                if client.talk(cas) == b"STORED\r\n":
                    break

    site = sites.one_armed(3, boxes=2).serve()
    servers = [Server(host) for host in site.hosts[1:]]
    # An address for each, so that a client can choose its box.
    addrs = [site.address(0, 100), site.address(0, 101)]
    for box, addr in zip(site.boxes, addrs):
        box.add_addr(addr, "port0")
        box.weir("service", "add", "cache", "--listen", f"{addr}:{PORT}",
                 "--protocol", "memcached", "--replicated", "--shared")
        for server in servers:
            box.weir("backend", "add", "cache", server.backend)
        box.wait_for_log("is flushed")
    clients = [Cache(site.hosts[0], PORT, addr) for addr in addrs]
    clients[0].set(b"n", b"00")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(race, [b"a", b"b"], clients))
    assert [server.get(b"n") for server in servers] == [b"20"] * 2
    assert {server.get(b"k") for server in servers} in ({b"a"}, {b"b"})
    assert clients[1].store(b"cas", b"n", b"0", clients[0].token(b"n")) == b"EXISTS\r\n"
