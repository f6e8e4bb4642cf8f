"""scripts/bench-docs: puts the committed results into the performance pages and the README.

A page has a pair of markers for each figure, and this writes what is between them:

    <!-- bench: NAME -->
    <!-- end -->

A plot's NAME ends in .svg. A figure whose parts have no results is left empty.
"""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from weir_testbed import BUILD, ROOT, TestbedError
from weir_testbed.script import say

from . import allreduce, forms, mpi, plots, rpc, targets, train
from .results import Results, Row, describe_machine
from .runner import Parser
from .tables import Table, ratio

BENCHMARKS = (allreduce.BENCHMARK, forms.BENCHMARK, rpc.BENCHMARK, train.BENCHMARK,
              mpi.BENCHMARK)
RESULTS, PLOTS = Path("docs/performance/results"), Path("docs/plots")
MARKED = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- end -->)", re.S)
# The bars of the README's plot: a name, and the file, the work and the contender of its row.
HEADLINE = {
    "One host, 4 ranks": ("forms-one-host", "4 ranks", "weir-one-host"),
    "8 hosts and no box, unshaped": ("forms-hosts-fast", "8 hosts", "weir-hosts"),
    "The same at 500 Mbit/s": ("forms-hosts-only", "8 hosts", "weir-hosts"),
    "8 hosts and a box of 4 links": ("forms-both", "A box of 4 links", "weir-both"),
    "A box, unshaped, 8 ranks": ("allreduce-unshaped", "8 ranks", "weir"),
    "A box, unshaped, 4 ranks": ("allreduce-unshaped", "4 ranks", "weir"),
    "A box, unshaped, 2 ranks": ("allreduce-unshaped", "2 ranks", "weir"),
    "A box, 8 ranks, 64 bytes": ("allreduce-latency", "8 ranks", "weir"),
    "A box, 2 Gbit/s, 8 ranks": ("allreduce-fast", "2 Gbit/s", "weir"),
    "A box, 500 Mbit/s, 8 ranks": ("allreduce-shaped", "8 ranks", "weir"),
    "The same in bfloat16": ("allreduce-shaped", "8 ranks", "weir-bf16"),
}

# Results by BENCHMARK-PART.
Measured = dict[str, Results]


@dataclass
class Figures:
    texts: dict[str, str] = field(default_factory=dict)  # by marker
    plots: dict[str, tuple[str, str]] = field(default_factory=dict)  # a title and a script

    def add_plot(self, name: str, title: str, script: str) -> None:
        self.plots[f"{name}.svg"] = title, script
        self.texts[f"{name}.svg"] = f"![{title}](PLOTS/{name}.svg)"


def load(folder: Path) -> Measured:
    """The files of the parts that exist, and only those that were measured with the defaults."""
    measured = {}
    for benchmark in BENCHMARKS:
        for path in filter(Path.exists, (benchmark.file(folder, part) for part in benchmark.parts)):
            results = Results.load(path)
            if results.method["options"] == benchmark.default_options():
                measured[f"{benchmark.name}-{path.stem}"] = results
            else:
                say(f"leaving out {path}, which was not measured with the default options")
    return measured


def the_machine(measured: Measured) -> str:
    machines = {describe_machine(results.machine): name for name, results in measured.items()}
    if len(machines) > 1:
        raise TestbedError("the pages show one machine, so run every part on it. " + "; ".join(
            f"{name} is from {machine}" for machine, name in machines.items()))
    return next(iter(machines))


def over_best_peer(measured: Measured, file: str, work: str, contender: str) -> float:
    row, = measured[file].select(work=work, contender=contender)
    speed = targets.over_best_peer(row)
    assert speed
    return speed


def gains(rows: Iterable[Row]) -> str:
    """The least and the most by which auto lowers the cheapest type's p99."""
    each = [row.beside(policy="hash")["cheap_p99_us"] / row["cheap_p99_us"]
            for row in rows if row["policy"] == "auto"]
    return f"{ratio(min(each), 1)} to {ratio(max(each), 1)}"


def add_headline(figures: Figures, measured: Measured) -> None:
    needed = {"rpc-mixes", "rpc-real", "rpc-local"} | {file for file, _, _ in HEADLINE.values()}
    if not measured.keys() >= needed:
        return
    speeds = {name: over_best_peer(measured, *row) for name, row in HEADLINE.items()}
    figures.add_plot("headline", "Weir's speed over the better of Gloo and Open MPI", plots.bars(
        speeds, "Speed over the best peer (16 MiB unless stated)"))
    one_host, hosts, hosts_shaped, both, eight, four, _, _, _, shaped, _ = (
        f"{speed:.2f}x" for speed in speeds.values())
    figures.texts["headline"] = f"""{figures.texts.pop("headline.svg")}

- [Allreduce with no box](docs/performance/performance-hosts.md), beside the better of Gloo and Open
  MPI: {one_host} on one host; with eight hosts, {hosts} on unshaped links and {hosts_shaped} on
  links of 500 Mbit/s. A box with half their bandwidth makes it {both}.
- [Through a box](docs/performance/performance.md) with all their bandwidth: {eight} with
  eight ranks and {four} with four on unshaped links, where CPUs are the limit; {shaped} with eight
  on links of 500 Mbit/s.
- [Sharding](docs/performance/performance-rpc.md), beside hashing: the cheapest requests' p99 gains
  {gains(measured["rpc-mixes"].rows)} on 16 emulated queues at 80% load, and
  {gains(measured["rpc-real"].rows + measured["rpc-local"].rows)} with real servers on two cores.

The network is emulated, and all hosts share {the_machine(measured)}."""


def make_figures(measured: Measured) -> Figures:
    figures = Figures()
    if measured:
        commits = ", ".join(sorted({f"`{results.commit}`" for results in measured.values()}))
        figures.texts["machine"] = f"Measured on {the_machine(measured)}, at commit {commits}."
    for benchmark in BENCHMARKS:
        for figure in benchmark.figures:
            files = [f"{benchmark.name}-{part}" for part in figure.parts.split()]
            if not measured.keys() >= set(files):
                continue
            rows = [row for file in files for row in measured[file].rows]
            if isinstance(figure, Table):
                figures.texts[figure.name] = figure.markdown(rows)
            else:
                figures.add_plot(figure.name, figure.title, figure.script(rows))
    add_headline(figures, measured)
    return figures


def pages(root: Path) -> list[Path]:
    return [root / "README.md", *sorted(root.glob("docs/performance/*.md"))]


def filled(root: Path, page: Path, figures: Figures) -> str:
    def fill(match: re.Match[str]) -> str:
        text = figures.texts.get(match[2], "")
        text = text.replace("](PLOTS/", f"]({os.path.relpath(root / PLOTS, page.parent)}/")
        return match[1] + (text and text + "\n") + match[3]

    return MARKED.sub(fill, page.read_text())


def stale(root: Path, figures: Figures) -> list[Path]:
    """The pages and plots that do not show those figures."""
    return ([page for page in pages(root) if filled(root, page, figures) != page.read_text()] +
            [root / PLOTS / name for name, (_, script) in figures.plots.items()
             if not plots.is_current(root / PLOTS / name, script)])


def update(root: Path, folder: Path) -> None:
    """Takes the folder's results in place of the committed ones, and rewrites what is stale."""
    new = load(folder)
    figures = make_figures(load(root / RESULTS) | new)
    (root / PLOTS).mkdir(exist_ok=True)
    for name in new:
        file = name.replace("-", "/", 1) + ".json"
        (root / RESULTS / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / file, root / RESULTS / file)
    for path in stale(root, figures):
        if path.suffix == ".svg":
            plots.draw(path, *figures.plots[path.name])
        else:
            path.write_text(filled(root, path, figures))
        print(f"Wrote {path.relative_to(root)}")


def main(words: list[str]) -> None:
    parser = Parser(prog="scripts/bench-docs", description=f"Copy the benchmarks' results to "
                    f"{RESULTS}, and write the pages' tables and plots from all that are there.")
    parser.add_argument("--results", type=Path, default=BUILD / "bench", metavar="DIR",
                        help="where the benchmarks have left new results (default build/bench)")
    update(ROOT, parser.parse_args(words).results)
