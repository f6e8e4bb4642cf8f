// SPDX-License-Identifier: MIT
#include "control/replicas/replicas.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/timerfd.h>

#include "common/address.h"
#include "common/auth.h"
#include "control/open.h"
#include "control/replicas/executor.h"
#include "control/service/queues.h"
#include "control/state/map.h"

#define RESCAN_NS	  (100 * NS_PER_MS)
#define MAX_BACKLOG_BYTES (16 << 20)
#define EVENTS_PER_TURN	  64

struct request {
	TAILQ_ENTRY(request) place;
	struct weir_endpoint from;
	void *client; /* the owner's handle; NULL for the box's own delayed flush */
	uint16_t id;
	int err;
	size_t length;
	char bytes[];
};

/* An executor, and the request that it works on. */
struct task {
	struct executor executor;
	struct request *request;
	struct parser parser;
	uint64_t turn; /* numbers its command among all the service's; 0: it has none */
	uint64_t key;  /* a hash of that command's key */
	bool started;
};

/* One replicated service. */
struct cache {
	const struct replicas_owner *owner;
	struct replica_set set;
	struct task tasks[WEIR_REPLICA_EXECUTORS];
	TAILQ_HEAD(, request) backlog;
	size_t backlog_bytes;
	uint64_t turns;
	bool flush_is_queued;
};

struct replicas {
	struct replica_env env;
	struct replicas_owner owner;
	struct service service;
	int timer;
	uint64_t wake_at_ns, rescan_at_ns;
	struct cache *caches[WEIR_MAX_SERVICES];
};

#define for_each_task(each, cache)                  \
	for (struct task * (each) = (cache)->tasks; \
	     (each) < (cache)->tasks + WEIR_REPLICA_EXECUTORS; (each)++)

static void end_request(struct cache *cache, struct request *request, int err)
{

	if (request->client)
		cache->owner->finish(cache->owner->context, request->client, request->err ?: err);
	else
		cache->flush_is_queued = false;
	cache->backlog_bytes -= sizeof(*request) + request->length;
	free(request);
}

static void drop_backlog(struct cache *cache, int err)
{
	struct request *next = TAILQ_FIRST(&cache->backlog);

	TAILQ_INIT(&cache->backlog);
	for (struct request *request = next; request; request = next) {
		next = TAILQ_NEXT(request, place);
		end_request(cache, request, err);
	}
}

static void send_answer(const struct cache *cache, const struct request *request,
			struct slice answer)
{
	struct {
		struct frame_header header;
		char bytes[REPLY_PART_LEN];
	} datagram = { .header = { request->id,
				   .parts = htons(howmany(answer.length, REPLY_PART_LEN)) } };

	for (uint16_t number = 0; answer.length && request->client; number++) {
		const struct slice part = take_bytes(&answer, REPLY_PART_LEN);

		datagram.header.part = htons(number);
		memcpy(datagram.bytes, part.at, part.length);
		cache->owner->reply(cache->owner->context, request->client, &datagram,
				    sizeof(datagram.header) + part.length);
	}
}

static bool is_being_served(struct cache *cache, const struct request *request)
{
	for_each_task(task, cache)
		if (task->request && endpoint_equal(&task->request->from, &request->from))
			return true;
	return false;
}

static void assign(struct task *task, struct request *request)
{
	task->request = request;
	task->parser = parser_start((struct slice){ request->bytes, request->length });
}

/* Gives a free task the oldest request whose client is not being served, if there is one. */
static void take_from_backlog(struct cache *cache, struct task *task)
{
	struct request *request;

	TAILQ_FOREACH(request, &cache->backlog, place)
	{
		if (is_being_served(cache, request))
			continue;
		TAILQ_REMOVE(&cache->backlog, request, place);
		assign(task, request);
		return;
	}
}

static void take_turn(struct cache *cache, struct task *task)
{
	task->turn = ++cache->turns;
	key_hash(&task->executor.command.key, &task->key);
}

static void next_command(struct cache *cache, struct task *task)
{
	task->turn = task->started = false;
	while (task->request && !parser_next(&task->parser, &task->executor.command)) {
		end_request(cache, task->request, task->parser.rest.length ? -EBADMSG : 0);
		task->request = NULL;
		take_from_backlog(cache, task);
	}
	if (task->request)
		take_turn(cache, task);
}

static bool writes(const struct task *task)
{
	return task->turn && (task->executor.command.effect == EFFECT_WRITE ||
			      task->executor.command.effect == EFFECT_FLUSH);
}

/* A write waits for earlier writes to its key, and a flush counts as a write to every key. */
static bool has_to_wait(struct cache *cache, const struct task *task)
{
	for_each_task(other, cache)
		if (writes(task) && writes(other) && other->turn < task->turn &&
		    (other->key == task->key || other->executor.command.effect == EFFECT_FLUSH ||
		     task->executor.command.effect == EFFECT_FLUSH))
			return true;
	return false;
}

static void end_command(struct cache *cache, struct task *task)
{
	const struct executor *executor = &task->executor;

	if (!task->request) {
		take_from_backlog(cache, task);
	} else if (executor->err == -EHOSTUNREACH) {
		/* The requests that wait would fail as slowly, or take effect much too late. */
		drop_backlog(cache, executor->err);
		task->parser = parser_start(slice_of(""));
		task->request->err = executor->err;
	} else {
		send_answer(cache, task->request, message_slice(&executor->answer));
		task->request->err = task->request->err ?: executor->err;
	}
	next_command(cache, task);
}

/* Advances all of a service's tasks until none can go on. Returns when to call again. */
static uint64_t run_cache(struct cache *cache, uint64_t now)
{
	for (;;) {
		const uint64_t version = cache->set.version;
		uint64_t due = replica_set_recover(&cache->set, now);
		bool ended = false;

		for_each_task(task, cache) {
			uint64_t next;

			if (task->turn && !task->started && !has_to_wait(cache, task)) {
				executor_start(&task->executor);
				task->started = true;
			}
			next = executor_advance(&task->executor, now);
			due = MIN(due, next);
			if (task->started && task->executor.step == STEP_DONE) {
				end_command(cache, task);
				ended = true;
			}
		}
		if (!ended && version == cache->set.version)
			return due;
	}
}

static int add_request(struct cache *cache, struct request model, struct slice bytes)
{
	const size_t size = sizeof(model) + bytes.length;
	struct request *request = cache->backlog_bytes < MAX_BACKLOG_BYTES ? malloc(size) : NULL;

	if (!request)
		return fail(ENOBUFS, "too many requests wait for the replicas");
	*request = model;
	request->length = bytes.length;
	memcpy(request->bytes, bytes.at, bytes.length);
	cache->backlog_bytes += size;
	for_each_task(task, cache) {
		if (task->turn || is_being_served(cache, request))
			continue;
		assign(task, request);
		next_command(cache, task);
		return 0;
	}
	TAILQ_INSERT_TAIL(&cache->backlog, request, place);
	return 0;
}

static struct cache *open_cache(struct replicas *replicas, __u32 index)
{
	struct cache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return NULL;
	cache->owner = &replicas->owner;
	TAILQ_INIT(&cache->backlog);
	replica_set_init(&cache->set, &replicas->env, index);
	for_each_task(task, cache) {
		task->executor.set = &cache->set;
		task->executor.index = task - cache->tasks;
		task->started = executor_resume(&task->executor);
		if (task->started)
			take_turn(cache, task);
	}
	return replicas->caches[index] = cache;
}

static void close_cache(struct replicas *replicas, __u32 index)
{
	struct cache *cache = replicas->caches[index];

	if (!cache)
		return;
	for_each_task(task, cache) {
		if (task->request)
			end_request(cache, task->request, -ECANCELED);
		executor_free(&task->executor);
	}
	drop_backlog(cache, -ECANCELED);
	replica_set_free(&cache->set);
	free(cache);
	replicas->caches[index] = NULL;
}

/* Opens or closes the service's cache as needed. One deleted and added again has a new secret. */
static struct cache *find_cache(struct replicas *replicas, __u32 index,
				const struct weir_service *config)
{
	const struct cache *cache = replicas->caches[index];

	if (cache && (!has_replicas(config) || config->secret[0] != cache->set.config.secret[0]))
		close_cache(replicas, index);
	return replicas->caches[index] ?: has_replicas(config) ? open_cache(replicas, index) : NULL;
}

/* Follows what commands have changed, and queues the delayed flushes that are due. */
static void rescan(struct replicas *replicas, uint64_t now)
{
	struct weir_service configs[WEIR_MAX_SERVICES];

	replicas->rescan_at_ns = now + RESCAN_NS;
	if (services_read(&replicas->env.state, configs))
		return;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++) {
		struct cache *cache = find_cache(replicas, i, &configs[i]);
		uint64_t flush_at;

		if (!cache)
			continue;
		replica_set_update(&cache->set);
		flush_at = cache->set.config.flush_at_ns;
		if (flush_at && flush_at <= now && !cache->flush_is_queued)
			cache->flush_is_queued = !add_request(cache, (struct request){ 0 },
							      slice_of("flush_all\r\n"));
	}
}

/* A timer that is set too early is left alone, which saves a system call for each reply. */
static void wake_by(struct replicas *replicas, uint64_t due, uint64_t now)
{
	if (replicas->wake_at_ns > now && replicas->wake_at_ns <= due)
		return;
	replicas->wake_at_ns = due;
	timerfd_settime(replicas->timer, TFD_TIMER_ABSTIME,
			&(struct itimerspec){ .it_value = to_timespec(due) }, NULL);
}

void replicas_run(struct replicas *replicas)
{
	struct epoll_event events[EVENTS_PER_TURN];
	int count = epoll_wait(replicas->env.epoll_fd, events, EVENTS_PER_TURN, 0);
	uint64_t now = now_ns(), due;

	for (int i = 0; i < count; i++)
		if (events[i].data.ptr)
			replica_socket_receive(events[i].data.ptr);
	if (now >= replicas->rescan_at_ns)
		rescan(replicas, now);
	due = replicas->rescan_at_ns;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++) {
		uint64_t next = replicas->caches[i] ? run_cache(replicas->caches[i], now) : due;

		due = MIN(due, next);
	}
	wake_by(replicas, due, now);
}

int replicas_take(struct replicas *replicas, __u32 service, const struct weir_endpoint *from,
		  void *client, const void *payload, size_t length)
{
	struct slice bytes = { payload, length };
	struct frame_header header = { 0 };
	struct weir_service config;
	struct cache *cache;
	uint64_t now = now_ns();
	int err = map_get(replicas->env.state.services, service, &config);

	if (length > sizeof(header))
		memcpy(&header, take_bytes(&bytes, sizeof(header)).at, sizeof(header));
	if (ntohs(header.parts) != 1)
		return fail(EBADMSG, "memcached takes only requests of one datagram");
	cache = err ? NULL : find_cache(replicas, service, &config);
	if (!cache)
		return fail(EHOSTUNREACH, "the service has no replicas");
	if (config.generation != cache->set.config.generation)
		replica_set_update(&cache->set);
	err = add_request(
		cache, (struct request){ .from = *from, .client = client, .id = header.id }, bytes);
	wake_by(replicas, run_cache(cache, now), now);
	return err;
}

int replicas_fd(const struct replicas *replicas)
{
	return replicas->env.epoll_fd;
}

int replicas_open(struct replicas **opened, const struct state *state,
		  const struct replicas_owner *owner)
{
	struct replicas *replicas = *opened = calloc(1, sizeof(*replicas));
	struct epoll_event timer = { .events = EPOLLIN };
	struct replica_env *env;
	int err;

	if (!replicas)
		return fail(ENOMEM, "out of memory");
	env = &replicas->env;
	replicas->owner = *owner;
	env->logger = owner->logger;
	env->service = &replicas->service;
	env->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	replicas->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	err = state_open_in(&env->state, state->dir, STATE_PEEK) ?: auth_init();
	if (err)
		return err;
	/*
	 * The caller may hold the lock now, so it was opened without. Later it is written under it.
	 */
	env->state.peeking = false;
	state_close_programs(&env->state);
	if (epoll_ctl(env->epoll_fd, EPOLL_CTL_ADD, replicas->timer, &timer))
		return fail_errno("cannot wait for replicas");
	env->board = map_memory(env->state.board, sizeof(*env->board));
	wake_by(replicas, now_ns(), 0);
	return env->board ? 0 : -ENOMEM;
}

void replicas_close(struct replicas *replicas)
{
	if (!replicas)
		return;
	for (__u32 i = 0; i < WEIR_MAX_SERVICES; i++)
		close_cache(replicas, i);
	if (replicas->env.board)
		munmap((void *)replicas->env.board, sizeof(*replicas->env.board));
	state_close(&replicas->env.state);
	close_fd(&replicas->env.epoll_fd);
	close_fd(&replicas->timer);
	free(replicas);
}
