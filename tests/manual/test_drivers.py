"""The table of drivers says 'run' only of what the tests run, and says what they expect of it."""

import re

import pytest

from pages import PAGES
from weir_testbed.cards import ANY_MTU, MODELS

OLDEST, NEWEST = (6, 1), (6, 12)
# tests/network runs on veths, and its test_guest_features.py on netkit.
NOT_CARDS = {"veth", "netkit"}
ROWS = {name: [cell.strip(" `") for cell in cells.split("|")] for name, cells in
        re.findall(r"^\| `([\w-]+)` \|(.*)\|$", PAGES["drivers"].path.read_text(), re.M)}


def limit(model, kernel):
    mtu = model.native_mtu(kernel)
    return {0: "none", ANY_MTU: "any"}.get(mtu, f"{mtu:,}")


def test_the_rows_marked_as_run_are_those_that_are():
    assert {row[-1] for row in ROWS.values()} == {"run", "read"}
    assert {name for name, row in ROWS.items() if row[-1] == "run"} == set(MODELS) | NOT_CARDS


@pytest.mark.parametrize("name", MODELS)
def test_a_cards_row_is_what_its_tests_expect(name):
    old, new = (limit(MODELS[name], kernel) for kernel in (OLDEST, NEWEST))
    assert ROWS[name][:3] == [*MODELS[name].picked(NEWEST, 1500),
                              new if new == old else f"{new}; {old} on Linux 6.1"]
