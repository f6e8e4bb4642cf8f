"""Learning, failing servers and the weir protocol, with the test playing the servers."""

import struct
import time

import pytest

from services import Client, Raw, ports_of
from testbed import wait_until

HEADER = struct.Struct("!BBBBIIBBBx")
REPLY, BOUNCE, BOUNCED, CLONE, DECLINED = 1, 2, 4, 8, 16


class Rpc(Raw):
    """The same, speaking the weir protocol."""

    def __init__(self, bed, *words, queues=2):
        server, client = bed.hosts
        self.queues = [server.udp(6000 + i) for i in range(queues)]
        bed.weir("service", "add", "rpc", "--listen", bed.endpoint(client.box_addr, self.PORT),
                 "--protocol", "weir", *words)
        bed.weir("backend", "add", "rpc", ports_of(bed, server, range(6000, 6000 + queues)))
        self.sock = Client(client, self.PORT).sock

    def request(self, kind, number, body=b"", part=0, parts=1):
        self.sock.send(HEADER.pack(0xe1, kind, 0, part, number, 0, parts, 0, 0) + body)

    def respond(self, taken, flags=REPLY, body=b"", took_ns=1):
        index, datagram, sender = taken
        self.queues[index].sendto(datagram[:2] + bytes([flags]) + datagram[3:8]
                                  + struct.pack("!I", took_ns) + datagram[12:16] + body, sender)

    def answer(self):
        datagram = self.sock.recv(2000)
        return HEADER.unpack(datagram[:16])[4], datagram[16:]


def types(bed):
    return {row["type"]: row for row in bed.ask("type", "list")["types"]}


def test_an_unmodified_servers_costs_are_learned_and_its_types_parted(bed):
    raw = Raw(bed, *bed.one_armed(2).attach().serve().hosts, queues=4)

    def parted():
        for kind in [1, 1, 1, 2] * 5:
            raw.send(kind)
            index, datagram, sender = raw.take()
            time.sleep(0.015 if kind == 2 else 0)
            raw.queues[index].sendto(datagram, sender)
            raw.sock.recv(99)
        seen = types(bed)
        return seen["1"]["group"] == "learned:1" and seen["2"]["group"] == "default" and seen

    seen = wait_until(parted, "the groups")
    assert seen["2"]["cost_us"] > 10000 and seen["2"]["p99_us"] > 10000
    bed.weir("group", "add", "raw", "mine", "--types", 1, "--queues", f"{bed.hosts[0].addr}:6003")
    assert {raw.echo(kind=1) for _ in range(9)} == {3}
    bed.stop_controller()


def test_reported_times_are_believed_and_stamped_on_requests(bed):
    rpc = Rpc(bed.one_armed(2).attach().serve())

    def tier_seen():
        rpc.request(7, 1)
        taken = rpc.take()
        rpc.respond(taken, took_ns=300_000_000)
        assert rpc.answer()[0] == 1
        return HEADER.unpack(taken[1][:16])[7:] == (29, 29)

    wait_until(tier_seen, "the tiers")
    assert types(bed)["7"]["cost_us"] == 300_000


@pytest.mark.parametrize("policy", ["auto", "pallas", "jsq2", "hash"])
def test_a_dead_queue_is_left_out_and_comes_back(bed, policy):
    raw = Raw(bed, *bed.one_armed(2).attach().serve().hosts, queues=3)
    bed.weir("service", "set", "raw", "--policy", policy)
    wait_until(lambda: raw.echo() >= 0 and types(bed)["0"]["cost_us"], "the cost")
    bed.stop_controller()
    dead = raw.echo()

    def exchange(alive):
        request = raw.send()
        index, datagram, sender = raw.take()
        if index != dead or alive:
            raw.queues[index].sendto(datagram, sender)
            assert raw.sock.recv(99) == request
        return index

    def health():
        return bed.ask("backend", "list")["backends"][dead]["health"]

    wait_until(lambda: [exchange(False) for _ in range(5)] and health() == "silent", "silence")
    time.sleep(0.3)
    assert [exchange(False) for _ in range(200)].count(dead) < 10
    wait_until(lambda: dead in [exchange(True) for _ in range(20)], "its return")
    assert health() != "silent"


@pytest.mark.guest_wide
def test_the_parts_of_a_request_stay_on_one_queue(bed):
    rpc = Rpc(bed.one_armed(2).attach(), queues=4)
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
def test_a_bounced_request_is_scheduled_again_once(bed):
    rpc = Rpc(bed.port_per_host(2).attach())
    rpc.request(1, 77, b"work")
    first = rpc.take()
    for _ in range(2):
        rpc.respond(first, BOUNCE, b"work")
    second = rpc.take()
    assert (second[1][2], second[1][16:]) == (BOUNCED, b"work")
    rpc.respond(second, body=b"done")
    assert rpc.answer() == (77, b"done")
    wait_until(lambda: bed.drops() == {"unknown_reply": 1}, "the duplicate's drop")
    assert rpc.is_idle()


def occupy_and_clone(rpc, kind):
    """Under hash both requests go to one queue, so the second has to wait."""
    rpc.request(9, 1)
    rpc.take()
    rpc.request(kind, 2, b"read")


@pytest.mark.guest_wide
@pytest.mark.parametrize("faster", [0, 1])
def test_only_the_faster_copy_of_a_cloned_request_is_answered(bed, wiring, faster):
    rpc = patient(Rpc(wiring(bed, 2).attach().serve(), "--idempotent", 1, "--policy", "hash"), bed)
    occupy_and_clone(rpc, 1)
    copies = sorted([rpc.take(), rpc.take()], key=lambda taken: taken[1][2])
    assert [taken[1][2] & CLONE for taken in copies] == [0, CLONE]
    assert copies[0][0] != copies[1][0] and copies[0][1][16:] == copies[1][1][16:] == b"read"
    rpc.respond(copies[faster], body=b"fast")
    assert rpc.answer() == (2, b"fast")
    rpc.respond(copies[1 - faster], body=b"slow")
    rpc.respond(copies[faster], body=b"more")
    assert rpc.answer() == (2, b"more") and bed.drops() == {"slower_copy": 1}


def patient(rpc, bed):
    """Teaches the box that type 9 takes a second, so that its queue is busy rather than silent."""
    def taught():
        rpc.request(9, 0)
        rpc.respond(rpc.take(), took_ns=1_900_000_000)
        rpc.answer()
        return types(bed)["9"]["cost_us"]

    wait_until(taught, "the cost")
    return rpc


def test_a_declined_clone_leaves_the_answer_to_the_original(bed):
    rpc = patient(Rpc(bed.one_armed(2).attach().serve(), "--idempotent", 1, "--policy", "hash"),
                  bed)
    occupy_and_clone(rpc, 1)
    original, clone = sorted([rpc.take(), rpc.take()], key=lambda taken: taken[1][2])
    rpc.respond(clone, REPLY | DECLINED)
    rpc.respond(original, body=b"done")
    assert rpc.answer() == (2, b"done")


def test_other_types_are_never_cloned(bed):
    rpc = patient(Rpc(bed.one_armed(2).attach().serve(), "--idempotent", 1, "--policy", "hash"),
                  bed)
    occupy_and_clone(rpc, 2)
    rpc.respond(rpc.take())
    assert rpc.answer()[0] == 2
    assert rpc.is_idle()
    assert bed.ask("status")["packets"]["clones"] == 0


def test_wide_raw_types_are_told_apart_without_a_group(bed):
    server, client = bed.one_armed(2).attach().serve().hosts
    raw = Raw(bed, server, client, add_backend=False)
    bed.weir("service", "del", "raw")
    bed.weir("service", "add", "raw", "--listen", f"{client.box_addr}:{raw.PORT}",
             "--protocol", "raw", "--type-at", "5:2", "--id-at", "1:4")
    bed.weir("backend", "add", "raw", raw.backend)

    def priced(value):
        for _ in range(5):
            raw.echo(body=struct.pack("!H", value))
        return types(bed).get(str(value), {}).get("cost_us")

    for value in (0x0101, 0xbeef):
        wait_until(lambda: priced(value), "the type's cost")
    bed.weir("service", "set", "raw", "--policy", "pallas")
    assert {"257", "48879"} <= set(types(bed))
