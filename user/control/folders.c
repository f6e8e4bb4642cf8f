// SPDX-License-Identifier: MIT
#include "control/folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#define PIN_PREFIX "weir_"

/* Only a clear "no" counts, since what seems absent is made anew, and its remains are removed. */
static bool has_folder(const struct state *state, const char *name)
{
	return state->dir_fd >= 0 && (!faccessat(state->dir_fd, name, F_OK, 0) || errno != ENOENT);
}

bool folders_have_state(const struct state *state)
{
	return has_folder(state, "maps");
}

bool folders_have_remains(const struct state *state)
{
	return !folders_have_state(state) &&
	       (has_folder(state, "staging") || has_folder(state, "progs") ||
		has_folder(state, "inner") || has_folder(state, ASIDE));
}

int folders_publish(const struct state *state)
{
	if (renameat(state->dir_fd, "staging", state->dir_fd, "maps"))
		return fail_errno("cannot publish the state in %s", state->dir);
	return 0;
}

static int remove_folder(const struct state *state, const char *name)
{
	DIR *folder = opendir(state_path(state, name, NULL).text);
	const struct dirent *entry;
	int err = 0;

	if (!folder)
		return errno == ENOENT ? 0 : fail_errno("cannot open %s/%s", state->dir, name);
	while (!err && (entry = readdir(folder)))
		if (!strncmp(entry->d_name, PIN_PREFIX, strlen(PIN_PREFIX)) &&
		    unlinkat(dirfd(folder), entry->d_name, 0))
			err = fail_errno("cannot remove %s/%s/%s", state->dir, name, entry->d_name);
	closedir(folder);
	if (!err && unlinkat(state->dir_fd, name, AT_REMOVEDIR))
		err = fail_errno("cannot remove %s/%s", state->dir, name);
	return err;
}

static int remove_own(const struct state *state)
{
	int err = remove_folder(state, "staging");

	if (!err && folders_have_state(state) &&
	    renameat(state->dir_fd, "maps", state->dir_fd, "staging"))
		err = fail_errno("cannot withdraw the state in %s", state->dir);
	err = err ?: remove_folder(state, "staging");
	err = err ?: remove_folder(state, "progs");
	return err ?: remove_folder(state, "inner");
}

int folders_remove_aside(const struct state *state)
{
	const struct pin_path path = state_path(state, ASIDE, NULL);
	scoped_fd fd = open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT ? 0 : fail_errno("cannot open %s", path.text);
	return remove_own(&(struct state){ .dir = path.text, .dir_fd = fd }) ?:
		       remove_folder(state, ASIDE);
}

/* What is aside goes last: while there are maps, it tells that their migration is unfinished. */
int folders_remove(const struct state *state)
{
	return remove_own(state) ?: folders_remove_aside(state);
}

int folders_exchange(const struct state *state)
{
	if (renameat2(state->dir_fd, ASIDE_MAPS, state->dir_fd, "maps", RENAME_EXCHANGE))
		return fail_errno("cannot exchange the maps in %s", state->dir);
	return 0;
}

/* The former programs and inner maps lose only their pins, and last while they are in use. */
static int take_from_aside(const struct state *state, const char *from, const char *name)
{
	int err;

	if (!has_folder(state, from))
		return 0;
	err = remove_folder(state, name);
	if (!err && renameat(state->dir_fd, from, state->dir_fd, name))
		return fail_errno("cannot move %s/%s into place", state->dir, from);
	return err;
}

int folders_finish_exchange(const struct state *state)
{
	return take_from_aside(state, ASIDE "/inner", "inner") ?:
		       take_from_aside(state, ASIDE "/progs", "progs");
}
