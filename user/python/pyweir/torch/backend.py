"""Ties WeirProcessGroup into torch.distributed."""

import functools
import hashlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import astuple
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, ProcessGroup

from ..handle import Handle, Precision, Stats
from .compat import after_destroy_unless_shut_down, c10d, live_groups, register_backend
from .device import Backend, DeviceGroup
from .gloo import connect, own_address
from .group import WeirProcessGroup, passing_on_timeouts
from .joining import Launch, join_seconds, join_together
from .work_lifetime import wait_for_gloo

_groups: "weakref.WeakSet[WeirProcessGroup]" = weakref.WeakSet()


class _Request(NamedTuple):
    """What init_process_group() or new_group() was given."""

    backend: str
    device_id: torch.device | None


_request: ContextVar[_Request] = ContextVar("request", default=_Request("weir", None))


def register() -> None:
    register_backend("weir", _create, ["cpu", "cuda"])
    _record_requests()
    # Otherwise a DDP model that still refers to a destroyed group would keep it in the job.
    after_destroy_unless_shut_down(_shut_down_destroyed)


def stats(group: ProcessGroup | None = None) -> Stats | None:
    """What a group, by default the world, has sent through the middlebox; None if it uses none."""
    totals = [astuple(one.handle.stats()) for one in _device_groups(group) if one.handle]
    return Stats(*map(sum, zip(*totals))) if totals else None


def set_precision(precision: Precision, group: ProcessGroup | None = None) -> None:
    """How the middlebox sums a group's floats from now on. All its ranks must choose alike."""
    for one in _device_groups(group):
        one.collectives.pipeline.set_precision(precision)


def _device_groups(group: ProcessGroup | None) -> list[DeviceGroup]:
    group = group or c10d._get_default_group()
    return group.device_groups if isinstance(group, WeirProcessGroup) else []


def _create(options: Any, backend_options: Any) -> WeirProcessGroup:
    request = _request.get()
    names = _device_map(request.backend)
    _shut_down_destroyed()
    address = own_address(options)
    ours = _make_device_groups([device for device in names if names[device] == "weir"], options,
                               backend_options, address)
    others = {device: _make_gloo(options, f"{device}-mapped", address) if name == "gloo"
              else _make_nccl(options, backend_options)
              for device, name in names.items() if name != "weir"}
    group = WeirProcessGroup(ours, others if ":" in request.backend else None, request.device_id)
    group.set_timeout(options.timeout)
    _groups.add(group)
    return group


def _device_map(backend: str) -> dict[str, str]:
    """The name of each kind of device's backend."""
    if ":" not in backend:
        return {"cpu": "weir", "cuda": "weir"}
    names: dict[str, str] = c10d.BackendConfig(backend).get_device_backend_map()
    for device, name in names.items():
        if name not in ("weir", "gloo", "nccl"):
            raise ValueError(f'in "{backend}", weir cannot share a group with {name}, only with '
                             f"gloo and nccl; give {name} a group of its own with new_group()")
        if name != "gloo" and device != "cuda" and (name, device) != ("weir", "cpu"):
            raise ValueError(f'in "{backend}", {name} cannot take tensors on {device}; name '
                             "another backend for them, such as gloo")
    return names


def _make_device_groups(devices: list[str], options: Any, backend_options: Any,
                        address: str | None) -> dict[str, DeviceGroup]:
    """The first is the main one, and the only one that can use a job's quorum."""
    members = list(options.global_ranks_in_group)
    who = f"the group of ranks {members}" if members else "this job"
    # Gloo connects all ranks at once, so this cannot be put off until two of them send and recv.
    gloo = _make_gloo(options, "main", address)
    nccl = _make_nccl(options, backend_options) if "cuda" in devices else None
    gather = functools.partial(_gather, gloo)
    agree = functools.partial(join_together, rank=gloo.rank(), gather=gather)
    join = _way_to_join(options)
    handle = join and agree(join, who=who, instead="Gloo and NCCL" if nccl else "Gloo")
    main = DeviceGroup(handle, gloo, nccl)
    # Calls on the two devices may come from two threads, and so in another order on each rank.
    has_cuda = torch.tensor([torch.cuda.is_available()], dtype=torch.uint8, device="cpu")
    if len(devices) == 1 or gloo.size() == 1 or not all(gather(has_cuda)):
        return dict.fromkeys(devices, main)
    try:
        second = handle and agree(_subset(handle, range(gloo.size()), "cpu"),
                                  who=f"for CPU tensors, {who}", instead="Gloo")
        return {"cuda": main, "cpu": DeviceGroup(second, _make_gloo(options, "cpu", address), None)}
    except BaseException:
        main.close()
        raise


def _way_to_join(options: Any) -> Callable[[Launch], Handle] | None:
    """None if the group is not to use the middlebox."""
    members = list(options.global_ranks_in_group)
    world = c10d._get_default_group() if members else None
    if not isinstance(world, WeirProcessGroup):
        return lambda launch: Handle.open(
            rank=options.group_rank, size=options.group_size, launch=launch.name,
            host_ranks=launch.host_ranks, timeout=options.timeout.total_seconds(),
            join_timeout=join_seconds())
    if (parent := world.main.handle) and options.group_size > 1:
        return _subset(parent, members, options.group_id)
    return None


def _subset(parent: Handle, ranks: Sequence[int], name: str) -> Callable[[Launch], Handle]:
    """A subset is part of its parent's launch, and needs no name for one."""
    tag = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
    return lambda _: parent.subset(ranks, tag)


def _gather(gloo: Backend, own: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(own) for _ in range(gloo.size())]
    wait_for_gloo(gloo.allgather([parts], [own]))
    return parts


def _make_gloo(options: Any, use: str, address: str | None) -> Backend:
    return connect(passing_on_timeouts(c10d.ProcessGroupGloo), options, use, address)


def _make_nccl(options: Any, given: Any) -> Backend | None:
    """NCCL connects at its first call, so a job that gives it none pays little."""
    if not (c10d.is_nccl_available() and torch.cuda.is_available()):
        return None
    kind = c10d.ProcessGroupNCCL
    settings = given if isinstance(given, kind.Options) else kind.Options()
    settings._timeout = options.timeout
    return passing_on_timeouts(kind)(PrefixStore("nccl", options.store), options.group_rank,
                                     options.group_size, settings)


def _record_requests() -> None:
    """PyTorch drops the rest of a map such as "cpu:gloo,cuda:weir" once a backend has made a whole
    process group, and does not tell the backend what the map was.
    """
    make_group = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_group_as_requested(*arguments: Any, **named: Any) -> Any:
        given = inspect.signature(make_group).bind(*arguments, **named).arguments
        token = _request.set(_Request(str(given["backend"]), given.get("device_id")))
        try:
            return make_group(*arguments, **named)
        finally:
            _request.reset(token)

    c10d._new_process_group_helper = make_group_as_requested


def _shut_down_destroyed() -> None:
    for group in [group for group in _groups if group not in live_groups()]:
        _groups.remove(group)
        group.shutdown()
