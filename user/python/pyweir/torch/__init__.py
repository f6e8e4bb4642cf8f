"""Importing this adds the backend "weir" to torch.distributed."""

from .backend import register, set_precision, stats
from .group import WeirProcessGroup
from .hook import HookState, allreduce_hook
from .joining import FallbackWarning

__all__ = ["FallbackWarning", "HookState", "WeirProcessGroup", "allreduce_hook", "set_precision",
           "stats"]

register()
