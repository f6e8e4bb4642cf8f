// SPDX-License-Identifier: MIT
#include "fuzz/fuzzed_job.h"

#include "common/ranks.h"
#include "control/state/map.h"

#define SIZE	    3
#define PARENT_HOST 100

static const enum weir_kind kinds[FUZZED_KINDS] = {
	WEIR_KIND_DATA,	 WEIR_KIND_OPEN,      WEIR_KIND_POLL,	WEIR_KIND_PROBE,  WEIR_KIND_LEAVE,
	WEIR_KIND_ABORT, WEIR_KIND_HEARTBEAT, WEIR_KIND_RESULT, WEIR_KIND_STATUS,
};

void fuzzed_job_set_up(struct fuzzed_job *fuzzed, const struct box *box)
{
	snapshot_start(&fuzzed->neighbours[0], box, "before");
	test_job_start(&fuzzed->job, box, (struct job_shape){ .size = SIZE });
	snapshot_start(&fuzzed->neighbours[1], box, "after");
}

static void give_parent(struct run *run, const struct job_shape *shape)
{
	run->job.uplink =
		(struct weir_uplink){ .path = box_path(shape->family, PARENT_HOST, WEIR_PORT),
				      .epoch = 1,
				      .quorum = shape->quorum,
				      .token = 2,
				      .result_token = 3 };
	run->job.uplink.path.ifindex = shape->ifindex;
	run->job.parent = run->job.uplink.path.peer;
	assert_ok(map_set(run->state->uplinks, run->job.uplink.epoch, &run->index));
	assert_ok(run_start(run));
}

void fuzzed_job_start(struct fuzzed_job *fuzzed, struct input *input, unsigned int ifindex)
{
	struct job_shape shape = { .size = 1 + input_below(input, SIZE), .ifindex = ifindex };
	uint64_t choice = input_below(input, 64);
	struct run *run = &fuzzed->job.run;

	shape.family = choice & 1 ? AF_INET6 : AF_INET;
	shape.window = choice & 2 ? TEST_JOB_WINDOW : WEIR_PAGE_SLOTS - 1;
	shape.payload =
		(choice & 32) && ifindex != BOX_IFINDEX ? WEIR_MAX_PAYLOAD : WEIR_XDP_PAYLOAD;
	shape.quorum = !!(choice & 4);
	test_job_start(&fuzzed->job, fuzzed->job.box, shape);
	if (choice & 8)
		give_parent(run, &shape);
	if (choice & 16) {
		run->job.shape = WEIR_SHAPE_TREE;
		assert_ok(run_save_job(run));
	}
	require(run->job.pages[0] == fuzzed->neighbours[0].run.job.pages[0] + 1 &&
		run->job.pages[0] == fuzzed->neighbours[1].run.job.pages[0] - 1);
}

bool fuzzed_job_kept_to_itself(const struct fuzzed_job *fuzzed)
{
	return snapshot_holds(&fuzzed->neighbours[0]) && snapshot_holds(&fuzzed->neighbours[1]);
}

/* Mostly a quorum's flags, or a direction that names one of the job's seats or the next. */
static __u8 take_route(struct input *input)
{
	uint64_t kind = input_below(input, 5);

	if (kind == 4)
		return WEIR_FLAG_QUORUM * (1 + input_below(input, 3)); /* or STANDBY, or both */
	if (kind == 3)
		return input_below(input, 256);
	return kind ? kind * WEIR_ROUTE_TO | input_below(input, SIZE + 1) : WEIR_ROUTE_ALL;
}

struct packet fuzzed_job_packet(const struct fuzzed_job *fuzzed, struct input *input,
				unsigned int nth)
{
	const struct weir_uplink *uplink = &fuzzed->job.run.job.uplink;
	struct packet packet = rank_packet(&fuzzed->job, 0, kinds[nth]);
	const size_t most_lines = fuzzed->job.run.job.payload / WEIR_LINE + 1;

	if (input_below(input, 2))
		packet.hdr.slot = input_below(input, 3ULL * WEIR_PAGE_SLOTS);
	packet.hdr.seq = input_below(input, 3);
	packet.hdr.lanes = input_below(input, WEIR_LANES_COUNT + 1);
	packet.hdr.route = take_route(input);
	packet.hdr.terms = input_below(input, input_below(input, 2) ? 256 : 4);
	packet.length = WEIR_LINE * input_below(input, input_below(input, 2) ? 2 : most_lines + 1);
	fill_bytes(packet.payload, packet.length, input_below(input, 256));
	if (kinds[nth] >= WEIR_KIND_RESULT && uplink->epoch) {
		packet.path = uplink->path;
		packet.hdr.epoch = uplink->epoch;
		packet.hdr.token =
			kinds[nth] == WEIR_KIND_RESULT ? uplink->result_token : uplink->token;
	}
	return packet;
}

struct packet fuzzed_job_packet_of(const struct fuzzed_job *fuzzed, struct packet packet,
				   unsigned int rank)
{
	const struct weir_member *member = &fuzzed->job.run.members[rank];

	if (packet.hdr.epoch != member->epoch)
		return packet;
	packet.path = member->path;
	packet.hdr.token = member->token;
	packet.hdr.seat = rank;
	if (weir_member_flags(packet.hdr.route) & WEIR_FLAG_QUORUM)
		packet.hdr.meta.opening.arrived = RANK_BIT(rank);
	if (!(weir_senders(packet.hdr.route) & RANK_BIT(rank)))
		packet.length = 0;
	return packet;
}

void note_counters(uint8_t seen[COUNTERS], const struct box *box,
		   const struct weir_counters *before)
{
	const struct weir_counters after = box_counters(box);

	require(after.drops.internal == before->drops.internal);
	for (size_t i = 0; i < COUNTERS; i++)
		seen[i] += ((const __u64 *)&after)[i] != ((const __u64 *)before)[i];
}
