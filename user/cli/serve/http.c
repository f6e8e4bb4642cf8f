// SPDX-License-Identifier: MIT
/* The HTTP listener of 'weir serve', for readiness probes and Prometheus. */
#include <microhttpd.h>
#include <pthread.h>

#include "cli/cmd/cmd.h"
#include "cli/serve/serve.h"
#include "common/address.h"
#include "control/drain.h"

#define MAX_CONNECTIONS	     64
#define MAX_FROM_ONE_ADDRESS 16
#define CONNECTION_BYTES     ((size_t)8192)
#define IDLE_SECONDS	     5
/* The version is that of Prometheus's format. */
#define CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

static unsigned int write_ready(const struct state *state, const char *service, FILE *body)
{
	if (drain_check_ready(state, service)) {
		fprintf(body, "not ready: %s\n", last_error());
		return MHD_HTTP_SERVICE_UNAVAILABLE;
	}
	fputs("ready\n", body);
	return MHD_HTTP_OK;
}

/* Scrapes take turns, so that however many come, they use one core. */
static unsigned int write_metrics(FILE *body)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	json_object *box = NULL;
	int err;

	pthread_mutex_lock(&turn);
	err = peek_at_box(&box);
	if (err)
		fprintf(body, "%s\n", last_error());
	else
		metrics_write(box, body);
	json_object_put(box);
	pthread_mutex_unlock(&turn);
	return err ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

/* Writes the body, and returns the status. */
static unsigned int write_page(const struct state *state, const char *method, const char *url,
			       FILE *body)
{
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
		fputs("only GET and HEAD are allowed\n", body);
		return MHD_HTTP_METHOD_NOT_ALLOWED;
	}
	if (!strcmp(url, "/metrics"))
		return write_metrics(body);
	if (!strcmp(url, "/ready"))
		return write_ready(state, NULL, body);
	if (!strncmp(url, "/ready/", strlen("/ready/")))
		return write_ready(state, url + strlen("/ready/"), body);
	fputs("no such page; try /metrics or /ready\n", body);
	return MHD_HTTP_NOT_FOUND;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned int status, char *text,
			       size_t length)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_COPY);
	enum MHD_Result result;

	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, CONTENT_TYPE);
	MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
	MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	/* Only a few connections are allowed, so none is kept open for another request. */
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* NOLINTBEGIN(readability-non-const-parameter): the library sets the signature */
static enum MHD_Result answer(void *state, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **request)
/* NOLINTEND(readability-non-const-parameter) */
{
	enum MHD_Result result;
	unsigned int status;
	char *text = NULL;
	size_t length = 0;
	FILE *body = open_memstream(&text, &length);

	(void)version, (void)upload, (void)upload_size, (void)request;
	if (!body)
		return MHD_NO;
	status = write_page(state, method, url, body);
	result = fclose(body) ? MHD_NO : respond(connection, status, text, length);
	free(text);
	return result;
}

int http_parse(const char *text, struct weir_endpoint *endpoint)
{
	const char *port = text + (*text == ':');
	char whole[sizeof("127.0.0.1:65535") + 1];

	if (port[strspn(port, "0123456789")] ||
	    snprintf(whole, sizeof(whole), "127.0.0.1:%s", port) >= (int)sizeof(whole))
		return endpoint_parse(text, 0, endpoint, NULL);
	return endpoint_parse(whole, 0, endpoint, NULL);
}

int http_listen(struct http *http, const struct weir_endpoint *endpoint)
{
	scoped_fd fd =
		socket(addr_family(&endpoint->addr), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	union socket_address address;
	socklen_t length = endpoint_to_socket(endpoint, &address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &address.any, length) || listen(fd, MAX_CONNECTIONS))
		return fail_errno("cannot listen for HTTP on %s (--http picks another)",
				  endpoint_text(endpoint).text);
	http->listener = take_fd(&fd);
	return 0;
}

int http_start(struct http *http, const struct state *state)
{
	struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, http->listener, NULL },
		{ MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL },
		{ MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_FROM_ONE_ADDRESS, NULL },
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, NULL },
		{ MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL },
		{ MHD_OPTION_END, 0, NULL },
	};

	if (take_fd(&http->listener) < 0)
		return 0;
	/*
	 * Each connection has a thread, because a readiness probe that waited behind a scrape could
	 * time out, and move the traffic to another box.
	 */
	http->daemon = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
		NULL, answer, (void *)state, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
	return http->daemon ? 0 : fail_errno("cannot start the HTTP listener");
}

void http_close(struct http *http)
{
	if (http->daemon)
		MHD_stop_daemon(http->daemon);
	close_fd(&http->listener);
}
