"""Collectives through a Weir middlebox, on NumPy arrays. For PyTorch, import pyweir.torch."""

from .communicator import Communicator, Work
from .handle import Op, Precision, Stats
from .library import WeirError

__all__ = ["Communicator", "Op", "Precision", "Stats", "WeirError", "Work"]
