"""The manual is followed on the network tests' testbed."""

import pytest

from pages import PAGES
from reader import Reader
from testbed import Testbed


@pytest.fixture
def network(tmp_path):
    """A reader with no page."""
    with Testbed() as bed:
        yield Reader(bed, tmp_path)


@pytest.fixture
def reader(request, network):
    """Of the page that is the test's parameter, or else its name. It must use all its blocks."""
    page = PAGES[getattr(request, "param", None) or request.node.name[5:].replace("_", "-")]
    failures = request.session.testsfailed
    network.open(page)
    yield network
    if request.session.testsfailed == failures:
        assert not network.unread, f"blocks of {page.path} are neither run nor skipped"
