// SPDX-License-Identifier: MIT
/*
 * The RPC library's server and client, on a socket that gives them any datagrams. Part p of a
 * message is filled with its id plus p, so one that is put together wrongly shows.
 */
#include <fcntl.h>

#include "fuzz/fuzz.h"
#include "lib/rpc/rpc_worker_pool.h"

#define WORKERS 2
#define IDS	4
#define PARTS	4
#define STRIDE	97

static struct input *source;
static uint32_t first_id;
static uint8_t usual_flags;

/* It is always readable, so nothing waits. */
static int open_mock(void)
{
	return open("/dev/zero", O_RDWR | O_CLOEXEC);
}

MOCK(int, rpc_socket_connect, struct fork_safe_fd *opened, const struct weir_endpoint *endpoint)
{
	return fork_safe_open(opened, open_mock());
}

static void make_datagram(struct mmsghdr *message)
{
	const struct iovec *pieces = message->msg_hdr.msg_iov;
	struct weir_rpc_hdr hdr = { .magic = WEIR_RPC_MAGIC, .flags = usual_flags };
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_port = input_below(source, 2) };
	size_t whole = sizeof(hdr) + WEIR_RPC_PART_BYTES;
	size_t length = whole + 1 - input_below(source, whole + 2);

	hdr.id = htonl(first_id + input_below(source, IDS));
	hdr.parts = 1 + input_below(source, PARTS);
	hdr.part = input_below(source, hdr.parts);
	input_patch(source, &hdr, sizeof(hdr));
	memcpy(pieces[0].iov_base, &hdr, MIN(length, sizeof(hdr)));
	memset(pieces[1].iov_base, (uint8_t)(ntohl(hdr.id) + hdr.part), pieces[1].iov_len);
	memcpy(message->msg_hdr.msg_name, &peer, sizeof(peer));
	message->msg_hdr.msg_controllen = 0;
	message->msg_hdr.msg_flags = length > whole ? MSG_TRUNC : 0;
	message->msg_len = MIN(length, whole);
}

MOCK(int, recvmmsg, int fd, struct mmsghdr *messages, unsigned int most, int flags,
     struct timespec *timeout)
{
	unsigned int count = 1 + input_below(source, most);

	if (!source->length) {
		errno = ECONNREFUSED;
		return -1;
	}
	for (unsigned int i = 0; i < count; i++)
		make_datagram(&messages[i]);
	return (int)count;
}

MOCK(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
	const struct weir_rpc_hdr *hdr = message->msg_iov[0].iov_base;

	require(hdr->magic == WEIR_RPC_MAGIC && hdr->part < hdr->parts);
	/* What a server sends, no server takes for a request. */
	require(!message->msg_name || (hdr->flags & (WEIR_RPC_REPLY | WEIR_RPC_BOUNCE)));
	if (!message->msg_name)
		first_id = ntohl(hdr->id);
	return 0;
}

static void check_parts(const uint8_t *data, size_t length, uint32_t id, unsigned int parts)
{
	uint8_t last = 0;

	for (size_t i = 0; i < length; i += STRIDE) {
		uint8_t part = data[i] - id;

		require(part >= last && part >= i / WEIR_RPC_PART_BYTES && part < parts);
		last = part;
	}
}

static void work(struct rpc_worker *worker)
{
	const struct rpc_message *request = worker->request;

	if (!request) {
		rpc_worker_pool_next(worker);
		return;
	}
	require(worker->pool->group_of[request->hdr.type] <= worker->group);
	check_parts(request->data, request->length, ntohl(request->hdr.id), request->hdr.parts);
	rpc_worker_pool_finish(worker, MIN(request->length, WEIR_RPC_PART_BYTES), 1);
}

static void serve(void)
{
	static uint8_t reply[WEIR_RPC_PART_BYTES];
	static struct rpc_worker_pool pool;
	struct rpc_worker workers[WORKERS];
	scoped_fd fd = open_mock();

	pool = (struct rpc_worker_pool){ .socket.fd = fd,
					 .bounces = true,
					 .workers = workers,
					 .worker_count = WORKERS,
					 .group_of = { [1] = 1 },
					 .lock = PTHREAD_MUTEX_INITIALIZER };
	for (unsigned int i = 0; i < WORKERS; i++)
		workers[i] = (struct rpc_worker){
			.pool = &pool, .index = i, .group = i, .wake.fd = fd, .reply = reply
		};
	first_id = usual_flags = 0;
	while (source->length) {
		work(&workers[input_below(source, WORKERS)]);
		require(pool.assembly.parts <= RPC_ASSEMBLY_PARTS);
	}
	for (unsigned int i = 0; i < WORKERS; i++)
		free(workers[i].request);
	rpc_worker_pool_clear(&pool);
}

static void call(void)
{
	const struct weir_rpc_client_opts opts = { sizeof(opts), "198.18.0.254:5000" };
	struct weir_rpc_reply reply = { .capacity =
						input_below(source, PARTS * WEIR_RPC_PART_BYTES) };
	struct weir_rpc_client *client;

	reply.data = malloc(reply.capacity);
	require(!weir_rpc_client_open(&client, &opts));
	usual_flags = WEIR_RPC_REPLY;
	while (source->length) {
		int err = weir_rpc_call(client, 0, NULL, 0, &reply, UINT32_MAX);

		require(is_explained(err));
		require((err == -EOVERFLOW) == (reply.length > reply.capacity));
		check_parts(reply.data, MIN(reply.length, reply.capacity), first_id,
			    WEIR_RPC_MAX_PARTS);
	}
	weir_rpc_client_close(client);
	free(reply.data);
}

void fuzz(struct input *input)
{
	source = input;
	if (input_below(input, 2))
		call();
	else
		serve();
}
