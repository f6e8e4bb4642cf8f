// SPDX-License-Identifier: MIT
/* Usage: cases CASE... */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "frameworks/mpi/cases.h"

static const char *const names[COLLECTIVES] = {
	"MPI_Allreduce",      "MPI_Reduce",    "MPI_Reduce_scatter_block",
	"MPI_Reduce_scatter", "MPI_Allgather", "MPI_Bcast",
	"MPI_Barrier",
};

static _Atomic uint64_t expected[COLLECTIVES][2];

void expect(enum collective collective, enum carrier carrier)
{
	expected[collective][carrier]++;
}

void *own_function(const char *name)
{
	Dl_info file;

	check(dladdr(dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &file), "MPI is not loaded");
	return dlsym(dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
}

void give_up(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank_in(MPI_COMM_WORLD), text);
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

uint64_t scramble(uint64_t seed)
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
		noise[i] = scramble((seed << 32) + i);
	return noise;
}

static void case_basics(void)
{
	exercise(MPI_COMM_WORLD, BY_WEIR);
}

static int last_words(MPI_Comm self, int keyval, void *value, void *unused)
{
	(void)self, (void)keyval, (void)value, (void)unused;
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_SUCCESS;
}

/* One rank makes its last call inside MPI_Finalize, as libraries do, and the others before it. */
static void case_finalizer(void)
{
	int keyval;

	expect(BARRIER, BY_WEIR);
	if (rank_in(MPI_COMM_WORLD)) {
		MPI_Barrier(MPI_COMM_WORLD);
		return;
	}
	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &keyval, NULL);
	MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
}

static const struct test_case {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "basics", case_basics },
	{ "finalizer", case_finalizer },
	{ "reductions", case_reductions },
	{ "rounding", case_rounding },
	{ "other_reductions", case_other_reductions },
	{ "layouts", case_layouts },
	{ "bad_arguments", case_bad_arguments },
	{ "communicators", case_communicators },
	{ "inter_communicators", case_inter_communicators },
	{ "short_lives", case_short_lives },
	{ "no_more_subsets", case_no_more_subsets },
	{ "pending_sends", case_pending_sends },
	{ "early_returns", case_early_returns },
	{ "threads", case_threads },
	{ "mismatch", case_mismatch },
	{ "fatal_mismatch", case_fatal_mismatch },
	{ "refused_subset", case_refused_subset },
	{ "lost_job", case_lost_job },
	{ "late_rank", case_late_rank },
};

static void run(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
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
		printf("expected %s %" PRIu64 " %" PRIu64 "\n", names[i], expected[i][BY_WEIR],
		       expected[i][BY_MPI]);
}

int main(int argc, char **argv)
{
	start(argc > 1 && !strcmp(argv[1], "threads"));
	/* mpirun would mix the ranks' lines if they came in pieces. */
	setlinebuf(stdout);
	for (int i = 1; i < argc; i++)
		run(argv[i]);
	print_expected();
	return MPI_Finalize();
}
