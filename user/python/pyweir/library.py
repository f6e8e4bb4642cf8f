"""Finds libweir, and declares what include/weir/weir.h and rows.h do."""

import ctypes
import errno
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

SONAME = "libweir.so.1"


class WeirError(RuntimeError):
    """A failure of libweir: its sentence, and in errno its code, such as errno.ETIMEDOUT."""

    def __init__(self, code: int, sentence: str) -> None:
        super().__init__(code, sentence)
        self.errno = code

    def __str__(self) -> str:
        return str(self.args[1])


class CommOpts(ctypes.Structure):
    _fields_ = [("sz", c_size_t), ("addr", c_char_p), ("job", c_char_p), ("key", c_char_p),
                ("rank", c_int), ("size", c_int), ("timeout_ms", c_uint),
                ("join_timeout_ms", c_uint), ("backlog_bytes", c_size_t), ("standby", c_char_p),
                ("launch", c_char_p), ("threads", c_size_t), ("host_ranks", c_size_t)]


class CommStats(ctypes.Structure):
    _fields_ = [("sz", c_size_t), ("calls", c_uint64), ("bytes_sent", c_uint64),
                ("bytes_received", c_uint64), ("retransmissions", c_uint64), ("wait_ns", c_uint64)]


class CCoverage(ctypes.Structure):
    _fields_ = [("sz", c_size_t), ("contributors", c_uint64), ("partitions", c_uint64),
                ("granted", c_uint64)]

    def __init__(self) -> None:
        super().__init__(ctypes.sizeof(self))


class CPartitions(ctypes.Structure):
    _fields_ = [("sz", c_size_t), ("count", c_int), ("inputs", POINTER(c_void_p))]


class CRows(ctypes.Structure):
    _fields_ = [("sz", c_size_t), ("table_rows", c_uint64), ("width", c_size_t), ("type", c_int),
                ("count", c_size_t), ("ids", c_void_p), ("values", c_void_p)]


_COMM = _BUFFER = _WORK = c_void_p
_MADE = POINTER(c_void_p)
_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "weir_comm_open": (c_int, [_MADE, POINTER(CommOpts)]),
    "weir_host_id": (c_uint64, []),
    "weir_comm_subset": (c_int, [_MADE, _COMM, POINTER(c_int), c_int, c_uint64]),
    "weir_comm_rank": (c_int, [_COMM]),
    "weir_comm_size": (c_int, [_COMM]),
    "weir_comm_set_precision": (c_int, [_COMM, c_int]),
    "weir_comm_set_timeout": (c_int, [_COMM, c_uint]),
    "weir_comm_stats": (c_int, [_COMM, POINTER(CommStats)]),
    "weir_comm_abort": (None, [_COMM]),
    "weir_comm_close": (None, [_COMM]),
    "weir_iallreduce": (c_int, [_COMM, _BUFFER, _BUFFER, c_size_t, c_int, c_int, _MADE]),
    "weir_ireduce": (c_int, [_COMM, _BUFFER, _BUFFER, c_size_t, c_int, c_int, c_int, _MADE]),
    "weir_ireduce_scatter": (c_int, [_COMM, _BUFFER, _BUFFER, c_size_t, c_int, c_int, _MADE]),
    "weir_iallgather": (c_int, [_COMM, _BUFFER, _BUFFER, c_size_t, c_int, _MADE]),
    "weir_ibroadcast": (c_int, [_COMM, _BUFFER, c_size_t, c_int, c_int, _MADE]),
    "weir_ibarrier": (c_int, [_COMM, _MADE]),
    "weir_comm_quorum": (c_int, [_COMM]),
    "weir_comm_use_quorum": (c_int, [_COMM, c_int]),
    "weir_comm_behind": (c_int, [_COMM]),
    "weir_iallreduce_quorum": (c_int, [_COMM, _BUFFER, _BUFFER, c_size_t, c_int, c_int,
                                       POINTER(CCoverage), _MADE]),
    "weir_iallreduce_coded": (c_int, [_COMM, POINTER(CPartitions), _BUFFER, c_size_t, c_int, c_int,
                                      POINTER(CCoverage), _MADE]),
    "weir_catch_up": (c_int, [_COMM, _BUFFER, c_size_t, c_int, POINTER(CCoverage)]),
    "weir_allreduce_rows": (c_int, [_COMM, POINTER(CRows), POINTER(POINTER(CRows)), c_int]),
    "weir_rows_free": (None, [POINTER(CRows)]),
    "weir_comm_defer_starts": (c_int, [_COMM]),
    "weir_wait_for": (c_int, [_WORK, c_uint]),
    "weir_wait": (c_int, [_WORK]),
    "weir_last_error": (c_char_p, []),
}


def find_built(name: str) -> str:
    """A library's path, or else its bare name, for the system's loader to look up."""
    package = Path(__file__).resolve().parent
    checkout = package.parent.parent.parent
    folders = [package]
    build = Path(os.environ.get("WEIR_BUILD") or "build")
    if build.is_absolute() or (checkout / "include/weir/weir.h").exists():
        folders.append(checkout / build)
    return next((str(one / name) for one in folders if (one / name).exists()), name)


def locate() -> str:
    return os.environ.get("WEIR_LIBRARY") or find_built(SONAME)


@functools.cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(locate())
        for name, (result, arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        remedy = ("install libsodium" if "libsodium" in str(error) else
                  f"run make in Weir's checkout, or point WEIR_LIBRARY at a current {SONAME}")
        raise WeirError(errno.ELIBACC, f"cannot load libweir: {error}; {remedy}") from None
    return library


def check(result: int) -> None:
    """Raises a call's failure. The sentence is per thread, so use this where the call was made."""
    if result < 0:
        raise WeirError(-result, load().weir_last_error().decode(errors="replace"))
