"""Tables that set measurements beside Weir's targets, and the targets of scripts/bench."""

from collections.abc import Callable
from dataclasses import dataclass

from .contests import best_peer
from .results import Row
from .tables import Table

PATHS = {"TC": "", "XDP": "-xdp"}


def over_best_peer(row: Row) -> float | None:
    peer = best_peer(row)
    return float(peer["time_us"] / row["time_us"]) if peer else None


def of_the_lossless_rate(row: Row) -> float:
    return float(row.beside(lossy=None)["time_us"] / row["time_us"])


@dataclass(frozen=True)
class Target:
    work: str
    bound: float
    part: str
    # Of the rows that count, of which the worst is shown. A contender is named as it is at TC.
    labels: dict[str, object]
    figure: Callable[[Row], float | None] = over_best_peer
    form: str = "{:.2f}x"
    worst: Callable[..., float] = min  # max where the bound is an upper one

    def cell(self, rows: list[Row], suffix: str) -> str | None:
        labels = {"contender": "weir"} | self.labels
        if labels["contender"]:
            labels["contender"] = f"{labels['contender']}{suffix}"
        elif not suffix:
            return None
        results = next(row.results for row in rows if row.results.command.endswith(f" {self.part}"))
        figures = [figure for row in results.select(**labels) if (figure := self.figure(row))]
        if not figures:
            return None
        worst = self.worst(figures)
        text = self.form.format(worst)
        return text if self.worst(worst, self.bound) == self.bound else f"{text}, **missed**"


TARGETS = [
    Target("Unshaped, 8 ranks", 1.7, "unshaped", {"work": "8 ranks"}),
    Target("Unshaped, 4 ranks", 1.3, "unshaped", {"work": "4 ranks"}),
    Target("Unshaped, 2 ranks", 1, "unshaped", {"work": "2 ranks"}),
    Target("2 Gbit/s, 8 ranks", 1.5, "fast", {"work": "2 Gbit/s"}),
    Target("5 Gbit/s, 8 ranks", 1.5, "fast", {"work": "5 Gbit/s"}),
    Target("500 Mbit/s, 8 ranks", 1.6, "shaped", {}),
    Target("The same in `block`", 1.7, "shaped", {"contender": "weir-block"}),
    Target("The same in bfloat16", 1.5, "shaped", {"contender": "weir-bf16"}),
    Target("4 hosts of 4 ranks, bfloat16, 500 Mbit/s", 1.3, "hosts", {"contender": "weir-bf16"}),
    Target("64 B to 256 MiB, unshaped, 8 ranks: the worst size", 1, "sizes", {}),
    Target("64 B, unshaped, 8 ranks", 3.5, "latency", {}),
    *(Target(f"{name.capitalize()}, unshaped, 8 ranks", 1, "collectives", {"collective": name})
      for name in ("reduce", "broadcast", "allgather", "reduce-scatter")),
    Target("The XDP program, for each core", 50, "costs",
           {"contender": None, "packet": "float32", "ranks": 8, "payload": 1408},
           lambda row: float(8 * row["payload"] / row["ns"]), "{:.1f} Gbit/s"),
    Target("The box end to end, for each core", 20, "costs", {"mtu": 1500},
           lambda row: float(row["box_gbit_s"]), "{:.1f} Gbit/s"),
    Target("1% loss, 500 Mbit/s, of the lossless rate", 0.9, "loss", {"lossy": True},
           of_the_lossless_rate, "{:.0%}"),
]


def table(name: str, targets: list[Target], suffixes: dict[str, str]) -> Table:
    """It has a column of figures for each suffix of the contenders' names."""
    def by_target(rows: list[Row]) -> list[Row]:
        return [Row(rows[0].results, {
            "Work": target.work, "Target": target.form.format(target.bound),
            **{heading: target.cell(rows, suffix) for heading, suffix in suffixes.items()},
            "Part": f"`{target.part}`"}) for target in targets]

    return Table(name, " ".join(dict.fromkeys(target.part for target in targets)),
                 {heading: heading for heading in ("Work", "Target", *suffixes, "Part")},
                 derive=by_target)


TABLE = table("targets", TARGETS, PATHS)
