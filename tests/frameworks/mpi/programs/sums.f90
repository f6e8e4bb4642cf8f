! SPDX-License-Identifier: MIT
! As sums.c. MODULE is mpi or mpi_f08.
program sums
  use MODULE
  implicit none
  integer, parameter :: count = 20000
  real :: values(count) = 0, total(count)
  integer :: rank, ranks, own(1), gathered(4), ones(4) = 1, code

  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
  values(1) = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_REAL, MPI_MAX, MPI_COMM_WORLD, code)
  call MPI_Reduce(values, total, count, MPI_REAL, MPI_SUM, 0, MPI_COMM_WORLD, code)
  call MPI_Bcast(total, count, MPI_REAL, 0, MPI_COMM_WORLD, code)
  if (total(1) /= ranks * ranks) error stop
  call MPI_Allgather(rank, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, MPI_COMM_WORLD, code)
  call MPI_Reduce_scatter_block(gathered, own, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, code)
  if (own(1) /= rank * ranks) error stop
  call MPI_Reduce_scatter(gathered, own, ones, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, code)
  if (own(1) /= rank) error stop
  call MPI_Barrier(MPI_COMM_WORLD, code)
  call MPI_Finalize(code)
end program
