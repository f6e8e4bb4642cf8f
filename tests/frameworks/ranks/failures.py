"""Errors, timeouts, falling back and leaving."""

import errno
import os
import signal
import weakref
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from common import meet, own_rank, raises, wait_until
from ddp import network, train
from pyweir import WeirError
from worlds import calls, in_world, init, same


@in_world
def check_ranks_that_disagree(rank, size):
    with raises(WeirError, "count", errno.EINVAL):
        dist.all_reduce(torch.zeros(10 + rank))
    work = dist.broadcast(torch.zeros(5), rank, async_op=True)
    with raises(RuntimeError, "root"):
        work.get_future().wait()
    assert work.is_completed() and not work.is_success()
    with raises(ValueError if rank == 1 else WeirError):
        dist.all_gather_into_tensor(torch.zeros(size + (rank == 1)), torch.zeros(1))


@in_world
def check_precision(rank, size):
    values = torch.tensor([2.0**40, 2.0**-40]).repeat(2000)
    pyweir.torch.set_precision("element")
    total = values.clone()
    dist.all_reduce(total)
    same(total, size * values)


@in_world
def check_finished_calls_let_go_of_their_tensors(rank, size):
    for finish in (lambda work: work.wait(), lambda work: work.get_future().wait(),
                   lambda work: wait_until(work.is_completed)):
        tensor = torch.ones(1000)
        finish(dist.all_reduce(tensor, async_op=True))
        reference = weakref.ref(tensor)
        del tensor
        dist.barrier()
        assert reference() is None


def check_the_timeout():
    # Long enough for Gloo to connect on a busy machine.
    meet("start")
    rank, _ = init(seconds=3)
    if rank == 0:
        work = dist.all_reduce(torch.zeros(1), async_op=True)
        with raises(WeirError, "still running"):
            work.wait(timedelta(milliseconds=10))
        with raises(WeirError, r"ranks? 1", errno.ETIMEDOUT):
            work.wait()
    meet("over")


@in_world
def check_the_timeout_of_a_subgroup(rank, size):
    meet("start")
    group = dist.new_group([0, 1], timeout=timedelta(seconds=3))
    if rank == 0:
        with raises(WeirError, "after 3 s", errno.ETIMEDOUT):
            dist.barrier(group)
    meet("over")


def check_destroying_leaves_the_job():
    init()
    model = train(DistributedDataParallel(network()))
    total = torch.ones(200_000)
    dist.all_reduce(total, async_op=True)
    dist.destroy_process_group()
    assert total[-1] == 3
    with raises(WeirError, "closed"):
        model.process_group.barrier()
    pyweir.Communicator(join_timeout=20).close()
    init(name="again")
    dist.barrier()
    assert calls() == 1


def check_a_rank_that_exits_fails_backward():
    rank, _ = init()
    model = train(DistributedDataParallel(network()))
    meet("trained")
    if rank != 1:
        with raises(RuntimeError, "weir: "):
            train(model)


def check_exit_does_not_wait_for_a_call_in_vain():
    rank, _ = init(seconds=1000)
    pids = [None] * dist.get_world_size()
    dist.all_gather_object(pids, os.getpid())
    meet("told")
    if rank == 0:
        dist.all_reduce(torch.zeros(1), async_op=True)
    else:
        wait_until(lambda: not Path(f"/proc/{pids[0]}").exists())


@in_world
def check_data_loader_workers(rank, size):
    for batch in torch.utils.data.DataLoader(torch.ones(2, 5), num_workers=1):
        dist.all_reduce(batch)
        assert batch[0, 0] == size


def a_rank_is_killed():
    rank, _ = init()
    model = train(DistributedDataParallel(network()))
    meet("trained")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with raises(RuntimeError, "weir: "):
        train(model)


def sum_and_say_how():
    init()
    group = dist.new_group([0, 1])
    for members, one in (3, None), (2, group):
        if own_rank() < members:
            total = torch.ones(1000)
            dist.all_reduce(total, group=one)
            assert total[-1] == members
            print("weir" if pyweir.torch.stats(one) else "gloo")
    dist.barrier()


def refuse_to_start():
    with raises(WeirError, os.environ["EXPECTED"]):
        init()
    meet("refused")


def more_groups_than_fit():
    init()
    groups = []
    while not groups or pyweir.torch.stats(groups[-1]):
        groups.append(dist.new_group())
    for group in groups:
        total = torch.ones(1000)
        dist.all_reduce(total, group=group)
        assert total[-1] == dist.get_world_size()
    dist.barrier()
