// SPDX-License-Identifier: MIT
/* The server's public calls. They arrange worker pools for the mode, and run the workers. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/error.h"
#include "lib/base/sized.h"
#include "lib/rpc/rpc_worker_pool.h"

#define MAX_WORKERS CPU_SETSIZE

struct weir_rpc_server {
	weir_rpc_handler *handler;
	void *context;
	atomic_bool stopped;
	struct rpc_worker *workers;
	struct rpc_worker_pool *pools;
	unsigned int worker_count, pool_count, thread_count; /* made so far, for closing */
};

static int check_reservations(const struct weir_rpc_server_opts *opts)
{
	bool named[RPC_TYPES] = { 0 };
	uint64_t workers = 0;

	if (opts->mode != WEIR_RPC_RESERVED)
		return opts->reservation_count ?
			       fail(EINVAL, "reservations need the mode WEIR_RPC_RESERVED") :
			       0;
	if (!opts->reservations || !opts->reservation_count || opts->reservation_count > RPC_TYPES)
		return fail(EINVAL, "WEIR_RPC_RESERVED needs 1 to %d reservations", RPC_TYPES);
	for (unsigned int i = 0; i < opts->reservation_count; i++) {
		const struct weir_rpc_reservation *one = &opts->reservations[i];

		if (!one->workers || (one->type_count && !one->types))
			return fail(EINVAL, "reservation %u has no %s", i,
				    one->workers ? "list of types" : "worker");
		for (unsigned int j = 0; j < one->type_count; j++) {
			if (named[one->types[j]])
				return fail(EINVAL, "type %u is reserved for twice", one->types[j]);
			named[one->types[j]] = true;
		}
		workers += one->workers;
	}
	if (workers != opts->workers)
		return fail(EINVAL, "the reservations share out %llu workers, and there are %u",
			    (unsigned long long)workers, opts->workers);
	return 0;
}

static int check_opts(const struct weir_rpc_server_opts *opts)
{
	if (!opts->listen || !opts->handler)
		return fail(EINVAL, "opts.%s is not set", opts->listen ? "handler" : "listen");
	if ((unsigned int)opts->mode > WEIR_RPC_RESERVED || (opts->flags & ~WEIR_RPC_NO_BOUNCE))
		return fail(EINVAL, "opts has a mode or a flag that this libweir does not know");
	if (!opts->workers || opts->workers > MAX_WORKERS)
		return fail(EINVAL, "opts.workers is %u: a server has 1 to %d", opts->workers,
			    MAX_WORKERS);
	for (unsigned int i = 0; opts->cpus && i < opts->workers; i++)
		if (opts->cpus[i] < 0 || opts->cpus[i] >= CPU_SETSIZE)
			return fail(EINVAL, "there is no CPU %d", opts->cpus[i]);
	return check_reservations(opts);
}

static int use_every_cpu(struct weir_rpc_server_opts *opts, int *cpus)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return fail_errno("cannot list this thread's CPUs");
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[opts->workers++] = cpu;
	opts->cpus = cpus;
	return 0;
}

static int make_workers(struct weir_rpc_server *server, unsigned int count)
{
	server->workers = calloc(count, sizeof(*server->workers));
	if (!server->workers)
		return fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < count; i++) {
		struct rpc_worker *worker = &server->workers[server->worker_count++];

		worker->server = server;
		worker->index = i;
		if (fork_safe_open(&worker->wake, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
			return fail_errno("cannot make an eventfd");
		worker->reply = calloc(1, WEIR_RPC_MAX_BYTES);
		if (!worker->reply)
			return fail(ENOMEM, "out of memory");
	}
	return 0;
}

/* Puts each type and each worker in its group. A type that is not named goes to the last. */
static void reserve(struct rpc_worker_pool *pool, const struct weir_rpc_server_opts *opts)
{
	struct rpc_worker *worker = pool->workers;

	memset(pool->group_of, (int)opts->reservation_count - 1, sizeof(pool->group_of));
	for (unsigned int group = 0; group < opts->reservation_count; group++) {
		const struct weir_rpc_reservation *one = &opts->reservations[group];

		for (unsigned int i = 0; i < one->type_count; i++)
			pool->group_of[one->types[i]] = group;
		for (unsigned int i = 0; i < one->workers; i++)
			(worker++)->group = group;
	}
}

static int make_pools(struct weir_rpc_server *server, const struct weir_rpc_server_opts *opts)
{
	bool shared = opts->mode == WEIR_RPC_SHARED || opts->mode == WEIR_RPC_RESERVED;
	unsigned int count = shared ? 1 : opts->workers;
	struct weir_endpoint endpoint;
	int err = endpoint_parse(opts->listen, 0, &endpoint, NULL);

	if (err)
		return err;
	if (opts->mode == WEIR_RPC_PORTS && endpoint.port + count - 1 > UINT16_MAX)
		return fail(EINVAL, "%u ports from %s go past 65535", count, opts->listen);
	server->pools = calloc(count, sizeof(*server->pools));
	if (!server->pools)
		return fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < count; i++) {
		struct rpc_worker_pool *pool = &server->pools[server->pool_count++];

		pthread_mutex_init(&pool->lock, NULL);
		pool->bounces = !(opts->flags & WEIR_RPC_NO_BOUNCE);
		pool->workers = &server->workers[i];
		pool->worker_count = shared ? opts->workers : 1;
		for (unsigned int j = 0; j < pool->worker_count; j++)
			pool->workers[j].pool = pool;
		if (opts->mode == WEIR_RPC_RESERVED)
			reserve(pool, opts);
		err = rpc_socket_listen(&pool->socket, &endpoint, opts->mode == WEIR_RPC_REUSEPORT);
		if (err)
			return err;
		if (opts->mode == WEIR_RPC_PORTS)
			endpoint.port++;
	}
	return 0;
}

static void serve(struct rpc_worker *worker, const struct rpc_message *message)
{
	const struct weir_rpc_request request = { message->data, message->length, worker->index,
						  message->hdr.type };
	uint64_t start = now_ns();
	size_t length = worker->server->handler(worker->server->context, &request, worker->reply);

	rpc_worker_pool_finish(worker, length, now_ns() - start);
}

static void *work(void *argument)
{
	struct rpc_worker *worker = argument;

	while (!worker->server->stopped) {
		const struct rpc_message *message = rpc_worker_pool_next(worker);

		if (message && !worker->server->stopped)
			serve(worker, message);
	}
	return NULL;
}

/* Signals are left to the program's own threads, except those that a handler's fault raises. */
static int block_signals(pthread_attr_t *attributes)
{
	static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP };
	sigset_t blocked;

	sigfillset(&blocked);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&blocked, faults[i]);
	return pthread_attr_setsigmask_np(attributes, &blocked);
}

static int start_worker(struct rpc_worker *worker, const int *cpu)
{
	pthread_attr_t attributes;
	cpu_set_t only;
	int err;

	pthread_attr_init(&attributes);
	err = block_signals(&attributes);
	if (!err && cpu) {
		CPU_ZERO(&only);
		CPU_SET(*cpu, &only);
		err = pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);
	}
	err = err ?: pthread_create(&worker->thread, &attributes, work, worker);
	pthread_attr_destroy(&attributes);
	if (err == EINVAL && cpu)
		return fail(EINVAL, "there is no CPU %d that this process may use", *cpu);
	return err ? fail(err, "cannot start a worker: %s", strerror(err)) : 0;
}

static int start(struct weir_rpc_server *server, const struct weir_rpc_server_opts *opts)
{
	int err = make_workers(server, opts->workers);

	server->handler = opts->handler;
	server->context = opts->context;
	err = err ?: make_pools(server, opts);
	for (unsigned int i = 0; !err && i < opts->workers; i++) {
		err = start_worker(&server->workers[i], opts->cpus ? &opts->cpus[i] : NULL);
		server->thread_count += !err;
	}
	return err;
}

int weir_rpc_server_open(struct weir_rpc_server **server, const struct weir_rpc_server_opts *opts)
{
	struct weir_rpc_server_opts resolved;
	int cpus[MAX_WORKERS], err;

	if (!server)
		return fail(EINVAL, "server is NULL");
	*server = NULL;
	err = sized_check_opts(opts, sizeof(*opts), "weir_rpc_server_opts");
	if (err)
		return err;
	resolved = *opts;
	if (!resolved.workers && !resolved.cpus)
		err = use_every_cpu(&resolved, cpus);
	err = err ?: check_opts(&resolved);
	if (err)
		return err;

	*server = calloc(1, sizeof(**server));
	err = *server ? start(*server, &resolved) : fail(ENOMEM, "out of memory");
	if (err) {
		weir_rpc_server_close(*server);
		*server = NULL;
	}
	return err;
}

int weir_rpc_server_stats(struct weir_rpc_server *server, struct weir_rpc_stats *stats)
{
	int err = sized_check(stats, sizeof(*stats), "weir_rpc_stats");

	if (err)
		return err;
	if (!server)
		return fail(EINVAL, "server is NULL");
	memset((char *)stats + sizeof(stats->sz), 0, stats->sz - sizeof(stats->sz));
	for (unsigned int i = 0; i < server->pool_count; i++)
		rpc_worker_pool_add_stats(&server->pools[i], stats);
	return 0;
}

void weir_rpc_server_stop(struct weir_rpc_server *server)
{
	int saved = errno;

	if (!server)
		return;
	server->stopped = true;
	for (unsigned int i = 0; i < server->worker_count; i++)
		eventfd_write(fork_safe_number(&server->workers[i].wake), 1);
	errno = saved;
}

void weir_rpc_server_close(struct weir_rpc_server *server)
{
	if (!server)
		return;
	weir_rpc_server_stop(server);
	for (unsigned int i = 0; i < server->thread_count; i++)
		pthread_join(server->workers[i].thread, NULL);
	for (unsigned int i = 0; i < server->pool_count; i++) {
		rpc_worker_pool_clear(&server->pools[i]);
		pthread_mutex_destroy(&server->pools[i].lock);
		fork_safe_close(&server->pools[i].socket);
	}
	for (unsigned int i = 0; i < server->worker_count; i++) {
		free(server->workers[i].request);
		free(server->workers[i].reply);
		fork_safe_close(&server->workers[i].wake);
	}
	free(server->pools);
	free(server->workers);
	free(server);
}
