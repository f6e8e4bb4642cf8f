// SPDX-License-Identifier: MIT
#include "lib/udp/thread_count.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/address.h"
#include "common/util.h"
#include "common/variable.h"
#include "join.h"
#include "lib/base/fork_safe_fd.h"

/* Virtual NICs often give no speed. They are seldom slower than this, and a guess costs little. */
#define UNKNOWN_LINK_MBIT 25000
/* The other is for the kernel's work on the thread's packets, and for the program itself. */
#define CPUS_PER_THREAD 2

#define CGROUP_TEXT 4096

/* Leaves the text empty if the file cannot be read. */
static void read_text(const char *folder, const char *name, char *text, size_t size)
{
	scoped_fork_safe_fd file = { 0 };
	char path[2 * CGROUP_TEXT];
	ssize_t length = 0;

	snprintf(path, sizeof(path), "%s%s", folder, name);
	if (!fork_safe_open(&file, open(path, O_RDONLY | O_CLOEXEC)))
		length = read(file.fd, text, size - 1);
	text[MAX(length, 0)] = '\0';
}

/* Version 2 of cgroups has "QUOTA PERIOD" in one file, and version 1 a file for each. */
static unsigned int quota_in(const char *folder)
{
	char text[64], *rest;
	long quota, period;

	read_text(folder, "/cpu.max", text, sizeof(text));
	if (!*text)
		read_text(folder, "/cpu.cfs_quota_us", text, sizeof(text));
	quota = strtol(text, &rest, 10);
	if (quota <= 0)
		return UINT_MAX;
	period = strtol(rest, NULL, 10);
	if (!period) {
		read_text(folder, "/cpu.cfs_period_us", text, sizeof(text));
		period = strtol(text, NULL, 10);
	}
	return period > 0 ? MIN(quota / period, UINT_MAX) : UINT_MAX;
}

/*
 * Each line of the list is "ID:CONTROLLERS:PATH". A container may see its own cgroup at the top of
 * the mount, under whatever path, and going up finds that too.
 */
unsigned int machine_cpu_quota(const char *cgroups_file, const char *mount)
{
	char list[CGROUP_TEXT], folder[CGROUP_TEXT + PATH_MAX / 2], *lines = list, *line;
	unsigned int least = UINT_MAX;

	read_text(cgroups_file, "", list, sizeof(list));
	while ((line = strsep(&lines, "\n"))) {
		const char *controllers = strsep(&line, ":") && line ? strsep(&line, ":") : NULL;

		if (!line || (*controllers && !strstr(controllers, "cpu")))
			continue;
		snprintf(folder, sizeof(folder), "%s/%s%s", mount, controllers, line);
		while (strlen(folder) > strlen(mount)) {
			unsigned int quota = quota_in(folder);

			least = MIN(least, quota);
			*strrchr(folder, '/') = '\0';
		}
	}
	return least;
}

static unsigned int cpus_of(pid_t process)
{
	cpu_set_t sets[8]; /* for 8,192 CPUs, which is the most that Linux takes */

	return sched_getaffinity(process, sizeof(sets), sets) ? 1 : CPU_COUNT_S(sizeof(sets), sets);
}

/* Slurm's is a list such as "8(x2),4", of which the first number is the largest. */
static unsigned int ranks_on_host(void)
{
	static const char *const names[] = { "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
					     "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (variable_text(names[i]))
			return MIN(strtoul(variable_text(names[i]), NULL, 10), WEIR_MAX_SIZE);
	return 0;
}

static bool has_address(const struct ifaddrs *entry, const union socket_address *own)
{
	const union socket_address *address = (const void *)entry->ifa_addr;

	if (!address || entry->ifa_addr->sa_family != own->any.sa_family)
		return false;
	return own->any.sa_family == AF_INET ?
		       address->v4.sin_addr.s_addr == own->v4.sin_addr.s_addr :
		       IN6_ARE_ADDR_EQUAL(&address->v6.sin6_addr, &own->v6.sin6_addr);
}

static unsigned int link_mbit(int socket)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct ifreq request = { .ifr_data = (void *)&settings };
	union socket_address own = { 0 };
	struct ifaddrs *entries = NULL;
	__u32 mbit;

	/* The list comes through a socket, which a forked child must not get. */
	forks_hold();
	if (forks_allow(getsockname(socket, &own.any, &(socklen_t){ sizeof(own) }) ?:
				getifaddrs(&entries)))
		return 0;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (has_address(entry, &own))
			snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", entry->ifa_name);
	freeifaddrs(entries);
	mbit = ioctl(socket, SIOCETHTOOL, &request) ? 0 : ethtool_cmd_speed(&settings);
	return mbit == (__u32)SPEED_UNKNOWN ? 0 : mbit;
}

/* A launcher that binds each rank to some CPUs keeps all that it has to deal out for itself. */
struct machine machine_describe(int socket)
{
	const unsigned int own = cpus_of(0), launchers = cpus_of(getppid());
	const unsigned int quota = machine_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");

	return (struct machine){ own, MIN(MAX(own, launchers), quota), ranks_on_host(),
				 link_mbit(socket) };
}

unsigned int thread_count_for(const struct machine *machine, unsigned int sharing_ranks)
{
	const unsigned int ranks = MAX(machine->ranks, sharing_ranks);
	const unsigned int cpus = MIN(machine->own_cpus, machine->shared_cpus / ranks);
	const uint64_t mbit =
		(uint64_t)(machine->link_mbit ?: UNKNOWN_LINK_MBIT) * sharing_ranks / ranks;

	return MAX(
		MIN(MIN(cpus / CPUS_PER_THREAD, howmany(mbit, WEIR_THREAD_MBIT)), WEIR_MAX_THREADS),
		1);
}
