"""Two ways to run a collective on flat host tensors: through the middlebox, or through Gloo."""

import functools
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import BarrierOptions

from ..handle import Handle, Memory, Reduction, Wait
from ..library import CCoverage
from .sparse import store_rows, table_shape
from .work import wait_for_gloo

OPS: dict[str, Any] = {
    name: getattr(dist.ReduceOp, name.upper())
    for name in ("sum", "avg", "min", "max", "band", "bor", "bxor", "product", "premul_sum")}
# What Gloo lacks, or would sum in 16 bits.
_WIDER = {"float16": torch.float32, "bfloat16": torch.float32, "int16": torch.int32,
          "uint16": torch.int64, "uint32": torch.int64}


def number_of(op: Any) -> int:
    """op is a ReduceOp, or one of its constants."""
    return int(getattr(op, "op", op))


_OP_NAMES = {number_of(op): name for name, op in OPS.items()}


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def reduction(tensor: Tensor, op: Any) -> Reduction:
    name = _OP_NAMES.get(number_of(op)) or str(op)
    return Reduction.of(dtype_name(tensor.dtype), name)


class Engine(Protocol):
    """Each method starts a collective, and returns what waits for it."""

    def allreduce(self, buffer: Tensor, how: Reduction) -> Wait:
        ...

    def reduce(self, buffer: Tensor, how: Reduction, root: int) -> Wait:
        ...

    def reduce_scatter(self, source: Tensor, target: Tensor, how: Reduction) -> Wait:
        ...

    def allgather(self, source: Tensor, target: Tensor) -> Wait:
        ...

    def broadcast(self, buffer: Tensor, root: int) -> Wait:
        ...


class WeirEngine:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._timeout = timedelta.max  # a group sets it

    def set_timeout(self, timeout: timedelta) -> None:
        self._handle.set_timeout(timeout.total_seconds())
        self._timeout = timeout

    def allreduce(self, buffer: Tensor, how: Reduction) -> Wait:
        memory = _memory(buffer)
        return self._handle.allreduce(memory, memory, how)

    def average_quorum(self, buffer: Tensor, coverage: CCoverage) -> Wait:
        memory = _memory(buffer)
        return self._handle.allreduce_quorum(memory, memory, _average(buffer), coverage)

    def average_coded(self, sources: list[Tensor | None], target: Tensor,
                      coverage: CCoverage) -> Wait:
        memories = [None if source is None else _memory(source) for source in sources]
        return self._handle.allreduce_coded(memories, _memory(target), _average(target), coverage)

    def catch_up(self, target: Tensor, coverage: CCoverage) -> Wait:
        return self._handle.catch_up(_memory(target), coverage)

    def allreduce_rows(self, ids: Tensor, values: Tensor, target: Tensor, how: Reduction) -> Wait:
        """Blocks. The result replaces target, the sparse tensor that the rows came from."""
        union = self._handle.allreduce_rows(_memory(ids), _memory(values), table_shape(target), how)
        return lambda: store_rows(union, target)

    def reduce(self, buffer: Tensor, how: Reduction, root: int) -> Wait:
        memory = _memory(buffer)
        return self._handle.reduce(memory, memory if root == self._handle.rank else None, how, root)

    def reduce_scatter(self, source: Tensor, target: Tensor, how: Reduction) -> Wait:
        return self._handle.reduce_scatter(_memory(source), _memory(target), how)

    def allgather(self, source: Tensor, target: Tensor) -> Wait:
        return self._handle.allgather(_memory(source), _memory(target))

    def broadcast(self, buffer: Tensor, root: int) -> Wait:
        return self._handle.broadcast(_memory(buffer), root)

    def barrier(self, timeout: timedelta | None) -> Wait:
        """libweir has one timeout for all calls, so a barrier's own replaces that meanwhile."""
        wait = self._handle.barrier()
        if not timeout:
            return wait
        seconds = timeout.total_seconds()

        def wait_and_restore() -> None:
            self._handle.set_timeout(seconds)
            try:
                wait()
            finally:
                self.set_timeout(self._timeout)

        return wait_and_restore


class GlooEngine:
    """Makes up for the types and operations that Gloo lacks, so a job can always fall back."""

    def __init__(self, gloo: Any) -> None:
        self._gloo = gloo
        self._rank: int = gloo.rank()
        self._size: int = gloo.size()

    def allreduce(self, buffer: Tensor, how: Reduction) -> Wait:
        return self._reduce(buffer, buffer, 0, how)

    def reduce(self, buffer: Tensor, how: Reduction, root: int) -> Wait:
        return self._reduce(buffer, buffer if root == self._rank else buffer[:0], 0, how)

    def reduce_scatter(self, source: Tensor, target: Tensor, how: Reduction) -> Wait:
        return self._reduce(source, target, self._rank * target.numel(), how)

    def allgather(self, source: Tensor, target: Tensor) -> Wait:
        if not source.numel():
            return self.barrier()
        parts = list(target.view(torch.uint8).chunk(self._size))
        return _wait_for(self._gloo.allgather([parts], [source.view(torch.uint8)]))

    def broadcast(self, buffer: Tensor, root: int) -> Wait:
        if not buffer.numel():
            return self.barrier()
        return _wait_for(self._gloo.broadcast(buffer.view(torch.uint8), root))

    def barrier(self, timeout: timedelta | None = None) -> Wait:
        opts: Any = BarrierOptions()
        opts.timeout = timeout or opts.timeout
        return _wait_for(self._gloo.barrier(opts))

    def alltoall(self, source: Tensor, target: Tensor, sent: list[int],
                 received: list[int]) -> Wait:
        """The lists have the number of bytes for each rank."""
        return _wait_for(self._gloo.alltoall_base(target.view(torch.uint8),
                                                  source.view(torch.uint8), received, sent))

    def _reduce(self, source: Tensor, target: Tensor, offset: int, how: Reduction) -> Wait:
        """Reduces all of source, and leaves the elements from offset on in target."""
        if not source.numel():
            return self.barrier()
        if how.type == "uint64":
            return self._reduce_uint64(source, target, offset, how.op)
        dtype = getattr(torch, how.type)
        total = source.view(dtype).to(_WIDER.get(how.type, dtype), copy=target is not source)
        work = self._gloo.allreduce([total], OPS["sum" if how.op == "avg" else how.op])

        def wait() -> None:
            wait_for_gloo(work)
            if not target.numel():
                return
            part = total[offset * how.lanes:(offset + target.numel()) * how.lanes]
            with torch.inference_mode():
                if how.op == "avg" and dtype.is_floating_point:
                    part.div_(self._size)
                elif how.op == "avg":
                    part = part.to(dtype).long().div(self._size, rounding_mode="trunc")
                if part.data_ptr() != target.data_ptr():
                    target.view(dtype).copy_(part)

        return wait

    def _reduce_uint64(self, source: Tensor, target: Tensor, offset: int, op: str) -> Wait:
        """As int64, which has the same sums, and the same order once the top bit is flipped."""
        flip = -2**63 if op in ("min", "max") else 0
        total = source.view(torch.int64) ^ flip
        work = self._gloo.allreduce([total], OPS["sum" if op == "avg" else op])

        def wait() -> None:
            wait_for_gloo(work)
            part = (total[offset:offset + target.numel()] ^ flip).numpy().view("uint64")
            target.numpy()[:] = part // self._size if op == "avg" else part

        return wait


def _average(tensor: Tensor) -> Reduction:
    return Reduction.of(dtype_name(tensor.dtype), "avg")


def _memory(tensor: Tensor) -> Memory:
    return Memory(tensor.data_ptr(), tensor.numel(), dtype_name(tensor.dtype),
                  tensor.element_size())


def _wait_for(work: Any) -> Wait:
    return lambda: wait_for_gloo(work)
