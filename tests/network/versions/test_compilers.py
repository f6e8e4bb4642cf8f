"""Building with a compiler newer than Debian 12's own."""

import subprocess

import pytest

from testbed import ROOT


def make(*words):
    """With none of the variables that the make above us was given."""
    result = subprocess.run(["make", *map(str, words)], cwd=ROOT, env={"PATH": "/usr/bin:/bin"},
                            text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_clang_19_has_no_warning_and_makes_programs_that_load(bed, tmp_path):
    """Only a NIC can load the offload program."""
    built = [tmp_path / f"bpf/{name}.bpf.o" for name in ("weir", "offload")]
    make("-f", "scripts/build.mk", f"BUILD={tmp_path}", "CLANG=clang-19", "WERROR=-Werror", *built)
    bed.box.run("bpftool", "prog", "loadall", built[0], f"{bed.bpffs}/programs")


@pytest.mark.parametrize("target, strict", [("all", False), ("install", False), ("demo", False),
                                            ("test", True), ("test-quick", True), ("lint", True)])
def test_warnings_stop_only_developers(tmp_path, target, strict):
    commands = make("--dry-run", f"BUILD={tmp_path}", target).splitlines()
    compilations = [line for line in commands if " -Wshadow " in line]
    assert {"-Werror" in line for line in compilations} == {strict}
