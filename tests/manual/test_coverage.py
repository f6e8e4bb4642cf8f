"""Every page that has a block is followed by a test, or is listed here with the reason why not."""

import re
from pathlib import Path

from pages import PAGES

NOT_FOLLOWED = {
    "architecture": "its block is a picture",
    "development": "its blocks run the tests themselves",
    "install": "tests/install follows it, where nothing reaches the machine's own /usr",
    "smartnics": "it needs a card that offloads XDP, or the cross-build of make test-arm64",
    "state": "its block is an error, which tests/network/box/test_kills.py brings about",
    "vm-testbed": "booting guests is slow, and tests/vm tests those scripts",
    "wire-format": "its block is pseudocode",
}


def test_no_page_is_left_out():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    followed = re.findall(r"^def test_(\w+)\(reader\)", tests, re.M)
    left = {name for name, page in PAGES.items()
            if page.blocks and name.lower().replace("-", "_") not in followed}
    assert left == set(NOT_FOLLOWED)
