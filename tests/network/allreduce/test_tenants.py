"""Jobs that workers make themselves, and how runs share the slot pool."""

import errno
import threading

import pytest

from relay import DATA, Relay, kind
from testbed import MANY_JOBS_TOOL, error, finished, joined, same_answer, wait_until
from workers import ROUTINE_DROPS, stripes

STEP = "f32:sum:99999"


@pytest.fixture
def site(sites):
    return sites.port_per_host(2).serve()


def names(bed):
    return sorted(job["name"] for job in bed.list("job"))


def start(bed, name, places=(0, 1), **env):
    return joined(bed.placed(places, "-", WEIR_JOB=name, **env))


def stall(bed, name):
    """Starts a call that loses all its data, until the function that is returned ends it."""
    healed = threading.Event()
    relay = Relay(bed.hosts[0], lambda packet: [packet] * (healed.is_set() or kind(packet) != DATA))
    worker, = start(bed, name, [0], TIMEOUT_MS=600_000, **relay.env)
    worker.go(STEP)
    wait_until(lambda: DATA in map(kind, relay.sent), "the call to open")

    def finish():
        healed.set()
        assert worker.next().startswith("ok")

    return finish


@pytest.mark.smoke
@pytest.mark.guest_wide
def test_a_job_is_made_by_joining_it_and_expires(site):
    site.add_tenant("--expire", "1s")
    workers = start(site, "team/4711", AS_NOBODY=1)
    site.box.wait_for_signals(12)
    assert names(site) == ["team/4711"]
    same_answer(workers, STEP)
    tenant, = site.ask("status")["tenants"]
    assert (tenant["jobs_held"], tenant["slots_held"]) == (1, site.held()["team/4711"])
    finished(workers)
    wait_until(lambda: not names(site), "the job to expire")
    site.allreduce(3, STEP, WEIR_JOB="team/4711")


@pytest.mark.parametrize("env, code, phrase", [
    ({"WEIR_JOB": "team/a", "WEIR_KEY": "other's"}, errno.EACCES, "key is wrong"),
    ({"WEIR_JOB": "nobody/a"}, errno.ENOENT, "no such tenant"),
    ({"WEIR_JOB": "/a"}, errno.ENOENT, "no such tenant"),
    ({"WEIR_JOB": "team"}, errno.ENOENT, "no such job"),
    ({"WEIR_JOB": "team/"}, errno.EINVAL, "takes letters"),
    ({"WEIR_JOB": "team/a/b"}, errno.EINVAL, "takes letters"),
    ({"WEIR_JOB": "team/a\x1b[2J"}, errno.EINVAL, "takes letters"),
])
def test_a_refused_join_makes_no_job(site, env, code, phrase):
    site.add_tenant().add_tenant(name="other", key="other's")
    error(site.worker(0, 1, **env).finish(1)[0], code, phrase)
    assert not names(site)


def test_its_jobs_have_its_terms(site):
    site.add_tenant("--quorum", 2, "--deadline", "5ms")
    error(site.worker(0, 9, WEIR_JOB="team/a").finish(1)[0], errno.EINVAL, "limit of 8 ranks")
    assert (site.box.job()["quorum"], site.box.job()["deadline_us"]) == (2, 5000)


@pytest.mark.parametrize("quota", [("--jobs", 2), ("--slots", 32)])
def test_a_quota_refuses_its_tenant_alone_and_only_while_it_is_used(site, quota):
    site.add_tenant(*quota).add_tenant(name="other")
    first, second = start(site, "team/a"), start(site, "team/b")
    error(site.worker(0, 1, WEIR_JOB="team/c").finish(1)[0], errno.ENOSPC, "quota")
    site.allreduce(2, STEP, WEIR_JOB="other/a")
    finished(first)
    site.allreduce(2, STEP, WEIR_JOB="team/c")
    same_answer(second, STEP)


@pytest.mark.parametrize("quota", [("--jobs", 1), ("--slots", 16)])
def test_a_run_that_has_just_closed_makes_room_at_once(site, quota):
    site.add_tenant(*quota)
    for number in range(8):
        site.allreduce(1, WEIR_JOB=f"team/{number}")


def test_deleting_a_tenant_fails_its_calls_and_no_others(site):
    site.add_tenant().add_tenant(name="other")
    doomed, spared = start(site, "team/a"), start(site, "other/a")
    site.weir("tenant", "del", "team")
    error(doomed[0].do(STEP), errno.ECONNRESET, "job was deleted")
    same_answer(spared, STEP)
    assert names(site) == ["other/a"]


@pytest.mark.long_variants
@pytest.mark.parametrize("places, words", [
    ([0, 1], ()), ([0, 0, 1, 1], ()), ([0, 1], ("--quorum", 8))], ids=["flat", "hosts", "quorum"])
def test_an_idle_jobs_slots_go_to_a_busy_one_and_come_back(site, places, words):
    site.add_tenant("--slots", 128, *words)
    jobs = {name: start(site, name, places) for name in ("team/a", "team/b")}
    for busy, idle in ("team/b", "team/a"), ("team/a", "team/b"):
        wait_until(lambda: same_answer(jobs[busy], STEP) and site.held() == {busy: 112, idle: 16},
                   f"{busy} to get the slots")
        same_answer(jobs[busy], STEP)
    wait_until(lambda: all(same_answer(job, STEP) for job in jobs.values()) and
               set(site.held().values()) == {64}, "even shares")
    assert set(site.drops()) <= {*ROUTINE_DROPS, "bad_token"}


def test_a_stalled_call_keeps_its_slots_and_holds_up_nobody(site):
    site.add_tenant("--slots", 128)
    finish = stall(site, "team/a")
    other = start(site, "team/b")
    for _ in range(5):
        same_answer(other, STEP)
        site.box.wait_for_signals(10)
    assert site.held() == {"team/a": 128, "team/b": 16}
    finish()
    wait_until(lambda: same_answer(other, STEP) and site.held()["team/b"] > 16, "the slots to move")


def test_as_many_jobs_as_there_can_be_run_at_once(site):
    site.add_tenant("--jobs", 256, "--slots", 4096).add_tenant(name="other")
    many = site.worker(0, 1, tool=MANY_JOBS_TOOL, WEIR_JOB="team/")
    peaks = []
    for more, jobs in (0, 0), (25, 25), (231, 256):
        assert many.do(f"open:{more}").startswith(f"ok {jobs} ")
        assert many.do("sum:9999").startswith(f"ok {jobs} ")
        peaks.append(int(many.do("peak").split()[2]))
    assert (peaks[2] - peaks[0]) / 256 < 2 * (peaks[1] - peaks[0]) / 25
    assert site.ask("status")["slots_held"] == 4096
    error(site.worker(0, 1, WEIR_JOB="other/a").finish(1)[0], errno.ENOSPC, "no room")
    assert "which is the most" in site.refusal("job", "add", "more", "--ranks", 1)
    many.finish()
    site.allreduce(1, STEP, WEIR_JOB="other/a")
    wait_until(lambda: not site.ask("status")["slots_held"], "the slots to come back")
    site.add_job(1).allreduce(1, STEP)
    assert len(names(site)) == 256


def test_a_pool_that_waits_for_a_stalled_call_refuses_clearly(sites):
    """Striped runs, which keep their slots, have the rest. A busy machine looks like a long path,
    for which a run asks for more, so each job has a limit."""
    site = sites.one_armed(2, boxes=2).serve()
    for name in "job", *(f"striped{number}" for number in range(32)):
        site.add_job(2, "--slots", 128, name=name)
    finish = stall(site, "job")
    many = site.worker(0, 1, tool=MANY_JOBS_TOOL, WEIR_JOB="striped", WEIR_ADDR=stripes(site.boxes))
    error(many.do("open:64"), errno.ENOSPC, "held by calls that have not ended")
    assert site.ask("status")["slots_held"] == 4096
    finish()
    assert many.do("open:1").startswith("ok") and many.do("sum:9999").startswith("ok")


def test_a_pool_that_cannot_shrink_refuses_clearly(bed):
    """The runs of a tree keep their slots."""
    bed.new_rack(bed.box, 1)
    bed.attach().serve().add_tenant("--slots", 4096)
    many = bed.worker(0, 1, tool=MANY_JOBS_TOOL, WEIR_JOB="team/")
    error(many.do("open:40"), errno.ENOSPC, "quota")
    assert bed.boxes[1].ask("status")["slots_held"] == 4096
    bed.add_job(1)
    error(bed.worker(0, 1).finish(1)[0], errno.ENOSPC, "no room for another running job")
    assert many.do("sum:9999").startswith("ok")


def test_as_many_tenants_as_there_can_be(site):
    for number in range(64):
        site.add_tenant(name=f"t{number}")
    assert "already 64 tenants" in site.refusal("tenant", "add", "more", "--ranks", 1)
    assert "already exists" in site.refusal("tenant", "add", "t0", "--ranks", 1)
    site.allreduce(2, STEP, WEIR_JOB="t63/a")


@pytest.mark.parametrize("words, phrase", [
    (["a/b", "--ranks", 1], "cannot name a tenant"), (["a"], "--ranks is required"),
    (["a", "--ranks", 1, "--slots", 100], "multiple of 16"),
    (["a", "--ranks", 1, "--slots", 4112], "from 16 to 4096"),
    (["a", "--ranks", 1, "--jobs", 257], "from 1 to 256"),
    (["a", "--ranks", 1, "--expire", "1ms"], "from 1s to 24h"),
])
def test_bad_flags(site, words, phrase):
    assert phrase in site.refusal("tenant", "add", *words, status=2)
