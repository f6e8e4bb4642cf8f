// SPDX-License-Identifier: MIT
#include "control/datapath/dispatchers.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <linux/if_link.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xdp/libxdp.h>
#include <xdp/prog_dispatcher.h>

#include "control/datapath/programs.h"
#include "control/sys/lock.h"
#include "control/sys/netns.h"

#define USUAL_BPFFS "/sys/fs/bpf"

const char *dispatchers_prepare(const struct state *state)
{
	char path[PATH_MAX];
	struct statfs fs;
	struct stat info;

	programs_capture_log();
	if (getenv("LIBXDP_BPFFS"))
		return getenv("LIBXDP_BPFFS");
	if ((!statfs(USUAL_BPFFS, &fs) && (unsigned int)fs.f_type == BPF_FS_MAGIC) ||
	    !realpath(state->dir, path))
		return USUAL_BPFFS;
	/* A bpffs has its root at inode 1. */
	while (!stat(path, &info) && info.st_ino != 1 && strcmp(path, "/") != 0)
		dirname(path);
	setenv("LIBXDP_BPFFS", path, true);
	return getenv("LIBXDP_BPFFS");
}

/* libxdp pins a dispatcher's programs as progN-prog, and their links to it as progN-link. */
static __u32 pinned_program(const char *path)
{
	struct bpf_link_info link = { 0 };
	struct bpf_prog_info program = { 0 };
	scoped_fd fd = bpf_obj_get(path);

	if (strstr(strrchr(path, '/'), "-link"))
		bpf_obj_get_info_by_fd(fd, &link, &(__u32){ sizeof(link) });
	else
		bpf_obj_get_info_by_fd(fd, &program, &(__u32){ sizeof(program) });
	return link.prog_id ?: program.id;
}

static bool any_is_own(const struct state *state, const glob_t *pins)
{
	for (size_t i = 0; i < pins->gl_pathc; i++)
		if (programs_use_state(state, pinned_program(pins->gl_pathv[i])))
			return true;
	return false;
}

bool dispatchers_have_own(const struct state *state, __u32 ifindex)
{
	char pattern[PATH_MAX];
	glob_t pins = { 0 };
	bool ours;

	snprintf(pattern, sizeof(pattern), "%s/xdp/dispatch-%u-*/*", dispatchers_prepare(state),
		 ifindex);
	glob(pattern, 0, NULL, &pins);
	ours = any_is_own(state, &pins);
	globfree(&pins);
	return ours;
}

/* Removes a dispatcher's folder if it is empty, holds this instance's program, or was never used.
 */
static void forget_dispatcher(const struct state *state, const char *folder, bool unused)
{
	char pattern[PATH_MAX];
	glob_t pins = { 0 };
	bool ours;

	snprintf(pattern, sizeof(pattern), "%s/*", folder);
	glob(pattern, 0, NULL, &pins);
	ours = unused || any_is_own(state, &pins);
	for (size_t i = 0; i < pins.gl_pathc && ours; i++)
		unlink(pins.gl_pathv[i]);
	rmdir(folder);
	globfree(&pins);
}

/* libxdp_clean_references() would also remove the pins for that index in other namespaces. */
static void forget_all(const struct state *state, __u32 ifindex, __u32 spared_id)
{
	char home[PATH_MAX], pattern[PATH_MAX + 32];
	glob_t found = { 0 };
	scoped_fd lock = -1;

	snprintf(home, sizeof(home), "%s/xdp", dispatchers_prepare(state));
	lock = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (lock < 0 || lock_take(lock, LOCK_EX, home))
		return;
	snprintf(pattern, sizeof(pattern), "%s/*-%u-[0-9]*", home, ifindex);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *path = found.gl_pathv[i], *name = strrchr(path, '/') + 1;

		/* libxdp pins such a link only while it holds the lock, so this is a leftover. */
		if (!strncmp(name, "prog-test-link-", strlen("prog-test-link-")))
			unlink(path);
		else if (!strncmp(name, "dispatch-", strlen("dispatch-")) &&
			 strtoul(strrchr(name, '-') + 1, NULL, 10) != spared_id)
			forget_dispatcher(state, path, false);
	}
	globfree(&found);
}

void dispatchers_forget(const struct state *state, __u32 ifindex, __u32 spared_id)
{
	forget_all(state, ifindex, spared_id);
	/* A killed dispatchers_rebuild() leaves its new dispatcher under the index of lo. */
	forget_all(state, WEIR_LOOPBACK, 0);
}

struct new_dispatcher {
	struct xdp_program *programs[MAX_DISPATCHER_ACTIONS + 1];
	size_t count;
	__u32 id;
	int fd, err;
};

/*
 * libxdp refuses to change a dispatcher that an older version made, as 1.6 does with those of 1.3
 * to 1.5, and makes a new one only by attaching it. So it is attached to lo in a namespace that is
 * made for that, and taken from there.
 */
static bool make_on_loopback(void *context)
{
	struct new_dispatcher *new = context;

	new->err = xdp_program__attach_multi(new->programs, new->count, WEIR_LOOPBACK, XDP_MODE_SKB,
					     0);
	new->err = new->err ?: bpf_xdp_query_id(WEIR_LOOPBACK, XDP_FLAGS_SKB_MODE, &new->id);
	if (!new->err)
		new->fd = bpf_prog_get_fd_by_id(new->id);
	new->err = new->err ?: MIN(new->fd, 0);
	return true;
}

/* libxdp finds a dispatcher's pins by the interface's index and the dispatcher's id. */
static struct pin_path folder_of(const struct state *state, __u32 ifindex, __u32 id)
{
	struct pin_path path;

	snprintf(path.text, sizeof(path.text), "%s/xdp/dispatch-%u-%u", dispatchers_prepare(state),
		 ifindex, id);
	return path;
}

/* It fails with -EEXIST if another tool has changed the dispatcher meanwhile. */
static int swap(__u32 ifindex, const struct xdp_multiprog *old, int new)
{
	LIBBPF_OPTS(bpf_xdp_attach_opts, opts,
		    .old_prog_fd = xdp_program__fd(xdp_multiprog__main_prog(old)));

	return bpf_xdp_attach((int)ifindex, new,
			      xdp_multiprog__attach_mode(old) == XDP_MODE_SKB ? XDP_FLAGS_SKB_MODE :
										XDP_FLAGS_DRV_MODE,
			      &opts);
}

int dispatchers_rebuild(const struct state *state, __u32 ifindex, struct xdp_program *added)
{
	struct new_dispatcher new = { .programs = { added }, .count = added != NULL, .fd = -1 };
	struct xdp_multiprog *old = xdp_multiprog__get_from_ifindex((int)ifindex);
	struct xdp_program *program = NULL;
	int err = (int)libxdp_get_error(old);

	if (err)
		return err;
	while ((program = xdp_multiprog__next_prog(program, old)))
		if (!programs_use_state(state, xdp_program__id(program)))
			new.programs[new.count++] = program;
	if (new.count)
		err = netns_call_in_new(make_on_loopback, &new) ? new.err : -errno;
	if (!err && new.count &&
	    rename(folder_of(state, WEIR_LOOPBACK, new.id).text,
		   folder_of(state, ifindex, new.id).text))
		err = -errno;
	err = err ?: swap(ifindex, old, new.fd);
	if (!err)
		dispatchers_forget(state, ifindex, new.id);
	else if (new.id)
		forget_dispatcher(state, folder_of(state, ifindex, new.id).text, true);
	close_fd(&new.fd);
	xdp_multiprog__close(old);
	return err;
}

void dispatchers_tidy(const struct state *state)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/xdp", dispatchers_prepare(state));
	rmdir(path);
}
