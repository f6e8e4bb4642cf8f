// SPDX-License-Identifier: MIT
/*
 * All the ranks of a job as threads of one process, for ThreadSanitizer. Each starts random calls,
 * which a second thread waits for and checks, while a third asks about the communicator. The
 * argument says how each of the runs ends: finish, abort, signal or close.
 */

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/ranks.h"

#include "tools/calls.h"
#include "tools/tool.h"

#define SIZE	    3
#define RUNS	    3
#define CALLS	    24
#define MOST_VALUES 8000
/* Enough for two threads to get a part each. */
#define CUT_BYTES 540000

struct rank {
	int number;
	struct weir_comm *comm;
	struct {
		struct vectors vectors;
		struct buffers buffers;
		struct weir_coverage coverage;
		struct weir_work *work;
		int err;
	} calls[CALLS];
	sem_t started;
	atomic_int checked;
	pthread_t thread;
};

static struct rank ranks[SIZE];
static const char *ending;
static unsigned int run;

/*
 * The sanitizer knows memory by its address. So that it can see that a reducer and its ranks share
 * theirs, all who map it get the first mapping, which is never removed.
 */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	ino_t inode;
	void *memory;
} mapping;

void *__real_mmap(void *at, size_t length, int access, int flags, int fd, off_t offset);
void *__wrap_mmap(void *at, size_t length, int access, int flags, int fd, off_t offset);
int __wrap_munmap(void *at, size_t length);

void *__wrap_mmap(void *at, size_t length, int access, int flags, int fd, off_t offset)
{
	struct stat file;

	if (fstat(fd, &file))
		return __real_mmap(at, length, access, flags, fd, offset);
	pthread_mutex_lock(&mapping_lock);
	if (mapping.inode != file.st_ino)
		mapping.memory = __real_mmap(at, length, access, flags, fd, offset);
	mapping.inode = file.st_ino;
	at = mapping.memory;
	pthread_mutex_unlock(&mapping_lock);
	return at;
}

int __wrap_munmap(void *at, size_t length)
{
	(void)at, (void)length;
	return 0;
}

static bool ends_by(const char *way)
{
	return !strcmp(ending, way);
}

static bool ends_the_run(const struct rank *rank)
{
	return rank->number == (int)run % SIZE;
}

static void start_call(struct rank *rank, int index)
{
	typeof(*rank->calls) *one = &rank->calls[index];
	struct vectors *v = &one->vectors;
	struct buffers *b = &one->buffers;

	*v = vectors_draw(run * CALLS + index, SIZE, MOST_VALUES);
	if (getenv("WEIR_THREADS") && vectors_width(v->type) == sizeof(uint64_t))
		v->count = CUT_BYTES / sizeof(uint64_t);
	*b = vectors_prepare(v, rank->number, index % 2);
	one->coverage = (struct weir_coverage){ sizeof(one->coverage), .partitions = ~0ULL };
	one->work = NULL;
	if (vectors_are_summed(v) && !weir_comm_set_precision(rank->comm, v->precision))
		one->err = weir_iallreduce_quorum(rank->comm, b->in, b->out, v->count, v->type,
						  v->op, &one->coverage, &one->work);
	else
		one->err = call(rank->comm, v, b, index % 5 == 4 ? NULL : &one->work);
}

static void check_call(struct rank *rank, int index)
{
	typeof(*rank->calls) *one = &rank->calls[index];

	while (index % 2 && one->work && weir_test(one->work) == -EINPROGRESS)
		sleep_ms(1);
	one->err = one->work ? weir_wait(one->work) : one->err;
	one->vectors.absent = all_ranks(SIZE) & ~one->coverage.partitions;
	CHECK(one->err ? !ends_by("finish") && !ends_by("close") :
			 vectors_check(&one->vectors, rank->number, &one->buffers));
	vectors_release(&one->buffers);
}

static void *wait_for_calls(void *context)
{
	struct rank *rank = context;

	for (; rank->checked < CALLS; rank->checked++) {
		while (sem_wait(&rank->started))
			;
		check_call(rank, rank->checked);
	}
	return NULL;
}

static void abort_from_signal(int signal)
{
	(void)signal;
	/* NOLINTNEXTLINE(bugprone-signal-handler): the library says that it is safe */
	weir_comm_abort(ranks[run % SIZE].comm);
}

static void *ask_meanwhile(void *context)
{
	struct weir_stats stats = { .sz = sizeof(stats) };
	struct rank *rank = context;
	bool aborts = ends_the_run(rank) && (ends_by("abort") || ends_by("signal"));

	while (rank->checked < (aborts ? CALLS / 2 : CALLS)) {
		CHECK(!weir_comm_stats(rank->comm, &stats) && weir_comm_behind(rank->comm) >= 0);
		sleep_ms(1);
	}
	if (aborts && ends_by("abort"))
		weir_comm_abort(rank->comm);
	else if (aborts)
		raise(SIGUSR1);
	return NULL;
}

static void make_calls(struct rank *rank)
{
	pthread_t waiter, asker;

	rank->checked = 0;
	CHECK(!sem_init(&rank->started, 0, 0));
	CHECK(!pthread_create(&waiter, NULL, wait_for_calls, rank));
	CHECK(!pthread_create(&asker, NULL, ask_meanwhile, rank));
	for (int i = 0; i < CALLS; i++) {
		start_call(rank, i);
		sem_post(&rank->started);
	}
	pthread_join(waiter, NULL);
	pthread_join(asker, NULL);
}

/* With "close", one rank closes with a barrier in flight. The others go on until they notice. */
static void end_run(struct rank *rank)
{
	struct weir_work *work = NULL;
	int err = 0;

	if (ends_by("close") && ends_the_run(rank))
		CHECK(!weir_ibarrier(rank->comm, &work));
	while (!work && !ends_by("finish") && !err)
		err = weir_barrier(rank->comm);
	CHECK(!err || err == (ends_by("close") ? -ECONNRESET : -ECANCELED));
	weir_comm_close(rank->comm);
	err = work ? weir_wait(work) : 0;
	CHECK(!err || err == -ECANCELED);
}

static void *play(void *context)
{
	struct rank *rank = context;
	const struct weir_comm_opts opts = { sizeof(opts), .rank = rank->number, .size = SIZE,
					     .timeout_ms = 40000, .join_timeout_ms = 40000 };

	CHECK(!weir_comm_open(&rank->comm, &opts));
	make_calls(rank);
	end_run(rank);
	return NULL;
}

int main(int argc, char **argv)
{
	ending = argv[argc > 1];
	signal(SIGUSR1, abort_from_signal);
	for (run = 0; run < RUNS; run++) {
		for (int i = 0; i < SIZE; i++) {
			ranks[i].number = i;
			CHECK(!pthread_create(&ranks[i].thread, NULL, play, &ranks[i]));
		}
		for (int i = 0; i < SIZE; i++)
			pthread_join(ranks[i].thread, NULL);
		puts("ok");
	}
	return EXIT_SUCCESS;
}
