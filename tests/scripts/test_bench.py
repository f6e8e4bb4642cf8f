"""scripts/bench, bench-forms, bench-rpc and bench-train, on a few parts with --quick."""

import json
import re

import pytest

from shell import SCRIPTS


def run(shell, folder, script, *words, **options):
    done = shell.run(SCRIPTS / script, "--quick", "--results", folder, *words, **options)
    shell.assert_nothing_left()
    return done


def rows(path):
    return json.loads(path.read_text())["rows"]


def test_weir_and_its_peers(shell, tmp_path):
    out = run(shell, tmp_path, "bench", "unshaped", "loss").stdout
    assert out == (tmp_path / "report.txt").read_text()
    times = {row["contender"]: row["time_us"][0]
             for row in rows(tmp_path / "allreduce/unshaped.json") if row["work"] == "4 ranks"}
    peers = ["gloo-ring", "gloo-bcube", "mpi-default", "mpi-ring"]
    assert list(times) == ["weir", "weir-xdp", *peers, "bare-reflect", "bare-drop"]
    shown = re.search(r"^4 ranks +Weir  .* ([\d.]+)x ", out, re.M)[1]
    best = min(times[name] for name in peers)
    assert float(shown) == pytest.approx(best / times["weir"], rel=0.05, abs=0.01)
    lossy = [row.get("lossy") for row in rows(tmp_path / "allreduce/loss.json")]
    assert lossy == [None, None, True, True]


def test_the_forms_that_need_no_box(shell, tmp_path):
    run(shell, tmp_path, "bench-forms", "one-host", "halved", "wrapper")
    assert [row["contender"] for row in rows(tmp_path / "forms/one-host.json")] == [
        "weir-one-host", "gloo-ring", "gloo-bcube", "mpi-default", "mpi-ring"]
    assert [row["call"] for row in rows(tmp_path / "forms/halved.json")] == list(range(-7, 21))
    start, *flows = rows(tmp_path / "forms/wrapper.json")
    assert start.keys() >= {"plain_s", "added_s"}
    assert [flow["way"] for flow in flows if flow["wrapped_gbit_s"][0]] == ["Sending", "Receiving"]


@pytest.mark.long
def test_mpi_beside_itself(shell, tmp_path):
    run(shell, tmp_path, "bench-mpi", "one-host")
    timed = {(row["library"], row["call"]) for row in rows(tmp_path / "mpi/one-host.json")
             if row.get("ratio")}
    assert timed >= {("Open MPI", "allreduce"), ("MPICH", "barrier")}


@pytest.mark.long
def test_every_interface(shell, tmp_path):
    out = run(shell, tmp_path, "bench", "wide").stdout
    found = rows(tmp_path / "allreduce/wide.json")
    assert {row["through"] for row in found} == {"one box", "a quorum", "a tree", "shared memory"}
    assert found[0].keys() >= {"c_us", "numpy_us", "mpi_us", "torch_us", "open_mpi_us", "gloo_us"}
    worst = [float(speed) for speed in re.findall(r"([\d.]+)x: ", out)]
    assert len(worst) > 10 and worst == sorted(worst)


@pytest.mark.long
def test_the_nccl_plugin(shell, tmp_path):
    assert "Of the link" in run(shell, tmp_path, "bench", "collnet", "nccl-net").stdout
    assert {row["kib"] for row in rows(tmp_path / "allreduce/collnet.json")} == {32, 128, 256}
    assert rows(tmp_path / "allreduce/nccl-net.json")[0].keys() >= {"gbit_s", "plain_gbit_s"}


def test_a_failed_part_loses_no_other(shell, tmp_path):
    shell.stand_in("mpirun", "echo no slots; exit 1")
    errors = run(shell, tmp_path, "bench", "hosts", "crowd", status=1).stderr
    assert "no slots" in errors and "hosts failed" in errors
    assert [path.name for path in tmp_path.glob("*/*.json")] == ["crowd.json"]
    saved = json.loads((tmp_path / "allreduce/crowd.json").read_text())
    assert saved["machine"].keys() >= {"cpu", "cores", "kernel"} and saved["commit"]
    assert saved["method"]["options"] == {"runs": 1, "mib": 1, "peers": "on", "quick": True}


def test_sharding(shell, tmp_path):
    assert "Gain" in run(shell, tmp_path, "bench-rpc", "mixes").stdout
    found = rows(tmp_path / "rpc/mixes.json")
    assert [row["policy"] for row in found] == ["hash", "auto"]
    assert all(len(row["cheap_p99_us"]) == 1 for row in found)


def test_training(shell, tmp_path):
    run(shell, tmp_path, "bench-train", "sparse")
    gloo, weir = rows(tmp_path / "train/sparse.json")
    assert gloo["union_rows"] == weir["union_rows"] > weir["own_rows"]


@pytest.mark.parametrize("script, words, complaint", [
    ("bench", ["slow"], "unknown benchmark 'slow'"),
    ("bench", ["--runs", "0"], "--runs takes a whole number from 1 to 1000"),
    ("bench", ["--peers", "some"], "--peers is on or off"),
    ("bench-rpc", ["--policies", "auto,best"], "--policies takes a list of"),
    ("bench-train", ["--rate", "fast"], "--rate takes a rate"),
    ("bench-docs", ["now"], "unrecognized arguments: now"),
])
def test_bad_usage(shell, script, words, complaint):
    assert complaint in shell.run(SCRIPTS / script, *words, status=2).stderr
