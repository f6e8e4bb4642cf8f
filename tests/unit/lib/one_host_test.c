// SPDX-License-Identifier: MIT
/* How long a rank on one host waits for another. The test is its clock, so no minute goes by. */
#include <limits.h>

#include "common/error.h"
#include "lib/base/suspension.h"
#include "lib/one_host/host_presence.h"
#include "lib/one_host/one_host.h"
#include "support/test.h"

#define LEASE_NS (HOST_LEASE_MS * NS_PER_MS)

struct rank {
	unsigned int number;
	struct transport *transport;
};

static void *open_rank(void *context)
{
	struct rank *rank = context;
	struct join_clock clock = { .deadline_ns = now_ns() + 60 * NS_PER_S };
	const struct options options = { .launch = WEIR_LAUNCH_UNIQUE | getpid(),
					 .rank = rank->number,
					 .size = 2,
					 .timeout_ms = UINT_MAX,
					 .join_clock = &clock };

	one_host_open(&rank->transport, &options);
	return NULL;
}

/*
 * Rank 0 makes a round that rank 1 does not, and looks at the time in such steps. Rank 1 beats only
 * in real time, and so seems to be stopped. Returns how long rank 0 waited, but at most 100 leases.
 */
static uint64_t wait_in_steps(uint64_t step_ns)
{
	struct rank ranks[] = { { 0, NULL }, { 1, NULL } };
	struct transport *first;
	uint64_t waited = 0;
	pthread_t thread;

	assert_false(auth_init());
	assert_false(pthread_create(&thread, NULL, open_rank, &ranks[1]));
	open_rank(&ranks[0]);
	pthread_join(thread, NULL);
	first = ranks[0].transport;
	assert_true(first && ranks[1].transport);
	first->rounds->prepare(first->rounds, WEIR_OPENING_SLOT, WEIR_LANES_ADD64);
	first->rounds->submit(first->rounds, WEIR_OPENING_SLOT, 0);
	first->ops->send(first, NS_PER_S);
	while (waited < 100 * LEASE_NS && !first->ops->tick(first, NS_PER_S + waited))
		waited += step_ns;
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
		ranks[i].transport->ops->close(ranks[i].transport);
	return waited;
}

TEST(a_stopped_rank_counts_as_dead_after_its_lease)
{
	/* One real beat may fall into the loop, and begin the lease anew. */
	assert_in_range(wait_in_steps(SUSPENSION_CHECK_NS), LEASE_NS, 3 * LEASE_NS);
	assert_non_null(strstr(last_error(), "rank 1 died"));
}

TEST(time_in_which_the_waiting_rank_was_stopped_too_does_not_count)
{
	assert_int_equal(wait_in_steps(2 * LEASE_NS), 100 * LEASE_NS);
}

TEST_MAIN()
