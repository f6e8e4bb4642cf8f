"""The command line that the benchmarks share, and running the parts that it names."""

import argparse
import functools
import json
import subprocess
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from weir_testbed import BUILD, TestbedError
from weir_testbed.script import UsageError, become_privileged, say, whole_number
from weir_testbed.system import need, need_built

from .plots import Plot, draw
from .results import Results, describe_machine, this_commit, this_machine
from .tables import Table

KIB, MIB = 1024, 1024 * 1024
PROGRAMS = BUILD / "tests/bench"
# A program that has not ended by then counts as hung.
RUN_SECONDS = 600

Options = argparse.Namespace


@dataclass(frozen=True)
class Option:
    name: str
    parse: Callable[[str, str], object]  # takes the name and the value
    default: object
    quick: object  # the default with --quick
    help: str


@dataclass(frozen=True)
class Part:
    summary: str
    measure: Callable[[Options, Results], None]
    tools: tuple[str, ...] = ()  # that it needs installed


@dataclass(frozen=True)
class Benchmark:
    name: str  # with which its files of results begin
    command: str
    description: str
    options: list[Option]
    parts: dict[str, Part]
    figures: list[Table | Plot]
    groups: dict[str, str]  # further names, each for several parts

    def file(self, folder: Path, part: str) -> Path:
        return folder / self.name / f"{part}.json"

    def default_options(self) -> dict[str, object]:
        return {option.name: option.default for option in self.options} | {"quick": False}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def number(least: int, most: int) -> Callable[[str, str], object]:
    return functools.partial(whole_number, least=least, most=most)


RUNS = Option("runs", number(1, 1000), 3, 1, "how many runs each figure is the median of")


def parse(benchmark: Benchmark, words: list[str]) -> tuple[Options, list[str], Path]:
    """Returns the options that bear on the measurements, the parts, and the folder for results."""
    names = {name: part.summary for name, part in benchmark.parts.items()}
    names |= {name: "the parts " + ", ".join(parts.split())
              for name, parts in benchmark.groups.items()}
    parser = Parser(
        prog=benchmark.command, formatter_class=argparse.RawDescriptionHelpFormatter,
        description=benchmark.description + "\n\n" + "\n".join(
            f"  {name:11} {summary}" for name, summary in names.items()),
        epilog="All hosts share this machine's CPUs, so use a quiet one. It runs under\n"
               "scripts/privileged. WEIR_BUILD is the build to use (default build).")
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all of them")
    for option in benchmark.options:
        default = f" (default {option.default})" if option.default else ""
        parser.add_argument(f"--{option.name}", type=functools.partial(option.parse, option.name),
                            help=option.help + default)
    parser.add_argument("--quick", action="store_true",
                        help="only try the parts out, with one tiny run of each row")
    parser.add_argument("--results", type=Path, default=BUILD / "bench", metavar="DIR",
                        help="for the JSON, the report and the plots (default build/bench)")
    given = parser.parse_intermixed_args(words)
    for name in given.parts:
        if name not in names:
            raise UsageError(f"unknown benchmark '{name}'")
    parts = [part for name in given.parts for part in benchmark.groups.get(name, name).split()]
    values = {option.name: getattr(given, option.name) or
              (option.quick if given.quick else option.default) for option in benchmark.options}
    return (Options(**values, quick=given.quick), list(dict.fromkeys(parts or benchmark.parts)),
            given.results)


def main(benchmark: Benchmark, words: list[str],
         as_the_user: Callable[[], None] = lambda: None) -> None:
    """Each part is saved and shown as it ends. One that fails does not stop the others."""
    options, parts, folder = parse(benchmark, words)
    need_built("weir")
    need(*(tool for name in parts for tool in benchmark.parts[name].tools))
    as_the_user()
    become_privileged()
    folder.mkdir(parents=True, exist_ok=True)
    machine, commit = this_machine(), this_commit()
    done: dict[str, Results] = {}
    log = folder / ("report.txt" if benchmark.name == "allreduce" else f"{benchmark.name}.txt")
    with log.open("w") as file:
        def report(text: str) -> None:
            print(text)
            print(text, file=file, flush=True)

        report(f"Medians of {options.runs} runs, on {describe_machine(machine)}. "
               "The network is emulated, by namespaces.")
        for name in parts:
            part, start = benchmark.parts[name], time.monotonic()
            report(f"\n== {name}: {part.summary}")
            results = Results(f"{benchmark.command} {name}", machine, commit, {
                "what": part.summary, "network": "emulated", "options": vars(options)})
            try:
                part.measure(options, results)
            except (TestbedError, subprocess.SubprocessError) as error:
                say(error)
                continue
            results.save(benchmark.file(folder, name))
            done[name] = results
            for figure in benchmark.figures:
                sources = figure.parts.split()
                if name in sources and done.keys() >= set(sources):
                    rows = [row for source in sources for row in done[source].rows]
                    if isinstance(figure, Table):
                        report("\n" + figure.text(rows))
                    else:
                        draw(folder / f"{figure.name}.svg", figure.title, figure.script(rows))
            report(f"\nThis part took {time.monotonic() - start:.0f} s.")
    if failed := [name for name in parts if name not in done]:
        raise TestbedError(f"{', '.join(failed)} failed; see the messages above")


def json_lines(output: str) -> list[Any]:
    """The lines of JSON in a program's output, among which it may have printed warnings."""
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def add_rows_of(results: Results, program: str, *objects: str) -> None:
    """Runs a program of tests/bench that needs no testbed, on those BPF objects."""
    need_built(f"tests/bench/{program}")
    command = [PROGRAMS / name for name in (program, *objects)]
    for record in json_lines(subprocess.check_output(command, text=True, timeout=RUN_SECONDS)):
        results.add(record)


def new_launch() -> dict[str, object]:
    """Names a launch, as a launcher would. The box holds an unnamed one back for 0.2 s or more."""
    return {"WEIR_LAUNCH": uuid.uuid4()}


def pause(options: Options, seconds: float) -> None:
    time.sleep(seconds / 4 if options.quick else seconds)


def cpu_seconds(pid: int) -> float:
    """Of a process's first thread."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / KIB
