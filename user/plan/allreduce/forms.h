/* SPDX-License-Identifier: MIT */
/* Plans each form in which a cluster can run an allreduce, and picks one. */
#pragma once

#include "plan/allreduce/predict.h"

/* From the one that takes the least to set up. */
enum plan_form {
	PLAN_ONE_HOST,
	PLAN_HOSTS,
	PLAN_BOXES,
	PLAN_BOTH,
	PLAN_FORMS
};

struct form_plan {
	bool possible;
	struct placement placement;
	struct forecast forecast; /* all zeros for one host, whose calls cross no link */
};

struct plans {
	struct form_plan of[PLAN_FORMS];
	enum plan_form chosen;
};

/*
 * wanted is the form to choose, or PLAN_FORMS for the best. Gives -ENOSPC if the cluster cannot run
 * that one. Free the plans whether or not this succeeds.
 */
int plan_forms(struct model *model, enum plan_form wanted, struct plans *plans);
void plans_free(struct plans *plans);
