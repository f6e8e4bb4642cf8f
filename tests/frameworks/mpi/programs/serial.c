// SPDX-License-Identifier: MIT
/* What serial builds link to in MPI's place, such as MUMPS's: a few MPI_ names, and no PMPI_. */
int MPI_Init(int *argc, char ***argv);
int MPI_Barrier(int comm);

int MPI_Init(int *argc, char ***argv)
{
	(void)argc, (void)argv;
	return 0;
}

int MPI_Barrier(int comm)
{
	return comm;
}
