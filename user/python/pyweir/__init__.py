"""Collectives through a Weir middlebox, on NumPy arrays. For PyTorch, import pyweir.torch.

The API is just __all__. The modules beside this one may change in any release.

communicator.py checks a call's arrays, and submits it to pipeline.py, which keeps the calls in
order and their buffers alive. handle.py makes the call on raw memory, through the declarations in
library.py. partitions.py says which ranks hold which data, for gradient coding.
"""

from .communicator import Communicator, Work
from .handle import Coverage, Op, Precision, Stats
from .library import WeirError
from .partitions import cyclic_repetition, fractional_repetition

__all__ = ["Communicator", "Coverage", "Op", "Precision", "Stats", "WeirError", "Work",
           "cyclic_repetition", "fractional_repetition"]
