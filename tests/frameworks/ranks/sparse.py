"""Sparse COO tensors through the middlebox."""

import torch
import torch.distributed as dist

from common import raises, rank_0_first
from groups import calls, in_group, same


def scattered(shape, sparse_dim, count, dtype=torch.float32):
    """With its indices in no order, and some of them twice."""
    torch.manual_seed(dist.get_rank())
    indices = torch.stack([torch.randint(length, [count]) for length in shape[:sparse_dim]])
    values = (100 * torch.randn(count, *shape[sparse_dim:])).to(dtype)
    return torch.sparse_coo_tensor(indices, values, shape)


@in_group
def check_results_equal_the_dense_ones(rank, size):
    for dtype in torch.float32, torch.bfloat16, torch.int64:
        for shape, sparse_dim in ([300, 20], 1), ([30, 40], 2), ([7, 9, 2, 3], 2), ([5], 1):
            for op, count in (dist.ReduceOp.SUM, 25 * rank), (dist.ReduceOp.AVG, 0):
                sparse = scattered(shape, sparse_dim, count or 9, dtype)
                dense, before = sparse.coalesce().to_dense(), calls()
                dist.all_reduce(sparse, op)
                assert calls() > before and sparse.is_coalesced()
                dist.all_reduce(dense, op)
                same(sparse.to_dense(), dense)


@in_group
def check_empty_and_huge_tables(rank, size):
    empty = scattered([10, 4], 1, 0)
    dist.all_reduce(empty)
    same(empty.to_dense(), torch.zeros(10, 4))
    huge = torch.sparse_coo_tensor([[2**40 + rank]], torch.ones(1, 8), [2**41, 8])
    dist.all_reduce(huge)
    same(huge.indices(), 2**40 + torch.arange(size)[None])
    same(huge.values(), torch.ones(size, 8))


@in_group
def check_a_sparse_call_returns_at_once_and_keeps_its_turn(rank, size):
    tensors = [torch.ones(3), torch.ones(3).to_sparse(), torch.ones(4)]
    with rank_0_first("started"):
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for work, tensor in zip(works, tensors):
        work.wait()
        same(tensor.to_dense(), torch.full(tensor.shape, float(size)))


@in_group
def check_tables_that_differ(rank, size):
    with raises(RuntimeError, "disagree on the table's size: some have 10, and some 12"):
        dist.all_reduce(scattered([10 + rank, 4], 1, 3))
    with raises(ValueError, "no operation 'product'"):
        dist.all_reduce(scattered([10, 4], 1, 3), dist.ReduceOp.PRODUCT)
