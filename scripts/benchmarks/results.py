"""What a part of a benchmark measured, and the JSON file that holds it.

A file says how its numbers were taken, and then has one row on each line. In a row, a list holds
one measurement from each run, and every other value is a label that tells the row from the others.
A measurement of null is infinite: a request was lost, or a goal was never reached.
"""

import json
import math
import os
import platform
import re
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Fields = dict[str, Any]


@dataclass(eq=False)
class Row:
    results: "Results"
    labels: Fields
    runs: dict[str, list[float]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        """The median of a measurement, or a label, or None if the row has neither."""
        return statistics.median(self.runs[name]) if name in self.runs else self.labels.get(name)

    def beside(self, **changes: object) -> "Row":
        """The row whose labels are this one's but for the changes."""
        return self.results.select(**{**self.labels, **changes})[0]

    def keep(self, **measurements: float | None) -> None:
        """Adds one run, to six digits."""
        for name, value in measurements.items():
            if isinstance(value, float):
                value = float(f"{value:.6g}")
            self.runs.setdefault(name, []).append(math.inf if value is None else value)


@dataclass
class Results:
    command: str
    machine: Fields
    commit: str
    method: Fields
    rows: list[Row] = field(default_factory=list)

    def select(self, **labels: object) -> list[Row]:
        return [row for row in self.rows
                if all(row.labels.get(name) == value for name, value in labels.items())]

    def row(self, **labels: object) -> Row:
        """The row with just these labels, which is added if it is new. None is no label."""
        labels = {name: value for name, value in labels.items() if value is not None}
        for row in self.rows:
            if row.labels == labels:
                return row
        self.rows.append(Row(self, labels))
        return self.rows[-1]

    def add(self, record: Fields) -> None:
        """Takes a row in the file's form, which the programs in tests/bench print too."""
        runs = {name: value for name, value in record.items() if isinstance(value, list)}
        row = self.row(**{name: value for name, value in record.items() if name not in runs})
        for name, values in runs.items():
            for value in values:
                row.keep(**{name: value})

    def save(self, path: Path) -> None:
        head = json.dumps({name: value for name, value in vars(self).items() if name != "rows"})
        rows = [row.labels | {name: [None if math.isinf(value) else value for value in values]
                              for name, values in row.runs.items()} for row in self.rows]
        path.parent.mkdir(exist_ok=True)
        path.write_text(head[:-1] + ', "rows": [\n' + ",\n".join(map(json.dumps, rows)) + "]}\n")

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        results = Results(**fields | {"rows": []})
        for record in fields["rows"]:
            results.add(record)
        return results


def this_machine() -> Fields:
    # On arm64, /proc/cpuinfo names no model.
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return {"cpu": model[1] if model else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "kernel": platform.release(),
            "guest": bool(os.environ.get("WEIR_GUEST"))}


def this_commit() -> str:
    try:
        return subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True,
                                       cwd=Path(__file__).parent, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe_machine(machine: Fields) -> str:
    return ("{cores} cores of {cpu}, with Linux {kernel}".format(**machine)
            + (", in a QEMU guest" if machine["guest"] else ""))
