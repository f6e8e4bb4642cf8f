"""Takes the commonest calls past PyTorch's dispatcher, which takes longer than a small sum.

That is only for plain CPU tensors, and while no tool is watching there. As with NCCL, a blocking
call returns no work. Each wrapper gets the original method of ProcessGroup, and then its arguments.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .collectives import Collectives, is_profiling
from .compat import lists_works
from .device import DeviceGroup
from .group import groups
from .staging import is_plain

_count_dispatch_modes: Callable[[], int] = getattr(torch._C, "_len_torch_dispatch_stack", int)


def _collectives(group: Any, opts: Any, *tensors: Tensor) -> Collectives | None:
    """None if the call must go through the dispatcher. A method's other forms have no options."""
    if ((ours := groups.get(group)) and hasattr(opts, "asyncOp") and all(map(is_plain, tensors))
            and not (ours.checks_calls or _count_dispatch_modes() or is_profiling()
                     or lists_works())
            and isinstance(backend := ours.backend_of(tensors), DeviceGroup)):
        return backend.collectives
    return None


def _for_list(call: Callable[[Collectives, Tensor, Any], Any]) -> Callable[..., Any]:
    def wrapper(original: Any, group: Any, *arguments: Any, **named: Any) -> Any:
        if len(arguments) == 2 and not named:
            tensors, opts = arguments
            if (type(tensors) is list and len(tensors) == 1
                    and (ours := _collectives(group, opts, tensors[0]))):
                return call(ours, tensors[0], opts)
        return original(group, *arguments, **named)

    return wrapper


def _for_pair(call: Callable[[Collectives, Tensor, Tensor, Any], Any]) -> Callable[..., Any]:
    def wrapper(original: Any, group: Any, *arguments: Any, **named: Any) -> Any:
        if len(arguments) == 3 and not named:
            output, input, opts = arguments
            if ours := _collectives(group, opts, output, input):
                return call(ours, output, input, opts)
        return original(group, *arguments, **named)

    return wrapper


@_for_list
def _allreduce(ours: Collectives, tensor: Tensor, opts: Any) -> Any:
    if not opts.asyncOp and ours.allreduce_at_once(tensor, opts.reduceOp):
        return None
    return ours.allreduce([tensor], opts.reduceOp)


@_for_list
def _broadcast(ours: Collectives, tensor: Tensor, opts: Any) -> Any:
    if not opts.asyncOp and ours.broadcast_at_once(tensor, opts.rootRank):
        return None
    return ours.broadcast([tensor], opts.rootRank)


@_for_pair
def _allgather(ours: Collectives, output: Tensor, input: Tensor, opts: Any) -> Any:
    if not opts.asyncOp and ours.allgather_at_once(input, output):
        return None
    return ours.allgather([(input, [output])])


@_for_pair
def _reduce_scatter(ours: Collectives, output: Tensor, input: Tensor, opts: Any) -> Any:
    if not opts.asyncOp and ours.reduce_scatter_at_once(output, input, opts.reduceOp):
        return None
    return ours.reduce_scatter([(output, [input])], opts.reduceOp)


# 2.13 has given two of the methods new names.
WRAPPERS = {"allreduce": _allreduce, "broadcast": _broadcast,
            "_allgather_base": _allgather, "all_gather_single": _allgather,
            "_reduce_scatter_base": _reduce_scatter, "reduce_scatter_single": _reduce_scatter}
