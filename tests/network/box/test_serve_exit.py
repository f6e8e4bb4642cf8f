"""weir serve ends with success, which a service manager takes as final, only after a detach."""

import shutil
import subprocess

import pytest

from testbed import PATIENCE, wait_until


def ending(bed):
    out, err = bed.box.controller.communicate(timeout=PATIENCE)
    return bed.box.controller.returncode, "Weir was detached" in out + err


def turns(bed):
    with open(f"/proc/{bed.box.controller.pid}/status") as status:
        return int(status.read().partition("\nvoluntary_ctxt_switches:")[2].split()[0])


@pytest.mark.parametrize("upset, undo", [("mount -o remount,ro", "mount -o remount,rw"),
                                         ("mount -t tmpfs none", "umount")],
                         ids=["read-only", "hidden"])
def test_it_outlasts_a_file_system_that_it_cannot_use(bed, upset, undo):
    bed.port_per_host(2).attach().add_job(2).serve()
    subprocess.run([*upset.split(), bed.bpffs], check=True)
    try:
        goal = turns(bed) + 6
        wait_until(lambda: bed.box.controller.poll() is not None or turns(bed) >= goal, "turns")
    finally:
        subprocess.run([*undo.split(), bed.bpffs], check=True)
    assert bed.box.controller.poll() is None
    bed.allreduce(2, "i32:sum:999")
    bed.weir("detach", "--all")
    assert ending(bed) == (0, True)


@pytest.mark.parametrize("remove", [lambda pins: (pins / "maps/weir_config").unlink(),
                                    shutil.rmtree], ids=["a pin", "all pins"])
def test_lost_pins_are_a_failure(bed, remove):
    remove(bed.port_per_host(1).attach().serve().pin_dir)
    assert ending(bed) == (1, False)


def test_detaching_a_damaged_state_is_a_detach(bed):
    (bed.port_per_host(1).attach().serve().pin_dir / "maps/weir_jobs").unlink()
    bed.weir("detach", "--all")
    assert ending(bed) == (0, True)
