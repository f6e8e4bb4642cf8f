// SPDX-License-Identifier: MIT
#include "mpi/arguments.h"

#define NAMES(which, name, iname, SIGNATURE) \
	[which] = { "MPI_" #name, "MPI_" #iname, "MPI_" #name "_init" },

const char *collective_name(enum collective collective, enum mode mode)
{
	static const char *const names[COLLECTIVES][MODES] = { EVERY_COLLECTIVE(NAMES) };

	return names[collective][mode];
}
