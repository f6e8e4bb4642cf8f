"""Importing this adds the backend "weir" to torch.distributed. The API is just __all__.

A collective passes through these modules on its way to libweir:

    group.py        is the ProcessGroup that PyTorch calls; it picks the tensors' kind of device
    device.py       picks the box or, for what a box cannot do, Gloo or NCCL
    collectives.py  checks the arguments, and cuts the collective into calls of libweir's
    staging.py      gives the tensors the form that those take: flat, and in host memory
    engines.py      starts each call, on libweir or, after a fallback, on Gloo
    work.py         is the Work that PyTorch waits for

backend.py makes the groups, and joining.py joins the job on all ranks or on none. The DDP hooks in
hook.py, quorum.py and coding.py work with any backend, and enter at collectives.py.
"""

from .backend import register, set_precision, stats
from .coding import CodedGradients
from .hook import HookState, allreduce_hook
from .joining import FallbackWarning
from .quorum import QuorumState, quorum_hook
from .sampler import PartitionSampler

__all__ = ["CodedGradients", "FallbackWarning", "HookState", "PartitionSampler", "QuorumState",
           "allreduce_hook", "quorum_hook", "set_precision", "stats"]

register()
