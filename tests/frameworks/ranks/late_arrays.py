"""Quorums and gradient coding on NumPy arrays: four ranks, of which a sum needs three."""

import errno
import itertools
import time

import numpy as np

import pyweir
from arrays import joined, same
from common import announce, await_event, raises, wait_until
from pyweir.partitions import count_partitions, members, share_out


def vector(number):
    return np.arange(3000, dtype="float32") * 3 * (number + 1)


@joined
def check_a_late_rank_gets_the_same_results(comm):
    assert comm.quorum == 3
    if comm.rank == 1:
        wait_until(lambda: comm.behind() == 3)
        out = np.zeros(6000, "float32")[::2]
        with raises(pyweir.WeirError, code=errno.EINVAL):
            comm.catch_up(out[1:])
        coverage = comm.catch_up(out)
    else:
        out, coverage = comm.allreduce_quorum(vector(comm.rank), "avg")
    same(out, (vector(0) + vector(2) + vector(3)) / 3)
    assert coverage == pyweir.Coverage({0, 2, 3}, {0, 2, 3}, {comm.rank} - {1})

    total, coverage = comm.allreduce_quorum(10**comm.rank)
    assert total == 1101 and coverage.granted == {comm.rank} - {1}
    assert comm.allreduce(10**comm.rank) == 1101
    assert comm.behind() == 0
    with raises(pyweir.WeirError, code=errno.EAGAIN):
        comm.catch_up(out)
    comm.barrier()


@joined
def check_a_rank_can_do_without_the_quorum(comm):
    comm.use_quorum(False)
    time.sleep(0.05 * (comm.rank == 0))
    assert comm.allreduce(1) == 4


@joined
def check_any_three_ranks_cover_all_partitions(comm):
    for place, late in itertools.product((pyweir.cyclic_repetition, pyweir.fractional_repetition),
                                         range(4)):
        own, event = members(place(4, 2)[comm.rank]), f"{place.__name__}-{late}"
        if comm.rank == late:
            await_event(event)
        total, coverage = comm.allreduce_coded([vector(p) if p in own else None for p in range(4)])
        announce(event)
        same(total, sum(map(vector, range(4))))
        assert coverage.partitions == {0, 1, 2, 3} and late not in coverage.contributors
        assert coverage.granted <= set(own)
        assert comm.allgather(len(coverage.granted)).sum() == 4


@joined
def check_bad_partitions(comm):
    for partitions, words in ([None, None], "at least one"), ([[1], [1, 2]], "must be alike"):
        with raises(ValueError, words):
            comm.allreduce_coded(partitions)
    assert comm.allgather(1).sum() == 4
    with raises(ValueError, "backlog"):
        pyweir.Communicator(backlog_bytes=-1)


def check_placements():
    assert pyweir.cyclic_repetition(4, 3) == [0b0111, 0b1110, 0b1101, 0b1011]
    assert pyweir.fractional_repetition(6, 3) == [0b000111] * 3 + [0b111000] * 3
    assert share_out([0b0111, 0b1110, 0b0001]) == [[0, 2], [1, 3], []]
    for place, words in ((lambda: pyweir.fractional_repetition(5, 2), "groups of 2"),
                         (lambda: pyweir.cyclic_repetition(2, 3), "3 copies on 2"),
                         (lambda: pyweir.cyclic_repetition(65, 1), "at most 64"),
                         (lambda: count_partitions([0b101]), "partition 1"),
                         (lambda: count_partitions([1, 0]), "each rank needs")):
        with raises(ValueError, words):
            place()
