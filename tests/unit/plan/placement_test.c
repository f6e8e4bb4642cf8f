// SPDX-License-Identifier: MIT
/* Reading clusters, predicting times, and choosing boxes. */
#include <math.h>
#include <stdio.h>

#include "common/util.h"
#include "plan/allreduce/cluster_file.h"
#include "plan/allreduce/forms.h"
#include "plan/allreduce/outline.h"
#include "plan/allreduce/place.h"
#include "support/test.h"
#include "wire.h"

/*
 * 80,000 full packets of values and 6,000 of levels, whose frames of 1,514 bytes take this long
 * at 1 Gbit/s.
 */
#define VECTOR	 112640000
#define ONE_PASS 1.041632

#define LINK(to, rate) "uplink=" to "\nrate=" rate "\nlatency=0us\n"
#define TOR_OF_8       "[switch s]\n[host h{1-8}]\n" LINK("s", "1G")

struct planned {
	struct cluster cluster;
	struct model model;
	struct placement placement;
	struct forecast forecast;
};

static int read_model(struct planned *plan, const char *text, uint64_t bytes)
{
	struct inifile file;
	int err = inifile_parse(&file, cluster_sections, text);

	*plan = (struct planned){ 0 };
	err = err ?: cluster_read(&plan->cluster, &file);
	inifile_free(&file);
	return err ?: model_init(&plan->model, &plan->cluster, bytes);
}

static int try_plan(struct planned *plan, const char *text, uint64_t bytes)
{
	return read_model(plan, text, bytes) ?: place_allreduce(&plan->model, &plan->placement);
}

static void free_plan(struct planned *plan)
{
	placement_free(&plan->placement);
	model_free(&plan->model);
	cluster_free(&plan->cluster);
}

/* Every host reaches the root, through boxes of this stripe alone that have 1 to 64 members. */
static void check_stripe(const struct planned *plan, unsigned int stripe, unsigned int *uses)
{
	const struct cluster *cluster = &plan->cluster;
	const unsigned int *parents = stripe_parents(cluster, &plan->placement, stripe);
	unsigned int *members = test_calloc(cluster->count, sizeof(*members));

	for (unsigned int node = 0; node < cluster->count; node++) {
		unsigned int at = node;

		if (parents[node] == NO_NODE && !node_is(cluster, node, NODE_HOST))
			continue;
		for (unsigned int steps = 0; parents[at] != NO_NODE; at = parents[at])
			assert_true(steps++ < cluster->boxes &&
				    node_is(cluster, parents[at], NODE_BOX));
		assert_int_equal(at, plan->placement.roots[stripe]);
		assert_in_range(++members[parents[node]], 1, WEIR_MAX_RANKS);
	}
	for (unsigned int node = 0; node < cluster->count; node++) {
		assert_true(members[node] || parents[node] == NO_NODE ||
			    node_is(cluster, node, NODE_HOST));
		assert_false(members[node] && uses[node]++);
	}
	test_free(members);
}

static void make_plan(struct planned *plan, const char *text, uint64_t bytes)
{
	struct outline outline;
	unsigned int *uses;

	assert_ok(try_plan(plan, text, bytes));
	assert_in_range(plan->placement.stripes, 1, WEIR_MAX_STRIPES);
	uses = test_calloc(plan->cluster.count, sizeof(*uses));
	for (unsigned int stripe = 0; stripe < plan->placement.stripes; stripe++)
		check_stripe(plan, stripe, uses);
	test_free(uses);
	plan->forecast = predict_weir(&plan->model, &plan->placement);
	assert_ok(outline_draw(&outline, &plan->cluster, &plan->placement));
	assert_in_range(outline.count, MIN(2 * plan->placement.stripes, OUTLINE_LINES - 1),
			OUTLINE_LINES);
}

static void assert_near(double got, double due, double share, const char *text)
{
	if (!(fabs(got - due) <= share * due))
		fail_msg("%g, not %g, for:\n%s", got, due, text);
}

TEST(each_cluster_gets_its_stripes_levels_and_time)
{
	static const struct {
		const char *text;
		unsigned int stripes, levels, boxes;
		double passes;
	} rows[] = {
		{ "[box b]\n[host h{1-8}]\n" LINK("b", "1G"), 1, 1, 1, 1 },
		{ "[box b]\n[host h]\n" LINK("b", "1G"), 1, 1, 1, 1 },
		/* A host's ranks cross its link once. */
		{ "[box b]\n[host h{1-4}]\nranks=64\n" LINK("b", "1G"), 1, 1, 1, 1 },
		{ TOR_OF_8 "[box b]\n" LINK("s", "2G"), 1, 1, 1, 8 / 2.0 },
		{ TOR_OF_8 "[box b{1-3}]\n" LINK("s", "2G"), 3, 1, 3, 8 / 6.0 },
		/* No more boxes than the hosts can keep busy. */
		{ TOR_OF_8 "[box b{1-5}]\n" LINK("s", "8G"), 1, 1, 1, 1 },
		/* A weak box takes a small share. */
		{ TOR_OF_8 "[box weak]\n" LINK("s", "0.5G") "[box b{1-2}]\n" LINK("s", "3G"), 3, 1,
		  3, 8 / 6.5 },
		/* More stripes than the picture has room for. */
		{ TOR_OF_8 "[box b{1-32}]\n" LINK("s", "0.25G"), 32, 1, 32, 1 },
		/* 1,408 Mbit/s of payload are 1,514 of frames. */
		{ TOR_OF_8 "[box b]\nlimit=1408M\n" LINK("s", "8G"), 1, 1, 1, 8 / 1.514 },
		{ "[box b]\n[host h{1-2}]\nlimit=704M\n" LINK("b", "1G"), 1, 1, 1, 2 / 1.514 },
		/* The link between two racks carries the vector once. */
		{ "[box b1]\n[box b2]\n" LINK("b1", "250M") "[host h{1-8}]\n" LINK("b{1-2}", "1G"),
		  1, 2, 2, 4 },
		/* A rack's box has five flows, and the root six: so two stripes in each rack. */
		{ "[switch top]\n[switch r{1-3}]\n" LINK("top", "2G") "[host h{1-12}]\n" LINK(
			  "r{1-3}", "1G") "[box b{1-6}]\n" LINK("r{1-3}", "3G"),
		  2, 2, 6, 1 },
		/* The most hosts that one, two and 65 boxes can serve. */
		{ "[switch s]\n[host h{1-64}]\n" LINK("s", "1G") "[box b]\n" LINK("s", "1T"), 1, 1,
		  1, 1 },
		{ "[switch s]\n[host h{1-127}]\n" LINK("s", "1G") "[box b{1-2}]\n" LINK("s", "1T"),
		  1, 2, 2, 1 },
		{ "[switch s]\n[host h{1-128}]\n" LINK("s", "1G") "[box b{1-3}]\n" LINK("s", "1T"),
		  1, 2, 3, 1 },
		{ "[switch s]\n[host h{1-4096}]\n" LINK("s", "1G") "[box b{1-65}]\n" LINK("s",
											  "1T"),
		  1, 2, 65, 1 },
		/* Payloads of 1,280 bytes in frames of 1,406, and of 3,328 in 3,434. */
		{ "[network]\nfamily=IPv6\n[box b]\n[host h{1-2}]\n" LINK("b", "1G"), 1, 1, 1,
		  1406 / 1280.0 * 1408 / 1514 },
		{ "[network]\nmtu=9000\n[box b]\n[host h{1-2}]\n" LINK("b", "1G"), 1, 1, 1,
		  3434 / 3328.0 * 1408 / 1514 },
	};
	struct planned plan;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		make_plan(&plan, rows[i].text, VECTOR);
		assert_near(plan.forecast.seconds, rows[i].passes * ONE_PASS, 1e-9, rows[i].text);
		assert_near(plan.placement.stripes, rows[i].stripes, 0, rows[i].text);
		assert_near(plan.forecast.levels, rows[i].levels, 0, rows[i].text);
		assert_near(plan.forecast.boxes, rows[i].boxes, 0, rows[i].text);
		free_plan(&plan);
	}
}

/* BytePS's optimum, for n hosts and boxes that are worth k of their links. */
TEST(hosts_and_boxes_split_a_call_by_the_formula)
{
	struct planned plan;
	struct plans plans;
	char text[256];

	for (int n = 3; n <= WEIR_MAX_RANKS; n = 2 * n - 2) {
		for (int k = 1; k < n; k += 1 + k / 2) {
			double divisor = n * n + k * n - 2 * k, ring = 2.0 * (n - 1) / n * ONE_PASS;

			snprintf(text, sizeof(text),
				 "[switch s]\n[host h{1-%d}]\n" LINK("s", "1G") "[box b]\n" LINK(
					 "s", "%dG"),
				 n, k);
			assert_ok(read_model(&plan, text, VECTOR));
			assert_ok(plan_forms(&plan.model, PLAN_FORMS, &plans));
			assert_near(plans.of[PLAN_HOSTS].forecast.seconds, ring, 1e-6, text);
			assert_near(plans.of[PLAN_BOTH].forecast.seconds, ring * n * n / divisor,
				    1e-6, text);
			assert_near(stripe_share(&plans.of[PLAN_BOTH].placement, 0),
				    2 * k * (n - 1) / divisor, 1e-6, text);
			plans_free(&plans);
			free_plan(&plan);
		}
	}
}

TEST(each_cluster_gets_its_form)
{
	static const struct {
		const char *text;
		enum plan_form form;
		double passes;
	} rows[] = {
		{ "[host h]\nranks=4", PLAN_ONE_HOST, 0 },
		{ "[box b]\n[host h]\n" LINK("b", "1G"), PLAN_ONE_HOST, 0 },
		{ TOR_OF_8, PLAN_HOSTS, 1.75 },
		/* A slow host adds nothing, so its link carries the vector only once. */
		{ TOR_OF_8 "[host slow]\n" LINK("s", "0.5G"), PLAN_HOSTS, 2 },
		/* Each takes in twice the vector, at a rate of payload that would fill 1,514
		   Mbit/s. */
		{ "[switch s]\n[host h{1-4}]\nlimit=1408M\n" LINK("s", "9G"), PLAN_HOSTS,
		  2 / 1.514 },
		/* A box that saves nothing, or under 2%, is not worth setting up. */
		{ "[box b]\n[host h{1-2}]\n" LINK("b", "1G"), PLAN_HOSTS, 1 },
		{ TOR_OF_8 "[box b]\n" LINK("s", "0.1G"), PLAN_HOSTS, 1.75 },
		{ TOR_OF_8 "[box a]\n" LINK("s", "1G") "[box b]\n" LINK("s", "3G"), PLAN_BOTH,
		  112 / 88.0 },
		{ TOR_OF_8 "[box b]\n" LINK("s", "8G"), PLAN_BOXES, 1 },
		/* Between racks, the hosts' flows would cross the slow link four times. */
		{ "[box b1]\n[box b2]\n" LINK("b1", "250M") "[host h{1-8}]\n" LINK("b{1-2}", "1G"),
		  PLAN_BOXES, 4 },
		{ "[switch s]\n[host h{1-65}]\n" LINK("s", "1G") "[box b{1-2}]\n" LINK("s", "1T"),
		  PLAN_BOXES, 1 },
	};
	struct planned plan;
	struct plans plans;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_ok(read_model(&plan, rows[i].text, VECTOR));
		assert_ok(plan_forms(&plan.model, PLAN_FORMS, &plans));
		assert_near(plans.chosen, rows[i].form, 0, rows[i].text);
		assert_near(plans.of[plans.chosen].forecast.seconds, rows[i].passes * ONE_PASS,
			    1e-6, rows[i].text);
		plans_free(&plans);
		free_plan(&plan);
	}
}

TEST(the_window_covers_the_round_trip_up_to_a_point)
{
	static const struct {
		const char *link;
		uint64_t bytes;
		double seconds;
		unsigned int slots;
	} rows[] = {
		{ "100G\nlatency=50us", VECTOR, ONE_PASS / 100 + 4 * 100e-6, 827 },
		/* Eight threads have 127 slots each. */
		{ "1T\nlatency=25us", VECTOR, (86000 / 1016.0 + 4) * 50e-6, 1017 },
		/* One thread does not make up for the steps in which its window rises. */
		{ "12.5G\nlatency=190us", VECTOR, (86000 / 383.0 + 4) * 380e-6, 384 },
		{ "100G\nlatency=5ms", VECTOR, (86000 / 2047.0 + 4) * 10e-3, 2048 },
		/* 825.6 packets are under way. */
		{ "1G\nlatency=5ms", VECTOR, ONE_PASS + 4 * 10e-3, 827 },
		/* The opening, the levels and the values. */
		{ "1T\nlatency=5ms", 8192, 3 * 10e-3, 9 },
		/* This one's levels fit the opening. Its 1,280 bytes take 11 ns. */
		{ "1T\nlatency=5ms", 1024, 2 * 10e-3 + 11e-9, 2 },
		/* This one fits the opening. */
		{ "1T\nlatency=5ms", 64, 10e-3, 2 },
	};
	struct planned plan;
	char text[128];

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		snprintf(text, sizeof(text), "[box b]\n[host h{1-4}]\nuplink=b\nrate=%s",
			 rows[i].link);
		make_plan(&plan, text, rows[i].bytes);
		assert_near(plan.forecast.seconds, rows[i].seconds, 1e-6, text);
		assert_int_equal(plan.forecast.slots, rows[i].slots);
		free_plan(&plan);
	}
}

TEST(a_distant_parent_does_not_widen_the_window)
{
	static const char text[] = "[box b1]\n[box b2]\nuplink=b1\nrate=1G\nlatency=1ms\n"
				   "[host h{1-100}]\n" LINK("b{1-2}", "1G");
	struct planned plan;

	make_plan(&plan, text, VECTOR);
	assert_near(plan.forecast.seconds, (86000 / 127.0 + 4) * 2e-3, 1e-9, text);
	assert_int_equal(plan.forecast.bottleneck, BOTTLENECK_WINDOW);
	free_plan(&plan);
}

/* 100,000 segments of 1,448 bytes. A lap crosses eight hosts' links and the racks' twice. */
TEST(a_ring_crosses_each_link_once)
{
	static const char text[] = "[box b1]\n[box b2]\nuplink=b1\nrate=250M\nlatency=1ms\n"
				   "[box idle]\nuplink=b1\nrate=1M\n"
				   "[host h{1-8}]\nuplink=b{1-2}\nrate=1G\nlatency=10us\nranks=4";
	struct planned plan;

	make_plan(&plan, text, 144800000);
	assert_near(predict_ring(&plan.model), 2 * 7 / 8.0 * (4 * 1.2112 + 2 * 1080e-6), 1e-9,
		    text);
	free_plan(&plan);
}

/* Boxes with three flows each give the highest rate, but a small vector wants few hops. */
TEST(a_small_vector_gets_a_lower_tree)
{
	static const char text[] = "[switch s]\n[host h{1-1000}]\nuplink=s\nrate=10G\n"
				   "[box b{1-1000}]\nuplink=s\nrate=10G";
	struct planned large, small;

	make_plan(&large, text, VECTOR);
	make_plan(&small, text, 64);
	assert_true(large.forecast.levels > 2);
	assert_int_equal(small.forecast.levels, 2);
	assert_int_equal(small.placement.stripes, 1);
	free_plan(&large);
	free_plan(&small);
}

TEST(bad_clusters)
{
	static const struct {
		const char *text, *complaint;
		int code;
	} rows[] = {
		{ "", "no [host NAME]", EINVAL },
		{ "[host h{1-2}]", "line 1: 'h{1-2}' needs an uplink", EINVAL },
		{ "[box b]\n[host h]", "line 2: 'h' needs an uplink", EINVAL },
		{ "[box b]\nrate=1G", "line 1: 'b' needs an uplink", EINVAL },
		{ "[box b]\n[host h]\nuplink=b", "line 2: 'h' needs the rate", EINVAL },
		{ "[host h]\n" LINK("s", "1G"), "line 2: 's' needs a section", EINVAL },
		{ TOR_OF_8 "[box b]\n" LINK("ss", "1G"),
		  "line 7: no switch or box is named 'ss'; did you mean 's'?", EINVAL },
		{ TOR_OF_8 "[box b]\n" LINK("h1", "1G"), "line 7: 'h1' is a host", EINVAL },
		{ TOR_OF_8 "[box H3]\n" LINK("s", "1G"), "is used on line 2 already", EINVAL },
		{ TOR_OF_8 "[box b]", "line 6: neither 's' nor 'b' has an uplink", EINVAL },
		{ TOR_OF_8 "[box b]\n" LINK("b", "1G"),
		  "line 7: the uplinks from 'b' lead into a loop", EINVAL },
		{ "[host h{1-8}]\n" LINK("s{1-3}", "1G"), "line 2: 8 nodes do not divide evenly",
		  EINVAL },
		{ "[box b{4-1}]", "line 1: 'b{4-1}' has a bad range", EINVAL },
		{ "[box b{1-2}{1-2}]", "at most one range", EINVAL },
		{ "[box b{1-999999999}]", "at most 250000", EINVAL },
		{ "[box b{1-2}]\naddress=10.0.0.1", "line 2: 'b{1-2}' needs an address for each",
		  EINVAL },
		{ "[box b]\naddress=fd00::1", "line 2: put an IPv6 address in brackets", EINVAL },
		{ TOR_OF_8 "[network]\nmtu=1115", "an MTU of 1115 is too small", EINVAL },
		{ TOR_OF_8, "no [box NAME]", ENOSPC },
		{ "[switch s]\n[host h{1-128}]\n" LINK("s", "1G") "[box b{1-2}]\n" LINK("s", "1T"),
		  "128 hosts need at least 3 boxes, as a box has at most 64 members; add 1 more",
		  ENOSPC },
	};
	struct planned plan;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_fails(try_plan(&plan, rows[i].text, VECTOR), rows[i].code,
			     rows[i].complaint);
		free_plan(&plan);
	}
}

static unsigned int draw(unsigned int *seed, unsigned int count)
{
	return rand_r(seed) % count;
}

/*
 * Writes a cluster file. Its first nodes, from n0, are boxes, and a few switches follow; these are
 * joined into a random tree. Groups of up to most_hosts hosts hang from them.
 */
static void random_cluster(FILE *out, unsigned int *seed, unsigned int boxes, unsigned int groups,
			   unsigned int most_hosts)
{
	unsigned int inner = boxes + draw(seed, 4), top = draw(seed, inner);

	for (unsigned int node = 0; node < inner; node++) {
		unsigned int place = (node + inner - top) % inner;

		fprintf(out, "[%s n%u]\n", node < boxes ? "box" : "switch", node);
		if (place)
			fprintf(out, LINK("n%u", "%uG"), (top + draw(seed, place)) % inner,
				1 + draw(seed, 9));
		if (node < boxes && draw(seed, 2))
			fprintf(out, "limit=%uG\n", 2 + draw(seed, 12));
	}
	for (unsigned int group = 0; group < groups; group++) {
		unsigned int count = 1 + draw(seed, most_hosts);

		fprintf(out, "[host h%u-{1-%u}]\n" LINK("n%u", "8G"), group, count,
			draw(seed, inner));
	}
}

static char *plan_random(struct planned *plan, unsigned int seed, unsigned int boxes,
			 unsigned int groups, unsigned int most_hosts)
{
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);

	random_cluster(out, &seed, boxes, groups, most_hosts);
	fclose(out);
	make_plan(plan, text, VECTOR);
	return text;
}

#define FEW_BOXES 3
#define FEW_NODES 11

/* Reads number as a parent for each host and box, and gives whether that is one tree. */
static bool nth_tree(const struct cluster *cluster, unsigned int number, unsigned int *parents)
{
	unsigned int root = NO_NODE;

	for (unsigned int node = 0; node < cluster->count; node++) {
		parents[node] = NO_NODE;
		if (node_is(cluster, node, NODE_SWITCH))
			continue;
		if (number % FEW_BOXES != node)
			parents[node] = number % FEW_BOXES;
		number /= FEW_BOXES;
	}
	for (unsigned int host = cluster->count - cluster->hosts; host < cluster->count; host++) {
		unsigned int at = host;

		for (int steps = 0; steps < FEW_BOXES && parents[at] != NO_NODE; steps++)
			at = parents[at];
		if (parents[at] != NO_NODE || (root != NO_NODE && at != root))
			return false;
		root = at;
	}
	return true;
}

static double best_of_all_trees(struct planned *plan)
{
	unsigned int parents[FEW_NODES],
		trees = (unsigned int)pow(FEW_BOXES, FEW_BOXES + plan->cluster.hosts);
	struct placement tree = { .stripes = 1, .parents = parents, .weights = { 1 } };
	double best = INFINITY;

	for (unsigned int number = 0; number < trees; number++)
		if (nth_tree(&plan->cluster, number, parents))
			best = fmin(best, predict_weir(&plan->model, &tree).seconds);
	return best;
}

/*
 * Compares the search with trying every tree. The search accepts a plan that is 1% slower for each
 * level that it saves, and 0.5% slower if it was found first: hence the tolerance.
 */
TEST(no_tree_is_faster)
{
	unsigned int trees = 0;
	struct planned plan;

	for (unsigned int seed = 0; seed < 300; seed++) {
		char *text = plan_random(&plan, seed, FEW_BOXES, 2 + seed % 4, 1);
		double best = best_of_all_trees(&plan);

		if (plan.placement.stripes == 1 || plan.forecast.seconds > best)
			assert_near(plan.forecast.seconds, best, 0.026, text);
		trees += plan.placement.stripes == 1 && plan.forecast.levels > 1;
		free_plan(&plan);
		free(text);
	}
	assert_true(trees > 20);
}

/* make_plan() does the checking. 63 hosts for each box is as full as a cluster gets. */
TEST(crowded_clusters_get_sound_plans)
{
	struct planned plan;

	for (unsigned int seed = 0; seed < 300; seed++) {
		unsigned int boxes = 2 + seed % 20;

		free(plan_random(&plan, seed, boxes, boxes, seed % 3 ? 63 : 8));
		free_plan(&plan);
	}
}

TEST_MAIN()
