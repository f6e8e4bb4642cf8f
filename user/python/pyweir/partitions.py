"""Which partitions of the data each rank holds, for gradient coding.

A placement has a mask for each rank, in which bit p stands for partition p.
"""

import functools
import operator
from collections.abc import Sequence

MAX_PARTITIONS = 64


def fractional_repetition(ranks: int, copies: int) -> list[int]:
    """Each group of so many neighbouring ranks holds the same partitions."""
    _check_copies(ranks, copies)
    if ranks % copies:
        raise ValueError(f"{ranks} ranks cannot form groups of {copies}")
    return [(2**copies - 1) << rank - rank % copies for rank in range(ranks)]


def cyclic_repetition(ranks: int, copies: int) -> list[int]:
    """Rank i holds partitions i to i + copies - 1, round and round."""
    _check_copies(ranks, copies)
    return [sum(1 << (rank + i) % ranks for i in range(copies)) for rank in range(ranks)]


def members(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def count_partitions(placement: Sequence[int]) -> int:
    """Raises unless each rank holds a partition, and each partition has a rank."""
    if not placement or not all(0 < mask < 2**MAX_PARTITIONS for mask in placement):
        raise ValueError(f"each rank needs a mask of 1 to {MAX_PARTITIONS} bits, which is not so "
                         f"in {list(placement)}")
    held = functools.reduce(operator.or_, placement)
    if missing := members(2**held.bit_length() - 1 - held):
        raise ValueError(f"no rank holds partition {missing[0]}")
    return held.bit_length()


def share_out(placement: Sequence[int]) -> list[list[int]]:
    """Gives each partition to just one of its ranks: the one that has the fewest so far."""
    shares: list[list[int]] = [[] for _ in placement]
    for partition in range(count_partitions(placement)):
        holders = (share for share, mask in zip(shares, placement) if mask >> partition & 1)
        min(holders, key=len).append(partition)
    return shares


def _check_copies(ranks: int, copies: int) -> None:
    if not 1 <= copies <= ranks <= MAX_PARTITIONS:
        raise ValueError(f"cannot place {copies} copies on {ranks} ranks: there must be from 1 "
                         f"copy to one on each rank, and at most {MAX_PARTITIONS} ranks")
