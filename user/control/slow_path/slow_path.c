// SPDX-License-Identifier: MIT
#include "control/slow_path/slow_path.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include "common/address.h"
#include "common/threads.h"
#include "control/datapath/firewall.h"
#include "control/datapath/resume.h"
#include "control/replicas/replicas.h"
#include "control/slow_path/held.h"
#include "control/slow_path/reassembly.h"
#include "control/slow_path/receiver.h"
#include "control/slow_path/transmit.h"

#define RETRY_NS (200 * NS_PER_US)
#define IDLE_NS	 (250 * NS_PER_MS)
/* A busy kernel may take this long over a packet that its firewall lets in. */
#define FIREWALL_PATIENCE_NS (250 * NS_PER_MS)
/* So that neither requests nor replies starve the others. */
#define DATAGRAMS_PER_TURN 64
#define NO_SERVICE	   WEIR_MAX_SERVICES

enum {
	STOP,
	REQUESTS,
	RECORDS,
	REPLICAS,
	WATCHED
};

struct slow_path {
	/*
	 * Copies of the programs' descriptors, since the controller closes its own at an upgrade.
	 */
	int resume, transmit;
	__u64 build;
	struct receiver receiver;
	struct ring_buffer *ring;
	unsigned int records_taken; /* in this turn */
	int stop;
	pthread_t thread;
	bool started;

	struct held held;
	uint64_t empty_at_ns; /* all that came before this has been taken */
	struct reassembly reassembly;
	struct replicas *replicas;
	struct resumed work; /* the datagram in hand, as weir_resume left it */
};

static void send_out(const struct slow_path *slow, const struct outgoing *datagram)
{
	if (!transmit(slow->transmit, datagram))
		RESUME_DROP(slow->resume, no_egress, 1);
}

/* Sends what the program has left in work. client leads to the sender of a request. */
static void send_work(const struct slow_path *slow, const struct weir_path *client)
{
	const struct weir_resume *head = &slow->work.head;
	struct outgoing datagram = { .path = &head->path,
				     .mtu = head->mtu,
				     .payload = slow->work.payload,
				     .length = slow->work.length,
				     .inward = head->inward,
				     .cpu = head->cpu,
				     .udp_check = NO_UDP_CHECK_GIVEN };

	/* A refusal goes straight back to the client, and gets no PROXY header. */
	if (client && head->proxied && !head->inward &&
	    !endpoint_equal(&head->path.peer, &client->peer))
		datagram.proxy_for = client;
	send_out(slow, &datagram);
}

/* Tells the program that one of the client's requests has left the slow path. */
static void finish_request(const struct slow_path *slow, const struct held_client *client)
{
	struct weir_resume task = { .task = WEIR_RESUME_FINISH,
				    .service = client->service,
				    .path = client->back,
				    .empty_at_ns = held_is_idle(client) ? slow->empty_at_ns : 0 };

	if (client->service != NO_SERVICE)
		resume_do(slow->resume, &task);
}

static void send_replicas_reply(void *context, void *handle, const void *payload, size_t length)
{
	const struct held_client *client = handle;
	struct weir_resume task = { .task = WEIR_RESUME_MEASURE, .path = client->back };
	const struct slow_path *slow = context;

	if (resume_do(slow->resume, &task) == XDP_TX)
		send_out(slow, &(struct outgoing){ .path = &client->back,
						   .mtu = task.mtu,
						   .payload = payload,
						   .length = length,
						   .udp_check = NO_UDP_CHECK_GIVEN });
}

static void count_replicas_failure(const struct slow_path *slow, int err)
{
	if (err == -EBADMSG)
		RESUME_DROP(slow->resume, short_request, 1);
	else if (err == -EHOSTUNREACH)
		RESUME_DROP(slow->resume, no_queue, 1);
	else if (err == -ETIMEDOUT)
		RESUME_DROP(slow->resume, replica_lost, 1);
	else if (err == -ECANCELED)
		RESUME_DROP(slow->resume, no_controller, 1);
	else if (err)
		RESUME_DROP(slow->resume, slow_path_full, 1);
}

static void finish_write(void *context, void *handle, int err)
{
	struct held_client *client = handle;
	struct slow_path *slow = context;

	count_replicas_failure(slow, err);
	if (!--client->writes)
		client->run_at = 0;
	finish_request(slow, client);
	held_release(&slow->held, client);
}

/* The request is still held, so that a write which ends at once does not free its client. */
static void replicate(struct slow_path *slow, struct held_client *client,
		      const struct held_request *request)
{
	int err;

	client->back = slow->work.head.path;
	client->writes++;
	err = replicas_take(slow->replicas, client->service, &client->back.peer, client,
			    request->payload, request->length);
	if (err)
		finish_write(slow, client, err);
}

/*
 * A request for local replicas has come straight from XDP, past the firewall. So an empty datagram
 * with its addresses is sent through the firewall in its place. If that does not come back in time,
 * all of the client's requests are dropped. Returns false while it waits.
 */
static bool ask_firewall(struct slow_path *slow, struct held_client *client)
{
	struct held_request *request = STAILQ_FIRST(&client->requests);

	if (!request->asked_ns) {
		request->asked_ns = now_ns();
		slow->work.length = 0;
		send_work(slow, NULL);
	}
	if (slow->empty_at_ns < request->asked_ns + FIREWALL_PATIENCE_NS)
		return false;
	while (!STAILQ_EMPTY(&client->requests)) {
		held_remove_first(&slow->held, client);
		finish_request(slow, client);
	}
	return true;
}

/* Runs the client's first request. Returns false if it has to wait. */
static bool run_request(struct slow_path *slow, struct held_client *client)
{
	struct held_request *request = STAILQ_FIRST(&client->requests);
	int verdict;

	request->head.behind_write = client->writes > 0;
	verdict = resume_run(slow->resume, &request->head, request->length, &slow->work);
	request->head.again = true;
	if (verdict == WEIR_VERDICT_WAIT)
		return false;
	client->service = verdict < 0 ? NO_SERVICE : slow->work.head.service;
	if (verdict == WEIR_VERDICT_ASK_FIREWALL)
		return ask_firewall(slow, client);
	if (verdict < 0)
		RESUME_DROP(slow->resume, internal, 1);
	if (verdict == XDP_TX)
		send_work(slow, &client->back);
	if (verdict == WEIR_VERDICT_REPLICATE)
		replicate(slow, client, request);
	held_remove_first(&slow->held, client);
	if (verdict != WEIR_VERDICT_REPLICATE)
		finish_request(slow, client);
	return true;
}

/* Gives each client a turn, and returns when the next one is due. */
static uint64_t run_requests(struct slow_path *slow, uint64_t now)
{
	uint64_t next_at = now + IDLE_NS;
	struct held_client *client, *after;

	for (client = TAILQ_FIRST(&slow->held.turns); client; client = after) {
		after = TAILQ_NEXT(client, turn);
		for (int i = 0; i < DATAGRAMS_PER_TURN && client->run_at <= now &&
				!STAILQ_EMPTY(&client->requests);
		     i++)
			if (!run_request(slow, client))
				client->run_at = now_ns() + RETRY_NS;
		if (!STAILQ_EMPTY(&client->requests))
			next_at = MIN(next_at, client->run_at);
		held_release(&slow->held, client);
	}
	return next_at;
}

static void hold(struct slow_path *slow, const struct weir_path *back, const void *payload,
		 size_t length)
{
	const struct weir_resume head = { .task = WEIR_RESUME_REQUEST,
					  .service = NO_SERVICE,
					  .path = *back,
					  .empty_at_ns = slow->empty_at_ns };

	if (!held_add(&slow->held, &head, payload, length))
		RESUME_DROP(slow->resume, slow_path_full, 1);
}

/* Returns whether it took all that there were. */
static bool take_requests(struct slow_path *slow)
{
	struct weir_path back;
	ssize_t length = 0;

	for (int i = 0; i < DATAGRAMS_PER_TURN && length >= 0; i++) {
		length = receiver_take(&slow->receiver, slow->work.payload,
				       sizeof(slow->work.payload), &back);
		if (length > 0 || (!length && !held_admit(&slow->held, &back)))
			hold(slow, &back, slow->work.payload, length);
	}
	RESUME_DROP(slow->resume, slow_path_full, receiver_overflows(&slow->receiver));
	return length < 0;
}

static void return_reply(struct slow_path *slow, const struct whole_datagram *reply)
{
	slow->work.head = (struct weir_resume){ .task = WEIR_RESUME_REPLY, .path = reply->back };
	memcpy(slow->work.payload, reply->payload, reply->length);
	if (resume_run(slow->resume, &slow->work.head, reply->length, &slow->work) == XDP_TX)
		send_work(slow, NULL);
}

static void take_fragment(struct slow_path *slow, const struct weir_parcel *record, size_t length)
{
	const struct whole_datagram whole =
		reassembly_add(&slow->reassembly, record, record + 1, length, now_ns());

	if (whole.payload && whole.request)
		hold(slow, &whole.back, whole.payload, whole.length);
	else if (whole.payload)
		return_reply(slow, &whole);
}

/* The ring buffer's callback. A negative result makes libbpf stop for this turn. */
static int take_record(void *context, void *data, size_t size)
{
	const struct weir_parcel *record = data;
	const size_t length = size - sizeof(*record);
	struct slow_path *slow = context;

	if (record->kind == WEIR_PARCEL_FRAGMENT)
		take_fragment(slow, record, length);
	else
		send_out(slow, &(struct outgoing){ .path = &record->path,
						   .mtu = record->mtu,
						   .payload = record + 1,
						   .length = length,
						   .udp_check = record->udp_check });
	return ++slow->records_taken < DATAGRAMS_PER_TURN ? 0 : -EAGAIN;
}

/* Returns whether it took all that there were. */
static bool take_records(struct slow_path *slow)
{
	slow->records_taken = 0;
	ring_buffer__consume(slow->ring);
	reassembly_expire(&slow->reassembly, now_ns());
	RESUME_DROP(slow->resume, fragment, slow->reassembly.lost);
	slow->reassembly.lost = 0;
	return slow->records_taken < DATAGRAMS_PER_TURN;
}

static void *serve(void *context)
{
	struct slow_path *slow = context;
	struct pollfd watched[WATCHED] = {
		[STOP] = { slow->stop, POLLIN, 0 },
		[REQUESTS] = { slow->receiver.socket, POLLIN, 0 },
		[RECORDS] = { ring_buffer__epoll_fd(slow->ring), POLLIN, 0 },
		[REPLICAS] = { replicas_fd(slow->replicas), POLLIN, 0 },
	};

	while (!watched[STOP].revents) {
		uint64_t next_at, now = now_ns();
		bool took_all = take_records(slow);
		struct timespec wait;

		if (take_requests(slow) && took_all)
			slow->empty_at_ns = now;
		if (watched[REPLICAS].revents)
			replicas_run(slow->replicas);
		next_at = run_requests(slow, now_ns());
		now = now_ns();
		wait = to_timespec(MAX(next_at, now) - now);
		ppoll(watched, WATCHED, &wait, NULL);
	}
	return NULL;
}

int slow_path_open(struct slow_path **made, const struct state *state, const struct logger *logger)
{
	struct slow_path *slow = *made = calloc(1, sizeof(*slow));
	int err;

	if (!slow)
		return fail(ENOMEM, "out of memory");
	slow->build = state->settings.build;
	slow->receiver = (struct receiver){ .socket = -1, .link = -1 };
	held_init(&slow->held);
	slow->resume = fcntl(state->resume_prog, F_DUPFD_CLOEXEC, 0);
	slow->transmit = fcntl(state->transmit_prog, F_DUPFD_CLOEXEC, 0);
	slow->stop = eventfd(0, EFD_CLOEXEC);
	slow->ring = ring_buffer__new(state->parcels, take_record, slow, NULL);
	if (slow->resume < 0 || slow->transmit < 0 || slow->stop < 0 || !slow->ring)
		return fail_errno("cannot set up the services' slow path");
	err = replicas_open(
		&slow->replicas, state,
		&(struct replicas_owner){ slow, send_replicas_reply, finish_write, logger });
	err = err ?: receiver_open(&slow->receiver, state);
	err = err ?: thread_start(&slow->thread, "weir-slow-path", serve, slow);
	slow->started = !err;
	return err;
}

/* dup3() changes what a descriptor means in one step, so the thread need not be stopped. */
int slow_path_renew(struct slow_path *slow, const struct state *state)
{
	if (slow->build == state->settings.build)
		return 0;
	if (dup3(state->resume_prog, slow->resume, O_CLOEXEC) < 0 ||
	    dup3(state->transmit_prog, slow->transmit, O_CLOEXEC) < 0 ||
	    bpf_link_update(slow->receiver.link, state->receive_prog, NULL))
		return fail_errno("the slow path cannot take up the new programs");
	slow->build = state->settings.build;
	return 0;
}

void slow_path_close(struct slow_path *slow)
{
	if (!slow)
		return;
	if (slow->started) {
		eventfd_write(slow->stop, 1);
		pthread_join(slow->thread, NULL);
	}
	receiver_close(&slow->receiver);
	replicas_close(slow->replicas);
	ring_buffer__free(slow->ring);
	reassembly_free(&slow->reassembly);
	held_free(&slow->held);
	close_fd(&slow->resume);
	close_fd(&slow->transmit);
	close_fd(&slow->stop);
	free(slow);
}

static bool allows_everyone(const struct weir_service *config)
{
	const bool ipv4 = addr_family(&config->listen.addr) == AF_INET;

	for (__u32 i = 0; i < config->allow.count; i++)
		if (!config->allow.at[i].length ||
		    (ipv4 && config->allow.at[i].length == 96 &&
		     addr_family(&config->allow.at[i].addr) == AF_INET))
			return true;
	return false;
}

const char *slow_path_need(const struct service *service)
{
	if (service->config.copies_writes)
		return "its writes are copied to its replicas";
	if (!service_has_kind(service, WEIR_QUEUE_REMOTE))
		return NULL;
	if (service->config.client_address == WEIR_CLIENT_PROXY)
		return "its requests get a PROXY header";
	if (allows_everyone(&service->config))
		return NULL;
	switch (firewall_find(service->state)) {
	case FIREWALL_PRESENT:
		return "this host has a firewall, which clients outside --allow must pass";
	case FIREWALL_ASSUMED:
		return "this kernel has no BTF or is locked down, so Weir must assume a firewall, which clients outside --allow must pass";
	default:
		return NULL;
	}
}
