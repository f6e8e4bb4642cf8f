"""The cases of scripts/bench wide, their inputs, and how one is timed.

The programs beside this file run as all ranks of a job, and take three arguments: a regular
expression that picks cases by name, the bytes of a large vector, and the number of runs. For each
case, rank 0 prints a row of results.
"""

import functools
import itertools
import json
import re
import sys
import time
from typing import NamedTuple

import numpy as np

INTEGERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
FLOATS = "float16 bfloat16 float32 float64".split()
ARITHMETIC, BITWISE = ["sum", "avg", "min", "max"], ["band", "bor", "bxor"]
UNUSUAL = ["scattered exponents", "half zeros", "95% zero blocks", "some infinities"]
SMALL_BYTES, SMALL_CALLS = 224, 40
PATTERN, LARGE_BYTES, RUNS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


class Case(NamedTuple):
    collective: str
    type: str = "float32"
    op: str = "sum"
    size: str = "large"
    values: str = "usual"

    @property
    def is_wanted(self):
        return re.search(PATTERN, " ".join(self))


def collectives():
    """Allreduce in every type and operation; the others in every type, and in every operation."""
    every = [*itertools.product(INTEGERS, ARITHMETIC + BITWISE),
             *itertools.product(FLOATS, ARITHMETIC)]
    sums = [(type, op) for type, op in every if op == "sum"]
    some = (sums + [("float32", op) for op in ARITHMETIC[1:]] + [("int32", op) for op in BITWISE])
    kinds = {"allreduce": every, "reduce": some, "reduce-scatter": some, "allgather": sums,
             "broadcast": sums}
    cases = [Case(collective, type, op, size) for collective, pairs in kinds.items()
             for type, op in pairs for size in ("small", "large")]
    cases += [Case("allreduce", type, values=values)
              for values in UNUSUAL for type in ("float32", "bfloat16")]
    return [case for case in [*cases, Case("barrier", size="small")] if case.is_wanted]


@functools.cache
def floats(values, rank):
    """The usual ones are normal, with a scale that changes every 1,000, as from layer to layer."""
    own, shared = np.random.default_rng([1, rank]), np.random.default_rng(2)
    count = LARGE_BYTES // 2
    numbers = own.standard_normal(count, np.float32)

    def in_runs(each, length):
        return np.repeat(each, length)[:count]

    if values == "scattered exponents":
        return np.ldexp(numbers, own.integers(-30, 30, count, np.int32))
    numbers *= in_runs(shared.lognormal(-4, 1.5, count // 1000 + 1), 1000)
    if values == "half zeros":
        return np.maximum(numbers, 0)
    if values == "95% zero blocks":
        numbers[in_runs(shared.random(count // 256 + 1) > 0.05, 256)] = 0
    if values == "some infinities":
        numbers[own.integers(count, size=count // 10000)] = np.inf
    return numbers


def vector(case, rank, ranks):
    """A rank's values for the larger buffer. NumPy lacks bfloat16, so uint16 holds its bits."""
    dtype = np.dtype(case.type.replace("bfloat", "uint"))
    count = (SMALL_BYTES if case.size == "small" else LARGE_BYTES) // dtype.itemsize
    count -= count % ranks
    if case.type in INTEGERS:
        return np.frombuffer(bytearray(np.random.default_rng(rank).bytes(count * dtype.itemsize)),
                             dtype)
    numbers = floats(case.values, rank)[:count]
    return (numbers.view(np.uint32) >> 16 if case.type == "bfloat16" else numbers).astype(dtype)


def times_us(case, call, barrier, prepare=lambda: None, small_calls=SMALL_CALLS):
    """This rank's time for one call, in each run."""
    calls = small_calls if case.size == "small" else 1
    times = []
    call()
    for _ in range(RUNS):
        prepare()
        barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append(round(1e6 * (time.perf_counter() - start) / calls))
    return times


def report(case, rank, times, maximum):
    """The slowest rank counts, since the root of a broadcast may be done long before the others."""
    slowest = {name: maximum(np.array(each)).tolist() for name, each in times.items()}
    if rank == 0:
        print(json.dumps(case._asdict() | slowest), flush=True)
