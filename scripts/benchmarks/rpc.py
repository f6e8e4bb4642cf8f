"""scripts/bench-rpc: request scheduling through the real XDP path, with no groups configured."""

import contextlib
import itertools
import json
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from weir_testbed import SERVICE, Host, Settings, StandardTestbed, TestbedError, nth_cpu
from weir_testbed.ranks import on_host
from weir_testbed.script import UsageError
from weir_testbed.system import need_built

from .results import Fields, Results
from .runner import (MIB, RUN_SECONDS, RUNS, Benchmark, Option, Options, Part, add_rows_of,
                     cpu_seconds, json_lines, number, peak_mib)
from .tables import Column, Table, percent, times_lower

PORT = 7000
# The emulated queues' times are multiplied by this, so that timers can keep them.
SCALE = 20
# So many that hashing loads the queues evenly. With few flows, it would overload some.
FLOWS = 16000
ROCKSDB_LOAD = "--workload get=12us:99,scan=650us:1 --rate 10000 --no-payload"
GROWTH_LOAD = "--workload short=10us:90,long=100us:10 --flows 64"
# The services, each one's queues, and each one's requests a second. Each pair grows one tenfold.
GROWTH_ROWS = [(6, 16, 200), (60, 16, 200), (1, 100, 4000), (1, 1000, 4000),
               (1, 16, 4000), (1, 16, 40000)]


class Rig:
    """A testbed's client, box and server, with the steps that the parts share."""

    def __init__(self, bed: StandardTestbed, options: Options) -> None:
        self.bed, self.box, self.options = bed, bed.box, options
        self.endpoint = f"{bed.client.box_addr}:{PORT}"
        self.seeds = range(1, options.runs + 1)
        self.policies: list[str] = ["hash", *options.policies.split(",")]
        # The generator and the servers stand for machines of their own, so they should not wait for
        # a CPU. The generator comes first, since its delays would count as the server's.
        if bed.client.run("chrt", "--fifo", 2, "true", status=None).returncode:
            self.urgent, self.most_urgent = ["nice", "-n", "-19"], ["nice", "-n", "-20"]
        else:
            self.urgent, self.most_urgent = ["chrt", "--fifo", "1"], ["chrt", "--fifo", "2"]
        # Waking an idle virtual CPU is slow, so these keep each awake, as idle=poll would.
        for cpu in nth_cpu(0), nth_cpu(1):
            bed.start_daemon(bed.client, "taskset", "-c", cpu, "chrt", "--idle", 0, "sh", "-c",
                             "echo 19 >/proc/self/autogroup; while :; do :; done",
                             ready=lambda: True)

    def queues(self, count: int, first: int = PORT) -> str:
        return f"{self.bed.server.addr}:{first}-{first + count - 1}"

    @contextlib.contextmanager
    def server(self, host: Host, *command: object) -> Iterator[None]:
        daemon = self.bed.start_daemon(host, *self.urgent, *command, log="server")
        yield
        daemon.terminate()
        daemon.wait()

    def timers(self, queues: int, *words: str) -> contextlib.AbstractContextManager[None]:
        return self.server(self.bed.server, "taskset", "-c", nth_cpu(1), "weir-timers", *words,
                           self.queues(queues))

    def timers_count(self, what: str) -> int:
        """How many requests the last weir-timers said, as it ended, it had bounced or declined."""
        return int(re.findall(rf"{what} (\d+)", (self.bed.folder / "server.log").read_text())[-1])

    @contextlib.contextmanager
    def service(self, queues: str, *words: object) -> Iterator[None]:
        """Each run gets a new service, which has learned nothing."""
        self.box.weir("service", "add", "rpc", "--listen", self.endpoint, "--protocol", "weir",
                      *words)
        self.box.weir("backend", "add", "rpc", queues)
        yield
        self.box.weir("service", "del", "rpc")

    @contextlib.contextmanager
    def detached(self) -> Iterator[None]:
        self.box.weir("detach", *self.box.ports)
        yield
        self.box.weir("attach", *self.box.ports)

    def on_client(self, *command: object) -> str:
        return on_host(self.bed.client, *self.most_urgent, "taskset", "-c", nth_cpu(0), *command,
                       timeout=RUN_SECONDS)

    def generator(self, endpoint: str, load: str, seed: int) -> list[object]:
        return ["weir", "bench", "rpc", endpoint, *load.split(), "--duration",
                f"{self.options.seconds}s", "--warmup", f"{self.options.warmup}s", "--seed", seed,
                "--json"]

    def generate(self, load: str, seed: int, endpoint: str = "") -> Any:
        return json_lines(self.on_client(*self.generator(endpoint or self.endpoint, load, seed)))[0]

    def emulate(self, load: str, seed: int, service: str, timers: str = "") -> Any:
        """One run on new emulated queues. service and timers are those commands' options."""
        queues = self.options.queues
        with self.timers(queues, *timers.split()), self.service(self.queues(queues),
                                                                *service.split()):
            return self.generate(f"--scale {SCALE} --cores {queues} --flows {FLOWS} {load}", seed)


def on_rig(measure: Callable[[Rig, Results], None]) -> Callable[[Options, Results], None]:
    def run(options: Options, results: Results) -> None:
        need_built("weir-timers")
        with StandardTestbed.up(Settings(1, wiring="ports")) as bed:
            measure(Rig(bed, options), results)

    return run


def total(result: Any, name: str) -> int:
    """Sums one of the generator's counts over the types."""
    return sum(kind[name] for kind in result["types"])


def tails(result: Any) -> Fields:
    return {"cheap_p99_us": result["types"][0]["p99_us"],
            "costly_p99_us": result["types"][-1]["p99_us"],
            "lost": total(result, "lost"), "late_p99_us": result["sent_late"]["p99_us"]}


def measure_mixes(rig: Rig, results: Results) -> None:
    for work, seed, policy in itertools.product(rig.options.workloads.split(","), rig.seeds,
                                                rig.policies):
        result = rig.emulate(f"--workload {work} --load 80", seed, f"--policy {policy}")
        results.row(work=work, policy=policy).keep(**tails(result))


def measure_shift(rig: Rig, results: Results) -> None:
    for seed, policy, bouncing in itertools.product(rig.seeds, rig.policies[1:], ("off", "on")):
        result = rig.emulate("--workload port-bimodal --shift-to normal-bimodal --load 80", seed,
                             f"--policy {policy}", "--no-bounce" * (bouncing == "off"))
        windows = [window["p99_us"] for window in result["windows"] if window["from_ms"] >= 0]
        results.row(policy=policy, bouncing=bouncing).keep(
            **{name: result[name] for name in ("before_p99_us", "settled_p99_us", "recovery_ms")},
            worst_p99_us=None if None in windows else max(windows), lost=total(result, "lost"),
            bounced=rig.timers_count("bounced"), late_p99_us=result["sent_late"]["p99_us"])


def measure_bursts(rig: Rig, results: Results) -> None:
    for seed, policy, cloning in itertools.product(rig.seeds, rig.policies[1:], ("off", "on")):
        result = rig.emulate("--workload port-bimodal --bursts 4:1ms:20ms --load 60", seed,
                             f"--policy {policy}" + " --idempotent 1,2" * (cloning == "on"))
        results.row(policy=policy, cloning=cloning).keep(
            **tails(result), duplicates=total(result, "duplicates"),
            declined=rig.timers_count("declined"))


def mix_tails(output: str) -> Fields:
    """Reads weir-mix's table, whose two rows have the sent, the answered and the p99."""
    cheap, costly = (line.split() for line in output.splitlines()[-2:])
    return {"cheap_p99_us": math.inf if cheap[5] == "lost" else float(cheap[5]),
            "costly_p99_us": math.inf if costly[5] == "lost" else float(costly[5]),
            "lost": sum(int(row[2]) - int(row[3]) for row in (cheap, costly))}


def measure_real(rig: Rig, results: Results) -> None:
    need_built("weir-rocksdb", "weir-mix")
    with rig.server(rig.bed.server, "weir-rocksdb", "--listen", f"{rig.bed.server.addr}:{PORT}",
                    "--cpus", f"{nth_cpu(0)},{nth_cpu(1)}"):
        for seed, policy in itertools.product(rig.seeds, rig.policies):
            with rig.service(rig.queues(2), "--policy", policy):
                result = rig.generate(ROCKSDB_LOAD, seed)
            results.row(work="RocksDB", policy=policy).keep(**tails(result))
    rig.bed.start_cache()
    for policy in rig.policies * rig.options.runs:
        rig.box.weir("service", "set", SERVICE, "--policy", policy)
        for seconds in rig.options.warmup, rig.options.seconds:
            output = rig.on_client("weir-mix", "--rate", 2000, "--duration", f"{seconds}s",
                                   rig.bed.cache_addr)
        results.row(work="memcached", policy=policy).keep(**mix_tails(output))


def measure_local(rig: Rig, results: Results) -> None:
    """Here hash stands for plain SO_REUSEPORT, with nothing attached."""
    need_built("weir-rocksdb")
    cpus = f"{nth_cpu(0)}-{nth_cpu(1)}"
    with rig.server(rig.box, "weir-rocksdb", "--listen", rig.endpoint, "--cpus", cpus,
                    "--mode", "reuseport"):
        for seed, policy in itertools.product(rig.seeds, rig.policies):
            with (rig.detached() if policy == "hash" else
                  rig.service(f"{rig.endpoint}@{cpus}", "--policy", policy)):
                result = rig.generate(ROCKSDB_LOAD, seed)
            results.row(work="RocksDB on the box", policy=policy).keep(**tails(result))


def measure_decision(_: Options, results: Results) -> None:
    add_rows_of(results, "decide_bench", "decide.bpf.o")
    add_rows_of(results, "request_bench")


def measure_overhead(rig: Rig, results: Results) -> None:
    def time_path(box: str, endpoint: str = "", flows: int = 16) -> None:
        trip = rig.generate(f"--workload 1ns:1 --rate 2000 --flows {flows}", seed, endpoint)
        results.row(box=box).keep(**{name: trip["round_trip"][name]
                                     for name in ("p50_us", "p99_us")})

    with rig.timers(2), rig.service(rig.queues(2)):
        for seed in rig.seeds:
            with rig.detached():
                time_path("Only routes", f"{rig.bed.server.addr}:{PORT}")
            time_path("Runs Weir")
            rig.box.run("nft", "add table inet wall; "
                        "add chain inet wall in { type filter hook input priority 0; }")
            time_path("Has a firewall too")
            # Hardly any of so many flows sends again within its firewall lease.
            time_path("The same, with each client new", flows=FLOWS)
            rig.box.run("nft", "delete table inet wall")


@contextlib.contextmanager
def timed(measurements: Fields, name: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    measurements[name] = 1000 * (time.monotonic() - start)


def inner_maps_mib(rig: Rig) -> float:
    """The kernel memory of the maps that are made for each service and queue."""
    maps = json.loads(rig.box.run("bpftool", "-j", "--bpffs", "map", "show").stdout)
    return float(sum(one["bytes_memlock"] for one in maps if any(
        path.startswith(f"{rig.box.pin_dir}/inner/") for path in one.get("pinned", []))) / MIB)


def grow_once(rig: Rig, seed: int, services: int, queues: int, rate: int) -> Fields:
    # The controller is a new one, so that its peak of memory is this run's.
    rig.bed.stop_weir()
    rig.bed.start_weir()
    assert rig.box.controller
    controller = rig.box.controller.pid
    endpoints = [f"{rig.bed.client.box_addr}:{PORT + index}" for index in range(services)]
    found: Fields = {}
    with timed(found, "add_ms"):
        for index, endpoint in enumerate(endpoints):
            rig.box.weir("service", "add", f"s{index}", "--listen", endpoint, "--protocol", "weir")
            rig.box.weir("backend", "add", f"s{index}", rig.queues(queues, PORT + index * queues))
    busy, start = cpu_seconds(controller), time.monotonic()
    generators = [rig.bed.client.start(*rig.generator(endpoint, f"{GROWTH_LOAD} --rate {rate}",
                                                      int(f"{seed}{index}")))
                  for index, endpoint in enumerate(endpoints)]
    outputs = ["".join(process.communicate(timeout=RUN_SECONDS)) for process in generators]
    if any(process.returncode for process in generators):
        raise TestbedError("weir bench rpc failed: " + "".join(outputs))
    found["controller_share"] = (cpu_seconds(controller) - busy) / (time.monotonic() - start)
    with timed(found, "status_ms"):
        rig.box.weir("status")
    found |= {"maps_mib": inner_maps_mib(rig), "controller_mib": peak_mib(controller)}
    with timed(found, "delete_ms"):
        for index in range(services):
            rig.box.weir("service", "del", f"s{index}")
    loads = json_lines("".join(outputs))
    return found | {"p50_us": statistics.mean(load["round_trip"]["p50_us"] or math.inf
                                              for load in loads),
                    "lost": sum(total(load, "lost") for load in loads)}


def measure_growth(rig: Rig, results: Results) -> None:
    rows = GROWTH_ROWS[:1] if rig.options.quick else GROWTH_ROWS
    with rig.timers(1000):
        for seed, (services, queues, rate) in itertools.product(rig.seeds, rows):
            results.row(services=services, queues=services * queues, rate=services * rate).keep(
                **grow_once(rig, seed, services, queues, rate))


def list_of(pattern: str, what: str) -> Callable[[str, str], str]:
    def parse(name: str, value: str) -> str:
        if not re.fullmatch(f"(({pattern}),)+", value + ","):
            raise UsageError(f"--{name} takes a list of {what}, not '{value}'")
        return value

    return parse


HEALTH: dict[str, Column] = {"Lost": "lost", "Sent late: p99": "late_p99_us"}
BESIDE_HASH: dict[str, Column] = {
    "Work": "work", "Policy": "policy",
    "Cheapest type: p99, µs": "cheap_p99_us", "Gain": times_lower("cheap_p99_us", policy="hash"),
    "Costliest type": "costly_p99_us", "Its gain": times_lower("costly_p99_us", policy="hash"),
    **HEALTH}

BENCHMARK = Benchmark(
    "rpc", "scripts/bench-rpc",
    "Measure request scheduling on throwaway testbeds, with no groups configured.\n"
    "Emulated queues wait on timers and use no CPU. A '-' is a figure that lost\n"
    "requests made infinite. The parts:",
    [RUNS, Option("seconds", number(1, 120), 2, 1, "measured in each run"),
     Option("warmup", number(1, 60), 1, 1, "seconds before that, in which Weir learns"),
     Option("queues", number(2, 1024), 16, 4, "how many emulated queues there are"),
     Option("policies", list_of("auto|jsq2|pallas", "auto, jsq2 and pallas"), "auto", "auto",
            "to compare with hash: any of auto,jsq2,pallas"),
     Option("workloads", list_of("[a-z-]+", "names"),
            "normal-bimodal,port-bimodal,trimodal,port-rocksdb", "port-bimodal",
            "names that 'weir bench rpc' knows")],
    {"mixes": Part("emulated queues: each workload at a load of 80%", on_rig(measure_mixes)),
     "shift": Part("emulated queues: from 50/50 to 90/10, with and without bouncing",
                   on_rig(measure_shift)),
     "bursts": Part("emulated queues: bursts, with and without cloning", on_rig(measure_bursts)),
     "real": Part("RocksDB and memcached, each on two cores", on_rig(measure_real), ("memcached",)),
     "local": Part("RocksDB on the box itself, beside plain SO_REUSEPORT", on_rig(measure_local)),
     "overhead": Part("the round trip through Weir, its slow path, and plain routing",
                      on_rig(measure_overhead), ("nft",)),
     "decision": Part("the kernel's time to choose a queue, and for a whole request",
                      measure_decision),
     "growth": Part("emulated queues: ten times the services, queues and requests",
                    on_rig(measure_growth))},
    [Table("mixes", "mixes", BESIDE_HASH),
     Table("shift", "shift", {
         "Policy": "policy", "Bouncing": "bouncing", "Before: p99, µs": "before_p99_us",
         "Worst window": "worst_p99_us", "Settled": "settled_p99_us", "Recovery, ms": "recovery_ms",
         "Bounced": "bounced", **HEALTH}),
     Table("bursts", "bursts", {
         "Policy": "policy", "Cloning": "cloning", "Cheapest type: p99, µs": "cheap_p99_us",
         "Costliest type": "costly_p99_us", "Duplicate replies": "duplicates",
         "Clones declined": "declined", **HEALTH}),
     Table("real", "real", BESIDE_HASH),
     Table("local", "local", BESIDE_HASH),
     Table("overhead", "overhead", {
         "The box": "box", "Median, µs": "p50_us", "p99": "p99_us", "Added to the median":
         lambda row: row["p50_us"] - row.beside(box="Only routes")["p50_us"] or None}),
     Table("decision", "decision", {
         "Queues": "queues", "auto, ns": "auto_ns", "auto, all busy": "auto_all_busy_ns",
         "pallas": "pallas_ns", "jsq2": "jsq2_ns", "hash": "hash_ns"}, lambda row: row["queues"]),
     Table("requests", "decision", {"Request": "request", "ns": "request_ns",
                                    "Its reply, ns": "reply_ns"}, lambda row: row["request"]),
     Table("services", "growth", {
         "Services": "services", "Queues": "queues", "Requests a second": "rate",
         "Adding, ms": "add_ms", "weir status, ms": "status_ms", "Deleting, ms": "delete_ms",
         "Maps, MiB": "maps_mib", "The controller, MiB": "controller_mib",
         "Its CPU": lambda row: percent(row["controller_share"]),
         "Median round trip, µs": "p50_us", "Lost": "lost"})],
    {"emulated": "mixes shift bursts"})
