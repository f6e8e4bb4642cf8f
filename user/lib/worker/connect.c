// SPDX-License-Identifier: MIT
#include "lib/worker/connect.h"

#include <sodium.h>

#include "common/error.h"
#include "common/util.h"
#include "lib/one_host/one_host.h"
#include "lib/rendezvous/find_leader.h"
#include "lib/shm/reducer.h"
#include "lib/shm/region.h"
#include "lib/shm/shm_transport.h"
#include "lib/udp/udp_transport.h"

/*
 * Joins for the group. If no other rank came, the UDP transport is this rank's own. Otherwise it
 * goes to a new reducer, and so does the group.
 */
static int lead(struct transport **transport, const struct options *options,
		struct host_group *group, struct reducer **reducer, struct group_start *start)
{
	struct transport *network;
	int err = udp_transport_open(&network, options, group);

	if (err)
		return err;
	if (group->share.count == 1) {
		*transport = network;
		return 0;
	}
	err = reducer_start(reducer, network, group, start);
	if (err) {
		network->ops->report(network,
				     (struct weir_trouble){ WEIR_CAUSE_ABORTED, options->rank });
		network->ops->close(network);
	}
	return err;
}

static int join(struct transport **transport, const struct options *options)
{
	struct group_start start = { 0 };
	struct reducer *reducer = NULL;
	struct host_group *group;
	int err = find_leader(options, region_fits, &group, &start);

	if (!err && group)
		err = lead(transport, options, group, &reducer, &start);
	if (err && group)
		host_group_report(group, err);
	if (!err && (reducer || !group))
		err = shm_transport_open(transport, &start, options, reducer);
	if (!reducer)
		host_group_free(group);
	fork_safe_close(&start.socket);
	fork_safe_close(&start.memory);
	return err;
}

int transport_open(struct transport **transport, const struct options *options,
		   unsigned int timeout_ms)
{
	struct join_clock clock = { .deadline_ns = now_ns() + timeout_ms * NS_PER_MS };
	struct options timed = *options;
	int err;

	timed.join_timeout_ms = timeout_ms;
	timed.join_clock = &clock;
	err = (options->form == FORM_ONE_HOST ? one_host_open : join)(transport, &timed);
	sodium_memzero(&timed, sizeof(timed));
	if (err && options->form != FORM_ONE_HOST)
		return fail(-err, "cannot join %sjob '%s' at %s as rank %u: %s",
			    options->subset && !options->flow_window && !options->has_moved ?
				    "a subset of " :
				    "",
			    options->job, options_boxes_text(options).text, options->rank,
			    last_error());
	return err;
}
