"""Collectives through a Weir middlebox, on NumPy arrays. For PyTorch, import pyweir.torch.

The API is just __all__. The modules beside this one may change in any release.

communicator.py checks a call's arrays, and submits it to pipeline.py, which keeps the calls in
order and their buffers alive. handle.py makes the call on raw memory, through the declarations in
library.py. partitions.py says which ranks hold which data, for gradient coding. doctor.py is
"weir doctor" for a worker that has only this package.
"""

from pathlib import Path as _Path

from .communicator import Communicator, Work
from .handle import Coverage, Op, Precision, Stats
from .library import WeirError
from .partitions import cyclic_repetition, fractional_repetition

__all__ = ["Communicator", "Coverage", "Op", "Precision", "Stats", "WeirError", "Work",
           "cyclic_repetition", "fractional_repetition"]
__version__ = _Path(__file__).with_name("VERSION").read_text().strip()
