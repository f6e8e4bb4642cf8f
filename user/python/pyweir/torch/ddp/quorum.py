"""A DDP communication hook that goes ahead without the late ranks, and lets them catch up."""

from typing import Any

from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from ...handle import Coverage, coverage_of
from ...library import CCoverage
from ..compat import untraced
from .flat import new_flat, set_gradients
from .hook import HookBase, only_tensor

# DDP lays out its buckets anew before its second step, in a call that every rank must make.
_UNSKIPPABLE_STEPS = 2


class QuorumState(HookBase):
    """The state of quorum_hook, for one model. All its ranks make it together.

    Unless the model's backend is "weir", job replaces WEIR_JOB, and the timeout is in seconds.
    """

    def __init__(self, model: DistributedDataParallel, *, job: str | None = None,
                 timeout: float | None = None) -> None:
        _refuse_what_waits_for_all(model)
        super().__init__(model.process_group, job, timeout)
        self._warn_if_no_quorum()
        self._steps = 0
        self._buckets: list[tuple[list[Tensor], CCoverage]] = []

    def coverage(self) -> list[Coverage]:
        """Who is in each bucket of the last step. The list is empty without a quorum."""
        return [coverage_of(coverage) for _, coverage in self._buckets]

    def catch_up(self) -> bool:
        """If the others have finished this step, gives the model its gradients and returns True.

        The caller then skips the forward and backward passes, but not the optimizer's step.
        """
        if self._steps < _UNSKIPPABLE_STEPS or self.behind() < len(self._buckets):
            return False
        for parameters, coverage in self._buckets:
            flat = new_flat(parameters)
            self._collectives.catch_up(flat, coverage).wait()
            set_gradients(flat, parameters)
        return True

    @untraced
    def _average_bucket(self, bucket: GradBucket) -> Future[Tensor]:
        if not self.quorum:
            return self._average(bucket.buffer())
        if bucket.index() == 0:
            self._steps += 1
            self._buckets = []
        coverage = CCoverage()
        self._buckets.append((bucket.parameters(), coverage))
        return only_tensor(self._collectives.average_quorum(bucket.buffer(), coverage))


def quorum_hook(state: QuorumState, bucket: GradBucket) -> Future[Tensor]:
    """Averages the gradients of the ranks that are on time, and gives the result to all."""
    return state._average_bucket(bucket)


def _refuse_what_waits_for_all(model: Any) -> None:
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(f"the hook needs a DistributedDataParallel, not a {type(model).__name__}")
    tables = [one for one in model.modules() if isinstance(one, (nn.Embedding, nn.EmbeddingBag))]
    for setting, is_on in {
        "broadcast_buffers": model.broadcast_buffers and bool(list(model.buffers())),
        "find_unused_parameters": model.find_unused_parameters,
        "static_graph": model.static_graph,
        "sparse": any(table.sparse and table.weight.requires_grad for table in tables),
    }.items():
        if is_on:
            raise ValueError(f"with {setting}=True, DDP makes calls that wait for every rank; "
                             "turn it off, or use CodedGradients in place of DDP")
