"""Takes the calls of Weir's groups out of PyTorch's dispatcher, where Gloo and NCCL get theirs.

A group is a plain ProcessGroup, whose methods are the operators c10d::allreduce_ and so on. So
torch.compile, the profiler and dispatch modes treat it as any other. Only C++ can be a group's
backend, but Python can be an operator's kernel. Weir's are for BackendSelect, the last key before
the device's own kernel, and pass on to that the calls that are not Weir's.
"""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import ProcessGroup, Work

from .compat import operation_number, untraced
from .device import DeviceGroup
from .engines import OPS, number_of
from .group import groups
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
# The operators' arguments that are fields of those options. The others are the method's own.
_FIELDS = {"reduce_op": "reduceOp", "root_rank": "rootRank", "root_tensor": "rootTensor",
           "async_op": "asyncOp", "asyncOp": "asyncOp", "timeout": "timeout",
           "device_ids": "device_ids", "sparse_indices": "sparseIndices"}
_OPERATIONS = {number_of(op): op for name, op in OPS.items() if name != "premul_sum"}
_NO_TIMEOUT = -1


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
    fields = [_FIELDS.get(name) for name in names[at + 1:]]
    returns_outputs = len(operator._schema.returns) > 1
    below = getattr(torch._C, "_dispatch_keyset_full_after")(torch._C.DispatchKey.BackendSelect)
    unbox = getattr(ProcessGroup, "unbox")

    def kernel(keys: Any, *arguments: Any) -> Any:
        group = groups.get(unbox(arguments[at]))
        if not group:
            return operator.redispatch(keys & below, *arguments)
        own, opts = list(arguments[:at]), options()
        target = group if method == "barrier" else group.backend_of(own)
        if not (target is group or isinstance(target, DeviceGroup)):
            return operator.redispatch(keys & below, *arguments)
        # Arguments at the end are left out if they have their defaults, as the options do too.
        for field, value in zip(fields, arguments[at + 1:]):
            if field is None:
                own.append(value)
            elif field == "reduceOp":
                if (operation := _OPERATIONS.get(operation_number(value))) is None:
                    # Python cannot read PREMUL_SUM's factor, and only NCCL has it.
                    return operator.redispatch(keys & below, *arguments)
                opts.reduceOp = operation
            elif field == "timeout":
                if value != _NO_TIMEOUT:
                    opts.timeout = timedelta(milliseconds=value)
            elif value is not None:
                setattr(opts, field, value)
        if group.checks_calls:
            group.check_call(method, own)
        work: Work | None = (group.barrier(opts) if target is group
                             else getattr(target, method)(*own, opts))
        box = boxed(work, arguments[0])
        return (arguments[0], box) if returns_outputs else box

    return kernel
