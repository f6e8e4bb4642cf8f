"""Allreduce when packets, ranks or the box fail: a right result, or an error that says why."""

import errno
import signal

import pytest

from testbed import (PATIENCE, agreed, chain, error, errors, finished, go_all, go_on, joined,
                     wait_until)


@pytest.fixture
def site(sites):
    return sites.port_per_host(3).serve().add_job(3)


@pytest.mark.guest_wide
@pytest.mark.both_paths
def test_loss_and_duplicates_change_no_bit(bed):
    steps = ["f32:sum:60000:2", "i32:avg:50000", "f32:sum:5:0:20"]
    bed.one_armed(3).attach().serve().add_job(3)
    clean = bed.allreduce(3, *steps)
    # The box's port sees single packets: its peer has segmented them, and GRO is yet to merge.
    for host in bed.hosts:
        host.run("ethtool", "-K", "eth0", "tx-udp-segmentation", "off")
        host.drop("udp sport 9347 numgen random mod 100 < 10", "ingress device eth0")
        some = "udp dport 9347 numgen random mod 100 < 10"
        bed.switch.nft(chain(f"{some} drop; {some} dup to box", f"ingress device {host.name}"))
    assert bed.allreduce(3, *steps) == clean
    assert bed.drops()["duplicate"] and bed.box.packets("retries")


@pytest.mark.guest_wide
def test_a_timeout_names_the_missing_rank(site):
    idle = site.worker(2, 3, "read")
    for worker in [site.worker(rank, 3, "f32:sum:9999", "i32:sum:1", TIMEOUT_MS=1500)
                   for rank in range(2)]:
        _, first, second = worker.finish(1)
        error(first, errno.ETIMEDOUT, "waiting for rank 2")
        assert "rank 0" not in first and "rank 1" not in first
        error(second, errno.ETIMEDOUT, "an earlier call failed", "rank 2")
    idle.go()
    idle.finish()
    site.allreduce(3, "i32:sum:9999")


def test_a_slow_rank_outlasts_its_lease(sites):
    site = sites.port_per_host(2).serve().add_job(2, "--lease", "2s")
    slow = site.worker(1, 2, "sleep:3000", "f32:sum:9999")
    assert site.worker(0, 2, "f32:sum:9999").finish()[-1] == slow.finish()[-1]


def test_a_stopped_rank_is_waited_for(site):
    workers = joined(site.workers(3, "read", "f32:sum:99999"))
    workers[1].stop()
    go_all(workers)
    site.box.wait_for_signals(51)  # Two seconds' polls.
    workers[1].process.send_signal(signal.SIGCONT)
    agreed(workers)


@pytest.mark.smoke
def test_a_killed_rank_is_named_and_the_job_opens_again(site):
    workers = joined(site.workers(3, "f32:sum:100000:0:1000000"))
    workers.pop(1).process.kill()
    errors([worker.finish(1)[0] for worker in workers], errno.ECONNRESET, "rank 1 died")
    site.allreduce(3, "f32:sum:9999")


def test_a_job_whose_ranks_were_all_killed_opens_again(site):
    for worker in joined(site.workers(3, "read")):
        worker.process.kill()
    site.allreduce(2, "i32:sum:9999")


def test_a_rank_killed_while_joining_is_not_counted(site):
    ghost = site.worker(0, 2)
    wait_until(lambda: site.box.job()["state"] == "joining", "the join")
    ghost.end("kill")
    site.allreduce(2, "i32:sum:9999")


def test_a_cut_off_rank_loses_its_lease(sites):
    site = sites.port_per_host(2).serve().add_job(2, "--lease", "1s")
    waiting, lost = joined([site.worker(0, 2, "i32:sum:1"), site.worker(1, 2, "read", "i32:sum:1")])
    site.hosts[1].drop("meta l4proto udp", "input", "output")
    error(waiting.finish(1)[0], errno.ECONNRESET, "rank 1 died or lost its connection")
    site.box.wait_for_log("ended")
    site.hosts[1].nft("flush ruleset")
    lost.go()
    error(lost.finish(1)[1], errno.ECONNRESET, "no longer knows this rank")


def test_a_rank_that_closes_early_is_named(site):
    workers = [site.worker(0, 2, "i32:sum:5", "i32:sum:5"), site.worker(1, 2, "i32:sum:5")]
    workers[1].finish()
    error(workers[0].finish(1)[2], errno.ECONNRESET, "rank 1 closed the job")


def test_abort_fails_every_rank(site):
    idle = site.worker(2, 3, "read", "f32:sum:9999")
    for worker in [site.worker(0, 3, "f32:sum:9999"),
                   site.worker(1, 3, "abort-in:100", "f32:sum:9999")]:
        error(worker.finish(1)[-1], errno.ECANCELED, "rank 1 aborted")
    idle.go()
    error(idle.finish(1)[-1], errno.ECANCELED, "rank 1 aborted")


@pytest.mark.parametrize("other, what", [("f32:sum:3", "count"), ("f32:sum:0", "count"),
                                         ("i32:sum:90000", "type"), ("f32:avg:90000", "operation")])
def test_ranks_that_disagree_all_hear_so_and_go_on(site, other, what):
    workers = [site.worker(rank, 3, other if rank == 1 else "f32:sum:90000", "f32:sum:9000")
               for rank in range(3)]
    outputs = finished(workers, 1)
    error(outputs[0][1], errno.EINVAL, f"disagree on the {what}", "rank 1 asked")
    assert outputs[0] == outputs[1] == outputs[2] and outputs[0][2].startswith("ok")


@pytest.mark.parametrize("bad_ranks", [{1}, {0, 1, 2}])
def test_a_bad_argument_fails_that_call_on_every_rank(site, bad_ranks):
    outputs = finished([
        site.worker(rank, 3, *["f32:bad:9000" if rank in bad_ranks else "f32:sum:9000"] * 2,
                    "f32:sum:9000") for rank in range(3)], 1)
    for rank, output in enumerate(outputs):
        errors(output[1:3], errno.EINVAL, "not an operation"
               if rank in bad_ranks else "rank 1 made")
        assert output[3] == outputs[0][3] and output[3].startswith("ok")


def test_a_forked_child_neither_hides_a_death_nor_ends_the_job(site):
    workers = joined(site.workers(2, "fork", "i32:sum:999", "read", "i32:sum:999"))
    for worker in workers:
        assert worker.next() == "ok 0" and worker.next().startswith("ok")
    workers[1].process.kill()
    workers[0].go()
    assert workers[0].next() == "ok 0"
    error(workers[0].next(), errno.ECONNRESET, "rank 1 died")


def test_deleting_a_job_fails_its_calls(site):
    waiting, _ = joined([site.worker(0, 2, "i32:sum:1"), site.worker(1, 2, "read")])
    site.weir("job", "del", "job")
    error(waiting.finish(1)[0], errno.ECONNRESET, "job was deleted")


def test_a_silent_box_is_not_blamed_on_a_rank(site):
    workers = joined(site.workers(2, "read", "f32:sum:9999", TIMEOUT_MS=400))
    site.weir("detach", "--all")
    assert site.box.controller.wait(PATIENCE) == 0
    for worker in workers:
        worker.go()
        error(worker.finish(1)[1], errno.ETIMEDOUT, "the middlebox does not answer")


@pytest.mark.parametrize("env, code, phrase", [
    ({"WEIR_KEY": "guess"}, errno.EACCES, "key is wrong"),
    ({"WEIR_JOB": "other"}, errno.ENOENT, "no such job"),
    ({"WORLD_SIZE": 4}, errno.EINVAL, "limit of 3 ranks"),
    ({"JOIN_TIMEOUT_MS": 1000}, errno.ETIMEDOUT, "for rank 1, rank 2"),
])
def test_a_failed_join_says_why(site, env, code, phrase):
    error(site.worker(0, 3, **env).finish(1)[0], code, phrase)
    assert site.box.job()["state"] == "idle"


def test_a_join_without_a_controller_says_so(site):
    site.stop_controller()
    error(site.worker(0, 1, JOIN_TIMEOUT_MS=300).finish(1)[0], errno.ETIMEDOUT, "weir serve")


def test_a_join_through_an_unattached_port_says_so(site):
    site.weir("detach", "port0")
    error(site.worker(0, 1).finish(1)[0], errno.ENETUNREACH, "no attached interface")


def test_rivals_disturb_no_member(site):
    first = site.worker(0, 2, "read", "f32:sum:9999")
    wait_until(lambda: site.box.job()["state"] == "joining", "the join")
    odd = site.worker(1, 3, JOIN_TIMEOUT_MS=1000)
    error(odd.finish(1)[0], errno.EINVAL, "gave size 3, but rank 0 gave size 2")
    workers = joined([first, site.worker(1, 2, "read", "f32:sum:9999")])
    error(site.worker(0, 2, JOIN_TIMEOUT_MS=1000).finish(1)[0], errno.EBUSY, "already running")
    go_on(workers)


def test_joining_survives_a_controller_restart(site):
    first = site.worker(0, 2, "i32:sum:999")
    wait_until(lambda: site.box.job()["state"] == "joining", "the join")
    site.box.kill_controller()
    agreed([first, site.serve().worker(1, 2, "i32:sum:999")])


def test_memory_does_not_grow_with_the_count(site):
    count = 8_000_000
    lines = site.worker(0, 1, "i32:sum:1", "peak", f"i32:sum:{count}", "peak").finish()
    growth_kib = int(lines[4].split()[1]) - int(lines[2].split()[1])
    # The tool's own two buffers, with the sanitizer's shadow of them, and the window.
    assert growth_kib < 2 * 4 * count * 1.125 / 1024 + 8192
