"""Importing this adds the backend "weir" to torch.distributed. The API is just __all__.

A collective passes through these modules on its way to libweir:

    operators.py    takes it out of PyTorch's dispatcher, if its process group is Weir's
    direct.py       takes it instead, before the dispatcher, if nothing there would look at it
    group.py        picks the tensors' kind of device
    device.py       picks the box or, for what a box cannot do, Gloo or NCCL
    collectives.py  checks the arguments, and cuts the collective into calls of libweir's
    staging.py      gives the tensors the form that those take: flat, and in host memory
    order.py        holds it back while an earlier call's callbacks may make calls of their own
    engines.py      starts each call, on libweir or, after a fallback, on Gloo
    work.py         is the Work that PyTorch waits for

backend.py makes the groups, gloo.py connects their ranks, and joining.py joins the job on all ranks
or on none. recorder.py and patches.py, with wrapping.py, serve PyTorch's other tools. The DDP hooks
in ddp/ work with any backend, and enter at collectives.py.
"""

from .backend import register, set_precision, stats
from .ddp.coding import CodedGradients, PartitionSampler
from .ddp.hook import HookState, allreduce_hook
from .ddp.quorum import QuorumState, quorum_hook
from .joining import FallbackWarning

__all__ = ["CodedGradients", "FallbackWarning", "HookState", "PartitionSampler", "QuorumState",
           "allreduce_hook", "quorum_hook", "set_precision", "stats"]

register()
