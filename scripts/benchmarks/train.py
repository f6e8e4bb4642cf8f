"""scripts/bench-train: PyTorch programs through Weir and through Gloo, on the same shaped links."""

import atexit
import functools
import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping

from weir_testbed import BUILD, JOB, ROOT, Settings, StandardTestbed, TestbedError
from weir_testbed.ranks import on_workers
from weir_testbed.script import link_rate

from .results import Fields, Results, Row
from .runner import RUN_SECONDS, Benchmark, Option, Options, Part, json_lines, new_launch, number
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
CALL_BYTES, TIMED_CALLS, CALL_RUNS = 64, 10000, 5
ONE_HOST: dict[str, object] = {"WEIR_ADDR": "", "WEIR_JOB": "", "LOCAL_WORLD_SIZE": 2}


def use_current_pytorch() -> None:
    """Finds it as the user, whose cache has it. Where it cannot be installed, Debian's stays."""
    found = subprocess.run([ROOT / "scripts/torch-python"], stdout=subprocess.PIPE, text=True)
    os.environ["WEIR_TORCH_PYTHON"] = found.stdout.strip() or PYTHON


@functools.cache
def pytorch_version() -> str:
    asked = subprocess.run([PYTHON, "-c", "import torch; print(torch.__version__)"],
                           capture_output=True, text=True)
    if asked.returncode:
        raise TestbedError(f"{PYTHON} cannot import torch; "
                           f"install it with: {ROOT}/scripts/deps test")
    return asked.stdout.strip()


def note_pytorch(results: Results) -> None:
    results.method["pytorch"] = pytorch_version()


def prepare(options: Options, results: Results, ranks: int) -> tuple[Settings, range]:
    """Returns the network and the seeds."""
    note_pytorch(results)
    return (Settings(options.ranks or ranks, rate=options.rate),
            range(options.seed, options.seed + options.runs))


def shape_downlinks(options: Options, bed: StandardTestbed) -> None:
    """For the work in which a rank of Weir's receives more than it sends."""
    for worker in bed.workers:
        bed.switch.shape(worker.name, options.rate, queue="4mb", burst="128kb")


def as_text(variables: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}


@functools.cache
def rank_server() -> "subprocess.Popen[str]":
    """Loads PyTorch once, and forks every run's ranks. Loading it in each took most of the time."""
    scratch = tempfile.TemporaryDirectory()
    path = f"{ROOT}/user/python:{EXAMPLES}:{ROOT}/tests/bench"
    server = subprocess.Popen(
        [PYTHON, ROOT / "tests/frameworks/ranks/server.py", scratch.name], text=True,
        env={"PATH": os.environ["PATH"]} | as_text(ENV | {"PYTHONPATH": path}),
        stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    @atexit.register
    def end() -> None:
        server.kill()
        server.wait()
        scratch.cleanup()

    return server


def launch(bed: StandardTestbed, program: str, backend: str, *words: object,
           **env: object) -> Fields:
    """Returns the program's report. An example fails unless all ranks end with equal weights."""
    if backend != "weir":
        bed.stop_weir()
    report, procs = bed.folder / "report", bed.settings.procs
    command = [str(word) for word in (program, "--backend", backend, *words, "--report", report)]
    env.update(new_launch(), PROGRAM=json.dumps(command), MASTER_ADDR=bed.workers[0].addr)
    ranks = [{"netns": worker.netns, "env": as_text(
        bed.env | worker.env | ENV | env | {"RANK": number * procs + local})}
        for number, worker in enumerate(bed.workers) for local in range(procs)]
    server = rank_server()
    assert server.stdout
    print(json.dumps({"module": "forked", "function": "run", "ranks": ranks,
                      "seconds": RUN_SECONDS}), file=server.stdin, flush=True)
    if not (answer := server.stdout.readline()):
        rank_server.cache_clear()
        raise TestbedError(f"{PYTHON} could not start the ranks")
    for rank, (status, output) in enumerate(json.loads(answer)):
        if status:
            raise TestbedError(f"{program} failed on rank {rank}, with status {status}\n{output}")
    return dict(json.loads(report.read_text()))


def measure_steps(options: Options, results: Results) -> None:
    network, seeds = prepare(options, results, 4)
    for seed, wrapper, backend in itertools.product(seeds, ("DDP", "FSDP2"), ("gloo", "weir")):
        with StandardTestbed.up(network) as bed:
            shape_downlinks(options, bed)
            results.add({"wrapper": wrapper, "backend": backend.title()} | launch(
                bed, "training_step", backend, "--seed", seed, "--wrapper", wrapper,
                *["--steps", 1] * options.quick))


def measure_calls(options: Options, results: Results) -> None:
    """In shared memory, where C's own time is least and so hides nothing."""
    note_pytorch(results)
    calls = TIMED_CALLS // (100 if options.quick else 1)
    with StandardTestbed.up(Settings(1, procs=2)) as bed:
        for _ in range(options.runs * (1 if options.quick else CALL_RUNS)):
            output = on_workers(bed, "weir", "bench", "allreduce", "-b", CALL_BYTES, "-e",
                                CALL_BYTES, "-n", calls, "-w", calls // 10, "--op", "max",
                                "--in-place", "--json", env=ONE_HOST | new_launch(),
                                timeout=RUN_SECONDS)[0]
            results.row(interface="C").keep(time_us=json_lines(output)[0]["sizes"][0]["time_us"])
            for interface in "NumPy", "PyTorch":
                results.row(interface=interface).keep(**launch(
                    bed, "python_call", "weir", "--bytes", CALL_BYTES, "--calls", calls,
                    *["--numpy"] * (interface == "NumPy"), **ONE_HOST))


def measure_dense(options: Options, results: Results) -> None:
    network, seeds = prepare(options, results, 4)

    def train(example: str, backend: str, seed: int, precision: str = "default") -> Fields:
        with StandardTestbed.up(network) as bed:
            return launch(bed, example, backend, "--seed", seed, "--steps", options.steps,
                          WEIR_PRECISION=precision)

    for seed, (name, backend, precision) in itertools.product(seeds, DENSE_ROWS):
        report = train("fashion_mnist", backend, seed, precision)
        results.row(backend=name, parameters=report["parameters"]).keep(
            steps_per_second=report["steps_per_second"], accuracy=report["accuracy"])
    weir, gloo = (train("transformer", backend, options.seed) for backend in ("weir", "gloo"))
    results.row(model="Transformer", parameters=weir["parameters"]).keep(
        first_loss=weir["losses"][0], last_loss=weir["losses"][-1],
        loss_gap=max(abs(ours - theirs) for ours, theirs in zip(weir["losses"], gloo["losses"])))


def measure_sparse(options: Options, results: Results) -> None:
    """A rank sends its own rows but receives the union, so its downlink is shaped too."""
    network, seeds = prepare(options, results, 8)
    for seed, backend in itertools.product(seeds, ("gloo", "weir")):
        with StandardTestbed.up(network) as bed:
            shape_downlinks(options, bed)
            results.row(backend=backend.title()).keep(
                **launch(bed, "sparse_rows", backend, "--seed", seed))


def measure_stragglers(options: Options, results: Results) -> None:
    network, seeds = prepare(options, results, 8)
    ranks = network.workers
    for seed, (name, backend, method, steps) in itertools.product(seeds, STRAGGLER_ROWS):
        with StandardTestbed.up(network) as bed:
            if method != "wait":
                bed.box.weir("job", "del", JOB)
                bed.add_job(JOB, "--quorum", (ranks + 1) // 2, "--deadline", "10ms")
            report = launch(bed, "stragglers", backend, "--seed", seed, "--method", method,
                            "--copies", min(ranks, 2),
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
    "while Gloo runs. WEIR_TORCH_PYTHON is the interpreter (default: the current\n"
    "PyTorch, from scripts/torch-python). The parts:",
    [Option("runs", number(1, 1000), 1, 1, "how many seeds each figure is the median of"),
     Option("ranks", number(1, 64), None, 2, "workers (default 4 for steps and dense, else 8)"),
     Option("rate", link_rate, "500mbit", "500mbit", "of each link, counting Ethernet headers"),
     Option("steps", number(1, 20000), 120, 5, "of each run in dense"),
     Option("seed", number(1, 1000000), 1, 1, "of the first run; each later one has the next")],
    {"steps": Part("a training step in bfloat16, under DDP and FSDP2", measure_steps),
     "calls": Part("what Python adds to a small allreduce", measure_calls),
     "dense": Part("Fashion-MNIST's accuracy and speed, and a transformer's loss", measure_dense),
     "sparse": Part("the allreduce of an embedding table's gradient", measure_sparse),
     "stragglers": Part("the time to a fixed accuracy while emulated ranks stall at random",
                        measure_stragglers)},
    [Table("steps", "steps", {
        "Under": "wrapper", "Backend": "backend", "ms a step (range)": with_range("step_ms"),
        "Gain": times_lower("step_ms", backend="Gloo"),
        "PyTorch": lambda row: row.results.method["pytorch"]}),
     Table("python-calls", "calls", {
         "From": "interface", "µs (range)": with_range("time_us"),
         "More than C": lambda row: row["time_us"] - row.beside(interface="C")["time_us"] or None,
         "Target": lambda row: "Under 15" * (row["interface"] != "C")}),
     Table("dense", "dense", {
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
