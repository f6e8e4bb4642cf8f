"""weir plan allreduce, on the manual's example files and beside the rates that it reports."""

import json
import statistics
from xml.etree import ElementTree

import pytest

from boxes import weir
from testbed import ROOT

DOCS = ROOT / "docs"
ADD = "weir job add train --ranks 8 --key-file job.key"


def run(*words, status=0):
    return weir("plan", "allreduce", *words, status=status)


def plan(*words, status=0):
    return json.loads(run("--json", *words, status=status).stdout)


def example(name):
    return DOCS / "clusters" / f"{name}.ini"


def settings(rows):
    return dict(row.values() for row in rows)


@pytest.fixture
def write(tmp_path):
    def to_file(text, encoding="utf-8"):
        (tmp_path / "cluster.ini").write_bytes(text.encode(encoding))
        return tmp_path / "cluster.ini"

    return to_file


def test_the_manual_shows_a_real_file_and_its_output():
    page = (DOCS / "training/placement.md").read_text()
    assert example("two-racks").read_text() in page
    assert run(example("two-racks")).stdout in page


@pytest.mark.smoke
def test_one_box():
    result = plan(example("one-box"))
    assert (result["plan"], result["faster"]) == ("one box", "weir") and "notes" not in result
    assert settings(result["boxes"]) == {"agg": ADD}
    assert settings(result["hosts"]) == {"node{1-8}": "WEIR_ADDR=10.0.0.1"}


def test_stripes_with_a_row_each():
    result = plan(example("stripes"), "--each", "--job", "big", "--key-file", "my key")
    assert settings(result["boxes"]) == \
        {f"agg{i}": "weir job add big --ranks 24 --key-file 'my key'" for i in (1, 2, 3)}
    assert settings(result["hosts"]) == \
        {f"node{i}": "WEIR_ADDR=10.0.0.1,10.0.0.2,10.0.0.3" for i in range(1, 7)}


def test_one_host(write):
    result = plan(write("[host laptop]\nranks = 4\n"))
    assert (result["form"], result["ranks"]) == ("one host", 4)
    assert "no WEIR_ADDR" in result["notes"][0]


def test_hosts_with_and_without_a_box(write):
    hosts = "[switch s]\n[host h{1-8}]\nuplink=s\nrate=200mbit\n"
    result = plan(write(hosts))
    assert (result["form"], result["boxes"], result["faster"]) == ("hosts only", [], "ring")
    assert result["hosts"] == [{"name": "h{1-8}", "command": "weir run -- COMMAND",
                                "environment": "MASTER_ADDR=h1 WEIR_KEY_FILE=job.key"}]

    result = plan(write(hosts + "[box b]\nuplink=s\nrate=800mbit\n"))
    assert (result["form"], settings(result["boxes"])) == ("hosts and boxes", {"b": ADD})
    assert result["hosts"][0]["environment"].endswith("job.key WEIR_JOB=train WEIR_ADDR=b")
    assert {row["form"]: (row["boxes_share"], row["speedup"]) for row in result["forms"]} == {
        "hosts only": (0, 0.9), "boxes only": (1, 0.79), "hosts and boxes": (0.636, 1.24)}


@pytest.mark.parametrize("hosts, form, complaint", [
    (8, "boxes", "no [box NAME]"), (8, "both", "no [box NAME]"), (65, "hosts", "2 to 64, not 65"),
    (65, "best", "65 hosts need at least 2 boxes")])
def test_a_form_that_the_cluster_cannot_have(write, hosts, form, complaint):
    path = write(f"[switch s]\n[host h{{1-{hosts}}}]\nuplink=s\nrate=1gbit\n")
    assert complaint in plan(path, "--form", form, status=1)["error"]


def test_a_hundred_thousand_ranks():
    result = plan(example("large"))
    assert (result["plan"], result["ranks"]) == ("stripes of trees", 100000)
    assert settings(result["hosts"])["node{00026-00050}"] == "WEIR_ADDR=agg0003,agg0004"
    assert [row["name"] for row in result["boxes"] if "--parent" not in row["command"]] == \
        ["agg{0001-0002}"]
    assert len(result["picture"]) <= 48
    assert any("a job at most 65535" in note for note in result["notes"])
    assert any("off by 596 times" in note for note in result["notes"])


def test_a_long_path_gets_more_slots(write):
    result = plan(write("[box b]\naddress=[fd00::1]:99\n[box c]\nuplink=b\nrate=3gbit\n"
                        "[host h{1-4}]\nuplink=b\nrate=3gbit\nlatency=5ms\n"
                        "[host i{1-4}]\nuplink=c\nrate=3gbit\nlatency=5ms\n"), "--bytes", "1G")
    assert settings(result["boxes"])["c"] == f"{ADD} --slots 2048 --parent '[fd00::1]:99'"
    assert "window of 2047" in result["bottleneck"]


def test_threads_keep_a_fast_link_full(write):
    result = plan(write("[box b]\n[host h{1-4}]\nuplink=b\nrate=100gbit\nlatency=25us\n"),
                  "--bytes", "1G")
    assert "window" not in result["bottleneck"] and result["weir_ms"] < 101


def median_ms(rows):
    return statistics.median(us for row in rows for us in row["time_us"]) / 1e3


@pytest.mark.parametrize("box_mbit", [4000, 2000, 1000])
def test_it_agrees_with_the_one_armed_measurements(write, box_mbit):
    rows = json.loads((DOCS / "performance/results/allreduce/armed.json").read_text())["rows"]
    work = f"One-armed at {box_mbit:,} Mbit/s"
    # A ring does not use the box, so all its runs measure the same thing.
    ring_ms = median_ms(row for row in rows if row["contender"] == "gloo-ring")
    weir_ms = median_ms(row for row in rows if (row["work"], row["contender"]) == (work, "weir"))
    result = plan(write("[switch s]\n[host h{1-8}]\nuplink=s\nrate=500mbit\n"
                        f"[box b]\nuplink=s\nrate={box_mbit}mbit\n"),
                  "--bytes", rows[0]["bytes"], "--form", "boxes")
    assert result["weir_ms"] == pytest.approx(weir_ms, rel=0.02)
    assert result["speedup"] == pytest.approx(ring_ms / weir_ms, rel=0.02)
    assert (result["faster"] == "ring") == (ring_ms < weir_ms) == \
        any("a ring would win" in note for note in result.get("notes", []))


def test_a_file_from_windows(write):
    text = example("two-racks").read_text().replace("\n", "\r\n").replace("rate", "  Rate")
    assert plan(write(text, "utf-8-sig")) == plan(example("two-racks"))
    assert "save it as UTF-8" in plan(write(text, "utf-16"), status=1)["error"]


def test_the_picture(tmp_path):
    plan(example("two-racks"), "--svg", tmp_path / "plan.svg")
    labels = ElementTree.parse(tmp_path / "plan.svg").iter("{http://www.w3.org/2000/svg}text")
    assert [label.text.split(":")[0] for label in labels][1:] == \
        ["left", "right", "b{1-4}", "a{1-4}"]


def test_errors_name_the_file(write, tmp_path):
    path = write("[box b]\n\nlimt = 1gbit\n")
    assert f"{path}: line 3: unknown setting 'limt'; did you mean 'limit'?" in \
        run(path, status=1).stderr
    assert "absent: cannot read it: No such file" in run(tmp_path / "absent", status=1).stderr
    assert "Is a directory" in run(tmp_path, status=1).stderr


@pytest.mark.parametrize("words, complaint", [
    ("--bytes 0", "more than 0"),
    ("--form ring", "hosts, boxes, both"),
    ("--bytes big", "takes a size"),
    ("--job a/b", "cannot name a job"),
    ("--key-file it's", "no quote"),
])
def test_bad_usage(words, complaint):
    assert complaint in plan(example("one-box"), *words.split(), status=2)["error"]
