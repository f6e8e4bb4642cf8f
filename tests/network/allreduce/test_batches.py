"""Aggregation at TC, where only the speed may depend on how packets are batched."""

import contextlib
import itertools
import random
import select
import socket
from struct import pack

import pytest

from relay import DATA, Relay, kind
from testbed import COLLECTIVES_TOOL, agreed, finished
from workers import ROUTINE_DROPS

UDP_SEGMENT = 103
# A slow relay makes a rank repeat its leave, and the box has forgotten it when the repeats come.
RELAYED_DROPS = ROUTINE_DROPS | {"bad_token"}
STEPS = ["f32:sum:400000:2", "i32:sum:300001", "f32:avg:5"]


class Rebatcher(Relay):
    """Sends a worker's packets on in batches of its own, as GRO on a wire would make them."""

    def __init__(self, host, tamper=lambda packet: [packet]):
        self.choose = random.Random(host.addr).choice
        super().__init__(host, tamper)

    def send_batches(self, packets):
        for length, alike in itertools.groupby(packets, lambda one: kind(one) == DATA and len(one)):
            sizes = [1, 2, 7, 40] if length else [1]
            while batch := list(itertools.islice(alike, self.choose(sizes))):
                with contextlib.suppress(OSError):  # too large a probe
                    self.far.sendmsg(batch, [(socket.SOL_UDP, UDP_SEGMENT, pack("H", length))])

    def run(self):
        for sock in self.near, self.far:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
            sock.setblocking(False)
        worker = None
        while not self.ended.is_set():
            packets = []
            select.select([self.near, self.far], [], [], 0.05)
            with contextlib.suppress(OSError):  # no more, or a closed port
                while True:
                    packet, worker = self.near.recvfrom(4096)
                    packets += self.tamper(packet)
            self.send_batches(packets)
            with contextlib.suppress(OSError):
                while True:
                    self.near.sendto(self.far.recv(4096), worker)


def ready(bed):
    return bed.port_per_host(3).attach("--mode", "tc").serve().add_job(3)


def rebatched(bed, *steps, tamper=lambda packet: [packet], **options):
    relays = [Rebatcher(host, tamper) for host in bed.hosts]
    return [bed.worker(rank, 3, *steps, **options, **relay.env)
            for rank, relay in enumerate(relays)]


@pytest.mark.smoke
@pytest.mark.guest
def test_batches_that_line_up_leave_as_batches(bed):
    ready(bed).allreduce(3, "i32:sum:2000000")
    # A batch has some 40 results. Fewer than one result in two may have gone alone.
    assert bed.box.packets("results") / 80 < bed.box.packets("batches") < bed.box.packets("results")
    assert set(bed.drops()) <= ROUTINE_DROPS


@pytest.mark.guest
@pytest.mark.parametrize("offload", ["tx-udp-segmentation on", "tx-udp-segmentation off", "tx off"])
def test_batches_that_are_cut_anywhere_give_the_same_bits(bed, offload):
    """Without those offloads the box's device splits each batch, and sums its packets."""
    lined_up = ready(bed).allreduce(3, *STEPS)
    for device in bed.box.ports:
        bed.box.run("ethtool", "-K", device, *offload.split())
    batches = bed.box.packets("batches")
    assert agreed(rebatched(bed, *STEPS)) == lined_up
    assert bed.box.packets("batches") > batches
    assert set(bed.drops()) <= RELAYED_DROPS


def test_packets_of_a_batch_are_lost_and_repeated_one_by_one(bed):
    copies = random.Random(1).choices
    clean = ready(bed).allreduce(3, *STEPS)
    assert agreed(rebatched(
        bed, *STEPS, tamper=lambda packet: [packet] * copies([0, 1, 2], [2, 95, 3])[0])) == clean
    assert bed.drops()["duplicate"]


@pytest.mark.guest
def test_rounds_with_a_direction_in_batches_that_are_cut_anywhere(bed):
    outputs = finished(rebatched(ready(bed), "traffic", tool=COLLECTIVES_TOOL))
    assert [lines[0][-2:] for lines in outputs] == ["ok"] * 3
    assert set(bed.drops()) <= RELAYED_DROPS
