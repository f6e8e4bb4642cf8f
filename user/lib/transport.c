// SPDX-License-Identifier: MIT
#include "lib/transport.h"

#include <sodium.h>

#include "common/error.h"
#include "common/util.h"
#include "lib/hub.h"
#include "lib/network.h"
#include "lib/shared.h"
#include "lib/visit.h"

/* Gives a transport if the rank is alone after all. Or else a hub, which takes the party. */
static int lead(struct transport **transport, const struct options *options, struct party *party,
		struct hub **hub, struct welcome *welcome)
{
	struct transport *network;
	int err = network_open(&network, options, party);

	if (err)
		return err;
	if (party->share.count == 1) {
		*transport = network;
		return 0;
	}
	err = hub_start(hub, network, party, welcome);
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
	struct hub *hub = NULL;
	struct party *party;
	int err = visit_find(options, &party, &welcome);

	if (!err && party)
		err = lead(transport, options, party, &hub, &welcome);
	if (err && party)
		party_tell(party, err);
	if (!err && (hub || !party))
		err = shared_open(transport, &welcome, options, hub);
	if (!hub)
		party_free(party);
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
