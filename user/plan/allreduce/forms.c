// SPDX-License-Identifier: MIT
#include "plan/allreduce/forms.h"

#include "common/util.h"
#include "plan/allreduce/place.h"
#include "wire.h"

/* A form that takes more to set up is chosen only if it needs less than this share of the time. */
#define WORTH_IT 0.98
/* Each step leaves two thirds of the range, so these leave less than a billionth. */
#define SPLIT_STEPS 52

static double time_with(struct model *model, struct placement *placement, double host_share)
{
	placement->host_share = host_share;
	return predict_weir(model, placement).seconds;
}

/*
 * The more that the hosts add, the more their links carry and the less the boxes' do, so the time
 * has one lowest point. With n like hosts on a switch, and boxes worth k of their links, the boxes'
 * share there is 2k(n - 1) / (n^2 + kn - 2k). A search finds it for unlike links and racks too.
 */
static void split_calls(struct model *model, struct placement *placement)
{
	double low = 0, high = 1;

	for (int step = 0; step < SPLIT_STEPS; step++) {
		double third = (high - low) / 3;

		if (time_with(model, placement, low + third) <=
		    time_with(model, placement, high - third))
			high -= third;
		else
			low += third;
	}
	placement->host_share = low;
}

static void consider(struct model *model, struct plans *plans, enum plan_form form)
{
	struct form_plan *plan = &plans->of[form], *best = &plans->of[plans->chosen];

	plan->forecast = predict_weir(model, &plan->placement);
	if (!best->possible || plan->forecast.seconds < WORTH_IT * best->forecast.seconds)
		plans->chosen = form;
	plan->possible = true;
}

/* Only single boxes get shares by measuring, and each host is one more stripe. */
static bool can_share(const struct cluster *cluster, const struct form_plan *boxes)
{
	return boxes->forecast.levels == 1 &&
	       boxes->placement.stripes + cluster->hosts <= WEIR_MAX_STRIPES;
}

int plan_forms(struct model *model, enum plan_form wanted, struct plans *plans)
{
	const struct cluster *cluster = model->cluster;
	/* Every host is a member of every host's box. */
	bool hosts_fit = cluster->hosts <= WEIR_MAX_RANKS,
	     hosts_add = hosts_fit && cluster->hosts > 1;
	bool wants_hosts = wanted == PLAN_HOSTS || wanted == PLAN_BOTH;
	int err;

	*plans = (struct plans){ .of[PLAN_ONE_HOST].possible = cluster->hosts == 1 };
	if (wants_hosts && !hosts_add)
		return fail(ENOSPC, "hosts add for each other only if there are 2 to %d, not %u",
			    WEIR_MAX_RANKS, cluster->hosts);
	if (hosts_add) {
		plans->of[PLAN_HOSTS].placement.host_share = 1;
		consider(model, plans, PLAN_HOSTS);
	}
	if (cluster->boxes || !hosts_fit || wanted == PLAN_BOXES || wanted == PLAN_BOTH) {
		err = place_allreduce(model, &plans->of[PLAN_BOXES].placement);
		if (err)
			return err;
		consider(model, plans, PLAN_BOXES);
	}
	if (cluster->boxes && hosts_add && can_share(cluster, &plans->of[PLAN_BOXES])) {
		/* The two forms have the same trees, which are freed as the first one's. */
		plans->of[PLAN_BOTH].placement = plans->of[PLAN_BOXES].placement;
		split_calls(model, &plans->of[PLAN_BOTH].placement);
		consider(model, plans, PLAN_BOTH);
	}
	if (wanted == PLAN_FORMS)
		return 0;
	if (!plans->of[wanted].possible)
		return fail(
			ENOSPC,
			"its boxes do best as a tree, or are too many, to share calls with the hosts");
	plans->chosen = wanted;
	return 0;
}

void plans_free(struct plans *plans)
{
	placement_free(&plans->of[PLAN_BOXES].placement);
	*plans = (struct plans){ 0 };
}
