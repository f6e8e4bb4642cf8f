"""Times small allreduces from Python: on NumPy arrays, or else through a backend of PyTorch's."""

import argparse
import functools
import json
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import pyweir.torch


def mean_us(call, calls):
    for _ in range(calls // 10):
        call()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return 1e6 * (time.perf_counter() - start) / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--numpy", action="store_true")
    parser.add_argument("--bytes", type=int, required=True)
    parser.add_argument("--calls", type=int, required=True)
    parser.add_argument("--report", type=Path, required=True)
    options = parser.parse_args()
    # A sum in place would soon overflow, so all interfaces take the maximum.
    values = np.ones(options.bytes // 4, np.float32)
    if options.numpy:
        with pyweir.Communicator() as comm:
            time_us = mean_us(functools.partial(comm.allreduce, values, "max", out=values),
                              options.calls)
    else:
        dist.init_process_group(options.backend)
        time_us = mean_us(functools.partial(dist.all_reduce, torch.from_numpy(values),
                                            dist.ReduceOp.MAX), options.calls)
    if os.environ["RANK"] == "0":
        options.report.write_text(json.dumps({"time_us": time_us}))
