"""The promises of docs/operate/security.md, about joins and floods."""

import errno
import hashlib
import os
import time
from pathlib import Path

import pytest

import wire2
from relay import ANSWER, DATA, JOIN, Relay, join_packet, kind
from servers import start_memcached
from testbed import KEY, agreed, error, joined, together, wait_until

CHALLENGE, BAD_VERSION, NO_JOB, BAD_KEY = range(1, 5)
INQUIRY = 4


@pytest.fixture
def site(sites):
    return sites.port_per_host(3).serve()


def refused_joins(bed, reason):
    return bed.ask("status")["refused_joins"][reason]


def resident_kib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


@pytest.mark.parametrize("job", ["job", "team/a"])
def test_a_recorded_join_is_of_no_use(site, job):
    """Not even from its own port, at once, while its run is still joining."""
    site.add_job(3).add_tenant()
    relay = Relay(site.hosts[0])
    stays = site.worker(1, 3, WEIR_JOB=job)
    wait_until(site.held, "the first rank")
    gives_up = site.worker(0, 3, WEIR_JOB=job, JOIN_TIMEOUT_MS=500, **relay.env)
    error(gives_up.finish(1)[0], errno.ETIMEDOUT, "rank 2")
    recorded = [packet for packet in relay.sent if kind(packet) == JOIN]

    def members_after_replay():
        before = site.box.packets("joins")
        relay.received.clear()
        relay.replay(recorded)
        relay.replay([join_packet(b"last")])
        wait_until(lambda: any(packet[4] == NO_JOB for packet in relay.received), "the answers")
        assert site.box.packets("joins") > before + len(recorded)
        assert {packet[4] for packet in relay.received} <= {CHALLENGE, NO_JOB}
        return sum(one["members"] for one in site.list("job"))

    assert members_after_replay() == 1 and refused_joins(site, "replayed") >= 2
    stays.end("kill")
    site.weir("job", "del", job)
    assert members_after_replay() == 0
    site.stop_controller()
    assert site.serve() and members_after_replay() == 0
    assert job not in [one["name"] for one in site.list("job")]


def test_the_joins_that_made_a_job_cannot_make_it_again(site):
    """Some of them came with a cookie from before the job was there, and so were never heard."""
    site.add_tenant()
    relay = Relay(site.hosts[0])
    agreed([site.worker(0, 1, WEIR_JOB="team/a", **relay.env)])
    site.weir("job", "del", "team/a")
    relay.replay([packet for packet in relay.sent if kind(packet) == JOIN] + [join_packet(b"last")])
    wait_until(lambda: any(kind(packet) == ANSWER and packet[4] == NO_JOB
                           for packet in relay.received), "the answers")
    assert not site.list("job")


@pytest.mark.smoke
def test_a_refusal_is_counted_and_no_larger_than_its_request(site):
    site.add_job(1)
    sock = site.hosts[2].connect(9347)

    def answer(packet):
        sock.send(packet)
        reply = sock.recv(4096)
        assert kind(reply) == ANSWER and len(reply) <= len(packet)
        return reply

    for length in 64, 255:
        sock.send(join_packet()[:length])
    assert answer(join_packet(version=1))[2:5] == bytes([2, ANSWER, BAD_VERSION])
    assert answer(join_packet(b"other"))[4] == NO_JOB
    challenge = answer(join_packet())
    assert challenge[4] == CHALLENGE
    assert answer(join_packet(cookie=challenge[80:96]))[4] == BAD_KEY
    assert site.ask("status")["refused_joins"] == {
        "malformed": 2, "wire_version": 1, "no_job": 1, "bad_key": 1, "replayed": 0, "no_room": 0}
    assert site.box.job()["state"] == "idle"


@pytest.mark.parametrize("job", [b"job", b"team/a"])
def test_an_inquiry_is_good_once_and_takes_nothing(site, job):
    def answer(request):
        sock.send(request)
        reply = wire2.parse(sock.recv(4096))
        assert len(reply) == len(request)
        return reply

    site.add_job(1).add_tenant()
    sock, jobs = site.hosts[2].connect(9347), site.ask("job", "list")
    inquiry = wire2.Join(join_packet(job))
    inquiry[175] = INQUIRY
    inquiry.cookie = answer(inquiry).cookie
    assert answer(inquiry).answer == BAD_KEY
    welcome = answer(inquiry.but(serial=1))
    assert welcome.answer == wire2.WELCOME and welcome.but() == welcome and not welcome.token
    sock.send(inquiry.but(serial=1))
    assert answer(inquiry.but(nonce=2)).answer == CHALLENGE and refused_joins(site, "replayed") == 1
    assert site.ask("job", "list") == jobs


def test_a_member_gets_no_more_than_it_sends(site):
    relay = Relay(site.hosts[0])
    site.add_job(2)
    agreed([site.worker(0, 2, "f32:sum:99999", **relay.env), site.worker(1, 2, "f32:sum:99999")])
    assert sum(map(len, relay.received)) <= 1.01 * sum(map(len, relay.sent))


def test_a_flood_of_joins_keeps_nobody_out_and_costs_no_memory(site):
    site.add_job(2).allreduce(2, "i32:sum:1")
    sock, before = site.hosts[2].connect(9347), resident_kib(site.box.controller)
    workers, deadline = site.workers(2, "f32:sum:99999"), time.monotonic() + 30
    for burst in range(3000):
        for _ in range(100):
            sock.send(join_packet()[:8] + os.urandom(8) + join_packet()[16:])
        if time.monotonic() > deadline or burst > 500 and workers[0].process.poll() is not None:
            break
    agreed(workers)
    assert site.drops()["join_rate"]
    if "sanitized" not in os.environ.get("WEIR_BUILD", ""):  # which holds on to freed memory
        assert resident_kib(site.box.controller) - before < 1024


def test_a_job_that_floods_spoils_neither_another_nor_a_service(site):
    site.add_job(2).add_job(1, name="flood")
    client = start_memcached(site, site.hosts[1], site.hosts[0])
    assert client.ask(b"set key 0 0 1\r\nv\r\n") == b"STORED\r\n"
    relay = Relay(site.hosts[2], lambda packet: [packet] * (50 if kind(packet) == DATA else 1))
    flood, = joined([site.worker(0, 1, "i32:sum:9999:0:2000", host=2, WEIR_JOB="flood",
                                 **relay.env)])
    workers = joined(site.workers(2, "-"))
    for _ in range(10):
        assert len(set(together(workers, "f32:sum:99999"))) == 1
        assert client.ask(b"get key\r\n", b"END\r\n") == b"VALUE key 0 1\r\nv\r\nEND\r\n"
    agreed(workers)
    assert site.box.packets("retries") > 1000
    flood.end("kill")


def test_no_key_or_token_is_shown(site):
    site.add_job(2).add_tenant()
    relay = Relay(site.hosts[0])
    workers = joined([site.worker(0, 2, "-", **relay.env), site.worker(1, 2, "-")])
    together(workers, "i32:sum:9999")
    site.box.wait_for_log("running")
    shown = site.worker(0, 1, WEIR_KEY=KEY + " seed").finish(1)[0] + site.log() + "".join(
        site.weir(*words, *form).stdout for form in ([], ["--json"])
        for words in (["status"], ["job", "list"], ["tenant", "list"]))
    digest = hashlib.blake2b(KEY.encode(), digest_size=32).digest()
    token = next(packet[8:16] for packet in relay.sent if kind(packet) == DATA)
    for secret in KEY, digest.hex()[:16], str(int.from_bytes(token, "little")), token[::-1].hex():
        assert secret not in shown
    joins = b"".join(packet for packet in relay.sent + relay.received if kind(packet) >= JOIN)
    assert not any(secret in joins for secret in (KEY.encode(), digest[:8], token))
