"""A call in flight, as torch.distributed and DDP want to see one."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor
from torch._C._distributed_c10d import Work
from torch.futures import Future

from ..handle import Wait
from ..pipeline import Call, Pipeline, Start
from .work_lifetime import keep_while_held, release_kept_works
from .staging import Staging


class FutureCall(Call):
    def __init__(self, staging: Staging, ready: Wait | None, starts: Sequence[Start],
                 result: list[Tensor]) -> None:
        super().__init__(*starts, ready=ready, deliver=staging.deliver)
        self.written = staging.written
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
    """PyTorch's C++ often holds only the C++ half of a work, whose wait() never returns once the
    Python half has gone. So a work that Python drops is kept until C++ drops it too.
    """

    def __init__(self, pipeline: Pipeline, call: FutureCall) -> None:
        super().__init__()
        self._pipeline, self._call = pipeline, call
        release_kept_works()

    def __del__(self) -> None:
        # Python calls this just once, so a work that is released later does not come back.
        keep_while_held(self)

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        """As elsewhere in torch.distributed, a timeout of 0 leaves it to the group's."""
        self._pipeline.wait(self._call, timeout.total_seconds() or None)
        return True

    def get_future(self) -> Future[list[Tensor]]:
        self._pipeline.hand_over()
        return self._call.future

    def is_completed(self) -> bool:
        return self.get_future().done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._pipeline.hand_over()
        return self._call.error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._call.result
