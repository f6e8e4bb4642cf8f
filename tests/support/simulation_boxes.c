// SPDX-License-Identifier: MIT
#include "support/simulation_boxes.h"

#include "common/ranks.h"
#include "support/simulation_calls.h"

/* As many as GRO merges. */
#define MOST_MERGED 64

/* A test run has no egress program, so this makes each member's copy of a result. */
static void fan_out(struct simulation *sim, const struct run *run, const struct datagram *datagram,
		    const void *result)
{
	struct weir_hdr notice;
	uint64_t receivers;

	memcpy(&notice, result, sizeof(notice));
	receivers = weir_receivers(notice.audience);
	packet_seal(&notice, sizeof(notice));
	for_each_rank(seat, run->job.members) {
		const struct weir_path *path = &run->members[seat].path;

		if (receivers & RANK_BIT(seat))
			lossy_network_send(&sim->net, path, result, datagram->length);
		else
			lossy_network_send(&sim->net, path, &notice, sizeof(notice));
	}
}

static void note_values(struct simulation *sim, const struct datagram *datagram, bool at_tc)
{
	const struct weir_hdr *hdr = (const void *)datagram->bytes;

	if (datagram->damaged || hdr->prefix.kind != WEIR_KIND_DATA)
		return;
	sim->lanes[at_tc][hdr->lanes]++;
	sim->directions[at_tc][hdr->route / WEIR_ROUTE_TO]++;
}

static void run_at_xdp(struct simulation *sim, const struct run *run, struct weir_path path,
		       const struct datagram *datagram)
{
	const struct frame_style style = { .checksum = CHECKSUM_DEFERRED };
	static struct test_frame frame;
	const __u8 *packet, *udp;
	int verdict;

	note_values(sim, datagram, false);
	frame_build(&frame, &path, datagram->bytes, datagram->length, &style);
	verdict = box_run(sim->box, &frame);
	packet = frame.bytes + frame.length - datagram->length;
	udp = packet - 8;
	if (verdict == XDP_REDIRECT)
		fan_out(sim, run, datagram, packet);
	if (verdict != XDP_TX)
		return;
	path.peer.port = udp[2] << 8 | udp[3];
	if (path.peer.port < FIRST_WORKER_PORT)
		path.peer.addr = path.local.addr;
	lossy_network_send(&sim->net, &path, packet, datagram->length);
}

/* The network splits every batch, so that each of its datagrams meets its own faults. */
static void put_in_flight(void *context, const struct frame_view *datagram)
{
	struct simulation *sim = context;
	const unsigned int damage = sim->net.damage;

	/* Ranks that check no result rely on the kernel, which hands them nothing damaged. */
	if (sim->trees[tree_number_at(datagram->path.local.port)].in_memory)
		sim->net.damage = 0;
	lossy_network_send(&sim->net, &datagram->path, datagram->payload, datagram->length);
	sim->net.damage = damage;
}

/* Appends to a batch that has only its first datagram, and returns the length that it then has. */
static size_t merge_more(struct simulation *sim, const struct datagram *first, __u8 *batch)
{
	size_t most = below(sim, 2) ? MOST_MERGED : 1 + below(sim, 8), length = first->length;
	struct datagram *next;

	most = MIN(most, TAP_MAX_BATCH / first->length) * first->length;
	/* A shorter datagram ends the batch. */
	while (length < most && length % first->length == 0 &&
	       (next = lossy_network_next_in_flow(&sim->net, first, first->length))) {
		note_values(sim, next, true);
		memcpy(batch + length, next->bytes, next->length);
		length += next->length;
		free(next);
	}
	sim->merged_batches += length > first->length;
	return length;
}

/* Damage is such as the UDP checksum misses. The kernel has then not looked at that checksum. */
static void run_at_tc(struct simulation *sim, struct weir_path path, const struct datagram *first)
{
	bool vouched = !first->damaged && below(sim, 16);
	const struct tap_style style = { .frame.checksum =
						 vouched ? CHECKSUM_DEFERRED : CHECKSUM_VALID,
					 .step = first->length };
	static __u8 batch[TAP_MAX_BATCH];

	note_values(sim, first, true);
	memcpy(batch, first->bytes, first->length);
	tap_send(&sim->tap, &path, batch, vouched ? merge_more(sim, first, batch) : first->length,
		 style);
	tap_receive(&sim->tap, put_in_flight, sim);
}

void simulation_deliver_to_box(struct simulation *sim, const struct datagram *datagram)
{
	const struct tree *tree = &sim->trees[tree_number_at(datagram->to.port)];
	struct weir_path path = box_path(addr_family(&datagram->to.addr), 1, datagram->to.port);
	unsigned int index = tree_box_at(datagram->to.port);

	path.peer = datagram->from;
	if (datagram->from.port < FIRST_WORKER_PORT)
		tree_expect_packet(tree, index);
	if (tree->shape.taps[index])
		run_at_tc(sim, path, datagram);
	else
		run_at_xdp(sim, &tree->runs[index], path, datagram);
}
