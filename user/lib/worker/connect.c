// SPDX-License-Identifier: MIT
#include "lib/worker/connect.h"

#include <sodium.h>

#include "common/error.h"
#include "common/util.h"
#include "lib/rendezvous/find_leader.h"
#include "lib/shm/reducer.h"
#include "lib/shm/region.h"
#include "lib/shm/shm_transport.h"
#include "lib/udp/udp_transport.h"

/* Gives a transport if the rank is alone after all. Or else a hub, which takes the party. */
static int lead(struct transport **transport, const struct options *options,
		struct host_group *party, struct reducer **hub, struct welcome *welcome)
{
	struct transport *network;
	int err = udp_transport_open(&network, options, party);

	if (err)
		return err;
	if (party->share.count == 1) {
		*transport = network;
		return 0;
	}
	err = reducer_start(hub, network, party, welcome);
	if (err) {
		network->ops->report(network,
				     (struct weir_trouble){ WEIR_CAUSE_ABORTED, options->rank });
		network->ops->close(network);
	}
	return err;
}

static int join(struct transport **transport, const struct options *options)
{
	struct welcome welcome = { 0 };
	struct reducer *hub = NULL;
	struct host_group *party;
	int err = visit_find(options, region_fits, &party, &welcome);

	if (!err && party)
		err = lead(transport, options, party, &hub, &welcome);
	if (err && party)
		host_group_tell(party, err);
	if (!err && (hub || !party))
		err = shm_transport_open(transport, &welcome, options, hub);
	if (!hub)
		host_group_free(party);
	private_close(&welcome.socket);
	private_close(&welcome.memory);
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
	err = join(transport, &timed);
	sodium_memzero(&timed, sizeof(timed));
	if (err)
		return fail(-err, "cannot join %sjob '%s' at %s as rank %u: %s",
			    options->subset ? "a subset of " : "", options->job,
			    options_boxes_text(options).text, options->rank, last_error());
	return 0;
}
