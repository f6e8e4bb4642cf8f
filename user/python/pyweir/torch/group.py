"""The process group: hands each call to whatever serves its tensors' kind of device."""

import functools
import weakref
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import BarrierOptions, ProcessGroup

from .device import Backend, DeviceGroup
from .work_lifetime import release_kept_works


def device_of(arguments: Iterable[Any]) -> str | None:
    """The kind of device that a call's first tensor is on, however deep in lists that is."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            return argument.device.type
        if isinstance(argument, (list, tuple)) and (device := device_of(argument)):
            return device
    return None


def _by_device(name: str) -> Callable[..., Any]:
    def call(group: "WeirProcessGroup", *arguments: Any, **named: Any) -> Any:
        device = device_of((*arguments, *named.values()))
        return getattr(group._backend_for(device), name)(*arguments, **named)

    return call


class WeirProcessGroup(ProcessGroup):
    """What init_process_group() and new_group() make of "weir", or of a map that names it.

    ours has the kinds of device that go to Weir. others is None unless there is a map, and then has
    the rest of that, with None for NCCL where there is no GPU.
    """

    def __init__(self, ours: dict[str, DeviceGroup], others: dict[str, Backend | None] | None,
                 device_id: torch.device | None) -> None:
        self.device_groups = list(dict.fromkeys(ours.values()))
        self.main = self.device_groups[0]
        rank, size = self.main.gloo.rank(), self.main.gloo.size()
        super().__init__(rank, size)  # type: ignore[call-arg, no-untyped-call]
        self._ours = ours
        self._device_ids = [device_id.index] if device_id else []
        mapped = {device: backend for device, backend in (others or {}).items() if backend}
        self._takes_cpu = "cpu" in ours or "cpu" in mapped
        self._backends = [*mapped.values(), *(backend for one in self.device_groups
                                              for backend in (one.gloo, one.nccl) if backend)]
        for backend in self._backends:
            backend.group = weakref.ref(self)
        # One of PyTorch's own groups serves the rest of a map, and refuses what the map leaves out.
        self._plain: Any = None
        if others is not None:
            self._plain = ProcessGroup(rank, size)  # type: ignore[call-arg, no-untyped-call]
            _register_backends(self._plain, mapped)
        if hasattr(self, "_register_backend"):
            # PyTorch 2 keeps a group's name in its backends, and gives them the calls it lacks.
            _register_backends(self, mapped | {device: device == "cuda" and one.nccl or one.gloo
                                               for device, one in ours.items()})

    def getBackendName(self) -> str:
        return "weir"

    @property
    def bound_device_id(self) -> None:
        """With a device, new_group() would make outside ranks wait for NCCL to split a group."""
        return None

    @bound_device_id.setter
    def bound_device_id(self, device: torch.device | None) -> None:
        pass

    allreduce = _by_device("allreduce")
    allreduce_coalesced = _by_device("allreduce_coalesced")
    reduce = _by_device("reduce")
    broadcast = _by_device("broadcast")
    allgather = _by_device("allgather")
    allgather_coalesced = _by_device("allgather_coalesced")
    all_gather_single = _by_device("all_gather_single")
    all_gather_single_coalesced = _by_device("all_gather_single_coalesced")
    reduce_scatter = _by_device("reduce_scatter")
    reduce_scatter_single = _by_device("reduce_scatter_single")
    reduce_scatter_single_coalesced = _by_device("reduce_scatter_single_coalesced")
    send = _by_device("send")
    recv = _by_device("recv")
    recv_anysource = _by_device("recv_anysource")
    gather = _by_device("gather")
    scatter = _by_device("scatter")
    alltoall = _by_device("alltoall")
    all_to_all_single = _by_device("all_to_all_single")
    # The names that earlier versions of PyTorch call.
    _allgather_base = _by_device("_allgather_base")
    allgather_into_tensor_coalesced = _by_device("allgather_into_tensor_coalesced")
    _reduce_scatter_base = _by_device("_reduce_scatter_base")
    reduce_scatter_tensor_coalesced = _by_device("reduce_scatter_tensor_coalesced")
    alltoall_base = _by_device("alltoall_base")

    def barrier(self, opts: Any = None) -> Any:
        """As with Gloo and NCCL, it takes its turn among the CPU's calls unless a GPU is named."""
        opts = opts or BarrierOptions()
        opts.device_ids = opts.device_ids or self._device_ids
        on_cuda = opts.device_ids or not self._takes_cpu
        backend = self._backend_for("cuda" if on_cuda else "cpu")
        if backend is self._plain:
            opts.device = torch.device(f"cuda:{opts.device_ids[0]}" if on_cuda else "cpu")
            return self._plain.barrier(opts)
        # Where "weir" has replaced "nccl", a barrier that names no GPU is meant for the GPU too.
        others = [] if on_cuda else [one for one in self.device_groups if one is not backend]
        return backend.barrier(opts.timeout if opts.timeout > timedelta(0) else None, others)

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

    def _backend_for(self, device: str | None) -> Any:
        if device in self._ours:
            return self._ours[device]
        return self._plain if self._plain and device else self.main


@functools.cache
def passing_on_timeouts(kind: Any) -> Any:
    """A subclass of Gloo or NCCL, since _set_pg_timeout() tells only those and not their group."""
    class Passing(kind):  # type: ignore[misc]
        group: "weakref.ref[WeirProcessGroup]"

        def _set_default_timeout(self, timeout: timedelta) -> None:
            if group := self.group():
                group.set_timeout(timeout)

        def set_own_timeout(self, timeout: timedelta) -> None:
            if hasattr(kind, "_set_default_timeout"):
                super()._set_default_timeout(timeout)

    return Passing


def _register_backends(group: Any, backends: dict[str, Backend]) -> None:
    """A group has one backend of each type, so a second Gloo passes for a custom one."""
    types = group.BackendType
    taken: dict[Any, Backend] = {}
    for device, backend in sorted(backends.items()):
        kind = types.GLOO if isinstance(backend, torch.distributed.ProcessGroupGloo) else types.NCCL
        if taken.setdefault(kind, backend) is not backend:
            kind = types.CUSTOM
        group._register_backend(torch.device(device), kind, backend)
    if taken and hasattr(group, "_set_default_backend"):
        group._set_default_backend(next(iter(taken)))
