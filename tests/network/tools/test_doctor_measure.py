"""weir doctor --measure, always without root."""

import json

import pytest

from findings import Doctor, as_nobody
from testbed import KEY, PATIENCE, WEIR, agreed, chain, joined, same_answer

PATHS = ["batches", "single packets", "directed results", "small calls"]
PATIENTLY = "--timeout", f"{PATIENCE // 2}s"


def doctor(bed, *words, **env):
    host, env = bed.worker_env(0, 1, **env)
    return Doctor(host, "--measure", *PATIENTLY, *words, weir=as_nobody(bed), **env)


def figures(findings, check):
    return [one["figures"] for one in findings if one["check"] == check and "figures" in one]


def by_path(findings):
    assert "failure" not in [one["status"] for one in findings], findings
    rows = {row["path"]: row for row in figures(findings, "measure")}
    assert all(row["wrong"] == 0 < row["checked_calls"] and row["call_us"] > 0
               for row in rows.values())
    return rows


def left_out(findings):
    return [one["message"].split(":")[0] for one in findings
            if (one["check"], one["status"]) == ("measure", "not-checked")]


@pytest.mark.parametrize("mode, mtu, ipv6, payload", [
    pytest.param("tc", 9000, False, 8832, marks=pytest.mark.smoke), ("native", 1500, True, 1280)])
def test_each_path_is_measured_and_both_ends_are_described(make_bed, mode, mtu, ipv6, payload):
    bed = make_bed(mtu=mtu, ipv6=ipv6).port_per_host(1).attach("--mode", mode).serve().add_job(4)
    findings = doctor(bed, "--time", "20ms").findings()
    rows, jumbo = by_path(findings), mtu > 1500
    assert {name: row["payload"] for name, row in rows.items()} == {
        **dict.fromkeys(PATHS, payload), **({"standard payloads": 1408} if jumbo else {})}
    assert left_out(findings) == ["larger payloads"] * (not jumbo) + ["other modes"]
    assert all(row["ranks"] == 2 and row["results"] >= row["calls"] for row in rows.values())
    assert 0 < sum(row["results"] for row in rows.values()) <= bed.box.packets("results")
    if mode == "tc":
        assert rows["batches"]["bursts"] > rows["single packets"]["bursts"] == 0

    (here,), (box,) = figures(findings, "this_host"), figures(findings, "box_host")
    assert (here["interface"], box["interface"], box["mode"]) == ("eth0", bed.ports[0], mode)
    assert (box["results"], box["runs"]) == ("batched" if mode == "tc" else "merged", 0)
    for end in here, box:
        assert (end["driver"], end["mtu"]) == ("veth", mtu)
        assert end["weir"].startswith(bed.ask("--version")["version"]) and end["kernel"]
    assert KEY not in json.dumps(findings) and bed.box.job()["state"] == "idle"


def test_losses_and_cores_are_reported(sites):
    site = sites.port_per_host(1).serve().add_tenant()
    site.hosts[0].drop("udp dport 9347 numgen inc mod 10 == 0", "output")
    site.hosts[0].drop("udp sport 9347 numgen inc mod 10 == 9")
    findings = doctor(site, "--time", "150ms", WEIR_JOB="team/a").findings()
    row = by_path(findings)["single packets"]
    assert row["resent"] > 0 and 1 < row["resent_percent"] < 50
    assert row["cores_of_ranks"] > 0 and {"cores_here", "cores_box"} < set(row)
    assert [one["status"] for one in findings if one.get("figures") is row] == ["warning"]


def test_wrong_sums_are_a_failure(sites):
    """Between veths at TC no check covers the values, so a firewall rule can change one."""
    site = sites.port_per_host(1).serve().add_job(2)
    data, a_value = "@th,88,8 2", "@th,1600,32"
    site.hosts[0].nft(chain(f"udp dport 9347 udp length > 1000 {data} {a_value} set 7", "output"))
    finding = doctor(site, "--time", "1ms").find("measure", "failure", "SUMS ARE WRONG")
    assert finding["figures"]["wrong"] > 0


def test_a_running_job_goes_on_and_is_spared(sites):
    site = sites.port_per_host(2).serve().add_job(2)
    workers = joined(site.workers(2, "-"))
    same_answer(workers, "f32:sum:9999")
    findings = doctor(site).findings()
    assert [row["calls"] for row in by_path(findings).values()] == [1] * len(PATHS)
    assert "full rates" in left_out(findings)
    same_answer(workers, "f32:sum:9999")
    agreed(workers)


def test_each_box_is_measured_and_one_that_is_down_is_named(bed):
    first, second, down = bed.one_armed(1, boxes=3).attach().boxes
    for box, ranks in (first, 2), (second, 1):
        box.serve()
        box.add_job(ranks)
    findings = doctor(bed, "--time", "1ms", WEIR_ADDR=f"{first.addr},{down.addr}",
                      WEIR_STANDBY=second.addr).findings()
    assert [(one["subject"], one["figures"]["ranks"]) for one in findings
            if one.get("figures", {}).get("path") == "batches"] == \
        [(f"{first.addr}:9347", 2), (f"{second.addr}:9347", 1)]
    assert f"no path to box {down.addr}" in left_out(findings)


def test_a_wrong_key_learns_nothing_of_the_box(sites):
    site = sites.port_per_host(1).serve().add_job(2)
    findings = doctor(site, WEIR_KEY="another").findings()
    assert [one["check"] for one in findings if one["status"] == "failure"] == ["key"]
    assert not any("figures" in one for one in findings) and len(left_out(findings)) == 1
    assert not site.box.packets("contributions")


def test_under_weir_run_it_measures_the_hosts_box(bed):
    host = bed.one_armed(1).hosts[0]
    findings = Doctor(host, "--measure", "--time", "1ms", *PATIENTLY, weir=(WEIR, "run", WEIR),
                      MASTER_ADDR=host.addr, WEIR_KEY=KEY).findings()
    assert list(by_path(findings)) == PATHS
    assert [(end["interface"], end["mode"]) for end in figures(findings, "box_host")] == [
        ("lo", "tc")]


def test_no_box_and_bad_times(bed):
    Doctor(bed.box, "--measure").find("measure", "failure", "no box to measure")
    for words, phrase in [("--time 1s", "is for --measure"), ("--measure --time 0s", "1ms to 10s"),
                          ("--measure --time 11s", "1ms to 10s"), ("--measure lo", "for a worker")]:
        assert phrase in bed.refusal("doctor", *words.split(), status=2)
