// SPDX-License-Identifier: MIT
#include "lib/worker/standby.h"

#include <stdio.h>

#include "common/util.h"
#include "lib/base/launch.h"

/* Time for every rank that still runs to find the box lost, and to come. */
#define GATHERING_MS 5000

void standby_turn_to(struct standby *standby, struct options *options)
{
	snprintf(standby->why, sizeof(standby->why), "%.*s", (int)sizeof(standby->why) - 1,
		 last_error());
	options->boxes = options->standby;
	options->standby.count = 0;
	standby->lost_ns = now_ns();
	standby->needed = true;
}

unsigned int standby_patience_ms(const struct standby *standby, const struct standby_errand *errand)
{
	uint64_t most = errand->has_result ? GATHERING_MS : GATHERING_MS + errand->lost->lease_ms;
	uint64_t waited;

	if (!errand->called_ns)
		return most;
	most = MIN(most, errand->options.timeout_ms);
	waited = (now_ns() - MAX(errand->called_ns, standby->lost_ns)) / NS_PER_MS;
	return most - MIN(waited, most);
}

int standby_join(const struct standby *standby, struct standby_errand *errand,
		 struct transport **transport)
{
	struct options *options = &errand->options;
	int err;

	/* Ranks of two runs must not meet there. A subset's name already comes from its run. */
	if (!options->subset)
		options->launch = launch_after(options->launch, errand->lost->run);
	err = transport_open(transport, options, MAX(standby_patience_ms(standby, errand), 1));
	return err ? fail(-err, "%s, and this one %s", standby->why, last_error()) : 0;
}
