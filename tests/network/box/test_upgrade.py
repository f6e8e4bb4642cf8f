"""Attaching from another build, while both jobs run."""

import signal

import pytest

from boxes import expect_all_replaced, programs_in_use
from services import Local, Raw
from testbed import WEIR, agreed, joined, same_answer
from traffic import repeating
from workers import ROUTINE_DROPS


@pytest.mark.long_variants
@pytest.mark.parametrize("mode", [pytest.param("native", marks=pytest.mark.guest_wide), "generic"])
def test_an_upgrade_loses_nothing(bed, other_weir, mode):
    bed.port_per_host(3).attach("--mode", mode).serve().add_job(3)
    raw, workers = Raw(bed, *bed.hosts[:2]), joined(bed.workers(3, "-"))
    with repeating(raw.echo, lambda: same_answer(workers, "f32:sum:20000")):
        for build in other_weir, WEIR:
            before = programs_in_use(bed)
            assert "not this weir's" in bed.box.run(build, "status").stderr
            assert "have been replaced" in bed.box.run(build, "attach", "port1").stderr
            assert not bed.box.run(build, "status").stderr
            expect_all_replaced(bed, before)
    agreed(workers)
    assert bed.box.packets("requests") == raw.sent
    assert set(bed.drops()) <= ROUTINE_DROPS
    bed.allreduce(3, "i32:sum:20000")


@pytest.mark.smoke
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
    bed.box.wait_for_log("applied")
    assert "not this weir's" in bed.weir("status").stderr
