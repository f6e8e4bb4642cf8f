"""What docs/operate/faults.md promises of a spoiled network, and of restarts in mid-call."""

import errno
import random
import signal

import pytest

from relay import DATA, JOIN, OPEN, RESULT, Relay, kind
from testbed import (PATIENCE, agreed, error, errors, finished, go_all, joined, refused,
                     same_answer, together, wait_until)
from workers import stripes

STEPS = ["f32:sum:30000:2", "i32:avg:20000", "f32:sum:5:0:5"]
ENDLESS = "f32:sum:100000:0:1000000"
WAYS = {"in": ["input"], "out": ["output"], "both": ["input", "output"]}


@pytest.fixture
def site(sites):
    """Whatever the test does to it, the job must open again and leave no slot held."""
    site = sites.port_per_host(3).serve().add_job(3)
    yield site
    for host in site.hosts:
        host.nft("flush ruleset")
    site.allreduce(3, "f32:sum:9999")
    wait_until(lambda: not site.ask("status")["slots_held"], "the slots to come back")


def wait_for_results(bed, count=500):
    goal = bed.box.packets("results") + count
    wait_until(lambda: bed.box.packets("results") >= goal, f"{count} results")


def test_a_rank_restarted_in_mid_call_waits_for_the_others_to_open_again(site):
    workers = joined(site.workers(3, "-"))
    go_all(workers, ENDLESS)
    wait_for_results(site)
    workers.pop(1).end("kill")
    again = site.worker(1, 3, "-")
    errors([worker.next() for worker in workers], errno.ECONNRESET, "rank 1 died")
    assert together(workers, "reopen") == ["ok 0"] * 2
    workers += joined([again])
    together(workers, "keep:100")  # its inputs have another seed, so only the bits are compared
    same_answer(workers, "f32:sum:9999")
    for worker in workers:
        worker.finish(int(worker is not again))


@pytest.mark.both_paths
def test_a_fifth_of_the_packets_lost(site):
    clean = site.allreduce(3, *STEPS)
    for host in site.hosts:
        host.lose(20)
    assert site.allreduce(3, *STEPS) == clean


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.both_paths
def test_a_partition_that_heals(site, way):
    clean = site.allreduce(3, *STEPS)
    workers = joined(site.workers(3, "read", *STEPS))
    site.hosts[1].drop("meta l4proto udp", *WAYS[way])
    go_all(workers)
    site.box.wait_for_signals(40)
    site.hosts[1].nft("flush ruleset")
    assert agreed(workers)[1:] == clean[1:]


@pytest.mark.parametrize("way", WAYS)
def test_a_partition_that_lasts_is_named_on_both_sides(site, way):
    workers = joined(site.workers(3, "-", TIMEOUT_MS=1500))
    site.hosts[1].drop("meta l4proto udp", *WAYS[way])
    first, lost, last = together(workers, "f32:sum:99999")
    error(lost, errno.ETIMEDOUT, "the middlebox does not answer")
    errors([first, last], errno.ETIMEDOUT, "waiting for rank 1")
    site.hosts[1].nft("flush ruleset")
    finished(workers, 1)


@pytest.mark.parametrize("kinds", [(OPEN, DATA), (RESULT,)], ids=["sent", "received"])
@pytest.mark.xdp
def test_flipped_bits_are_never_delivered(site, kinds):
    """The relay sends them with a good UDP checksum, which TC trusts. See test_tc.py."""
    dice, flips = random.Random(1), []

    def flip(packet):
        if kind(packet) not in kinds or dice.random() > 0.2:
            return [packet]
        spoiled = bytearray(packet)
        for bit in dice.sample(range(8 * len(packet)), dice.randint(1, 3)):
            spoiled[bit // 8] ^= 1 << bit % 8
        flips.append(spoiled)
        return [spoiled]

    relay = Relay(site.hosts[0], flip)
    assert agreed([site.worker(0, 2, *STEPS, **relay.env), site.worker(1, 2, *STEPS)]) == \
        site.allreduce(2, *STEPS)
    assert len(flips) > 10
    assert ("bad_check" in site.drops()) == (DATA in kinds)


@pytest.mark.both_paths
def test_the_last_runs_packets_change_nothing_in_this_one(site):
    """They come from the member's own port, each just before the packet of the same round."""
    relay = Relay(site.hosts[0])
    agreed([site.worker(0, 2, "i32:sum:30000", **relay.env), site.worker(1, 2, "i32:sum:30000")])
    old = {packet[3:4] + packet[20:24] + packet[26:28]: packet
           for packet in relay.sent + relay.received if kind(packet) in (OPEN, DATA, RESULT)}
    relay.tamper = lambda packet: [*filter(None, [
        kind(packet) < JOIN and old.get(packet[3:4] + packet[20:24] + packet[26:28])]), packet]
    before = site.drops().get("bad_token", 0)
    assert agreed([site.worker(0, 2, *STEPS, **relay.env), site.worker(1, 2, *STEPS)]) == \
        site.allreduce(2, *STEPS)
    assert site.drops()["bad_token"] > before + 50


def test_calls_do_not_notice_the_controller_being_killed(bed):
    """Two jobs take turns in a quota that holds one, so that it is killed while it moves slots."""
    bed.port_per_host(3).attach().serve().add_tenant("--slots", 128)
    jobs = [joined(bed.workers(3, "-", WEIR_JOB=name)) for name in ("team/a", "team/b")]
    for turn in range(6):
        workers = jobs[turn // 2 % 2]
        go_all(workers, "f32:sum:100000:0:20")
        bed.box.kill_controller()
        bed.serve()
        line, = {worker.next() for worker in workers}
        assert line.startswith("ok")
    finished(jobs[0] + jobs[1])


@pytest.mark.soak
def test_a_pause_of_minutes_is_waited_for(site):
    workers = joined([site.worker(rank, 3, *["sleep:50000"] * 3 * (rank == 1), "f32:sum:9999",
                                  TIMEOUT_MS=0) for rank in range(3)])
    assert [workers[1].next() for _ in range(3)] == ["ok 0"] * 3
    agreed(workers)


def test_a_box_that_loses_its_state_fails_every_call(bed):
    workers = joined(bed.port_per_host(3).attach().serve().add_job(3).workers(3, ENDLESS))
    wait_for_results(bed)
    bed.weir("detach", "--all")
    bed.box.controller.wait(PATIENCE)
    bed.attach().serve().add_job(3)
    refused(workers, errno.ECONNRESET, "no longer knows this rank")
    bed.allreduce(3, "f32:sum:9999")


def test_a_rank_of_a_tree_that_outstays_its_lease_between_calls_is_taken_back(bed):
    bed.port_per_host(1).new_rack(bed.new_rack(bed.box, 0), 2)
    workers = joined(bed.attach().serve().add_job(3, "--lease", "1s").workers(3, "-"))
    workers[2].stop()
    wait_until(lambda: "rank 2 died" in bed.boxes[2].log(), "its lease to run out")
    bed.box.wait_for_signals(10)
    workers[2].process.send_signal(signal.SIGCONT)
    wait_until(lambda: not bed.boxes[2].job()["absent"], "it to be heard again")
    bed.box.wait_for_signals(30)
    go_all(workers[:2], "f32:sum:9999")
    bed.box.wait_for_signals(40)
    assert workers[2].do("f32:sum:9999") == workers[0].next() == workers[1].next()
    finished(workers)


def test_a_rank_that_dies_between_two_stripes_joins_is_named(sites):
    site = sites.one_armed(2, boxes=2).serve().add_job(2)
    site.hosts[1].drop(f"ip daddr {site.boxes[1].addr}", "output")
    waiting, lost = site.workers(2, WEIR_ADDR=stripes(site.boxes))
    site.boxes[1].wait_for_rank(0)
    lost.end("kill")
    error(waiting.finish(1)[0], errno.ECONNRESET, "rank 1 died")


def test_an_abort_reaches_other_hosts_after_its_own_hosts_call_has_failed(site):
    impatient = [site.worker(rank, 3, "-", host=0, TIMEOUT_MS=300) for rank in (0, 1)]
    patient = site.worker(2, 3, "-", host=1)
    joined([*impatient, patient])
    error(impatient[1].do("i32:sum:5"), errno.ETIMEDOUT, "rank 0")
    impatient[1].end("abort")
    error(patient.do("i32:sum:5"), errno.ECANCELED, "rank 1 aborted")
    for worker in *impatient, patient:
        worker.finish(int(worker is not impatient[0]))
