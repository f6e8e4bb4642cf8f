"""Times PyTorch's collectives and training steps, in a group of Weir's and in one of Gloo's."""

import gc
import warnings
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

import pyweir.torch  # noqa: F401
from cases import Case, SMALL_CALLS, collectives, report, times_us, vector

# Gloo takes milliseconds for a small call when ranks outnumber the cores.
GLOO_SMALL_CALLS = 4
LAYERS, WIDTH, BATCH = 4, 700, 16


def collective(case, whole, group, is_gloo):
    """Gloo is given a sum for an average, which some of its versions lack."""
    op = getattr(dist.ReduceOp, "SUM" if is_gloo and case.op == "avg" else case.op.upper())
    part = whole[:len(whole) // group.size()].clone()
    return partial(*{"allreduce": (dist.all_reduce, whole, op),
                     "reduce": (dist.reduce, whole, 0, op),
                     "reduce-scatter": (dist.reduce_scatter_tensor, part, whole, op),
                     "allgather": (dist.all_gather_into_tensor, whole, part),
                     "broadcast": (dist.broadcast, whole, 0),
                     "barrier": (dist.barrier,)}[case.collective], group=group)


def step(case, group):
    torch.manual_seed(0)
    dtype = getattr(torch, case.type)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU())
                            for _ in range(LAYERS))).to(dtype)
    if case.collective == "DDP step":
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
    else:
        from torch.distributed.fsdp import fully_shard
        mesh = dist.DeviceMesh.from_group(group, "cpu")
        for module in *model, model:
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(group.rank())

    def call():
        optimizer.zero_grad()
        model(torch.randn(BATCH, WIDTH, dtype=dtype)).square().mean().backward()
        optimizer.step()

    # DDP makes its buckets anew in its second step, which is then the untimed one.
    call()
    return call


def maximum(array):
    dist.all_reduce(torch.from_numpy(array), dist.ReduceOp.MAX)
    return array


def main():
    warnings.filterwarnings("ignore", ".*deprecated")
    dist.init_process_group("weir")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    groups = {"gloo_us": dist.new_group(backend="gloo"), "torch_us": dist.group.WORLD}
    for case in collectives():
        if not hasattr(torch, case.type):
            continue
        values = torch.from_numpy(vector(case, rank, ranks).view("uint8"))
        values, times = values.view(getattr(torch, case.type)), {}
        whole = values.clone()
        for name, group in groups.items():
            is_gloo = name == "gloo_us"
            try:
                times[name] = times_us(
                    case, collective(case, whole, group, is_gloo), partial(dist.barrier, group),
                    partial(whole.copy_, values), GLOO_SMALL_CALLS if is_gloo else SMALL_CALLS)
            except (RuntimeError, TypeError):
                # Which types and collectives Gloo lacks depends on PyTorch's version.
                if not is_gloo:
                    raise
        report(case, rank, times, maximum)
    steps = [Case("DDP step")]
    if torch.__version__ >= "2.6":
        steps += [Case("DDP step", "bfloat16"), Case("FSDP step"), Case("FSDP step", "bfloat16")]
    for case in steps:
        if case.is_wanted:
            report(case, rank, {
                name: times_us(case, step(case, group), partial(dist.barrier, group))
                for name, group in groups.items()}, maximum)
    # A model that is the last to hold a Gloo group can deadlock as it frees that.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
