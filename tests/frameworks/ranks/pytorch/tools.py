"""The tools that PyTorch 2 ships: each must see Weir's calls, or work through them."""

import argparse
import json
import pickle
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d
from torch.distributed import monitored_barrier
from torch.distributed.algorithms import Join
from torch.distributed.algorithms.ddp_comm_hooks import (DDPCommHookType, default_hooks,
                                                         post_localSGD_hook, powerSGD_hook,
                                                         register_ddp_comm_hook)
from torch.distributed.distributed_c10d import split_group
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.parallel import DistributedDataParallel

from common import meet, raises, rank_0_first, skip
from ddp import compare, network, train
from groups import calls, everyone, in_group, init, leave, same, sum_ones, weights

# Like monitored_barrier and split_group, this is taken by name before there is any group.
dump_trace = getattr(_distributed_c10d, "_dump_fr_trace", None)


@in_group
def check_the_profiler_and_dispatch_modes(rank, size):
    """Only one rank watches, which must not change where its calls go."""
    model = train(DistributedDataParallel(network()), 2)

    def step():
        train(model, 1)
        sum_ones()
        dist.all_gather_into_tensor(torch.zeros(size), torch.ones(1))

    before = calls()
    if rank:
        step()
        step()
        return
    with torch.profiler.profile() as profile:
        step()
    names = [event.name for event in profile.events()]
    assert [names.count(name) for name in ("c10d::allreduce_", "weir:all_reduce", "weir:all_gather",
                                           "c10d::_allgather_base_")] == [2, 2, 1, 1], names
    with CommDebugMode() as mode:
        step()
    assert mode.get_comm_counts() == {torch.ops.c10d.allreduce_: 2,
                                      torch.ops.c10d._allgather_base_: 1}
    assert calls() == before + 6


@in_group
def check_the_flight_recorder(rank, size):
    if not dump_trace:
        skip("needs a current PyTorch, whose flight recorder is not just NCCL's")
    from torch.distributed.flight_recorder.components.builder import build_db

    def dump(**options):
        return pickle.loads(dump_trace(**options))

    sum_ones()
    dist.all_to_all_single(torch.zeros(size), torch.ones(size))
    dist.all_gather(list(torch.zeros(size, 2, 5).int()), torch.ones(2, 5).int())
    with rank_0_first("started"):
        work = dist.broadcast(torch.ones(7), 1, async_op=True)
        if rank == 0:
            [stuck] = [one for one in dump(onlyActive=True)["entries"] if one["pg_id"] > 1000]
            assert (stuck["state"], stuck["input_sizes"]) == ("started", [[7]])
            assert "check_the_flight_recorder" in [frame["name"] for frame in stuck["frames"]]
    work.wait()
    for whole in dump(), json.loads(_distributed_c10d._dump_fr_trace_json()):
        assert [(one["profiling_name"], one["input_dtypes"]) for one in whole["entries"]] == [
            ("gloo:all_reduce (weir)", ["Float"]), ("gloo:all_to_all", ["Float"]),
            ("gloo:all_gather (weir)", ["Int"]), ("gloo:broadcast (weir)", ["Float"])]

    # PyTorch's own analysis pairs them all.
    dumps = [None] * size
    dist.all_gather_object(dumps, {**dump(), "rank": rank})
    found = build_db(dict(enumerate(dumps)), argparse.Namespace(
        verbose=False, just_print_entries=False, allow_incomplete_ranks=False, mismatch_cap=1),
        dumps[0]["version"])
    assert [one.pass_check for one in found.collectives] == [True] * 4


def check_debug_detail():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    rank, _ = init()
    train(DistributedDataParallel(network()), 2)
    with raises(RuntimeError, r"mismatch.*allreduce torch.float32 \[2, 3\]"):
        dist.all_reduce(torch.ones([2, 3] if rank else [3, 2]))
    with raises(RuntimeError, "mismatch.*barrier"):
        dist.barrier() if rank else dist.broadcast(torch.ones(1), 0)
    sum_ones()
    assert calls()
    leave()


@in_group
def check_monitored_barrier(rank, size):
    monitored_barrier()
    group = dist.new_group()
    if rank == 0:
        with raises(RuntimeError, "Ranks 1, 2 failed to pass monitoredBarrier"):
            monitored_barrier(group, timedelta(milliseconds=50), wait_all_ranks=True)
    meet("over")


@in_group
def check_every_hook(rank, size):
    """That works on Gloo. ddp.py has PowerSGD."""
    def hooked(register):
        def run(model):
            register(model)
            return train(model, 2)

        return run

    for name in "ALLREDUCE", "FP16_COMPRESS":
        compare(network(), hooked(lambda model: register_ddp_comm_hook(
            DDPCommHookType[name], model, model.process_group)), tolerance=1e-3)
    for kind in dist.BuiltinCommHookType.__members__.values():
        compare(network(), hooked(lambda model: model._register_builtin_comm_hook(kind)), 1e-3)
    compare(network(), hooked(lambda model: model.register_comm_hook(
        model.process_group, default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook))),
        tolerance=1e-3)
    compare(network(), hooked(lambda model: model.register_comm_hook(
        post_localSGD_hook.PostLocalSGDState(model.process_group, model.process_group, 1),
        post_localSGD_hook.post_localSGD_hook)))


@in_group
def check_hooks_that_pytorch_has_broken(rank, size):
    """They raise on Gloo too. Once a version mends one, it must give Gloo's weights here."""
    def batched(model):
        state = powerSGD_hook.PowerSGDState(model.process_group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.batched_powerSGD_hook)

    def outcome(name, group):
        model = DistributedDataParallel(network(), process_group=group)
        if name == "BATCHED_POWER_SGD":
            batched(model)
        else:
            register_ddp_comm_hook(DDPCommHookType[name], model, group)
        try:
            return None, weights(train(model))
        except (AssertionError, RuntimeError) as error:
            return repr(error).split("At:")[0], torch.zeros(0)

    gloo = dist.new_group(backend="gloo")
    for name in "QUANTIZE_PER_TENSOR", "QUANTIZE_PER_CHANNEL", "BATCHED_POWER_SGD":
        ours, theirs = outcome(name, dist.group.WORLD), outcome(name, gloo)
        assert ours[0] == theirs[0], (ours, theirs)
        torch.testing.assert_close(ours[1], theirs[1])


def check_importing_pyweir_changes_no_other_group():
    dist.Backend._plugins.pop("FAKE", None)  # the compiler's, which would have that effect itself
    init("cpu:gloo")
    dist.Backend._plugins = {}
    assert dist.group.WORLD.name() == dist.new_group().name()
    leave()


@in_group
def check_zero_with_uneven_inputs(rank, size):
    def run(model):
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD,
                                            model.process_group, lr=0.1, momentum=0.9)
        torch.manual_seed(rank)
        with Join([model, optimizer]):
            for _ in range(2 + rank):
                optimizer.zero_grad()
                model(torch.randn(8, 20)).square().mean().backward()
                optimizer.step()
        optimizer.consolidate_state_dict()
        return model

    compare(network(), run)


@in_group
def check_dtensors(rank, size):
    mesh, whole = dist.init_device_mesh("cpu", [size]), everyone(torch.float32, 6, 6)[0]
    rows = distribute_tensor(whole, mesh, [Shard(0)])
    columns = rows.redistribute(mesh, [Shard(1)])
    same((columns @ rows).redistribute(mesh, [Replicate()]).to_local(), whole @ whole)
    assert calls(mesh.get_group())


@in_group
def check_coalescing_and_the_groups_own_methods(rank, size):
    world, tensors = dist.group.WORLD, [torch.ones(3), torch.ones(4)]
    assert type(world) is dist.ProcessGroup and world.name() == "weir"
    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    gathered = [torch.zeros(size, len(tensor)) for tensor in tensors]
    with dist._coalescing_manager():
        for output, tensor in zip(gathered, tensors):
            dist.all_gather_into_tensor(output.flatten(), tensor)
    world.reduce(gathered[0], 1, dist.ReduceOp.SUM).wait()
    same(gathered, [torch.full([size, 3], size * size if rank == 1 else size, dtype=torch.float32),
                    torch.full([size, 4], size, dtype=torch.float32)])
    assert calls() == 5


@in_group
def check_split_group(rank, size):
    part = split_group(split_ranks=[[0, 2]])
    assert (part is None) == (rank == 1)
    if part:
        sum_ones(part)
        assert calls(part) == 1 and dist.get_process_group_ranks(part) == [0, 2]


@in_group
def check_a_wait_in_python_is_one_for_compiled_code_too(rank, size):
    from torch.distributed import _functional_collectives as functional
    if not hasattr(functional, "allow_inflight_collective_as_graph_input_ctx"):
        skip("needs PyTorch 2.6")
    with functional.allow_inflight_collective_as_graph_input_ctx():
        total = torch.ones(5)
        dist.all_reduce(total, async_op=True)
        same(functional.wait_tensor(total), torch.full([5], float(size)))
        dist.all_reduce(total, async_op=True).wait()
        sum_ones()
        assert _distributed_c10d._get_work_registry_size() == 0
