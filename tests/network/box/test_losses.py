"""What the kernel loses after Weir's program has run is counted, against the box that lost it."""

import os
import socket
import struct

import pytest

import maps
from services import CPUS, Local, Raw, needs_two_cpus
from testbed import agreed, go_all, joined, wait_until

UDP_SEGMENT = 103
COUNT = 40


def expect_each_served_or_counted(local, reason, send):
    before, served = local.bed.drops(), []

    def all_accounted_for():
        while not local.is_idle():
            served.append(True)
        return len(served) + local.bed.drops().get(reason, 0) - before.get(reason, 0) >= COUNT

    send()
    wait_until(all_accounted_for, "the requests")
    assert len(served) < COUNT
    assert local.bed.drops() == {**before, reason: before.get(reason, 0) + COUNT - len(served)}


@pytest.mark.guest_wide
@needs_two_cpus
def test_a_full_cpumap_and_a_full_socket(make_bed):
    def send_a_batch():
        """It arrives in one poll, and on the sender's CPU, which is not the queue's."""
        allowed, batch = os.sched_getaffinity(0), local.client.connect(local.PORT)
        batch.setsockopt(socket.SOL_UDP, UDP_SEGMENT, 5)
        os.sched_setaffinity(0, CPUS[:1])
        try:
            batch.send(b"".join(struct.pack("!BI", 1, number) for number in range(COUNT)))
        finally:
            os.sched_setaffinity(0, allowed)

    def send_to_small_sockets():
        for sock in local.queues[0], unrelated:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        for _ in range(COUNT):
            sender.send(b"not Weir's")
            local.send()

    local, bystander = (Local(make_bed().port_per_host(1).attach(), shared=False).add()
                        for _ in range(2))
    box = local.bed.box
    with maps.pinned(box.pin_dir / "inner/weir_cpus_0") as cpumap:
        cpumap.set(maps.index(CPUS[1]), maps.index(1))
    expect_each_served_or_counted(local, "cpu_full", send_a_batch)

    unrelated, sender = box.udp(4000), local.client.connect(4000)
    expect_each_served_or_counted(local, "socket_full", send_to_small_sockets)
    local.queues[0].close()
    local.queues[0] = box.socket()
    local.queues[0].bind((local.at, local.ports[0]))
    expect_each_served_or_counted(local, "socket_full", send_to_small_sockets)
    assert not bystander.bed.drops()


@pytest.mark.guest_wide
@pytest.mark.xdp
def test_a_device_that_takes_no_xdp_frames(bed, wiring):
    """Linux refuses the redirect where it knows that beforehand, and otherwise the driver does."""
    server, client = wiring(bed, 2).attach().hosts
    raw = Raw(bed, server, client)
    raw.echo()
    peer, device = (bed.switch, "box") if len(bed.ports) == 1 else (server, "eth0")
    peer.run("ethtool", "-K", device, "gro", "off")
    for _ in range(COUNT):
        raw.send()
    wait_until(lambda: sum(bed.drops().values()) >= COUNT, "the drops")
    assert bed.drops() in ({"xdp_send_failed": COUNT}, {"redirect_failed": COUNT})


@pytest.mark.guest_wide
def test_a_copy_that_a_qdisc_drops(bed):
    workers = joined(bed.port_per_host(2).attach().serve().add_job(2).workers(2, "-"))
    for port in bed.ports:
        bed.box.run("tc", "qdisc", "add", "dev", port, "root", "pfifo", "limit", 0)
    go_all(workers, "i32:sum:100")
    wait_until(lambda: "tc_send_failed" in bed.drops(), "the drop")
    for port in bed.ports:
        bed.box.run("tc", "qdisc", "del", "dev", port, "root")
    agreed(workers)
