"""Hosts that add, as clusters have them: late, wrongly started, and with names of every kind."""

import errno
import json
import time

import pytest

from findings import Doctor, as_nobody
from testbed import KEY, WEIR, WORKER, Worker, agreed, errors, finished, go_all, joined, read_line

RUN = WEIR, "run", "--"
STEP = "f32:sum:200000"
NO_BOX_PATIENCE_S = 15


def rank(host, number, size, *command, **env):
    """JOIN_TIMEOUT_MS leaves the timeout to libweir."""
    return Worker(host.start(*command, **{
        "MASTER_ADDR": host.bed.hosts[0].addr, "WEIR_KEY": KEY, "WEIR_LAUNCH": "test",
        "RANK": number, "WORLD_SIZE": size, "JOIN_TIMEOUT_MS": 0, **env}))


def test_late_ranks_are_waited_for_and_a_master_without_a_box_is_not(bed):
    """These are two launches, which share the one long wait."""
    master, other = bed.one_armed(2).hosts
    early = rank(master, 0, 2, *RUN, WORKER, STEP)
    late = rank(other, 1, 2, *RUN, "sh", "-c", f"read _; exec {WORKER} {STEP}")
    plain = rank(master, 0, 3, WORKER, MASTER_PORT=1234)
    others = [rank(other, number, 3, *RUN, WORKER, MASTER_PORT=1234) for number in (1, 2)]
    time.sleep(NO_BOX_PATIENCE_S)
    errors(plain.finish(1), errno.ETIMEDOUT, "use 'weir run'")
    errors(sum(finished(others, 1), []), errno.EHOSTUNREACH, "the host of MASTER_ADDR has no box")
    time.sleep(1)
    late.go()
    agreed([early, late])


@pytest.mark.parametrize("odd, env", [(0, {}), (1, {"MASTER_ADDR": ""})])
def test_beside_a_box_every_rank_hears_of_a_host_without_weir_run(sites, odd, env):
    site = sites.one_armed(2).serve().add_job(2)
    common = {"WEIR_ADDR": site.box.addr, "WEIR_JOB": "job"}
    without, under = site.hosts[odd], site.hosts[1 - odd]
    lines = finished([rank(without, odd, 2, WORKER, **common, **env),
                      rank(under, 1 - odd, 2, *RUN, WORKER, **common)], 1)
    errors(lines[0], errno.ENETUNREACH, f"the host {under.addr} adds a share", "'weir run'")
    errors(lines[1], errno.ENETUNREACH, f"the host {without.addr} has no box", "'weir run'")


@pytest.mark.parametrize("mistake", ["no root", "no weir run and no key"])
def test_ranks_that_come_later_hear_of_a_host_that_has_failed(bed, mistake):
    master, other = bed.one_armed(2).hosts
    first = rank(master, 0, 2, *RUN, "sh", "-c", f"echo up; read _; exec {WORKER}")
    assert first.next() == "up"
    if mistake == "no root":
        failed = rank(other, 1, 2, *as_nobody(bed), "run", "--", WORKER)
    else:
        failed = rank(other, 1, 2, WORKER, WEIR_KEY="")
    assert "weir run" in "".join(failed.process.communicate()) and failed.process.returncode == 1
    first.go()
    errors(first.finish(1), errno.ENETUNREACH, f"the host {other.addr} has no box")


def test_a_host_that_is_started_again_rightly_is_waited_for(bed):
    master, other = bed.one_armed(2).hosts
    first = rank(master, 0, 2, *RUN, "sh", "-c", f"echo up; read _; exec {WORKER} {STEP}")
    assert first.next() == "up"
    assert rank(other, 1, 2, *as_nobody(bed), "run", "--", WORKER).process.wait() == 1
    second = rank(other, 1, 2, *RUN, "sh", "-c", f"echo up; read _; sleep 4; exec {WORKER} {STEP}")
    assert second.next() == "up"
    first.go()
    second.go()
    agreed([first, second])


FIRST, SECOND, SIX = "198.18.0.254", "198.18.9.1", "fd57:9::1"


@pytest.mark.parametrize("how, names", [
    ("run", [["127.0.1.1"], [SIX, SECOND]]), ("serve", [["127.0.1.1"], [SIX, FIRST]]),
    ("run", [[FIRST, SECOND], [SECOND]]), ("run", [["fe80::1", SIX], [SIX]])])
def test_the_masters_name_differs_between_hosts_with_two_nics(bed, tmp_path, how, names):
    hosts = bed.hosts = bed.one_armed(0, boxes=2).boxes
    bed.cable(hosts[0], "eth1", hosts[1], "eth1")
    for number, host in enumerate(hosts, 1):
        host.ip(f"addr add 198.18.9.{number}/24 dev eth1",
                f"addr add fd57:9::{number}/64 dev eth1 nodad")
    if how == "serve":
        bed.attach().serve().add_job(2, name="run")
    workers = []
    for number, (host, addresses) in enumerate(zip(hosts, names)):
        (tmp_path / host.name).write_text("".join(f"{one} node0\n" for one in addresses))
        workers.append(rank(host, number, 2, "unshare", "-m", "sh", "-c",
                            'mount --bind "$0" /etc/hosts && exec "$@"', tmp_path / host.name,
                            *RUN * (how == "run"), WORKER, STEP, MASTER_ADDR="node0",
                            RESOLV_MULTI="on"))
    agreed(workers)


def test_status_top_and_doctor_see_its_box(bed):
    hosts = bed.one_armed(1).hosts
    hosts.insert(0, bed.box)
    workers = joined([rank(host, number, 2, *RUN, WORKER, "read")
                      for number, host in enumerate(hosts)])
    status = bed.ask("status")
    assert status["started_by"] == "weir run" and "notes" not in status
    assert [(row["name"], row["mode"], row["sends_by"]) for row in status["interfaces"]] == \
        [(bed.ports[0], "tc", "tc")]
    assert [(job["name"], job["state"]) for job in status["jobs"]] == [("run", "running")]
    assert "run" in read_line(bed.box.start(WEIR, "top", "--json", "--interval", "100ms"))
    Doctor(bed.box).find("weir_run", "ok", status["pin_dir"])

    bed.attach()
    own = bed.ask("status")
    assert "started_by" not in own and any(status["pin_dir"] in note for note in own["notes"])
    named = bed.box.run(WEIR, "status", "--json", WEIR_PIN_DIR=status["pin_dir"]).stdout
    assert json.loads(named)["jobs"][0]["state"] == "running"
    go_all(workers)
    finished(workers)
