"""The parts of scripts/bench that watch jobs which run on: how they share a link, and the CPUs."""

import itertools
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from weir_testbed import Settings, StandardTestbed, wait_until
from weir_testbed.impair import lose_packets, mark_packets

from .results import Results
from .runner import MIB, Options, pause

SETTLE_SECONDS, SHARE_SECONDS, LOAD_SECONDS = 2, 4, 2
LOAD_MBIT = 500
LOAD_ROWS = {
    "An interface for each worker": Settings(8, wiring="ports", rate=f"{LOAD_MBIT}mbit"),
    "One-armed": Settings(8, rate=f"{LOAD_MBIT}mbit", trunk=f"{8 * LOAD_MBIT}mbit"),
    "1% lost": Settings(8, wiring="ports", rate=f"{LOAD_MBIT}mbit"),
}


def job_bytes(bed: StandardTestbed) -> dict[str, int]:
    return {job["name"]: job["bytes"] for job in bed.box.ask("job", "list")["jobs"]}


def start_job(options: Options, bed: StandardTestbed, name: str, workers: range) -> None:
    """It goes on until the testbed is taken down, so that its start and end are not measured."""
    if name not in job_bytes(bed):
        bed.box.weir("job", "add", name, "--ranks", len(workers), "--key-file", bed.key_file)
    size = options.mib * MIB
    for rank, worker in enumerate(workers):
        bed.workers[worker].start("weir", "bench", "allreduce", "-b", size, "-e", size, "-n",
                                  1000000, "--job", name, "--rank", rank, "--size", len(workers))
    wait_until(lambda: job_bytes(bed)[name], f"the job {name} to send")


def rates(options: Options, seconds: float, sample: Callable[[], list[int]]) -> list[float]:
    """How much each of the sampled counters grows in a second."""
    before, start = sample(), time.monotonic()
    pause(options, seconds)
    after, end = sample(), time.monotonic()
    return [(last - first) / (end - start) for first, last in zip(before, after)]


def start_tcp(bed: StandardTestbed) -> None:
    """The flow goes through the server, as a router. Otherwise the sending kernel would see its
    packets wait in the switch's queue, and hold back before any was dropped or marked."""
    bed.server.sysctl("ipv4/ip_forward", 1)
    for device in "all", "eth0":
        bed.server.sysctl(f"ipv4/conf/{device}/send_redirects", 0)
    bed.client.ip(f"route add {bed.box.addr} via {bed.server.addr}")
    bed.client.sysctl("ipv4/tcp_ecn", 1)
    bed.start_daemon(bed.box, "iperf3", "--server",
                     ready=lambda: ":5201" in bed.box.run("ss", "-Hltn").stdout)
    bed.client.start("iperf3", "--client", bed.box.addr, "--congestion", "cubic", "--time", 60)


def sample_shares(bed: StandardTestbed) -> list[int]:
    """The bytes of the first job and of its rival, and the packets that the link has dropped."""
    jobs = job_bytes(bed)
    tcp = re.findall(r"bytes_received:(\d+)", bed.box.run("ss", "-Hti", "sport = 5201").stdout)
    qdisc, = json.loads(bed.switch.run("tc", "-s", "-j", "qdisc", "show", "dev", "box",
                                       "root").stdout)
    return [jobs["first"], jobs.get("rival", 0) + sum(map(int, tcp)), qdisc["drops"]]


def measure_sharing(options: Options, results: Results) -> None:
    for queue, rival in itertools.product(("Drops", "Marks with ECN"),
                                          ("A second job", "A TCP flow")):
        with StandardTestbed.up(Settings(4)) as bed:
            bed.shape_trunk(bed.box, "500mbit", queue="512kb", burst="32kb")
            if queue != "Drops":
                mark_packets(bed)
            start_job(options, bed, "first", range(2))
            pause(options, 1)
            if rival == "A TCP flow":
                start_tcp(bed)
            else:
                start_job(options, bed, "rival", range(2, 4))
            pause(options, SETTLE_SECONDS)
            job, other, drops = rates(options, SHARE_SECONDS, lambda: sample_shares(bed))
        results.row(queue=queue, rival=rival).keep(
            job_mbit=8e-6 * job, rival_mbit=8e-6 * other, rival_share=other / (job + other),
            drops_a_second=drops)


def sample_load(bed: StandardTestbed) -> list[int]:
    """The job's bytes, and the ticks that the CPUs have been idle, or taken by a hypervisor."""
    sent = job_bytes(bed)["train"]
    idle, waiting, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[4:9])
    return [sent, idle + waiting, stolen]


def measure_load(options: Options, results: Results) -> None:
    ticks = os.sysconf("SC_CLK_TCK") * os.sysconf("SC_NPROCESSORS_ONLN")
    for work, network in LOAD_ROWS.items():
        with StandardTestbed.up(network) as bed:
            if work == "1% lost":
                lose_packets(bed)
            start_job(options, bed, "train", range(network.workers))
            pause(options, 1)
            sent, idle, stolen = rates(options, LOAD_SECONDS, lambda: sample_load(bed))
        results.row(work=work).keep(link_share=8e-6 * sent / network.workers / LOAD_MBIT,
                                    busy_share=1 - (idle + stolen) / ticks,
                                    stolen_share=stolen / ticks)
