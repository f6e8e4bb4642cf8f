// SPDX-License-Identifier: MIT
#include "control/repair.h"

#include "control/attach/interfaces.h"
#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/locals.h"
#include "control/datapath/reserved.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/state/map.h"
#include "control/sys/privileges.h"

static int publish_services(const struct state *state)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	int err = services_read(state, configs);
	struct service service;

	for (__u32 i = 0; i < WEIR_MAX_SERVICES && !err; i++)
		if (configs[i].protocol)
			err = service_load(&service, state, i) ?: service_publish(&service);
	return err;
}

/* A server that is not there is no failure. */
static int settle_locals(struct state *state)
{
	int err = locals_sync(state);

	return err < 0 ? err : locals_renew(state);
}

/* A failure is reported once, so that it cannot shut out the command that would mend its cause. */
static int conclude(struct state *state, enum weir_unsettled what, int err)
{
	char why[ERROR_LEN];

	if (!err)
		return state_settle(state, what);
	memcpy(why, last_error(), sizeof(why));
	state_settle(state, what);
	return fail(-err, "cannot finish what a killed weir left in %s: %s", state->dir, why);
}

int repair_maps(struct state *state)
{
	int err;

	if (!(state->settings.unsettled & WEIR_UNSETTLED_MAPS))
		return 0;
	err = jobs_sweep(state) ?: tenants_sweep(state);
	err = err ?: queues_sweep(state);
	/* The rest is left to a process that can see the interfaces and sockets. */
	if (!err && state_check_namespace(state))
		return 0;
	reserved_sync(state);
	err = err ?: publish_services(state);
	err = err ?: settle_locals(state);
	err = err ?: egress_sync(state);
	return conclude(state, WEIR_UNSETTLED_MAPS, err ?: filters_sync(state));
}

int repair_all(struct state *state)
{
	int err = 0;

	if (state->settings.unsettled & WEIR_UNSETTLED_STATE)
		return interfaces_detach_all(state);
	if ((state->settings.unsettled & WEIR_UNSETTLED_PORTS) && privileges_may_attach() &&
	    !state_check_namespace(state))
		err = conclude(state, WEIR_UNSETTLED_PORTS, interfaces_repair(state));
	return err ?: repair_maps(state);
}
