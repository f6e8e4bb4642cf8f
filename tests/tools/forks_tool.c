// SPDX-License-Identifier: MIT
/*
 * All the ranks of a job as threads, which open, split and close it again and again, beside an RPC
 * server and its client. The main thread forks all the while, and no child may have a descriptor of
 * theirs. It prints how many children it checked.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include <sys/wait.h>
#include <weir/rpc.h>

#include "tools/tool.h"

#define SIZE	   3
#define RUNS	   4
#define HIGHEST_FD 128

static atomic_int running = SIZE;

static size_t ignore(void *context, const struct weir_rpc_request *request, void *reply)
{
	(void)context, (void)request, (void)reply;
	return 0;
}

static void *be_rank(void *number)
{
	static const int everyone[SIZE] = { 0, 1, 2 };
	const struct weir_comm_opts opts = { sizeof(opts), .rank = (int)(uintptr_t)number,
					     .size = SIZE };

	for (int run = 0; run < RUNS; run++) {
		struct weir_comm *world, *subset;

		CHECK(!weir_comm_open(&world, &opts));
		CHECK(!weir_comm_subset(&subset, world, everyone, SIZE, 0));
		CHECK(!weir_barrier(subset));
		weir_comm_close(subset);
		weir_comm_close(world);
	}
	running--;
	return NULL;
}

static void *use_rpc(void *unused)
{
	const struct weir_rpc_server_opts serving = { sizeof(serving), .listen = "127.0.0.1:7000",
						      .handler = ignore, .workers = 1,
						      .mode = WEIR_RPC_REUSEPORT };
	const struct weir_rpc_client_opts calling = { sizeof(calling), .addr = serving.listen };

	while (running) {
		struct weir_rpc_server *server;
		struct weir_rpc_client *client;

		CHECK(!weir_rpc_server_open(&server, &serving));
		CHECK(!weir_rpc_client_open(&client, &calling));
		sleep_ms(1);
		weir_rpc_client_close(client);
		weir_rpc_server_close(server);
	}
	return unused;
}

static bool has_descriptors(void)
{
	for (int fd = STDERR_FILENO + 1; fd <= HIGHEST_FD; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			return true;
	return false;
}

int main(void)
{
	pthread_t threads[SIZE + 1];
	int children = 0, status;

	for (uintptr_t i = 0; i <= SIZE; i++)
		CHECK(!pthread_create(&threads[i], NULL, i < SIZE ? be_rank : use_rpc, (void *)i));
	for (; running; children++) {
		if (!fork())
			_exit(has_descriptors());
		CHECK(wait(&status) > 0 && !status);
	}
	for (int i = 0; i <= SIZE; i++)
		pthread_join(threads[i], NULL);
	printf("%d\n", children);
	return 0;
}
