"""scripts/bench-mpi: MPI's collectives with Weir's library preloaded, beside MPI's own.

Each library has a first launch, which only holds the trial. The sweeps then follow its record, as
a user's later launches do.
"""

import functools
import tempfile
from typing import Any

from weir_testbed import BUILD, Settings, StandardTestbed, TestbedError
from weir_testbed.ranks import mpich_launch, mpirun, on_host
from weir_testbed.system import need_built

from .contests import NO_BOX
from .plots import Plot
from .results import Results, Row
from .runner import KIB, MIB, PROGRAMS, RUN_SECONDS, RUNS, Benchmark, Options, Part, json_lines
from .tables import Column, Table, ratio, show

LIBRARIES = "Open MPI", "MPICH"
TARGET = 1.05


def launch(bed: StandardTestbed, library: str, most_bytes: int, weir: bool,
           env: dict[str, object]) -> list[Any]:
    settings = ["env", *(f"{name}={value}" for name, value in env.items())]
    program = "mpi-sweep-mpich" if library == "MPICH" else "mpi-sweep"
    need_built(f"tests/bench/{program}")
    if library == "MPICH":
        words = mpich_launch(bed.workers, bed.settings.ranks,
                             f"{BUILD}/libweir-mpich.so" if weir else "") + settings
    else:
        words = mpirun(bed, *settings, weir=weir)
    output = on_host(bed.workers[0], *words, PROGRAMS / program, most_bytes, timeout=RUN_SECONDS)
    if "weir: warning" in output:
        raise TestbedError(f"Weir was not used:\n{output}")
    return json_lines(output)


def measure(network: str, settings: Settings, most_bytes: int, options: Options,
            results: Results) -> None:
    with StandardTestbed.up(settings) as bed, tempfile.TemporaryDirectory() as folder:
        env: dict[str, object] = {"WEIR_MPI_CHOICES": folder}
        if settings.workers == 1:
            env.update(NO_BOX)
        for library in LIBRARIES:
            labels = {"network": network, "library": library}
            start = results.row(**labels, call="MPI_Init")
            start.keep(first_s=launch(bed, library, 0, True, env)[0]["seconds"][0])
            for _ in range(options.runs):
                start.keep(plain_s=launch(bed, library, 0, False, env)[0]["seconds"][0])
                for record in launch(bed, library, 8 if options.quick else most_bytes, True, env):
                    results.add(labels | record)


def part(network: str, settings: Settings, most_bytes: int) -> Part:
    return Part(f"{settings.ranks} ranks: {network.lower()}",
                functools.partial(measure, network, settings, most_bytes))


# The sweep's sizes are 8 bytes, 128, and so on by factors of 16.
PARTS = {
    "one-host": part("One host", Settings(1, procs=2), 8 * MIB),
    "unshaped": part("A box, unshaped", Settings(4), 8 * MIB),
    "shaped": part("A box, 500 Mbit/s", Settings(4, rate="500mbit"), 512 * KIB),
}


def extremes(rows: list[Row]) -> list[Row]:
    """A row for each network and library, of its worst and its best call."""
    def cell(row: Row) -> str:
        return f"{row['ratio']:.2f}: {row['call']}, {show(row['bytes'])} B"

    groups: dict[tuple[str, str], list[Row]] = {}
    for row in (row for row in rows if row["ratio"]):
        groups.setdefault((row["network"], row["library"]), []).append(row)
    for group in groups.values():
        group.sort(key=lambda row: float(row["ratio"]))
    return [Row(group[0].results, {
        "network": network, "library": library, "calls": len(group), "best": cell(group[0]),
        "worst": cell(group[-1]) + ", **missed**" * (group[-1]["ratio"] > TARGET),
        "missed": str(sum(row["ratio"] > TARGET for row in group))})
        for (network, library), group in groups.items()]


WHERE: dict[str, Column] = {"Network": "network", "Library": "library"}
FIGURES: list[Table | Plot] = [
    Table("mpi-worst", " ".join(PARTS), WHERE | {
        "Cases": "calls", f"Over {TARGET}": "missed", "The worst ratio": "worst",
        "The best": "best"}, derive=extremes),
    Table("mpi-start", " ".join(PARTS), WHERE | {
        "Plain, s": "plain_s", "With Weir, s": "seconds", "The first time, s": "first_s",
        "Ratio": lambda row: ratio(row["seconds"], row["plain_s"])}, lambda row: row["seconds"]),
]

BENCHMARK = Benchmark(
    "mpi", "scripts/bench-mpi",
    "Time each of MPI's collectives that Weir can carry, at each size, through Weir's library\n"
    "with its defaults and by MPI itself. A ratio is the first time over the second. The parts:",
    [RUNS], PARTS, FIGURES, {})
