// SPDX-License-Identifier: MIT
#include "support/tree.h"

#include <stdio.h>

#include "common/ranks.h"
#include "common/share.h"
#include "control/state/map.h"
#include "support/test.h"
#include "support/vectors.h"

static unsigned int port_of(const struct tree *tree, unsigned int index)
{
	return WEIR_PORT + tree->shape.number * TREE_BOXES + index;
}

unsigned int tree_number_at(unsigned int port)
{
	return (port - WEIR_PORT) / TREE_BOXES;
}

unsigned int tree_box_at(unsigned int port)
{
	return (port - WEIR_PORT) % TREE_BOXES;
}

static struct weir_path path_to_host(const struct tree *tree, unsigned int from, unsigned int host)
{
	struct weir_path path = box_path(tree->shape.job.family, host, port_of(tree, from));

	path.ifindex = tree->shape.taps[from] ?: BOX_IFINDEX;
	return path;
}

static struct weir_path path_between(const struct tree *tree, unsigned int from, unsigned int to)
{
	struct weir_path path = path_to_host(tree, from, 1);

	path.peer = (struct weir_endpoint){ path.local.addr, port_of(tree, to) };
	return path;
}

/* Joins a box to its parent as their controllers would. The parent's run starts later. */
static void join_parent(struct tree *tree, unsigned int index)
{
	unsigned int above = tree->shape.parents[index];
	struct run *run = &tree->runs[index], *parent = &tree->runs[above];
	const struct weir_path down = path_between(tree, above, index);
	const struct weir_join request = {
		.rank = run->members[__builtin_ctzll(run->job.members)].rank,
		.size = tree->shape.job.size,
		.traits = WEIR_TRAIT_BOX,
		.share = run_share(run, run->job.members)
	};

	run->job.uplink = (struct weir_uplink){ .path = path_between(tree, index, above),
						.job = parent->index,
						.quorum = tree->shape.job.quorum,
						.deadline_us = tree->shape.job.deadline_us,
						.seat = box_admit(parent, &tree->shape.job,
								  &request, &down) };
	run->job.parent = run->job.uplink.path.peer;
}

/* Siblings know their parent by one epoch, and here they share a map, so they take turns in it. */
void tree_expect_packet(const struct tree *tree, unsigned int index)
{
	const struct run *run = &tree->runs[index];

	if (index && index < tree->shape.boxes)
		assert_ok(map_set(run->state->uplinks, run->job.uplink.epoch, &run->index));
}

uint64_t tree_ranks_led_by(const struct tree_shape *shape, unsigned int rank)
{
	uint64_t led = 0;

	for (unsigned int i = rank; i < shape->job.size && shape->local_ranks[i] == i - rank; i++)
		led |= RANK_BIT(i);
	return led;
}

static void build(struct tree *tree, const struct box *box)
{
	const struct tree_shape *shape = &tree->shape;

	for (unsigned int i = 0; i < shape->boxes; i++) {
		char name[WEIR_NAME_LEN];

		snprintf(name, sizeof(name), "box%u", port_of(tree, i));
		box_reset_job(box, name, &tree->runs[i]);
	}
	for (unsigned int rank = 0; rank < shape->job.size; rank++) {
		struct weir_join request = { .rank = rank, .size = shape->job.size };
		const struct weir_path path = path_to_host(tree, shape->homes[rank], rank + 1);

		if (shape->local_ranks[rank])
			continue;
		for_each_rank(led, tree_ranks_led_by(shape, rank)) {
			const struct weir_share one = share_of(led);

			share_add(&request.share, &one);
		}
		tree->seats[rank] =
			box_admit(&tree->runs[shape->homes[rank]], &shape->job, &request, &path);
	}
	for (unsigned int i = shape->boxes; i--;) {
		if (i)
			join_parent(tree, i);
		box_start_run(&tree->runs[i], &shape->job);
	}
}

static bool is_built(const struct tree *tree, const struct tree_shape *shape)
{
	return !memcmp((const void *)&tree->shape, (const void *)shape, sizeof(*shape)) &&
	       tree->runs[0].job.held_slots == 1 + shape->job.window;
}

void tree_start(struct tree *tree, const struct box *box, const struct tree_shape *shape,
		__u32 first_seq, uint64_t seed)
{
	if (!is_built(tree, shape)) {
		memcpy(&tree->shape, shape, sizeof(*shape));
		build(tree, box);
	}
	tree->first_seq = first_seq;
	tree->in_memory = seed % 2;
	for (unsigned int i = 0; i < shape->boxes; i++) {
		const struct run *parent = &tree->runs[shape->parents[i]];
		struct weir_uplink *uplink = &tree->runs[i].job.uplink;

		if (i) {
			assert_ok(map_unset(box->state.uplinks, uplink->epoch));
			uplink->epoch = parent->job.epoch;
			uplink->token = parent->members[uplink->seat].token;
			uplink->result_token = parent->job.result_token;
		}
		box_renew_run(&tree->runs[i], first_seq, vectors_mix(seed * TREE_BOXES + i));
	}
}

struct session tree_session(const struct tree *tree, unsigned int rank)
{
	unsigned int home = tree->shape.homes[rank];
	struct session session = box_session(&tree->runs[home], tree->seats[rank]);

	session.in_memory = tree->in_memory && tree->shape.taps[home];
	return session;
}

const struct weir_path *tree_path(const struct tree *tree, unsigned int rank)
{
	return &tree->runs[tree->shape.homes[rank]].members[tree->seats[rank]].path;
}
