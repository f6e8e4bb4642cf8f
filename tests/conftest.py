"""What all suites share: which tests are left out, which may be skipped, and the testbeds."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from testbed import BUILD, IN_GUEST, WEIR, Testbed, isolate_mounts

# Whether this run leaves out the tests with each of these marks. pytest.ini describes the marks.
LEFT_OUT = {
    "guest_only": not IN_GUEST,
    "long": not os.environ.get("WEIR_LONG"),
    "huge": not os.environ.get("WEIR_HUGE"),
    "soak": not os.environ.get("WEIR_SOAK"),
    "old_weir": not os.environ.get("WEIR_OLD"),
    "unsanitized": "sanitized" in BUILD.name,
}
CHOSEN = {"smoke", "guest", "guest_wide", "guest_only", "threads"}


def pytest_configure():
    # The suites that mount nothing also run without root.
    with contextlib.suppress(PermissionError):
        isolate_mounts()


def mark_later_variants(items):
    """Those that some shorter run asks for by a mark stay as they are."""
    seen = set()
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if "long_variants" in marks and item.function in seen and not marks & CHOSEN:
            item.add_marker("long")
        seen.add(item.function)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    mark_later_variants(items)
    left_out = [item for item in items
                if any(LEFT_OUT.get(mark.name) for mark in item.iter_markers())]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def fail_an_unexpected_skip(report):
    if not report.skipped:
        return
    # pytest also reports an expected failure as a skip, but with a traceback for its reason.
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "xfail"
    reason = reason.removeprefix("Skipped: ")
    if subprocess.call([Path(__file__).with_name("skip-expected"), reason]):
        report.outcome = "failed"
        report.longrepr = f"tests/skip-expected does not expect this skip here: {reason}"
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_an_unexpected_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_an_unexpected_skip((yield).get_result())


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_paths") and \
            "attach_mode" in metafunc.fixturenames:
        metafunc.parametrize("attach_mode", ["auto", "native"], ids=["tc", "xdp"])


@pytest.fixture
def attach_mode(request):
    """The mode in which a testbed attaches, unless the test gives one. On veths, auto is tc."""
    return "native" if request.node.get_closest_marker("xdp") else "auto"


@pytest.fixture
def make_bed(attach_mode):
    """Makes testbeds of the test's own, each a box with no cables yet."""
    with contextlib.ExitStack() as beds:
        yield lambda **options: beds.enter_context(Testbed(attach_mode, **options))


@pytest.fixture
def bed(make_bed):
    return make_bed()


@pytest.fixture(params=["port_per_host", "one_armed"])
def wiring(request):
    return getattr(Testbed, request.param)


@pytest.fixture
def other_weir(tmp_path):
    """The command as another build would make it: a line of its programs' BTF is changed."""
    built = Path(WEIR).read_bytes()
    assert b"return aggregate(ctx" in built
    other = tmp_path / "weir"
    other.write_bytes(built.replace(b"return aggregate(ctx", b"return AGGREGATE(ctx"))
    other.chmod(0o755)
    return other
