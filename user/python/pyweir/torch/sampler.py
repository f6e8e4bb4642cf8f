"""Batches for gradient coding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..partitions import count_partitions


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
