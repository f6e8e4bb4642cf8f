"""The collectives, on NumPy arrays."""

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .handle import Coverage, Handle, Memory, Op, Precision, Reduction, Stats, Wait, coverage_of
from .library import CCoverage
from .pipeline import GRACE_SECONDS, SHORT_CALL_BYTES, Call, Pipeline, Start

Array = NDArray[Any]
Result = TypeVar("Result", covariant=True)
Out = TypeVar("Out")
# A call whose arguments are checked: its start, what its caller gets, and what libweir writes.
Plan = tuple[Start, Out, Array | None]


class Work(Generic[Result]):
    """A call in flight. Its arrays belong to it until it has finished."""

    def __init__(self, pipeline: Pipeline, call: Call, result: Callable[[], Result]) -> None:
        self._pipeline, self._call, self._result = pipeline, call, result

    def done(self) -> bool:
        self._pipeline.hand_over()
        return self._call.done.is_set()

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the result, or raises the failure. After a timeout the call still runs."""
        self._pipeline.wait(self._call, timeout)
        return self._result()


class Communicator:
    """One rank's place in a job. All ranks must make its calls in the same order.

    A call returns a new array unless it is given out, which may be its input. Each has a form with
    an i in front, which only starts it.
    """

    def __init__(self, *, addr: str | None = None, job: str | None = None, key: str | None = None,
                 rank: int | None = None, size: int | None = None, timeout: float | None = None,
                 join_timeout: float | None = None, backlog_bytes: int | None = None,
                 standby: str | None = None, launch: str | None = None,
                 threads: int | None = None) -> None:
        """Joins a job, and returns once all its ranks have. Timeouts are in seconds.

        What is not given comes from the environment: WEIR_ADDR, WEIR_JOB and so on, and the
        variables of torchrun, Open MPI or Slurm. Only ranks with the same launch run together.
        """
        self._adopt(Handle.open(addr=addr, job=job, key=key, rank=rank, size=size, timeout=timeout,
                                join_timeout=join_timeout, backlog_bytes=backlog_bytes,
                                standby=standby, launch=launch, threads=threads))

    def _adopt(self, handle: Handle) -> None:
        self._handle = handle
        self._pipeline = Pipeline(handle)
        weakref.finalize(self, self._pipeline.stop)

    @property
    def rank(self) -> int:
        return self._handle.rank

    @property
    def size(self) -> int:
        return self._handle.size

    @property
    def quorum(self) -> int:
        """How many ranks a sum or average must wait for, or 0 if the job has no quorum."""
        return self._handle.quorum

    def subset(self, ranks: Sequence[int], tag: int = 0) -> "Communicator":
        """A communicator whose rank i is this one's ranks[i]. Just those ranks call this."""
        child = Communicator.__new__(Communicator)
        child._adopt(self._handle.subset(ranks, tag))
        return child

    def allreduce(self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None) -> Array:
        return self._run(self._plan_allreduce(array, op, out))

    def allreduce_quorum(self, array: ArrayLike, op: Op = "sum", *,
                         out: Array | None = None) -> tuple[Array, Coverage]:
        """A sum or average that may go ahead without the late ranks, and says who is in it."""
        return self.iallreduce_quorum(array, op, out=out).wait()

    def allreduce_coded(self, partitions: Sequence[ArrayLike | None], op: Op = "sum", *,
                        out: Array | None = None) -> tuple[Array, Coverage]:
        """The same over partitions, each counted once. None stands for one that this rank lacks."""
        return self.iallreduce_coded(partitions, op, out=out).wait()

    def behind(self) -> int:
        """How many calls have gone ahead that this rank has yet to make."""
        return self._handle.behind()

    def catch_up(self, out: Array) -> Coverage:
        """Makes the oldest of those calls with no input, and leaves its result in out."""
        like = _source(out)
        Reduction.of(like.dtype.name, "sum").require()
        out, target = _target(out, like.shape, like)
        return self._submit_covered(
            lambda coverage: self._handle.catch_up(_memory(target), coverage), out, target,
            blocks=True).wait()[1]

    def allreduce_rows(self, ids: ArrayLike, values: ArrayLike, table_rows: int,
                       op: Op = "sum") -> tuple[Array, Array]:
        """Reduces a table that is zero but for values[i] at each ids[i]. No id may come twice.

        Returns the ids that any rank gave, rising, and their rows.
        """
        return self.iallreduce_rows(ids, values, table_rows, op).wait()

    def reduce(self, array: ArrayLike, op: Op = "sum", *, root: int = 0,
               out: Array | None = None) -> Array | None:
        """The root gets the result. The others get None, and their out is left alone."""
        return self._run(self._plan_reduce(array, op, root, out))

    def reduce_scatter(self, array: ArrayLike, op: Op = "sum", *,
                       out: Array | None = None) -> Array:
        """Rank i gets the i-th of size equal parts of the result, cut along the first axis."""
        return self._run(self._plan_reduce_scatter(array, op, out))

    def allgather(self, array: ArrayLike, *, out: Array | None = None) -> Array:
        """The ranks' arrays, stacked along a new first axis."""
        return self._run(self._plan_allgather(array, out))

    def broadcast(self, array: Array, *, root: int = 0) -> Array:
        """Overwrites array with the root's, and returns it."""
        return self._run(self._plan_broadcast(array, root))

    def barrier(self) -> None:
        self._pipeline.run(self._handle.barrier)

    def iallreduce(self, array: ArrayLike, op: Op = "sum", *,
                   out: Array | None = None) -> Work[Array]:
        return self._submit(self._plan_allreduce(array, op, out))

    def iallreduce_quorum(self, array: ArrayLike, op: Op = "sum", *,
                          out: Array | None = None) -> Work[tuple[Array, Coverage]]:
        with self._pipeline.checking_arguments():
            source = _source(array)
            how = _reduction(source, op)
            out, target = _target(out, source.shape, source)
        return self._submit_covered(lambda coverage: self._handle.allreduce_quorum(
            _memory(source), _memory(target), how, coverage), out, target)

    def iallreduce_coded(self, partitions: Sequence[ArrayLike | None], op: Op = "sum", *,
                         out: Array | None = None) -> Work[tuple[Array, Coverage]]:
        with self._pipeline.checking_arguments():
            sources = [None if one is None else _source(one) for one in partitions]
            like = _one_kind([one for one in sources if one is not None])
            how = _reduction(like, op)
            out, target = _target(out, like.shape, like)
        return self._submit_covered(lambda coverage: self._handle.allreduce_coded(
            [None if one is None else _memory(one) for one in sources], _memory(target), how,
            coverage), out, target)

    def iallreduce_rows(self, ids: ArrayLike, values: ArrayLike, table_rows: int,
                        op: Op = "sum") -> Work[tuple[Array, Array]]:
        with self._pipeline.checking_arguments():
            source = _source(values)
            own = _ids(ids, source)
            how = _reduction(source, op)
            if not 0 <= operator.index(table_rows) < 2**63:
                raise ValueError(f"a table cannot have {table_rows} rows")
        shape = operator.index(table_rows), math.prod(source.shape[1:])
        results = []

        def run() -> Wait:
            union = self._handle.allreduce_rows(_memory(own), _memory(source), shape, how)
            rows = np.frombuffer(union.values(), source.dtype)
            results.append((np.frombuffer(union.ids(), np.int64),
                            rows.reshape(union.count, *source.shape[1:])))
            return lambda: None

        call = Call(run)
        self._pipeline.submit(call, blocks=True)
        return Work(self._pipeline, call, lambda: results[0])

    def ireduce(self, array: ArrayLike, op: Op = "sum", *, root: int = 0,
                out: Array | None = None) -> Work[Array | None]:
        return self._submit(self._plan_reduce(array, op, root, out))

    def ireduce_scatter(self, array: ArrayLike, op: Op = "sum", *,
                        out: Array | None = None) -> Work[Array]:
        return self._submit(self._plan_reduce_scatter(array, op, out))

    def iallgather(self, array: ArrayLike, *, out: Array | None = None) -> Work[Array]:
        return self._submit(self._plan_allgather(array, out))

    def ibroadcast(self, array: Array, *, root: int = 0) -> Work[Array]:
        return self._submit(self._plan_broadcast(array, root))

    def ibarrier(self) -> Work[None]:
        return self._submit((self._handle.barrier, None, None))

    def set_precision(self, precision: Precision) -> None:
        """How floats are summed by the calls that start afterwards."""
        self._pipeline.set_precision(precision)

    def set_timeout(self, timeout: float) -> None:
        """In seconds, for the calls in flight too. A subset starts out with its parent's."""
        self._handle.set_timeout(timeout)

    def use_quorum(self, use: bool) -> None:
        """With False, later calls of allreduce() and iallreduce() wait for every rank."""
        self._pipeline.in_turn(lambda: self._handle.use_quorum(use))

    def stats(self) -> Stats:
        return self._handle.stats()

    def abort(self) -> None:
        """Fails every rank's current or next call. Safe from any thread."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for the calls in flight, and leaves the job."""
        self._pipeline.close()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        self._pipeline.close(None if kind is None else GRACE_SECONDS)

    def _root(self, root: int) -> int:
        if not 0 <= operator.index(root) < self.size:
            raise ValueError(f"there is no root {root}: ranks go from 0 to {self.size - 1}")
        return operator.index(root)

    def _plan_allreduce(self, array: ArrayLike, op: Op, out: Array | None) -> Plan[Array]:
        with self._pipeline.checking_arguments():
            source = _source(array)
            how = _reduction(source, op)
            out, target = _target(out, source.shape, source)

        def start() -> Wait:
            memory = _memory(source)
            return self._handle.allreduce(memory, memory if target is source else _memory(target),
                                          how)

        return start, out, target

    def _plan_reduce(self, array: ArrayLike, op: Op, root: int,
                     out: Array | None) -> Plan[Array | None]:
        with self._pipeline.checking_arguments():
            source = _source(array)
            how = _reduction(source, op)
            root = self._root(root)
            out, target = _target(out, source.shape, source) if root == self.rank else (None, None)
        return (lambda: self._handle.reduce(
            _memory(source), None if target is None else _memory(target), how, root)), out, target

    def _plan_reduce_scatter(self, array: ArrayLike, op: Op, out: Array | None) -> Plan[Array]:
        with self._pipeline.checking_arguments():
            source = _source(array)
            how = _reduction(source, op)
            if not source.ndim or len(source) % self.size:
                raise ValueError(f"cannot cut shape {source.shape} into {self.size} equal parts "
                                 "along its first axis")
            out, target = _target(out, (len(source) // self.size, *source.shape[1:]), source)
        return (lambda: self._handle.reduce_scatter(_memory(source), _memory(target), how),
                out, target)

    def _plan_allgather(self, array: ArrayLike, out: Array | None) -> Plan[Array]:
        with self._pipeline.checking_arguments():
            source = _source(array)
            out, target = _target(out, (self.size, *source.shape), source)
        return lambda: self._handle.allgather(_memory(source), _memory(target)), out, target

    def _plan_broadcast(self, array: Array, root: int) -> Plan[Array]:
        with self._pipeline.checking_arguments():
            root = self._root(root)
            buffer = _source(array)
            if root != self.rank:
                array, buffer = _target(array, buffer.shape, buffer)
        return (lambda: self._handle.broadcast(_memory(buffer), root), array,
                None if root == self.rank else buffer)

    def _run(self, plan: Plan[Out]) -> Out:
        start, out, target = plan
        if target is not None and target is not out:
            return self._submit(plan).wait()
        self._pipeline.run(start)
        return out

    def _submit(self, plan: Plan[Out]) -> Work[Out]:
        start, out, target = plan
        return Work(self._pipeline, self._start(start, out, target), lambda: out)

    def _submit_covered(self, start: Callable[[CCoverage], Wait], out: Array, target: Array, *,
                        blocks: bool = False) -> Work[tuple[Array, Coverage]]:
        coverage = CCoverage()
        call = self._start(lambda: start(coverage), out, target, blocks=blocks)
        return Work(self._pipeline, call, lambda: (out, coverage_of(coverage)))

    def _start(self, start: Start, out: Any, target: Array | None, *, blocks: bool = False) -> Call:
        def deliver() -> None:
            if target is not None and target is not out:
                np.copyto(out, target)

        call = Call(start, deliver=deliver)
        self._pipeline.submit(call, blocks=blocks,
                              keep=target is None or target.nbytes <= SHORT_CALL_BYTES)
        return call


def _source(array: ArrayLike) -> Array:
    """The array itself if libweir can read it as it is, and otherwise a copy."""
    source = np.asarray(array)
    if source.dtype.hasobject:
        raise TypeError("cannot send an array of Python objects")
    if source.dtype.isnative and source.flags.c_contiguous and source.flags.aligned:
        return source
    native = source.dtype if source.dtype.isnative else source.dtype.newbyteorder("=")
    return np.require(source, native, ["C", "A"])


def _one_kind(partitions: Sequence[Array]) -> Array:
    if not partitions:
        raise ValueError("a rank must hold at least one partition")
    kinds = sorted({f"{one.dtype} of shape {one.shape}" for one in partitions})
    if len(kinds) > 1:
        raise ValueError(f"the partitions must be alike, not {' and '.join(kinds)}")
    return partitions[0]


def _ids(ids: ArrayLike, rows: Array) -> Array:
    array = np.asarray(ids)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"ids must be integers, not {array.dtype}")
    if array.ndim != 1 or array.shape != rows.shape[:1]:
        raise ValueError(f"ids of shape {array.shape} are not one for each row of {rows.shape}")
    return np.require(array, np.int64, ["C", "A"])


def _target(out: Array | None, shape: tuple[int, ...], source: Array) -> tuple[Array, Array]:
    """The array for the caller, and the one for libweir to write, which is the same if it can."""
    if out is None:
        out = np.empty(shape, source.dtype)
        return out, out
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise TypeError("the result needs a writable NumPy array")
    same_type = out.dtype == source.dtype
    if out.shape != shape or not (same_type or np.can_cast(source.dtype, out.dtype, "equiv")):
        raise ValueError(f"the result is {source.dtype} of shape {shape}, "
                         f"but out is {out.dtype} of shape {out.shape}")
    direct = out.flags.c_contiguous and out.flags.aligned and same_type
    return out, out if direct else np.empty(shape, source.dtype)


def _reduction(source: Array, op: Op) -> Reduction:
    how = Reduction.of(_name_of(source.dtype), op)
    how.require()
    return how


def _memory(array: Array) -> Memory:
    return Memory(array.ctypes.data, array.size, _name_of(array.dtype), array.itemsize)


@functools.lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to spell a name out."""
    return dtype.name
