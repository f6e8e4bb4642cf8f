// SPDX-License-Identifier: MIT
/*
 * A worker in mid-call, whose box answers each packet with a result or a status that is changed
 * and sealed again. Its sums are then wrong, but it must stay within its buffers. That covers
 * all that it decodes: packed results, and the ranges, codes and repairs of a stream's levels.
 */
#include "common/ranks.h"
#include "fuzz/fuzz.h"
#include "lib/udp/stall.h"
#include "support/simulation.h"

#define CALLS	    3
#define MOST_VALUES 2000
/* Enough for a stream of a few short sections. */
#define STREAM_VALUES 16000
#define MOST_STEPS    200
#define MOST_PACKED   4
#define MEMORY_BYTES  (1 << 20)
#define TIMEOUT_MS    1000

enum change {
	CHANGE_LENGTH = 1,
	CHANGE_FLAGS = 2,
	PATCH_HEADER = 4,
	PATCH_PAYLOAD = 8,
	REPLACE_PAYLOAD = 16,
	PACK = 32,
	LOSE = 64,
	THEN_PAUSE = 128,
};

static struct {
	struct stripes stripes;
	struct pipeline pipeline;
	struct task tasks[CALLS];
	struct buffers buffers[CALLS];
	uint64_t now;
	unsigned int right_answers; /* to give before the input is asked again */
} worker;

static bool in_call;

/* A result says how large a call was that went ahead without this rank. */
MOCK(void *, malloc, size_t bytes)
{
	return in_call && bytes > MEMORY_BYTES ? NULL : __real_malloc(bytes);
}

static struct session take_session(struct input *input)
{
	struct session session = { .token = 1, .result_token = 2, .epoch = 3, .lease_ms = 60000 };

	session.size = 1 + input_below(input, 10);
	session.seat = session.rank = input_below(input, session.size);
	session.shape = input_below(input, WEIR_SHAPE_TREE + 1);
	session.quorum = input_below(input, 2);
	session.payload = input_below(input, 2) ? WEIR_MAX_PAYLOAD : WEIR_MIN_PAYLOAD;
	session.in_memory = input_below(input, 2);
	session.burst = session.copied_burst = session.window = 1 + input_below(input, 3);
	return session;
}

static void add_call(struct input *input, const struct session *session, unsigned int index)
{
	struct vectors vectors =
		vectors_draw(input_below(input, 1 << 16), session->size, MOST_VALUES);
	struct call call;

	if (vectors.sparsity && vectors.collective == WEIR_COLLECTIVE_ALLREDUCE)
		vectors.count += SPARSE_LEAST;
	else if (vectors_have_levels(&vectors) && input_below(input, 2))
		vectors.count += STREAM_VALUES / session->size;
	worker.buffers[index] = vectors_prepare(&vectors, session->rank, index % 2);
	call = simulation_call_for(&vectors, &worker.buffers[index]);
	call.quorum = session->quorum && vectors_are_summed(&vectors);
	require(!task_init(&worker.tasks[index], &call, session));
	pipeline_add(&worker.pipeline, &worker.tasks[index], worker.now);
}

/* Answers a standby with a call that the next rank has made. */
static size_t go_ahead(struct weir_hdr *hdr, const struct session *session)
{
	unsigned int other = (session->rank + 1) % session->size;
	weir_word *grants = packet_payload(hdr);

	hdr->prefix.kind = WEIR_KIND_RESULT;
	hdr->flags = WEIR_FLAG_QUORUM;
	hdr->meta.opening.call = call_describe(&worker.tasks[0].call, other);
	hdr->meta.opening.arrived = grants[other] = RANK_BIT(other);
	return sizeof(*hdr) + packet_assignments_length(session);
}

/* As a box would if this rank were alone. Returns the length. */
static size_t make_answer(struct weir_hdr *hdr, const struct window *window)
{
	const struct session *session = &window->session;

	if (weir_member_flags(hdr->route) & WEIR_FLAG_STANDBY)
		return go_ahead(hdr, session);
	hdr->flags = weir_member_flags(hdr->route) & WEIR_FLAG_QUORUM;
	if (hdr->prefix.kind == WEIR_KIND_POLL) {
		hdr->prefix.kind = WEIR_KIND_STATUS;
		hdr->meta.status.missing = RANK_BIT(session->seat);
		return sizeof(*hdr) + packet_trail_length(session);
	}
	hdr->prefix.kind = WEIR_KIND_RESULT;
	hdr->by_tc = session->in_memory;
	return window->slots[hdr->slot].result_length ?: sizeof(*hdr);
}

static void seal(struct weir_hdr *hdr, size_t length)
{
	const struct session *session = &worker.stripes.rounds.session;

	hdr->token = hdr->prefix.kind == WEIR_KIND_RESULT ? session->result_token : session->token;
	packet_seal(hdr, length);
}

/* In memory of just its size, so that the sanitizer sees any read beyond it. */
static void deliver(const void *bytes, size_t length)
{
	void *datagram = malloc(length);
	struct result result;

	require(datagram);
	memcpy(datagram, bytes, length);
	for (size_t at = 0, step = packet_step(datagram, length); at < length; at += step)
		if (stripes_receive(&worker.stripes, 0, datagram + at, MIN(step, length - at),
				    worker.now, &result))
			pipeline_receive(&worker.pipeline, &result, worker.now);
	free(datagram);
}

/* A few changed bytes would leave nearly all of a stream's ranges, codes and repairs as they are.
 */
static void replace_payload(struct input *input, __u8 *payload, size_t length)
{
	uint64_t period = input_below(input, 5);
	__u8 pattern[4];

	input_copy(input, pattern, sizeof(pattern));
	for (size_t i = 0; i < length; i++)
		payload[i] = period ? pattern[i % period] : vectors_mix(i << 8 | *pattern);
}

static void answer(struct input *input, struct iovec sent, uint64_t changes)
{
	struct {
		struct weir_hdr hdr;
		__u8 payload[2 * WEIR_MAX_PAYLOAD];
	} packet = { 0 };
	size_t length;

	memcpy(&packet, sent.iov_base, sent.iov_len);
	length = make_answer(&packet.hdr, worker.stripes.windows);
	if (changes & CHANGE_LENGTH)
		length = WEIR_LINE * (1 + input_below(input, sizeof(packet) / WEIR_LINE));
	if (changes & CHANGE_FLAGS)
		packet.hdr.flags = input_below(input, 256);
	if (changes & PATCH_HEADER)
		input_patch(input, &packet.hdr, sizeof(packet.hdr));
	if (changes & REPLACE_PAYLOAD)
		replace_payload(input, packet.payload, length - sizeof(packet.hdr));
	if (changes & PATCH_PAYLOAD)
		input_patch(input, packet.payload, length - sizeof(packet.hdr));
	seal(&packet.hdr, length);
	deliver(&packet, length);
}

/* Answers that packet and all others that are due with their headers, in one datagram. */
static void answer_packed(struct input *input, struct iovec sent, uint64_t changes)
{
	struct weir_hdr headers[MOST_PACKED];
	size_t count = 0, cut = changes & CHANGE_LENGTH ? input_below(input, WEIR_LINE) : 0;

	do {
		struct weir_hdr *hdr = &headers[count++];

		*hdr = *(const struct weir_hdr *)sent.iov_base;
		hdr->prefix.kind = WEIR_KIND_RESULT;
		hdr->flags = WEIR_FLAG_PACKED;
		hdr->by_tc = true;
		if (changes & PATCH_HEADER)
			input_patch(input, hdr, sizeof(*hdr));
		seal(hdr, sizeof(*hdr));
	} while (count < MOST_PACKED && window_take(worker.stripes.windows, &sent, 1, worker.now));
	deliver(headers, count * sizeof(*headers) - cut);
}

/* A stream's later stages come only after many right answers, which one byte can ask for. */
static void answer_somehow(struct input *input, struct iovec sent)
{
	uint64_t changes;

	if (worker.right_answers) {
		worker.right_answers--;
		answer(input, sent, 0);
		return;
	}
	changes = input_below(input, 256);
	if (changes & THEN_PAUSE)
		worker.right_answers = input_below(input, 32);
	if (changes & LOSE)
		return;
	(changes & PACK ? answer_packed : answer)(input, sent, changes);
}

/* Returns false once the worker has finished or failed. */
static bool step(struct input *input)
{
	struct window *window = worker.stripes.windows;
	const struct task *task;
	struct iovec packet;
	int err;

	while ((task = pipeline_take(&worker.pipeline, worker.now)))
		require(is_explained(task_outcome(task)));
	window_tick(window, worker.now);
	err = worker.pipeline.failure ?: stall_check(window, worker.now);
	require(is_explained(err));
	if (err || (!worker.pipeline.first && !input->length))
		return false;
	if (window_take(window, &packet, 1, worker.now))
		answer_somehow(input, packet);
	else if (window_deadline(window) != UINT64_MAX)
		worker.now = MAX(worker.now, window_deadline(window));
	else
		require(!worker.pipeline.first); /* or it would wait for ever */
	return true;
}

void fuzz(struct input *input)
{
	const struct session session = take_session(input);

	worker.now = NS_PER_S;
	worker.right_answers = input_below(input, 32);
	require(!stripes_init(&worker.stripes, &session, 1, (struct stripe_roles){ 0 },
			      TIMEOUT_MS));
	require(!pipeline_init(&worker.pipeline, &worker.stripes.rounds, true, MEMORY_BYTES));
	worker.pipeline.section_chunks = 16;
	for (unsigned int i = 0; i < CALLS; i++)
		add_call(input, &session, i);
	in_call = true;
	for (int i = 0; i < MOST_STEPS && step(input); i++)
		worker.now += NS_PER_US;
	in_call = false;
	pipeline_free(&worker.pipeline);
	stripes_free(&worker.stripes);
	for (unsigned int i = 0; i < CALLS; i++)
		vectors_release(&worker.buffers[i]);
}
