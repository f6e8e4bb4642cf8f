"""Lets tests/frameworks/ranks/server.py run the programs of scripts/bench-train as its ranks.

All that is slow to load is loaded here, once, before the ranks are forked.
"""

import functools
import importlib
import json
import os
import sys
from pathlib import Path

import torch

import fashion_mnist
import training

if torch.__version__ >= "2":
    import torch._dynamo
    import torch.distributed.fsdp

fashion_mnist.read_set = functools.cache(fashion_mnist.read_set)
for name in "train", "t10k":
    fashion_mnist.read_set(Path(fashion_mnist.DATA), name)


def run():
    """PROGRAM is the module and its arguments, in JSON."""
    sys.argv = json.loads(os.environ["PROGRAM"])
    importlib.import_module(sys.argv[0]).main()
    if training.dist.is_initialized():
        training.leave()
