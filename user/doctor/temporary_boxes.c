// SPDX-License-Identifier: MIT
/*
 * Finds the boxes of 'weir run'. Each is a process whose working directory is a BPF file system
 * that is mounted nowhere, so the only way to its pins is through /proc.
 */
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "doctor/doctor.h"

static struct stat stat_of(const char *process, const char *file)
{
	struct stat info = { .st_uid = -1 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", process, file);
	stat(path, &info);
	return info;
}

/* Any user can give a process that name. The inode of net/dev tells network namespaces apart. */
static bool is_box_here(const char *process)
{
	const uid_t owner = stat_of(process, ".").st_uid;
	char path[PATH_MAX], name[sizeof(TEMPORARY_PROCESS "\n")] = "";
	scoped_fd comm = -1;

	snprintf(path, sizeof(path), "%s/comm", process);
	comm = open(path, O_RDONLY | O_CLOEXEC);
	return comm >= 0 && read(comm, name, sizeof(name) - 1) > 0 &&
	       !strcmp(name, TEMPORARY_PROCESS "\n") && (!owner || owner == geteuid()) &&
	       stat_of(process, "net/dev").st_ino == stat_of("/proc/self", "net/dev").st_ino;
}

void find_temporary_boxes(struct temporary_boxes *boxes)
{
	glob_t processes = { 0 };

	boxes->count = 0;
	glob("/proc/[0-9]*", 0, NULL, &processes);
	for (size_t i = 0; i < processes.gl_pathc && boxes->count < ARRAY_SIZE(boxes->dirs); i++)
		if (is_box_here(processes.gl_pathv[i]))
			snprintf(boxes->dirs[boxes->count++], sizeof(*boxes->dirs),
				 "%s/cwd/" TEMPORARY_DIR, processes.gl_pathv[i]);
	globfree(&processes);
}

void examine_temporary_boxes(const struct findings *findings)
{
	struct temporary_boxes boxes;

	find_temporary_boxes(&boxes);
	for (unsigned int i = 0; i < boxes.count; i++)
		found_ok(
			&((struct check){ findings, "weir_run", boxes.dirs[i] }),
			"'weir run' has a box on this host; as root, 'WEIR_PIN_DIR=%s weir status' shows it",
			boxes.dirs[i]);
}
