"""A call in flight, as torch.distributed and DDP want to see one."""

import contextlib
import ctypes
import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import Work
from torch.futures import Future

from ..handle import Wait
from ..pipeline import Call, Pipeline, Start
from .compat import lists_works, untraced
from .order import Order
from .recorder import Record
from .staging import Staging

# The works whose Python half must stay, since PyTorch's C++ may still refer to them.
_kept: deque[Work] = deque()
# Each call looks at only so many works that are still held. Otherwise n calls would cost n * n.
_MOST_HELD_LOOKED_AT = 8
_PybindFields = ctypes.c_void_p * 2


class FutureCall(Call):
    """Its future is made only if someone asks, since that costs as much as a small call."""

    def __init__(self, order: Order, staging: Staging, ready: Wait | None, starts: Sequence[Start],
                 result: list[Tensor], record: Record | None) -> None:
        super().__init__(*starts, ready=ready, deliver=staging.deliver)
        self.written = staging.written
        self.result = result
        self._order, self._device, self._record = order, staging.device, record
        self._lock = threading.Lock()
        self._is_announced = False
        self._outcome: Future[Any] | None = None
        self._future: Future[list[Tensor]] | None = None

    def future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is None:
                # With its device named, a future orders the kernels of its callbacks and consumers.
                devices: Any = [self._device] if self._device.type == "cuda" else None
                self._outcome = Future(devices=devices)
                # C++ takes the argument of set_exception() for a result. Only an exception that a
                # callback raises is a failure to DDP's reducer.
                self._future = self._outcome.then(_result_or_raise)
                if self._is_announced:
                    self._complete(self._outcome)
            return self._future

    def start_early(self, chosen: Callable[[Start], bool]) -> None:
        self._starts = tuple(started(one()) if chosen(one) else one for one in self._starts)

    def is_completed(self) -> bool:
        return self.done.is_set() or (self._future is not None and self._future.done())

    def announce(self) -> None:
        if self._record:
            self._record.end(failed=bool(self.error))
        with self._lock:
            self._is_announced, outcome = True, self._outcome
        if outcome is not None:
            with self._order.running_callbacks():
                self._complete(outcome)
        # As on Gloo, wait() returns only once the callbacks have run.
        self.done.set()

    def _complete(self, outcome: Future[Any]) -> None:
        outcome.set_result(f"weir: {self.error}" if self.error else self.result)


def started(wait: Wait) -> Start:
    return lambda: wait


def _result_or_raise(outcome: Future[Any]) -> Any:
    value = outcome.value()
    if isinstance(value, str):
        raise RuntimeError(value)
    return value


class WeirWork(Work):
    """PyTorch's C++ often holds only the C++ half of a work, whose wait() never returns once the
    Python half has gone. So a work that Python drops is kept until C++ drops it too.
    """

    def __init__(self, pipeline: Pipeline, order: Order, call: FutureCall) -> None:
        super().__init__()
        self._pipeline, self._order, self._call = pipeline, order, call
        release_kept_works()

    @untraced
    def __del__(self) -> None:
        # Python calls this just once, so a work that is released later does not come back.
        _keep_while_held(self)

    @untraced
    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        """As elsewhere in torch.distributed, a timeout of 0 leaves it to the group's."""
        self._order.hurry(self._call)
        # A callback of this very call must not wait for the callbacks to end.
        if not (self._order.runs_callbacks() and self._call.is_completed()):
            self._pipeline.wait(self._call, timeout.total_seconds() or None)
        elif self._call.error:
            raise self._call.error
        if lists_works():
            self.synchronize()  # takes it off the list
        release_kept_works()
        return True

    @untraced
    def get_future(self) -> Future[list[Tensor]]:
        future = self.unordered_future()
        self._order.watch(future, self._pipeline, self._call)
        return future

    def unordered_future(self) -> Future[list[Tensor]]:
        """For callbacks that make no calls, so that later calls need not be held for them."""
        self._pipeline.hand_over()
        self._order.hurry(self._call)
        self._pipeline.finish_if_nested(self._call)
        return self._call.future()

    @untraced
    def is_completed(self) -> bool:
        self._pipeline.hand_over()
        return self._call.is_completed()

    @untraced
    def is_success(self) -> bool:
        return self.exception() is None

    @untraced
    def exception(self) -> Exception | None:
        self._pipeline.hand_over()
        return self._call.error

    @untraced
    def result(self) -> list[Tensor]:
        self.wait()
        return self._call.result


def boxed(work: Any) -> Any:
    """A work as an operator returns it. NCCL gives None to a caller that would only wait."""
    if work is None:
        return _finished()
    box = work.boxed()
    if isinstance(work, WeirWork):
        # Now and not in __del__, whose one chance is for when the caller drops it.
        _kept.append(work)
    return box


@functools.cache
def _finished() -> Any:
    """A work that there is no need to wait for."""
    future: Future[list[Tensor]] = Future()
    future.set_result([])
    return getattr(_distributed_c10d, "_create_work_from_future")(future).boxed()


def _keep_while_held(work: Work) -> None:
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
        _keep_while_held(work)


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
