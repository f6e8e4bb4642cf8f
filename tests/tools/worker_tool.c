// SPDX-License-Identifier: MIT
/*
 * A rank for the network tests. It joins the job that the environment names, runs the steps in its
 * arguments, checks every result, and prints a line for each step: "ok [HASH]" or "error CODE
 * TEXT".
 *
 *   TYPE:OP:COUNT[:PATTERN[:TIMES]]   allreduce, alternately out of place and in place
 *   huge:COUNT                        an int32 sum over aliased memory
 *   keep:PERCENT                      later inputs have only that share of their blocks, and
 *                                     their results are not checked
 *   sleep:MS  timeout:MS  abort-in:MS  reopen  read (waits for a line on stdin)
 *   peak  sent  received              print KiB of memory, or bytes so far
 *   subset[:FIRST]  swap              open one of up to four ranks; go on with the other one
 *   fork                              a child that closes the communicator, and one that idles
 *   -                                 the steps on stdin
 *
 * AS_NOBODY drops all privileges, PIN_TO_RANK gives the ranks a CPU each in turn, and IP_OPTIONS
 * puts options on every packet. With FORK_IN_OPEN, the first line of input has another thread fork.
 */

#include <limits.h>
#include <netinet/in.h>

#include <pthread.h>
#include <sched.h>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support/vectors.h"
#include "tools/tool.h"

#define NO_OP	    99
#define CHILD_MS    120000
#define NOBODY	    65534
#define BLOCK	    32UL
#define ALIAS_BYTES (63UL << 20) /* not a power of two, so that a wrapped index shows */

static struct weir_comm *comm, *other;
static pthread_t aborter;
static bool aborting;
static unsigned long kept_percent = ULONG_MAX;

/* The same blocks are kept on all ranks, and fewer are among those of a larger share. */
static void thin_out(void *in, size_t count)
{
	for (size_t first = 0; first < count; first += BLOCK)
		if (vectors_mix(first) % 100 >= kept_percent)
			memset(in + first * sizeof(float), 0,
			       MIN(count - first, BLOCK) * sizeof(float));
}

static int reduce(char **fields, uint64_t seed, uint64_t *hash)
{
	struct vectors vectors = {
		.seed = seed,
		.type = strcmp(fields[0], "f32") != 0 ? WEIR_I32 : WEIR_F32,
		.op = !strcmp(fields[1] ?: "", "avg") ? WEIR_AVG :
		      !strcmp(fields[1] ?: "", "sum") ? WEIR_SUM :
							NO_OP,
		.count = number(fields[2], 0),
		.pattern = number(fields[3], PATTERN_GRADIENT),
		.size = weir_comm_size(comm),
	};
	int rank = weir_comm_rank(comm), err = 0;

	for (unsigned long i = 0; i < number(fields[4], 1) && !err; i++) {
		struct buffers buffers = vectors_prepare(&vectors, rank, (seed + i) % 2);

		thin_out(buffers.in, vectors.count);
		err = weir_allreduce(comm, buffers.in, buffers.out, vectors.count, vectors.type,
				     vectors.op);
		/* Repeats must give the same bits, and the ranks' hashes are compared outside. */
		if (!err && !i && !rank && kept_percent > 100)
			CHECK(vectors_check(&vectors, rank, &buffers));
		CHECK(err || !i || *hash == vectors_hash(buffers.out, buffers.out_bytes));
		*hash = vectors_hash(buffers.out, buffers.out_bytes);
		vectors_release(&buffers);
	}
	return err;
}

/* Real memory for the last stretch, and one stretch mapped again and again before it. */
static int32_t *map_aliased(size_t bytes)
{
	char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	scoped_fd fd = memfd_create("alias", 0);

	CHECK(base != MAP_FAILED && fd >= 0 && !ftruncate(fd, ALIAS_BYTES));
	for (size_t at = 0; at + 2 * ALIAS_BYTES <= bytes; at += ALIAS_BYTES)
		CHECK(mmap(base + at, ALIAS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
			   fd, 0) != MAP_FAILED);
	return (int32_t *)base;
}

static int reduce_huge(size_t count)
{
	const size_t stretch = ALIAS_BYTES / 4, tail = (count / stretch - 1) * stretch;
	int32_t *in = map_aliased(count * 4), *out = map_aliased(count * 4);
	int err;

	for (size_t i = 0; i < count; i = i + 1 == stretch ? tail : i + 1)
		in[i] = (int32_t)(i % 1000003);
	err = weir_allreduce(comm, in, out, count, WEIR_I32, WEIR_SUM);
	for (size_t i = 0; i < count && !err; i = i + 1 == stretch ? tail : i + 1)
		CHECK(out[i] == in[i] * weir_comm_size(comm));
	return err;
}

static void *abort_later(void *ms)
{
	sleep_ms((uintptr_t)ms);
	weir_comm_abort(comm);
	return NULL;
}

/* It outlives its parent, until the test closes their input. */
static void fork_idler(void)
{
	struct pollfd input = { STDIN_FILENO, 0, 0 };

	if (!fork())
		_exit(poll(&input, 1, CHILD_MS) < 0);
}

static void *fork_when_told(void *unused)
{
	getchar();
	fork_idler();
	report(0, "forked\n");
	return unused;
}

static void fork_children(void)
{
	int status = 1;

	if (!fork()) {
		status = weir_allreduce(comm, NULL, NULL, 0, WEIR_I32, WEIR_SUM) != -ENOTCONN;
		weir_comm_abort(comm);
		weir_comm_close(comm);
		_exit(status);
	}
	CHECK(wait(&status) > 0 && !status);
	fork_idler();
}

static int open_subset(int first)
{
	const int ranks[] = { first, first + 1, first + 2, first + 3 };

	return weir_comm_subset(&other, comm, ranks,
				MIN(weir_comm_size(comm) - first, (int)ARRAY_SIZE(ranks)), 0);
}

static bool measure(const char *what, uint64_t *output)
{
	struct weir_stats stats = { .sz = sizeof(stats) };

	if (!strcmp(what, "peak"))
		*output = peak_kib();
	else if (!strcmp(what, "sent") && !weir_comm_stats(comm, &stats))
		*output = stats.bytes_sent;
	else if (!strcmp(what, "received") && !weir_comm_stats(comm, &stats))
		*output = stats.bytes_received;
	else
		return false;
	return true;
}

static int run_step(char *step, uint64_t *output)
{
	static uint64_t calls;
	char *fields[MAX_FIELDS], line[STEP_LEN];

	split_step(step, fields);
	if (!strcmp(fields[0], "sleep")) {
		sleep_ms(number(fields[1], 0));
	} else if (!strcmp(fields[0], "timeout")) {
		return weir_comm_set_timeout(comm, number(fields[1], 0));
	} else if (!strcmp(fields[0], "read")) {
		CHECK(fgets(line, sizeof(line), stdin));
	} else if (!strcmp(fields[0], "fork")) {
		fork_children();
	} else if (!strcmp(fields[0], "keep")) {
		kept_percent = number(fields[1], 0);
	} else if (!strcmp(fields[0], "abort-in")) {
		aborting =
			!pthread_create(&aborter, NULL, abort_later, (void *)number(fields[1], 0));
	} else if (!strcmp(fields[0], "reopen")) {
		weir_comm_close(comm);
		return open_comm(&comm);
	} else if (!strcmp(fields[0], "subset")) {
		return open_subset((int)number(fields[1], 0));
	} else if (!strcmp(fields[0], "swap")) {
		struct weir_comm *last = comm;

		comm = other;
		other = last;
	} else if (!strcmp(fields[0], "huge")) {
		return reduce_huge(number(fields[1], 0));
	} else if (!measure(fields[0], output)) {
		return reduce(fields, ++calls, output);
	}
	return 0;
}

static bool take_step(char *step)
{
	uint64_t output = 0;
	int err = run_step(step, &output);

	return report(err, "ok %lu\n", output);
}

static bool take_input(void)
{
	char step[STEP_LEN];
	bool fine = true;

	while (comm && fgets(step, sizeof(step), stdin))
		fine &= take_step(step);
	return fine;
}

/* Takes the place of libc's, to reach libweir's socket before it sends anything. */
int socket(int domain, int type, int protocol)
{
	static const uint8_t no_operations[8] = { 1, 1, 1, 1, 1, 1, 1, 1 };
	int fd = (int)syscall(SYS_socket, domain, type, protocol);

	if (getenv("IP_OPTIONS") && domain == AF_INET)
		CHECK(!setsockopt(fd, IPPROTO_IP, IP_OPTIONS, no_operations,
				  sizeof(no_operations)));
	return fd;
}

static void pin_to_rank(void)
{
	cpu_set_t cpus;
	long skip;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	skip = (long)number(getenv("RANK"), 0) % CPU_COUNT(&cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus) && skip--)
			CPU_CLR(cpu, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

int main(int argc, char **argv)
{
	pthread_t forker;
	bool fine;

	if (getenv("PIN_TO_RANK"))
		pin_to_rank();
	if (getenv("AS_NOBODY"))
		CHECK(!setgid(NOBODY) && !setuid(NOBODY));
	if (getenv("FORK_IN_OPEN"))
		CHECK(!pthread_create(&forker, NULL, fork_when_told, NULL));
	fine = report(open_comm(&comm), "ok 0\n");
	for (int i = 1; i < argc && comm; i++)
		fine &= strcmp(argv[i], "-") ? take_step(argv[i]) : take_input();
	if (aborting)
		pthread_join(aborter, NULL);
	weir_comm_close(other);
	weir_comm_close(comm);
	return !fine;
}
