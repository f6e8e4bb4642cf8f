// SPDX-License-Identifier: MIT
#include "lib/udp/box_join.h"

#include <sodium.h>
#include <sys/resource.h>

#include "common/error.h"
#include "common/handshake.h"
#include "common/share.h"
#include "common/util.h"
#include "lib/base/launch.h"
#include "lib/udp/refusal.h"

/*
 * How long a refusal that may pass is endured. The controller needs that long to find that the
 * worker or launch in the way has died, or to make room.
 */
#define RIVAL_PATIENCE_NS   (5 * NS_PER_S)
#define ABSENCE_PATIENCE_NS (3 * NS_PER_S)
#define USUAL_COMMUNICATORS 8
#define UNANSWERED_PROBES   100
/*
 * So many stripes get the usual window each. More share that many slots, since a longer row only
 * crowds the caches. But each gets whole batches, which are this long at MTU 1500.
 */
#define WIDE_STRIPES 3
#define BATCH_SLOTS  43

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

/* All stripes share this host's link. A box may come to carry more than all the hosts together. */
static unsigned int window_wanted(const struct attempt *attempt)
{
	const struct boxes *boxes = &attempt->options->boxes;
	const unsigned int usual = window_for(attempt->round_trip_ns, attempt->request.threads);
	const unsigned int wanted = attempt->options->flow_window ?: usual;
	const unsigned int alike =
		attempt->request.stripe < boxes->hosts ? boxes->hosts : boxes->count - boxes->hosts;
	const unsigned int batches = (WIDE_STRIPES * usual / alike + BATCH_SLOTS / 2) / BATCH_SLOTS;

	if (alike <= WIDE_STRIPES)
		return wanted;
	return MIN(wanted, MAX(batches, 1) * BATCH_SLOTS);
}

/* Each thread has a socket for each stripe, and a process may have several communicators. */
static unsigned int threads_affordable(unsigned int stripes)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return WEIR_MAX_THREADS;
	return MAX(MIN(limit.rlim_cur / USUAL_COMMUNICATORS / stripes, WEIR_MAX_THREADS), 1);
}

/* The fewest that any of this member's ranks asks for. */
static unsigned int threads_wanted(const struct attempt *attempt)
{
	const struct host_group *group = attempt->group;
	const unsigned int usual =
		MIN(thread_count_for(&attempt->joining->machine, group->share.count),
		    threads_affordable(attempt->options->boxes.count));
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
	unsigned int gap_ms;
	bool probed, waits;

	if (is_admitted(attempt))
		probe_step(&attempt->probe, attempt->udp, attempt->session);
	probed = attempt->probe.phase == PROBE_DONE;
	request->threads = threads_wanted(attempt);
	if (probed && !request->payload) {
		attempt->round_trip_ns = probe_round_trip(attempt->udp, attempt->session);
		request->payload = attempt->probe.payload;
		request->window = window_wanted(attempt);
		request->burst = MIN(udp_socket_capacity(attempt->udp, SO_RCVBUF, request->payload),
				     UINT16_MAX);
	}
	handshake_sign_next(request, &attempt->options->key);
	udp_socket_send(attempt->udp, &packet, 1);
	/* A member that only waits for other ranks repeats its request less often. */
	waits = probed && attempt->answer.joined < request->size;
	gap_ms = waits ? JOIN_PATIENCE_MS : WEIR_JOIN_INTERVAL_MS;
	attempt->send_at_ns = now + gap_ms * NS_PER_MS;
	attempt->silent_ms += gap_ms;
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
	attempt->probe.limit =
		MIN(attempt->probe.limit, attempt->options->trial.most_payload ?: UINT_MAX);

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

bool box_join_may_ask(struct attempt *attempt)
{
	const struct attempt *first = attempt->joining->attempts;
	struct weir_join *request = &attempt->request;

	for (const struct attempt *earlier = first; earlier < attempt; earlier++) {
		if (!earlier->controller)
			return false;
		if (earlier->controller == attempt->controller)
			request->subset =
				(share_of(first->session->run).digest + 2ULL * request->stripe) | 1;
	}
	return true;
}

static void take_answer(struct attempt *attempt, struct weir_join *answer)
{
	struct weir_join *request = &attempt->request;
	enum handshake_event event;

	if (box_join_is_running(attempt))
		return;
	event = handshake_read(answer, request->nonce, request->cookie, &attempt->options->key);
	if (event == HANDSHAKE_IGNORED)
		return;
	if (event == HANDSHAKE_NEW_COOKIE)
		attempt->send_at_ns = 0;
	else if (event == HANDSHAKE_ADMITTED)
		take_admission(attempt, answer);
	/* Any other answer comes in place of a challenge, and ends the join. */
	attempt->controller = attempt->controller ?: answer->controller | 1;
	if (answer->answer != attempt->answer.answer ||
	    answer->upstream != attempt->answer.upstream)
		attempt->answer_since_ns = now_ns();
	if (!addr_equal(&answer->host, &attempt->answer.host))
		attempt->absent_since_ns = now_ns();
	attempt->silent_ms = 0;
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

/*
 * The box names a host that cannot join. That may be a stranger, or have been put right since, so
 * it is blamed only if ranks stay missing. The wait also lets each other host learn of the mistake
 * before these ranks leave. A lone box may be anyone's, so there a wrong key means nothing.
 */
static bool lacks_absent_host(const struct attempt *attempt)
{
	const struct options *options = attempt->options;
	const bool applies = attempt->answer.traits & WEIR_TRAIT_HOSTS_ADD ?
				     options->form == FORM_BOXES && !options->subset :
				     options->finds_hosts_for != NULL;

	return applies && effective_answer(attempt) == WEIR_ANSWER_ADMITTED &&
	       attempt->answer.joined < attempt->request.size &&
	       !addr_equal(&attempt->answer.host, &(struct weir_addr){ 0 }) &&
	       now_ns() - MAX(attempt->roster_since_ns, attempt->absent_since_ns) >
		       ABSENCE_PATIENCE_NS;
}

/*
 * Ranks may be late by any time, as after a slow import. But 'weir run' starts a host's box before
 * its command, so where hosts add, a box that stays silent is most likely not there at all.
 */
static bool lacks_box(const struct attempt *attempt)
{
	const struct options *options = attempt->options;

	return options->form == FORM_HOSTS && options->has_usual_join_timeout &&
	       !options->parent_run && !options->has_moved &&
	       attempt->silent_ms > NO_BOX_PATIENCE_MS;
}

static int explain_answer(const struct attempt *attempt, const struct weir_join *answer,
			  unsigned int waited_ms)
{
	return (attempt->options->finds_hosts_for ? refusal_explain_for_hosts : refusal_explain)(
		&attempt->request, answer, waited_ms, attempt->udp->last_errno);
}

static int explain(const struct attempt *attempt)
{
	if (lacks_absent_host(attempt))
		return refusal_explain_absence(&attempt->answer.host, attempt->answer.traits);
	/* After a leader's ETIMEDOUT, each other rank of its host would wait as long again. */
	if (lacks_box(attempt)) {
		explain_answer(attempt, &(struct weir_join){ 0 }, NO_BOX_PATIENCE_MS);
		return -EHOSTUNREACH;
	}
	if (is_admitted(attempt) && !attempt->probe.payload)
		return fail(
			ETIMEDOUT,
			"its controller answers, but its BPF program does not; run 'weir doctor' here and there, to check that Weir is attached where this host's packets arrive, that the path's MTU is 1200 or more, and that a veth's peer has GRO on");
	return explain_answer(attempt, &attempt->answer, attempt->options->join_timeout_ms);
}

static bool is_hopeless(const struct attempt *attempt)
{
	if (is_admitted(attempt) && !attempt->probe.payload)
		return attempt->probe.rounds > UNANSWERED_PROBES;
	if (lacks_absent_host(attempt) || lacks_box(attempt))
		return true;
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

void box_join_send_signal(const struct attempt *attempt, enum weir_kind kind, size_t trail_length)
{
	struct poll_packet packet = { 0 };

	packet_init(&packet.hdr, attempt->session, kind);
	packet_seal(&packet.hdr, sizeof(packet.hdr) + trail_length);
	udp_socket_send_one(attempt->udp, &packet, sizeof(packet.hdr) + trail_length);
}

int box_join_step(struct attempt *attempt, uint64_t now, uint64_t deadline)
{
	if (box_join_is_running(attempt)) {
		if (now >= attempt->send_at_ns) {
			box_join_send_signal(attempt, WEIR_KIND_HEARTBEAT, 0);
			attempt->send_at_ns = now + JOIN_PATIENCE_MS * NS_PER_MS;
		}
		return 0;
	}
	if (attempt->probe.limit < WEIR_MIN_PAYLOAD)
		return fail(EMSGSIZE, "the route's MTU is too small; 1200 is enough");
	if (now >= deadline || is_hopeless(attempt))
		return explain(attempt);
	serve_group(attempt);
	if (now >= attempt->send_at_ns) {
		send_request(attempt, now);
		if (attempt->group->share.count > 1 && explain(attempt))
			host_group_report(attempt->group, 0);
	}
	return 0;
}

int box_join_hear(struct attempt *attempt)
{
	udp_socket_receive(attempt->udp, receive, attempt);
	if (!box_join_is_running(attempt))
		return 0;
	attempt->udp->muted = true;
	attempt->session->sends_batches =
		attempt->probe.segments && !attempt->options->trial.sends_singly;
	attempt->udp->segments = attempt->session->sends_batches ? attempt->session->burst : 1;
	if (!are_possible(attempt->session))
		return fail(EPROTO, "it started the job on impossible terms");
	return close_group(attempt);
}

void box_join_begin(struct joining *joining, unsigned int stripe, struct udp_socket *udp,
		    struct session *session)
{
	const struct options *options = joining->options;
	struct attempt *attempt = &joining->attempts[stripe];
	__u64 nonce;

	*attempt = (struct attempt){
		.joining = joining,
		.udp = udp,
		.options = options,
		.group = joining->group,
		.session = session,
		.request = { .launch = options->launch,
			     .subset = options->subset,
			     .run = options->parent_run,
			     .present = options->parent_ranks,
			     .rank = options->rank,
			     .size = options->size,
			     .traits = (options->flow_window ? WEIR_TRAIT_FLOW : 0) |
				       (options->trial.is_on ? WEIR_TRAIT_MEASURE : 0),
			     .share = share_of(options->rank),
			     .revision = 1,
			     .stripe = stripe,
			     .stripes = options->boxes.count },
	};
	/* The first box has chosen the ranks that run together, whatever their launches' names. */
	if (stripe)
		attempt->request.launch =
			launch_after(options->launch, joining->attempts->session->run);
	randombytes_buf(&nonce, sizeof(nonce));
	handshake_begin(&attempt->request, nonce, options->job);
	probe_init(&attempt->probe, udp);
}
