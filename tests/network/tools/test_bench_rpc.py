"""The RPC generator and the emulated server agree. Nothing here depends on how fast they are."""

import json
import struct

import pytest

from servers import TIMERS, run_example, stop_example
from services import BOUNCE, BOUNCED, CLONE, DECLINED, REPLY, RPC_HEADER, add_service, ports_of
from testbed import WEIR

PORTS = range(7000, 7004)
LIGHT = ("--workload", "short=50us:3,long=500us:1", "--rate", 200, "--duration", "1s",
         "--warmup", "0s", "--flows", 16)


def bench(host, target, *options):
    return json.loads(host.run(WEIR, "bench", "rpc", target, *LIGHT, *options, "--json").stdout)


def assert_agreed(result, timers):
    short, long = result["types"]
    assert short["sent"] > long["sent"] > 0 and not result["stray_datagrams"]
    for row in short, long:
        assert (row["answered"], row["lost"], row["duplicates"]) == (row["sent"], 0, 0)
    assert stop_example(timers)["served"] == short["sent"] + long["sent"]


class Caller:
    def __init__(self, host):
        self.sock = host.connect(PORTS[0], "127.0.0.1")

    def send(self, number, ns, flags=0, tier=0, queue_tier=0):
        header = RPC_HEADER.pack(0xe1, 1, flags, 0, number, 0, 1, tier, queue_tier)
        self.sock.send(header + struct.pack("!Q", ns))

    def take(self):
        """A datagram's id, flags, time taken and length of payload."""
        datagram = self.sock.recv(100)
        _, _, flags, _, number, took_ns, *_ = RPC_HEADER.unpack_from(datagram)
        return number, flags, took_ns, len(datagram) - RPC_HEADER.size


@pytest.mark.parametrize("target, options", [
    ("127.0.0.1:7000", ()),
    ("[::1]:7000", ("--no-payload",)),
    ("127.0.0.1:7000", ("--vary", 100, "--bursts", "4:5ms:50ms", "--shift-to", "50us:9,500us:1")),
])
def test_directly(bed, target, options):
    timers = run_example(bed.box, TIMERS, target)
    result = bench(bed.box, target, *options)
    assert_agreed(result, timers)
    assert ("recovery_ms" in result) == ("--shift-to" in options)


@pytest.mark.parametrize("policy", ["hash", "auto"])
def test_through_the_box(sites, policy):
    site = sites.port_per_host(2)
    server, client = site.serve().hosts
    service, backend = site.endpoint(client.box_addr, 7000), ports_of(site, server, PORTS)
    timers = run_example(server, TIMERS, backend)
    add_service(site, "rpc", "weir", service, backend, "--policy", policy)
    assert_agreed(bench(client, service), timers)


def test_a_closed_port_is_named(bed):
    refusal = bed.refusal("bench", "rpc", "127.0.0.1:7000", *LIGHT)
    assert "nothing listens on UDP 127.0.0.1:7000" in refusal


@pytest.mark.parametrize("options, took_ns", [
    ((), 0), (("--took",), 1000), (("--took", "--slow", 1), 2000)])
def test_the_time_in_a_reply(bed, options, took_ns):
    run_example(bed.box, TIMERS, *options, "127.0.0.1:7000")
    caller = Caller(bed.box)
    caller.send(1, 1000, CLONE)
    assert caller.take() == (1, REPLY | CLONE, took_ns, 0)


@pytest.mark.parametrize("bounces", [True, False])
def test_a_busy_queue_bounces_and_declines(bed, bounces):
    timers = run_example(bed.box, TIMERS, *([] if bounces else ["--no-bounce"]), "127.0.0.1:7000")
    caller = Caller(bed.box)
    caller.send(1, 5 * 10**9, tier=20, queue_tier=20)
    caller.send(2, 1, tier=20, queue_tier=20)
    caller.send(3, 1, BOUNCED, tier=20, queue_tier=20)
    caller.send(4, 1, tier=10, queue_tier=10)
    caller.send(5, 1, CLONE, tier=10, queue_tier=10)
    if bounces:
        assert caller.take() == (2, BOUNCE, 0, 8)
    assert caller.take() == (5, REPLY | CLONE | DECLINED, 0, 0)
    assert stop_example(timers) == {"served": 0, "bounced": bounces, "declined": 1, "dropped": 0}
