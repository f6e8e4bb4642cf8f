// SPDX-License-Identifier: MIT
#include "control/open.h"

#include <sys/file.h>

#include "control/attach/interfaces.h"
#include "control/datapath/egress.h"
#include "control/datapath/filters.h"
#include "control/datapath/locals.h"
#include "control/datapath/reserved.h"
#include "control/job/jobs.h"
#include "control/job/tenants.h"
#include "control/service/queues.h"
#include "control/service/services.h"
#include "control/sys/lock.h"
#include "control/sys/privileges.h"

static int publish_services(const struct state *state)
{
	struct service service;
	int err = 0;

	for_each_service(&service, state, err)
		err = service_publish(&service);
	return err;
}

/* The mark goes even after a failure, or it would shut out the command that mends the cause. */
static int end_repair(struct state *state, enum weir_unsettled what, int err)
{
	char why[ERROR_LEN];

	if (!err)
		return state_settle(state, what);
	memcpy(why, last_error(), sizeof(why));
	state_settle(state, what);
	return fail(-err, "cannot finish what a killed weir left in %s: %s", state->dir, why);
}

/* Repairs what WEIR_UNSETTLED_MAPS stands for. The controller's privileges are enough for that. */
static int repair_maps(struct state *state)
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
	/* A local server that is not running gives a positive result, which is no failure. */
	err = err ?: locals_sync(state);
	err = err < 0 ? err : locals_renew(state);
	err = err ?: egress_sync(state);
	return end_repair(state, WEIR_UNSETTLED_MAPS, err ?: filters_sync(state));
}

int state_repair(struct state *state)
{
	int err = 0;

	if (state->settings.unsettled & WEIR_UNSETTLED_STATE)
		return interfaces_detach_all(state);
	if ((state->settings.unsettled & WEIR_UNSETTLED_PORTS) && privileges_may_attach() &&
	    !state_check_namespace(state))
		err = end_repair(state, WEIR_UNSETTLED_PORTS, interfaces_repair(state));
	return err ?: repair_maps(state);
}

/* A writer clears its id before it unlocks. So if an id is still there, that writer has died. */
static int begin_writing(struct state *state)
{
	return state_unsettle(state, state->settings.writer ? WEIR_UNSETTLED_MAPS : 0);
}

static int open_locked(struct state *state, const char *dir, enum state_access access)
{
	int err;

	state_init(state, dir);
	state->peeking = access == STATE_PEEK;
	err = folders_lock(state, access);
	return err || !folders_have_state(state) ? err : state_open_pins(state);
}

bool state_needs_repair(const struct state *state)
{
	return state->present ? state->settings.writer || state->settings.unsettled :
				folders_have_remains(state);
}

static int open_for_writing(struct state *state, const char *dir, enum state_access access)
{
	int err = open_locked(state, dir, access);

	/* A state that has lost a pin can still be removed. */
	if (err)
		return err == -ENOENT && access == STATE_REMOVE ? 0 : err;
	if (!state->present)
		return folders_have_remains(state) ? state_remove(state) : 0;
	/* A migration that was killed as it tidied up has left the former maps there. */
	err = folders_remove_aside(state) ?: begin_writing(state);
	return err ?: access == STATE_REMOVE ? 0 : state_repair(state);
}

static int open_for_reading(struct state *state, const char *dir)
{
	int err = open_locked(state, dir, STATE_READ);

	if (err || !state_needs_repair(state))
		return err;
	/* state_close() would clear the dead writer's id, if this process has the same one. */
	state_close_pins(state);
	close_fd(&state->dir_fd);
	return open_for_writing(state, dir, STATE_WRITE);
}

int state_open_in(struct state *state, const char *dir, enum state_access access)
{
	int err;

	if (access == STATE_INSPECT)
		return open_locked(state, dir, STATE_READ);
	if (access == STATE_PEEK)
		err = open_locked(state, dir, access);
	else
		err = access == STATE_READ ? open_for_reading(state, dir) :
					     open_for_writing(state, dir, access);
	if (err || state->present || access == STATE_CREATE || access == STATE_REMOVE)
		return err;
	return fail(ENOENT, "nothing is attached (no state in %s); run 'weir attach IFACE' first",
		    state->dir);
}

int state_open(struct state *state, enum state_access access)
{
	return state_open_in(state, state_dir(), access);
}

int state_lock(struct state *state)
{
	const __u64 build = state->settings.build;
	int err = lock_take(state->dir_fd, LOCK_EX, state->dir) ?: state_check_current(state);

	if (err)
		return err;
	err = map_get(state->config, 0, &state->settings);
	/* An upgrade that was killed may have changed the programs, but not yet the build. */
	if (!err && (build != state->settings.build || state->settings.writer))
		err = state_reopen_programs(state);
	err = err ?: begin_writing(state);
	/* A failure is ignored here: the controller's periodic checks meet it too, and log it. */
	if (!err)
		repair_maps(state);
	/* The caller takes -ENOENT for a detach, which a lost pin is not. */
	return err == -ENOENT ? -EIO : err;
}
