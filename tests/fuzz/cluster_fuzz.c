// SPDX-License-Identifier: MIT
/* The cluster file of weir plan allreduce, and the plan for any small cluster that it describes. */
#include <math.h>

#include "fuzz/fuzz.h"
#include "plan/allreduce/cluster_file.h"
#include "plan/allreduce/outline.h"
#include "plan/allreduce/place.h"

#define MOST_PLANNED 100

static void check_tree(const struct cluster *cluster)
{
	require(cluster->nodes[cluster->order[0]].hosts == cluster->hosts);
	for (unsigned int i = 0; i < cluster->count; i++) {
		const struct node *node = &cluster->nodes[i];

		require(node->up == NO_NODE ? i == cluster->order[0] :
					      node->depth == cluster->nodes[node->up].depth + 1);
	}
}

/* In each stripe, every host's way up must end at the root. */
static void check_placement(const struct cluster *cluster, const struct placement *placement)
{
	for (unsigned int stripe = 0; stripe < placement->stripes; stripe++) {
		const unsigned int *parents = stripe_parents(cluster, placement, stripe);

		for (unsigned int host = 0; host < cluster->count; host++) {
			unsigned int at = host;

			for (unsigned int hops = 0; parents[at] != NO_NODE; at = parents[at])
				require(hops++ < cluster->boxes);
			require(!node_is(cluster, host, NODE_HOST) ||
				at == placement->roots[stripe]);
		}
	}
}

static void plan(const struct cluster *cluster)
{
	struct placement placement = { 0 };
	struct outline outline;
	struct model model;
	int err = model_init(&model, cluster, 16 << 20) ?: place_allreduce(&model, &placement);

	require(is_explained(err));
	if (!err) {
		double seconds = predict_weir(&model, &placement).seconds;

		check_placement(cluster, &placement);
		require(isfinite(seconds) && seconds > 0 && isfinite(predict_ring(&model)));
		require(!outline_draw(&outline, cluster, &placement));
	}
	placement_free(&placement);
	model_free(&model);
}

void fuzz(struct input *input)
{
	struct cluster cluster = { 0 };
	struct inifile file;
	int err = inifile_parse(&file, cluster_sections, input_text(input));

	err = err ?: cluster_read(&cluster, &file);
	inifile_free(&file);
	require(is_explained(err));
	if (!err)
		check_tree(&cluster);
	if (!err && cluster.count <= MOST_PLANNED)
		plan(&cluster);
	cluster_free(&cluster);
}
