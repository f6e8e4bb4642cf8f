"""What PyTorch 2 ships, on the "weir" backend: its tools, its compiler and its own tests."""

import pytest

from launch import checks

FALLEN_BACK = {"WEIR_JOB": "other", "WEIR_FALLBACK": ""}


@pytest.fixture(scope="module")
def version(launcher, box):
    [output] = launcher.run(box, "groups.print_version", 1)
    found = tuple(map(int, output.split()[-1].split(".")[:2]))
    if found < (2,):
        pytest.skip("needs PyTorch 2: these tools are not in 1.13")
    return found


@pytest.mark.parametrize("check", checks("pytorch.tools"))
def test_tools(launcher, box, version, check):
    launcher.run(box, check)


@pytest.mark.parametrize("check, compiler, env", [
    ("ddp_and_collectives", "eager", {}),
    *(pytest.param(*case, marks=pytest.mark.long) for case in [
        ("ddp_and_collectives", "eager", FALLEN_BACK), ("ddp_and_collectives", "inductor", {}),
        ("fsdp_1", "aot_eager", {}), ("fsdp_2", "aot_eager", {})])])
def test_compiled(launcher, box, version, tmp_path, check, compiler, env):
    launcher.run(box, f"pytorch.compiled.{check}", 2, seconds=600, COMPILER=compiler,
                 TORCHINDUCTOR_CACHE_DIR=tmp_path, TORCHINDUCTOR_COMPILE_THREADS=1, **env)


@pytest.mark.long
def test_pytorchs_own_suite(launcher, box, version):
    if version < (2, 10):
        pytest.skip("needs a current PyTorch, whose suite is the one to pass")
    [listing] = launcher.run(box, "pytorch.suite.list_tests", 1)
    names = [line for line in listing.splitlines() if line.startswith("test_")]
    passed, failures = 0, []
    for name in names:
        try:
            launcher.run(box, "pytorch.suite.run", TEST=name)
            passed += 1
        except pytest.skip.Exception as reason:
            print(f"skipped {name}: {reason}")
        except pytest.fail.Exception as failure:
            print(f"{name}: {failure}")
            failures.append(name)
    print(f"{passed} passed and {len(failures)} failed, of {len(names)}")
    assert not failures and passed > 100
