"""scripts/bench: the work that each part times, and the tables and plots that show it."""

import math
from collections.abc import Callable
from typing import Any

from weir_testbed import Settings
from weir_testbed.script import one_of

from . import nccl, profile, targets, wide
from .contests import (BOTH_PATHS, COLUMNS, WITH_BEST_PEER, Contest, contender, of_the_link,
                       over_best_peer)
from .costs import measure_costs, measure_crowd, measure_joining
from .plots import Plot, curves
from .results import Results, Row
from .runner import KIB, MIB, RUNS, Benchmark, Option, Options, Part, number
from .sharing import measure_load, measure_sharing
from .tables import Column, Table, percent, ratio, times_lower, with_range

PEERS = "gloo-ring gloo-bcube mpi-default mpi-ring"
RINGS = "gloo-ring mpi-ring"
BOTH = "weir weir-xdp"
# Gloo takes milliseconds for a small call, when ranks outnumber the cores.
FEW_FOR_GLOO = {"gloo-ring": 8, "gloo-bcube": 8}
# The bare programs move four bytes for each value, as block precision does.
BARE = "bare-reflect bare-drop"


def ports(workers: int, mbit: int = 0, **more: Any) -> Settings:
    """The box has an interface for each worker, whose uplink is shaped to mbit unless that is 0."""
    return Settings(workers, wiring="ports", rate=f"{mbit}mbit" if mbit else "", **more)


def in_turn(summary: str, *steps: Callable[[Options, Results], None],
            tools: tuple[str, ...] = ()) -> Part:
    def measure(options: Options, results: Results) -> None:
        for step in steps:
            step(options, results)

    return Part(summary, measure, tools)


def contests(summary: str, *each: Contest, tools: tuple[str, ...] = ()) -> Part:
    return in_turn(summary, *(contest.measure for contest in each), tools=tools)


PARTS = {
    "unshaped": contests(
        "as fast as the CPUs go, also beside programs that only move packets",
        Contest("8 ranks", ports(8), f"weir weir-block weir-xdp {PEERS}", 8),
        Contest("4 ranks", ports(4), f"{BOTH} {PEERS} {BARE}", 12),
        Contest("2 ranks", ports(2), f"{BOTH} {PEERS}", 20),
        Contest("8 ranks, MTU 9000", ports(8, mtu=9000), f"{BOTH} {PEERS}", 6)),
    "fast": contests(
        "8 ranks on 2 and 5 Gbit/s uplinks",
        *(Contest(f"{gbit} Gbit/s", ports(8, 1000 * gbit), f"{BOTH} {RINGS}", 5)
          for gbit in (2, 5))),
    "shaped": contests(
        "8 ranks on 500 Mbit/s links; also at 16 bits",
        Contest("8 ranks", ports(8, 500),
                f"weir-xdp weir-block-xdp weir-bf16-xdp {RINGS} gloo-ring-16 mpi-ring-16 "
                "weir weir-block weir-bf16 weir-16", 2, predict=True)),
    "latency": contests(
        "64 bytes, on unshaped links",
        Contest("8 ranks", ports(8), f"{BOTH} {PEERS}", {(64, 64): 3000},
                most_calls=FEW_FOR_GLOO | {"mpi-ring": 100})),
    "sizes": contests(
        "64 bytes to 256 MiB, on unshaped links",
        Contest("8 ranks", ports(8), f"{BOTH} {PEERS}",
                {(64, 64 * KIB): 200, (256 * KIB, 4 * MIB): 12},
                most_calls=FEW_FOR_GLOO | {"mpi-ring": 30}),
        Contest("8 ranks", ports(8), f"{BOTH} {RINGS} gloo-bcube",
                {(16 * MIB, 16 * MIB): 5, (64 * MIB, 256 * MIB): 1})),
    "collectives": contests(
        "reduce, broadcast, allgather and reduce-scatter, on unshaped links",
        Contest("8 ranks", ports(8), f"{BOTH} {RINGS} mpi-default", 8,
                collectives="reduce broadcast allgather reduce-scatter")),
    "wide": Part("every collective, type and operation, through C, NumPy, MPI and PyTorch",
                 wide.measure_wide),
    "collnet": Part("the NCCL plugin's sums, with 8 nodes on 500 Mbit/s links",
                    nccl.measure_collnet),
    "nccl-net": Part("the NCCL plugin's network, beside a plain TCP stream", nccl.measure_net,
                     ("iperf3",)),
    "profile": Part("where the CPUs' time goes, with 8 ranks on unshaped links",
                    profile.measure_profile, ("perf",)),
    # There are enough calls that the shaper's first burst does not count.
    "sweep": contests(
        "1 KiB to 1 MiB on 500 Mbit/s links, with a plot",
        Contest("8 ranks", ports(8, 500), f"weir {PEERS}",
                {(KIB, 4 * KIB): 300, (16 * KIB, 64 * KIB): 100, (256 * KIB, MIB): 15},
                most_calls=FEW_FOR_GLOO, once=True),
        tools=("gnuplot",)),
    "growth": contests(
        "2 to 32 ranks, with a plot",
        *(Contest(f"{ranks} ranks", ports(ranks, 100), f"weir {RINGS} gloo-bcube", 1, divisor=4,
                  once=True) for ranks in (2, 4, 8, 32)),
        tools=("gnuplot",)),
    "armed": contests(
        "one-armed, with the box's link 8, 4 and 2 times a worker's",
        *(Contest(f"One-armed at {mbit:,} Mbit/s", Settings(8, rate="500mbit", trunk=f"{mbit}mbit"),
                  f"{RINGS} weir weir-block", 1, link_mbit=mbit // 8, once=True,
                  predict=mbit == 2000)
          for mbit in (4000, 2000, 1000))),
    "loss": contests(
        "with 1% of the packets lost, each way",
        *(Contest("500 Mbit/s", ports(8, 500), BOTH, 2, lossy=lossy) for lossy in (False, True))),
    "paths": contests(
        "Weir alone: two threads, a faster link, and round trips up to 5 ms",
        Contest("Unshaped", ports(1), "weir weir-threads", 30),
        Contest("1,000 Mbit/s", ports(4, 1000), "weir", 2, once=True),
        *(Contest(f"500 Mbit/s, {us / 1000:g} ms added", ports(4, 500), "weir", 5, once=True,
                  delay_us=us) for us in (200, 1000, 5000))),
    "sharing": in_turn("two jobs, and a job beside TCP, at a bottleneck; how busy the CPUs are",
                       measure_sharing, measure_load, tools=("iperf3",)),
    "costs": Part("CPU time for a packet, a conversion, a worker and the box; memory",
                  measure_costs),
    "crowd": in_turn("25 and 250 jobs at once; 256 and 800 ranks on one host",
                     measure_crowd, measure_joining),
    "hosts": contests(
        "4 hosts of 4 ranks, with shared memory",
        Contest("bfloat16, 500 Mbit/s", ports(4, 500, procs=4),
                "weir-bf16 weir-bf16-xdp gloo-ring-16 gloo-bcube-16 mpi-halving-16 mpi-han-16", 2),
        Contest("float32, 200 Mbit/s", ports(4, 200, procs=4),
                "weir gloo-bcube mpi-halving mpi-han", 1, once=True)),
    "stripes": contests(
        "three one-armed boxes beside one",
        Contest("3 stripes", Settings(8, boxes=3, rate="500mbit", trunk="500mbit"),
                "weir-one-box weir gloo-ring", 1, once=True, predict=True)),
    # Halving and bcube send most bytes between neighbouring ranks, which here share a rack.
    "racks": contests(
        "a tree over two racks that a slow link joins",
        Contest("2 racks of 4", ports(8, 400, boxes=2, trunk="100mbit"),
                "weir gloo-ring gloo-bcube mpi-halving", 1, link_mbit=100, once=True,
                predict=True)),
    "sparse": contests(
        "mostly zeros; and dense values, with and without looking for zeros",
        Contest("8 ranks", ports(8, 200), "weir-sparse-off weir weir-scattered weir-clustered", 3,
                once=True)),
}


def size_name(row: Row) -> str:
    unit, name = next(pair for pair in ((MIB, "MiB"), (KIB, "KiB"), (1, "B"))
                      if row["bytes"] >= pair[0])
    return f"{row['bytes'] // unit} {name}"


def is_weir(row: Row) -> bool:
    return bool(row["contender"] == "weir")


def is_ours(row: Row) -> bool:
    return not contender(row).is_peer


def having(name: str) -> Callable[[Row], bool]:
    return lambda row: row[name] is not None


def share(name: str) -> Column:
    return lambda row: percent(row[name])


def cores_needed(link_gbit: int) -> Column:
    """For eight workers: from the XDP program's cost alone to the box's cost end to end."""
    def cell(row: Row) -> str:
        payload = {1500: 1408, 3498: 3328}[row["mtu"]]
        packet, = row.results.select(packet="float32", ranks=8, payload=payload)
        return " to ".join(str(math.ceil(8 * link_gbit / gbit_s))
                           for gbit_s in (8 * payload / packet["ns"], row["box_gbit_s"]))

    return cell


BY_WORK: dict[str, Column] = {"Work": "work"}
NAME, TIME = ({heading: COLUMNS[heading]} for heading in ("Contender", "ms (range)"))
# For tables whose rows all have the same contender.
ALONE = {heading: column for heading, column in WITH_BEST_PEER.items() if heading != "Contender"}

FIGURES: list[Table | Plot] = [
    targets.TABLE,
    wide.TABLE,
    *nccl.FIGURES,
    profile.TABLE,
    Table("shaped", "shaped", WITH_BEST_PEER, is_ours),
    Table("unshaped", "unshaped", BY_WORK | WITH_BEST_PEER, is_ours),
    Table("threads", "paths", {**NAME, **TIME}, lambda row: row["ranks"] == 1),
    Table("fast", "fast", {"Uplinks": "work"} | WITH_BEST_PEER, is_ours),
    Table("latency", "latency", NAME | {"µs (range)": with_range("time_us"),
                                        "Over the best peer": over_best_peer}),
    Table("sizes", "sizes", {"Vector": size_name, **BOTH_PATHS}, is_weir),
    Table("collectives", "collectives", {"Collective": "collective", **BOTH_PATHS}, is_weir),
    Table("sweep", "sweep", {"Vector": size_name, **ALONE}, is_ours),
    Plot("sweep", "sweep", "Rate against the vector's size", curves("bytes", "Bytes")),
    Table("growth", "growth", {"Ranks": "ranks", **ALONE}, is_ours),
    Plot("growth", "growth", "Rate against the number of ranks", curves("ranks", "Ranks")),
    Table("armed", "armed", BY_WORK | WITH_BEST_PEER, is_ours),
    Table("loss", "loss", {**NAME, **TIME, "Of the link": of_the_link,
                           "Of the lossless rate": lambda row: percent(
                               targets.of_the_lossless_rate(row))},
          having("lossy")),
    Table("paths", "paths", {"Uplinks": "work", **ALONE}, lambda row: row["ranks"] > 1),
    Table("sharing", "sharing", {
        "The queue": "queue", "The rival": "rival", "The job, Mbit/s": "job_mbit",
        "The rival, Mbit/s": "rival_mbit", "Its share": share("rival_share"),
        "Drops a second": "drops_a_second"}, having("queue")),
    Table("packets", "costs", {
        "Packet": "packet", "Ranks": "ranks", "Payload, bytes": "payload", "ns": "ns",
        "Gbit/s of payload": lambda row: row["payload"] and 8 * row["payload"] / row["ns"]},
        having("packet")),
    Table("conversion", "costs", {
        "Type": "type", "Precision": "precision", "Vector": size_name,
        "To the wire, GB/s": "to_wire_gb_s", "From the wire": "from_wire_gb_s",
        "Integrity check": "check_gb_s"}, having("precision")),
    Table("cores", "costs", {"Path": lambda row: "XDP" if contender(row).mode else "TC",
                             "MTU": lambda row: str(row["mtu"]),
                             "A worker, Gbit/s a core": "worker_gbit_s",
                             "The box, Gbit/s a core": "box_gbit_s"}, having("mtu")),
    Table("memory", "costs", {"Vector, MiB": "vector_mib",
                              "A worker's peak beside it, MiB": "beside_mib"},
          having("vector_mib")),
    Table("projection", "costs", {
        "MTU": lambda row: str(row["mtu"]),
        **{f"Cores for {gbit} Gbit/s links": cores_needed(gbit) for gbit in (10, 25, 100)}},
        lambda row: row["contender"] == "weir-xdp"),
    Table("load", "sharing", BY_WORK | {
        "Of the link": share("link_share"), "CPUs busy": share("busy_share"),
        "Taken by the hypervisor": share("stolen_share")}, having("work")),
    Table("crowd", "crowd", {
        "Jobs": "jobs", "Opening, ms": "open_ms", "Summing, ms": "sum_ms",
        "A worker, MiB with its vectors": "worker_mib",
        "The controller's CPU, ms": "controller_ms", "Its MiB": "controller_mib"},
          having("jobs")),
    Table("joining", "crowd", {
        "Ranks": "ranks", "ms (range)": with_range("ms"), "CPU, ms": "cpu_ms",
        "CPU for each rank, ms": lambda row: row["cpu_ms"] / row["ranks"]}, having("ranks")),
    Table("hosts", "hosts", BY_WORK | COLUMNS),
    Table("stripes", "stripes", NAME | TIME | {
        "Over one box": times_lower("time_us", contender="weir-one-box")}),
    Table("racks", "racks", COLUMNS),
    Table("sparse", "sparse", {
        "Values": lambda row: contender(row).title.replace("Weir", "Dense"), **TIME,
        "Gain": times_lower("time_us", contender="weir-sparse-off")}),
    Table("predictions", "shaped armed stripes racks", BY_WORK | NAME | {
        "Predicted, ms": lambda row: row["predicted_us"] / 1000,
        "Over the measured time": lambda row: ratio(row["predicted_us"], row["time_us"])},
        having("predicted_us")),
]

BENCHMARK = Benchmark(
    "allreduce", "scripts/bench",
    "Time collectives by Weir, Gloo and Open MPI in turn, on the same links.\n"
    "Weir has its defaults unless a row names a precision. Rows that slow links limit\n"
    "run once, unless they have a target. WEIR_TORCH_PYTHON is the interpreter for\n"
    "PyTorch (default /usr/bin/python3). The parts:",
    [RUNS, Option("mib", number(1, 1024), 16, 1, "the vector's size, in MiB"),
     Option("peers", lambda name, value: one_of(name, value, "on", "off"), "on", "on",
            "on or off: whether Gloo and Open MPI run")],
    PARTS, FIGURES, {"targets": targets.TABLE.parts, "ceilings": "unshaped costs",
                     "placement": "shaped armed stripes racks"})
