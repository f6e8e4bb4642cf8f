"""The row-sparse allreduce, on NumPy arrays."""

import errno
import gc

import numpy as np

import pyweir
from arrays import joined, same
from common import raises, rank_0_first


@joined
def check_rows_equal_the_dense_result(comm):
    random = np.random.default_rng(comm.rank)
    for dtype, shape in ("float32", (500, 3, 7)), ("complex64", (90, 2)), ("int16", (40,)):
        ids = random.permutation(shape[0])[:10 * comm.rank]
        table = np.zeros(shape, dtype)
        table[ids] = 100 * random.normal(size=table[ids].shape)
        union, rows = comm.allreduce_rows(ids, table[ids], len(table), "avg")
        same(union, np.flatnonzero(comm.allreduce(np.isin(np.arange(len(table)), ids))))
        same(rows, comm.allreduce(table, "avg")[union])


@joined
def check_no_rows(comm):
    ids, rows = comm.allreduce_rows([], np.zeros((0, 5), "float32"), 10)
    same(ids, np.zeros(0, "int64"))
    same(rows, np.zeros((0, 5), "float32"))


@joined
def check_a_view_keeps_the_result(comm):
    view = comm.allreduce_rows([2**40], np.ones((1, 100_000)), 2**41)[1][0, 5:]
    gc.collect()
    view += 1
    assert (view == comm.size + 1).all()


@joined
def check_rows_take_their_turn_among_other_calls(comm):
    with rank_0_first("started"):
        works = [comm.iallreduce(1), comm.iallreduce_rows([comm.rank], [7], 9), comm.iallreduce(2)]
    first, (ids, rows), last = (work.wait() for work in works)
    assert (first, last) == (comm.size, 2 * comm.size)
    assert ids.tolist() == list(range(comm.size)) and rows.tolist() == [7] * comm.size


@joined
def check_a_setting_does_not_overtake_calls_that_are_held_back(comm):
    values = np.tile(np.float32([1e9, 1e-9]), 1000)
    with rank_0_first("set"):
        works = [comm.iallreduce_rows([comm.rank], [7], 9), comm.iallreduce(values)]
        if comm.rank:
            works[1].wait()
        comm.set_precision("block")
    assert works[1].wait()[1] > 0 and comm.allreduce(values)[1] == 0


@joined
def check_bad_rows_fail_on_all_ranks(comm):
    for ids, table_rows, kind, words in (
            ([0.5, 1], 5, TypeError, "integers"), ([1], 5, ValueError, "one for each row"),
            ([0, 1], -1, ValueError, "-1 rows"), ([3, 3], 5, pyweir.WeirError, "3 is given twice"),
            ([0, -1], 5, pyweir.WeirError, "no row -1")):
        if comm.rank == 1:
            with raises(kind, words):
                comm.allreduce_rows(ids, [1, 2], table_rows)
        else:
            with raises(pyweir.WeirError, "rank 1 .* bad argument", errno.EINVAL):
                comm.allreduce_rows([0, 1], [1, 2], 5)
    assert comm.allreduce(1) == comm.size
