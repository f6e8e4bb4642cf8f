"""CUDA tensors. The ranks share a GPU if they must, except where NCCL is used."""

import copy

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from collectives import reduce_each_way
from common import own_rank, skip
from ddp import network, train
from worlds import assert_identical_on_all_ranks, calls, everyone, init, same, weights

# Enough that a copy which ignored the stream's order would come first.
DELAY_CYCLES = 500_000_000


def start(backend="weir", gpus=1):
    if not torch.cuda.is_available() or torch.cuda.device_count() < gpus:
        skip("needs a GPU" if gpus == 1 else f"needs {gpus} GPUs")
    torch.cuda.set_device(own_rank() % torch.cuda.device_count())
    return init(backend)


def check_collectives():
    rank, size = start()
    for dtype in torch.float32, torch.bfloat16, torch.int64:
        for length in 0, 1000:
            inputs = everyone(dtype, size, length).cuda()
            reduce_each_way(inputs, "SUM", inputs.sum(0))
            gathered, own = torch.zeros_like(inputs), inputs[rank].t().contiguous().t()
            dist.all_gather(list(gathered), own)
            dist.broadcast(own, 1)
            same(gathered, inputs)
            same(own, inputs[1])
    assert calls() == 36


def check_stream_order():
    rank, size = start()
    on_gpu, on_cpu = torch.zeros(1_000_000, device="cuda"), torch.ones(7)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        if rank == 0:
            torch.cuda._sleep(DELAY_CYCLES)
        on_gpu.fill_(1)
        work = dist.all_reduce(on_gpu, async_op=True)
    dist.all_reduce(on_cpu)
    work.wait()
    assert (on_gpu == size).all() and (on_cpu == size).all()


def compare_with_the_cpu(hook=None, state=None, tolerance=1e-4):
    module = network()
    plain = train(DistributedDataParallel(copy.deepcopy(module)))
    model = DistributedDataParallel(module.cuda(), device_ids=[torch.cuda.current_device()])
    if hook:
        model.register_comm_hook(state, hook)
    train(model, batch=lambda: torch.randn(8, 20).cuda())
    torch.testing.assert_close(weights(model), weights(plain), rtol=0, atol=tolerance)
    assert_identical_on_all_ranks(weights(model))


def check_ddp():
    start()
    compare_with_the_cpu()
    compare_with_the_cpu(default_hooks.fp16_compress_hook, tolerance=1e-3)


def check_the_hook():
    start("gloo")
    state = pyweir.torch.HookState()
    compare_with_the_cpu(pyweir.torch.allreduce_hook, state)
    assert state.stats().calls == 4


def check_what_goes_to_nccl():
    rank, size = start(gpus=2)
    inputs = everyone(torch.float32, size, 10, limit=2).cuda()
    got = torch.zeros_like(inputs[0])
    dist.all_to_all_single(got, inputs[rank])
    same(got, inputs[:, rank])
    reduce_each_way(inputs, "PRODUCT", inputs.prod(0))
    assert calls() == 0
