"""Usage: each_call.py BYTES CALLS. Rank 0 prints the time of each allreduce as soon as it ends."""

import json
import sys
import time

import numpy as np

import pyweir


def main():
    size, calls = map(int, sys.argv[1:])
    with pyweir.Communicator(timeout=60) as comm:
        values = np.full(size // 4, 1 + comm.rank, np.float32)
        sums = np.zeros_like(values)
        for call in range(1, calls + 1):
            start = time.monotonic()
            comm.allreduce(values, out=sums)
            if not comm.rank:
                print(json.dumps({"call": call, "time_us": 1e6 * (time.monotonic() - start)}),
                      flush=True)
        assert (sums == comm.size * (comm.size + 1) // 2).all()


main()
