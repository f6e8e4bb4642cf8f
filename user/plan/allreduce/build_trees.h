/* SPDX-License-Identifier: MIT */
/*
 * Connects the boxes that a budget has chosen, and the hosts, into one tree for each stripe. It
 * works upwards through the cluster, pairing free ends into flows within each part (budget.h has
 * these terms). The flows have no direction until a root is chosen at the end.
 */
#pragma once

#include "plan/allreduce/budget.h"

/*
 * Call it after budget_fits() has said yes. Gives -ENOSPC if every box of a tree has 65 flows, so
 * that none can be the root, whose flows are all members.
 */
int build_trees(struct budget *budget, struct placement *placement);
