"""CUDA tensors. The ranks share a GPU if they must, except where NCCL is used."""

import contextlib
import copy
import ctypes
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from collectives import FLOATS, INTEGERS, reduce_each_way, split_and_join
from common import own_rank, raises, rank_0_first, skip, wait_until
from ddp import compare, network, train
from devices import cross_over, save_while_training
from works import chain_calls
from groups import (assert_identical_on_all_ranks, calls, everyone, init, need_fully_shard,
                    need_torch_2, same, sum_ones, weights)

# Enough that a copy which ignored the stream's order would come first.
DELAY_CYCLES = 200_000_000


def start(backend="weir", gpus=1):
    if not torch.cuda.is_available() or torch.cuda.device_count() < gpus:
        skip("needs a GPU" if gpus == 1 else f"needs {gpus} GPUs")
    torch.cuda.set_device(own_rank() % torch.cuda.device_count())
    return init(backend)


def twice(check):
    """Loading a kernel or allocating memory can wait for the GPU, and so hide a race at first."""
    def run():
        rank, size = start()
        for scale in 1, 2:
            check(rank, size, scale)

    return run


def delay():
    torch.cuda._sleep(DELAY_CYCLES)


def batch_on_gpu():
    return torch.randn(8, 20).cuda()


def check_collectives():
    rank, size = start()
    for dtype in INTEGERS + FLOATS:
        for length in 0, 1000:
            inputs = everyone(dtype, size, length).cuda()
            reduce_each_way(inputs, "SUM", inputs.sum(0, dtype=dtype))
            gathered, own = torch.zeros_like(inputs), inputs[rank].t().contiguous().t()
            dist.all_gather(list(gathered), own)
            dist.broadcast(own, 1)
            same(gathered, inputs)
            same(own, inputs[1])
    assert calls() == 9 * 2 * 6


@twice
def check_strided_tensors(rank, size, scale):
    inputs = everyone(torch.float32, 30, 40).cuda() * scale
    own = torch.zeros_like(inputs[0])
    delay()
    own += inputs[rank]
    dist.all_reduce(own[:, ::2])
    same(own[:, ::2], inputs.sum(0)[:, ::2])
    same(own[:, 1::2], inputs[rank][:, 1::2])

    gathered = torch.zeros(40, 30, size, device="cuda").permute(2, 1, 0)
    dist.all_gather(list(gathered), inputs[rank, 0].expand(30, 40))
    same(gathered, inputs[:, :1].expand_as(gathered))

    with torch.inference_mode():
        own = inputs[rank].clone().t()
        dist.all_reduce(own)
        same(own, inputs.sum(0).t())


@twice
def check_conjugate_and_negative_views(rank, size, scale):
    inputs = everyone(torch.float32, size, 1).cuda() * (scale + 2j * scale)
    for view in torch.conj, lambda tensor: tensor.conj().imag:
        got = torch.zeros_like(view(inputs[0, 0]).resolve_conj().resolve_neg())
        delay()
        dist.reduce_scatter(got, [view(part) for part in inputs[rank]])
        same(got, view(inputs.sum(0)[rank]))


@twice
def check_in_place_and_uneven_parts(rank, size, scale):
    split_and_join(everyone(torch.float32, size, 1000).cuda() * scale, [1500, 500])


@twice
def check_stream_order(rank, size, scale):
    """A call must not overtake one that waits for another stream."""
    late, early = torch.zeros(1_000_000, device="cuda"), torch.ones(7, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        if rank == 0:
            delay()
        late.fill_(scale)
        work = dist.all_reduce(late, async_op=True)
    dist.all_reduce(early)
    work.wait()
    assert (late == size * scale).all() and (early == size).all()


@twice
def check_a_result_follows_earlier_uses_of_its_tensor(rank, size, scale):
    tensor = torch.full([1000], rank * scale, device="cuda")
    before = torch.zeros_like(tensor)
    if rank == 0:
        delay()
    before.copy_(tensor)
    dist.broadcast(tensor, 1)
    assert (before == rank * scale).all() and (tensor == scale).all()


@twice
def check_a_future_orders_its_callbacks_kernels(rank, size, scale):
    def double(done):
        delay()
        return done.value()[0].mul_(2)

    tensor = torch.full([1000], scale, device="cuda")
    future = dist.all_reduce(tensor, async_op=True).get_future().then(double)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (future.wait() == 2 * size * scale).all()


@contextlib.contextmanager
def stream_held():
    """Nothing that the current stream is given in this block runs before the block ends."""
    gate = torch.zeros(1, dtype=torch.int32).pin_memory()
    assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(
        ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.c_void_p(gate.data_ptr()),
        1, 0) == 0
    try:
        yield
    finally:
        gate.fill_(1)
        torch.cuda.synchronize()


@twice
def check_a_call_does_not_wait_for_the_gpu(rank, size, scale):
    tensor = torch.full([100, 100], scale, device="cuda")
    with contextlib.nullcontext() if scale == 1 else stream_held():
        work = dist.all_reduce(tensor.t(), async_op=True)
        assert scale == 1 or not work.is_completed()
    work.wait()
    assert (tensor == size * scale).all()


@twice
def check_calls_in_flight_keep_their_buffers(rank, size, scale):
    """The inputs are dropped at once, and both caching allocators are asked for their like."""
    with rank_0_first(f"started-{scale}"):
        outputs = torch.zeros(50, size, 3000, device="cuda")
        works = []
        for number, output in enumerate(outputs):
            own = torch.full([3000], float(number * scale), device="cuda")
            if number == 0:
                delay()
            works.append(dist.all_gather_into_tensor(output.flatten(), own, async_op=True))
            del own
            torch.full([3000], -1.0, device="cuda")
            torch.empty(3000, pin_memory=True).fill_(-1)
    assert all(work.wait() for work in reversed(works))
    same(outputs.cpu(), (torch.arange(50.0) * scale).view(-1, 1, 1).expand_as(outputs))


def check_finished_calls_hold_no_memory():
    start()
    before = torch.cuda.memory_allocated()
    for _ in range(20):
        tensor = torch.ones(1000, 100, device="cuda").t()
        dist.all_reduce(tensor)
    last = weakref.ref(tensor)
    del tensor
    dist.barrier()
    wait_until(lambda: last() is None and torch.cuda.memory_allocated() == before)


def check_a_failed_call_leaves_its_tensor_alone():
    rank, size = start()
    tensor = torch.ones(1000 + rank, device="cuda")
    work = dist.all_reduce(tensor, async_op=True)
    with raises(RuntimeError, "weir: "):
        work.get_future().wait()
    with raises(pyweir.WeirError):
        work.wait()
    with raises(ValueError, "on one device, not on cpu and cuda"):
        dist.all_gather_into_tensor(torch.zeros(size), tensor[:1])
    dist.all_reduce(tensor[:1000])
    assert (tensor[:1000] == size).all()


def compare_with_the_cpu(hook=None, state=None, tolerance=1e-4):
    module = network()
    plain = train(DistributedDataParallel(copy.deepcopy(module)))
    model = DistributedDataParallel(module.cuda(), device_ids=[torch.cuda.current_device()])
    if hook:
        model.register_comm_hook(state, hook)
    train(model, batch=batch_on_gpu)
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


def check_ddp_with_many_buckets():
    start()
    module = nn.Sequential(network(nn.BatchNorm1d(64)), nn.Linear(20, 600), nn.Linear(600, 600))
    compare(module.cuda(), lambda model: train(model, batch=batch_on_gpu), bucket_cap_mb=0.004,
            gradient_as_bucket_view=True, find_unused_parameters=True)


def check_fully_shard():
    need_fully_shard()
    from torch.distributed.fsdp import fully_shard

    _, size = start()
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(20, 65), nn.Tanh(), nn.Linear(65, 20)).cuda()
    plain = train(DistributedDataParallel(copy.deepcopy(module)), batch=batch_on_gpu)
    mesh = dist.init_device_mesh("cuda", [size])
    for part in module[0], module[2], module:
        fully_shard(part, mesh=mesh)
    train(module, batch=batch_on_gpu)
    whole = torch.cat([one.detach().full_tensor().flatten() for one in module.parameters()])
    torch.testing.assert_close(whole.cpu(), weights(plain), rtol=0, atol=1e-5)


def check_an_order_for_each_device():
    start()
    cross_over(torch.ones(1000, device="cuda"))


def check_async_save_during_training():
    need_torch_2()
    start()
    save_while_training(network().cuda(), batch_on_gpu)


def check_gloo_for_the_cpu_and_weir_for_cuda():
    need_torch_2()
    start("cpu:gloo,cuda:weir")
    for device, expected in ("cpu", 0), ("cuda", 1):
        sum_ones(device=device)
        assert calls() == expected
    save_while_training(network().cuda(), batch_on_gpu)


def check_weir_for_the_cpu_and_nccl_for_cuda():
    need_torch_2()
    start("cpu:weir,cuda:nccl", gpus=2)
    for device, expected in ("cuda", 0), ("cpu", 1):
        sum_ones(device=device)
        assert calls() == expected
    dist.barrier(device_ids=[torch.cuda.current_device()])
    assert calls() == 1


def check_calls_on_one_tensor():
    start()
    chain_calls("cuda")


def check_a_group_of_one_goes_to_nccl():
    rank, size = start()
    group = [dist.new_group([member]) for member in range(size)][rank]
    inputs = everyone(torch.float32, 1, 10).cuda()[rank]
    got = torch.zeros(4, 10, device="cuda")
    dist.all_reduce(inputs, dist.ReduceOp.PRODUCT, group)
    dist.all_gather([got[0]], inputs[0], group)
    dist.all_gather_into_tensor(got[1], inputs[0], group)
    dist.reduce_scatter_tensor(got[2], inputs[0], group=group)
    dist.all_to_all_single(got[3], inputs[0], group=group)
    same(got, inputs.expand_as(got))
    assert pyweir.torch.stats(group) is None
    dist.destroy_process_group()


def check_what_goes_to_nccl():
    rank, size = start(gpus=2)
    inputs = everyone(torch.float32, size, 10, limit=2).cuda()
    got = torch.zeros_like(inputs[0])
    dist.all_to_all_single(got, inputs[rank])
    same(got, inputs[:, rank])
    reduce_each_way(inputs, "PRODUCT", inputs.prod(0))
    assert calls() == 0
