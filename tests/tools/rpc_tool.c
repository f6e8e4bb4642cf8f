// SPDX-License-Identifier: MIT
/*
 * rpc_tool ADDR              a server that returns each request backwards, until its input ends
 * rpc_tool ADDR TYPE LENGTH  one call, with counting bytes; prints what came back
 */
#include <weir/rpc.h>

#include "tools/tool.h"

#define TIMEOUT_MS 40000

static size_t reverse(void *context, const struct weir_rpc_request *request, void *reply)
{
	(void)context;
	for (size_t i = 0; i < request->length; i++)
		((char *)reply)[i] = ((const char *)request->data)[request->length - 1 - i];
	return request->length;
}

static int serve(const char *addr)
{
	const struct weir_rpc_server_opts opts = { sizeof(opts), addr, reverse, .workers = 1 };
	struct weir_rpc_server *server;
	int err = weir_rpc_server_open(&server, &opts);

	if (err)
		return err;
	pause_after("ready");
	weir_rpc_server_close(server);
	return 0;
}

static int call(const char *addr, uint8_t type, size_t length)
{
	static uint8_t request[WEIR_RPC_MAX_BYTES], bytes[WEIR_RPC_MAX_BYTES];
	const struct weir_rpc_client_opts opts = { sizeof(opts), addr };
	struct weir_rpc_reply reply = { .data = bytes, .capacity = sizeof(bytes) };
	struct weir_rpc_client *client = NULL;
	int err = weir_rpc_client_open(&client, &opts);

	for (size_t i = 0; i < sizeof(request); i++)
		request[i] = i % 251;
	err = err ?: weir_rpc_call(client, type, request, length, &reply, TIMEOUT_MS);
	if (!err)
		printf("%zu bytes, from %u to %u, in %u ns\n", reply.length, bytes[0],
		       bytes[(reply.length ?: 1) - 1], reply.took_ns);
	weir_rpc_client_close(client);
	return err;
}

int main(int argc, char **argv)
{
	if (argc != 2 && argc != 4)
		return 2;
	if (argc == 2 ? serve(argv[1]) :
			call(argv[1], strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10))) {
		fprintf(stderr, "%s\n", weir_last_error());
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
