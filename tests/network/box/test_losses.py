"""What the kernel loses after Weir's program has run is counted, against the box that lost it."""

import json
import os
import re
import signal
import socket
import struct

import pytest

import maps
from relay import RESULT, join_packet
from services import CPUS, Local, Raw, needs_two_cpus
from testbed import agreed, go_all, joined, same_answer, wait_until

UDP_SEGMENT = 103
COUNT = 40
JOIN_BURST = 256
KIND_AT = 20 + 8 + 3  # from the start of the IPv4 header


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
@needs_two_cpus
def test_full_ipv6_sockets_of_the_controller_and_behind_a_firewall(make_bed):
    def socket_drops(port):
        listing = box.run("ss", "-Huamn6", "sport", "=", port).stdout
        return int(re.search(r",d(\d+)\)", listing)[1])

    bed = make_bed(ipv6=True).port_per_host(1).attach().serve()
    local, box = Local(bed, shared=False).add(), bed.box
    box.drop("udp dport 4000")
    local.queues[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    expect_each_served_or_counted(local, "socket_full",
                                  lambda: [local.send() for _ in range(COUNT)])

    before, sender = bed.drops()["socket_full"], local.client.connect(9347)
    box.controller.send_signal(signal.SIGSTOP)
    try:
        def overflows():
            for _ in range(JOIN_BURST):
                sender.send(join_packet())
            return socket_drops(9347)

        wait_until(overflows, "the controller's socket to fill")
    finally:
        box.controller.send_signal(signal.SIGCONT)
    wait_until(lambda: bed.drops()["socket_full"] == before + socket_drops(9347), "the joins")


def refuse_all(bed):
    for port in bed.ports:
        bed.box.run("tc", "qdisc", "add", "dev", port, "root", "pfifo", "limit", 0)


def refused(bed):
    return sum(qdisc["drops"] for qdisc in json.loads(bed.box.run("tc", "-j", "-s", "qdisc").stdout)
               if qdisc["kind"] == "pfifo")


@pytest.mark.guest_wide
def test_requests_that_the_relay_cannot_send(make_bed):
    bed, bystander = (make_bed().port_per_host(2).attach("--mode", "generic") for _ in range(2))
    server, client = bed.hosts
    raw = Raw(bed, server, client)
    raw.echo()
    server.drop("udp dport 6000-6001")
    for _ in range(COUNT):
        raw.send()
    assert not bed.drops(), "what the receiver drops is not Weir's loss"

    def expect_lost(total):
        for _ in range(COUNT):
            raw.send()
        wait_until(lambda: sum(bed.drops().values()) >= total, "the drops")
        assert bed.drops() == {"tc_send_failed": total}

    refuse_all(bed)
    bed.box.udp().sendto(b"not Weir's", (server.addr, 4000))
    expect_lost(COUNT)
    bed.box.run("ip", "link", "set", bed.ports[0], "down")
    expect_lost(2 * COUNT)
    assert not bystander.drops()


@pytest.mark.guest_wide
def test_results_that_a_qdisc_drops(bed):
    """One rank's result is a copy, and the other's is the packet that completed the sum."""
    bed.port_per_host(2).attach("--mode", "tc").serve().add_job(2)
    workers = joined(bed.workers(2, "-"))
    for port in bed.ports:
        bed.box.run("tc", "-batch", "-", text=(
            f"qdisc add dev {port} root handle 1: htb\n"
            f"class add dev {port} parent 1: classid 1:1 htb rate 1gbit\n"
            f"qdisc add dev {port} parent 1:1 pfifo limit 0\n"
            f"filter add dev {port} parent 1: protocol ip u32 match ip sport 9347 0xffff"
            f" match u8 {RESULT} 0xff at {KIND_AT} flowid 1:1\n"))
    go_all(workers, "i32:sum:100")
    wait_until(lambda: refused(bed) >= 2, "the drops")
    for worker in workers:
        worker.stop()
    wait_until(lambda: bed.drops().get("tc_send_failed") == refused(bed), "equal counts")
    for port in bed.ports:
        bed.box.run("tc", "qdisc", "del", "dev", port, "root")
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)
    agreed(workers)


@pytest.mark.guest_wide
@pytest.mark.xdp
def test_a_copy_for_an_interface_that_is_down(bed):
    bed.port_per_host(2).attach("--mode", "native").serve().add_job(2)
    workers = joined(bed.workers(2, "-"))
    same_answer(workers, "i32:sum:100")
    added, results = bed.box.packets("contributions"), bed.box.packets("results")
    workers[0].go("i32:sum:1")
    wait_until(lambda: bed.box.packets("contributions") > added, "the first rank's packet")
    bed.box.run("ip", "link", "set", bed.ports[0], "down")
    workers[1].go("i32:sum:1")
    wait_until(lambda: "copy_skipped" in bed.drops(), "the drop")
    bed.box.run("ip", "link", "set", bed.ports[0], "up")
    agreed(workers)
    assert bed.drops()["copy_skipped"] == bed.box.packets("results") - results == 1
