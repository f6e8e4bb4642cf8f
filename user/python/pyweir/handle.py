"""A struct weir_comm, and its collectives on raw memory."""

import contextlib
import ctypes
import errno
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .library import CCoverage, CommOpts, CommStats, CPartitions, CRows, WeirError, check, load
from .partitions import members

Op = Literal["sum", "avg", "min", "max", "band", "bor", "bxor"]
Precision = Literal["default", "block", "element", "half", "level"]
# Blocks until a started call has finished, and raises its failure. It must be called just once.
Wait = Callable[[], None]

# The enums of weir.h, to which a test holds these. Types have the names that NumPy and PyTorch use.
_TYPES = {"int32": 0, "float32": 1, "int8": 2, "uint8": 3, "int16": 4, "uint16": 5, "uint32": 6,
          "int64": 7, "uint64": 8, "float16": 9, "bfloat16": 10, "float64": 11}
_OPS = {"sum": 0, "avg": 1, "min": 2, "max": 3, "band": 4, "bor": 5, "bxor": 6}
_PRECISIONS = {"default": 0, "block": 1, "element": 2, "half": 3, "level": 4}
_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_BOOL_OPS = {"sum": "max", "max": "max", "bor": "max", "product": "min", "min": "min",
             "band": "min", "bxor": "bxor"}
_NO_SUCH_TYPE = -1
_AllMemory = ctypes.c_char * sys.maxsize


@dataclass(frozen=True)
class Stats:
    """Totals since a communicator was opened, as of the last call that finished."""

    calls: int
    bytes_sent: int
    bytes_received: int
    retransmissions: int
    wait_seconds: float


@dataclass(frozen=True)
class Coverage:
    """What is in a result that may have gone ahead. Uncoded, rank r holds partition r."""

    contributors: frozenset[int]
    partitions: frozenset[int]
    granted: frozenset[int]  # those partitions that came from this rank


def coverage_of(raw: CCoverage) -> Coverage:
    return Coverage(*(frozenset(members(mask))
                      for mask in (raw.contributors, raw.partitions, raw.granted)))


class Reduction(NamedTuple):
    """How to reduce elements of some type: as so many lanes each, of a type that libweir has."""

    type: str
    lanes: int
    op: str

    @classmethod
    @functools.lru_cache
    def of(cls, dtype: str, op: str) -> "Reduction":
        if dtype == "bool" and op in _BOOL_OPS:
            return cls("uint8", 1, _BOOL_OPS[op])
        if dtype in _COMPLEX_PARTS and op in ("sum", "avg"):
            return cls(_COMPLEX_PARTS[dtype], 2, op)
        return cls(dtype, 1, op)

    @property
    def is_possible(self) -> bool:
        return self.type in _TYPES and self.op in _OPS

    def require(self) -> None:
        if self.op not in _OPS:
            raise ValueError(f"there is no operation {self.op!r}, only: {', '.join(_OPS)}")
        if self.type not in _TYPES:
            raise TypeError(f"cannot take the {self.op} of {self.type} values")

    def arguments(self, count: int) -> tuple[int, int, int]:
        return count * self.lanes, _TYPES[self.type], _OPS[self.op]


class Memory(NamedTuple):
    """Contiguous elements, which their owner must keep until the call has finished."""

    address: int
    elements: int
    dtype: str
    itemsize: int

    def arguments(self) -> tuple[int, int]:
        """Gives the real type if libweir has it, so that the box notices ranks that differ."""
        if self.dtype in _TYPES:
            return self.elements, _TYPES[self.dtype]
        return self.elements * self.itemsize, _TYPES["uint8"]


class Rows:
    """A result of Handle.allreduce_rows(). libweir's memory lasts as long as any view of it."""

    def __init__(self, pointer: "ctypes._Pointer[CRows]", row_bytes: int) -> None:
        weakref.finalize(self, load().weir_rows_free, pointer).atexit = False
        self._rows, self._row_bytes = pointer.contents, row_bytes
        self.count: int = self._rows.count

    def ids(self) -> memoryview:
        return self._view(self._rows.ids, self.count * ctypes.sizeof(ctypes.c_int64))

    def values(self) -> memoryview:
        return self._view(self._rows.values, self.count * self._row_bytes)

    def _view(self, address: int, length: int) -> memoryview:
        # ctypes would make a class for each length, so all views are cut from one type.
        array = _AllMemory.from_address(address)
        setattr(array, "owner", self)
        return memoryview(array)[:length]


class Started:
    """The Wait for a call that libweir has in flight."""

    __slots__ = ("work",)

    def __init__(self) -> None:
        self.work = ctypes.c_void_p()  # NULL before the start, and after the wait

    def __call__(self) -> None:
        work, self.work.value = self.work.value, None
        check(load().weir_wait(work))

    def ends_within(self, milliseconds: int) -> bool:
        """This thread does the call's work meanwhile, and libweir's own does what is left."""
        return bool(load().weir_wait_for(self.work, milliseconds) != -errno.EINPROGRESS)


class _Use:
    """Gives the pointer for the length of a with block, during which close() waits.

    Every call passes here, and a class costs it less than contextlib.contextmanager would.
    """

    def __init__(self, pointer: ctypes.c_void_p) -> None:
        self._pointer = pointer
        self._process = os.getpid()
        self._users = 0
        self._closed = False
        self._lock = threading.RLock()
        self._idle = threading.Condition(self._lock)

    def __enter__(self) -> ctypes.c_void_p:
        if os.getpid() != self._process:
            raise WeirError(errno.ENOTCONN, "a communicator does not survive fork")
        with self._lock:
            if self._closed:
                raise WeirError(errno.EBADF, "the communicator is closed")
            self._users += 1
        return self._pointer

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._closed:
                self._idle.notify_all()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._idle.wait_for(lambda: not self._users)
        load().weir_comm_close(self._pointer)


def _milliseconds(name: str, seconds: float | None) -> int:
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"{name} must be a positive number of seconds, not {seconds}")
    return int(min(max(seconds * 1000, 1), 2**32 - 1))


def _int(name: str, value: int) -> int:
    """ctypes would silently drop the high bits."""
    if ctypes.c_int(value).value != value:
        raise ValueError(f"{value} is not a possible {name}")
    return value


def check_precision(precision: Precision) -> None:
    if precision not in _PRECISIONS:
        raise ValueError(f"there is no precision {precision!r}, only: {', '.join(_PRECISIONS)}")


class Handle:
    """Safe from any thread, and after close()."""

    def __init__(self, pointer: ctypes.c_void_p) -> None:
        self._library = load()
        self._in_use = _Use(pointer)
        self.rank: int = self._library.weir_comm_rank(pointer)
        self.size: int = self._library.weir_comm_size(pointer)
        self.quorum: int = self._library.weir_comm_quorum(pointer)
        # If set, it is the next call's Wait, and that call begins only once it is waited for.
        self.deferred: Started | None = None
        self._library.weir_comm_defer_starts(pointer)

    @classmethod
    def open(cls, *, addr: str | None = None, job: str | None = None, key: str | None = None,
             rank: int | None = None, size: int | None = None, timeout: float | None = None,
             join_timeout: float | None = None, backlog_bytes: int | None = None,
             standby: str | None = None, launch: str | None = None,
             threads: int | None = None, host_ranks: int = 0) -> "Handle":
        if (rank is None) != (size is None) or size == 0:
            raise ValueError("give both a rank and a size of at least 1, or neither")
        if backlog_bytes is not None and not 0 < backlog_bytes <= sys.maxsize:
            raise ValueError(f"a backlog cannot have {backlog_bytes} bytes")
        if threads is not None and not 0 < threads <= sys.maxsize:
            raise ValueError(f"a communicator cannot have {threads} threads")
        texts = [None if text is None else os.fsencode(text)
                 for text in (addr, job, key, standby, launch)]
        opts = CommOpts(ctypes.sizeof(CommOpts), *texts[:3], _int("rank", rank or 0),
                        _int("size", size or 0), _milliseconds("timeout", timeout),
                        _milliseconds("join_timeout", join_timeout), backlog_bytes or 0,
                        *texts[3:], threads or 0, host_ranks)

        def join() -> Handle:
            pointer = ctypes.c_void_p()
            check(load().weir_comm_open(pointer, opts))
            return cls(pointer)

        return _interruptibly(join)

    def subset(self, ranks: Sequence[int], tag: int) -> "Handle":
        listed = (ctypes.c_int * len(ranks))(*(_int("rank", rank) for rank in ranks))

        def join() -> Handle:
            pointer = ctypes.c_void_p()
            with self._in_use as parent:
                check(self._library.weir_comm_subset(pointer, parent, listed, len(listed), tag))
            return Handle(pointer)

        return _interruptibly(join)

    def allreduce(self, source: Memory, target: Memory, how: Reduction) -> Wait:
        return self._start("weir_iallreduce", source.address, target.address,
                           *how.arguments(source.elements))

    def reduce(self, source: Memory, target: Memory | None, how: Reduction, root: int) -> Wait:
        return self._start("weir_ireduce", source.address, target.address if target else None,
                           *how.arguments(source.elements), root)

    def reduce_scatter(self, source: Memory, target: Memory, how: Reduction) -> Wait:
        return self._start("weir_ireduce_scatter", source.address, target.address,
                           *how.arguments(target.elements))

    def allgather(self, source: Memory, target: Memory) -> Wait:
        return self._start("weir_iallgather", source.address, target.address, *source.arguments())

    def broadcast(self, buffer: Memory, root: int) -> Wait:
        return self._start("weir_ibroadcast", buffer.address, *buffer.arguments(), root)

    def barrier(self) -> Wait:
        return self._start("weir_ibarrier")

    def allreduce_quorum(self, source: Memory, target: Memory, how: Reduction,
                         coverage: CCoverage) -> Wait:
        return self._start("weir_iallreduce_quorum", source.address, target.address,
                           *how.arguments(source.elements), coverage)

    def allreduce_coded(self, sources: Sequence[Memory | None], target: Memory, how: Reduction,
                        coverage: CCoverage) -> Wait:
        inputs = (ctypes.c_void_p * len(sources))(*(one and one.address for one in sources))
        partitions = CPartitions(ctypes.sizeof(CPartitions), len(sources), inputs)
        return self._start("weir_iallreduce_coded", partitions, target.address,
                           *how.arguments(target.elements), coverage)

    def behind(self) -> int:
        with self._in_use as comm:
            calls: int = self._library.weir_comm_behind(comm)
            check(calls)
        return calls

    def catch_up(self, target: Memory, coverage: CCoverage) -> Wait:
        """Blocks while the result is still arriving."""
        count, kind, _ = Reduction.of(target.dtype, "sum").arguments(target.elements)
        with self._in_use as comm:
            check(self._library.weir_catch_up(comm, target.address, count, kind, coverage))
        return lambda: None

    def use_quorum(self, use: bool) -> None:
        with self._in_use as comm:
            check(self._library.weir_comm_use_quorum(comm, use))

    def allreduce_rows(self, ids: Memory, values: Memory, shape: tuple[int, int],
                       how: Reduction) -> Rows:
        """Blocks, and no other call may start meanwhile. shape is the whole table's."""
        width, kind, op = how.arguments(shape[1])
        own = CRows(ctypes.sizeof(CRows), shape[0], width, kind, ids.elements, ids.address,
                    values.address)
        result = ctypes.POINTER(CRows)()
        with self._in_use as comm:
            check(self._library.weir_allreduce_rows(comm, own, result, op))
        return Rows(result, shape[1] * values.itemsize)

    def refuse(self) -> Wait:
        """Stands in for a call with a bad argument, so that the other ranks fail and don't wait."""
        return self._start("weir_iallreduce", None, None, 0, _NO_SUCH_TYPE, _OPS["sum"])

    def set_precision(self, precision: Precision) -> None:
        with self._in_use as comm:
            check(self._library.weir_comm_set_precision(comm, _PRECISIONS[precision]))

    def set_timeout(self, seconds: float) -> None:
        with self._in_use as comm:
            check(self._library.weir_comm_set_timeout(comm, _milliseconds("timeout", seconds)))

    def stats(self) -> Stats:
        stats = CommStats(ctypes.sizeof(CommStats))
        with self._in_use as comm:
            check(self._library.weir_comm_stats(comm, stats))
        return Stats(stats.calls, stats.bytes_sent, stats.bytes_received, stats.retransmissions,
                     stats.wait_ns / 1e9)

    def abort(self) -> None:
        with contextlib.suppress(WeirError), self._in_use as comm:
            self._library.weir_comm_abort(comm)

    def close(self) -> None:
        """Every started call must have been waited for."""
        self._in_use.close()

    def _start(self, function: str, *arguments: object) -> Wait:
        deferred, self.deferred = self.deferred, None
        started = deferred or Started()
        with self._in_use as comm:
            check(getattr(self._library, function)(comm, *arguments, started.work))
            if not deferred:
                started.ends_within(0)
        return started


def _interruptibly(join: Callable[[], Handle]) -> Handle:
    """libweir may wait minutes for the other ranks, and Ctrl-C reaches only a wait in Python."""
    outcome: Future[Handle] = Future()

    def run() -> None:
        try:
            outcome.set_result(join())
        except Exception as error:
            outcome.set_exception(error)

    def leave(_: object) -> None:
        if not outcome.exception():
            outcome.result().close()

    try:
        threading.Thread(target=run, name="weir-join", daemon=True).start()
        return outcome.result()
    except BaseException:
        outcome.add_done_callback(leave)
        raise
