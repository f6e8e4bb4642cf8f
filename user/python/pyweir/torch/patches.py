"""Wraps the functions of PyTorch's that no backend in Python can hook into in any other way.

Each wrapper leaves alone what is not Weir's, and none is there before Weir is first used.
"""

import functools
import json
import pickle
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import ProcessGroup
from torch.nn.parallel import DistributedDataParallel

from . import direct
from .compat import SAYS_IF_BLOCKING, c10d
from .group import WeirGroup, groups, weir_group
from .order import attach_in_turn, wait_for_future
from .recorder import merge_into
from .wrapping import wrap


@functools.cache
def install() -> None:
    for name in "then", "add_done_callback":
        wrap(getattr(torch._C, "Future"), name, attach_in_turn)
    wrap(getattr(torch._C, "Future"), "wait", wait_for_future)
    if SAYS_IF_BLOCKING:
        for name, wrapper in direct.WRAPPERS.items():
            wrap(ProcessGroup, name, wrapper)
    wrap(ProcessGroup, "name", lambda name, group: "weir" if group in groups else name(group))
    for name in "shutdown", "abort", "set_timeout":
        wrap(ProcessGroup, name, functools.partial(_on_weir_group, getattr(WeirGroup, name)))
    wrap(ProcessGroup, "_end_coalescing", _end_coalescing)
    wrap(c10d, "monitored_barrier", _monitored_barrier)
    wrap(c10d, "split_group", _split_group)
    wrap(DistributedDataParallel, "_register_builtin_comm_hook", _builtin_hook)
    wrap(DistributedDataParallel, "_get_ddp_logging_data", _logging_data)
    wrap(_distributed_c10d, "_dump_fr_trace", _dump)
    wrap(_distributed_c10d, "_dump_fr_trace_json", _dump_json)


def _on_weir_group(method: Any, original: Any, group: ProcessGroup, *arguments: Any,
                   **named: Any) -> Any:
    if ours := groups.get(group):
        return method(ours, *arguments, **named)
    return original(group, *arguments, **named)


def _end_coalescing(original: Any, group: ProcessGroup, *arguments: Any, **named: Any) -> Any:
    """The caller waits only for the work that this returns, which is NCCL's."""
    work = original(group, *arguments, **named)
    if ours := groups.get(group):
        for one in ours.device_groups:
            one.collectives.wait_for_all()
    return work


def _monitored_barrier(original: Any, group: Any = None, timeout: Any = None,
                       wait_all_ranks: bool = False) -> Any:
    """PyTorch refuses every backend that is not named "gloo". A group's own Gloo does it."""
    if not weir_group(group):
        return original(group, timeout, wait_all_ranks)
    return (group or c10d._get_default_group()).monitored_barrier(
        c10d.default_pg_timeout if timeout is None else timeout, wait_all_ranks=wait_all_ranks)


def _split_group(original: Any, parent_pg: Any = None, split_ranks: Any = None, timeout: Any = None,
                 pg_options: Any = None, group_desc: Any = None, **rest: Any) -> Any:
    """PyTorch would split just Gloo and NCCL, in C++."""
    if not (split_ranks and weir_group(parent_pg)):
        return original(parent_pg, split_ranks, timeout, pg_options, group_desc, **rest)
    parent = parent_pg or c10d._get_default_group()
    for ranks in split_ranks:
        if parent.rank() in ranks:
            return c10d.new_group([c10d.get_global_rank(parent, rank) for rank in ranks], timeout,
                                  rest.get("backend") or c10d.get_backend(parent), pg_options,
                                  use_local_synchronization=True, group_desc=group_desc)
    return None


def _builtin_hook(original: Any, model: Any, comm_hook_type: Any) -> None:
    """The C++ form of this hook insists on a future's value that only C++ can make."""
    if model.process_group in groups and comm_hook_type == dist.BuiltinCommHookType.FP16_COMPRESS:
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
        model.register_comm_hook(model.process_group, fp16_compress_hook)
    else:
        original(model, comm_hook_type)


def _logging_data(original: Any, model: Any) -> Any:
    """C++ names a group after the backend that is registered with it."""
    return original(model) | ({"backend_name": "weir"} if model.process_group in groups else {})


def _dump(original: Any, includeCollectives: bool | None = None,
          includeStackTraces: bool | None = None, onlyActive: bool | None = None) -> bytes:
    dump = pickle.loads(original(includeCollectives, includeStackTraces, onlyActive))
    return pickle.dumps(merge_into(dump, stacks=includeStackTraces is not False,
                                   only_active=bool(onlyActive)))


def _dump_json(original: Any, includeCollectives: bool | None = None,
               onlyActive: bool | None = None) -> bytes:
    dump = json.loads(original(includeCollectives, onlyActive))
    if includeCollectives is not False:
        dump.setdefault("entries", [])  # JSON leaves out an empty list
    return json.dumps(merge_into(dump, stacks=False, only_active=bool(onlyActive))).encode()
