"""Whatever befalls a replica, its path or the controller, nobody reads a replaced value."""

import random
import signal
import socket

import pytest

from replicas import Replicated, Server, Spoiler
from testbed import PATIENCE, wait_until


@pytest.fixture
def site(sites):
    return sites.port_per_host(3).serve()


@pytest.fixture
def cache(site):
    return Replicated(site, *map(Server, site.hosts[1:])).wait_for("first", "copy")


@pytest.fixture
def spoiled(site):
    spoilers = [Spoiler(Server(host)) for host in site.hosts[1:]]
    cache = Replicated(site, *(spoiler.server for spoiler in spoilers))
    return cache.wait_for("first", "copy"), spoilers


def test_repeated_requests_and_replies_count_once(spoiled):
    cache, spoilers = spoiled
    for spoiler in spoilers:
        spoiler.requests = spoiler.replies = lambda datagram: [datagram] * 2
    cache.set(b"n", b"0")
    cache.set(b"log", b"")
    for _ in range(50):
        cache.talk(b"incr n 1 noreply\r\nappend log 0 0 1 noreply\r\nx\r\n")
    assert cache.held(b"n") + cache.held(b"log") == [b"50"] * 2 + [b"x" * 50] * 2
    assert cache.roles() == ["first", "copy"]


def test_lost_requests_and_replies_count_once(spoiled):
    cache, spoilers = spoiled
    dice = random.Random(1)
    cache.set(b"n", b"0")
    cache.set(b"log", b"")
    for spoiler in spoilers:
        spoiler.requests = spoiler.replies = \
            lambda datagram: [datagram] * (b"version" in datagram.lower() or dice.random() > 0.1)
    for count in range(1, 31):
        cache.talk(b"incr n 1 noreply\r\nappend log 0 0 1 noreply\r\nx\r\nset k 0 0 2\r\n%02d\r\n"
                   % count)
        assert cache.held(b"n") + cache.held(b"k") == [b"%d" % count] * 2 + [b"%02d" % count] * 2
    assert cache.held(b"log") == [b"x" * 30] * 2 and cache.roles() == ["first", "copy"]


def test_a_cas_whose_answer_is_lost_is_not_said_to_have_failed(site, spoiled):
    cache, (first, _) = spoiled
    cache.set(b"k", b"old")
    token, before = cache.token(b"k"), site.drops().get("replica_lost", 0)
    first.replies = lambda datagram: [] if datagram[0] & 0x80 and b"HD" in datagram else [datagram]
    assert cache.talk(b"cas k 0 0 3 %b\r\nnew\r\n" % token) == b""
    assert cache.held(b"k") == [b"new"] * 2
    wait_until(lambda: site.drops().get("replica_lost") == before + 1, "the drop")


@pytest.mark.parametrize("late", [0, 1])
def test_a_late_copy_of_a_write_undoes_nothing(spoiled, late):
    cache, spoilers = spoiled
    spoilers[late].hold(b"old", deliver=True)
    for value in b"old1", b"old2", b"new":
        cache.set(b"k", value)
    spoilers[late].release()
    assert cache.held(b"k") == [b"new"] * 2 and cache.roles() == ["first", "copy"]


@pytest.mark.parametrize("late", [0, 1])
def test_a_replica_is_flushed_if_a_late_copy_revives_a_key(spoiled, late):
    cache, spoilers = spoiled
    spoilers[late].hold(b"old", deliver=True)
    cache.set(b"k", b"old")
    assert cache.ask(b"delete k\r\n") == b"DELETED\r\n"
    spoilers[late].release()
    cache.wait_for_log(cache.servers[late], "a late copy")
    wait_until(lambda: cache.held(b"k") == [None] * 2 and "stale" not in cache.roles(), "a flush")


@pytest.mark.parametrize("index", [0, 1])
def test_a_replica_that_stops_comes_back_empty(cache, index):
    stopped, roles = cache.servers[index], ["first", "first"]
    cache.set(b"k", b"1")
    stopped.stop()
    assert cache.ask(b"incr k 1\r\n") == b"2\r\n"
    roles[index] = "stale"
    assert cache.roles() == roles and cache.reads(b"k") == {b"2"}
    cache.wait_for_log(stopped, "is stale")
    stopped.process.send_signal(signal.SIGCONT)
    roles[index] = "copy"
    assert cache.reads(b"k") <= {b"2", None}
    cache.wait_for(*roles).wait_for_log(stopped, "is flushed")
    assert stopped.get(b"k") is None
    cache.set(b"k", b"3")
    assert cache.held(b"k") == [b"3"] * 2


def test_the_last_replica_is_never_flushed(cache):
    first, other = cache.servers
    other.kill()
    cache.set(b"k", b"kept")
    first.stop()
    before = cache.bed.drops().get("no_queue", 0)
    cache.send(b"set n 0 0 1\r\n1\r\n")
    wait_until(lambda: cache.bed.drops().get("no_queue") == before + 1, "the write to fail")
    first.process.send_signal(signal.SIGCONT)
    cache.set(b"n", b"2")
    assert cache.roles() == ["first", "stale"] and first.get(b"k") == b"kept"


def test_a_token_of_one_replica_matches_nothing_on_the_next(cache):
    first, other = cache.servers
    # The first's count of tokens gets ahead, until its old one is the other's new one.
    cache.set(b"k", b"")
    while int(first.token(b"k")) <= int(other.token(b"k")):
        first.set(b"k", b"")
    cache.set(b"k", b"old")
    token, own = cache.token(b"k"), first.token(b"k")
    while int(other.token(b"k")) < int(own):
        cache.set(b"k", b"new")
    assert other.token(b"k") == own
    first.kill()
    assert cache.store(b"cas", b"k", b"bad", token) == b"EXISTS\r\n"
    assert cache.store(b"cas", b"k", b"bad", own) == b"EXISTS\r\n"
    assert cache.store(b"cas", b"k", b"good", cache.token(b"k")) == b"STORED\r\n"
    assert cache.roles() == ["stale", "first"]


def test_a_restart_between_writes_is_noticed(spoiled):
    cache, _ = spoiled
    first = cache.servers[0]
    cache.set(b"k", b"old")
    token = cache.token(b"k")
    first.kill()
    first.start()
    cache.set(b"k", b"new")
    assert cache.store(b"cas", b"k", b"bad", token) == b"EXISTS\r\n"
    assert cache.wait_for("copy", "first").reads(b"k") <= {b"new", None}


@pytest.mark.parametrize("how", ["drain", "del"])
def test_a_replica_that_was_out_of_use_is_flushed(site, cache, how):
    first, other = cache.servers
    cache.set(b"k", b"old")
    site.weir("backend", how, "cache", first.backend)
    cache.set(b"k", b"new")
    assert first.get(b"k") == b"old"
    cache.add(first)
    assert cache.reads(b"k") <= {b"new", None}
    assert cache.wait_for("copy", "first").held(b"k") == [None, b"new"]


def test_a_replica_that_cannot_be_flushed_stays_stale(site):
    first, stubborn = Server(site.hosts[1]), Server(site.hosts[2], "-F")
    stubborn.set(b"k", b"old")
    cache = Replicated(site, first, stubborn)
    cache.set(b"k", b"new")
    cache.wait_for_log(stubborn, "refuses flush_all")
    assert cache.roles() == ["first", "stale"] and cache.reads(b"k") == {b"new"}


def test_servers_that_a_file_adds_together_are_all_flushed(site, tmp_path):
    servers = [Server(host) for host in site.hosts[1:]]
    for number, server in enumerate(servers):
        server.set(b"k", b"%d" % number)
    cache = Replicated(site)
    text = site.weir("showconf").stdout + "".join(
        f"[backend cache {server.backend}]\n" for server in servers)
    (tmp_path / "weir.ini").write_text(text)
    site.weir("apply", tmp_path / "weir.ini")
    cache.servers = servers
    wait_until(lambda: sorted(cache.roles()) == ["copy", "first"], "both replicas")
    assert cache.held(b"k") == [None] * 2
    cache.set(b"k", b"kept")
    site.weir("apply", tmp_path / "weir.ini")
    assert cache.reads(b"k") == {b"kept"}


def test_a_stale_server_serves_once_it_is_no_replica(site, tmp_path):
    first, stubborn = Server(site.hosts[1]), Server(site.hosts[2], "-F")
    cache = Replicated(site, first, stubborn).wait_for("first", "stale")
    text = site.weir("showconf").stdout.replace("replicated = yes", "")
    (tmp_path / "weir.ini").write_text(text.replace(f"[backend cache {first.backend}]", ""))
    site.weir("apply", tmp_path / "weir.ini")
    cache.set(b"k", b"alone")
    assert cache.held(b"k") == [None, b"alone"]


def test_without_a_controller_reads_go_on_and_writes_fail(site, cache):
    first, other = cache.servers
    cache.set(b"k", b"old")
    site.weir("backend", "drain", "cache", other.backend)
    cache.set(b"k", b"new")
    token, before = cache.token(b"k"), site.drops().get("no_controller", 0)
    site.box.kill_controller()
    cache.add(other)
    cache.send(b"set k 0 0 4\r\nlost\r\n")
    wait_until(lambda: site.drops().get("no_controller") == before + 1, "the drop")
    assert cache.roles() == ["first", "stale"] and cache.reads(b"k") == {b"new"}
    site.serve()
    assert cache.wait_for("first", "copy").held(b"k") == [b"new", None]
    assert cache.store(b"cas", b"k", b"next", token) == b"STORED\r\n"


@pytest.mark.parametrize("request_, phrase, value", [
    (b"set k 0 0 3\r\nnew\r\n", b"new", b"new"), (b"flush_all\r\n", b"flush_all", None),
], ids=["set", "flush"])
def test_the_next_controller_finishes_a_half_copied_write(site, spoiled, request_, phrase, value):
    cache, (_, other) = spoiled
    cache.set(b"k", b"old")

    def kill_at_the_copy(datagram):
        if phrase not in datagram:
            return [datagram]
        site.box.controller.kill()
        return []

    other.requests = kill_at_the_copy
    cache.send(request_)
    site.box.controller.wait(PATIENCE)
    assert cache.held(b"k") == [value, b"old"]
    other.requests = lambda datagram: [datagram]
    site.serve()
    wait_until(lambda: cache.held(b"k") == [value] * 2, "the copy")
    assert cache.roles() == ["first", "copy"]
    cache.sock.settimeout(0.01)
    with pytest.raises(socket.timeout):
        cache.sock.recv(100)
