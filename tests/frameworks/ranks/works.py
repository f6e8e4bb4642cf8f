"""Calls in flight: how many there can be, what they wait for, and what they keep alive."""

import functools
import gc
import time
import weakref

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from common import rank_0_first, wait_until
from ddp import network, train
from groups import everyone, in_group, need_torch_2, same


def living_works():
    return sum(type(one).__name__ == "WeirWork" for one in gc.get_objects())


@in_group
def check_finished_calls_let_go_of_their_tensors(rank, size):
    for finish in (lambda work: work.wait(), lambda work: work.get_future().wait(),
                   lambda work: wait_until(work.is_completed), lambda work: None):
        tensor = torch.ones(1000)
        finish(dist.all_reduce(tensor, async_op=True))
        reference = weakref.ref(tensor)
        del tensor
        dist.barrier()
        assert reference() is None


@in_group
def check_many_functional_collectives(rank, size):
    need_torch_2()
    import torch.distributed._functional_collectives as functional

    results = [functional.all_reduce(torch.full([3], number), "sum", dist.group.WORLD)
               for number in range(1000)]
    same(torch.stack([result + 0 for result in results])[:, 0], size * torch.arange(1000))
    dist.barrier()
    assert living_works() <= 1


@in_group
def check_works_that_cpp_drops_unused_are_freed(rank, size):
    """In join(), DDP hands its C++ a work in each step, for which that has no use by default."""
    model = DistributedDataParallel(network())
    with model.join():
        train(model, 20)
        assert living_works() <= 5


def chain_calls(device):
    """Each call takes what the one before gives, while rank 0 is alone in having made any."""
    rank, size = dist.get_rank(), dist.get_world_size()
    inputs = everyone(torch.float32, size, 300).to(device)
    own, part = inputs[rank].clone(), torch.zeros(300, device=device)
    gathered = torch.zeros_like(own)
    with rank_0_first("chained"):
        works = [dist.all_reduce(own, async_op=True),
                 dist.all_reduce(own.t(), async_op=True),
                 dist.all_reduce(own, async_op=True),
                 dist.reduce_scatter(part, list(own), async_op=True),
                 dist.all_gather(list(gathered), part, async_op=True),
                 dist.all_reduce(gathered, async_op=True)]
    assert all(work.wait() for work in works)
    same(gathered, inputs.sum(0) * size**4)


@in_group
def check_calls_on_one_tensor(rank, size):
    chain_calls("cpu")


@in_group
def check_a_callback_may_use_the_tensor_of_a_later_call(rank, size):
    def again(_):
        dist.all_reduce(later.t())

    later = torch.ones(20, 30)
    with rank_0_first("started"):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        if rank == 0:
            future = future.then(again)
        dist.all_reduce(later.t(), async_op=True)
    if rank:
        again(future)
    future.wait()
    assert (later == size * size).all()


@in_group
def check_a_callbacks_calls_go_where_it_was_attached(rank, size):
    """Rank 0 gets to the end before any callback runs, and the others' run as they are attached."""
    def gather(number, *_):
        dist.all_gather_into_tensor(results[number], torch.tensor([number]))

    def start(number):
        return dist.all_gather_into_tensor(results[number], torch.tensor([number]), async_op=True)

    results = torch.zeros(6, size, dtype=torch.int64)
    with rank_0_first("attached"):
        first = start(0).get_future()
        start(1)
        if rank:
            first.wait()
        second = first.then(functools.partial(gather, 2))
        start(3)
        second.add_done_callback(functools.partial(gather, 4))
        last = start(5)
    last.wait()
    same(results, torch.arange(6).repeat(size, 1).t())


@in_group
def check_a_callback_may_wait_for_a_call_that_it_holds(rank, size):
    later = []
    with rank_0_first("attached"):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        if rank == 0:
            future = future.then(lambda _: later[0].wait())
        later.append(dist.all_reduce(torch.ones(2), async_op=True))
    future.wait()
    assert later[0].result()[0][0] == size


@in_group
def check_a_wait_follows_callbacks_that_wait_themselves(rank, size):
    """The callback waits for its own work, and for a later call's future."""
    def add(done):
        first.wait()
        total = done.value()[0] + later.wait()[0]
        time.sleep(0.02)
        sums.append(int(total))

    sums = []
    with rank_0_first("attached"):
        first = dist.all_reduce(torch.ones(1), async_op=True)
        later = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        first.get_future().then(add)
    first.wait()
    assert sums == [2 * size]


@in_group
def check_a_call_straight_to_gloo_keeps_its_turn(rank, size):
    """Only on rank 0 is the callback still pending when the program makes its own call."""
    def exchange(number, *_):
        dist.all_to_all_single(results[number], torch.full([size], number))

    results = torch.full([2, size], -1)
    with rank_0_first("attached"):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        if rank:
            future.wait()
        future = future.then(functools.partial(exchange, 0))
    exchange(1)
    future.wait()
    same(results, torch.arange(2).repeat(size, 1).t())


@in_group
def check_blocking_calls_pair_with_async_ones(rank, size):
    """A blocking call takes a shorter way."""
    def call(function, *arguments):
        if work := function(*arguments, async_op=rank == 1):
            work.wait()

    inputs = everyone(torch.bfloat16, size * 2, 5, limit=5)
    whole, part = inputs[rank].clone(), torch.zeros(2, 5).bfloat16()
    call(dist.reduce_scatter_tensor, part, whole)
    same(whole, inputs[rank])
    call(dist.all_gather_into_tensor, whole, part)
    same(whole, inputs.sum(0))
    call(dist.broadcast, part, 2)
    same(part, whole[4:6])
