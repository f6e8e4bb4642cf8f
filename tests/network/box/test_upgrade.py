"""Attaching from another build, while both jobs run."""

import concurrent.futures
import contextlib
import json
import signal
import threading
from pathlib import Path

import pytest

from services import Raw
from test_local import Local
from testbed import WEIR, agreed, wait_until


@pytest.fixture
def other_weir(tmp_path):
    """The command, with a line of its programs' BTF changed."""
    built = Path(WEIR).read_bytes()
    assert b"return aggregate(ctx" in built
    other = tmp_path / "weir"
    other.write_bytes(built.replace(b"return aggregate(ctx", b"return AGGREGATE(ctx"))
    other.chmod(0o755)
    return other


def programs_in_use(bed, pin="weir_counters"):
    """The ids of all that use the state, wherever they hang."""
    def show(*words):
        return json.loads(bed.box.run("bpftool", "-j", *words).stdout)

    used = show("map", "show", "pinned", bed.pin_dir / "maps" / pin)["id"]
    return {program["id"] for program in show("prog", "show")
            if used in program.get("map_ids", [])}


def expect_all_replaced(bed, before):
    wait_until(lambda: not programs_in_use(bed) & before, "the old programs to go")


@contextlib.contextmanager
def repeating(*actions):
    """Runs each over and over while the block does, and passes on any failure."""
    stopping = threading.Event()

    def repeat(action):
        action()
        while not stopping.is_set():
            action()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            stopping.set()
    for future in futures:
        future.result()


@pytest.mark.parametrize("mode", [pytest.param("native", marks=pytest.mark.guest_wide), "generic"])
def test_an_upgrade_loses_nothing(bed, other_weir, mode):
    bed.port_per_host(3).attach("--mode", mode).serve().add_job(3)
    raw, workers = Raw(bed, *bed.hosts[:2]), bed.workers(3, "-")
    assert [worker.next() for worker in workers] == ["ok 0"] * 3

    def allreduce():
        for worker in workers:
            worker.go("f32:sum:20000")
        (answer,) = {worker.next() for worker in workers}
        assert answer.startswith("ok")

    with repeating(raw.echo, allreduce):
        for weir in other_weir, WEIR:
            before = programs_in_use(bed)
            assert "not this weir's" in bed.box.run(weir, "status").stderr
            assert "have been replaced" in bed.box.run(weir, "attach", "port1").stderr
            assert not bed.box.run(weir, "status").stderr
            expect_all_replaced(bed, before)
    agreed(workers)
    assert bed.ask("status")["packets"]["requests"] == raw.sent
    assert not set(bed.drops()) - {"duplicate", "stale_round"}
    bed.allreduce(3, "i32:sum:20000")


def test_local_sockets_get_the_new_program(bed, other_weir):
    local = Local(bed.port_per_host(1).attach(), shared=True).add()
    before = programs_in_use(bed)
    bed.box.run(other_weir, "attach", *bed.ports)
    expect_all_replaced(bed, before)
    assert local.steers()


def test_a_controller_with_a_file_upgrades_at_its_start_only(bed, other_weir, tmp_path):
    config = tmp_path / "weir.ini"
    config.write_text("[weir]\nversion = 1\n[interface port0]\n")
    bed.port_per_host(1).box.run(other_weir, "attach", "port0")
    before = programs_in_use(bed)
    bed.serve("--config", config)
    expect_all_replaced(bed, before)
    assert not bed.weir("status").stderr

    bed.box.run(other_weir, "attach", "port0")
    bed.box.controller.send_signal(signal.SIGHUP)
    wait_until(lambda: "applied" in bed.log(), "the reload")
    assert "not this weir's" in bed.weir("status").stderr
