"""torch.distributed's calls. Each must also work after a fallback."""

import functools
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn
from torch.distributed import ReduceOp

from arrays import UFUNCS, reference
from common import announce, await_event, raises, rank_0_first, wait_until
from groups import IS_TORCH_2, calls, everyone, has_fallen_back, in_group, need_torch_2, same

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ARITHMETIC = {"SUM": torch.add, "AVG": torch.add, "MIN": torch.minimum, "MAX": torch.maximum}
BITWISE = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
LOGICAL = {"SUM": torch.logical_or, "MAX": torch.logical_or, "MIN": torch.logical_and,
           "PRODUCT": torch.logical_and, **BITWISE}


def reduce_each_way(inputs, op, expected):
    rank, op = dist.get_rank(), getattr(ReduceOp, op)
    own = inputs[rank].clone()
    dist.all_reduce(own, op)
    same(own, expected)

    own = inputs[rank].clone()
    dist.reduce(own, 1, op)
    same(own, expected if rank == 1 else inputs[rank])

    own = inputs[rank].clone()
    parts = torch.zeros_like(own[:2])
    dist.reduce_scatter(parts[0], list(own), op)
    dist.reduce_scatter_tensor(parts[1], own.flatten(), op)
    same(parts, expected[rank].expand_as(parts))
    same(own, inputs[rank])


@in_group
def check_every_type_and_operation(rank, size):
    gloo = dist.new_group(backend="gloo")
    for dtype in INTEGERS + FLOATS:
        for op, function in {**ARITHMETIC, **(BITWISE if dtype in INTEGERS else {})}.items():
            inputs = everyone(dtype, size, 333)
            expected = functools.reduce(function, inputs)
            if op == "AVG":
                expected = (expected.double() / size).trunc().to(dtype)
            reduce_each_way(inputs, op, expected)
            if op != "AVG" and dtype not in (torch.int16, torch.bfloat16):
                dist.all_reduce(inputs[rank], getattr(ReduceOp, op), gloo)
                same(inputs[rank], expected)
    assert has_fallen_back() or calls() == 4 * (5 * 7 + 4 * 4)


@in_group
def check_wide_unsigned_types(rank, size):
    need_torch_2()
    for dtype in "uint16", "uint32", "uint64":
        inputs = np.random.default_rng(1).integers(np.iinfo(dtype).max, size=(size, size, 50),
                                                   dtype=dtype)
        for op in UFUNCS:
            reduce_each_way(torch.from_numpy(inputs), op.upper(),
                            torch.from_numpy(reference(inputs, op)))


@in_group
def check_bool_complex_and_product(rank, size):
    flags = everyone(torch.bool, size, 500)
    for op, function in LOGICAL.items():
        reduce_each_way(flags, op, functools.reduce(function, flags))
    for dtype in torch.complex64, torch.complex128:
        inputs = everyone(dtype, size, 200) * (1 + 2j)
        reduce_each_way(inputs, "SUM", inputs.sum(0))
        reduce_each_way(inputs, "AVG", torch.view_as_complex(torch.view_as_real(inputs).mean(0)))
    for dtype in torch.int64, torch.float32, torch.bfloat16:
        inputs = everyone(dtype, size, 50, limit=2)
        reduce_each_way(inputs, "PRODUCT", functools.reduce(torch.mul, inputs))


@in_group
def check_rounding(rank, size):
    gloo = dist.new_group(backend="gloo")
    torch.manual_seed(rank)
    own = torch.randn(300_000)
    theirs = own.clone()
    dist.all_reduce(own)
    dist.all_reduce(theirs, group=gloo)
    torch.testing.assert_close(own, theirs, rtol=0, atol=2e-6)

    large = torch.full([2000], 60000, dtype=torch.float16)
    dist.all_reduce(large, ReduceOp.AVG)
    same(large, torch.full_like(large, 60000))

    special = torch.ones(2000)
    special[rank] = [torch.inf, -torch.inf, torch.nan][rank]
    dist.all_reduce(special)
    assert str(special[:4].tolist()) == "[inf, -inf, nan, 3.0]"


@in_group
def check_broadcast_and_all_gather(rank, size):
    for dtype in *INTEGERS, *FLOATS, torch.bool, torch.complex64:
        inputs = everyone(dtype, 9, 111)
        own = inputs[rank].clone()
        listed, joined = torch.zeros_like(inputs), torch.zeros_like(inputs)
        dist.all_gather(list(listed), own)
        dist.all_gather_into_tensor(joined.flatten(0, 1), own)
        dist.broadcast(own, 2)
        same(listed, inputs)
        same(joined, inputs)
        same(own, inputs[2])


def split_and_join(inputs, lengths):
    """A reduce-scatter and then an all-gather: first in place, and then in uneven parts."""
    rank = dist.get_rank()
    whole = inputs[rank].clone()
    dist.reduce_scatter_tensor(whole[rank], whole.flatten())
    dist.all_gather_into_tensor(whole.flatten(), whole[rank])
    same(whole, inputs.sum(0))

    own, whole = inputs.new_zeros(lengths[rank]), inputs.new_zeros(sum(lengths))
    dist.reduce_scatter(own, list(inputs[rank].flatten().split(lengths)))
    dist.all_gather(list(whole.split(lengths)), own)
    same(whole, inputs.sum(0).flatten())


@in_group
def check_in_place_and_uneven_parts(rank, size):
    split_and_join(everyone(torch.float32, size, 1000), [2500, 0, 500])


@in_group
def check_odd_tensors(rank, size):
    inputs = everyone(torch.float32, 30, 40)
    total = inputs.sum(0)
    own = inputs[rank].clone()
    dist.all_reduce(own[:, ::2])
    same(own[:, ::2], total[:, ::2])
    same(own[:, 1::2], inputs[rank][:, 1::2])

    own = inputs[rank].t().contiguous().t() if rank else inputs[rank].clone()
    gathered = torch.zeros(40, 30, size).permute(2, 1, 0)
    dist.all_gather(list(gathered), own)
    same(gathered, inputs)
    dist.broadcast(own, 1)
    same(own, inputs[1])

    column = inputs[rank, :1].clone()[:, 7]
    dist.broadcast(column, 2)
    same(column, inputs[2, :1, 7])

    scalar = torch.tensor(rank)
    dist.all_reduce(scalar)
    assert scalar == 3
    parameter = torch.nn.Parameter(inputs[rank].clone().t())
    dist.all_reduce(parameter)
    same(parameter.data, total.t())
    with torch.inference_mode():
        own = inputs[rank].clone().t()
        dist.all_reduce(own)
        same(own, total.t())

    empty = torch.zeros(size, size, 0)
    reduce_each_way(empty, "SUM", empty[0])
    dist.broadcast(empty, 0)
    dist.all_gather(list(empty), empty[0])


@in_group
def check_coalesced(rank, size):
    first, second = everyone(torch.int32, 5), everyone(torch.int32, 40, 50)
    gathered = [torch.zeros_like(first), torch.zeros_like(second)]
    own = [first[rank].clone(), second[rank].clone()]
    dist.all_gather_coalesced([list(parts) for parts in zip(*gathered)], own)
    same(gathered, [first, second])
    dist.all_reduce_coalesced(own, ReduceOp.MAX, async_op=True).wait()
    same(own, [first.amax(0), second.amax(0)])


@in_group
def check_async_op(rank, size):
    if rank:
        await_event("started")
    tensors = [torch.full([3000], float(number)) for number in range(100)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    doubled = works[1].get_future().then(lambda done: done.value()[0] * 2)
    barrier = dist.barrier(async_op=True)
    if rank == 0:
        assert not works[0].is_completed() and not barrier.is_completed() and not doubled.done()
        announce("started")
    wait_until(works[-1].is_completed)
    assert all(work.wait() for work in reversed(works)) and barrier.wait()
    assert [tensor[-1] for tensor in tensors] == [size * number for number in range(100)]
    assert doubled.wait()[0] == 2 * size and works[2].result()[0] is tensors[2]


@in_group
def check_a_work_is_complete_when_its_future_is(rank, size):
    sys.setswitchinterval(1e-6)
    for _ in range(300):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        work.get_future().wait()
        assert work.is_completed()


@in_group
def check_a_callback_may_wait_for_another_call(rank, size):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    with rank_0_first("chained"):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
    assert future.wait() == size * size


@in_group
def check_a_barrier_follows_calls_that_went_to_gloo(rank, size):
    """They are large, and the barrier takes one round trip."""
    own = torch.full([size, 1_000_000], rank + 1.0)
    everyones = torch.arange(1.0, size + 1)
    for call, expected in (
            (lambda got: dist.all_to_all_single(got, own, async_op=True), everyones),
            (lambda got: dist.gather(own[0], list(got) if rank == 0 else None, async_op=True),
             everyones * (rank == 0)),
            (lambda got: dist.scatter(got, [own] * size if rank == 0 else None, async_op=True),
             torch.ones(size))):
        got = torch.zeros_like(own)
        call(got)
        dist.barrier()
        same(got[:, -1].clone(), expected)


@in_group
def check_calls_reach_gloo_in_their_order(rank, size):
    """On rank 0, the sparse call is still holding up the product when the gather is made."""
    with rank_0_first("started"):
        sparse = dist.all_reduce(torch.ones(2, 2).to_sparse(), async_op=True)
        if rank:
            sparse.wait()
        product, gathered = torch.full([5], 2.0), torch.zeros(size, 7)
        works = [dist.all_reduce(product, ReduceOp.PRODUCT, async_op=True),
                 dist.gather(torch.ones(7), list(gathered) if rank == 0 else None, async_op=True)]
    assert all(work.wait() for work in [sparse, *works])
    assert (product == 2**size).all() and (gathered == (rank == 0)).all()


@in_group
def check_objects(rank, size):
    objects = [{"rank": number, "text": "x" * 3000 * number} for number in range(size)]
    gathered = [None] * size
    dist.all_gather_object(gathered, objects[rank])
    assert gathered == objects
    received = objects[:] if rank == 1 else [None] * size
    dist.broadcast_object_list(received, 1)
    assert received == objects
    gathered = [None] * size if rank == 2 else None
    dist.gather_object(objects[rank], gathered, 2)
    assert gathered == (objects if rank == 2 else None)
    received = [None]
    dist.scatter_object_list(received, objects, 0)
    assert received == [objects[rank]]


@in_group
def check_new_group(rank, size):
    memberships = [0, 1], [1, 2], [0, 1], [2], [0, 1, 2]
    groups = [dist.new_group(members) for members in memberships]
    for members, group in zip(memberships, groups):
        if rank in members:
            own = torch.full([2000], rank)
            dist.all_reduce(own, group=group)
            assert own[-1] == sum(members)
            own.fill_(rank)
            dist.broadcast(own, members[-1], group)
            assert own[-1] == members[-1]
            assert has_fallen_back() or len(members) == 1 or calls(group) == 2
    dist.destroy_process_group(groups[0])
    dist.barrier(groups[-1])


@in_group
def check_what_goes_to_gloo(rank, size):
    inputs = everyone(torch.float32, size, 10)
    own, got = inputs[rank], torch.zeros(size, 10)
    if rank == 0:
        dist.send(own, 2)
    elif rank == 2:
        assert dist.recv(got) == 0
        same(got, inputs[0])
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, own, (rank + 1) % size, tag=1),
                                        dist.P2POp(dist.irecv, got, (rank - 1) % size, tag=1)]):
        work.wait()
    same(got, inputs[rank - 1])

    dist.all_to_all_single(got, own)
    same(got, inputs[:, rank])
    dist.scatter(got[0], list(own) if rank == 1 else None, 1)
    same(got[0], inputs[1, rank])
    dist.gather(own[0], list(got) if rank == 1 else None, 1)
    assert rank != 1 or torch.equal(got, inputs[:, 0])

    assert has_fallen_back() or calls() == 0


@in_group
def check_all_to_all_on_lists(rank, size):
    def part(sender, receiver):
        return torch.full([sender * receiver, 2], 10 * sender + receiver, dtype=torch.bfloat16)

    expected = [part(other, rank) for other in range(size)]
    got = [torch.zeros_like(one) for one in expected]
    dist.all_to_all(got, [part(rank, other) for other in range(size)])
    same(got, expected)
    with raises(ValueError, "not 2 and 3"):
        dist.all_to_all(got, expected[:2])

    # On any backend but Gloo and NCCL, this one's gradient takes an all-to-all.
    own = torch.ones(4, requires_grad=True)
    (torch.cat(dist.nn.all_gather(own)).sum() * rank).backward()
    same(own.grad, torch.full([4], 3.0))


@in_group
def check_bad_arguments(rank, size):
    with raises(ValueError, "not its part"):
        dist.all_gather_into_tensor(torch.zeros(size + 1), torch.zeros(1))
    with raises((TypeError, ValueError), "type"):
        dist.reduce_scatter_tensor(torch.zeros(1), torch.zeros(size, dtype=torch.int32))
    with raises(ValueError, "no root 7"):
        dist.broadcast(torch.zeros(1), 7)
    with raises(TypeError, "avg of bool"):
        dist.all_reduce(torch.zeros(1, dtype=torch.bool), ReduceOp.AVG)
    if not IS_TORCH_2:
        with raises(ValueError, "meta"):
            dist.all_reduce(torch.zeros(1, device="meta"))


@in_group
def check_functional_collectives(rank, size):
    need_torch_2()
    import torch.distributed._functional_collectives as functional

    inputs, world = everyone(torch.float32, size, 500), dist.group.WORLD
    own = inputs[rank]
    same(functional.all_reduce(own, "avg", world) + 0, inputs.sum(0) / size)
    same(functional.all_gather_tensor(own, 0, world) + 0, inputs.flatten(0, 1))
    same(functional.reduce_scatter_tensor(own, "sum", 0, world)[0] + 0, inputs.sum(0)[rank])
    same(functional.broadcast(own, 1, world) + 0, inputs[1])
    same(functional.all_to_all_single(own, None, None, world) + 0, inputs[:, rank])
    assert has_fallen_back() or calls() == 4
