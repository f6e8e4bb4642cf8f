"""By default no element's error depends on its neighbours: pyweir, and so libweir's calls."""

import gzip
import os

import numpy as np

import pyweir
from arrays import joined, same

UNEVEN = {"float16": [4e3, 2.345e-2, 3e-7], "float32": [4e6, 2.345, 3e-4],
          "float64": [4e60, 2.345, 3e-40]}


def uneven(count, dtype="float32"):
    """Four times any of these is exact in its type, and so must the sum of four ranks be."""
    return np.resize(np.array(UNEVEN[dtype], dtype), count)


@joined
def every_sum(comm):
    """With 64 floats or fewer, four ranks make a small call, which takes another path."""
    for dtype in UNEVEN:
        for count in 64, 65, 200_000:
            values = uneven(count, dtype)
            same(comm.allreduce(values), 4 * values)
            same(comm.allreduce(values, "avg"), values)
            same(comm.reduce_scatter(np.tile(values, 4)), 4 * values)
            at_root = comm.reduce(values, root=1)
            if comm.rank == 1:
                same(at_root, 4 * values)

    values = uneven(1000)
    with comm.subset([comm.rank % 2, comm.rank % 2 + 2]) as pair:
        same(pair.allreduce(values), 2 * values)

    mostly_zeros = np.zeros(200_000, "float32")
    mostly_zeros[5000:6000] = values
    before = comm.stats().bytes_sent
    same(comm.allreduce(mostly_zeros), 4 * mostly_zeros)
    assert comm.stats().bytes_sent - before < mostly_zeros.nbytes / 2

    for width in 1, 3, 64:
        rows = uneven(300 * width).reshape(300, width)
        same(comm.allreduce_rows(range(300), rows, 1000)[1], 4 * rows)


@joined
def sums_with_a_quorum(comm):
    """Whichever ranks are on time, an average of equal values is that value."""
    for count in 65, 20_000:
        values = uneven(count)
        same(comm.allreduce_quorum(values, "avg")[0], values)
        held = [values if (one - comm.rank) % 4 < 2 else None for one in range(4)]
        same(comm.allreduce_coded(held)[0], 4 * values)


def features():
    """Pixels from 0 to 1, each row of them between its ink and its count of inked pixels."""
    with gzip.open(os.environ["IMAGES"]) as file:
        pixels = np.frombuffer(file.read(16 + 2000 * 784), np.uint8, offset=16).reshape(-1, 28, 28)
    rows = [pixels.sum(2, keepdims=True), pixels / 255, (pixels > 0).sum(2, keepdims=True)]
    return np.concatenate(rows, 2).reshape(len(pixels), -1)


def deviations():
    """Standardising a data set: each rank has a share, and they add its sums and squares."""
    table = features()
    with pyweir.Communicator() as comm:
        shares = [np.float32([share.sum(0), np.square(share).sum(0)])
                  for share in np.array_split(table, comm.size)]
        total = comm.allreduce(shares[comm.rank])
    mean, square = total / len(table)
    np.testing.assert_allclose(np.sqrt(square - mean**2), table.std(0), rtol=1e-5)
    np.testing.assert_allclose(total, np.sum(shares, 0, np.float64), rtol=2**-22)
