"""The worker's window, under ECN marks and on a long path."""

import pytest

from servers import run_example
from testbed import BUILD, chain

STEP = "f32:sum:700000"


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("way", ["dport", "sport"])
@pytest.mark.both_paths
def test_marks_either_way_shrink_the_window(sites, ipv6, way):
    site = sites.port_per_host(2, ipv6=ipv6).serve().add_job(2)
    clean = site.allreduce(2, STEP)
    before = site.ask("status")["packets"]
    # Debian 12's nft turns 'ip6 ecn set' into a write of one byte, which some kernels ignore.
    mark = ("@nh,0,16 & 0x30 == 0x20 @nh,0,16 set @nh,0,16 | 0x30" if ipv6
            else "ip ecn ect0 ip ecn set ce")
    site.hosts[0].nft(chain(f"udp {way} 9347 {mark}", "output" if way == "dport" else "prerouting"))
    assert site.allreduce(2, STEP) == clean
    after = site.ask("status")["packets"]
    # Results come in batches of about 40 when the window is open, and of 4 when it is smallest.
    assert after["results"] - before["results"] < 15 * (after["batches"] - before["batches"])


def test_a_long_path_gets_more_slots(sites):
    site = sites.port_per_host(2).serve().add_job(2)
    run_example(site.hosts[1], BUILD / "tests/bench/delay_bench", "127.0.0.1:9347",
                site.hosts[1].box_addr, 5000)
    workers = [site.worker(0, 2, STEP, "read"),
               site.worker(1, 2, STEP, "read", WEIR_ADDR="127.0.0.1")]
    assert len({(worker.next(), worker.next())[1] for worker in workers}) == 1
    assert site.box.job()["window"] == 1023
