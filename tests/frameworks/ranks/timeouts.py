"""Each group's own timeout, on two ranks."""

import errno
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from common import announce, await_event, meet, own_rank, raises, skip
from pyweir import WeirError
from groups import in_group, init, need_torch_2, pretend_to_have_gpus

SHORT = timedelta(milliseconds=300)
# Long enough for Gloo to connect on a busy machine.
CONNECTING = timedelta(seconds=3)


def times_out(call, after):
    """Only rank 0 makes the call."""
    if own_rank() == 0:
        with raises(WeirError, f"for {after // timedelta(milliseconds=1)} ms.*rank 1",
                    errno.ETIMEDOUT):
            call()
    meet("over")


def waits_for_a_late_rank(group, lateness):
    if own_rank() == 0:
        announce("waiting")
    else:
        await_event("waiting")
        time.sleep(lateness.total_seconds())
    total = torch.ones(1)
    dist.all_reduce(total, group=group)
    assert total == 2
    meet("summed")


def check_the_world():
    meet("start")
    init(seconds=CONNECTING.seconds)

    def call():
        work = dist.all_reduce(torch.zeros(1), async_op=True)
        with raises(WeirError, "still running"):
            work.wait(timedelta(milliseconds=10))
        work.wait()

    times_out(call, CONNECTING)


@in_group
def check_a_group_with_a_shorter_one(rank, size):
    meet("start")
    group = dist.new_group(timeout=CONNECTING)
    times_out(lambda: dist.barrier(group), CONNECTING)


def check_a_group_with_a_longer_one():
    meet("start")
    init(seconds=CONNECTING.seconds)
    waits_for_a_late_rank(dist.new_group(timeout=10 * CONNECTING), CONNECTING + 2 * SHORT)


def check_shortening_it():
    need_torch_2()
    init()
    distributed_c10d._set_pg_timeout(SHORT)
    times_out(lambda: dist.all_reduce(torch.zeros(1)), SHORT)


def check_lengthening_it():
    need_torch_2()
    meet("start")
    init(seconds=CONNECTING.seconds)
    distributed_c10d._set_pg_timeout(10 * CONNECTING)
    waits_for_a_late_rank(None, CONNECTING + 2 * SHORT)


def check_setting_it_reaches_one_group_and_all_its_devices():
    need_torch_2()
    with pretend_to_have_gpus() as on_gpu:
        init()
        group = dist.new_group()
        distributed_c10d._set_pg_timeout(SHORT, group)
        waits_for_a_late_rank(None, 3 * SHORT)
        for device in "cpu", "cuda":
            assert group._get_backend(torch.device(device)).options._timeout == SHORT
        if own_rank() == 0:
            with raises(WeirError, "for 300 ms"):
                dist.all_reduce(torch.zeros(1, dtype=on_gpu), group=group)
        times_out(lambda: dist.all_reduce(torch.zeros(1), group=group), SHORT)


def check_the_groups_own_method():
    if not hasattr(dist.ProcessGroup, "set_timeout"):
        skip("needs a current PyTorch")
    init()
    dist.group.WORLD.set_timeout(SHORT)
    times_out(dist.barrier, SHORT)


def check_a_barriers_own():
    def barrier(timeout):
        opts = distributed_c10d.BarrierOptions()
        opts.timeout = timeout
        dist.group.WORLD.barrier(opts).wait()

    init()
    meet("start")
    barrier(4 * SHORT)
    waits_for_a_late_rank(None, 6 * SHORT)
    times_out(lambda: barrier(SHORT), SHORT)
