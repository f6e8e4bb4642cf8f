// SPDX-License-Identifier: MIT
#include "lib/udp/stall.h"

#include "common/error.h"
#include "common/util.h"

/* A box is silent after this time and this many polls, which show that this process did run. */
#define SILENT_NS    (3 * NS_PER_S)
#define SILENT_POLLS 4
/* How long its host may refuse packets: just enough for Weir to be detached and attached again. */
#define REFUSED_NS (5 * NS_PER_S)

static uint64_t silence_ns(const struct window *window, uint64_t now)
{
	if (window->unanswered <= SILENT_POLLS || window->starting)
		return 0;
	return now - MAX(window->heard_ns, window->progress_ns);
}

static const char *box_text(const struct window *window)
{
	return window->session.shape == WEIR_SHAPE_TREE ? "the middlebox, or one above it," :
							  "the middlebox";
}

static struct named_ranks missing_ranks(const struct window *window)
{
	struct named_ranks missing = { 0 };

	for (unsigned int i = 0; i < window->count; i++)
		if (window->slots[i].state != SLOT_IDLE)
			named_ranks_add(&missing, window->slots[i].missing);
	return missing;
}

static int explain_timeout(const struct window *window, uint64_t now)
{
	unsigned long long ms = MIN(now - window->progress_ns, window->timeout_ns) / NS_PER_MS;
	struct named_ranks missing = missing_ranks(window);
	const char *box = box_text(window);

	/* A process that has been waiting for a CPU has heard nothing, but has not asked either. */
	if (now - window->heard_ns > window->timeout_ns / 2 &&
	    (window->unanswered > 1 || !named_ranks_any(missing)))
		return fail(ETIMEDOUT, "no progress for %llu ms, and %s does not answer", ms, box);
	if (window->blocked || !named_ranks_any(missing))
		return fail(
			ETIMEDOUT,
			"no progress for %llu ms: %s answers polls, but full packets are lost; has the path's MTU shrunk?",
			ms, box);
	return missing_ranks_timeout(missing, window->timeout_ns);
}

int stall_check(struct window *window, uint64_t now)
{
	if (window->forgotten)
		return fail(
			ECONNRESET,
			"the middlebox no longer knows this rank: its job was deleted, its lease ran out, or another launch took the job");
	if (missing_ranks_is_final(&window->gone)) {
		window->gone.by_cause[WEIR_CAUSE_MISSING] = missing_ranks(window);
		return missing_ranks_explain(&window->gone);
	}
	if (window->blocked ||
	    (window_is_busy(window) && now - window->progress_ns >= window->timeout_ns))
		return explain_timeout(window, now);
	if (window->refused && silence_ns(window, now) > REFUSED_NS)
		return fail(
			ECONNRESET,
			"the middlebox does not answer, and its host refuses this job's packets: Weir was detached there, or has lost its state; see 'weir status' there");
	if (silence_ns(window, now) > window->session.lease_ms * NS_PER_MS)
		return fail(
			ETIMEDOUT,
			"%s does not answer, and has been silent for the job's lease of %u ms; see 'weir doctor' here and there",
			box_text(window), window->session.lease_ms);
	return 0;
}

int stall_check_box(const struct window *window, uint64_t now)
{
	/* Either of these ends the call, so the move must come well before. */
	uint64_t limit_ns = MIN(window->timeout_ns, window->session.lease_ms * NS_PER_MS);

	if (window->forgotten)
		return fail(EHOSTDOWN, "the middlebox no longer knows this rank");
	if (window->lost_box)
		return fail(EHOSTDOWN, "another middlebox of the tree has stopped answering");
	if (window->abandoned)
		return fail(EHOSTDOWN, "another rank has given up on the middlebox");
	if (silence_ns(window, now) > MIN(SILENT_NS, limit_ns / 2))
		return fail(EHOSTDOWN, "the middlebox has stopped answering");
	return 0;
}
