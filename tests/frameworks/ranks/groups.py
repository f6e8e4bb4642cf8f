"""Process groups and comparisons, for the checks that use PyTorch."""

import contextlib
import functools
import gc
import os
import warnings
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

import pyweir.torch
from common import own_rank, skip

IS_TORCH_2 = torch.__version__ >= "2"
if IS_TORCH_2:
    # DDP and the optimizers would load these on every rank of every check.
    import torch._dynamo
    import torch.distributed.fsdp
    import torch.distributed.tensor

warnings.filterwarnings("ignore", ".*deprecated")


def init(backend="weir", seconds=30, name="store"):
    dist.init_process_group(backend, f"file://{os.environ['SCRATCH']}/{name}", rank=own_rank(),
                            world_size=int(os.environ["WORLD_SIZE"]),
                            timeout=timedelta(seconds=seconds))
    return dist.get_rank(), dist.get_world_size()


def leave():
    """A model that is the last to hold a Gloo group can deadlock as it frees that."""
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


def in_group(check):
    """Runs check(rank, size) with "weir" as the backend, on the box unless it may fall back."""
    @functools.wraps(check)
    def run():
        check(*init())
        assert (pyweir.torch.stats() is None) == has_fallen_back()
        leave()

    return run


def has_fallen_back():
    return os.environ["WEIR_FALLBACK"] != "0"


def need_torch_2():
    if not IS_TORCH_2:
        skip(f"needs PyTorch 2: this is {torch.__version__}")


def need_fully_shard():
    if torch.__version__ < "2.6":
        skip("needs PyTorch 2.6, for torch.distributed.fsdp.fully_shard")


@contextlib.contextmanager
def pretend_to_have_gpus():
    """Gives a dtype whose tensors the backend routes as if they were on CUDA. They stay on the CPU,
    so this tries all but the copies to and from a GPU.
    """
    def device_of(arguments):
        for one in arguments:
            if isinstance(one, torch.Tensor):
                return "cuda" if one.dtype == torch.float64 else "cpu"
            if isinstance(one, list) and one:
                return device_of(one)

    with_gpus = mock.Mock(wraps=torch, uint8=torch.uint8)
    with_gpus.cuda.is_available.return_value = True
    with mock.patch("pyweir.torch.group.device_of", device_of, create=True), \
            mock.patch("pyweir.torch.backend.torch", with_gpus), \
            mock.patch.object(dist.distributed_c10d, "is_nccl_available", lambda: False):
        yield torch.float64


def calls(group=None):
    return pyweir.torch.stats(group).calls


def sum_ones(group=None, **kind):
    """Makes and checks one allreduce. kind may give the tensor's dtype or device."""
    total = torch.ones(1000, **kind)
    dist.all_reduce(total, group=group)
    assert (total == dist.get_world_size(group)).all()


def everyone(dtype, *shape, limit=20):
    """All ranks' inputs: whole multiples of the size, whose sums and averages are exact."""
    size = dist.get_world_size()
    random = torch.Generator().manual_seed(1)
    values = torch.randint(-limit, limit, (size, *shape), generator=random)
    return values > 0 if dtype == torch.bool else (values * size).to(dtype)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def weights(model):
    return torch.cat([one.detach().flatten().cpu() for one in model.parameters()])


def assert_identical_on_all_ranks(tensor):
    copies = [None] * dist.get_world_size()
    dist.all_gather_object(copies, tensor.tolist())
    assert all(copy == copies[0] for copy in copies)


def print_version():
    print(torch.__version__)
