// SPDX-License-Identifier: MIT
/* What a server starts, hands back and declines. Its handler runs until the test releases it. */
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

#include "lib/rpc/rpc_worker_pool.h"
#include "support/test.h"

#define PATIENCE_S 60
#define NAMES	   16

enum {
	CHEAP = 1,
	COSTLY,
	UNNAMED
};

/* A request's name is its id, and its payload too. */
static struct {
	sem_t started, released;
	atomic_uint worker;
} runs[NAMES];

static struct weir_rpc_server_opts opts;
static struct weir_rpc_server *server;
static struct fork_safe_fd client;

static size_t handle(void *context, const struct weir_rpc_request *request, void *reply)
{
	uint8_t name = *(const uint8_t *)request->data;

	(void)context;
	runs[name].worker = request->worker;
	sem_post(&runs[name].started);
	sem_wait(&runs[name].released);
	*(uint8_t *)reply = name;
	return 1;
}

/* On one CPU, loopback delivers datagrams in the order of their sending. */
static int stay_on_one_cpu(void)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(sched_getcpu(), &only);
	return sched_setaffinity(0, sizeof(only), &only);
}

static void be_patient(int socket_fd)
{
	struct timeval limit = { .tv_sec = PATIENCE_S };

	assert_ok(setsockopt(socket_fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)));
}

static void start(enum weir_rpc_mode mode, unsigned int workers)
{
	struct weir_endpoint endpoint;
	int err = -EADDRINUSE;
	static char listen[32];

	for (int name = 0; name < NAMES; name++) {
		sem_init(&runs[name].started, 0, 0);
		sem_init(&runs[name].released, 0, 0);
	}
	opts.sz = sizeof(opts);
	opts.listen = listen;
	opts.handler = handle;
	opts.mode = mode;
	opts.workers = workers;
	for (int port = 20000; err == -EADDRINUSE && port < 30000; port++) {
		snprintf(listen, sizeof(listen), "127.0.0.1:%d", port);
		err = weir_rpc_server_open(&server, &opts);
	}
	assert_ok(err);
	assert_ok(endpoint_parse(listen, 0, &endpoint, NULL));
	assert_ok(rpc_socket_connect(&client, &endpoint));
	be_patient(client.fd);
}

static int finish(void **state)
{
	(void)state;
	weir_rpc_server_stop(server);
	for (int name = 0; name < NAMES; name++)
		sem_post(&runs[name].released);
	weir_rpc_server_close(server);
	server = NULL;
	opts = (struct weir_rpc_server_opts){ 0 };
	fork_safe_close(&client);
	return 0;
}

/* Returns once all that was sent before is in the server's socket. */
static void flush(void)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	scoped_fd mirror = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t length = sizeof(self);
	char byte = 0;

	be_patient(mirror);
	assert_ok(bind(mirror, &self, length) || getsockname(mirror, &self, &length));
	assert_int_equal(sendto(mirror, &byte, 1, 0, &self, length), 1);
	assert_int_equal(recv(mirror, &byte, 1, 0), 1);
}

static void ask_with(uint8_t name, size_t length, struct weir_rpc_hdr hdr)
{
	uint8_t payload[2 * WEIR_RPC_PART_BYTES] = { name };

	hdr.id = name;
	assert_ok(rpc_socket_send(client.fd, NULL, hdr, payload, length));
}

#define ask(name, ...) ask_with(name, 1, (struct weir_rpc_hdr){ __VA_ARGS__ })

/* Returns the worker that runs it. */
static unsigned int await_start(uint8_t name)
{
	struct timespec deadline = to_timespec(now_ns() + PATIENCE_S * NS_PER_S);

	assert_ok(sem_clockwait(&runs[name].started, CLOCK_MONOTONIC, &deadline));
	return runs[name].worker;
}

static void release(uint8_t name)
{
	flush();
	sem_post(&runs[name].released);
}

static struct weir_rpc_hdr expect(uint8_t name, uint8_t flags)
{
	size_t length = flags & WEIR_RPC_DECLINED ? 0 : 1;
	struct rpc_datagram got = { 0 };

	assert_int_equal(recv(client.fd, &got, sizeof(got), 0), sizeof(got.hdr) + length);
	assert_int_equal(got.hdr.id, name);
	assert_int_equal(got.hdr.flags, flags);
	assert_int_equal(got.payload[0], length ? name : 0);
	return got.hdr;
}

static void complete(uint8_t name)
{
	release(name);
	assert_true(expect(name, WEIR_RPC_REPLY).took_ns);
}

static struct weir_rpc_stats stats(void)
{
	struct weir_rpc_stats counts = { .sz = sizeof(counts) };

	assert_ok(weir_rpc_server_stats(server, &counts));
	return counts;
}

static void move_a_busy_queue_to_a_cheaper_group(void)
{
	start(WEIR_RPC_PORTS, 1);
	ask(1, .tier = 20, .queue_tier = 20);
	await_start(1);
	ask(2, .type = COSTLY, .tier = 20, .queue_tier = 20);
	ask(3, .tier = 20, .queue_tier = 20, .flags = WEIR_RPC_BOUNCED);
	ask_with(4, WEIR_RPC_PART_BYTES + 1, (struct weir_rpc_hdr){ .tier = 20, .queue_tier = 20 });
	ask(5, .tier = 14, .queue_tier = 14);
	ask(6, .tier = 0);
}

TEST(costly_waiting_requests_are_bounced)
{
	move_a_busy_queue_to_a_cheaper_group();
	release(1);
	assert_int_equal(expect(2, WEIR_RPC_BOUNCE).type, COSTLY);
	expect(1, WEIR_RPC_REPLY);
	for (int name = 3; name <= 6; name++)
		complete(name);
	assert_int_equal(stats().bounced, 1);
	assert_int_equal(stats().served, 5);
}

TEST(bouncing_can_be_turned_off)
{
	opts.flags = WEIR_RPC_NO_BOUNCE;
	move_a_busy_queue_to_a_cheaper_group();
	for (int name = 1; name <= 6; name++)
		complete(name);
}

TEST(only_the_latest_tier_counts)
{
	move_a_busy_queue_to_a_cheaper_group();
	ask(7, .tier = 20, .queue_tier = 20);
	for (int name = 1; name <= 7; name++)
		complete(name);
}

TEST(a_clone_starts_at_once_or_never)
{
	start(WEIR_RPC_PORTS, 1);
	ask(1, .flags = WEIR_RPC_CLONE);
	await_start(1);
	ask(2, .flags = WEIR_RPC_CLONE);
	release(1);
	expect(2, WEIR_RPC_REPLY | WEIR_RPC_DECLINED);
	expect(1, WEIR_RPC_REPLY);
	ask(3, .flags = WEIR_RPC_CLONE);
	complete(3);
	assert_int_equal(stats().declined, 1);
}

TEST(a_shared_queue_is_served_in_order_by_whoever_is_free)
{
	unsigned int second;

	start(WEIR_RPC_SHARED, 2);
	for (int name = 1; name <= 4; name++)
		ask(name, .type = name);
	second = await_start(2);
	assert_int_equal(await_start(1), !second);
	for (int name = 2; name <= 3; name++) {
		complete(name);
		assert_int_equal(await_start(name + 1), second);
	}
}

TEST(cheap_types_borrow_and_costly_ones_do_not)
{
	const struct weir_rpc_reservation reservations[] = { { (uint8_t[]){ CHEAP }, 1, 1 },
							     { (uint8_t[]){ COSTLY }, 1, 1 } };

	opts.reservations = reservations;
	opts.reservation_count = ARRAY_SIZE(reservations);
	start(WEIR_RPC_RESERVED, 2);
	ask(1, .type = COSTLY);
	ask(2, .type = UNNAMED);
	ask(3, .type = COSTLY, .flags = WEIR_RPC_CLONE);
	expect(3, WEIR_RPC_REPLY | WEIR_RPC_DECLINED);
	ask(4, .type = CHEAP);
	assert_int_equal(await_start(1), 1);
	assert_int_equal(await_start(4), 0);

	/* The costly worker takes its own before any borrower. */
	ask(5, .type = CHEAP);
	complete(1);
	assert_int_equal(await_start(2), 1);
	complete(2);
	assert_int_equal(await_start(5), 1);
	complete(5);
	ask(6, .type = CHEAP);
	assert_int_equal(await_start(6), 1);
}

TEST(a_full_wait_list_is_a_counted_drop)
{
	const struct weir_rpc_reservation reservations[] = { { (uint8_t[]){ CHEAP }, 1, 1 },
							     { NULL, 0, 1 } };

	opts.reservations = reservations;
	opts.reservation_count = ARRAY_SIZE(reservations);
	start(WEIR_RPC_RESERVED, 2);
	ask(1, .type = COSTLY);
	/* The cheap requests show that the socket has been emptied, and that they still get in. */
	for (int sent = 0; sent < RPC_WAITING_PARTS + 64; sent += 64) {
		for (int i = 0; i < 64; i++)
			ask(2, .type = COSTLY);
		ask(3, .type = CHEAP);
		complete(3);
	}
	assert_int_equal(stats().dropped, 64);
}

TEST(malformed_datagrams_are_counted)
{
	const struct {
		struct weir_rpc_hdr hdr;
		size_t length;
	} rows[] = {
		{ { .magic = WEIR_RPC_MAGIC, .parts = 1 }, 0 },
		{ { .magic = WEIR_RPC_MAGIC, .parts = 1 }, 15 },
		{ { .magic = WEIR_RPC_MAGIC, .parts = 1 }, 16 + WEIR_RPC_PART_BYTES + 1 },
		{ { .magic = 1, .parts = 1 }, 17 },
		{ { .magic = WEIR_RPC_MAGIC, .parts = 0 }, 17 },
		{ { .magic = WEIR_RPC_MAGIC, .part = 2, .parts = 2 }, 17 },
		{ { .magic = WEIR_RPC_MAGIC, .parts = 1, .flags = WEIR_RPC_REPLY }, 17 },
		{ { .magic = WEIR_RPC_MAGIC, .parts = 1, .flags = WEIR_RPC_BOUNCE }, 17 },
	};

	start(WEIR_RPC_PORTS, 1);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct rpc_datagram datagram = { .hdr = rows[i].hdr };

		assert_int_equal(send(client.fd, &datagram, rows[i].length, 0), rows[i].length);
	}
	ask(1, .type = CHEAP);
	complete(1);
	assert_int_equal(stats().malformed, ARRAY_SIZE(rows));
}

int main(void)
{
	int failed =
		stay_on_one_cpu() ?: run_cases((struct test_fixtures){ .before_each = finish });

	return finish(NULL) ?: failed;
}
