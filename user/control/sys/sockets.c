// SPDX-License-Identifier: MIT
#include "control/sys/sockets.h"

#include <glob.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "layout.h"

/* How well a socket's address fits. The kernel delivers only to the sockets that fit best. */
enum closeness {
	NO_MATCH,
	ANY_IPV6_ADDRESS,
	ANY_IPV4_ADDRESS,
	THE_ADDRESS,
};

struct search {
	const struct weir_endpoint *endpoint;
	enum closeness closeness;
	unsigned long inodes[WEIR_MAX_QUEUES];
	int count;
};

static enum closeness closeness_of(const struct weir_addr *bound, const struct weir_addr *wanted)
{
	size_t length;
	const void *bytes = addr_bytes(bound, &length);

	if (addr_equal(bound, wanted))
		return THE_ADDRESS;
	if (memcmp(bytes, &in6addr_any, length) != 0)
		return NO_MATCH;
	if (addr_family(bound) == AF_INET6)
		return ANY_IPV6_ADDRESS;
	return addr_family(wanted) == AF_INET ? ANY_IPV4_ADDRESS : NO_MATCH;
}

/* /proc/net/udp gives an address as the value of each 32-bit word, in hexadecimal. */
static struct weir_addr parse_addr(int family, const char *text)
{
	uint32_t words[4] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(words) && i < strlen(text) / 8; i++) {
		char digits[9] = { 0 };

		words[i] = strtoul(memcpy(digits, text + 8 * i, 8), NULL, 16);
	}
	return addr_from_bytes(family, words);
}

static void search_table(struct search *search, int family, const char *path)
{
	char line[256], local[33], port[5], peer_port[5], inode[21];
	FILE *table = fopen(path, "re");

	while (table && fgets(line, sizeof(line), table)) {
		enum closeness closeness;
		struct weir_addr bound;

		if (sscanf(line, "%*s %32[^:]:%4s %*[^:]:%4s %*s %*s %*s %*s %*s %*s %20s", local,
			   port, peer_port, inode) != 4 ||
		    strtoul(port, NULL, 16) != search->endpoint->port ||
		    strtoul(peer_port, NULL, 16))
			continue;
		bound = parse_addr(family, local);
		closeness = closeness_of(&bound, &search->endpoint->addr);
		if (closeness > search->closeness) {
			search->closeness = closeness;
			search->count = 0;
		}
		if (closeness && closeness == search->closeness && search->count < WEIR_MAX_QUEUES)
			search->inodes[search->count++] = strtoul(inode, NULL, 10);
	}
	if (table)
		fclose(table);
}

/* Whether the descriptor is of a wanted socket. One that processes share matches only once. */
static bool take_match(struct search *search, const char *path)
{
	static const char prefix[] = "socket:[";
	char target[64] = { 0 };

	if (readlink(path, target, sizeof(target) - 1) < 0 ||
	    strncmp(target, prefix, strlen(prefix)) != 0)
		return false;
	for (int i = 0; i < search->count; i++) {
		if (search->inodes[i] == strtoul(target + strlen(prefix), NULL, 10)) {
			search->inodes[i] = 0;
			return true;
		}
	}
	return false;
}

/* Duplicates the descriptor /proc/PID/fd/FD into this process. */
static int copy_descriptor(const char *path)
{
	long pid = strtol(path + strlen("/proc/"), NULL, 10);
	scoped_fd process = (int)syscall(SYS_pidfd_open, pid, 0);
	int fd = process < 0 ? -1 :
			       (int)syscall(SYS_pidfd_getfd, process,
					    strtol(strrchr(path, '/') + 1, NULL, 10), 0);

	return fd >= 0 ? fd : fail_errno("cannot reach a socket of process %ld", pid);
}

static int compare_paths(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

int sockets_open(const struct weir_endpoint *endpoint, int *fds, int most)
{
	struct search search = { .endpoint = endpoint };
	glob_t paths = { 0 };
	int opened = 0, err = 0;

	search_table(&search, AF_INET, "/proc/net/udp");
	search_table(&search, AF_INET6, "/proc/net/udp6");
	if (!search.count || search.count > most)
		return search.count;
	if (!glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &paths))
		qsort(paths.gl_pathv, paths.gl_pathc, sizeof(*paths.gl_pathv), compare_paths);
	for (size_t i = 0; i < paths.gl_pathc && opened < search.count && !err; i++) {
		if (!take_match(&search, paths.gl_pathv[i]))
			continue;
		fds[opened] = copy_descriptor(paths.gl_pathv[i]);
		err = MIN(fds[opened], 0);
		opened += !err;
	}
	globfree(&paths);
	if (!err && opened < search.count)
		err = fail(
			ESRCH,
			"cannot see the process that listens on %s; run weir in its PID namespace",
			endpoint_text(endpoint).text);
	if (err)
		sockets_close(fds, opened);
	return err ?: opened;
}

void sockets_close(const int *fds, int count)
{
	for (int i = 0; i < count; i++)
		close(fds[i]);
}
