"""DistributedDataParallel and FSDP, each beside the same training through Gloo."""

import contextlib
import copy
import functools
import gc
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from common import announce, await_event, wait_until
from groups import (assert_identical_on_all_ranks, calls, has_fallen_back, in_group, init, leave,
                    need_fully_shard, need_torch_2, same, weights)


def network(*middle):
    """Each rank's differs, until DDP broadcasts the first."""
    torch.manual_seed(dist.get_rank())
    return nn.Sequential(nn.Linear(20, 64), *middle, nn.Tanh(), nn.Linear(64, 20))


def train(model, steps=4, *, accumulate=1, batch=lambda: torch.randn(8, 20)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(100 + dist.get_rank())
    for _ in range(steps):
        optimizer.zero_grad()
        for left in reversed(range(accumulate)):
            with model.no_sync() if left else contextlib.nullcontext():
                model(batch()).float().square().mean().backward()
        optimizer.step()
        gc.collect(0)
    return model


def compare(module, run=train, tolerance=1e-5, **options):
    groups = None, dist.new_group(backend="gloo")
    ours, theirs = (run(DistributedDataParallel(copy.deepcopy(module), process_group=group,
                                                **options)) for group in groups)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=tolerance)
    assert_identical_on_all_ranks(weights(ours))


@in_group
def check_buffers(rank, size):
    module = network(nn.BatchNorm1d(64))
    module.register_buffer("nothing", torch.zeros(0))
    compare(module)
    compare(module, gradient_as_bucket_view=True, static_graph=True)

    # Gloo has nothing to compare with: before PyTorch 2 it cannot broadcast these.
    module.register_buffer("mask", torch.rand(100) > 0.5)
    assert_identical_on_all_ranks(train(DistributedDataParallel(module)).module.mask)


class Branches(nn.Module):
    """Each rank takes a branch of its own, and none takes the last."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(network() for _ in range(dist.get_world_size() + 1))

    def forward(self, batch):
        return self.branches[dist.get_rank()](batch)


@in_group
def check_find_unused_parameters(rank, size):
    def run(model):
        train(model)
        assert all(one.grad is None for one in model.module.branches[-1].parameters())
        return model

    compare(Branches(), run, find_unused_parameters=True, bucket_cap_mb=0.001)


@in_group
def check_no_sync(rank, size):
    compare(network(), lambda model: train(model, accumulate=3))
    model = train(DistributedDataParallel(network()))
    before = calls()
    train(model, 1, accumulate=3)
    assert calls() == before + 1


@in_group
def check_uneven_inputs(rank, size):
    def run(model):
        with model.join(divide_by_initial_world_size=False):
            return train(model, 2 + rank)

    compare(network(), run)


@in_group
def check_sparse_gradients(rank, size):
    for table in nn.Embedding(50, 20, sparse=True), nn.EmbeddingBag(50, 20, sparse=True):
        compare(nn.Sequential(table, network()),
                lambda model: train(model, accumulate=2, batch=lambda: torch.randint(50, [8, 3])))


@in_group
def check_16_bit_gradients(rank, size):
    def compressed(model):
        model.register_comm_hook(model.process_group, default_hooks.fp16_compress_hook)
        return train(model)

    compare(network(), compressed, tolerance=1e-3)
    model = train(DistributedDataParallel(network().bfloat16()),
                  batch=lambda: torch.randn(8, 20).bfloat16())
    assert_identical_on_all_ranks(weights(model))
    exact = train(DistributedDataParallel(network()))
    torch.testing.assert_close(weights(model).float(), weights(exact), rtol=0, atol=0.01)


@in_group
def check_power_sgd(rank, size):
    """Its callbacks make calls, while backward goes on to the next buckets at each rank's own pace.

    The right value is Gloo's when every bucket is finished before the next.
    """
    def run(model):
        def paced(state, bucket):
            future = powerSGD_hook.powerSGD_hook(state, bucket)
            if model.process_group is not dist.group.WORLD:
                future.wait()
            elif bucket.index() % size == rank:
                time.sleep(0.005)
            return future

        state = powerSGD_hook.PowerSGDState(model.process_group, start_powerSGD_iter=2)
        model.register_comm_hook(state, paced)
        return train(model)

    compare(nn.Sequential(network(), network()), run, bucket_cap_mb=0.004)


@in_group
def check_on_a_subgroup(rank, size):
    group = dist.new_group([0, 2])
    if rank != 1:
        own = weights(train(DistributedDataParallel(network(), process_group=group)))
        both = [torch.zeros_like(own) for _ in range(2)]
        dist.all_gather(both, own, group)
        same(*both)


@in_group
def check_communication_overlaps_backward(rank, size):
    """The last layer's bucket neither holds up backward, nor waits for it to end."""
    module = nn.Sequential(network(), nn.Linear(20, 600), nn.Linear(600, 600))
    model = train(DistributedDataParallel(module, bucket_cap_mb=1))

    def in_mid_backward(gradient):
        if rank == 0:
            assert calls() == before
            announce("past the first bucket")
        wait_until(lambda: calls() > before)

    before = calls()
    batch = torch.randn(8, 20, requires_grad=True)
    module[0][0].weight.register_hook(in_mid_backward)
    loss = model(batch).sum()
    if rank:
        await_event("past the first bucket")
    loss.backward()


def check_the_hook():
    init("gloo")
    state = pyweir.torch.HookState()
    module = nn.Sequential(nn.Embedding(50, 20, sparse=True), network())
    hooked, plain = (DistributedDataParallel(copy.deepcopy(module)) for _ in range(2))
    hooked.register_comm_hook(state, pyweir.torch.allreduce_hook)
    for model in hooked, plain:
        train(model, batch=lambda: torch.randint(50, [8]))
    torch.testing.assert_close(weights(hooked), weights(plain), rtol=0, atol=1e-5)
    assert_identical_on_all_ranks(weights(hooked))
    assert state.stats() is None if has_fallen_back() else state.stats().calls == 4 * (1 + 3)
    same(weights(copy.deepcopy(hooked)), weights(hooked))
    state.close()
    del hooked, plain, model
    leave()


def check_a_weir_group_in_a_gloo_world():
    rank, _ = init("gloo")
    group = dist.new_group([1, 2], backend="weir")
    if rank:
        train(DistributedDataParallel(network(), process_group=group))
        assert calls(group) > 4
    leave()


def compare_sharded(shard, whole):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 65), nn.Tanh(), nn.Linear(65, 20))
    plain = train(DistributedDataParallel(copy.deepcopy(module),
                                          process_group=dist.new_group(backend="gloo")))
    torch.testing.assert_close(whole(train(shard(module))), weights(plain), rtol=0, atol=1e-5)


def fully_shard_over(*shape, then=lambda module: module):
    need_fully_shard()
    from torch.distributed.fsdp import fully_shard

    names = ("replicate", "shard")[-len(shape):]
    mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=names)

    def shard(module):
        for part in module[0], module[2], module:
            fully_shard(part, mesh=mesh)
        return then(module)

    compare_sharded(shard, lambda model: torch.cat(
        [one.detach().full_tensor().flatten() for one in model.parameters()]))
    assert all(calls(mesh.get_group(name)) >= 8 for name in names)


@in_group
def check_fully_shard(rank, size):
    fully_shard_over(size)


@in_group
def hybrid_shard(rank, size):
    fully_shard_over(2, size // 2)


def the_fsdp_wrapper(**options):
    """The arguments for compare_sharded()."""
    need_torch_2()
    from torch.distributed.fsdp import FullyShardedDataParallel

    def whole(model):
        with FullyShardedDataParallel.summon_full_params(model):
            return weights(model)

    return functools.partial(FullyShardedDataParallel, device_id=torch.device("cpu"),
                             **options), whole


@in_group
def check_the_fsdp_wrapper(rank, size):
    compare_sharded(*the_fsdp_wrapper())
    assert calls() >= 8
