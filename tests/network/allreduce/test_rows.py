"""The row-sparse allreduce in C. The ranks compare each result with the dense call's."""

import pytest

from test_collectives import ready, start
from testbed import BUILD, agreed

ROWS_TOOL = BUILD / "tests/tools/rows_tool"


@pytest.mark.parametrize("size", [1, 3])
def test_rows(bed, size):
    assert agreed(start(ready(bed, size), size, ROWS_TOOL)) == ["ok"]


def test_rows_wait_for_every_rank_in_spite_of_a_quorum(bed):
    ready(bed, 3, "--quorum", 1, "--deadline", "1us")
    assert agreed(start(bed, 3, ROWS_TOOL)) == ["ok"]


def test_rows_of_ranks_that_share_memory(bed):
    bed.port_per_host(2).attach().serve().add_job(5)
    assert agreed(start(bed, 5, ROWS_TOOL)) == ["ok"]
