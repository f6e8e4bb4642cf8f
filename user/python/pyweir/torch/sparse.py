"""A sparse COO tensor as rows of a table: its sparse dimensions make the id, the rest the row."""

import math

import torch
from torch import Tensor

from ..handle import Rows
from .compat import UNCHECKED


def table_shape(tensor: Tensor) -> tuple[int, int]:
    split = tensor.sparse_dim()
    return math.prod(tensor.shape[:split]), math.prod(tensor.shape[split:])


def rows_of(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The ids, each just once, and their values, on the host. For a GPU, this waits."""
    tensor = tensor.detach().coalesce().cpu()
    ids = tensor.indices().new_zeros(tensor.indices().shape[1])
    for length, index in zip(tensor.shape, tensor.indices()):
        ids = ids * length + index
    return ids, tensor.values()


def store_rows(rows: Rows, target: Tensor) -> None:
    split = target.sparse_dim()
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        ids = _from_buffer(rows.ids(), torch.int64)
        indices = ids.new_empty(split, rows.count)
        for dimension in reversed(range(split)):
            indices[dimension] = ids % target.shape[dimension]
            ids = ids.div(target.shape[dimension], rounding_mode="floor")
        values = _from_buffer(rows.values(), target.dtype).view(rows.count, *target.shape[split:])
        result = torch.sparse_coo_tensor(indices, values, target.shape, device="cpu", **UNCHECKED)
        target.copy_(result._coalesced_(True))


def _from_buffer(buffer: memoryview, dtype: torch.dtype) -> Tensor:
    if not buffer.nbytes:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(buffer, dtype=dtype)
