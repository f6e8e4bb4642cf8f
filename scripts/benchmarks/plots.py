"""Plots of results, which gnuplot draws as SVG.

They have no background, and only colours that can be read on both light and dark pages.
"""

import hashlib
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from .results import Row

GREY, BLUE, ORANGE = "#7d8590", "#2f81f7", "#d9730d"
CURVE_COLOURS = BLUE, ORANGE, "#2da44e", "#a371f7", "#db61a2"
SVG = "http://www.w3.org/2000/svg"
STYLE = f"""set border 3 linecolor '{GREY}'; set tics out nomirror textcolor '{GREY}'
set xlabel textcolor '{GREY}'; set ylabel textcolor '{GREY}'; set key textcolor '{GREY}'
"""


@dataclass(frozen=True)
class Plot:
    name: str  # of its marker in the pages, and of its file
    parts: str  # whose rows it shows, separated by spaces
    title: str
    script: Callable[[list[Row]], str]  # for gnuplot


def terminal(height: int) -> str:
    return f"set terminal svg size 720,{height} font 'sans-serif,14' noenhanced\n" + STYLE


def curves(label: str, axis: str) -> Callable[[list[Row]], str]:
    """Each contender's rate, with its range, against the label's value."""
    def script(rows: list[Row]) -> str:
        names = list(dict.fromkeys(row["contender"] for row in rows))
        plots = ", ".join(f"'-' with yerrorlines pointtype 0 linewidth 2 linecolor '{colour}' "
                          f"title '{name}'" for name, colour in zip(names, CURVE_COLOURS * 9))
        points = ""
        for name in names:
            for row in rows:
                if row["contender"] == name:
                    times = row["time_us"], max(row.runs["time_us"]), min(row.runs["time_us"])
                    rates = " ".join(f"{8 * row['bytes'] / time:.1f}" for time in times)
                    points += f"{row[label]} {rates}\n"
            points += "e\n"
        return terminal(360) + f"""set xlabel '{axis}'; set ylabel 'Mbit/s of the vector'
set logscale x 2; set format x '%.0b %B'; set yrange [0:]; set key outside; unset errorbars
plot {plots}
{points}"""

    return script


def bars(ratios: dict[str, float], axis: str) -> str:
    """A bar for each ratio, from the top down: blue where it is above one, and else orange."""
    points = "".join(f'"{name}" {value:.2f} 0x{(BLUE if value > 1 else ORANGE)[1:]}\n'
                     for name, value in ratios.items())
    return terminal(70 + 28 * len(ratios)) + f"""$bars <<END
{points}END
set xlabel '{axis}'; set xrange [0:{1.15 * max(1, *ratios.values()):.2f}]; set format x '%gx'
set yrange [{len(ratios) - 0.4}:-0.6]; set ytics scale 0; unset key; set style fill solid noborder
set arrow from 1, graph 0 to 1, graph 1 nohead back dashtype 2 linecolor '{GREY}'
plot $bars using ($2/2):0:($2/2):(0.32):3:ytic(1) with boxxyerror linecolor rgb variable, \\
     $bars using 2:0:(sprintf('%.2fx', $2)) with labels left offset 0.5, 0 textcolor '{GREY}'
"""


def stamp(script: str) -> str:
    """Says what a file was drawn from, since gnuplot's output differs between its versions."""
    return "drawn from " + hashlib.sha256(script.encode()).hexdigest()[:16]


def is_current(path: Path, script: str) -> bool:
    return path.exists() and stamp(script) in path.read_text()


def draw(path: Path, title: str, script: str) -> None:
    """Leaves out gnuplot's empty groups, unused symbols and indentation: most of its output."""
    root = ElementTree.fromstring(subprocess.check_output(["gnuplot"], input=script, text=True))
    for parent in reversed(list(root.iter())):
        parent[:] = [child for child in parent if len(child) or not child.tag.endswith("}g")]
        parent[:] = [child for child in parent if not child.tag.endswith(("}defs", "}use"))]
    root[0].text, root[1].text = title, stamp(script)
    ElementTree.register_namespace("", SVG)
    path.write_text(re.sub(r">\s+<", "><", ElementTree.tostring(root, "unicode")) + "\n")
