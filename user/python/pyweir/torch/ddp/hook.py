"""A DDP communication hook for jobs that stay on another backend, and all hooks' way to a box."""

import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._distributed_c10d import GradBucket, ProcessGroup
from torch.futures import Future

from ...handle import Handle, Precision, Stats
from .. import patches
from ..collectives import Collectives
from ..compat import c10d, takes_cpu_tensors, untraced
from ..engines import OPS
from ..group import weir_group
from ..joining import join_seconds, join_together
from ..recorder import Recorder
from ..work import WeirWork

AnyHook = TypeVar("AnyHook", bound="HookBase")


class HookBase:
    """Joins the box's job. All ranks of a group must make it together.

    A group whose backend is "weir" has joined already, and its communicator is used. Otherwise job
    replaces WEIR_JOB, and the timeout is in seconds.
    """

    def __init__(self, process_group: ProcessGroup | None, job: str | None,
                 timeout: float | None) -> None:
        self._group = process_group or c10d._get_default_group()
        if weir := weir_group(self._group):
            if job is not None or timeout is not None:
                raise ValueError('a group whose backend is "weir" has its own job and timeout')
            self._handle, self._collectives = weir.main.handle, weir.main.collectives
            return
        rank, size = self._group.rank(), self._group.size()
        self._handle, _ = join_together(
            lambda launch: Handle.open(job=job, rank=rank, size=size, timeout=timeout,
                                       join_timeout=join_seconds(), launch=launch.name,
                                       host_ranks=launch.host_ranks),
            rank, self._gather, "the hook", "DDP's own backend")
        patches.install()
        recorder = Recorder(getattr(self._group, "group_name", ""),
                            getattr(self._group, "group_desc", ""),
                            [c10d.get_global_rank(self._group, one) for one in range(size)])
        self._collectives = Collectives(rank, size, recorder, self._handle)

    def __deepcopy__(self: AnyHook, memo: object) -> AnyHook:
        """PyTorch 2 copies a hook's state along with a model, but a rank has one place in a job."""
        return self

    @property
    def quorum(self) -> int:
        """The job's quorum. It is 0 if there is none, and after a fallback."""
        return self._handle.quorum if self._handle else 0

    def stats(self) -> Stats | None:
        """What has been sent through the middlebox; None after a fallback."""
        return self._handle.stats() if self._handle else None

    def set_precision(self, precision: Precision) -> None:
        self._collectives.set_precision(precision)

    def close(self) -> None:
        """Leaves the job, as the end of the process does, unless the group had joined it."""
        if not weir_group(self._group):
            self._collectives.close()

    @untraced
    def _average(self, gradients: Tensor) -> Future[Tensor]:
        """In place, over all ranks."""
        if self._handle:
            work = self._collectives.allreduce([gradients], OPS["avg"])
        else:
            work = c10d.all_reduce(gradients.div_(self._group.size()), group=self._group,
                                   async_op=True)
        return only_tensor(work)

    def behind(self) -> int:
        """How many calls have gone ahead that this rank has yet to make."""
        return self._handle.behind() if self._handle else 0

    def _warn_if_no_quorum(self) -> None:
        if self._handle and not self.quorum and self._group.rank() == 0:
            warnings.warn("each step will wait for every rank, since the job has no quorum or the "
                          "group is only part of it; see weir job add --quorum", RuntimeWarning,
                          stacklevel=3)

    def _gather(self, own: Tensor) -> list[Tensor]:
        if not takes_cpu_tensors(self._group):
            own = own.cuda()
        parts = [torch.empty_like(own) for _ in range(self._group.size())]
        c10d.all_gather(parts, own, group=self._group)
        return parts


class HookState(HookBase):
    """A place in the middlebox's job, for all ranks of DDP's group to make together.

    Several models may share one. The timeout is in seconds; job replaces WEIR_JOB.
    """

    def __init__(self, process_group: ProcessGroup | None = None, *, job: str | None = None,
                 timeout: float | None = None) -> None:
        if weir_group(process_group):
            raise ValueError('a group whose backend is "weir" needs no hook')
        super().__init__(process_group, job, timeout)


def allreduce_hook(state: HookState, bucket: GradBucket) -> Future[Tensor]:
    """Averages gradients through the middlebox: model.register_comm_hook(state, allreduce_hook)."""
    return state._average(bucket.buffer())


def only_tensor(work: Any) -> Future[Tensor]:
    tensors = work.unordered_future() if isinstance(work, WeirWork) else work.get_future()
    future: Future[Tensor] = tensors.then(lambda done: done.value()[0])
    return future
