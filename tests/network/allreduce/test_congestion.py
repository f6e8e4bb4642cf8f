"""The worker's window, under ECN marks and on a long path."""

import pytest

from testbed import BUILD, read_line

STEP = "f32:sum:700000"


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("way", ["dport", "sport"])
def test_marks_either_way_shrink_the_window(make_bed, ipv6, way):
    bed = make_bed(ipv6=ipv6).port_per_host(2).attach().serve().add_job(2)
    clean = bed.allreduce(2, STEP)
    before = bed.ask("status")["packets"]
    # Debian 12's nft turns 'ip6 ecn set' into a write of one byte, which some kernels ignore.
    mark = ("@nh,0,16 & 0x30 == 0x20 @nh,0,16 set @nh,0,16 | 0x30" if ipv6
            else "ip ecn ect0 ip ecn set ce")
    bed.hosts[0].nft(f"""table inet marks {{
        chain one {{ type filter hook {"output" if way == "dport" else "prerouting"} priority 0
                     udp {way} 9347 {mark}; }}
        }}""")
    assert bed.allreduce(2, STEP) == clean
    after = bed.ask("status")["packets"]
    # Results come in batches of about 40 when the window is open, and of 4 when it is smallest.
    assert after["results"] - before["results"] < 15 * (after["batches"] - before["batches"])


def test_a_long_path_gets_more_slots(bed):
    bed.port_per_host(2).attach().serve().add_job(2)
    relay = bed.hosts[1].start(BUILD / "tests/bench/delay_bench", "127.0.0.1:9347",
                               bed.hosts[1].box_addr, 5000)
    assert read_line(relay) == "ready"
    workers = [bed.worker(0, 2, STEP, "read"),
               bed.worker(1, 2, STEP, "read", WEIR_ADDR="127.0.0.1")]
    assert len({(worker.next(), worker.next())[1] for worker in workers}) == 1
    assert bed.ask("job", "list")["jobs"][0]["window"] == 1023
