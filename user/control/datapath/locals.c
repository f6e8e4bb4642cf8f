// SPDX-License-Identifier: MIT
#include "control/datapath/locals.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "control/datapath/filters.h"
#include "control/state/inner_maps.h"
#include "control/sys/socket_helper.h"
#include "control/sys/sockets.h"

/* A cpumap entry holds the most frames that Linux allows, so that a queue's table fills first. */
#define CPU_BACKLOG 16384

static int check_socket_count(const struct weir_endpoint *endpoint, int count, int wanted)
{
	if (count <= 0 || count == wanted)
		return MIN(count, 0);
	return fail(
		EINVAL,
		"%d CPUs need as many SO_REUSEPORT sockets on %s, and its server has %d; name a CPU for each",
		wanted, endpoint_text(endpoint).text, count);
}

int locals_check(const struct weir_endpoint *endpoint, unsigned int first_cpu,
		 unsigned int last_cpu, bool share_port)
{
	int fds[WEIR_MAX_QUEUES], count;

	if (first_cpu == WEIR_ANY_CPU)
		return 0;
	if (last_cpu >= (unsigned int)sysconf(_SC_NPROCESSORS_CONF))
		return fail(EINVAL, "there is no CPU %u: this host's go from 0 to %ld", last_cpu,
			    sysconf(_SC_NPROCESSORS_CONF) - 1);
	if (!share_port)
		return 0;
	count = socket_helper_open_sockets(endpoint, fds);
	sockets_close(fds, count);
	return check_socket_count(endpoint, count, (int)(last_cpu - first_cpu + 1));
}

/* Reads the kernel's number for the socket at each place of weir_sockets, or 0 if it is empty. */
static void read_cookies(const struct state *state, __u64 *cookies)
{
	for (__u32 i = 0; i < WEIR_MAX_QUEUES; i++)
		if (bpf_map_lookup_elem(state->sockets, &i, &cookies[i]))
			cookies[i] = 0;
}

/* Returns the socket's place in weir_sockets, or -1. */
static int find_socket(const __u64 *cookies, int fd)
{
	__u64 cookie;

	if (getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) }))
		return -1;
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (cookies[i] == cookie)
			return i;
	return -1;
}

/* Detaches the steering program. Unless all is set, sockets that another service uses keep it. */
static void release_sockets(const struct state *state, const struct weir_endpoint *endpoint,
			    bool all)
{
	int fds[WEIR_MAX_QUEUES], count = socket_helper_open_sockets(endpoint, fds), unused = 0;
	__u64 cookies[WEIR_MAX_QUEUES];
	bool held = false;

	read_cookies(state, cookies);
	for (int i = 0; i < count && !all; i++)
		held |= find_socket(cookies, fds[i]) >= 0;
	if (count > 0 && !held)
		setsockopt(fds[0], SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, &unused, sizeof(unused));
	sockets_close(fds, count);
}

static bool is_at(const struct weir_queue *queue, const struct weir_endpoint *endpoint)
{
	return weir_is_local(queue->kind) && endpoint_equal(&queue->path.peer, endpoint);
}

/* Returns the index of the first queue that the key leads to, or -1. */
static int find_queue(const struct weir_queue *queues, const struct weir_local_key *key)
{
	for (int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (is_at(&queues[i], &key->endpoint) &&
		    (key->cpu == WEIR_ANY_CPU || key->cpu == queues[i].cpu))
			return i;
	return -1;
}

/* Removes the keys of weir_locals that lead to none of these queues. */
static int forget_former(const struct state *state, const struct weir_queue *queues, bool all)
{
	struct weir_local_key keys[WEIR_MAX_LOCAL_KEYS], released = { 0 };
	int count = map_keys(state->locals, keys, sizeof(*keys), WEIR_MAX_LOCAL_KEYS), err = 0;

	for (const struct weir_local_key *key = keys; key < keys + count && !err; key++) {
		const struct weir_local_key any = { key->endpoint, WEIR_ANY_CPU };

		if (find_queue(queues, key) >= 0)
			continue;
		if (key->cpu != WEIR_ANY_CPU && find_queue(queues, &any) < 0 &&
		    !endpoint_equal(&released.endpoint, &key->endpoint)) {
			release_sockets(state, &key->endpoint, all);
			released = any;
		}
		err = map_delete(state->locals, key);
	}
	return err;
}

/* Each entry has a kernel thread, so only the CPUs in use get one. */
static int sync_cpus(const struct state *state, const struct weir_queue *queues)
{
	unsigned int cpus = libbpf_num_possible_cpus();
	__u32 backlog = CPU_BACKLOG, present;
	scoped_fd cpumap = -1;
	int err = 0;

	if (map_get(state->cpus, 0, &present)) {
		cpumap = bpf_map_create(BPF_MAP_TYPE_CPUMAP, "weir_cpumap", sizeof(__u32),
					sizeof(backlog), cpus, NULL);
		err = cpumap < 0 ? fail_errno("cannot make a cpumap") :
				   inner_put(state, state->cpus, 0, cpumap);
	} else {
		cpumap = inner_open(state, state->cpus, 0);
		err = MIN(cpumap, 0);
	}
	for (unsigned int cpu = 0; cpu < cpus && !err; cpu++) {
		bool wanted = false;

		for (int i = 0; i < WEIR_MAX_QUEUES; i++)
			wanted |= weir_is_local(queues[i].kind) && queues[i].cpu == cpu;
		if (wanted == !map_get(cpumap, cpu, &present))
			continue;
		err = wanted ? map_set(cpumap, cpu, &backlog) : map_unset(cpumap, cpu);
	}
	return err;
}

/* A program that is attached to one socket steers for all the sockets that share its port. */
static int steer(const struct state *state, const struct weir_endpoint *endpoint, int fd)
{
	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, &state->select_prog,
		       sizeof(state->select_prog)))
		return fail_errno("cannot steer among the sockets on %s",
				  endpoint_text(endpoint).text);
	return 0;
}

static int give_sockets(const struct state *state, const struct weir_queue *queues,
			const struct weir_endpoint *endpoint, const int *fds)
{
	__u64 cookies[WEIR_MAX_QUEUES];
	int err = 0;

	/* A socket can be in only one place of the map. */
	for (__u32 i = 0; i < WEIR_MAX_QUEUES && !err; i++)
		if (is_at(&queues[i], endpoint))
			err = map_unset(state->sockets, i);
	read_cookies(state, cookies);
	for (int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		const struct weir_local_key key = { *endpoint, queues[i].cpu };
		int place;

		if (!is_at(&queues[i], endpoint))
			continue;
		/* A socket bound to all addresses may have a place already, for another service. */
		place = find_socket(cookies, fds[queues[i].socket]);
		if (place < 0) {
			place = i;
			err = map_set(state->sockets, i, &(__u64){ fds[queues[i].socket] });
		}
		err = err ?: map_update(state->locals, &key, &place);
	}
	return err ?: steer(state, endpoint, fds[0]);
}

/* The kernel takes a socket out of the map when it is closed. */
static bool has_socket(const struct state *state, const struct weir_queue *queue)
{
	const struct weir_local_key key = { queue->path.peer, queue->cpu };
	__u64 cookie;
	__u32 place;

	return !map_lookup(state->locals, &key, &place) && !map_get(state->sockets, place, &cookie);
}

static int adopt_sockets(const struct state *state, const struct weir_queue *queues, int first)
{
	const struct weir_endpoint *endpoint = &queues[first].path.peer;
	int fds[WEIR_MAX_QUEUES], count, err;
	bool whole = true;

	for (__u32 i = first; i < WEIR_MAX_QUEUES && whole; i++)
		whole = !is_at(&queues[i], endpoint) || has_socket(state, &queues[i]);
	if (whole)
		return 0;
	count = socket_helper_open_sockets(endpoint, fds);
	err = check_socket_count(endpoint, count, (int)queues[first].sockets);
	if (!count)
		err = fail(
			ENOENT,
			"nothing listens on %s yet; 'weir serve' takes up its sockets when it does",
			endpoint_text(endpoint).text);
	err = err ?: give_sockets(state, queues, endpoint, fds);
	sockets_close(fds, count);
	return err;
}

int locals_sync(struct state *state)
{
	struct weir_queue queues[WEIR_MAX_QUEUES];
	int err = map_get_range(state->queues, 0, WEIR_MAX_QUEUES, queues);
	bool any = false, incomplete = false;
	char why[ERROR_LEN];

	for (int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		const struct weir_local_key key = { queues[i].path.peer, WEIR_ANY_CPU };

		/* Each port is handled once, at its first queue. */
		if (!weir_is_local(queues[i].kind) || find_queue(queues, &key) != i)
			continue;
		any = true;
		err = map_update(state->locals, &key, &queues[i].service);
		if (!err && queues[i].kind == WEIR_QUEUE_REUSEPORT &&
		    adopt_sockets(state, queues, i)) {
			incomplete = true;
			memcpy(why, last_error(), sizeof(why));
		}
	}
	err = err ?: forget_former(state, queues, false);
	if (!err && (any || state->settings.watch))
		err = sync_cpus(state, queues) ?: filters_set_watch(state, any);
	if (!err && incomplete)
		set_error("%s", why);
	return err ?: incomplete;
}

int locals_renew(const struct state *state)
{
	struct weir_queue queues[WEIR_MAX_QUEUES];
	int err = map_get_range(state->queues, 0, WEIR_MAX_QUEUES, queues);

	for (int i = 0; i < WEIR_MAX_QUEUES && !err; i++) {
		const struct weir_local_key key = { queues[i].path.peer, WEIR_ANY_CPU };
		int fds[WEIR_MAX_QUEUES], count;

		if (queues[i].kind != WEIR_QUEUE_REUSEPORT || find_queue(queues, &key) != i ||
		    !has_socket(state, &queues[i]))
			continue;
		count = socket_helper_open_sockets(&key.endpoint, fds);
		err = count > 0 ? steer(state, &key.endpoint, fds[0]) : MIN(count, 0);
		sockets_close(fds, count);
	}
	return err;
}

void locals_release(const struct state *state)
{
	static const struct weir_queue none[WEIR_MAX_QUEUES];

	/* Once Weir's namespace is gone, the sockets in sight are somebody else's. */
	if (state->locals >= 0 && !state_check_namespace(state))
		forget_former(state, none, true);
}
