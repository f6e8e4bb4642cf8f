"""What only older versions of PyTorch need. Each part says which versions those are."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

# PyTorch's private functions differ between versions, and few are typed.
c10d: Any = dist.distributed_c10d

# PyTorch 2 warns unless told whether to check a new sparse tensor. 1.13 has no such argument.
UNCHECKED: dict[str, Any] = {"check_invariants": False} if torch.__version__ >= "2" else {}


def register_backend(name: str, create: Callable[..., Any], devices: list[str]) -> None:
    """In 1.13 a backend does not list its devices."""
    takes_devices = "devices" in inspect.signature(c10d.Backend.register_backend).parameters
    c10d.Backend.register_backend(name, create, extended_api=True,
                                  **({"devices": devices} if takes_devices else {}))


def live_groups() -> Any:
    """The process groups that have not been destroyed. 1.13 has no _world to keep them in."""
    return c10d._world.pg_map if hasattr(c10d, "_world") else c10d._pg_map


def takes_cpu_tensors(group: Any) -> bool:
    """In 1.13 a group does not list its devices."""
    if hasattr(group, "_device_types"):
        return torch.device("cpu") in group._device_types
    return bool(c10d.get_backend(group) != "nccl")


def after_destroy_unless_shut_down(then: Callable[[], None]) -> None:
    """Before 2.7, destroy_process_group() only forgets a group, and does not shut it down."""
    if hasattr(c10d.ProcessGroup, "shutdown"):
        return
    destroy = c10d.destroy_process_group

    @functools.wraps(destroy)
    def destroy_process_group(group: Any = None) -> None:
        destroy(group)
        then()

    for module in dist, c10d:
        setattr(module, "destroy_process_group", destroy_process_group)
