"""Parameters' gradients, end to end in one tensor, as in DDP's buckets."""

from collections.abc import Sequence

import torch
from torch import Tensor


def new_flat(parameters: Sequence[Tensor]) -> Tensor:
    return parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))


def views(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Each keeps its parameter's order in memory, such as channels last."""
    parts = torch.split(flat, [parameter.numel() for parameter in parameters])
    return [part.as_strided(parameter.shape, parameter.stride()) if _is_dense(parameter)
            else part.view(parameter.shape) for part, parameter in zip(parts, parameters)]


def set_gradients(flat: Tensor, parameters: Sequence[Tensor]) -> None:
    for parameter, view in zip(parameters, views(flat, parameters)):
        parameter.grad = view


def _is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill their memory, in whatever order."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return torch.permute(tensor.detach(), order).is_contiguous()
