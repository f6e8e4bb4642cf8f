"""A DDP communication hook, for jobs that stay on another backend."""

from torch import Tensor
from torch._C._distributed_c10d import GradBucket, ProcessGroup
from torch.futures import Future

from .group import WeirProcessGroup
from .compat import c10d
from .hook_base import HookBase


class HookState(HookBase):
    """A place in the middlebox's job, for all ranks of DDP's group to make together.

    Several models may share one. The timeout is in seconds; job replaces WEIR_JOB.
    """

    def __init__(self, process_group: ProcessGroup | None = None, *, job: str | None = None,
                 timeout: float | None = None) -> None:
        if isinstance(process_group or c10d._get_default_group(), WeirProcessGroup):
            raise ValueError('a group whose backend is "weir" needs no hook')
        super().__init__(process_group, job, timeout)


def allreduce_hook(state: HookState, bucket: GradBucket) -> Future[Tensor]:
    """Averages gradients through the middlebox: model.register_comm_hook(state, allreduce_hook)."""
    return state._average(bucket.buffer())
