"""Maps of devices to backends, and each device's own order of calls. gpu.py has real GPUs."""

import copy
import os
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from collectives import reduce_each_way
from common import announce, await_event, own_rank, raises
from ddp import network, train
from groups import (assert_identical_on_all_ranks, calls, everyone, has_fallen_back, init, leave,
                    need_torch_2, pretend_to_have_gpus, same, sum_ones, weights)
from pyweir.torch.backend import _register_backends
from pyweir.torch.group import weir_group


def calls_to_sum(group, **kind):
    """How many calls an allreduce makes through the middlebox."""
    before = calls(group)
    sum_ones(group, **kind)
    return calls(group) - before


def check_gloo_for_the_cpu():
    need_torch_2()
    rank, size = init("cpu:gloo,cuda:weir")
    inputs = everyone(torch.float32, size, 10)
    own, gathered = inputs[rank].clone(), torch.zeros_like(inputs)
    dist.all_gather(list(gathered), own)
    same(gathered, inputs)
    dist.reduce_scatter_tensor(own[0], inputs[rank].flatten())
    same(own[0], inputs.sum(0)[rank])
    dist.broadcast(gathered, 1)
    assert_identical_on_all_ranks(weights(train(DistributedDataParallel(network()))))
    dist.barrier()
    assert calls() == 0
    assert calls_to_sum(dist.new_group()) == 0
    assert calls_to_sum(dist.new_group(backend="weir")) == 1
    leave()


def check_every_map():
    need_torch_2()
    maps = {"cpu:gloo,cuda:weir": (0, 1), "cuda:weir,cpu:gloo": (0, 1), "cpu:weir,cuda:gloo": (1,),
            "cpu:weir,cuda:weir": (1, 1), "cpu:weir,cuda:nccl": (1,), "cpu:weir": (1,)}
    with pretend_to_have_gpus() as on_gpu:
        for number, (backend, expected) in enumerate(maps.items()):
            init(backend, name=f"store{number}")
            for group in None, dist.new_group():
                for dtype, through_weir in zip([torch.float32, on_gpu], expected):
                    assert calls_to_sum(group, dtype=dtype) == through_weir, (backend, dtype)
            leave()


def check_a_map_in_new_group():
    need_torch_2()
    init()
    assert calls_to_sum(dist.new_group(backend="cpu:gloo,cuda:weir")) == 0
    assert calls_to_sum(dist.new_group(backend="cpu:weir")) == 1
    leave()


def check_a_device_that_the_map_leaves_out():
    need_torch_2()
    init("cuda:weir")
    assert dist.group.WORLD._device_types == [torch.device("cuda")]
    with raises(RuntimeError, "No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))
    assert dist.new_group(backend="cpu:weir")._device_types == [torch.device("cpu")]
    with raises(ValueError, "cannot share a group with mpi"):
        dist.new_group(backend="cuda:weir,cpu:mpi")
    with raises(ValueError, "weir cannot take tensors on xpu"):
        dist.new_group(backend="xpu:weir")
    dist.group.WORLD.barrier().wait()


def cross_over(on_gpu):
    """Rank 0 starts a call on the GPU first, and the others one on the CPU."""
    size = dist.get_world_size()
    on_cpu = torch.full([1000], 5.0)
    tensors = [on_gpu, on_cpu] if own_rank() == 0 else [on_cpu, on_gpu]
    assert all([work.wait() for work in [dist.all_reduce(one, async_op=True) for one in tensors]])
    assert (on_gpu == size).all() and (on_cpu == 5 * size).all()
    assert has_fallen_back() or calls() == 2


def check_an_order_for_each_device():
    with pretend_to_have_gpus() as on_gpu:
        rank, size = init()
        cross_over(torch.ones(1000, dtype=on_gpu))
        # The same holds for what goes to Gloo.
        dtypes = [on_gpu, torch.float32] if rank == 0 else [torch.float32, on_gpu]
        outputs = [torch.zeros(size, dtype=dtype) for dtype in dtypes]
        for work in [dist.all_to_all_single(one, one + 1, async_op=True) for one in outputs]:
            work.wait()
        assert all((one == 1).all() for one in outputs)
        inputs = everyone(on_gpu, size, 10)
        reduce_each_way(inputs, "SUM", inputs.sum(0))
        leave()


def check_a_barrier_and_settings_cover_both_devices():
    with pretend_to_have_gpus() as on_gpu:
        rank, size = init()
        total = torch.ones(500_000, dtype=on_gpu)
        dist.all_reduce(total, async_op=True)
        dist.barrier()
        assert total[-1] == size

        pyweir.torch.set_precision("block")
        values = torch.tensor([2.0**40, 2.0**-40]).repeat(2000)
        dist.all_reduce(values)
        assert values[1] == 0
        leave()
    # Both have left the job.
    pyweir.Communicator(join_timeout=20).close()


def check_a_barrier_that_names_a_gpu_takes_its_order():
    with pretend_to_have_gpus():
        rank, size = init()
        opts = dist.distributed_c10d.BarrierOptions()
        opts.device_ids = [0]
        total = torch.ones(1)
        starts = [lambda: dist.group.WORLD.barrier(opts),
                  lambda: dist.all_reduce(total, async_op=True)]
        for work in [start() for start in (starts if rank else reversed(starts))]:
            work.wait()
        assert total == size
        leave()


def save_while_training(module, batch):
    """Rank 0's saving thread makes its first call before a step, and the others' after it."""
    import torch.distributed.checkpoint as dcp

    class Planner(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            if own_rank():
                await_event(f"trained-{own_rank()}")
            return super().create_local_plan()

    def noting_the_start(*arguments, **named):
        work = all_gather(*arguments, **named)
        announce("saving")
        return work

    model = train(DistributedDataParallel(module), batch=batch)
    saved, folder = copy.deepcopy(module.state_dict()), f"{os.environ['SCRATCH']}/checkpoint"
    all_gather, dist.ProcessGroup.allgather = dist.ProcessGroup.allgather, noting_the_start
    # A copy, since PyTorch 2.5 makes none of tensors that are on the CPU already.
    saving = dcp.async_save(copy.deepcopy(saved), checkpoint_id=folder, planner=Planner())
    await_event("saving")
    train(model, batch=batch)
    announce(f"trained-{own_rank()}")
    train(model, batch=batch)
    saving.result()
    assert_identical_on_all_ranks(weights(model))
    dcp.load(loaded := module.state_dict(), checkpoint_id=folder)
    same(loaded, saved)


def async_save(backend):
    need_torch_2()
    with pretend_to_have_gpus() as on_gpu:
        init(backend)
        save_while_training(network().to(on_gpu), lambda: torch.randn(8, 20, dtype=on_gpu))
        assert calls() >= 12
        leave()


def check_async_save_during_training():
    async_save("weir")


def check_async_save_beside_gloo():
    async_save("cpu:gloo,cuda:weir")


def cuda_tensors_on_one_host():
    """With a mock for NCCL. GPU has the rank's own, and USES says who is to get its tensors."""
    class OnGpu(torch.Tensor):
        is_cuda = True

    nccl = mock.Mock()
    with mock.patch("pyweir.torch.backend._make_nccl", return_value=nccl), \
            mock.patch("pyweir.torch.backend._register_backends", register_only_gloo), \
            mock.patch("torch.cuda.get_device_properties",
                       return_value=mock.Mock(uuid=os.environ["GPU"])):
        init()
        chosen = weir_group(None).main._other_backend([torch.ones(1).as_subclass(OnGpu)])
    assert ("weir" if chosen is None else "nccl" if chosen is nccl else "") == os.environ["USES"]
    assert calls_to_sum(None) == 1
    leave()


def register_only_gloo(group, backends):
    _register_backends(group, {"cpu": backends["cpu"]})
