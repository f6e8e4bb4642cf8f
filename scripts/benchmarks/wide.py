"""scripts/bench wide: every collective, type and operation, through each of Weir's interfaces.

The cases and the programs that time them are in tests/bench/wide. A row is one case, with a
measurement for each interface and each peer that has it.
"""

import statistics
from collections import defaultdict

from weir_testbed import ROOT, Settings, StandardTestbed
from weir_testbed.ranks import mpirun, on_host, on_workers

from .results import Results, Row
from .runner import MIB, RUN_SECONDS, Options, json_lines
from .tables import Table, ratio
from .train import ENV, PYTHON, note_pytorch

PROGRAMS = ROOT / "tests/bench/wide"
PLAIN, QUORUM = "one box", "a quorum"
FEW_CASES = "float32 sum .* usual"
# The testbed of each arrangement of four ranks, and a pattern for the cases that it times.
ARRANGEMENTS = {
    PLAIN: (Settings(4, wiring="ports"), ""),
    QUORUM: (Settings(4, wiring="ports"), f"^allreduce {FEW_CASES}"),
    "a tree": (Settings(4, wiring="ports", boxes=2), f" {FEW_CASES}"),
    "shared memory": (Settings(2, wiring="ports", procs=2), f" {FEW_CASES}"),
}
# An interface's measurement, and those of the peers that a user of that interface could choose.
INTERFACES = {"C": ("c_us", "open_mpi_us gloo_us"), "NumPy": ("numpy_us", "open_mpi_us gloo_us"),
              "MPI": ("mpi_us", "open_mpi_us"), "PyTorch": ("torch_us", "gloo_us")}


def time_cases(options: Options, results: Results, arrangement: str, pattern: str) -> None:
    # No buffer is a whole number of pages or of packets.
    words = pattern, options.mib * MIB // 4 - 1000, options.runs
    with StandardTestbed.up(ARRANGEMENTS[arrangement][0]) as bed:
        for job in "c", "numpy":
            bed.add_job(job, *["--quorum", 3, "--deadline", "1s"] * (arrangement == QUORUM))
        exported = [word for name, value in ENV.items() for word in ("-x", f"{name}={value}")]
        output = on_host(bed.workers[0], *mpirun(
            bed, *exported, "-x", "WEIR_MPI_ALL=1", "/usr/bin/python3", PROGRAMS / "with_mpi.py",
            *words, weir=True), timeout=RUN_SECONDS)
        if arrangement == PLAIN:
            output += on_workers(bed, PYTHON, PROGRAMS / "with_torch.py", *words,
                                 env=ENV | {"MASTER_ADDR": bed.workers[0].addr},
                                 timeout=RUN_SECONDS)[0]
    for record in json_lines(output):
        results.add({"through": arrangement} | record)


def measure_wide(options: Options, results: Results) -> None:
    note_pytorch(results)
    for arrangement, (_, pattern) in ARRANGEMENTS.items():
        time_cases(options, results, arrangement, pattern or FEW_CASES * options.quick)


def speed(row: Row, interface: str) -> float | None:
    """Over the faster peer, if the interface and a peer both have the case."""
    own, peers = INTERFACES[interface]
    times = [row[peer] for peer in peers.split() if row[peer]]
    return min(times) / row[own] if times and row[own] else None


def kind_of(row: Row) -> str:
    if row["through"] != PLAIN:
        return f"With {row['through']}, {row['size']}"
    if row["values"] != "usual":
        return f"Allreduce of {row['values']}"
    name: str = row["collective"]
    return name if name.endswith("step") else f"{name.capitalize()}, {row['size']}"


def by_kind(rows: list[Row]) -> list[Row]:
    """A row for each kind of case, beginning with the kind that has the worst one."""
    kinds = defaultdict(list)
    for row in rows:
        kinds[kind_of(row)].append(row)
    summaries = []
    for kind, cases in kinds.items():
        cells: dict[str, object] = {"Work": kind, "Cases": len(cases)}
        speeds = [(value, name, row) for row in cases for name in INTERFACES
                  if (value := speed(row, name))]
        for interface in INTERFACES:
            if each := [value for value, name, _ in speeds if name == interface]:
                cells[interface] = ratio(statistics.median(each), 1)
        worst, interface, row = min(speeds, key=lambda one: one[0])
        words = [interface, row["collective"] * (row["through"] != PLAIN),
                 row["type"] * (row["collective"] != "barrier"),
                 row["op"] * ("reduce" in row["collective"])]
        cells["The worst case"] = f"{ratio(worst, 1)}: " + ", ".join(filter(None, words))
        summaries.append((worst, Row(row.results, cells)))
    return [summary for _, summary in sorted(summaries, key=lambda one: one[0])]


TABLE = Table("wide", "wide", {name: name for name in
                               ("Work", "Cases", *INTERFACES, "The worst case")}, derive=by_kind)
