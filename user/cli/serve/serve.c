// SPDX-License-Identifier: MIT
/* weir serve */
#include <signal.h>
#include <sys/un.h>

#include "cli/base/command.h"
#include "cli/serve/serve.h"

#include "cli/base/version.h"
#include "control/daemon/controller.h"
#include "control/open.h"

struct server {
	struct state *state;
	struct http http;
	bool json;
};

static void log_event(void *context, const char *sentence)
{
	const struct server *server = context;
	scoped_object *event = json_object_new_object();

	put_text(event, server->json ? "event" : "weir", sentence);
	result_print(event, server->json);
}

/* Tells any service manager that the controller is ready, by the protocol of sd_notify(3). */
static int notify_ready(void)
{
	static const char message[] = "READY=1";
	const char *name = getenv("NOTIFY_SOCKET");
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = name ? strlen(name) : 0;
	scoped_fd fd = -1;

	if (!length)
		return 0;
	if (!strchr("/@", *name) || length >= sizeof(address.sun_path))
		return fail(EINVAL, "NOTIFY_SOCKET is '%s', which names no UNIX socket; unset it",
			    name);
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		address.sun_path[0] = '\0';

	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || sendto(fd, message, strlen(message), 0, (struct sockaddr *)&address,
			     offsetof(struct sockaddr_un, sun_path) + length) < 0)
		return fail_errno("cannot reach the service manager at NOTIFY_SOCKET, %s", name);
	return 0;
}

static int start_serving(void *context)
{
	struct server *server = context;

	return http_start(&server->http, server->state) ?: notify_ready();
}

/* endpoint is NULL for no HTTP. */
static int control(struct server *server, unsigned int port, const struct weir_endpoint *endpoint)
{
	const struct controller_owner owner = { .logger = { log_event, server },
						.started = start_serving,
						.change_modes = reload_modes,
						.release = release_text() };
	scoped_state state;
	int err = state_open(&state, STATE_WRITE);

	server->state = &state;
	if (!err && endpoint)
		err = http_listen(&server->http, endpoint);
	err = err ?: controller_run(&state, port, &owner);
	http_close(&server->http);
	server->state = NULL;
	return err;
}

static int serve(const struct args *args, json_object *result)
{
	const char *http = arg_text(args, "http"), *config = arg_text(args, "config");
	struct server server = { .http.listener = -1, .json = args->json };
	unsigned int port = WEIR_PORT;
	struct weir_endpoint endpoint;
	int err = arg_number(args, "port", 1, UINT16_MAX, &port);

	(void)result;
	if (!err && http)
		err = as_usage(http_parse(http, &endpoint));
	if (err)
		return err;

	/* Losing the log's reader is no reason to stop admitting workers. */
	signal(SIGPIPE, SIG_IGN);
	err = reload_start(config, &(struct logger){ log_event, &server });
	err = err ?: control(&server, port, http ? &endpoint : NULL);
	reload_stop();
	return err;
}

const struct command serve_commands[] = {
	{
		.name = "serve",
		.usage = "[--config FILE] [--port PORT] [--http [ADDR:]PORT]",
		.summary = "Run the controller, in the foreground",
		.details =
			"It admits workers, expires leases, probes queues and follows routes. Running jobs\n"
			"and services go on without it. With --json it prints an object a line.\n"
			"Over HTTP, /ready and /ready/SERVICE answer 200 if the box should be sent traffic,\n"
			"and otherwise 503 with the reason. /metrics is for Prometheus.",
		.options = {
			{ "config", "FILE", "apply that file now, and again on SIGHUP", 0 },
			{ "port", "PORT", "the UDP port that workers use (default 9347)", 0 },
			{ "http", "[ADDR:]PORT", "serve probes and metrics there; by default on 127.0.0.1", 0 },
		},
		.run = serve,
	},
	{ 0 },
};
