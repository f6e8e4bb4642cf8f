"""Makes the process groups of the backend "weir"."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import torch
from torch._C._distributed_c10d import PrefixStore, ProcessGroup

from ..handle import Handle, Precision, Stats
from . import operators, patches
from .compat import (HAS_KERNELS, SHUTS_GROUPS_DOWN, c10d, live_groups, new_process_group,
                     register_backend)
from .device import Backend, DeviceGroup
from .gloo import connect, gather, own_address
from .group import WeirGroup, groups, passing_on_timeouts, weir_group
from .joining import Launch, join_seconds, join_together
from .recorder import Recorder
from .wrapping import wrap


class _Request(NamedTuple):
    """What init_process_group() or new_group() was given."""

    backend: str = "weir"
    device_id: torch.device | None = None
    description: str = "undefined"


def register() -> None:
    register_backend("weir", _create, ["cpu", "cuda"])
    # Otherwise a DDP model that still refers to a destroyed group would keep it in the job.
    if not SHUTS_GROUPS_DOWN:
        wrap(c10d, "destroy_process_group", _destroy)


def stats(group: ProcessGroup | None = None) -> Stats | None:
    """What a group, by default the world, has sent through the middlebox; None if it uses none."""
    totals = [astuple(one.handle.stats()) for one in _device_groups(group) if one.handle]
    return Stats(*map(sum, zip(*totals))) if totals else None


def set_precision(precision: Precision, group: ProcessGroup | None = None) -> None:
    """How the middlebox sums a group's floats from now on. All its ranks must choose alike."""
    for one in _device_groups(group):
        one.collectives.set_precision(precision)


def _device_groups(group: ProcessGroup | None) -> list[DeviceGroup]:
    return weir.device_groups if (weir := weir_group(group)) else []


def _create(options: Any, backend_options: Any) -> ProcessGroup:
    request = _request()
    names = _device_map(request.backend)
    _shut_down_destroyed()
    patches.install()
    if HAS_KERNELS:
        operators.install()
    address = own_address(options)
    ours = _make_device_groups([device for device in names if names[device] == "weir"], options,
                               backend_options, address, request.description)
    others = {device: _make_gloo(options, f"{device}-mapped", address) if name == "gloo"
              else _make_nccl(options, backend_options)
              for device, name in names.items() if name != "weir"}
    weir = WeirGroup(ours, {device: one for device, one in others.items() if one},
                     request.device_id)
    weir.set_timeout(options.timeout)
    # It has no bound device, with which new_group() would make outside ranks wait for NCCL.
    group: ProcessGroup = new_process_group(weir, options.store, options.group_rank,
                                            options.group_size)
    if hasattr(group, "_register_backend"):
        _register_backends(group, weir.registered)
    groups[group] = weir
    return group


def _request() -> _Request:
    """PyTorch drops the rest of a map such as "cpu:gloo,cuda:weir" once a backend has made a whole
    process group, and does not tell the backend what the map was. So this asks the caller's frame.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    if not frame:
        return _Request()
    given = frame.f_locals
    return _Request(str(given["backend"]), given.get("device_id"),
                    given.get("group_desc") or "undefined")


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
                        address: str | None, description: str) -> dict[str, DeviceGroup]:
    """The first is the main one, and the only one that can use a job's quorum."""
    members = list(options.global_ranks_in_group)
    who = f"the group of ranks {members}" if members else "this job"
    recorder = functools.partial(Recorder, options.group_id, description,
                                 members or range(options.group_size))
    # Gloo connects all ranks at once, so this cannot be put off until two of them send and recv.
    gloo = _make_gloo(options, "main", address)
    nccl = _make_nccl(options, backend_options) if "cuda" in devices else None
    agree = functools.partial(join_together, rank=gloo.rank(),
                              gather=functools.partial(gather, gloo))
    handle, one_host = None, False
    if join := _way_to_join(options):
        handle, launch = agree(join, who=who, instead="Gloo and NCCL" if nccl else "Gloo")
        one_host = launch.host_ranks == gloo.size() > 1
    main = DeviceGroup(recorder(), handle, gloo, nccl, one_host=one_host)
    # Calls on the two devices may come from two threads, and so in another order on each rank.
    has_cuda = torch.tensor([torch.cuda.is_available()], dtype=torch.uint8, device="cpu")
    if len(devices) == 1 or gloo.size() == 1 or not all(gather(gloo, has_cuda)):
        return dict.fromkeys(devices, main)
    try:
        second = handle and agree(_subset(handle, range(gloo.size()), "cpu"),
                                  who=f"for CPU tensors, {who}", instead="Gloo")[0]
        return {"cuda": main,
                "cpu": DeviceGroup(recorder(), second, _make_gloo(options, "cpu", address))}
    except BaseException:
        main.close()
        raise


def _way_to_join(options: Any) -> Callable[[Launch], Handle] | None:
    """None if the group is not to use the middlebox."""
    members = list(options.global_ranks_in_group)
    world = weir_group(None) if members else None
    if not world:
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


def _register_backends(group: Any, backends: dict[str, Backend]) -> None:
    """A group has one backend of each type, so a second Gloo passes for a custom one."""
    types = group.BackendType
    taken: dict[Any, Backend] = {}
    for device, backend in sorted(backends.items()):
        kind = types.GLOO if isinstance(backend, c10d.ProcessGroupGloo) else types.NCCL
        if taken.setdefault(kind, backend) is not backend:
            kind = types.CUSTOM
        group._register_backend(torch.device(device), kind, backend)
    if hasattr(group, "_set_default_backend"):
        group._set_default_backend(next(iter(taken)))


def _destroy(original: Any, *arguments: Any, **named: Any) -> None:
    original(*arguments, **named)
    _shut_down_destroyed()


def _shut_down_destroyed() -> None:
    for group, weir in list(groups.items()):
        if group not in live_groups():
            weir.shutdown()
