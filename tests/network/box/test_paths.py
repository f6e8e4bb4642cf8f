"""Paths that do not work. Veths are given the faults of real cards, under workers and memcached."""

import os
import re
import time

import pytest

from findings import Doctor
from metrics import HTTP, Scrape
from servers import start_memcached
from testbed import BUILD, KEY, WEIR, WORKER, Worker, chain, joined, same_answer, wait_until
from traffic import cache_traffic, repeating

STEP = "f32:sum:200000"
# For nft: a result that is not sent again, by its kind and its flag 'ready'.
FIRST_RESULT = "udp sport {port} @th,88,8 64 @th,304,8 & 2 == 0"
FAULTS = BUILD / "tests/tools/faults.bpf.o"
STAMP = "02:00:00:00:00:7c"
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def job(bed, hosts=(0, 1)):
    """An action that makes one more call, whose sums each worker checks."""
    workers = joined(bed.add_job(len(hosts)).placed(hosts, "-"))
    return lambda: same_answer(workers, STEP)


def paths(bed):
    return [(row["mode"], row["sends_by"], row["faults"])
            for row in bed.ask("status")["interfaces"]]


def expect_no_retries(bed, call):
    before = bed.ask("status")["packets"]
    call()
    after = bed.ask("status")["packets"]
    assert after["retries"] - before["retries"] < (after["results"] - before["results"]) / 4


def expect_cache_works(cache):
    assert cache.ask(b"set k 0 0 5\r\nhello\r\n") == b"STORED\r\n"
    assert b"hello" in cache.ask(b"get k\r\n", b"END\r\n")
    assert cache.ask(b"delete k\r\n") == b"DELETED\r\n"


def cuts_batches(host, device):
    return "tx-udp-segmentation: on" in host.run("ethtool", "-k", device).stdout


def lose_batches(bed, device, port=9347):
    """As a device that cuts them wrongly does. Only veths get their retries in batches."""
    bed.switch.nft(chain(f"{FIRST_RESULT.format(port=port)} meta length > 1600 drop",
                         f"ingress device {device}"))


def filter_egress(host, device, section):
    host.run("tc", "-batch", "-", text=(
        f"qdisc replace dev {device} clsact\n"
        f"filter add dev {device} egress bpf da obj {FAULTS} sec {section}\n"))


def hide_frames(bed):
    for host in bed.hosts:
        host.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
    bed.switch.ip("link add spare0 index 999 mtu 9000 up type veth peer name spare1 mtu 9000")
    bed.switch.ip(f"link set spare1 up xdp obj {FAULTS} sec xdp.frags")
    bed.switch.run("ethtool", "-K", "spare0", "tx", "off")
    filter_egress(bed.switch, "box", "tc")


@pytest.mark.guest_wide
@pytest.mark.skipif(KERNEL < (6, 3), reason="needs to redirect frames of several buffers")
def test_frames_that_xdp_cannot_read_take_generic_mode(bed):
    cache = start_memcached(bed.one_armed(2).attach().serve("--http", HTTP), *bed.hosts)
    call, doctor = job(bed), Doctor(bed.box)
    with repeating(call):
        hide_frames(bed)
        bed.box.wait_for_log("port0 has the fault hidden")
        wait_until(lambda: paths(bed) == [("generic", "tc", "hidden")], "generic mode")
    expect_cache_works(cache)
    expect_no_retries(bed, call)
    assert "port0 has the fault hidden" in bed.weir("status").stderr
    assert [labels["faults"] for labels, _ in Scrape(bed.box).rows("interface_info")] == ["hidden"]
    bed.switch.run("tc", "qdisc", "del", "dev", "box", "clsact")
    doctor.cure("path", "warning", "hidden")
    assert paths(bed) == [("native", "xdp", "none")]

    # A forced mode stays. Jobs go on behind it, and the services' loss is a failure.
    bed.attach("--mode", "native").switch.ip("link del spare0")
    with repeating(call):
        hide_frames(bed)
        bed.box.wait_for_log("Its mode is forced")
    call()
    assert paths(bed) == [("native", "tc", "hidden")]
    doctor.cure("path", "failure", "services get no requests")
    expect_cache_works(cache)


@pytest.mark.guest_wide
def test_an_interface_that_refuses_xdp_frames_gets_the_relay_and_no_other_does(bed):
    server, client = bed.port_per_host(2).attach().serve().hosts
    cache, call = start_memcached(bed, server, client), job(bed)
    with repeating(call), cache_traffic(client, client.box_addr) as traffic:
        client.run("ethtool", "-K", "eth0", "gro", "off")
        bed.box.wait_for_log("port1 has the fault")
        traffic.forgive()
    expect_no_retries(bed, call)
    assert [path[1] for path in paths(bed)] == ["xdp", "tc"]
    assert paths(bed)[1][2] in ("refused", "no_transmit", "no_transmit,refused")

    bed.stop_controller()
    for host, device, wrong in (server, "port0", "=="), (client, "port1", "!="):
        filter_egress(bed.box, device, "classifier")
        host.drop(f"ether saddr {wrong} {STAMP}")
    expect_cache_works(cache)
    client.run("ethtool", "-K", "eth0", "gro", "on")
    Doctor(bed.box).cure("path", "warning", "port1")
    assert paths(bed) == [("native", "xdp", "none")] * 2


def test_copies_that_vanish_in_silence_go_by_the_relay(make_bed):
    bed = make_bed(merge=False).port_per_host(2).attach("--mode", "native").serve()
    call = job(bed)
    filter_egress(bed.box, "port1", "classifier")
    bed.hosts[1].drop(f"{FIRST_RESULT.format(port=9347)} ether saddr != {STAMP}")
    with repeating(call):
        bed.box.wait_for_log("port1 has the fault lost_copies")
    expect_no_retries(bed, call)
    assert paths(bed) == [("native", "xdp", "none"), ("native", "tc", "lost_copies")]


@pytest.mark.both_paths
def test_batches_that_are_cut_wrongly_are_left_to_the_kernel(bed):
    call = job(bed.one_armed(2).attach().serve())
    lose_batches(bed, "box")
    with repeating(call):
        bed.box.wait_for_log("port0 has the fault miscut")
    expect_no_retries(bed, call)
    assert paths(bed)[0][2] == "miscut" and not cuts_batches(bed.box, "port0")
    if bed.mode == "auto":
        bed.box.run("ethtool", "-K", "port0", "tx-udp-segmentation", "on")
        wait_until(lambda: call() and not cuts_batches(bed.box, "port0"), "a second move")
        Doctor(bed.box).cure("path", "warning", "miscut")
    else:
        bed.weir("detach", "--all")
    assert cuts_batches(bed.box, "port0")


def test_a_temporary_box_moves_too_and_puts_the_device_back(bed):
    first = bed.one_armed(2).hosts[0]
    rank = 'export WEIR_ADDR=$WEIR_FIRST_BOX; unset WEIR_HOST_BOX WEIR_FIRST_BOX; exec "$0" -'
    workers = joined([Worker(host.start(
        WEIR, "run", "--", "sh", "-c", rank, WORKER, MASTER_ADDR=first.addr, MASTER_PORT=29500,
        WEIR_KEY=KEY, WEIR_LAUNCH="test", WEIR_SHM=0, RANK=number, WORLD_SIZE=2))
        for number, host in enumerate(bed.hosts)])
    lose_batches(bed, first.name, 29500)
    wait_until(lambda: same_answer(workers, STEP) and not cuts_batches(first, "eth0"), "the move")
    same_answer(workers, STEP)
    workers[1].process.stdin.close()
    assert "eth0 has the fault miscut" in workers[0].process.communicate()[1]
    wait_until(lambda: cuts_batches(first, "eth0"), "the setting to be put back")


@pytest.mark.long_variants
@pytest.mark.both_paths
def test_loss_an_outage_a_death_and_a_stranger_move_nothing(make_bed):
    bed = make_bed(merge=False).port_per_host(3).attach().serve()
    workers = joined(bed.add_job(2).workers(2, "-"))
    before, stranger = paths(bed), bed.hosts[2].connect(9347)

    def samples():
        dump = bed.box.run("bpftool", "map", "dump", "pinned", bed.pin_dir / "maps/weir_evidence")
        return sum(map(int, re.findall(r"\d+", "".join(
            re.findall(r'"fetched": \[(.*?)\]', dump.stdout, re.DOTALL)))))

    def pester():
        for length in 1, 64, 128, 1400:
            stranger.send((b"WR\x02\x03" + bytes(1400))[:length])
        time.sleep(0.01)

    bed.hosts[0].lose(30)
    with repeating(lambda: same_answer(workers, STEP), pester):
        wait_until(lambda: samples() > 100, "enough samples for a verdict")
        bed.hosts[1].drop("udp sport 9347 udp length > 500")
        bed.box.wait_for_signals(200)
        bed.hosts[1].run("nft", "flush", "ruleset")
    workers[1].end("kill")
    assert workers[0].do(STEP).startswith("error")
    assert paths(bed) == before and "fault" not in bed.log()
