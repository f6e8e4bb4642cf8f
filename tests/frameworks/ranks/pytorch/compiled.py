"""torch.compile, with the backend that COMPILER names. Compiling is slow, so this is one launch."""

import copy
import os

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch._dynamo.utils import orig_code_map
from torch.nn.parallel import DistributedDataParallel

import pyweir
from ddp import compare_sharded, fully_shard_over, network, the_fsdp_wrapper, train
from groups import calls, everyone, has_fallen_back, in_group, same, weights


def compiled(function, **options):
    return torch.compile(function, backend=os.environ["COMPILER"], **options)


def ddp():
    """DDP rebuilds its buckets in the second step, with a broadcast from inside compiled code."""
    module = network(nn.BatchNorm1d(64))
    plain = train(DistributedDataParallel(copy.deepcopy(module)))
    model = train(compiled(DistributedDataParallel(module)))
    torch.testing.assert_close(weights(model), weights(plain), rtol=0, atol=1e-5)


def between_graphs(own):
    own = own * 2
    dist.broadcast(own, 1)
    work = dist.all_reduce(own, async_op=True)
    doubled = work.get_future().then(lambda done: done.value()[0] * 2)
    work.wait()
    return own + doubled.wait()


def in_one_graph(own, group):
    total = own * dist.get_world_size(group)
    dist.all_reduce(total, dist.ReduceOp.MAX, group)
    return functional.all_gather_tensor(total, 0, group) + 1


def collectives(rank, size):
    inputs = everyone(torch.float32, 10)
    for _ in range(2):
        same(compiled(between_graphs)(inputs[rank]), 6 * size * inputs[1])
        same(compiled(in_one_graph, fullgraph=True)(inputs[rank], dist.group.WORLD),
             (size * inputs.amax(0) + 1).repeat(size))
    assert has_fallen_back() or calls() == 2 * 4


def assert_that_none_of_weir_was_compiled():
    files = {code.co_filename for code in orig_code_map.values.values()}
    assert files and not [one for one in files if one.startswith(pyweir.__path__[0])], files


@in_group
def ddp_and_collectives(rank, size):
    collectives(rank, size)
    ddp()
    assert_that_none_of_weir_was_compiled()


@in_group
def fsdp_1(rank, size):
    shard, whole = the_fsdp_wrapper(use_orig_params=True)
    compare_sharded(lambda module: compiled(shard(module)), whole)


@in_group
def fsdp_2(rank, size):
    fully_shard_over(size, then=compiled)
