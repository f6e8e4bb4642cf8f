"""What differs between versions of PyTorch. Each part says which versions need it."""

import ctypes
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import ProcessGroup

from pyweir_entry.backend import hide_from_other_groups

Function = TypeVar("Function", bound=Callable[..., Any])

# PyTorch's private functions differ between versions, and few are typed.
c10d: Any = dist.distributed_c10d
_eval_frame: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)

# PyTorch 2 warns unless told whether to check a new sparse tensor. 1.13 has no such argument.
UNCHECKED: dict[str, Any] = {"check_invariants": False} if torch.__version__ >= "2" else {}
# Whether a kernel in Python can pass a collective on.
HAS_KERNELS = torch.__version__ >= "2.4"
# Whether a blocking call says that it is one, and then needs no work (from 2.8).
SAYS_IF_BLOCKING = hasattr(_distributed_c10d.AllreduceOptions, "asyncOp")
# Before 2.7, destroy_process_group() only forgets a group, and does not shut it down.
SHUTS_GROUPS_DOWN = hasattr(ProcessGroup, "shutdown")
HAS_FLIGHT_RECORDER = hasattr(_distributed_c10d, "_dump_fr_trace")
# Whether PyTorch lists each work until it is waited for, for compiled code to find (from 2.6).
lists_works: Callable[[], bool] = getattr(
    _distributed_c10d, "_allow_inflight_collective_as_graph_input", lambda: False)
# Far quicker than asking for the device. 1.13 has it, but not in its stubs.
is_cpu: Callable[[torch.Tensor], bool] = operator.attrgetter("is_cpu")

_OLD_METHODS = ("allreduce allreduce_coalesced reduce broadcast allgather allgather_coalesced "
                "_allgather_base allgather_into_tensor_coalesced reduce_scatter "
                "_reduce_scatter_base reduce_scatter_tensor_coalesced send recv recv_anysource "
                "gather scatter alltoall alltoall_base").split()


def untraced(function: Function) -> Function:
    """Keeps torch.compile out of a function that PyTorch calls, and out of all that it calls.

    torch.compiler.disable() would do, but takes seconds to import the compiler. 1.13 has none.
    """
    if not _eval_frame:
        return cast(Function, lambda *arguments, **named: function(*arguments, **named))
    set_eval_frame = _eval_frame.set_eval_frame

    def call(*arguments: Any, **named: Any) -> Any:
        compiler = set_eval_frame(None)
        try:
            return function(*arguments, **named)
        finally:
            set_eval_frame(compiler)

    if hasattr(_eval_frame, "skip_code"):  # before 2.7
        _eval_frame.skip_code(call.__code__)
    else:
        skip = _eval_frame._FrameAction.SKIP
        strategy = _eval_frame._FrameExecStrategy(skip, skip)
        _eval_frame.set_code_exec_strategy(call.__code__, strategy)
    setattr(call, "_torchdynamo_disable", True)
    return cast(Function, call)


def register_backend(name: str, create: Callable[..., Any], devices: list[str]) -> None:
    """Replaces the entry point's. 2.5 refuses to do that, and in 1.13 a backend has no devices."""
    if name.upper() in c10d.Backend._plugins:
        c10d.Backend._plugins[name.upper()] = c10d.Backend._BackendPlugin(create, True)
        return
    hide_from_other_groups(c10d.Backend)
    takes_devices = "devices" in inspect.signature(c10d.Backend.register_backend).parameters
    c10d.Backend.register_backend(name, create, extended_api=True,
                                  **({"devices": devices} if takes_devices else {}))


def new_process_group(weir: Any, store: Any, rank: int, size: int) -> Any:
    """One with no backends yet, whose calls reach weir, a WeirGroup."""
    kind: Any = ProcessGroup
    if not HAS_KERNELS:
        return _OldProcessGroup(weir, rank, size)
    if hasattr(kind, "Options"):  # before 2.6
        return kind(store, rank, size, kind.Options(backend="gloo"))
    return kind(store, rank, size)


class _OldProcessGroup(ProcessGroup):
    """Before 2.4, a subclass takes the calls in its methods."""

    def __init__(self, weir: Any, rank: int, size: int) -> None:
        cast(Any, super()).__init__(rank, size)
        for name in _OLD_METHODS:
            setattr(self, name, untraced(functools.partial(_call_old_method, weir, name)))
        for name, method in ("barrier", weir.barrier), (
                "monitored_barrier", weir.main.gloo.monitored_barrier):
            setattr(self, name, untraced(method))

    def getBackendName(self) -> str:
        return "weir"


def _call_old_method(weir: Any, name: str, *arguments: Any, **named: Any) -> Any:
    backend = weir.backend_of([*arguments, *named.values()]) or weir.main
    return getattr(backend, name)(*arguments, **named)


def operation_number(boxed: Any) -> int:
    """The ReduceOp that a kernel is given. 2.5's has no method that tells, so this looks inside.

    The operation is a byte that follows the pointer to the virtual functions and two 32-bit counts.
    """
    if _BOXED_OP_HAS_METHOD:
        number: int = boxed.op()
        return number
    capsule = boxed.capsule
    # A pybind11 object starts with a pointer to its C++ half, which here is a pointer too.
    op = ctypes.POINTER(ctypes.c_size_t).from_address(id(capsule) + object.__basicsize__)[0]
    return ctypes.c_uint8.from_address(
        op + ctypes.sizeof(ctypes.c_void_p) + 2 * ctypes.sizeof(ctypes.c_uint32)).value


_BOXED_OP_HAS_METHOD = HAS_KERNELS and "op" in torch.classes.c10d.ReduceOp()._method_names()


def live_groups() -> Any:
    """The process groups that have not been destroyed. 1.13 has no _world to keep them in."""
    return c10d._world.pg_map if hasattr(c10d, "_world") else c10d._pg_map


def takes_cpu_tensors(group: Any) -> bool:
    """In 1.13 a group does not list its devices."""
    if hasattr(group, "_device_types"):
        return torch.device("cpu") in group._device_types
    return bool(c10d.get_backend(group) != "nccl")
