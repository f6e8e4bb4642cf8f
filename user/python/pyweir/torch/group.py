"""What stands behind a process group: it hands each call to whatever serves the tensors' device."""

import functools
import hashlib
import weakref
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import BarrierOptions, ProcessGroup

from .compat import c10d, is_cpu
from .device import Backend, DeviceGroup
from .work import release_kept_works

# The calls whose tensors have the same shapes on every rank.
_SAME_SHAPES = {"allreduce", "allreduce_coalesced", "reduce", "broadcast", "_allgather_base",
                "_reduce_scatter_base"}
_DESCRIPTION_BYTES = 256


def device_of(arguments: Iterable[Any]) -> str | None:
    """The kind of device that a call's first tensor is on, however deep in lists that is."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            return "cpu" if is_cpu(argument) else argument.device.type
        if isinstance(argument, (list, tuple)) and (device := device_of(argument)):
            return device
    return None


class WeirGroup:
    """What init_process_group() and new_group() make of "weir", or of a map that names it.

    ours has the kinds of device that go to Weir, and others has the rest of a map.
    """

    def __init__(self, ours: dict[str, DeviceGroup], others: dict[str, Backend],
                 device_id: torch.device | None) -> None:
        self.device_groups = list(dict.fromkeys(ours.values()))
        self.main = self.device_groups[0]
        self.checks_calls = dist.get_debug_level() == dist.DebugLevel.DETAIL
        # What PyTorch is told of: it keeps a group's name in these, and gives them send and recv.
        self.registered = others | {device: device == "cuda" and one.nccl or one.gloo
                                    for device, one in ours.items()}
        self._by_device: dict[str, Any] = {**others, **ours}
        self._device_ids = [device_id.index] if device_id else []
        self._backends = [*others.values(), *(backend for one in self.device_groups
                                              for backend in (one.gloo, one.nccl) if backend)]
        for backend in self._backends:
            backend.group = weakref.ref(self)

    def backend_of(self, arguments: Iterable[Any]) -> Any:
        """A DeviceGroup, or Gloo or NCCL, or None for a device that the group does not have."""
        return self._by_device.get(device) if (device := device_of(arguments)) else self.main

    def barrier(self, opts: Any = None) -> Any:
        """As with Gloo and NCCL, it takes its turn among the CPU's calls unless a GPU is named."""
        opts = opts or BarrierOptions()
        opts.device_ids = opts.device_ids or self._device_ids
        on_cuda = "cuda" in self._by_device and (opts.device_ids or "cpu" not in self._by_device)
        backend = self._by_device["cuda" if on_cuda else "cpu"]
        if not isinstance(backend, DeviceGroup):
            return backend.barrier(opts)
        # Where "weir" has replaced "nccl", a barrier that names no GPU is meant for the GPU too.
        others = [] if on_cuda else [one for one in self.device_groups if one is not backend]
        return backend.barrier(opts.timeout if opts.timeout > timedelta(0) else None, others)

    def check_call(self, method: str, arguments: list[Any]) -> None:
        """For TORCH_DISTRIBUTED_DEBUG=DETAIL: raises on every rank unless all make this call."""
        backend = self.main if method == "barrier" else self.backend_of(arguments)
        tensors = [] if method == "barrier" else _tensors_in(arguments)
        text = " ".join([method, *sorted({str(one.dtype) for one in tensors}),
                         *(str(list(one.shape)) for one in tensors if method in _SAME_SHAPES)])
        digest = hashlib.sha256(text.encode()).digest()
        backend.collectives.order.wait_for_turn()
        backend.gloo.monitored_barrier(wait_all_ranks=True)
        calls = backend.gather_bytes(digest + text.encode()[:_DESCRIPTION_BYTES].ljust(
            _DESCRIPTION_BYTES))
        for rank, call in enumerate(calls):
            if not call.startswith(digest):
                raise RuntimeError(
                    f"Detected mismatch between collectives on ranks: rank {backend.gloo.rank()} "
                    f"is running {text}, but rank {rank} is running "
                    f"{call[len(digest):].decode().rstrip()}")

    def set_timeout(self, timeout: timedelta) -> None:
        for one in self.device_groups:
            one.collectives.set_timeout(timeout)
        for backend in self._backends:
            backend.set_own_timeout(timeout)

    def shutdown(self) -> None:
        """Waits for the calls in flight, and leaves the job."""
        for one in self.device_groups:
            one.close()
        self._tell_backends("shutdown")
        release_kept_works()

    def abort(self) -> None:
        """Fails every rank's current or next call through the middlebox, and leaves the job."""
        for one in self.device_groups:
            if one.handle:
                one.handle.abort()
        self._tell_backends("abort")
        for one in self.device_groups:
            one.close(0)

    def _tell_backends(self, method: str) -> None:
        for backend in self._backends:
            if hasattr(backend, method):
                getattr(backend, method)()


groups: "weakref.WeakKeyDictionary[ProcessGroup, WeirGroup]" = weakref.WeakKeyDictionary()


def weir_group(group: Any) -> WeirGroup | None:
    """What is behind a group, by default the world, or None if it has another backend."""
    group = group or c10d._get_default_group()
    return groups.get(group) if isinstance(group, ProcessGroup) else None


@functools.cache
def passing_on_timeouts(kind: Any) -> Any:
    """A subclass of Gloo or NCCL, since _set_pg_timeout() tells only those and not their group."""
    class Passing(kind):  # type: ignore[misc]
        group: "weakref.ref[WeirGroup]"

        def _set_default_timeout(self, timeout: timedelta) -> None:
            if group := self.group():
                group.set_timeout(timeout)

        def set_own_timeout(self, timeout: timedelta) -> None:
            if hasattr(kind, "_set_default_timeout"):
                super()._set_default_timeout(timeout)

    return Passing


def _tensors_in(argument: Any) -> list[Tensor]:
    if isinstance(argument, list):
        return [tensor for one in argument for tensor in _tensors_in(one)]
    return [argument] if isinstance(argument, Tensor) else []
