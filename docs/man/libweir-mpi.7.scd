libweir-mpi(7) "Weir @VERSION@" "Weir"

# NAME

libweir-mpi - send an Open MPI program's collectives through a Weir box

# SYNOPSIS

```
mpirun -x LD_PRELOAD=@LIBDIR@/libweir-mpi.so \\
    -x WEIR_ADDR=box -x WEIR_JOB=train -x WEIR_KEY_FILE=train.key PROGRAM
```

# DESCRIPTION

Preloaded, it carries MPI_Allreduce, MPI_Reduce, MPI_Reduce_scatter,
MPI_Reduce_scatter_block, MPI_Bcast, MPI_Allgather and MPI_Barrier. The program
needs no change and no relinking. Every rank must have the library, or the others
end the job. Buffers on a GPU are copied through host memory.

Whatever Weir cannot do stays with MPI: non-blocking collectives, products,
user-defined operations, inter-communicators, and broadcasts and reduces of up to
64 KiB among them. Another MPI, such as MPICH, keeps every call.

Ranks that all share a host need no box and no variables. Weir then carries only
sums of floats, and the calls of 8 MiB or more with which it is faster than MPI.

# ENVIRONMENT

*WEIR_ADDR*, *WEIR_JOB*, *WEIR_KEY_FILE*, *WEIR_KEY*
	The box, the job and its key, as in *libweir*(3).

*WEIR_FALLBACK*
	0 fails where Weir cannot be used at all. The default is to warn, and use MPI.
	On one host, 0 also has Weir carry every call that it would through a box.

*WEIR_MPI_SUMMARY*
	1 makes rank 0 print who carried the calls, in MPI_Finalize.

*WEIR_JOIN_TIMEOUT*, *WEIR_TIMEOUT*
	As in *libweir*(3), but the defaults are 10s and, as in MPI, no limit. A call
	still fails if the box is silent for the job's lease.

# SEE ALSO

*weir*(8), *libweir*(3), *mpirun*(1)
