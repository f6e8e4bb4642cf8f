// SPDX-License-Identifier: MIT
#include "control/state/folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "control/sys/lock.h"

#define PIN_PREFIX "weir_"

static bool is_bpffs(const char *path)
{
	struct statfs fs;

	return !statfs(path, &fs) && (unsigned int)fs.f_type == BPF_FS_MAGIC;
}

int state_check_bpffs(const char *dir)
{
	char parent[PATH_MAX];

	if (snprintf(parent, sizeof(parent), "%s", dir) >= (int)sizeof(parent))
		return fail(ENAMETOOLONG, "WEIR_PIN_DIR is too long");
	errno = 0;
	if (is_bpffs(dir) || is_bpffs(dirname(parent)))
		return 0;
	if (errno == EACCES)
		return state_no_permission(dir);
	return fail(
		ENOENT,
		"cannot keep state in %s: %s is not on a BPF file system; run 'mount -t bpf bpf /sys/fs/bpf', or point WEIR_PIN_DIR into one ('ip netns exec' hides any under /sys)",
		dir, dirname(strcpy(parent, dir))); /* NOLINT: it fit above */
}

static int make_dir(struct state *state)
{
	int err = state_check_bpffs(state->dir);

	if (err)
		return err;
	if (!mkdir(state->dir, 0700))
		state->made_dir = true;
	else if (errno == EACCES || errno == EPERM)
		return state_no_permission(state->dir);
	else if (errno != EEXIST)
		return fail_errno("cannot make %s", state->dir);
	return 0;
}

static bool is_removed(int fd)
{
	struct stat info;

	return fstat(fd, &info) || !info.st_nlink;
}

int folders_lock(struct state *state, enum state_access access)
{
	for (;;) {
		int err = access == STATE_CREATE ? make_dir(state) : 0;
		struct statfs fs;

		if (err)
			return err;
		state->dir_fd = open(state->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (state->dir_fd < 0 && errno == ENOENT && access == STATE_CREATE)
			continue; /* another process has just removed it */
		if (state->dir_fd < 0 && errno == ENOENT)
			return 0;
		if (state->dir_fd < 0)
			return errno == EACCES ? state_no_permission(state->dir) :
						 fail_errno("cannot open %s", state->dir);
		/* Whatever else has a maps/ folder is not ours to read, let alone to remove. */
		if (fstatfs(state->dir_fd, &fs) || (unsigned int)fs.f_type != BPF_FS_MAGIC) {
			close(take_fd(&state->dir_fd));
			return 0;
		}
		if (access == STATE_PEEK)
			return 0;
		err = lock_take(state->dir_fd, access == STATE_READ ? LOCK_SH : LOCK_EX,
				state->dir);
		/* Another process holds the folder, so closing must not remove it. */
		if (err)
			state->made_dir = false;
		/* The last holder may have removed the folder. */
		if (err || !is_removed(state->dir_fd))
			return err;
		close(take_fd(&state->dir_fd));
	}
}

/* Only ENOENT counts as absent, because a state that seems absent is removed and made anew. */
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
		has_folder(state, "inner") || has_folder(state, "links") ||
		has_folder(state, ASIDE));
}

int state_publish(struct state *state)
{
	if (renameat(state->dir_fd, "staging", state->dir_fd, "maps"))
		return fail_errno("cannot publish the state in %s", state->dir);
	return state_reopen(state);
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

/* Renaming maps/ withdraws the state in one step, so a kill never leaves a part of it in force. */
static int remove_own(const struct state *state)
{
	int err = remove_folder(state, "staging");

	if (!err && folders_have_state(state) &&
	    renameat(state->dir_fd, "maps", state->dir_fd, "staging"))
		err = fail_errno("cannot withdraw the state in %s", state->dir);
	err = err ?: remove_folder(state, "staging");
	err = err ?: remove_folder(state, "links");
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

/* The folder aside goes last: while there are maps, it shows that their migration is unfinished. */
int state_remove(struct state *state)
{
	int err;

	if (state->dir_fd < 0)
		return 0;
	err = remove_own(state) ?: folders_remove_aside(state);
	state_close_pins(state);
	/* So that closing removes it, unless it is a mount point or holds something else. */
	state->made_dir = true;
	return err;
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

static int open_folder(const struct state *state, const char *folder)
{
	return openat(state->dir_fd, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int try_lock(const struct state *state, const char *folder, int operation)
{
	scoped_fd fd = open_folder(state, folder);

	return fd < 0 || flock(fd, operation | LOCK_NB) ? -errno : take_fd(&fd);
}

int state_claim_controller(const struct state *state)
{
	scoped_fd fd = open_folder(state, "progs");

	if (fd < 0)
		return fail_errno("cannot open %s/progs", state->dir);
	if (state_has_controller(state))
		return fail(EBUSY, "'weir serve' is already running for %s", state->dir);
	/* This must wait, since state_has_controller() in another process takes it for a moment. */
	return lock_take(fd, LOCK_EX, state->dir) ?: take_fd(&fd);
}

bool state_has_controller(const struct state *state)
{
	scoped_fd fd = try_lock(state, "progs", LOCK_SH);

	return fd == -EWOULDBLOCK;
}

int state_claim_tracer(const struct state *state)
{
	return try_lock(state, "maps", LOCK_EX);
}
