"""pyweir without PyTorch."""

import sys

import pytest

from launch import checks
from testbed import BUILD, ROOT


@pytest.mark.parametrize("check", checks("arrays") + checks("rows"))
def test_arrays(launcher, box, check):
    assert launcher.run(box, check) == [""] * 3


def test_the_number_of_threads_can_be_given(box):
    program = ("import pathlib, pyweir; comm = pyweir.Communicator(threads=3); "
               "names = pathlib.Path('/proc/self').glob('task/*/comm'); "
               "print(*(name.read_text() for name in names))")
    host, env = box.worker_env(0, 1, PYTHONPATH=ROOT / "user/python", WEIR_BUILD=BUILD)
    assert host.run(sys.executable, "-c", program, **env).stdout.count("weir-progress") == 2


@pytest.mark.parametrize("check", checks("late_arrays"))
def test_stragglers(launcher, quorum_box, check):
    assert launcher.run(quorum_box, check, 4) == [""] * 4


def test_more_ranks_than_a_box_has_members(launcher, bed):
    bed.one_armed(3).attach().serve().add_job(70)
    assert launcher.run(bed, "arrays.many_ranks", 70) == [""] * 70
