"""Tables of results, which are described as data and shown on a terminal or in Markdown."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .results import Row

# The name of a label or of a measurement, or a function that works the cell out from the row.
Column = str | Callable[[Row], object]


@dataclass(frozen=True)
class Table:
    name: str  # of its marker in the pages
    parts: str  # whose rows it shows, separated by spaces
    columns: dict[str, Column]  # by heading
    only: Callable[[Row], object] = bool  # true of the rows to show
    derive: Callable[[list[Row]], list[Row]] = list  # for a table that sums several rows up in one

    def cells(self, rows: list[Row]) -> list[list[str]]:
        """The headings, and then the rows. A column that has nothing in it is left out."""
        shown = list(filter(self.only, self.derive(rows)))
        columns = [[heading] + [show(row[column] if isinstance(column, str) else column(row))
                                for row in shown] for heading, column in self.columns.items()]
        return [list(line) for line in zip(*(column for column in columns if any(column[1:])))]

    def markdown(self, rows: list[Row]) -> str:
        headings, *lines = self.cells(rows)
        first, *rest = ("| " + " | ".join(line) + " |" for line in [headings, *lines])
        return "\n".join([first, "|---" * len(headings) + "|", *rest])

    def text(self, rows: list[Row]) -> str:
        lines = self.cells(rows)
        widths = [max(map(len, column)) for column in zip(*lines)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def show(value: object) -> str:
    """A number has at least three digits, and is a dash if it is infinite."""
    if value is None:
        return ""
    if not isinstance(value, (int, float)):
        return str(value)
    if not math.isfinite(value):
        return "-"
    is_whole = isinstance(value, int) or not 0 < abs(value) < 99.95
    return f"{value:,.0f}" if is_whole else f"{value:#.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.0f}%"


def ratio(dividend: float, divisor: float) -> str:
    if not divisor or not math.isfinite(dividend) or not math.isfinite(divisor):
        return "-"
    quotient = dividend / divisor
    return f"{quotient:.2f}x" if quotient < 10 else f"{quotient:.0f}x"


def with_range(name: str, unit: float = 1) -> Callable[[Row], str]:
    """A column with a measurement's median and its range, in so many of its own units."""
    def cell(row: Row) -> str:
        runs = row.runs[name]
        return ("{} ({} to {})" if len(runs) > 1 else "{}").format(
            *(show(value / unit) for value in (row[name], min(runs), max(runs))))

    return cell


def times_lower(name: str, **baseline: object) -> Callable[[Row], str]:
    """A column that compares a measurement with that of the row with the baseline's labels."""
    def cell(row: Row) -> str:
        other = row.beside(**baseline)
        return "" if other is row else ratio(other[name], row[name])

    return cell
