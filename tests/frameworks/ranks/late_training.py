"""Training with late ranks: four ranks on the backend in BACKEND, of which a sum needs three."""

import copy
import functools
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import pyweir
from common import announce, await_event, raises, wait_until
from pyweir.torch import CodedGradients, HookState, PartitionSampler, QuorumState, quorum_hook
from groups import assert_identical_on_all_ranks, init, leave, same, weights

STEPS = 12
# A rank sleeps through these steps of the others'.
ABSENCES = {1: range(3, 6), 2: range(8, 10)}


def on_backend(check):
    @functools.wraps(check)
    def run():
        check(init(os.environ["BACKEND"])[0])
        leave()

    return run


def network():
    """DDP gives it two buckets, and one weight is not in the usual order."""
    torch.manual_seed(dist.get_rank())
    module = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(36, 600), nn.Tanh(),
                           nn.Linear(600, 600))
    return module.to(memory_format=torch.channels_last)


def loss(model, step, partition):
    random = torch.Generator().manual_seed(100 * step + partition)
    return model(torch.randn(5, 3, 4, 4, generator=random)).square().mean()


def train(module, set_gradients, steps_behind):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
    absence = ABSENCES.get(dist.get_rank(), [])
    for step in range(STEPS):
        if step in absence:
            wait_until(lambda: steps_behind() >= absence.stop - step)
        set_gradients(step)
        optimizer.step()
    assert_identical_on_all_ranks(weights(module)[::50])


def assert_exact(module, step, partitions):
    exact = torch.autograd.grad(sum(loss(module, step, one) for one in partitions)
                                / len(partitions), list(module.parameters()))
    torch.testing.assert_close([one.grad for one in module.parameters()], list(exact),
                               rtol=0, atol=1e-6)


def train_with_the_hook(rank, **options):
    module = network()
    model = DistributedDataParallel(module, bucket_cap_mb=1, **options)
    state = QuorumState(model)
    model.register_comm_hook(state, quorum_hook)

    def set_gradients(step):
        skipped = state.catch_up()
        if not skipped:
            module.zero_grad()
            loss(model, step, rank).backward()
        for late, absence in ABSENCES.items():
            if step in absence:
                assert skipped == (rank == late)
                assert [one.contributors for one in state.coverage()] == [{0, 1, 2, 3} - {late}] * 2
                assert_exact(module, step, {0, 1, 2, 3} - {late})

    train(module, set_gradients, lambda: state.behind() // 2)
    dist.barrier()
    state.close()


@on_backend
def check_the_quorum_hook(rank):
    train_with_the_hook(rank)


@on_backend
def check_the_quorum_hook_with_bucket_views(rank):
    train_with_the_hook(rank, gradient_as_bucket_view=True)


@on_backend
def check_coding_gives_the_exact_gradient(rank):
    module = network()
    gradients = CodedGradients(module, pyweir.cyclic_repetition(4, 2))

    def set_gradients(step):
        computed = []
        coverage = gradients.compute(lambda one: computed.append(one) or loss(module, step, one))
        assert coverage.partitions == {0, 1, 2, 3} and coverage.granted <= set(computed)
        assert not computed or step not in ABSENCES.get(rank, [])
        assert_exact(module, step, range(4))

    train(module, set_gradients, gradients.behind)


@on_backend
def check_coding_with_a_partition_missing(rank):
    module = nn.ModuleList([nn.Embedding(5, 2, sparse=True), nn.Linear(1, 1)])
    gradients = CodedGradients(module, [0b00011, 0b00110, 0b00101, 0b11000])
    if rank == 3:
        await_event("done")
    coverage = gradients.compute(lambda one: 3 * module[0](torch.tensor([one])).sum())
    announce("done")
    assert coverage.partitions == {0, 1, 2}
    same(module[0].weight.grad, torch.tensor([[1., 1]] * 3 + [[0, 0]] * 2))
    same(module[1].weight.grad, torch.zeros(1, 1))


@on_backend
def check_other_calls_wait_for_every_rank(rank):
    state = HookState() if os.environ["BACKEND"] == "gloo" else None
    for tensor in torch.ones(1000), torch.ones(1000).to_sparse():
        time.sleep(0.05 * (rank == 0))
        tensor *= rank
        state._average(tensor).wait() if state else dist.all_reduce(tensor, dist.ReduceOp.AVG)
        same(tensor.to_dense(), torch.full([1000], 1.5))


@on_backend
def check_what_is_refused(rank):
    for module, options, words in (
            (nn.BatchNorm1d(2), {}, "broadcast_buffers"),
            (nn.Embedding(2, 2, sparse=True), {}, "sparse"),
            (nn.Linear(2, 2), {"find_unused_parameters": True}, "find_unused_parameters"),
            (nn.Linear(2, 2), {"static_graph": True}, "static_graph")):
        with raises(ValueError, words):
            QuorumState(DistributedDataParallel(module, **options))
    with raises(ValueError, "one type"):
        CodedGradients(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).double()), [1] * 4)
    with raises(ValueError, "ranks 0 and 2 differ"):
        CodedGradients(nn.Linear(2, 2), pyweir.cyclic_repetition(4, 1 + (rank == 2)))
    with raises(ValueError, "as many masks"):
        CodedGradients(nn.Linear(2, 2), [1, 2])


@on_backend
def wait_for_all(rank):
    coded = network()
    gradients = CodedGradients(coded, [0b0111, 0b1110, 0b0001, 0b1000])
    hooked = copy.deepcopy(coded)
    model = DistributedDataParallel(hooked)
    state = QuorumState(model)
    model.register_comm_hook(state, quorum_hook)
    for step in range(3):
        assert len(gradients.compute(lambda one: loss(coded, step, one)).partitions) == 4
        assert not state.catch_up()
        hooked.zero_grad()
        loss(model, step, rank).backward()
        for module in coded, hooked:
            assert_exact(module, step, range(4))


def sample():
    placement = pyweir.cyclic_repetition(4, 2)
    sampler, other = (PartitionSampler(103, 5, placement, seed=7) for _ in range(2))
    assert sampler.steps_per_epoch == 5
    epochs = [torch.cat([sampler.batch(step, one) for step in steps for one in range(4)])
              for steps in (range(5), range(5, 10))]
    assert all(len(set(epoch.tolist())) == 100 and epoch.max() < 103 for epoch in epochs)
    assert not torch.equal(*epochs)
    for step in 10**9, 3:
        same(other.batch(step, 2), sampler.batch(step, 2))
        same(other.batch(step, 2) % 4, torch.full([5], 2))
    with raises(ValueError, "batches of 26"):
        PartitionSampler(103, 26, placement)
    with raises(ValueError, "partition 4"):
        sampler.batch(0, 4)
