"""scripts/bench-forms: allreduce on one host, among hosts under "weir run", and with a box too.

Most parts are contests, as in scripts/bench. The others watch how the shares follow a link that
slows down, how long "weir run" takes to start, and what it costs the host's other traffic.
"""

import itertools
import json
import time
from collections.abc import Callable
from dataclasses import replace

from weir_testbed import ROOT, Settings, StandardTestbed
from weir_testbed.ranks import on_workers

from . import allreduce
from .allreduce import (ALONE, BY_WORK, FEW_FOR_GLOO, NAME, PEERS, RINGS, TIME, contests, having,
                        in_turn, is_ours)
from .contests import COLUMNS, NO_BOX, SETTLING_CALLS, WEIR_RUN, WITH_BEST_PEER, Contest, predict
from .plots import Plot
from .results import Results, Row
from .runner import MIB, RUN_SECONDS, Benchmark, Options, Part, json_lines, new_launch
from .tables import Column, Table, ratio, with_range
from .targets import Target, table
from .train import ENV

MIXED_MBIT = 200
# The shares are judged at this call, counting from the first on the halved link.
JUDGED_CALL = 20
TCP_SECONDS = 2


def on_bridge(hosts: int, mbit: int = 0, box_links: int = 0) -> Settings:
    """Each host's link has that rate both ways, unless it is 0. The box's is so many times that."""
    return Settings(hosts, form="both", rate=f"{mbit}mbit" if mbit else "",
                    trunk=f"{box_links * mbit}mbit" if box_links else "")


def measure_halved(options: Options, results: Results) -> None:
    """The box's link goes from 8 hosts' links to 4, as the settling calls end."""
    whole = on_bridge(2 if options.quick else 8, MIXED_MBIT, box_links=8)
    halved = replace(whole, trunk=f"{4 * MIXED_MBIT}mbit")
    size = options.mib * MIB
    with StandardTestbed.up(whole) as bed:
        optimum_ms = [predict(bed, network, size)["hosts and boxes"] for network in (whole, halved)]

        def take_line(_: str, line: str) -> None:
            for record in json_lines(line):
                call = record["call"] - SETTLING_CALLS
                if not call:
                    bed.shape_trunk(bed.box, halved.trunk)
                results.row(contender="weir-both", call=call).keep(
                    time_us=record["time_us"], optimum_us=1000 * optimum_ms[call > 0])

        on_workers(bed, *WEIR_RUN, "/usr/bin/python3", ROOT / "tests/bench/each_call.py", size,
                   SETTLING_CALLS + JUDGED_CALL, env=ENV | new_launch(), echo=take_line,
                   timeout=RUN_SECONDS)


def time_launch(bed: StandardTestbed, under_run: bool) -> tuple[float, float]:
    """The seconds until all ranks have made a barrier and said so, and until all has ended."""
    said: list[float] = []

    def take_line(_: str, line: str) -> None:
        if json_lines(line):
            said.append(time.monotonic())

    start = time.monotonic()
    on_workers(bed, *WEIR_RUN * under_run, "weir", "bench", "barrier", "-n", 1, "--json",
               env=new_launch() | (NO_BOX if under_run else {}), echo=take_line,
               timeout=RUN_SECONDS)
    return said[-1] - start, time.monotonic() - start


def measure_start(options: Options, results: Results) -> None:
    """Without "weir run", the same ranks join a box that is ready."""
    for hosts in (2,) if options.quick else (2, 8):
        with StandardTestbed.up(on_bridge(hosts)) as bed:
            for _ in range(options.runs):
                (plain, plain_end), (wrapped, end) = (time_launch(bed, under_run)
                                                      for under_run in (False, True))
                results.row(contender="weir-hosts", hosts=hosts).keep(
                    plain_s=plain, added_s=wrapped - plain,
                    added_end_s=end - wrapped - (plain_end - plain))


def measure_tcp(options: Options, results: Results) -> None:
    """One flow between a worker and a host that has nothing attached, on unshaped links."""
    with StandardTestbed.up(on_bridge(1)) as bed:
        bed.start_daemon(bed.client, "iperf3", "--server",
                         ready=lambda: ":5201" in bed.client.run("ss", "-Hltn").stdout)
        for _, way, (name, wrapper) in itertools.product(
                range(options.runs), ("Sending", "Receiving"),
                {"plain_gbit_s": (), "wrapped_gbit_s": WEIR_RUN}.items()):
            length = ("--bytes", "10M") if options.quick else ("--time", TCP_SECONDS)
            report = json.loads(bed.workers[0].run(
                *wrapper, "iperf3", "--client", bed.client.addr, "--json", *length,
                *["--reverse"] * (way == "Receiving"), WEIR_ADDR="", WEIR_JOB="").stdout)
            results.row(contender="weir-hosts", way=way).keep(
                **{name: report["end"]["sum_received"]["bits_per_second"] / 1e9})


PARTS = {
    "one-host": contests(
        "4 ranks on one host, with no box and no privileges",
        Contest("4 ranks", Settings(1, procs=4), f"weir-one-host {PEERS}", 20, unprivileged=True)),
    "hosts-only": contests(
        "4 and 8 hosts under weir run, on 500 Mbit/s links; also in half precision",
        *(Contest(f"{hosts} hosts", on_bridge(hosts, 500),
                  f"weir-hosts weir-hosts-half {RINGS} gloo-bcube", 2, predict=True)
          for hosts in (4, 8))),
    "hosts-fast": contests(
        "under weir run on unshaped links: 8 hosts, and 64 bytes on 16",
        Contest("8 hosts", on_bridge(8), f"weir-hosts {PEERS}", 8),
        Contest("16 hosts, 64 B", on_bridge(16), "weir-hosts gloo-bcube mpi-default",
                {(64, 64): 300}, most_calls=FEW_FOR_GLOO)),
    "both": contests(
        "8 hosts on 200 Mbit/s links, and a box of 2, 4 and 8 such links",
        *(Contest(f"A box of {links} links", on_bridge(8, MIXED_MBIT, links),
                  f"weir-both weir-box {RINGS} gloo-bcube", 4, once=True, predict=True,
                  most_calls={"weir-box": 1, "gloo-ring": 2, "gloo-bcube": 2, "mpi-ring": 2})
          for links in (2, 4, 8))),
    "halved": Part("the same hosts, while the box's link goes from 8 links to 4", measure_halved),
    "wrapper": in_turn("the time that weir run adds to a start, and TCP's rate under it",
                       measure_start, measure_tcp, tools=("iperf3",)),
}


def over(library: str) -> Callable[[Row], float | None]:
    """The speed over that library's best algorithm."""
    def figure(row: Row) -> float | None:
        times = [other["time_us"] for other in row.results.select(work=row["work"])
                 if other["contender"].startswith(library)]
        return float(min(times) / row["time_us"]) if times else None

    return figure


HOSTS: dict[str, object] = {"contender": "weir-hosts"}
TARGETS = [
    Target("One host, 4 ranks, over Gloo", 2, "one-host", {"contender": "weir-one-host"},
           over("gloo")),
    Target("The same, over Open MPI's shared memory", 1, "one-host",
           {"contender": "weir-one-host"}, over("mpi")),
    *(Target(f"Hosts only, {hosts} hosts, 500 Mbit/s", 0.88, "hosts-only",
             HOSTS | {"work": f"{hosts} hosts"}) for hosts in (4, 8)),
    *(Target(f"{hosts} hosts in `half`, over the peers' float32", 1.7, "hosts-only",
             {"contender": "weir-hosts-half", "work": f"{hosts} hosts"}) for hosts in (4, 8)),
    Target("Hosts only, 8 hosts, unshaped", 1.2, "hosts-fast", HOSTS | {"work": "8 hosts"}),
    Target("Hosts only, 16 hosts, 64 B", 2, "hosts-fast", HOSTS | {"bytes": 64}),
    *(Target(f"8 hosts and a box of {links} links, 200 Mbit/s", bound, "both",
             {"contender": "weir-both", "work": f"A box of {links} links"})
      for links, bound in ((2, 1.05), (4, 1.2), (8, 1.55))),
    Target(f"The box's link halved: call {JUDGED_CALL}'s time over the new optimum, at most", 1.1,
           "halved", {"contender": "weir-both", "call": JUDGED_CALL},
           lambda row: float(row["time_us"] / row["optimum_us"]), worst=max),
    Target("Added to a start by `weir run`, with a core for each host, at most", 1, "wrapper",
           HOSTS | {"hosts": 2}, lambda row: float(row["added_s"]), "{:.2f} s", max),
    Target("TCP under `weir run`, of its rate alone: the worse direction", 0.95, "wrapper", HOSTS,
           lambda row: row["way"] and float(row["wrapped_gbit_s"] / row["plain_gbit_s"]), "{:.0%}"),
]

AGAINST_THE_PLAN: dict[str, Column] = {
    **{heading: column for heading, column in WITH_BEST_PEER.items()
       if heading not in ("Gbit/s", "Of the link")},
    "Predicted, ms": lambda row: row["predicted_us"] and row["predicted_us"] / 1000}

FIGURES: list[Table | Plot] = [
    table("forms", TARGETS, {"Measured": ""}),
    Table("one-host", "one-host", NAME | TIME | {"Gbit/s": COLUMNS["Gbit/s"]}),
    Table("hosts-only", "hosts-only", BY_WORK | AGAINST_THE_PLAN, is_ours),
    Table("hosts-fast", "hosts-fast", BY_WORK | ALONE, is_ours),
    Table("both", "both", BY_WORK | AGAINST_THE_PLAN, is_ours),
    Table("halved", "halved", {
        "Call": "call", "ms": lambda row: row["time_us"] / 1000,
        "The optimum, ms": lambda row: row["optimum_us"] / 1000,
        "Over it": lambda row: ratio(row["time_us"], row["optimum_us"])},
        lambda row: row["call"] in (1 - SETTLING_CALLS, 0, 1, 2, 3, 5, 10, JUDGED_CALL)),
    Table("start", "wrapper", {
        "Hosts": "hosts", "Through a ready box, s": "plain_s",
        "Added by weir run, s (range)": with_range("added_s"),
        "Added at the end, s": "added_end_s"}, having("hosts")),
    Table("tcp", "wrapper", {
        "The host is": "way", "Alone, Gbit/s (range)": with_range("plain_gbit_s"),
        "Under weir run": with_range("wrapped_gbit_s")}, having("way")),
]

BENCHMARK = Benchmark(
    "forms", "scripts/bench-forms",
    "Time an allreduce with no box, or a small one, by Weir, Gloo and Open MPI in turn.\n"
    "All hosts are on a bridge, which shapes both directions of each link. The parts:",
    allreduce.BENCHMARK.options, PARTS, FIGURES, {})
