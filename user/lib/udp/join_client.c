// SPDX-License-Identifier: MIT
#include "lib/udp/join_client.h"

#include <sodium.h>

#include "common/error.h"
#include "common/share.h"
#include "common/util.h"
#include "lib/base/launch.h"
#include "lib/udp/join_poll.h"
#include "lib/udp/probe.h"
#include "lib/udp/refusal.h"

/* Long enough for the controller to find out that a rival has died, or to make room. */
#define RIVAL_PATIENCE_NS (5 * NS_PER_S)
#define UNANSWERED_PROBES 100

#define LEAVE_TRIES	    6
#define FIRST_LEAVE_WAIT_NS (5 * NS_PER_MS)

struct attempt {
	struct udp_socket *link;
	const struct options *options;
	struct host_group *party;
	const struct session *earlier;
	struct session *session;
	struct weir_join request;
	struct weir_join answer; /* the latest; its answer is 0 before the first */
	uint64_t answer_since_ns;
	__u32 roster; /* the latest grant's. It is echoed once the guests have answered */
	struct probe probe;
	struct join_poll lookout;
	uint64_t round_trip_ns;
	uint64_t send_at_ns;
};

static bool is_admitted(const struct attempt *attempt)
{
	return attempt->answer.answer == WEIR_ANSWER_ADMITTED;
}

/*
 * About a packet for each microsecond, which is 11 Gbit/s at MTU 1500. Slots that are not needed
 * only crowd the caches. It goes in steps, so that a short path always gets the same.
 */
static unsigned int window_for(uint64_t round_trip_ns)
{
	const unsigned int step = 1 + WEIR_USUAL_WINDOW;

	return WEIR_USUAL_WINDOW + round_trip_ns / NS_PER_US / step * step;
}

static void send_request(struct attempt *attempt, uint64_t now)
{
	struct weir_join *request = &attempt->request;
	struct iovec packet = { request, sizeof(*request) };
	bool probed, waits;

	if (is_admitted(attempt))
		probe_step(&attempt->probe, attempt->link, attempt->session);
	probed = attempt->probe.phase == PROBE_DONE;
	if (probed && !request->payload) {
		attempt->round_trip_ns = probe_round_trip(attempt->link, attempt->session);
		request->payload = attempt->probe.payload;
		request->window = window_for(attempt->round_trip_ns);
		request->burst =
			MIN(udp_socket_capacity(attempt->link, SO_RCVBUF, request->payload),
			    UINT16_MAX);
	}
	request->serial++;
	join_sign(request, &attempt->options->key);
	udp_socket_send(attempt->link, &packet, 1);
	/* With nothing left to do but wait for other ranks, the controller needs to hear less
	 * often. */
	waits = probed && attempt->answer.joined < request->size;
	attempt->send_at_ns = now + (waits ? JOIN_PATIENCE_MS : WEIR_JOIN_INTERVAL_MS) * NS_PER_MS;
}

/* The rest of the library sizes its buffers by these. */
static bool are_possible(const struct session *terms)
{
	bool flat = terms->shape == WEIR_SHAPE_FLAT;

	return packet_terms_are_possible(terms->payload, terms->window, terms->burst) &&
	       terms->copied_burst && terms->lease_ms >= WEIR_HEARTBEAT_MS &&
	       terms->seat < WEIR_MAX_RANKS && terms->shape <= WEIR_SHAPE_TREE &&
	       (flat ? terms->seat == terms->rank && terms->size <= WEIR_MAX_RANKS :
		       !terms->quorum);
}

static void take_grant(struct attempt *attempt, struct weir_join *answer)
{
	/* Probes that were lost when another launch took this seat say nothing about the path. */
	if (attempt->probe.phase != PROBE_DONE && answer->epoch != attempt->session->epoch)
		probe_init(&attempt->probe, attempt->link);
	join_mask_tokens(answer, &attempt->options->key);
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
		.lease_ms = answer->lease_ms,
		.round_trip_ns = attempt->round_trip_ns,
	};
	if (!is_admitted(attempt))
		attempt->send_at_ns = 0;
	attempt->roster = answer->roster;
}

/*
 * A box that is named again, by any of its addresses, is busy with an earlier stripe of this very
 * run. It then gives this host a second flow, in a run of its own.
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
	if (answer->nonce != attempt->request.nonce || answer->answer == WEIR_ANSWER_PING ||
	    attempt->answer.answer == WEIR_ANSWER_RUNNING)
		return;
	if (answer->answer >= WEIR_ANSWER_ADMITTED &&
	    !join_is_signed(answer, &attempt->options->key))
		return;

	if (answer->answer == WEIR_ANSWER_CHALLENGE) {
		if (memcmp(attempt->request.cookie, answer->cookie, WEIR_COOKIE_LEN) != 0)
			attempt->send_at_ns = 0;
		memcpy(attempt->request.cookie, answer->cookie, WEIR_COOKIE_LEN);
	} else if (answer->answer == WEIR_ANSWER_ADMITTED ||
		   answer->answer == WEIR_ANSWER_RUNNING) {
		take_grant(attempt, answer);
	} else if (answer->answer == WEIR_ANSWER_BUSY) {
		take_busy(attempt, answer);
	}
	if (answer->answer != attempt->answer.answer ||
	    answer->upstream != attempt->answer.upstream)
		attempt->answer_since_ns = now_ns();
	attempt->answer = *answer;
}

static void receive(void *context, void *packet, size_t length)
{
	const struct weir_prefix *prefix = packet;
	struct attempt *attempt = context;

	if (length == sizeof(struct weir_join) && prefix->magic == WEIR_MAGIC &&
	    prefix->kind == WEIR_KIND_ANSWER)
		take_answer(attempt, packet);
	else if (is_admitted(attempt) && packet_accept(packet, length, attempt->session) &&
		 prefix->kind == WEIR_KIND_ECHO && probe_take_echo(&attempt->probe, packet, length))
		attempt->send_at_ns = 0;
}

/* A member that is admitted may still be refused: by a box above, or with all its launch. */
static enum weir_answer standing(const struct attempt *attempt)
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
			       attempt->options->join_timeout_ms, attempt->link->last_errno);
}

static bool is_hopeless(const struct attempt *attempt)
{
	if (is_admitted(attempt) && !attempt->probe.payload)
		return attempt->probe.rounds > UNANSWERED_PROBES;
	switch ((int)standing(attempt)) {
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

/* Until it is admitted the leader speaks only for itself, since the job may have a quorum. */
static void keep_party(struct attempt *attempt)
{
	struct weir_join *request = &attempt->request;
	struct host_group *party = attempt->party;

	if (!request->stripe) {
		host_group_serve(party);
		if (attempt->session->quorum) {
			host_group_close_door(party);
			host_group_dismiss(party, 0, 0);
		}
		if (standing(attempt) == WEIR_ANSWER_RANK_TAKEN)
			host_group_dismiss(party, attempt->answer.present, party->revision);
	}
	if (request->revision != party->revision && (request->stripe || attempt->session->token)) {
		request->share = party->share;
		request->revision = party->revision;
		attempt->send_at_ns = 0;
	}
	if (request->roster != attempt->roster &&
	    (request->stripe || host_group_call_roll(party, attempt->roster))) {
		request->roster = attempt->roster;
		if (attempt->probe.phase == PROBE_DONE)
			attempt->send_at_ns = 0;
	}
}

static int close_party(const struct attempt *attempt)
{
	host_group_close_door(attempt->party);
	if (!attempt->request.stripe)
		host_group_dismiss(attempt->party, 0, attempt->answer.revision);
	if (!share_equal(&attempt->party->share, &attempt->answer.share))
		return fail(ECONNRESET, "another rank of this host went away as the job started");
	return 0;
}

static int run(struct attempt *attempt)
{
	int guests = attempt->request.stripe ? -1 : private_fd(&attempt->party->events);

	if (attempt->probe.limit < WEIR_MIN_PAYLOAD)
		return fail(EMSGSIZE, "the route's MTU is too small; 1200 is enough");
	for (;;) {
		uint64_t now = now_ns(), deadline = options_join_deadline(attempt->options);
		int err;

		if (attempt->answer.answer == WEIR_ANSWER_RUNNING)
			return are_possible(attempt->session) ?
				       close_party(attempt) :
				       fail(EPROTO, "it started the job on impossible terms");
		err = options_check_cancelled(attempt->options);
		if (!err && attempt->request.stripe)
			err = join_poll_check(&attempt->lookout, now);
		if (err)
			return err;
		if (now >= deadline || is_hopeless(attempt))
			return explain(attempt);
		keep_party(attempt);
		if (now >= attempt->send_at_ns) {
			send_request(attempt, now);
			if (attempt->party->share.count > 1 && explain(attempt))
				host_group_tell(attempt->party, 0);
		}
		udp_socket_wait(attempt->link, guests, MIN(attempt->send_at_ns, deadline));
		udp_socket_receive(attempt->link, receive, attempt);
	}
}

/* The first box has chosen the ranks that run together, whatever names their launches have. */
static uint64_t launch_at(const struct application *application)
{
	uint64_t launch = application->options->launch;

	return application->stripe ? launch_after(launch, application->earlier[0].run) : launch;
}

int member_join(struct udp_socket *link, const struct application *application,
		struct session *session)
{
	const struct options *options = application->options;
	struct attempt attempt = {
		.link = link,
		.options = options,
		.party = application->party,
		.earlier = application->earlier,
		.session = session,
		.lookout = { application->first_link, application->earlier, now_ns() + NS_PER_S },
		.request = { .prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, WEIR_KIND_JOIN },
			     .launch = launch_at(application),
			     .subset = options->subset,
			     .run = options->parent_run,
			     .present = options->parent_ranks,
			     .rank = options->rank,
			     .size = options->size,
			     .share = share_of(options->rank),
			     .revision = 1,
			     .stripe = application->stripe,
			     .stripes = options->boxes.count },
	};
	int err;

	*session = (struct session){ 0 };
	randombytes_buf(&attempt.request.nonce, sizeof(attempt.request.nonce));
	memcpy(attempt.request.job_name, options->job, sizeof(options->job));
	probe_init(&attempt.probe, link);

	err = run(&attempt);
	if (err && session->token)
		member_leave(link, session);
	link->segments = attempt.probe.segments ? session->burst : 1;
	return err;
}

struct farewell {
	const struct session *session;
	bool heard;
};

static void receive_farewell(void *context, void *packet, size_t length)
{
	struct farewell *farewell = context;
	struct weir_hdr *hdr = packet;

	if (length == sizeof(*hdr) && packet_accept(hdr, length, farewell->session))
		farewell->heard |=
			hdr->prefix.kind == WEIR_KIND_ECHO || (hdr->flags & WEIR_FLAG_UNKNOWN);
}

void member_leave(struct udp_socket *link, const struct session *session)
{
	struct farewell farewell = { session, false };
	struct weir_hdr leave;

	packet_init(&leave, session, WEIR_KIND_LEAVE);
	packet_seal(&leave, sizeof(leave));
	for (int try = 0; try < LEAVE_TRIES && !farewell.heard; try++) {
		uint64_t deadline = now_ns() + (FIRST_LEAVE_WAIT_NS << try);

		udp_socket_send_one(link, &leave, sizeof(leave));
		while (!farewell.heard && now_ns() < deadline) {
			udp_socket_wait(link, -1, deadline);
			udp_socket_receive(link, receive_farewell, &farewell);
		}
	}
}
