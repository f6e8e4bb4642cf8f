// SPDX-License-Identifier: MIT
#include "control/state/tracer.h"

#include <bpf/libbpf.h>
#include <sys/mman.h>

#include "common/threads.h"
#include "control/state/folders.h"

#define RENEWAL_NS (TRACER_TIMEOUT_NS / 8)

static void renew(struct tracer *tracer)
{
	uint64_t now = now_ns();

	__atomic_store_n(&tracer->shared->until_ns, now + TRACER_TIMEOUT_NS, __ATOMIC_RELEASE);
	if (now > tracer->until_ns)
		__atomic_fetch_add(&tracer->paused_ns, now - tracer->until_ns, __ATOMIC_RELAXED);
	tracer->until_ns = now + TRACER_TIMEOUT_NS;
}

static void *keep_renewing(void *context)
{
	struct tracer *tracer = context;
	struct timespec next;

	do {
		renew(tracer);
		next = to_timespec(now_ns() + RENEWAL_NS);
	} while (sem_clockwait(&tracer->stopping, CLOCK_MONOTONIC, &next));
	return NULL;
}

/* The ring may still hold what an earlier tracer left. */
static int take_event(void *context, void *data, size_t size)
{
	const struct weir_trace_event *event = data;
	const struct tracer *tracer = context;

	if (size < sizeof(*event) || !tracer->started_ns || event->time_ns < tracer->started_ns)
		return 0;
	return tracer->read(tracer->context, event) ? 0 : -EINTR;
}

int tracer_start(struct tracer *tracer, const struct state *state,
		 const struct trace_filter *filter, trace_reader *read, void *context)
{
	struct weir_tracer *shared = map_memory(state->tracer, sizeof(*shared));
	int err;

	*tracer =
		(struct tracer){ .read = read, .context = context, .claim = -1, .shared = shared };
	if (!shared)
		return -EIO;
	tracer->claim = state_claim_tracer(state);
	if (tracer->claim == -EWOULDBLOCK)
		return fail(
			EBUSY,
			"process %u is tracing %s already, and there is room for one 'weir trace'; end that one first",
			shared->pid, state->dir);
	if (tracer->claim < 0)
		return fail(-tracer->claim, "cannot lock %s/maps: %s", state->dir,
			    strerror(-tracer->claim));
	__atomic_store_n(&shared->until_ns, 0, __ATOMIC_SEQ_CST);
	shared->pid = getpid();
	shared->drops_only = filter->drops_only;
	/* strncpy() fills the rest with zeros, and the programs compare the whole field. */
	strncpy(shared->job, filter->job ?: "", WEIR_NAME_LEN - 1);
	strncpy(shared->service, filter->service ?: "", WEIR_NAME_LEN - 1);

	tracer->ring = ring_buffer__new(state->trace, take_event, tracer, NULL);
	if (!tracer->ring)
		return fail_errno("cannot map weir_trace in %s", state->dir);
	ring_buffer__consume(tracer->ring);
	tracer->lost_before = __atomic_load_n(&shared->lost, __ATOMIC_RELAXED);
	tracer->started_ns = now_ns();
	tracer->until_ns = UINT64_MAX;
	renew(tracer);
	sem_init(&tracer->stopping, false, 0);
	err = thread_start(&tracer->renewer, "weir-tracer", keep_renewing, tracer);
	tracer->on = !err;
	return err;
}

int tracer_read(struct tracer *tracer, unsigned int timeout_ms)
{
	int count = ring_buffer__poll(tracer->ring, (int)timeout_ms);

	return count >= 0 || count == -EINTR ? 0 : fail_errno("cannot read the trace");
}

void tracer_stop(struct tracer *tracer)
{
	if (!tracer->on)
		return;
	sem_post(&tracer->stopping);
	pthread_join(tracer->renewer, NULL);
	renew(tracer);
	__atomic_store_n(&tracer->shared->until_ns, 0, __ATOMIC_RELEASE);
	tracer->on = false;
}

void tracer_close(struct tracer *tracer)
{
	if (!tracer->shared)
		return;
	tracer_stop(tracer);
	ring_buffer__free(tracer->ring);
	munmap(tracer->shared, sizeof(*tracer->shared));
	close_fd(&tracer->claim);
}

uint64_t tracer_lost(const struct tracer *tracer, const struct weir_trace_event *event)
{
	uint64_t lost =
		event ? event->lost : __atomic_load_n(&tracer->shared->lost, __ATOMIC_RELAXED);

	return lost - MIN(lost, tracer->lost_before);
}

uint64_t tracer_take_pause(struct tracer *tracer)
{
	return __atomic_exchange_n(&tracer->paused_ns, 0, __ATOMIC_RELAXED);
}
