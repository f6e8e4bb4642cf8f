"""The parts of scripts/bench that measure what allreduce costs in CPU time and memory."""

import contextlib
import os
import time
from pathlib import Path

from weir_testbed import BUILD, Settings, StandardTestbed
from weir_testbed.ranks import on_host, on_workers

from .contests import CONTENDERS, time_weir
from .results import Results
from .runner import KIB, MIB, RUN_SECONDS, Options, add_rows_of, cpu_seconds, new_launch, peak_mib

TOOLS = BUILD / "tests/tools"
TWO_WORKERS = Settings(2, wiring="ports")


def box_seconds() -> float:
    """The CPU time of the kernel threads that receive on the box's interfaces."""
    seconds = 0.0
    for path in Path("/proc").glob("[0-9]*/comm"):
        # Any other process may end while it is being looked at.
        with contextlib.suppress(OSError):
            if path.read_text().startswith("napi/worker"):
                seconds += cpu_seconds(int(path.parent.name))
    return seconds


def workers_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure_cores(options: Options, results: Results, name: str, mtu: int) -> None:
    size, calls = options.mib * MIB, 2 if options.quick else 25
    with StandardTestbed.up(Settings(8, wiring="ports", mtu=mtu)) as bed:
        CONTENDERS[name].prepare(bed)
        # A veth receives on the sender's time, unless it has an XDP program or these features.
        # With them it queues each batch, still whole, as a NIC does.
        if not CONTENDERS[name].mode:
            for worker in bed.workers:
                bed.box.run("ethtool", "-K", worker.name, "gro", "on",
                            "rx-udp-gro-forwarding", "on")
        # Gives each queue a kernel thread, so that its work is not counted as the workers'.
        bed.box.run("unshare", "--mount", "sh", "-c", "mount -t sysfs sysfs /sys && "
                    "echo 1 | tee /sys/class/net/worker*/threaded")
        gbit = 8e-9 * size * (calls + 1) * len(bed.workers)
        for _ in range(options.runs):
            workers, box = workers_seconds(), box_seconds()
            time_weir(bed, CONTENDERS[name], (size, size), calls)
            results.row(contender=name, mtu=mtu).keep(
                worker_gbit_s=gbit / (workers_seconds() - workers),
                box_gbit_s=gbit / (box_seconds() - box))


def last_numbers(output: str) -> list[int]:
    """The test tools answer each step with a line of "ok" and numbers."""
    return [int(line.split()[-1]) for line in output.splitlines() if line.startswith("ok ")]


def measure_costs(options: Options, results: Results) -> None:
    add_rows_of(results, "aggregate_bench", "replay.bpf.o")
    add_rows_of(results, "convert_bench")
    for name, mtu in ("weir", 1500), ("weir", 9000), ("weir-xdp", 1500), ("weir-xdp", 3498):
        measure_cores(options, results, name, mtu)
    with StandardTestbed.up(TWO_WORKERS) as bed:
        for mib in options.mib, 16 * options.mib:
            outputs = on_workers(bed, TOOLS / "worker_tool", f"i32:sum:{mib * MIB // 4}", "peak",
                                 timeout=RUN_SECONDS)
            peak_kib = last_numbers(outputs[0])[-1]
            results.row(vector_mib=mib).keep(beside_mib=peak_kib / KIB - mib)


def measure_crowd(options: Options, results: Results) -> None:
    """Two ranks open many jobs of a tenant one after another, and then sum 1 MiB in all at once."""
    for jobs in ([2, 20] if options.quick else [25, 250]) * options.runs:
        with StandardTestbed.up(TWO_WORKERS) as bed:
            bed.box.weir("tenant", "add", "crowd", "--ranks", 2, "--jobs", 256, "--slots", 4096,
                         "--key-file", bed.key_file)
            assert bed.box.controller
            controller = bed.box.controller.pid
            before = cpu_seconds(controller)
            outputs = on_workers(bed, "sh", "-c", 'echo "$1" | "$0"', TOOLS / "many_jobs_tool",
                                 f"open:{jobs}\nsum:{MIB // 4}\npeak",
                                 env=new_launch() | {"WEIR_JOB": "crowd/"}, timeout=RUN_SECONDS)
            open_us, sum_us, peak_kib = last_numbers(outputs[0])
            results.row(jobs=jobs).keep(
                open_ms=open_us / 1000, sum_ms=sum_us / 1000, worker_mib=peak_kib / KIB,
                controller_ms=1000 * (cpu_seconds(controller) - before),
                controller_mib=peak_mib(controller))


def measure_joining(options: Options, results: Results) -> None:
    """Many ranks start on one host, join, pass a barrier, and leave."""
    for ranks in (8, 25) if options.quick else (256, 800):
        with StandardTestbed.up(Settings(1, wiring="ports", procs=ranks)) as bed:
            for _ in range(options.runs):
                start, before = time.monotonic(), workers_seconds()
                on_host(bed.workers[0], "sh", "-c", f"seq 0 {ranks - 1} | xargs -P 0 -I RANK "
                        f"weir bench barrier -n 1 -w 0 --rank RANK --size {ranks}",
                        env=new_launch(), timeout=RUN_SECONDS)
                results.row(ranks=ranks).keep(ms=1000 * (time.monotonic() - start),
                                              cpu_ms=1000 * (workers_seconds() - before))
