"""Times Weir through C, NumPy and MPI, and Open MPI itself. mpirun must preload libweir-mpi.

The C functions of all three libraries are called through ctypes, which adds about a microsecond.
"""

import ctypes
from functools import partial

import numpy as np
from mpi4py import MPI

import pyweir
from cases import collectives, report, times_us, vector
from pyweir.handle import Reduction
from pyweir.library import CommOpts, check, load

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
MPI_TYPES = {"float32": MPI.FLOAT, "float64": MPI.DOUBLE}
# Open MPI has no average, so it is given the sum, which is less work.
MPI_OPS = {"avg": MPI.SUM}


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def handle(mpi_object):
    return ctypes.c_void_p(MPI._handleof(mpi_object))


def through_c(comm, case, whole, out):
    _, type, op = Reduction.of(case.type, case.op).arguments(0)
    count, part = ctypes.c_size_t(whole.size), ctypes.c_size_t(whole.size // RANKS)
    buffers = address(whole), address(out)
    arguments = {"allreduce": (*buffers, count, type, op),
                 "reduce": (*buffers, count, type, op, 0),
                 "reduce-scatter": (*buffers, part, type, op),
                 "allgather": (*buffers, part, type),
                 "broadcast": (buffers[RANK > 0], count, type, 0),
                 "barrier": ()}[case.collective]
    function = getattr(load(), "weir_" + case.collective.replace("-", "_"))
    return lambda: check(function(comm, *arguments))


def through_numpy(comm, case, whole, out):
    part = whole.size // RANKS
    return case.type != "bfloat16" and {
        "allreduce": partial(comm.allreduce, whole, case.op, out=out),
        "reduce": partial(comm.reduce, whole, case.op, out=out),
        "reduce-scatter": partial(comm.reduce_scatter, whole, case.op, out=out[:part]),
        "allgather": partial(comm.allgather, whole[:part], out=out.reshape(RANKS, part)),
        "broadcast": partial(comm.broadcast, out if RANK else whole),
        "barrier": comm.barrier}[case.collective]


def through_mpi(library, case, whole, out):
    """Open MPI can move 16-bit floats, but not add them."""
    name = case.type
    if name.endswith("float16"):
        if "reduce" in case.collective:
            return None
        name = "uint16"
    type = handle(MPI_TYPES.get(name) or getattr(MPI, f"{name.upper()}_T"))
    op = handle(MPI_OPS.get(case.op) or getattr(MPI, case.op.upper()))
    count, part, buffers = whole.size, whole.size // RANKS, (address(whole), address(out))
    function, *arguments = {
        "allreduce": (library.MPI_Allreduce, *buffers, count, type, op),
        "reduce": (library.MPI_Reduce, *buffers, count, type, op, 0),
        "reduce-scatter": (library.MPI_Reduce_scatter_block, *buffers, part, type, op),
        "allgather": (library.MPI_Allgather, buffers[0], part, type, buffers[1], part, type),
        "broadcast": (library.MPI_Bcast, buffers[RANK > 0], count, type, 0),
        "barrier": (library.MPI_Barrier,)}[case.collective]
    return partial(function, *arguments, handle(MPI.COMM_WORLD))


def main():
    comm = ctypes.c_void_p()
    check(load().weir_comm_open(comm, CommOpts(ctypes.sizeof(CommOpts), job=b"c")))
    arrays = pyweir.Communicator(job="numpy")
    # A name is looked up among the preloaded ones first, unless a library is given.
    open_mpi = ctypes.CDLL("libmpi.so.40")
    # A barrier decides which rank starts first, so both MPIs get the same one.
    barriers = {"c_us": partial(load().weir_barrier, comm), "numpy_us": arrays.barrier}
    mpi_barrier = partial(open_mpi.MPI_Barrier, handle(MPI.COMM_WORLD))
    contenders = {"open_mpi_us": partial(through_mpi, open_mpi),
                  "mpi_us": partial(through_mpi, ctypes.CDLL(None)),
                  "c_us": partial(through_c, comm),
                  "numpy_us": partial(through_numpy, arrays)}
    for case in collectives():
        whole, times, outs = vector(case, RANK, RANKS), {}, []
        for name, through in contenders.items():
            outs.append(np.zeros_like(whole))
            if call := through(case, whole, outs[-1]):
                times[name] = times_us(case, call, barriers.get(name, mpi_barrier))
        # In these types Open MPI's results are right, and so show that all did the same work.
        if case.type in ("int32", "float32") and case.op != "avg":
            margin = 1e-4 * np.abs(whole[np.isfinite(whole)]).max() * (case.type == "float32")
            assert all(np.allclose(out, outs[0], 0, margin) for out in outs[1:]), case
        report(case, RANK, times, partial(arrays.allreduce, op="max"))
    load().weir_comm_close(comm)


if __name__ == "__main__":
    main()
