"""Errors, timeouts, falling back and leaving."""

import ctypes
import errno
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import pyweir.torch
from common import announce, await_event, meet, own_rank, raises, wait_until
from ddp import network, train
from pyweir import WeirError
from pyweir.handle import Handle
from groups import assert_identical_on_all_ranks, calls, in_group, init, leave, same, sum_ones

CLONE_NEWNS, CLONE_NEWUTS = 0x20000, 0x4000000


@in_group
def check_ranks_that_disagree(rank, size):
    with raises(WeirError, "count", errno.EINVAL):
        dist.all_reduce(torch.zeros(10 + rank))
    work = dist.broadcast(torch.zeros(5), rank, async_op=True)
    with raises(RuntimeError, "root"):
        work.get_future().wait()
    assert work.is_completed() and not work.is_success()
    with raises(ValueError if rank == 1 else WeirError):
        dist.all_gather_into_tensor(torch.zeros(size + (rank == 1)), torch.zeros(1))


@in_group
def check_precision(rank, size):
    values = torch.tensor([2.0**40, 2.0**-40]).repeat(2000)
    total = values.clone()
    dist.all_reduce(total)
    same(total, size * values)
    pyweir.torch.set_precision("block")
    dist.all_reduce(values)
    assert values[1] == 0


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


def check_destroying_just_after_a_call_to_gloo():
    """Gloo's thread, which may still hold the call, must not then need the GIL."""
    sys.setswitchinterval(1)
    for attempt in range(6):
        _, size = init(name=f"store{attempt}")
        dist.all_reduce(torch.ones(1000), dist.ReduceOp.PRODUCT)
        dist.all_to_all_single(torch.ones(size), torch.ones(size))
        dist.destroy_process_group()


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


@in_group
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


def check_each_init_names_a_launch_of_its_own():
    """Even where the environment names the same one each time, or another on each rank."""
    os.environ["WEIR_LAUNCH"] = f"rank {own_rank()}"
    launches = []
    with mock.patch.object(Handle, "open", wraps=Handle.open) as opening:
        for attempt in "first", "second":
            init(name=attempt)
            launches.append(opening.call_args.kwargs["launch"])
            leave()
        init("gloo", name="hook")
        pyweir.torch.HookState().close()
        launches.append(opening.call_args.kwargs["launch"])
    assert len(set(launches)) == 3
    assert_identical_on_all_ranks(torch.tensor(list("".join(launches).encode())))
    leave()


def two_launches():
    """Ranks 0 and 1 are one launch, and 2 and 3 another. Left to themselves, 0 and 3 would meet."""
    launch, rank = divmod(own_rank(), 2)
    real_open = Handle.open

    def open_in_turn(**settings):
        if own_rank() in (0, 3):
            announce(f"joining-{launch}")
        else:
            await_event("joining-0")
            await_event("joining-1")
            time.sleep(0.3)
        return real_open(**settings)

    with mock.patch.object(Handle, "open", open_in_turn):
        dist.init_process_group("weir", f"file://{os.environ['SCRATCH']}/store{launch}", rank=rank,
                                world_size=2)
    total = torch.full([1000], 1000**launch)
    dist.all_reduce(total)
    same(total, torch.full([1000], 2 * 1000**launch))
    print("weir" if pyweir.torch.stats() else "gloo")
    leave()


def sum_and_say_how():
    init()
    group = dist.new_group([0, 1])
    for members, one in (3, None), (2, group):
        if own_rank() < members:
            sum_ones(one)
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
        sum_ones(group)
    dist.barrier()


def under_a_name_of_its_own():
    """The host is "node", and HOSTS is all of its /etc/hosts. The ranks meet as MEETING says."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0
    subprocess.check_call(["mount", "--make-rprivate", "/"])
    for name, text in ("hosts", os.environ["HOSTS"]), ("nsswitch.conf", "hosts: files"):
        file = Path(os.environ["SCRATCH"], f"{name}{own_rank()}")
        file.write_text(text + "\n")
        subprocess.check_call(["mount", "--bind", file, f"/etc/{name}"])
    socket.sethostname("node")
    dist.init_process_group("weir", os.environ["MEETING"], rank=own_rank(), world_size=3)
    for members in [0, 1, 2], [1, 2], [0, 2]:
        group = dist.new_group(members)
        if own_rank() in members:
            product = torch.full([1], 2)
            dist.all_reduce(product, dist.ReduceOp.PRODUCT, group)
            assert product == 2**len(members)
    leave()


def refuse_to_connect():
    with raises(RuntimeError, "rank 0, on absent0, cannot connect.*set GLOO_SOCKET_IFNAME"):
        init()
