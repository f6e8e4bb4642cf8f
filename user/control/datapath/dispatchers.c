// SPDX-License-Identifier: MIT
#include "control/datapath/dispatchers.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "control/datapath/programs.h"
#include "control/sys/lock.h"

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

/* Removes a dispatcher's folder if it is empty, or holds this instance's program. */
static void forget_dispatcher(const struct state *state, const char *folder)
{
	char pattern[PATH_MAX];
	glob_t pins = { 0 };
	bool ours = false;

	snprintf(pattern, sizeof(pattern), "%s/*", folder);
	glob(pattern, 0, NULL, &pins);
	for (size_t i = 0; i < pins.gl_pathc && !ours; i++)
		ours = programs_use_state(state, pinned_program(pins.gl_pathv[i]));
	for (size_t i = 0; i < pins.gl_pathc && ours; i++)
		unlink(pins.gl_pathv[i]);
	rmdir(folder);
	globfree(&pins);
}

/* libxdp_clean_references() would also remove the pins for that index in other namespaces. */
void dispatchers_forget(const struct state *state, __u32 ifindex, __u32 spared_id)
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
			forget_dispatcher(state, path);
	}
	globfree(&found);
}

void dispatchers_tidy(const struct state *state)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/xdp", dispatchers_prepare(state));
	rmdir(path);
}
