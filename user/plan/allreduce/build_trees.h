/* SPDX-License-Identifier: MIT */
/* Joins the ports that a budget provides into trees. */
#pragma once

#include "plan/allreduce/budget.h"

/*
 * After budget_fits() has said yes. Gives -ENOSPC if every box of a tree would need its last port,
 * so that none can be the root.
 */
int build_trees(struct budget *budget, struct placement *placement);
