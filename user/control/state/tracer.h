/* SPDX-License-Identifier: MIT */
/*
 * Receiving the programs' events. They send them only until a deadline, which a thread here keeps
 * moving on, so a tracer that is killed does not slow the box for good.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "control/state/state.h"
#include "trace_layout.h"

/* How long tracing outlasts a tracer that is killed or stopped. */
#define TRACER_TIMEOUT_NS (2 * NS_PER_S)

struct trace_filter {
	bool drops_only;
	const char *job, *service; /* or NULL */
};

/* Returns false to have tracer_read() return before the next event. */
typedef bool trace_reader(void *context, const struct weir_trace_event *event);

struct tracer {
	trace_reader *read;
	void *context;
	int claim;
	struct weir_tracer *shared;
	struct ring_buffer *ring;
	uint64_t started_ns, lost_before;
	/* It is a thread of its own, so that events are still counted while the output blocks. */
	pthread_t renewer;
	sem_t stopping;
	bool on;
	uint64_t until_ns, paused_ns;
};

/* Fails with -EBUSY if another is running. Close it whether or not this succeeds. */
int tracer_start(struct tracer *tracer, const struct state *state,
		 const struct trace_filter *filter, trace_reader *read, void *context);
/* Hands over the events that have come, waiting up to that long for the first, or for a signal. */
int tracer_read(struct tracer *tracer, unsigned int timeout_ms);
/* Turns the events off. Those that have come already can still be read. */
void tracer_stop(struct tracer *tracer);
void tracer_close(struct tracer *tracer);

#define scoped_tracer __attribute__((cleanup(tracer_close))) struct tracer

/* How many events found the ring full: before that event or, given NULL, so far. */
uint64_t tracer_lost(const struct tracer *tracer, const struct weir_trace_event *event);
/* For how long tracing was off since the last call, as while this process was stopped. */
uint64_t tracer_take_pause(struct tracer *tracer);
