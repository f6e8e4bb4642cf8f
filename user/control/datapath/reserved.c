// SPDX-License-Identifier: MIT
#include "control/datapath/reserved.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include "common/number.h"

#define LIST_FILE    "/proc/sys/net/ipv4/ip_local_reserved_ports"
#define RANGE_FILE   "/proc/sys/net/ipv4/ip_local_port_range"
#define PORTS	     65536
#define TICKET_PORTS (1U << WEIR_TICKET_PORT_BITS)
/* The longest list has two ports of every three, and takes 12 characters for them. */
#define MAX_TEXT ((size_t)PORTS * 4 + 1)

static bool has_port(const struct weir_port_set *set, unsigned int port)
{
	return port < PORTS && set->words[port / 64] >> port % 64 & 1;
}

static void add_ports(struct weir_port_set *set, unsigned int first, unsigned int last)
{
	for (unsigned int port = first; port <= last; port++)
		set->words[port / 64] |= 1ULL << port % 64;
}

/* The kernel gives a setting only whole, to the first read. Returns NULL on failure. */
static char *read_setting(const char *path)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
	char *text = fd < 0 ? NULL : malloc(MAX_TEXT + 1);
	ssize_t length = text ? read(fd, text, MAX_TEXT) : -1;

	if (length < 0) {
		set_errno_error("cannot read %s", path);
		free(text);
		return NULL;
	}
	text[length] = '\0';
	return text;
}

/* Reads a list such as 53,8000-8010. The file of the range has a tab in place of the dash. */
static int read_ports(const char *path, struct weir_port_set *set)
{
	char *text = read_setting(path), *rest = NULL;
	uint64_t first, last;
	int err = 0;

	*set = (struct weir_port_set){ 0 };
	if (!text)
		return -EIO;
	if (strchr(text, '\t'))
		*strchr(text, '\t') = '-';
	for (char *item = strtok_r(text, ",\n", &rest); item && !err;
	     item = strtok_r(NULL, ",\n", &rest))
		if (parse_range(item, 0, PORTS - 1, &first, &last))
			add_ports(set, first, last);
		else
			err = fail(EINVAL, "%s has '%s', which is no range of ports", path, item);
	free(text);
	return err;
}

/* Returns NULL for want of memory. */
static char *ports_text(const struct weir_port_set *set)
{
	char *text = calloc(1, MAX_TEXT), *end = text;

	for (unsigned int port = 0; text && port < PORTS; port++) {
		if (has_port(set, port) && !has_port(set, port - 1))
			end += sprintf(end, "%s%u", end == text ? "" : ",", port);
		else if (has_port(set, port) && !has_port(set, port + 1))
			end += sprintf(end, "-%u", port);
	}
	return text;
}

static int write_list(int fd, const struct weir_port_set *set)
{
	char *text = ports_text(set);
	size_t done = 0, length;
	ssize_t written = 0;

	if (!text)
		return fail(ENOMEM, "out of memory");
	length = strlen(text);
	text[length++] = '\n';
	/* The kernel takes a page at a time, and adds each to the first. */
	while (done < length && (written = write(fd, text + done, length - done)) > 0)
		done += written;
	free(text);
	return done < length ? fail_errno("cannot write " LIST_FILE) : 0;
}

/*
 * Which of the listed ports Weir put there. If one that it had put is missing, the administrator
 * has written the list anew, and all that is in it is theirs.
 */
static struct weir_port_set own_ports(const struct weir_reserved *record,
				      const struct weir_port_set *listed)
{
	struct weir_port_set own = { 0 };
	bool rewritten = false;

	for (size_t i = 0; i < PORTS / 64; i++)
		rewritten |= (record->own.words[i] & ~record->changing.words[i] &
			      ~listed->words[i]) != 0;
	for (size_t i = 0; i < PORTS / 64 && !rewritten; i++)
		own.words[i] =
			(record->own.words[i] | record->changing.words[i]) & listed->words[i];
	return own;
}

/* Makes the kernel's list the administrator's ports plus the wanted ones, and records ours. */
static int set_reserved(const struct state *state, const struct weir_port_set *wanted)
{
	struct weir_reserved record, before;
	struct weir_port_set listed, list;
	scoped_fd fd = -1;
	int err = map_get(state->reserved, 0, &before) ?: read_ports(LIST_FILE, &listed);

	if (err)
		return err;
	record.own = own_ports(&before, &listed);
	for (size_t i = 0; i < PORTS / 64; i++) {
		list.words[i] = (listed.words[i] & ~record.own.words[i]) | wanted->words[i];
		record.changing.words[i] = list.words[i] ^ listed.words[i];
	}
	if (!memcmp(&list, &listed, sizeof(list)))
		return memcmp(&record, &before, sizeof(record)) != 0 ?
			       map_set(state->reserved, 0, &record) :
			       0;
	fd = open(LIST_FILE, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return fail_errno("cannot write " LIST_FILE);
	/* The record comes first, so that it is right on either side of a kill. */
	err = map_set(state->reserved, 0, &record) ?: write_list(fd, &list);
	record = (struct weir_reserved){ .own = own_ports(&record, &list) };
	return err ?: map_set(state->reserved, 0, &record);
}

struct used_ports {
	struct weir_port_set all;
	struct weir_port_set sent_from;
};

static void find_used(const struct state *state, struct used_ports *used)
{
	struct weir_endpoint endpoints[WEIR_MAX_LISTENERS];
	int count = map_keys(state->listeners, endpoints, sizeof(*endpoints), WEIR_MAX_LISTENERS);
	struct weir_listener listener;

	*used = (struct used_ports){ 0 };
	for (int i = 0; i < count; i++) {
		unsigned int first;

		add_ports(&used->all, endpoints[i].port, endpoints[i].port);
		if (map_lookup(state->listeners, &endpoints[i], &listener) ||
		    listener.kind == WEIR_LISTENER_AGGREGATION)
			continue;
		first = WEIR_FIRST_TICKET_PORT +
			listener.service % WEIR_MAX_SERVICES * TICKET_PORTS;
		add_ports(&used->all, first, first + TICKET_PORTS - 1);
		add_ports(&used->sent_from, first, first + TICKET_PORTS - 1);
	}
}

static bool may_reserve(const struct state *state)
{
	return state->reserved >= 0 && !state->aside && !state->settings.temporary &&
	       !state_check_namespace(state);
}

int reserved_sync(const struct state *state)
{
	struct used_ports used;

	if (!may_reserve(state))
		return 0;
	find_used(state, &used);
	return set_reserved(state, &used.all);
}

int reserved_release(const struct state *state)
{
	return may_reserve(state) ? set_reserved(state, &(struct weir_port_set){ 0 }) : 0;
}

/* One socket of IPv6 takes the port for both versions, on every address. */
static int bind_port(unsigned int port)
{
	struct sockaddr_in6 any6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	struct sockaddr_in any4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	scoped_fd fd6 = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	scoped_fd fd4 = fd6 < 0 ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;

	if (fd6 >= 0 && !setsockopt(fd6, SOL_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) &&
	    !bind(fd6, (void *)&any6, sizeof(any6)))
		return take_fd(&fd6);
	if (fd4 >= 0 && !bind(fd4, (void *)&any4, sizeof(any4)))
		return take_fd(&fd4);
	return fail_errno("cannot bind port %u", port);
}

/* Keeps a socket bound to each of these ports, and closes those on any other. */
static int hold_ports(const struct weir_port_set *ports)
{
	static int sockets[PORTS - WEIR_FIRST_TICKET_PORT];
	static struct weir_port_set held;
	int err = 0;

	for (unsigned int port = WEIR_FIRST_TICKET_PORT; port < PORTS; port++) {
		int *fd = &sockets[port - WEIR_FIRST_TICKET_PORT];

		if (has_port(ports, port) == has_port(&held, port))
			continue;
		if (has_port(&held, port))
			close(take_fd(fd));
		else if ((*fd = bind_port(port)) < 0)
			err = *fd;
		held.words[port / 64] &= ~(1ULL << port % 64);
		if (*fd >= 0)
			add_ports(&held, port, port);
	}
	return err;
}

/* With 64 services, the sockets exceed the usual soft limit on descriptors. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < limit.rlim_max) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int reserved_keep(const struct state *state)
{
	struct weir_port_set listed, range, exposed = { 0 };
	struct used_ports used;
	int err;

	/* Its controller has its one port for as long as it lasts. */
	if (state->settings.temporary)
		return 0;
	find_used(state, &used);
	if (!set_reserved(state, &used.all))
		return hold_ports(&exposed);
	err = read_ports(LIST_FILE, &listed) ?: read_ports(RANGE_FILE, &range);
	if (err)
		return err;
	for (size_t i = 0; i < PORTS / 64; i++)
		exposed.words[i] = used.sent_from.words[i] & range.words[i] & ~listed.words[i];
	raise_descriptor_limit();
	err = hold_ports(&exposed);
	if (err)
		return fail(-err, "Weir cannot reserve its ports, and %s; add %u-%u to " LIST_FILE,
			    last_error(), WEIR_FIRST_TICKET_PORT, PORTS - 1);
	return 0;
}
