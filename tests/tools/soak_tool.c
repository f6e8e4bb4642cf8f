// SPDX-License-Identifier: MIT
/*
 * A rank that makes random calls from the seed in its argument, a few at a time, and checks every
 * result. Once any rank's input has ended, all print "ok CALLS VALUES". A failure ends it with
 * "error CODE TEXT", and a line on its input aborts the job.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "tools/calls.h"
#include "tools/tool.h"

#define MOST_AT_ONCE 4
#define MOST_VALUES  50000
#define PAUSE_MS     20

static struct weir_comm *comm;
static uint64_t calls, values;
static pthread_mutex_t comm_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool input_has_ended;

static void *read_input(void *unused)
{
	char byte;

	while (read(STDIN_FILENO, &byte, 1) > 0) {
		pthread_mutex_lock(&comm_lock);
		weir_comm_abort(comm);
		pthread_mutex_unlock(&comm_lock);
	}
	input_has_ended = true;
	return unused;
}

static int make_calls(uint64_t seed)
{
	unsigned int count = 1 + vectors_mix(seed) % MOST_AT_ONCE, rank = weir_comm_rank(comm);
	struct weir_work *works[MOST_AT_ONCE] = { NULL };
	struct vectors vectors[MOST_AT_ONCE];
	struct buffers buffers[MOST_AT_ONCE];
	int errs[MOST_AT_ONCE], err = 0;

	for (unsigned int i = 0; i < count; i++) {
		vectors[i] = vectors_draw(seed + i, weir_comm_size(comm), MOST_VALUES);
		buffers[i] = vectors_prepare(&vectors[i], rank, (seed + i) % 2);
		errs[i] = call(comm, &vectors[i], &buffers[i], i + 1 < count ? &works[i] : NULL);
	}
	for (unsigned int i = 0; i < count; i++) {
		errs[i] = works[i] ? weir_wait(works[i]) : errs[i];
		CHECK(errs[i] || vectors_check(&vectors[i], rank, &buffers[i]));
		err = err ?: errs[i];
		values += buffers[i].out_bytes / vectors_width(vectors[i].type);
		vectors_release(&buffers[i]);
	}
	calls += count;
	return err;
}

static int soak(uint64_t seed)
{
	uint8_t stop = false;
	int err = 0;

	while (!err && !stop) {
		sleep_ms(PAUSE_MS);
		stop = input_has_ended;
		err = make_calls(vectors_mix(seed++)) ?:
			      weir_allreduce(comm, &stop, &stop, 1, WEIR_U8, WEIR_MAX);
	}
	return err;
}

int main(int argc, char **argv)
{
	int err = open_comm(&comm);
	pthread_t reader;

	CHECK(err || (!pthread_create(&reader, NULL, read_input, NULL) && !pthread_detach(reader)));
	if (!report(err, "ok 0\n"))
		return 1;
	err = soak(number(argv[argc > 1], 0) << 32);
	report(err, "ok %lu %lu\n", calls, values);
	pthread_mutex_lock(&comm_lock);
	weir_comm_close(comm);
	comm = NULL;
	pthread_mutex_unlock(&comm_lock);
	return err != 0;
}
