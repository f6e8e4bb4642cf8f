"""Both jobs under real drivers, on QEMU's models of their cards. The box and its one host each have
a card of the model, so the workers, the client and the server use that driver too.

The guest needs a pair of each: vm-testbed/run --nic igb,e1000e,vmxnet3,virtio-net.
"""

import os
import re

import pytest

from servers import run_memcached, start_memcached
from services import ON_CPUS, Client, add_service
from testbed import finished, joined, same_answer
from weir_testbed.cards import MODELS, on_cards, wait_for_link
from workers import ROUTINE_DROPS

pytestmark = pytest.mark.guest_only

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
RANKS = 3
STEPS = ["f32:sum:3", "f32:avg:40000:2", "i32:sum:30000"]
TRIES = 20
LOCAL_PORT = 12000
# A request's headers and its command take less than this of a frame.
REQUEST_OVERHEAD = 100

# Loading the programs is slow to emulate, so a mode is forced only if auto does not come to it.
CASES = [(model, mtu, mode) for model in MODELS for mtu in (1500, 9000)
         for mode in ("auto", "tc", "generic") if mode not in MODELS[model].picked(KERNEL, mtu)]


def launch(bed, name):
    return joined(bed.workers(RANKS, "-", WEIR_SHM=0, WEIR_LAUNCH=name))


def check_sums(bed, workers):
    """Each worker checks its own results. Retries would bring those even by a path that does not
    work, at one for each rank and result, so the box must come to need far fewer."""
    after = bed.ask("status")["packets"]
    for _ in range(TRIES):
        for step in STEPS:
            same_answer(workers, step)
        before, after = after, bed.ask("status")["packets"]
        if after["retries"] - before["retries"] < after["results"] - before["results"]:
            return
    pytest.fail(f"most results still take a retry: {bed.weir('status').stdout}")


def check_cache(cache, mtu):
    """The largest requests nearly fill a frame, and their replies take several datagrams."""
    for size in 1, 2, 500, 501, mtu - REQUEST_OVERHEAD, mtu - REQUEST_OVERHEAD - 1:
        value = bytes(byte % 251 for byte in range(size))
        assert cache.ask(b"set k%d 0 0 %d\r\n%s\r\n" % (size, size, value)) == b"STORED\r\n"
        assert cache.ask(b"get k%d\r\n" % size, b"END\r\n") == \
            b"VALUE k%d 0 %d\r\n%s\r\nEND\r\n" % (size, size, value)


def start_local_memcached(bed):
    """On the box itself, with a thread for each of two CPUs."""
    run_memcached(bed, bed.box, bed.box.addr, [LOCAL_PORT, LOCAL_PORT + 1])
    listen = bed.endpoint(bed.box.addr, LOCAL_PORT)
    add_service(bed, "local", "memcached", listen, f"{listen}-{LOCAL_PORT + 1}{ON_CPUS}")
    return Client(bed.hosts[0], LOCAL_PORT)


@pytest.mark.parametrize("model, mtu, mode", CASES)
def test_both_jobs(make_bed, model, mtu, mode):
    alone, serving = MODELS[model].picked(KERNEL, mtu) if mode == "auto" else (mode, mode)
    bed = wait_for_link(on_cards(make_bed(mtu=mtu), model).attach("--mode", mode))
    host, = bed.hosts
    workers = launch(bed.serve().add_job(RANKS), "first")
    check_sums(bed, workers)
    assert bed.modes() == [alone]

    # Services need XDP, so forcing tc refuses them.
    if serving != "tc":
        caches = start_memcached(bed, host, host), start_local_memcached(bed)
        wait_for_link(bed)
        # The run goes on through any change of mode. That also uses up the buffers that virtio-net
        # had ready before XDP came, in which it drops a jumbo frame.
        check_sums(bed, workers)
        if (alone, serving) == ("tc", "native") and mtu > 1500:
            # A run keeps its jumbo payload and stays at TC, so only a new one is added up in XDP.
            finished(workers)
            check_sums(bed, launch(bed, "second"))
        for cache in caches:
            check_cache(cache, mtu)
        assert all(row["requests"] for row in bed.list("backend"))
        assert bed.modes() == [serving]
    # QEMU's igb sends a batch as the fragments of one datagram. So the workers stop batching, and
    # the box finds the fault only if GRO gives it batches, which generic mode turns off.
    faults, drops = ({"miscut"}, {"fragment"}) if model == "igb" else (set(), set())
    assert bed.ask("status")["interfaces"][0]["faults"] in {"none"} | faults
    # Ranks repeat their joins until a slow guest's controller answers, which may fill its socket.
    assert set(bed.drops()) <= ROUTINE_DROPS | drops | {"socket_full"}


@pytest.mark.parametrize("model", [name for name, model in MODELS.items()
                                   if 0 < model.native_mtu(KERNEL) < 9000])
def test_native_mode_ends_at_the_drivers_limit(make_bed, model):
    limit = MODELS[model].native_mtu(KERNEL)
    bed = on_cards(make_bed(mtu=limit + 1), model)
    assert "--mode generic" in bed.refusal("attach", "port0", "--mode", "native")
    bed.box.ip(f"link set port0 mtu {limit}")
    assert bed.attach("--mode", "native").modes() == ["native"]
