"""pyweir on NumPy arrays."""

import errno
import functools
import gc
import os
import signal
import sys
import threading
from unittest import mock

import numpy as np

import pyweir
from common import announce, await_event, meet, own_rank, raises, wait_until
from pyweir.handle import Started
from pyweir.pipeline import Call, Pipeline

INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
FLOATS = "float16 float32 float64".split()
UFUNCS = {"sum": np.add, "avg": np.add, "min": np.minimum, "max": np.maximum,
          "band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


def joined(check):
    @functools.wraps(check)
    def run():
        with pyweir.Communicator() as comm:
            check(comm)
        assert "torch" not in sys.modules

    return run


def everyone(comm, dtype, *shape):
    """All ranks' inputs. Floats are whole multiples of the size, so their results are exact."""
    random = np.random.default_rng(1)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, (comm.size, *shape), dtype, endpoint=True)
    return (random.integers(-50, 50, (comm.size, *shape)) * comm.size).astype(dtype)


def reference(inputs, op):
    result = UFUNCS[op].reduce(inputs, dtype=inputs.dtype)
    if op == "avg":
        result = (result - np.fmod(result, len(inputs))) // len(inputs)
    return result


def same(got, expected):
    np.testing.assert_array_equal(got, expected)
    assert got.dtype == expected.dtype and got.shape == expected.shape


@joined
def check_every_type_and_operation(comm):
    for dtype in INTEGERS + FLOATS:
        for op in list(UFUNCS)[:4 if dtype in FLOATS else None]:
            for length in 2, 1001:
                inputs = everyone(comm, dtype, comm.size, length)
                own, expected = inputs[comm.rank].copy(), reference(inputs, op)
                same(comm.allreduce(own, op), expected)
                same(comm.reduce_scatter(own, op), expected[comm.rank:comm.rank + 1])
                reduced = comm.reduce(own, op, root=1)
                if comm.rank == 1:
                    same(reduced, expected)
                assert comm.rank == 1 or reduced is None
                same(own, inputs[comm.rank])


@joined
def check_copies_of_any_type(comm):
    for dtype in *INTEGERS, *FLOATS, "bool", "complex128", "U3", "datetime64[s]":
        inputs = everyone(comm, dtype, 7, 143)
        same(comm.allgather(inputs[comm.rank]), inputs)
        same(comm.broadcast(inputs[comm.rank].copy(), root=2), inputs[2])


@joined
def check_bool_and_complex(comm):
    flags = np.array([[(case >> rank) & 1 for case in range(8)] for rank in range(3)], bool)
    for op, expected in ("sum", flags.any(0)), ("max", flags.any(0)), ("min", flags.all(0)):
        same(comm.allreduce(flags[comm.rank], op), expected)
    same(comm.allreduce(flags[comm.rank], "bxor"), flags.sum(0) % 2 == 1)
    same(comm.allreduce(np.full(500, comm.rank * (1 + 2j)), "avg"), np.full(500, 1 + 2j))


@joined
def check_layouts(comm):
    inputs = everyone(comm, "float32", 30, 40)
    total = inputs.sum(0)
    own = inputs[comm.rank].copy()
    assert comm.allreduce(own, out=own) is own
    same(own, total)

    own = inputs[comm.rank].copy()
    comm.allreduce(own[:, ::2], out=own[:, ::2])
    same(own[:, ::2], total[:, ::2])
    same(own[:, 1::2], inputs[comm.rank][:, 1::2])

    own = inputs[comm.rank]
    same(comm.allreduce(np.asfortranarray(own) if comm.rank else own), total)
    same(comm.allreduce(own.astype(">f4") if comm.rank else own), total)
    same(comm.allreduce(np.frombuffer(b"." + own.tobytes(), "f4", offset=1)), total.ravel())
    same(comm.broadcast(own.copy().T), inputs[0].T)
    same(comm.allreduce(comm.rank), np.array(3))
    same(comm.allreduce(own[:0]), total[:0])
    same(comm.allgather(own[:0]), inputs[:, :0])

    gathered = np.zeros_like(inputs)
    gathered[comm.rank] = own
    same(comm.allgather(gathered[comm.rank], out=gathered), inputs)
    untouched = np.zeros_like(own)
    comm.reduce(own, out=untouched)
    same(untouched, total if comm.rank == 0 else np.zeros_like(own))


@joined
def check_calls_in_flight(comm):
    if comm.rank:
        await_event("started")
    works = [comm.iallreduce(np.full(5000, number)) for number in range(20)]
    comm.iallreduce(np.ones(200_000))  # forgotten, with its arrays
    if comm.rank == 0:
        assert not works[0].done()
        with raises(pyweir.WeirError, "still running", errno.ETIMEDOUT):
            works[0].wait(0.01)
        announce("started")
    wait_until(works[-1].done)
    for number, work in reversed(list(enumerate(works))):
        same(work.wait(), np.full(5000, 3 * number))


@joined
def check_subsets(comm):
    if comm.rank != 1:
        with comm.subset([2, 0]) as pair:
            assert (pair.rank, pair.size) == (int(comm.rank == 0), 2)
            assert pair.allgather(comm.rank).tolist() == [2, 0]
    comm.barrier()


@joined
def check_precision_and_stats(comm):
    values = np.tile(np.float32([2**40, 2**-40]), 2000)
    same(comm.allreduce(values), 3 * values)
    comm.set_precision("block")
    assert comm.allreduce(values)[1] == 0
    stats = comm.stats()
    assert stats.calls == 2 and min(stats.bytes_sent, stats.bytes_received) > 2 * values.nbytes
    with raises(ValueError, "only: default, block, element"):
        comm.set_precision("best")


@joined
def check_mistakes_fail_on_every_rank(comm):
    ones = np.ones(6, "int32")
    for call in (lambda: comm.allreduce(ones[comm.rank:]), lambda: comm.allreduce(ones / 2, "bor"),
                 lambda: comm.broadcast(ones, root=comm.rank)):
        with raises(pyweir.WeirError, code=errno.EINVAL):
            call()
    for kind, pattern, call in [
        (ValueError, "no operation 'product'", lambda: comm.allreduce(ones, "product")),
        (ValueError, "but out is", lambda: comm.allreduce(ones, out=ones[1:])),
        (ValueError, "but out is", lambda: comm.allreduce(ones, out=ones / 2)),
        (ValueError, "no root", lambda: comm.reduce(ones, root=2**32)),
        (ValueError, "equal parts", lambda: comm.reduce_scatter(ones[1:])),
        (TypeError, "writable", lambda: comm.allreduce(ones, out=np.broadcast_to(ones, 6))),
        (TypeError, "objects", lambda: comm.allgather(ones.astype(object))),
        (TypeError, "max of complex", lambda: comm.allreduce(ones * 1j, "max")),
    ]:
        with raises(kind, pattern) if comm.rank == 1 else raises(pyweir.WeirError):
            call() if comm.rank == 1 else comm.allreduce(ones)
    same(comm.allreduce(ones), 3 * ones)


@joined
def check_abort(comm):
    comm.barrier()
    meet("ready")
    if comm.rank == 0:
        comm.abort()
    with raises(pyweir.WeirError, code=errno.ECANCELED):
        comm.barrier()
    meet("failed")


def interrupt(wait, thread_name):
    """Presses Ctrl-C once the thread that wait() waits for is running."""
    def press():
        wait_until(lambda: any(one.name == thread_name and one.is_alive()
                               for one in threading.enumerate()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with raises(KeyboardInterrupt):
        threading.Timer(0.05, press).start()
        wait()


def check_ctrl_c_reaches_a_join():
    """The join goes on, and leaves at once if it succeeds."""
    if own_rank() == 0:
        interrupt(pyweir.Communicator, "weir-join")
        announce("interrupted")
    else:
        await_event("interrupted")
        with raises(pyweir.WeirError, code=errno.ECONNRESET), pyweir.Communicator() as comm:
            comm.barrier()
    meet("over")


@joined
def check_ctrl_c_reaches_a_waiting_call(comm):
    if comm.rank == 0:
        work = comm.ibarrier()
        interrupt(work.wait, "weir-waiter")
        announce("interrupted")
    else:
        await_event("interrupted")
        comm.barrier()


@joined
def check_ctrl_c_reaches_a_blocking_call(comm):
    """The call goes on, with an input that only it holds, and so do later ones."""
    out = np.zeros(100_000)
    if comm.rank == 0:
        interrupt(lambda: comm.allreduce(np.ones(100_000), out=out), "weir-waiter")
        announce("interrupted")
    else:
        await_event("interrupted")
        comm.allreduce(np.ones(100_000), out=out)
    same(comm.allreduce(out), np.full(100_000, 9.0))


@joined
def check_ctrl_c_before_the_caller_waits(comm):
    """The call goes on, and so do later ones."""
    ones = np.ones(3)
    for out in np.zeros(3), np.zeros(6)[::2]:
        if comm.rank == 0:
            ends_within = Started.ends_within

            def interrupted(started, milliseconds):
                if milliseconds:
                    raise KeyboardInterrupt
                return ends_within(started, milliseconds)

            with mock.patch.object(Started, "ends_within", interrupted), raises(KeyboardInterrupt):
                comm.allreduce(ones, out=out)
            wait_until(out.all)
        else:
            comm.allreduce(ones, out=out)
        same(comm.allreduce(out), 9 * ones)


@joined
def check_a_started_call_goes_on_by_itself(comm):
    """Its caller neither waits nor asks, and the other ranks get their result."""
    if comm.rank == 0:
        comm.iallreduce(np.ones(3))
        await_event("summed")
    else:
        same(comm.allreduce(np.ones(3)), np.full(3, 3.0))
        announce("summed")


@joined
def check_a_call_ends_without_a_wait(comm):
    out = np.zeros(6)[::2]
    wait_until(comm.iallreduce(np.ones(3), out=out).done)
    same(out, np.full(3, 3.0))


@joined
def check_a_forked_child_cannot_disturb_it(comm):
    if not (child := os.fork()):
        with raises(pyweir.WeirError, "fork"):
            comm.barrier()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    comm.barrier()


def check_closing_and_opening_again():
    comm = pyweir.Communicator()
    work = comm.iallreduce(np.ones(100_000))
    comm.close()
    comm.close()
    assert work.done() and work.wait()[-1] == 3
    for call in comm.barrier, comm.stats:
        with raises(pyweir.WeirError, "closed"):
            call()
    pyweir.Communicator().barrier()  # left to the garbage collector
    gc.collect()
    pyweir.Communicator(rank=2 - own_rank(), size=3).barrier()


def check_a_timeout_names_the_missing_rank():
    with pyweir.Communicator(timeout=0.3) as comm:
        if comm.rank == 0:
            with raises(pyweir.WeirError, r"\b1\b", errno.ETIMEDOUT):
                comm.barrier()
        meet("over")


@joined
def check_a_subset_can_have_its_own_timeout(comm):
    with comm.subset(range(comm.size)) as subset:
        with raises(ValueError, "positive"):
            subset.set_timeout(0)
        subset.set_timeout(0.3)
        if comm.rank == 0:
            with raises(pyweir.WeirError, "for 300 ms", errno.ETIMEDOUT):
                subset.barrier()
        comm.barrier()


def check_refusals_to_join():
    with raises(pyweir.WeirError, "key is wrong", errno.EACCES):
        pyweir.Communicator(key="guess")
    with raises(pyweir.WeirError, code=errno.ENOENT):
        pyweir.Communicator(job="other")
    for options in {"rank": 0}, {"timeout": -1}, {"rank": 2**32, "size": 2}:
        with raises(ValueError):
            pyweir.Communicator(**options)


def check_a_late_input_holds_back_later_calls():
    """As the copy of a CUDA tensor does."""
    pipeline, copied, order = Pipeline(None), threading.Event(), []

    def start(name):
        order.append(name)
        return lambda: None

    calls = [Call(lambda: start("late"), ready=copied.wait), Call(lambda: start("prompt"))]
    for call in calls:
        pipeline.submit(call)
    assert not order
    copied.set()
    pipeline.wait(calls[1])
    assert order == ["late", "prompt"] and calls[0].done.is_set()


@joined
def many_ranks(comm):
    last = comm.size - 1
    assert comm.broadcast(np.array(comm.rank), root=last) == last
    ids, rows = comm.allreduce_rows([comm.rank // 2], np.ones((1, 3), "float32"), 1000)
    same(ids, np.arange(comm.size // 2))
    same(rows, np.full((comm.size // 2, 3), 2, "float32"))
    if comm.rank:
        with comm.subset(range(last, 0, -1)) as subset:
            same(subset.allgather(comm.rank), np.arange(last, 0, -1))
