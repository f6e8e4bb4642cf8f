// SPDX-License-Identifier: MIT
#include "lib/udp/join_client.h"

#include <sodium.h>

#include "common/error.h"
#include "common/handshake.h"
#include "common/share.h"
#include "common/util.h"
#include "lib/base/launch.h"
#include "lib/base/missing_ranks.h"
#include "lib/udp/probe.h"
#include "lib/udp/refusal.h"
#include "lib/udp/thread_count.h"

/*
 * How long a refusal that may pass is endured. The controller needs that long to find that the
 * worker or launch in the way has died, or to make room.
 */
#define RIVAL_PATIENCE_NS (5 * NS_PER_S)
#define UNANSWERED_PROBES 100
/* A poll's answer is read this late, so that a rank that joined all and left fails no join. */
#define POLL_GAP_NS NS_PER_S

#define LEAVE_TRIES	    6
#define FIRST_LEAVE_WAIT_NS (5 * NS_PER_MS)

struct attempt {
	struct udp_socket *udp;
	const struct options *options;
	struct host_group *group;
	const struct session *earlier;
	struct session *session;
	struct weir_join request;
	struct weir_join answer; /* the latest; its answer is 0 before the first */
	uint64_t answer_since_ns;
	__u32 roster; /* the latest admission's, echoed once the host's ranks have answered */
	uint64_t roster_since_ns;
	struct probe probe;
	struct machine machine;
	struct udp_socket *first_socket;
	uint64_t poll_at_ns;
	struct missing_ranks gone; /* according to the first box */
	uint64_t round_trip_ns;
	uint64_t send_at_ns;
};

static bool is_admitted(const struct attempt *attempt)
{
	return attempt->answer.answer == WEIR_ANSWER_ADMITTED;
}

/*
 * The slots to ask for: about a packet for each microsecond of the round trip, which is 11 Gbit/s
 * at MTU 1500. More would only crowd the caches, except on a link fast enough for several threads,
 * where each gets two. It rises in steps, so that all short paths agree.
 */
static unsigned int window_for(uint64_t round_trip_ns, unsigned int threads)
{
	const unsigned int step = 1 + WEIR_USUAL_WINDOW;

	return WEIR_USUAL_WINDOW + MIN(threads, 2) * round_trip_ns / NS_PER_US / step * step;
}

/* The fewest that any of this member's ranks asks for. */
static unsigned int threads_wanted(const struct attempt *attempt)
{
	const struct host_group *group = attempt->group;
	const unsigned int usual = thread_count_for(&attempt->machine, group->share.count);
	unsigned int fewest = attempt->options->threads ?: usual;

	for (unsigned int i = 1; i < HOST_GROUP_MOST; i++)
		if (group->ranks[i].since)
			fewest = MIN(fewest, group->ranks[i].threads ?: usual);
	return fewest;
}

static void send_request(struct attempt *attempt, uint64_t now)
{
	struct weir_join *request = &attempt->request;
	struct iovec packet = { request, sizeof(*request) };
	bool probed, waits;

	if (is_admitted(attempt))
		probe_step(&attempt->probe, attempt->udp, attempt->session);
	probed = attempt->probe.phase == PROBE_DONE;
	request->threads = threads_wanted(attempt);
	if (probed && !request->payload) {
		attempt->round_trip_ns = probe_round_trip(attempt->udp, attempt->session);
		request->payload = attempt->probe.payload;
		request->window = attempt->options->flow_window ?:
					  window_for(attempt->round_trip_ns, request->threads);
		request->burst = MIN(udp_socket_capacity(attempt->udp, SO_RCVBUF, request->payload),
				     UINT16_MAX);
	}
	handshake_sign_next(request, &attempt->options->key);
	udp_socket_send(attempt->udp, &packet, 1);
	/* A member that only waits for other ranks repeats its request less often. */
	waits = probed && attempt->answer.joined < request->size;
	attempt->send_at_ns = now + (waits ? JOIN_PATIENCE_MS : WEIR_JOIN_INTERVAL_MS) * NS_PER_MS;
}

/* The rest of the library sizes its buffers by these terms, and trusts them. */
static bool are_possible(const struct session *terms)
{
	bool flat = terms->shape == WEIR_SHAPE_FLAT;

	return packet_terms_are_possible(terms->payload, terms->window, terms->burst) &&
	       terms->threads <= WEIR_MAX_THREADS && terms->copied_burst &&
	       terms->lease_ms >= WEIR_HEARTBEAT_MS && terms->seat < WEIR_MAX_RANKS &&
	       terms->shape <= WEIR_SHAPE_TREE && (!flat || terms->seat == terms->rank) &&
	       (terms->size <= WEIR_MAX_RANKS || !(flat || terms->quorum));
}

static void take_admission(struct attempt *attempt, const struct weir_join *answer)
{
	/* Probes that were lost when another launch took this seat say nothing about the path. */
	if (attempt->probe.phase != PROBE_DONE && answer->epoch != attempt->session->epoch)
		probe_init(&attempt->probe, attempt->udp);
	/* The box would drop larger probes, and giving those up takes several rounds. */
	if (!attempt->probe.payload && packet_terms_are_possible(answer->payload, 1, 1))
		attempt->probe.limit = MIN(attempt->probe.limit, answer->payload);

	*attempt->session = (struct session){
		.token = answer->token,
		.result_token = answer->result_token,
		.epoch = answer->epoch,
		.job = answer->job,
		.run = answer->run,
		.seat = answer->seat,
		.shape = answer->shape,
		.quorum = answer->quorum,
		.deadline_ns = answer->deadline_us * NS_PER_US,
		.rank = attempt->options->rank,
		.size = attempt->options->size,
		.payload = answer->payload,
		.window = answer->window,
		.burst = answer->burst,
		.copied_burst = answer->copied_burst,
		.threads = answer->threads,
		.lease_ms = answer->lease_ms,
		.round_trip_ns = attempt->round_trip_ns,
		.in_memory = attempt->probe.in_memory,
	};
	if (!is_admitted(attempt))
		attempt->send_at_ns = 0;
	if (attempt->roster != answer->roster)
		attempt->roster_since_ns = now_ns();
	attempt->roster = answer->roster;
}

/*
 * WEIR_ADDR may name one box twice, by any of its addresses. The box is then busy with an earlier
 * stripe of this very run. Asking as a subset gets a run of its own there, and so a second flow.
 */
static void take_busy(struct attempt *attempt, const struct weir_join *answer)
{
	struct weir_join *request = &attempt->request;

	for (unsigned int i = 0; i < request->stripe; i++) {
		if (attempt->earlier[i].run != answer->run)
			continue;
		request->subset =
			(share_of(attempt->earlier[0].run).digest + 2ULL * request->stripe) | 1;
		attempt->send_at_ns = 0;
	}
}

static void take_answer(struct attempt *attempt, struct weir_join *answer)
{
	struct weir_join *request = &attempt->request;
	enum handshake_event event;

	if (attempt->answer.answer == WEIR_ANSWER_RUNNING)
		return;
	event = handshake_read(answer, request->nonce, request->cookie, &attempt->options->key);
	if (event == HANDSHAKE_IGNORED)
		return;
	if (event == HANDSHAKE_NEW_COOKIE)
		attempt->send_at_ns = 0;
	else if (event == HANDSHAKE_ADMITTED)
		take_admission(attempt, answer);
	else if (answer->answer == WEIR_ANSWER_BUSY)
		take_busy(attempt, answer);
	if (answer->answer != attempt->answer.answer ||
	    answer->upstream != attempt->answer.upstream)
		attempt->answer_since_ns = now_ns();
	attempt->answer = *answer;
}

static void receive(void *context, void *packet, size_t length)
{
	const struct weir_prefix *prefix = packet;
	struct attempt *attempt = context;

	if (handshake_is_answer(packet, length))
		take_answer(attempt, packet);
	else if (is_admitted(attempt) && packet_accept(packet, length, attempt->session) &&
		 prefix->kind == WEIR_KIND_ECHO && probe_take_echo(&attempt->probe, packet, length))
		attempt->send_at_ns = 0;
}

/* A member that is admitted may still be refused: by a box above, or with all its launch. */
static enum weir_answer effective_answer(const struct attempt *attempt)
{
	return is_admitted(attempt) && attempt->answer.upstream ? attempt->answer.upstream :
								  attempt->answer.answer;
}

static int explain(const struct attempt *attempt)
{
	if (is_admitted(attempt) && !attempt->probe.payload)
		return fail(
			ETIMEDOUT,
			"its controller answers, but its XDP program does not; run 'weir doctor' here and there, to check that Weir is attached where this host's packets arrive, that the path's MTU is 1200 or more, and that a veth's peer has GRO on");
	return refusal_explain(&attempt->request, &attempt->answer,
			       attempt->options->join_timeout_ms, attempt->udp->last_errno);
}

static bool is_hopeless(const struct attempt *attempt)
{
	if (is_admitted(attempt) && !attempt->probe.payload)
		return attempt->probe.rounds > UNANSWERED_PROBES;
	switch ((int)effective_answer(attempt)) {
	case 0:
	case WEIR_ANSWER_CHALLENGE:
	case WEIR_ANSWER_ADMITTED:
	case WEIR_ANSWER_UNRESOLVED:
	case WEIR_ANSWER_NO_PARENT:
		return false;
	case WEIR_ANSWER_BUSY:
	case WEIR_ANSWER_DESERTED:
	case WEIR_ANSWER_CROWDED:
	case WEIR_ANSWER_RANK_TAKEN:
	case WEIR_ANSWER_NO_SEAT:
	case WEIR_ANSWER_OTHER_SIZE:
	case WEIR_ANSWER_OTHER_STRIPE:
	case WEIR_ANSWER_OTHER_FAMILY:
		return now_ns() - attempt->answer_since_ns > RIVAL_PATIENCE_NS;
	default:
		return true;
	}
}

/*
 * The roster changes with every rank that comes, on any host. Checking this host's ranks each time
 * would take the square of their number, so that waits until all are there or no more are coming.
 */
static bool group_vouches(const struct attempt *attempt)
{
	bool is_settled = attempt->answer.joined >= attempt->request.size ||
			  now_ns() - attempt->roster_since_ns > WEIR_JOIN_INTERVAL_MS * NS_PER_MS;

	return (is_settled || attempt->group->share.count == 1) &&
	       host_group_all_answered(attempt->group, attempt->roster);
}

/*
 * Brings the request up to date with the host's ranks. Until it is admitted, the leader asks only
 * for itself, so that it is not refused for another rank's sake.
 */
static void serve_group(struct attempt *attempt)
{
	struct weir_join *request = &attempt->request;
	struct host_group *group = attempt->group;

	if (!request->stripe) {
		host_group_serve(group);
		if (effective_answer(attempt) == WEIR_ANSWER_RANK_TAKEN)
			host_group_split_off(group, attempt->answer.present, group->revision);
	}
	if (request->revision != group->revision && (request->stripe || attempt->session->token)) {
		request->share = group->share;
		request->revision = group->revision;
		attempt->send_at_ns = 0;
	}
	if (request->roster != attempt->roster && (request->stripe || group_vouches(attempt))) {
		request->roster = attempt->roster;
		if (attempt->probe.phase == PROBE_DONE)
			attempt->send_at_ns = 0;
	}
}

/* The run has started. Ranks that came too late to be counted in it must join for themselves. */
static int close_group(const struct attempt *attempt)
{
	host_group_stop_accepting(attempt->group);
	if (!attempt->request.stripe)
		host_group_split_off(attempt->group, 0, attempt->answer.revision);
	if (!share_equal(&attempt->group->share, &attempt->answer.share))
		return fail(ECONNRESET, "another rank of this host went away as the job started");
	return 0;
}

static void take_status(void *context, void *packet, size_t length)
{
	struct attempt *attempt = context;
	struct weir_hdr *hdr = packet;

	if (packet_accept(hdr, length, attempt->earlier) && hdr->prefix.kind == WEIR_KIND_STATUS &&
	    !(hdr->flags & WEIR_FLAG_UNKNOWN))
		missing_ranks_read_status(&attempt->gone, hdr, length, attempt->earlier->seat);
}

/* A rank that has died or left at the first box will never join a later stripe, so this fails. */
static int poll_first_box(struct attempt *attempt, uint64_t now)
{
	size_t length = sizeof(struct weir_hdr) + packet_trail_length(attempt->earlier);
	struct poll_packet poll = { 0 };

	if (now < attempt->poll_at_ns)
		return 0;
	attempt->poll_at_ns = now + POLL_GAP_NS;
	udp_socket_receive(attempt->first_socket, take_status, attempt);
	attempt->gone.by_cause[WEIR_CAUSE_MISSING] = (struct named_ranks){ 0 };
	if (missing_ranks_is_final(&attempt->gone))
		return missing_ranks_explain(&attempt->gone);
	packet_init(&poll.hdr, attempt->earlier, WEIR_KIND_POLL);
	packet_seal(&poll.hdr, length);
	udp_socket_send_one(attempt->first_socket, &poll, length);
	return 0;
}

static int run(struct attempt *attempt)
{
	int group_events = attempt->request.stripe ? -1 : fork_safe_number(&attempt->group->events);

	if (attempt->probe.limit < WEIR_MIN_PAYLOAD)
		return fail(EMSGSIZE, "the route's MTU is too small; 1200 is enough");
	for (;;) {
		uint64_t now = now_ns(), deadline = options_join_deadline(attempt->options);
		int err;

		if (attempt->answer.answer == WEIR_ANSWER_RUNNING)
			return are_possible(attempt->session) ?
				       close_group(attempt) :
				       fail(EPROTO, "it started the job on impossible terms");
		err = options_check_cancelled(attempt->options);
		if (!err && attempt->request.stripe)
			err = poll_first_box(attempt, now);
		if (err)
			return err;
		if (now >= deadline || is_hopeless(attempt))
			return explain(attempt);
		serve_group(attempt);
		if (now >= attempt->send_at_ns) {
			send_request(attempt, now);
			if (attempt->group->share.count > 1 && explain(attempt))
				host_group_report(attempt->group, 0);
		}
		udp_socket_wait(attempt->udp, group_events, MIN(attempt->send_at_ns, deadline));
		udp_socket_receive(attempt->udp, receive, attempt);
	}
}

/* The first box has chosen the ranks that run together, whatever names their launches have. */
static uint64_t launch_at(const struct join_params *params)
{
	uint64_t launch = params->options->launch;

	return params->stripe ? launch_after(launch, params->earlier[0].run) : launch;
}

int join_box(struct udp_socket *udp, const struct join_params *params, struct session *session)
{
	const struct options *options = params->options;
	struct attempt attempt = {
		.udp = udp,
		.options = options,
		.group = params->group,
		.earlier = params->earlier,
		.session = session,
		.machine = machine_describe(udp->socket.fd),
		.first_socket = params->first_socket,
		.poll_at_ns = now_ns() + POLL_GAP_NS,
		.request = { .launch = launch_at(params),
			     .subset = options->subset,
			     .run = options->parent_run,
			     .present = options->parent_ranks,
			     .rank = options->rank,
			     .size = options->size,
			     .traits = options->flow_window ? WEIR_TRAIT_FLOW : 0,
			     .share = share_of(options->rank),
			     .revision = 1,
			     .stripe = params->stripe,
			     .stripes = options->boxes.count },
	};
	__u64 nonce;
	int err;

	*session = (struct session){ 0 };
	randombytes_buf(&nonce, sizeof(nonce));
	handshake_begin(&attempt.request, nonce, options->job);
	probe_init(&attempt.probe, udp);

	err = run(&attempt);
	if (err && session->token)
		leave_box(udp, session);
	udp->segments = attempt.probe.segments ? session->burst : 1;
	return err;
}

void leave_box(struct udp_socket *udp, const struct session *session)
{
	for (int try = 0; try < LEAVE_TRIES; try++)
		if (probe_ask(udp, session, WEIR_KIND_LEAVE, 0, FIRST_LEAVE_WAIT_NS << try))
			return;
}
