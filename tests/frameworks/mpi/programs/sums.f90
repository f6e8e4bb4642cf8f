! SPDX-License-Identifier: MIT
! As sums.c, and then what is Fortran's own. MODULE is mpi or mpi_f08, or is not defined for mpif.h.
#ifdef HANDLES_ARE_TYPES
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program sums
#ifdef MODULE
  use MODULE
#ifdef EXTENSION
  use EXTENSION
#endif
#endif
  implicit none
#ifndef MODULE
  include 'mpif.h'
#endif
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
  if (total(1) /= ranks * ranks) error stop 1
  call MPI_Allgather(rank, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, MPI_COMM_WORLD, code)
  call MPI_Reduce_scatter_block(gathered, own, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, code)
  if (own(1) /= rank * ranks) error stop 2
  call MPI_Reduce_scatter(gathered, own, ones, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, code)
  if (own(1) /= rank) error stop 3
  call MPI_Barrier(MPI_COMM_WORLD, code)
  call use_requests()
  call MPI_Finalize(code)

contains

  subroutine use_requests()
    real(selected_real_kind(15)), volatile :: sum
    logical, volatile :: everyone
    integer, volatile :: placed(4)
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Request) :: requests(3)
    HANDLE(MPI_Datatype) :: by_kind, absolute

    sum = rank + 1
    everyone = rank /= 1
    call MPI_Type_create_f90_real(15, MPI_UNDEFINED, by_kind, code)
    call MPI_Get_address(placed, address(1), code)
    call MPI_Type_create_hindexed(1, ones, address, MPI_INTEGER, absolute, code)
    call MPI_Type_commit(absolute, code)
    call MPI_Iallreduce(MPI_IN_PLACE, sum, 1, by_kind, MPI_SUM, MPI_COMM_WORLD, requests(1), code)
    call MPI_Iallgather(rank, 1, MPI_INTEGER, MPI_BOTTOM, 1, absolute, MPI_COMM_WORLD, &
                        requests(2), code)
    call ALLREDUCE_INIT(MPI_IN_PLACE, everyone, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, &
                        MPI_INFO_NULL, requests(3), code)
    call MPI_Start(requests(3), code)
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, code)
    call MPI_Request_free(requests(3), code)
    if (sum /= ranks * (ranks + 1) / 2 .or. everyone .or. placed(ranks) /= ranks - 1) error stop 4
  end subroutine
end program
