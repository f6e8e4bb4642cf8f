"""An ordinary mpi4py program. Like cases, it ends by saying who should have carried its calls."""

import collections
import sys

import numpy as np
from mpi4py import MPI

BY_WEIR, BY_MPI = "{} 0", "0 {}"
COUNT = 2100
EAGER_BYTES = 65536  # MPI keeps a broadcast or a reduce of up to this
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
REDUCTIONS = [
    (MPI.SUM, np.add, INTEGERS + FLOATS + ["complex64", "complex128"]),
    (MPI.MIN, np.minimum, INTEGERS + FLOATS),
    (MPI.MAX, np.maximum, INTEGERS + FLOATS),
    (MPI.BAND, np.bitwise_and, INTEGERS),
    (MPI.BOR, np.bitwise_or, INTEGERS),
    (MPI.BXOR, np.bitwise_xor, INTEGERS),
    (MPI.LAND, np.logical_and, ["bool"]),
    (MPI.LOR, np.logical_or, ["bool"]),
    (MPI.LXOR, np.logical_xor, ["bool"]),
]
expected = collections.Counter()


def call(comm, name, *arguments, carrier=BY_WEIR):
    expected[name, carrier] += 1
    getattr(comm, name)(*arguments)


def by_size(array):
    return BY_WEIR if array.nbytes > EAGER_BYTES else BY_MPI


def inputs(comm, dtype):
    """Every rank's values, as [rank, part, element]."""
    whole = np.random.default_rng(1).integers(-30000, 30000, (comm.size, comm.size, COUNT))
    if dtype == "bool":
        return whole > 0
    return (whole * (1 + 2j) if "complex" in dtype else whole).astype(dtype)


def reduce(comm, op, function, dtype):
    everyone = inputs(comm, dtype)
    own, wanted = everyone[comm.rank], function.reduce(everyone, dtype=dtype)

    got = own.copy()
    call(comm, "Allreduce", MPI.IN_PLACE, got, op)
    assert np.array_equal(got, wanted), (function, dtype)

    got = np.zeros_like(own)
    call(comm, "Reduce", own, got if comm.rank == 1 else None, op, 1, carrier=by_size(own))
    assert comm.rank != 1 or np.array_equal(got, wanted), (function, dtype)

    got = np.zeros_like(own[0])
    call(comm, "Reduce_scatter_block", own, got, op)
    assert np.array_equal(got, wanted[comm.rank]), (function, dtype)

    got = own.copy()
    call(comm, "Reduce_scatter", MPI.IN_PLACE, got, [COUNT] * comm.size, op)
    assert np.array_equal(got[0], wanted[comm.rank]), (function, dtype)


def spread(comm):
    everyone = inputs(comm, "float64")
    got = np.zeros_like(everyone)
    call(comm, "Allgather", everyone[comm.rank], got)
    assert np.array_equal(got, everyone)

    got = everyone[comm.rank].copy()
    call(comm, "Bcast", got, 1, carrier=by_size(got))
    assert np.array_equal(got, everyone[1])
    call(comm, "Barrier")


def objects(comm):
    """mpi4py sends a pickle's length first. It gathers the pickles themselves with Allgatherv."""
    assert comm.bcast({"rank": comm.rank}, root=1) == {"rank": 1}
    expected["Bcast", BY_MPI] += 2
    assert comm.allgather("x" * comm.rank) == ["x" * rank for rank in range(comm.size)]
    expected["Allgather", BY_WEIR] += 1
    expected["Allgatherv", BY_MPI] += 1


def product(comm):
    value = np.array([2.0])
    call(comm, "Allreduce", MPI.IN_PLACE, value, MPI.PROD, carrier=BY_MPI)
    assert value[0] == 2**comm.size


def mismatch(comm):
    try:
        call(comm, "Allreduce", MPI.IN_PLACE, np.zeros(1), MPI.MAX if comm.rank else MPI.MIN)
    except MPI.Exception as error:
        sys.stdout.write(f"error {error}\n")


def main():
    world = MPI.COMM_WORLD
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    for op, function, dtypes in REDUCTIONS:
        for dtype in dtypes:
            reduce(world, op, function, dtype)
    mismatch(world)
    half = world.Split(world.rank % 2, -world.rank)
    for comm in world, half:
        reduce(comm, MPI.SUM, np.add, "float32")
        spread(comm)
        objects(comm)
        product(comm)
    half.Free()
    for (name, carrier), count in expected.items():
        sys.stdout.write(f"expected MPI_{name} {carrier.format(count)}\n")


main()
