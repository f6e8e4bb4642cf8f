/* SPDX-License-Identifier: MIT */
/*
 * An ordinary MPI program, for preloading into. It calls MPI_* for what is under test and
 * OWN(MPI_*) for the reference, and says who should have carried each call.
 */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

#define WORLD MPI_COMM_WORLD

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define INIT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define INIT(name) MPIX_##name##_init
#endif

enum collective {
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER_BLOCK,
	REDUCE_SCATTER,
	ALLGATHER,
	BCAST,
	BARRIER,
	COLLECTIVES,
};

enum mode {
	BLOCKING,
	NON_BLOCKING,
	PERSISTENT,
	MODES
};

enum carrier {
	BY_WEIR,
	BY_MPI
};

/* MPI keeps a broadcast or a reduce of up to this many bytes. */
#define EAGER_BYTES 65536

/* MPI's own function, past whatever is preloaded. */
#define OWN(name) ((typeof(&(name)))own_function(#name))
void *own_function(const char *name);

/* Counts one call of this rank. The totals are printed at the end. */
void expect(enum collective collective, enum carrier carrier);
void expect_in(enum mode mode, enum collective collective, enum carrier carrier);

#define check(condition, ...)                                        \
	do {                                                         \
		if (!(condition))                                    \
			fail_check(__FILE__, __LINE__, __VA_ARGS__); \
	} while (0)

__attribute__((noreturn, format(printf, 3, 4))) void fail_check(const char *file, int line,
								const char *format, ...);

int rank_in(MPI_Comm comm);
int size_of(MPI_Comm comm);
/* The same bits for the same seed, and unrelated ones for any other. */
uint64_t mix_bits(uint64_t seed);
/* Bytes that depend on the seed. The caller frees them. */
void *new_noise(size_t bytes, uint64_t seed);
/* Tries each kind of collective once. */
void exercise(MPI_Comm comm, enum carrier carrier);
/* The same without blocking, and as persistent requests. Weir is to carry them. */
void exercise_requests(MPI_Comm comm);
/* One allreduce, of values that depend on the salt. */
void check_sum(MPI_Comm comm, int salt, enum carrier carrier);
/* Prints "ready", and waits for a line: the test changes the box meanwhile. */
void pause_for_test(void);

/* Begins the definition of a case that the command line can name. Its body follows in braces. */
#define CASE(name)                                                \
	static void case_##name(void);                            \
	static __attribute__((constructor)) void add_##name(void) \
	{                                                         \
		add_case(#name, case_##name);                     \
	}                                                         \
	static void case_##name(void)
void add_case(const char *name, void (*run)(void));
