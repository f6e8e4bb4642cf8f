"""pyweir without PyTorch, and as a package."""

import shutil
import sys

import pytest

from launch import checks
from testbed import BUILD, ROOT

SUM = "import pyweir; print(pyweir.Communicator().allreduce([1, 2]), pyweir.library.locate())"


@pytest.mark.parametrize("check", checks("arrays") + checks("rows"))
def test_arrays(launcher, box, check):
    assert launcher.run(box, check) == [""] * 3


def test_an_installed_package_needs_no_checkout(box, tmp_path):
    before = set((ROOT / "user/python").iterdir())
    box.box.run(sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index",
                "--no-deps", "--target", tmp_path, ROOT / "user/python", WEIR_BUILD=BUILD)
    assert set((ROOT / "user/python").iterdir()) == before
    assert (tmp_path / "pyweir/py.typed").exists() and (tmp_path / "pyweir/torch").is_dir()
    assert "License: MIT" in next(tmp_path.glob("*.dist-info/METADATA")).read_text()
    host, env = box.worker_env(0, 1, PYTHONPATH=tmp_path)
    assert host.run(sys.executable, "-c", SUM, **env).stdout.split() == [
        "[1", "2]", f"{tmp_path}/pyweir/libweir.so.1"]


def test_where_the_library_is_looked_for(box, tmp_path):
    shutil.copytree(ROOT / "user/python/pyweir", tmp_path / "pyweir")
    host, env = box.worker_env(0, 1, PYTHONPATH=tmp_path)
    for more in {"WEIR_BUILD": BUILD}, {"LD_LIBRARY_PATH": BUILD}:
        assert "[1 2]" in host.run(sys.executable, "-c", SUM, **env, **more).stdout
    err = host.run(sys.executable, "-c", SUM, status=1, **env, WEIR_BUILD=BUILD,
                   WEIR_LIBRARY=tmp_path / "absent").stderr
    assert "cannot load libweir" in err and "absent" in err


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
