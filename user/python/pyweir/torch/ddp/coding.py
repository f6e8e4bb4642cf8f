"""Gradient coding: several ranks compute each partition's gradient, and the first one counts."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch._C._distributed_c10d import ProcessGroup

from ...handle import Coverage, coverage_of
from ...library import CCoverage
from ...partitions import count_partitions, members, share_out
from .flat import new_flat, set_gradients, views
from ..compat import c10d
from .hook import HookBase

# Gives the mean loss of a partition's batch.
LossOf = Callable[[int], Tensor]


class CodedGradients(HookBase):
    """Takes DDP's place, which cannot keep a rank's partitions apart. All ranks make it together.

    The placement has each rank's mask of partitions. As in DDP, the module starts out as the first
    rank's. Unless the backend is "weir", job replaces WEIR_JOB, and the timeout is in seconds.
    """

    def __init__(self, module: nn.Module, placement: Sequence[int],
                 process_group: ProcessGroup | None = None, *, job: str | None = None,
                 timeout: float | None = None) -> None:
        self._partitions = count_partitions(placement)
        self._parameters = _trainable(module)
        super().__init__(process_group, job, timeout)
        if problem := self._disagreement(placement):
            self.close()
            raise ValueError(problem)
        self._warn_if_no_quorum()
        self._copy_first_rank(module)
        self._shares = share_out(placement)
        # Without a quorum every rank is waited for, and a second copy would be computed in vain.
        rank = self._group.rank()
        own = members(placement[rank]) if self.quorum else self._shares[rank]
        self._own = {partition: new_flat(self._parameters) for partition in own}
        self._result = new_flat(self._parameters)

    def compute(self, loss_of: LossOf) -> Coverage:
        """Sets each parameter's grad to the average over the partitions that arrive in time.

        It calls loss_of for each of this rank's partitions, but stops as soon as the other ranks
        have gone ahead. Either way, every rank gets the same gradients.
        """
        if not self._differentiate(loss_of):
            coverage = self._catch_up()
        elif self.quorum:
            coverage = self._average_arrivals()
        else:
            coverage = self._average_all()
        set_gradients(self._result, self._parameters)
        return coverage

    def _differentiate(self, loss_of: LossOf) -> bool:
        for partition, flat in self._own.items():
            if self.behind():
                return False
            gradients = torch.autograd.grad(loss_of(partition), self._parameters, allow_unused=True)
            for view, gradient in zip(views(flat, self._parameters), gradients):
                if gradient is None:
                    view.zero_()
                elif gradient.is_sparse:
                    view.zero_().add_(gradient)
                else:
                    view.copy_(gradient)
        return True

    def _catch_up(self) -> Coverage:
        coverage = CCoverage()
        self._collectives.catch_up(self._result, coverage).wait()
        return coverage_of(coverage)

    def _average_arrivals(self) -> Coverage:
        coverage = CCoverage()
        partitions = [self._own.get(partition) for partition in range(self._partitions)]
        self._collectives.average_coded(partitions, self._result, coverage).wait()
        return coverage_of(coverage)

    def _average_all(self) -> Coverage:
        self._result.zero_()
        for flat in self._own.values():
            self._result.add_(flat, alpha=self._group.size() / self._partitions)
        self._average(self._result).wait()
        return Coverage(frozenset(rank for rank, share in enumerate(self._shares) if share),
                        frozenset(range(self._partitions)), frozenset(self._own))

    def _disagreement(self, placement: Sequence[int]) -> str | None:
        terms = [int(mask) for mask in placement], [tuple(one.shape) for one in self._parameters]
        own = torch.tensor(list(hashlib.sha256(repr(terms).encode()).digest()), dtype=torch.uint8)
        first, *others = self._gather(own)
        for rank, digest in enumerate(others, 1):
            if not torch.equal(digest, first):
                return f"ranks 0 and {rank} differ in their placement or parameters"
        if len(placement) != self._group.size():
            return f"{self._group.size()} ranks need as many masks, not {len(placement)}"
        return None

    def _copy_first_rank(self, module: nn.Module) -> None:
        for tensor in *module.parameters(), *module.buffers():
            copy = tensor.detach().contiguous()
            self._group.broadcast([copy], c10d.BroadcastOptions()).wait()
            tensor.detach().copy_(copy)


class PartitionSampler:
    """Cuts a data set into partitions, and draws each one's batch for any step.

    Of n partitions, p has examples p, p + n and so on, and goes through them in a new order in
    each epoch. A batch depends on nothing but the arguments, so all ranks that hold a partition
    draw the same, and a step that is skipped costs nothing. An epoch leaves out the few examples
    that fill no batch.
    """

    def __init__(self, examples: int, batch_size: int, placement: Sequence[int],
                 seed: int = 0) -> None:
        self.partitions = count_partitions(placement)
        if not 0 < batch_size <= examples // self.partitions:
            raise ValueError(f"cannot draw batches of {batch_size} from {examples} examples in "
                             f"{self.partitions} partitions")
        self.steps_per_epoch = examples // self.partitions // batch_size
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self._orders: dict[int, tuple[int, Tensor]] = {}

    def batch(self, step: int, partition: int) -> Tensor:
        """The indices of its examples in the data set."""
        if step < 0 or not 0 <= partition < self.partitions:
            raise ValueError(f"there is no step {step} of partition {partition}: steps go from 0, "
                             f"and partitions from 0 to {self.partitions - 1}")
        epoch, number = divmod(step, self.steps_per_epoch)
        return self._order(partition, epoch).narrow(0, number * self._batch_size, self._batch_size)

    def _order(self, partition: int, epoch: int) -> Tensor:
        if partition not in self._orders or self._orders[partition][0] != epoch:
            random = np.random.default_rng([self._seed, partition, epoch])
            order = random.permutation(np.arange(partition, self._examples, self.partitions))
            self._orders[partition] = epoch, torch.from_numpy(order)
        return self._orders[partition][1]


def _trainable(module: nn.Module) -> list[Tensor]:
    parameters: list[Tensor] = [one for one in module.parameters() if one.requires_grad]
    kinds = sorted({f"{one.dtype} on {one.device}" for one in parameters})
    if len(kinds) != 1:
        raise ValueError("the module needs trainable parameters of one type on one device, but has "
                         + (" and ".join(kinds) or "none"))
    return parameters
