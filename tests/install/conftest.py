"""What is installed runs on the network tests' testbed."""

import tempfile
from pathlib import Path

import pytest

from products import Products, run
from testbed import BUILD, ROOT


@pytest.fixture(scope="session")
def products():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Products(Path(folder))


@pytest.fixture(scope="session")
def staged(tmp_path_factory):
    """The checkout's own build under a PREFIX, for the tests that need no clone."""
    prefix = tmp_path_factory.mktemp("prefix")
    run(ROOT / "scripts/install", "library", "command", WEIR_BUILD=BUILD, PREFIX=prefix,
        LDCONFIG="true")
    return prefix
