"""By default no element's error depends on its neighbours: the backend and the hooks."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from neighbours import uneven
from groups import in_group, init, leave, same

VALUES = torch.from_numpy(uneven(1000))


def layer():
    """The gradient of its output is its input."""
    return nn.Linear(len(VALUES), 1, bias=False)


def assert_gradient_is_exact(model):
    model(VALUES).backward()
    same(model.module.weight.grad[0], VALUES)


@in_group
def backend(rank, size):
    for values in VALUES[:65], VALUES, VALUES.bfloat16():
        total = values.clone()
        dist.all_reduce(total)
        same(total, size * values)
        dist.reduce_scatter(total, [values] * size)
        same(total, size * values)
    sparse = VALUES.to_sparse()
    dist.all_reduce(sparse)
    same(sparse.to_dense(), size * VALUES)
    assert_gradient_is_exact(DistributedDataParallel(layer()))


def hooks():
    init("gloo")
    for make_state, hook in [(lambda model: pyweir.torch.HookState(), pyweir.torch.allreduce_hook),
                             (pyweir.torch.QuorumState, pyweir.torch.quorum_hook)]:
        model = DistributedDataParallel(layer())
        state = make_state(model)
        model.register_comm_hook(state, hook)
        assert_gradient_is_exact(model)
        assert state.stats().calls
        dist.barrier()
        state.close()
    del model, state

    module = layer()
    coded = pyweir.torch.CodedGradients(module, [0b0011, 0b0110, 0b1100, 0b1001])
    coded.compute(lambda partition: module(VALUES).sum())
    same(module.weight.grad[0], VALUES)
    dist.barrier()
    coded.close()
    del coded
    leave()
