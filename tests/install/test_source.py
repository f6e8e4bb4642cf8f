"""make install, install-lib, uninstall and wheel."""

import json
import os
import shutil

import pytest

from jobs import check_allreduce, check_sharding, on_both_workers, start_box
from products import VERSION, files_in, run
from testbed import BUILD, ROOT

FOR_WORKERS = {"lib/libweir.so", "lib/libweir.so.1", f"lib/libweir.so.1.{VERSION}", "lib/libweir.a",
               "lib/libweir-mpi.so", "lib/libweir-mpich.so",
               "lib/pkgconfig/libweir.pc", "include/weir/weir.h",
               "include/weir/rpc.h", "include/weir/rows.h", "share/man/man3/libweir.3",
               "lib/libnccl-net-weir.so"}
FOR_A_BOX = {"bin/weir", "lib/systemd/system/weir.service", "share/man/man8/weir.8",
             "share/man/man5/weir.ini.5", "share/bash-completion/completions/weir",
             "share/doc/weir/start/install.md", "share/doc/weir/examples/weir.ini",
             "share/doc/weir/examples/alerts.yml", "share/weir/weir.lua"}
SUM = """
import numpy, pyweir, pyweir.library
with pyweir.Communicator() as comm:
    total = comm.allreduce(numpy.full(5000, comm.rank + 1, numpy.float32))
print(*set(total), pyweir.library.locate())
"""


def start_installed(products, bed, folder):
    weir = products.prefix / "bin/weir"
    start_box(bed, weir, products.prefix / "share/doc/weir/examples/weir.ini", folder)
    return weir


def test_both_jobs_run_from_a_prefix(products, bed, tmp_path):
    libdir = products.prefix / "lib64"
    check_sharding(bed, start_installed(products, bed, tmp_path))
    check_allreduce(bed, products.prefix / "share/man/man3/weir_allreduce.3", tmp_path,
                    PKG_CONFIG_PATH=libdir / "pkgconfig", LD_LIBRARY_PATH=libdir)


def test_the_wheel_sums_with_its_own_library(products, bed, tmp_path):
    assert products.wheel.name.startswith(f"pyweir-{VERSION}-py3-none-linux_")
    python = tmp_path / "venv/bin/python"
    run("/usr/bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", "venv",
        cwd=tmp_path)
    run(python, "-m", "pip", "install", "--no-index", "--no-cache-dir", products.wheel)
    (library,) = tmp_path.glob("venv/**/pyweir/libweir.so.1")
    start_installed(products, bed, tmp_path)
    assert on_both_workers(bed, python, "-I", "-c", SUM) == [f"3.0 {library}"] * 2


def test_pip_installs_from_the_repositorys_address(products, bed, tmp_path):
    start_installed(products, bed, tmp_path)
    for python in products.pythons:
        (library,) = python.parents[1].glob("lib/**/pyweir/libweir.so.1")
        assert on_both_workers(bed, python, "-I", "-c", SUM) == [f"3.0 {library}"] * 2
        assert "one host" in run(python.with_name("weir"), "doctor", "--role", "worker")


def test_destdir_gets_everything_and_is_named_nowhere(products):
    assert not products.written_despite_destdir
    assert files_in(products.stage / "usr") >= FOR_WORKERS | FOR_A_BOX
    assert os.listdir(products.stage) == ["usr"]
    run("grep", "-rlE", f"{products.stage}|@[A-Z]+(DIR|ION|FIX|LIBS)@", products.stage, status=1)
    assert not run("find", products.stage, "-xtype", "l", "-o", "-lname", "/*", "-o", "!", "-perm",
                   "-444")
    assert "ExecStart=/usr/bin/weir serve --config /etc/weir/weir.ini" in \
        (products.stage / "usr/lib/systemd/system/weir.service").read_text()


def test_the_default_is_usr_local_and_uninstall_empties_it(products):
    assert products.installed == {f"local/{name}"
                                  for name in files_in(products.stage / "usr") | {"sbin/weir"}}
    assert "=> /usr/local/lib/libweir.so.1" in products.known_to_loader
    assert not products.left_installed


def test_workers_build_their_part_without_clang(products):
    assert products.worker_files >= FOR_WORKERS and not products.worker_files & FOR_A_BOX


def test_the_checkout_stays_clean_and_its_users(products):
    assert not products.left_in_clone


def test_the_version_names_the_build(products):
    version = json.loads(run(products.prefix / "bin/weir", "--version", "--json"))
    formats = {"wire_format": 2, "state_layout": 2, "rpc_header": 1, "configuration": 1,
               "library_abi": 1}
    assert version == {"version": VERSION, "commit": products.commit[:12], **formats}
    assert json.loads(products.version_when_changed) == \
        {"version": "9.8.7", "commit": products.commit[:12] + "-dirty", **formats}
    assert json.loads(products.version_without_git)["commit"] is None
    assert run("pkg-config", "--modversion", "libweir",
               PKG_CONFIG_PATH=products.prefix / "lib64/pkgconfig") == VERSION + "\n"


@pytest.mark.parametrize("name, value", [("PREFIX", "usr"), ("LIBDIR", "/my lib")])
def test_a_bad_folder_is_refused(tmp_path, name, value):
    error_out = run(ROOT / "scripts/install", "library", status=1, DESTDIR=f"{tmp_path}/",
                    **{name: value})
    assert f"{name} is '{value}'; give an absolute path" in error_out and not files_in(tmp_path)


def test_a_cross_build_takes_its_help_from_a_native_one(tmp_path):
    foreign = tmp_path / "weir"
    foreign.write_bytes(b"\x7fELF\0for another machine")
    shutil.copymode(BUILD / "weir", foreign)
    install, stage = ROOT / "scripts/install", tmp_path / "a stage"
    assert "NATIVE_WEIR" in run(install, "command", status=1, WEIR_BUILD=tmp_path, DESTDIR=stage)
    run(install, "command", WEIR_BUILD=tmp_path, DESTDIR=stage, NATIVE_WEIR=BUILD / "weir")
    assert (stage / "usr/local/bin/weir").read_bytes() == foreign.read_bytes()
    assert "weir job add" in (stage / "usr/local/share/man/man8/weir.8").read_text()
