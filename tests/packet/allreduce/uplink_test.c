// SPDX-License-Identifier: MIT
/* A box below another: what it sends up, and what it takes from there. */
#include "support/totals.h"
#include "support/tree.h"

#define LENGTH 256

/* Ranks 0 and 1 are at the child, and rank 2 at the root. */
static struct test_job child, root;

static int start(void **state)
{
	static const struct tree_shape shape = {
		.job = { .family = AF_INET,
			 .size = 3,
			 .payload = WEIR_XDP_PAYLOAD,
			 .window = TEST_JOB_WINDOW },
		.boxes = 2,
		.homes = { 1, 1, 0 },
	};
	static struct tree tree;
	static uint64_t runs;

	tree_start(&tree, *state, &shape, 0, ++runs);
	tree_expect_packet(&tree, 1);
	root = (struct test_job){ *state, tree.runs[0] };
	child = (struct test_job){ *state, tree.runs[1] };
	return 0;
}

/* Sends a packet, and returns what leaves along path, as its receiver would get it. */
static struct packet hop(struct packet packet, const struct weir_path *path, int verdict,
			 uint64_t moved)
{
	const struct test_frame frame = expect_verdict(&child, packet, verdict, moved);

	if (verdict == XDP_TX)
		expect_addressed(&frame, path, CHECKSUM_VALID);
	packet = packet_in(&frame, packet.length);
	packet.path = *path;
	packet.path.local = path->peer;
	packet.path.peer = path->local;
	return packet;
}

static struct packet up(struct packet packet, uint64_t moved)
{
	return hop(packet, &child.run.job.uplink.path, XDP_TX, moved);
}

static struct packet down(struct packet packet, int verdict, uint64_t moved)
{
	return hop(packet, &root.run.members[child.run.job.uplink.seat].path, verdict, moved);
}

static struct packet gather(void)
{
	expect_added(&child, rank_data(&child, 0, 0, LENGTH));
	return up(rank_data(&child, 1, 0, LENGTH), EVENT(contributions) | EVENT(partials));
}

static struct packet root_result(void)
{
	expect_added(&root, rank_data(&root, 2, 0, LENGTH));
	return down(gather(), XDP_REDIRECT, EVENT(contributions) | EVENT(results));
}

TEST(the_sum_goes_up_once_and_the_result_comes_down)
{
	struct packet total = { 0 }, result = root_result(), back;

	for (unsigned int rank = 0; rank < 3; rank++)
		add_packet(&total, (struct packet[]){
					   rank_data(rank < 2 ? &child : &root, rank, 0, LENGTH) });
	back = hop(result, &child.run.members[0].path, XDP_REDIRECT, EVENT(results));
	expect_holds(&back, &total);
	expect(back.hdr.token == child.run.job.result_token &&
	       back.hdr.epoch == child.run.job.epoch);
	expect_dropped(&child, result, REASON(duplicate));
	back = expect_retry(&child, rank_data(&child, 1, 0, LENGTH));
	expect_holds(&back, &total);
}

TEST(any_repeat_carries_the_sum_up_again)
{
	struct packet first = gather(),
		      again = up(rank_data(&child, 0, 0, LENGTH), EVENT(partials));

	assert_memory_equal(&first, &again, sizeof(first.hdr) + LENGTH);
	expect_dropped(&child, rank_data(&child, 0, 0, 2 * LENGTH), REASON(round_mismatch));
}

TEST(only_the_parent_can_settle_a_round)
{
	const struct packet result = root_result();
	struct packet wrong[] = { result, result, result, result, result, result };

	wrong[0].hdr.token++;
	expect_dropped(&child, wrong[0], REASON(bad_token));
	wrong[1].hdr.epoch++;
	expect_dropped(&child, wrong[1], REASON(bad_token));
	wrong[2].path.peer.port++;
	expect_dropped(&child, wrong[2], REASON(wrong_source));
	wrong[3].hdr.slot = child.run.job.held_slots;
	expect_dropped(&child, wrong[3], REASON(bad_slot));
	wrong[4].hdr.slot++; /* whose round has not been gathered */
	expect_dropped(&child, wrong[4], REASON(stale_round));
	wrong[5].length -= WEIR_LINE;
	expect_dropped(&child, wrong[5], REASON(round_mismatch));
}

/* Rank 0 sends the values. XDP cannot grow the headers that complete the round at the child. */
TEST(a_broadcast_asks_for_a_carrier_up_and_for_another_down)
{
	const struct weir_path *receiver = &child.run.members[1].path;
	struct packet values = rank_data(&child, 0, 0, LENGTH), packet;
	struct packet header = rank_packet(&child, 1, WEIR_KIND_DATA), padded;
	struct packet elsewhere = rank_packet(&root, 2, WEIR_KIND_DATA);

	values.hdr.route = header.hdr.route = WEIR_ROUTE_FROM | 0;
	elsewhere.hdr.route = WEIR_ROUTE_FROM | 3;
	header.hdr.lanes = elsewhere.hdr.lanes = values.hdr.lanes;
	padded = header;
	padded.length = LENGTH;
	expect_added(&root, elsewhere);
	expect_added(&child, values);
	packet = hop(header, receiver, XDP_TX, EVENT(contributions) | EVENT(signals));
	expect(packet.hdr.prefix.kind == WEIR_KIND_STATUS && packet.hdr.flags == WEIR_FLAG_READY);

	packet = up(padded, EVENT(partials));
	expect(packet.hdr.route == (WEIR_ROUTE_FROM | child.run.job.uplink.seat));
	packet = down(packet, XDP_REDIRECT, EVENT(contributions) | EVENT(results));
	expect(packet.hdr.audience == (WEIR_ROUTE_FROM | child.run.job.uplink.seat));
	expect_holds(&packet, &values);

	/* The egress program cuts the child's copy to a header. */
	packet.length = 0;
	packet = hop(packet, receiver, XDP_TX, EVENT(signals));
	expect(packet.hdr.prefix.kind == WEIR_KIND_STATUS && packet.hdr.flags == WEIR_FLAG_READY);
	packet = hop(padded, receiver, XDP_REDIRECT, EVENT(results));
	expect(packet.hdr.audience == (WEIR_ROUTE_FROM | 0));
	expect_holds(&packet, &values);
}

static struct packet poll_through_root(void)
{
	struct packet poll = rank_packet(&child, 1, WEIR_KIND_POLL);

	poll.length = sizeof(struct weir_trail);
	return down(up(poll, EVENT(signals)), XDP_TX, EVENT(signals));
}

TEST(a_poll_finds_a_loss_above_and_names_a_rank_there)
{
	const struct weir_path *home = &child.run.members[1].path;
	struct packet partial = gather(), status, abort = rank_packet(&root, 2, WEIR_KIND_ABORT);
	const struct weir_trail *trail = (void *)status.payload;

	status = hop(poll_through_root(), home, XDP_TX, EVENT(signals));
	expect(status.hdr.meta.status.missing == 2 && status.hdr.flags == WEIR_FLAG_READY &&
	       status.hdr.token == child.run.members[1].token);

	expect_added(&root, partial);
	abort.hdr.meta.trouble = (struct weir_trouble){ WEIR_CAUSE_DEAD, 700 };
	expect_verdict(&root, abort, XDP_DROP, EVENT(signals));
	status = hop(poll_through_root(), home, XDP_TX, EVENT(signals));
	expect(!status.hdr.meta.status.missing && !trail->culprits[WEIR_CAUSE_ABORTED].count);
	expect(trail->culprits[WEIR_CAUSE_MISSING].rank == 2);
	expect(trail->culprits[WEIR_CAUSE_DEAD].rank == 700);
}

/* Seat 1 plays a box below. An abort in another branch may be known only at the root. */
TEST(a_poll_climbs_on_from_a_box_that_is_waiting)
{
	struct packet poll = rank_packet(&child, 1, WEIR_KIND_POLL);
	struct weir_trail *trail = (void *)poll.payload;

	poll.length = sizeof(*trail);
	trail->depth = 1;
	hop(poll, &child.run.members[1].path, XDP_TX, EVENT(signals));
	trail->culprits[WEIR_CAUSE_MISSING] = (struct weir_culprit){ 700, 1 };
	up(poll, EVENT(signals));
}

TEST(a_status_with_no_way_down_is_dropped)
{
	struct packet status;
	struct weir_trail *trail = (void *)status.payload;

	gather();
	status = poll_through_root();
	trail->seats[0] = 9;
	expect_dropped(&child, status, REASON(stale_round));
	trail->depth = 0;
	expect_dropped(&child, status, REASON(malformed));
	status.length = 0;
	expect_dropped(&child, status, REASON(malformed));
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown, .before_each = start)
