"""Keeps a Work's Python object alive for as long as PyTorch's C++ refers to it, and no longer."""

import contextlib
import ctypes
from collections import deque

from torch._C._distributed_c10d import Work

_kept: deque[Work] = deque()
# Each call looks at only so many works that are still held. Otherwise n calls would cost n * n.
_MOST_HELD_LOOKED_AT = 8
_PybindFields = ctypes.c_void_p * 2


def keep_while_held(work: Work) -> None:
    if _is_held_by_cpp(work):
        _kept.append(work)


def wait_for_gloo(work: Work) -> None:
    """Gloo's thread holds a work a little past its end, and must not be the one to free it.

    It would need the GIL for the tensors. That deadlocks if Gloo is being destroyed, which waits
    for the thread, and aborts the process if the interpreter is ending.
    """
    try:
        work.wait()
    finally:
        release_kept_works()
        keep_while_held(work)


def release_kept_works() -> None:
    """Frees those that C++ is done with. The others go to the back, so each has its turn."""
    looks = min(len(_kept), _MOST_HELD_LOOKED_AT)
    with contextlib.suppress(IndexError):  # none is left
        while looks:
            if _is_held_by_cpp(work := _kept.popleft()):
                _kept.append(work)
                looks -= 1


def _is_held_by_cpp(work: Work) -> bool:
    """Reads the C++ half's reference count, for which PyTorch has no call.

    A pybind11 object starts with a pointer to its C++ half and then the intrusive_ptr that owns
    that, which is one reference. There the count follows the pointer to the virtual functions.
    """
    half, owner = _PybindFields.from_address(id(work) + object.__basicsize__)
    if not half or half != owner:
        return False
    return ctypes.c_uint32.from_address(half + ctypes.sizeof(ctypes.c_void_p)).value > 1
