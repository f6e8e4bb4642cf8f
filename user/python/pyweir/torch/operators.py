"""Takes the calls of Weir's groups out of PyTorch's dispatcher, where Gloo and NCCL get theirs.

A group is a plain ProcessGroup, whose methods are the operators c10d::allreduce_ and so on. So
torch.compile, the profiler and dispatch modes treat it as any other. Only C++ can be a group's
backend, but Python can be an operator's kernel. Weir's are for BackendSelect, the last key before
the device's own kernel, and pass on to that the calls that are not Weir's.
"""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import ProcessGroup

from .compat import operation_number, untraced
from .device import DeviceGroup
from .engines import OPS, number_of
from .group import WeirGroup, groups
from .work import boxed

# Each operator's method of DeviceGroup, and that method's options. send, recv and
# monitored_barrier are Gloo's or NCCL's alone.
_OPERATORS = {
    "allreduce_": ("allreduce", "AllreduceOptions"),
    "allreduce_coalesced_": ("allreduce_coalesced", "AllreduceCoalescedOptions"),
    "reduce_": ("reduce", "ReduceOptions"),
    "broadcast_": ("broadcast", "BroadcastOptions"),
    "allgather_": ("allgather", "AllgatherOptions"),
    "allgather_coalesced_": ("allgather_coalesced", "AllgatherOptions"),
    "_allgather_base_": ("_allgather_base", "AllgatherOptions"),
    "allgather_into_tensor_coalesced_": ("allgather_into_tensor_coalesced", "AllgatherOptions"),
    "reduce_scatter_": ("reduce_scatter", "ReduceScatterOptions"),
    "_reduce_scatter_base_": ("_reduce_scatter_base", "ReduceScatterOptions"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor_coalesced", "ReduceScatterOptions"),
    "gather_": ("gather", "GatherOptions"),
    "scatter_": ("scatter", "ScatterOptions"),
    "alltoall_": ("alltoall", "AllToAllOptions"),
    "alltoall_base_": ("alltoall_base", "AllToAllOptions"),
    "barrier": ("barrier", "BarrierOptions"),
}
# The operators' settings, and the fields of those options that they are.
_FIELDS = {"root_rank": "rootRank", "root_tensor": "rootTensor",
           "async_op": "asyncOp", "asyncOp": "asyncOp", "timeout": "timeout",
           "device_ids": "device_ids", "sparse_indices": "sparseIndices"}
_OPERATIONS = {number_of(op): op for name, op in OPS.items()}
_PREMUL_SUM = number_of(OPS["premul_sum"])


@functools.cache
def install() -> Any:
    """The kernels stay for as long as the result does."""
    library: Any = getattr(torch, "library").Library("c10d", "IMPL")
    for name, (method, options) in _OPERATORS.items():
        kernel = _kernel(getattr(torch.ops.c10d, name).default, method,
                         getattr(_distributed_c10d, options))
        library.impl(name, untraced(kernel), "BackendSelect", with_keyset=True)
    return library


def _kernel(operator: Any, method: str, options: Any) -> Callable[..., Any]:
    names = [argument.name for argument in operator._schema.arguments]
    at = names.index("process_group")
    # After the group come the operation or more of the method's own arguments, and then settings.
    has_op = "reduce_op" in names
    first_setting = next((n for n, name in enumerate(names) if name in _FIELDS), len(names))
    fields = tuple(_FIELDS[name] for name in names[first_setting:])
    returns_outputs = len(operator._schema.returns) > 1
    below = getattr(torch._C, "_dispatch_keyset_full_after")(torch._C.DispatchKey.BackendSelect)
    unbox = getattr(ProcessGroup, "unbox")

    def kernel(keys: Any, *arguments: Any) -> Any:
        group, own = groups.get(unbox(arguments[at])), arguments[:at]
        target = group and (group if method == "barrier" else group.backend_of(own))
        op = operation_number(arguments[at + 1]) if target and has_op else None
        # Python cannot read PREMUL_SUM's factor, and only NCCL has that operation.
        if not group or not isinstance(target, (DeviceGroup, WeirGroup)) or op == _PREMUL_SUM:
            return operator.redispatch(keys & below, *arguments)
        if group.checks_calls:
            group.check_call(method, list(own))
        if target is group:
            work = group.barrier(_options.__wrapped__(options, fields, op, arguments[at + 1:]))
        else:
            work = getattr(target, method)(*own, *arguments[at + 1 + has_op:first_setting],
                                           _options(options, fields, op, arguments[first_setting:]))
        return (arguments[0], boxed(work)) if returns_outputs else boxed(work)

    return kernel


@functools.lru_cache
def _options(kind: Any, fields: Sequence[str], op: int | None, settings: Sequence[Any]) -> Any:
    """Settings at the end are left out if they have their defaults, which are the options' too.

    Making these takes microseconds, so calls share them. A barrier's are changed, and so cannot.
    """
    opts = kind()
    if op is not None:
        opts.reduceOp = _OPERATIONS[op]
    for field, value in zip(fields, settings):
        if field == "timeout":
            opts.timeout = timedelta(milliseconds=value)
        elif value is not None:
            setattr(opts, field, value)
    return opts
