// SPDX-License-Identifier: MIT
#include "control/open.h"

#include <sys/file.h>

#include "control/repair.h"
#include "control/state/folders.h"
#include "control/state/map.h"
#include "control/sys/lock.h"

static int not_attached(const struct state *state)
{
	return fail(ENOENT, "nothing is attached (no state in %s); run 'weir attach IFACE' first",
		    state->dir);
}

/* A writer that is still named, now that the lock is ours, has died. */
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

	/* What has lost a pin can still be taken apart. */
	if (err)
		return err == -ENOENT && access == STATE_REMOVE ? 0 : err;
	if (!state->present)
		return folders_have_remains(state) ? state_remove(state) : 0;
	/* A migration that was killed as it tidied up has left the former maps there. */
	err = folders_remove_aside(state) ?: begin_writing(state);
	return err ?: access == STATE_REMOVE ? 0 : repair_all(state);
}

static int open_for_reading(struct state *state, const char *dir)
{
	int err = open_locked(state, dir, STATE_READ);

	if (err || !state_needs_repair(state))
		return err;
	/* Not state_close(): the dead writer may have had this process's id. */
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
	return not_attached(state);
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
	/* An upgrade that was cut short has no build to tell it by. */
	if (!err && (build != state->settings.build || state->settings.writer))
		err = state_reopen_programs(state);
	err = err ?: begin_writing(state);
	/* The controller's own checks meet whatever makes this fail, and report it. */
	if (!err)
		repair_maps(state);
	/* A pin that is lost is no detach. */
	return err == -ENOENT ? -EIO : err;
}
