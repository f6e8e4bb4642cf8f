"""pyweir as pip installs it, and its entry points. tests/install has pip build libweir too."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from launch import ENV, NO_SETTINGS, PYTHON
from testbed import BUILD, ROOT, WEIR

VERSION = (ROOT / "VERSION").read_text().strip()
SUM = ("import pyweir; print(pyweir.Communicator().allreduce([1, 2]), pyweir.library.locate(), "
       "pyweir.__version__)")
WITH_NO_IMPORT = """
import sys, torch, torch.distributed as dist
from unittest import mock
if torch.__version__ < "2.5":
    import pyweir.torch
else:
    assert "pyweir" not in sys.modules and dist.Backend.default_device_backend_map["cpu"] == "gloo"
    for backend in "cpu:gloo", "cpu:gloo,cuda:gloo":
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        with mock.patch.object(dist.Backend, "_plugins", {}):
            assert dist.group.WORLD.name() == dist.new_group().name()
        dist.destroy_process_group()
    assert "pyweir" not in sys.modules
backend = "weir" if torch.__version__ < "2" else "cpu:weir,cuda:gloo"
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(3))
print(sys.modules["pyweir.torch"].stats().calls)
dist.destroy_process_group()
"""
# The machine may have the whole command installed, which pip's would find.
ONLY_PIPS = ("import sys; from pyweir_entry import command; command._ADMINISTRATORS_FOLDERS = []; "
             "sys.exit(command.main())")


def pip_install(source, target, **env):
    return subprocess.run([sys.executable, "-m", "pip", "install", "--no-build-isolation",
                           "--no-index", "--no-deps", "--target", target, source], text=True,
                          env={"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1", **env},
                          capture_output=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("site"), set((ROOT / "user/python").iterdir())
    result = pip_install(ROOT, folder, WEIR_BUILD=BUILD)
    assert result.returncode == 0, result.stderr
    assert set((ROOT / "user/python").iterdir()) == before
    return folder


def test_it_needs_no_checkout(box, site):
    assert (site / "pyweir/py.typed").exists() and (site / "pyweir/torch").is_dir()
    assert "License: MIT" in next(site.glob("*.dist-info/METADATA")).read_text()
    host, env = box.worker_env(0, 1, PYTHONPATH=site)
    assert host.run(sys.executable, "-c", SUM, **env).stdout.split() == [
        "[1", "2]", f"{site}/pyweir/libweir.so.1", VERSION]


@pytest.mark.long
def test_the_source_archive_has_all_that_a_build_needs(box, tmp_path):
    make = f"import pyweir_build; pyweir_build.build_sdist('{tmp_path}')"
    subprocess.run([sys.executable, "-Bc", make], cwd=ROOT / "user/python", check=True)
    result = pip_install(tmp_path / f"pyweir-{VERSION}.tar.gz", tmp_path / "site", CFLAGS="-O0")
    assert result.returncode == 0, result.stderr
    host, env = box.worker_env(0, 1, PYTHONPATH=tmp_path / "site")
    assert f"[1 2] {tmp_path}/site" in host.run(sys.executable, "-c", SUM, **env).stdout


def test_where_the_library_is_looked_for(box, tmp_path):
    shutil.copytree(ROOT / "user/python/pyweir", tmp_path / "pyweir")
    host, env = box.worker_env(0, 1, PYTHONPATH=tmp_path)
    for more in {"WEIR_BUILD": BUILD}, {"LD_LIBRARY_PATH": BUILD}:
        assert "[1 2]" in host.run(sys.executable, "-c", SUM, **env, **more).stdout
    err = host.run(sys.executable, "-c", SUM, status=1, **env, WEIR_BUILD=BUILD,
                   WEIR_LIBRARY=tmp_path / "absent").stderr
    assert "cannot load libweir" in err and "absent" in err


def test_the_backend_needs_no_import(box, site):
    assert box.hosts[0].run(PYTHON, "-c", WITH_NO_IMPORT,
                            **{**ENV, **NO_SETTINGS, "PYTHONPATH": site}).stdout == "1\n"


def test_a_pytorch_that_it_does_not_fit_still_loads(box, site):
    program = ("import sys, types; sys.modules['torch'] = types.ModuleType('torch'); "
               "from pyweir_entry.backend import register; register()")
    assert "cannot add the backend" in box.hosts[0].run(sys.executable, "-c", program,
                                                        PYTHONPATH=site).stderr


@pytest.mark.parametrize("words, key, status", [([], None, 0), (["--json"], "guess", 1),
                                                (["--job", "no\033such"], None, 1)])
def test_its_doctor_says_what_the_whole_commands_does(box, site, words, key, status):
    host, env = box.worker_env(0, 4, PYTHONPATH=site, **({"WEIR_KEY": key} if key else {}))
    ours, whole = (host.run(*command, "doctor", *words, status=status, **env) for command in (
        ["env", "PATH=/nowhere", sys.executable, "-c", ONLY_PIPS], [WEIR]))
    read = json.loads if "--json" in words else str
    assert (read(ours.stdout), ours.stderr) == (read(whole.stdout), whole.stderr)


def test_its_doctor_measures(box, site):
    host, env = box.worker_env(0, 4, PYTHONPATH=site)
    ours, whole = (
        json.loads(host.run(*command, "doctor", "--measure", "--time", "1ms", "--json",
                            **env).stdout)["findings"]
        for command in (["env", "PATH=/nowhere", sys.executable, "-c", ONLY_PIPS], [WEIR]))
    ours, whole = ({one["figures"]["path"]: one["figures"]["payload"] for one in findings
                    if "path" in one.get("figures", {})} for findings in (ours, whole))
    assert ours and ours == whole


@pytest.mark.parametrize("words, complaint", [(["run", "--", "true"], "make install"),
                                              (["doctor", "--timeout", "soon"], "takes a time"),
                                              (["doctor", "--timeout", "1h"], "10min")])
def test_its_command_refuses(box, site, words, complaint):
    assert complaint in box.hosts[0].run("env", "PATH=/nowhere", sys.executable, "-c", ONLY_PIPS,
                                         *words, status=2, PYTHONPATH=site).stderr


def test_its_command_gives_way_to_the_whole_one(box, site, tmp_path):
    """Even behind a shim, such as pyenv's, which leads back to it."""
    (tmp_path / "weir").write_text(f'#!/bin/sh\nexec {site}/bin/weir "$@"\n')
    (tmp_path / "weir").chmod(0o755)
    assert box.hosts[0].run("env", f"PATH={tmp_path}:{site}/bin:{BUILD}", "weir", "--version",
                            PYTHONPATH=site).stdout == box.box.weir("--version").stdout


@pytest.mark.parametrize("env, complaint", [
    ({"CC": "absent-cc"}, "needs make and a C compiler (absent-cc)"),
    ({"CPPFLAGS": "-Dsodium_init=absent"}, "apt-get install libsodium-dev")])
def test_pip_says_what_the_machine_lacks(tmp_path, env, complaint):
    result = pip_install(ROOT / "user/python", tmp_path, **env)
    assert result.returncode and complaint in result.stderr
