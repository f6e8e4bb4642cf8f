// SPDX-License-Identifier: MIT
/* The public RPC calls, over loopback. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

#include "common/util.h"
#include "lib/rpc/rpc_socket.h"
#include "support/test.h"

#define PATIENCE_MS 60000
#define CALLERS	    4
#define CALLS	    200

enum {
	ECHO,
	WHERE,
	STOP,
	SILENT
};

static struct weir_rpc_server_opts opts;
static struct weir_rpc_server *server;
static struct weir_rpc_client *client;
static unsigned int port;
static uint8_t sent[WEIR_RPC_MAX_BYTES + 1], received[WEIR_RPC_MAX_BYTES];
static struct weir_rpc_reply reply;

static size_t handle(void *context, const struct weir_rpc_request *request, void *answer)
{
	if (request->type == WHERE) {
		((int *)answer)[0] = (int)request->worker;
		((int *)answer)[1] = sched_getcpu();
		return 2 * sizeof(int);
	}
	if (request->type == STOP)
		weir_rpc_server_stop(*(struct weir_rpc_server **)context);
	memcpy(answer, request->data, request->length);
	return request->type == SILENT ? SIZE_MAX : request->length;
}

static int reset(void **state)
{
	(void)state;
	weir_rpc_client_close(client);
	weir_rpc_server_close(server);
	client = NULL;
	server = NULL;
	opts = (struct weir_rpc_server_opts){
		.sz = sizeof(opts), .handler = handle, .context = &server, .workers = 1
	};
	reply = (struct weir_rpc_reply){ .data = received, .capacity = sizeof(received) };
	return 0;
}

/* An address of this process's own, which no other's SO_REUSEPORT can join. */
static const char *own_host(void)
{
	static char host[INET_ADDRSTRLEN];
	unsigned int pid = getpid();

	snprintf(host, sizeof(host), "127.%u.%u.%u", 128 + (pid >> 16) % 64, (pid >> 8) % 256,
		 pid % 256);
	return host;
}

static const char *address(const char *host, unsigned int number)
{
	static char text[64];

	snprintf(text, sizeof(text), "%s:%u", host, number);
	return text;
}

static int listen_on(const char *host)
{
	int err = -EADDRINUSE;

	for (port = 20000; err == -EADDRINUSE && port < 30000;) {
		opts.listen = address(host, ++port);
		err = weir_rpc_server_open(&server, &opts);
	}
	return err;
}

static struct weir_rpc_client *new_client(const char *host, unsigned int number)
{
	struct weir_rpc_client_opts to = { sizeof(to), address(host, number) };
	struct weir_rpc_client *made;

	assert_ok(weir_rpc_client_open(&made, &to));
	return made;
}

static void start(const char *listen, const char *ask)
{
	assert_ok(listen_on(listen));
	client = new_client(ask, port);
}

static void assert_echoes(size_t length)
{
	for (size_t i = 0; i < length; i++)
		sent[i] = (i + length) % 251;
	assert_ok(weir_rpc_call(client, ECHO, sent, length, &reply, PATIENCE_MS));
	assert_int_equal(reply.length, length);
	assert_memory_equal(received, sent, length);
	assert_true(reply.took_ns >= 1);
}

TEST(every_size_comes_back)
{
	const size_t lengths[] = { 0, 1, 1199, 1200, 1201, 2400, 50000 };

	start(own_host(), own_host());
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		assert_echoes(lengths[i]);
	assert_fails(weir_rpc_call(client, ECHO, sent, sizeof(sent), &reply, 0), EMSGSIZE, "limit");
	reply.capacity = 10;
	assert_fails(weir_rpc_call(client, ECHO, sent, 3000, &reply, PATIENCE_MS), EOVERFLOW,
		     "3000");
	assert_int_equal(reply.length, 3000);
	assert_echoes(10);
}

TEST(the_largest_message_comes_back)
{
	struct weir_endpoint endpoint;
	scoped_fork_safe_fd socket = { 0 };
	int room = 0;

	start(own_host(), own_host());
	assert_ok(endpoint_parse(address(own_host(), port), 0, &endpoint, NULL));
	assert_ok(rpc_socket_connect(&socket, &endpoint));
	getsockopt(socket.fd, SOL_SOCKET, SO_RCVBUF, &room, &(socklen_t){ sizeof(room) });
	if (room < WEIR_RPC_MAX_PARTS * 4096)
		skip();
	assert_echoes(WEIR_RPC_MAX_BYTES);
}

/* The client's socket is connected, so it would not hear from any other address. */
TEST(a_wildcard_replies_from_the_address_asked)
{
	start("0.0.0.0", own_host());
	assert_echoes(2000);
	reset(state);
	start("[::]", own_host());
	assert_echoes(2000);
	weir_rpc_client_close(client);
	client = new_client("[::1]", port);
	assert_echoes(2000);
}

TEST(each_port_has_a_pinned_worker)
{
	cpu_set_t allowed;
	int cpu = -1;

	assert_ok(sched_getaffinity(0, sizeof(allowed), &allowed));
	opts.workers = 0;
	assert_ok(listen_on(own_host()));
	for (int worker = 0; worker < CPU_COUNT(&allowed); worker++) {
		do
			cpu++;
		while (!CPU_ISSET(cpu, &allowed));
		weir_rpc_client_close(client);
		client = new_client(own_host(), port + worker);
		assert_ok(weir_rpc_call(client, WHERE, NULL, 0, &reply, PATIENCE_MS));
		assert_memory_equal(received, ((int[]){ worker, cpu }), 2 * sizeof(int));
	}
}

/* Returns its argument if every reply was right. */
static void *call_often(void *caller)
{
	uintptr_t question[400] = { (uintptr_t)caller }, answer[400];
	struct weir_rpc_reply own = { .data = answer, .capacity = sizeof(answer) };

	for (question[1] = 0; question[1] < CALLS; question[1]++) {
		size_t length = question[1] % 3 ? 16 : sizeof(question);

		if (weir_rpc_call(caller, question[1] % 2 ? ECHO : 99, question, length, &own,
				  PATIENCE_MS) ||
		    own.length != length || memcmp(question, answer, length) != 0)
			return NULL;
	}
	return caller;
}

TEST(every_mode_serves_many_callers)
{
	const struct weir_rpc_reservation reservations[] = { { (uint8_t[]){ ECHO }, 1, 1 },
							     { NULL, 0, 2 } };
	struct weir_rpc_stats stats = { .sz = sizeof(stats) };
	struct weir_rpc_client *callers[CALLERS];
	pthread_t threads[CALLERS];

	for (int mode = WEIR_RPC_PORTS; mode <= WEIR_RPC_RESERVED; mode++) {
		reset(state);
		opts.mode = mode;
		opts.workers = 3;
		opts.reservations = reservations;
		opts.reservation_count = mode == WEIR_RPC_RESERVED ? 2 : 0;
		assert_ok(listen_on(own_host()));
		for (int i = 0; i < CALLERS; i++) {
			callers[i] = new_client(own_host(), port + (mode ? 0 : i % 3));
			assert_ok(pthread_create(&threads[i], NULL, call_often, callers[i]));
		}
		for (int i = 0; i < CALLERS; i++) {
			void *result;

			assert_ok(pthread_join(threads[i], &result));
			assert_non_null(result);
			weir_rpc_client_close(callers[i]);
		}
		assert_ok(weir_rpc_server_stats(server, &stats));
		assert_int_equal(stats.served, CALLERS * CALLS);
	}
}

static struct rpc_datagram take_request(int fd)
{
	struct rpc_datagram batch[RPC_BATCH] = { 0 };

	poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PATIENCE_MS);
	assert_int_equal(rpc_socket_receive(fd, batch), 1);
	return batch[0];
}

static void answer(int fd, const struct rpc_datagram *first, int call, int flags, const char *text)
{
	struct weir_rpc_hdr hdr = { .id = htonl(ntohl(first->hdr.id) + call),
				    .flags = flags,
				    .took_ns = htonl(77) };

	assert_ok(rpc_socket_send(fd, &first->path, hdr, text, strlen(text)));
}

TEST(a_call_is_sent_once_and_takes_only_its_reply)
{
	struct weir_endpoint endpoint;
	union socket_address bound = { 0 };
	struct rpc_datagram first;
	scoped_fork_safe_fd socket = { 0 };
	int fd;

	assert_ok(endpoint_parse(own_host(), 1, &endpoint, NULL));
	endpoint.port = 0;
	assert_ok(rpc_socket_listen(&socket, &endpoint, false));
	fd = socket.fd;
	assert_ok(getsockname(fd, &bound.any, &(socklen_t){ sizeof(bound) }));
	client = new_client(own_host(), ntohs(bound.v4.sin_port));
	assert_fails(weir_rpc_call(client, ECHO, NULL, 0, &reply, 50), ETIMEDOUT, "no reply");
	first = take_request(fd);

	answer(fd, &first, 0, WEIR_RPC_REPLY, "late");
	answer(fd, &first, 1, WEIR_RPC_REPLY | WEIR_RPC_DECLINED, "");
	answer(fd, &first, 1, WEIR_RPC_BOUNCE, "bounce");
	answer(fd, &first, 1, WEIR_RPC_REPLY, "right");
	answer(fd, &first, 1, WEIR_RPC_REPLY, "again");
	assert_ok(weir_rpc_call(client, ECHO, NULL, 0, &reply, PATIENCE_MS));
	assert_memory_equal(received, "right", 5);
	assert_int_equal(reply.took_ns, 77);
	assert_fails(weir_rpc_call(client, ECHO, NULL, 0, &reply, 10), ETIMEDOUT, "no reply");
}

TEST(a_handler_may_stay_silent_or_stop_the_server)
{
	start(own_host(), own_host());
	assert_fails(weir_rpc_call(client, SILENT, NULL, 0, &reply, 10), ETIMEDOUT, "no reply");
	assert_ok(weir_rpc_call(client, STOP, NULL, 0, &reply, PATIENCE_MS));
	assert_fails(weir_rpc_call(client, ECHO, NULL, 0, &reply, 10), ETIMEDOUT, "no reply");
}

TEST(bad_options_are_explained)
{
	struct weir_rpc_reservation twice = { (uint8_t[]){ 5, 5 }, 2, 2 };
	struct weir_rpc_client_opts newer[2] = { { sizeof(newer), NULL }, { 1, NULL } };
	struct weir_rpc_server *second;

	assert_fails(weir_rpc_client_open(&client, NULL), EINVAL, "NULL");
	assert_fails(weir_rpc_client_open(&client, &newer[1]), EINVAL, "sizeof");
	assert_fails(weir_rpc_client_open(&client, newer), EINVAL, "too old");
	newer[1].sz = 0;
	assert_fails(weir_rpc_client_open(&client, newer), EINVAL, "opts.addr");

	assert_ok(listen_on(own_host()));
	assert_fails(weir_rpc_server_open(&second, &opts), EADDRINUSE, own_host());
	reset(state);
	opts.cpus = (int[]){ -1 };
	assert_fails(listen_on(own_host()), EINVAL, "no CPU -1");
	opts.cpus = NULL;
	opts.workers = 2;
	opts.listen = address(own_host(), 65535);
	assert_fails(weir_rpc_server_open(&server, &opts), EINVAL, "past 65535");
	opts.mode = WEIR_RPC_RESERVED;
	assert_fails(listen_on(own_host()), EINVAL, "reservations");
	opts.reservations = &twice;
	opts.reservation_count = 1;
	assert_fails(listen_on(own_host()), EINVAL, "twice");
	twice.type_count = twice.workers = 1;
	assert_fails(listen_on(own_host()), EINVAL, "there are 2");
	assert_null(server);
}

int main(void)
{
	int failed = run_cases((struct test_fixtures){ .before_each = reset });

	return reset(NULL) ?: failed;
}
