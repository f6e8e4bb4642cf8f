// SPDX-License-Identifier: MIT
/* Usage: cases CASE... */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "frameworks/mpi/cases.h"

#define MAX_CASES 48

#define NAMES(name, iname)                                        \
	{                                                         \
		"MPI_" #name, "MPI_" #iname, "MPI_" #name "_init" \
	}

static const char *const names[COLLECTIVES][MODES] = {
	NAMES(Allreduce, Iallreduce),
	NAMES(Reduce, Ireduce),
	NAMES(Reduce_scatter_block, Ireduce_scatter_block),
	NAMES(Reduce_scatter, Ireduce_scatter),
	NAMES(Allgather, Iallgather),
	NAMES(Bcast, Ibcast),
	NAMES(Barrier, Ibarrier),
};

static _Atomic uint64_t expected[COLLECTIVES][MODES][2];

void expect_in(enum mode mode, enum collective collective, enum carrier carrier)
{
	expected[collective][mode][carrier]++;
}

void expect(enum collective collective, enum carrier carrier)
{
	expect_in(BLOCKING, collective, carrier);
}

void *own_function(const char *name)
{
	Dl_info file;

	check(dladdr(dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &file), "MPI is not loaded");
	return dlsym(dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

void fail_check(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank_in(WORLD), text);
	_exit(3);
}

int rank_in(MPI_Comm comm)
{
	int rank;

	MPI_Comm_rank(comm, &rank);
	return rank;
}

int size_of(MPI_Comm comm)
{
	int size;

	MPI_Comm_size(comm, &size);
	return size;
}

uint64_t mix_bits(uint64_t seed)
{
	for (int round = 0; round < 3; round++)
		seed = ((seed ^ seed >> 31) + 1) * 0x9e3779b97f4a7c15;
	return seed ^ seed >> 32;
}

void *new_noise(size_t bytes, uint64_t seed)
{
	uint8_t *noise = malloc(bytes);

	check(noise, "out of memory");
	for (size_t i = 0; i < bytes; i++)
		noise[i] = mix_bits((seed << 32) + i);
	return noise;
}

CASE(basics)
{
	exercise(WORLD, BY_WEIR);
}

static int barrier_in_finalize(MPI_Comm self, int keyval, void *value, void *unused)
{
	(void)self, (void)keyval, (void)value, (void)unused;
	MPI_Barrier(WORLD);
	return MPI_SUCCESS;
}

/* One rank makes its last call inside MPI_Finalize, as libraries do, and the others before it. */
CASE(finalizer)
{
	int keyval;

	expect(BARRIER, BY_WEIR);
	if (rank_in(WORLD)) {
		MPI_Barrier(WORLD);
		return;
	}
	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, barrier_in_finalize, &keyval, NULL);
	MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
}

static struct test_case {
	const char *name;
	void (*run)(void);
} cases[MAX_CASES];
static size_t case_count;

void add_case(const char *name, void (*run)(void))
{
	if (case_count == MAX_CASES)
		abort();
	cases[case_count++] = (struct test_case){ name, run };
}

static void run_case(const char *name)
{
	for (size_t i = 0; i < case_count; i++)
		if (!strcmp(cases[i].name, name)) {
			cases[i].run();
			return;
		}
	check(false, "there is no case '%s'", name);
}

static void start(bool threads)
{
	int provided = MPI_THREAD_SINGLE, queried;

	if (threads)
		MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
	else
		MPI_Init(NULL, NULL);
	MPI_Query_thread(&queried);
	check(queried == provided &&
		      provided == (threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE),
	      "the thread level is %d, and then %d", provided, queried);
}

static void print_expected(void)
{
	for (int i = 0; i < COLLECTIVES; i++)
		for (int mode = 0; mode < MODES; mode++)
			printf("expected %s %" PRIu64 " %" PRIu64 "\n", names[i][mode],
			       expected[i][mode][BY_WEIR], expected[i][mode][BY_MPI]);
}

int main(int argc, char **argv)
{
	static char line[BUFSIZ];

	start(argc > 1 && !strcmp(argv[1], "threads"));
	/* mpirun would mix the ranks' lines if they came in pieces. */
	setvbuf(stdout, line, _IOLBF, sizeof(line));
	for (int i = 1; i < argc; i++)
		run_case(argv[i]);
	print_expected();
	return MPI_Finalize();
}
