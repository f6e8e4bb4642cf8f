/* SPDX-License-Identifier: MIT */
/*
 * This folder chooses the form and the boxes for an allreduce on a cluster, and predicts how long
 * it takes. It does no I/O, and is what 'weir plan allreduce' runs.
 *
 *   cluster_file  reads the file, with its series of names, into a cluster: a tree of nodes
 *   forms         compares hosts, boxes and both, and splits a call between hosts and boxes
 *   place         tries single boxes, stripes and trees, and keeps the fastest placement
 *   budget        says whether trees can run at a given rate, and which boxes they need
 *   build_trees   connects those boxes and the hosts into the trees
 *   predict       gives the time of each candidate, and that of a ring
 *   outline       lays the chosen trees out for printing
 *
 * A flow is one member's packets to its box, with the results that come back. Apart from all this,
 * shares divides a box's pool of slots among its runs for the controller.
 */
#pragma once

#include "plan/allreduce/predict.h"

/* Free the placement whether or not this succeeds. Gives -ENOSPC if the boxes are too few. */
int place_allreduce(struct model *model, struct placement *placement);
void placement_free(struct placement *placement);
