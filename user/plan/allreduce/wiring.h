/* SPDX-License-Identifier: MIT */
/* Turns a cluster's groups into nodes, and the names of their uplinks into a tree. */
#pragma once

#include "plan/allreduce/cluster.h"

int wire_cluster(struct cluster *cluster);
