// SPDX-License-Identifier: MIT
/* The client's public calls. */
#include <poll.h>
#include <sys/random.h>

#include "common/error.h"
#include "lib/base/sized.h"
#include "lib/rpc/rpc_assembly.h"

#define DEFAULT_TIMEOUT_MS 1000

struct weir_rpc_client {
	struct fork_safe_fd socket;
	struct weir_endpoint server;
	uint32_t id; /* of the latest call */
	bool failed; /* that call did */
	struct rpc_assembly assembly;
	struct rpc_datagram batch[RPC_BATCH];
};

int weir_rpc_client_open(struct weir_rpc_client **client, const struct weir_rpc_client_opts *opts)
{
	struct weir_endpoint server;
	scoped_fork_safe_fd socket = { 0 };
	uint32_t id;
	int err;

	if (!client)
		return fail(EINVAL, "client is NULL");
	*client = NULL;
	err = sized_check_opts(opts, sizeof(*opts), "weir_rpc_client_opts");
	if (err)
		return err;
	if (!opts->addr)
		return fail(EINVAL, "no address to call: set opts.addr");
	err = endpoint_parse(opts->addr, 0, &server, NULL);
	if (err)
		return err;
	/* The first id is random, since replies to the port's last owner may still come. */
	if (TEMP_FAILURE_RETRY(getrandom(&id, sizeof(id), 0)) < 0)
		return fail_errno("cannot draw a request id");
	err = rpc_socket_connect(&socket, &server);
	if (err)
		return err;

	*client = calloc(1, sizeof(**client));
	if (!*client)
		return fail(ENOMEM, "out of memory");
	fork_safe_move(&(*client)->socket, &socket);
	(*client)->server = server;
	(*client)->id = id;
	return 0;
}

static bool is_awaited(const struct weir_rpc_client *client, const struct rpc_datagram *datagram)
{
	const unsigned int kind = WEIR_RPC_REPLY | WEIR_RPC_BOUNCE | WEIR_RPC_DECLINED;

	return !datagram->malformed && ntohl(datagram->hdr.id) == client->id &&
	       (datagram->hdr.flags & kind) == WEIR_RPC_REPLY;
}

static int receive(struct weir_rpc_client *client, struct rpc_message **answer)
{
	int count = rpc_socket_receive(client->socket.fd, client->batch);

	for (int i = 0; i < count && !*answer; i++)
		if (is_awaited(client, &client->batch[i]) &&
		    rpc_assembly_add(&client->assembly, &client->batch[i], 0, answer) == -ENOMEM)
			return fail(ENOMEM, "out of memory");
	return MIN(count, 0);
}

static int await(struct weir_rpc_client *client, unsigned int timeout_ms,
		 struct rpc_message **answer)
{
	uint64_t now = now_ns(), deadline = now + timeout_ms * NS_PER_MS;

	for (; now < deadline; now = now_ns()) {
		struct pollfd readable = { .fd = client->socket.fd, .events = POLLIN };
		struct timespec left = to_timespec(deadline - now);
		int err;

		if (ppoll(&readable, 1, &left, NULL) < 0 && errno != EINTR)
			return fail_errno("cannot wait");
		err = receive(client, answer);
		if (err || *answer)
			return err;
	}
	return fail(ETIMEDOUT, "%s reply in %u ms",
		    client->assembly.count ? "only part of a" : "no", timeout_ms);
}

static int deliver(const struct rpc_message *answer, struct weir_rpc_reply *reply)
{
	reply->length = answer->length;
	reply->took_ns = ntohl(answer->hdr.took_ns);
	if (reply->capacity)
		memcpy(reply->data, answer->data, MIN(answer->length, reply->capacity));
	if (answer->length > reply->capacity)
		return fail(EOVERFLOW, "the reply has %zu bytes, and its buffer holds %zu",
			    answer->length, reply->capacity);
	return 0;
}

/* ICMP errors about a failed call's datagrams may have come since, and would fail the next. */
static void forget_errors(const struct weir_rpc_client *client)
{
	int error;

	getsockopt(client->socket.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
}

int weir_rpc_call(struct weir_rpc_client *client, uint8_t type, const void *request, size_t length,
		  struct weir_rpc_reply *reply, unsigned int timeout_ms)
{
	struct weir_rpc_hdr hdr = { .type = type };
	struct rpc_message *answer = NULL;
	int err;

	if (!client || !reply)
		return fail(EINVAL, "%s is NULL", client ? "reply" : "client");
	reply->length = 0;
	reply->took_ns = 0;
	if (!client->socket.open)
		return fail(ENOTCONN, "a client does not survive fork(); open one in the child");
	if ((length && !request) || (reply->capacity && !reply->data))
		return fail(EINVAL, "a buffer is NULL, and its size is not 0");
	if (length > WEIR_RPC_MAX_BYTES)
		return fail(EMSGSIZE, "a request of %zu bytes is above the limit of %zu", length,
			    WEIR_RPC_MAX_BYTES);

	if (client->failed)
		forget_errors(client);
	hdr.id = htonl(++client->id);
	err = rpc_socket_send(client->socket.fd, NULL, hdr, request, length);
	err = err ?: await(client, timeout_ms ?: DEFAULT_TIMEOUT_MS, &answer);
	if (answer)
		err = deliver(answer, reply);
	free(answer);
	rpc_assembly_clear(&client->assembly);
	client->failed = err;
	if (err)
		return fail(-err, "the call to %s failed: %s", endpoint_text(&client->server).text,
			    last_error());
	return 0;
}

void weir_rpc_client_close(struct weir_rpc_client *client)
{
	if (!client)
		return;
	fork_safe_close(&client->socket);
	free(client);
}
