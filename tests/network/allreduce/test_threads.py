"""Many threads on one communicator. tests/run repeats these under ThreadSanitizer."""

import pytest

from testbed import TOOLS

pytestmark = pytest.mark.threads


@pytest.fixture
def site(sites):
    return sites.one_armed(1, boxes=2).serve()


@pytest.mark.parametrize("ending", ["finish", "abort", "signal", "close"])
@pytest.mark.parametrize("mode", ["alone", "hub", "quorum", "stripes", "standby", "flows"])
def test_calls_are_started_awaited_and_ended_from_other_threads(site, mode, ending):
    first, second = (box.addr for box in site.boxes)
    site.add_job(3, *(["--quorum", 2, "--deadline", "1us"] if mode == "quorum" else []))
    env = {"alone": {"WEIR_SHM": 0}, "stripes": {"WEIR_ADDR": f"{first},{second}"},
           "standby": {"WEIR_STANDBY": second},
           "flows": {"WEIR_THREADS": 2, "WEIR_STANDBY": "" if ending == "abort" else second},
           }.get(mode, {})
    assert site.worker(0, 3, ending, tool=TOOLS / "threads_tool", **env).finish() == ["ok"] * 3
