"""Learning, failing servers and the weir protocol, with the test playing the servers."""

import struct
import time

import pytest

from services import (BOUNCE, BOUNCED, CLONE, DECLINED, POLICIES, REPLY, RPC_HEADER, Raw, Rpc,
                      occupy_and_clone, types)
from testbed import wait_until


@pytest.fixture
def site(sites):
    return sites.one_armed(2)


def test_an_unmodified_servers_costs_are_learned_and_its_types_parted(site):
    raw = Raw(site, *site.serve().hosts, queues=4)

    def parted():
        for kind in [1, 1, 1, 2] * 5:
            raw.send(kind)
            index, datagram, sender = raw.take()
            time.sleep(0.015 if kind == 2 else 0)
            raw.queues[index].sendto(datagram, sender)
            raw.sock.recv(99)
        seen = types(site)
        return seen["1"]["group"] == "learned:1" and seen["2"]["group"] == "default" and seen

    seen = wait_until(parted, "the groups")
    assert seen["2"]["cost_us"] > 10000 and seen["2"]["p99_us"] > 10000
    site.weir("group", "add", "raw", "mine", "--types", 1, "--queues", f"{site.hosts[0].addr}:6003")
    assert {raw.echo(kind=1) for _ in range(9)} == {3}
    site.stop_controller()


def test_reported_times_are_believed_and_stamped_on_requests(site):
    rpc = Rpc(site.serve())

    def tier_seen():
        rpc.request(7, 1)
        taken = rpc.take()
        rpc.respond(taken, took_ns=300_000_000)
        assert rpc.answer()[0] == 1
        return RPC_HEADER.unpack(taken[1][:16])[7:] == (29, 29)

    wait_until(tier_seen, "the tiers")
    assert types(site)["7"]["cost_us"] == 300_000


@pytest.mark.parametrize("policy", POLICIES)
def test_a_dead_queue_is_left_out_and_comes_back(site, policy):
    raw = Raw(site, *site.serve().hosts, queues=3)
    site.weir("service", "set", "raw", "--policy", policy)
    wait_until(lambda: raw.echo() >= 0 and types(site)["0"]["cost_us"], "the cost")
    site.stop_controller()
    dead = raw.echo()

    def exchange(alive):
        request = raw.send()
        index, datagram, sender = raw.take()
        if index != dead or alive:
            raw.queues[index].sendto(datagram, sender)
            assert raw.sock.recv(99) == request
        return index

    def health():
        return site.list("backend")[dead]["health"]

    wait_until(lambda: [exchange(False) for _ in range(5)] and health() == "silent", "silence")
    time.sleep(0.3)
    assert [exchange(False) for _ in range(200)].count(dead) < 10
    wait_until(lambda: dead in [exchange(True) for _ in range(20)], "its return")
    assert health() != "silent"


@pytest.mark.guest_wide
def test_the_parts_of_a_request_stay_on_one_queue(site):
    rpc = Rpc(site, queues=4)
    for part in [2, 0, 1]:
        for number in [11, 12]:
            rpc.request(1, number, b"%d" % number, part, 3)
    arrived = {}
    for _ in range(6):
        taken = rpc.take()
        arrived.setdefault(taken[1][16:], set()).add((taken[0], taken[1][4:8], taken[2]))
        last = taken
    assert [len(places) for places in arrived.values()] == [1, 1]
    rpc.respond(last, body=last[1][16:])
    assert rpc.answer() == (int(last[1][16:]), last[1][16:])


@pytest.mark.guest_wide
def test_a_bounced_request_is_scheduled_again_once(sites):
    site = sites.port_per_host(2)
    rpc = Rpc(site)
    rpc.request(1, 77, b"work")
    first = rpc.take()
    for _ in range(2):
        rpc.respond(first, BOUNCE, b"work")
    second = rpc.take()
    assert (second[1][2], second[1][16:]) == (BOUNCED, b"work")
    rpc.respond(second, body=b"done")
    assert rpc.answer() == (77, b"done")
    wait_until(lambda: site.drops() == {"unknown_reply": 1}, "the duplicate's drop")
    assert rpc.is_idle()


def cloning(bed):
    """Its box has learned that type 9 is slow, so that a queue with one is busy and not silent."""
    def taught():
        rpc.request(9, 0)
        rpc.respond(rpc.take(), took_ns=1_900_000_000)
        rpc.answer()
        return types(bed)["9"]["cost_us"]

    rpc = Rpc(bed.serve(), "--idempotent", 1, "--policy", "hash")
    wait_until(taught, "the cost")
    return rpc


@pytest.mark.guest_wide
@pytest.mark.parametrize("faster", [0, 1])
def test_only_the_faster_copy_of_a_cloned_request_is_answered(sites, wiring, faster):
    site = sites(wiring, 2)
    rpc = cloning(site)
    occupy_and_clone(rpc, 1)
    copies = sorted([rpc.take(), rpc.take()], key=lambda taken: taken[1][2])
    assert [taken[1][2] & CLONE for taken in copies] == [0, CLONE]
    assert copies[0][0] != copies[1][0] and copies[0][1][16:] == copies[1][1][16:] == b"read"
    rpc.respond(copies[faster], body=b"fast")
    assert rpc.answer() == (2, b"fast")
    rpc.respond(copies[1 - faster], body=b"slow")
    rpc.respond(copies[faster], body=b"more")
    assert rpc.answer() == (2, b"more") and site.drops() == {"slower_copy": 1}


@pytest.mark.smoke
def test_a_declined_clone_leaves_the_answer_to_the_original(site):
    rpc = cloning(site)
    occupy_and_clone(rpc, 1)
    original, clone = sorted([rpc.take(), rpc.take()], key=lambda taken: taken[1][2])
    rpc.respond(clone, REPLY | DECLINED)
    rpc.respond(original, body=b"done")
    assert rpc.answer() == (2, b"done")


def test_other_types_are_never_cloned(site):
    rpc = cloning(site)
    occupy_and_clone(rpc, 2)
    rpc.respond(rpc.take())
    assert rpc.answer()[0] == 2
    assert rpc.is_idle()
    assert site.box.packets("clones") == 0


def test_wide_raw_types_are_told_apart_without_a_group(site):
    raw = Raw(site, *site.serve().hosts, protocol=("raw", "--type-at", "5:2", "--id-at", "1:4"))

    def priced(value):
        for _ in range(5):
            raw.echo(body=struct.pack("!H", value))
        return types(site).get(str(value), {}).get("cost_us")

    for value in (0x0101, 0xbeef):
        wait_until(lambda: priced(value), "the type's cost")
    site.weir("service", "set", "raw", "--policy", "pallas")
    assert {"257", "48879"} <= set(types(site))
