"""scripts/bench-train: PyTorch programs through Weir and through Gloo, on the same shaped links."""

import itertools
import json
import os
import subprocess
from pathlib import Path

from weir_testbed import BUILD, JOB, ROOT, Settings, StandardTestbed, TestbedError
from weir_testbed.ranks import on_workers
from weir_testbed.script import link_rate

from .results import Fields, Results, Row
from .runner import RUNS, Benchmark, Option, Options, Part, number
from .tables import Table, ratio, times_lower, with_range

PYTHON = os.environ.get("WEIR_TORCH_PYTHON") or "/usr/bin/python3"
EXAMPLES = ROOT / "user/python/examples"
ENV = {"PYTHONPATH": ROOT / "user/python", "PYTHONDONTWRITEBYTECODE": 1, "OMP_NUM_THREADS": 1,
       "GLOO_SOCKET_IFNAME": "eth0", "MASTER_PORT": 29500, "WEIR_FALLBACK": 0,
       "WEIR_LIBRARY": BUILD / "libweir.so.1"}
# A row's name, its backend, and its precision.
DENSE_ROWS = [("Gloo", "gloo", "default"), ("Weir", "weir", "default"),
              ("Weir, block", "weir", "block"), ("Weir, half", "weir", "half")]
# A row's name, its backend, its method, and steps enough for that method to reach the goal.
STRAGGLER_ROWS = [("Gloo, waiting for all", "gloo", "wait", 100),
                  ("Weir with a quorum", "weir", "quorum", 150),
                  ("The same, coded with two copies", "weir", "coded", 120)]


def note_pytorch(results: Results) -> None:
    asked = subprocess.run([PYTHON, "-c", "import torch; print(torch.__version__)"],
                           capture_output=True, text=True)
    if asked.returncode:
        raise TestbedError(f"{PYTHON} cannot import torch; "
                           f"install it with: {ROOT}/scripts/deps test")
    results.method["pytorch"] = asked.stdout.strip()


def prepare(options: Options, results: Results, ranks: int) -> tuple[Settings, range]:
    """Returns the network and the seeds."""
    note_pytorch(results)
    return (Settings(options.ranks or ranks, rate=options.rate),
            range(options.seed, options.seed + options.runs))


def launch(options: Options, bed: StandardTestbed, program: Path, backend: str, seed: int,
           *words: object, precision: str = "default") -> Fields:
    """Returns the program's report. An example fails unless all ranks end with equal weights."""
    if backend != "weir":
        bed.stop_weir()
    report = bed.folder / "report"
    on_workers(bed, PYTHON, program, "--backend", backend, "--seed", seed, *words,
               "--report", report, timeout=60 * len(bed.workers) + 2 * options.steps,
               env=ENV | {"MASTER_ADDR": bed.workers[0].addr, "WEIR_PRECISION": precision})
    return dict(json.loads(report.read_text()))


def measure_dense(options: Options, results: Results) -> None:
    network, seeds = prepare(options, results, 4)

    def train(example: str, backend: str, seed: int, precision: str = "default") -> Fields:
        with StandardTestbed.up(network) as bed:
            return launch(options, bed, EXAMPLES / example, backend, seed, "--steps", options.steps,
                          precision=precision)

    for seed, (name, backend, precision) in itertools.product(seeds, DENSE_ROWS):
        report = train("fashion_mnist.py", backend, seed, precision)
        results.row(backend=name, parameters=report["parameters"]).keep(
            steps_per_second=report["steps_per_second"], accuracy=report["accuracy"])
    weir, gloo = (train("transformer.py", backend, options.seed) for backend in ("weir", "gloo"))
    results.row(model="Transformer", parameters=weir["parameters"]).keep(
        first_loss=weir["losses"][0], last_loss=weir["losses"][-1],
        loss_gap=max(abs(ours - theirs) for ours, theirs in zip(weir["losses"], gloo["losses"])))


def measure_sparse(options: Options, results: Results) -> None:
    """A rank sends its own rows but receives the union, so its downlink is shaped too."""
    network, seeds = prepare(options, results, 8)
    for seed, backend in itertools.product(seeds, ("gloo", "weir")):
        with StandardTestbed.up(network) as bed:
            for worker in bed.workers:
                bed.switch.shape(worker.name, options.rate, queue="4mb", burst="128kb")
            results.row(backend=backend.title()).keep(
                **launch(options, bed, ROOT / "tests/bench/sparse_rows.py", backend, seed))


def measure_stragglers(options: Options, results: Results) -> None:
    network, seeds = prepare(options, results, 8)
    ranks = network.workers
    for seed, (name, backend, method, steps) in itertools.product(seeds, STRAGGLER_ROWS):
        with StandardTestbed.up(network) as bed:
            if method != "wait":
                bed.box.weir("job", "del", JOB)
                bed.add_job(JOB, "--quorum", (ranks + 1) // 2, "--deadline", "10ms")
            report = launch(options, bed, EXAMPLES / "stragglers.py", backend, seed, "--method",
                            method, "--copies", min(ranks, 2),
                            "--steps", options.steps if options.quick else steps)
        results.row(method=name).keep(**{key: report[key] for key in (
            "seconds_to_goal", "steps_to_goal", "step_ms", "coverage")})


def accuracy_gap(row: Row) -> float | None:
    """The most by which this backend and Gloo differ for one seed, in points."""
    gloo = row.beside(backend="Gloo")
    gaps = (abs(ours - its) for ours, its in zip(row.runs["accuracy"], gloo.runs["accuracy"]))
    return None if row is gloo else max(gaps)


BENCHMARK = Benchmark(
    "train", "scripts/bench-train",
    "Run PyTorch programs through Weir and through Gloo by turns. Weir is detached\n"
    "while Gloo runs. WEIR_TORCH_PYTHON is the interpreter (default /usr/bin/python3).\n"
    "The parts:",
    [RUNS, Option("ranks", number(1, 64), None, 2, "workers (default 4 for dense, else 8)"),
     Option("rate", link_rate, "500mbit", "500mbit", "of each link, counting Ethernet headers"),
     Option("steps", number(1, 20000), 120, 5, "of each run in dense"),
     Option("seed", number(1, 1000000), 1, 1, "of the first run; each later one has the next")],
    {"dense": Part("Fashion-MNIST's accuracy and speed, and a transformer's loss", measure_dense),
     "sparse": Part("the allreduce of an embedding table's gradient", measure_sparse),
     "stragglers": Part("the time to a fixed accuracy while emulated ranks stall at random",
                        measure_stragglers)},
    [Table("dense", "dense", {
        "Backend": "backend", "Steps a second (range)": with_range("steps_per_second"),
        "Over Gloo": lambda row: ratio(row["steps_per_second"],
                                       row.beside(backend="Gloo")["steps_per_second"]),
        "Test accuracy": lambda row: f"{row['accuracy']:.2f}%",
        "Furthest from Gloo's, points": accuracy_gap,
        "Target": lambda row: "1.3x, within 0.3 points" * (row["backend"] == "Weir")},
        lambda row: row["backend"]),
     Table("transformer", "dense", {
         "Model": "model", "Parameters": "parameters", "First loss": "first_loss",
         "Last loss": "last_loss", "Furthest from Gloo's at any step": "loss_gap"},
         lambda row: row["model"]),
     Table("rows", "sparse", {
         "Backend": "backend", "ms (range)": with_range("ms"), "A rank's rows": "own_rows",
         "Their union": "union_rows", "Gain": times_lower("ms", backend="Gloo"),
         "Target": lambda row: "2x" * (row["backend"] == "Weir")}),
     Table("stragglers", "stragglers", {
         "Method": "method", "Seconds (range)": with_range("seconds_to_goal"),
         "Steps": "steps_to_goal", "ms a step": "step_ms",
         "Of the data covered": lambda row: f"{row['coverage']:.0f}%",
         "Gain": times_lower("seconds_to_goal", method=STRAGGLER_ROWS[0][0]),
         "Target": lambda row: "2x" * (row["method"] != STRAGGLER_ROWS[0][0])})],
    {})
