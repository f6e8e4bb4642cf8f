// SPDX-License-Identifier: MIT
#include "lib/udp/join_client.h"

#include "common/error.h"
#include "common/util.h"
#include "lib/udp/box_join.h"
#include "lib/udp/inquiry.h"
#include "lib/udp/refusal.h"

/* A poll's answer is read this late, so that a rank that joined all and left fails no join. */
#define POLL_GAP_NS NS_PER_S
/* The join stands still while it asks another box, so that box gets only this long to answer. */
#define VISIT_NS (JOIN_PATIENCE_MS * NS_PER_MS)

static void take_status(void *context, void *packet, size_t length)
{
	struct joining *joining = context;
	const struct session *first = joining->attempts->session;
	struct weir_hdr *hdr = packet;

	if (packet_accept(hdr, length, first) && hdr->prefix.kind == WEIR_KIND_STATUS &&
	    !(hdr->flags & WEIR_FLAG_UNKNOWN))
		missing_ranks_read_status(&joining->gone, hdr, length, first->seat);
}

/* A rank that has died or left at the first box will never join a later stripe, so this fails. */
static int poll_first_box(struct joining *joining, uint64_t now)
{
	const struct attempt *first = joining->attempts;

	if (now < joining->poll_at_ns)
		return 0;
	joining->poll_at_ns = now + POLL_GAP_NS;
	while (udp_socket_receive(first->udp, take_status, joining))
		;
	joining->gone.by_cause[WEIR_CAUSE_MISSING] = (struct named_ranks){ 0 };
	if (missing_ranks_is_final(&joining->gone))
		return missing_ranks_explain(&joining->gone);
	box_join_send_signal(first, WEIR_KIND_POLL, packet_trail_length(first->session));
	return 0;
}

/*
 * If only some hosts are under 'weir run', their ranks wait at the first box and the others' at the
 * box of WEIR_ADDR, and each would take the rest for late. So a rank that waits visits the other
 * box now and then. That finds the mistake, and has the box tell the ranks that wait there.
 */
static int look_for_other_form(struct joining *joining, uint64_t now)
{
	const struct options *options = joining->options;
	const struct options *whole = options->finds_hosts_for;
	struct weir_join answer;

	if (options->subset || options->has_moved || now < joining->poll_at_ns)
		return 0;
	joining->poll_at_ns = now + POLL_GAP_NS;
	if (whole && whole->boxes.count) {
		answer = inquiry_tell(whole->boxes.at, whole, WEIR_TRAIT_HOSTS_ADD, VISIT_NS);
		if (answer.answer == WEIR_ANSWER_OTHER_FORM)
			return refusal_explain_absence(&answer.host, WEIR_TRAIT_NO_BOX);
	} else if (options->form == FORM_BOXES && options->first_box.port) {
		answer = inquiry_tell(&options->first_box, options, WEIR_TRAIT_NO_BOX, VISIT_NS);
		if (inquiry_has_found_job(&answer))
			return refusal_explain_absence(&options->first_box.addr,
						       WEIR_TRAIT_HOSTS_ADD);
	}
	return 0;
}

/* Goes on until the first so many stripes run. */
static int run(struct joining *joining, unsigned int count)
{
	const struct options *options = joining->options;
	struct attempt *const first = joining->attempts, *const end = first + count;
	const int group_events = count > 1 ? -1 : fork_safe_number(&joining->group->events);

	for (;;) {
		uint64_t now = now_ns(), deadline = options_join_deadline(options), wake = deadline;
		unsigned int running = 0;
		int err = options_check_cancelled(options);

		for (struct attempt *attempt = first; attempt < end; attempt++)
			running += box_join_is_running(attempt);
		if (running == count)
			return 0;
		err = err ?: (count > 1 ? poll_first_box : look_for_other_form)(joining, now);
		for (struct attempt *attempt = first; attempt < end && !err; attempt++) {
			if (attempt->answer.answer == WEIR_ANSWER_CHALLENGE &&
			    !box_join_may_ask(attempt))
				continue;
			err = boxes_name_one(&options->boxes, attempt - first,
					     box_join_step(attempt, now, deadline));
			wake = MIN(wake, attempt->send_at_ns);
		}
		if (err)
			return err;
		udp_sockets_wait(first->udp, count, group_events, wake);
		udp_sockets_check(first->udp, count);
		for (struct attempt *attempt = first; attempt < end && !err; attempt++)
			if (attempt->udp->readable)
				err = boxes_name_one(&options->boxes, attempt - first,
						     box_join_hear(attempt));
		if (err)
			return err;
	}
}

int join_boxes(const struct options *options, struct host_group *group, struct udp_socket *sockets,
	       struct session *sessions)
{
	const unsigned int count = options->boxes.count;
	struct joining joining = { options, group, machine_describe(sockets->socket.fd),
				   .attempts = calloc(count, sizeof(*joining.attempts)) };
	int err;

	if (!joining.attempts)
		return fail(ENOMEM, "out of memory");
	box_join_begin(&joining, 0, sockets, sessions);
	joining.poll_at_ns = now_ns() + POLL_GAP_NS;
	err = run(&joining, 1);
	joining.poll_at_ns = now_ns() + POLL_GAP_NS;
	for (unsigned int i = 1; i < count && !err; i++)
		box_join_begin(&joining, i, &sockets[i], &sessions[i]);
	err = err ?: run(&joining, count);
	for (unsigned int i = 0; i < count; i++)
		sockets[i].muted = false;
	free(joining.attempts);
	return err;
}
