"""A call in flight, as torch.distributed and DDP want to see one."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import Work
from torch.futures import Future

from ..pipeline import Call, Pipeline, Start
from .staging import Staging


class FutureCall(Call):
    def __init__(self, staging: Staging, starts: list[Start], result: list[Tensor]) -> None:
        super().__init__(*starts, ready=staging.seal(), deliver=staging.deliver)
        self.result = result
        # With its device named, a future orders the kernels of its callbacks and its consumers.
        devices: Any = [staging.device] if staging.device.type == "cuda" else None
        self._outcome: Future[Any] = Future(devices=devices)
        # C++ takes the argument of set_exception() for a result. Only an exception that a callback
        # raises is a failure to DDP's reducer.
        self.future: Future[list[Tensor]] = self._outcome.then(_result_or_raise)
        # The first callback, so that whoever has waited finds the future complete.
        done = self.done
        self.future.add_done_callback(lambda _: done.set())

    def announce(self) -> None:
        self._outcome.set_result(f"weir: {self.error}" if self.error else self.result)


def _result_or_raise(outcome: Future[Any]) -> Any:
    value = outcome.value()
    if isinstance(value, str):
        raise RuntimeError(value)
    return value


class WeirWork(Work):
    def __init__(self, pipeline: Pipeline, call: FutureCall) -> None:
        super().__init__()
        self._pipeline, self._call = pipeline, call
        self.claimed = False

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        """As elsewhere in torch.distributed, a timeout of 0 leaves it to the group's."""
        try:
            self._pipeline.wait(self._call, timeout.total_seconds() or None)
        finally:
            self.claimed = True
        return True

    def get_future(self) -> Future[list[Tensor]]:
        self.claimed = True
        return self._call.future

    def is_completed(self) -> bool:
        completed = self._call.future.done()
        self.claimed |= completed
        return completed

    def is_success(self) -> bool:
        return self._call.error is None

    def exception(self) -> Exception | None:
        return self._call.error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._call.result


class Keeper:
    """Keeps works alive for C++ callers.

    PyTorch 1.13 holds only the C++ half of a work, whose wait() never returns once the Python half
    has gone. 2.13 still does so with the work of DDP's join(), which sums one number. Those callers
    are done with a work soon after they have waited for it or taken its future, and never have many
    others.
    """

    KEEPS_ALL = tuple(map(int, torch.__version__.split(".")[:2])) < (2, 13)
    LIMIT = 64

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._works: list[WeirWork] = []

    def keep(self, work: WeirWork, result: Sequence[Tensor]) -> None:
        if self.KEEPS_ALL or sum(tensor.numel() for tensor in result) == 1:
            with self._lock:
                self._works = [one for one in self._works[-self.LIMIT:] if not one.claimed] + [work]
