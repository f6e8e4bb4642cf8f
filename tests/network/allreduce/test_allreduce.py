"""Allreduce through the real programs, when nothing goes wrong."""

import json
import os

import pytest

from boxes import has_no_filters
from services import needs_two_cpus
from testbed import BUILD, WEIR, agreed, go_on, joined, wait_until
from workers import ROUTINE_DROPS, VARIED


@pytest.fixture
def site(sites):
    return sites.port_per_host(2)


@pytest.mark.guest
@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.xdp
def test_sums_in_the_kernel(make_bed, wiring, merge):
    bed = wiring(make_bed(merge=merge), 4).attach().serve().add_job(4)
    bed.allreduce(4, *VARIED)
    status = bed.ask("status")
    assert status["jobs"][0]["calls"] == len(VARIED) + 1
    assert status["interfaces"][0]["sends_by"] == "xdp"
    assert status["interfaces"][0]["results"] == ("merged" if merge else "copied")
    batches = status["packets"]["batches"]
    assert 0 < batches < status["packets"]["results"] - len(VARIED) - 1 if merge else not batches
    # Results reached every rank by fan-out, not by its asking again.
    assert status["packets"]["retries"] < status["packets"]["results"] / 4
    assert set(bed.drops()) <= ROUTINE_DROPS
    bed.stop_controller()
    assert has_no_filters(bed.box)


@pytest.mark.xdp
def test_results_come_with_valid_checksums_whether_merged_or_not(make_bed):
    for ipv6, slots in [(False, 2), (False, 128), (True, 2), (True, 128)]:
        bed = make_bed(ipv6=ipv6).port_per_host(2).attach().serve().add_job(2, "--slots", slots)
        for host, port in zip(bed.hosts, bed.ports):
            bed.box.run("ethtool", "-K", port, "tx", "off")
            host.run("ethtool", "-K", "eth0", "rx", "off")
        bed.allreduce(2, "f32:sum:50001")
        packets = bed.ask("status")["packets"]
        assert packets["batches"] and packets["retries"] < packets["results"] / 4


@pytest.mark.both_paths
def test_bits_depend_on_neither_wiring_nor_packet_size(make_bed):
    results = []
    for mtu, payload, wiring in [(1280, 1152, "one_armed"), (1500, 1408, "port_per_host"),
                                 (3498, 3328, "one_armed")]:
        bed = getattr(make_bed(mtu=mtu), wiring)(3).attach().serve().add_job(3)
        workers = joined(bed.workers(3, "read", *VARIED))
        assert bed.box.job()["payload"] == payload
        results.append(go_on(workers))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("size", [1, 2, 7, 64])
@pytest.mark.both_paths
def test_several_members_on_a_host(sites, size):
    site = sites.one_armed(3).serve().add_job(64)
    site.allreduce(size, "f32:sum:4", "f32:avg:30000:2", "i32:sum:60000", WEIR_SHM=0)


@pytest.mark.smoke
@pytest.mark.both_paths
def test_ranks_share_some_ports_and_not_others(sites):
    site = sites.port_per_host(3).serve().add_job(5)
    site.allreduce(5, "f32:sum:200000", WEIR_SHM=0)
    packets = site.ask("status")["packets"]
    assert packets["retries"] < packets["results"] / 4


def test_ranks_join_in_any_order_and_again_with_another_size(sites):
    site = sites.one_armed(2).serve().add_job(4)
    late = []
    for rank in [3, 1, 0]:
        late.append(site.worker(rank, 4, "i32:sum:5000", "reopen", "f32:sum:5000"))
        wait_until(lambda: rank not in (job := site.box.job())["absent"]
                   and job["state"] == "joining", f"rank {rank}")
    agreed(late + [site.worker(2, 4, "i32:sum:5000", "reopen", "f32:sum:5000")])
    assert site.box.job()["state"] == "idle"
    site.allreduce(2, "f32:avg:5000")


@pytest.mark.guest_wide
@pytest.mark.both_paths
def test_jobs_run_side_by_side(sites, wiring):
    site = sites(wiring, 2).serve()
    steps = {"a": "f32:sum:100000:1:4", "b": "i32:sum:70000:0:4", "c": "f32:avg:9:0:100"}
    for name in steps:
        site.add_job(3, "--slots", 2 if name == "b" else 64, name=name)
    for workers in [site.workers(3, step, WEIR_JOB=name) for name, step in steps.items()]:
        agreed(workers)
    assert [job["calls"] for job in site.list("job")] == [4, 4, 100]


@needs_two_cpus
@pytest.mark.both_paths
def test_all_cpus_add_into_the_same_slots(sites):
    cpus = sorted(os.sched_getaffinity(0))[:4]
    site = sites.port_per_host(4).serve().add_job(4, "--slots", 8)
    site.allreduce(4, "i32:sum:300000:0:8", "f32:sum:300000:1:8", PIN_TO_RANK=1)
    added = site.contributions_by_cpu()
    assert all(added[cpu] > sum(added) / 10 for cpu in cpus)


@pytest.mark.both_paths
def test_a_job_runs_and_closes_without_the_controller(site):
    site.serve().add_job(2)
    workers = joined(site.workers(2, "read", "f32:sum:200000"))
    site.stop_controller()
    passed = site.box.packets("passed")
    go_on(workers)
    # Of over a thousand packets, only the odd ARP request went up the stack.
    assert site.box.packets("passed") - passed < 50
    site.serve().allreduce(2, "i32:sum:9")


def test_workers_need_no_privileges(sites):
    site = sites.one_armed(1).serve().add_job(2)
    site.allreduce(2, "f32:sum:50000", AS_NOBODY=1, ASAN_OPTIONS="detect_leaks=0")


@pytest.mark.parametrize("launcher", [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                      ("SLURM_PROCID", "SLURM_NTASKS")])
def test_rank_and_key_come_from_the_environment(bed, tmp_path, launcher):
    bed.one_armed(1).attach().serve("--port", 7000)
    key = bed.ask("job", "add", "job", "--ranks", 2)["key"]
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf" + key.encode() + b"\r\n")
    agreed([bed.worker(0, 2, "i32:sum:400", RANK="", WORLD_SIZE="", WEIR_KEY="",
                       WEIR_ADDR=bed.endpoint(bed.hosts[0].box_addr, 7000),
                       WEIR_KEY_FILE=tmp_path / "key", **dict(zip(launcher, (rank, 2))))
            for rank in range(2)])
    assert key not in bed.weir("status").stdout


@pytest.mark.both_paths
def test_gro_merges_results(bed):
    bed.port_per_host(2).attach().serve().add_job(2)
    bed.allreduce(2, "f32:sum:1000000")
    lines = bed.hosts[0].run("cat", "/proc/net/snmp").stdout.splitlines()
    names, values = [line.split() for line in lines if line.startswith("Ip:")]
    counts = dict(zip(names, values))
    packets = bed.box.packets("results")
    assert int(counts["InReceives"]) < packets / 2
    assert int(counts["OutRequests"]) < packets / 2


@pytest.mark.huge
def test_count_beyond_32_bits(make_bed):
    bed = make_bed(mtu=3498).port_per_host(2).attach().serve().add_job(2)
    count = 2**32 + 12345
    for worker in bed.workers(2, f"huge:{count}"):
        assert worker.process.wait(timeout=1800) == 0, worker.process.stdout.read()
    assert bed.box.job()["bytes"] >= 2 * 4 * count


def test_bench_prints_a_sweep(site):
    site.serve().add_job(2)
    ranks = site.workers(2, "bench", "allreduce", "-b", 8, "-e", "512K", "-f", 256, "-n", 2, "--op",
                         "avg", "--json", tool=WEIR)
    result = json.loads(ranks[0].process.communicate()[0])
    assert [(row["bytes"], row["wrong"]) for row in result["sizes"]] == \
        [(8, 0), (2048, 0), (524288, 0)]


def test_the_example_trains_identical_replicas(sites):
    site = sites.one_armed(2).serve().add_job(4)
    ranks = site.workers(4, "--steps", 20, tool=BUILD / "weir-train")
    outputs = [rank.process.communicate()[0] for rank in ranks]
    assert len({output.splitlines()[-1] for output in outputs}) == 1
    assert float(outputs[0].split("test accuracy:")[1].split("%")[0]) > 60
