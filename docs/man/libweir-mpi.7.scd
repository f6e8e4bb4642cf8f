libweir-mpi(7) "Weir @VERSION@" "Weir"

# NAME

libweir-mpi - send an MPI program's collectives through a Weir box

# SYNOPSIS

```
mpirun -x LD_PRELOAD=@LIBDIR@/libweir-mpi.so \\
    -x WEIR_ADDR=box -x WEIR_JOB=train -x WEIR_KEY_FILE=train.key PROGRAM
mpiexec.mpich -genv LD_PRELOAD @LIBDIR@/libweir-mpich.so ... PROGRAM
```

# DESCRIPTION

Preloaded, it carries MPI_Allreduce, MPI_Reduce, MPI_Reduce_scatter,
MPI_Reduce_scatter_block, MPI_Bcast, MPI_Allgather and MPI_Barrier, and their
non-blocking and persistent forms, from C and Fortran. libweir-mpi.so is for Open
MPI, and libweir-mpich.so for MPICH. The program needs no change and no relinking.
Every rank must have the library, or the others end the job. Buffers on a GPU are
copied through host memory. Ranks that all share a host need no box and no
variables.

Weir takes only the calls with which it is faster than MPI. The first launch on a
set-up times both, and keeps the choices in a file. All launches follow that, so a
program's sums of floats have the same bits in each.

Whatever Weir cannot do stays with MPI: products, user-defined operations,
inter-communicators, and broadcasts and reduces of up to 64 KiB among them.

# ENVIRONMENT

*WEIR_ADDR*, *WEIR_JOB*, *WEIR_KEY_FILE*, *WEIR_KEY*
	The box, the job and its key, as in *libweir*(3).

*WEIR_FALLBACK*
	0 fails where Weir cannot be used at all. The default is to warn, and use MPI.
	0 also has the effect of WEIR_MPI_ALL=1.

*WEIR_MPI_ALL*
	1 has Weir carry every call that it can, even where MPI is faster, and name
	each function that it leaves a call of to MPI.

*WEIR_MPI_CHOICES*
	The folder in which rank 0 keeps the choices. The default is weir in
	$XDG_STATE_HOME, or else in ~/.local/state. Delete a file to time anew.

*WEIR_MPI_SUMMARY*
	1 makes rank 0 print who carried the calls of each collective, in MPI_Finalize.

*WEIR_JOIN_TIMEOUT*, *WEIR_TIMEOUT*
	As in *libweir*(3), but the defaults are 10s and, as in MPI, no limit. A call
	still fails if the box is silent for the job's lease.

# SEE ALSO

*weir*(8), *libweir*(3), *mpirun*(1)
