"""The performance pages and the README show the committed results, and those are of one machine."""

import shutil
from xml.etree import ElementTree

import pytest

from benchmarks import allreduce, forms, pages, targets
from benchmarks.results import Results
from benchmarks.tables import Table
from weir_testbed import ROOT, TestbedError

pytestmark = pytest.mark.smoke


def test_the_pages_show_the_results():
    figures = pages.make_figures(pages.load(ROOT / pages.RESULTS))
    assert pages.stale(ROOT, figures) == [], "run make bench-docs"


def test_every_part_has_results():
    files = {benchmark.file(ROOT / pages.RESULTS, part)
             for benchmark in pages.BENCHMARKS for part in benchmark.parts}
    assert set(ROOT.glob(f"{pages.RESULTS}/*/*")) == files
    assert len(pages.load(ROOT / pages.RESULTS)) == len(files), "some lack the default options"


def test_every_figure_stands_once():
    marked = [match[2] for page in pages.pages(ROOT)
              for match in pages.MARKED.finditer(page.read_text())]
    figures = [figure.name + ("" if isinstance(figure, Table) else ".svg")
               for benchmark in pages.BENCHMARKS for figure in benchmark.figures]
    assert sorted(marked) == sorted([*figures, "machine", "headline"])


@pytest.fixture
def tree(tmp_path):
    """A copy of the pages, with no results."""
    for page in pages.pages(ROOT):
        (tmp_path / page.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(page, tmp_path / page.relative_to(ROOT))
    return tmp_path


def invent(folder, part, cpu="Z80", **options):
    """Results in which Weir takes a median of 4 ms for 1 MB, and the faster of its peers 5."""
    results = Results(part, {"cpu": cpu, "cores": 2, "kernel": "6.1", "guest": False}, "abc",
                      {"options": allreduce.BENCHMARK.default_options() | options})
    times_us = {"weir": [3e3, 9e3, 4e3], "gloo-ring": [6e3], "mpi-ring": [5e3]}
    for contender, times in times_us.items():
        results.add({"work": "8 ranks", "ranks": 8, "link_mbit": 4000, "contender": contender,
                     "bytes": 1000000, "time_us": times})
    results.save(allreduce.BENCHMARK.file(folder, part))


def test_new_results_reach_the_pages(tree):
    invent(tree, "growth")
    invent(tree, "shaped", quick=True)
    pages.update(tree, tree)
    page, plot = tree / "docs/performance/performance.md", tree / "docs/plots/growth.svg"
    text = page.read_text()
    assert "| 8 | 4.00 (3.00 to 9.00) | 2.00 | 50% | 1.25x | Open MPI, ring | 5.00 |" in text
    assert "2 cores of Z80, with Linux 6.1, at commit `abc`" in text
    assert "](../plots/growth.svg)" in text and "<!-- bench: shaped -->\n<!-- end -->" in text
    assert "mpi-ring" in "".join(ElementTree.parse(plot).getroot().itertext())

    measured = pages.load(tree / pages.RESULTS)
    assert pages.stale(tree, pages.make_figures(measured)) == []
    measured["allreduce-growth"].rows[0].keep(time_us=1e3)
    assert pages.stale(tree, pages.make_figures(measured)) == [page, plot]


def test_a_target_is_held_to_its_worst_row():
    results = Results("scripts/bench sizes", {}, "abc", {})
    for size, *times in (64, 10, 40, 50), (256, 20, 100, 50):
        for contender, time in zip(("weir", "weir-xdp", "mpi-ring"), times):
            results.add({"work": "8", "contender": contender, "bytes": size, "time_us": [time]})
    target, = (one for one in targets.TARGETS if one.part == "sizes")
    assert [target.cell(results.rows, suffix) for suffix in targets.PATHS.values()] == [
        "2.50x", "0.50x, **missed**"]


def test_a_target_may_be_an_upper_bound():
    target, = (one for one in forms.TARGETS if one.part == "halved")
    cells = []
    for time_us in 105, 125:
        results = Results("scripts/bench-forms halved", {}, "abc", {})
        results.add({"contender": "weir-both", "call": 20, "time_us": [time_us],
                     "optimum_us": [100]})
        cells.append(target.cell(results.rows, ""))
    assert cells == ["1.05x", "1.25x, **missed**"]


def test_a_second_machine_is_refused(tree):
    invent(tree, "hosts")
    pages.update(tree, tree)
    (tree / "new").mkdir()
    invent(tree / "new", "racks", cpu="6502")
    with pytest.raises(TestbedError, match="one machine.*Z80.*6502"):
        pages.update(tree, tree / "new")
    assert list(pages.load(tree / pages.RESULTS)) == ["allreduce-hosts"]
