"""weir plan rpc, from a typed workload and from a live service."""

import json
from xml.etree import ElementTree

import pytest

from boxes import weir
from services import POLICIES, Raw
from testbed import WEIR, wait_until

SMALL = ["--servers", 2, "--cores", 4, "--requests", 8000]
SVG = "{http://www.w3.org/2000/svg}"


def plan(*words, status=0):
    return json.loads(weir("plan", "rpc", "--json", *words, status=status).stdout)


@pytest.mark.smoke
def test_a_typed_workload():
    result = plan("--workload", "scan=650us:10,get=12us:90", "--load", 70, *SMALL)
    assert result["figures"] == "simulated" and result["load_percent"] == 70
    groups = [row for row in result["groups"] if row["policy"] == "auto"]
    assert [row["types"] for row in groups] == [["get"], ["scan"]]
    assert sum(row["cores"] for row in groups) == 8
    assert [(row["policy"], row["type"]) for row in result["latencies"]] == \
        [(policy, name) for policy in POLICIES for name in ("get", "scan", "*")]
    scores = {row["policy"]: row["score"] for row in result["scores"]}
    assert 1 <= scores["auto"] < scores["jsq2"] < scores["hash"]


def test_the_seed_decides():
    first, again, other = (plan("--workload", "tpcc", "--vary", 100, "--seed", seed, *SMALL)
                           for seed in (1, 1, 2))
    assert first == again != other


def test_the_chart(tmp_path):
    plan("--workload", "<a&b>=10us:1,µ=100us:1,rare=1ms:1e-9", "--svg",
         tmp_path / "chart.svg", *SMALL)
    root = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert {"<a&b>", "rare", *POLICIES} <= {text.text for text in root.iter(SVG + "text")}
    assert [len(line.get("points").split()) for line in root.iter(SVG + "polyline")] == \
        [8] * 8 + [0] * 4


def test_a_chart_that_cannot_be_written(tmp_path):
    assert "cannot write" in \
        plan("--workload", "10us:1", "--svg", tmp_path, *SMALL, status=1)["error"]


def test_the_sweep():
    rows = plan("--sweep", "--servers", 2, "--cores", 4, "--requests", 1000)["scores"]
    assert len({(row["workload"], row["times"], row["load_percent"]) for row in rows}) == 36
    assert all(row[policy] >= 1 for row in rows for policy in POLICIES)


@pytest.mark.parametrize("words, complaint", [
    ("", "give one of"),
    ("--sweep --workload tpcc", "give one of"),
    ("--sweep --load 50", "takes none of"),
    ("--workload fast", "is no workload"),
    ("--workload tpcc --load 100", "from 1 to 99"),
    ("--workload tpcc --servers 64 --cores 64", "at most 1024 cores"),
    ("--workload tpcc --slow-servers 9", "from 0 to 8"),
    ("--workload tpcc --delay 5s", "at most 100ms"),
])
def test_bad_usage(words, complaint):
    assert complaint in plan(*words.split(), status=2)["error"]


def test_a_live_service(sites):
    site = sites.one_armed(2)
    raw = Raw(site, *site.serve().hosts, queues=4)

    def learned():
        planner = site.box.start(WEIR, "plan", "rpc", "--service", "raw", "--requests", 2000,
                                 "--json")

        def load():
            for kind in [1, 2] * 20:
                raw.echo(kind)
            return planner.poll() is not None

        wait_until(load, "the plan")
        result = json.load(planner.stdout)
        return len(result.get("types", [])) == 2 and result.get("servers") == 4 and result

    assert "under load" in site.refusal("plan", "rpc", "--service", "raw")
    result = wait_until(learned, "the service's costs")
    assert {row["type"] for row in result["types"]} == {"1", "2"} and result["cores_each"] == 1
    assert [row["policy"] for row in result["scores"]] == POLICIES
    assert "absent" in site.refusal("plan", "rpc", "--service", "absent")
